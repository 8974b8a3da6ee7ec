"""Running a program natively with each instruction set, including those that this CPU lacks.

For those, the kernels are generated exactly as for the real thing, but each x86 intrinsic is
spelled out in plain vector operations, following Intel's description of the instruction.
"""

from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np
from llvmlite import binding as llvm

from lowlite import ir
from lowlite.codegen.build import build
from lowlite.codegen.entry import Options
from lowlite.codegen.isa import INSTRUCTION_SETS, instruction_set_of
from lowlite.codegen.isa.x86 import X86
from lowlite.codegen.llvm.host import host_target
from lowlite.codegen.llvm.vector import join
from lowlite.compiler.schedule.planner import schedule_program
from lowlite.compiler.schedule.steps import calls_in
from lowlite.machines.cpus import X86_INSTRUCTION_SETS, Caches
from lowlite.runtime.instance import Code, Instance, Scratch
from lowlite.runtime.memory import bindable_zeros
from lowlite.runtime.weights import Pack, Packer

_OBJECTS = defaultdict(dict)  # the kernels of each CPU, so that tests share them as models do


class EmulatedX86(X86):
    def instruction(self, name, dtype, *arguments):
        if "pack" in name:
            limits, segment = np.iinfo(dtype), 16 // arguments[0].dtype.itemsize
            x, y = (a.clamp(limits.min, limits.max).convert(dtype) for a in arguments)
            pairs = zip(x.parts(segment), y.parts(segment), strict=True)
            return join([part for pair in pairs for part in pair])
        if "pshuf" in name:
            table, index = arguments
            b, memory = table.builder, table.builder.scratch(table.lanes)
            b.store(memory, table)
            places = (
                b.offset(memory, (index.lane(i) & 15) + i // 16 * 16) for i in range(index.lanes)
            )
            found = join([b.load(place, table.dtype) for place in places])
            return (index < 128).select(found, 0)
        if "ub" in name:
            products = arguments[0].convert("int32") * arguments[1].bitcast("int8").convert("int32")
            even, odd = (products.shuffle(range(k, products.lanes, 2)) for k in range(2))
            return (even + odd).clamp(-(2**15), 2**15 - 1).convert(dtype)
        *total, x, y = arguments
        first, second = ("uint8", "int8") if "dpbusd" in name else ("int16", "int16")
        products = x.bitcast(first).convert("int32") * y.bitcast(second).convert("int32")
        depth = 4 // np.dtype(first).itemsize
        terms = [*total, *(products.shuffle(range(k, x.lanes, depth)) for k in range(depth))]
        return sum(terms[1:], terms[0])


def target_for(instruction_set):
    present = {name for name, has in llvm.get_host_cpu_features().items() if has}
    if not X86_INSTRUCTION_SETS[instruction_set] <= present:
        machine = INSTRUCTION_SETS[instruction_set].machine
        emulated = EmulatedX86(machine)
        INSTRUCTION_SETS[instruction_set := f"emulated {instruction_set}"] = emulated
    # With a typical CPU's caches, so that every host tests the same tiles.
    host = host_target()
    return replace(host, instruction_set=instruction_set, caches=Caches(32 * 1024, 512 * 1024))


class Native:
    """A compiled program over scratch memory that starts out full of rubbish."""

    def __init__(self, program, instruction_set=None, **options):
        target = target_for(instruction_set) if instruction_set else host_target()
        packer, options = Packer(guard=options.get("guard", "")), Options(**options)
        self.artifact = build(program, target, packer, options, _OBJECTS[target])
        self.schedule = cache(lambda: schedule_program(program, instruction_set_of(target).machine))
        self.weights = packer.content.gathered(packer.guards)
        self.instance = Instance(
            Code(self.artifact, [Pack(self.weights)]), Scratch(), guard=options.guard
        )
        for array in self.instance.outputs + [self.instance.scratch.memory] * (not options.guard):
            array.reshape(-1).view(np.uint8)[...] = 0x5B
        self.states = [
            bindable_zeros(x.initial.dtype, x.initial.shape, options.guard) for x in program.states
        ]
        for array, state in zip(self.states, program.states, strict=True):
            array[...] = state.initial
        self.instance.bind_states(self.states)

    @property
    def kernels(self):
        return [call.kernel for call in calls_in(self.schedule().steps)]

    def __call__(self, *arrays):
        return self.instance(arrays)


def traced(function, *arrays):
    return ir.trace(function, [ir.Type(array.dtype, array.shape) for array in arrays])


def assert_same(got, want, relative=0.0):
    for actual, expected in zip(got, want, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if not ir.is_float(expected.dtype):
            np.testing.assert_array_equal(actual, expected)
            continue
        with np.errstate(invalid="ignore"):  # signalling NaNs
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        slack = relative * abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=slack)


def assert_native_evaluates(function, *arrays, instruction_set=None, relative=0.0):
    """Generated code gives what the evaluator gives. Returns the compiled program."""
    program = traced(function, *arrays)
    ir.verify(program)
    native = Native(program, instruction_set)
    assert_same(native(*arrays), ir.evaluate(program, arrays), relative)
    return native


def random_array(rng, dtype, shape):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    return np.asarray(rng.standard_normal(shape)).astype(dtype)
