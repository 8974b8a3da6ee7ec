"""Deferred constants, with the evaluator on whole arrays as the oracle."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lowlite
from lowlite import ir
from lowlite.compiler.passes.simplify import simplify
from lowlite.compiler.select.packing import pack_product
from lowlite.compiler.select.tiles import Layer, ProductTile
from lowlite.ir import deferred, recipes
from lowlite.ir.deferred import IndivisibleError, slices
from lowlite.ir.recipes import Recipe
from lowlite.machines.description import BYTE_DOT

LARGE = np.arange(2**15, dtype=np.int32).reshape(128, 256)


def each_axis(draw, x, low, high):
    return [draw(st.integers(low, high)) for _ in x.shape]


def any_axis(draw, x):
    return draw(st.integers(0, x.rank - 1))


def reshaped(draw, x):
    rows = draw(st.sampled_from([n for n in range(1, 13) if x.size % n == 0]))
    return ir.reshape(x, draw(st.sampled_from([(rows, -1), (1, rows, -1), (-1, rows)])))


def sliced(draw, x):
    axis, stride = any_axis(draw, x), draw(st.sampled_from([1, 2, -1, -2]))
    start = draw(st.integers(0, x.shape[axis] - 1))
    most = len(range(x.shape[axis])[start::stride])
    return ir.slice_axis(x, axis, start, draw(st.integers(1, most)), stride)


def padded(draw, x):
    padding = zip(each_axis(draw, x, 0, 2), each_axis(draw, x, 0, 2), strict=True)
    return ir.pad(x, [*padding], 7, each_axis(draw, x, 1, 2))


STEPS = [
    reshaped,
    sliced,
    padded,
    lambda draw, x: ir.transpose(x, draw(st.permutations(range(x.rank)))),
    lambda draw, x: ir.concatenate([x, x + 1], any_axis(draw, x)),
    lambda draw, x: ir.reduce(x, "add", [any_axis(draw, x)], keep_axes=True) - x,
    lambda draw, x: ir.broadcast(x, (2, *x.shape)),
    lambda draw, x: ir.bitcast(ir.convert(x, np.int16), np.int8),
    lambda draw, x: x * np.arange(x.shape[-1]),
    lambda draw, x: ir.narrow_constant(Recipe(x)),
]


@settings(max_examples=150)
@given(data=st.data())
def test_parts_are_those_of_the_whole(data):
    x = ir.constant(np.arange(72, dtype=np.int32).reshape(6, 3, 4))
    for step in data.draw(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4)):
        x = step(data.draw, x)
    want = ir.constant_value(x)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(deferred, "SLAB_BYTES", data.draw(st.integers(32, 256)))
        np.testing.assert_array_equal(np.asarray(Recipe(x)), want, strict=True)
    ends = [sorted(data.draw(st.integers(0, n - 1)) for _ in "ab") for n in x.shape]
    box = tuple(range(first, last + 1) for first, last in ends)
    try:
        part = Recipe(x).part(box)
    except IndivisibleError:
        return
    np.testing.assert_array_equal(part.computed(), want[slices(box)], strict=True)


def stored(values, dtype):
    b = lowlite.Builder()
    table, index = b.constant(values, dtype, scale=1), b.input((1,), "int32")
    rows = b.tensor((1, *values.shape[1:]), dtype, scale=1)
    nodes = lowlite.lower(b.build(b.op("GATHER", [table, index], rows))).nodes
    return next(x.result for x in nodes if x.primitive == "constant" and x.result.size > 2**15)


@pytest.mark.parametrize("dtype", ["int2", "int4", "int8"])
@pytest.mark.parametrize("depth", [255, 256])
def test_packing_goes_slab_by_slab(dtype, depth, rng, monkeypatch):
    """Rows of narrow integers that end within a byte are computed together."""
    monkeypatch.setattr(deferred, "SLAB_BYTES", 2**13)
    values = rng.integers(-2, 2, (301, depth), np.int8)
    layer = Layer((1, 1, 1, 301), (1, 1), (1, 1), (1, 1), 1, depth)
    tile = ProductTile(layer, BYTE_DOT, lanes=8, vectors=2, batches=1, steps_per_byte=2)
    slabs = [*ir.recipe_for(pack_product(stored(values, dtype), tile)).slabs()]
    want = ir.constant_value(pack_product(ir.constant(values), tile))
    assert b"".join(slab.tobytes() for slab in slabs) == want.tobytes()
    assert len(slabs) > 8 or (depth, dtype) in [(255, "int2"), (255, "int4")]


def test_digests_tell_contents_steps_and_types_apart():
    def digests():
        x, other = ir.constant(LARGE), ir.constant(np.where(LARGE == 999, 0, LARGE))
        values = [x + 1, x + 2, other + 1, x - 1, 1 - x, ir.reshape(x + 1, (256, 128))]
        values += [ir.convert(x, np.float32), ir.bitcast(x, np.float32), ir.reverse(x, [0])]
        values += [ir.transformed(x, np.roll, x.type, shift) + 1 for shift in (1, 2)]
        values += [-stored(np.zeros((256, 256)), dtype) for dtype in ("int4", "int8")]
        return [ir.recipe_for(y).digest for y in values]

    assert digests() == digests()
    assert len(set(digests())) == len(digests())


def test_what_is_small_or_slow_to_repeat_is_computed_at_once():
    x = long = ir.constant(LARGE)
    for _ in range(recipes.MOST_STEPS):
        long = -long
    product = ir.contract(x, x, dtype=x.dtype)
    values = [-x, -ir.constant(LARGE[:8]), ir.reduce(x, "add"), long, product]
    arrays = [y.node["array"] for y in simplify(ir.Program([], values)).outputs]
    assert [isinstance(array, ir.Deferred) for array in arrays] == [True, *[False] * 4]
    for array, value in zip(arrays, values, strict=True):
        np.testing.assert_array_equal(array, ir.constant_value(value))
