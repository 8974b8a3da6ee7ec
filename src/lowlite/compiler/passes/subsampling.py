"""Not computing the pixels that every reader steps over.

A ResNet halves its image with 1x1 convolutions of stride 2. So three quarters of the block before
them is never read, and its own last convolutions can take that stride instead.
"""

import math

import numpy as np

from lowlite import ir
from lowlite.ir import Node, Program, Trait, Value

Steps = tuple[int, ...]  # down and across, between the pixels that are computed or read
EVERY_PIXEL: Steps = (1, 1)


def skip_unread_pixels(program: Program) -> Program:
    if not any(_is_pointwise(node) and node["strides"] != EVERY_PIXEL for node in program.nodes):
        return program
    computed = _steps_of_results(program)
    new: dict[Value, Value] = {}
    for node in program.nodes:
        operands = [new.get(x, x) for x in node.operands]
        given = [computed.get(x.node, EVERY_PIXEL) for x in node.operands]
        thinned = _thinned(node, operands, given, computed.get(node, EVERY_PIXEL))
        new.update(zip(node.results, thinned.results, strict=True))
    return ir.with_results(program, [new.get(x, x) for x in program.results])


def _thinned(node: Node, operands: list[Value], given: list[Steps], own: Steps) -> Node:
    """The node at its `own` steps, from operands that have been computed at the `given` ones."""
    if {own, *given} == {EVERY_PIXEL}:
        return node if operands == list(node.operands) else node.replace(operands)
    if node.primitive == "convolution":
        return node.replace(operands, strides=_divided(_strides(node, own), given[0]))
    with ir.attributed_to(*node.sources):
        pairs = zip(operands, given, strict=True)
        return node.replace([_sampled(x, _divided(own, steps)) for x, steps in pairs])


def _steps_of_results(program: Program) -> dict[Node, Steps]:
    """From the last node back: the longest steps that suit all of a node's readers."""
    read = dict.fromkeys(program.results, EVERY_PIXEL)
    computed = {}
    for node in reversed(program.nodes):
        wanted = [EVERY_PIXEL] * len(node.operands)
        if _can_skip(node):
            own = computed[node] = read.get(node.result, EVERY_PIXEL)
            if node.has(Trait.ELEMENTWISE):
                wanted = [own] * len(node.operands)
            elif _is_pointwise(node):
                wanted[0] = _strides(node, own)
        for x, steps in zip(node.operands, wanted, strict=True):
            read[x] = tuple(map(math.gcd, read.get(x, steps), steps))
    return computed


def _can_skip(node: Node) -> bool:
    if node.primitive == "convolution":
        return node.result.rank == 4 and not node["input_dilations"]
    is_uniform = np.ndim(node.attributes.get("scale", 1)) <= 1
    return node.has(Trait.ELEMENTWISE) and node.result.rank == 4 and is_uniform


def _is_pointwise(node: Node) -> bool:
    is_plain = node.primitive == "convolution" and node["padding"] == ((0, 0), (0, 0))
    return is_plain and node.operands[1].shape[1:3] == (1, 1)


def _strides(convolution: Node, steps: Steps) -> Steps:
    return tuple(stride * step for stride, step in zip(convolution["strides"], steps, strict=True))


def _divided(steps: Steps, taken: Steps) -> Steps:
    return tuple(step // part for step, part in zip(steps, taken, strict=True))


def _sampled(x: Value, steps: Steps) -> Value:
    """It broadcasts against an image, so it may lack the rows or the columns."""
    for axis, step in zip((-3, -2), steps, strict=True):
        if x.rank >= -axis and x.shape[axis] > 1:
            x = ir.slice_axis(x, axis, 0, ir.ceiling_divide(x.shape[axis], step), step)
    return x
