import io
import os
import re
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model import samples
from model.oracle import make, meaning, pack, plain, run, unpack

from lowlite.errors import InputError, ModelError
from lowlite.model import Builder, Tensor, load
from lowlite.model.format import schema, writer
from lowlite.model.format.decoder import Decoder

CONTENT = samples.to_file(samples.everything())
REAL_MODELS = sorted((Path(__file__).parents[4] / "shared/models").glob("*.tflite"))


def offset_model():
    b = Builder()
    return b.build(b.op("ADD", [b.input([3]), [1.0, 2.0, 3.0]], b.tensor([3])))


def test_nothing_is_lost():
    written = load(CONTENT).to_bytes()
    assert meaning(written) == meaning(CONTENT)
    assert load(written).to_bytes() == written


@pytest.mark.parametrize("path", REAL_MODELS[::5], ids=lambda path: path.stem)
def test_nothing_is_lost_from_real_models(path):
    model = load(path)
    written = model.to_bytes()
    assert meaning(written) == meaning(path.read_bytes())
    assert load(written).files == model.files


def values_of(field):
    if field.type == "string":
        return st.text(max_size=4)
    if field.type == "uint8":
        return st.binary(max_size=4)
    if field.enum:
        element = st.sampled_from(schema.ENUMS[field.enum])
    elif field.type == "bool":
        element = st.booleans()
    elif field.type == "float32":
        element = st.floats(width=32, allow_nan=False)
    else:
        element = st.integers(np.iinfo(field.type).min, np.iinfo(field.type).max)
    return st.lists(element, max_size=3).map(tuple) if field.vector else element


@pytest.mark.parametrize("op", [op for op in schema.OPERATORS if schema.option_fields(op)])
@settings(derandomize=True, database=None, deadline=None, max_examples=4)
@given(data=st.data())
def test_any_options_survive_a_trip_through_the_bindings(op, data):
    fields = schema.option_fields(op)
    options = {name: data.draw(values_of(field)) for name, field in fields.items()}
    for name in filter(re.compile("subgraph|computations").search, fields):
        options[name] = (1, 1) if fields[name].vector else 1
    b = Builder()
    b.subgraph().finish()
    model = b.build()
    b.op(op, [], [])
    model.graphs[0].operators[0].options = options
    (node,) = load(pack(unpack(model.to_bytes()))).graphs[0].operators
    assert (node.op, node.options) == (op, options)


def test_every_operator_is_written_with_both_codes():
    b = Builder()
    model = b.build()
    for op in schema.OPERATORS:
        b.op(op, [], [])
    codes = unpack(model.to_bytes()).operatorCodes
    assert [code.builtinCode for code in codes] == list(range(len(schema.OPERATORS)))
    assert all(code.deprecatedBuiltinCode == min(code.builtinCode, 127) for code in codes)


def test_a_foreign_table_is_kept_until_the_options_change():
    source = samples.everything()
    source.subgraphs[0].operators[0] = samples.node(0, [0, 1], [2], make("MulOptions"))
    content = samples.to_file(source)
    model = load(content)
    assert meaning(model.to_bytes()) == meaning(content)
    model.graphs[0].operators[0].options["fused_activation_function"] = "RELU"
    written = unpack(model.to_bytes()).subgraphs[0].operators[0].builtinOptions
    assert plain(written) == plain(make("AddOptions", fusedActivationFunction=1))


def test_zip_offsets_count_from_the_start_of_the_new_file():
    model = load(CONTENT)
    model.description *= 50
    written = model.to_bytes()
    (directory,) = struct.unpack_from("<I", written, len(written) - 6)
    (entry,) = struct.unpack_from("<I", written, directory + 42)
    assert (written[directory : directory + 4], written[entry : entry + 4]) == (
        b"PK\1\2",
        b"PK\3\4",
    )
    archive = zipfile.ZipFile(io.BytesIO(written))
    assert {name: archive.read(name) for name in archive.namelist()} == samples.FILES


def test_a_zip_inside_a_constant_is_not_an_attachment():
    b = Builder()
    model = b.build(b.constant(np.frombuffer(load(CONTENT).archive, np.uint8)))
    assert not load(model.to_bytes()).files


def test_weights_are_aligned():
    decoder = Decoder(load(CONTENT).to_bytes())
    for buffer in decoder.root("Model")["buffers"][1:]:
        data = buffer["data"]
        start = buffer["offset"] or data.ctypes.data - decoder.bytes.ctypes.data
        assert start % 16 == 0


def test_weights_that_outgrow_the_flatbuffer_follow_it(monkeypatch):
    monkeypatch.setattr(writer, "MAX_INLINE_BYTES", 8)
    model = offset_model()
    assert unpack(model.to_bytes()).buffers[1].offset > 1
    assert run(model, [10, 10, 10])[0].tolist() == [11, 12, 13]


def test_writing_into_the_source(tmp_path):
    offset_model().save(path := tmp_path / "model.tflite")
    model = load(path)
    with path.open("wb") as file:
        file.write(model.to_bytes())
    assert run(load(path), [0, 0, 0])[0].tolist() == [1, 2, 3]


@pytest.mark.skipif(os.name != "posix", reason="Windows does not let a mapped file be replaced")
def test_saving_over_the_mapped_source(tmp_path, monkeypatch):
    monkeypatch.setattr("lowlite.model.format.reader._MOST_COPIED", 0)
    path, link = tmp_path / "model.tflite", tmp_path / "link.tflite"
    offset_model().save(path)
    link.symlink_to(path)
    original, edited = load(link), load(link)
    edited.graphs[0].operators[0].inputs[1].data = [7, 8, 9]
    edited.save(link)
    assert run(load(path), [0, 0, 0])[0].tolist() == [7, 8, 9]
    assert run(original, [0, 0, 0])[0].tolist() == [1, 2, 3]
    assert sorted(tmp_path.iterdir()) == [link, path]


def test_saving_where_no_file_can_be(tmp_path):
    with pytest.raises(InputError, match="Cannot write"):
        offset_model().save(tmp_path / "absent" / "model.tflite")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda node: node.inputs.append(Tensor("stray", (), "INT8")), "'stray'.* is not among"),
        (lambda node: node.options.update(stride=1), "ADD has no option 'stride'"),
        (lambda node: node.options.update(fused_activation_function="X"), "cannot hold 'X'"),
        (lambda node: setattr(node, "version", 2**40), "version cannot hold"),
    ],
)
def test_edits_that_cannot_be_written(edit, message):
    model = offset_model()
    edit(model.graphs[0].operators[0])
    with pytest.raises(ModelError, match=message):
        model.to_bytes()
