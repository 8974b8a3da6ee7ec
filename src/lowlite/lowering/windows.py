"""The geometry of sliding windows: LiteRT's SAME and VALID as explicit padding."""

import struct
from collections.abc import Sequence
from typing import Any

from lowlite import ir
from lowlite.lowering.operation import Operation

Padding = tuple[tuple[Any, Any], ...]


def check_steps(name: str, steps: Sequence[int]) -> tuple[int, ...]:
    """Strides or dilations, which LiteRT's kernels hold in 16 bits."""
    fit = all(1 <= step < 2**15 for step in steps)
    ir.require(fit, f"{name} {list(steps)} must be between 1 and {2**15 - 1}")
    return tuple(steps)


def window_count(mode: str, size: Any, span: Any, stride: int) -> Any:
    """How many windows, each `span` pixels from end to end, an axis has."""
    ir.require(mode in ("SAME", "VALID"), f"padding {mode} is neither SAME nor VALID")
    ir.require(ir.bounds(span)[1] >= 1, "its window is empty")
    count = ir.ceiling_divide(size if mode == "SAME" else size - span + 1, stride)
    ir.require(ir.bounds(count)[1] >= 0, f"a window of {span} does not fit {size} pixels")
    return count


def padding_for(
    mode: str, sizes: Sequence[Any], spans: Sequence[Any], strides: Sequence[int]
) -> Padding:
    """Just enough for the last window, with the odd pixel at the end."""

    def along(size: Any, span: Any, stride: int) -> tuple[Any, Any]:
        reach = (window_count(mode, size, span, stride) - 1) * stride + span
        # The excess is from span - stride to span - 1, which a symbolic size's bounds do not show.
        if mode != "SAME" or span == 1:
            return 0, 0
        total = reach - size if ir.bounds(span)[0] >= stride else ir.larger(reach - size, 0)
        return total // 2, total - total // 2

    return tuple(map(along, sizes, spans, strides))


def check_images(x: ir.Value, rank: int = 4, what: str = "input") -> None:
    ir.require(x.rank == rank, f"its {what} must have {rank} dimensions, not {x.type}")


def mediapipe_options(op: Operation, count: int) -> tuple[str, list[int]]:
    """The padding and the next `count` numbers of the C struct that is a MediaPipe operator's."""
    options = op.operator.custom_options
    ir.require(len(options) >= 4 * (count + 1), f"its options are only {len(options)} bytes")
    mode, *numbers = struct.unpack_from(f"<{count + 1}i", options)
    return {1: "SAME", 2: "VALID"}.get(mode, str(mode)), numbers
