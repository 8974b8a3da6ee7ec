"""Running a large batch a few images at a time, so that activations stay in the cache."""

import math
from collections.abc import Sequence
from dataclasses import replace

from lowlite import ir
from lowlite.ir import Node, Program, Value, with_entry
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
    return parts if parts * sum(sizes("contract", 1)) <= sum(images) else 1


def _keeps_images_apart(node: Node, parts: int) -> bool:
    """Whether each part of the result's first axis comes from the same part of the operands'."""
    if node.is_constant:
        return True
    result, (x, *others) = node.results[0], node.operands
    if not result.rank or result.shape[0] % parts:
        return False

    def follows(shape: Sequence[int], is_constant: bool) -> bool:
        leading = (*[1] * (result.rank - len(shape)), *shape)[0]
        return leading == (1 if is_constant else result.shape[0])

    broadcasts = all(follows(y.shape, y.node.is_constant) for y in node.operands)
    is_unary = all(y.node.is_constant for y in others) and x.shape[:1] == result.shape[:1]
    match node.primitive:
        case "reshape" | "convert" | "lookup":
            return True
        case "requantize":
            return follows(node["scale"].shape, is_constant=True)
        case "broadcast" | "concatenate":
            return broadcasts
        case "contract":
            return broadcasts if result.rank > 2 else is_unary
        case "convolution":
            return is_unary
        case "gather":
            return is_unary and node["axis"] > 0
        case "reduce":
            return 0 not in node["axes"]
        case "transpose":
            return node["order"][0] == 0
        case "slice":
            return is_unary and node["strides"][0] == 1
        case "pad":
            return is_unary and node["padding"][0] == (0, 0)
        case "reduce_window":
            return is_unary and node["window"][0] == 1 and node["padding"][0] == (0, 0)
    return node.primitive in ir.ELEMENTWISE and broadcasts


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
