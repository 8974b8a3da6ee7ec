"""Model files: reading, validating, editing, building and writing `.tflite`."""

from lowlite.model.builder import Builder
from lowlite.model.format.reader import ModelSource, content_of, load, read
from lowlite.model.graph import Buffer, Graph, Model, Operator, Quantization, Signature, Tensor
from lowlite.model.sparsity import Level, Sparsity

__all__ = [
    "Buffer",
    "Builder",
    "Graph",
    "Level",
    "Model",
    "ModelSource",
    "Operator",
    "Quantization",
    "Signature",
    "Sparsity",
    "Tensor",
    "content_of",
    "load",
    "read",
]
