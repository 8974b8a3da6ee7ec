"""What the compiler fuses, places and reuses. tests/codegen checks that the results are right."""

import numpy as np
from machines import assert_native_evaluates, traced

from lowlite import ir
from lowlite.codegen.isa import INSTRUCTION_SETS
from lowlite.compiler.schedule.planner import schedule_program
from lowlite.compiler.schedule.steps import calls_in

IMAGE = np.zeros((1, 8, 8, 16), np.float32)


def plan(function, *arrays):
    return schedule_program(traced(function, *arrays), INSTRUCTION_SETS["avx2"].machine)


def kernels_in(steps):
    return [call.kernel for call in calls_in(steps)]


def kinds(function, *arrays):
    return [kernel.kind for kernel in kernels_in(plan(function, *arrays).steps)]


def convolve(x, size=1, seed=0):
    weights = np.random.default_rng(seed).integers(-9, 9, (16, size, size, 16)).astype(x.dtype)
    return ir.convolution(
        x,
        ir.constant(weights),
        strides=(1, 1),
        dilations=(1, 1),
        padding=((size // 2, size // 2),) * 2,
        dtype=x.dtype if ir.is_float(x.dtype) else np.dtype("int32"),
    )


def test_a_chain_with_a_diamond_is_one_loop():
    def swish(x):
        y = ir.reverse(x, [1]) * 2 + 1
        return y * ir.logistic(y)

    assert kinds(swish, IMAGE) == ["elementwise"]


def test_bias_activation_and_residual_join_the_convolution():
    assert kinds(lambda x: ir.clamp(convolve(x) + np.ones(16), 0, 6) + x, IMAGE) == ["product"]


def test_of_two_products_that_meet_one_is_stored_after_it_is_narrowed():
    def shortcut(x):
        a, b = (ir.requantize(convolve(x, seed=n) + 3, 0.1, 0, "int8") for n in (1, 2))
        return ir.maximum(a, b)

    kernels = kernels_in(plan(shortcut, IMAGE.astype(np.int8)).steps)
    assert [k.stores[0].value.dtype for k in kernels if k.kind == "product"] == ["int8"] * 2


def test_a_value_that_is_broadcast_is_computed_once():
    assert kinds(lambda x, y: x * ir.exp(y), IMAGE, IMAGE[0, 0, 0]) == ["elementwise"] * 2


def test_constants_fold_and_equal_nodes_merge():
    def function(x):
        return convolve(x) * ir.exp(ir.constant(np.ones(16, np.float32))), ir.tanh(x) + ir.tanh(x)

    first, second = kernels_in(plan(function, IMAGE).steps)
    assert [node.primitive for node in first.nodes] == ["tiled_product", "multiply"]
    assert [node.primitive for node in second.nodes] == ["tanh", "add"]


def test_slices_of_a_reshape_that_has_no_strides_share_their_code():
    def channels(x):
        heads = ir.reshape(ir.slice_axis(x, 2, 4, 4), (5, 12))
        return tuple(-ir.slice_axis(heads, 1, i, 1) for i in (1, 6, 11))

    x = np.arange(5 * 3 * 8, dtype=np.float32).reshape(5, 3, 8)
    assert len({call.spec for call in calls_in(plan(channels, x).steps)}) == 1
    assert_native_evaluates(channels, x)


def test_concatenation_is_only_addressing():
    def joined(x):
        return ir.concatenate([convolve(x, seed=1), convolve(x, seed=2)], 3)

    assert kinds(joined, IMAGE) == ["product", "product"]


def test_padding_writes_only_the_border():
    _, border, _ = kernels_in(plan(lambda x: convolve(convolve(x), 5), IMAGE).steps)
    assert sum(store.value.size for store in border.stores) == (12 * 12 - 8 * 8) * 16


def test_only_the_first_quantized_layer_needs_its_input_converted():
    def layers(x):
        for seed in range(3):
            x = ir.requantize(convolve(x, seed=seed), 0.01, 3, "int8")
        return x

    assert kinds(layers, IMAGE.astype(np.int8)) == ["copy"] + ["product"] * 3


def test_a_chain_of_layers_takes_turns_with_two_buffers():
    def layers(x):
        for seed in range(10):
            x = convolve(x, seed=seed)
        return x

    assert plan(layers, IMAGE).scratch_bytes < 2.1 * IMAGE.nbytes


def test_a_loop_updates_in_place_even_what_it_also_reads():
    def running_sums(x):
        def body(i, x):
            row = ir.reduce(ir.dynamic_slice(x, [i, 0], [2, 16]), "add", [0], keep_axes=True)
            return i + 1, ir.update_slice(x, ir.concatenate([row, row], 0), [i, 0])

        return ir.while_loop(lambda i, x: i < 5, body, ir.constant(0, "int32"), x)[1]

    _, loop, _ = plan(running_sums, IMAGE[0, 0]).steps
    copies = [kernel for kernel in kernels_in(loop.body) if kernel.kind == "copy"]
    assert max(store.value.size for kernel in copies for store in kernel.stores) <= 16
