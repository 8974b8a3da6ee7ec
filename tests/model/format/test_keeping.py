"""Saving keeps what lowlite does not understand, or refuses."""

import io
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as fb
from model import samples
from model.oracle import make, pack, unpack
from support import litert, native

import lowlite
from lowlite.errors import UnsupportedError

X = np.float32([[1, -2, 3]])


def squeezing():
    b = lowlite.Builder()
    y = b.op("ADD", [b.input((1, 3)), [1.0, 2.0, 3.0]], b.tensor((1, 3)))
    return b.build(b.op("SQUEEZE", [y], b.tensor((3,))))


def with_a_newer_field(table, monkeypatch):
    """Written by the bindings, as if their schema had one more field in this table."""
    end = getattr(fb, f"{table}End")

    def extended(builder):
        builder.current_vtable += [0] * 3
        builder.PrependUint32Slot(len(builder.current_vtable) - 1, 0xC0FFEE, 0)
        return end(builder)

    monkeypatch.setattr(fb, f"{table}End", extended)
    return pack(unpack(squeezing().to_bytes()))


@pytest.mark.parametrize("table", ["Model", "Tensor", "Operator", "AddOptions", "Buffer"])
def test_a_newer_field_is_kept_or_saving_is_refused(table, monkeypatch, tmp_path):
    content = with_a_newer_field(table, monkeypatch)
    model = lowlite.load(content)
    assert model.to_bytes() == content
    with pytest.raises(UnsupportedError, match=f"field of its {table} table is newer"):
        lowlite.fix(model, "xnnpack")
    model.graphs[0].operators[0].inputs[1].data = [0, 0, 1]
    with pytest.raises(UnsupportedError, match=f"field of its {table} table is newer"):
        model.save(tmp_path / "edited.tflite")
    assert not list(tmp_path.iterdir())
    assert native(model, [X])[0].tolist() == [1, -2, 4]


def test_a_newer_table_is_kept_or_saving_is_refused():
    source = samples.everything()
    source.subgraphs[0].operators[4].builtinOptions2 = make("DilateOptions")
    source.subgraphs[0].operators[4].builtinOptions2Type = 200
    model = lowlite.load(content := samples.to_file(source))
    assert model.to_bytes() == content
    with pytest.raises(UnsupportedError, match="BuiltinOptions2 table 200"):
        lowlite.Model(model.graphs).to_bytes()
    model.metadata["note"] = b"new"
    with pytest.raises(UnsupportedError, match="BuiltinOptions2 table 200"):
        model.to_bytes()


def test_a_newer_enum_value_survives_an_edit():
    source = unpack(squeezing().to_bytes())
    source.subgraphs[0].operators[0].customOptionsFormat = 3
    model = lowlite.load(pack(source))
    model.description = "Edited"
    assert unpack(model.to_bytes()).subgraphs[0].operators[0].customOptionsFormat == 3


@pytest.mark.parametrize("trailer", [b"signed by me", b"\0\0\0\0\1", b"PK\3\4 but no zip"])
def test_trailing_bytes_survive_edits(trailer):
    original = squeezing().to_bytes()
    assert lowlite.load(original + trailer).to_bytes() == original + trailer
    fixed = lowlite.fix(original + trailer, "xnnpack").model.to_bytes()
    assert fixed == lowlite.fix(original, "xnnpack").model.to_bytes() + trailer
    np.testing.assert_array_equal(litert(fixed, [X]), litert(original, [X]))


def test_bytes_around_a_zip_survive():
    stream = io.BytesIO(squeezing().to_bytes() + b"before")
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr("labels.txt", "cat")
        archive.comment = b"comment"
    model = lowlite.load(stream.getvalue() + b"after")
    model.description *= 9
    written = model.to_bytes()
    assert b"beforePK\3\4" in written and written.endswith(b"commentafter")
    assert zipfile.ZipFile(io.BytesIO(written)).read("labels.txt") == b"cat"


def test_an_empty_zip_moves_as_a_zip():
    stream = io.BytesIO(squeezing().to_bytes())
    zipfile.ZipFile(stream, "a").close()
    model = lowlite.load(stream.getvalue())
    model.description *= 9
    written = model.to_bytes()
    assert (dict(model.files), written[-22:-18]) == ({}, b"PK\5\6")
    assert int.from_bytes(written[-6:-2], "little") == len(written) - 22


def test_trailing_bytes_that_are_found_by_offset_never_move():
    b = lowlite.Builder()
    y = b.custom("DISPATCH_OP", [b.input((3,))], b.tensor((3,)), {"bytecode_offset": 4096})
    content = b.build(y).to_bytes().ljust(4096, b"\0") + b"machine code"
    model = lowlite.load(content)
    assert model.to_bytes() == content
    model.description *= 9
    with pytest.raises(UnsupportedError, match="follows it by offset"):
        model.to_bytes()
