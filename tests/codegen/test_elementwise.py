"""Elementwise primitives at the edges of each type."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from machines import assert_native_evaluates, random_array, traced

from lowlite import ir
from lowlite.codegen.isa import INSTRUCTION_SETS
from lowlite.compiler.pipeline import optimize
from lowlite.ir.primitives import ELEMENTWISE_FUNCTIONS
from lowlite.machines.cpus import X86_INSTRUCTION_SETS

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", ml_dtypes.bfloat16, "float32", "float64"]
APPROXIMATED = {"exp", "log", "tanh", "erf", "logistic", "sin", "cos", "power", "atan2"}


def edges(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        ends = np.array([limits.min, limits.min + 1, limits.max - 1, limits.max], dtype)
        return np.concatenate([ends, np.array([0, 1, 2, 7, 64, -1, -3, limits.bits]).astype(dtype)])
    numbers = [0, 1, -1, 0.5, 1.5, -2.5, 6e-8, 127.9, -300, 65520, 3e9, -1e19, np.inf, -np.inf]
    with np.errstate(over="ignore"):
        return np.array([*numbers, np.nan]).astype(dtype)


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS], ids=lambda t: np.dtype(t).name)
def test_exact_functions_and_conversions(dtype):
    values = edges(dtype)
    x, y = (np.array(column) for column in zip(*itertools.product(values, values), strict=True))
    kind = "f" if ir.is_float(x.dtype) else x.dtype.kind

    def everything(x, y):
        functions = [
            ir.elementwise(name, *[x, y][:count])
            for name, (count, kinds) in ELEMENTWISE_FUNCTIONS.items()
            if kind in kinds and name not in APPROXIMATED
        ]
        return functions + [ir.convert(x, other) for other in ["bool", *INTEGERS, *FLOATS]]

    assert_native_evaluates(everything, x, y)


def test_every_float16_converts_both_ways():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(invalid="ignore", over="ignore"):
        ties = (halves[:-1].astype(np.float32) + halves[1:].astype(np.float32)) / 2
    assert_native_evaluates(lambda x: ir.convert(x, "float32"), halves, instruction_set="portable")
    assert_native_evaluates(lambda x: ir.convert(x, "float16"), ties, instruction_set="portable")


@pytest.mark.parametrize("isa", list(X86_INSTRUCTION_SETS))
@pytest.mark.parametrize("rounding", ["even", "twice", "once", "narrow"])
def test_requantize(isa, rounding, rng):
    x = random_array(rng, "int32", (24, 37)) >> np.arange(8, 32, dtype=np.int32)[:, None]
    ties = 2.0 ** -rng.integers(1, 4, 37)
    scales = [ties, np.exp(rng.uniform(-14, 0, 37)), 3.7]

    def everything(x):
        formats = [("int8", -5, (-5, 100)), ("uint8", 255, None), ("int16", 0, None)]
        return [
            ir.requantize(x, scale, zero_point, dtype, limits, rounding)
            for scale, (dtype, zero_point, limits) in itertools.product(scales, formats)
        ] + [ir.requantize(x, ties, 3, "int32", None, rounding)]

    assert_native_evaluates(everything, x, instruction_set=isa)


@pytest.mark.parametrize("isa", ["portable", "avx2", "avx512"])
def test_quantizing_saturates(isa):
    def everything(x):
        return [ir.requantize(x, 1.0, 1, dtype) for dtype in ("int8", "uint8", "int16", "int32")]

    assert_native_evaluates(everything, edges("float32"), instruction_set=isa)


@pytest.mark.parametrize("isa", ["portable", "avx2", "avx512"])
@pytest.mark.parametrize(("dtype", "length"), [("int8", 5), ("uint8", 11), ("int8", 256)])
def test_tables_of_bytes(isa, dtype, length, rng):
    table, x = random_array(rng, "int8", [256]), np.arange(-length, 0).astype(dtype) * 23
    assert_native_evaluates(lambda x: ir.lookup(x, table), x, instruction_set=isa)


def test_a_long_function_of_a_byte_becomes_a_table():
    def swish(x):
        real = ir.convert(x, "float32") * 0.05
        return ir.requantize(real * ir.clamp(real + 3, 0, 6) / 6, 20, -9, "int8")

    x = np.arange(-128, 128, dtype=np.int8)
    assert_native_evaluates(swish, x, instruction_set="avx2")
    program = optimize(traced(swish, x), INSTRUCTION_SETS["avx2"].machine)
    assert [node.primitive for node in program.nodes] == ["lookup"]
