"""Odd files that mean something load, and give LiteRT's results."""

import struct

import numpy as np
import pytest
from model.oracle import make, pack, unpack
from model.samples import buffer, code, details, node, tensor
from support import litert, native

import lowlite
from lowlite.errors import ModelError

ADD, RESHAPE, CALL_ONCE, NPU = range(4)
X = np.float32([[1, -2, 3, 5]])


def add(inputs, output, **options):
    return node(ADD, inputs, [output], make("AddOptions", **options))


def sums():
    """y = (x + w) + w, as LiteRT's objects."""
    tensors = [tensor("x", [1, 4]), tensor("w", [4], buffer=1)]
    tensors += tensor("sum", [1, 4]), tensor("y", [1, 4])
    operators = [add([0, 1], 2), add([2, 1], 3)]
    return make(
        "Model",
        version=3,
        operatorCodes=[code(0), code(22), code(129), code(32, customCode="npu")],
        subgraphs=[make("SubGraph", tensors=tensors, inputs=[0], outputs=[3], operators=operators)],
        buffers=[make("Buffer"), buffer(np.float32([1, 2, 3, 4]))],
    )


def setting(path, value):
    def change(model):
        *steps, field = path.split(".")
        target = model if hasattr(model, path.split(".")[0]) else model.subgraphs[0]
        for step in steps:
            target = target[int(step)] if step.isdigit() else getattr(target, step)
        setattr(target, field, value)

    return change


def unused(*arguments, **fields):
    return lambda model: model.subgraphs[0].tensors.append(tensor("unused", *arguments, **fields))


def uncalled(**fields):
    tensors = [tensor("a", [1]), tensor("b", [1])]
    return lambda model: model.subgraphs.append(make("SubGraph", tensors=tensors, **fields))


def signature(**fields):
    return setting("signatureDefs", [make("SignatureDef", signatureKey="serve", **fields)])


def reshape_by_options(model):
    graph = model.subgraphs[0]
    graph.tensors.append(tensor("no data", [], "INT32"))
    graph.operators[1] = node(RESHAPE, [2, 4], [3], make("ReshapeOptions", newShape=[2, 2]))


def input_is_also_a_result(model):
    graph = model.subgraphs[0]
    graph.operators += add([3, 3], 0), add([0, 1], 2)
    graph.outputs = [3, 0, 2]


def scales(*values, **fields):
    return make("QuantizationParameters", scale=values, zeroPoint=[0] * len(values), **fields)


SPARSE = make("SparsityParameters", traversalOrder=[3], dimMetadata=[])
ODDITIES = {
    "padded buffer": setting("buffers.1.data", [*np.float32([1, 2, 3, 4]).tobytes(), 7, 7, 7]),
    "unused buffer outside": lambda m: m.buffers.append(make("Buffer", offset=2**20, size=4)),
    "stale metadata": setting("metadata", [make("Metadata", name="note", buffer=9)]),
    "stale unnamed metadata": setting("metadataBuffer", [9]),
    "signature of no graph": signature(subgraphIndex=4),
    "signature of no tensor": signature(outputs=[make("TensorMap", name="y", tensorIndex=9)]),
    "stale intermediates": setting("operators.0.intermediates", [9]),
    "shape signature of another rank": setting("tensors.0.shapeSignature", [-1]),
    "shape signature below -1": setting("tensors.0.shapeSignature", [-2, 4]),
    "sparse activation": setting("tensors.2.sparsity", SPARSE),
    "empty scales": setting("tensors.2.quantization", scales()),
    "scales for an unknown shape": setting(
        "tensors", [*sums().subgraphs[0].tensors[:3], tensor("y", [], quantization=scales(1, 2))]
    ),
    "duplicate names": setting("tensors.3.name", "x"),
    "unknown format of options": setting("operators.0.customOptionsFormat", 3),
    "unknown table of options": setting("operators.0.builtinOptionsType", 200),
    "unused negative size": unused([-1], "STRING"),
    "unused giant": unused([2**20, 2**20]),
    "unused strings": unused([3], "STRING", buffer=1),
    "unused external data": unused([4], externalBuffer=3),
    "unused sparsity": unused([4], buffer=1, sparsity=SPARSE),
    "unused blocks": unused([4], "INT8", quantization=details("BlockwiseQuantization", scales=99)),
    "uncalled stale output": uncalled(outputs=[5]),
    "uncalled out of order": uncalled(operators=[add([0, 0], 1), add([1, 1], 0)]),
    "uncalled unknown activation": uncalled(operators=[add([0, 0], 1, fusedActivationFunction=9)]),
    "uncalled stale call": uncalled(
        operators=[node(CALL_ONCE, [], [], make("CallOnceOptions", initSubgraphIndex=7))]
    ),
    "written twice": lambda m: m.subgraphs[0].operators.insert(1, add([0, 0], 2)),
    "input is also a result": input_is_also_a_result,
    "reshape by options": reshape_by_options,
}


@pytest.mark.parametrize("oddity", ODDITIES)
def test_what_litert_runs(oddity):
    source = sums()
    ODDITIES[oddity](source)
    content = pack(source)
    want, model = litert(content, [X]), lowlite.load(content)
    np.testing.assert_array_equal(native(content, [X]), want)
    np.testing.assert_array_equal(native(model, [X]), want)
    np.testing.assert_array_equal(litert(model.to_bytes(), [X]), want)
    assert len(lowlite.check(content, "xnnpack").nodes) >= 2


@pytest.mark.parametrize("dtype", ["int4", "int8", "bool", "float16", "float64"])
def test_padding_is_no_part_of_a_constant(dtype):
    b = lowlite.Builder()
    source = unpack(b.build(b.constant([1, 0, 1], dtype)).to_bytes())
    source.buffers[1].data = [*source.buffers[1].data, 255, 255, 255]
    assert lowlite.load(pack(source)).graphs[0].outputs[0].data.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("path", "value"),
    [("tensors.2.quantization.quantizedDimension", 3), ("tensors.2.quantization.zeroPoint", [0])],
    ids=["axis of the filter", "one zero point"],
)
def test_biases_of_tflite_micro_models(path, value, rng):
    b, int8 = lowlite.Builder(), {"dtype": "int8", "scale": 0.1}
    x = b.input((1, 4, 4, 2), **int8)
    weights = b.constant(rng.integers(-9, 9, (1, 3, 3, 2)), "int8", scale=[0.01, 0.02], axis=3)
    bias = b.constant([100, -2000], "int32", scale=[0.001, 0.002])
    sound = b.build(b.op("DEPTHWISE_CONV_2D", [x, weights, bias], b.tensor(x.shape, **int8)))
    source = unpack(sound.to_bytes())
    setting(path, value)(source)
    inputs = [rng.integers(-128, 128, x.shape).astype(np.int8)]
    want = litert(sound, inputs)
    np.testing.assert_array_equal(native(pack(source), inputs, exact=True), want)
    np.testing.assert_array_equal(litert(lowlite.load(pack(source)).to_bytes(), inputs), want)


def test_a_custom_operator_may_take_scratch_memory():
    source = sums()
    graph = source.subgraphs[0]
    graph.tensors.append(tensor("scratch", [256], "UINT8"))
    graph.operators[0] = node(NPU, [4, 0], [2])
    model = lowlite.load(pack(source))
    assert [x.accepted for x in lowlite.check(model, "xnnpack").nodes] == [False, True]
    assert unpack(model.to_bytes()).subgraphs[0].tensors[4].buffer == 0
    with pytest.raises(lowlite.Error, match="custom operator 'npu'"):
        native(model, [X])


@pytest.mark.parametrize("missing", [0, 1])
def test_a_tensor_that_nothing_writes_cannot_be_read(missing):
    source = sums()
    name = ["sum", "y"][missing]
    del source.subgraphs[0].operators[missing]
    model = lowlite.load(pack(source))
    for attempt in (lambda: native(model, [X]), lambda: lowlite.lower(model)):
        with pytest.raises(ModelError, match=f"[Nn]othing writes tensor '{name}'"):
            attempt()


def test_a_graph_that_a_signature_names_must_be_sound():
    source = sums()
    uncalled(outputs=[5])(source)
    signature(subgraphIndex=1)(source)
    with pytest.raises(ModelError, match="subgraph 1, there is no tensor 5"):
        lowlite.load(pack(source))


def test_the_size_that_a_vtable_states_is_not_relied_on():
    content = bytearray(pack(sums()))
    (root,) = struct.unpack_from("<I", content)
    struct.pack_into("<H", content, root - struct.unpack_from("<i", content, root)[0] + 2, 60000)
    np.testing.assert_array_equal(native(content, [X]), litert(content, [X]))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("version", 4, "does not know: its schema version is 4"),
        ("tensors.0.type", 99, "does not know: .*99 is no TensorType"),
        ("operators.0.builtinOptions.fusedActivationFunction", 9, "node 0.* 9 is no Activation"),
        ("metadata", [make("Metadata", name="COMPRESSION_METADATA")], "compressed for TFLite"),
        ("tensors.2.shape", [2**31 - 1], "too large for lowlite.* over the limit"),
        ("tensors.2.shape", [1] * 33, "too large for lowlite.* rank is 33"),
    ],
)
def test_what_is_beyond_lowlite_is_not_called_damaged(path, value, message):
    source = sums()
    setting(path, value)(source)
    with pytest.raises(ModelError, match=message) as raised:
        lowlite.load(pack(source))
    assert "damaged" not in str(raised.value)
