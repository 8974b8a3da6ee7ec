"""Primitive programs as ONNX models: a rule for each primitive, and standard forms before it."""

import onnx
from onnx import helper

from lowlite import ir
from lowlite.export.onnx import composites, control, indexing, products, reductions  # noqa: F401
from lowlite.export.onnx.graph import Graph
from lowlite.export.onnx.scope import OnnxTranslator, Tensor, natural
from lowlite.export.translator import check_interface
from lowlite.version import __version__

# The first with Gelu. A later one would only shut out older runtimes.
OPSET = 20


def translate(program: ir.Program, exact: bool) -> onnx.ModelProto:
    """State becomes the inputs `state_N`, which have defaults, and the outputs `next_state_N`."""
    check_interface(program)
    graph, states = Graph(), [f"state_{number}" for number in range(len(program.states))]
    wanted = [x.node["name"] or "input" for x in program.inputs] + states
    inputs = [graph.input(name, x.type) for name, x in zip(wanted, program.parameters, strict=True)]
    wanted = [name or "output" for name in program.output_names] + [f"next_{x}" for x in states]
    outputs = [graph.names.claim(name) for name in wanted]

    scope = OnnxTranslator(graph, exact)
    for x, name in zip(program.parameters, inputs, strict=True):
        scope.bind(x, Tensor(name, natural(x.rank)))
    for x, name in zip(program.results, outputs, strict=True):
        graph.output(scope.read(x), name, x.type)

    initial = (state.initial for state in program.states)
    return helper.make_model_gen_version(
        graph.finish(dict(zip(inputs[len(program.inputs) :], initial, strict=True))),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="lowlite",
        producer_version=__version__,
    )
