"""What a kernel computes, frozen so that equal kernels compare equal wherever their arrays are."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lowlite import ir
from lowlite.compiler.schedule import operands
from lowlite.compiler.schedule.fusion import addressed
from lowlite.compiler.schedule.kernel import Kernel, Store
from lowlite.compiler.schedule.memref import Allocation, MemRef
from lowlite.ir import Dimension, Node, Trait, Value
from lowlite.ir.indexing import Position, source_position
from lowlite.machines.description import Machine


class Access(NamedTuple):
    """An array that lies `start` elements into what one of the kernel's arguments points at."""

    argument: int
    start: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    lane_order: tuple[int, ...] = ()


class Immediate(NamedTuple):
    """A constant of one element that is part of the code."""

    dtype: np.dtype
    shape: tuple[int, ...]
    content: bytes


class Operation(NamedTuple):
    primitive: str
    operands: tuple[int, ...]  # positions in the kernel's list of values
    attributes: tuple[tuple[str, Hashable], ...]


@dataclass(frozen=True)
class Dataflow:
    values: tuple[Access | Immediate | Operation, ...]
    stores: tuple[tuple[int, Access], ...]  # a value's position, and where it goes
    arguments: int

    def thawed(self) -> tuple[Kernel, list[Allocation]]:
        """As nodes again, with an allocation that stands for each argument."""
        arguments = [Allocation(0) for _ in range(self.arguments)]

        def memref(x: Access) -> MemRef:
            return MemRef(arguments[x.argument], x.dtype, x.shape, x.strides, x.start, x.lane_order)

        values: list[Value] = []
        inputs, nodes = {}, []
        for item in self.values:
            if isinstance(item, Operation):
                operands = [values[position] for position in item.operands]
                nodes.append(Node(item.primitive, operands, **dict(item.attributes)))
                values.append(nodes[-1].result)
                continue
            values.append(ir.parameter(item.dtype, item.shape))
            if isinstance(item, Access):
                inputs[values[-1]] = memref(item)
            else:
                array = np.frombuffer(item.content, item.dtype).reshape(item.shape)
                inputs[values[-1]] = MemRef.holding(array)
        stores = [Store(values[position], memref(access)) for position, access in self.stores]
        return Kernel(stores, inputs, nodes, ()), arguments


def frozen(kernel: Kernel, machine: Machine) -> tuple[Dataflow, list[MemRef]]:
    """The kernel's dataflow, and the arguments that make it this kernel."""
    return _Freezer(kernel, machine).result()


def _never_indexed(x: Value, position: Position, highest: Dimension) -> Dimension:
    raise AssertionError("a view of one operand has no run-time index")


class _Freezer:
    def __init__(self, kernel: Kernel, machine: Machine) -> None:
        self._kernel, self._machine = kernel, machine
        self._stored = kernel.inputs
        self._values: list[Access | Immediate | Operation] = []
        self._positions: dict[Value, int] = {}
        # Each argument is exclusive, so the arrays of a written allocation go through one.
        self._written = {store.buffer.allocation: store.buffer for store in kernel.stores}
        self._arguments: dict[MemRef | None, int] = {}  # None is the block of `_data`
        self._data = operands.Block()
        tiled = (node for node in kernel.nodes if node.has(Trait.TILED))
        self._addressed = {addressed(x) for node in tiled for x in node.operands}
        self._lane_order = operands.lane_order(kernel)

    def result(self) -> tuple[Dataflow, list[MemRef]]:
        kernel = self._kernel
        for node in kernel.nodes:
            if not self._is_plain_view(node.result):
                self._positions[node.result] = self._operation(node)
        stores = [(self._position(x.value), self._access(x.buffer)) for x in kernel.stores]
        arguments = [x or MemRef.holding(self._data.content()) for x in self._arguments]
        return Dataflow(tuple(self._values), tuple(stores), len(arguments)), arguments

    def _is_plain_view(self, x: Value) -> bool:
        """Of a stored array. It may come down to strides, and an argument that starts elsewhere.

        A kernel with an anchor addresses its operands itself.
        """
        if x in self._stored:
            return self._stored[x].allocation.array is None and self._kernel.anchor is None
        is_static_map = x.node.definition.index_map and len(x.node.operands) == 1
        return bool(is_static_map) and self._is_plain_view(x.node.operands[0])

    def _strided(self, x: Value) -> MemRef | None:
        views, shape = [], x.shape
        while x not in self._stored:
            views.append(x.node)
            (x,) = x.node.operands

        if self._stored[x].is_dense and all(node.primitive == "reshape" for node in views):
            return self._stored[x].reshaped(shape)

        def source(position: Position) -> Position:
            for node in views:
                position = source_position(node, position, _never_indexed)
            return position

        return self._stored[x].viewed(shape, source)

    def _operation(self, node: Node) -> int:
        if node.primitive == "checked":
            return self._position(node.operands[0])
        primitive, arrays, attributes = operands.as_data(node, self._machine)
        positions = [self._position(x, node.primitive) for x in node.operands]
        positions += [self._constant(array, primitive) for array in arrays]
        return self._add(Operation(primitive, tuple(positions), tuple(attributes.items())))

    def _add(self, item: Any) -> int:
        self._values.append(item)
        return len(self._values) - 1

    def _position(self, x: Value, reader: str = "") -> int:
        if x in self._positions:
            return self._positions[x]
        if (buffer := self._stored.get(x) or self._strided(x)) is None:
            self._positions[x] = self._operation(x.node)
        else:
            array = buffer.whole_constant
            is_small = array is not None and (array.size == 1 or self._is_reordered(array))
            if array is not None and is_small and x not in self._addressed:
                self._positions[x] = self._constant(np.asarray(array), reader)
            else:
                self._positions[x] = self._add(self._access(buffer))
        return self._positions[x]

    def _is_reordered(self, array: ir.Elements) -> bool:
        anchor = self._kernel.anchor
        channels = anchor.result.shape[-1] if anchor and self._lane_order else 0
        return array.shape[-1:] == (channels,) and array.size == channels

    def _constant(self, array: np.ndarray, reader: str) -> int:
        if operands.is_immediate(array, reader):
            return self._add(Immediate(array.dtype, array.shape, array.tobytes()))
        order = self._lane_order if self._is_reordered(array) else ()
        start, layout = self._data.add(array, order), MemRef.holding(array)
        access = Access(
            self._argument(None), start, array.dtype, array.shape, layout.strides, order
        )
        return self._add(access)

    def _argument(self, buffer: MemRef | None) -> int:
        return self._arguments.setdefault(buffer, len(self._arguments))

    def _access(self, buffer: MemRef) -> Access:
        start, base = 0, buffer
        if buffer.allocation in self._written:
            neighbours = self._on(buffer.allocation)
            is_uniform = all(x.dtype == buffer.dtype for x in neighbours)
            first = min(x.start for x in neighbours) if is_uniform else 0
            start, base = buffer.start - first, self._written[buffer.allocation]
            base = base if base.start == first else replace(base, start=first)
        # The stride of an axis of one element means nothing, and must not tell kernels apart.
        strides = tuple(
            [n * (size > 1) for size, n in zip(buffer.shape, buffer.strides, strict=True)]
        )
        return Access(self._argument(base), start, buffer.dtype, buffer.shape, strides)

    def _on(self, allocation: Allocation) -> Sequence[MemRef]:
        buffers = (*self._kernel.inputs.values(), *(x.buffer for x in self._kernel.stores))
        return [buffer for buffer in buffers if buffer.allocation is allocation]
