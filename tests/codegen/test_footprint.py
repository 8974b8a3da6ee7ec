"""The stated stack covers every call that a run can make."""

import numpy as np
import pytest
from boards import check_layers

from lowlite import ir
from lowlite.codegen.footprint import stack_bytes
from lowlite.codegen.llvm.host import target_machine
from lowlite.machines.cpus import object_target
from lowlite.machines.microcontrollers import CORES

CONDITIONAL_CALL = """
define internal void @deep() nounwind {
  %frame = alloca [1000 x i8]
  call void asm sideeffect "", "r"(ptr %frame)
  ret void
}
define void @run(i32 %n) nounwind {
  %is_zero = icmp eq i32 %n, 0
  br i1 %is_zero, label %call, label %end
call:
  call void @deep()
  br label %end
end:
  ret void
}
"""


@pytest.mark.parametrize("cpu", CORES)
def test_a_conditional_call_counts(cpu):
    """The listing is read as text, so a new form of call, such as `bleq`, would be missed."""
    assert 1000 <= stack_bytes(CONDITIONAL_CALL, target_machine(object_target(cpu)), ["run"]) < 1100


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: ir.convert(x, np.int64), np.float64),
        (lambda x: ir.convert(x, np.float32), np.int64),
        (lambda x: x / ((x >> 30) | 1), np.int64),
    ],
)
def test_helpers_that_call_other_helpers(function, dtype, rng):
    """`check_layers` measures the stack."""
    check_layers("cortex-m0plus", [(function, rng.normal(0, 1e15, 9).astype(dtype))])
