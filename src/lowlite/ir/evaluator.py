"""The meaning of each primitive in NumPy: for tests, constant folding, strings and hash tables."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lowlite.errors import ExecutionError, UnsupportedError
from lowlite.ir.core import Node, Program, Value, is_float, is_integer, schedule
from lowlite.ir.dimensions import Symbol, as_symbol, substitute, symbols_in
from lowlite.ir.extent import check_extent
from lowlite.ir.fixed_point import double_rounding, single_rounding
from lowlite.ir.functions import identity_of
from lowlite.ir.primitives import Padding, dilated
from lowlite.limits import MAX_FOLDED_BYTES, MAX_FOLDED_TRIPS

Array = np.ndarray
Sizes = dict[Symbol, int]


def evaluate(
    program: Program, arguments: Sequence[Array], sizes: Sizes | None = None
) -> list[Array]:
    """The outputs and then the updated state. State that is not passed has its initial value."""
    missing = program.states[len(arguments) - len(program.inputs) :]
    arguments = [*map(np.asarray, arguments), *(state.initial for state in missing)]
    known = dict(zip(program.parameters, arguments, strict=True))
    return _run(program.nodes, known, program.results, dict(sizes or {}))


def constant_value(value: Value, known: Mapping[Value, Array] = {}) -> Array | None:
    """The array that `value` always is, or None if it depends on an input.

    `known` has the arrays of values that need not be worked out again.
    """
    if value.node.primitive == "constant":
        return np.asarray(value.node["array"])
    if not value.node.is_constant:
        return None
    nodes = schedule([value], known)
    used = [value, *(x for node in nodes for x in node.operands)]
    return _run(nodes, {x: known[x] for x in used if x in known}, [value], {})[0]


def failure_message(node: Node) -> str:
    return ": ".join([*node.sources[:1], node["message"]])


def _run(
    nodes: Sequence[Node], known: dict[Value, Array], results: Sequence[Value], sizes: Sizes
) -> list[Array]:
    for value, array in known.items():
        _learn_sizes(value, array, sizes)
    uses = Counter([*results, *(x for node in nodes for x in node.operands)])
    for node in nodes:
        arrays = _apply(node, [known[x] for x in node.operands], sizes)
        for value, array in zip(node.results, arrays, strict=True):
            known[value] = np.asarray(array, value.dtype)
            _learn_sizes(value, known[value], sizes)
        for x in node.operands:
            uses[x] -= 1
            if not uses[x]:
                del known[x]
    return [known[x] for x in results]


def _learn_sizes(value: Value, array: Array, sizes: Sizes) -> None:
    if value.shape == array.shape:
        return
    for size, actual in zip(value.shape, array.shape, strict=True):
        if unknown := as_symbol(size):
            sizes[unknown] = actual


def _apply(node: Node, operands: list[Array], sizes: Sizes) -> Sequence[Array]:
    match node.primitive:
        case "constant":
            return [node["array"]]
        case "read_size":
            (unknown,), size = symbols_in(node["symbol"]), int(operands[0])
            if not unknown.low <= size <= unknown.high:
                problem = f"a size of {size} is outside {unknown.low}..{unknown.high}"
                raise ExecutionError(": ".join([*node.sources[:1], problem]))
            sizes[unknown] = size
            return operands
        case "checked":
            if not operands[1]:
                raise ExecutionError(failure_message(node))
            return operands[:1]
        case "composite":
            return evaluate(node.regions[0], operands, sizes)
        case "branch":
            index, *operands = operands
            chosen = int(index) if 0 <= index < len(node.regions) else -1
            return evaluate(node.regions[chosen], operands, sizes)
        case "loop":
            condition, body = node.regions
            for _ in range(MAX_FOLDED_TRIPS):
                if not evaluate(condition, operands, sizes)[0]:
                    return operands
                operands = evaluate(body, operands, sizes)
            problem = f"outside native code a loop has a limit of {MAX_FOLDED_TRIPS:,} trips"
            raise UnsupportedError(": ".join([*node.sources[:1], problem]))
        case "host":
            return node["function"](*operands)
    if node.primitive in ("convolution", "reduce_window"):
        check_extent(node)
    result, shape, attributes = node.result, node.result.shape, node.attributes
    if sizes:
        shape = substitute(shape, sizes)
        attributes = {name: substitute(item, sizes) for name, item in attributes.items()}
    if math.prod(shape) * result.dtype.itemsize > MAX_FOLDED_BYTES:
        where = ": ".join([*node.sources[:1], str(result.type)])
        raise UnsupportedError(f"{where} is over the limit of {MAX_FOLDED_BYTES >> 30} GiB")
    with np.errstate(all="ignore"):
        return [np.asarray(RULES[node.primitive](*operands, **attributes), result.dtype)]


def _reshape(x: Array, shape: Sequence[int]) -> Array:
    """Packing moves weights in groups of a few bytes. NumPy is much quicker with each as a word."""
    group = x.itemsize * x.shape[-1] if x.ndim > 1 and x.strides[-1] == x.itemsize else 0
    if group in (2, 4, 8) and x.itemsize < group and x.dtype.kind in "iu" and x.size > 2**12:
        x = np.ascontiguousarray(x.view(f"u{group}")).view(x.dtype)
    return x.reshape(shape)


def _in_float64(function: Callable[..., Array]) -> Callable[..., Array]:
    """Computed wide and rounded once, so that it can judge the native approximations."""
    return lambda *operands: function(*(x.astype(np.float64) for x in operands))


def _divide(x: Array, y: Array) -> Array:
    if not is_integer(x.dtype):
        return x / y
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def _remainder(x: Array, y: Array) -> Array:
    return np.where((y == 0) & is_integer(x.dtype), x, np.fmod(x, y))


def _convert(x: Array, dtype: np.dtype) -> Array:
    if not (is_float(x.dtype) and is_integer(dtype)):
        return x.astype(dtype)
    limits, wide = np.iinfo(dtype), np.nan_to_num(x.astype(np.float64))
    too_high = wide >= float(limits.max)
    inside = np.where(too_high, 0, np.maximum(wide, limits.min)).astype(dtype)
    return np.where(too_high, dtype.type(limits.max), inside)


def _bitcast(x: Array, dtype: np.dtype) -> Array:
    flat, (before, after) = np.ascontiguousarray(x).reshape(-1), (x.itemsize, dtype.itemsize)
    shape = x.shape[:-1] if before < after else x.shape + (before // after,) * (before > after)
    return flat.view(dtype).reshape(shape)


def _requantize(
    x: Array, scale: Array, zero_point: int, low: int, high: int, dtype: np.dtype, rounding: str
) -> Array:
    if rounding == "even":
        rounded = np.rint(x.astype(np.float32) * scale.astype(np.float32)).astype(np.float64)
        return np.fmin(np.fmax(rounded + zero_point, low), high)
    if rounding == "twice":
        multiplier, left, right = double_rounding(scale)
        high_half = ((x << left).astype(np.int32) * multiplier + 2**30) >> 31
        rounded = np.sign(high_half) * ((abs(high_half) + (1 << right >> 1)) >> right)
    else:
        multiplier, right = single_rounding(scale, rounding)
        rounded = (x * multiplier + (1 << (right - 1))) >> right
    return np.clip(rounded + zero_point, low, high)


def _iota(shape: tuple[int, ...], axis: int, dtype: np.dtype) -> Array:
    counts = np.arange(shape[axis]).astype(dtype)
    return np.broadcast_to(counts.reshape(-1, *[1] * (len(shape) - axis - 1)), shape)


def _strided(starts: Sequence[int], sizes: Sequence[int], strides: Sequence[int]) -> Any:
    def one(start: int, size: int, stride: int) -> slice:
        stop = start + size * stride
        return slice(start, stop if stop >= 0 else None, stride) if size else slice(0)

    return (*map(one, starts, sizes, strides), ...)


def _pad(x: Array, fill: Array, padding: Any, dilations: Any) -> Array:
    axes = zip(x.shape, dilations, padding, strict=True)
    result = np.full(
        [dilated(n, dilation) + sum(ends) for n, dilation, ends in axes], fill, x.dtype
    )
    result[_strided([before for before, _ in padding], x.shape, dilations)] = x
    return result


def _clamped_window(x: Array, starts: Sequence[Array], sizes: Sequence[int]) -> Any:
    axes = zip(starts, x.shape, sizes, strict=True)
    return _strided([min(max(int(i), 0), limit - n) for i, limit, n in axes], sizes, [1] * x.ndim)


def _update_slice(x: Array, update: Array, *starts: Array) -> Array:
    result = x.copy()
    result[_clamped_window(x, starts, update.shape)] = update
    return result


def _gather(x: Array, *indices: Array, axis: int) -> Array:
    sizes = x.shape[axis:]
    inside = [np.clip(i.astype(np.int64), 0, n - 1) for i, n in zip(indices, sizes, strict=False)]
    selection: Any = (*[slice(None)] * axis, *inside)
    return x[selection]


def _scatter(x: Array, updates: Array, *indices: Array, combiner: str) -> Array:
    result, spread = x.copy(), np.broadcast_arrays(*indices)
    for position in np.ndindex(spread[0].shape):
        at = tuple(int(index[position]) for index in spread)
        if all(0 <= i < size for i, size in zip(at, x.shape, strict=False)):
            new = updates[position]
            result[at] = new if combiner == "replace" else RULES[combiner](new, result[at])
    return result


_COMBINERS: dict[str, np.ufunc] = {
    "add": np.add,
    "multiply": np.multiply,
    "maximum": np.fmax,
    "minimum": np.fmin,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
}


def _widened(x: Array) -> Array:
    """Sums of 16-bit floats are kept in float32."""
    return x.astype(np.float32) if is_float(x.dtype) and x.itemsize == 2 else x


def _reduce(x: Array, combiner: str, axes: tuple[int, ...]) -> Array:
    if combiner == "add" and x.dtype == np.int32 and axes == (x.ndim - 1,):
        return np.einsum("...i->...", x)  # three times as quick on short rows, such as blocks
    x = _widened(x)
    return _COMBINERS[combiner].reduce(x, axes, x.dtype, initial=identity_of(combiner, x.dtype))


def _scan(x: Array, combiner: str, axis: int) -> Array:
    x, combine = _widened(x), _COMBINERS[combiner]
    return combine(combine.accumulate(x, axis, x.dtype), identity_of(combiner, x.dtype))


def _argsort(x: Array, descending: bool) -> Array:
    if not descending:
        return np.argsort(_widened(x), kind="stable")
    return x.shape[-1] - 1 - np.argsort(_widened(x)[..., ::-1], kind="stable")[..., ::-1]


def _taps(
    x: Array, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """For each position in the window, what it sees of `x` as the window slides."""
    axes = zip(x.shape, window, strides, dilations, strict=True)
    counts = [max((n - (k - 1) * d - 1) // stride + 1, 0) for n, k, stride, d in axes]
    for tap in itertools.product(*map(range, window)):
        yield (
            tap,
            x[_strided([i * d for i, d in zip(tap, dilations, strict=True)], counts, strides)],
        )


def _reduce_window(
    x: Array, combiner: str, padding: Padding, window: Any, strides: Any, dilations: Any
) -> Array:
    """Along one axis after another, which costs the sum of the window's sides."""
    x = _widened(x)
    identity = identity_of(combiner, x.dtype)
    x = _pad(x, identity, padding, [1] * x.ndim)
    for axis, (size, stride, dilation) in enumerate(zip(window, strides, dilations, strict=True)):
        before = (slice(None),) * axis
        if (span := dilated(size, dilation)) > x.shape[axis]:
            x = x[(*before, slice(0))]
        else:
            seen = sliding_window_view(x, int(span), axis)[(*before, slice(None, None, stride))]
            x = _COMBINERS[combiner].reduce(seen[..., ::dilation], -1, x.dtype, initial=identity)
    return x


def _factors(x: Array, y: Array, zero_points: tuple[int, int]) -> tuple[Array, Array]:
    """float64 is exact for sums of 16-bit products, and far faster than NumPy's integer matmul."""
    wide = np.int64 if is_integer(x.dtype) and max(x.itemsize, y.itemsize) > 2 else np.float64
    return x.astype(wide) - zero_points[0], y.astype(wide) - zero_points[1]


def _wrapped(total: Array, dtype: np.dtype) -> Array:
    return (total.astype(np.int64) if is_integer(dtype) else total).astype(dtype)


def _contract(x: Array, y: Array, dtype: np.dtype, zero_points: tuple[int, int]) -> Array:
    x, y = _factors(x, y, zero_points)
    return _wrapped(x @ y.swapaxes(-1, -2), dtype)


def _scaled_contract(x: Array, y: Array, scales: Array) -> Array:
    total, blocks = np.zeros((len(x), len(y))), scales.shape[1]
    for rows, weights, scale in zip(
        np.hsplit(x, blocks), np.hsplit(y, blocks), scales.T, strict=True
    ):
        total += _contract(rows, weights, np.dtype(np.int32), (0, 0)).astype(np.float32) * scale
    return total


def _convolution(
    x: Array,
    weights: Array,
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    padding: Padding,
    dtype: np.dtype,
    groups: int,
    zero_points: tuple[int, int],
    input_dilations: tuple[int, ...],
) -> Array:
    x, weights = _factors(x, weights, zero_points)
    spread = (1, *(input_dilations or [1] * len(strides)), 1)
    x = _pad(x, np.array(0), ((0, 0), *padding, (0, 0)), spread)
    outputs, *window, depth = weights.shape
    total: Any = 0
    for tap, seen in _taps(x, (1, *window, 1), (1, *strides, 1), (1, *dilations, 1)):
        pixels = seen.reshape(math.prod(seen.shape[:-1]), groups, depth).swapaxes(0, 1)
        filters = np.moveaxis(weights, 0, -1)[tap[1:-1]]
        filters = filters.reshape(depth, groups, outputs // groups).swapaxes(0, 1)
        total = total + (pixels @ filters).swapaxes(0, 1).reshape(*seen.shape[:-1], outputs)
    return _wrapped(total, dtype)


RULES: dict[str, Callable[..., Any]] = {
    "iota": _iota,
    "size": lambda size, dtype: size,
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": _divide,
    "remainder": _remainder,
    "maximum": lambda x, y: np.where(x > y, x, y),
    "minimum": lambda x, y: np.where(x < y, x, y),
    "negate": np.negative,
    "abs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "sqrt": np.sqrt,
    "exp": _in_float64(np.exp),
    "log": _in_float64(np.log),
    "tanh": _in_float64(np.tanh),
    "erf": _in_float64(np.vectorize(math.erf, otypes=[np.float64])),
    "logistic": _in_float64(lambda x: 1 / (1 + np.exp(-x))),
    "sin": _in_float64(np.sin),
    "cos": _in_float64(np.cos),
    "power": _in_float64(np.power),
    "atan2": _in_float64(np.arctan2),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "select": np.where,
    "convert": _convert,
    "requantize": _requantize,
    "lookup": lambda x, table: table[x.astype(np.int32) - np.iinfo(x.dtype).min],
    "reshape": _reshape,
    "bitcast": _bitcast,
    "transpose": lambda x, order: x.transpose(order),
    "broadcast": np.broadcast_to,
    "slice": lambda x, **window: x[_strided(**window)],
    "pad": _pad,
    "concatenate": lambda *parts, axis: np.concatenate(parts, axis),
    "dynamic_slice": lambda x, *starts, sizes: x[_clamped_window(x, starts, sizes)],
    "update_slice": _update_slice,
    "gather": _gather,
    "scatter": _scatter,
    "reduce": _reduce,
    "scan": _scan,
    "argsort": _argsort,
    "reduce_window": _reduce_window,
    "contract": _contract,
    "scaled_contract": _scaled_contract,
    "convolution": _convolution,
}
