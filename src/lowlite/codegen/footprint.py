"""How much flash and stack a microcontroller's object takes."""

import re
import struct
from collections.abc import Sequence

from llvmlite import binding as llvm

from lowlite.codegen.llvm.objects import listing

ALLOCATED = 2  # ELF's SHF_ALLOC
# For the C compiler's own routines, such as those for soft floats and for 64-bit division.
HELPER_STACK_BYTES = 96
THUMB1_HELPER_STACK_BYTES = 128  # there they call one another more deeply
REALIGNMENT_BYTES = 16


def flash_bytes(code: bytes) -> int:
    """Of a 32-bit ELF object: its code and its constants."""
    (table,), (size, count) = (
        struct.unpack_from("<I", code, 32),
        struct.unpack_from("<2H", code, 46),
    )
    sections = (struct.unpack_from("<6I", code, table + i * size) for i in range(count))
    return sum(length for _, _, flags, _, _, length in sections if flags & ALLOCATED)


def stack_bytes(text: str, machine: llvm.TargetMachine, entries: Sequence[str]) -> int:
    """The deepest chain of calls from the entries. No kernel recurses or allocates at run time.

    LLVM tells the size of a frame only in the unwinding directives of a listing.
    """
    unwinding = text.replace(" nounwind ", " nounwind uwtable ")
    assembly = listing(unwinding, machine)
    bodies = dict(re.findall(r"^(\w+):\n(.*?)^\.Lfunc_end", assembly, re.MULTILINE | re.DOTALL))
    is_thumb1 = machine.triple.startswith("thumbv6m")

    def depth(name: str) -> int:
        if name not in bodies:
            return THUMB1_HELPER_STACK_BYTES if is_thumb1 else HELPER_STACK_BYTES
        callees = set(re.findall(r"^\t(?:bl|b|b\.w|call|tail)\t(\w+)", bodies[name], re.MULTILINE))
        return _frame_bytes(bodies[name]) + max(map(depth, callees), default=0)

    return max(map(depth, entries))


def _frame_bytes(body: str) -> int:
    if ".fnstart" not in body:
        offsets = re.findall(r"\.cfi_def_cfa_offset (\d+)", body)
        return max(map(int, offsets), default=0)
    lists = re.findall(r"\.(v?)save\t\{(.*)\}", body)
    saved = sum((8 if is_double else 4) * len(names.split(",")) for is_double, names in lists)
    padding = sum(map(int, re.findall(r"\.pad\t#(\d+)", body)))
    return saved + padding + REALIGNMENT_BYTES * (".setfp" in body)
