"""Metadata that holds indices stays right through edits, or the edit is refused."""

import numpy as np
import pytest
from model.oracle import unpack
from support import litert, litert_interpreter, native

import lowlite
from lowlite.errors import UnsupportedError
from lowlite.model import Operator

EDGES, PLAN = "model_control_dependencies", "OfflineMemoryAllocation"


def loaded(model, **metadata):
    model.metadata |= metadata
    return lowlite.load(model.to_bytes())


def stored(model, name):
    file = unpack(model.to_bytes())
    [entry] = [entry for entry in file.metadata if entry.name == name.encode()]
    return file.buffers[entry.buffer].data.tobytes()


def edges(*graphs):
    """For indices below 64, each of which takes one byte."""
    lists = ([len(pairs), *(2 * end for pair in pairs for end in pair)] for pairs in graphs)
    return bytes(sum(lists, [1, len(graphs)]))


def npu(operators):
    target = lowlite.Target("npu")
    target.takes(operators)
    return target


def stateful():
    """Nodes: VAR_HANDLE, CEIL, ASSIGN_VARIABLE, READ_VARIABLE, ABS."""
    b = lowlite.Builder()
    handle = b.op("VAR_HANDLE", [], b.tensor((), "resource"), shared_name="state")
    b.op("ASSIGN_VARIABLE", [handle, b.op("CEIL", [b.input((2,))], b.tensor((2,)))], [])
    return b.build(b.op("ABS", [b.op("READ_VARIABLE", [handle], b.tensor((2,)))], b.tensor((2,))))


def test_control_edges_follow_their_nodes_through_fix():
    model = loaded(stateful(), **{EDGES: edges([(1, 4), (2, 3)])})
    fixed = lowlite.fix(model, npu("NEG FLOOR ABS")).model
    ops = [node.op for node in fixed.graphs[0].operators]
    assert ops[1:6] == ["NEG", "FLOOR", "NEG", "ASSIGN_VARIABLE", "READ_VARIABLE"]
    assert stored(fixed, EDGES) == edges([(3, 6), (4, 5)])
    assert litert(fixed, [np.float32([1.5, -2.5])], "default")[0].tolist() == [2, 2]


def test_an_order_holds_without_the_node_between():
    b = lowlite.Builder()
    x = b.input((2,))
    results = [b.op(op, [x], b.tensor((2,))) for op in ("ABS", "NEG", "EXP")]
    model = loaded(b.build(results[::2]), **{EDGES: edges([(0, 1), (1, 2)])})
    del model.graphs[0].operators[1]
    assert stored(model, EDGES) == edges([(0, 1)])


def test_a_new_effect_is_ordered_against_the_others():
    model = loaded(stateful(), **{EDGES: edges([(2, 3)])})
    nodes = model.graphs[0].operators
    nodes.insert(4, Operator("ASSIGN_VARIABLE", list(nodes[2].inputs), []))
    assert stored(model, EDGES) == edges([(0, 2), (2, 3), (3, 4)])


def test_nodes_cannot_move_against_an_edge():
    model = loaded(stateful(), **{EDGES: edges([(2, 3)])})
    nodes = model.graphs[0].operators
    nodes[2:4] = nodes[3], nodes[2]
    with pytest.raises(UnsupportedError, match=f"{EDGES}.* moved against"):
        model.to_bytes()


def test_large_indices_and_a_graph_that_goes():
    b = lowlite.Builder()
    body = b.subgraph()
    index = body.finish(body.op("ABS", [body.input((2,))], body.tensor((2,))))
    x = b.composite("abs", [b.input((2,))], b.tensor((2,)), index)
    for _ in range(70):
        x = b.op("NEG", [x], b.tensor((2,)))
    model = loaded(b.build(x), **{EDGES: bytes([1, 2, 1, 0, 0x8C, 1, 0])})
    fixed = lowlite.fix(model, npu("ABS NEG")).model
    assert (len(fixed.graphs), stored(fixed, EDGES)) == (1, bytes([1, 1, 1, 0, 0x8C, 1]))


def test_an_assigned_entry_is_written_as_it_is():
    model = loaded(stateful(), **{EDGES: edges([(2, 3)])})
    del model.graphs[0].operators[4]
    model.metadata[EDGES] = edges([(0, 1)])
    assert stored(model, EDGES) == edges([(0, 1)])


def planned(model, **offsets):
    words = [offsets.get(x.name, -1) for x in model.graphs[0].tensors]
    return loaded(model, **{PLAN: np.int32([0, 1, len(words), *words]).tobytes()})


def plan_of(model):
    _, _, count, *offsets = np.frombuffer(stored(model, PLAN), np.int32).tolist()
    tensors = litert_interpreter(model.to_bytes()).get_tensor_details()
    assert count == len(tensors)
    return {x["name"]: n for x, n in zip(tensors, offsets, strict=True) if n != -1}


def chain(*operators):
    """Tensors a, b, c and so on, of 16 bytes each."""
    b, names = lowlite.Builder(), iter("abcdef")
    x = b.input((1, 4), name=next(names))
    for op in operators:
        y = b.tensor((1, 4), name=next(names))
        x = b.custom(op, [x], y) if op.islower() else b.op(op, [x], y)
    return b.build(x)


def test_tensors_keep_their_offsets_through_fix():
    model = planned(chain("ABS", "CEIL", "ABS"), a=0, b=16, c=0, d=0)
    fixed = lowlite.fix(model, npu("ABS NEG FLOOR")).model
    assert len(fixed.graphs[0].tensors) == 6
    assert plan_of(fixed) == {"a": 0, "b": 16, "c": 0, "d": 0}


def test_a_tensor_that_lives_longer_does_not_share_memory():
    model = planned(chain("ABS", "NEG"), a=0, b=16, c=0)
    graph = model.graphs[0]
    graph.outputs.append(graph.inputs[0])
    assert plan_of(model) == {"a": 0, "b": 16}


def test_another_operator_is_not_taken_to_work_in_place():
    model = planned(chain("SQUARE"), a=0, b=0)
    assert plan_of(lowlite.fix(model, npu("MUL")).model) == {"a": 0}


def test_a_tensor_that_grows_loses_its_offset():
    model = planned(chain("ABS"), a=0, b=16)
    assert plan_of(lowlite.fix(model, "xnnpack", batch=2).model) == {}


def test_the_operands_of_a_compiled_operator_stay_where_they_are():
    model = planned(chain("ABS", "npu"), a=0, b=16, c=0)
    graph = model.graphs[0]
    graph.outputs.append(graph.inputs[0])
    assert plan_of(model) == {"b": 16, "c": 0}
    graph.outputs[0].shape = (2, 4)
    with pytest.raises(UnsupportedError, match=f"{PLAN}.* tensor 'c' where it is"):
        model.to_bytes()


@pytest.mark.parametrize("name", ["rtmeta", PLAN, EDGES])
def test_an_entry_that_cannot_be_updated_stops_only_changes_to_the_graphs(name):
    model = loaded(chain("SQUARE"), **{name: b"opaque"})
    model.description = "Edited"
    assert stored(model, name) == b"opaque"
    with pytest.raises(UnsupportedError, match=name):
        lowlite.fix(model, npu("MUL"))
    model.graphs[0].operators[0].op = "NEG"
    assert native(model, [np.float32([[1, 2, 3, 4]])])[0].tolist() == [[-1, -2, -3, -4]]
