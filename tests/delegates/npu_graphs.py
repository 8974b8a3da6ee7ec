"""Models of several nodes for Vela and TFLite Micro."""

import numpy as np

import lowlite
from lowlite.model import Operator, editing

STAMP = b"Qualcomm".ljust(125, b"\0") + b"SM8650".ljust(125, b"\0")


def int8(b, *shape, **details):
    return b.tensor(shape, "int8", **{"scale": 0.5} | details)


def convolution(b, x, result, seed=0, **options):
    values = np.random.default_rng(seed).integers(-9, 9, (result.shape[-1], 3, 3, x.shape[-1]))
    weights = b.constant(values, "int8", scale=0.5)
    bias = b.constant(np.zeros(result.shape[-1]), "int32", scale=0.25)
    return b.op("CONV_2D", [x, weights, bias], result, stride_h=1, stride_w=1, **options)


def dilated(activation="NONE"):
    """A dilated convolution as TensorFlow writes it."""
    b = lowlite.Builder()
    x = b.input((1, 8, 8, 2), "int8", scale=0.5)
    x = b.op("SPACE_TO_BATCH_ND", [x, [2, 2], [[2, 2], [2, 2]]], int8(b, 4, 6, 6, 2))
    x = convolution(
        b, x, int8(b, 4, 4, 4, 2), padding="VALID", fused_activation_function=activation
    )
    y = b.op("BATCH_TO_SPACE_ND", [x, [2, 2], [[0, 0], [0, 0]]], int8(b, 1, 8, 8, 2))
    return b.build(y)


def flattened(dtype):
    """A RESHAPE to a shape that is computed, as Keras writes for an open batch."""
    b = lowlite.Builder()
    details = {"scale": 0.5} if dtype == "int8" else {}
    x = b.input((1, 2, 3), dtype, **details)
    shape = b.op("SHAPE", [x], b.tensor((3,), "int32"), out_type="INT32")
    batch = b.op("STRIDED_SLICE", [shape, [0], [1], [1]], b.tensor((), "int32"), shrink_axis_mask=1)
    shape = b.op("PACK", [batch, 6], b.tensor((2,), "int32"), values_count=2)
    return b.build(b.op("RESHAPE", [x, shape], b.tensor((1, 6), dtype, **details)))


def streaming():
    b = lowlite.Builder()
    handle = b.op("VAR_HANDLE", [], b.tensor((), "RESOURCE"), container="", shared_name="total")
    total = b.op("READ_VARIABLE", [handle], int8(b, 1, 4))
    total = b.op("ADD", [total, b.input((1, 4), "int8", scale=0.5)], int8(b, 1, 4))
    b.op("ASSIGN_VARIABLE", [handle, total], [])
    return b.build(total)


def lstm(peepholes=False):
    b = lowlite.Builder()

    def constants(count, shape, dtype):
        return [b.constant(np.ones(shape), dtype, scale=2**-7) for _ in range(count)]

    inputs = [
        b.input((1, 3, 4), "int8", scale=2**-7),
        *constants(8, (4, 4), "int8"),
        *(constants(3, 4, "int16") if peepholes else [None] * 3),
        *constants(4, 4, "int32"),
        *[None] * 2,
        int8(b, 1, 4, scale=2**-7, is_variable=True),
        b.tensor((1, 4), "int16", scale=2**-11, is_variable=True),
        *[None] * 4,
    ]
    intermediates = [int8(b, 0, scale=2**-7) for _ in range(5)]
    result = int8(b, 1, 3, 4, scale=2**-7)
    options = {"intermediates": intermediates, "fused_activation_function": "TANH"}
    return b.build(b.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, result, **options))


def random_graph(rng, size=12):
    """Vela takes ADD and MUL, and leaves ADD_N and ZEROS_LIKE."""
    b = lowlite.Builder()
    tensors = [b.input((1, 4, 4, 2), "int8", scale=0.5)]
    unread = {}
    for _ in range(size):
        op = str(rng.choice(["ADD", "MUL", "ADD_N", "ZEROS_LIKE"]))
        inputs = [tensors[i] for i in rng.integers(len(tensors), size=1 + (op != "ZEROS_LIKE"))]
        tensors.append(b.op(op, inputs, int8(b, 1, 4, 4, 2)))
        unread = {x: None for x in (*unread, tensors[-1]) if x not in inputs}
    return b.build(list(unread))


def network(seed=0, size=4):
    """Two convolutions, a node that no NPU takes, and a third convolution."""
    b = lowlite.Builder()
    x = b.input((1, size, size, 2), "int8", scale=0.5)
    x = convolution(b, x, int8(b, 1, size, size, 2))
    x = convolution(b, x, int8(b, 1, size, size, 4))
    x = b.op("L2_NORMALIZATION", [x], int8(b, 1, size, size, 4, scale=1 / 128))
    return b.build(convolution(b, x, int8(b, 1, size, size, 1), seed))


def outlined(model, code, *spans):
    """The model with each span of nodes replaced by one custom operator."""
    compiled = editing.copy(model)
    operators = compiled.graphs[0].operators
    for start, stop in reversed(spans):
        ends = operators[start].inputs[:1], operators[stop - 1].outputs
        operators[start:stop] = [Operator("CUSTOM", *ends, custom_code=code)]
    if code == "DISPATCH_OP":
        compiled.metadata["LiteRtStamp"] = STAMP
    return lowlite.load(compiled.to_bytes())
