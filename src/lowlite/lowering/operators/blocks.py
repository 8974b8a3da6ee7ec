"""Moving blocks of pixels to or from the channel or batch axis. Each is a transpose."""

import itertools
from typing import Any

from lowlite import ir
from lowlite.ir.primitives import may_equal
from lowlite.lowering.indices import require_vector, size_pairs, stored_zero
from lowlite.lowering.operation import Operand, Operation, lowers


@lowers("SPACE_TO_DEPTH")
def space_to_depth(op: Operation, x: Operand) -> ir.Value:
    block = _block_size(op, x)
    batch, height, width, depth = x.shape
    rows, columns = _divided(height, block, "height"), _divided(width, block, "width")
    blocks = ir.reshape(x.value, [batch, rows, block, columns, block * depth])
    return ir.reshape(ir.move_axis(blocks, 2, 3), [batch, rows, columns, block * block * depth])


@lowers("DEPTH_TO_SPACE")
def depth_to_space(op: Operation, x: Operand) -> ir.Value:
    block = _block_size(op, x)
    batch, rows, columns, _ = x.shape
    depth = _divided(x.shape[3], block * block, "depth")
    blocks = ir.reshape(x.value, [batch, rows, columns, block, block * depth])
    return ir.reshape(ir.move_axis(blocks, 3, 2), [batch, rows * block, columns * block, depth])


@lowers("SPACE_TO_BATCH_ND")
def space_to_batch(op: Operation, x: Operand, block_shape: Operand, paddings: Operand) -> ir.Value:
    block = _block_shape(op, x, block_shape)
    count = len(block)
    batch, rest = x.shape[0], x.shape[1 + count :]
    pairs = [(0, 0), *size_pairs(op, paddings, "the paddings", count), *[(0, 0)] * len(rest)]
    padded = ir.pad(x.value, pairs, stored_zero(op.output))
    space = [_divided(padded.shape[1 + i], n, "padded size") for i, n in enumerate(block)]
    blocks = ir.reshape(padded, [batch, *_interleaved(space, block), ir.product(rest)])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
    return ir.reshape(ir.transpose(blocks, order), [ir.product(block) * batch, *space, *rest])


@lowers("BATCH_TO_SPACE_ND")
def batch_to_space(op: Operation, x: Operand, block_shape: Operand, crops: Operand) -> ir.Value:
    block = _block_shape(op, x, block_shape)
    count = len(block)
    batch = _divided(x.shape[0], ir.product(block), "batch")
    space, rest = x.shape[1 : 1 + count], x.shape[1 + count :]
    blocks = ir.reshape(x.value, [*block, batch, *space, ir.product(rest)])
    order = [count, *_interleaved(range(count + 1, 2 * count + 1), range(count)), 2 * count + 1]
    whole = [size * n for size, n in zip(space, block, strict=True)]
    result = ir.reshape(ir.transpose(blocks, order), [batch, *whole, *rest])
    for axis, (before, after) in enumerate(size_pairs(op, crops, "the crops", count), 1):
        result = ir.slice_axis(result, axis, before, result.shape[axis] - before - after)
    return result


def _block_size(op: Operation, x: Operand) -> int:
    ir.require(x.rank == 4, f"the input must have 4 axes, not {x.rank}")
    ir.require(op["block_size"] > 0, f"the block size must be positive, not {op['block_size']}")
    return op["block_size"]


def _block_shape(op: Operation, x: Operand, block_shape: Operand) -> list[int]:
    require_vector(block_shape, "the block shape")
    block = op.known(block_shape).tolist()
    fits = len(block) < x.rank and all(size > 0 for size in block)
    ir.require(fits, f"the block shape {block} does not fit {x.value.type}")
    return block


def _divided(size: Any, divisor: Any, what: str) -> Any:
    ir.require(may_equal(size % divisor, 0), f"the {what} {size} must be a multiple of {divisor}")
    return size // divisor


def _interleaved(even: Any, odd: Any) -> list[Any]:
    return list(itertools.chain.from_iterable(zip(even, odd, strict=True)))
