"""Asking LLVM which CPU this is, and for its code generator for a CPU."""

import os
import sys
from dataclasses import replace
from functools import cache

from llvmlite import binding as llvm

from lowlite.errors import InputError, UnsupportedError
from lowlite.machines.cpus import (
    ARM_CPUS,
    ARM_INSTRUCTION_SETS,
    ARM_TRIPLE,
    LINUX_ARM_FEATURES,
    X86_INSTRUCTION_SETS,
    X86_TRIPLE,
    Caches,
    Cpu,
    arm_target,
    best_of,
    by_name,
    is_arm,
    named_target,
)
from lowlite.system.cpu import cache_sizes, linux_description


@cache
def target_machine(target: Cpu, level: int = 2) -> llvm.TargetMachine:
    """Shared, since each builds its tables on first use. llvmlite's lock keeps threads apart."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.baseline or target.name, target.features, opt=level, reloc="pic", codemodel="small"
    )


def _arm_features(name: str) -> set[str]:
    """LLVM leaves these out of an Arm host's features. Linux lists them; elsewhere, go by name."""
    if not (listed := linux_description().get("Features", "").split()):
        return ARM_INSTRUCTION_SETS[by_name(ARM_CPUS).get(name, "neon")]
    return {feature for word, feature in LINUX_ARM_FEATURES.items() if word in listed}


def host_target() -> Cpu:
    """This machine, or as much of it as the CPU named in LOWLITE_CPU has."""
    target = _host_target(os.environ.get("LOWLITE_CPU", ""))
    is_win64 = sys.platform == "win32" and target.triple == X86_TRIPLE
    return replace(target, convention="win64cc") if is_win64 else target


def _host_triple() -> str:
    """Images are ELF on every system, and follow Linux's rules inside."""
    own = llvm.get_process_triple()
    if not (is_arm(own) or own.startswith("x86_64")):
        raise UnsupportedError(f"lowlite runs models on x86-64 and 64-bit Arm, and this is {own}.")
    return ARM_TRIPLE if is_arm(own) else X86_TRIPLE


@cache
def _host_target(name: str) -> Cpu:
    triple, own_name = _host_triple(), llvm.get_host_cpu_name()
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # on some systems LLVM knows the CPU only by its name
        features = llvm.FeatureMap()
    present = {feature for feature, is_present in features.items() if is_present}
    if is_arm(triple):
        present |= _arm_features(own_name)
    if not name:
        if is_arm(triple):
            own = arm_target(triple, own_name, best_of(ARM_INSTRUCTION_SETS, present))
        else:
            own = Cpu(triple, own_name, features.flatten(), best_of(X86_INSTRUCTION_SETS, present))
        return replace(own, caches=Caches(*sizes)) if (sizes := cache_sizes()) else own
    absent = ",".join(f"-{feature}" for feature in sorted(features.keys() - present))
    target = named_target(triple, name, absent)
    if lacking := (X86_INSTRUCTION_SETS | ARM_INSTRUCTION_SETS)[target.instruction_set] - present:
        raise InputError(
            f"LOWLITE_CPU is {name}, but this machine lacks {', '.join(sorted(lacking))}. "
            "Name an older CPU, or unset it."
        )
    return target
