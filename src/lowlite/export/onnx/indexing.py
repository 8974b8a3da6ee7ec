"""Primitives that make or move elements."""

from collections.abc import Sequence

import numpy as np

from lowlite import ir
from lowlite.errors import UnsupportedError
from lowlite.export.onnx.elementwise import in_working_type, ordered
from lowlite.export.onnx.scope import OnnxTranslator, Order, channels_first, form, permuted, rule
from lowlite.ir import expansions

_REDUCTIONS = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}


@rule("size")
def size(scope: OnnxTranslator, node: ir.Node) -> ir.Value:
    vector = scope.value(scope.vector([node["size"]]), ir.Type(np.dtype(np.int64), (1,)))
    return ir.convert(ir.reshape(vector, ()), node["dtype"])


@rule("iota")
def iota(scope: OnnxTranslator, node: ir.Node) -> ir.Value:
    shape, axis = node["shape"], node["axis"]
    counts = scope.emit("Range", np.int32(0), ir.constant(shape[axis], np.int32), np.int32(1))
    line = ir.convert(
        scope.value(counts, ir.Type(np.dtype(np.int32), (shape[axis],))), node["dtype"]
    )
    return ir.broadcast(ir.reshape(line, [shape[axis], *[1] * (len(shape) - axis - 1)]), shape)


@rule("transpose")
def transpose(scope: OnnxTranslator, node: ir.Node, x: ir.Value) -> ir.Value:
    order = tuple(map(node["order"].index, scope[x].order))
    return scope.value(scope[x].name, node.result.type, order)


@rule("reshape")
def reshape(scope: OnnxTranslator, node: ir.Node, x: ir.Value) -> ir.Value:
    order = _surviving_order(x.shape, scope[x].order, node["shape"])
    if order is None:
        return scope.value(scope.reshaped(scope.read(x), node["shape"]), node.result.type)
    shape, name = permuted(node["shape"], order), scope[x].name
    name = name if shape == permuted(x.shape, scope[x].order) else scope.reshaped(name, shape)
    return scope.value(name, node.result.type, order)


@form("reshape")
def shuffle_blocks(scope: OnnxTranslator, node: ir.Node, x: ir.Value) -> ir.Value | None:
    """Images cut into five axes, with a block's rows and the columns swapped, and joined again."""
    if x.node.primitive != "transpose" or x.node["order"] != (0, 1, 3, 2, 4):
        return None
    (cut,), order = x.node.operands, channels_first(4)
    if cut.node.primitive != "reshape":
        return None
    (images,), (batch, rows, first, second, run) = cut.node.operands, cut.shape
    for operator, columns, block, dtypes in (
        ("DepthToSpace", first, second, (np.float32, np.uint8)),
        ("SpaceToDepth", second, first, (np.float32,)),
    ):
        if x.dtype not in dtypes or not isinstance(block, int) or block < 2:
            continue
        deep = (batch, rows, columns, block * run)
        wide = (batch, rows * block, columns * block, run // block)
        shapes = (deep, wide) if operator == "DepthToSpace" else (wide, deep)
        if (images.shape, node["shape"]) == shapes:
            name = scope.emit(operator, scope.read(images, order), blocksize=block)
            return scope.value(name, node.result.type, order)
    return None


def _surviving_order(before: ir.Shape, order: Order, after: ir.Shape) -> Order | None:
    """The result's order, if the reshape splits and joins only axes that are neighbours in memory.

    Both shapes are cut into the shortest runs of equal size. Those move as they are.
    """
    stored = [axis for axis in order if before[axis] != 1]
    if stored == sorted(stored):
        return tuple(range(len(after)))
    sources, targets = sorted(stored), [*range(len(after))]
    runs: list[tuple[int, list[int]]] = []
    while sources:
        old, new = [sources.pop(0)], list[int]()
        while (excess := _volume(before, old) - _volume(after, new)) != 0:
            run, left = (old, sources) if ir.bounds(excess)[1] <= 0 else (new, targets)
            if not left:
                return None
            run.append(left.pop(0))
        start = stored.index(old[0])
        if stored[start : start + len(old)] != old:
            return None
        runs.append((start, new))
    # A leading axis of one element is a batch, and stays in front.
    result = [axis for _, new in sorted(runs) for axis in new] + targets
    return (0, *(axis for axis in result if axis)) if after[0] == 1 else tuple(result)


def _volume(shape: ir.Shape, axes: Sequence[int]) -> ir.Dimension:
    return ir.product(shape[axis] for axis in axes)


@rule("broadcast")
def broadcast(scope: OnnxTranslator, node: ir.Node, x: ir.Value) -> ir.Value:
    if x.dtype.name == "bfloat16":
        return expansions.widened(node, x.dtype, np.float32)
    order = scope.order_for(node["shape"], [x])
    shape = scope.vector(permuted(node["shape"], order))
    return scope.value(scope.emit("Expand", scope.read(x, order), shape), node.result.type, order)


@rule("slice")
def slice_(scope: OnnxTranslator, node: ir.Node, x: ir.Value) -> ir.Value:
    spans = []
    for axis, (start, count, stride) in enumerate(
        zip(node["starts"], node["sizes"], node["strides"], strict=True)
    ):
        low, high = ir.bounds(end := start + count * stride)
        if stride < 0 and low < 0 <= high:  # a negative end would count from the far side
            x = ir.gather(x, ir.iota([count]) * stride + start, axis=axis)
        elif (start, count, stride) != (0, x.shape[axis], 1):
            spans.append((axis, start, -(2**63) if high < 0 else end, stride))
    return _sliced(scope, x, spans, node.result.shape)


def _sliced(
    scope: OnnxTranslator, x: ir.Value, spans: Sequence[tuple], shape: ir.Shape
) -> ir.Value:
    """Each span is an axis, a start, an end and a stride."""
    if not spans:
        return x
    order, (axes, starts, ends, strides) = scope[x].order, zip(*spans, strict=True)
    limits = map(scope.vector, (starts, ends, [*map(order.index, axes)], strides))
    return scope.value(scope.emit("Slice", scope[x].name, *limits), ir.Type(x.dtype, shape), order)


@rule("pad")
def pad(scope: OnnxTranslator, node: ir.Node, x: ir.Value, fill: ir.Value) -> ir.Value:
    if set(node["dilations"]) != {1}:
        return ir.pad(expansions.dilate(x, fill, node["dilations"]), node["padding"], fill)
    if x.dtype not in (np.int8, np.uint8) and (wide := in_working_type(node, x.dtype)):
        return wide
    order = scope.order_for(x.shape, [x])
    before, after = zip(*permuted(node["padding"], order), strict=True)
    padded = scope.emit("Pad", scope.read(x, order), scope.vector(before + after), fill)
    return scope.value(padded, node.result.type, order)


@rule("concatenate")
def concatenate(scope: OnnxTranslator, node: ir.Node, *parts: ir.Value) -> ir.Value:
    order = scope.order_for(node.result.shape, parts)
    names = (scope.read(x, order) for x in parts)
    joined = scope.emit("Concat", *names, axis=order.index(node["axis"]))
    return scope.value(joined, node.result.type, order)


@rule("dynamic_slice")
def dynamic_slice(scope: OnnxTranslator, node: ir.Node, x: ir.Value, *starts: ir.Value) -> ir.Value:
    spans = []
    for axis, (limit, count) in enumerate(zip(x.shape, node["sizes"], strict=True)):
        if count != limit:
            start = expansions.clamped(starts[axis], limit - count)
            spans.append((axis, start, start + count, 1))
    return _sliced(scope, x, spans, node["sizes"])


@rule("update_slice")
def update_slice(
    scope: OnnxTranslator, node: ir.Node, x: ir.Value, update: ir.Value, *starts: ir.Value
) -> ir.Value:
    """Along the first axis that it does not fill: what is before it, its slab, what is after."""
    axis = next((a for a in range(x.rank) if x.shape[a] != update.shape[a]), None)
    if axis is None:
        return update
    limit, count = x.shape[axis], update.shape[axis]
    start = expansions.clamped(starts[axis], limit - count)
    slab = _sliced(scope, x, [(axis, start, start + count, 1)], ir.with_entry(x.shape, axis, count))
    order, along = scope[x].order, scope[x].order.index(axis)
    before, after = (
        scope.emit("Slice", scope[x].name, *(scope.vector([n]) for n in (begin, end, along)))
        for begin, end in ((0, start), (start + count, limit))
    )
    middle = scope.read(ir.update_slice(slab, update, starts), order)
    return scope.value(scope.emit("Concat", before, middle, after, axis=along), x.type, order)


@rule("gather")
def gather(scope: OnnxTranslator, node: ir.Node, x: ir.Value, *indices: ir.Value) -> ir.Value:
    axis, end = node["axis"], node["axis"] + len(indices)
    index = expansions.flat_index(indices, x.shape[axis:end])
    x = ir.reshape(x, (*x.shape[:axis], ir.product(x.shape[axis:end]), *x.shape[end:]))
    if index.rank != 1:
        return scope.value(scope.emit("Gather", x, index, axis=axis), node.result.type)
    order = scope[x].order
    chosen = scope.emit("Gather", scope[x].name, index, axis=order.index(axis))
    return scope.value(chosen, node.result.type, order)


@rule("scatter")
def scatter(
    scope: OnnxTranslator, node: ir.Node, x: ir.Value, updates: ir.Value, *indices: ir.Value
) -> ir.Value:
    """On rows, with a spare one at the end for the updates that are out of range."""
    combiner, sizes, rest = node["combiner"], x.shape[: len(indices)], x.shape[len(indices) :]
    if combiner != "replace":
        if x.dtype == bool:
            as_numbers = {"and": "minimum", "or": "maximum"}.get(combiner, combiner)
            operands = [ir.convert(x, np.int32), ir.convert(updates, np.int32), *indices]
            return ir.convert(node.replace(operands, combiner=as_numbers).result, bool)
        if combiner not in _REDUCTIONS or x.dtype == np.uint64:
            raise UnsupportedError(f"ONNX cannot scatter {x.dtype} with {combiner}")
        operands = [ordered(x), ordered(updates), *indices]
        if operands[0] is not x:
            return ir.convert(node.replace(operands).result, x.dtype)
    rows, position = ir.product(sizes), expansions.flat_index(indices, sizes)
    for index, limit in zip(indices, sizes, strict=True):
        wide = ir.convert(index, np.int64)
        position = ir.select((wide >= 0) & (wide < limit), position, rows)
    count = position.size
    position = ir.reshape(position, [count])
    table, updates = ir.reshape(x, (rows, *rest)), ir.reshape(updates, (count, *rest))
    if combiner == "replace":
        # ONNX leaves open which of two writes wins. Take the last, by the maximum of their numbers.
        writers = _combined(scope, ir.iota([rows]), ir.iota([count]) + rows, position, "maximum")
        return ir.reshape(ir.gather(ir.concatenate([table, updates], 0), writers), x.shape)
    updates = expansions.without_nan(updates, combiner)
    return ir.reshape(_combined(scope, table, updates, position, combiner), x.shape)


def _combined(
    scope: OnnxTranslator, table: ir.Value, updates: ir.Value, position: ir.Value, combiner: str
) -> ir.Value:
    others = table.rank - 1
    padded = ir.pad(table, [(0, 1), *[(0, 0)] * others])
    spread = ir.broadcast(ir.reshape(position, [*position.shape, *[1] * others]), updates.shape)
    name = scope.emit("ScatterElements", padded, spread, updates, reduction=_REDUCTIONS[combiner])
    return ir.slice_axis(scope.value(name, padded.type), 0, 0, table.shape[0])
