"""The StableHLO operators that only move data."""

import numpy as np

from lowlite import ir
from lowlite.lowering.indices import scalar, widened
from lowlite.lowering.operation import Operand, Operation, lowers
from lowlite.lowering.stablehlo.common import LARGEST, axes_option, option_per_axis, pad_or_crop


@lowers("STABLEHLO_RESHAPE")
def reshape(op: Operation, x: Operand) -> ir.Value:
    signature = op.output.tensor.shape_signature or ()
    return ir.reshape(x.value, signature if signature.count(-1) == 1 else op.output.tensor.shape)


@lowers("STABLEHLO_TRANSPOSE")
def transpose(op: Operation, x: Operand) -> ir.Value:
    return ir.transpose(x.value, axes_option(op, "permutation", x.rank, x.rank))


@lowers("STABLEHLO_BROADCAST_IN_DIM")
def broadcast_in_dim(op: Operation, x: Operand) -> ir.Value:
    shape = op.output.tensor.shape
    targets = axes_option(op, "broadcast_dimensions", len(shape), x.rank)
    sizes = dict(zip(targets, x.shape, strict=True))
    ordered = ir.transpose(x.value, np.argsort(targets).tolist())
    return ir.broadcast(ir.reshape(ordered, [sizes.get(i, 1) for i in range(len(shape))]), shape)


@lowers("STABLEHLO_IOTA")
def iota(op: Operation) -> ir.Value:
    return ir.convert(ir.iota(op.output.tensor.shape, op["iota_dimension"]), op.output.dtype)


@lowers("STABLEHLO_CONCATENATE")
def concatenate(op: Operation, *parts: Operand) -> ir.Value:
    return ir.concatenate([x.value for x in parts], op["dimension"])


@lowers("STABLEHLO_SLICE")
def slice_(op: Operation, x: Operand) -> ir.Value:
    starts, limits = (option_per_axis(op, f"{end}_indices", x.rank) for end in ("start", "limit"))
    strides = option_per_axis(op, "strides", x.rank, default=1, low=1)
    ranges = zip(starts, limits, strides, strict=True)
    sizes = [ir.ceiling_divide(limit - start, stride) for start, limit, stride in ranges]
    return ir.slice(x.value, starts, sizes, strides)


@lowers("STABLEHLO_DYNAMIC_SLICE")
def dynamic_slice(op: Operation, x: Operand, *starts: Operand) -> ir.Value:
    return ir.dynamic_slice(x.value, _corner(starts), option_per_axis(op, "slice_sizes", x.rank))


@lowers("STABLEHLO_DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(op: Operation, x: Operand, update: Operand, *starts: Operand) -> ir.Value:
    return ir.update_slice(x.value, update.value, _corner(starts))


def _corner(starts: tuple[Operand, ...]) -> list[ir.Value]:
    return [widened(scalar(start, "a start index")) for start in starts]


@lowers("STABLEHLO_PAD")
def pad(op: Operation, x: Operand, fill: Operand) -> ir.Value:
    before = option_per_axis(op, "edge_padding_low", x.rank, low=-LARGEST)
    after = option_per_axis(op, "edge_padding_high", x.rank, low=-LARGEST)
    dilations = [gap + 1 for gap in option_per_axis(op, "interior_padding", x.rank)]
    pairs = list(zip(before, after, strict=True))
    return pad_or_crop(x.value, pairs, scalar(fill, "the padding value"), dilations)
