"""All of TFLITE_METADATA as dictionaries, for changing it and writing it back.

It is a flatbuffer with a schema of its own, here in version 1.5.0. Enums stay numbers.
"""

from lowlite.errors import ModelError
from lowlite.model.format.decoder import Decoder, Record
from lowlite.model.format.encoder import encode
from lowlite.model.format.schema import Field, Schema
from lowlite.model.graph import Model

ENTRY = "TFLITE_METADATA"
VERSION = "1.5.0"

AXIS_LABELS, VALUE_LABELS, SCORE_CALIBRATION = 2, 3, 4  # types of an associated file


def declare(identifier: bytes, tables: dict[str, str], unions: dict[str, str]) -> Schema:
    """Each table is its fields in order, as `name:type` or `name:[type]`."""

    def fields(declarations: str) -> dict[str, Field]:
        found, slot = {}, 0
        for name, type in (declaration.split(":") for declaration in declarations.split()):
            slot += type in unions  # whose tag has the slot before it
            found[name] = Field(slot, type.strip("[]"), vector=type.startswith("["))
            slot += 1
        return found

    return Schema(
        identifier,
        {table: fields(declarations) for table, declarations in tables.items()},
        {union: ["NONE", *members.split()] for union, members in unions.items()},
    )


_SCHEMA = declare(
    b"M001",
    {
        "Model": "name:string description:string version:string subgraphs:[Subgraph] "
        "author:string license:string files:[File] min_parser_version:string",
        "Subgraph": "name:string description:string inputs:[Tensor] outputs:[Tensor] files:[File] "
        "input_units:[Unit] output_units:[Unit] input_groups:[Group] output_groups:[Group] "
        "custom:[Custom]",
        "Tensor": "name:string description:string dimension_names:[string] content:Content "
        "units:[Unit] stats:Stats files:[File]",
        "File": "name:string description:string type:int8 locale:string version:string",
        "Group": "name:string tensor_names:[string]",
        "Custom": "name:string data:[uint8]",
        "Stats": "max:[float32] min:[float32]",
        "Content": "properties:Properties range:Range",
        "Range": "min:int32 max:int32",
        "Feature": "",
        "Image": "color_space:int8 default_size:Size",
        "Size": "width:uint32 height:uint32",
        "BoundingBox": "index:[uint32] type:int8 coordinate_type:int8",
        "Audio": "sample_rate:uint32 channels:uint32",
        "Unit": "options:Options",
        "Normalization": "mean:[float32] std:[float32]",
        "ScoreCalibration": "transformation:uint8 default_score:float32",
        "ScoreThreshold": "threshold:float32",
        "BertTokenizer": "vocabulary:[File]",
        "SentencePieceTokenizer": "model:[File] vocabulary:[File]",
        "RegexTokenizer": "delimiters:string vocabulary:[File]",
    },
    {
        "Properties": "Feature Image BoundingBox Audio",
        "Options": "Normalization ScoreCalibration ScoreThreshold BertTokenizer "
        "SentencePieceTokenizer RegexTokenizer",
    },
)


def parse(content: bytes) -> Record:
    """The root table, which has at least the main graph's entry in `subgraphs`."""
    try:
        root = Decoder(content, _SCHEMA).root("Model") if content else {}
    except ModelError as error:
        raise ModelError(f"The model's {ENTRY} is damaged: {error}. Write it again.") from None
    return root | {"subgraphs": root.get("subgraphs") or [{}]}


def read(model: Model) -> Record:
    return parse(model.metadata.get(ENTRY, b""))


def write(model: Model, root: Record) -> None:
    model.metadata[ENTRY] = bytes(encode("Model", root, 1024, _SCHEMA))


def custom(root: Record, name: str) -> bytes | None:
    """The main graph's custom entry of that name."""
    for entry in root["subgraphs"][0].get("custom") or ():
        if entry["name"] == name and entry["data"] is not None:
            return bytes(entry["data"])
    return None


def set_custom(root: Record, name: str, content: bytes | None) -> None:
    """Replace that entry or, without content, remove it."""
    subgraph = root["subgraphs"][0]
    entries = [entry for entry in subgraph.get("custom") or () if entry["name"] != name]
    if content is not None:
        entries.append({"name": name, "data": content})
        root["min_parser_version"] = VERSION  # the first to have custom entries
    subgraph["custom"] = entries or None
