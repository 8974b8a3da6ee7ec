"""Reading a tensor at indices that another tensor holds."""

from lowlite import ir
from lowlite.ir.primitives import may_match
from lowlite.lowering.indices import (
    along,
    bounded,
    coordinates,
    scalar,
    take_along,
    widened,
)
from lowlite.lowering.operation import Operand, Operation, lowers


@lowers("GATHER")
def gather(op: Operation, x: Operand, indices: Operand) -> ir.Value:
    axis = ir.normalize_axis(op["axis"], x.rank)
    shared = op["batch_dims"] + (indices.rank if op["batch_dims"] < 0 else 0)
    ir.require(
        0 <= shared <= min(axis, indices.rank)
        and may_match(x.shape[:shared], indices.shape[:shared]),
        f"{x.value.type} and {indices.value.type} cannot share {shared} axes before axis {axis}",
    )
    index = bounded(indices.value, x.shape[axis])
    if not shared:
        return ir.gather(x.value, index, axis=axis)
    batch, between, chosen = index.shape[:shared], x.shape[shared:axis], index.shape[shared:]
    index = ir.reshape(index, [*batch, *[1] * len(between), *chosen])
    return take_along(x.value, index, axis)


@lowers("GATHER_ND")
def gather_nd(op: Operation, x: Operand, indices: Operand) -> ir.Value:
    where = coordinates(indices.value, x.shape)
    if not where:
        return ir.broadcast(x.value, [*indices.shape[:-1], *x.shape])
    return ir.gather(x.value, *where)


@lowers("ONE_HOT")
def one_hot(op: Operation, indices: Operand, depth: Operand, on: Operand, off: Operand) -> ir.Value:
    """An index that is out of range is not an error. Its row is all `off_value`."""
    axis = ir.normalize_axis(op["axis"], indices.rank + 1)
    [count] = op.sizes(scalar(depth, "the depth"))
    index = ir.expand_dims(widened(indices.value), axis)
    classes = along(ir.iota([count], 0, index.dtype), axis, index.rank)
    return ir.select(ir.equal(index, classes), scalar(on, "on"), scalar(off, "off"))
