"""Models of one operator."""

import numpy as np

import lowlite
from lowlite.api.fix import Evaluator
from lowlite.rewrite.facts import Facts
from lowlite.rewrite.sizing import Sizing, settle

INT8 = {"dtype": "int8", "scale": 0.05, "zero_point": -3}
UINT8 = {"dtype": "uint8", "scale": 0.05, "zero_point": 120}


class X(tuple):
    """The shape of an input. The same object twice is the same tensor."""


class W(tuple):
    """The shape of random weights."""


def node(op, *operands, kind=None, result=None, outputs=1, weights=None, **options):
    """A model of one operator. Its output shapes are left to be inferred."""
    b, rng, kind, made = lowlite.Builder(), np.random.default_rng(0), kind or {}, {}

    def make(operand):
        if isinstance(operand, X):
            return b.input(operand, **kind)
        if not isinstance(operand, W):
            return operand
        if not kind:
            return b.constant(rng.uniform(-1, 1, operand).astype(np.float32))
        offset = 128 * (kind["dtype"] == "uint8")
        details = {"dtype": kind["dtype"], "scale": 0.01, "zero_point": offset} | (weights or {})
        return b.constant(rng.integers(-7, 8, operand) + offset, **details)

    for operand in operands:
        if id(operand) not in made:
            made[id(operand)] = make(operand)
    shape = options.pop("shape", ())
    results = [b.tensor(shape, **(result or kind)) for _ in range(outputs)]
    return b.build(b.op(op, [made[id(operand)] for operand in operands], results, **options))


def sized(model):
    """The model, with the shapes of its outputs inferred."""
    settle(Facts(model, Evaluator()), 0, Sizing())
    return model
