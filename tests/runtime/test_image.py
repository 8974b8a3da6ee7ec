"""An image runs wherever it is mapped, and needs nothing else."""

import ctypes

import numpy as np
import pytest
from machines import Native, traced

from lowlite import ir
from lowlite.codegen.build import image_of
from lowlite.codegen.llvm.emitter import module_text
from lowlite.codegen.llvm.host import host_target
from lowlite.runtime.image import Image
from lowlite.runtime.instance import Code, Instance, Scratch


def test_copies_run_on_either_side_of_a_large_array():
    x = np.float32([0.5, 2, -40])
    native = Native(traced(lambda x: ir.sin(x) + ir.exp(x), x))
    apart = []
    for _ in range(3):
        instance = Instance(Code(native.artifact, native.instance.code.packs), Scratch())
        apart += [instance, np.empty(3 << 30, np.uint8)]
        np.testing.assert_allclose(instance([x])[0], np.sin(x) + np.exp(x), rtol=1e-6)


def image_with(body, *declarations):
    target = host_target()
    entry = f"define {target.convention} float @lowlite_run(float %x) #0 {{\n{body}\n}}"
    return image_of(module_text([entry], declarations, 16), target)


def test_a_frame_of_many_pages_needs_no_helper_from_the_system():
    body = "%a = alloca [99999 x float]\nstore volatile float %x, ptr %a\n"
    image = Image(image_with(body + "%y = load volatile float, ptr %a\nret float %y"))
    assert ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(image.entry)(3) == 3


def test_an_import_is_found_when_linking():
    with pytest.raises(AssertionError, match="may not call sinf"):
        image_with("%y = call float @sinf(float %x)\nret float %y", "declare float @sinf(float)")
