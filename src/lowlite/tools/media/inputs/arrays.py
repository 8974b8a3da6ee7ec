"""NumPy files: reading them, fitting their arrays to inputs, and saving outputs."""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lowlite.errors import InputError
from lowlite.model import Tensor
from lowlite.tools import tensors
from lowlite.tools.destinations import save
from lowlite.tools.notes import note
from lowlite.tools.reporting import format_type

ARRAY_SUFFIXES = (".npy", ".npz")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays by name. Like `numpy.savez`, this calls one without a name arr_0."""
    with open(path, "rb") as file:
        try:
            stored = np.load(file, allow_pickle=False)
            if isinstance(stored, np.ndarray):
                return {"arr_0": stored}
            return {name: np.asarray(stored[name]) for name in stored}
        except Exception:  # The header parser, zipfile and zlib each have exceptions of their own.
            raise InputError(
                f"{path} is damaged, is not a NumPy file, or holds Python objects. "
                "Save plain arrays with numpy.save or numpy.savez."
            ) from None


def fit_array(array: np.ndarray, tensor: Tensor, origin: str) -> np.ndarray:
    """The array in the input's type, with a batch axis or a single channel if it lacks one."""
    stated = format_type(array.dtype.name, array.shape)
    mismatch = f"{origin} is {stated}, but {tensors.describe_input(tensor)}."
    allowed = tensors.allowed_shape(tensor)
    shapes = [x for x in (array.shape, (1, *array.shape), (*array.shape, 1)) if _fits(x, allowed)]
    if not shapes:
        raise InputError(mismatch)
    array = array.reshape(shapes[0])
    if tensor.type == "STRING" and array.dtype.kind in "SU":
        return np.strings.encode(array) if array.dtype.kind == "U" else array
    numbers = "biufc" if tensor.dtype.kind == "c" else "biuf"
    if tensor.type == "STRING" or array.dtype.kind not in numbers:
        raise InputError(mismatch)
    if array.dtype.kind == "f" and tensors.is_quantized(tensor):
        if np.isnan(array).any():
            raise InputError(f"{mismatch} It holds NaN, which cannot be quantized.")
        note(f"{origin} is quantized with the scale and zero point of its input.")
        return tensors.stored_values(array, tensor)
    with np.errstate(all="ignore"):
        converted = array.astype(tensor.dtype)
    if tensor.dtype.kind in "biu" and not np.array_equal(converted, array):
        raise InputError(f"{mismatch} Converting it would change its values.")
    return converted


def _fits(shape: Sequence[int], allowed: Sequence[int]) -> bool:
    sizes = zip(allowed, shape, strict=False)
    return len(shape) == len(allowed) and not any(0 <= wanted != given for wanted, given in sizes)


def save_arrays(path: Path, names: Sequence[str], arrays: Sequence[np.ndarray]) -> None:
    """One array as .npy, or all as .npz. An empty or repeated name gets the array's position."""
    stream = io.BytesIO()
    if path.suffix.lower() == ".npy":
        np.save(stream, _portable(arrays[0]))
    else:
        # numpy.savez takes names as keywords, which fails for an output called "file".
        with zipfile.ZipFile(stream, "w") as archive:
            for position, (name, array) in enumerate(zip(names, arrays, strict=True)):
                key = name if name and names.count(name) == 1 else f"{name or 'arr'}_{position}"
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, _portable(array))
    save(path, stream.getvalue())


def _portable(array: np.ndarray) -> np.ndarray:
    """In a type that loads without pickle or ml_dtypes. float32 holds all of the latter's."""
    return array.astype({"O": np.bytes_, "V": np.float32}.get(array.dtype.kind, array.dtype))
