"""The structures of LiteRT's classic C interface, as laid out on 64-bit systems.

Everything that a delegate calls is a function pointer in `Context`, so nothing has to be linked.
Fields that lowlite does not use are plain pointers, kept for their place.
"""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Array,
    Structure,
    _Pointer,
    c_bool,
    c_char_p,
    c_float,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)
from typing import TypeAlias

OK, ERROR = 0, 1
ALLOW_DYNAMIC_TENSORS = 1  # in Delegate.flags

# A count and then as many values.
IntArray = POINTER(c_int32)
Integers: TypeAlias = "_Pointer[c_int32]"


def integers(array: Integers) -> list[int]:
    return array[1 : 1 + array[0]]


def int_array(values: list[int]) -> "Array[c_int32]":
    """An array that Python owns, for the calls that only read theirs."""
    return (c_int32 * (1 + len(values)))(len(values), *values)


def _pointers(names: str) -> list[tuple[str, type[c_void_p]]]:
    return [(name, c_void_p) for name in names.split()]


class Quantization(Structure):
    _fields_ = (("type", c_int32), ("params", c_void_p))


class Tensor(Structure):
    _fields_ = (
        ("type", c_int32),
        ("data", c_void_p),
        ("dims", IntArray),
        ("scale", c_float),
        ("zero_point", c_int32),
        ("allocation_type", c_int32),
        ("bytes", c_size_t),
        ("allocation", c_void_p),
        ("name", c_char_p),
        ("delegate", c_void_p),
        ("buffer_handle", c_int32),
        ("data_is_stale", c_bool),
        ("is_variable", c_bool),
        ("quantization", Quantization),
        ("sparsity", c_void_p),
        ("dims_signature", IntArray),
    )


class Node(Structure):
    _fields_ = (
        ("inputs", IntArray),
        ("outputs", IntArray),
        ("intermediates", IntArray),
        ("temporaries", IntArray),
        *_pointers("user_data builtin_data custom_data"),
        ("custom_data_size", c_int32),
        ("delegate", c_void_p),
        ("might_have_side_effect", c_bool),
    )


class Registration(Structure):
    _fields_ = (
        *_pointers("init free prepare invoke profiling_string"),
        ("builtin_code", c_int32),
        ("custom_name", c_char_p),
        ("version", c_int32),
        *_pointers("external async_kernel"),
        ("inplace_operator", c_uint64),
    )


class DelegateParams(Structure):
    """One partition."""

    _fields_ = (
        ("delegate", c_void_p),
        ("nodes", IntArray),
        ("inputs", IntArray),
        ("outputs", IntArray),
    )


def _method(*arguments: type) -> type:
    """A function that takes the context first and returns a status."""
    return CFUNCTYPE(c_int32, c_void_p, *arguments)


class Context(Structure):
    _fields_ = (
        ("tensor_count", c_size_t),
        ("get_execution_plan", _method(POINTER(IntArray))),
        ("tensors", POINTER(Tensor)),
        ("impl", c_void_p),
        ("resize_tensor", _method(POINTER(Tensor), IntArray)),
        ("report_error", CFUNCTYPE(None, c_void_p, c_char_p)),  # takes a format, as printf does
        ("add_tensors", c_void_p),
        ("get_node", _method(c_int32, POINTER(POINTER(Node)), POINTER(POINTER(Registration)))),
        ("replace_node_subsets", _method(Registration, IntArray, c_void_p)),
        ("recommended_threads", c_int32),
        *_pointers("get_external_context set_external_context"),
        ("allow_fp32_relax_to_fp16", c_bool),
        *_pointers("profiler allocate_persistent_buffer allocate_buffer_for_eval"),
        *_pointers("request_scratch_buffer get_scratch_buffer resize_tensor_explicit"),
        (
            "preview_partitioning",
            _method(IntArray, POINTER(POINTER(DelegateParams)), POINTER(c_int32)),
        ),
    )


Prepare = CFUNCTYPE(c_int32, POINTER(Context), c_void_p)
PrepareNode = CFUNCTYPE(c_int32, POINTER(Context), POINTER(Node))


class Delegate(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("prepare", Prepare),
        *_pointers("copy_from_buffer_handle copy_to_buffer_handle free_buffer_handle"),
        ("flags", c_int64),
        ("opaque_builder", c_void_p),
    )
