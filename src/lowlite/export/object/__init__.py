"""A program as an object file, a C header and an example, for a device with no Python."""

import re
from collections.abc import Sequence

import numpy as np

from lowlite import ir
from lowlite.codegen.isa import INSTRUCTION_SETS
from lowlite.codegen.standalone import build_standalone
from lowlite.errors import InputError, UnsupportedError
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
) -> dict[str, bytes]:
    """Each file's name and content."""
    if not INSTRUCTION_SETS[target.instruction_set].has_float64_root:
        _refuse_float64_roots(program)
    artifact = build_standalone(program, target, prefix, flushes)
    described = interface.Interface(artifact, target.name, prefix, inputs, outputs)
    return {
        f"{prefix}.o": artifact.code,
        f"{prefix}.h": described.header().encode(),
        f"{prefix}_example.c": described.example().encode(),
    }


def _refuse_float64_roots(program: ir.Program) -> None:
    for node in program.nodes:
        if node.primitive == "sqrt" and node.result.dtype == np.float64 and not node.is_constant:
            raise UnsupportedError(
                f"{', '.join(node.sources)}: this CPU has no square root in float64. "
                "Convert it to float32."
            )
        for region in node.regions:
            _refuse_float64_roots(region)
