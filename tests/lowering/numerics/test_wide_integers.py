"""Integer results that float32's 24 bits cannot hold, in the default mode."""

import numpy as np
import pytest
from lowering.single import every_value, single
from one_node import OneNode, fed
from support import assert_close, assert_gives, evaluated, litert, native


@pytest.mark.parametrize("zero_point", [0, -100_000])
@pytest.mark.parametrize("scale", [3e-4, 1.7e-6, 3.1e-7])
def test_quantize_to_int32(scale, zero_point):
    x, output = every_value("int16"), {"scale": scale, "zero_point": zero_point}
    model = single("QUANTIZE", [x], "int32", formats=[{"scale": 0.01}], output=output)
    for engine in (evaluated, native):
        assert_close(engine(model, [x]), litert(model, [x]), steps=1)
        assert_close(engine(model, [x], exact=True), litert(model, [x]))


def test_quantize_to_int32_saturates():
    x = every_value("int16")
    model = single("QUANTIZE", [x], "int32", formats=[{"scale": 100_001}], output={"scale": 1})
    want = np.clip(x.astype(np.int64) * 100_001, -(2**31), 2**31 - 1)
    assert_gives(model, [x], [want.astype(np.int32)])


@pytest.mark.parametrize("target", ["int8", "int16"])
def test_quantize_from_int32(target, rng):
    x = rng.integers(-(2**30), 2**30, 999, np.int32)
    output, format = {"scale": 1.1 / np.iinfo(target).max}, {"scale": 2**-30, "zero_point": 70_000}
    model = single("QUANTIZE", [x], target, formats=[format], output=output)
    for engine in (evaluated, native):
        assert_close(engine(model, [x]), litert(model, [x]), steps=1)


def nodes(dtype, rng):
    """On numbers that differ only in bits that the float of their size lacks."""
    large = 2 ** (np.iinfo(dtype).bits - 6)
    x, y = (fed((large + rng.permutation(12).reshape(3, 4)) * [1, -1, 1, 1], dtype) for _ in "xy")
    small = fed(rng.integers(2, 8, (3, 4)), dtype)
    roots = fed(int(large**0.5) + rng.permutation(12).reshape(3, 4), dtype)
    cubes = fed(int(large ** (1 / 3)) + rng.permutation(12).reshape(3, 4), dtype)
    start, flat = np.array(large + 1, dtype), fed(x.array.ravel())
    index = {"outputs": ["int32"]}
    return {
        **dict.fromkeys(("ADD", "SUB", "MAXIMUM", "MINIMUM", "ADD_N"), (x, y)),
        **dict.fromkeys(("MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD"), (x, small)),
        **{op: (x, y, {"outputs": ["bool"]}) for op in ("EQUAL", "LESS")},
        **dict.fromkeys(("ABS", "NEG"), (x,)),
        **{op: (x, [0]) for op in ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN")},
        **dict.fromkeys(("ARG_MAX", "ARG_MIN"), (x, 1, index)),
        "CAST": (x, {"outputs": ["uint32"]}),
        "CUMSUM": (x, 1),
        "POW": (cubes, fed(np.full((3, 4), 3), dtype)),
        "RANGE": (fed(start), start + 20, np.array(3, dtype)),
        "REDUCE_PROD": (cubes, [0]),
        "SEGMENT_SUM": (x, [0, 0, 1]),
        "SQUARED_DIFFERENCE": (roots, small),
        "TOPK_V2": (x, 3, {"outputs": [dtype, "int32"]}),
        "UNIQUE": (flat, {"outputs": [dtype, "int32"]}),
        "UNSORTED_SEGMENT_SUM": (x, [1, 0, 1], 2),
    }


ONLY_INT32 = [
    "ABS",
    "ADD_N",
    "ARG_MAX",
    "ARG_MIN",
    "DIV",
    "FLOOR_DIV",
    "POW",
    "SEGMENT_SUM",
    "SQUARED_DIFFERENCE",
    "UNSORTED_SEGMENT_SUM",
]
OPERATORS = nodes("int32", np.random.default_rng(0))


@pytest.mark.parametrize(
    ("op", "dtype"),
    [(op, "int32") for op in OPERATORS]
    + [(op, "int64") for op in OPERATORS if op not in ONLY_INT32],
)
def test_plain_integers_keep_every_bit(op, dtype, rng):
    operands = list(nodes(dtype, rng)[op])
    options = operands.pop() if isinstance(operands[-1], dict) else {}
    OneNode(op, *operands, **options).matches_litert(exact=False)


def test_a_product_of_bytes_in_int32(rng):
    x, y = (rng.integers(100, 128, shape, np.int8) for shape in [(3, 3001), (3001, 5)])
    node = OneNode("BATCH_MATMUL", fed(x, scale=1), fed(y, scale=1), outputs=["int32"])
    assert_gives(node.model, [x, y], [x.astype(np.int32) @ y])
