"""Calls of a microcontroller's layers."""

import numpy as np

from lowlite.compiler.schedule.dataflow import frozen
from lowlite.compiler.schedule.kernel import Kernel
from lowlite.compiler.schedule.memref import MemRef
from lowlite.compiler.schedule.specs import Call, KernelSpec
from lowlite.compiler.select.bands import BANDED
from lowlite.machines.description import Machine


def banded_call(kernel: Kernel, machine: Machine) -> Call | None:
    """Its tile decides its loops, whatever the run-time sizes. The last argument is workspace."""
    if kernel.anchor is None or kernel.anchor.primitive not in BANDED:
        return None
    dataflow, arguments = frozen(kernel, machine)
    workspace = MemRef.new(np.dtype(np.uint8), (kernel.anchor["tile"].workspace_bytes,))
    return Call(KernelSpec(dataflow, nests=()), [*arguments, workspace], kernel)
