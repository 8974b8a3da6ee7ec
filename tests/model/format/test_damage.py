"""Whatever is wrong with a file, the answer is a ModelError that says where."""

import contextlib
import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers
from hypothesis import given, settings
from hypothesis import strategies as st
from model import samples

from lowlite.errors import ModelError, UnsupportedError
from lowlite.model import Builder, Operator, load, read

CONTENT = samples.to_file(samples.everything())
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def altered(path, value):
    """The sample with one field changed. Paths that are not the model's start at its main graph."""
    model = samples.everything()
    model.subgraphs[0].operators[4].inputs = [0, 4, 5, 6, 8, 10]  # an unused tensor may be wrong
    *steps, field = path.split(".")
    target = model if hasattr(model, path.split(".")[0]) else model.subgraphs[0]
    for step in steps:
        target = target[int(step)] if step.isdigit() else getattr(target, step)
    setattr(target, field, value)
    return samples.to_file(model)


LEVELS = "tensors.4.sparsity.dimMetadata"


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("inputs", [99], "inputs and outputs, there is no tensor 99"),
        ("operators.0.opcodeIndex", 9, "node 0, there is no operator code 9"),
        ("operators.0.inputs", [-2], "node 0, there is no tensor -2"),
        ("operators.0.inputs", [3], r"node 0 \(ADD\), tensor 'y' is read before"),
        ("operators.0.outputs", [1], "constant 'weights' is written to"),
        ("operators.1.builtinOptions2.decompositionSubgraphIndex", 2, "no subgraph 2"),
        ("operators.1.builtinOptions2.decompositionSubgraphIndex", 0, r"without end \(0 -> 0\)"),
        ("operatorCodes.2.customCode", None, "node 2, a custom operator has no name"),
        ("subgraphs.1.operators.0.outputs", [-1], "node 0 of subgraph 1, there is no tensor -1"),
        ("tensors.2.shape", [-1], r"tensor 2 \('sum'\), shape \(-1,\) has a negative size"),
        ("tensors.1.shape", [5], "has 16 bytes, but FLOAT32 of shape .* takes 20"),
        ("tensors.1.buffer", 99, "no buffer 99"),
        ("tensors.1.isVariable", True, "variable has constant data"),
        ("tensors.10.shape", [3], "does not hold the 3 strings"),
        ("tensors.13.externalBuffer", 8, "no external buffer 8"),
        ("tensors.5.quantization.zeroPoint", [], "2 scales and 0 zero points"),
        ("tensors.5.quantization.quantizedDimension", 2, "no axis 2"),
        ("tensors.5.shape", [4, 1], "2 scales for axis 0"),
        ("tensors.6.quantization.details.scales", 99, "no tensor 99"),
        ("tensors.6.quantization.details.zeroPoints", 10, "4 block scales and 2 zero points"),
        ("tensors.6.quantization.details.blockSize", 0, "blocks have size 0"),
        ("tensors.6.quantization.details.blockSize", 4, "4 scales for blocks of 4"),
        ("tensors.8.quantization.details.quantizedDimensions", [2], "no axes"),
        ("tensors.4.sparsity.traversalOrder", [0, 1, 1], "in the order"),
        ("tensors.4.sparsity.blockMap", [2], "block map"),
        ("tensors.4.shape", [2, 5], "blocks of 2 do not tile"),
        ("tensors.4.shape", [3, 4], "level 0 has size 2, not 3"),
        (f"{LEVELS}.1.arraySegments.values", [0, 3, 2], "segments of sparse level 1"),
        (f"{LEVELS}.1.arrayIndices.values", [2, 0], "index outside 0 to 1"),
        (f"{LEVELS}.1.arrayIndices", None, "no array_indices"),
        ("buffers.3.size", 2**63, "points outside"),
    ],
)
def test_fields_that_do_not_fit(path, value, message):
    with pytest.raises(ModelError, match=f"^bad.tflite is damaged.*{message}.*again"):
        read(altered(path, value), "bad.tflite")


def test_a_few_sparse_values_cannot_claim_gigabytes():
    with pytest.raises(ModelError, match="4 sparse values would expand"):
        read(altered("tensors.4.shape", [2, 2**28]))


def test_every_cut_in_the_model_is_refused():
    for length in range(0, len(CONTENT) - len(load(CONTENT).archive), 3):
        with pytest.raises(ModelError):
            load(CONTENT[:length])


def test_a_cut_in_the_zip_leaves_a_model_without_attachments():
    for length in range(len(CONTENT) - len(load(CONTENT).archive), len(CONTENT), 7):
        model = load(CONTENT[:length])
        assert (len(model.graphs), dict(model.files)) == (2, {})


def use_fully(content):
    """Touch everything that is decoded lazily."""
    with contextlib.suppress(ModelError, UnsupportedError):
        model = load(content)
        for graph in model.graphs:
            for tensor in graph.tensors:
                with contextlib.suppress(UnsupportedError):
                    _ = tensor.data
            for node in graph.operators:
                _ = node.attributes
        dict(model.files)
        model.to_bytes()


@seeded
@given(
    st.dictionaries(
        st.sampled_from(range(0, len(CONTENT) - 4, 2)),
        st.sampled_from([-1, 0, 2**31 - 1, -(2**31)]) | st.integers(-64, 255),
        min_size=1,
        max_size=2,
    )
)
def test_overwritten_words(words):
    content = bytearray(CONTENT)
    for position, word in words.items():
        struct.pack_into("<i", content, position, word)
    use_fully(content)


ATTRIBUTES = bytes(flexbuffers.Dumps({"a": [1, [2.5, "text"]], "b": {"c": b"blob"}}))


@seeded
@given(st.dictionaries(st.integers(0, len(ATTRIBUTES) - 1), st.integers(0, 255), max_size=3))
def test_overwritten_attributes(changes):
    content = bytes(changes.get(position, byte) for position, byte in enumerate(ATTRIBUTES))
    with contextlib.suppress(ModelError):
        assert isinstance(Operator("CUSTOM", [], [], custom_options=content).attributes, dict)


def test_attributes_that_are_not_a_map():
    node = Operator("CUSTOM", [], [], custom_code="Mine", custom_options=b"\1\0\0\0")
    with pytest.raises(ModelError, match="attributes of operator 'Mine'"):
        _ = node.attributes


def test_a_damaged_attachment_does_not_stop_the_model_loading():
    content = bytearray(CONTENT)
    content[content.index(b"labels.txt") + len("labels.txt")] ^= 0xFF
    with pytest.raises(ModelError, match=r"zip of files .* is damaged"):
        load(content).files["labels.txt"]


def test_shared_offsets_cannot_describe_a_huge_model():
    count = 2000
    # Three vtables, then a model whose subgraphs are all one graph whose tensors are all one.
    content = struct.pack("<I4s", 32, b"TFL3") + struct.pack("<6H", 10, 8, 0, 0, 4, 0)
    content += struct.pack("<6H", 6, 8, 4, 0, 4, 4)
    for vtable in (8, 20):
        content += struct.pack("<iII", len(content) - vtable, 4, count)
        content += np.arange(4 * count, 0, -4, dtype="<u4").tobytes()
    content += struct.pack("<i", len(content) - 28)
    with pytest.raises(ModelError, match="far more than"):
        load(content)


def test_calls_that_nest_too_deep():
    b = caller = Builder()
    for _ in range(40):
        callee = b.subgraph()
        caller.op("CALL_ONCE", [], [], init_subgraph_index=callee.finish())
        caller = callee
    with pytest.raises(ModelError, match="nest 40 deep"):
        b.build()
