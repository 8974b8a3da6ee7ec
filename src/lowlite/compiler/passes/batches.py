"""Running a large batch a few images at a time, so that activations stay in the cache."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lowlite import ir
from lowlite.ir import Node, Program, Trait, Value, with_entry
from lowlite.ir.regions import Interval, Region, operand_regions, whole
from lowlite.machines.description import Machine

SHARED_CACHE_FACTOR = 8  # a core's share of the last level, as a multiple of its own cache


def split_batch(program: Program, machine: Machine) -> Program:
    """The same program as a loop over parts of its first axis, where that is possible and helps."""
    parts = _count_parts(program, machine)
    if parts == 1 or not all(_keeps_images_apart(node, parts) for node in program.nodes):
        return program
    inputs = len(program.inputs)

    def step(index: Value, *arrays: Value) -> list[Value]:
        def corner(x: Value) -> tuple[Value | int, ...]:
            return with_entry([0] * x.rank, 0, index * (x.shape[0] // parts))

        taken = [ir.dynamic_slice(x, corner(x), _part(x.shape, parts)) for x in arrays[:inputs]]
        results = zip(arrays[inputs:], _on_one_part(program, taken, parts), strict=True)
        return [
            index + 1,
            *arrays[:inputs],
            *(ir.update_slice(y, z, corner(y)) for y, z in results),
        ]

    blanks = [ir.full(y.shape, 0, y.dtype) for y in program.outputs]
    with ir.attributed_to("batch"):
        carried = [ir.constant(0, "int32"), *program.inputs, *blanks]
        types = [x.type for x in carried]
        test, body = ir.trace(lambda index, *_: index < parts, types), ir.trace(step, types)
        return replace(program, outputs=ir.loop(test, body, carried)[1 + inputs :])


def _count_parts(program: Program, machine: Machine) -> int:
    """The fewest in which each layer's input fits, unless reading weights again costs more."""

    def sizes(primitive: str, operand: int) -> list[int]:
        values = (node.operands[operand] for node in program.nodes if node.primitive == primitive)
        return [x.size * x.dtype.itemsize for x in values]

    ends, images = [*program.inputs, *program.outputs], sizes("convolution", 0)
    if program.states or not images or any(x.node.is_constant or not x.rank for x in ends):
        return 1
    batch = math.gcd(*(x.shape[0] for x in ends))
    room = SHARED_CACHE_FACTOR * machine.cache_bytes
    enough = range(ir.ceiling_divide(max(images), room), batch)
    parts = next((n for n in enough if batch % n == 0), batch)
    return (
        parts
        if parts * sum(sizes("contract", 1) + sizes("scaled_contract", 1)) <= sum(images)
        else 1
    )


def _keeps_images_apart(node: Node, parts: int) -> bool:
    """Whether each part of the result's first axis comes from the same part of the operands'."""
    if node.is_constant:
        return True
    result, scale = node.result, node.attributes.get("scale", 1)
    varying = [x for x in (*node.results, *node.operands) if not x.node.is_constant]
    if any(not x.rank or x.shape[0] % parts for x in varying):
        return False
    if node.has(Trait.UPDATE | Trait.CONTROL):
        return False  # their indices and their regions' types are those of the whole batch
    if np.ndim(scale) == result.rank and np.shape(scale)[0] > 1:
        return False
    number = ir.symbol("part", 0, parts - 1)

    def share(x: Value) -> Region:
        """What one trip has of a value."""
        if x.node.is_constant:
            return whole(x.shape)
        rows = x.shape[0] // parts
        return (Interval(number * rows, (number + 1) * rows), *whole(x.shape[1:]))

    needed = operand_regions(node, share(result))
    shares = map(share, node.operands)
    return all(has[:1] == needs[:1] for has, needs in zip(shares, needed, strict=True))


def _part(shape: Sequence[int], parts: int) -> tuple[int, ...]:
    return (shape[0] // parts, *shape[1:])


def _on_one_part(program: Program, inputs: Sequence[Value], parts: int) -> list[Value]:
    new = dict(zip(program.inputs, inputs, strict=True))
    for node in program.nodes:
        if not node.is_constant:
            sizes = {k: _part(node[k], parts) for k in ("shape", "sizes") if k in node.attributes}
            operands = [new.get(x, x) for x in node.operands]
            new[node.result] = node.replace(operands, **sizes).result
    return [new[y] for y in program.outputs]
