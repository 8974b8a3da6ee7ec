"""What the trampoline reads: a record that the runtime fills, and LiteRT's own structures."""

from ctypes import CFUNCTYPE, POINTER, Structure, c_int32, c_int64, c_void_p
from typing import NamedTuple

MISFIT = -2  # a status beside the program's own: a tensor lacks memory of the size compiled for

Fail = CFUNCTYPE(None, c_void_p, c_int32)  # takes LiteRT's context and the status


class Copy(Structure):
    """One of LiteRT's tensors, by index, and the array that the code is bound to."""

    _fields_ = (("tensor", c_int64), ("address", c_void_p), ("size", c_int64))


class Copies(Structure):
    _fields_ = (("count", c_int64), ("items", POINTER(Copy)))


class Call(Structure):
    """A delegated node's user data."""

    _fields_ = (
        ("entry", c_void_p),
        ("table", c_void_p),
        ("fail", Fail),
        ("memcpy", c_void_p),
        ("inputs", Copies),
        ("outputs", Copies),
    )


class HostLayout(NamedTuple):
    """Offsets and sizes in bytes."""

    node_user_data: int
    context_tensors: int
    tensor_size: int
    tensor_data: int
    tensor_bytes: int
