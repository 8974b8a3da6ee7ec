"""From a spec to a function. Nothing but the spec and the CPU decides its code."""

import hashlib

from lowlite.codegen.expressions import Expressions
from lowlite.codegen.frame import Frame
from lowlite.codegen.isa import InstructionSet, instruction_set_of
from lowlite.codegen.kernels import statements
from lowlite.codegen.kernels.attention import emit_attention
from lowlite.codegen.kernels.banded import emit_banded_depthwise, emit_banded_product
from lowlite.codegen.kernels.depthwise import emit_depthwise
from lowlite.codegen.kernels.fill import emit_fill
from lowlite.codegen.kernels.fused_winograd import emit_fused_winograd
from lowlite.codegen.kernels.general import emit_stores
from lowlite.codegen.kernels.product import emit_product
from lowlite.codegen.kernels.sorting import emit_sort
from lowlite.codegen.kernels.suppression import emit_suppression
from lowlite.codegen.kernels.winograd import emit_winograd_inputs, emit_winograd_outputs
from lowlite.codegen.llvm.emitter import Emitter, module_text
from lowlite.codegen.llvm.host import target_machine
from lowlite.codegen.llvm.objects import object_file
from lowlite.compiler.schedule.fills import FillSpec
from lowlite.compiler.schedule.specs import Spec
from lowlite.machines.cpus import Cpu

EMITTERS = {
    "tiled_product": emit_product,
    "scaled_product": emit_product,
    "tiled_depthwise": emit_depthwise,
    "banded_product": emit_banded_product,
    "banded_depthwise": emit_banded_depthwise,
    "attention": emit_attention,
    "fused_winograd": emit_fused_winograd,
    "winograd_inputs": emit_winograd_inputs,
    "winograd_outputs": emit_winograd_outputs,
    "scatter": statements.emit_scatter,
    "scan": statements.emit_scan,
    "sort_indices": emit_sort,
    "suppress": emit_suppression,
}


def symbol_of(spec: Spec) -> str:
    """The name of its function, which is the same in every process."""
    return f"kernel_{hashlib.sha256(repr(spec).encode()).hexdigest()[:32]}"


def render(spec: Spec, isa: InstructionSet) -> Emitter:
    if isinstance(spec, FillSpec):
        emit_fill(b := Emitter(isa.machine.vector_bytes), spec)
        return b
    frame = Frame(spec, isa)
    if anchor := frame.kernel.anchor:
        if (view := anchor.operands[0].node).primitive == "dynamic_slice":
            Expressions(frame).corner(view)
        EMITTERS[anchor.primitive](frame, anchor)
    else:
        emit_stores(frame)
    return frame.builder


def kernel_object(job: tuple[str, Spec, Cpu]) -> bytes:
    """An object file with one function, of this name."""
    name, spec, cpu = job
    b = render(spec, instruction_set_of(cpu))
    function, tune_for = f"define void @{name}{b.text()}", cpu.name if cpu.baseline else ""
    text = module_text([function], b.declarations, b.vector_bytes, tune_for)
    return object_file(text, target_machine(cpu))
