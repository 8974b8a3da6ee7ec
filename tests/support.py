"""Running a model in LiteRT, in the evaluator and as native code, and comparing the results.

A model is a `lowlite.Model`, bytes or a path. Inputs and outputs are lists of arrays.
"""

import ml_dtypes
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import lowlite
from lowlite import ir
from lowlite.lowering import lower_graph
from lowlite.lowering.scope import evaluating
from lowlite.model import content_of

KERNELS = {
    "reference": OpResolverType.BUILTIN_REF,
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "default": OpResolverType.AUTO,
}
# Floats may differ by this much however small they are, since a result near 0 is often the
# difference of larger terms.
FLOAT_FLOOR = 1e-6


def invoke(interpreter, inputs):
    """One run of either engine's interpreter, resized to fit the inputs."""
    slots = list(zip(interpreter.get_input_details(), map(np.asarray, inputs), strict=True))
    for slot, array in slots:
        if tuple(slot["shape"]) != array.shape:
            interpreter.resize_tensor_input(slot["index"], array.shape)
    interpreter.allocate_tensors()
    for slot, array in slots:
        interpreter.set_tensor(slot["index"], array)
    interpreter.invoke()
    outputs = interpreter.get_output_details()
    return [np.array(interpreter.get_tensor(slot["index"])) for slot in outputs]


def litert_interpreter(model, kernels="reference"):
    content = bytes(content_of(model))
    return Interpreter(model_content=content, experimental_op_resolver_type=KERNELS[kernels])


def litert(model, inputs, kernels="reference"):
    """The outputs of LiteRT's "reference", "builtin" or "default" (XNNPACK) kernels."""
    return invoke(litert_interpreter(model, kernels), inputs)


def native(model, inputs, exact=False):
    """The outputs of generated code."""
    return invoke(lowlite.Interpreter(model_content=content_of(model), exact=exact), inputs)


def evaluated(model, inputs, exact=False):
    """The outputs of the NumPy evaluator, on a program that is verified first."""
    inputs = [np.asarray(array) for array in inputs]
    resolve = evaluating(lambda program: ir.evaluate(program, inputs))
    shapes = [array.shape for array in inputs]
    program = lower_graph(lowlite.load(content_of(model)), shapes, exact, resolve)
    ir.verify(program)
    return ir.evaluate(program, inputs)[: len(program.outputs)]


def random_inputs(model, rng):
    """Integers of up to 16 bits over their whole range, wider ones to 100, floats in -2..2."""

    def draw(dtype, shape):
        if dtype.kind == "b":
            return rng.integers(0, 2, shape)
        if dtype.kind in "iu":
            limits, reach = np.iinfo(dtype), 100 if dtype.itemsize > 2 else 2**16
            return rng.integers(
                max(limits.min, -reach), min(limits.max, reach), shape, endpoint=True
            )
        real = rng.uniform(-2, 2, shape)
        return real + 1j * rng.uniform(-2, 2, shape) if dtype.kind == "c" else real

    tensors = lowlite.load(model).graphs[0].inputs
    return [np.asarray(draw(x.dtype, x.shape)).astype(x.dtype) for x in tensors]


def last_place(dtype):
    """The `relative` that allows one rounding to `dtype` to fall the other way."""
    return float(ml_dtypes.finfo(dtype).eps)


def assert_close(got, want, *, steps=0, relative=1e-4, label="lowlite"):
    """Floats agree to `relative` of the output's range, integers to `steps` (or one for each)."""
    assert len(got) == len(want), f"{label} gives {len(got)} outputs, expected {len(want)}"
    for index, allowed in enumerate(np.broadcast_to(steps, len(want))):
        actual, expected = np.asarray(got[index]), np.asarray(want[index])
        where = f"output {index} of {label}"
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), where
        if ir.is_float(expected.dtype) or expected.dtype.kind == "c":
            wide = np.complex128 if expected.dtype.kind == "c" else np.float64
            actual, expected = actual.astype(wide), expected.astype(wide)
            largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            slack = relative and FLOAT_FLOOR + relative * largest
            np.testing.assert_allclose(actual, expected, rtol=0, atol=slack, err_msg=where)
        elif allowed:
            actual, expected = actual.astype(np.int64), expected.astype(np.int64)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed, err_msg=where)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=where)


def are_telling(outputs):
    """Outputs that are all alike, all but zero, or nearly all clamped would hide a wrong result."""

    def tells(array):
        if array.size < 4:
            return True
        if array.dtype.kind in "iu" and array.itemsize <= 2:
            limits = np.iinfo(array.dtype)
            if np.isin(array, [limits.min, limits.max]).mean() > 0.9:
                return False
        if ir.is_float(array.dtype) and not (abs(array.astype(float)) > 10 * FLOAT_FLOOR).any():
            return False
        return ((array != array.flat[0]) & (array == array)).any()

    return any(map(tells, outputs))


def assert_telling(outputs):
    assert are_telling(outputs), "the expected outputs are constant or saturated"


def _quantized_steps(model, steps):
    outputs = lowlite.load(model).graphs[0].outputs
    return [steps if x.quantization and x.dtype.itemsize <= 2 else 0 for x in outputs]


def assert_gives(model, inputs, want, *, exact=False, steps=1, relative=1e-4):
    """The evaluator and native code both give `want`.

    Quantized outputs may be off by `steps` unless `exact`; other integers must be identical.
    """
    allowed = _quantized_steps(model, 0 if exact else steps)
    for engine in (evaluated, native):
        got = engine(model, inputs, exact)
        assert_close(got, want, steps=allowed, relative=relative, label=engine.__name__)


def assert_matches_litert(
    model, inputs=None, *, exact=False, kernels="reference", allow_constant=False, **tolerances
):
    """`assert_gives` with LiteRT as the oracle, whose outputs it returns."""
    if inputs is None:
        inputs = random_inputs(model, np.random.default_rng(0))
    want = litert(model, inputs, kernels)
    if not allow_constant:
        assert_telling(want)
    assert_gives(model, inputs, want, exact=exact, **tolerances)
    return want


def results_of(model, inputs, *, exact=False, steps=1, relative=1e-4):
    """The outputs for a test to judge, once the evaluator and native code agree on them."""
    want, got = evaluated(model, inputs, exact), native(model, inputs, exact)
    allowed = _quantized_steps(model, 0 if exact else steps)
    assert_close(got, want, steps=allowed, relative=relative, label="native")
    return got
