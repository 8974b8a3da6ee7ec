"""Root causes: their order, what they free, how they merge, and their advice."""

import numpy as np
import pytest

import lowlite
from lowlite import Target
from lowlite.delegates.conditions import option, rank, version

SHAPE = (1, 4)
LAYER = 16  # multiply-adds


def chain(*steps, b=None, x=None):
    """A node for each step, which is an operator or a pair of one and its options."""
    b = b or lowlite.Builder()
    x = x or b.input(SHAPE)
    for step in steps:
        op, options = (step, {}) if isinstance(step, str) else step
        others = {"FULLY_CONNECTED": [np.ones((4, 4), "f4")], "ADD": [x]}.get(op, [])
        x = b.op(op, [x, *others], b.tensor(SHAPE), **options)
    return b.build(x)


def npu(**limits):
    target = Target("npu", **limits)
    target.takes("FULLY_CONNECTED ABS")
    target.takes("ADD", version(1))
    return target


FC, NEW_ADD = "FULLY_CONNECTED", ("ADD", {"version": 4})


def test_one_node_that_cuts_the_backbone_comes_before_many_at_its_end():
    tail = ["SIN"] * 5
    report = lowlite.check(chain(FC, FC, FC, NEW_ADD, FC, FC, *tail), npu(max_partitions=1))
    assert [(c.nodes, c.frees, c.symptom) for c in report.causes] == [
        ((3,), 2 * LAYER, False),
        ((6, 7, 8, 9, 10), 0, False),
        ((4, 5), 0, True),
    ]
    mended = lowlite.check(chain(FC, FC, FC, "ADD", FC, FC, *tail), npu(max_partitions=1))
    assert (mended.share - report.share) * 5 * LAYER == pytest.approx(report.causes[0].frees)


def test_a_cause_behind_another_frees_nothing_but_blocks():
    report = lowlite.check(chain(FC, FC, NEW_ADD, "COS", FC, "SIN", "SIN"), npu(max_partitions=1))
    weights = {cause.nodes: (cause.frees, cause.blocks) for cause in report.causes}
    assert [cause.nodes for cause in report.causes[:2]] == [(2,), (3,)]
    assert weights[(2,)] == (0, 2 * LAYER)  # the delegate would keep the four nodes after it
    assert weights[(5, 6)] == (0, 0)


def test_without_limits_a_cause_that_joins_partitions_comes_first():
    first, second = lowlite.check(chain(FC, NEW_ADD, FC, "SIN", "SIN"), npu()).causes
    assert (first.nodes, first.partitions, second.partitions) == ((1,), 1, 2)


@pytest.mark.parametrize("target", ["hexagon", "ethos-u55"])
def test_a_float_model_has_one_cause(target):
    report = lowlite.check(chain(FC, "ADD", "SOFTMAX"), target)
    [cause] = report.causes
    assert cause.text.startswith("this is a float model, but") and cause.text.endswith("needs int8")
    assert (cause.nodes, cause.frees) == ((0, 1, 2), LAYER)
    assert "AI Edge Quantizer" in cause.advice
    assert all("float32" in " ".join(node.reasons) for node in report.nodes)


def test_quantizing_is_no_remedy_for_an_operator_that_is_missing():
    causes = lowlite.check(chain(FC, "SIN", FC), "hexagon").causes
    assert [(c.nodes, "uantize" in c.advice) for c in causes] == [((0, 2), True), ((1,), False)]


def test_float_ends_of_an_int8_model():
    b, int8 = lowlite.Builder(), {"dtype": "int8", "scale": 0.5}
    x = b.op("QUANTIZE", [b.input(SHAPE)], b.tensor(SHAPE, **int8))
    y = b.op("ADD", [x, x], b.tensor(SHAPE, **int8), version=2)
    model = b.build(b.op("DEQUANTIZE", [y], b.tensor(SHAPE)))
    cause = lowlite.check(model, "hexagon").causes[0]
    assert (cause.nodes, "inference_input_type" in cause.advice) == ((0, 2), True)


def test_a_target_that_takes_floats_is_not_blamed_on_them():
    [cause] = lowlite.check(chain(FC, ("SOFTMAX", {"beta": 2.0})), "gpu").causes
    assert cause.text == "the GPU needs beta to be 1"
    assert "logits" in cause.advice


def test_rules_that_refuse_the_same_nodes_are_one_cause():
    target = npu()
    target.takes("SOFTMAX", rank(1), option("beta", 2))
    [cause] = lowlite.check(chain(FC, "SOFTMAX"), target).causes
    assert cause.text == ("npu needs inputs and outputs of rank at most 1, and needs beta to be 2")


def test_computed_shapes_are_one_cause():
    b = lowlite.Builder()
    x = b.input(SHAPE)
    x.shape_signature = (-1, 4)
    sizes = b.op("SHAPE", [x], b.tensor((2,), "int32"), out_type="INT32")
    rows = b.op("STRIDED_SLICE", [sizes, [0], [1], [1]], b.tensor((), "int32"), shrink_axis_mask=1)
    shape = b.op("PACK", [rows, 4], b.tensor((2,), "int32"), values_count=2)
    model = chain(FC, b=b, x=b.op("RESHAPE", [x, shape], b.tensor(SHAPE)))
    for target in ("gpu", "xnnpack"):
        [cause] = lowlite.check(model, target).causes
        assert {0, 1, 2, 3} <= set(cause.nodes) and "--shape" in cause.advice
    assert lowlite.check(model, "gpu").causes[0].frees == LAYER


def test_dynamic_shapes_have_their_advice_where_every_node_is_refused():
    b = lowlite.Builder()
    x = b.input(SHAPE)
    x.shape_signature = (-1, 4)
    sizes = b.op("ABS", [b.op("SHAPE", [x], b.tensor((2,), "int32"))], b.tensor((2,), "int32"))
    report = lowlite.check(b.build(b.op("RESHAPE", [x, sizes], b.tensor(SHAPE))), "hexagon")
    assert not any(node.accepted for node in report.nodes)
    [cause] = [cause for cause in report.causes if "static shape" in cause.text]
    assert "--shape" in cause.advice


@pytest.mark.parametrize("target", ["gpu", "armnn", "ethos-u55"])
def test_resource_variables_are_one_cause(target):
    b = lowlite.Builder()
    handle = b.op("VAR_HANDLE", [], b.tensor((), "resource"), shared_name="state")
    b.op("ASSIGN_VARIABLE", [handle, b.input(SHAPE)], [])
    model = b.build(b.op("READ_VARIABLE", [handle], b.tensor(SHAPE)))
    [cause] = lowlite.check(model, target).causes
    assert (cause.nodes, "resource variables" in cause.text) == ((0, 1, 2), True)


@pytest.mark.parametrize("target", ["ethos-u55", "ethos-u85"])
def test_a_float_node_that_stops_vela_is_mended_by_quantizing(target):
    first = lowlite.check(chain(FC, "HARD_SWISH"), target).causes[0]
    assert first.fails and first.text.endswith("or the model does not compile")
    assert first.advice.startswith("Quantize the model")


@pytest.mark.parametrize("steps", [("SIGN", FC), (FC, "SIGN")])
def test_nothing_is_left_to_a_cpu_that_is_not_there(steps):
    [cause] = lowlite.check(chain(*steps), "tflite-micro").causes
    assert "in the application" in cause.advice and "CPU" not in cause.advice


def test_hexagon_fails_as_a_whole_where_a_partition_cannot_be_built():
    b = lowlite.Builder()
    x = b.input(SHAPE, "int8")
    for _ in range(2):
        x = b.op("ADD", [x, x], b.tensor(SHAPE, "int8"))
    assert lowlite.check(b.build(x), "hexagon").fails


def test_post_processing_is_one_cause():
    b = lowlite.Builder()
    boxes = b.op(FC, [b.input(SHAPE), np.ones((4, 4), "f4")], b.tensor(SHAPE))
    scores = b.op("SUM", [b.op("SIN", [boxes], b.tensor(SHAPE)), 1], b.tensor((1,)))
    results = [b.tensor((1,), "int32"), b.tensor((), "int32")]
    b.op("NON_MAX_SUPPRESSION_V4", [boxes, scores, 1, 0.5, 0.5], results)
    [cause] = lowlite.check(b.build(results), npu()).causes
    assert (cause.nodes, "post-processing" in cause.text) == ((1, 2, 3), True)


def failing(**limits):
    target = npu(**limits)

    @target.failure("ABS")
    def never(node):
        """Needs luck."""
        yield "there is none"

    return target


def test_a_failure_counts_only_in_a_node_that_is_delegated():
    model = chain(FC, FC, "SIN", "ABS")
    report = lowlite.check(model, failing())
    assert report.fails
    assert (report.causes[0].nodes, report.causes[0].fails) == ((3,), True)
    assert report.nodes[3].warnings == (
        "there is none, but npu needs luck, or the whole delegate fails",
    )
    spared = lowlite.check(model, failing(max_partitions=1))
    assert not spared.fails and not any(cause.fails for cause in spared.causes)


def test_a_failure_in_a_branch_loses_the_main_graph_too():
    b = lowlite.Builder()
    body = b.subgraph()
    called = body.finish(body.op("ABS", [body.input(SHAPE)], body.tensor(SHAPE)))
    x = b.composite("other", [b.input(SHAPE)], b.tensor(SHAPE), called)
    report = lowlite.check(chain(FC, b=b, x=x), failing())
    assert report.fails
    assert "fails at node 0 of subgraph 1" in report.nodes[1].warnings[0]
