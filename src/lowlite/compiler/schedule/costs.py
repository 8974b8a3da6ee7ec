"""A rough idea of how long a kernel takes, before it is generated."""

from lowlite.compiler.schedule.steps import Kernel
from lowlite.compiler.select.tiles import PRODUCTS_PER_CYCLE
from lowlite.ir import Node
from lowlite.machines.description import Machine

# Anything that is not listed takes a third of a cycle, since about three run side by side.
SLOW_PRIMITIVES = {"reshape": 0, "requantize": 1.5, "lookup": 8, "divide": 4, "sqrt": 6}
SLOW_PRIMITIVES |= {"winograd_inputs": 3, "winograd_outputs": 8}
SLOW_PRIMITIVES |= dict.fromkeys(["exp", "log", "tanh", "erf", "logistic", "sin", "cos"], 10)


def cycles_per_register(node: Node) -> float:
    return SLOW_PRIMITIVES.get(node.primitive, 1 / 3)


def estimated_cycles(kernel: Kernel, machine: Machine) -> float:
    products = kernel.multiply_adds / PRODUCTS_PER_CYCLE
    stores = sum(store.value.size for store in kernel.stores)
    nodes = sum(node.result.size * cycles_per_register(node) for node in kernel.nodes)
    return (products + stores + nodes) / machine.lanes
