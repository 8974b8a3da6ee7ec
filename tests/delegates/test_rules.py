import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import lowlite
from lowlite import Target
from lowlite.delegates import conditions as c
from lowlite.delegates import find_target
from lowlite.delegates.nodes import GraphView
from lowlite.delegates.rules import rule
from lowlite.delegates.targets import TARGETS
from lowlite.model.format import schema

PROJECT = Path(__file__).parents[2]


def convolution(**options):
    b = lowlite.Builder()
    operands = [b.input((1, 8, 8, 3)), np.ones((4, 2, 2, 3), "float32"), None]
    return b.build(b.op("CONV_2D", operands, b.tensor((1, 2, 2, 4)), **options))


def verdict(model, *rules):
    npu = Target("npu")
    npu.takes("CONV_2D", *rules)
    return lowlite.check(model, npu).nodes[0]


@rule
def stride_fits(node, limit):
    """Strides are at most {limit}."""
    if node.options["stride_h"] > limit:
        yield f"stride_h is {node.options['stride_h']}"


@pytest.mark.parametrize(
    ("passing", "failing", "reason"),
    [
        (
            stride_fits(limit=4),
            stride_fits(limit=3),
            "stride_h is 4, but npu requires that strides are at most 3",
        ),
        (c.rank(4), c.rank(3), "output 0 has rank 4, but npu needs inputs and outputs of rank at"),
        (c.version(3), c.version(2), "is 3, but npu needs the operator version to be at most 2"),
        (c.version(3, 3), c.version(4, 4), "is 3, but npu needs the operator version to be 4"),
        (
            c.constant(1, 2, 3),
            c.constant(0),
            "input 0 is set at run time, but npu needs input 0 to be constant",
        ),
        (c.activation("TANH"), c.activation("NONE RELU"), "TANH, but npu needs the fused act"),
        (c.input_count(2, 3), c.input_count(1, 2), "is 3, but npu needs 1 or 2 inputs"),
        (c.output_count(1), c.output_count(2), "the number of outputs is 1"),
        (c.input_types("FLOAT32"), c.input_types("INT8", 1), "input 1 is float32, but npu needs"),
        (c.output_types("FLOAT32"), c.output_types("INT8 UINT8"), "output to be int8 or uint8"),
        (c.option("stride_h", 4), c.option("stride_h", 1, 2), "needs stride_h to be 1 or 2"),
        (
            c.inputs("FLOAT32", "FLOAT32", "INT32", "INT32", optional=1),
            c.inputs("FLOAT32", "INT8 UINT8"),
            "inputs is 3, input 1 is float32, but npu needs inputs of types (float32, int8/uint8)",
        ),
    ],
)
def test_conditions(passing, failing, reason):
    model = convolution(stride_h=4, version=3, fused_activation_function="TANH")
    assert verdict(model, passing).accepted
    refused = verdict(model, passing, failing)
    assert not refused.accepted
    assert [reason in text for text in refused.reasons] == [True]


def test_a_node_reports_every_violation():
    rules = c.rank(3), stride_fits(limit=1), c.constant(0)
    assert len(verdict(convolution(stride_h=2), *rules).reasons) == 3


def test_options_without_a_table_are_zero():
    model = convolution()
    operator = model.graphs[0].operators[0]
    operator.options, operator.has_options = {}, False
    assert verdict(model.to_bytes(), c.option("dilation_h_factor", 0)).accepted


def test_warnings_and_notes_are_for_accepted_nodes():
    npu = Target("npu", title="the NPU")
    npu.takes("CONV_2D", stride_fits(limit=1))

    @npu.warning("CONV_2D")
    def bias_is_read(node):
        """A missing bias is read anyway."""
        if not node.input(2):
            yield "there is no bias"

    @npu.note()
    def memory(node):
        """SRAM may run out."""
        yield ""

    (accepted,) = lowlite.check(convolution(stride_h=1), npu).nodes
    assert accepted.delegated
    assert accepted.warnings == ("there is no bias; on the NPU, a missing bias is read anyway",)
    assert accepted.notes == ("on the NPU, SRAM may run out",)
    (refused,) = lowlite.check(convolution(stride_h=2), npu).nodes
    assert (refused.warnings, refused.notes) == ((), ())


def test_a_rule_that_trips_refuses_the_node():
    @rule
    def bias_is_flat(node):
        """The bias has rank 1."""
        if len(node.inputs[2].shape) != 1:
            yield "it has not"

    (reason,) = verdict(convolution(), bias_is_flat).reasons
    assert reason.startswith("a rule cannot be tested (the bias has rank 1")
    (reason,) = verdict(convolution(), bias_is_flat, c.input_count(4)).reasons
    assert reason.startswith("the number of inputs is 3")


@pytest.mark.parametrize("target", TARGETS)
def test_malformed_nodes_get_a_verdict(target):
    b = lowlite.Builder()
    scalar, cube = b.input(()), b.input((1, 0, 2, 2), "int8")
    shapes = [[], [None] * 3, [scalar], [cube, scalar], [cube, [7], cube], [cube] * 4]
    for op in set(schema.OPERATORS) - {"CUSTOM"}:
        for count, operands in enumerate(shapes):
            node = lowlite.model.Operator(op, [], [b.tensor((2,)) for _ in range(count % 3)])
            node.inputs = [b.constant(x) if isinstance(x, list) else x for x in operands]
            b._graph.operators.append(node)
    for node in lowlite.check(b.build(scalar), target).nodes:
        assert node.delegated or node.reasons


def test_a_verdict_can_depend_on_the_consumers():
    npu = Target("npu")
    npu.takes("ABS")

    @npu.rule("DEQUANTIZE")
    def is_folded(node):
        """Weights are unpacked for accepted nodes only."""
        assert node.graph.stored_source(node.output) is node.inputs[0]
        yield from (user.op for user in node.graph.consumers(node.output) if not user.accepted)

    b = lowlite.Builder()
    weights = [b.op("DEQUANTIZE", [np.ones(2, "float16")], b.tensor((2,))) for _ in range(2)]
    uses = [("ABS", 0), ("ABS", 1), ("NEG", 1)]
    model = b.build([b.op(op, [weights[which]], b.tensor((2,))) for op, which in uses])
    verdicts = [node.accepted for node in lowlite.check(model, npu).nodes]
    assert verdicts == [True, False, True, True, False]


def test_an_operator_can_be_judged_before_it_is_in_the_graph():
    npu = Target("npu")
    npu.takes("CONV_2D", stride_fits(limit=1))
    graph = GraphView(convolution(stride_h=2), 0, npu)
    (node,) = graph.nodes
    assert not node.accepted
    assert graph.judge(replace(node.operator, options={"stride_h": 1})).accepted


def test_deriving_leaves_the_original_alone():
    old = Target("old")
    old.takes("CONV_2D", stride_fits(limit=1), c.rank(4))
    new, gone = old.derive("new"), old.derive("gone")
    new.drop("CONV_2D", stride_fits)
    gone.drop("CONV_2D")
    model = convolution(stride_h=2)
    assert [lowlite.check(model, target).share for target in (old, new, gone)] == [0, 1, 0]


def test_custom_operators_are_taken_by_name():
    b = lowlite.Builder()
    model = b.build([b.custom(code, [b.input((1,))], b.tensor((1,))) for code in ("Mine", "Other")])
    npu = Target("npu")
    npu.takes("CUSTOM:Mine")
    mine, other = lowlite.check(model, npu).nodes
    assert mine.accepted
    assert other.reasons == ("CUSTOM:Other is not supported on npu",)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: find_target("tpu"), "hexagon, hexagon-2026, armnn, ynnpack, xnnpack, gpu"),
        (lambda: Target("npu").takes("CONV2D"), "no operator 'CONV2D'"),
        (lambda: Target("npu", max_partitions=0), "at least 1"),
        (lambda: stride_fits.text, "stride_fits does not fit its limits"),
        (lambda: lowlite.check(convolution(), "armnn", backends=["Npu"]), "no backend 'Npu'"),
        (lambda: lowlite.check(convolution(), "armnn", backends=[]), "Name a backend"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(lowlite.Error, match=message):
        mistake()


def test_the_list_of_rules_is_current():
    script = runpy.run_path(PROJECT / "scripts/list_delegate_rules.py")
    page = script["DESTINATION"].read_text("utf-8")
    assert page == script["render"](), "Run scripts/list_delegate_rules.py"


def test_a_rule_that_could_never_apply_is_an_error():
    target = Target("npu")
    with pytest.raises(lowlite.Error, match="Call the decorator"):
        target.rule(lambda node: (yield "wrong"))
    with pytest.raises(lowlite.Error, match="must yield"):
        target.rule("ADD")(lambda node: "wrong")


def doubling():
    b = lowlite.Builder()
    x = b.input((4,))
    return b.build(b.op("ADD", [x, x], b.tensor((4,))))


def test_conditions_take_names_in_either_case():
    target = Target("npu")
    target.takes("ADD", c.input_types("float32"), c.activation("none"))
    target.require(c.inputs("float32", "float32"), c.output_types("float32"))
    assert lowlite.check(doubling(), target).share == 1


def test_slips_in_a_declaration_are_errors():
    with pytest.raises(lowlite.Error, match=r"no TensorType 'FLOAT'.*FLOAT32"):
        c.input_types("float")
    with pytest.raises(lowlite.Error, match="rank is not a rule"):
        Target("npu").require(c.rank)


def test_a_users_faulty_rule_is_named():
    target = Target("npu")

    @target.rule("ADD")
    def unfinished(node):
        yield node.index
        raise NotImplementedError

    with pytest.raises(lowlite.Error, match="Rule unfinished of npu fails at ADD with NotImpl"):
        lowlite.check(doubling(), target)


def test_a_users_warning_neither_fails_silently_nor_needs_text():
    target = Target("npu")

    @target.warning("ADD")
    def misspelt(node):
        yield node.version
        yield node.optons

    [warning] = lowlite.check(doubling(), target).nodes[0].warnings
    assert warning.startswith("1, the rule raised AttributeError")
