"""Arm NN's classic delegate: its visitors' own checks, then a question to each backend in turn.

The first backend that says yes gets the node. CpuRef's answers are known. CpuAcc and GpuAcc ask
the Arm Compute Library, whose answers depend on its version and on the hardware; so with either
in the list, only a visitor's refusal is certain.
"""

from collections.abc import Iterator
from functools import cache

from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Rule, either
from lowlite.delegates.targets.armnn import failures, padding
from lowlite.delegates.targets.armnn.reference import cpu_ref
from lowlite.delegates.targets.armnn.visitors import armnn

__all__ = ["armnn", "failures", "padding"]


@cache
def _final_when_alone(rule: Rule) -> Rule:
    """One of CpuRef's rules, which refuses a node only if there is no other backend to ask."""

    def test(node: Node) -> Iterator[str]:
        if set(node.backends) == {cpu_ref.name}:
            yield from rule.findings(node)

    return Rule(test, "refusal", f"{rule.text.removesuffix('.')} (for CpuRef).")


for _operator, _rules in cpu_ref.operators.items():
    armnn.takes(_operator, *map(_final_when_alone, _rules))


@armnn.note()
def compute_library_decides(node: Node) -> Iterator[str]:
    """Only the device can say what CpuAcc and GpuAcc take, as they ask the Compute Library."""
    backends = list(dict.fromkeys(node.backends))
    others = [backend for backend in backends if backend != cpu_ref.name]
    if not others:
        return
    if others == backends:
        yield f"the node stays with LiteRT unless {either(others)} takes it"
        return
    against = [found for rule in cpu_ref.operators[node.name] for found in rule.findings(node)]
    if against:
        yield f"CpuRef refuses ({', '.join(against)}), which leaves {either(others)}"
    elif earlier := backends[: backends.index(cpu_ref.name)]:
        yield f"the node falls to the slow CpuRef unless {either(earlier)} takes it"
