"""Replacing a long function of one byte by a table of its 256 values."""

import numpy as np

from lowlite import ir
from lowlite.compiler.schedule.costs import cycles_per_register
from lowlite.ir import Node, Program, Value
from lowlite.machines.description import Machine

LONGEST_CHAIN = 64


def tabulate_chains(program: Program, machine: Machine) -> Program:
    """Such as a quantized hard swish, or a logistic function times its own input."""
    chains: dict[Value, tuple[Value, set[Node]]] = {}  # the byte it depends on, and through what

    def tabulated(node: Node) -> Value | None:
        if not node.has(ir.Trait.ELEMENTWISE) or not _is_uniform(node):
            return None
        varying = [chains.get(x, (x, set())) for x in node.operands if not x.node.is_constant]
        if len({source for source, _ in varying}) != 1 or not _is_byte(source := varying[0][0]):
            return None
        nodes = {node}.union(*(nodes for _, nodes in varying))
        if len(nodes) > LONGEST_CHAIN or node.result.shape != source.shape:
            return None
        chains[node.result] = source, nodes
        is_slower = cycles_per_register(nodes, machine) > machine.costs.byte_lookup
        # Converters dequantize and quantize again around an operator that only moves elements.
        may_cancel = node.result.dtype == source.dtype
        if not (_is_byte(node.result) and len(nodes) > 1 and (is_slower or may_cancel)):
            return None
        limits = np.iinfo(source.dtype)
        every = np.arange(limits.min, limits.max + 1).astype(source.dtype)
        (results,) = ir.rebuild([node.result], {source: ir.constant(every)})
        table = np.asarray(ir.constant_value(results)).ravel()
        if may_cancel and np.array_equal(table, every):
            return source
        if not is_slower:
            return None
        result = ir.lookup(source, table)
        chains[result] = source, {result.node}
        return result

    return ir.rewrite(program, tabulated)


def _is_byte(x: Value) -> bool:
    return ir.is_integer(x.dtype) and x.dtype.itemsize == 1


def _is_uniform(node: Node) -> bool:
    """Whether it treats every element alike."""
    constants = [x for x in node.operands if x.node.is_constant]
    return all(x.size == 1 for x in constants) and np.size(node.attributes.get("scale", 1)) == 1
