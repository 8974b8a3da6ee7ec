"""A program as an object file, a C header and an example, for a device with no Python."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lowlite import ir
from lowlite.codegen.isa import INSTRUCTION_SETS
from lowlite.codegen.standalone import build_standalone
from lowlite.compiler.sizes.padder import Padded, has_open_sizes
from lowlite.compiler.sizes.symbols import nested
from lowlite.errors import InputError, UnsupportedError
from lowlite.export.bounds import axes_of, pad_to_bounds
from lowlite.export.object import interface
from lowlite.export.object.interface import Port
from lowlite.machines.cpus import Cpu

__all__ = ["Port", "check_prefix", "translate"]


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
) -> dict[str, bytes]:
    """Each file's name and content. `max_size` bounds each size that depends on the data."""
    if has_open_sizes(program):
        padded = pad_to_bounds(program, max_size)
        given = [ir.symbol(name) for name in padded.given]
        inputs = [*map(partial(_sized, padded, given), inputs, program.inputs)]
        outputs = [*map(partial(_sized, padded, padded.reported), outputs, program.outputs)]
        program = padded.program
    if not INSTRUCTION_SETS[target.instruction_set].has_float64_root:
        _refuse_float64_roots(program)
    artifact = build_standalone(program, target, prefix, flushes)
    described = interface.Interface(artifact, target.name, prefix, inputs, outputs)
    return {
        f"{prefix}.o": artifact.code,
        f"{prefix}.h": described.header().encode(),
        f"{prefix}_example.c": described.example().encode(),
    }


def _sized(padded: Padded, places: Sequence[ir.Dimension], port: Port, x: ir.Value) -> Port:
    return port if x.type.is_static else replace(port, sizes=axes_of(padded, places, x))


def _refuse_float64_roots(program: ir.Program) -> None:
    for node in nested(program.nodes):
        if node.primitive == "sqrt" and node.result.dtype == np.float64 and not node.is_constant:
            raise UnsupportedError(
                f"{', '.join(node.sources)}: this CPU has no square root in float64. "
                "Convert it to float32."
            )
