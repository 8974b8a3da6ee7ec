"""The banded kernels under QEMU, around the edges of their tiles, against the evaluator."""

import numpy as np
import pytest
from boards import check_layers, export_program
from machines import random_array, traced

from lowlite import ir
from lowlite.codegen.standalone import build_for_microcontroller
from lowlite.compiler.passes.dead_channels import drop_dead_channels
from lowlite.compiler.passes.simplify import simplify
from lowlite.errors import InputError
from lowlite.machines.cpus import object_target

CPUS = ["cortex-m0plus", "rv32imc", "cortex-m4", "cortex-m55", "cortex-a7"]  # one for each set
# Input type, weight type, and their zero points.
FORMATS = {
    "int8": ("int8", "int8", (-7, 0)),
    "uint8": ("uint8", "uint8", (131, 117)),
    "int16x8": ("int16", "int8", (0, 0)),
    "float32": ("float32", "float32", (0, 0)),
}


def layer(rng, shape, outputs, window=(1, 1), padding=(0, 0), format="int8", dead=(), **geometry):
    """With its input. `padding` is before and after, and `dead` inputs have zero weights."""
    input_type, weight_type, zero_points = FORMATS[format]
    depth = shape[-1] // geometry.get("groups", 1)
    weights = random_array(rng, weight_type, (outputs, *window, depth))
    weights[..., list(dead)] = zero_points[1]
    geometry = {"strides": (1, 1), "dilations": (1, 1), "padding": (padding, padding)} | geometry
    bias, spread = rng.normal(0, 1, outputs), weights[0].size ** 0.5
    scale = rng.uniform(0.5, 1, outputs) / (128 * spread)
    zero_point = int(rng.choice([-128, 5])) if format == "int8" else 100

    def function(x):
        dtype = np.dtype("float32" if format == "float32" else "int32")
        total = ir.convolution(
            x, ir.constant(weights), dtype=dtype, zero_points=zero_points, **geometry
        )
        if format == "float32":
            return total / spread + bias
        return ir.requantize(total + bias * 500, scale, zero_point, input_type, None, "twice")

    return function, random_array(rng, input_type, shape)


def chained(*layers):
    def function(x):
        for each, _ in layers:
            x = each(x)
        return x

    return function, layers[0][1]


@pytest.mark.parametrize("cpu", CPUS)
def test_products_around_tile_edges(cpu, rng):
    # Pixels, depth and outputs: under, at and over the tiles, the steps and the unrolled loops.
    sizes = [(1, 1, 1), (1, 15, 3), (2, 16, 4), (3, 17, 5), (7, 3, 9), (6, 4, 2), (1, 801, 7)]
    layers = [layer(rng, (1, 1, pixels, depth), outputs) for pixels, depth, outputs in sizes]
    layers += [
        layer(rng, (2, 5, 6, 3), 4, (3, 3), (1, 1)),
        layer(rng, (1, 9, 8, 1), 4, (6, 4), (2, 3), strides=(2, 2)),
        layer(rng, (1, 6, 4, 16), 4, (2, 2), (2, 2), dilations=(2, 4)),
        layer(rng, (1, 7, 7, 5), 4, (1, 2), (1, 0), strides=(3, 2)),
    ]
    check_layers(cpu, layers)


@pytest.mark.parametrize("cpu", CPUS)
def test_depthwise_layers_around_tile_edges(cpu, rng):
    layers = [
        layer(rng, (2, 4, 7, 5), 5, (3, 3), (1, 1), groups=5),
        layer(rng, (1, 7, 8, 4), 4, (3, 3), (0, 1), groups=4, strides=(2, 2)),
        layer(rng, (1, 30, 1, 3), 3, (29, 1), groups=3),
        layer(rng, (1, 5, 9, 2), 4, (2, 2), (2, 1), groups=2, dilations=(3, 2)),
    ]
    check_layers(cpu, layers)


@pytest.mark.parametrize("cpu", CPUS)
def test_other_formats(cpu, rng):
    layers = [layer(rng, (1, 3, 3, 3), 5, (2, 3), (0, 1), x) for x in FORMATS if x != "int8"]
    layers += [layer(rng, (1, 1, 1, 19), 4, format=x) for x in ("int16x8", "float32")]
    layers += [
        layer(rng, (1, 3, 2, 4), 4, (2, 2), (1, 0), x, groups=4) for x in ("int16x8", "float32")
    ]
    check_layers(cpu, layers)


@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55", "cortex-a7"])
def test_requantization_at_the_extremes(cpu, rng):
    scales = np.array([0.5, 0.25, 2**-31, 2**-40, 1 - 2**-40, 3.7, -0.3, 1e-4])
    x = rng.integers(-(2**31), 2**31, (64, 8)) >> rng.integers(0, 31, (64, 1))
    x[:2] = [[-(2**31)], [2**31 - 1]]

    def to(zero_point, dtype):
        return lambda x: ir.requantize(x, scales, zero_point, dtype, None, "twice"), np.int32(x)

    check_layers(cpu, [to(-128, np.int8), to(7, np.int8), to(0, np.int16), to(0, np.int32)])


@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_layers_overwrite_their_inputs(cpu, rng):
    shape, same = (2, 16, 12, 8), {"window": (3, 3), "padding": (1, 1)}
    first, second, branch = (layer(rng, shape, 8, **same)[0] for _ in range(3))
    halved = layer(rng, shape, 8, (3, 3), (0, 1), groups=8, strides=(2, 2))[0]

    def network(x):
        y = second(first(x))
        return halved(ir.maximum(y, branch(x)))

    x = random_array(rng, "int8", shape)
    assert check_layers(cpu, [(network, x)]).memory["arena"] < 2.5 * x.size


@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_results_start_just_far_enough_before_their_input(cpu, rng):
    """Layers that grow, with and without a band, over two images."""
    first = layer(rng, (2, 9, 7, 1), 12)
    for last in [
        layer(rng, (2, 9, 7, 12), 21),
        layer(rng, (2, 9, 7, 12), 20, (2, 2), (1, 0)),
        layer(rng, (2, 9, 7, 12), 24, (2, 3), strides=(1, 2)),
    ]:
        network, x = chained(first, last)
        apart = 2 * 9 * 7 * 12 + traced(network, x).outputs[0].size
        assert check_layers(cpu, [(network, x)]).memory["arena"] < apart


def test_conversions_beside_powers_of_two(rng):
    """LLVM can end the process on Helium's fixed-point conversions."""

    def halved(x):
        return ir.requantize(ir.select(ir.convert(x, np.float32) * 0.5 > 1, x, 1), 0.5, 1, np.int8)

    def doubled(x):
        return ir.convert(ir.convert(x, np.float32) * 0.25 * 2, np.int32) + 1

    x = rng.integers(-99, 99, 40, np.int32)
    check_layers("cortex-m55", [(halved, x), (doubled, x)])


def test_an_input_lasts_through_a_loop_that_reads_it(rng):
    x, (step, _) = random_array(rng, "int8", (1, 4, 4, 8)), layer(rng, (1, 4, 4, 8), 8)

    widened, _ = layer(rng, x.shape, 64)  # the peak, which no longer needs the input

    def body(count, total, x):
        return [count + 1, step(step(step(x)) ^ total), x]

    def looped(x):
        start = [ir.constant(0, np.int32), ir.full(x.shape, 0, np.int8), x]
        return widened(ir.while_loop(lambda count, *_: count < 3, body, *start)[1])

    program = traced(looped, x)
    built = build_for_microcontroller(program, object_target("cortex-m4"), "model", False)
    files = check_layers("cortex-m4", [(looped, x)], max_ram=built.memory["ram"])
    assert b"MODEL_KEEPS_INPUTS 0" in files["model.h"]


def test_max_ram_gives_up_the_input_and_then_speed(rng):
    with_workspace = chained(*(layer(rng, (1, 6, 6, 32), 32, (3, 3), (1, 1)) for _ in range(2)))
    sizes = [check_layers("cortex-m4", [with_workspace]).memory["ram"]]
    for _ in range(2):
        files = check_layers("cortex-m4", [with_workspace], max_ram=sizes[-1] - 1)
        assert b"MODEL_KEEPS_INPUTS 0" in files["model.h"]
        sizes.append(files.memory["ram"])
    assert sizes[0] > sizes[1] + 1000 > sizes[2] + 2000
    with pytest.raises(InputError, match=f"at least {sizes[2]:,} bytes of RAM, which is 10 more"):
        export_program(traced(*with_workspace), "cortex-m4", max_ram=sizes[2] - 10)


def test_dead_channels_are_not_computed(rng):
    shape = (1, 4, 4, 12)
    first, depthwise = layer(rng, shape, 12), layer(rng, shape, 12, (3, 3), (1, 1), groups=12)
    last = layer(rng, shape, 5, dead=[0, 2, 3, 4, 5, 7, 8, 9, 11])
    network, x = chained(first, depthwise, last)

    def widths(function):
        program = simplify(traced(function, x))
        pruned = drop_dead_channels(program, multiple=4)
        np.testing.assert_equal(ir.evaluate(pruned, [x]), ir.evaluate(program, [x]))
        return [node.result.shape[-1] for node in pruned.nodes if node.primitive == "convolution"]

    assert widths(lambda x: [network(x)]) == [4, 4, 5]
    assert widths(lambda x: [network(x), first[0](x)]) == [12, 12, 5]  # another reader needs them
