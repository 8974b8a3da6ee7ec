"""A model's inputs and outputs as the commands see them: their shapes and real values."""

from collections.abc import Sequence

import numpy as np

from lowlite.errors import InputError
from lowlite.model import Tensor
from lowlite.tools.reporting import format_type


def allowed_shape(tensor: Tensor) -> tuple[int, ...]:
    """The shape, with -1 where any size will do."""
    signature = tensor.shape_signature
    return signature if signature and len(signature) == len(tensor.shape) else tensor.shape


def named_shape(flag: str, text: str) -> tuple[str, list[int]]:
    name, separator, sizes = text.rpartition("=")
    if not separator or not all(size.strip().isdecimal() for size in sizes.split(",")):
        raise InputError(f"{flag} takes a name and sizes, as in image=1,224,224,3, not {text!r}.")
    return name, [int(size) for size in sizes.split(",")]


def is_placeholder(tensor: Tensor, axis: int) -> bool:
    """Whether the converter wrote 1 for a size that it left open."""
    return allowed_shape(tensor)[axis] < 0 and tensor.shape[axis] == 1


def placeholder_notes(inputs: Sequence[Tensor]) -> list[str]:
    """For a command that goes by declared shapes, in which an open height or length is 1."""
    return [
        f"The {describe_input(x)}, so {list(x.shape)} is used. "
        "To choose its sizes, use lowlite fix --shape."
        for x in inputs
        if any(is_placeholder(x, axis) for axis in range(1, len(x.shape)))
    ]


def describe_input(tensor: Tensor) -> str:
    return f"input {tensor.name!r} is {format_type(tensor.type, allowed_shape(tensor))}"


def is_quantized(tensor: Tensor) -> bool:
    scales = tensor.quantization.scale if tensor.quantization else np.zeros(0)
    return tensor.dtype.kind in "iu" and scales.size > 0 and bool((scales > 0).all())


def stored_values(real: np.ndarray, tensor: Tensor) -> np.ndarray:
    """The nearest values that the tensor can hold."""
    if is_quantized(tensor):
        scale, zero_point = _parameters(tensor, real.ndim)
        real = real / scale + zero_point
    if tensor.dtype.kind in "iu":
        limits = np.iinfo(tensor.dtype)
        real = np.clip(np.rint(real), limits.min, limits.max)
    return np.asarray(real).astype(tensor.dtype)


def real_values(stored: np.ndarray, tensor: Tensor) -> np.ndarray:
    """What the stored values stand for. Complex numbers give their magnitudes."""
    real = (abs(stored) if stored.dtype.kind == "c" else stored).astype(np.float64)
    if is_quantized(tensor):
        scale, zero_point = _parameters(tensor, stored.ndim)
        return (real - zero_point) * scale
    return real


def _parameters(tensor: Tensor, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Scales and zero points, shaped to broadcast along the quantized axis."""
    quantization = tensor.quantization
    assert quantization is not None
    shape = [-1 if axis == quantization.axis else 1 for axis in range(rank)]
    return quantization.scale.reshape(shape), quantization.zero_point.reshape(shape)
