"""Stable sorting, of unsigned keys that are in the order of the elements."""

from collections.abc import Callable

import numpy as np

from lowlite import ir
from lowlite.codegen import elementwise
from lowlite.codegen.expressions import Expressions
from lowlite.codegen.frame import Frame
from lowlite.codegen.llvm.emitter import Pointer
from lowlite.codegen.llvm.vector import Vector
from lowlite.ir import Dimension, Node, ceiling_divide, round_up

# Ranking compares every pair, but in vectors, and has no tables of 256 counts to set up.
LONGEST_RANKED = 128
INT32 = np.dtype(np.int32)

Keys = Callable[[Dimension], Vector]


def emit_sort(frame: Frame, node: Node) -> None:
    (store,), (x,) = frame.kernel.stores, node.operands
    length = frame.count("length", x.shape[-1])
    with frame.loops(frame.spec.nests[0].loops) as row:

        def key(i: Dimension) -> Vector:
            ascending = _key(Expressions(frame).at(x, (*row, i)))
            return ~ascending if node["descending"] else ascending

        sort = _by_ranks if x.shape[-1] <= LONGEST_RANKED else _by_digits
        sort(frame, key, length, frame.pointer(store.buffer, store.buffer.index((*row, 0))))


def _key(x: Vector) -> Vector:
    """With both zeros alike, and NaN above every number."""
    x = elementwise.widen_half(x) if elementwise.is_half(x.dtype) else x
    size = x.dtype.itemsize
    unsigned, top = np.dtype(f"u{size}"), 1 << 8 * size - 1
    if x.dtype.kind != "f":
        return x.convert(unsigned) ^ top * (x.dtype.kind == "i")
    return x.equals(x).select(ordered_bits(x).bitcast(unsigned) ^ top, 2 * top - 1)


def ordered_bits(x: Vector) -> Vector:
    """Signed integers in the order of these floats. Adding zero makes both zeros positive."""
    return with_magnitude_order((x + 0).bitcast(f"i{x.dtype.itemsize}"))


def with_magnitude_order(bits: Vector) -> Vector:
    """Reverses the order of the negative numbers, and is its own inverse."""
    return bits ^ ((bits >> 8 * bits.dtype.itemsize - 1) & np.iinfo(bits.dtype).max)


def _by_ranks(frame: Frame, key: Keys, length: Dimension, result: Pointer) -> None:
    """An element's rank is the number of smaller ones. Equal ones take the places from there on."""
    b, lanes = frame.builder, frame.isa.machine.loop_lanes(1)
    room = round_up(ir.bounds(length)[1], lanes)
    dtype = np.dtype(f"i{max(key(0).dtype.itemsize, 4)}")  # vectors compare signed numbers best
    keys, ranks, taken = (b.scratch(room * x.itemsize) for x in (dtype, INT32, INT32))
    with b.loop(length) as i:
        b.store(b.offset(keys, i * dtype.itemsize), key(i).convert(dtype) ^ np.iinfo(dtype).min)
    with b.loop(ceiling_divide(length, lanes)) as part:
        own = b.load(b.offset(keys, part * lanes * dtype.itemsize), dtype, lanes)
        rank = b.variable(zeros := b.constant(0, INT32, lanes))
        with b.loop(length) as j:
            rank.value += (b.load(b.offset(keys, j * dtype.itemsize), dtype) < own).convert(INT32)
        b.store(b.offset(ranks, part * lanes * 4), rank.value)
        b.store(b.offset(taken, part * lanes * 4), zeros)
    with b.loop(length) as i:
        first = b.load(b.offset(ranks, i * 4), INT32)
        b.store(at := b.offset(taken, first * 4), (equals := b.load(at, INT32)) + 1)
        b.store(b.offset(result, (first + equals) * 4), b.index(i).convert(INT32))


def _by_digits(frame: Frame, key: Keys, length: Dimension, result: Pointer) -> None:
    """A radix sort, from the lowest byte up. The indices go to and fro between two halves."""
    b, room = frame.builder, ir.bounds(length)[1]
    digits = key(0).dtype.itemsize
    counts = b.scratch(digits * 256 * 4)

    def advance(digit: Dimension, key: Vector) -> Vector:
        """Add one to the count of this byte of the key, and give what it was."""
        byte = (key.convert(np.uint64) >> b.index(8 * digit)) & 255
        at = b.offset(b.offset(counts, digit * 256 * 4), byte * 4)
        b.store(at, (count := b.load(at, INT32)) + 1)
        return count

    def half(passes_left: Dimension) -> Pointer:
        return b.offset(result, passes_left % 2 * room * 4)

    with b.loop(digits * 256) as i:
        b.store(b.offset(counts, i * 4), b.constant(0, INT32))
    with b.loop(length) as i:
        b.store(b.offset(half(digits), i * 4), b.index(i).convert(INT32))
        for number in range(digits):
            advance(number, key(i))
    with b.loop(digits) as digit:
        start = b.variable(b.constant(0, INT32))
        with b.loop(256) as byte:
            count = b.load(at := b.offset(counts, (digit * 256 + byte) * 4), INT32)
            b.store(at, start.value)
            start.value += count
        source, target = half(digits - digit), half(digits - digit - 1)
        with b.loop(length) as i:
            index = b.load(b.offset(source, i * 4), INT32)
            place = advance(digit, key(b.symbol(index, 0, room - 1)))
            b.store(b.offset(target, place.convert(np.int64) * 4), index)
