"""The primitives: each one's meaning, typing rule, traits, index map and regions.

A typing rule takes operands positionally and attributes by keyword. Decorated, it builds the node.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import numpy as np

from lowlite.ir import indexing, regions
from lowlite.ir.core import (
    PRIMITIVES,
    Node,
    Primitive,
    Program,
    Trait,
    Type,
    Value,
    is_float,
    is_integer,
    require,
)
from lowlite.ir.deferred import Elements
from lowlite.ir.dimensions import Dimension, Shape, bounds, larger, product
from lowlite.ir.indexing import Clamped, Position
from lowlite.ir.regions import Region

P = ParamSpec("P")
Padding = tuple[tuple[Dimension, Dimension], ...]
BOOL, INT32 = np.dtype(bool), np.dtype(np.int32)

# Traits that go together.
ELEMENTWISE = Trait.ELEMENTWISE | Trait.KEEPS_POSITIONS | Trait.REPEATS
ASSEMBLY = Trait.ASSEMBLY | Trait.ALWAYS_STORED | Trait.MAY_ALIAS
STATEMENT = Trait.STATEMENT | Trait.ALWAYS_STORED
CONTROL = Trait.CONTROL | Trait.ALWAYS_STORED | Trait.MAY_ALIAS | Trait.NEVER_FOLDED


def primitive(
    traits: Trait = Trait.NONE,
    index_map: Callable[[Node, Position, Clamped], Position] | None = None,
    regions: Callable[[Node, Region], list[Region]] | None = None,
) -> Callable[[Callable[P, Type]], Callable[P, Value]]:
    def declare(rule: Callable[P, Type]) -> Callable[P, Value]:
        name, defaults = rule.__name__, rule.__kwdefaults__ or {}
        PRIMITIVES[name] = Primitive(name, rule, traits, index_map, regions)

        @functools.wraps(rule)
        def build(*operands: Any, **attributes: Any) -> Value:
            return Node(name, operands, **defaults | attributes).result

        return build

    return declare


def primitive_of_many(
    traits: Trait = Trait.NONE,
) -> Callable[[Callable[P, Sequence[Type]]], Callable[P, tuple[Value, ...]]]:
    def declare(rule: Callable[P, Sequence[Type]]) -> Callable[P, tuple[Value, ...]]:
        PRIMITIVES[rule.__name__] = Primitive(rule.__name__, rule, traits)

        @functools.wraps(rule)
        def build(*operands: Any, **attributes: Any) -> tuple[Value, ...]:
            return Node(rule.__name__, operands, **attributes).results

        return build

    return declare


def may_equal(a: Dimension, b: Dimension) -> bool:
    if a == b:
        return True
    low, high = bounds(a - b)
    return low <= 0 <= high


def may_match(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(may_equal, a, b))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's rule. A symbolic size is taken to equal its partner, not to be a stretched 1."""
    if len(distinct := set(shapes) - {()}) <= 1:
        return next(iter(distinct), ())
    result: list[Dimension] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, -len(shape)):
            if size == 1 or size == (known := result[axis]):
                continue
            if known != 1 and not may_equal(size, known):
                listed = " and ".join(str(list(shape)) for shape in shapes)
                require(False, f"shapes {listed} do not broadcast")
            if known == 1 or isinstance(size, int):
                result[axis] = size
    return tuple(result)


def _same_dtype(*operands: Value) -> np.dtype:
    for x in operands[1:]:
        if x.dtype != operands[0].dtype:
            require(False, f"types {' and '.join(str(x.type) for x in operands)} must agree")
    return operands[0].dtype


def _sized(dtype: np.dtype, shape: Sequence[Dimension], bits: int | None = None) -> Type:
    for size in shape:
        if bounds(size)[1] < 0:
            require(False, f"shape {list(shape)} is negative")
    return Type(dtype, tuple(shape), bits)


def _one_per_axis(rank: int, **attributes: Sequence[Any]) -> None:
    for name, items in attributes.items():
        if len(items) != rank:
            require(False, f"{name} {list(items)} must have {rank} entries")


def _check_padding(padding: Padding) -> None:
    fits = all(bounds(n)[1] >= 0 for pair in padding for n in pair)
    require(fits, lambda: f"negative padding {padding}")


def _check_axes(x: Value, *axes: int) -> None:
    fit = all(0 <= axis < x.rank for axis in axes) and len(set(axes)) == len(axes)
    require(fit, lambda: f"axes {list(axes)} do not fit {x.type}")


def _index_shape(x: Value, indices: Sequence[Value], axis: int) -> Shape:
    require(
        indices and axis >= 0 and axis + len(indices) <= x.rank, lambda: f"cannot index {x.type} so"
    )
    require(all(is_integer(index.dtype) for index in indices), "indices must be integers")
    chosen = broadcast_shapes(*(index.shape for index in indices))
    return x.shape[:axis] + chosen + x.shape[axis + len(indices) :]


# Sources


@primitive()
def parameter(*, type: Type, name: str = "") -> Type:
    return type.widened


@primitive(Trait.NEVER_FOLDED)
def constant(*, array: Elements, bits: int | None = None) -> Type:
    """With `bits`, whoever makes it vouches that every element fits in as many."""
    require(not bits or (array.dtype in (np.int8, np.uint8) and bits < 8), "only bytes can narrow")
    return Type(array.dtype, array.shape, bits)


@primitive(Trait.VIEW | Trait.REPEATS)
def iota(*, shape: Shape, axis: int, dtype: np.dtype = INT32) -> Type:
    """Each element is its own index along `axis`."""
    return _sized(dtype, shape)


@primitive()
def size(*, size: Dimension, dtype: np.dtype) -> Type:
    """A symbolic size, as a scalar."""
    return Type(dtype, ())


@primitive()
def read_size(x: Value, *, symbol: Dimension) -> Type:
    """The scalar `x`, which from here on is the value of `symbol`."""
    require(is_integer(x.dtype) and x.rank == 0, lambda: f"a size cannot be {x.type}")
    return x.type


# Elementwise. Operands broadcast; integers wrap; no function traps.
#
# maximum(a, b) is `a > b ? a : b` and minimum(a, b) is `a < b ? a : b`, so a NaN yields b.
# Integer divide truncates, x / 0 is -1, and remainder has the sign of x (x % 0 is x).
# shift_right is arithmetic for signed types; a shift past the width shifts everything out.
# round takes ties to even.

ELEMENTWISE_FUNCTIONS: dict[str, tuple[int, str]] = {  # operand count, and kinds of dtype
    **dict.fromkeys(["add", "subtract", "multiply", "divide", "remainder"], (2, "iuf")),
    **dict.fromkeys(["maximum", "minimum"], (2, "biuf")),
    **dict.fromkeys(["negate", "abs"], (1, "iuf")),
    **dict.fromkeys(["floor", "ceil", "round", "sqrt", "exp", "log"], (1, "f")),
    **dict.fromkeys(["tanh", "erf", "logistic", "sin", "cos"], (1, "f")),
    **dict.fromkeys(["power", "atan2"], (2, "f")),
    **dict.fromkeys(["and", "or", "xor"], (2, "biu")),
    "not": (1, "biu"),
    **dict.fromkeys(["shift_left", "shift_right"], (2, "iu")),
    **dict.fromkeys(["equal", "not_equal"], (2, "biufO")),
    **dict.fromkeys(["less", "less_equal"], (2, "biuf")),
}
COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal"})
COMBINERS = frozenset({"add", "multiply", "maximum", "minimum", "and", "or"})
ROUNDINGS = ("even", "twice", "once", "narrow")


def _kind(dtype: np.dtype) -> str:
    return "f" if is_float(dtype) else dtype.kind.replace("f", "V")  # an 8-bit float is opaque


def _check_function(function: str, dtype: np.dtype) -> None:
    if _kind(dtype) not in ELEMENTWISE_FUNCTIONS[function][1]:
        require(False, f"{function} is not defined for {dtype.name}")


def _check_combiner(combiner: str, dtype: np.dtype) -> None:
    require(combiner in COMBINERS, lambda: f"{combiner} cannot combine many values")
    _check_function(combiner, dtype)


def _elementwise(function: str, *operands: Value) -> Type:
    require(len(operands) == ELEMENTWISE_FUNCTIONS[function][0], "wrong number of operands")
    _check_function(function, dtype := _same_dtype(*operands))
    shape = broadcast_shapes(*[x.shape for x in operands])
    return Type(BOOL if function in COMPARISONS else dtype, shape)


PRIMITIVES.update(
    {
        name: Primitive(
            name, functools.partial(_elementwise, name), ELEMENTWISE, regions=regions.elementwise
        )
        for name in ELEMENTWISE_FUNCTIONS
    }
)


@primitive(ELEMENTWISE, regions=regions.elementwise)
def select(condition: Value, if_true: Value, if_false: Value) -> Type:
    require(condition.dtype == BOOL, lambda: f"a condition must be bool, not {condition.type}")
    shape = broadcast_shapes(condition.shape, if_true.shape, if_false.shape)
    return Type(_same_dtype(if_true, if_false), shape)


@primitive(ELEMENTWISE, regions=regions.elementwise)
def convert(x: Value, *, dtype: np.dtype) -> Type:
    """Floats truncate to integers and saturate (NaN gives 0); integers wrap; bool is `x != 0`."""
    require(
        {_kind(x.dtype), _kind(dtype)} <= set("biuf"), lambda: f"cannot convert {x.type} to {dtype}"
    )
    return Type(dtype, x.shape)


@primitive(ELEMENTWISE, regions=regions.elementwise)
def requantize(
    x: Value,
    *,
    scale: np.ndarray,
    zero_point: int,
    low: int,
    high: int,
    dtype: np.dtype,
    rounding: str = "even",
) -> Type:
    """clamp(round(x * scale) + zero_point, low, high), with a float64 `scale` that broadcasts.

    "even" multiplies in float32 and takes ties to even; a NaN gives `low`. The other roundings
    are for integers, and hold the scale as a 31-bit multiplier m and a shift:
    "twice"   rounds x * m / 2**31 with ties up, then the shift with ties away from zero.
              A scale above 1 first shifts x to the left, which wraps in 32 bits as in LiteRT;
    "once"    rounds the whole product, with ties up;
    "narrow"  is "once" with m cut to 15 bits, for 64-bit accumulators.
    """
    require(rounding in ROUNDINGS, lambda: f"unknown rounding {rounding!r}")
    accepted = (np.int32, np.int64, np.float32) if rounding == "even" else (np.int32, np.int64)
    require(x.dtype in accepted, lambda: f"cannot requantize {x.type} with rounding {rounding!r}")
    require(is_integer(dtype) and dtype.itemsize <= 4, lambda: f"cannot requantize to {dtype}")
    limits = np.iinfo(dtype)
    require(
        limits.min <= low <= high <= limits.max, lambda: f"{low}..{high} is not a range of {dtype}"
    )
    require(
        abs(zero_point) <= max(2**16, limits.max),
        lambda: f"zero point {zero_point} is out of range",
    )
    require(np.isfinite(scale).all(), "a quantization scale is zero or not finite")
    require(
        broadcast_shapes(x.shape, scale.shape) == x.shape, lambda: f"scales do not fit {x.type}"
    )
    return Type(dtype, x.shape)


@primitive(ELEMENTWISE, regions=regions.elementwise)
def lookup(x: Value, *, table: np.ndarray) -> Type:
    """table[x - lowest value of x's type]: any function of an 8- or 16-bit integer."""
    fits = is_integer(x.dtype) and x.dtype.itemsize <= 2
    require(
        fits and table.shape == (256**x.dtype.itemsize,), lambda: f"the table does not fit {x.type}"
    )
    return Type(table.dtype, x.shape)


# Index maps: each result element is one operand element.


@primitive(Trait.VIEW | Trait.MAY_ALIAS, indexing.reshape, regions.reshape)
def reshape(x: Value, *, shape: Shape) -> Type:
    require(may_equal(product(shape), x.size), lambda: f"cannot reshape {x.type} to {list(shape)}")
    return _sized(x.dtype, shape, x.type.bits)


@primitive(Trait.KEEPS_POSITIONS | Trait.MAY_ALIAS, regions=regions.leading_axes)
def bitcast(x: Value, *, dtype: np.dtype) -> Type:
    """The same little-endian bytes. A narrower type adds a last axis; a wider one consumes it."""
    before, after = x.dtype.itemsize, dtype.itemsize
    require(
        "O" not in (x.dtype.kind, dtype.kind) and dtype != BOOL,
        lambda: f"cannot bitcast to {dtype}",
    )
    if before < after:
        require(x.shape[-1:] == (after // before,), lambda: f"cannot bitcast {x.type} to {dtype}")
        return Type(dtype, x.shape[:-1])
    return Type(dtype, x.shape if before == after else (*x.shape, before // after))


@primitive(Trait.VIEW, indexing.transpose, regions.transpose)
def transpose(x: Value, *, order: tuple[int, ...]) -> Type:
    require(
        sorted(order) == list(range(x.rank)), lambda: f"{list(order)} does not permute {x.type}"
    )
    return Type(x.dtype, tuple(x.shape[axis] for axis in order), x.type.bits)


@primitive(Trait.VIEW | Trait.REPEATS, indexing.broadcast, regions.elementwise)
def broadcast(x: Value, *, shape: Shape) -> Type:
    fits = may_match(broadcast_shapes(x.shape, shape), shape)
    require(fits, lambda: f"cannot broadcast {x.type} to {list(shape)}")
    return _sized(x.dtype, shape, x.type.bits)


@primitive(Trait.VIEW, indexing.slice, regions.slice)
def slice(x: Value, *, starts: Shape, sizes: Shape, strides: tuple[int, ...]) -> Type:
    """result[i] = x[start + i * stride] on each axis. A negative stride walks backwards."""
    _one_per_axis(x.rank, starts=starts, sizes=sizes, strides=strides)
    for limit, start, count, stride in zip(x.shape, starts, sizes, strides, strict=True):
        ends = (start, start + (count - 1) * stride) if bounds(count)[0] > 0 else ()
        inside = all(bounds(end)[1] >= 0 and bounds(limit - end)[1] > 0 for end in ends)
        if not inside:
            require(False, f"a slice of {list(sizes)} at {list(starts)} leaves {x.type}")
    return _sized(x.dtype, sizes, x.type.bits)


@primitive(ASSEMBLY, regions=regions.pad)
def pad(x: Value, fill: Value, *, padding: Padding, dilations: Shape) -> Type:
    """Set the elements `dilations` apart, then add `padding` before and after, all of `fill`."""
    _one_per_axis(x.rank, padding=padding, dilations=dilations)
    require(fill.rank == 0, lambda: f"the padding value must be one number, not {fill.type}")
    _check_padding(padding)
    require(
        all(bounds(n)[1] >= 1 for n in dilations), lambda: f"dilations {dilations} must be positive"
    )
    axes = zip(x.shape, dilations, padding, strict=True)
    shape = [before + dilated(n, dilation) + after for n, dilation, (before, after) in axes]
    return Type(_same_dtype(x, fill), tuple(shape))


@primitive(ASSEMBLY, regions=regions.concatenate)
def concatenate(*parts: Value, axis: int) -> Type:
    require(parts, "nothing to concatenate")
    _check_axes(parts[0], axis)
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    for x in parts:
        fits = x.rank > axis and may_match(x.shape[:axis] + x.shape[axis + 1 :], before + after)
        if not fits:
            require(False, f"cannot join {parts[0].type} and {x.type} along axis {axis}")
    return Type(_same_dtype(*parts), (*before, sum(x.shape[axis] for x in parts), *after))


def _check_window(x: Value, starts: Sequence[Value], sizes: Shape) -> None:
    _one_per_axis(x.rank, starts=starts, sizes=sizes)
    require(all(is_integer(i.dtype) and i.rank == 0 for i in starts), "starts are integer scalars")
    fits = all(bounds(limit - n)[1] >= 0 for limit, n in zip(x.shape, sizes, strict=True))
    require(fits, lambda: f"a slice of {list(sizes)} does not fit {x.type}")


@primitive(Trait.VIEW, indexing.dynamic_slice, regions.dynamic_slice)
def dynamic_slice(x: Value, *starts: Value, sizes: Shape) -> Type:
    """A slice at run-time `starts`, which are clamped so that it lies inside `x`."""
    _check_window(x, starts, sizes)
    return _sized(x.dtype, sizes, x.type.bits)


@primitive(STATEMENT | Trait.UPDATE, regions=regions.same)
def update_slice(x: Value, update: Value, *starts: Value) -> Type:
    """`x` with `update` written at `starts`, which are clamped so that it lies inside."""
    _check_window(x, starts, update.shape)
    return Type(_same_dtype(x, update), x.shape)


@primitive(index_map=indexing.gather, regions=regions.gather)
def gather(x: Value, *indices: Value, axis: int = 0) -> Type:
    """NumPy's x[:, ..., i, j], the index arrays starting at `axis`. Indices are clamped."""
    shape = _index_shape(x, indices, axis)
    require(x.size != 0 or product(shape) == 0, lambda: f"cannot gather from an empty {x.type}")
    return Type(x.dtype, shape)


@primitive(STATEMENT | Trait.UPDATE, regions=regions.same)
def scatter(x: Value, updates: Value, *indices: Value, combiner: str = "replace") -> Type:
    """x[i, j] = combiner(update, x[i, j]), in order. Updates out of range are dropped."""
    shape = _index_shape(x, indices, 0)
    require(
        may_match(updates.shape, shape),
        lambda: f"updates are {updates.type}, expected {list(shape)}",
    )
    if combiner != "replace":
        _check_combiner(combiner, x.dtype)
    return Type(_same_dtype(x, updates), x.shape)


# Reductions. maximum and minimum pass over NaN; floats are summed in any order.


@primitive(Trait.ANCHOR, regions=regions.reduce)
def reduce(x: Value, *, combiner: str, axes: tuple[int, ...]) -> Type:
    """Combine along `axes`, which the result lacks."""
    _check_combiner(combiner, x.dtype)
    _check_axes(x, *axes)
    return Type(x.dtype, tuple(n for axis, n in enumerate(x.shape) if axis not in axes))


@primitive(STATEMENT, regions=regions.scan)
def scan(x: Value, *, combiner: str, axis: int) -> Type:
    """The running reduction along `axis`, each element included."""
    _check_combiner(combiner, x.dtype)
    _check_axes(x, axis)
    return x.type.widened


@primitive(STATEMENT, regions=regions.argsort)
def argsort(x: Value, *, descending: bool = False) -> Type:
    """The indices that sort the last axis. Ties keep their order; NaN counts as largest."""
    _check_function("less", x.dtype)
    _check_axes(x, x.rank - 1)
    return Type(INT32, x.shape)


def dilated(size: Dimension, dilation: Dimension) -> Dimension:
    return size if size == 0 else (size - 1) * dilation + 1


def _window_counts(
    sizes: Shape, window: Shape, strides: Sequence[int], dilations: Sequence[int], padding: Padding
) -> Shape:
    _one_per_axis(len(sizes), window=window, strides=strides, dilations=dilations, padding=padding)
    require(all(n >= 1 for n in strides), lambda: f"strides {list(strides)} must be positive")
    require(all(n >= 1 for n in dilations), lambda: f"dilations {list(dilations)} must be positive")
    require(
        all(bounds(n)[1] >= 1 for n in window), lambda: f"window {list(window)} must be positive"
    )
    _check_padding(padding)
    axes = zip(sizes, window, strides, dilations, padding, strict=True)
    counts = [(n + sum(ends) - dilated(k, d)) // stride + 1 for n, k, stride, d, ends in axes]
    return tuple(larger(n, 0) if isinstance(n, int) else n for n in counts)


@primitive(regions=regions.reduce_window)
def reduce_window(
    x: Value,
    *,
    combiner: str,
    window: Shape,
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    padding: Padding,
) -> Type:
    """Combine each window. Attributes cover every axis; padding takes no part."""
    _check_combiner(combiner, x.dtype)
    return Type(x.dtype, _window_counts(x.shape, window, strides, dilations, padding))


def _check_products(x: Value, y: Value, zero_points: tuple[int, int], dtype: np.dtype) -> None:
    integers = all(map(is_integer, (x.dtype, y.dtype, dtype)))
    floats = is_float(dtype) and x.dtype == y.dtype == dtype and zero_points == (0, 0)
    require(integers or floats, lambda: f"cannot multiply {x.type} by {y.type} into {dtype}")
    for operand, zero_point in zip((x, y), zero_points, strict=True):
        if (
            zero_point
            and not np.iinfo(operand.dtype).min <= zero_point <= np.iinfo(operand.dtype).max
        ):
            require(False, f"zero point {zero_point} is outside {operand.dtype}")


@primitive(Trait.PRODUCT, regions=regions.contract)
def contract(x: Value, y: Value, *, dtype: np.dtype, zero_points: tuple[int, int] = (0, 0)) -> Type:
    """result[..., m, n] = sum over k of x[..., m, k] * y[..., n, k]. Batch axes broadcast.

    Integers are widened to `dtype` and have their zero points taken off first.
    """
    _check_products(x, y, zero_points, dtype)
    fits = x.rank >= 2 and y.rank >= 2 and may_equal(x.shape[-1], y.shape[-1])
    require(fits, lambda: f"the depths of {x.type} and {y.type} differ")
    return Type(dtype, (*broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-2]))


@primitive(Trait.PRODUCT, regions=regions.scaled_contract)
def scaled_contract(x: Value, y: Value, scales: Value) -> Type:
    """result[m, n] = sum over b of scales[n, b] * (sum over k in block b of x[m, k] * y[n, k]).

    The blocks divide the depth evenly. Each one's sum is exact, and the scaled sum is in float32.
    """
    are_typed = x.dtype == y.dtype == np.int8 and scales.dtype == np.float32
    require(are_typed, lambda: f"cannot multiply {x.type} by {y.type} under {scales.type}")
    fits = x.rank == y.rank == scales.rank == 2 and may_equal(x.shape[1], y.shape[1])
    require(fits, lambda: f"the depths of {x.type} and {y.type} differ")
    outputs, blocks = scales.shape
    fits = outputs == y.shape[0] and blocks > 0 and y.shape[1] % blocks == 0
    require(fits, lambda: f"scales {scales.type} do not divide {y.type} into blocks")
    return Type(scales.dtype, (x.shape[0], outputs))


@primitive(Trait.PRODUCT, regions=regions.convolution)
def convolution(
    x: Value,
    weights: Value,
    *,
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    padding: Padding,
    dtype: np.dtype,
    groups: int = 1,
    zero_points: tuple[int, int] = (0, 0),
    input_dilations: tuple[int, ...] = (),
) -> Type:
    """Correlate x[batch, *space, channel] with weights[output, *window, channel of the group].

    Zero points are as in `contract`, and padding counts as zero. `input_dilations` set the pixels
    apart first, which makes a transposed convolution.
    """
    _check_products(x, weights, zero_points, dtype)
    fits = x.rank == weights.rank >= 3 and groups >= 1 and weights.shape[0] % groups == 0
    fits = fits and may_equal(x.shape[-1], weights.shape[-1] * groups)
    require(fits, lambda: f"weights {weights.type} do not fit the input {x.type}")
    sizes = x.shape[1:-1]
    if input_dilations:
        _one_per_axis(len(sizes), strides=input_dilations)
        require(
            min(input_dilations) >= 1, lambda: f"strides {list(input_dilations)} must be positive"
        )
        sizes = tuple(map(dilated, sizes, input_dilations))
    counts = _window_counts(sizes, weights.shape[1:-1], strides, dilations, padding)
    return Type(dtype, (x.shape[0], *counts, weights.shape[0]))


# Control


# A check that always fails may lie on a path that is never taken, so it is left for the run.
@primitive(
    Trait.VIEW | Trait.KEEPS_POSITIONS | Trait.MAY_ALIAS | Trait.NEVER_FOLDED,
    indexing.identity,
    regions.same,
)
def checked(x: Value, condition: Value, *, message: str) -> Type:
    """`x`, unless the scalar `condition` is false: then the run fails with `message`."""
    require(condition.type == Type(BOOL, ()), lambda: f"a condition cannot be {condition.type}")
    return x.type


def _check_fit(values: Sequence[Value], expected: Sequence[Type], what: str) -> None:
    fit = len(values) == len(expected) and all(
        x.dtype == type.dtype and may_match(x.shape, type.shape)
        for x, type in zip(values, expected, strict=True)
    )
    if not fit:
        got, want = ", ".join(str(x.type) for x in values), ", ".join(map(str, expected))
        require(False, f"{what} are ({got}), expected ({want})")


def _check_call(region: Program, operands: Sequence[Value]) -> None:
    require(not region.states, "a region cannot hold state")
    _check_fit(operands, [x.type for x in region.inputs], "the arguments")


@primitive_of_many(Trait.NEVER_FOLDED)
def composite(
    *operands: Value, name: str, options: tuple[tuple[str, Any], ...], regions: tuple[Program]
) -> Sequence[Type]:
    """The results of its region, under a name that lets a back end take it whole."""
    _check_call(regions[0], operands)
    return [x.type for x in regions[0].outputs]


@primitive_of_many(CONTROL)
def branch(
    index: Value, *operands: Value, regions: tuple[Program, ...], types: tuple[Type, ...]
) -> Sequence[Type]:
    """The results of regions[index]; of the last region when the index is out of range."""
    require(index.type == Type(INT32, ()) and regions, lambda: f"cannot branch on {index.type}")
    for region in regions:
        _check_call(region, operands)
        _check_fit(region.outputs, types, "a branch's results")
    return [type.widened for type in types]


@primitive_of_many(CONTROL)
def loop(
    *operands: Value, regions: tuple[Program, Program], types: tuple[Type, ...]
) -> Sequence[Type]:
    """While the first region says so, replace the operands by the results of the second."""
    condition, body = regions
    for region in regions:
        _check_call(region, operands)
    _check_fit(condition.outputs, [Type(BOOL, ())], "the condition's results")
    _check_fit(body.outputs, types, "the body's results")
    _check_fit(operands, types, "the initial values")
    return [type.widened for type in types]


@primitive_of_many()
def host(
    *operands: Value, function: Callable[..., Sequence[np.ndarray]], types: tuple[Type, ...]
) -> Sequence[Type]:
    """A pure Python function of arrays, for strings and hash tables, which have no native form."""
    return [type.widened for type in types]
