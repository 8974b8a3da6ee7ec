"""A table of every int16 takes 128 kB. Most were drawn as lines between 513 knots, which take 2."""

import numpy as np

from lowlite import ir
from lowlite.ir import Node, Program, Value

FRACTION_BITS = 7
SEGMENT = 1 << FRACTION_BITS


def interpolate_tables(program: Program) -> Program:
    """Only where the lines give every entry exactly."""

    def interpolated(node: Node) -> Value | None:
        if node.primitive != "lookup" or not node.operands[0].dtype == node.result.dtype == "i2":
            return None
        segments = node["table"].reshape(-1, SEGMENT)
        if (slopes := _slopes(segments)) is None:
            return None
        x = ir.convert(node.operands[0], np.int32)
        index = (x >> FRACTION_BITS) + len(segments) // 2
        knot, slope = (ir.gather(ir.constant(part), index) for part in (segments[:, 0], slopes))
        rise = ir.convert(slope, np.int32) * (x & SEGMENT - 1) + SEGMENT // 2
        return knot + ir.convert(rise >> FRACTION_BITS, np.int16)

    return ir.rewrite(program, interpolated)


def _slopes(segments: np.ndarray) -> np.ndarray | None:
    """Each segment's rise over its whole length. Its last entry tells that to within two."""
    rises = segments.astype(np.int64) - segments[:, :1]
    guesses = rises[:, -1:] * SEGMENT // (SEGMENT - 1) + np.arange(-1, 3)
    guesses = guesses.clip(-(2**15), 2**15 - 1)
    lines = (guesses[..., None] * np.arange(SEGMENT) + SEGMENT // 2) >> FRACTION_BITS
    fits = (lines == rises[:, None]).all(axis=2)
    if not fits.any(axis=1).all():
        return None
    return guesses[np.arange(len(guesses)), fits.argmax(axis=1)].astype(np.int16)
