"""Lowering some of a graph's nodes, while another engine runs the rest and owns all state."""

from collections.abc import Mapping, Sequence

from lowlite import ir
from lowlite.errors import Error, UnsupportedError
from lowlite.lowering.context import Context
from lowlite.lowering.operation import LOWERINGS, Operation, name_of
from lowlite.lowering.regions import is_native
from lowlite.lowering.scope import Scope
from lowlite.model import Model, Operator, Tensor
from lowlite.model.annotated import is_annotated
from lowlite.model.calls import reachable

# LiteRT holds these packed or as objects, where generated code wants a plain array.
_FOREIGN_TYPES = ("INT2", "INT4", "UINT4", "STRING", "RESOURCE", "VARIANT")


def lower_part(
    context: Context,
    graph: int,
    nodes: Sequence[int],
    shapes: Mapping[Tensor, ir.Shape],
    outputs: Sequence[Tensor],
) -> ir.Program:
    """A static program whose inputs are the tensors in `shapes`."""
    part = _Part(context, graph)
    inputs = [part.provide(tensor, shape) for tensor, shape in shapes.items()]
    for index in nodes:
        part.add(index)
    return ir.Program(inputs, [part.values[tensor] for tensor in outputs])


def survey(
    context: Context, graph: int, parts: Sequence[Sequence[int]]
) -> tuple[dict[int, str], list[int]]:
    """Try the parts at their declared shapes, in the order that they run.

    Returns why each node that fails does so, and those of them whose shapes depend on data.
    """
    whole = context.model.graphs[graph]
    refused, dynamic = {}, []
    for nodes in parts:
        part = _Part(context, graph)
        for index in nodes:
            for x in filter(None, whole.operators[index].inputs):
                if x not in part.values and (x in whole.inputs or not x.is_constant):
                    part.provide(x, context.shapes.get(x, x.shape))
            try:
                part.add(index)
            except Error as error:
                refused[index] = str(error)
                dynamic += [index] if isinstance(error, ir.UndecidableError) else []
                part.forget(index)
    return refused, dynamic


class _Part(Scope):
    def __init__(self, context: Context, graph: int) -> None:
        super().__init__(context)
        self._graph, self._operators = graph, context.model.graphs[graph].operators
        self.values: dict[Tensor, ir.Value] = {}
        self._checked: set[ir.Value] = set()

    def provide(self, tensor: Tensor, shape: ir.Shape) -> ir.Value:
        self.values[tensor] = ir.parameter(tensor.dtype, shape, tensor.name)
        return self.values[tensor]

    def add(self, index: int) -> None:
        op = Operation(self._operators[index], self, self._graph, index)
        if obstacle := _obstacle(self.model, op.operator):
            raise UnsupportedError(f"{op.source}: {obstacle}")
        self._visit(op, self.values)
        if self.states:
            raise UnsupportedError(f"{op.source}: it keeps state between runs")
        nodes = ir.schedule([self.values[x] for x in op.operator.outputs], self._checked)
        if not all(node.is_constant or is_native(node) for node in nodes):
            raise ir.UndecidableError(f"{op.source}: its shapes depend on data")
        self._checked.update(x for node in nodes for x in node.results)

    def forget(self, index: int) -> None:
        """Drop whatever a node that failed has left."""
        self.states.clear()
        for tensor in self._operators[index].outputs:
            self.values.pop(tensor, None)
            self.context.shapes.pop(tensor, None)


def _obstacle(model: Model, operator: Operator) -> str | None:
    called = [] if is_annotated(operator) else operator.subgraphs
    callees = [model.graphs[number] for number in reachable(model, called, skips=is_annotated)]
    for each in (operator, *(inner for callee in callees for inner in callee.operators)):
        if name_of(each) not in LOWERINGS:
            return f"lowlite has no {name_of(each)!r}"
        if not each.outputs:
            return "it runs only for its effect"
        for x in filter(None, (*each.inputs, *each.outputs)):
            if x.is_variable:
                return f"tensor {x.name!r} is a variable"
            if x.type in _FOREIGN_TYPES and not x.is_constant:
                return f"tensor {x.name!r} is {x.type}"
    return None
