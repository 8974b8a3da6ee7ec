"""The CPUs that have kernels, by name."""

import difflib
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from lowlite.errors import InputError
from lowlite.machines.microcontrollers import CORES, core_for

X86_TRIPLE, ARM_TRIPLE = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"

# The x86 instruction sets that have kernels of their own, best first, and what each needs.
X86_INSTRUCTION_SETS = {
    "avx512-vnni": {"avx2", "fma", "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni"},
    "avx512": {"avx2", "fma", "avx512f", "avx512bw", "avx512dq", "avx512vl"},
    "avx-vnni": {"avx2", "fma", "avxvnni"},
    "avx2": {"avx2", "fma"},
    "portable": set(),
}
# LLVM cannot be asked what a named CPU has, and ends the process on an x86 name it does not know.
X86_CPUS = {
    "avx512-vnni": "cascadelake cooperlake icelake-client icelake-server rocketlake tigerlake "
    "sapphirerapids emeraldrapids graniterapids diamondrapids znver4 znver5",
    "avx512": "x86-64-v4 skylake-avx512 cannonlake",
    "avx-vnni": "alderlake raptorlake meteorlake arrowlake lunarlake pantherlake gracemont "
    "sierraforest grandridge clearwaterforest",
    "avx2": "x86-64-v3 haswell broadwell skylake bdver4 znver1 znver2 znver3",
    "portable": "x86-64 x86-64-v2 core2 penryn nehalem westmere sandybridge ivybridge "
    "silvermont goldmont goldmont-plus tremont btver2",
}
ARM_INSTRUCTION_SETS = {"neon-i8mm": {"dotprod", "i8mm"}, "neon-dot": {"dotprod"}, "neon": set()}
ARM_CPUS = {
    "neon-i8mm": "cortex-a510 cortex-a520 cortex-a710 cortex-a715 cortex-a720 cortex-a725 "
    "cortex-x2 cortex-x3 cortex-x4 cortex-x925 neoverse-n2 neoverse-n3 neoverse-v1 neoverse-v2 "
    "neoverse-v3 ampere1 ampere1a ampere1b grace oryon-1 apple-a15 apple-a16 apple-a17 apple-a18 "
    "apple-a19 apple-m2 apple-m3 apple-m4 apple-m5",
    "neon-dot": "cortex-a55 cortex-a65 cortex-a75 cortex-a76 cortex-a77 cortex-a78 cortex-a78ae "
    "cortex-a78c cortex-x1 neoverse-e1 neoverse-n1 tsv110 apple-a13 apple-a14 apple-m1",
    "neon": "generic cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73 a64fx carmel kryo "
    "thunderx2t99 apple-a10 apple-a11 apple-a12",
}
HEXAGON_CPUS = {"hvx": "hexagonv66"}
LINUX_ARM_FEATURES = {"asimddp": "dotprod", "i8mm": "i8mm"}  # and LLVM's names for them


class Caches(NamedTuple):
    """In bytes, for data. Where cores share a cache, each counts its part."""

    first_level: int
    second_level: int


@dataclass(frozen=True)
class Cpu:
    triple: str
    name: str  # LLVM's name for the CPU
    features: str  # additions to and removals from what that name implies
    instruction_set: str
    # Of calls between generated code and the system. Within an image, all are those of `triple`.
    convention: str = "ccc"
    # An older CPU that `features` adds to instead, so that `name` implies only how to tune.
    baseline: str = ""
    caches: Caches | None = None  # only a host's are known; a name implies its family's


def is_arm(triple: str) -> bool:
    return triple.startswith(("aarch64", "arm64"))


def by_name(cpus: dict[str, str]) -> dict[str, str]:
    """Each CPU's name, and its instruction set."""
    return {name: kernels for kernels, names in cpus.items() for name in names.split()}


def best_of(instruction_sets: dict[str, set[str]], present: set[str]) -> str:
    return next(name for name, needs in instruction_sets.items() if needs <= present)


def named_target(triple: str, name: str, features: str = "") -> Cpu:
    known = by_name(ARM_CPUS if is_arm(triple) else X86_CPUS)
    if name not in known:
        raise _unknown(name, "LOWLITE_CPU", known)
    if is_arm(triple):
        return arm_target(triple, name, known[name])
    return Cpu(triple, name, features, known[name])


def device_target(name: str) -> Cpu:
    """Any CPU that has kernels. Objects are ELF, but for a Mac."""
    if name in by_name(X86_CPUS):
        return named_target(X86_TRIPLE, name)
    if name in by_name(ARM_CPUS):
        is_mac = name.startswith("apple-m")
        return named_target("arm64-apple-macos11" if is_mac else ARM_TRIPLE, name)
    if name in by_name(HEXAGON_CPUS):
        return Cpu("hexagon-unknown-elf", name, "+hvxv66,+hvx-length128b", "hvx")
    if name in CORES:
        raise InputError(f"For {name}, use `lowlite export MODEL --to object --cpu {name}`.")
    raise _unknown(name, "--cpu", by_name(X86_CPUS | ARM_CPUS | HEXAGON_CPUS))


def object_target(name: str, float_abi: str | None = None) -> Cpu:
    """As `device_target`, or a microcontroller."""
    if name in CORES:
        return Cpu(*core_for(name, float_abi)[:4])
    if name.lower() in ("cortex-m1", "cortex-m3", "cortex-m23"):  # the nearest name would fault
        raise InputError(f"For {name}, use --cpu cortex-m0plus, whose code runs on it.")
    if name not in (known := by_name(X86_CPUS | ARM_CPUS | HEXAGON_CPUS)):
        raise _unknown(name, "--cpu", [*known, *CORES])
    if float_abi:
        raise InputError(f"--float-abi is only for {', '.join(CORES)}.")
    return device_target(name)


def _unknown(name: str, setting: str, known: Collection[str]) -> InputError:
    """Suggests the names that contain this one, as cortex-a76 does a76, or are spelled like it."""
    typed = name.strip().lower().replace("_", "-").replace(" ", "-")
    containing = [x for x in known if typed and typed in x]
    if nearest := difflib.get_close_matches(
        typed, containing or known, 3, 0 if containing else 0.6
    ):
        advice = f"Did you mean {' or '.join(nearest)}?"
    else:
        usual = [x for x in ("x86-64-v3", "cortex-a53", "cortex-a76", "hexagonv66") if x in known]
        advice = f"Use LLVM's name for it, such as {' or '.join(usual)}."
    return InputError(f"Unknown CPU {name!r} for {setting}. {advice}")


def arm_target(triple: str, name: str, instruction_set: str) -> Cpu:
    """Without SVE, which many phones turn off, and without x18, which Android and Apple keep."""
    needs = ARM_INSTRUCTION_SETS[instruction_set]
    features = [f"{'+' if x in needs else '-'}{x}" for x in LINUX_ARM_FEATURES.values()]
    return Cpu(triple, name, ",".join([*features, "-sve", "+reserve-x18"]), instruction_set)
