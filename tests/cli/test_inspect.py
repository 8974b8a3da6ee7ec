import pytest

import lowlite

NAME = "[red]in[/]\x1b]0;title\x07\n"


@pytest.fixture
def foreign():
    """A model that lowlite cannot run, with names that a terminal would act on."""
    b = lowlite.Builder()
    x = b.input((1, 4), name=NAME, shape_signature=(-1, 4))
    y = b.custom("vendor\x1b[2J", [b.op("NEG", [x], b.tensor((1, 4)))], b.tensor((1, 4)))
    b.signature("serve", {"x": x}, {"y": y})
    model = b.build(y)
    model.metadata["author"] = b"nobody"
    model.save("foreign.tflite")
    return "foreign.tflite"


def test_the_example_model(command, digits):
    report = command("inspect", digits, "--json").json
    assert report["inputs"] == [
        {
            "name": "image",
            "type": "int8",
            "shape": [1, 8, 8, 1],
            "shape_signature": [1, 8, 8, 1],
            "quantization": {"scales": [1 / 128], "zero_points": [0], "axis": 0},
        }
    ]
    assert report["operators"][0] == {"name": "CONV_2D", "count": 2, "supported": True}
    assert report["constants"][0] == {
        "type": "int8",
        "quantization": "per-channel",
        "sparse": False,
        "count": 3,
        "bytes": 16 * 9 + 32 * 9 * 16 + 10 * 512,
    }
    assert "scale 0.00390625, zero point -128" in command("inspect", digits).out


def test_a_model_that_lowlite_cannot_run(command, foreign):
    report = command("inspect", foreign, "--json").json
    assert [x["supported"] for x in report["operators"]] == [True, False]
    assert report["inputs"][0]["name"] == NAME
    assert report["metadata"] == [{"name": "author", "bytes": 6}]
    assert [x["name"] for x in report["signatures"][0]["outputs"]] == ["y"]


def test_names_stay_text(command, foreign):
    outcome = command("inspect", foreign)
    assert outcome.status == 0
    assert r"[red]in[/]\x1b]0;title\x07\n  float32[?, 4]" in outcome.out
    assert r"lowlite does not support CUSTOM:vendor\x1b[2J." in outcome.out
    assert "\x1b" not in outcome.out


@pytest.mark.parametrize("arguments", [["run"], ["bench"], ["inspect", "--ir"]])
def test_an_unsupported_operator_is_named_as_text(command, foreign, arguments):
    outcome = command(*arguments, foreign)
    assert outcome.refuses("vendor")
    assert "\x1b" not in outcome.err


def test_the_program_after_a_pass(command, digits):
    assert "convolution(" in command("inspect", digits, "--after", "simplify").out
    selected = command("inspect", digits, "--ir", "--after", "select", "--json").json["ir"]
    assert "tiled_product(" in selected
    assert "convolution(" not in selected
    assert "product" in command("inspect", digits, "--after", "schedule").out
    assert command("inspect", digits, "--after", "fusion").refuses("simplify, pruning, ")


def test_the_passes_need_fixed_sizes(command, tmp_path):
    b = lowlite.Builder()
    model = b.build(b.op("WHERE", [b.input((4,), "bool")], b.tensor((4, 1), "int64")))
    model.save(path := tmp_path / "where.tflite")
    assert command("inspect", path, "--after", "select").refuses("sizes that only a run reveals")


def test_ir(command, digits):
    program = str(lowlite.lower(digits))
    assert "convolution(" in program
    assert command("inspect", digits, "--ir").out == program + "\n"
    assert command("inspect", digits, "--ir", "--json").json["ir"] == program
