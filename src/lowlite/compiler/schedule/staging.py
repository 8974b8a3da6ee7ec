"""Merging neighbouring kernels that work row by row, such as the steps of a norm or a softmax.

Each becomes a stage of one kernel, which takes a few rows through all its stages while they are in
the first-level cache. A value's rows are its leading axes. Arrays that only those stages use
shrink to a few rows on the stack.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lowlite import ir
from lowlite.compiler.schedule.costs import estimated_cycles
from lowlite.compiler.schedule.kernel import Kernel, Staging, Store
from lowlite.compiler.schedule.memref import Allocation, MemRef
from lowlite.compiler.schedule.specs import SHARED_CYCLES
from lowlite.compiler.schedule.stage_nests import row_axes
from lowlite.compiler.schedule.steps import Step, buffers_of, steps_in
from lowlite.compiler.select.primitives import MOST_STACK_BYTES
from lowlite.ir import Node, Trait, Value
from lowlite.machines.description import Machine

MOST_STAGES = 12  # a layer norm, and a quantization with a zero point
FEWEST_SHARED_BANDS = 8  # with fewer, threads do better to divide each stage


def in_stages(
    steps: Sequence[Step | Kernel], kept: Sequence[MemRef], machine: Machine, threads: bool
) -> Iterator[Step | Kernel]:
    """The same work, with some kernels merged. The `kept` buffers are used outside these steps."""
    uses = _uses(steps) + Counter(x.allocation for x in kept)
    done = 0
    while done < len(steps):
        group = _group_at(steps[done : done + MOST_STAGES], machine, threads)
        yield group.merged(uses) if group else steps[done]
        done += len(group.kernels) if group else 1


def _group_at(steps: Sequence[Step | Kernel], machine: Machine, threads: bool) -> "_Group | None":
    """The longest group that begins with the first step, if it is worth merging."""
    kernels = list(_candidates(steps))
    if len(kernels) < 2 or not machine.has_partial_vectors:
        return None
    if not (rows := _rows_of(kernels[0], machine)):
        return None
    group = _Group(rows, machine)
    for kernel in kernels:
        if not group.try_to_add(kernel):
            break
    if len(group.kernels) < 2:
        return None
    cycles = (estimated_cycles(x, machine) for x in group.kernels)
    is_shared = threads and max(cycles) >= SHARED_CYCLES
    return group if group.is_divisible or not is_shared else None


def _uses(steps: Sequence[Step | Kernel]) -> Counter[Allocation]:
    buffers: list[MemRef] = []
    for step in steps:
        if isinstance(step, Kernel):
            buffers += [*step.inputs.values(), *step.lengths.values()]
            buffers += [store.buffer for store in step.stores]
        else:
            buffers += [x for inner in steps_in([step]) for x in buffers_of(inner)]
    return Counter(x.allocation for x in buffers)


def _candidates(steps: Sequence[Step | Kernel]) -> Iterator[Kernel]:
    """The leading kernels, up to one that has an anchor, must run in order, or fills a border."""
    for step in steps:
        if not isinstance(step, Kernel) or step.anchor or not step.is_divisible:
            return
        if all(_is_fill(store.value, step) for store in step.stores):
            return
        yield step


def _is_fill(x: Value, kernel: Kernel) -> bool:
    return x not in kernel.inputs and x.node.primitive == "broadcast"


def _rows_of(kernel: Kernel, machine: Machine) -> int:
    """The rows of a first stage, which reduces each or writes a part of each. If not one, 0."""
    store = kernel.stores[0]
    reduction = next((node for node in kernel.nodes if node.primitive == "reduce"), None)
    if not reduction:
        return 0 if store.buffer.is_dense else next(n for n in store.value.shape if n > 1)
    (x,) = reduction.operands
    first = min((axis for axis in reduction["axes"] if x.shape[axis] > 1), default=0)
    rows = math.prod(x.shape[:first])
    # Short or scattered rows do better with a row in each lane.
    orders = (node["order"] for node in kernel.nodes if node.primitive == "transpose")
    is_scattered = x.node.primitive == "windows" or any(order[-1] < max(order) for order in orders)
    return 0 if rows > 1 and (is_scattered or x.size < 2 * machine.lanes * rows) else rows


class _Place(NamedTuple):
    """Where an array's rows lie in its allocation."""

    pitch: int  # in bytes
    top: int  # the allocation's row that holds the first


class _Group:
    """Neighbouring kernels that can be stages over the same rows."""

    def __init__(self, rows: int, machine: Machine) -> None:
        self._rows, self._machine = rows, machine
        self.kernels: list[Kernel] = []
        self._written: dict[Allocation, _Place] = {}
        self._read: dict[Allocation, int] = {}  # the bytes for each row

    def try_to_add(self, kernel: Kernel) -> bool:
        """Makes the kernel the next stage, and says whether that was possible."""
        read = {x.allocation: x for x in kernel.inputs.values() if x.allocation.array is None}
        targets = {store.buffer.allocation for store in kernel.stores}
        is_related = not self._written or not (read.keys() | targets).isdisjoint(self._touched)
        if not is_related or not targets.isdisjoint(self._read | read):
            return False
        # One long row stays in no cache here, but it may as part of a chain.
        if self._rows == 1 and max(x.bytes for x in targets) > self._machine.cache_bytes // 2:
            return False
        if not self._has_whole_rows(kernel):
            return False
        written = dict(self._written)
        for store in kernel.stores:
            place = self._place(store.buffer)
            if not place or written.setdefault(store.buffer.allocation, place) != place:
                return False
        if self._rows > 1 and not (self._reads_own_rows(kernel) and self._is_regular(kernel)):
            return False
        self.kernels.append(kernel)
        self._written = written
        for allocation, x in read.items():
            self._read[allocation] = math.prod(x.shape) * x.dtype.itemsize // self._rows
        return True

    @property
    def _touched(self) -> dict[Allocation, int]:
        return self._read | {x: place.pitch for x, place in self._written.items()}

    def _place(self, buffer: MemRef) -> _Place | None:
        """None, unless each of the buffer's rows lies within one row of its allocation."""
        if self._rows == 1:
            return _Place(buffer.allocation.bytes, 0)
        if (split := row_axes(buffer.shape, self._rows)) is None or min(buffer.strides) < 0:
            return None
        if not (flat := buffer.reshaped((self._rows, *buffer.shape[split:]))):
            return None
        top, left = divmod(flat.start, max(pitch := flat.strides[0], 1))
        right = left + flat.index((0, *(n - 1 for n in flat.shape[1:])))
        return _Place(pitch * flat.dtype.itemsize, top) if right < pitch else None

    def _reads_own_rows(self, kernel: Kernel) -> bool:
        """Whether each row of its results needs only that row of the earlier stages' results."""
        earlier = {x: y for x, y in kernel.inputs.items() if y.allocation in self._written}
        if any(self._place(x) != self._written[x.allocation] for x in earlier.values()):
            return False
        derived = set(earlier)
        for node in kernel.nodes:
            if operands := derived.intersection(node.operands):
                if not all(_keeps_rows(node, x, self._rows) for x in operands):
                    return False
                derived.add(node.result)
        return True

    def _has_whole_rows(self, kernel: Kernel) -> bool:
        """Whether its only run-time size counts rows, and is known before the first stage."""
        extents = [(store.value.shape, kernel.extent(store.value)) for store in kernel.stores]
        extents += [(node.operands[0].shape, extent) for node, extent in kernel.inner.items()]
        for shape, extent in extents:
            for axis, size in enumerate(shape):
                counts_rows = math.prod(shape[:axis]) == 1 and self._rows % size == 0
                if extent[axis] != size and not counts_rows:
                    return False
        return all(x.allocation not in self._written for x in kernel.lengths.values())

    def _is_regular(self, kernel: Kernel) -> bool:
        """Whether its indices stay cheap.

        A row that spans several axes is found by division, which cancels only in dense memory.
        """
        if all(self._rows in store.value.shape for store in kernel.stores):
            return True
        moves = any(node.primitive in ("transpose", "slice", "gather") for node in kernel.nodes)
        return not moves and all(x.is_dense for x in kernel.inputs.values())

    @property
    def _height(self) -> int:
        """The rows in a band: a power of two that fits in half of the first-level cache."""
        fitting = self._machine.first_level_bytes // 2 // sum(self._touched.values())
        most = min(max(fitting, 1), 4 * self._machine.lanes)
        return min(1 << most.bit_length() >> 1, self._rows)

    @property
    def is_divisible(self) -> bool:
        return self._rows >= FEWEST_SHARED_BANDS * self._height

    def merged(self, uses: Counter[Allocation]) -> Kernel:
        kernels = self.kernels
        inputs = {x: buffer for kernel in kernels for x, buffer in kernel.inputs.items()}
        stores, needed = [], {}
        for kernel in kernels:
            for store in kernel.stores:
                # Later stages load the value, so the stage that computes it gets its own node.
                is_copy = store.value in kernel.inputs
                x = store.value if is_copy else store.value.node.replace().result
                stores.append(Store(x, store.buffer))
                needed[x] = kernel.extent(store.value)
        lengths = {name: x for kernel in kernels for name, x in kernel.lengths.items()}
        nodes = ir.schedule([store.value for store in stores], inputs)
        sources = dict.fromkeys(source for kernel in kernels for source in kernel.sources)
        staging = Staging(self._rows, self._height, dict(self._private(_uses(kernels), uses)))
        return Kernel(
            stores, inputs, nodes, tuple(sources), needed, lengths=lengths, staging=staging
        )

    def _private(
        self, inside: Counter[Allocation], everywhere: Counter[Allocation]
    ) -> Iterator[tuple[Allocation, int]]:
        """The arrays that only these stages use and that fit on the stack, with their pitches."""
        room = min(self._machine.first_level_bytes, MOST_STACK_BYTES) // 2
        for allocation, (pitch, _) in self._written.items():
            if inside[allocation] == everywhere[allocation] and pitch * self._height <= room:
                room -= pitch * self._height
                yield allocation, pitch


def _keeps_rows(node: Node, x: Value, rows: int) -> bool:
    """Whether each row of the node's result reads only that row of its operand `x`."""
    shape, before = node.result.shape, row_axes(x.shape, rows)
    if before is None or (after := row_axes(shape, rows)) is None:
        return False
    if node.has(Trait.KEEPS_POSITIONS) or node.primitive == "broadcast":
        return ((1,) * (len(shape) - x.rank) + x.shape)[:after] == shape[:after]
    match node.primitive:
        case "reduce":
            return all(axis >= before or x.shape[axis] == 1 for axis in node["axes"])
        case "slice":
            return x.shape[:before] == shape[:before] and min(node["strides"][:before]) > 0
    return node.primitive == "reshape"
