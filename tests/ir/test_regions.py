"""Each primitive's regions and index map, with the evaluator as the oracle."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from lowlite import ir
from lowlite.compiler.select.primitives import windows
from lowlite.ir.core import PRIMITIVES
from lowlite.ir.dimensions import as_symbol, substitute
from lowlite.ir.indexing import source_position
from lowlite.ir.primitives import checked
from lowlite.ir.regions import Interval, operand_regions, whole

INT32 = np.dtype(np.int32)
QUICK = settings(max_examples=25, deadline=None, derandomize=True, database=None)


def array(*shape):
    return ir.parameter(INT32, shape)


def some(draw, low, high, count):
    return tuple(draw(st.integers(low, high)) for _ in range(count))


def sliding(draw, rank):
    padding = tuple(some(draw, 0, 2, 2) for _ in range(rank))
    strides, dilations = some(draw, 1, 3, rank), some(draw, 1, 2, rank)
    return {"strides": strides, "dilations": dilations, "padding": padding}


def convolution(draw):
    groups, depth, width, *window = some(draw, 1, 3, 5)
    x, weights = array(2, 6, 5, groups * depth), array(groups * width, *window, depth)
    apart = some(draw, 1, 2, 2)
    return ir.convolution(
        x, weights, dtype=INT32, groups=groups, input_dilations=apart, **sliding(draw, 2)
    )


SHAPES = st.sampled_from([(24,), (2, 12), (2, 3, 4), (6, 1, 4), (4, 6), (1, 2, 3, 2, 2, 1)])
CASES = {
    "add": lambda draw: array(3, 1, 4) + array(5, 1),
    "reshape": lambda draw: ir.primitives.reshape(array(*draw(SHAPES)), shape=draw(SHAPES)),
    "narrower": lambda draw: ir.bitcast(array(3, 4), np.int8),
    "wider": lambda draw: ir.bitcast(array(3, 4, 2), np.int64),
    "transpose": lambda draw: ir.transpose(array(2, 3, 4), (2, 0, 1)),
    "broadcast": lambda draw: ir.broadcast(array(3, 1), (2, 3, 4)),
    "slice": lambda draw: ir.slice(array(9, 9), (1, 8), (3, 4), (draw(st.integers(1, 3)), -2)),
    "dynamic_slice": lambda draw: ir.dynamic_slice(array(5, 4), [array(), array()], (3, 4)),
    "update_slice": lambda draw: ir.update_slice(array(5, 4), array(2, 2), [array(), array()]),
    "pad": lambda draw: ir.pad(array(3, 4), sliding(draw, 2)["padding"], 7, (2, 1)),
    "concatenate": lambda draw: ir.concatenate([array(2, n) for n in some(draw, 1, 3, 3)], 1),
    "gather": lambda draw: ir.gather(array(2, 4, 3, 2), array(3, 1), array(2), axis=1),
    "scatter": lambda draw: ir.scatter(array(4, 3), array(2, 3), array(2), combiner="add"),
    "reduce": lambda draw: ir.reduce(array(2, 3, 4), "add", some(draw, 0, 2, 2)),
    "scan": lambda draw: ir.scan(array(4, 5), combiner="add", axis=draw(st.integers(0, 1))),
    "argsort": lambda draw: ir.argsort(array(3, 5)),
    "reduce_window": lambda draw: ir.reduce_window(
        array(7, 6), combiner="add", window=some(draw, 1, 3, 2), **sliding(draw, 2)
    ),
    "contract": lambda draw: ir.contract(array(2, 1, 3, 4), array(3, 5, 4), dtype=INT32),
    "scaled_contract": lambda draw: ir.scaled_contract(
        *(ir.parameter(*x) for x in [("int8", (3, 8)), ("int8", (5, 8)), ("float32", (5, 2))])
    ),
    "convolution": convolution,
    "checked": lambda draw: checked(array(3, 2), ir.constant(True), message="never"),
}
MAPS = [name for name in CASES if name in PRIMITIVES and PRIMITIVES[name].index_map]


def random_operands(node, seed):
    rng = np.random.default_rng(seed)
    return {
        x: np.asarray(rng.integers(-1, 6, x.shape), x.dtype)
        for x in node.operands
        if not x.node.is_constant
    }


def evaluated(node, operands):
    return ir.evaluate(ir.Program(list(operands), [node.result]), list(operands.values()))[0]


def slices(region):
    return (*(slice(*interval) for interval in region), ...)


@pytest.mark.parametrize("case", CASES)
@QUICK
@given(data=st.data())
def test_what_lies_outside_the_regions_does_not_matter(case, data):
    node = CASES[case](data.draw).node
    assume(node.result.size)
    ends = [sorted(some(data.draw, 0, size - 1, 2)) for size in node.result.shape]
    region = tuple(Interval(first, last + 1) for first, last in ends)
    operands, spoiled = random_operands(node, 0), random_operands(node, 1)
    for x, needed in zip(node.operands, operand_regions(node, region), strict=True):
        assert all(0 <= end <= n for ends, n in zip(needed, x.shape, strict=True) for end in ends)
        if x in spoiled:
            spoiled[x][slices(needed)] = operands[x][slices(needed)]
    got, want = (evaluated(node, arrays)[slices(region)] for arrays in (spoiled, operands))
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("case", CASES)
@QUICK
@given(data=st.data())
def test_symbolic_regions_agree_with_numeric_ones(case, data):
    node = CASES[case](data.draw).node
    assume(node.result.size)
    symbols = [ir.symbol(f"i{axis}", 0, n - 1) for axis, n in enumerate(node.result.shape)]
    values = {as_symbol(i): data.draw(st.integers(*ir.bounds(i))) for i in symbols}
    symbolic = operand_regions(node, tuple(Interval(i, i + 1) for i in symbols))
    numeric = operand_regions(node, tuple(Interval(i, i + 1) for i in values.values()))
    assert list(substitute(tuple(symbolic), values)) == numeric


@pytest.mark.parametrize("case", MAPS)
@QUICK
@given(data=st.data())
def test_an_index_map_finds_each_element(case, data):
    node = CASES[case](data.draw).node
    operands, x = random_operands(node, 2), node.operands[0]
    operands[x] = np.arange(x.size, dtype=INT32).reshape(x.shape)

    def clamped(indices, position, highest):
        return int(operands[indices][position].clip(0, highest))

    for position, element in np.ndenumerate(evaluated(node, operands)):
        assert operands[x][source_position(node, position, clamped)] == element


def test_a_band_of_rows_needs_only_the_rows_under_its_windows():
    geometry = {"strides": (2, 2), "dilations": (1, 1), "padding": ((1, 1), (1, 1))}
    y = ir.convolution(array(1, 20, 20, 8), array(4, 3, 3, 8), dtype=INT32, **geometry)
    row = ir.symbol("row", 1, 8)
    band = ir.with_entry(whole(y.shape), 1, Interval(row, row + 2))
    assert operand_regions(y.node, band)[0] == ((0, 1), (2 * row - 1, 2 * row + 4), (0, 20), (0, 8))


def test_a_reshape_keeps_rows_apart_when_their_length_is_open():
    length, row = ir.symbol("length", 1), ir.symbol("row", 0, 2)
    y = ir.reshape(array(3, length, 4), (3, 4 * length))
    assert operand_regions(y.node, (Interval(row, row + 1), Interval(0, 4 * length))) == [
        ((row, row + 1), (0, length), (0, 4))
    ]


def test_windows_cover_their_places_and_taps():
    node = windows(array(10), window=(3,), strides=(2,), dilations=(2,)).node
    assert source_position(node, (2, 1), None) == (6,)
    assert operand_regions(node, (Interval(1, 3), Interval(0, 2))) == [((2, 7),)]
