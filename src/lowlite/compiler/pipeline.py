"""The passes that prepare a program for scheduling."""

from lowlite.compiler.passes.batches import split_batch
from lowlite.compiler.passes.biases import absorb_biases
from lowlite.compiler.passes.encoding import requantize_into_encodings
from lowlite.compiler.passes.simplify import simplify
from lowlite.compiler.passes.tabulation import tabulate_chains
from lowlite.compiler.select.blockwise import select_scaled_products
from lowlite.compiler.select.kernels import select_kernels
from lowlite.ir import Program
from lowlite.machines.description import Machine


def optimize(program: Program, machine: Machine) -> Program:
    program = tabulate_chains(split_batch(simplify(program), machine), machine)
    program = simplify(select_kernels(select_scaled_products(program, machine), machine))
    return simplify(requantize_into_encodings(absorb_biases(program)))
