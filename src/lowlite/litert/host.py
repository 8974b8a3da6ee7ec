"""The LiteRT that a delegate is given to: which model it holds, and talking to its context.

LiteRT's C structures show neither a model's file nor its other subgraphs, and hold each operator's
options in a layout of its own. But a delegate written in Python is always applied by the
constructor of LiteRT's `Interpreter`, whose arguments name the file. So lowlite reads that with its
own reader, and uses the structures only to confirm it and to reach the tensors.
"""

import ctypes
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from ctypes import POINTER, addressof, byref
from typing import Any, NamedTuple

import numpy as np

from lowlite import system
from lowlite.errors import Error, InputError, UnsupportedError
from lowlite.litert import abi
from lowlite.model import Graph, ModelSource, Tensor
from lowlite.model.format.schema import operator_name

# The interface has no version of its own, so these are the releases that it has been checked in.
KNOWN_RELEASES = ("1.4", "2.1", "2.4")


class Host(NamedTuple):
    native: object  # owns the C++ interpreter, and may outlive the Python one
    source: ModelSource
    resolver: str


def calling_host() -> Host:
    """The interpreter that is being constructed further up the stack."""
    frame = inspect.currentframe()
    while frame and not (
        frame.f_code.co_name == "__init__" and "experimental_delegates" in frame.f_code.co_varnames
    ):
        frame = frame.f_back
    if frame is None:
        raise InputError(
            "Pass the delegate to LiteRT's Interpreter, in experimental_delegates, "
            "or name its model with model=."
        )
    require_known(frame.f_globals["__name__"].partition(".")[0])
    given = frame.f_locals
    source = given["model_path"] or given["model_content"]
    source = os.fsdecode(source) if given["model_path"] else source
    return Host(given["self"]._interpreter, source, given["experimental_op_resolver_type"].name)


def require_known(package: str) -> None:
    version = getattr(sys.modules.get(package), "__version__", "of unknown version")
    release = ".".join(version.split(".")[:2])
    is_like_ours = system.IS_POSIX and ctypes.sizeof(ctypes.c_void_p) == 8
    if package != "ai_edge_litert" or release not in KNOWN_RELEASES or not is_like_ours:
        raise UnsupportedError(
            f"lowlite does not know the delegate interface of {package} {version} on this system. "
            f"Use ai-edge-litert {KNOWN_RELEASES[-1]} on 64-bit Linux or macOS, "
            "or use lowlite.Interpreter."
        )


def report(context: abi.Context, error: BaseException) -> None:
    """LiteRT raises the text as a RuntimeError, once the callback has returned a failure."""
    text = f"lowlite: {error if isinstance(error, Error) else repr(error)}"
    pattern = text.replace("%", "%%").encode(errors="replace")
    context.report_error(addressof(context), pattern + b"\n")


def guarded(action: Callable[..., None]) -> Callable[..., int]:
    """A callback that gives a status. ctypes would print an exception and return any number."""

    def callback(context: Any, argument: Any) -> int:
        try:
            action(context.contents, argument)
        except BaseException as error:
            report(context.contents, error)
            return abi.ERROR
        return abi.OK

    return callback


def _call(context: abi.Context, method: str, *arguments: object) -> None:
    if getattr(context, method)(addressof(context), *arguments) != abi.OK:
        raise UnsupportedError(f"LiteRT refused to {method.replace('_', ' ')}.")


def open_nodes(context: abi.Context) -> dict[int, tuple[str, list[int]]]:
    """The operator and outputs of each node that no earlier delegate has taken."""
    plan, node, kernel = abi.IntArray(), POINTER(abi.Node)(), POINTER(abi.Registration)()
    _call(context, "get_execution_plan", byref(plan))
    found = {}
    for index in abi.integers(plan):
        _call(context, "get_node", index, byref(node), byref(kernel))
        if not node[0].delegate:
            found[index] = operator_name(kernel[0].builtin_code), abi.integers(node[0].outputs)
    return found


def holds(context: abi.Context, graph: Graph) -> bool:
    """Whether the context is this graph's. LiteRT's kernels add tensors of their own at the end."""

    def is_same(ours: Tensor, theirs: abi.Tensor) -> bool:
        is_plain = ours.name.isascii() and ours.name.isprintable()
        return not is_plain or ours.name.encode() == (theirs.name or b"")

    numbers = {tensor: index for index, tensor in enumerate(graph.tensors)}
    nodes = {i: (op.op, [numbers[x] for x in op.outputs]) for i, op in enumerate(graph.operators)}
    return (
        context.tensor_count >= len(numbers)
        and all(nodes.get(index) == node for index, node in open_nodes(context).items())
        and all(is_same(tensor, context.tensors[index]) for tensor, index in numbers.items())
    )


def has_weights_of(context: abi.Context, graph: Graph) -> bool:
    """Whether each constant that LiteRT holds as it was stored has this graph's bytes."""
    for index, ours in enumerate(graph.tensors):
        theirs = context.tensors[index]
        if ours.buffer and theirs.data and theirs.bytes == ours.buffer.content.size:
            content = (ctypes.c_char * theirs.bytes).from_address(theirs.data)
            if not np.array_equal(np.frombuffer(content, np.uint8), ours.buffer.content):
                return False
    return True


def preview(context: abi.Context, nodes: Sequence[int]) -> list[list[int]]:
    """The partitions that LiteRT would make of these nodes."""
    found, count = POINTER(abi.DelegateParams)(), ctypes.c_int32()
    _call(context, "preview_partitioning", abi.int_array([*nodes]), byref(found), byref(count))
    return [abi.integers(found[number].nodes) for number in range(count.value)]


def replace_nodes(
    context: abi.Context, nodes: Sequence[int], kernel: abi.Registration, delegate: int
) -> None:
    _call(context, "replace_node_subsets", kernel, abi.int_array([*nodes]), delegate)


_malloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)


def resize(context: abi.Context, tensor: int, shape: Sequence[int]) -> None:
    sizes = abi.int_array([*shape])
    owned = _malloc(("malloc", system.c_library()))(ctypes.sizeof(sizes))  # for LiteRT to free
    ctypes.memmove(owned, sizes, ctypes.sizeof(sizes))
    _call(
        context, "resize_tensor", byref(context.tensors[tensor]), ctypes.cast(owned, abi.IntArray)
    )
