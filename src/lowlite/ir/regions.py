"""Which part of each operand a part of a node's result needs.

A region is a box: an interval on each axis, whose ends may be symbolic. A rule gets a region of the
result that is not empty. It may ask for more than it needs, but never for less, and never for
anything outside an operand. The operands that it leaves off the end are needed whole.
"""

from itertools import accumulate
from operator import mul
from typing import NamedTuple

from lowlite.ir.core import Node
from lowlite.ir.dimensions import Dimension, Shape, larger, smaller
from lowlite.ir.indexing import dense_strides, flatten


class Interval(NamedTuple):
    """From `start` up to, but not including, `stop`. It is empty unless start < stop."""

    start: Dimension
    stop: Dimension


Region = tuple[Interval, ...]


def whole(shape: Shape) -> Region:
    return tuple(Interval(0, size) for size in shape)


def operand_regions(node: Node, region: Region) -> list[Region]:
    """The region of each operand that this region of the node's result needs."""
    rule = node.definition.regions
    leading = rule(node, region) if rule else []
    return [*leading, *(whole(x.shape) for x in node.operands[len(leading) :])]


def _divided_up(x: Dimension, divisor: Dimension) -> Dimension:
    """Unlike (x + divisor - 1) // divisor, this cancels a symbolic divisor."""
    return -(-x // divisor)


def _broadcast(region: Region, shape: Shape) -> Region:
    axes = zip(region[len(region) - len(shape) :], shape, strict=True)
    return tuple(Interval(0, 1) if size == 1 else interval for interval, size in axes)


def under_windows(outputs: Interval, window: Dimension, stride: int, dilation: int) -> Interval:
    """What a sliding window covers at these of its places."""
    last = (outputs.stop - 1) * stride + (window - 1) * dilation
    return Interval(outputs.start * stride, last + 1)


def _unpadded(
    padded: Interval, size: Dimension, before: Dimension, apart: Dimension = 1
) -> Interval:
    """The elements that land in an interval, when they are set `apart` and start at `before`."""
    ends = (_divided_up(end - before, apart) for end in padded)
    return Interval(*(smaller(larger(end, 0), size) for end in ends))


# The rules


def elementwise(node: Node, region: Region) -> list[Region]:
    return [_broadcast(region, x.shape) for x in node.operands]


def same(node: Node, region: Region) -> list[Region]:
    return [region]


def reshape(node: Node, region: Region) -> list[Region]:
    """Where both shapes have as many elements before an axis, the rest of each is one flat run.

    The operand's coordinate on that axis then grows with the index in the run.
    """
    before, after = node.operands[0].shape, node.result.shape
    outer = list(accumulate(after, mul, initial=1))
    needed = []
    axes = zip(before, dense_strides(before), accumulate(before, mul, initial=1), strict=False)
    for size, stride, count in axes:
        if size == 1 or count not in outer:
            needed.append(Interval(0, size))
            continue
        axis = outer.index(count)
        first = flatten(tuple(start for start, _ in region[axis:]), after[axis:])
        last = flatten(tuple(stop - 1 for _, stop in region[axis:]), after[axis:])
        needed.append(Interval(first // stride, _divided_up(last + 1, stride)))
    return [tuple(needed)]


def leading_axes(node: Node, region: Region) -> list[Region]:
    """For a bitcast, which may add a last axis or consume one."""
    (x,) = node.operands
    return [(*region[: x.rank], *whole(x.shape[len(region) :]))]


def transpose(node: Node, region: Region) -> list[Region]:
    return [tuple(region[node["order"].index(axis)] for axis in range(len(region)))]


def slice(node: Node, region: Region) -> list[Region]:
    needed = []
    for (start, stop), corner, stride in zip(region, node["starts"], node["strides"], strict=True):
        low, high = (start, stop - 1) if stride > 0 else (stop - 1, start)
        needed.append(Interval(corner + low * stride, corner + high * stride + 1))
    return [tuple(needed)]


def dynamic_slice(node: Node, region: Region) -> list[Region]:
    axes = zip(region, node.operands[0].shape, node["sizes"], strict=True)
    return [tuple(Interval(start, stop + limit - size) for (start, stop), limit, size in axes)]


def pad(node: Node, region: Region) -> list[Region]:
    befores = (before for before, _ in node["padding"])
    return [tuple(map(_unpadded, region, node.operands[0].shape, befores, node["dilations"]))]


def concatenate(node: Node, region: Region) -> list[Region]:
    axis = node["axis"]
    sizes = [x.shape[axis] for x in node.operands]
    return [
        (*region[:axis], _unpadded(region[axis], size, start), *region[axis + 1 :])
        for size, start in zip(sizes, accumulate(sizes, initial=0), strict=False)
    ]


def gather(node: Node, region: Region) -> list[Region]:
    (x, *indices), axis = node.operands, node["axis"]
    end = len(region) - (x.rank - axis - len(indices))
    anywhere = whole(x.shape[axis : axis + len(indices)])
    chosen = (_broadcast(region[axis:end], index.shape) for index in indices)
    return [(*region[:axis], *anywhere, *region[end:]), *chosen]


def reduce(node: Node, region: Region) -> list[Region]:
    kept, axes = iter(region), enumerate(whole(node.operands[0].shape))
    return [tuple(every if axis in node["axes"] else next(kept) for axis, every in axes)]


def scan(node: Node, region: Region) -> list[Region]:
    axis = node["axis"]
    return [(*region[:axis], Interval(0, region[axis].stop), *region[axis + 1 :])]


def argsort(node: Node, region: Region) -> list[Region]:
    return [(*region[:-1], *whole(node.result.shape[-1:]))]


def _slid_over(node: Node, outputs: Region, sizes: Shape, window: Shape, apart: Shape) -> Region:
    padded = map(under_windows, outputs, window, node["strides"], node["dilations"])
    befores = (before for before, _ in node["padding"])
    return tuple(map(_unpadded, padded, sizes, befores, apart))


def reduce_window(node: Node, region: Region) -> list[Region]:
    (x,) = node.operands
    return [_slid_over(node, region, x.shape, node["window"], (1,) * x.rank)]


def contract(node: Node, region: Region) -> list[Region]:
    return [
        (*_broadcast(region[:-2], x.shape[:-2]), rows, Interval(0, x.shape[-1]))
        for x, rows in zip(node.operands, region[-2:], strict=True)
    ]


def scaled_contract(node: Node, region: Region) -> list[Region]:
    rows = (region[0], region[1], region[1])
    return [(own, Interval(0, x.shape[1])) for x, own in zip(node.operands, rows, strict=True)]


def input_channels(outputs: Interval, depth: Dimension, width: Dimension) -> Interval:
    """Those of the groups that these output channels are in, with `width` to a group."""
    return Interval(outputs.start // width * depth, _divided_up(outputs.stop, width) * depth)


def convolution(node: Node, region: Region) -> list[Region]:
    x, weights = node.operands
    apart = node["input_dilations"] or (1,) * (x.rank - 2)
    space = _slid_over(node, region[1:-1], x.shape[1:-1], weights.shape[1:-1], apart)
    channels = input_channels(region[-1], weights.shape[-1], weights.shape[0] // node["groups"])
    return [(region[0], *space, channels), (region[-1], *whole(weights.shape[1:]))]
