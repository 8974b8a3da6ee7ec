"""Keeping scalars from a delegate that claims them and then fails.

Rewrites turn scalars into vectors, with a RESHAPE at each end. Most of those cancel. One that is
left, as at an output of the model, is done by another operator, which the delegate refuses.
"""

from collections.abc import Iterator

import numpy as np

from lowlite.delegates.nodes import GraphView
from lowlite.model import Operator, Tensor
from lowlite.model.editing import Draft
from lowlite.model.versions import lowest_version


def fenced(view: GraphView, operator: Operator) -> list[Operator]:
    """The operator, or if it is a RESHAPE of a scalar with a warning, a form that has none."""
    x = operator.inputs[0] if operator.op == "RESHAPE" else None
    if x and bool(x.shape) != bool(operator.outputs[0].shape) and view.judge(operator).is_warned:
        for operators in _forms(x, operator.outputs[0]):
            for part in operators:
                part.version = lowest_version(part)
            if not any(view.judge(part).is_warned for part in operators):
                return operators
    return [operator]


def _forms(x: Tensor, y: Tensor) -> Iterator[list[Operator]]:
    vector = Tensor(f"{y.name}/vector", (1,), y.type, y.quantization, extras={"has_rank": True})
    if y.shape == (1,):
        yield _single("EXPAND_DIMS", x, y, 0)
    elif y.shape:
        yield _single("EXPAND_DIMS", x, vector, 0) + _single("RESHAPE", vector, y, y.shape)
    else:
        yield _single("SQUEEZE", x, y)
        if x.shape == (1,):
            yield _single("GATHER", x, y, 0)
        else:
            yield _single("RESHAPE", x, vector, (1,)) + _single("GATHER", vector, y, 0)


def _single(op: str, x: Tensor, y: Tensor, *operands: int | tuple[int, ...]) -> list[Operator]:
    b = Draft()
    b.op(op, [x, *(np.array(operand, np.int32) for operand in operands)], y)
    return b.operators
