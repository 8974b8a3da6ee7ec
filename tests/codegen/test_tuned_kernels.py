"""The tiled kernels around every tile edge, on every instruction set."""

import re

import numpy as np
import pytest
from algorithms import algorithms, tiles
from hypothesis import given, settings
from hypothesis import strategies as st
from layers import FORMATS, assembly, blockwise, convolution, four_bit
from machines import assert_native_evaluates, random_array

from lowlite import ir
from lowlite.codegen.isa import INSTRUCTION_SETS
from lowlite.codegen.kernels import product
from lowlite.compiler.select import kernels as selection
from lowlite.machines.costs import TYPICAL_COSTS
from lowlite.machines.cpus import X86_INSTRUCTION_SETS, device_target

every_instruction_set = pytest.mark.parametrize("isa", list(X86_INSTRUCTION_SETS))


def check(isa, layer, *arrays, kind=None):
    native = assert_native_evaluates(layer, *arrays, instruction_set=isa, relative=2e-5)
    assert kind is None or kind in [kernel.kind for kernel in native.kernels]
    return native


@every_instruction_set
@pytest.mark.parametrize("format", ["float32", "int8"])
@pytest.mark.parametrize("outputs", [3, 8, 15, 17, 33, 67])
def test_output_channels(isa, format, outputs, rng):
    check(isa, *convolution(rng, format, (1, 3, 5, 7), outputs), kind="product")


@every_instruction_set
@pytest.mark.parametrize(("outputs", "width"), [(4, 12), (8, 6), (16, 8), (16, 23), (32, 23)])
def test_narrow_pixels_are_finished_together(isa, outputs, width, rng, monkeypatch):
    """What follows varies along every axis, so each lane must know its own pixel."""
    monkeypatch.setattr(selection, "choose_pixels_in_lanes", lambda *_: 1)
    folds, choose = [], product._Product._fold
    monkeypatch.setattr(product._Product, "_fold", lambda *a: folds.append(choose(*a)) or folds[-1])
    layer, x = convolution(rng, "int8", (2, 3, width, 5), outputs, (3, 3), padding=1)
    shapes = [(3, 1, 1), (width, 1), (2, 3, width, outputs)]

    def shifted(x, *others):
        return layer(x), ir.pad(sum(others, layer(~x)), [(0, 0), (1, 0), (2, 1), (0, 3)])

    check(isa, shifted, x, *(random_array(rng, "int8", shape) for shape in shapes))
    assert (max(folds) > 1) == (outputs <= 2 * INSTRUCTION_SETS[isa].machine.lanes)


@every_instruction_set
@pytest.mark.parametrize(("outputs", "groups"), [(4, 2), (4, 4), (8, 2), (32, 2)])
def test_groups_that_only_together_fill_a_register(isa, outputs, groups, rng):
    check(isa, *convolution(rng, "int8", (1, 1, 4, 8), outputs, groups=groups), kind="product")


@every_instruction_set
@pytest.mark.parametrize("format", ["float32", "int8"])
@pytest.mark.parametrize("channels", [2, 3, 8, 17, 32, 64, 75, 1024])
def test_depthwise_channels(isa, format, channels, rng):
    layer = convolution(rng, format, (1, 3, 9, channels), channels, (3, 3), channels, padding=1)
    check(isa, *layer, kind="depthwise")


@every_instruction_set
@settings(max_examples=20)
@given(data=st.data())
def test_any_convolution(isa, data):
    def pair(most):
        return data.draw(st.tuples(st.integers(1, most), st.integers(1, most)))

    rng = np.random.default_rng(data.draw(st.integers(0, 1000)))
    format = data.draw(st.sampled_from(list(FORMATS)))
    groups = data.draw(st.sampled_from([1, 1, 2, 18]))
    depth, outputs = pair(20) if groups < 18 else (1, data.draw(st.integers(1, 2)))
    window, dilations, (height, width) = pair(4), pair(2), pair(9)
    shape = (data.draw(st.integers(1, 2)), height + 6, width + 6, depth * groups)
    geometry = {"strides": pair(3), "dilations": dilations, "padding": data.draw(st.integers(0, 2))}
    check(isa, *convolution(rng, format, shape, outputs * groups, window, groups, **geometry))


@pytest.mark.parametrize("format", ["float32", "uint8"])
@pytest.mark.parametrize(
    ("window", "spread", "padding"),
    [((3, 3), (2, 2), 1), ((2, 4), (2, 3), 0), ((1, 2), (3, 3), 4), ((5, 5), (2, 1), 4)],
)
def test_transposed_convolution(format, window, spread, padding, rng):
    geometry = {"input_dilations": spread, "padding": padding}
    layer = convolution(rng, format, (2, 4, 5, 6), 5, window, **geometry)
    assert "phases" in algorithms("avx2", *layer)
    check("avx2", *layer, kind="product")


@pytest.mark.parametrize("window", [(3,), (2, 3, 2)])
def test_one_and_three_spatial_axes(window, rng):
    shape = (2, *[5] * len(window), 4)
    check(None, *convolution(rng, "float32", shape, 9, window, padding=1), kind="product")


@every_instruction_set
def test_activations_stay_encoded_between_layers(isa, rng):
    """A residual block: its input is read by a dot instruction and by the final sum."""
    first, x = convolution(rng, "int8", (1, 6, 6, 8), 24)
    expand, _ = convolution(rng, "int8", (1, 6, 6, 24), 80)
    depthwise, _ = convolution(rng, "int8", (1, 6, 6, 80), 80, (3, 3), 80, padding=1)
    project, _ = convolution(rng, "int8", (1, 6, 6, 80), 24)

    def block(x):
        x = first(x)
        total = ir.convert(x, "float32") + ir.convert(project(depthwise(expand(x))), "float32")
        return ir.requantize(total, 0.7, -100, "int8")

    kinds = [kernel.kind for kernel in check(isa, block, x).kernels]
    # After the input has been encoded, the only other work is the depthwise layer's border.
    layers = ["product", "product", "copy", "depthwise", "product"]
    assert kinds[kinds.index("product") :] == layers


@every_instruction_set
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(
    ("left", "right"),
    [((1, 70), (37, 70)), ((2, 1, 9, 5), (3, 11, 5)), ((7, 130), (1, 130))],
)
def test_contraction_with_weights_given_at_run_time(isa, dtype, left, right, rng):
    options = {"dtype": np.dtype(dtype)}
    if dtype == "int8":
        options = {"dtype": np.dtype("int32"), "zero_points": (5, -3)}
    x, y = random_array(rng, dtype, left), random_array(rng, dtype, right)
    check(isa, lambda x, y: ir.contract(x, y, **options), x, y)


@every_instruction_set
@pytest.mark.parametrize("low", [-128, -20])
def test_readers_may_disagree_about_a_zero_point(isa, low, rng):
    """The first reader's zero is the producer's lower bound, and sums pass 16 bits either way."""
    weights = ir.constant(random_array(rng, "int8", (20, 40)))

    def both(x):
        x = ir.requantize(x, 0.5, low, "int8", (low, 127))
        return [
            ir.contract(x, weights, dtype=np.dtype("int32"), zero_points=(z, 0)) for z in (low, 9)
        ]

    check(isa, both, (rng.standard_normal((9, 40)) * 10 ** rng.uniform(1, 6, 40)).astype("int32"))


@every_instruction_set
def test_extreme_bytes_do_not_saturate(isa):
    weights = np.repeat(np.array([[-128], [127], [-128], [127]], np.int8), 64, axis=1)
    x = np.repeat(np.array([[-128], [127]], np.int8), 64, axis=1)
    int32 = np.dtype("int32")
    check(isa, lambda x: ir.contract(x, ir.constant(weights), dtype=int32, zero_points=(9, 0)), x)


@pytest.mark.parametrize(("depth", "products"), [(40, 1), (3000, 2)])
def test_sums_past_32_bits(depth, products):
    weights, x = np.full((9, depth), 127, np.int8), np.full((3, depth), -32768, np.int16)
    native = check(None, lambda x: ir.contract(x, ir.constant(weights), dtype=np.dtype("i8")), x)
    assert [kernel.kind for kernel in native.kernels].count("product") == products


@every_instruction_set
@pytest.mark.parametrize(
    ("rows", "blocks", "size", "outputs", "bits"),
    [
        (1, 9, 32, 131, 4),
        (4, 3, 256, 49, 2),
        (5, 2, 16, 17, 4),
        (15, 4, 6, 3, 8),
        (2, 5, 36, 200, 4),
    ],
)
def test_blocks_are_scaled_in_registers(isa, rows, blocks, size, outputs, bits, rng):
    layer = blockwise(rng, rows, blocks, size, outputs, bits)
    native = assert_native_evaluates(*layer, instruction_set=isa, relative=2e-6)
    assert "reduce" not in [kernel.kind for kernel in native.kernels]


@every_instruction_set
@pytest.mark.parametrize(
    ("rows", "depth", "outputs"), [(1, 1024, 131), (4, 1022, 96), (31, 513, 96)]
)
def test_four_bit_weights_share_bytes(isa, rows, depth, outputs, rng):
    layer = four_bit(rng, "int8", rows, depth, outputs)
    (tile,) = tiles(isa, *layer)
    assert tile.steps_per_byte == 2
    assert check(isa, *layer).weights.size < depth * outputs


@pytest.mark.parametrize(
    ("dtype", "depth", "steps_per_byte"),
    [("uint8", 2**16, 2), ("uint8", 2**17, 1), ("int16", 4096, 1)],
)
def test_four_bit_sums_do_not_overflow(dtype, depth, steps_per_byte, rng):
    layer = four_bit(rng, dtype, 1, depth, 16)
    for isa in ("avx2", "avx512-vnni"):
        assert [tile.steps_per_byte for tile in tiles(isa, *layer)] == [steps_per_byte]
        check(isa, *layer)


@pytest.mark.parametrize("isa", ["avx-vnni", "avx512-vnni"])
@pytest.mark.parametrize(("dtype", "zero"), [("uint8", 0), ("uint8", 255), ("int8", -9)])
def test_weights_with_a_zero_point_keep_the_byte_product(isa, dtype, zero, rng):
    x, y = random_array(rng, dtype, (2, 9, 21)), random_array(rng, dtype, (2, 33, 21))
    options = {"dtype": np.dtype("int32"), "zero_points": (5, zero)}

    def both(x, given):
        return [ir.contract(x, weights, **options) + 7 for weights in (given, ir.constant(y))]

    native = assert_native_evaluates(both, x, y, instruction_set=isa)
    assert {kernel.format for kernel in native.kernels} == {"", "uint8"}
    check(isa, *convolution(rng, "uint8", (2, 7, 8, 5), 35, (3, 2), padding=1, strides=(2, 1)))


def test_weights_larger_than_the_cache(rng):
    native = check("avx2", *convolution(rng, "float32", (1, 3, 3, 700), 203), kind="product")
    assert native.weights.size > INSTRUCTION_SETS["avx2"].machine.cache_bytes


def innermost_loops(text):
    """The bodies of the loops that are a single block."""
    return [body for _, body in re.findall(r"(\.LBB\w+):\n((?:\t.*\n)*?)\t[jb].*\1\n", text)]


@pytest.mark.parametrize(
    ("cpu", "format", "instruction"),
    [
        ("znver5", "float32", r"vfmadd.*zmm"),
        ("znver5", "int8", r"vpdpbusd.*zmm"),
        ("znver5", "uint8", r"vpdpbusd.*zmm"),
        ("znver5", "int16x8", r"vpdpwssd.*zmm"),
        ("cascadelake", "int8", r"vpdpbusd.*zmm"),
        ("skylake-avx512", "int8", r"vpmaddwd.*zmm"),
        ("alderlake", "int8", r"vpdpbusd.*ymm"),
        ("haswell", "float32", r"vfmadd.*ymm"),
        ("haswell", "int8", r"vpmaddwd.*ymm"),
    ],
)
def test_inner_loop_uses_the_instruction_and_does_not_spill(cpu, format, instruction, rng):
    layer = convolution(rng, format, (1, 14, 14, 96), 192)
    loops = innermost_loops(assembly(*layer, device_target(cpu)))
    (products,) = [body for body in loops if re.search(instruction, body)]
    assert len(re.findall(instruction, products)) >= 10
    assert not re.search(r"vmov\w+\s+%[xyz]mm\d+, .*\(", products), "a register is stored"


@pytest.mark.parametrize("isa", ["portable", "avx2", "avx512"])
@pytest.mark.parametrize("format", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("side", [2, 4])
def test_winograd(isa, format, side, rng, monkeypatch):
    """Patches overhang both edges, and channels do not fill their last register."""
    monkeypatch.setitem(TYPICAL_COSTS.winograd_transform, side, 0)
    monkeypatch.setitem(TYPICAL_COSTS.winograd_transform, 6 - side, 10**6)
    layer = convolution(rng, format, (2, 11, 15, 41), 35, (3, 3), padding=1)
    assert algorithms(isa, *layer) == {f"winograd {side}"}
    check(isa, *layer)


@pytest.mark.parametrize("isa", ["portable", "avx2", "avx512"])
@pytest.mark.parametrize(("depth", "outputs"), [(32, 32), (19, 35)])
def test_a_large_image_takes_winograd_in_one_kernel(isa, depth, outputs, rng):
    layer = convolution(rng, "int8", (2, 47, 61, depth), outputs, (3, 3), padding=1)
    check(isa, *layer, kind="winograd")


@pytest.mark.parametrize(
    ("depth", "zero", "side"), [(229, 0, 4), (230, 0, 2), (115, 127, 4), (116, 127, 2)]
)
def test_large_patches_are_exact_up_to_the_largest_sum_and_not_used_beyond(depth, zero, side):
    weights = ir.constant(np.full((64, 3, 3, depth), 127, np.int8))
    x = np.full((1, 34, 34, depth), -128, np.int8)
    geometry = {"strides": (1, 1), "dilations": (1, 1), "padding": ((0, 0), (0, 0))}
    options = {"dtype": np.dtype("int32"), "zero_points": (zero, 0)}

    def layer(x):
        return ir.convolution(x, weights, **options, **geometry)

    assert algorithms("avx2", layer, x) == {f"winograd {side}"}
    check("avx2", layer, x)


@every_instruction_set
@pytest.mark.parametrize(("format", "outputs"), [("float32", 1), ("uint8", 2)])
def test_few_outputs_put_pixels_in_the_lanes(isa, format, outputs, rng):
    layer = convolution(rng, format, (1, 9, 45, 8), outputs, (5, 9), strides=(1, 2), padding=2)
    assert algorithms(isa, *layer) == {"pixels in lanes"}
    check(isa, *layer, kind="product")


@pytest.mark.parametrize(("width", "outputs", "groups"), [(5, 16, 1), (7, 11, 1), (7, 19, 19)])
def test_long_functions_of_several_pixels_at_once(width, outputs, groups, rng):
    """One feeds another, through a reshape and beside a term that varies along every axis."""
    layer, x = convolution(rng, "float32", (2, 3, width, 19), outputs, groups=groups)

    def chain(x, term):
        y = ir.reshape(ir.tanh(layer(x)), term.shape)
        return y * ir.logistic(y + ir.exp(term))

    check("avx2", chain, x, random_array(rng, "float32", (6 * width, outputs)))
