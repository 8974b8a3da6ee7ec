import numpy as np
import pytest
from one_node import OneNode, counting, fed

import lowlite


@pytest.mark.parametrize(
    ("shape", "axis", "batch_dims"),
    [
        ((), 0, 0),
        ((5,), -1, 0),
        ((2, 3), 1, 0),
        ((3, 5), 1, 1),
        ((3, 2, 2), 3, 1),
        ((3, 4), 2, 2),
        ((3, 4, 2), 3, -1),
    ],
)
@pytest.mark.parametrize("dtype", ["int16", "int64"])
def test_gather(shape, axis, batch_dims, dtype, rng):
    x = counting(3, 4, 5, 18)
    indices = fed(rng.integers(x.array.shape[axis], size=shape), dtype)
    OneNode("GATHER", x, indices, axis=axis, batch_dims=batch_dims).matches_litert()


def test_gather_of_strings():
    node = OneNode("GATHER", counting(4, dtype="string"), fed([3, 0]))
    node.gives(np.array([b"4", b"1"], object))


@pytest.mark.parametrize("depth", [0, 1, 2, 3])
def test_gather_nd(depth, rng):
    x, indices = counting(3, 4, 5, dtype="int8"), rng.integers(3, size=(2, 9, depth))
    want = np.broadcast_to(x.array[(*np.moveaxis(indices, -1, 0),)], (2, 9, *(3, 4, 5)[depth:]))
    OneNode("GATHER_ND", x, fed(indices)).gives(want)


@pytest.mark.parametrize("axis", [-1, 0, 1])
def test_one_hot(axis):
    indices = fed([[0, 4, -1], [5, 2, 1]], "int64")
    OneNode("ONE_HOT", indices, 5, fed(2.0), -1.0, outputs=["float32"], axis=axis).matches_litert()


@pytest.mark.parametrize("dtype", ["float32", "int8", "int64", "bool"])
@pytest.mark.parametrize("depth", [1, 2])
def test_scatter_nd_sums_repeats(dtype, depth, rng):
    indices = fed(rng.integers(3, size=(2, 7, depth)), "int32")
    updates = counting(2, 7, *(3, 4, 5)[depth:], dtype=dtype)
    OneNode("SCATTER_ND", indices, updates, [3, 4, 5], outputs=[dtype]).matches_litert()


@pytest.mark.parametrize(
    ("indices", "shape", "values"),
    [
        (2, [4], 7),
        ([3, 0], [5], [1, 2]),
        ([[0, 1], [2, 0], [0, 1]], [3, 2], [4, 5, 6]),
        ([[1, 1]], fed([2, 3]), 9),
    ],
)
def test_sparse_to_dense(indices, shape, values):
    OneNode("SPARSE_TO_DENSE", fed(indices), shape, fed(values), -1).matches_litert()


@pytest.mark.parametrize("given_as", [list, fed])
def test_segment_sum(given_as):
    OneNode("SEGMENT_SUM", counting(5, 3), given_as([0, 0, 1, 2, 2])).matches_litert()


@pytest.mark.parametrize("kind", ["SUM", "PROD", "MAX", "MIN"])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_unsorted_segments_with_one_empty_and_one_dropped(kind, dtype):
    x, ids = counting(2, 3, 4, dtype=dtype), fed([[3, 0, -1], [0, 2, 3]])
    OneNode(f"UNSORTED_SEGMENT_{kind}", x, ids, 4).matches_litert()


def table_of(rng, dtype, low, high, shape=(6, 64), **quantization):
    return lambda builder: builder.constant(rng.integers(low, high, shape), dtype, **quantization)


@pytest.mark.parametrize("output", ["float32", "float16"])
@pytest.mark.parametrize(
    ("dtype", "low", "high", "scales"),
    [
        ("int8", -128, 128, ()),
        ("uint8", 0, 256, ()),
        ("int8", -128, 128, (6,)),
        ("int4", -8, 8, (6,)),
        ("int2", -2, 2, (6,)),
        ("int4", -8, 8, (6, 2)),
        ("int2", -2, 2, (6, 2)),
    ],
)
def test_quantized_embedding_lookup(dtype, low, high, scales, output, rng):
    block_size = 32 if len(scales) == 2 else 0
    table = table_of(
        rng, dtype, low, high, scale=rng.uniform(0.1, 1, scales), block_size=block_size
    )
    node = OneNode("EMBEDDING_LOOKUP", fed([5, 0, 2, 5]), table, outputs=[output])
    node.matches_litert()
    values = [x for step in lowlite.lower(node.model).nodes for x in step.results]
    assert not any(x.size == 6 * 64 and x.dtype.kind == "f" for x in values), "the table is widened"


def test_embedding_lookup_with_a_scale_for_each_column():
    def table(builder):
        return builder.constant([[1, 2], [3, 4]], "int8", scale=[0.5, 2], zero_point=[1, 0], axis=1)

    node = OneNode("EMBEDDING_LOOKUP", fed([1, 0]), table, outputs=["float32"])
    node.gives(np.float32([[1, 8], [0, 4]]))


@pytest.mark.parametrize("combiner", ["SUM", "MEAN", "SQRTN"])
@pytest.mark.parametrize(
    ("indices", "shape"),
    [
        ([[0, 0], [0, 1], [2, 0], [2, 1]], [4, 2]),
        ([[0], [1], [2], [3]], [4]),
        ([[0, 1, 0], [1, 0, 0], [1, 0, 1], [1, 1, 0]], [2, 2, 2]),
    ],
)
def test_embedding_lookup_sparse(combiner, indices, shape):
    operands = fed([1, 3, 0, 1]), fed(indices), shape, fed([1.0, 2, 0.5, 4]), counting(4, 2, 3)
    node = OneNode("EMBEDDING_LOOKUP_SPARSE", *operands, outputs=["float32"], combiner=combiner)
    node.matches_litert(relative=1e-6)


@pytest.mark.parametrize("rows", [1, 2, 13])
def test_hashtable_lookup(rows):
    keys, queries = fed(np.arange(rows) * 3 - 4, "int32"), fed(np.arange(-6, 40), "int32")
    node = OneNode(
        "HASHTABLE_LOOKUP", queries, keys, counting(rows, 2), outputs=["float32", "uint8"]
    )
    node.matches_litert()


def test_hashtable_lookup_of_strings():
    operands = fed([7, 5, 2]), [2, 7], counting(2, dtype="string")
    node = OneNode("HASHTABLE_LOOKUP", *operands, outputs=[object, "uint8"])
    node.gives(np.array([b"2", b"", b"1"], object), np.uint8([1, 0, 1]))


@pytest.mark.parametrize("length", [3, 4, 12, 13, 28, 29, 60, 61, 124, 200])
def test_lsh_projection_around_each_length_of_the_fingerprint(length, rng):
    seeds, x = (
        fed(rng.normal(size=(3, 16)), "float32"),
        fed(rng.integers(256, size=(3, length)), "uint8"),
    )
    node = OneNode("LSH_PROJECTION", seeds, x, outputs=["int32"], type="DENSE")
    node.matches_litert()


def test_sparse_lsh_projection_with_weights(rng):
    seeds, weights = (fed(rng.normal(size=shape), "float32") for shape in [(4, 7), 5])
    node = OneNode(
        "LSH_PROJECTION", seeds, counting(5, 2), weights, outputs=["int32"], type="SPARSE"
    )
    node.matches_litert()


FAULTS = {
    "GATHER": lambda i: (counting(3, 2), fed([0, i], "int64")),
    "GATHER_ND": lambda i: (counting(2, 3), fed([[0, i]], "int64")),
    "SCATTER_ND": lambda i: (fed([[i]], "int64"), counting(1), [3]),
    "SPARSE_TO_DENSE": lambda i: (fed([i], "int64"), [3], 1.0, 0.0),
    "SEGMENT_SUM": lambda i: (counting(2), fed([0, i], "int64")),
    "EMBEDDING_LOOKUP": lambda i: (fed([i], "int64"), counting(3, 2)),
    "EMBEDDING_LOOKUP_SPARSE": lambda i: (
        fed([i], "int64"),
        [[0, 0]],
        [1, 1],
        [1.0],
        counting(3, 2),
    ),
}


@pytest.mark.parametrize("op", FAULTS)
@pytest.mark.parametrize("index", [-1, 3, 2**32])
def test_an_index_out_of_range_fails_and_names_the_node(op, index):
    with pytest.raises(RuntimeError, match=rf"node 0 \({op}\).*out of range"):
        OneNode(op, *FAULTS[op](index), outputs=["float32"]).run()


def test_a_segment_past_the_count_fails():
    with pytest.raises(RuntimeError, match=r"UNSORTED_SEGMENT_MAX.*less than 2"):
        OneNode("UNSORTED_SEGMENT_MAX", counting(2), fed([0, 2]), 2).run()
