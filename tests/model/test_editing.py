import numpy as np
from support import assert_close, litert

import lowlite
from lowlite.model import editing


def test_a_copy_shares_only_the_weights():
    b = lowlite.Builder()
    model = b.build(b.op("ADD", [b.input((2,)), [1.0, 2.0]], b.tensor((2,))))
    before, twin = model.to_bytes(), editing.copy(model)
    [node], [original] = twin.graphs[0].operators, model.graphs[0].operators
    assert (twin.to_bytes(), node.inputs[1].buffer) == (before, original.inputs[1].buffer)
    node.options["fused_activation_function"], node.outputs[0].name = "RELU", "renamed"
    assert model.to_bytes() == before


def test_pruning_renumbers_the_subgraphs_that_remain():
    b = lowlite.Builder()
    x, results = b.input((2,)), []
    for op in ("ABS", "NEG"):
        body = b.subgraph()
        index = body.finish(body.op(op, [body.input((2,))], body.tensor((2,))))
        results.append(b.composite(op, [x], b.tensor((2,)), index))
    model = b.build(results[1])
    editing.prune(model)
    assert (len(model.graphs), len(model.graphs[0].tensors)) == (2, 2)
    assert_close(litert(model, [np.float32([1, -2])]), [np.float32([-1, 2])])
