"""Models of one operator, written as a call."""

from dataclasses import dataclass, field

import numpy as np
from support import assert_gives, assert_matches_litert, results_of

import lowlite


@dataclass
class Fed:
    """An operand that is an input of the model. Any other is a constant."""

    array: np.ndarray
    details: dict = field(default_factory=dict)


def fed(values, dtype=None, **details):
    if dtype is None and not isinstance(values, np.ndarray | np.generic):
        dtype = np.int32 if np.asarray(values).dtype.kind == "i" else np.float32
    return Fed(np.asarray(values, dtype), details)


def counting(*shape, dtype="float32", **details):
    """An input whose elements differ as far as the type allows, so that any slip shows."""
    values = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape)
    if dtype == "string":
        return Fed(np.char.encode(values.astype(str)).astype(object))
    return Fed((values % 3 == 0) if dtype == "bool" else values.astype(dtype), details)


class OneNode:
    """`outputs` are dtypes or arrays to imitate, by default the type of the first fed operand.

    An option that is a function is given a builder, and writes a subgraph with it.
    """

    def __init__(self, op, *operands, outputs=None, quantization=None, **options):
        builder = lowlite.Builder()
        given = [x for x in operands if isinstance(x, Fed)]
        self.inputs = [x.array for x in given]
        tensors = [
            builder.input(x.array.shape, x.array.dtype, **x.details) if isinstance(x, Fed) else x
            for x in operands
        ]
        tensors = [x(builder) if callable(x) else x for x in tensors]
        if quantization is None:
            quantization = given[0].details if given and outputs is None else {}

        def declare(like):
            if isinstance(like, np.ndarray | np.generic):
                return builder.tensor(like.shape, like.dtype, **quantization)
            return builder.tensor((), like, **quantization)

        results = [declare(like) for like in outputs or [self.inputs[0].dtype]]
        options = {k: v(builder.subgraph()) if callable(v) else v for k, v in options.items()}
        self.model = builder.build(builder.op(op, tensors, results, **options))

    def matches_litert(self, relative=0, **arguments):
        arguments = {"exact": True, "relative": relative} | arguments
        return assert_matches_litert(self.model, self.inputs, **arguments)

    def gives(self, *want, relative=0):
        assert_gives(self.model, self.inputs, want, exact=True, relative=relative)

    def run(self):
        return results_of(self.model, self.inputs)


def assert_computes(op, *operands, want, relative=0, **options):
    """For operators that take their output's shape from the file, or that LiteRT cannot run."""
    want = [np.asarray(x) for x in (want if isinstance(want, list) else [want])]
    OneNode(op, *operands, outputs=want, **options).gives(*want, relative=relative)


def body(dtypes, function):
    """A subgraph of scalars. `function(apply, *inputs)` calls `apply(op, *operands)`."""

    def write(builder):
        def apply(op, *operands, dtype=None, **options):
            result = builder.tensor((), dtype or operands[-1].dtype)
            return builder.op(op, operands, result, **options)

        return builder.finish(function(apply, *(builder.input((), dtype) for dtype in dtypes)))

    return write


def combining(op, dtype="float32"):
    return body([dtype, dtype], lambda apply, a, b: apply(op, a, b))
