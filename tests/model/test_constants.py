import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from model.oracle import run

from lowlite.model import Buffer, Builder, Level, Sparsity, Tensor, elements, load
from lowlite.model.format import schema

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
shapes = array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=5)
NUMBERS = [type for type in schema.ENUMS["TensorType"] if type not in elements.OBJECT_TYPES]


def stored_and_read(values, type):
    b = Builder()
    return load(b.build(b.constant(values, type)).to_bytes()).graphs[0].outputs[0].data


@pytest.mark.parametrize("type", NUMBERS)
@settings(seeded, max_examples=8)
@given(shape=shapes, seed=st.integers(0, 99))
def test_numbers_survive(type, shape, seed):
    values = np.random.default_rng(seed).integers(-128, 128, shape).astype(elements.dtype_of(type))
    data = stored_and_read(values, None)
    assert (data.dtype, data.shape, data.tolist()) == (values.dtype, shape, values.tolist())


@seeded
@given(st.lists(st.binary(max_size=5), max_size=5))
def test_strings_survive(strings):
    assert stored_and_read(strings, "string").tolist() == strings


@pytest.mark.parametrize(
    ("type", "values", "content"),
    [
        ("INT4", [1, -2, -8], [0xE1, 0x08]),
        ("UINT4", [1, 14, 8], [0xE1, 0x08]),
        ("INT2", [0, 1, -2, -1, 1], [0b11_10_01_00, 0b01]),
    ],
)
def test_narrow_integers_are_packed_lowest_bits_first(type, values, content):
    tensor = Builder().constant(values, type)
    assert (tensor.buffer.content.tolist(), tensor.data.tolist()) == (content, values)


def test_any_nonzero_byte_is_true():
    tensor = Tensor("flags", (3,), "BOOL", buffer=Buffer(np.uint8([0, 1, 2])))
    assert tensor.data.view(np.uint8).tolist() == [0, 1, 1]


def compress(tree, compressed):
    """The levels and values of an array whose axes are already in traversal order."""
    nodes, levels = [tree], []
    for size, is_compressed in zip(tree.shape, compressed, strict=True):
        kept = [[n for n in range(size) if not is_compressed or node[n].any()] for node in nodes]
        segments = np.cumsum([0, *map(len, kept)], dtype=np.int32)
        indices = np.uint8([n for children in kept for n in children])
        levels.append(Level(0, segments, indices) if is_compressed else Level(size))
        nodes = [node[n] for node, children in zip(nodes, kept, strict=True) for n in children]
    return tuple(levels), np.float32(nodes)


@seeded
@given(data=st.data(), grid=array_shapes(max_dims=3, max_side=3), seed=st.integers(0, 99))
def test_sparse_tensors_expand_as_in_litert(data, grid, seed):
    rank = len(grid)
    blocked = sorted(data.draw(st.sets(st.integers(0, rank - 1))))
    block = [data.draw(st.integers(1, 3)) if axis in blocked else 1 for axis in range(rank)]
    order = (*data.draw(st.permutations(range(rank))), *range(rank, rank + len(blocked)))
    compressed = [data.draw(st.booleans()) for _ in grid] + [False] * len(blocked)

    rng, shape = np.random.default_rng(seed), tuple(np.multiply(grid, block).tolist())
    dense = np.float32(rng.integers(1, 9, shape) * (rng.random(shape) < 0.3))
    dense.flat[-1] = 1
    split = dense.reshape(np.column_stack([grid, block]).reshape(-1))
    tree = split.transpose(*range(0, 2 * rank, 2), *range(1, 2 * rank, 2))
    tree = tree.reshape(*grid, *(block[axis] for axis in blocked)).transpose(order)
    levels, values = compress(tree, compressed)

    b = Builder()
    sparse = b.constant(values)
    sparse.shape, sparse.sparsity = shape, Sparsity(order, tuple(blocked), levels)
    model = load(b.build(b.op("DENSIFY", [sparse], b.tensor(shape))).to_bytes())
    np.testing.assert_array_equal(model.graphs[0].tensors[0].data, dense, strict=True)
    np.testing.assert_array_equal(run(model)[0], dense)


def test_a_sparse_tensor_with_no_values_is_zero():
    b = Builder()
    tensor = b.constant(np.float32([]))
    tensor.shape = (3,)
    tensor.sparsity = Sparsity((0,), (), (Level(0, np.int32([0, 0]), np.int32([])),))
    assert load(b.build(tensor).to_bytes()).graphs[0].outputs[0].data.tolist() == [0, 0, 0]
