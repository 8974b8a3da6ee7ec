"""Code that runs elsewhere: it uses only instructions that the machine there can be asked about.

A CPU's name gives LLVM dozens of extensions to use. So such code starts from the oldest CPU of its
architecture and adds a short list of features, which is then all that a loader has to check.
"""

from dataclasses import replace

from lowlite.machines.cpus import ARM_INSTRUCTION_SETS, X86_INSTRUCTION_SETS, Cpu, is_arm
from lowlite.system.features import AARCH64, X86_64

_WITHOUT_SSE4 = ("x86-64", "core2", "penryn")
# Every CPU that has the first has the second, which LLVM puts to use.
_COMPANIONS = {"avx2": "f16c", "avx512f": "avx512cd"}


def needed_features(cpu: Cpu) -> frozenset[str]:
    """By the names that `cpu_features` gives them."""
    if is_arm(cpu.triple):
        return frozenset({AARCH64, *ARM_INSTRUCTION_SETS[cpu.instruction_set]})
    needs = X86_INSTRUCTION_SETS[cpu.instruction_set]
    companions = [_COMPANIONS[x] for x in needs if x in _COMPANIONS]
    sse4 = ["sse4.2"] if needs or cpu.name not in _WITHOUT_SSE4 else []
    return frozenset({X86_64, *needs, *companions, *sse4})


def restricted(cpu: Cpu) -> Cpu:
    """Still tuned for its name, but with no instructions beyond its `needed_features`.

    Nothing is left of the machine that compiles: neither its caches nor its system.
    """
    cpu = replace(cpu, convention="ccc", caches=None)
    added = [f"+{x}" for x in sorted(needed_features(cpu) - {X86_64, AARCH64})]
    if is_arm(cpu.triple):
        return replace(cpu, baseline="generic", features=",".join([*added, "+reserve-x18"]))
    return replace(cpu, baseline="x86-64", features=",".join(added))


def rank(cpu: Cpu) -> tuple[int, int]:
    """Among those that one machine can run, the lowest is the fastest."""
    order = [*X86_INSTRUCTION_SETS, *ARM_INSTRUCTION_SETS]
    return order.index(cpu.instruction_set), -len(needed_features(cpu))
