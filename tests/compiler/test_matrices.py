"""A large constant matrix is packed the same way for any number of rows, and as narrow as it is."""

import subprocess
import sys

import numpy as np
import pytest
from algorithms import optimized_nodes
from machines import assert_native_evaluates, random_array

import lowlite
from lowlite import ir
from lowlite.compiler.pipeline import optimize
from lowlite.machines.instruction_sets import MACHINES
from lowlite.runtime.weights import Packer

OUTPUTS, DEPTH, INT32 = 203, 192, np.dtype(np.int32)


def fully_connected(kind, rows):
    rng, b = np.random.default_rng(0), lowlite.Builder()
    stored = rng.integers(-8, 8, (OUTPUTS, DEPTH))
    if kind == "float32":
        weights = b.constant(np.float32(stored))
    elif kind == "blocks":
        scales = rng.uniform(0.01, 0.1, (OUTPUTS, DEPTH // 32)).astype(np.float16)
        weights = b.constant(stored, "int4", scale=scales, block_size=32)
    else:
        weights = b.constant(stored, kind, scale=rng.uniform(0.01, 0.1, OUTPUTS))
    operands = [b.input((rows, DEPTH)), weights, None]
    return b.build(b.op("FULLY_CONNECTED", operands, b.tensor((rows, OUTPUTS))))


def packed(nodes):
    """The weights, and any scales, of the only product."""
    (product,) = [node for node in nodes if node.has(ir.Trait.TILED)]
    return [x.node["array"] for x in product.operands[1 : 2 + product["tile"].layer.is_scaled]]


@pytest.mark.parametrize("machine", [name for name in MACHINES if name != "hvx"])
@pytest.mark.parametrize(
    ("kind", "bits"), [("float32", 32), ("int8", 8), ("int4", 4), ("blocks", 4)]
)
def test_any_number_of_rows_reads_the_same_bytes(machine, kind, bits):
    programs = (lowlite.lower(fully_connected(kind, rows)) for rows in (1, 2, 5, 64))
    first, *others = (packed(optimize(x, MACHINES[machine]).nodes) for x in programs)
    packer = Packer()
    for arrays in others:
        assert [*map(packer.place, arrays)] == [*map(packer.place, first)]
    assert bits <= 8 * first[0].nbytes / (OUTPUTS * DEPTH) < 1.5 * bits  # the last strip is padded


@pytest.mark.parametrize("isa", ["avx2", "avx512-vnni"])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(("rows", "outputs"), [(1, 129), (3, 255), (17, 128), (40, 145)])
def test_tiles_of_several_widths_read_that_layout(isa, dtype, rows, outputs, rng):
    weights, bias = random_array(rng, dtype, (outputs, 259)), np.arange(outputs)
    total = INT32 if dtype == "int8" else weights.dtype

    def layer(x):
        return ir.contract(x, ir.constant(weights), dtype=total) + bias

    x = random_array(rng, dtype, (rows, 259))
    assert_native_evaluates(layer, x, instruction_set=isa, relative=2e-6)


def test_weights_that_broadcast_over_a_batch_are_not_copied(rng):
    weights = random_array(rng, "int8", (3, 1, 96, 128))

    def layer(x):
        return ir.contract(x, ir.constant(weights), dtype=INT32, zero_points=(3, 0))

    for shape in (2, 3, 4, 5, 128), (2, 1, 2, 1, 128):
        x = random_array(rng, "int8", shape)
        assert packed(optimized_nodes("avx2", layer, x))[0].nbytes == weights.nbytes
        assert_native_evaluates(layer, x)


def test_only_index_maps_keep_a_narrow_type():
    weights = ir.narrow_constant(np.int8([[-8, 7], [7, 7]]), 4)
    moved = ir.reshape(ir.slice_axis(ir.transpose(weights, (1, 0)), 0, 1, 1), [2])
    assert (str(moved.type), moved.type.limits) == ("int4[2]", (-8, 7))
    _, carried = ir.while_loop(
        lambda i, _: i < 2, lambda i, x: [i + 1, x * 2], ir.constant(0), moved
    )
    for changed in moved + moved, ir.scan(moved, combiner="add", axis=0), carried:
        assert (str(changed.type), changed.type.limits) == ("int8[2]", (-128, 127))


def test_four_bit_weights_need_no_library_of_narrow_types(tmp_path):
    """It takes longer to import than most models take to compile."""
    fully_connected("blocks", 1).save(path := tmp_path / "blocks.tflite")
    script = (
        "import sys, lowlite; lowlite.Interpreter(sys.argv[1]).allocate_tensors(); "
        "sys.exit('ml_dtypes' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_a_scaled_contraction_is_a_product_of_the_real_weights(rng):
    x, weights = random_array(rng, "int8", (3, 12)), random_array(rng, "int8", (5, 12))
    scales = random_array(rng, "float32", (5, 3))
    y = ir.scaled_contract(*map(ir.constant, (x, weights, scales)))
    want = x @ (weights * np.repeat(np.float64(scales), 4, axis=1)).T
    for form in y, ir.expansions.scaled_contract(y.node):
        np.testing.assert_allclose(ir.constant_value(form), want, atol=1e-6 * abs(want).max())
