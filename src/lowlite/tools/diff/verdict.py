"""Choosing the two sides, and judging their layers."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from lowlite.errors import InputError, ModelError
from lowlite.lowering.operation import name_of
from lowlite.model import Model, Operator, load
from lowlite.model.noise import noise
from lowlite.model.vendors import refuse_compiled
from lowlite.tools import tensors
from lowlite.tools.diff.judging import DivergenceFinder
from lowlite.tools.diff.layers import LayerOutput, layers_of
from lowlite.tools.diff.matching import match_inputs, match_layers, match_outputs
from lowlite.tools.diff.measuring import Comparison, Errors, convert, number_format
from lowlite.tools.diff.runtimes import (
    DelegateLibrary,
    Run,
    litert_process,
    litert_run,
    lowlite_run,
)
from lowlite.tools.diff.sides import Side
from lowlite.tools.media.inputs.feeds import Preparation, descriptions_of, read_inputs
from lowlite.tools.notes import note
from lowlite.tools.peers import require_litert
from lowlite.tools.reporting import Report, finite

# What a layer may add. Float sums in another order add about 1e-6. Layers that quantize their own
# input, which every engine does in its own way, add up to 2%, and 8-bit layers 1% to 5%.
_SAME_ARITHMETIC, _QUANTIZED_ON_THE_FLY, _OTHER_FORMAT = 1e-4, 0.05, 0.1


def diff(
    path: Path,
    other_path: Path | None,
    *,
    files: Sequence[Path],
    preparation: Preparation,
    delegate: DelegateLibrary | None,
    tolerance: float | None,
    exact: bool,
) -> Report:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise InputError(f"--tolerance takes a fraction such as 0.01, not {tolerance}.")
    model = load(path)
    other = _load_other(other_path) if other_path else model
    refuse_compiled(model, str(path))
    refuse_compiled(other, str(other_path))
    twins = match_layers(model, other)
    if not twins:
        raise InputError(
            f"No layer of {other_path or path} has a matching layer to compare it with."
        )
    if engines_differ := bool(delegate or not other_path):
        require_litert()
    inputs, other_inputs = _inputs(model, other, files, preparation)
    is_converted = _formats(model, twins.values()) != _formats(other, twins)
    tolerances = dict.fromkeys(twins, _OTHER_FORMAT if is_converted else _SAME_ARITHMETIC)
    if tolerance is not None:
        tolerances = dict.fromkeys(twins, tolerance)
    elif engines_differ and not is_converted:
        tolerances |= {x: _QUANTIZED_ON_THE_FLY for x in twins if _is_hybrid(x.operator, other)}
        tolerances |= {x: 0.0 for x in twins if exact and tensors.is_quantized(x.tensor)}
    steps = int(engines_differ and not exact and not is_converted)
    outputs = match_outputs(model, other, twins)
    for side, known in (model, outputs.values()), (other, outputs.keys()):
        for tensor in side.graphs[0].outputs:
            if tensor not in known:
                note(f"Output {tensor.name!r} has no match, so it is not compared.")

    with _runs(engines_differ, delegate, exact) as runs:
        sides = Side(model, runs[0], inputs), Side(other, runs[1], other_inputs)
        comparison = Comparison(*sides, twins, outputs)
        rows = {
            layer: _row(layer, twin, comparison.errors(layer, steps), tolerances[layer])
            for layer, twin in twins.items()
        }
        finder = DivergenceFinder(
            comparison, max(tolerances.values()), int(not (engines_differ and exact))
        )
        first = finder.first_difference({x: tolerances[x] for x in rows if rows[x]["parts"]})

    names = ["LiteRT", Path(delegate.library).name if delegate else "lowlite"]
    names = names if engines_differ else [str(path), str(other_path)]
    matched = {layer.tensor for layer in twins}
    return {
        "sides": names,
        "first": first and _place(first.layer) | {"only_when_fused": first.only_when_fused},
        "changed_by_tapping": [names[side] for side in finder.changed_sides()],
        "layers": list(rows.values()),
        "unmatched": [_place(x) for x in layers_of(other.graphs[0]) if x.tensor not in matched],
        "outputs": [
            {"name": tensor.name, "total": finite(total), "largest": finite(largest)}
            for tensor, total, largest in comparison.output_errors()
        ],
    }


def _load_other(path: Path) -> Model:
    """`run` takes its input in this place, so one may be here by habit."""
    try:
        return load(path)
    except ModelError as error:
        if path.suffix == ".tflite":
            raise
        raise InputError(f"{error} If it is an input, write --input {path}.") from None


@contextmanager
def _runs(
    engines_differ: bool, delegate: DelegateLibrary | None, exact: bool
) -> Iterator[list[Run]]:
    if not engines_differ:
        yield [lowlite_run(exact)] * 2
        return
    # With a delegate XNNPACK is left out, so that the nodes that stay on the CPU run alike.
    usual = "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if delegate else "AUTO"
    with litert_process() as process:
        plain = partial(litert_run, process, "BUILTIN_REF" if exact else usual)
        yield [plain(None), plain(delegate) if delegate else lowlite_run(exact)]


def _inputs(
    model: Model, other: Model, files: Sequence[Path], preparation: Preparation
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The same real values for both. A quantized input leads, as its range is the true one."""
    leader, follower = sorted(
        [model, other], key=lambda x: -sum(map(tensors.is_quantized, x.graphs[0].inputs))
    )
    slots = leader.graphs[0].inputs
    if files or preparation.normalization:
        arrays = read_inputs(leader, files, preparation, descriptions_of(leader))[0].arrays
    else:
        note("The input is random. For more meaningful errors, pass real data with --input.")
        for message in tensors.placeholder_notes(slots):
            note(message)
        arrays = noise(slots)
    twins = match_inputs(leader, follower)
    converted = [
        convert(arrays[slots.index(twins[x])], twins[x], x) for x in follower.graphs[0].inputs
    ]
    return (arrays, converted) if leader is model else (converted, arrays)


def _formats(model: Model, layers: Iterable[LayerOutput]) -> tuple[object, ...]:
    """Of the layers' results, and of the weights. Indices and sizes do not count."""
    stored = {x.type for graph in model.graphs for x in graph.tensors if x.is_constant}
    return [number_format(layer.tensor) for layer in layers], stored - {"INT32", "INT64"}


def _is_hybrid(operator: Operator, model: Model) -> bool:
    """Whether it, or a graph that it calls, has float data and integer weights."""
    types = {x.type for x in operator.inputs if x and x.quantization and x.is_constant}
    is_float = any(x and x.type == "FLOAT32" for x in operator.inputs[:1])
    called = (x for number in operator.subgraphs for x in model.graphs[number].operators)
    return (is_float and any("INT" in x for x in types)) or any(
        _is_hybrid(x, model) for x in called
    )


def _place(layer: LayerOutput) -> Report:
    return {"node": layer.node, "op": name_of(layer.operator), "tensor": layer.tensor.name}


def _row(layer: LayerOutput, twin: LayerOutput, errors: Errors, tolerance: float) -> Report:
    return _place(layer) | {
        "reference_node": twin.node,
        "added": finite(errors.added),
        "inherited": finite(errors.inherited),
        "total": finite(errors.total),
        "largest": finite(errors.largest),
        "tolerance": tolerance,
        "parts": errors.beyond_rounding > tolerance,
    }
