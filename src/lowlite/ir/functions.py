"""NumPy-like ways to build nodes: numbers become constants, and a no-op makes no node."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lowlite.ir import primitives
from lowlite.ir.core import Node, Program, Type, Value, as_value, is_float, require
from lowlite.ir.deferred import Elements
from lowlite.ir.dimensions import Dimension, Expression, Shape, as_symbol, product, symbol

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def as_shape(sizes: Sequence[Any]) -> Shape:
    """A tuple of plain ints and expressions, whatever NumPy integers came in."""
    return tuple([size if isinstance(size, Expression) else int(size) for size in sizes])


def normalize_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, lambda: f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def parameter(dtype: DTypeLike, shape: Sequence[Dimension], name: str = "") -> Value:
    return primitives.parameter(type=Type(np.dtype(dtype), as_shape(shape)), name=name)


def constant(array: ArrayLike | Dimension, dtype: DTypeLike | None = None) -> Value:
    return as_value(array, dtype)


def narrow_constant(array: Elements, bits: int | None = None) -> Value:
    """Bytes that all fit in so many bits. With None, any array. A deferred one stays so."""
    return Node("constant", [], array=array, **{"bits": bits} if bits else {}).result


def full(shape: Sequence[Dimension], fill: Any, dtype: DTypeLike | None = None) -> Value:
    return broadcast(as_value(fill, dtype), shape)


def iota(shape: Sequence[Dimension], axis: int = 0, dtype: DTypeLike = np.int32) -> Value:
    axis = normalize_axis(axis, len(shape))
    return primitives.iota(shape=as_shape(shape), axis=axis, dtype=np.dtype(dtype))


def read_size(x: Value, name: str, low: int = 0) -> Expression:
    """A new symbol that stands for the run-time value of the integer scalar `x`."""
    size = symbol(name, low)
    _define(size, primitives.read_size(reshape(x, ()), symbol=size))
    return size


def _define(size: Dimension, by: Value) -> None:
    if (unknown := as_symbol(size)) and unknown.definition is None:
        unknown.definition = by


def elementwise(function: str, *operands: Any) -> Value:
    """Numbers and arrays take the type of the first operand that is a value."""
    dtype = next(x.dtype for x in operands if isinstance(x, Value))
    return Node(function, [as_value(x, dtype) for x in operands]).result


def _function(name: str) -> Callable[..., Value]:
    return lambda *operands: elementwise(name, *operands)


maximum, minimum, remainder = map(_function, ("maximum", "minimum", "remainder"))
floor, ceil, round, sqrt = map(_function, ("floor", "ceil", "round", "sqrt"))
exp, log, tanh, erf, logistic = map(_function, ("exp", "log", "tanh", "erf", "logistic"))
sin, cos, power, atan2 = map(_function, ("sin", "cos", "power", "atan2"))
equal, not_equal = map(_function, ("equal", "not_equal"))


def clamp(x: Value, low: Any = None, high: Any = None) -> Value:
    """A NaN in `x` stays."""
    x = x if low is None else maximum(low, x)
    return x if high is None else minimum(high, x)


def select(condition: Value, if_true: Any, if_false: Any) -> Value:
    dtype = next((x.dtype for x in (if_true, if_false) if isinstance(x, Value)), None)
    return primitives.select(condition, as_value(if_true, dtype), as_value(if_false, dtype))


def convert(x: Value, dtype: DTypeLike) -> Value:
    return x if x.dtype == dtype else primitives.convert(x, dtype=np.dtype(dtype))


def bitcast(x: Value, dtype: DTypeLike) -> Value:
    return x if x.dtype == dtype else primitives.bitcast(x, dtype=np.dtype(dtype))


def requantize(
    x: Value,
    scale: ArrayLike,
    zero_point: int,
    dtype: DTypeLike,
    limits: tuple[int, int] | None = None,
    rounding: str = "even",
) -> Value:
    """`limits` default to the whole of `dtype`."""
    target: np.dtype = np.dtype(dtype)
    require(target.kind in "iu", lambda: f"cannot quantize to {target}")
    low, high = limits or (np.iinfo(target).min, np.iinfo(target).max)
    scale = np.asarray(scale, np.float64)
    if rounding == "even" and np.isfinite(scale).all():
        # As an infinite float32, a scale would turn 0 into NaN.
        scale = np.asarray(scale.clip(-_LARGEST_FLOAT32, _LARGEST_FLOAT32))
    return primitives.requantize(
        x,
        scale=scale,
        zero_point=int(zero_point),
        low=int(low),
        high=int(high),
        dtype=target,
        rounding=rounding,
    )


def lookup(x: Value, table: np.ndarray) -> Value:
    return primitives.lookup(x, table=table)


def reshape(x: Value, shape: Sequence[Dimension]) -> Value:
    """One size may be -1."""
    shape = as_shape(shape)
    if -1 in shape:
        known = product(size for size in shape if size != -1)
        require(
            shape.count(-1) == 1 and known != 0, lambda: f"cannot reshape {x.type} to {list(shape)}"
        )
        shape = tuple(x.size // known if size == -1 else size for size in shape)
    if x.node.primitive == "reshape" and x.shape != shape:
        x = x.node.operands[0]
    return x if x.shape == shape else primitives.reshape(x, shape=shape)


def expand_dims(x: Value, axis: int) -> Value:
    axis = normalize_axis(axis, x.rank + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def transpose(x: Value, order: Sequence[int]) -> Value:
    order = tuple(normalize_axis(axis, x.rank) for axis in order)
    return x if order == tuple(range(x.rank)) else primitives.transpose(x, order=order)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(normalize_axis(destination, x.rank), order.pop(normalize_axis(source, x.rank)))
    return transpose(x, order)


def broadcast(x: Value, shape: Sequence[Dimension]) -> Value:
    shape = as_shape(shape)
    return x if x.shape == shape else primitives.broadcast(x, shape=shape)


def slice(
    x: Value,
    starts: Sequence[Dimension],
    sizes: Sequence[Dimension],
    strides: Sequence[int] | None = None,
) -> Value:
    starts, sizes = as_shape(starts), as_shape(sizes)
    strides = (1,) * x.rank if strides is None else tuple(map(int, strides))
    if (starts, sizes, strides) == ((0,) * x.rank, x.shape, (1,) * x.rank):
        return x
    return primitives.slice(x, starts=starts, sizes=sizes, strides=strides)


def with_entry(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def slice_axis(x: Value, axis: int, start: Dimension, size: Dimension, stride: int = 1) -> Value:
    axis = normalize_axis(axis, x.rank)
    starts, strides = with_entry([0] * x.rank, axis, start), with_entry([1] * x.rank, axis, stride)
    return slice(x, starts, with_entry(x.shape, axis, size), strides)


def reverse(x: Value, axes: Sequence[int]) -> Value:
    for axis in axes:
        size = x.shape[normalize_axis(axis, x.rank)]
        x = slice_axis(x, axis, size - 1, size, -1)
    return x


def pad(
    x: Value,
    padding: Sequence[Sequence[Dimension]],
    fill: Any = 0,
    dilations: Sequence[Dimension] | None = None,
) -> Value:
    pairs = tuple((before, after) for before, after in map(as_shape, padding))
    dilations = (1,) * x.rank if dilations is None else as_shape(dilations)
    if (pairs, dilations) == (((0, 0),) * x.rank, (1,) * x.rank):
        return x
    return primitives.pad(x, as_value(fill, x.dtype), padding=pairs, dilations=dilations)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    require(parts, "nothing to concatenate")
    axis = normalize_axis(axis, parts[0].rank)
    return parts[0] if len(parts) == 1 else primitives.concatenate(*parts, axis=axis)


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concatenate([expand_dims(x, axis) for x in parts], axis)


def dynamic_slice(x: Value, starts: Sequence[Any], sizes: Sequence[Dimension]) -> Value:
    return primitives.dynamic_slice(
        x, *(as_value(start, np.int32) for start in starts), sizes=as_shape(sizes)
    )


def update_slice(x: Value, update: Value, starts: Sequence[Any]) -> Value:
    return primitives.update_slice(x, update, *(as_value(start, np.int32) for start in starts))


def gather(x: Value, *indices: Any, axis: int = 0) -> Value:
    axis = normalize_axis(axis, x.rank)
    return primitives.gather(x, *(as_value(index, np.int32) for index in indices), axis=axis)


def scatter(x: Value, updates: Value, *indices: Any, combiner: str = "replace") -> Value:
    operands = (as_value(index, np.int32) for index in indices)
    return primitives.scatter(x, updates, *operands, combiner=combiner)


def reduce(
    x: Value, combiner: str, axes: Sequence[int] | None = None, keep_axes: bool = False
) -> Value:
    """Along every axis by default."""
    chosen = range(x.rank) if axes is None else {normalize_axis(axis, x.rank) for axis in axes}
    if not chosen:
        return x
    result = primitives.reduce(x, combiner=combiner, axes=tuple(sorted(chosen)))
    kept = [1 if axis in chosen else size for axis, size in enumerate(x.shape)]
    return reshape(result, kept) if keep_axes else result


def integer_sum(x: Value, axes: Sequence[int]) -> Value:
    """In int32. An array at hand is summed at once, which spares a copy four times its size."""
    stored = x.node.operands[0] if x.node.primitive == "reshape" else x
    if stored.node.primitive == "constant" and isinstance(stored.node["array"], np.ndarray):
        return constant(stored.node["array"].reshape(x.shape).sum(tuple(axes), np.int32))
    return reduce(convert(x, np.int32), "add", axes)


def identity_of(combiner: str, dtype: np.dtype) -> np.ndarray:
    """The result of combining nothing."""
    if combiner in ("add", "or", "multiply"):
        return np.array(combiner == "multiply").astype(dtype)
    if combiner == "and" or dtype.kind == "b":
        return np.array(0 if combiner == "maximum" else -1).astype(dtype)
    if is_float(dtype):
        return np.array(-np.inf if combiner == "maximum" else np.inf, dtype)
    return np.array(np.iinfo(dtype).min if combiner == "maximum" else np.iinfo(dtype).max, dtype)


def checked(x: Value, condition: Value, message: str) -> Value:
    """`x`, unless any of `condition` is false: then the run fails with `message`."""
    return primitives.checked(x, reduce(condition, "and"), message=message)


def trace(function: Callable[..., Value | Sequence[Value]], types: Sequence[Type]) -> Program:
    """The region that `function` computes. It may capture constants, but no other value."""
    inputs = [primitives.parameter(type=type) for type in types]
    outputs = function(*inputs)
    return Program(inputs, [outputs] if isinstance(outputs, Value) else list(outputs))


def composite(name: str, function: Callable[..., Value], *operands: Value, **options: Any) -> Value:
    """`function(*operands)` as one named node. The options describe it; they do not drive it."""
    return composite_of_many(name, function, *operands, **options)[0]


def composite_of_many(
    name: str, function: Callable[..., Value | Sequence[Value]], *operands: Value, **options: Any
) -> tuple[Value, ...]:
    region = trace(function, [x.type for x in operands])
    return primitives.composite(
        *operands, name=name, options=tuple(options.items()), regions=(region,)
    )


def branch(
    index: Value,
    regions: Sequence[Program],
    operands: Sequence[Value],
    types: Sequence[Type] | None = None,
) -> tuple[Value, ...]:
    """`types` default to the first region's. A new symbol there is a size that the run decides."""
    types = [x.type for x in regions[0].outputs] if types is None else types
    return _defining(primitives.branch(index, *operands, regions=(*regions,), types=(*types,)))


def loop(
    condition: Program,
    body: Program,
    operands: Sequence[Value],
    types: Sequence[Type] | None = None,
) -> tuple[Value, ...]:
    """`types` default to the operands'. A new symbol there is a size that the run decides."""
    types = [x.type for x in operands] if types is None else types
    return _defining(primitives.loop(*operands, regions=(condition, body), types=(*types,)))


def _defining(results: tuple[Value, ...]) -> tuple[Value, ...]:
    inherited = {size for x in results[:1] for y in x.node.operands for size in y.shape}
    for result in results:
        for size in set(result.shape) - inherited:
            _define(size, result)
    return results
