"""From LLVM's text to an object file."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import binding as llvm

NARROW_ARCHITECTURES = ("thumb", "armv7", "riscv32")


def object_file(text: str, machine: llvm.TargetMachine) -> bytes:
    with _in_own_context(text, machine) as module:
        return machine.emit_object(module)


def listing(text: str, machine: llvm.TargetMachine) -> str:
    with _in_own_context(text, machine) as module:
        return machine.emit_assembly(module)


@contextmanager
def _in_own_context(text: str, machine: llvm.TargetMachine) -> Iterator[llvm.ModuleRef]:
    with llvm.create_context() as context:
        try:
            with optimized(text, machine, context) as module:
                yield module
        except BaseException:
            # Closing the context frees its module, which a traceback may hold and free again.
            context.detach()
            raise


def without_stack_note(code: bytes) -> bytes:
    """Bare-metal libraries have no such section, and GNU ld warns if only some objects do.

    LLVM always writes it, so it gets another name. The names come after all code and data.
    """
    before, found, after = code.rpartition(b".note.GNU-stack")
    return before + found.replace(b"GNU-stack", b"no-effect") + after


def optimized(
    text: str, machine: llvm.TargetMachine, context: llvm.ContextRef | None = None
) -> llvm.ModuleRef:
    """The kernels are already in their final shape; they only need their variables in registers."""
    module = llvm.parse_assembly(text, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    if machine.triple.startswith(NARROW_ARCHITECTURES):  # where indices must come down to 32 bits
        passes.add_instruction_combine_pass()
    passes.add_dead_code_elimination_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module
