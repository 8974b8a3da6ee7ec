"""An elementwise operator takes sound formats. It takes or refuses odd ones, with no traceback."""

import inspect

import pytest

import lowlite
from lowlite import ir
from lowlite.lowering.operation import LOWERINGS
from lowlite.model.format import schema

pytestmark = pytest.mark.filterwarnings("error")

FAMILIES = ("activations", "arithmetic", "conversions", "division", "logic", "unary", "elementwise")
NAMES = [name for name, lowering in LOWERINGS.items() if lowering.__module__.endswith(FAMILIES)]
TYPES = [name for name in schema.ENUMS["TensorType"] if name not in ("RESOURCE", "VARIANT")]
OPTIONS = {
    "FAKE_QUANT": {"min": -1, "max": 1, "num_bits": 8},
    "BUCKETIZE": {"boundaries": [0, 1]},
    "LEAKY_RELU": {"alpha": 0.1},
}
FINITE_SCALES = [0.1, 0.1, 0.1, 2**-15, 1e-44, 1e-20, 1e20, 3e38]

# Sound types for the inputs, of which the last repeats, and for the output.
SOUND_TYPES = [
    *((dtype, dtype) for dtype in ("int8", "float32", "bool", "complex64")),
    ("int8", "bool"),
    *(("float32", dtype) for dtype in ("bool", "int32", "complex64")),
    *((dtype, "float32") for dtype in ("int8", "complex64")),
    ("bool int8", "int8"),
]


def lowered(op, format_of_input, output_format, exact):
    """A verified program, or None for a refusal that names the node."""
    b = lowlite.Builder()
    count = len(inspect.signature(LOWERINGS[op]).parameters) - 1
    shapes = [(2, 4), (4,)] if op == "CUSTOM:FlexBiasAdd" else [(2, 4)] * count
    inputs = [b.input(shape, **format_of_input(index)) for index, shape in enumerate(shapes)]
    if op == "DENSIFY":
        inputs = [b.constant([[0.0] * 4] * 2)]
    output = b.tensor((2, 4), **output_format)
    if op.startswith("CUSTOM:"):
        b.custom(op.removeprefix("CUSTOM:"), inputs, output)
    else:
        b.op(op, inputs, output, **OPTIONS.get(op, {}))
    try:
        program = lowlite.lower(b.build(output), exact=exact)
    except lowlite.Error as error:
        assert "node 0" in str(error) or "tensor" in str(error).lower()
        return None
    ir.verify(program)
    assert program.outputs[0].dtype.itemsize == output.dtype.itemsize
    return program


@pytest.mark.parametrize("op", NAMES)
def test_odd_formats_give_no_traceback(op, rng):
    def format(dtype):
        if rng.random() < 0.15:
            dtype = rng.choice(TYPES)
        if rng.random() < 0.25:
            return {"dtype": str(dtype)}
        scale = rng.choice([*FINITE_SCALES, 0, -0.1])
        zero_point = rng.choice([0, 0, 0, -128, 255, 2**15, -(2**40)])
        return {"dtype": str(dtype), "scale": scale, "zero_point": zero_point}

    heeds_scales = not op.startswith("CUSTOM:")
    dtypes = [*TYPES, *["INT8", "UINT8"] * 8 * heeds_scales, *["INT16"] * 2 * heeds_scales]
    for dtype in dtypes:
        lowered(op, lambda _, dtype=dtype: format(dtype), format(dtype), rng.random() < 0.5)


@pytest.mark.parametrize("op", NAMES)
def test_sound_types_lower_at_every_finite_scale(op, rng):
    def lowers(inputs, output, scales, exact=False):
        def format(dtype):
            return {"dtype": dtype} | ({"scale": rng.choice(scales)} if dtype == "int8" else {})

        dtypes = inputs.split()
        return lowered(op, lambda i: format(dtypes[min(i, len(dtypes) - 1)]), format(output), exact)

    types = next((types for types in SOUND_TYPES if lowers(*types, [0.1])), None)
    assert types, "it refuses every type"
    for exact in [False, True] * 4 * ("int8" in types):
        assert lowers(*types, FINITE_SCALES, exact)
