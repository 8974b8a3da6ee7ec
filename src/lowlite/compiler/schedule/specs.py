"""From a kernel to its spec: everything that decides its code, and nothing else.

A spec is the key by which layers and models share code, and all that the code generator sees.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from lowlite.compiler.schedule.costs import cycles_per_register, estimated_cycles
from lowlite.compiler.schedule.dataflow import Dataflow, frozen
from lowlite.compiler.schedule.fills import FillSpec, as_fill
from lowlite.compiler.schedule.kernel import Kernel
from lowlite.compiler.schedule.memref import MemRef
from lowlite.compiler.schedule.nests import NESTS, Nest, ProductNest
from lowlite.compiler.schedule.stage_nests import Private, staged_nest
from lowlite.compiler.schedule.trips import Counts, opened
from lowlite.compiler.schedule.vectorizing import vector_nests
from lowlite.ir import Dimension, Node, ceiling_divide
from lowlite.machines.description import Machine

# Handing work to another core and back costs about two thousand cycles.
SHARED_CYCLES = 8_000
# Each thread's share comes in pieces, so that one which is late or slow can be helped out.
PIECE_CYCLES, MOST_PIECES = 100_000, 4
PIECE_PIXELS = 256  # of all threads together, to repay another pass over large weights
# A longer epilogue is emitted once, in a loop over the tile's pixels. Parking the accumulators on
# the stack then costs little beside it, frees registers for its constants, and saves compile time.
LONGEST_UNROLLED = 5  # for each register, in the time of that many dot instructions
# Beside a sum of this many steps it costs nothing, and even a requantization is worth the loop.
DEEP_STEPS, LONGEST_UNROLLED_WHEN_DEEP = 128, 2
INTEGER_ARITHMETIC = {"add", "subtract", "multiply", "shift_left", "minimum", "maximum"}
INTEGER_ARITHMETIC |= {"convert", "recode", "requantize", "reshape"}

Epilogue = Literal["unrolled", "looped", "lane by lane"]


@dataclass(frozen=True)
class KernelSpec:
    """Its code takes a piece and a count of pieces if it is shared, its counts, and its arrays."""

    dataflow: Dataflow
    nests: tuple[Nest, ...]
    epilogue: Epilogue = "unrolled"
    counts: tuple[tuple[str, int], ...] = ()  # that a run decides: each one's name, and its most

    @property
    def is_shared(self) -> bool:
        return any(loop.is_shared for nest in self.nests for loop in nest.loops)


Spec = KernelSpec | FillSpec


@dataclass(frozen=True)
class Call:
    """A spec's code, on the arguments with which it does the `kernel`."""

    spec: Spec
    arguments: list[MemRef]
    kernel: Kernel
    pieces: int = 0  # for each thread, if threads share it
    counts: tuple[Dimension, ...] = ()  # in terms of the kernel's lengths, before they are clamped


def call_for(kernel: Kernel, machine: Machine, threads: bool) -> Call:
    cycles = int(estimated_cycles(kernel, machine)) if threads and kernel.is_divisible else 0
    is_shared = cycles >= SHARED_CYCLES
    if not (is_shared or kernel.needed) and (fill := as_fill(kernel, machine)):
        return Call(*fill, kernel)
    dataflow, arguments = frozen(kernel, machine)
    if anchor := kernel.anchor:
        nests = NESTS[anchor.primitive](kernel, anchor, machine, is_shared)
        spec = KernelSpec(dataflow, tuple(nests), _epilogue(kernel, anchor, machine))
    elif staging := kernel.staging:
        pitches = (staging.private.get(x.allocation) for x in arguments)
        private = tuple((argument, pitch) for argument, pitch in enumerate(pitches) if pitch)
        spec = _staged(dataflow, machine, is_shared, staging.rows, staging.height, private)
    else:
        splits = tuple(kernel.last_open_axis(kernel.written(x)) for x in kernel.stores)
        spec = _vectorized(dataflow, machine, is_shared, splits)
    counts: Counts = {}
    if kernel.needed or kernel.inner:
        open_nests, counts = opened(kernel, spec.nests)
        most = tuple((name, n.most) for name, n in counts.items())
        spec = replace(spec, nests=open_nests, counts=most)
    # By the spec, which decides the code's parameters: a kernel may have no loop to divide.
    most_pieces = _most_pieces(kernel, spec.nests[0], machine) if spec.is_shared else 0
    pieces = min(ceiling_divide(cycles, PIECE_CYCLES), most_pieces)
    return Call(spec, arguments, kernel, pieces, tuple(n.value for n in counts.values()))


def _most_pieces(kernel: Kernel, nest: Nest, machine: Machine) -> int:
    """Fewer for a product whose every piece reads more weights than the cache holds."""
    divides_pixels = any(x.is_shared and x.over in ("lines", "tiles") for x in nest.loops)
    if not (kernel.anchor and isinstance(nest, ProductNest) and divides_pixels):
        return MOST_PIECES
    weights, pixels = kernel.anchor.operands[1], kernel.anchor["tile"].pixels
    if weights.size * weights.dtype.itemsize <= machine.cache_bytes // 2:
        return MOST_PIECES
    return int(min(ceiling_divide(pixels, PIECE_PIXELS), MOST_PIECES))


@lru_cache(maxsize=1024)
def _vectorized(
    dataflow: Dataflow, machine: Machine, is_shared: bool, splits: tuple[int, ...]
) -> KernelSpec:
    kernel, _ = dataflow.thawed()
    return KernelSpec(dataflow, tuple(vector_nests(kernel, machine, is_shared, splits)))


@lru_cache(maxsize=256)
def _staged(
    dataflow: Dataflow, machine: Machine, is_shared: bool, rows: int, height: int, private: Private
) -> KernelSpec:
    kernel, _ = dataflow.thawed()
    return KernelSpec(dataflow, (staged_nest(kernel, machine, is_shared, rows, height, private),))


def _epilogue(kernel: Kernel, anchor: Node, machine: Machine) -> Epilogue:
    """How a tile's accumulators go through the nodes that are fused after it."""
    chain = [node for node in kernel.nodes if node is not anchor]
    if not machine.has_partial_vectors:
        return "looped" if all(_is_plain_arithmetic(x, machine) for x in chain) else "lane by lane"
    is_hidden = _is_deep(anchor) and not machine.multiplier_bytes  # whose steps load far less
    longest = LONGEST_UNROLLED_WHEN_DEEP if is_hidden else LONGEST_UNROLLED
    length = cycles_per_register(chain, machine) * machine.costs.products_per_cycle
    return "unrolled" if length <= longest else "looped"


def _is_deep(anchor: Node) -> bool:
    if anchor.primitive != "tiled_product":
        return False
    tile = anchor["tile"]
    return bool(tile.layer.window[0] * tile.layer.runs * tile.steps >= DEEP_STEPS)


def _is_plain_arithmetic(node: Node, machine: Machine) -> bool:
    """On types that its registers hold, with no division and no lookup."""
    if node.primitive == "requantize" and node["rounding"] != "twice":
        return False
    fits = all(x.dtype in machine.vector_types for x in (*node.operands, node.result))
    return fits and node.primitive in INTEGER_ARITHMETIC
