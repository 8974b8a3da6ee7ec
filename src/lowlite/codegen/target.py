"""Which CPU to generate code for."""

import os
import sys
from dataclasses import dataclass, replace
from functools import cache

from llvmlite import binding as llvm

from lowlite.errors import InputError, UnsupportedError
from lowlite.system.cpu import linux_description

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


@dataclass(frozen=True)
class Target:
    triple: str
    name: str  # LLVM's name for the CPU
    features: str  # additions to and removals from what that name implies
    instruction_set: str
    # Of calls between generated code and the system. Within an image, all are those of `triple`.
    convention: str = "ccc"

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.name, self.features, opt=2, reloc="pic", codemodel="small"
        )


def _is_arm(triple: str) -> bool:
    return triple.startswith(("aarch64", "arm64"))


def _instruction_sets(cpus: dict[str, str]) -> dict[str, str]:
    """Each CPU's name, and its instruction set."""
    return {name: kernels for kernels, names in cpus.items() for name in names.split()}


def _best(instruction_sets: dict[str, set[str]], present: set[str]) -> str:
    return next(name for name, needs in instruction_sets.items() if needs <= present)


def named_target(triple: str, name: str, features: str = "") -> Target:
    known = _instruction_sets(ARM_CPUS if _is_arm(triple) else X86_CPUS)
    if name not in known:
        raise InputError(f"Unknown CPU {name!r}. Set LOWLITE_CPU to one of: {', '.join(known)}.")
    if _is_arm(triple):
        return _arm_target(triple, name, known[name])
    return Target(triple, name, features, known[name])


def device_target(name: str) -> Target:
    """Any CPU that has kernels. Objects are ELF, but for a Mac."""
    if name in _instruction_sets(X86_CPUS):
        return named_target(X86_TRIPLE, name)
    if name in _instruction_sets(ARM_CPUS):
        is_mac = name.startswith("apple-m")
        return named_target("arm64-apple-macos11" if is_mac else ARM_TRIPLE, name)
    if name in _instruction_sets(HEXAGON_CPUS):
        return Target("hexagon-unknown-elf", name, "+hvxv66,+hvx-length128b", "hvx")
    families = {"x86": X86_CPUS, "Arm": ARM_CPUS, "Hexagon": HEXAGON_CPUS}
    known = [f"For {k}: {', '.join(sorted(_instruction_sets(v)))}." for k, v in families.items()]
    raise InputError(f"Unknown CPU {name!r}. Give --cpu one of these. {' '.join(known)}")


def _arm_target(triple: str, name: str, instruction_set: str) -> Target:
    """Without SVE, which many phones turn off, and without x18, which Android and Apple keep."""
    needs = ARM_INSTRUCTION_SETS[instruction_set]
    features = [f"{'+' if x in needs else '-'}{x}" for x in LINUX_ARM_FEATURES.values()]
    return Target(triple, name, ",".join([*features, "-sve", "+reserve-x18"]), instruction_set)


def _arm_features(name: str) -> set[str]:
    """LLVM leaves these out of an Arm host's features. Linux lists them; elsewhere, go by name."""
    if not (listed := linux_description().get("Features", "").split()):
        return ARM_INSTRUCTION_SETS[_instruction_sets(ARM_CPUS).get(name, "neon")]
    return {feature for word, feature in LINUX_ARM_FEATURES.items() if word in listed}


def host_target() -> Target:
    """This machine, or as much of it as the CPU named in LOWLITE_CPU has."""
    target = _host_target(os.environ.get("LOWLITE_CPU", ""))
    is_win64 = sys.platform == "win32" and target.triple == X86_TRIPLE
    return replace(target, convention="win64cc") if is_win64 else target


def _host_triple() -> str:
    """Images are ELF on every system, and follow Linux's rules inside."""
    own = llvm.get_process_triple()
    if not (_is_arm(own) or own.startswith("x86_64")):
        raise UnsupportedError(f"lowlite runs models on x86-64 and 64-bit Arm, and this is {own}.")
    return ARM_TRIPLE if _is_arm(own) else X86_TRIPLE


@cache
def _host_target(name: str) -> Target:
    triple, own_name = _host_triple(), llvm.get_host_cpu_name()
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # on some systems LLVM knows the CPU only by its name
        features = llvm.FeatureMap()
    present = {feature for feature, is_present in features.items() if is_present}
    if _is_arm(triple):
        present |= _arm_features(own_name)
        if not name:
            return _arm_target(triple, own_name, _best(ARM_INSTRUCTION_SETS, present))
    if not name:
        return Target(triple, own_name, features.flatten(), _best(X86_INSTRUCTION_SETS, present))
    absent = ",".join(f"-{feature}" for feature in sorted(features.keys() - present))
    target = named_target(triple, name, absent)
    if lacking := (X86_INSTRUCTION_SETS | ARM_INSTRUCTION_SETS)[target.instruction_set] - present:
        raise InputError(
            f"LOWLITE_CPU is {name}, but this machine lacks {', '.join(sorted(lacking))}. "
            "Name an older CPU, or unset it."
        )
    return target
