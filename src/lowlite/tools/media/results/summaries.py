"""An output as its best classes, its values or its range."""

import numpy as np

from lowlite.model import Graph, Tensor
from lowlite.tools import tensors
from lowlite.tools.reporting import Report, finite

_MOST_VALUES_LISTED = 16


def is_vector(array: np.ndarray) -> bool:
    return array.dtype.kind not in "OSc" and array.size > 0 and array.size in array.shape


def final_operator(graph: Graph, tensor: Tensor) -> str | None:
    """The last one to change the values, rather than their shape or type."""
    for operator in reversed(graph.operators):
        if tensor in operator.outputs:
            if operator.op not in ("RESHAPE", "SQUEEZE", "QUANTIZE", "DEQUANTIZE", "CAST"):
                return operator.op
            tensor = next(filter(None, operator.inputs), tensor)
    return None


def is_probabilities(graph: Graph, tensor: Tensor) -> bool:
    """Embeddings have the shape of class scores too, but do not come from a softmax or sigmoid."""
    return final_operator(graph, tensor) in ("SOFTMAX", "LOGISTIC")


def summary(tensor: Tensor, array: np.ndarray, is_listed: bool = False) -> Report:
    limit = array.size if is_listed else _MOST_VALUES_LISTED
    entry: Report = {"name": tensor.name, "type": tensor.type.lower(), "shape": list(array.shape)}
    if tensor.type == "STRING":
        values: list = [text.decode(errors="backslashreplace") for text in array.flat]
    else:
        real = tensors.real_values(array, tensor)
        if real.size:
            with np.errstate(all="ignore"):
                statistics = {"min": real.min(), "max": real.max(), "mean": real.mean()}
            entry |= {name: finite(value) for name, value in statistics.items()}
        first = slice(limit)
        is_whole = array.dtype.kind in "biu" and not tensors.is_quantized(tensor)
        values = array.flat[first].tolist() if is_whole else list(map(finite, real.flat[first]))
    return entry | ({"values": values} if array.size <= limit else {})


def best(scores: np.ndarray, names: dict[int, str], count: int) -> list[Report]:
    order = np.argsort(-scores, kind="stable")[:count].tolist()
    return [{"index": i, "label": names.get(i), "score": finite(scores[i])} for i in order]
