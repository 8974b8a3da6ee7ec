"""What the commands say when they do less than the user may think."""

from pathlib import Path

import pytest

import lowlite


def rectifier(b, signature, name):
    x = b.input((1, 1, 3), shape_signature=signature, name=name)
    return x, b.op("RELU", [x], b.tensor((1, 1, 3)))


@pytest.mark.parametrize("flags", ["bench", "diff", "export --to object --cpu x86-64 -o out"])
@pytest.mark.parametrize("length", [-1, 1])
def test_an_open_size_that_is_taken_as_one(command, flags, length):
    b = lowlite.Builder()
    b.build(rectifier(b, (-1, length, 3), "x")[1]).save("model.tflite")
    outcome = command(*flags.split(), "model.tflite")
    assert outcome.status == 0
    assert ("[?, ?, 3], so [1, 1, 3] is used" in outcome.err) == (length < 0)


def test_signatures_that_an_export_leaves_out(command):
    b = lowlite.Builder()
    for builder, key in (second := b.subgraph(), "decode"), (b, "encode"):
        x, y = rectifier(builder, None, key)
        builder.signature(key, {"x": x}, {"y": y})
        if builder is second:
            second.finish(y)
    b.build(y).save("model.tflite")
    flags = "export", "model.tflite", "--to", "onnx", "-o", "out.onnx", "--json"
    [note] = command(*flags).json["notes"]
    assert "For 'decode', use --signature" in note
    assert not command(*flags, "--signature", "encode").json["notes"]


def test_an_input_in_the_place_of_the_other_model(command, digits):
    assert command("diff", digits, digits.with_name("digit.png")).refuses("write --input")


def test_several_photos_point_to_a_folder(command, digits):
    assert command("run", digits, *[digits.with_name("digit.png")] * 2).refuses("their folder")


def test_a_flag_that_suits_no_file_ends_the_job(command, digits):
    Path("photos").mkdir()
    for name in "ab":
        Path("photos", f"{name}.png").write_bytes(digits.with_name("digit.png").read_bytes())
    assert command("run", digits, "photos", "--mean", "127,5").refuses("--mean has 2 numbers")
