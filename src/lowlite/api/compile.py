"""A model as a plain function of arrays."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lowlite.errors import InputError
from lowlite.jit.arguments import as_array, check_threads, shape_error, typed_array
from lowlite.jit.loader import CompiledFile, Loader, loader_for
from lowlite.jit.outline import Port
from lowlite.jit.session import Session
from lowlite.jit.variants import PreparationError
from lowlite.system.forks import after_fork

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from lowlite.model import ModelSource

Arrays = list[tuple[Port, np.ndarray]]


def compile(
    model: ModelSource,
    threads: int | None = None,
    exact: bool = False,
    *,
    compiled: CompiledFile = None,
) -> Function:
    """The model as a function: arrays in, by position or by name, and an array or a tuple out.

    With `exact`, integer results are bit for bit those of LiteRT's reference kernels. `compiled`
    names a file from `lowlite compile`, in place of LOWLITE_COMPILED.
    """
    check_threads(threads, "threads")
    function = Function(loader_for(model, exact, threads, compiled))
    function._prepare()
    return function


class Function:
    """Variables carry over from call to call, and into pickles. Threads take turns."""

    __module__ = "lowlite"  # which pickles record

    def __init__(self, loader: Loader) -> None:
        self._session = Session(loader)
        self._runner = self._session.runner(0)
        self._lock = threading.Lock()
        _FUNCTIONS.add(self)
        self._numbers = {port.name: port.number for port in self._runner.inputs}
        for signature in self._session.outline.signatures:
            self._numbers |= signature.inputs if signature.graph == 0 else {}
        self._outputs = [*map(self._runner.port, self._runner.outline.outputs)]

    def _prepare(self) -> None:
        """Compile now, unless the declared shapes are only placeholders."""
        signatures = [x.shape_signature or () for x in self._runner.inputs]
        # An open first axis is usually a batch of 1, unless it is the only axis.
        if not any(-1 in sizes[1:] or sizes == (-1,) for sizes in signatures):
            self._runner.allocate()

    def __call__(self, /, *by_position: ArrayLike, **by_name: ArrayLike) -> Any:
        runner, arrays = self._runner, self._arrays(by_position, by_name)
        with self._lock:
            try:
                runner.call(arrays)
            except PreparationError as error:
                raise _blamed_on_shapes(error, arrays) from None
            outputs = tuple(runner.array(port).copy() for port in self._outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def _arrays(self, by_position: Sequence[ArrayLike], by_name: dict[str, ArrayLike]) -> Arrays:
        runner, inputs = self._runner, self._runner.outline.inputs
        given = dict(zip(inputs, by_position, strict=False))
        given |= {self._numbers[name]: x for name, x in by_name.items() if name in self._numbers}
        if len(by_position) + len(by_name) != len(inputs) or given.keys() != set(inputs):
            named = f" and {sorted(by_name)}" if by_name else ""
            raise InputError(
                f"The model takes {[port.name for port in runner.inputs]}, "
                f"but was given {len(by_position)} by position{named}."
            )
        return [(port, _as_input(given[port.number], port)) for port in runner.inputs]

    def __getstate__(self) -> tuple[Any, ...]:
        session, runner, loader = self._session, self._runner, self._session.loader
        with self._lock:
            state = {key: array.copy() for key, array in session.state.arrays.items()}
            shapes = [runner.array(x).shape for x in runner.inputs if runner.is_allocated]
        file = [loader.precompiled.path] if loader.precompiled else []
        return bytes(session.source.content), loader.exact, loader.threads, state, *shapes, *file

    def __setstate__(self, pickled: tuple[Any, ...]) -> None:
        """The shapes go with the state, since a change of shape clears variable tensors."""
        content, exact, threads, state, *shapes = pickled
        file = shapes.pop() if shapes and isinstance(shapes[-1], str) else ""
        # A worker process finds the compiled file where it was. Another machine may not.
        takes_file = os.path.isfile(file) and "LOWLITE_COMPILED" not in os.environ
        Function.__init__(self, loader_for(content, exact, threads, file if takes_file else None))
        if shapes:
            for tensor, shape in zip(self._runner.inputs, shapes, strict=True):
                self._runner.resize(tensor, shape)
            self._runner.allocate()
        else:
            self._prepare()
        self._session.assign(state)


_FUNCTIONS = weakref.WeakSet[Function]()


@after_fork
def _unlock() -> None:
    """A call that another thread was making does not go on in the child."""
    for function in _FUNCTIONS:
        function._lock = threading.Lock()


def has_state(function: Function) -> bool:
    """Whether a call may depend on the calls before it."""
    return bool(function._session.state.arrays)


def _blamed_on_shapes(error: Exception, arrays: Arrays) -> Exception:
    for tensor, array in arrays:
        if array.shape != tensor.shape:
            return shape_error(tensor, tensor.shape, array.shape, f"It fails at {error}.")
    return error


def _as_input(value: ArrayLike, tensor: Port) -> np.ndarray:
    if not hasattr(value, "dtype"):
        value = _from_python(as_array(value, tensor), tensor.dtype)
    array = typed_array(value, tensor)
    if array.shape != tensor.shape:
        # Older converters mark no size as free, but a leading 1 is a batch all the same.
        signature = tensor.shape_signature or tensor.shape
        free = (-1, *signature[1:]) if len(signature) > 1 and signature[0] == 1 else signature
        sizes = zip(free, array.shape, strict=False)
        if array.ndim != len(free) or any(size not in (-1, given) for size, given in sizes):
            advice = "Only a batch, or a size of -1, may differ."
            raise shape_error(tensor, signature, array.shape, advice)
    return array


def _from_python(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Python's numbers have no width of their own, so they take the tensor's if it holds them."""
    if array.dtype.kind not in "biuf" or dtype.kind == "O":
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
    return cast if dtype.kind not in "biu" or np.array_equal(cast, array) else array
