"""Branches, loops, checks and sizes that a run reveals."""

from collections.abc import Sequence

import numpy as np

from lowlite import ir
from lowlite.errors import UnsupportedError
from lowlite.export.onnx.graph import Graph
from lowlite.export.onnx.scope import OnnxTranslator, Tensor, natural, rule
from lowlite.ir.dimensions import symbols_in

_TRUTH = ir.Type(np.dtype(bool), ())


@rule("host")
def host(scope: OnnxTranslator, node: ir.Node, *operands: ir.Value) -> None:
    raise UnsupportedError("it runs in Python, and has no form in ONNX")


@rule("checked")
def checked(scope: OnnxTranslator, node: ir.Node, x: ir.Value, condition: ir.Value) -> ir.Value:
    """ONNX has no assertion, but an index out of range stops a run, and names its node."""
    if scope.number(condition):
        return x
    only, index = scope.emit("Unsqueeze", scope[x].name, scope.vector([0])), ~condition
    inputs = only, scope.read(ir.convert(index, np.int32))
    [name] = scope.graph.add("Gather", inputs, 1, f"{scope.label}: {node['message']}")
    return scope.value(name, x.type, scope[x].order)


@rule("read_size")
def read_size(scope: OnnxTranslator, node: ir.Node, x: ir.Value) -> ir.Value:
    (symbol,), wide = symbols_in(node["symbol"]), ir.convert(x, np.int64)
    inside = (wide >= symbol.low) & (wide <= symbol.high)
    x = ir.checked(x, inside, f"a size is outside {symbol.low}..{symbol.high}")
    scope.sizes[symbol] = scope.vector([x])
    return x


def _give(graph: Graph, names: Sequence[str], types: Sequence[ir.Type]) -> Graph:
    for name, type in zip(names, types, strict=True):
        graph.output(name, graph.names.claim("result"), type)
    return graph


@rule("branch")
def branch(
    scope: OnnxTranslator, node: ir.Node, index: ir.Value, *operands: ir.Value
) -> list[ir.Value]:
    """An If for each region but the last, with the rest in its else branch."""
    arguments, types = [scope[x] for x in operands], node["types"]
    tests = [scope.read(ir.equal(index, n)) for n in range(len(node.regions) - 1)]

    def results(region: ir.Program, graph: Graph) -> Sequence[str]:
        return [*map(scope.call(region, arguments, graph).read, region.outputs)]

    def choose(first: int, graph: Graph) -> Sequence[str]:
        if first == len(tests):
            return results(node.regions[first], graph)
        taken, rest = Graph(graph), Graph(graph)
        _give(taken, results(node.regions[first], taken), types)
        _give(rest, choose(first + 1, rest), types)
        branches = {"then_branch": taken, "else_branch": rest}
        return graph.add("If", [tests[first]], len(types), scope.label, **branches)

    return [*map(scope.value, choose(0, scope.graph), types)]


@rule("loop")
def loop(scope: OnnxTranslator, node: ir.Node, *operands: ir.Value) -> list[ir.Value]:
    """Loop tests before the first trip and at the end of each. What no trip changes is captured."""
    (condition, body), results = node.regions, list(operands)
    carried = [i for i, x in enumerate(body.inputs) if body.outputs[i] is not x]
    if not carried:
        return results

    def goes_on(arguments: Sequence[Tensor], graph: Graph) -> str:
        return scope.call(condition, arguments, graph).read(condition.outputs[0])

    arguments = [scope[x] for x in operands]
    initial = [goes_on(arguments, scope.graph), *(scope.read(operands[i]) for i in carried)]
    graph = Graph(scope.graph)
    graph.input("trip", ir.Type(np.dtype(np.int64), ()))
    graph.input("goes_on", _TRUTH)
    for i in carried:
        x = body.inputs[i]
        arguments[i] = Tensor(graph.input("carried", x.type), natural(x.rank))
    trip = scope.call(body, arguments, graph)
    updated = [trip.read(body.outputs[i]) for i in carried]
    for i, name in zip(carried, updated, strict=True):
        arguments[i] = Tensor(name, arguments[i].order)
    types = [node["types"][i] for i in carried]
    _give(graph, [goes_on(arguments, graph), *updated], [_TRUTH, *types])
    names = scope.emit_many("Loop", len(carried), None, *initial, body=graph)
    for i, name, type in zip(carried, names, types, strict=True):
        results[i] = scope.value(name, type)
    return results
