"""The function that LiteRT calls to run a delegated node, so that a run enters no Python.

LiteRT may move its tensors between runs, so their addresses are looked up each time.
"""

from ctypes import sizeof

import numpy as np

from lowlite.codegen.build import image_of
from lowlite.codegen.isa import INSTRUCTION_SETS
from lowlite.codegen.llvm.emitter import INDEX, Emitter, Pointer, module_text
from lowlite.codegen.llvm.vector import Vector
from lowlite.machines.cpus import Cpu
from lowlite.runtime.artifact import ENTRY
from lowlite.runtime.trampoline_layout import MISFIT, Call, Copies, Copy, HostLayout

_STATUS = np.dtype(np.int32)


def build_trampoline(host: HostLayout, target: Cpu) -> bytes:
    """Its entry is `int32 invoke(context, node)`, which returns 0, or 1 once it has said why."""
    b = Emitter(INSTRUCTION_SETS[target.instruction_set].machine.vector_bytes)
    _emit_invoke(b, host)
    definition = f"define i32 @{ENTRY}{b.text('i32 0')}"
    return image_of(module_text([definition], b.declarations, b.vector_bytes), target)


def _emit_invoke(b: Emitter, host: HostLayout) -> None:
    def field(record: Pointer, offset: int) -> Vector:
        return b.load(b.offset(record, offset), INDEX)

    def follow(record: Pointer, offset: int) -> Pointer:
        return b.as_pointer(field(record, offset))

    def fail_when(condition: Vector, status: Vector) -> None:
        with b.when(condition):
            b.invoke(follow(call, Call.fail.offset), context, status)
        b.return_when(condition, 1)

    def copy_all(offset: int, is_inward: bool) -> None:
        copies, done = b.offset(call, offset), b.variable(b.constant(0, INDEX))
        with b.loop_while(lambda: done.value < field(copies, Copies.count.offset)):
            copy = b.offset(follow(copies, Copies.items.offset), done.value * sizeof(Copy))
            tensor = b.offset(tensors, field(copy, Copy.tensor.offset) * host.tensor_size)
            size, data = field(copy, Copy.size.offset), field(tensor, host.tensor_data)
            misfits = field(tensor, host.tensor_bytes).differs(size) | data.equals(0)
            fail_when(misfits, b.constant(MISFIT, _STATUS))
            ours, theirs = follow(copy, Copy.address.offset), b.as_pointer(data)
            ends = (ours, theirs) if is_inward else (theirs, ours)
            b.invoke(follow(call, Call.memcpy.offset), *ends, size)
            done.value += 1

    context, node = (b.parameter(is_read_only=False, is_exclusive=False) for _ in range(2))
    call, tensors = follow(node, host.node_user_data), follow(context, host.context_tensors)
    copy_all(Call.inputs.offset, is_inward=True)
    entry, table = (follow(call, field.offset).name for field in (Call.entry, Call.table))
    status = b.effect(f"call i32 {entry}(ptr {table})", _STATUS)
    fail_when(status.differs(0), status)
    copy_all(Call.outputs.offset, is_inward=False)
