"""A program as an object file, a C header and an example, for a device with no Python."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lowlite import ir
from lowlite.codegen.isa import INSTRUCTION_SETS
from lowlite.codegen.standalone import Standalone, build_for_microcontroller, build_standalone
from lowlite.compiler.sizes.padder import Padded, has_open_sizes
from lowlite.compiler.sizes.symbols import nested
from lowlite.errors import InputError, UnsupportedError
from lowlite.export.bounds import axes_of, pad_to_bounds
from lowlite.export.object import interface
from lowlite.export.object.interface import Port
from lowlite.machines.cpus import Cpu
from lowlite.machines.microcontrollers import CORES, Microcontroller

__all__ = ["Files", "Port", "check_prefix", "translate"]


class Files(dict[str, bytes]):
    """Each file's content by its name. For a microcontroller, `memory` says what it all takes."""

    def __init__(self, described: interface.Interface) -> None:
        artifact, prefix = described.artifact, described.prefix
        self[f"{prefix}.o"] = artifact.code
        self[f"{prefix}.h"] = described.header().encode()
        self[f"{prefix}_example.c"] = described.example().encode()
        self.memory = artifact.memory
        self.keeps_inputs = artifact.footprint is None or artifact.footprint.keeps_inputs


def check_prefix(prefix: str) -> None:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", prefix):
        raise InputError(
            f"The prefix {prefix!r} is not a C name. Use a letter, then letters, digits or '_'."
        )


def translate(
    program: ir.Program,
    target: Cpu,
    prefix: str,
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    flushes: bool = False,
    max_size: int | None = None,
    max_ram: int | None = None,
) -> Files:
    """`max_size` bounds each size that depends on the data."""
    isa = INSTRUCTION_SETS[target.instruction_set]
    is_microcontroller = isinstance(isa.machine, Microcontroller)
    if max_ram is not None and not is_microcontroller:
        raise InputError(f"--max-ram is only for {', '.join(CORES)}.")
    if is_open := has_open_sizes(program):
        padded = pad_to_bounds(program, max_size)
        given = [ir.symbol(name) for name in padded.given]
        inputs = [*map(partial(_sized, padded, given), inputs, program.inputs)]
        outputs = [*map(partial(_sized, padded, padded.reported), outputs, program.outputs)]
        program = padded.program
    if not isa.has_float64_root:
        _refuse_float64_roots(program)
    if is_microcontroller:
        # Open sizes are inputs too, and stay set from run to run.
        artifact = _within_ram(program, target, prefix, max_ram, must_keep_inputs=is_open)
    else:
        artifact = build_standalone(program, target, prefix, flushes)
    return Files(interface.Interface(artifact, target.name, prefix, inputs, outputs))


def _within_ram(
    program: ir.Program, target: Cpu, prefix: str, max_ram: int | None, must_keep_inputs: bool
) -> Standalone:
    """The fastest build whose arena and stack fit."""
    builds, ways = [], [(True, False), (must_keep_inputs, False), (must_keep_inputs, True)]
    for keeps_inputs, is_frugal in dict.fromkeys(ways):
        builds.append(build_for_microcontroller(program, target, prefix, keeps_inputs, is_frugal))
        if max_ram is None or builds[-1].memory["ram"] <= max_ram:
            return builds[-1]
    least = min(builds, key=lambda build: build.memory["ram"])
    assert max_ram is not None and least.footprint is not None
    ram, peak = least.memory["ram"], ", ".join(least.footprint.peak)
    raise InputError(
        f"The model needs at least {ram:,} bytes of RAM, which is {ram - max_ram:,} more than "
        f"--max-ram allows.{f' The peak is at {peak}.' if peak else ''}"
    )


def _sized(padded: Padded, places: Sequence[ir.Dimension], port: Port, x: ir.Value) -> Port:
    return port if x.type.is_static else replace(port, sizes=axes_of(padded, places, x))


def _refuse_float64_roots(program: ir.Program) -> None:
    for node in nested(program.nodes):
        if node.primitive == "sqrt" and node.result.dtype == np.float64 and not node.is_constant:
            raise UnsupportedError(
                f"{', '.join(node.sources)}: this CPU has no square root in float64. "
                "Convert it to float32."
            )
