import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from one_node import OneNode, counting, fed

import lowlite


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int32", "int64"])
@pytest.mark.parametrize(("size", "k"), [(9, 9), (101, 1), (101, 20), (1003, 37), (130, 130)])
def test_top_k_breaks_ties_by_index(dtype, size, k, rng):
    x = fed(rng.integers(-12, 6, (2, 3, size)).astype(dtype))
    OneNode("TOPK_V2", x, k, outputs=[dtype, "int32"]).matches_litert()


@pytest.mark.parametrize("size", [8, 80], ids=["sorted", "selected"])
def test_top_k_puts_nan_last(size):
    x = np.full(size, np.nan, "float32")
    x[1:7] = [-0.0, -np.inf, 0.0, np.inf, -1, -0.0]
    node = OneNode("TOPK_V2", fed(x), fed(8), outputs=["float32", "int16"])
    order = np.int16([4, 1, 3, 6, 5, 2, 0, 7])
    node.gives(x[order], order)


def test_top_k_of_extreme_integers():
    x = np.full(200, -(2**31), "int32")
    x[[0, 150]] = 2**31 - 1
    OneNode("TOPK_V2", fed(x), 5, outputs=["int32", "int32"]).matches_litert()


def test_top_k_of_more_than_there_is():
    with pytest.raises(lowlite.Error, match=r"TOPK_V2.*k is 4, but a row has only 3"):
        OneNode("TOPK_V2", counting(3), 4, outputs=["float32", "int32"]).run()


@pytest.mark.parametrize("shape", [(0,), (37,), (3, 5), (2, 1, 4, 3), (2, 0)])
@pytest.mark.parametrize("dtype", ["bool", "float32"])
def test_where(shape, dtype, rng):
    x = rng.integers(-1, 2, shape).astype(dtype)
    OneNode("WHERE", fed(x), outputs=["int64"]).gives(np.argwhere(x))


def test_where_nothing_holds():
    OneNode("WHERE", fed(np.zeros((2, 3), bool)), outputs=["int64"]).gives(
        np.zeros((0, 2), "int64")
    )


@settings(max_examples=12)
@given(st.lists(st.integers(-4, 4), max_size=20), st.sampled_from(["float32", "int8", "int64"]))
def test_unique_keeps_the_order_of_first_appearance(values, dtype):
    distinct = list(dict.fromkeys(values))
    node = OneNode("UNIQUE", fed(values, dtype), outputs=[dtype, "int32"])
    node.gives(np.array(distinct, dtype), np.int32([distinct.index(x) for x in values]))
