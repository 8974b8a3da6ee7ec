import cProfile
import pstats

import numpy as np
import pytest
from delegate_probe import preview, probe
from hypothesis import given, settings
from hypothesis import strategies as st

import lowlite
from lowlite import Target
from lowlite.delegates.subsets import borders, claimed_subsets
from lowlite.model.numbering import ordered_nodes

METADATA = "model_control_dependencies"


def taking(operators, **limits):
    target = Target("npu", **limits)
    target.takes(operators)
    return target


def chain(*operators):
    b = lowlite.Builder()
    x = b.input((3,))
    for op in operators:
        x = b.op(op, [x], b.tensor((3,)))
    return b.build(x)


def random_graph(random):
    """ADD, MUL and SPLIT on earlier values, with reads and writes of a variable among them."""
    b = lowlite.Builder()
    values = [b.input((2,)), b.constant([1.0, 2.0])]
    handle = b.op("VAR_HANDLE", [], b.tensor((), "resource"), shared_name="state")
    for _ in range(random.randint(1, 30)):
        op = random.choice(["ADD", "MUL"] * 3 + ["SPLIT", "READ_VARIABLE", "ASSIGN_VARIABLE"])
        x, y = random.choices(values[-random.choice([3, 30]) :], k=2)
        operands, count = {
            "SPLIT": ([0, x], 2),
            "READ_VARIABLE": ([handle], 1),
            "ASSIGN_VARIABLE": ([handle, x], 0),
        }.get(op, ([x, y], 1))
        values += b.op(op, operands, [b.tensor((2,)) for _ in range(count)])
    return b.build(random.sample(values, 2))


def real_partitions(model, claimed):
    return probe(model, lambda context: preview(context, claimed))[0]


@settings(max_examples=200)
@given(st.randoms(use_true_random=True), st.sampled_from(["none", "edges", "cut", "version"]))
def test_subsets_are_those_of_litert(random, metadata):
    model = random_graph(random)
    count = len(model.graphs[0].operators)
    edges = [sorted(random.sample(range(count), 2)) for _ in range(random.randrange(5))]
    stored = bytes([1, 1, len(edges), *(2 * end for edge in edges for end in edge)])
    if metadata != "none":
        forms = {"edges": stored, "cut": stored[:-1], "version": b"\2" + stored[1:]}
        model.metadata[METADATA] = forms[metadata]
    model = lowlite.load(model.to_bytes())
    graph = model.graphs[0]
    claimed = {index for index in range(count) if random.random() < 0.6}

    subsets = claimed_subsets(graph.operators, claimed, ordered_nodes(model)[0])
    got = [
        (subset, *(sorted(map(graph.tensors.index, side)) for side in sides))
        for subset, sides in zip(
            subsets, borders(graph.operators, subsets, graph.outputs), strict=True
        )
    ]
    assert got == real_partitions(model, claimed)


@given(st.randoms(use_true_random=True), st.integers(1, 4), st.integers(1, 3))
def test_the_largest_are_kept_and_partitioned_again(random, most, least):
    model = random_graph(random)
    target = taking("ADD SPLIT READ_VARIABLE")
    report = lowlite.check(model, target, max_partitions=most, min_nodes=least)
    offered = real_partitions(model, [node.index for node in report.nodes if node.accepted])
    largest = sorted((nodes for nodes, _, _ in offered), key=len, reverse=True)[:most]
    kept = [index for nodes in largest if len(nodes) >= least for index in nodes]
    want = [tuple(nodes) for nodes, _, _ in real_partitions(model, kept)]
    assert [partition.nodes for partition in report.partitions] == want
    for node in report.nodes:
        assert node.delegated == (node.index in kept) == (not node.reasons)


def test_each_limit_has_its_reason():
    model = chain(*["ABS", "NEG", "ABS", "ABS", "NEG", "ABS", "ABS", "ABS"])
    nodes = lowlite.check(model, taking("ABS", max_partitions=1, min_nodes=2)).nodes
    assert nodes[0].reasons == (
        "its partition has 1 node, but npu needs at least 2 nodes in a partition",
    )
    assert "takes only the largest partition" in nodes[2].reasons[0]
    assert [node.partition for node in nodes] == [None] * 5 + [0] * 3


@pytest.mark.parametrize("edge", [(2, 0), (0, 50)], ids=["circular", "outside"])
def test_impossible_control_edges_refuse_the_graph(edge):
    model = chain("ABS", "ABS")
    model.metadata[METADATA] = bytes([1, 1, 1, *edge])
    report = lowlite.check(model, taking("ABS"))
    assert not report.partitions
    assert "cannot order" in report.nodes[0].reasons[0]


@pytest.mark.parametrize(("last", "nodes"), [("ABS", (0, 1, 2)), ("NEG", (1,))])
def test_float16_weights_go_only_with_the_whole_graph(last, nodes):
    b = lowlite.Builder()
    weights = b.op("DEQUANTIZE", [np.ones(3, "float16")], b.tensor((3,)))
    x = b.op("ADD", [b.input((3,), name="x"), weights], b.tensor((3,)))
    model = b.build(b.op(last, [x], b.tensor((3,))))
    target = taking("DEQUANTIZE ADD ABS", reads_float16=True)
    (partition,) = lowlite.check(model, target).partitions
    assert (partition.nodes, partition.inputs, partition.input_bytes) == (nodes, ("x",), 12)


def test_a_composite_taken_whole_gets_the_work_of_its_decomposition():
    b = lowlite.Builder()
    inner = b.subgraph()
    operands = [inner.input((2, 3)), np.ones((5, 3), "float32")]
    body = inner.finish(inner.op("FULLY_CONNECTED", operands, inner.tensor((2, 5))))
    model = b.build(b.composite("dense", [b.input((2, 3))], b.tensor((2, 5)), body))

    whole = lowlite.check(model, taking("STABLEHLO_COMPOSITE:dense"))
    assert (whole.share, whole.causes, whole.partitions[0].multiply_adds) == (1, (), 30)
    inside = lowlite.check(model, taking("FULLY_CONNECTED"))
    assert (inside.share, [partition.subgraph for partition in inside.partitions]) == (1, [1])


def test_the_work_grows_linearly():
    """Counts calls, which a sweep of the plan for each of the many subsets would square."""

    def calls(pairs):
        model = chain(*["ABS", "NEG"] * pairs)
        with cProfile.Profile() as profile:
            report = lowlite.check(model, taking("ABS", static_only=True))
        assert len(report.partitions) == pairs
        return pstats.Stats(profile).total_calls

    assert calls(1000) < 10.5 * calls(100)
