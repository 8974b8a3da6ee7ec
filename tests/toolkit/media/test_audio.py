import tracemalloc
import wave
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from numpy.testing import assert_allclose, assert_array_equal

from lowlite.errors import InputError
from lowlite.tools.media.inputs import audio
from lowlite.tools.media.inputs.audio import Sound
from lowlite.tools.media.inputs.feeds import is_image

PATH = Path("sound.wav")


def tone(rate=16_000, pitch=440):
    return 0.4 * np.sin(2 * np.pi * pitch * np.arange(rate // 10) / rate)


def windows(tensor, channels=1, path=PATH):
    sound = Sound(path, tensor, 16_000, channels)
    return np.stack([sound.window(index) for index in range(len(sound.ends))])


def read(samples, tensor, rate=16_000, subtype="FLOAT", channels=1, **options):
    soundfile.write(PATH, samples, rate, subtype, **options)
    [window] = windows(tensor, channels)
    return window


@pytest.mark.parametrize("container", ["WAV", "WAVEX"])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_sample_formats(tensor, caplog, subtype, container):
    got = read(tone(), tensor((1, 1600, 1)), subtype=subtype, format=container)
    assert (got.shape, got.dtype) == ((1, 1600, 1), np.float32)
    assert_allclose(got.reshape(-1), tone(), atol=2**-7 if subtype == "PCM_U8" else 2**-15)
    assert not caplog.text


def test_integer_inputs(tensor):
    levels = np.int16([-32768, -256, 0, 512, 32767])
    with wave.open(str(PATH), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(levels.tobytes())
    assert_array_equal(windows(tensor((5,), "int16")), [levels])
    quantized = tensor((5,), "int8", scale=1 / 128)
    assert_array_equal(windows(quantized), [[-128, -1, 0, 2, 127]])


def test_stereo_is_mixed(tensor):
    assert_allclose(read(np.outer(tone(), [1.5, 0.5]), tensor((1600,))), tone(), atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 3200), (1, 1600, 2), (1, 2, 1600)])
def test_a_stereo_model_gets_both_channels(tensor, shape):
    both = np.stack([tone(), tone(pitch=300)], axis=1)
    for given, frames in (both, both), (tone(), both[:, [0, 0]]):
        want = frames.T[None] if shape[1] == 2 else frames.reshape(shape)
        assert_allclose(read(given, tensor(shape), channels=2), want, atol=1e-6)
    with pytest.raises(InputError, match="3 channels, but the model takes 2"):
        read(np.zeros((9, 3)), tensor(shape), channels=2)


@pytest.mark.parametrize(("shape", "want"), [((1, 1), (1, 3200)), ((1, 1, 2), (1, 1600, 2))])
def test_a_stereo_model_may_leave_its_length_open(tensor, shape, want):
    open_ended = tensor(shape, shape_signature=(-1, -1, *shape[2:]))
    assert read(tone(), open_ended, channels=2).shape == want


@pytest.mark.parametrize("kind", sorted({*soundfile.available_formats()} - {"RAW"}))
def test_every_format_is_read_in_blocks_as_it_is_read_whole(tensor, monkeypatch, kind):
    monkeypatch.setattr(audio, "_BLOCK", 500)
    soundfile.write(path := Path(f"sound.{kind}"), np.tile(tone(), 5), 16_000)
    whole, rate = soundfile.read(path)
    sound = Sound(path, tensor((len(whole),)), rate)
    assert_allclose(sound.window(0), whole, atol=1e-6)
    assert not is_image(path)


@pytest.mark.parametrize("rate", [17, 7_999, 16_001, 44_101, 768_000])
def test_blocks_and_windows_leave_no_seams(tensor, monkeypatch, rate):
    monkeypatch.setattr(audio, "_BLOCK", 5000)
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, (rate // 3 + 1, 3))
    soundfile.write(PATH, samples, rate, "DOUBLE")
    want, got = soxr.resample(samples.mean(1), rate, 16_000), windows(tensor((999,)))
    assert_allclose(got.ravel(), np.pad(want, (0, -len(want) % 999)), atol=1e-6)
    sound = Sound(PATH, tensor((999,)), 16_000)
    assert_array_equal([sound.window(i) for i in (3, 1, 1, 4)], got[[3, 1, 1, 4]])


@pytest.mark.parametrize(
    ("rate", "channels", "frames"), [(100, 1, 50_001), (44_100, 200, 20_001), (8_000, 1, 2**22 + 1)]
)
def test_memory_does_not_grow_with_the_sound(tensor, rate, channels, frames):
    soundfile.write(PATH, np.ones((frames, channels), np.int16), rate)
    tracemalloc.start()
    sound = Sound(PATH, tensor((16_000,)), 16_000)
    for index in range(len(sound.ends)):
        sound.window(index)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sound.ends[-1] == pytest.approx(frames / rate, abs=1e-4)
    assert peak < 16e6  # Whole, each of these takes 32 MB or more.


def test_one_sample_is_enough(tensor):
    assert read(np.zeros(1), tensor((4,)), 96_000).tolist() == [0] * 4


@pytest.mark.parametrize("rate", [8_000, 44_100, 48_000])
def test_other_rates_are_resampled_without_aliases(tensor, caplog, rate):
    too_high = tone(rate, 12_000) if rate > 24_000 else 0
    got = read(tone(rate) + too_high, tensor((1600,)), rate)
    inside = slice(200, -200)  # The filter rings where the tone starts and stops.
    assert_allclose(got[inside], tone()[inside], atol=1e-5)
    assert f"from {rate} Hz to 16000 Hz" in caplog.text


def test_a_short_sound_is_padded_unless_any_length_will_do(tensor, caplog):
    assert_allclose(read(tone(), tensor((2000,))), np.pad(tone(), (0, 400)), atol=1e-6)
    assert "padded with silence" in caplog.text
    assert read(tone(), tensor((1, 1), shape_signature=(-1, -1))).shape == (1, 1600)


def test_refusals(tensor):
    with pytest.raises(InputError, match="spectrogram"):
        read(tone(), tensor((1, 49, 10, 1)))
    with pytest.raises(InputError, match="gives it 3 channels"):
        read(tone(), tensor((1600,)), channels=3)
    for rate in 1, 2**31 - 1:
        with pytest.raises(InputError, match="too far"):
            read(tone(), tensor((1600,)), rate, "PCM_U8")
    with pytest.raises(InputError, match="no samples"):
        read(np.zeros(0), tensor((1600,)))
    with pytest.raises(InputError, match="Scale them"):
        read(tone() * 2**15, tensor((1600,)))
    PATH.write_bytes(b"RIFF")
    with pytest.raises(InputError, match=r"Cannot read the sound in sound\.wav"):
        windows(tensor((1600,)))
