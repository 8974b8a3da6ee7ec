"""Fourier and Hadamard transforms, spectrograms and mel-frequency cepstra."""

import math

import numpy as np

from lowlite import ir
from lowlite.lowering.custom_options import integer_option
from lowlite.lowering.numerics import fourier
from lowlite.lowering.operation import Operand, Operation, lowers

_HADAMARD_BLOCK = 64
_MEL_FLOOR = 1e-12
_LARGEST_FILTERBANK = 2**12


def _check_signal(x: Operand, is_shaped: bool, expected: str) -> None:
    fits = x.dtype == np.float32 and is_shaped
    ir.require(fits, f"the input must be float32 {expected}, not {x.value.type}")


def _check_length(name: str, length: int) -> None:
    fits = 0 < length <= fourier.LONGEST and length.bit_count() == 1
    ir.require(fits, f"{name} must be a power of two up to {fourier.LONGEST}, not {length}")


def _fit(x: ir.Value, axis: int, length: int) -> ir.Value:
    """`x`, cut or filled with zeros to `length` along `axis`."""
    x = ir.slice_axis(x, axis, 0, kept := ir.smaller(x.shape[axis], length))
    return ir.pad(x, ir.with_entry([(0, 0)] * x.rank, axis % x.rank, (0, length - kept)))


def _multiply(x: ir.Value, matrix: ir.Value) -> ir.Value:
    """matrix @ v for each vector v along the last axis."""
    rows = ir.reshape(x, (ir.product(x.shape[:-1]), x.shape[-1]))
    return ir.reshape(ir.contract(rows, matrix, dtype=x.dtype), (*x.shape[:-1], matrix.shape[0]))


@lowers("RFFT2D")
def rfft2d(op: Operation, x: Operand, fft_length: Operand) -> ir.Value:
    _check_signal(x, x.rank >= 2, "with at least two axes")
    fits = fft_length.shape == (2,) and ir.is_integer(fft_length.dtype)
    ir.require(fits, f"fft_length must be two integers, not {fft_length.value.type}")
    height, width = op.known(fft_length).tolist()
    for length in (height, width):
        _check_length("fft_length", length)

    def transform(signal: ir.Value) -> ir.Value:
        z = fourier.real_transform(signal)  # [..., row, part, bin]
        if height == 1:
            return ir.bitcast(ir.move_axis(z, -2, -1), np.complex64)
        z = fourier.transform(ir.move_axis(ir.move_axis(z, -1, -3), -2, -1), height)
        return ir.bitcast(ir.move_axis(z, -1, -3), np.complex64)

    return ir.composite("rfft2d", transform, _fit(_fit(x.value, -2, height), -1, width))


@lowers("CUSTOM:AudioSpectrogram")
def audio_spectrogram(op: Operation, audio: Operand) -> ir.Value:
    _check_signal(audio, audio.rank == 2, "[samples, channels]")
    window = integer_option(op.operator, "window_size", 2)
    stride = integer_option(op.operator, "stride", 1)
    is_squared = integer_option(op.operator, "magnitude_squared", default=0)
    length = 1 << (window - 1).bit_length()
    _check_length("the window, rounded up,", length)
    samples, channels = audio.shape
    count = ir.larger((samples - window) // stride + 1, 0)
    if count == 0:
        return ir.full((channels, 0, length // 2 + 1), 0, np.float32)

    times = ir.iota((count, 1)) * stride + ir.iota((window,))
    frames = ir.gather(ir.transpose(audio.value, (1, 0)), times, axis=1)
    hann = 0.5 - 0.5 * np.cos(2 * np.pi / window * np.arange(window))
    z = fourier.real_transform(_fit(frames * hann, -1, length))
    power = ir.reduce(z * z, "add", [-2])
    return power if is_squared else ir.sqrt(power)


def _mel_filterbank(rate: ir.Value, bins: int, bands: int, lower: int, upper: int) -> ir.Value:
    """[band, bin]: triangles that are evenly spaced in mel, each reaching its neighbours' peaks."""
    spacing = ir.convert(rate, np.float64) * 0.5 / (bins - 1)
    index = ir.iota([bins], dtype=np.float64)
    low, high = math.log1p(lower / 700), math.log1p(upper / 700)
    position = (ir.log(1 + index * spacing / 700) - low) * ((bands + 1) / (high - low))
    weights = ir.maximum(1 - abs(position - np.arange(1, bands + 1)[:, None]), 0)
    is_used = index >= ir.floor(1.5 + lower / spacing)
    return ir.convert(ir.select(is_used, weights, 0), np.float32)


@lowers("CUSTOM:Mfcc")
def mfcc(op: Operation, spectrogram: Operand, sample_rate: Operand) -> ir.Value:
    is_shaped = spectrogram.rank == 3 and spectrogram.shape[2] >= 2
    _check_signal(spectrogram, is_shaped, "[channels, frames, two or more bins]")
    fits = sample_rate.value.size == 1 and ir.is_integer(sample_rate.dtype)
    ir.require(fits, f"the sample rate must be one integer, not {sample_rate.value.type}")
    lower = integer_option(op.operator, "lower_frequency_limit", default=0)
    upper = integer_option(op.operator, "upper_frequency_limit", lower + 1)
    count = integer_option(op.operator, "dct_coefficient_count", 1)
    bands = integer_option(op.operator, "filterbank_channel_count", count)
    ir.require(bands <= _LARGEST_FILTERBANK, f"{bands} bands are more than {_LARGEST_FILTERBANK}")

    rate, bins = ir.reshape(sample_rate.value, ()), spectrogram.shape[2]
    rate = ir.checked(rate, rate > 0, "the sample rate must be positive")
    filterbank = _mel_filterbank(rate, bins, bands, lower, upper)
    energies = ir.log(ir.clamp(_multiply(ir.sqrt(spectrogram.value), filterbank), _MEL_FLOOR))
    angles = np.pi / bands * np.outer(np.arange(count), np.arange(bands) + 0.5)
    cepstrum = _multiply(energies, ir.constant(math.sqrt(2 / bands) * np.cos(angles), np.float32))
    # LiteRT gives zeros when the upper limit lies past the last bin.
    is_covered = ir.convert(rate, np.float64) * bins > 2 * upper * (bins - 1)
    return ir.select(is_covered, cepstrum, 0)


def _hadamard(x: ir.Value) -> ir.Value:
    """The orthonormal transform of the last axis: a Kronecker product of smaller ones."""
    size = x.shape[-1]
    if size > _HADAMARD_BLOCK:
        blocks = _hadamard(ir.reshape(x, (*x.shape[:-1], size // _HADAMARD_BLOCK, _HADAMARD_BLOCK)))
        return ir.reshape(ir.move_axis(_hadamard(ir.move_axis(blocks, -1, -2)), -1, -2), x.shape)
    signs = np.ones((1, 1))
    while len(signs) < size:
        signs = np.block([[signs, signs], [signs, -signs]])
    return _multiply(x, ir.constant(signs / math.sqrt(size), np.float32))


@lowers("CUSTOM:aeq.hadamard_rotation")
def hadamard_rotation(op: Operation, x: Operand) -> ir.Value:
    size = integer_option(op.operator, "hadamard_size", 1)
    _check_length("option hadamard_size", size)
    is_shaped = x.rank >= 1 and x.shape[-1] % size == 0
    _check_signal(x, is_shaped, f"with a last axis that is a multiple of {size}")
    return ir.reshape(_hadamard(ir.reshape(x.value, (x.value.size // size, size))), x.shape)
