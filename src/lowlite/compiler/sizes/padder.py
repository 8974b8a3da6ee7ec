"""A program with symbolic sizes as a static one, in the manner of XLA's dynamic padder.

Every array gets a fixed capacity, with its elements at the start of each axis. Lengths are scalars.
Lowering takes sizes that may be equal to be so, and slices that may fit to fit; here each such
assumption becomes a check. A static program cannot leave its buffers whatever the lengths are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lowlite import ir
from lowlite.compiler.sizes.lengths import Lengths
from lowlite.compiler.sizes.reshapes import dense_shape, reshaped
from lowlite.compiler.sizes.scope import Scope
from lowlite.compiler.sizes.symbols import OpenSize, mentioned
from lowlite.ir import Dimension, Program, Shape, Value
from lowlite.ir.dimensions import Symbol, symbols_in


@dataclass(frozen=True)
class Padded:
    """Inputs and outputs are dense: all their padding follows all their elements.

    The last input holds the value of each of `given`, and the last output those of `reported`.
    """

    program: Program
    given: tuple[Symbol, ...]
    reported: tuple[Dimension, ...]
    capacities: dict[Dimension, int]  # of each size that is in an input's or an output's shape
    assumed: tuple[Dimension, ...]  # a run fails if one of these is negative
    # The failures that more room would mend, by message: the symbol and its capacity.
    overflows: dict[str, tuple[Symbol, int]]


def pad_to_capacity(
    program: Program, choose: Callable[[OpenSize], int], also_reported: Sequence[Dimension] = ()
) -> Padded:
    """`choose` gives each capacity. The outputs' open sizes are reported, and any others asked."""
    given = tuple(dict.fromkeys(symbols_in(tuple(x.shape for x in program.inputs))))
    scope = Scope(program, choose)
    lengths, vector = scope.lengths, ir.parameter(np.int32, [len(given)], "sizes")
    for i, symbol in enumerate(given):
        with ir.attributed_to("An input"):
            size = ir.reshape(ir.slice_axis(vector, 0, i, 1), ())
            capacity = min(choose(OpenSize(symbol, None)), symbol.high)
            scope.admit(symbol, size, symbol.low, capacity)
    inputs = []
    for x in program.inputs:
        dense = dense_shape(x.shape)
        inputs.append(ir.parameter(x.dtype, lengths.capacities(dense), x.node["name"]))
        scope.values[x] = _reshaped(lengths, inputs[-1], dense, x.shape)
    for state in program.states:
        if state.update.type != state.parameter.type:
            where = ", ".join(state.update.node.sources)
            raise ir.UndecidableError(f"{where}: it changes the shape of a variable")
        scope.values[state.parameter] = state.parameter
    scope.pad_nodes()

    outputs = []
    for y in program.outputs:
        dense = dense_shape(y.shape)
        outputs.append(lengths.live(_reshaped(lengths, scope.values[y], y.shape, dense), dense))
    sizes = [*(size for y in program.outputs for size in y.shape), *also_reported]
    known = (n for n in sizes if symbols_in(n) and set(symbols_in(n)) <= lengths.narrowed.keys())
    reported = tuple(dict.fromkeys(known))
    # One more element keeps the vector from being empty, so that it can carry the checks.
    report = ir.stack([*map(lengths.scalar, reported), ir.constant(0, np.int32)], 0)
    states = [replace(state, update=scope.values[state.update]) for state in program.states]
    padded = Program([*inputs, vector], [*outputs, scope.checked(report)], states)
    assumed = tuple(sorted(lengths.assumed, key=str))
    ends = (size for x in (*program.inputs, *program.outputs) for size in x.shape)
    capacities = {size: lengths.capacity(size) for size in ends}
    return Padded(padded, given, reported, capacities, assumed, scope.overflows)


def has_open_sizes(program: Program) -> bool:
    return bool(mentioned([*(x.node for x in program.inputs), *program.nodes]))


def _reshaped(lengths: Lengths, x: Value, before: Shape, after: Shape) -> Value:
    return x if before == after else reshaped(lengths, x, before, after)
