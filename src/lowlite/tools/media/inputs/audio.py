"""From a sound file to a model's input, a block at a time, so that any length fits in memory."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile
import soxr

from lowlite.errors import InputError
from lowlite.model import Tensor
from lowlite.tools import tensors
from lowlite.tools.notes import note
from lowlite.tools.reporting import counted

_BLOCK = 2**18  # samples over all channels, before or after resampling
_MOST_STRETCH = 1000  # The resampler's own buffers grow with the ratio of the rates.


class Sound:
    """A file as windows of an input's length, at the model's rate and with its channels."""

    def __init__(self, path: Path, tensor: Tensor, rate: int, channels: int = 1) -> None:
        if not (layout := _SoundLayout.of(tensor, channels)):
            stated = f" and its metadata gives it {channels} channels" if channels > 1 else ""
            raise InputError(
                f"{path} is a waveform, but {tensors.describe_input(tensor)}{stated}. "
                "If the model takes features such as a spectrogram, compute them and pass them "
                "as .npy."
            )
        self._path, self._tensor, self._layout = path, tensor, layout
        self._rate, self._channels = rate, channels
        self._frames = frames = self._survey()
        self._length = length = layout.length or frames
        if frames < length:
            note(
                f"The model takes {length} samples ({length / rate:.3g} s) and {path} has "
                f"{frames} ({frames / rate:.3g} s), so it is padded with silence.",
            )
        self.ends = np.minimum(np.arange(length, frames + length, length), frames) / rate
        self._position, self._rest = 0, self._windows()

    def window(self, index: int) -> np.ndarray:
        """Windows that are asked for in order take one pass through the file."""
        if index < self._position:
            self._position, self._rest = 0, self._windows()
        samples = next(islice(self._rest, index - self._position, None))
        self._position = index + 1
        if self._tensor.dtype == np.int16 and not tensors.is_quantized(self._tensor):
            samples = samples * 2**15
        return tensors.stored_values(self._layout.arrange(samples), self._tensor)

    def _survey(self) -> int:
        """Check the whole file, and count its frames at the model's rate. Headers can be wrong."""
        path, frames = self._path, 0
        with _opened(path) as file:
            own_rate = file.samplerate
            if self._channels > 1 and file.channels not in (1, self._channels):
                raise InputError(
                    f"{path} has {counted(file.channels, 'channel')}, but the model takes "
                    f"{self._channels}. Save it with {self._channels}, or as mono."
                )
            if max(own_rate, self._rate) > _MOST_STRETCH * min(own_rate, self._rate):
                raise InputError(
                    f"{path} is at {own_rate} Hz, too far from {self._rate} Hz to resample. "
                    "Check the file's sample rate and --rate."
                )
            for block in _blocks(file, _BLOCK // file.channels):
                # Editors let floats overshoot a little, but some programs store integer levels.
                if not (peak := abs(block).max()) <= 16:
                    raise InputError(f"The samples in {path} reach {peak:g}. Scale them to -1..1.")
                frames += len(block)
        if not frames:
            raise InputError(f"{path} holds no samples.")
        if own_rate != self._rate:
            note(f"{path} is resampled from {own_rate} Hz to {self._rate} Hz.")
        return max(round(frames * self._rate / own_rate), 1)

    def _resampled(self) -> Iterator[np.ndarray]:
        """Blocks of frames, with one channel or with the model's."""
        with _opened(self._path) as file:
            kept, stretch = min(self._channels, file.channels), self._rate / file.samplerate
            size = math.ceil(_BLOCK / file.channels / max(stretch, 1))
            blocks = (x if kept > 1 else x.mean(1, keepdims=True) for x in _blocks(file, size))
            if file.samplerate == self._rate:
                yield from blocks
                return
            stream = soxr.ResampleStream(file.samplerate, self._rate, kept, np.float64)
            yield from map(stream.resample_chunk, blocks)
            yield stream.resample_chunk(np.zeros((0, kept)), last=True)

    def _windows(self) -> Iterator[np.ndarray]:
        blocks, block = self._resampled(), np.zeros((0, 1))
        for start in range(0, self._frames, self._length):
            window, filled = np.zeros((self._length, self._channels)), 0
            while room := min(self._length, self._frames - start) - filled:
                if not len(block):
                    # The resampler may round the length down, which leaves a frame of silence.
                    block = next(blocks, np.zeros((1, 1)))
                part, block = block[:room], block[room:]
                window[filled : filled + len(part)] = part
                filled += len(part)
            yield window


@dataclass(frozen=True)
class _SoundLayout:
    shape: tuple[int, ...]  # with -1 on the time axis
    length: int | None  # in frames, unless the model leaves it open
    is_planar: bool  # one channel after the other, rather than interleaved

    @classmethod
    def of(cls, tensor: Tensor, channels: int) -> "_SoundLayout | None":
        """Channels have an axis of their own, or are interleaved along the time axis."""
        shape = tensor.shape
        is_real = tensor.dtype.kind == "f" or tensors.is_quantized(tensor)
        if not (is_real or tensor.dtype == np.int16) or not all(shape):
            return None
        long = [axis for axis, size in enumerate(shape) if size != 1]
        open_ended = [axis for axis in range(len(shape)) if tensors.is_placeholder(tensor, axis)]
        own_axes = [axis for axis in long if shape[axis] == channels][-1:]
        times = [axis for axis in long if axis not in own_axes] or open_ended[-1:]
        if len(times) != 1:
            return None
        [time] = times
        length, odd = divmod(shape[time], 1 if own_axes else channels)
        if odd and time not in open_ended:
            return None
        return cls(
            (*shape[:time], -1, *shape[time + 1 :]),
            None if time in open_ended else length,
            any(axis < time for axis in own_axes),
        )

    def arrange(self, frames: np.ndarray) -> np.ndarray:
        return (frames.T if self.is_planar else frames).reshape(self.shape)


class _Forwards(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Otherwise soundfile seeks after each read, which puts clicks into an MP3."""
        return False


@contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    try:
        with _Forwards(path) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise InputError(f"Cannot read the sound in {path}: {error.error_string}") from None


def _blocks(file: soundfile.SoundFile, frames: int) -> Iterator[np.ndarray]:
    while len(block := file.read(frames, always_2d=True)):
        yield block
