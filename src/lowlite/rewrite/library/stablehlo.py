"""StableHLO's operators and composites, as the builtin operators that mean the same."""

import numpy as np

from lowlite.model import Operator, Tensor
from lowlite.model.editing import has_effects
from lowlite.rewrite.library.padding import dilated
from lowlite.rewrite.rules import Accuracy, require, require_copy, require_float, rewrite
from lowlite.rewrite.sketch import Sketch

_ON_INTEGERS_TOO = {
    "ADD": "ADD",
    "MAXIMUM": "MAXIMUM",
    "MINIMUM": "MINIMUM",
    "MULTIPLY": "MUL",
    "NEGATE": "NEG",
    "SUBTRACT": "SUB",
}
_ON_FLOATS = _ON_INTEGERS_TOO | {
    **{name: name for name in ("ABS", "FLOOR", "LOG", "LOGISTIC", "RSQRT", "TANH")},
    "COSINE": "COS",
    "DIVIDE": "DIV",
    "EXPONENTIAL": "EXP",
    "POWER": "POW",
}
_TWINS = {
    "FLOAT32": _ON_FLOATS,
    "INT32": _ON_INTEGERS_TOO,
    "BOOL": {"AND": "LOGICAL_AND", "OR": "LOGICAL_OR"},
}


@rewrite(" ".join(f"STABLEHLO_{name}" for name in _ON_FLOATS | _TWINS["BOOL"]))
def stablehlo_as_builtin(b: Sketch, node: Operator, x: Tensor, *others: Tensor) -> Tensor:
    """An elementwise StableHLO operator becomes the matching builtin operator."""
    twin = _TWINS.get(x.type, {}).get(node.op.removeprefix("STABLEHLO_"), "")
    require(twin and not x.quantization, f"no builtin does the same to {x.type.lower()}")
    return b.emit(twin, [x, *others], node.outputs[0].shape)


@rewrite("STABLEHLO_CLAMP")
def clamp_as_bounds(b: Sketch, node: Operator, low: Tensor, x: Tensor, high: Tensor) -> Tensor:
    """STABLEHLO_CLAMP becomes MAXIMUM and MINIMUM."""
    require_float(x)
    return b.emit("MINIMUM", [b.emit("MAXIMUM", [x, low], x.shape), high], x.shape)


@rewrite("STABLEHLO_CONCATENATE STABLEHLO_TRANSPOSE STABLEHLO_SLICE STABLEHLO_BROADCAST_IN_DIM")
def stablehlo_as_copy(b: Sketch, node: Operator, x: Tensor, *others: Tensor) -> Tensor:
    """StableHLO's concatenate, transpose, slice and broadcast become the builtin ones."""
    require_copy(node, x, *others)
    options, shape = node.options, node.outputs[0].shape
    match node.op:
        case "STABLEHLO_CONCATENATE":
            return b.join([x, *others], options["dimension"] % len(shape))
        case "STABLEHLO_TRANSPOSE":
            return b.transpose(x, options["permutation"])
        case "STABLEHLO_SLICE":
            steps = options["strides"] or [1] * len(shape)
            ranges = map(range, options["start_indices"], options["limit_indices"], steps)
            return b.select(x, dict(enumerate(ranges)))
    sizes = dict(zip(options["broadcast_dimensions"], x.shape, strict=True))
    x = b.transpose(x, np.argsort(list(sizes)).tolist())
    return b.broadcast(b.reshape(x, [sizes.get(axis, 1) for axis in range(len(shape))]), shape)


@rewrite("STABLEHLO_PAD")
def stablehlo_pad_as_pad(b: Sketch, node: Operator, x: Tensor, fill: Tensor) -> Tensor:
    """STABLEHLO_PAD becomes RESHAPE, PADV2 and SLICE."""
    require_copy(node, x, fill)
    names = ("edge_padding_low", "edge_padding_high", "interior_padding")
    low, high, gaps = (np.array(node.options[name] or [0] * len(x.shape)) for name in names)
    x = dilated(b, x, (gaps + 1).tolist(), fill)
    return b.pad(x, np.stack([low, high - gaps], axis=1), fill)


@rewrite("STABLEHLO_DOT_GENERAL", Accuracy.ROUNDING)
def dot_as_matmul(b: Sketch, node: Operator, x: Tensor, y: Tensor) -> Tensor:
    """STABLEHLO_DOT_GENERAL becomes TRANSPOSE, RESHAPE and BATCH_MATMUL."""
    require_float(x, y, *node.outputs)

    def matrices(z: Tensor, side: str) -> Tensor:
        batch = node.options[f"{side}_batching_dimensions"]
        summed = node.options[f"{side}_contracting_dimensions"]
        free = [axis for axis in range(len(z.shape)) if axis not in (*batch, *summed)]
        sizes = [int(np.prod([z.shape[axis] for axis in axes])) for axes in (batch, free, summed)]
        return b.reshape(b.transpose(z, [*batch, *free, *summed]), sizes)

    x, y = matrices(x, "lhs"), matrices(y, "rhs")
    return b.emit("BATCH_MATMUL", [x, y], (*x.shape[:2], y.shape[1]), adj_y=True)


@rewrite("STABLEHLO_COMPOSITE")
def inline_composite(b: Sketch, node: Operator, *inputs: Tensor) -> list[Tensor]:
    """A composite becomes the operators of its decomposition."""
    body = b.facts.model.graphs[node.options["decomposition_subgraph_index"]]
    require(
        not any(map(has_effects, body.operators)), "its decomposition has state or control flow"
    )
    written = {tensor for operator in body.operators for tensor in operator.outputs}
    is_plain = len(written.intersection(body.outputs)) == len(body.outputs)
    require(is_plain, "its decomposition returns an argument, a constant or one result twice")
    results = [b.like(output, output.shape, "result") for output in node.outputs]
    b.inline(body, inputs, results)
    for operator in b.operators:
        b.facts.visit(operator)
    return results
