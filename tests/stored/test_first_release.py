"""What users stored with lowlite 0.1.0 still opens. That release wrote the files in 0.1.0/.

Never write those files again with a later release.
"""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from detectors import rows_in_use, ssd_detector
from PIL import Image
from support import assert_close, litert, random_inputs

from lowlite.detection import attach

STORED = Path(__file__).with_name("0.1.0")
FLAGS = "--labels labels.csv --top 2 --mean 1,2,3 --std 100 --rate 8000 --exact"


def test_a_pickle_carries_on_from_its_state():
    """It is `programs.accumulator`, after one call with ones."""
    run = pickle.loads((STORED / "accumulator.pickle").read_bytes())
    assert run(np.ones((1, 3), np.float32)).tolist() == [3, 4, 5]


def test_a_stripped_detector_is_restored(rng):
    restored, whole = attach(STORED / "stripped.tflite"), ssd_detector()
    inputs = random_inputs(whole, rng)
    got, want = (rows_in_use(litert(model, inputs)[:4]) for model in (restored, whole))
    assert_close(got, want, relative=0)


@pytest.fixture
def resume(command):
    """Runs the folder on which 0.1.0 was interrupted after two of the three photos."""
    Path("photos").mkdir()
    for colour in "blue", "green", "red":
        Image.new("RGB", (8, 4), colour).save(photo := f"photos/{colour}.ppm")
        os.utime(photo, (10**9, 10**9))
    Path("labels.csv").write_text("00,red\n01,green\n02,blue\n")

    def call(model, output, flags=""):
        shutil.copy(STORED / f"{output}.partial", ".")
        return command("run", STORED / model, "photos", "-o", output, "--json", *flags.split())

    return call


def lines(path, first=0):
    return [json.loads(line) for line in Path(path).read_text().splitlines()[first:]]


@pytest.mark.parametrize(("output", "flags"), [("plain.jsonl", ""), ("flags.jsonl", FLAGS)])
def test_a_folder_run_resumes_with_all_its_results(resume, output, flags):
    assert resume("colours.tflite", output, flags).json["resumed"] == 2
    *kept, last = lines(output)
    assert kept == [record for _, record in lines(STORED / f"{output}.partial", 1)]
    assert (last["file"], last["outputs"][0]["top"][0]["index"]) == ("red.ppm", 0)


def test_a_flag_that_came_later_makes_it_another_job(resume):
    assert resume("colours.tflite", "plain.jsonl", "--resize crop").refuses("other flags")
    assert Path("plain.jsonl.partial").read_bytes() == (STORED / "plain.jsonl.partial").read_bytes()


def test_results_that_have_since_been_corrected_are_not_mixed_with_new_ones(command, resume):
    """0.1.0 stretched the photos for this model, where it now gets a letterbox."""
    outcome = resume("pose.tflite", "pose.jsonl")
    assert outcome.json["resumed"] == 0
    assert "earlier release" in outcome.err
    assert command("run", STORED / "pose.tflite", "photos", "-o", "fresh.jsonl").status == 0
    assert lines("pose.jsonl") == lines("fresh.jsonl")
