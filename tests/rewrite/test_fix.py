"""What `fix` keeps, what it leaves alone, and what it refuses to hand over."""

import dataclasses
import io
import zipfile

import numpy as np
import pytest
from support import assert_close, litert, litert_interpreter, random_inputs

import lowlite
from lowlite.delegates.conditions import activation, rank
from lowlite.rewrite import rules

INT8 = {"dtype": "int8", "scale": 0.05}


def npu(operators, *required, **limits):
    target = lowlite.Target("npu", **limits)
    target.takes(operators)
    target.require(*required)
    return target


def operators(model):
    return [node.op for node in model.graphs[0].operators]


def applied(result):
    return {name for change in result.changes for name in change.rewrites}


def assert_same(result, original):
    inputs = random_inputs(result.model, np.random.default_rng(0))
    assert_close(litert(result.model, inputs), litert(original, inputs))


def squeezing(signature=None):
    b = lowlite.Builder()
    x = b.input((1, 1, 6), name="x", shape_signature=signature)
    y = b.op("LOGISTIC", [x], b.tensor((1, 1, 6)))
    y = b.op("SQUEEZE", [y], b.tensor((1, 6), name="middle"), squeeze_dims=[1])
    z = b.op("ABS", [y], b.tensor((1, 6), name="z"))
    b.signature("serve", {"first": x}, {"last": z, "early": y})
    return b.build(z, y)


def test_a_users_target_drives_a_chain_of_rewrites():
    b = lowlite.Builder()
    model = b.build(b.op("MIRROR_PAD", [b.input((3, 4)), [[2, 1], [0, 2]]], b.tensor((6, 6))))
    by_gather = lowlite.fix(model, npu("GATHER"))
    by_slices = lowlite.fix(model, npu("SLICE CONCATENATION"))
    assert operators(by_gather.model) == ["GATHER", "GATHER"]
    assert set(operators(by_slices.model)) == {"SLICE", "CONCATENATION"}
    assert [change.rewrites for change in by_slices.changes] == [
        ("mirror_as_gather", "gather_as_slices")
    ]
    assert (by_slices.before.share, by_slices.report.share) == (0, 1)
    assert [each.largest for each in by_slices.differences] == [0]
    assert_same(by_slices, model)


def test_names_order_signatures_metadata_and_files_survive():
    model, archive = squeezing(), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("labels.txt", "cat\ndog")
    model.archive, model.metadata = archive.getvalue(), {"author": b"me"}
    before = model.to_bytes()
    fixed = lowlite.fix(model, "xnnpack").model
    assert model.to_bytes() == before
    assert operators(fixed) == ["LOGISTIC", "RESHAPE", "ABS"]
    assert [x.name for x in fixed.graphs[0].outputs] == ["z", "middle"]
    assert (fixed.metadata, dict(fixed.files)) == ({"author": b"me"}, {"labels.txt": b"cat\ndog"})
    x = np.linspace(-1, 1, 6, dtype=np.float32).reshape(1, 1, 6)
    got, want = (
        litert_interpreter(m).get_signature_runner("serve")(first=x) for m in (fixed, model)
    )
    assert_close([got["last"], got["early"]], [want["last"], want["early"]])


def test_the_real_xnnpack_confirms_the_gain():
    def partitions(model):
        interpreter = litert_interpreter(model, "default")
        interpreter.allocate_tensors()
        return sum(node["op_name"] == "DELEGATE" for node in interpreter._get_ops_details())

    b = lowlite.Builder()
    y = b.op("TANH", [b.input((2, 3))], b.tensor((2, 3)))
    y = b.op("PACK", [y, y], b.tensor((2, 2, 3)))
    model = b.build(b.op("ABS", [y], b.tensor((2, 2, 3))))
    assert (partitions(model), partitions(lowlite.fix(model, "xnnpack").model)) == (2, 1)


def upsampling(ends_in_rank_4):
    b = lowlite.Builder()
    x = b.op("TANH", [b.input((1, 3, 3, 4), **INT8)], b.tensor((1, 3, 3, 4), "int8", scale=1 / 128))
    y = b.op("PACK", [x, x], b.tensor((1, 3, 3, 2, 4), "int8", scale=1 / 128), axis=3)
    if ends_in_rank_4:
        y = b.op("RESHAPE", [y, [1, 3, 6, 4]], b.tensor((1, 3, 6, 4), "int8", scale=1 / 128))
    return b.build(y)


def test_reshapes_of_high_rank_cancel_between_nodes():
    result = lowlite.fix(upsampling(True), "hexagon")
    assert operators(result.model)[:2] == ["TANH", "RESIZE_NEAREST_NEIGHBOR"]
    assert result.report.share == 1
    assert_same(result, upsampling(True))


def test_a_rewrite_that_gains_nothing_is_dropped():
    model = upsampling(False)
    result = lowlite.fix(model, "hexagon")
    assert (result.changes, result.model.to_bytes()) == ((), model.to_bytes())
    assert any("rank" in obstacle.cause for obstacle in result.obstacles)


def test_a_refused_activation_is_split_off():
    b = lowlite.Builder()
    x = b.input((2, 9))
    model = b.build(b.op("ADD", [x, x], b.tensor((2, 9)), fused_activation_function="RELU_N1_TO_1"))
    result = lowlite.fix(model, npu("ADD MAXIMUM MINIMUM", activation("NONE"), rank(2)))
    assert operators(result.model) == ["ADD", "MAXIMUM", "MINIMUM"]
    assert_same(result, model)


def test_exact_rules_out_rounding():
    b = lowlite.Builder()
    model = b.build(b.op("LOG_SOFTMAX", [b.input((2, 9))], b.tensor((2, 9))))
    [change] = lowlite.fix(model, "gpu").changes
    assert change.error.startswith("float rounding")
    result = lowlite.fix(model, "gpu", exact=True)
    assert not result.changes
    assert "log_softmax_as_sums: it is not exact" in result.obstacles[0].declined


def test_an_open_batch_is_fixed_only_where_that_helps():
    b = lowlite.Builder()
    x = b.input((1, 2, 3), shape_signature=(-1, 2, 3))
    batch = b.op(
        "SLICE", [b.op("SHAPE", [x], b.tensor((3,), "int32")), [0], [1]], b.tensor((1,), "int32")
    )
    shape = b.op("CONCATENATION", [batch, [6]], b.tensor((2,), "int32"))
    model = b.build(b.op("RESHAPE", [x, shape], b.tensor((1, 6), shape_signature=(-1, 6))))
    result = lowlite.fix(model, "gpu")
    assert (operators(result.model), applied(result)) == (["RESHAPE"], {"fix_shapes", "fold"})
    assert result.model.graphs[0].inputs[0].shape_signature is None
    assert_same(lowlite.fix(model, "gpu", batch=5), model)
    assert not lowlite.fix(model, npu("SHAPE SLICE CONCATENATION RESHAPE")).changes


def test_other_open_sizes_are_fixed_only_on_request():
    model = squeezing(signature=(1, 1, -1))
    result = lowlite.fix(model, "xnnpack")
    assert not result.changes
    result = lowlite.fix(model, "xnnpack", shapes={"first": (1, 1, 10)})
    assert [x.shape for x in result.model.graphs[0].outputs] == [(1, 10), (1, 10)]
    assert_same(result, model)


def baked(op="ABS", *operands, shape=(1, 6)):
    b = lowlite.Builder()
    y = b.op("RESHAPE", [b.input((1, 2, 3), name="x"), [1, 6]], b.tensor((1, 6)))
    return b.build(b.op(op, [y, *operands], b.tensor(shape)))


def test_a_baked_batch_is_changed():
    x = np.random.default_rng(0).standard_normal((4, 2, 3), np.float32)
    fixed = lowlite.fix(baked(), "xnnpack", batch=4).model
    assert_close(litert(fixed, [x]), [np.abs(x).reshape(4, 6)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shapes": {"y": (1,)}}, "no input 'y'. It has 'x'"),
        ({"shapes": {"x": (2, 3)}}, "give 3 sizes"),
        ({"shapes": {"x": (1, 2.5, 3)}}, "whole numbers"),
        ({"shapes": {"x": (1, 5, 3)}}, "does not fit these input shapes.*RESHAPE"),
        ({"batch": 0}, "at least 1"),
        ({"batch": 2**40}, "the limit is"),
    ],
)
def test_bad_sizes(arguments, message):
    with pytest.raises(lowlite.Error, match=message):
        lowlite.fix(baked(), "gpu", **arguments)


def test_a_faulty_rewrite_is_named(monkeypatch):
    def negating(b, node, x):
        """SQUEEZE goes wrong."""
        return b.emit("NEG", [x], x.shape)

    faulty = rules.Rewrite(negating, ("SQUEEZE",), rules.Accuracy.EXACT, True)
    monkeypatch.setattr("lowlite.rewrite.search.REWRITES", [faulty])
    with pytest.raises(lowlite.Error, match="after negating: 'middle' is off by"):
        lowlite.fix(squeezing(), "xnnpack")


def test_a_model_that_cannot_be_run_is_verified_change_by_change():
    b = lowlite.Builder()
    y = b.op("SQUEEZE", [b.input((1, 6))], b.tensor((6,)))
    result = lowlite.fix(b.build(b.custom("Mystery", [y], b.tensor((6,)))), "xnnpack")
    assert (operators(result.model), result.differences) == (["RESHAPE", "CUSTOM"], ())
    assert "Each change was tested alone" in result.notes[0]


def test_loop_bodies_are_rewritten_and_an_endless_loop_is_not_run():
    b = lowlite.Builder()
    condition, body = b.subgraph(), b.subgraph()
    less = condition.op("LESS", [condition.input((1,)), 1e9], condition.tensor((1,), "bool"))
    square = body.op("SQUARE", [body.input((1,))], body.tensor((1,)))
    graphs = {
        "cond_subgraph_index": condition.finish(less),
        "body_subgraph_index": body.finish(square),
    }
    model = b.build(b.op("WHILE", [b.input((1,))], b.tensor((1,)), **graphs))
    result = lowlite.fix(model, npu("MUL"))
    assert [(change.subgraph, change.rewrites) for change in result.changes] == [
        (2, ("square_as_product",))
    ]
    assert "might never end" in result.notes[0]
    x = [np.array([3], np.float32)]
    assert_close(litert(result.model, x), litert(model, x))


def test_an_inlined_composite_takes_its_subgraph_away():
    b = lowlite.Builder()
    body = b.subgraph()
    index = body.finish(body.op("SQUARE", [body.input((5,))], body.tensor((5,))))
    model = b.build(b.composite("square", [b.input((5,))], b.tensor((5,)), index))
    result = lowlite.fix(model, npu("MUL"))
    assert (len(result.model.graphs), operators(result.model)) == (1, ["MUL"])
    assert_same(result, model)


def test_annotated_functions_are_fused():
    b = lowlite.Builder()
    body, kinds = b.subgraph(), [((9, 4),), ((9,),), ((), "int32"), ((),), ((),)]
    for kind in kinds:
        body.input(*kind)
    stub = body.finish(body.constant([0] * 3), body.constant(0))
    results = [b.tensor((3,), "int32"), b.tensor((), "int32")]
    b.composite("non_max_suppression_padded_v2", [b.input(*kind) for kind in kinds], results, stub)
    result = lowlite.fix(b.build(results), "gpu")
    assert (operators(result.model), applied(result)) == (["NON_MAX_SUPPRESSION_V4"], {"fuse"})
    assert "Leave post-processing" in result.obstacles[0].advice


def test_a_shared_version_is_lowered_for_the_nodes_that_allow_it():
    model = upsampling(True)
    graph = model.graphs[0]
    graph.operators[0] = dataclasses.replace(graph.operators[0], version=3)
    result = lowlite.fix(model, "hexagon")
    assert result.model.graphs[0].operators[0].version == 2


@pytest.mark.parametrize("signature", [None, (-1, 1, 6)])
def test_a_float_model_is_told_to_quantize(signature):
    result = lowlite.fix(squeezing(signature), "hexagon")
    assert not result.changes
    assert any("to int8" in obstacle.advice for obstacle in result.obstacles)
    assert not any("not fixed" in text for each in result.obstacles for text in each.declined)


def test_a_dynamic_tensor_is_blamed_for_the_accepted_nodes_around_it():
    b = lowlite.Builder()
    y = b.op("ABS", [b.input((4,))], b.tensor((4,)))
    model = b.build(b.op("RESHAPE", [y, b.input((2,), "int32")], b.tensor((2, 2))))
    [obstacle] = lowlite.fix(model, npu("ABS RESHAPE", static_only=True)).obstacles
    assert obstacle.advice.startswith("Give that node a fixed size")


def test_a_warning_is_mended():
    b = lowlite.Builder()
    model = b.build(b.op("PAD", [b.input((2, 3)), np.int64([[1, 0], [0, 2]])], b.tensor((3, 5))))
    result = lowlite.fix(model, "armnn")
    [before], [after] = result.before.nodes, result.report.nodes
    assert before.warnings and after.delegated and not after.warnings
    assert_same(result, model)


def test_an_input_too_small_for_a_window_is_refused():
    b = lowlite.Builder()
    window = {"filter_height": 3, "filter_width": 3, "padding": "VALID"}
    y = b.op("MAX_POOL_2D", [b.input((1, 3, 3, 2), name="x")], b.tensor((1, 1, 1, 2)), **window)
    with pytest.raises(lowlite.Error, match=r"does not fit these input shapes.*MAX_POOL_2D"):
        lowlite.fix(b.build(y), "gpu", shapes={"x": (1, 2, 2, 2)})


def test_a_batch_that_was_transposed_by_a_reshape_is_changed():
    b = lowlite.Builder()
    steps = b.op("RESHAPE", [b.input((1, 3, 4)), [3, 1, 4]], b.tensor((3, 1, 4)))
    rows = b.op("UNPACK", [steps], [b.tensor((1, 4)) for _ in range(3)], num=3)
    steps = b.op("PACK", rows[::-1], b.tensor((3, 1, 4)), values_count=3)
    model = b.build(b.op("RESHAPE", [steps, [1, 3, 4]], b.tensor((1, 3, 4))))
    x = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)
    assert_close(litert(lowlite.fix(model, "armnn", batch=2).model, [x]), [x[:, ::-1]])


def test_a_recurrent_layer_gets_state_for_the_batch():
    b, rng = lowlite.Builder(), np.random.default_rng(0)
    weights = [rng.standard_normal(shape, np.float32) for shape in ((5, 4), (5, 5), (5,))]
    state = b.tensor((1, 5))
    state.is_variable = True
    model = b.build(b.op("RNN", [b.input((1, 4)), *weights, state], b.tensor((1, 5))))
    x = rng.standard_normal((3, 4), np.float32)
    want = np.concatenate([litert(model, [row[None]])[0] for row in x])
    assert_close(litert(lowlite.fix(model, "gpu", batch=3).model, [x]), [want])


def test_a_misfit_shortens_a_long_name():
    b = lowlite.Builder()
    y = b.op("RESHAPE", [b.input((6,), name="x"), [2, 3]], b.tensor((2, 3), name="y;" * 900))
    with pytest.raises(lowlite.Error, match="Convert it again") as raised:
        lowlite.fix(b.build(y), "gpu", shapes={"x": [7]})
    assert len(str(raised.value)) < 400


def test_litert_does_not_write_over_a_tensor_that_is_still_needed():
    b, wide = lowlite.Builder(), (1, 1, 2, 3, 4)
    y = b.op("ADD", [b.op("ABS", [b.input((6, 4))], b.tensor((6, 4))), 1.0], b.tensor((6, 4)))
    z = b.op("MUL", [b.op("RESHAPE", [y, wide], b.tensor(wide)), 3.0], b.tensor(wide))
    z = b.op("RESHAPE", [z, [6, 4]], b.tensor((6, 4)))
    graph = b.build(b.op("SUB", [z, y], b.tensor((6, 4))))
    result = lowlite.fix(graph, npu("ABS ADD MUL SUB RESHAPE SLICE", rank(4)))
    assert "protect" in applied(result) and result.report.share == 1
    [x] = random_inputs(graph, np.random.default_rng(0))
    assert_close(litert(result.model, [x]), [2 * (np.abs(x) + 1)], relative=1e-5)


def test_a_float_part_of_a_quantized_model_is_blamed():
    b = lowlite.Builder()
    y = b.op("SIN", [b.op("DEQUANTIZE", [b.input((4,), **INT8)], b.tensor((4,)))], b.tensor((4,)))
    result = lowlite.fix(b.build(b.op("QUANTIZE", [y], b.tensor((4,), **INT8))), "hexagon")
    assert not any("Convert the model" in each.advice for each in result.obstacles)
    assert any(each.cause == "SIN is not supported on Hexagon" for each in result.obstacles)
    assert any("left this part in float" in each.advice for each in result.obstacles)


def test_dynamic_range_quantization_is_rewritten_or_blamed():
    b = lowlite.Builder()
    weights = b.constant(np.arange(8).reshape(2, 4), "int8", scale=[0.1, 0.2])
    inputs = [b.input((1, 4)), weights, [0.5, 0.0]]
    model = b.build(b.op("FULLY_CONNECTED", inputs, b.tensor((1, 2)), version=12))
    assert "dynamic-range" in lowlite.fix(model, "armnn").obstacles[0].advice
    result = lowlite.fix(model, "gpu")
    assert (result.before.share, result.report.share) == (0, 1)
    assert_same(result, model)


def test_nodes_that_the_gpu_leaves_are_rewritten():
    result = lowlite.fix(upsampling(True), "gpu")
    assert not all(node.delegated for node in result.before.nodes)
    assert all(node.delegated and not node.warnings for node in result.report.nodes)


def test_a_change_that_cannot_be_run_is_not_made():
    b, indices = lowlite.Builder(), ((3,), "int32")
    body = b.subgraph()
    from_500 = body.op("SUB", [body.input(*indices), [500] * 3], body.tensor(*indices))
    lookup = body.finish(body.op("GATHER", [[1.0, 2.0], from_500], body.tensor((3,))))
    y = b.composite("lookup", [b.input(*indices)], b.tensor((3,)), lookup)
    result = lowlite.fix(b.build(b.op("SQUARE", [y], b.tensor((3,)))), npu("SUB GATHER MUL"))
    assert operators(result.model) == ["STABLEHLO_COMPOSITE", "MUL"]
    assert applied(result) == {"square_as_product"}
    assert "Node 0 is not changed. Tried inline_composite" in result.notes[-1]


def test_a_branch_that_noise_does_not_take_is_verified(monkeypatch):
    def negating(b, node, x):
        """SQUARE goes wrong."""
        return b.emit("NEG", [x], x.shape)

    b, branches = lowlite.Builder(), {}
    for name, op in (("then_subgraph_index", "SQUARE"), ("else_subgraph_index", "NEG")):
        body = b.subgraph()
        branches[name] = body.finish(body.op(op, [body.input((1,))], body.tensor((1,))))
    x = b.input((1,))
    is_large = b.op("GREATER", [x, 1e3], b.tensor((1,), "bool"))
    model = b.build(b.op("IF", [is_large, x], b.tensor((1,)), **branches))
    faulty = rules.Rewrite(negating, ("SQUARE",), rules.Accuracy.EXACT, True)
    monkeypatch.setattr("lowlite.rewrite.search.REWRITES", [faulty])
    with pytest.raises(lowlite.Error, match="Verification failed after negating"):
        lowlite.fix(model, npu("NEG"))


def test_an_input_that_has_data_is_not_folded():
    model = squeezing()
    model.graphs[0].inputs[0].data = np.zeros((1, 1, 6))
    assert operators(lowlite.fix(model, npu("RESHAPE ABS")).model)[0] == "LOGISTIC"


def test_the_weights_of_a_rewritten_layer_are_unpacked_in_the_same_run():
    b = lowlite.Builder()
    halves = b.constant(np.arange(4).reshape(1, 4), "float16")
    weights = b.op("DEQUANTIZE", [halves], b.tensor((1, 4)))
    model = b.build(b.op("SQUARED_DIFFERENCE", [b.input((1, 4)), weights], b.tensor((1, 4))))
    result = lowlite.fix(model, npu("SUB MUL"))
    assert operators(result.model) == ["SUB", "MUL"]
    assert [change.nodes for change in result.changes] == [(0,), (1,)]
