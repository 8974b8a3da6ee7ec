"""Models whose first axis is the length of a sound, and not a batch."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

import lowlite

FRAMES = np.float32([[0.5, 0, 0, 0], [0, 0.75, 0, 0], [0, 0.25, 0, 0.5]])


@pytest.fixture(params=[(-1,), (-1, 1)], autouse=True)
def model(request):
    """Takes each four samples for the logits of a frame, so it cannot run at its declared size."""
    b = lowlite.Builder()
    x = b.input((1,) * len(request.param), shape_signature=request.param)
    frames = b.op("RESHAPE", [x, [-1, 4]], b.tensor((1, 4), shape_signature=(-1, 4)))
    scores = b.op("SOFTMAX", [frames], b.tensor((1, 4), shape_signature=(-1, 4)))
    b.build(scores).save("model.tflite")
    soundfile.write("sound.wav", FRAMES.ravel(), 16_000)
    np.save("sound.npy", FRAMES.ravel())


def scores():
    return np.exp(FRAMES) / np.exp(FRAMES).sum(1, keepdims=True)


@pytest.mark.parametrize("name", ["sound.wav", "sound.npy"])
def test_the_model_gets_the_whole_waveform(command, name):
    outcome = command("run", "model.tflite", name, "-o", "out.npy")
    assert outcome.status == 0, outcome.err
    np.testing.assert_allclose(np.load("out.npy"), scores(), atol=1e-4)


def test_classes_are_ranked_by_their_mean_over_the_frames(command):
    Path("labels.txt").write_text("a\nb\nc\nd\n")
    outcome = command("run", "model.tflite", "sound.wav", "--labels", "labels.txt", "--json")
    best = outcome.json["outputs"][0]["top"][0]
    assert (best["label"], best["score"]) == ("b", pytest.approx(scores()[:, 1].mean(), abs=1e-4))
    assert "not used" not in outcome.err
