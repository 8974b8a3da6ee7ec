"""`lowlite.fix`: the rewrites, with the meaning of operators supplied by the lowerings.

Results come from the evaluator with the reference kernels' rounding. It fuses nothing, so two
graphs that do the same arithmetic give the same bits, and it needs no time to compile.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from lowlite import ir
from lowlite.delegates import Target
from lowlite.delegates.targets import find_target
from lowlite.lowering import Context, Scope, require_supported
from lowlite.lowering.operation import Operand, Operation, lower_operation
from lowlite.lowering.scope import evaluating
from lowlite.model import Model, ModelSource, Operator, Tensor, load
from lowlite.model.storage import storage_dtype
from lowlite.model.vendors import refuse_compiled
from lowlite.rewrite import driver
from lowlite.rewrite.facts import Known, Shape


def fix(
    model: ModelSource,
    target: str | Target,
    *,
    exact: bool = False,
    batch: int | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> driver.Result:
    """Rewrite a model so that the target takes more of it, and check it against the original.

    With `exact`, no rewrite may change how a result is rounded. `batch` and `shapes`, which goes
    by the names of inputs, fix the model to those sizes.
    """
    refuse_compiled(model := load(model))
    return driver.fix(model, find_target(target), Evaluator(), exact, batch, shapes or {})


class Evaluator:
    def shapes(self, model: Model, operator: Operator, known: Known) -> list[Shape | None]:
        shapes = [value.shape for value in _lowered(model, operator, known)]
        return [
            (*map(int, each),) if all(isinstance(n, int) for n in each) else None for each in shapes
        ]

    def values(self, model: Model, operator: Operator, known: Known) -> list[np.ndarray]:
        arrays = [ir.constant_value(value) for value in _lowered(model, operator, known)]
        ir.require(all(array is not None for array in arrays), "its result is not constant")
        return [np.asarray(array) for array in arrays]

    def run(self, model: Model, graph: int, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        require_supported(model, [graph])
        state: dict[str, np.ndarray] = {}

        def evaluate(program: ir.Program) -> list[np.ndarray]:
            held = [state.get(each.parameter.node["name"], each.initial) for each in program.states]
            return ir.evaluate(program, [*inputs, *held])

        def run_once() -> list[np.ndarray]:
            scope = Scope(Context(model, True, dict(state)), evaluating(evaluate))
            program = scope.program(graph, [array.shape for array in inputs])
            results, count = evaluate(program), len(program.outputs)
            state.update(zip(scope.states, results[count:], strict=True))
            return results[:count]

        outputs = run_once()
        return outputs + run_once() if state else outputs


def _lowered(model: Model, operator: Operator, known: Known) -> Sequence[ir.Value]:
    """The operator alone, on parameters in place of the inputs whose values are not known."""
    scope = Scope(Context(model, True))

    def value(x: Tensor) -> ir.Value:
        if x in known:
            return ir.constant(known[x], storage_dtype(x))
        return (
            scope.context.constant(x) if x.is_constant else ir.parameter(storage_dtype(x), x.shape)
        )

    owner = next((n for n, graph in enumerate(model.graphs) if operator in graph.operators), 0)
    operands = [Operand(x, value(x)) if x else None for x in operator.inputs]
    return lower_operation(Operation(operator, scope, owner, 0), operands)
