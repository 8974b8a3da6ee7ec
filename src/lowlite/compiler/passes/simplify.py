"""Constant folding, algebra, and the merging of equal nodes."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from lowlite import ir
from lowlite.ir import Node, Program, Trait, Value
from lowlite.ir.extent import terms

# A constant this small is worth storing even where it could be computed from a smaller one.
SMALL_CONSTANT = 4096
# Past these, native code does better than storing what a small file could blow up to any size.
MOST_FOLDED_GROWTH, MOST_FOLDED_TERMS = 2**22, 2**26


def simplify(program: Program) -> Program:
    simplifier = _Simplifier(program)
    program = ir.rewrite(program, simplifier.simplified)
    return ir.with_results(program, [simplifier.folded(x) for x in program.results])


class _Simplifier:
    """Constants are folded only where run-time work reads them.

    So the steps of packing a layer's weights are evaluated together, and only the last is kept.
    For large weights even that waits, as a recipe, until something reads the result.
    """

    def __init__(self, program: Program) -> None:
        self._seen: dict[Hashable, Sequence[Value]] = {}
        self._done = {x: x for x in program.parameters}
        self._foldable: set[Value] = set()
        self._arrays: dict[Value, np.ndarray] = {}
        self._folded: dict[Value, Value] = {}

    def simplified(self, node: Node) -> Sequence[Value]:
        is_foldable = node.is_constant and self._can_fold(node)
        if not is_foldable and not self._foldable.isdisjoint(node.operands):
            node = node.replace([self.folded(x) for x in node.operands])
        key = _key(node)
        if (results := self._seen.get(key)) is None:
            outcome = without_elements(node) or (None if is_foldable else _by_algebra(node))
            if outcome:
                # A replacement is made of new nodes, which deserve the same treatment.
                replacement = [outcome] if isinstance(outcome, Value) else outcome
                results = ir.rebuild(replacement, self._done, self.simplified)
            else:
                results = node.results
                self._foldable.update(results if is_foldable else ())
            self._seen[key] = results
            for x in results:
                self._done[x] = x
        return results

    def folded(self, x: Value) -> Value:
        if x in self._foldable and x not in self._folded:
            if (recipe := ir.recipe_for(x, self._folded)) is None:
                self._arrays[x] = np.asarray(ir.constant_value(x, self._arrays))
            with ir.attributed_to(*x.node.sources):
                constant = ir.narrow_constant(recipe or self._arrays[x], x.type.bits)
            (self._folded[x],) = self.simplified(constant.node)
        return self._folded.get(x, x)

    def _can_fold(self, node: Node) -> bool:
        is_known = all(x in self._foldable or is_folded(x) for x in node.operands)
        return is_known and _is_worth_folding(node)


def _key(node: Node) -> Hashable:
    """Equal for nodes that compute the same. Large arrays count as equal only to themselves."""
    if not node.attributes:
        return node.primitive, node.operands
    attributes = [
        _array_key(item, node) if isinstance(item, np.ndarray) else item
        for item in node.attributes.values()
    ]
    return node.primitive, node.operands, *attributes


def _array_key(array: np.ndarray, node: Node) -> Hashable:
    return (array.dtype, array.shape, array.tobytes()) if array.size <= 256 else node


def is_folded(x: Value) -> bool:
    return x.node.primitive == "constant"


def array_of(x: Value) -> np.ndarray | None:
    """The elements of a value that has been folded. Deferred ones are computed for each call."""
    return np.asarray(x.node["array"]) if is_folded(x) else None


def _is_worth_folding(node: Node) -> bool:
    if node.has(Trait.NEVER_FOLDED) or len(node.results) != 1:
        return False
    size, sizes = node.result.size, [x.size for x in set(node.operands)]
    if node.has(Trait.REPEATS) and size > max([SMALL_CONSTANT, *sizes]):
        return False
    grows = size - sum(sizes) > max(MOST_FOLDED_GROWTH, size // 3)
    return not grows and terms(node) <= MOST_FOLDED_TERMS


def without_elements(node: Node) -> Value | None:
    """Take empty arrays out, so that every loop that remains runs at least once."""
    if node.regions or node.primitive in ("constant", "checked"):
        return None
    result = node.result
    if 0 in result.shape:
        return ir.constant(np.zeros(result.shape, result.dtype))
    if not [x for x in node.operands if 0 in x.shape]:
        return None
    match node.primitive:
        case "concatenate":
            return ir.concatenate([x for x in node.operands if x.size], node["axis"])
        case "pad":
            return ir.broadcast(node.operands[1], result.shape)
        case "update_slice" | "scatter":
            return node.operands[0]
    return ir.full(
        result.shape, ir.identity_of(node.attributes.get("combiner", "add"), result.dtype)
    )


Rule = Callable[..., Value | Sequence[Value] | None]
_RULES: dict[str, list[Rule]] = {}


def _rule(*primitives: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for primitive in primitives:
            _RULES.setdefault(primitive, []).append(rule)
        return rule

    return register


def _by_algebra(node: Node) -> Value | Sequence[Value] | None:
    for rule in _RULES.get(node.primitive, ()):
        if outcome := rule(node, *node.operands):
            return outcome
    return None


def _is_all(x: Value, number: float) -> bool:
    if not is_folded(x):
        return False
    if isinstance(array := x.node["array"], ir.Deferred):
        return all((slab == number).all() for slab in array.slabs())
    # The first element nearly always settles it.
    return all(item == number for item in array.flat[:1]) and bool((array == number).all())


@_rule("composite")
def _inline_composite(node: Node, *operands: Value) -> list[Value]:
    return ir.inline(node.regions[0], operands)


@_rule("read_size")
def _drop_read_size(node: Node, x: Value) -> Value:
    return x


@_rule("checked")
def _drop_passing_check(node: Node, x: Value, condition: Value) -> Value | None:
    return x if _is_all(condition, True) else None


@_rule("reshape")
def _merge_reshapes(node: Node, x: Value) -> Value | None:
    is_redundant = x.node.primitive == "reshape" or x.shape == node["shape"]
    return ir.reshape(x, node["shape"]) if is_redundant else None


@_rule("transpose")
def _merge_transposes(node: Node, x: Value) -> Value | None:
    if x.node.primitive == "transpose":
        return ir.transpose(x.node.operands[0], [x.node["order"][axis] for axis in node["order"]])
    moved = [axis for axis in node["order"] if x.shape[axis] != 1]
    return ir.reshape(x, node.result.shape) if moved == sorted(moved) else None


@_rule("bitcast")
def _cancel_bitcasts(node: Node, x: Value) -> Value | None:
    """Such as parts that were joined into complex numbers, only to be taken apart again."""
    x = x.node.operands[0] if x.node.primitive == "reshape" else x
    is_undone = x.node.primitive == "bitcast" and x.node.operands[0].dtype == node["dtype"]
    return ir.reshape(x.node.operands[0], node.result.shape) if is_undone else None


@_rule("pad")
def _merge_pads(node: Node, x: Value, fill: Value) -> Value | None:
    inner = x.node
    if inner.primitive != "pad" or inner.operands[1] is not fill or max(node["dilations"]) > 1:
        return None
    padding = np.add(inner["padding"], node["padding"]).tolist()
    return ir.pad(inner.operands[0], padding, fill, inner["dilations"])


@_rule("multiply", "divide")
def _drop_unit_factor(node: Node, x: Value, y: Value) -> Value | None:
    return ir.broadcast(x, node.result.shape) if _is_all(y, 1) else None


@_rule("add")
def _merge_integer_offsets(node: Node, x: Value, y: Value) -> Value | None:
    """Such as a bias and the correction for a zero point. Float sums keep their order."""
    if not ir.is_integer(x.dtype) or not is_folded(y):
        return None
    if _is_all(y, 0):
        return ir.broadcast(x, node.result.shape)
    if x.node.primitive == "add" and is_folded(x.node.operands[1]):
        return x.node.operands[0] + (x.node.operands[1] + y)
    if x.node.primitive == "add" and x.node.operands[1].shape[-1:] == (1,) != x.shape[-1:]:
        total, each_pixel = x.node.operands
        return (total + y) + each_pixel  # so that the accumulators can start from it
    return None


def _is_bounded(x: Value) -> bool:
    return x.node.primitive == "recode" and x.node["largest"] is not None


@_rule("add")
def _add_before_widening(node: Node, x: Value, y: Value) -> Value | None:
    if not _is_bounded(x) or (array := array_of(y)) is None:
        return None
    (narrow,) = x.node.operands
    largest = x.node["largest"] + max(-int(array.min()), int(array.max()))
    fits = largest <= np.iinfo(narrow.dtype).max
    return x.node.replace([narrow + array], largest=largest).result if fits else None


@_rule("requantize")
def _requantize_before_widening(node: Node, x: Value) -> Value | None:
    return node.replace(x.node.operands).result if _is_bounded(x) else None


@_rule("convert")
def _skip_widening(node: Node, x: Value) -> Value | None:
    """Convert from the integers that are stored, not from a wider or recoded copy."""
    if x.node.primitive not in ("convert", "recode") or not ir.is_integer(x.dtype):
        return None
    stored, dtype = x.node.operands[0], node["dtype"]
    if x.node.primitive == "convert":
        is_lossless = np.can_cast(stored.dtype, x.dtype)
        return ir.convert(stored, dtype) if is_lossless else None
    if dtype not in (np.int32, np.int64, np.float32):
        return None
    wide = ir.convert(stored, dtype)
    return wide + x.node["offset"] if x.node["offset"] else wide


@_rule("convolution")
def _convolve_uniform_channels_once(node: Node, x: Value, weights: Value) -> Value | None:
    """Segmentation networks join an image's mean to each of its pixels, and then mix channels."""
    is_joined = x.node.primitive == "concatenate" and x.node["axis"] == 3 and node["groups"] == 1
    is_pointwise = weights.shape[1:-1] == node["strides"] == (1, 1)
    if not (is_joined and is_pointwise and x.shape[:3] == node.result.shape[:3]):
        return None

    def mixed(part: Value, start: int) -> Value:
        return node.replace([part, ir.slice_axis(weights, 3, start, part.shape[3])]).result

    parts = x.node.operands
    if parts[1:] and (pixel := _repeated_pixel(parts[0])):
        return mixed(ir.concatenate(parts[1:], 3), pixel.shape[3]) + mixed(pixel, 0)
    if parts[1:] and (pixel := _repeated_pixel(parts[-1])):
        return mixed(ir.concatenate(parts[:-1], 3), 0) + mixed(pixel, x.shape[3] - pixel.shape[3])
    return None


def _repeated_pixel(x: Value) -> Value | None:
    """If `x` spreads one pixel over each image, and then perhaps changes its scale."""
    rescaling, shape = [], (x.shape[0], 1, 1, x.shape[3])
    while x.node.has(Trait.ELEMENTWISE) and not any(y.rank for y in x.node.operands[1:]):
        if np.ndim(x.node.attributes.get("scale", 1)) > 1:
            return None
        rescaling.append(x.node)
        x = x.node.operands[0]
    if x.node.primitive != "broadcast" or (pixel := x.node.operands[0]).shape != shape:
        return None
    for node in reversed(rescaling):
        pixel = node.replace([pixel, *node.operands[1:]]).result
    return pixel
