"""Layers for the kernels' tests, and the assembly that they become."""

import numpy as np
from machines import random_array, traced

from lowlite import ir
from lowlite.codegen.isa import instruction_set_of
from lowlite.codegen.llvm.emitter import module_text
from lowlite.codegen.llvm.host import target_machine
from lowlite.codegen.llvm.objects import optimized
from lowlite.codegen.rendering import render
from lowlite.compiler.schedule.planner import schedule_program
from lowlite.compiler.schedule.steps import calls_in

# Input type, weight type, and their zero points.
FORMATS = {
    "float32": ("float32", "float32", (0, 0)),
    "int8": ("int8", "int8", (-7, 0)),
    "uint8": ("uint8", "uint8", (131, 117)),
    "int16x8": ("int16", "int8", (0, 0)),
}


def convolution(rng, format, shape, outputs, window=(1, 1), groups=1, padding=0, **geometry):
    """A layer as lowering writes it, with a bias and an activation, and an input for it."""
    input_type, weight_type, zero_points = FORMATS[format]
    weights = random_array(rng, weight_type, (outputs, *window, shape[-1] // groups))
    if format == "float32":
        weights /= weights[0].size ** 0.5  # so that the activation does not hide most results
    ones = (1,) * len(window)
    geometry = {"strides": ones, "dilations": ones, "groups": groups} | geometry
    geometry |= {"padding": ((padding, padding),) * len(window), "zero_points": zero_points}
    bias = rng.normal(0, 1, outputs)
    spread = np.iinfo(input_type).max * weights[0].size ** 0.5 if format != "float32" else 1
    scale = rng.uniform(0.5, 1, outputs) / spread

    def layer(x):
        dtype = np.dtype("float32" if format == "float32" else "int32")
        total = ir.convolution(x, ir.constant(weights), dtype=dtype, **geometry)
        if format == "float32":
            return ir.clamp(total + bias, -2, 6)
        return ir.requantize(total + bias * 100, scale, 60, input_type, (3, 125))

    return layer, random_array(rng, input_type, shape)


def assembly(function, x, target):
    isa, machine = instruction_set_of(target), target_machine(target)
    calls = calls_in(schedule_program(traced(function, x), isa.machine).steps)
    kernels = [render(call.spec, isa) for call in calls]
    functions = [f"define void @kernel{i}{b.text()}" for i, b in enumerate(kernels)]
    declarations = {text for b in kernels for text in b.declarations}
    text = module_text(functions, declarations, isa.machine.vector_bytes)
    return machine.emit_assembly(optimized(text, machine))


def blockwise(rng, rows, blocks, size, outputs, bits=4):
    """A matrix product with a scale for each block of the depth, and an input for it."""
    weights = rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (outputs, blocks * size), np.int8)
    scales = rng.uniform(-1, 1, (outputs, blocks)).astype(np.float32)

    def layer(x):
        return ir.scaled_contract(x, ir.narrow_constant(weights, bits % 8), ir.constant(scales))

    return layer, random_array(rng, "int8", (rows, blocks * size))


def four_bit(rng, dtype, rows, depth, outputs):
    """A matrix product whose first sums are as large as they can be, and an input for it."""
    weights = rng.integers(-8, 8, (outputs, depth), np.int8)
    weights[:2], x = [[-8], [7]], random_array(rng, dtype, (rows, depth))
    bias, x[0] = rng.integers(-(2**30), 2**30, outputs), np.iinfo(dtype).max
    stored = ir.narrow_constant(weights, 4)
    return lambda x: ir.contract(x, stored, dtype=np.dtype("int32")) + bias, x
