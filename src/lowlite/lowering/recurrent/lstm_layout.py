"""The twenty-odd operands of an LSTM, sorted by gate and checked against each other."""

from collections.abc import Sequence
from dataclasses import dataclass

from lowlite import ir
from lowlite.lowering.operation import Operand
from lowlite.lowering.recurrent.recurrence import expect, matrix_shape

Optionals = Sequence[Operand | None]

GATE_NAMES = ("input", "forget", "cell", "output")


@dataclass(frozen=True)
class Gate:
    name: str
    input_weights: Sequence[Operand]  # for the input, then for the auxiliary input if any
    recurrent_weights: Operand  # a matrix, or just its diagonal
    bias: Operand
    peephole: Operand | None
    norm: Operand | None


@dataclass(frozen=True)
class Layout:
    gates: Sequence[Gate]  # without the input gate if that is coupled to the forget gate (CIFG)
    cells: int
    width: int  # of the output
    projection: Operand | None
    projection_bias: Operand | None

    def share(self, x: ir.Value, gate: Gate) -> ir.Value:
        """One gate's part of a product with the weights of all of them."""
        place = [other.name for other in self.gates].index(gate.name)
        return ir.slice_axis(x, -1, place * self.cells, self.cells)


def lay_out(
    inputs: Sequence[Operand], parameters: Optionals, norms: Optionals, auxiliaries: Optionals
) -> Layout:
    """`parameters` are the 17 operands from the input weights to the projection's bias."""
    weights, recurrent, biases = parameters[:4], parameters[4:8], parameters[11:15]
    peepholes = (*parameters[8:10], None, parameters[10])
    projection, projection_bias = parameters[15:]
    cells, _ = matrix_shape(weights[3], "output gate's weights")
    width = matrix_shape(projection, "projection")[0] if projection else cells

    def gate(index: int, name: str) -> Gate:
        def vector(operands: Optionals, role: str) -> Operand:
            return expect(operands[index], f"{name} gate's {role}", cells)

        sources = zip(inputs, (weights[index], auxiliaries[index]), strict=False)
        is_diagonal = width == cells and (given := recurrent[index]) and given.rank == 1
        shape = (cells,) if is_diagonal else (cells, width)
        return Gate(
            name,
            [expect(w, f"{name} gate's weights", cells, x.shape[-1]) for x, w in sources],
            expect(recurrent[index], f"{name} gate's recurrent weights", *shape),
            vector(biases, "bias"),
            vector(peepholes, "peephole") if any(peepholes) and name != "cell" else None,
            vector(norms, "layer norm") if any(norms) else None,
        )

    is_coupled = weights[0] is None and recurrent[0] is None
    return Layout(
        [gate(index, name) for index, name in enumerate(GATE_NAMES) if index or not is_coupled],
        cells,
        width,
        projection and expect(projection, "projection", width, cells),
        projection_bias and expect(projection_bias, "projection's bias", width),
    )
