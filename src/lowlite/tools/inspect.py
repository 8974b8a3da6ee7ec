"""`lowlite inspect`: what a model file holds. Nothing is compiled, so any sound file will do."""

from collections import Counter, defaultdict
from pathlib import Path

import lowlite
from lowlite.errors import InputError, UnsupportedError
from lowlite.ir import Program
from lowlite.lowering.operation import LOWERINGS, name_of
from lowlite.model import Buffer, Model, Tensor
from lowlite.model.vendors import compilation_of
from lowlite.tools import tensors
from lowlite.tools.language.bundle import Bundle, is_bundle
from lowlite.tools.reporting import Report


def inspect(path: Path, *, ir: bool, after: str | None = None) -> Report:
    bundle = Bundle(path) if is_bundle(path) else None
    model = bundle.decoder() if bundle else lowlite.load(path)
    main = model.graphs[0]
    uses = Counter(name_of(operator) for graph in model.graphs for operator in graph.operators)
    report = {
        "bytes": path.stat().st_size,
        "description": model.description,
        "compiled": _compilation(model),
        "subgraphs": len(model.graphs),
        "inputs": [_describe(tensor.name, tensor) for tensor in main.inputs],
        "outputs": [_describe(tensor.name, tensor) for tensor in main.outputs],
        "operators": [
            {"name": name, "count": count, "supported": name in LOWERINGS}
            for name, count in uses.most_common()
        ],
        "constants": _constants(model),
        "signatures": [
            {
                "name": signature.key,
                "inputs": [_describe(*named) for named in signature.inputs.items()],
                "outputs": [_describe(*named) for named in signature.outputs.items()],
            }
            for signature in model.signatures
        ],
        "metadata": [{"name": name, "bytes": len(data)} for name, data in model.metadata.items()],
        "files": [{"name": name, "bytes": len(data)} for name, data in model.files.items()],
    }
    if bundle:
        report["bundle"] = _bundle(bundle)
    if after is not None:
        return report | {"ir": _compiled_text(model, after)}
    return report | ({"ir": str(lowlite.lower(model))} if ir else {})


def _bundle(bundle: Bundle) -> Report:
    metadata = bundle.metadata
    affixes = "affixes" if metadata.HasField("prompt_templates") else None
    return {
        "max_tokens": metadata.max_num_tokens or None,
        "template": "jinja" if metadata.jinja_prompt_template else affixes,
        "sections": [
            {"kind": x.kind, "bytes": len(x.span), "supported": x.is_supported}
            for x in bundle.sections
        ],
    }


def _compiled_text(model: Model, after: str) -> str:
    """The program for this CPU after a pass, or its schedule."""
    from lowlite.codegen.isa import instruction_set_of
    from lowlite.codegen.llvm.host import host_target
    from lowlite.compiler.pipeline import PASSES, stages
    from lowlite.compiler.schedule.planner import schedule_program
    from lowlite.compiler.schedule.printer import format_schedule

    if after not in (names := [*PASSES, "schedule"]):
        raise InputError(f"There is no pass {after!r}. Give --after one of: {', '.join(names)}.")
    program, machine = lowlite.lower(model), instruction_set_of(host_target()).machine
    if reason := _why_not_whole(program):
        raise UnsupportedError(
            f"--after takes a model that compiles as one program, but this one {reason}. "
            "--ir alone shows it before the passes."
        )
    if after == "schedule":
        return format_schedule(schedule_program(program, machine))
    return next(str(result) for name, result in stages(program, machine) if name == after)


def _why_not_whole(program: Program) -> str | None:
    for x in (*program.parameters, *(x for node in program.nodes for x in node.results)):
        if x.dtype.kind == "O" or x.node.primitive == "host":
            return "has strings or hash tables"
        if not x.type.is_static or x.node.primitive == "read_size":
            return "has sizes that only a run reveals"
    regions = (region for node in program.nodes for region in node.regions)
    return next(filter(None, map(_why_not_whole, regions)), None)


def _compilation(model: Model) -> Report | None:
    if (found := compilation_of(model)) is None:
        return None
    return {"compiler": found.compiler, "device": found.device, "use": found.original}


def _describe(name: str, tensor: Tensor) -> Report:
    quantization = None
    if tensor.quantization and tensors.is_quantized(tensor):
        quantization = {
            "scales": tensor.quantization.scale.tolist(),
            "zero_points": tensor.quantization.zero_point.tolist(),
            "axis": tensor.quantization.axis,
        }
    return {
        "name": name,
        "type": tensor.type.lower(),
        "shape": list(tensor.shape),
        "shape_signature": list(tensors.allowed_shape(tensor)),
        "quantization": quantization,
    }


def _constants(model: Model) -> list[Report]:
    """The stored bytes in each number format, largest first. Shared buffers count once."""
    groups: defaultdict[tuple[str, str | None, bool], set[Buffer]] = defaultdict(set)
    for graph in model.graphs:
        for tensor in graph.tensors:
            if tensor.buffer is not None:
                key = tensor.type.lower(), _scheme(tensor), tensor.sparsity is not None
                groups[key].add(tensor.buffer)
    entries: list[Report] = [
        {
            "type": type,
            "quantization": scheme,
            "sparse": sparse,
            "count": len(buffers),
            "bytes": sum(buffer.content.size for buffer in buffers),
        }
        for (type, scheme, sparse), buffers in groups.items()
    ]
    return sorted(entries, key=lambda entry: -entry["bytes"])


def _scheme(tensor: Tensor) -> str | None:
    quantization = tensor.quantization
    if quantization is None:
        return None
    if quantization.custom is not None:
        return "custom"
    if quantization.block_scales is not None:
        return "multi-axis" if quantization.axes else "block-wise"
    return {0: None, 1: "per-tensor"}.get(quantization.scale.size, "per-channel")
