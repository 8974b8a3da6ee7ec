"""Computing GELU as one function, which needs neither the division nor the root that erf does."""

import numpy as np

from lowlite import ir
from lowlite.compiler.passes.matching import number_of, operands_of
from lowlite.ir import Node, Program, Trait, Type, Value, regions
from lowlite.ir.primitives import ELEMENTWISE, primitive


@primitive(ELEMENTWISE | Trait.NEVER_FOLDED, regions=regions.elementwise)
def gelu(x: Value) -> Type:
    """x times the standard normal distribution's share below x, in float32."""
    return x.type


def fuse_gelus(program: Program) -> Program:
    return ir.rewrite(program, _as_gelu)


def _as_gelu(node: Node) -> Value | None:
    """If the node is (0.5 * x) * (1 - erf(x * -sqrt(0.5)))."""
    if node.primitive != "multiply" or node.result.dtype != np.float32:
        return None
    match operands_of(node.operands[0], "multiply"), operands_of(node.operands[1], "subtract"):
        case (half, x), (one, erf) if erf.node.primitive == "erf":
            match operands_of(erf.node.operands[0], "multiply"):
                case same, factor if same is x:
                    numbers = [*map(number_of, (half, one, factor))]
                    return gelu(x) if numbers == [0.5, 1, -np.float32(0.5**0.5)] else None
    return None
