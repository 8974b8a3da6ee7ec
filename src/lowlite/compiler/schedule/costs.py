"""A rough idea of how long a kernel takes, before it is generated."""

from collections.abc import Iterable

from lowlite.compiler.schedule.kernel import Kernel
from lowlite.ir import Node
from lowlite.machines.description import Machine


def cycles_per_register(nodes: Iterable[Node], machine: Machine) -> float:
    """To take one register of values through all of these nodes."""
    return sum(machine.costs.of(node.primitive) for node in nodes)


def estimated_cycles(kernel: Kernel, machine: Machine) -> float:
    products = kernel.multiply_adds / machine.costs.products_per_cycle
    stores = sum(store.value.size for store in kernel.stores)
    nodes = sum(node.result.size * machine.costs.of(node.primitive) for node in kernel.nodes)
    return (products + stores + nodes) / machine.lanes
