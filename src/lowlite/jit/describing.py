"""From a model to its outline, and to the dictionaries that LiteRT's Interpreter gives."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lowlite.jit.outline import Details, GraphOutline, Outline, Port, SignatureOutline
from lowlite.model import Graph, Level, Model, Quantization, Sparsity, Tensor
from lowlite.model.calls import entry_graphs
from lowlite.model.storage import blank, storage_dtype, variable_key

_UNQUANTIZED = Quantization(np.zeros(0, np.float32), np.zeros(0, np.int64))


def outline_of(model: Model, keep_all: bool) -> Outline:
    def numbers(tensors: Mapping[str, Tensor], graph: int) -> dict[str, int]:
        return {name: model.graphs[graph].tensors.index(tensors[name]) for name in sorted(tensors)}

    signatures = (
        SignatureOutline(x.key, x.graph, numbers(x.inputs, x.graph), numbers(x.outputs, x.graph))
        for x in model.signatures
    )
    return Outline(
        graph_count=len(model.graphs),
        entries={number: graph_outline(model, number, keep_all) for number in entry_graphs(model)},
        signatures=tuple(signatures),
        may_never_end=any(
            x.op.endswith("WHILE") for graph in model.graphs for x in graph.operators
        ),
    )


def graph_outline(model: Model, number: int, keep_all: bool) -> GraphOutline:
    graph = model.graphs[number]
    variables = [tensor for tensor in graph.tensors if tensor.is_variable]
    written = [tensor for operator in graph.operators for tensor in operator.outputs]
    computed = set(written) - {*variables, *graph.inputs}
    named = [x for each in model.signatures if each.graph == number for x in each.outputs.values()]
    wanted = dict.fromkeys([*graph.outputs, *named, *(written if keep_all else ())])
    indices = {tensor: index for index, tensor in enumerate(graph.tensors)}
    inputs, outputs, results, variable_numbers = (
        tuple(indices[x] for x in tensors)
        for tensors in (
            graph.inputs,
            graph.outputs,
            filter(computed.__contains__, wanted),
            variables,
        )
    )
    ports = {
        index: port_of(model, number, index) for index in (*inputs, *results, *variable_numbers)
    }
    computes_shapes = any(operator.op == "SHAPE" for operator in graph.operators)
    return GraphOutline(
        len(indices), inputs, outputs, results, variable_numbers, ports, computes_shapes
    )


def port_of(model: Model, graph: int, index: int) -> Port:
    tensor = model.graphs[graph].tensors[index]
    is_input = tensor in model.graphs[graph].inputs
    return Port(
        number=index,
        name=tensor.name,
        held_as=storage_dtype(tensor).name,
        shape=tensor.shape,
        shape_signature=tensor.shape_signature,
        is_input=is_input,
        is_constant=tensor.is_constant and not is_input,
        state_key=variable_key(graph, index) if tensor.is_variable else "",
        fill=int(blank(tensor, ())) if tensor.type == "INT8" else 0,
        details=_fixed_details(tensor),
    )


def _fixed_details(tensor: Tensor) -> Details:
    quantization = tensor.quantization or _UNQUANTIZED
    scales, zero_points = quantization.scale, quantization.zero_point
    single = (float(scales[0]), int(zero_points[0])) if len(scales) == 1 else (0.0, 0)
    scales = _data_or(quantization.block_scales, scales)
    zero_points = _data_or(quantization.block_zero_points, zero_points)
    return {
        "dtype": np.dtype(_scalar_type(tensor)).name,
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


def _vector(items: Any) -> np.ndarray:
    return np.array(items, np.int64).astype(np.int32).reshape(-1)


def _data_or(tensor: Tensor | None, default: np.ndarray) -> np.ndarray:
    data = tensor.data if tensor else None
    return default if data is None else data


def _scalar_type(tensor: Tensor) -> type:
    special = {"STRING": np.bytes_, "RESOURCE": np.object_}
    return special.get(tensor.type) or storage_dtype(tensor).type
