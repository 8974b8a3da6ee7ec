"""Tensors and operators as the dictionaries that LiteRT's Interpreter gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowlite.model import Graph, Level, Quantization, Sparsity, Tensor
from lowlite.model.storage import storage_dtype

Details = dict[str, Any]

_UNQUANTIZED = Quantization(np.zeros(0, np.float32), np.zeros(0, np.int64))


def _vector(items: Any) -> np.ndarray:
    return np.array(items, np.int64).astype(np.int32).reshape(-1)


def _data_or(tensor: Tensor | None, default: np.ndarray) -> np.ndarray:
    data = tensor.data if tensor else None
    return default if data is None else data


def _scalar_type(tensor: Tensor) -> type:
    special = {"STRING": np.bytes_, "RESOURCE": np.object_}
    return special.get(tensor.type) or storage_dtype(tensor).type


def tensor_details(tensor: Tensor, index: int, shape: Sequence[int]) -> Details:
    quantization = tensor.quantization or _UNQUANTIZED
    scales, zero_points = quantization.scale, quantization.zero_point
    single = (float(scales[0]), int(zero_points[0])) if len(scales) == 1 else (0.0, 0)
    scales = _data_or(quantization.block_scales, scales)
    zero_points = _data_or(quantization.block_zero_points, zero_points)
    return {
        "name": tensor.name,
        "index": index,
        "shape": _vector(shape),
        "shape_signature": _vector(tensor.shape_signature or shape),
        "dtype": _scalar_type(tensor),
        "quantization": single,
        "quantization_parameters": {
            "scales": scales.flatten(),
            "zero_points": _vector(zero_points),
            "quantized_dimension": quantization.axis,
            "block_size": quantization.block_size,
        },
        "sparsity_parameters": _sparsity_details(tensor.sparsity) if tensor.sparsity else {},
    }


def _sparsity_details(sparsity: Sparsity) -> Details:
    return {
        "traversal_order": _vector(sparsity.traversal_order),
        **({"block_map": _vector(sparsity.block_map)} if sparsity.block_map else {}),
        "dim_metadata": [_level_details(level) for level in sparsity.levels],
    }


def _level_details(level: Level) -> Details:
    if level.segments is None:
        return {"format": 0, "dense_size": level.size}
    segments, indices = _vector(level.segments), _vector(level.indices)
    return {"format": 1, "array_segments": segments, "array_indices": indices}


def operator_details(graph: Graph, nodes: Sequence[int] | None = None) -> list[Details]:
    indices = {None: -1} | {tensor: index for index, tensor in enumerate(graph.tensors)}
    nodes = range(len(graph.operators)) if nodes is None else nodes
    return [
        {
            "index": index,
            "op_name": operator.custom_code or operator.op,
            "inputs": _vector([indices[tensor] for tensor in operator.inputs]),
            "outputs": _vector([indices[tensor] for tensor in operator.outputs]),
            "operand_types": [_scalar_type(tensor) for tensor in operator.inputs if tensor],
            "result_types": [_scalar_type(tensor) for tensor in operator.outputs],
        }
        for index, operator in ((index, graph.operators[index]) for index in nodes)
    ]
