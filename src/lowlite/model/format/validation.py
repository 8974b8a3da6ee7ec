"""What must hold of any model. The rules of each operator are for lowering to check."""

import math
from graphlib import CycleError, TopologicalSorter

from lowlite import limits
from lowlite.errors import ModelError
from lowlite.limits import MAX_RANK
from lowlite.model import elements
from lowlite.model.format.refusals import LimitError, SchemaError, located
from lowlite.model.format.schema import UNKNOWN, option_fields
from lowlite.model.graph import Graph, Model, Operator, Quantization, Tensor


def validate(model: Model) -> None:
    """Raise a ModelError that says what does not fit and where, for the caller to complete.

    This is for new models. The reader makes the same checks, but only of what can run.
    """
    for number, graph in enumerate(model.graphs):
        for index, tensor in enumerate(graph.tensors):
            try:
                check_tensor(tensor)
            except ModelError as error:
                raise located(error, number, tensor_place(index, tensor)) from None
        check_operators(graph, number, len(model.graphs))
        _check_written(graph, number)
    check_whole(model)


def tensor_place(index: int, tensor: Tensor) -> str:
    return f"tensor {index} ({tensor.name!r})"


def _node_place(index: int, operator: Operator) -> str:
    return f"node {index} ({operator.op})"


def check_tensor(tensor: Tensor) -> None:
    _check_shape(tensor)
    if tensor.is_variable and tensor.is_constant:
        raise ModelError("a variable has constant data")
    if tensor.buffer:
        _check_buffer(tensor)
    if tensor.quantization:
        _check_quantization(tensor, tensor.quantization)


def check_rank(shape: tuple[int, ...]) -> None:
    if len(shape) > MAX_RANK:
        raise LimitError(f"the rank is {len(shape)} and the limit is {MAX_RANK}")


def _check_shape(tensor: Tensor) -> None:
    shape, signature = tensor.shape, tensor.shape_signature
    check_rank(shape)
    if min(shape, default=0) < 0:
        raise ModelError(f"shape {shape} has a negative size")
    is_backed = tensor.is_constant and not tensor.sparsity and 0 not in shape
    most = limits.MAX_STRINGS if tensor.type in ("STRING", "VARIANT") else limits.MAX_ELEMENTS
    if not is_backed and math.prod(filter(None, shape)) > most:
        raise LimitError(f"shape {shape} is over the limit of {most:,} elements")
    if signature and (len(signature) != len(shape) or min(signature) < -1):
        raise ModelError(f"the shape signature {signature[:MAX_RANK]} does not fit shape {shape}")


def _check_buffer(tensor: Tensor) -> None:
    assert tensor.buffer
    content, count = tensor.buffer.content, math.prod(tensor.shape)
    if tensor.sparsity:
        if tensor.type in elements.OBJECT_TYPES:
            raise ModelError(f"a {tensor.type} tensor is sparse")
        dense, count = count, tensor.sparsity.stored_count(tensor.shape)
        if math.prod(filter(None, tensor.shape)) > max(
            limits.MAX_SPARSE_ELEMENTS, limits.MAX_SPARSE_RATIO * count
        ):
            raise LimitError(f"{count:,} sparse values would expand to {dense:,}")
    if tensor.type == "STRING":
        if elements.string_offsets(content, count) is None:
            raise ModelError(
                f"the buffer does not hold the {count} strings of shape {tensor.shape}"
            )
    elif tensor.type not in elements.OBJECT_TYPES:
        size = elements.stored_size(tensor.type, count)
        if len(content) < size:
            raise ModelError(
                f"the buffer has {len(content):,} bytes, "
                f"but {tensor.type} of shape {tensor.shape} takes {size:,}"
            )


def _check_quantization(tensor: Tensor, quantization: Quantization) -> None:
    scales, axis, shape = len(quantization.scale), quantization.axis, tensor.shape
    if quantization.block_scales:
        _check_blocks(quantization, shape)
    elif scales != len(quantization.zero_point):
        raise ModelError(
            f"there are {scales} scales and {len(quantization.zero_point)} zero points"
        )
    elif not shape and not tensor.is_constant and axis >= 0:
        return  # an empty shape may stand for one that the converter did not know
    elif scales > 1 and not 0 <= axis < len(shape):
        raise ModelError(f"shape {shape} has no axis {axis} to quantize along")
    elif scales > 1 and scales != shape[axis]:
        raise ModelError(f"there are {scales} scales for axis {axis} of shape {shape}")


def _check_blocks(quantization: Quantization, shape: tuple[int, ...]) -> None:
    size, block_shape, axes = quantization.block_size, quantization.block_shape, quantization.axes
    if not all(0 <= axis < len(shape) for axis in axes):
        raise ModelError(f"shape {shape} has no axes {axes[:MAX_RANK]} to quantize along")
    if size < 0 or min(block_shape, default=1) < 0 or not (size or block_shape or axes):
        raise ModelError(f"quantization blocks have size {block_shape[:MAX_RANK] or size}")
    assert quantization.block_scales
    scales = math.prod(quantization.block_scales.shape[:MAX_RANK])
    if zero_points := quantization.block_zero_points:
        count = math.prod(zero_points.shape[:MAX_RANK])
        if count not in (1, scales):
            raise ModelError(f"there are {scales} block scales and {count} zero points")
    if not (block_shape or axes) and scales * size != math.prod(shape):
        raise ModelError(f"{scales} scales for blocks of {size} do not fit shape {shape}")


def check_operators(graph: Graph, number: int, graph_count: int) -> None:
    """Operators run in file order, so none may read what only a later one writes."""
    pending = {x for operator in graph.operators for x in operator.outputs if not x.is_variable}
    pending.difference_update(graph.inputs)
    for index, operator in enumerate(graph.operators):
        pending.difference_update(operator.outputs)
        try:
            _check_operator(operator, pending, graph_count)
        except ModelError as error:
            raise located(error, number, _node_place(index, operator)) from None


def _check_operator(operator: Operator, pending: set[Tensor], graph_count: int) -> None:
    for tensor in filter(None, operator.inputs):
        if tensor in pending and not tensor.is_constant:
            raise ModelError(f"tensor {tensor.name!r} is read before anything writes it")
    for tensor in operator.outputs:
        if tensor.is_constant:
            raise ModelError(f"the constant {tensor.name!r} is written to")
    for callee in operator.subgraphs:
        if not 0 <= callee < graph_count:
            raise ModelError(f"there is no subgraph {callee} among {graph_count}")
    for name, field in option_fields(operator.op).items():
        if field.enum and not field.vector and name in operator.options:
            check_member(field.enum, operator.options[name])


def check_member(enum: str, member: str) -> None:
    if str(member).startswith(UNKNOWN):
        raise SchemaError(f"{member.removeprefix(UNKNOWN)} is no {enum}")


def _check_written(graph: Graph, number: int) -> None:
    """A custom operator is exempt: a tensor without a value may be its scratch memory."""
    ready = {tensor for tensor in graph.tensors if tensor.is_constant or tensor.is_variable}
    ready.update(graph.inputs)
    for index, operator in enumerate(graph.operators):
        for tensor in filter(None, operator.inputs):
            if tensor not in ready and operator.op != "CUSTOM":
                raise located(_unwritten(tensor), number, _node_place(index, operator))
        ready.update(operator.outputs)
    for index, tensor in enumerate(graph.outputs):
        if tensor not in ready:
            raise located(_unwritten(tensor), number, f"output {index}")


def _unwritten(tensor: Tensor) -> ModelError:
    return ModelError(f"nothing writes tensor {tensor.name!r}")


def check_whole(model: Model) -> None:
    """The graphs together, once each has passed `check_operators`."""
    if (count := sum(len(graph.operators) for graph in model.graphs)) > limits.MAX_OPERATORS:
        raise LimitError(f"it has {count:,} operators and the limit is {limits.MAX_OPERATORS:,}")
    callees = {
        number: {callee for operator in graph.operators for callee in operator.subgraphs}
        for number, graph in enumerate(model.graphs)
    }
    depths: dict[int, int] = {}
    try:
        for number in TopologicalSorter(callees).static_order():
            depths[number] = max((depths[callee] + 1 for callee in callees[number]), default=0)
    except CycleError as error:
        cycle = " -> ".join(map(str, reversed(error.args[1])))
        raise ModelError(f"subgraphs call each other without end ({cycle})") from None
    if (depth := max(depths.values())) > (most := limits.MAX_CALL_DEPTH):
        raise LimitError(f"subgraph calls nest {depth} deep and the limit is {most}")
