"""What the compiler knows of a CPU: its registers, its products, its caches and its costs."""

from dataclasses import dataclass, replace

import numpy as np

from lowlite.machines.costs import Costs


@dataclass(frozen=True)
class Dot:
    """A vector instruction that adds `depth` neighbouring products to each 32-bit lane."""

    inputs: np.dtype
    weights: np.dtype
    total: np.dtype
    depth: int
    pixels: int = 1  # with more, a register holds a square: that many pixels by as many channels

    @property
    def step(self) -> np.dtype:
        """A type that holds the inputs of one lane."""
        size = self.depth * self.inputs.itemsize
        return self.total if size == self.total.itemsize else np.dtype(f"i{size}")


def in_pairs(dot: Dot) -> Dot:
    """The matrix form of a byte product: two pixels by two channels, twice as deep."""
    return replace(dot, depth=2 * dot.depth, pixels=2)


FLOAT_DOT = Dot(np.dtype(np.float32), np.dtype(np.float32), np.dtype(np.float32), 1)
WORD_DOT = Dot(np.dtype(np.int16), np.dtype(np.int16), np.dtype(np.int32), 2)
BYTE_DOT = Dot(np.dtype(np.uint8), np.dtype(np.int8), np.dtype(np.int32), 4)
SIGNED_BYTE_DOT = replace(BYTE_DOT, inputs=np.dtype(np.int8))
WIDENING_DOT = replace(WORD_DOT, depth=1)
# Arm's long multiply of bytes. Two steps are summed in int16, which holds that unless both weights
# are -128. A pairwise add then widens them.
LONG_DOT = replace(SIGNED_BYTE_DOT, depth=2)

# Unpacking and packing instructions work within segments of a register that are this wide.
SEGMENT_BYTES = 16

NARROW_INTEGERS = frozenset(map(np.dtype, ["i1", "u1", "i2", "u2", "i4", "u4"]))
NUMBERS = NARROW_INTEGERS.union(map(np.dtype, ["bool", "i8", "u8", "f2", "f4", "f8"]))


@dataclass(frozen=True)
class Machine:
    vector_bytes: int
    registers: int
    # The products that accumulate in one instruction. The others multiply into a spare register
    # and then add; a byte product that is not listed needs `has_saturating_dot`.
    fused_dots: frozenset[Dot]
    costs: Costs
    vector_types: frozenset[np.dtype] = NUMBERS  # any other is computed a lane at a time
    # Whether a vector may have any length. If not, only tiles use vectors: they fill registers.
    has_partial_vectors: bool = True
    # How much of a pixel one load fetches, where a product can multiply by any lane of a register.
    multiplier_bytes: int = 0
    has_saturating_dot: bool = False  # whether its only byte product sums pairs, in 16 bits
    needs_long_dot: bool = False  # whether its only byte product is `LONG_DOT`
    is_in_order: bool = False  # whether an instruction that waits holds up those behind it
    loop_registers: int = 2  # that a trip of a plain loop takes, to repay its own instructions
    segment_bytes: int = SEGMENT_BYTES  # no narrower vector is worth having
    table_bytes: int = 0  # how much of a table one shuffle can read
    rounding_range: float = 2**22  # how large a float can be rounded to an integer unclamped
    # Whether int32 narrows faster by dropping its high half than by saturating.
    truncates_words: bool = False
    index_bits: int = 64  # of an address, and of an offset from one

    cache_bytes: int = 512 * 1024  # a core's own, second level
    first_level_bytes: int = 32 * 1024
    cache_line: int = 64
    # In the first level, addresses that are a way apart compete for one set of lines.
    cache_way_bytes: int = 4096

    @property
    def lanes(self) -> int:
        """32-bit lanes in a register."""
        return self.vector_bytes // 4

    @property
    def load_bytes(self) -> int:
        """How much of its weights a tile loads at once, where products multiply by lanes.

        An in-order core would wait for the last register of a long load before it used the first.
        """
        return self.vector_bytes * (1 if self.is_in_order else 4)

    def loop_lanes(self, registers: int) -> int:
        """How wide a loop over this many registers is, outside a tile."""
        return registers * self.lanes if self.has_partial_vectors else 1
