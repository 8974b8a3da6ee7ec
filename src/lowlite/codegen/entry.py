"""A schedule's entry: the function that calls its kernels, and follows its checks and loops."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from lowlite.codegen.chains import Origins, emit_bands, emit_link
from lowlite.codegen.float_modes import FloatMode, float_mode
from lowlite.codegen.isa import INSTRUCTION_SETS
from lowlite.codegen.llvm.emitter import INDEX, Emitter, Pointer, Share
from lowlite.codegen.llvm.narrow import emitter_for
from lowlite.codegen.llvm.vector import BOOL, Vector, join
from lowlite.codegen.sharing import emit_sharing
from lowlite.compiler.schedule.chains import Chain, Link
from lowlite.compiler.schedule.kernel import Kernel
from lowlite.compiler.schedule.memref import Allocation, MemRef
from lowlite.compiler.schedule.specs import Call, KernelSpec, Spec
from lowlite.compiler.schedule.steps import Branch, Check, Schedule, Step, Undoable, While
from lowlite.ir.dimensions import substitute
from lowlite.machines.cpus import Cpu
from lowlite.runtime import artifact as fields
from lowlite.runtime.artifact import FIELD_BYTES, STOPPED, KernelInfo

INT32 = np.dtype(np.int32)
USUAL_THREADS = 4  # to plan for, when code is compiled ahead of time
COUNTER_BYTES = 2 * INDEX.itemsize

# For each allocation outside the scratch memory: a field of the table, and an offset from there.
Addresses = Mapping[Allocation, tuple[int, int]]


@dataclass(frozen=True)
class Options:
    threads: int = 1  # to plan for. If several, the team that the table names may be of any size
    flushes: bool = False  # subnormal floats count as zero during a run
    profile: bool = False  # each call adds its ticks to the table's counters
    guard: str = ""


class Entry:
    """Its `functions` are LLVM's text. The first is `name`, and `symbols` names the kernels."""

    def __init__(
        self, cpu: Cpu, options: Options, symbols: Mapping[Spec, str], addresses: Addresses
    ) -> None:
        self._cpu, self._isa = cpu, INSTRUCTION_SETS[cpu.instruction_set]
        self._options, self._symbols, self._addresses = options, symbols, addresses
        self.functions: list[str] = []
        self.declarations: dict[str, None] = {}
        self.failures: list[str] = []
        self.kernels: list[KernelInfo] = []
        self.uses_team = False
        self._thread_bytes = 0
        self._restores: list[Call] = []
        self._b, self._table = self._new_function()
        self._writes_done = self._b.parameter(is_read_only=False)

    def emit(self, schedule: Schedule, heading: str) -> None:
        """`heading` is the entry's linkage, type and name."""
        self._thread_bytes = schedule.thread_bytes
        self._emit(schedule.steps)
        self._define("internal i32 @steps", self._b, "i32 0")

        b, table = self._new_function()
        mode = float_mode(self._cpu.triple) if self._options.flushes else FloatMode()
        mode.write(b, (callers := mode.read(b)) | mode.flushing)
        b.store(writes_done := b.scratch(INT32.itemsize), b.constant(0, INT32))
        status = b.effect(f"call i32 @steps(ptr {table.name}, ptr {writes_done.name})", INT32)
        for number, restore in reversed(list(enumerate(self._restores))):
            with b.when(status.differs(0) & (b.load(writes_done, INT32) > number)):
                self._invoke(b, table, restore)
        mode.write(b, callers)
        self._define(heading, b, str(status))
        self.functions.reverse()

    def _new_function(self) -> tuple[Emitter, Pointer]:
        b = emitter_for(self._isa.machine)
        return b, b.parameter(is_read_only=True, is_exclusive=False)

    def _define(self, heading: str, b: Emitter, returns: str = "") -> None:
        self.functions.append(f"define {heading}{b.text(returns)}")
        self.declarations |= b.declarations

    def _pointer(self, b: Emitter, table: Pointer, buffer: MemRef) -> Pointer:
        allocation = buffer.allocation
        field, offset = self._addresses.get(allocation, (fields.SCRATCH, allocation.offset))
        return b.offset(_follow(b, table, field), offset + buffer.start * buffer.dtype.itemsize)

    def _load(self, buffer: MemRef, dtype: np.dtype) -> Vector:
        return self._b.load(self._pointer(self._b, self._table, buffer), dtype)

    def _emit(self, steps: Sequence[Step]) -> None:
        b = self._b
        for step in steps:
            match step:
                case Call():
                    self._call(step)
                case Chain():
                    self._chain(step)
                case Check():
                    self.failures.append(step.message)
                    b.return_when(~self._load(step.condition, BOOL), len(self.failures))
                case Undoable():
                    self._call(step.save)
                    self._restores.append(step.restore)
                    b.store(self._writes_done, b.constant(len(self._restores), INT32))
                case While():
                    self._loop(step)
                case Branch():
                    index = self._load(step.index, np.dtype(np.uint32))
                    chosen = index.minimum(len(step.arms) - 1)
                    for number, arm in enumerate(step.arms):
                        with b.when(chosen.equals(number)):
                            self._emit(arm)

    def _loop(self, loop: While) -> None:
        b = self._b

        def goes_on() -> Vector:
            self._emit(loop.test)
            return self._load(loop.condition, BOOL)

        with b.loop_while(goes_on):
            flag = b.offset(self._table, fields.STOP_FLAG * FIELD_BYTES)
            b.return_when(b.acquire(flag, INT32).differs(0), STOPPED)
            self._emit(loop.body)

    def _call(self, call: Call) -> None:
        b, table = self._b, self._table
        with self._profiled(b, table, call.kernel, b.constant(1, INDEX)):
            if call.pieces:
                with self._task(call.pieces) as (task, its_table, share, _):
                    self._invoke(task, its_table, call, share.piece, share.pieces)
            else:
                self._invoke(b, table, call)

    def _chain(self, chain: Chain) -> None:
        if chain.pieces:
            with self._task(chain.pieces) as (task, its_table, share, seat):
                self._bands(task, its_table, chain, share, seat * self._thread_bytes)
        else:
            self._bands(self._b, self._table, chain, None, 0)

    def _bands(
        self, b: Emitter, table: Pointer, chain: Chain, share: Share | None, own: Vector | int
    ) -> None:
        """The thread's `own` line buffers lie that far beyond the first thread's."""
        scratch = b.offset(_follow(b, table, fields.SCRATCH), own)

        def call(link: Link, first: Vector, end: Vector, origins: Origins) -> None:
            def pointer(x: MemRef) -> Pointer:
                if origin := origins.get(x.allocation):
                    return b.offset(origin, x.start * x.dtype.itemsize)
                return self._pointer(b, table, x)

            pointers = [*map(pointer, link.call.arguments)]
            is_first = first.equals(max(link.reach.start, 0)) if self._options.profile else None
            with self._profiled(b, table, link.call.kernel, is_first):
                emit_link(b, self._symbols[link.call.spec], link, first, end, pointers)

        emit_bands(b, chain, share, scratch, call)

    @contextmanager
    def _profiled(
        self, b: Emitter, table: Pointer, kernel: Kernel, calls: Vector | None
    ) -> Iterator[None]:
        """In a profiling build, adds the ticks spent within, and the `calls`, to the counters."""
        start = b.ticks(self._isa.tick_counter) if self._options.profile else None
        yield
        if start and calls:
            pair = b.offset(_follow(b, table, fields.COUNTERS), COUNTER_BYTES * len(self.kernels))
            added = join([b.ticks(self._isa.tick_counter) - start, calls.convert(INDEX)])
            b.store(pair, b.load(pair, INDEX, 2) + added)
        self.kernels.append(
            KernelInfo(kernel.kind, kernel.sources, kernel.multiply_adds, kernel.format)
        )

    def _invoke(self, b: Emitter, table: Pointer, call: Call, *share: Vector) -> None:
        pointers = (self._pointer(b, table, buffer) for buffer in call.arguments)
        b.invoke(self._symbols[call.spec], *share, *self._counts(b, table, call), *pointers)

    def _counts(self, b: Emitter, table: Pointer, call: Call) -> list[Vector]:
        """Clamped, so that no length can take a loop outside its arrays."""
        if not isinstance(call.spec, KernelSpec):
            return []
        lengths = {}
        for name, buffer in call.kernel.lengths.items():
            length = b.load(self._pointer(b, table, buffer), INT32).clamp(name.low, name.high)
            lengths[name] = b.symbol(length, name.low, name.high)
        counts = zip(call.counts, call.spec.counts, strict=True)
        return [b.index(substitute(count, lengths)).clamp(1, most) for count, (_, most) in counts]

    @contextmanager
    def _task(self, pieces: int) -> Iterator[tuple[Emitter, Pointer, Share, Vector]]:
        """Has the team run a new function. Gives that, its table, its piece and its seat."""
        b, table = self._new_function()
        yield b, table, Share(b.integer_parameter(), b.integer_parameter()), b.integer_parameter()
        self._define(f"internal void @{(name := f'task{len(self.functions)}')}", b)
        self.uses_team, team = True, _follow(self._b, self._table, fields.TEAM)
        emit_sharing(self._b, team, name, self._table, pieces)


def _follow(b: Emitter, table: Pointer, field: int) -> Pointer:
    """The address that a field of the table holds."""

    def load() -> Pointer:
        return b.as_pointer(b.load(b.offset(table, field * FIELD_BYTES), INDEX))

    return b.remembered(("field", field), load)


def declaration(name: str, call: Call) -> str:
    parameters = ["i64"] * (2 * bool(call.pieces) + len(call.counts)) + ["ptr"] * len(
        call.arguments
    )
    return f"declare void @{name}({', '.join(parameters)})"
