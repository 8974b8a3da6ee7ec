"""Functions made with the emitter alone, to reach what a model reaches only by chance."""

import ctypes

import numpy as np
import pytest

from lowlite.codegen.build import image_of
from lowlite.codegen.llvm.emitter import INDEX, Emitter, module_text
from lowlite.codegen.llvm.host import host_target
from lowlite.runtime.artifact import ENTRY
from lowlite.runtime.image import Image


@pytest.mark.parametrize("count", range(1, 9))
def test_values_survive_the_probing_of_a_large_frame(count):
    """As in a shared kernel, they come before a branch that has the only use of the stack."""
    b, cpu = Emitter(16), host_target()
    memory = b.parameter(is_read_only=False)
    values = [b.acquire(b.offset(memory, 8 * i)) for i in range(count)]
    with b.when(values[0] > 0):
        stack = b.scratch(2**16)
        b.store(b.offset(stack, values[0]), b.constant(1, INDEX))
        for i, value in enumerate(values):
            b.store(b.offset(memory, 8 * i), value + b.load(b.offset(stack, value), INDEX, 1))
    function = f"define {cpu.convention} void @{ENTRY}{b.text()}"
    image = Image(image_of(module_text([function], b.declarations, 16), cpu))
    numbers = np.full(count, 8, np.int64)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(image.entry)(numbers.ctypes.data)
    assert numbers.tolist() == [9] * count
