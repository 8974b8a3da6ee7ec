"""The passes that prepare a program for scheduling, by name and in order."""

from collections.abc import Callable, Iterator

from lowlite.compiler.passes.attention import fuse_attention
from lowlite.compiler.passes.batches import split_batch
from lowlite.compiler.passes.biases import absorb_biases
from lowlite.compiler.passes.dead_channels import drop_dead_channels
from lowlite.compiler.passes.encoding import requantize_into_encodings
from lowlite.compiler.passes.gathers import merge_gathers
from lowlite.compiler.passes.gelu import fuse_gelus
from lowlite.compiler.passes.masks import skip_masked_keys
from lowlite.compiler.passes.pools import separate_pools
from lowlite.compiler.passes.simplify import simplify
from lowlite.compiler.passes.subsampling import skip_unread_pixels
from lowlite.compiler.passes.tables import interpolate_tables
from lowlite.compiler.passes.tabulation import tabulate_chains
from lowlite.compiler.select.kernels import select_banded_kernels, select_kernels
from lowlite.compiler.select.ordering import select_suppressions
from lowlite.ir import Program
from lowlite.machines.description import Machine
from lowlite.machines.microcontrollers import Microcontroller

Pass = Callable[[Program, Machine], Program]


def _on_any_machine(rewrite: Callable[[Program], Program]) -> Pass:
    return lambda program, machine: rewrite(program)


def _drop_many_dead_channels(program: Program, machine: Machine) -> Program:
    """A layer of a new shape needs code of its own, which a few channels do not repay."""
    return drop_dead_channels(program, multiple=2 * machine.lanes, least_share=1 / 8)


PASSES: dict[str, Pass] = {
    "suppression": _on_any_machine(select_suppressions),
    "simplify": _on_any_machine(simplify),
    "pruning": _drop_many_dead_channels,
    "subsampling": _on_any_machine(skip_unread_pixels),
    "batches": split_batch,
    "masks": _on_any_machine(skip_masked_keys),
    "attention": fuse_attention,
    "gathers": _on_any_machine(merge_gathers),
    "pools": _on_any_machine(separate_pools),
    "tabulate": tabulate_chains,
    "gelu": _on_any_machine(fuse_gelus),
    "select": select_kernels,
    "pack": _on_any_machine(simplify),  # selection writes packing in the IR, and this folds it
    "biases": _on_any_machine(absorb_biases),
    "encode": _on_any_machine(requantize_into_encodings),
    "clean": _on_any_machine(simplify),
}
MICROCONTROLLER_PASSES: dict[str, Pass] = {
    **{name: PASSES[name] for name in ("suppression", "simplify")},
    "pruning": lambda program, machine: drop_dead_channels(program, multiple=4),
    "tables": _on_any_machine(interpolate_tables),
    "tabulate": tabulate_chains,
    "select": select_banded_kernels,
    **{name: PASSES[name] for name in ("pack", "biases", "clean")},
}


def _passes_for(machine: Machine) -> dict[str, Pass]:
    return MICROCONTROLLER_PASSES if isinstance(machine, Microcontroller) else PASSES


def stages(program: Program, machine: Machine) -> Iterator[tuple[str, Program]]:
    """Each pass's name, and the program after it."""
    for name, run in _passes_for(machine).items():
        program = run(program, machine)
        yield name, program


def optimize(program: Program, machine: Machine) -> Program:
    for run in _passes_for(machine).values():
        program = run(program, machine)
    return program
