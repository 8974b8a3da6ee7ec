"""Chains of layers that run band by band give what the layers give one after another."""

from dataclasses import replace

import numpy as np
import pytest
from commands import command  # noqa: F401
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from machines import Native, assert_same, random_array
from support import are_telling, assert_close, invoke, litert, native, random_inputs

import lowlite
from lowlite import ir
from lowlite.api.profile import profile
from lowlite.codegen.isa import INSTRUCTION_SETS
from lowlite.compiler.schedule import chaining
from lowlite.compiler.schedule.chain_drafts import Draft
from lowlite.compiler.schedule.planner import schedule_program
from lowlite.compiler.schedule.printer import format_schedule
from lowlite.compiler.schedule.steps import chains_in
from lowlite.jit import loader
from lowlite.jit.cache import MemoryCache

AVX2 = INSTRUCTION_SETS["avx2"].machine
SCALE = 1 / 32


class Network:
    """Builds a model a layer at a time, in float32 or int8."""

    def __init__(self, dtype, shape, seed=0):
        self.b, self.dtype, self.rng = lowlite.Builder(), dtype, np.random.default_rng(seed)
        self.input = self.b.input(shape, dtype, **self.quantization(SCALE, 5))

    def quantization(self, scale, zero_point=0):
        return {"scale": scale, "zero_point": zero_point} if self.dtype == "int8" else {}

    def op(self, name, inputs, shape, **options):
        result = self.b.tensor(shape, self.dtype, **self.quantization(SCALE, 5))
        return self.b.op(name, inputs, result, **options)

    def weights(self, shape, outputs):
        scale = (outputs / np.prod(shape)) ** 0.5 / 100
        steps, bias = self.rng.integers(-127, 128, shape), self.rng.integers(-500, 500, outputs)
        if self.dtype == "float32":
            return [np.float32(steps * scale), np.float32(bias * scale * SCALE)]
        return [
            self.b.constant(np.int8(steps), scale=scale),
            self.b.constant(np.int32(bias), scale=scale * SCALE),
        ]

    def windowed(self, name, inputs, channels, reach, stride, padding, **options):
        sizes = (n - (reach - 1) * (padding == "VALID") for n in inputs[0].shape[1:3])
        shape = (1, *(-(-n // stride) for n in sizes), channels)
        options |= {"stride_h": stride, "stride_w": stride, "padding": padding}
        return self.op(name, inputs, shape, **options)

    def convolution(self, x, outputs, size=1, stride=1, padding="SAME"):
        weights = self.weights((outputs, size, size, x.shape[3]), outputs)
        return self.windowed("CONV_2D", [x, *weights], outputs, size, stride, padding)

    def depthwise(self, x, size=3, stride=1, padding="SAME", dilation=1):
        channels, reach = x.shape[3], (size - 1) * dilation + 1
        inputs = [x, *self.weights((1, size, size, channels), channels)]
        options = {"dilation_h_factor": dilation, "dilation_w_factor": dilation}
        options |= {"depth_multiplier": 1, "fused_activation_function": "RELU6"}
        return self.windowed(
            "DEPTHWISE_CONV_2D", inputs, channels, reach, stride, padding, **options
        )

    def pool(self, x, size=2, stride=2, padding="SAME", kind="MAX"):
        options = {"filter_height": size, "filter_width": size}
        return self.windowed(f"{kind}_POOL_2D", [x], x.shape[3], size, stride, padding, **options)

    def pad(self, x, *padding):
        amounts = np.int32([(0, 0), *padding])
        return self.op("PAD", [x, amounts], tuple(map(int, x.shape + amounts.sum(1))))

    def residual(self, x, size=3, dilation=1):
        inner = self.depthwise(self.convolution(x, 24), size, dilation=dilation)
        return self.op("ADD", [x, self.convolution(inner, x.shape[3])], x.shape)

    def joined(self, x, size=3):
        parts = [x, self.depthwise(x, size)]
        return self.op("CONCATENATION", parts, (*x.shape[:3], 2 * x.shape[3]), axis=3)

    def build(self, *outputs):
        return self.b.build(*outputs).to_bytes()


def chains_of(model, machine=AVX2, threads=1):
    return chains_in(schedule_program(lowlite.lower(model), machine, threads).steps)


def assert_true(condition):
    assert condition


def chain_everything(patch, height):
    """Makes the longest chains that are possible, whatever they cost."""
    patch.setattr(loader, "IN_MEMORY", MemoryCache())
    patch.setattr(loader, "usable_threads", lambda wanted: wanted or 1)
    patch.setattr(chaining, "_may_gain", lambda *_: True)
    patch.setattr(Draft, "height", height)
    patch.setattr(Draft, "gain", lambda self: 1e6 * self.steps**2)


def assert_bands_match(model, height, threads, guard="", require=assert_true):
    """Gives how many chains there were."""
    inputs = random_inputs(model, np.random.default_rng(0))
    want, made, chain = litert(model, inputs), [], Draft.chain
    require(are_telling(want))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOWLITE_GUARD", guard)
        chain_everything(patch, height)
        patch.setattr(Draft, "chain", lambda self: made.append(self) or chain(self))
        interpreter = lowlite.Interpreter(model_content=model, exact=True, num_threads=threads)
        stale = [~x if x.dtype == np.int8 else x * np.nan for x in inputs]
        invoke(interpreter, stale)
        got = invoke(interpreter, inputs)
    assert_close(got, want)
    assert_close(got, native(model, inputs, exact=True), relative=0)
    return len(made)


def mobilenet(dtype, side=20):
    net = Network(dtype, (1, side + 3, side, 3))
    x = net.convolution(net.depthwise(net.convolution(net.input, 16, 3, 2)), 16)
    x = net.convolution(net.depthwise(net.convolution(net.residual(x), 48), stride=2), 16)
    return net.build(x)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(
    ("height", "threads", "guard"), [(1, 1, "start"), (4, 1, "end"), (1, 2, "end"), (2, 7, "")]
)
def test_a_whole_network_as_one_chain(dtype, height, threads, guard):
    assert assert_bands_match(mobilenet(dtype), height, threads, guard) == 1


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_pool_reads_the_bands_of_a_convolution(dtype):
    net = Network(dtype, (1, 21, 30, 3))
    x = net.convolution(net.pool(net.convolution(net.input, 16, 5), 3), 16)
    assert assert_bands_match(net.build(x), 2, 1, "end") == 1


def test_an_image_that_is_used_later_ends_a_chain():
    net = Network("float32", (1, 9, 16, 16))
    middle = net.residual(net.input)
    assert assert_bands_match(net.build(net.residual(middle), middle), 2, 1) == 2


def test_rows_that_are_read_at_two_paces_are_stored_whole():
    net = Network("int8", (1, 12, 16, 16))
    x = net.convolution(net.input, 16)
    corner = net.op("SLICE", [x, np.int32([0, 0, 0, 0]), np.int32([1, 6, 8, 16])], (1, 6, 8, 16))
    assert_bands_match(net.build(net.op("ADD", [corner, net.pool(x)], corner.shape)), 1, 2)


def test_a_chain_reads_a_state_that_a_failed_run_puts_back(monkeypatch, rng):
    net = Network("float32", (1, 9, 16, 16))
    layers = lowlite.lower(net.build(net.residual(net.input)))
    frames, is_valid = ir.parameter("float32", net.input.shape), ir.parameter("bool", ())
    (y,) = ir.inline(layers, [frames])
    update = ir.update_slice(frames, ir.slice_axis(y, 1, 0, 2), [0, 3, 0, 0])
    (z,) = ir.inline(layers, [update])
    first = random_array(rng, "float32", frames.shape)
    result = ir.checked(z, is_valid, "not valid")
    program = ir.Program([is_valid], [result], [ir.State(frames, update, first)])
    chain_everything(monkeypatch, 2)
    compiled = Native(program, guard="end")
    assert len(chains_in(compiled.schedule().steps)) == 2
    with pytest.raises(RuntimeError, match="not valid"):
        compiled(np.array(False))
    assert_same(compiled.states, [first])
    got = [*compiled(np.array(True)), *compiled.states]
    assert_same(got, ir.evaluate(program, [np.array(True)]), relative=1e-5)


def test_a_compiled_file_runs_on_more_threads_than_it_planned_for(command, cache, monkeypatch):  # noqa: F811
    lowlite.load(model := mobilenet("int8", 64)).save("model.tflite")
    inputs = random_inputs(model, np.random.default_rng(0))
    chain_everything(monkeypatch, 2)
    command("compile", "model.tflite", "-o", "app.lowlite", "--exact")
    for threads in (2, 7):
        it = lowlite.Interpreter("model.tflite", num_threads=threads, compiled="app.lowlite")
        assert_close(invoke(it, inputs), litert(model, inputs))
        artifact = it._main._first.instance.code.artifact
        assert artifact.uses_team and artifact.thread_bytes


SIZES, STRIDES, PADDINGS = st.integers(1, 5), st.integers(1, 3), st.sampled_from(["SAME", "VALID"])
MARGINS = st.tuples(st.integers(0, 3), st.integers(0, 3))
LAYERS = st.one_of(
    st.tuples(st.just("convolution"), st.sampled_from([3, 16, 21]), SIZES, STRIDES, PADDINGS),
    st.tuples(st.just("depthwise"), SIZES, STRIDES, PADDINGS),
    st.tuples(st.just("pool"), SIZES, STRIDES, PADDINGS, st.sampled_from(["MAX", "AVERAGE"])),
    st.tuples(st.just("pad"), MARGINS, MARGINS, MARGINS),
    st.tuples(st.just("residual"), SIZES, st.integers(1, 3)),
    st.tuples(st.just("joined"), SIZES),
)


@settings(max_examples=15)
@given(
    st.sampled_from(["float32", "int8"]),
    st.tuples(st.just(1), st.integers(5, 40), st.integers(15, 40), st.sampled_from([3, 8, 17])),
    st.lists(LAYERS, min_size=2, max_size=4),
    st.integers(1, 5),
    st.sampled_from([1, 2, 3, 7]),
    st.sampled_from(["start", "end"]),
)
def test_random_chains(dtype, shape, layers, height, threads, guard):
    net = Network(dtype, shape)
    x = net.convolution(net.input, shape[3])
    for name, *arguments in layers:
        x = getattr(net, name)(x, *arguments) if min(x.shape[1:3]) >= 5 else x
    assert_bands_match(net.build(x), height, threads, guard, require=assume)


def test_only_images_that_overflow_the_cache_are_chained_for_one_thread():
    large = mobilenet("float32", 320)
    assert chains_of(large)
    assert not chains_of(large, replace(AVX2, cache_bytes=2**25))
    assert not chains_of(mobilenet("float32", 64))


def test_threads_chain_small_images_too():
    chains = chains_of(mobilenet("float32", 64), threads=2)
    assert chains and all(chain.pieces for chain in chains)


def test_line_buffers_take_less_memory_and_are_listed():
    program = lowlite.lower(mobilenet("float32", 320))
    banded, whole = (
        schedule_program(program, replace(AVX2, cache_bytes=size)) for size in (2**19, 2**25)
    )
    assert banded.scratch_bytes < whole.scratch_bytes / 2
    assert "for bands of" in format_schedule(banded) and "lines0" in format_schedule(banded)


def test_a_profile_counts_each_link_once(monkeypatch):
    model = mobilenet("float32", 32)
    inputs = random_inputs(model, np.random.default_rng(0))

    def work():
        monkeypatch.setattr(loader, "IN_MEMORY", MemoryCache())
        return [
            (x.sources, x.multiply_adds, x.seconds > 0) for x in profile(model, inputs, seconds=0)
        ]

    whole = work()
    chain_everything(monkeypatch, 1)
    assert chains_of(model)
    assert work() == whole
