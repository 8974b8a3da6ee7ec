"""Fourier and Hadamard transforms, spectrograms and cepstra against LiteRT and NumPy."""

import numpy as np
import pytest
import support
from hypothesis import given, settings
from hypothesis import strategies as st

import lowlite
from lowlite import ir
from lowlite.errors import ExecutionError, ModelError

MFCC = {
    "lower_frequency_limit": 20,
    "upper_frequency_limit": 4000,
    "filterbank_channel_count": 40,
    "dct_coefficient_count": 13,
}


def rfft2d(shape, lengths):
    b = lowlite.Builder()
    return b.build(b.op("RFFT2D", [b.input(shape), lengths], b.tensor(shape, "complex64")))


def custom(code, shape, **options):
    b = lowlite.Builder()
    rate = [b.input([1], "int32")] if code == "Mfcc" else []
    return b.build(b.custom(code, [b.input(shape), *rate], b.tensor(shape), options))


@pytest.mark.parametrize(
    ("shape", "lengths"),
    [((4, 4), (4, 4)), ((2, 3, 5, 11), (8, 8)), ((3, 1, 400), (1, 512)), ((130, 9), (128, 16))],
)
def test_rfft2d(shape, lengths):
    support.assert_matches_litert(rfft2d(shape, lengths), relative=2e-6)


@settings(max_examples=8)
@given(row_bits=st.integers(0, 3), column_bits=st.integers(0, 13))
def test_rfft2d_of_any_length(row_bits, column_bits):
    lengths = (2**row_bits, 2**column_bits)
    x = np.random.default_rng(0).normal(size=(2, *lengths)).astype(np.float32)
    want = np.fft.rfft2(x.astype(np.float64)).astype(np.complex64)
    support.assert_gives(rfft2d(x.shape, lengths), [x], [want], relative=2e-6)


@pytest.mark.parametrize("length", [128, 1024, 2048])
def test_rfft2d_of_any_number_of_frames(length, builds, rng):
    b = lowlite.Builder()
    x = b.input((1, 1, length), shape_signature=(-1, 1, length))
    y = b.tensor((1, 1, length // 2 + 1), "complex64", shape_signature=(-1, 1, length // 2 + 1))
    it = lowlite.Interpreter(b.build(b.op("RFFT2D", [x, (1, length)], y)))
    for frames in (1, 7, 2, 5, 3, 6):
        x = rng.normal(size=(frames, 1, length)).astype(np.float32)
        want = np.fft.rfft2(x.astype(np.float64)).astype(np.complex64)
        support.assert_close(support.invoke(it, [x]), [want], relative=2e-6)
    assert len(builds) <= 3


def test_a_long_transform_takes_little_more_than_linear_work():
    length = 2**16
    [composite] = lowlite.lower(rfft2d((1, length), (1, length))).outputs
    products = [node for node in composite.node.regions[0].nodes if node.primitive == "contract"]
    work = sum(node.result.size * node.operands[0].shape[-1] for node in products)
    assert length < work < 16 * length * 16


@pytest.mark.parametrize("lengths", [(4, 6), (0, 4), (4, -8), (4, 2**30), (4,)])
def test_wrong_lengths_are_refused(lengths):
    with pytest.raises(ModelError, match="fft_length must be"):
        lowlite.lower(rfft2d((4, 4), lengths))


@pytest.mark.parametrize(
    ("shape", "window", "stride", "is_squared"),
    [((63, 2), 16, 4, True), ((81, 3), 25, 30, False), ((4000, 1), 480, 160, True)],
)
def test_spectrogram(shape, window, stride, is_squared):
    options = {"window_size": window, "stride": stride, "magnitude_squared": is_squared}
    support.assert_matches_litert(custom("AudioSpectrogram", shape, **options), relative=1e-5)


def test_audio_shorter_than_the_window_has_no_frames():
    model = custom("AudioSpectrogram", (10, 2), window_size=30, stride=4)
    assert lowlite.lower(model).outputs[0].type == ir.Type(np.dtype("float32"), (2, 0, 17))


@pytest.mark.parametrize("rate", [8000, 16000, 44100, 6000])
def test_mfcc(rate):
    """At 44100 some bands hold no bin, and at 6000 the upper limit is past the last one."""
    power = np.random.default_rng(0).uniform(0, 3, (2, 5, 257)).astype(np.float32) ** 4
    power[0, 0] = 0
    model, inputs = custom("Mfcc", power.shape, **MFCC), [np.int32([rate]), power]
    support.assert_matches_litert(model, inputs, allow_constant=rate == 6000, relative=1e-5)


def test_mfcc_refuses_what_makes_no_filterbank():
    with pytest.raises(ModelError, match="filterbank_channel_count must be from 13"):
        lowlite.lower(custom("Mfcc", (1, 1, 9), **MFCC | {"filterbank_channel_count": 5}))
    inputs = [np.int32([0]), np.ones((1, 1, 9), np.float32)]
    with pytest.raises(ExecutionError, match="sample rate must be positive"):
        support.results_of(custom("Mfcc", (1, 1, 9), **MFCC), inputs)


@pytest.mark.parametrize(("shape", "size"), [((3, 32), 8), ((2, 3, 512), 256), ((1, 8192), 8192)])
def test_hadamard_rotation(shape, size):
    options = {"hadamard_size": size, "random_binary_vector": [1, -1] * 4}
    model = custom("aeq.hadamard_rotation", shape, **options)
    support.assert_matches_litert(model, kernels="builtin", relative=1e-5)


@pytest.mark.parametrize(("size", "message"), [(12, "power of two"), (16, "multiple of 16")])
def test_a_hadamard_size_must_fit(size, message):
    with pytest.raises(ModelError, match=message):
        lowlite.lower(custom("aeq.hadamard_rotation", (2, 24), hadamard_size=size))
