"""What converters and editing tools leave odd or stale, where the meaning is still clear."""

import dataclasses
import math

import numpy as np

from lowlite.limits import MAX_RANK
from lowlite.model import elements
from lowlite.model.graph import Buffer, Graph, Model, Quantization, Tensor


def mend_tensor(tensor: Tensor) -> None:
    signature = tensor.shape_signature
    # No kernel reads a signature, so tools that change shapes forget it.
    if signature and (len(signature) != len(tensor.shape) or min(signature) < -1):
        tensor.shape_signature = None
    if tensor.quantization and len(tensor.quantization.scale) > 1:
        tensor.quantization = _mended_per_axis(tensor.quantization, tensor.shape)


def _mended_per_axis(quantization: Quantization, shape: tuple[int, ...]) -> Quantization:
    # Early converters gave a depthwise bias the axis of its filter, 3.
    if len(shape) == 1:
        quantization = dataclasses.replace(quantization, axis=0)
    # TFLite Micro lets all channels share one zero point.
    if len(quantization.zero_point) == 1:
        zero_points = np.repeat(quantization.zero_point, len(quantization.scale))
        quantization = dataclasses.replace(quantization, zero_point=zero_points)
    return quantization


def settle_empty_tensors(graph: Graph) -> None:
    """Converters give empty buffers to activations, and no buffer to empty constants."""
    computed = {tensor for operator in graph.operators for tensor in operator.outputs}
    computed.update(graph.inputs)
    for tensor in graph.tensors:
        is_empty_constant = 0 in tensor.shape and tensor not in computed and not tensor.is_variable
        if tensor.buffer is None:
            if is_empty_constant and not tensor.is_constant:
                _fill_with_zeros(tensor)
        elif len(tensor.buffer.content) == 0 and not (is_empty_constant or tensor.sparsity):
            tensor.buffer = None
    for tensor in _ignored_shapes(graph) - computed:
        if not tensor.is_constant and not tensor.is_variable:
            _fill_with_zeros(tensor)


def _ignored_shapes(graph: Graph) -> set[Tensor]:
    """A RESHAPE whose second input is not a vector goes by its options, so that needs no data."""
    shapes: set[Tensor | None] = set()
    others: set[Tensor | None] = set()
    for operator in graph.operators:
        for position, tensor in enumerate(operator.inputs):
            (shapes if (operator.op, position) == ("RESHAPE", 1) else others).add(tensor)
    return {
        tensor
        for tensor in shapes.difference(others, graph.outputs)
        if tensor and len(tensor.shape) != 1 and 0 < math.prod(tensor.shape) <= MAX_RANK
    }


def _fill_with_zeros(tensor: Tensor) -> None:
    size = 0 if 0 in tensor.shape else elements.stored_size(tensor.type, math.prod(tensor.shape))
    tensor.buffer = Buffer(np.frombuffer(bytes(size), np.uint8), "omitted")


def separate_results(model: Model) -> None:
    """Give a tensor of its own to each result that is written over an input, to be read from."""
    for number, graph in enumerate(model.graphs):
        twins: dict[Tensor, Tensor] = {}
        shared = set(graph.inputs).intersection(graph.outputs)
        for operator in graph.operators if shared else ():
            operator.inputs = [x and twins.get(x, x) for x in operator.inputs]
            for tensor in operator.outputs:
                if tensor in shared and not tensor.is_variable:
                    twins.setdefault(tensor, dataclasses.replace(tensor))
            operator.outputs = [twins.get(x, x) for x in operator.outputs]
        graph.tensors += twins.values()
        graph.outputs = [twins.get(x, x) for x in graph.outputs]
        for signature in model.signatures:
            if signature.graph == number:
                signature.outputs = {name: twins.get(x, x) for name, x in signature.outputs.items()}
