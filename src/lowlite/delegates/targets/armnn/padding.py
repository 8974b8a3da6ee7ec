"""Arm NN's visitor for PAD, PADV2 and MIRROR_PAD. It accepts much that it then gets wrong."""

from collections.abc import Iterator

from lowlite.delegates.conditions import input_count, input_types, option
from lowlite.delegates.nodes import Node
from lowlite.delegates.targets.armnn.visitors import armnn, one_output, read_too_early
from lowlite.delegates.targets.shared import padded_axes, single

PADS = "PAD PADV2 MIRROR_PAD"

armnn.takes("PAD MIRROR_PAD", input_count(2), one_output, read_too_early(positions=(1,)))
armnn.takes(
    "PADV2",
    input_count(3),
    one_output,
    single(position=2),
    input_types("FLOAT32 UINT8 INT8", 2),
    read_too_early(positions=(1, 2)),
)


@armnn.warning(PADS)
def negative_amount_wraps(node: Node) -> Iterator[str]:
    """A negative amount wraps round to a huge unsigned one."""
    for axis, _, pair in padded_axes(node):
        if min(pair) < 0:
            yield f"axis {axis} is padded by {pair}"


@armnn.warning("MIRROR_PAD")
def unknown_mode_pads_with_zero(node: Node) -> Iterator[str]:
    """A mode other than REFLECT or SYMMETRIC is only logged, and the padding is zeros."""
    yield from option("mode", "REFLECT", "SYMMETRIC").findings(node)


@armnn.warning("MIRROR_PAD")
def mirrors_past_the_edge(node: Node) -> Iterator[str]:
    """Mirroring more than an axis holds is only logged, and then fails or is wrong."""
    mode = node.options["mode"]
    for axis, extent, pair in padded_axes(node):
        if max(pair) > (most := extent - (mode == "REFLECT")):
            yield f"axis {axis} is padded by {max(pair)} where {mode} allows {most}"
