"""Lowering a graph with open sizes, and choosing their capacities."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from lowlite import ir
from lowlite.compiler.sizes.padder import Padded, pad_to_capacity
from lowlite.compiler.sizes.symbols import OpenSize, nested, with_strings
from lowlite.errors import Error
from lowlite.ir.dimensions import Atom, Quotient, Symbol, symbols_in, terms_of
from lowlite.jit.sizes import Formula, OpenSizes, Pattern
from lowlite.lowering import Context, Scope
from lowlite.model import Tensor

# Room that no run uses is never touched, so it costs address space alone. From the most generous
# down: a capacity as a multiple of the largest size seen, and the least capacity.
MARGINS = ((4, 64), (4, 0), (2, 0), (1.25, 0))
# Of one array: what is too much for a margin, and what is too much even with the least.
GENEROUS_BYTES, MOST_BYTES = 2**27, 2**30
FIRST_GUESS = 250  # for a size within a loop, which cannot be measured from outside


class Opened(NamedTuple):
    program: ir.Program
    sizes: OpenSizes
    fixed: dict[Tensor, ir.Shape]  # the shapes that have no open size


def lower_open(
    context: Context,
    graph: int,
    outputs: Sequence[Tensor],
    pattern: Pattern,
    largest: Mapping[str, int],
    inputs: Sequence[np.ndarray],
    guess: int | None = None,
) -> Opened | None:
    """A static program for any inputs that fit the pattern.

    `largest` has the sizes seen so far, and a run's `inputs`, if given, show more. `guess` stands
    in for any other. There is no program if the model's structure depends on more than sizes, or
    if a size has nothing to go by.
    """
    context, largest = replace(context, checks_assumptions=True), dict(largest)

    def dimension(size: int | str) -> ir.Dimension:
        if isinstance(size, int):
            return size
        return ir.symbol(size, 1, _room(largest[size], *MARGINS[0]))

    try:
        shapes = [tuple(map(dimension, shape)) for shape in pattern]
        program = Scope(context).program(graph, shapes, outputs)
        ends = (*program.parameters, *program.results)
        if with_strings(program.nodes) or any(x.dtype.kind == "O" for x in ends):
            return None
        for name, size in _measured(program, inputs, context.held).items() if inputs else ():
            largest[name] = max(size, largest.get(name, size))
        tensors = enumerate(context.model.graphs[graph].tensors)
        derived = {i: shape for i, x in tensors if symbols_in(shape := context.shapes.get(x, ()))}
        padded = _padded(program, largest, symbols_in(tuple(derived.values())), guess)
    except Error:
        return None
    given = set(padded.given)
    reveals = not given.issuperset(symbols_in(padded.reported))
    sizes = OpenSizes(
        inputs=pattern,
        capacities={str(name): padded.capacities[ir.symbol(name)] for name in padded.given},
        revealed=tuple(map(str, padded.reported)) if reveals else (),
        assumed=tuple(_formula(x) for x in padded.assumed if given.issuperset(symbols_in(x))),
        tensors={i: tuple(map(_formula, shape)) for i, shape in derived.items()},
        overflows={text: (str(name), room) for text, (name, room) in padded.overflows.items()},
        largest=largest,
    )
    fixed = {x: shape for x, shape in context.shapes.items() if not symbols_in(shape)}
    return Opened(padded.program, sizes, fixed)


def _room(size: int, factor: float, least: int) -> int:
    """A large one is an odd multiple of 64: whole vectors, in rows that differ in cache sets."""
    room = max(math.ceil(size * factor), least)
    return room if room < 64 else ir.round_up(room - 64, 128) + 64


def _padded(
    program: ir.Program, largest: Mapping[str, int], reported: Sequence[Symbol], guess: int | None
) -> Padded:
    """With the most room that is not too much. A bound is best, since no run can exceed it."""

    def attempt(takes_bounds: bool, margin: tuple[float, int]) -> Padded:
        def choose(size: OpenSize) -> int:
            if size.bound is not None and takes_bounds:
                return size.bound
            if not (size.symbol in largest or guess or size.is_in_control_flow):
                raise ir.UndecidableError(f"no run has shown how large {size.symbol} may be")
            return _room(largest.get(size.symbol, guess or FIRST_GUESS), *margin)

        return pad_to_capacity(program, choose, [*map(ir.symbol, reported)])

    *generous, least = product((True, False), MARGINS)
    for choice in generous:
        with suppress(Error):
            if _largest_array(padded := attempt(*choice)) <= GENEROUS_BYTES:
                return padded
    ir.require(_largest_array(padded := attempt(*least)) <= MOST_BYTES, "it takes too much room")
    return padded


def _largest_array(padded: Padded) -> int:
    """In bytes. Weights take their room whatever the capacities."""
    nodes = (node for node in nested(padded.program.nodes) if not node.is_constant)
    values = [*padded.program.inputs, *(y for node in nodes for y in node.results)]
    return max(y.size * y.dtype.itemsize for y in values)


def _measured(
    program: ir.Program, inputs: Sequence[np.ndarray], held: Mapping[str, np.ndarray]
) -> dict[str, int]:
    """The sizes that these inputs give the program's own nodes."""
    reads = [node for node in program.nodes if node.primitive == "read_size"]
    states = [held.get(x.parameter.node["name"], x.initial) for x in program.states]
    probe = ir.Program(program.parameters, [node.result for node in reads])
    sizes = ir.evaluate(probe, [*inputs, *states])
    return {str(node["symbol"]): int(size) for node, size in zip(reads, sizes, strict=True)}


def _formula(size: ir.Dimension) -> Formula:
    def of_atom(atom: Atom) -> Formula:
        if isinstance(atom, Symbol):
            return str(atom)
        operation = "quotient" if isinstance(atom, Quotient) else "minimum"
        return operation, *map(_formula, atom.arguments)

    def joined(operation: str, operands: list[Formula]) -> Formula:
        return operands[0] if len(operands) == 1 else (operation, *operands)

    terms = []
    for atoms, factor in terms_of(size).items():
        numbers = [] if factor == 1 and atoms else [factor]
        terms.append(joined("product", [*numbers, *map(of_atom, atoms)]))
    return joined("sum", terms)
