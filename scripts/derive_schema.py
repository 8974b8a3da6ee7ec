"""Derive `lowlite/model/format/schema.json` from the installed LiteRT's generated bindings.

Run it after upgrading `ai-edge-litert`. A test fails while the two differ.
"""

import inspect
import json
import re
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as bindings

DESTINATION = Path(__file__).parent.parent / "src/lowlite/model/format/schema.json"

# The bindings store an enum as a bare integer, so which field holds which is stated here.
# `OperatorCode.builtin_code` stays a number, since a file may be newer than this schema.
ENUM_OF_FIELD = {
    "algorithm": "RngAlgorithm",
    "combiner": "CombinerType",
    "compare_type": "StablehloComparisonType",
    "comparison_direction": "StablehloComparisonDirection",
    "composite_attributes_format": "CustomOptionsFormat",
    "custom_options_format": "CustomOptionsFormat",
    "format": "DimensionType",
    "fused_activation_function": "ActivationFunctionType",
    "idx_out_type": "TensorType",
    "in_data_type": "TensorType",
    "kernel_type": "LSTMKernelType",
    "key_dtype": "TensorType",
    "mode": "MirrorPadMode",
    "out_data_type": "TensorType",
    "out_type": "TensorType",
    "output_type": "TensorType",
    "precision_config": "StablehloPrecisionConfig",
    "quantized_bias_type": "TensorType",
    "reduce_function": "ReduceWindowFunction",
    "value_dtype": "TensorType",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
    "Conv2DOptions.padding": "Padding",
    "Conv3DOptions.padding": "Padding",
    "DepthwiseConv2DOptions.padding": "Padding",
    "LSHProjectionOptions.type": "LSHProjectionType",
    "Pool2DOptions.padding": "Padding",
    "Tensor.type": "TensorType",
    "TransposeConvOptions.padding": "Padding",
    "VariantSubType.type": "TensorType",
}

SOURCE = inspect.getsource(bindings)
CLASSES = dict(re.findall(r"^class (\w+)\(object\):\n((?: .*\n|\n)*)", SOURCE, re.MULTILINE))


def derive() -> dict[str, dict[str, Any]]:
    """Enums and unions as names in order of value; tables as their fields in order of slot."""
    schema: dict[str, dict[str, Any]] = {"enums": {}, "unions": {}, "tables": {}}
    for name, source in CLASSES.items():
        if "def GetRootAs" in source:
            schema["tables"][name] = fields_of(name)
        elif "def " not in source:
            kind = "unions" if hasattr(bindings, f"{name}Creator") else "enums"
            schema[kind][name] = members_of(name)
    return schema


def members_of(enum: str) -> list[str]:
    members = {name: n for name, n in vars(getattr(bindings, enum)).items() if name[0] != "_"}
    assert list(members.values()) == list(range(len(members))), f"{enum} has gaps"
    return list(members)


def fields_of(table: str) -> dict[str, dict[str, Any]]:
    methods = dict(re.findall(r"def (\w+)\(self.*\n((?: {8}.*\n)+)", CLASSES[table]))
    defaults = vars(getattr(bindings, f"{table}T")())
    unions = {
        field: union
        for union, field in re.findall(r"(\w+)Creator\(.*\.(\w+)\(\)\)", CLASSES[f"{table}T"])
    }
    fields = {}
    for attribute, default in defaults.items():
        accessor = attribute[0].upper() + attribute[1:]
        if accessor.endswith("Type") and accessor.removesuffix("Type") in unions:
            continue  # A union's tag is always in the slot before it.
        name = re.sub(r"[A-Z]", lambda match: f"_{match[0].lower()}", attribute)
        source = methods[accessor]
        field = {
            "slot": (int(re.findall(r"Offset\((\d+)\)", source)[0]) - 4) // 2,
            "type": unions.get(accessor) or type_returned_by(source),
        }
        if f"{accessor}Length" in methods:
            field["vector"] = True
        if enum := ENUM_OF_FIELD.get(f"{table}.{name}", ENUM_OF_FIELD.get(name)):
            field["enum"] = enum
        elif field["type"] == "int8":
            assert name == "deprecated_builtin_code", f"Add {table}.{name} to ENUM_OF_FIELD"
        if default:
            field["default"] = default
        fields[name] = field
    return fields


def type_returned_by(accessor: str) -> str:
    if "_tab.String(" in accessor:
        return "string"
    if table := re.search(r"obj = (\w+)\(\)", accessor):
        return table[1]
    return re.findall(r"_tab\.Get\(flatbuffers\.number_types\.(\w+)Flags", accessor)[0].lower()


def render(schema: dict[str, dict[str, Any]]) -> str:
    """JSON with a line for each definition, so that an upgrade gives a readable diff."""
    sections = []
    for kind, definitions in schema.items():
        lines = (f'    "{name}": {json.dumps(definitions[name])}' for name in sorted(definitions))
        sections.append(f'  "{kind}": {{\n' + ",\n".join(lines) + "\n  }")
    return "{\n" + ",\n".join(sections) + "\n}\n"


if __name__ == "__main__":
    DESTINATION.write_text(render(derive()))
