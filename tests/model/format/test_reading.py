import copy
import pickle

import numpy as np
import pytest
from model import samples
from model.oracle import make

import lowlite
from lowlite.errors import InputError, ModelError, UnsupportedError
from lowlite.model import content_of, load

CONTENT = samples.to_file(samples.everything())


@pytest.fixture
def model():
    return load(CONTENT)


@pytest.fixture
def tensors(model):
    return {tensor.name: tensor for tensor in model.graphs[0].tensors}


def test_model(model, tensors):
    assert model.description == "Everything, même ça"
    assert model.metadata == {"min_runtime_version": b"2.14.0"}
    assert dict(model.files) == samples.FILES
    (signature,) = model.signatures
    assert (signature.key, signature.graph) == ("serve", 0)
    assert (signature.inputs, signature.outputs) == ({"in": tensors["x"]}, {"out": tensors["y"]})


def test_tensors(tensors):
    x = tensors["x"]
    assert (x.shape, x.shape_signature, x.type, x.dtype) == ((1, 4), (-1, 4), "FLOAT32", np.float32)
    assert (x.is_constant, x.data, x.quantization) == (False, None, None)
    assert tensors["state"].is_variable
    assert tensors["list"].dtype == object


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("weights", [1, 2, 3, 4]),
        ("sparse", [[0, 0, 1, 2], [3, 4, 0, 0]]),
        ("blocks", [[1, 2, -8, -1], [3, 0, 4, 0]]),
        ("appended", [[5, 6], [7, 8]]),
        ("strings", [b"a\0", b"b"]),
        ("empty", []),
    ],
)
def test_constants(tensors, name, values):
    data = tensors[name].data
    assert data.tolist() == values
    assert data.dtype == tensors[name].dtype
    assert not data.flags.writeable


def test_weights_are_not_copied(tensors):
    assert np.shares_memory(tensors["weights"].data, np.frombuffer(CONTENT, np.uint8))


def test_external_weights_load_but_say_why_they_have_no_data(tensors):
    assert tensors["external"].is_constant
    with pytest.raises(UnsupportedError, match="'external' keeps its data in another file"):
        _ = tensors["external"].data


def test_quantization(tensors):
    per_axis, blocks = tensors["per axis"].quantization, tensors["blocks"].quantization
    np.testing.assert_array_equal(per_axis.scale, np.float32([0.5, 0.25]), strict=True)
    np.testing.assert_array_equal(per_axis.zero_point, np.int64([0, 1]), strict=True)
    assert (per_axis.block_size, per_axis.block_scales) == (0, None)
    assert (blocks.block_size, blocks.block_zero_points) == (2, None)
    assert blocks.block_scales is tensors["appended"]
    assert tensors["axes"].quantization.axes == (0, 1)
    assert tensors["vendor"].quantization.custom == b"\1\2"


def test_operators(model, tensors):
    add, composite, large, custom, unknown = model.graphs[0].operators
    assert (add.op, add.version, add.has_options) == ("ADD", 2, True)
    assert add.options == {"fused_activation_function": "RELU6", "pot_scale_int16": True}
    assert (composite.attributes, composite.subgraphs) == ({"factor": 2}, [1])
    assert (large.custom_code, large.attributes) == ("Mine", {"large": True})
    assert (large.inputs[1], large.intermediates) == (None, [tensors["vendor"]])
    assert custom.attributes == {"sizes": [1, 2], "rate": 0.5}
    assert (unknown.op, unknown.options, unknown.attributes) == ("UNKNOWN_999", {}, {})


@pytest.mark.parametrize("table", [None, make("MulOptions", fusedActivationFunction=1)])
def test_an_absent_or_foreign_table_reads_as_defaults(table):
    source = samples.everything()
    source.subgraphs[0].operators[0] = samples.node(0, [0, 1], [2], table)
    add = load(samples.to_file(source)).graphs[0].operators[0]
    assert add.options == {"fused_activation_function": "NONE", "pot_scale_int16": True}
    assert not add.has_options


def test_an_empty_buffer_does_not_make_a_constant():
    source = samples.everything()
    source.buffers.append(samples.buffer(b""))
    source.subgraphs[0].tensors[2].buffer = len(source.buffers) - 1
    assert not load(samples.to_file(source)).graphs[0].tensors[2].is_constant


def test_sources(model, tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(CONTENT)
    for source in (path, str(path), bytearray(CONTENT), memoryview(CONTENT)):
        assert content_of(source) == CONTENT
        assert load(source).to_bytes() == content_of(model)
    assert load(model) is model


def test_a_mutable_source_cannot_change_the_model():
    source = bytearray(CONTENT)
    model = load(source)
    source[:] = bytes(len(source))
    assert model.graphs[0].tensors[1].data.tolist() == [1, 2, 3, 4]


def test_a_model_can_be_copied_and_pickled(model):
    assert copy.deepcopy(model).to_bytes() == model.to_bytes()
    assert pickle.loads(pickle.dumps(model)).to_bytes() == model.to_bytes()


def test_sources_that_cannot_be_read(tmp_path):
    with pytest.raises(InputError, match=r"Cannot open .*absent\.tflite"):
        load(tmp_path / "absent.tflite")
    with pytest.raises(InputError, match="not a file"):
        load(tmp_path)
    with pytest.raises(InputError, match="not NoneType"):
        load(None)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (b"", "is empty"),
        (b"just some text", "lacks the TFL3 identifier"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"PK\x03\x04 and so on", "it is a zip"),
        (b"<!DOCTYPE html>", "web page"),
    ],
)
def test_files_that_are_not_models(tmp_path, content, advice):
    (tmp_path / "other.tflite").write_bytes(content)
    with pytest.raises(
        ModelError, match=rf"other\.tflite is not a TensorFlow Lite model.*{advice}"
    ):
        load(tmp_path / "other.tflite")


def test_a_path_cannot_hold_a_nul_byte():
    b = lowlite.Builder()
    model = b.build(b.op("NEG", [b.input((1,))], b.tensor((1,))))
    for use in load, model.save, lambda path: lowlite.compile(model, compiled=path):
        with pytest.raises(InputError, match="NUL byte"):
            use("a\0b")
