"""One delegated node: its code for the current shapes, and the record that runs it natively."""

from collections.abc import Sequence
from ctypes import c_void_p, cast, memmove, sizeof
from functools import cache

import numpy as np

from lowlite.errors import ExecutionError
from lowlite.jit.cache import cached
from lowlite.litert import abi, host
from lowlite.litert.claims import Claim
from lowlite.runtime.image import Image
from lowlite.runtime.instance import Instance
from lowlite.runtime.trampoline_layout import MISFIT, Call, Copies, Copy, Fail, HostLayout

_LAYOUT = HostLayout(
    node_user_data=abi.Node.user_data.offset,
    context_tensors=abi.Context.tensors.offset,
    tensor_size=sizeof(abi.Tensor),
    tensor_data=abi.Tensor.data.offset,
    tensor_bytes=abi.Tensor.bytes.offset,
)


def _build_trampoline() -> bytes:
    from lowlite.codegen.llvm.host import host_target
    from lowlite.codegen.trampoline import build_trampoline

    return build_trampoline(_LAYOUT, host_target())


@cache
def trampoline() -> Image:
    return Image(cached("trampoline", _build_trampoline))


class Partition:
    def __init__(self, claim: Claim, nodes: Sequence[int], outputs: Sequence[int]) -> None:
        tensors = claim.graph.tensors
        self._claim, self._nodes = claim, nodes
        self._inputs, self._outputs = (
            {tensors.index(x): x for x in border}
            for border in claim.borders(nodes, [tensors[index] for index in outputs])
        )
        self._shapes: object = None
        self.call = Call()

    def prepare(self, context: abi.Context) -> None:
        """LiteRT asks for this before the first run, and whenever an input may have a new shape."""
        shapes = {x: (*abi.integers(context.tensors[i].dims),) for i, x in self._inputs.items()}
        if shapes != self._shapes:
            self._bind(self._claim.instance(self._nodes, shapes, [*self._outputs.values()]))
            self._shapes = shapes
        for index, slot in zip(self._outputs, self._instance.outputs, strict=True):
            host.resize(context, index, slot.shape)

    def _bind(self, instance: Instance) -> None:
        def fail(context: int, status: int) -> None:
            misfit = ExecutionError("A tensor has changed size. Call allocate_tensors() again.")
            error = misfit if status == MISFIT else instance.failure(status)
            host.report(abi.Context.from_address(context), error)

        self._instance, call = instance, self.call
        call.entry, call.table = instance.code.image.entry, instance.table.ctypes.data
        call.fail, call.memcpy = Fail(fail), cast(memmove, c_void_p)
        call.inputs = _copies([*self._inputs], instance.inputs)
        call.outputs = _copies([*self._outputs], instance.outputs)


def _copies(tensors: Sequence[int], slots: Sequence[np.ndarray]) -> Copies:
    pairs = zip(tensors, slots, strict=True)
    items = [Copy(index, slot.ctypes.data, slot.nbytes) for index, slot in pairs if slot.size]
    return Copies(len(items), (Copy * len(items))(*items))
