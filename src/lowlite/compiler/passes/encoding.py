"""Storing 8-bit activations in the form that the next dot instruction reads.

That is uint8 or int8 for a byte product, and int16 less the zero point for a word product.
The producer's requantization writes that form directly, so no pass is spent on converting it.
"""

import numpy as np

from lowlite import ir
from lowlite.compiler.passes.gathers import has_known_indices
from lowlite.compiler.select.primitives import recode
from lowlite.ir import Node, Program, Value
from lowlite.machines.description import Dot


def _offset(dtype: np.dtype, zero_point: int, form: np.dtype) -> int:
    if dtype.itemsize > 1:
        return 0
    return np.iinfo(form).min - np.iinfo(dtype).min if form.itemsize == 1 else -zero_point


def encoded_zero(dtype: np.dtype, zero_point: int, dot: Dot) -> int:
    return zero_point + _offset(dtype, zero_point, dot.inputs)


def encoded_range(dtype: np.dtype, zero_point: int, dot: Dot) -> tuple[int, int]:
    limits, offset = np.iinfo(dtype), _offset(dtype, zero_point, dot.inputs)
    return limits.min + offset, limits.max + offset


def encode(x: Value, zero_point: int, dot: Dot) -> Value:
    """`x` as `dot` reads it, recoded before it is padded or reshaped rather than after."""
    if x.dtype == dot.inputs:
        return x
    if x.node.primitive in ("pad", "reshape", "concatenate"):
        return x.node.replace([encode(part, zero_point, dot) for part in x.node.operands]).result
    if has_known_indices(x.node) and x.size >= x.node.operands[0].size:
        source, *indices = x.node.operands
        return x.node.replace([encode(source, zero_point, dot), *indices]).result
    if x.node.primitive == "dynamic_slice" and x.node.operands[0].node.primitive == "pad":
        padded, *starts = x.node.operands
        return x.node.replace([encode(padded, zero_point, dot), *starts]).result
    offset = _offset(x.dtype, zero_point, dot.inputs)
    if x.node.is_constant:
        return ir.convert(ir.convert(x, np.int16) + offset, dot.inputs)
    return recode(x, offset=offset, dtype=dot.inputs)


def requantize_into_encodings(program: Program) -> Program:
    """Fold each recoding into the elementwise node before it. Other readers then decode."""
    wanted = {
        node.operands[0].node: node
        for node in reversed(program.nodes)
        if node.primitive == "recode" and node.operands[0].node.has(ir.Trait.ELEMENTWISE)
    }

    def encoded(old: Node, new: Node) -> Value | None:
        if old in wanted:
            return _decoded(new, wanted[old])
        if old.primitive == "recode" and new.operands[0].node.primitive == "recode":
            decoding = new.operands[0].node
            (stored,) = decoding.operands
            is_undone = stored.dtype == new["dtype"] and decoding["offset"] == -new["offset"]
            return stored if is_undone else None
        return None

    return ir.rewrite_knowing(program, encoded)


def _decoded(producer: Node, recoding: Node) -> Value:
    offset = recoding["offset"]
    if producer.primitive == "requantize":
        shifted = {name: producer[name] + offset for name in ("zero_point", "low", "high")}
        stored = producer.replace(dtype=recoding["dtype"], **shifted).result
    else:
        stored = recoding.replace([producer.result]).result
    with ir.attributed_to():
        return recode(stored, offset=-offset, dtype=producer.result.dtype)
