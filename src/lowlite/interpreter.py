"""LiteRT's `interpreter` module, with its names, arguments, results and exception types."""

from __future__ import annotations

import enum
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lowlite.errors import ExecutionError, InputError, UnsupportedError
from lowlite.jit.arguments import check_threads, shape_error, typed_array
from lowlite.jit.loader import CompiledFile, loader_for
from lowlite.jit.outline import Details, Port
from lowlite.jit.session import Runner, Session
from lowlite.limits import MAX_ELEMENTS, MAX_RANK

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from lowlite.model import ModelSource

__all__ = [
    "Delegate",
    "Interpreter",
    "InterpreterWithCustomOps",
    "OpResolverType",
    "SignatureRunner",
    "load_delegate",
]


class OpResolverType(enum.Enum):
    """LiteRT's sets of kernels. BUILTIN_REF selects `exact`; the others are all the default."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class ResizeError(InputError, ExecutionError):
    """A tensor cannot take that shape. LiteRT raises a RuntimeError for that."""


class DelegateError(UnsupportedError, OSError):
    """LiteRT raises an OSError for a missing library, and a ValueError for a missing device."""


class Delegate:
    """A delegate plugs into LiteRT's own runtime, so none loads here, as if it were not there."""

    def __init__(self, library: str, options: Mapping[str, object] | None = None) -> None:
        raise DelegateError(
            f"Failed to load delegate from {library}\n"
            "lowlite runs models on the CPU and loads no delegates. "
            "To use this one, import LiteRT's Interpreter."
        )


def load_delegate(library: str, options: Mapping[str, object] | None = None) -> Delegate:
    """Always raises, so that a script which tries an accelerator takes its path for the CPU."""
    return Delegate(library, options)


class Interpreter:
    """Runs a model as generated native code, in place of LiteRT's `Interpreter`.

    With `exact`, integer results are bit for bit those of LiteRT's reference kernels. `compiled`
    names a file from `lowlite compile`, in place of LOWLITE_COMPILED. Options that tune LiteRT's
    delegates are accepted and have no effect. One thread at a time may use it.
    """

    def __init__(
        self,
        model_path: ModelSource | None = None,
        model_content: ModelSource | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: enum.Enum = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        exact: bool = False,
        compiled: CompiledFile = None,
    ) -> None:
        # By name, so that LiteRT's own OpResolverType will do.
        resolver = getattr(experimental_op_resolver_type, "name", None)
        if resolver not in OpResolverType.__members__:
            raise InputError(f"{experimental_op_resolver_type!r} is not an OpResolverType.")
        check_threads(num_threads, "num_threads")
        if isinstance(model_path, bytes) and b"\0" not in model_path:
            model_path = os.fsdecode(model_path)
        if model_path and isinstance(model_content, bytes) and not model_content:
            model_content = None
        sources = [source for source in (model_path or None, model_content) if source is not None]
        if len(sources) != 1:
            raise InputError("Pass either model_path or model_content.")
        if experimental_delegates:
            raise UnsupportedError(
                "lowlite runs the whole model as its own code and takes no delegates. "
                "Leave out experimental_delegates, or use LiteRT's Interpreter."
            )
        exact = exact or resolver == "BUILTIN_REF"
        loader = loader_for(sources[0], exact, num_threads, compiled)
        self._session = Session(loader, experimental_preserve_all_tensors)
        self._main = self._session.runner(0)
        # An unchanged program may read any tensor at any time, and cannot be told to preserve them.
        self._saves_starts = "LOWLITE_EXEC" in os.environ
        self._loans: weakref.WeakSet[_Loan] = weakref.WeakSet()
        self.experimental_compress_quantization_zero_points = (
            experimental_compress_quantization_zero_points
        )

    # Running

    def allocate_tensors(self) -> None:
        """Compile the model for the current input shapes, or load it from the cache."""
        self._ensure_safe()
        self._main.allocate()

    def invoke(self) -> None:
        """Run the model. A run that fails leaves variables as they were."""
        main = self._main
        if main.enter is None or self._saves_starts:
            self._ensure_safe()
            main.run(self._saves_starts)
        else:
            main.has_inputs_of_last_run = True
            if status := main.enter():
                raise main.failure(status)

    def resize_tensor_input(
        self, input_index: int, tensor_size: ArrayLike, strict: bool = False
    ) -> None:
        """Set an input's shape. With `strict`, only sizes that the model marks -1 may change."""
        self._ensure_safe()
        sizes = np.array(tensor_size, np.int32)
        if sizes.ndim != 1:
            raise InputError(f"A shape is a list of sizes, not {tensor_size!r}.")
        tensor = _tensor_at(self._main, input_index, ResizeError)
        signature = tensor.shape_signature or self._main.shape(tensor)
        if strict and (
            len(sizes) != len(signature)
            or any(fixed not in (-1, size) for fixed, size in zip(signature, sizes, strict=True))
        ):
            raise ResizeError(
                f"Tensor {tensor.name!r} has the signature {list(signature)}, "
                f"which {sizes.tolist()} does not fit. Pass strict=False to try it anyway."
            )
        _resize(self._main, tensor, tuple(sizes.tolist()))

    def reset_all_variables(self) -> None:
        """Clear variable tensors, such as an LSTM's state. Resource variables stay as they are."""
        self._main.reset_variables()

    # Values

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        """Copy a value, of just the right type and shape, into an input or a variable tensor."""
        _set(self._main, _tensor_at(self._main, tensor_index), value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> np.ndarray:
        """A copy of a tensor. An intermediate one may take repeating the last run."""
        runner = self._runner(subgraph_index)
        return _get(runner, _tensor_at(runner, tensor_index))

    def tensor(self, tensor_index: int) -> Callable[[], np.ndarray]:
        """A function that gives a view of the tensor's memory. Keep the function, not the view."""

        def view() -> np.ndarray:
            array = self._main.array(port := _tensor_at(self._main, tensor_index))
            if array.dtype.kind == "O":
                raise InputError(
                    "tensor() does not work for strings. Use get_tensor() and set_tensor()."
                )
            if port.is_input:
                self._main.has_inputs_of_last_run = False
            self._loans.add(loan := _Loan(array))
            self._main.enter = None  # so that only a run after this looks for views
            return np.asarray(loan).view(array.dtype).reshape(array.shape)

        return view

    def _safe_to_run(self) -> bool:
        return not self._loans

    def _ensure_safe(self) -> None:
        if not self._safe_to_run():
            raise ExecutionError(
                "An array from tensor()() is still referenced, and its memory may move. "
                "Keep the function that tensor() returns, and call it each time."
            )

    # Descriptions

    def num_subgraphs(self) -> int:
        return self._session.outline.graph_count

    def get_input_details(self) -> list[Details]:
        return [_details_at(self._main, index) for index in self._main.outline.inputs]

    def get_output_details(self) -> list[Details]:
        return [_details_at(self._main, index) for index in self._main.outline.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        runner = self._runner(subgraph_index)
        return [_details_at(runner, index) for index in range(runner.outline.tensor_count)]

    # These are private in LiteRT too, but conversion tools have no other way there to get them.

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> Details:
        return _details_at(self._runner(int(subgraph_index)), int(tensor_index))

    def _get_ops_details(self) -> list[Details]:
        from lowlite.jit.describing import operator_details

        return operator_details(self._main.graph)

    def _get_op_details(self, op_index: int) -> Details:
        from lowlite.jit.describing import operator_details

        graph = self._main.graph
        if not 0 <= op_index < len(graph.operators):
            raise InputError(f"There is no node {op_index} among {len(graph.operators)}.")
        return operator_details(graph, [int(op_index)])[0]

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        signatures = self._session.outline.signatures
        return {x.key: {"inputs": dict(x.inputs), "outputs": dict(x.outputs)} for x in signatures}

    @property
    def _signature_defs(self) -> dict[str, dict[str, list[str]]]:
        return self.get_signature_list()

    def _runner(self, graph: int) -> Runner:
        if not 0 <= graph < self.num_subgraphs():
            raise InputError(f"There is no subgraph {graph} among {self.num_subgraphs()}.")
        return self._session.runner(graph)

    # Signatures

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            signature.key: {
                "inputs": sorted(signature.inputs),
                "outputs": sorted(signature.outputs),
            }
            for signature in self._session.outline.signatures
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """A callable for one of the model's entry points. The key may be left out if it has one."""
        return SignatureRunner(self, signature_key)


class InterpreterWithCustomOps(Interpreter):
    """Registerers add kernels to LiteRT's runtime, and are not called. lowlite runs the custom
    operators that it knows, and names any other in an error."""

    def __init__(
        self, custom_op_registerers: Sequence[object] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)


class SignatureRunner:
    """Takes arrays by name, follows their shapes, and returns a dictionary of arrays."""

    def __init__(
        self, interpreter: Interpreter | None = None, signature_key: str | None = None
    ) -> None:
        if interpreter is None:
            raise InputError("A SignatureRunner needs an interpreter.")
        self._session = interpreter._session
        signatures = self._session.outline.signatures
        chosen = [signature for signature in signatures if signature_key in (None, signature.key)]
        if len(chosen) != 1:
            known = ", ".join(repr(signature.key) for signature in signatures) or "none"
            raise InputError(f"{signature_key!r} names no signature. The model has {known}.")
        self._signature = chosen[0]
        self._subgraph_index = self._signature.graph  # by LiteRT's name, which its quantizer reads
        self._runner = self._session.runner(self._subgraph_index)

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, np.ndarray]:
        runner, tensors = self._runner, self._signature.inputs
        if inputs.keys() != tensors.keys():
            raise InputError(
                f"Signature {self._signature.key!r} takes {sorted(tensors)}, not {sorted(inputs)}."
            )
        ports = {name: runner.port(number) for name, number in tensors.items()}
        arrays = [(ports[name], typed_array(x, ports[name])) for name, x in inputs.items()]
        for port, array in arrays:
            _resize(runner, port, array.shape)
        runner.call(arrays)
        return {name: _get(runner, runner.port(x)) for name, x in self._signature.outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return self._details(self._signature.inputs)

    def get_output_details(self) -> dict[str, Details]:
        return self._details(self._signature.outputs)

    def _details(self, tensors: Mapping[str, int]) -> dict[str, Details]:
        return {name: _details_at(self._runner, number) for name, number in tensors.items()}


class _Loan:
    """The base of a view and of every array made from it, so it lives just as long as they do."""

    def __init__(self, array: np.ndarray) -> None:
        self._bytes = array.reshape(-1).view(np.uint8)
        self.__array_interface__ = self._bytes.__array_interface__


def _tensor_at(runner: Runner, index: int, error: type[InputError] = InputError) -> Port:
    if not 0 <= index < runner.outline.tensor_count:
        raise error(f"There is no tensor {index} among {runner.outline.tensor_count}.")
    return runner.port(index)


def _details_at(runner: Runner, index: int) -> Details:
    port = _tensor_at(runner, index)
    return port.described(runner.shape(port))


def _resize(runner: Runner, tensor: Port, shape: tuple[int, ...]) -> None:
    elements = np.prod([size for size in shape if size], dtype=float)
    if min(shape, default=0) < 0 or len(shape) > MAX_RANK or elements > MAX_ELEMENTS:
        raise ResizeError(
            f"Tensor {tensor.name!r} cannot have shape {list(shape)}: sizes must not be negative, "
            f"and the limits are {MAX_RANK} axes and {MAX_ELEMENTS:,} elements."
        )
    # Other shapes follow from the inputs'. Scripts do resize outputs, to no effect in LiteRT.
    if tensor.is_settable:
        runner.resize(tensor, shape)


def _set(runner: Runner, tensor: Port, value: ArrayLike) -> None:
    if not tensor.is_settable:
        raise InputError(
            f"Tensor {tensor.name!r} is not an input or a variable. "
            "To change a constant, edit the model from lowlite.load()."
        )
    array, memory = typed_array(value, tensor), runner.array(tensor)
    if array.shape != memory.shape:
        advice = "To change it, call resize_tensor_input() and allocate_tensors()."
        raise shape_error(tensor, memory.shape, array.shape, advice)
    memory[...] = array
    runner.has_inputs_of_last_run = False


def _get(runner: Runner, tensor: Port) -> Any:
    """As in LiteRT, a number of rank 0 is a NumPy scalar."""
    copy = runner.array(tensor).copy()
    return copy if copy.ndim or copy.dtype.kind == "O" else copy[()]
