"""A plan as LLVM text: a function for each distinct kernel, and the entry that calls them."""

from collections.abc import Callable, Sequence

import numpy as np

from lowlite.codegen.float_modes import FloatMode, float_mode
from lowlite.codegen.frame import Frame
from lowlite.codegen.isa import InstructionSet
from lowlite.codegen.kernels import statements
from lowlite.codegen.kernels.depthwise import emit_depthwise
from lowlite.codegen.kernels.general import emit_store
from lowlite.codegen.kernels.product import emit_product
from lowlite.codegen.kernels.winograd import emit_winograd_inputs, emit_winograd_outputs
from lowlite.codegen.llvm.emitter import INDEX, Emitter, Pointer, module_text
from lowlite.codegen.llvm.vector import BOOL, Vector, join
from lowlite.codegen.sharing import emit_sharing
from lowlite.compiler.memory.arena import ALIGNMENT
from lowlite.compiler.memory.guards import Pool
from lowlite.compiler.schedule.costs import estimated_cycles
from lowlite.compiler.schedule.steps import Allocation, Branch, Check, Kernel, Loop, MemRef, Step
from lowlite.ir import ceiling_divide
from lowlite.machines.cpus import Cpu
from lowlite.runtime.artifact import ENTRY, STOPPED, KernelInfo

TUNED = {
    "tiled_product": emit_product,
    "scaled_product": emit_product,
    "tiled_depthwise": emit_depthwise,
    "winograd_inputs": emit_winograd_inputs,
    "winograd_outputs": emit_winograd_outputs,
}
STATEMENTS = {
    "update_slice": statements.emit_update_slice,
    "scatter": statements.emit_scatter,
    "scan": statements.emit_scan,
    "argsort": statements.emit_argsort,
}

# Handing work to another core and back costs about two thousand cycles.
SHARED_CYCLES = 8_000
# Each thread's share comes in pieces, so that one which is late or slow can be helped out.
PIECE_CYCLES, MOST_PIECES = 100_000, 4
INT32 = np.dtype(np.int32)
COUNTER_BYTES = 2 * INDEX.itemsize
BATCH_CHARACTERS = 200_000  # enough of LLVM's time to repay a module of their own

_Caller = tuple[Emitter, Pointer, Pointer]  # a function, with its arena and its constants


def emit_kernel(frame: Frame) -> None:
    kernel = frame.kernel
    if tuned := next((node for node in kernel.nodes if node.primitive in TUNED), None):
        TUNED[tuned.primitive](frame, tuned)
    elif kernel.kind in STATEMENTS:
        STATEMENTS[kernel.kind](frame, kernel.stores[0])
    else:
        for store in kernel.stores:
            emit_store(frame, store)


class Module:
    """With `threads`, large kernels are shared out among the team that the arena names.

    `counters` is where in the arena a profiling build adds up each kernel's ticks and calls.
    `send` is given batches of kernels as soon as they are written; `text` then only declares them.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        isa: InstructionSet,
        threads: bool = False,
        counters: int | None = None,
        guard: str = "",
        send: Callable[[str], None] | None = None,
    ) -> None:
        self.isa, self.threads, self.counters, self._send = isa, threads, counters, send
        self.kernels: list[KernelInfo] = []
        self.failures: list[str] = []
        self.uses_team = False
        self._functions: dict[str, str] = {}  # each distinct definition, and its name
        self._unsent: dict[str, str] = {}  # those that are kernels, and in no batch yet
        self._sent: set[str] = set()
        self._constants: dict[Allocation, int] = {}  # and their offsets
        self.pool = Pool(guard)
        self._caller = self._new_caller()
        self._entry, self._arena, _ = self._caller
        self._emit(steps)

    def text(self, target: Cpu, flushes: bool = False) -> str:
        """If it `flushes`, subnormal floats count as zero until it returns."""
        inner = (
            f"declare void @{name}{text.partition(' #0')[0]}"
            if text in self._sent
            else f"define internal void @{name}{text}"
            for text, name in self._functions.items()
        )
        b, arena, constants = self._new_caller()
        mode = float_mode(target.triple) if flushes else FloatMode()
        mode.write(b, (callers := mode.read(b)) | mode.flushing)
        status = b.effect(f"call i32 @steps(ptr {arena.name}, ptr {constants.name})", INT32)
        mode.write(b, callers)
        functions = [
            f"define {target.convention} i32 @{ENTRY}{b.text(str(status))}",
            f"define internal i32 @steps{self._entry.text('i32 0')}",
            *inner,
        ]
        return module_text(functions, self._entry.declarations | b.declarations, b.vector_bytes)

    def constants(self) -> np.ndarray:
        memory = np.zeros(self.pool.size + ALIGNMENT, np.uint8)
        pool = memory[-memory.ctypes.data % ALIGNMENT :][: self.pool.size]
        for allocation, offset in self._constants.items():
            array = np.asarray(allocation.array)
            pool[offset : offset + array.nbytes].view(array.dtype).reshape(array.shape)[...] = array
        return pool

    def _pointer(self, buffer: MemRef, caller: _Caller | None = None) -> Pointer:
        b, arena, pool = caller or self._caller
        allocation, start = buffer.allocation, buffer.start * buffer.dtype.itemsize
        if allocation.array is None:
            return b.offset(arena, allocation.offset + start)
        if allocation not in self._constants:
            self._constants[allocation] = self.pool.reserve(allocation.bytes)
        return b.offset(pool, self._constants[allocation] + start)

    def _new_caller(self) -> _Caller:
        b = Emitter(self.isa.machine.vector_bytes)
        return (
            b,
            b.parameter(is_read_only=False, is_exclusive=False),
            b.parameter(is_read_only=True),
        )

    def _defined(self, function: Emitter) -> str:
        """The function's name. Equal functions are compiled once."""
        self._entry.declarations |= function.declarations
        return self._functions.setdefault(function.text(), f"kernel{len(self._functions)}")

    def _kernel_function(self, frame: Frame) -> str:
        name, definition = self._defined(frame.builder), frame.builder.text()
        if self._send and definition not in self._sent:
            self._unsent[definition] = name
            if sum(map(len, self._unsent)) >= BATCH_CHARACTERS:
                batch = (f"define void @{each}{text}" for text, each in self._unsent.items())
                self._send(module_text(batch, self._entry.declarations, self._entry.vector_bytes))
                self._sent.update(self._unsent)
                self._unsent.clear()
        return name

    def _emit(self, steps: Sequence[Step]) -> None:
        b = self._entry
        for step in steps:
            match step:
                case Kernel():
                    self._call(step)
                case Check():
                    self.failures.append(step.message)
                    b.return_when(~b.load(self._pointer(step.condition), BOOL), len(self.failures))
                case Loop():
                    self._loop(step)
                case Branch():
                    index = b.load(self._pointer(step.index), np.dtype(np.uint32))
                    chosen = index.minimum(len(step.arms) - 1)
                    for number, arm in enumerate(step.arms):
                        with b.when(chosen.equals(number)):
                            self._emit(arm)

    def _loop(self, loop: Loop) -> None:
        b = self._entry

        def goes_on() -> Vector:
            self._emit(loop.test)
            return b.load(self._pointer(loop.condition), BOOL)

        with b.loop_while(goes_on):
            b.return_when(b.acquire(self._arena, INT32).differs(0), STOPPED)
            self._emit(loop.body)

    def _call(self, kernel: Kernel) -> None:
        b = self._entry
        if self.counters is not None:
            start = b.ticks(self.isa.tick_counter)
        cycles = estimated_cycles(kernel, self.isa.machine)
        is_shared = self.threads and kernel.is_divisible and cycles >= SHARED_CYCLES
        emit_kernel(frame := Frame(kernel, self.isa, is_shared))
        if is_shared:
            self.uses_team = True
            pieces = min(ceiling_divide(int(cycles), PIECE_CYCLES), MOST_PIECES)
            emit_sharing(*self._caller, self._task(frame), pieces)
        else:
            b.invoke(self._kernel_function(frame), *map(self._pointer, frame.pointers))
        if self.counters is not None:
            pair = b.offset(self._arena, self.counters + COUNTER_BYTES * len(self.kernels))
            added = join([b.ticks(self.isa.tick_counter) - start, b.constant(1, INDEX)])
            b.store(pair, b.load(pair, INDEX, 2) + added)
        self.kernels.append(
            KernelInfo(kernel.kind, kernel.sources, kernel.multiply_adds, kernel.format)
        )

    def _task(self, frame: Frame) -> str:
        """A function that any thread can call to run one piece of a kernel."""
        caller = self._new_caller()
        b = caller[0]
        share = b.integer_parameter(), b.integer_parameter()
        buffers = (self._pointer(buffer, caller) for buffer in frame.pointers)
        b.invoke(self._kernel_function(frame), *share, *buffers)
        return self._defined(b)
