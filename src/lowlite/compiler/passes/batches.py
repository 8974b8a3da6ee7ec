"""Running a large batch a few images at a time, so that activations stay in the cache."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lowlite import ir
from lowlite.compiler.sizes.markers import live_prefix
from lowlite.ir import Node, Program, Trait, Value, with_entry
from lowlite.ir.regions import Interval, Region, operand_regions, whole
from lowlite.machines.description import Machine

SHARED_CACHE_FACTOR = 8  # a core's share of the last level, as a multiple of its own cache


def split_batch(program: Program, machine: Machine) -> Program:
    """The same program as a loop over parts of its first axis, where that is possible and helps."""
    if program.outputs and program.outputs[0].node.primitive == "live_prefix":
        return _split_open_batch(program, machine)
    parts = _count_parts(program, machine)
    if parts == 1 or not all(_keeps_images_apart(node, parts) for node in program.nodes):
        return program
    blanks = [ir.full(y.shape, 0, y.dtype) for y in program.outputs]
    return replace(program, outputs=_looped(program, parts, ir.constant(parts, "int32"), blanks))


def _split_open_batch(program: Program, machine: Machine) -> Program:
    """An image at a time, which leaves no open size within the loop.

    Buffers of a large capacity overlap little, so each layer would otherwise write to cold memory.
    """
    *marked, report = program.outputs
    markers = [y.node for y in marked if y.node.primitive == "live_prefix" and not y.node["axis"]]
    if program.states or len(markers) < len(marked) or len({x.operands[1] for x in markers}) != 1:
        return program
    core = Program(program.inputs[:-1], [marker.operands[0] for marker in markers])
    count, parts = markers[0].operands[1], marked[0].shape[0]
    if any(x.node.is_constant or x.shape[:1] != (parts,) for x in (*core.inputs, *core.outputs)):
        return program
    images = sum(_operand_bytes(core, 0, "convolution")) // parts
    weights = sum(_operand_bytes(core, 1, "convolution", "contract", "scaled_contract"))
    is_worthwhile = parts > 1 and images and weights <= max(images, machine.cache_bytes)
    if not (is_worthwhile and all(_keeps_images_apart(node, parts) for node in core.nodes)):
        return program

    def live(arrays: Sequence[Value]) -> list[Value]:
        return [live_prefix(x, count, axis=0) for x in arrays]

    blanks = live([ir.full(y.shape, 0, y.dtype) for y in marked])
    results = _looped(core, parts, ir.minimum(count, parts), blanks)
    return replace(program, outputs=[*live(results), report])


def _looped(program: Program, parts: int, trips: Value, blanks: Sequence[Value]) -> Sequence[Value]:
    """The outputs, of which the first `trips` parts are written over the `blanks`."""
    inputs = len(program.inputs)

    def step(index: Value, trips: Value, *arrays: Value) -> list[Value]:
        def corner(x: Value) -> tuple[Value | int, ...]:
            return with_entry([0] * x.rank, 0, index * (x.shape[0] // parts))

        taken = [ir.dynamic_slice(x, corner(x), _part(x.shape, parts)) for x in arrays[:inputs]]
        results = zip(arrays[inputs:], _on_one_part(program, taken, parts), strict=True)
        return [
            index + 1,
            trips,
            *arrays[:inputs],
            *(ir.update_slice(y, z, corner(y)) for y, z in results),
        ]

    with ir.attributed_to("batch"):
        carried = [ir.constant(0, "int32"), trips, *program.inputs, *blanks]
        types = [x.type for x in carried]
        test = ir.trace(lambda index, trips, *_: index < trips, types)
        return ir.loop(test, ir.trace(step, types), carried)[2 + inputs :]


def _operand_bytes(program: Program, operand: int, *primitives: str) -> list[int]:
    values = (node.operands[operand] for node in program.nodes if node.primitive in primitives)
    return [x.size * x.dtype.itemsize for x in values]


def _count_parts(program: Program, machine: Machine) -> int:
    """The fewest in which each layer's input fits, unless reading weights again costs more."""
    ends, images = [*program.inputs, *program.outputs], _operand_bytes(program, 0, "convolution")
    if program.states or not images or any(x.node.is_constant or not x.rank for x in ends):
        return 1
    batch = math.gcd(*(x.shape[0] for x in ends))
    room = SHARED_CACHE_FACTOR * machine.cache_bytes
    enough = range(ir.ceiling_divide(max(images), room), batch)
    parts = next((n for n in enough if batch % n == 0), batch)
    weights = sum(_operand_bytes(program, 1, "contract", "scaled_contract"))
    return parts if parts * weights <= sum(images) else 1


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
