"""An annotated function means its fused operator, which LiteRT runs in the fused model."""

import numpy as np
import pytest
from detectors import OPTIONS, SSD, corners, some_anchors, steps
from support import assert_close, assert_gives, invoke, litert, random_inputs

import lowlite
from lowlite.detection import fuse
from lowlite.errors import ModelError

NMS = "non_max_suppression_padded_v2"


def annotated(b, name, arguments, results, attributes=None):
    """The model of one function, whose stub holds an operator that nothing can run."""
    body = b.subgraph()
    inputs = [body.input(x.shape, x.dtype) for x in arguments]
    outputs = body.custom("Stub", inputs, [body.tensor(x.shape, x.dtype) for x in results])
    return b.build(b.composite(name, arguments, results, body.finish(outputs), attributes))


def padded_nms(batch=()):
    b = lowlite.Builder()
    arguments = [b.input((*batch, 30, 4)), b.input((*batch, 30))]
    arguments += map(b.constant, (5, 0.3, 0.25, False, False, 512))
    return annotated(b, NMS, arguments, [b.tensor((5,), "int32"), b.tensor((), "int32")])


def nms_inputs(rng):
    return [corners(*some_anchors(30).T), rng.random(30, np.float32)]


def ssd(dtype, attributes=OPTIONS):
    b = lowlite.Builder()
    format = {"dtype": dtype} if dtype == "float16" else steps(dtype, 1 / 64)
    arguments = [*(b.input((1, 40, 4), **format) for _ in range(2)), b.constant(some_anchors(40))]
    results = [b.tensor(shape) for shape in [(1, 6, 4), (1, 6), (1, 6), (1,)]]
    return annotated(b, SSD, arguments, results, attributes)


def test_padded_nms(rng):
    model, inputs = padded_nms(), nms_inputs(rng)
    want = litert(fuse(model), inputs)
    assert want[1] == 5
    assert_gives(model, inputs, want)
    assert_close(lowlite.compile(model)(*inputs), want)


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int8"])
def test_ssd(dtype, rng):
    model = ssd(dtype)
    inputs = random_inputs(model, rng)
    want = litert(fuse(model), inputs)
    assert want[3] == 6
    assert_gives(model, inputs, want)


def test_the_program_to_export_is_that_of_the_fused_model():
    for model in (padded_nms(), ssd("float32")):
        got, want = (
            [(node.primitive, *(x.type for x in node.results)) for node in lowlite.lower(m).nodes]
            for m in (model, fuse(model))
        )
        assert got == want


def test_tensors_keep_their_indices(rng):
    content = padded_nms().to_bytes()
    interpreter = lowlite.Interpreter(model_content=content)
    invoke(interpreter, nms_inputs(rng))
    graph = lowlite.load(content).graphs[0]
    indices = [slot["index"] for slot in interpreter.get_output_details()]
    assert indices == [graph.tensors.index(x) for x in graph.outputs]


def test_a_function_that_cannot_be_fused_is_refused():
    with pytest.raises(ModelError, match=r"node 0 .* takes no batch"):
        lowlite.lower(padded_nms(batch=(1,)))
    with pytest.raises(ModelError, match=r"node 0 .* num_classes is missing"):
        lowlite.lower(ssd("float32", {k: v for k, v in OPTIONS.items() if k != "num_classes"}))
