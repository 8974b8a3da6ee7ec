"""Scales and tables as a kernel's data, so that layers which differ only in them share code."""

from collections.abc import Hashable
from functools import lru_cache

import numpy as np

from lowlite.compiler.schedule.kernel import Kernel
from lowlite.compiler.schedule.magnitudes import magnitude
from lowlite.ir import Node, Type, Value
from lowlite.ir.fixed_point import double_rounding, single_rounding
from lowlite.ir.primitives import ELEMENTWISE, primitive
from lowlite.machines.description import SEGMENT_BYTES, Machine
from lowlite.runtime.pool import ALIGNMENT

ROW_COPIES = 4  # of each row of a table that is read by shuffles: enough for the widest register
SMALLEST_NORMAL = 2.0**-126  # float32
# A float32 of this size has no fraction bits, so adding it rounds, and leaves the integer in the
# low bits.
ROUNDING_BIAS = np.float32(1.5 * 2**23)

CLAMP_NUMBERS = ("zero_point", "low", "high", "low_step", "high_step")  # a step lacks the first
CLAMP_FORMS = ("int8", "int16", "int32", "float32")

Attributes = dict[str, Hashable]


@primitive(ELEMENTWISE)
def rescale(
    x: Value, *terms: Value, names: tuple[str, ...], dtype: np.dtype, **facts: Hashable
) -> Type:
    """`requantize`, with the `terms` of its scale as operands, and some `facts` about them."""
    return Type(dtype, x.shape)


@primitive(ELEMENTWISE)
def table_lookup(x: Value, table: Value, *shuffled: Value) -> Type:
    """`lookup`, with the table as an operand. `shuffled` is the table in the machine's own form."""
    return Type(table.dtype, x.shape)


def as_data(node: Node, machine: Machine) -> tuple[str, list[np.ndarray], Attributes]:
    """A primitive that does the node's work, the arrays that it also takes, and its attributes."""
    if node.primitive == "lookup":
        return "table_lookup", [node["table"], *_shuffled(node, machine)], {}
    if node.primitive != "requantize":
        return node.primitive, [], node.attributes
    terms, facts = _terms_of_scale(node, machine)
    kept = {name: item for name, item in node.attributes.items() if name != "scale"}
    if machine.has_partial_vectors and (varying := _varying_in_clamp(node)):
        terms["clamp"] = _clamp_table(node["zero_point"], node["low"], node["high"])
        kept |= dict.fromkeys(varying)
    return "rescale", [*map(np.asarray, terms.values())], kept | facts | {"names": (*terms,)}


def _varying_in_clamp(node: Node) -> list[str]:
    """The numbers that save no instruction by being known, if they all fit 16 bits."""
    zero_point, low, high = node["zero_point"], node["low"], node["high"]
    if max(abs(n) for n in (zero_point, low, high, low - zero_point, high - zero_point)) >= 2**15:
        return []
    limits = np.iinfo(node["dtype"])
    is_free = {
        "zero_point": zero_point == 0,
        "low": low == limits.min or low == zero_point == 0,
        "high": high == limits.max,
    }
    return [name for name in is_free if not is_free[name]]


@lru_cache(maxsize=1024)
def _clamp_table(zero_point: int, low: int, high: int) -> np.ndarray:
    """[form, number], each as a word that holds as many copies as fit."""
    numbers = np.array([[zero_point], [low], [high], [low - zero_point], [high - zero_point]])
    forms = (numbers.astype(form).repeat(4 // np.dtype(form).itemsize, 1) for form in CLAMP_FORMS)
    return np.stack([form.view(np.int32).ravel() for form in forms])


def _terms_of_scale(node: Node, machine: Machine) -> tuple[dict[str, np.ndarray], Attributes]:
    scale, is_int32 = node["scale"], node.operands[0].dtype == np.int32
    low_step, high_step = (node[bound] - node["zero_point"] for bound in ("low", "high"))
    if node["rounding"] == "even":
        terms = {} if (scale == 1).all() else {"scale": scale.astype(np.float32)}
        facts: Attributes = {"is_wide": max(abs(low_step), abs(high_step)) > 2**22}
        with np.errstate(invalid="ignore"):
            bound = magnitude(node.operands[0], reads_weights=machine.truncates_words)
            largest = (bound * abs(scale)).max()
        if machine.truncates_words and largest + abs(node["zero_point"]) < 2**15 - 1:
            # An odd addend would send ties to the odd side.
            facts["is_offset"] = is_offset = node["zero_point"] % 2 == 0
            terms["rounder"] = np.array(ROUNDING_BIAS + is_offset * node["zero_point"], np.float32)
        return terms, facts | {"is_in_range": bool(largest < machine.rounding_range)}
    if node["rounding"] == "twice":
        multiplier, left, right = double_rounding(scale)
        terms = {"multiplier": multiplier.astype(np.int32)}
        if left.any():
            terms["left"] = left.astype(node.operands[0].dtype)
        if right.any():
            terms["right"], terms["half"] = np.uint32(right), np.uint32(1 << right >> 1)
        return terms, {"is_rectified": low_step >= 0}
    multiplier, right = single_rounding(scale, node["rounding"])
    is_small = is_int32 and bool(abs(scale).max() <= 0.5)
    # If no sign bit reaches the low half, the shift may be logical, which every CPU has.
    shift_type = np.uint64 if is_small and right.max() <= 32 else np.int64
    terms = {"multiplier": np.int32(multiplier), "half": 1 << (right - 1)}
    return terms | {"right": right.astype(shift_type)}, {"is_small": is_small}


def _shuffled(node: Node, machine: Machine) -> list[np.ndarray]:
    """A table of bytes for a byte, indexed by its bits. `InstructionSet.lookup` reads it."""
    x, table = node.operands[0], node["table"]
    if not machine.table_bytes or x.dtype.itemsize > 1 or table.dtype not in (np.int8, np.uint8):
        return []
    entries = np.roll(table, np.iinfo(x.dtype).min).view(np.uint8)
    if machine.table_bytes > SEGMENT_BYTES:
        return [entries]
    # [row, half, copy, entry], each row as its difference from the one before.
    rows = np.diff(entries.reshape(2, 8, SEGMENT_BYTES), axis=1, prepend=np.uint8(0))
    return [np.tile(rows.swapaxes(0, 1), ROW_COPIES).reshape(8, -1)]


def is_immediate(array: np.ndarray, reader: str) -> bool:
    """Whether LLVM does better for knowing the number, which the primitive `reader` takes.

    It does for an integer, and for a float of a few bits such as 0.5. It does not for an addend.
    """
    if array.size != 1 or (reader in ("add", "subtract") and array.dtype in (np.int32, np.float32)):
        return False
    if 0 < abs(array.item()) < SMALLEST_NORMAL:
        return False  # LLVM would take it for nonzero, and a run that flushes takes it for zero
    if reader == "rescale":
        return array.dtype not in (np.int32, np.float32)  # the shifts
    return array.dtype != np.float32 or not array.view(np.uint32).item() & 0xFFFFF


def lane_order(kernel: Kernel) -> tuple[int, ...]:
    """The channel in each lane of the kernel's accumulators, where that is a shuffle of a block."""
    if kernel.anchor is None or kernel.anchor.primitive != "tiled_depthwise":
        return ()
    tile = kernel.anchor["tile"]
    is_whole = tile.fold == 1 and tile.layer.shape[3] % tile.block == 0
    is_shuffled = (np.diff(tile.order) != 1).any()
    return tuple(tile.order.tolist()) if is_whole and is_shuffled else ()


class Block:
    """A kernel's small constants, end to end, so that they take one argument."""

    def __init__(self) -> None:
        self._content = bytearray()

    def add(self, array: np.ndarray, order: tuple[int, ...] = ()) -> int:
        """Where the array starts, in elements. With an `order`, a shuffled copy follows it."""
        alignment = array.itemsize if array.size == 1 else ALIGNMENT
        self._content += bytes(-len(self._content) % alignment)
        start = len(self._content) // array.itemsize
        self._content += array.tobytes()
        if order:
            self._content += array.reshape(-1, len(order))[:, order].tobytes()
        return start

    def content(self) -> np.ndarray:
        return np.frombuffer(bytes(self._content), np.uint8)
