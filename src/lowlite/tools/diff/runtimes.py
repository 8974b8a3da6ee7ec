"""What runs each side of a comparison. Every run starts from the model's first state."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

import lowlite
from lowlite.errors import ExecutionError, InputError
from lowlite.jit.source import FileContent
from lowlite.model import Model
from lowlite.tools.peers import real_litert

Run: TypeAlias = Callable[[Model, Sequence[np.ndarray]], list[np.ndarray]]

# Only the whole model, which runs first, has to be delegated. A piece of it need not be.
_delegates_seen_at_work: set[str] = set()


@dataclass(frozen=True)
class DelegateLibrary:
    library: str
    options: dict[str, str]

    @classmethod
    def from_flags(cls, library: str | None, options: Sequence[str]) -> "DelegateLibrary | None":
        if options and not library:
            raise InputError("--delegate-option needs --delegate.")
        for option in options:
            if "=" not in option:
                raise InputError(f"--delegate-option takes KEY=VALUE, not {option!r}.")
        if not library:
            return None
        # The system looks for a bare name only along its library path.
        path = os.path.abspath(library) if os.path.isfile(library) else library
        return cls(path, dict(option.split("=", 1) for option in options))


def lowlite_run(exact: bool) -> Run:
    def run(model: Model, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        # Each of these models is made from the user's files, so its code may be cached on disk.
        content = FileContent(model.to_bytes())
        # No compiled file has this model, whose inner tensors are now outputs.
        return _invoke(lowlite.Interpreter(model_content=content, exact=exact, compiled=""), inputs)

    return run


def litert_process() -> ProcessPoolExecutor:
    """LiteRT gets a process of its own, since delegates and reference kernels can crash."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare_process)


def _prepare_process() -> None:
    os.dup2(2, 1)  # Whatever a delegate prints stays clear of the report.
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for native code.
    # LiteRT's finalizer fails on a delegate that did not load, which would print a traceback.
    sys.unraisablehook = lambda _: None


def litert_run(process: ProcessPoolExecutor, kernels: str, delegate: DelegateLibrary | None) -> Run:
    """`kernels` names an OpResolverType."""
    engine = f"LiteRT with {delegate.library}" if delegate else "LiteRT"

    def run(model: Model, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        call = process.submit(_run_litert, model.to_bytes(), inputs, kernels, delegate)
        try:
            return call.result()
        except BrokenExecutor:
            raise ExecutionError(f"{engine} crashed on this model.") from None
        except InputError:
            raise
        except (ValueError, RuntimeError) as error:
            reason = " ".join(str(error).split())
            raise ExecutionError(f"{engine} cannot run the model: {reason}") from None

    return run


def _run_litert(
    content: bytes, inputs: Sequence[np.ndarray], kernels: str, delegate: DelegateLibrary | None
) -> list[np.ndarray]:
    litert = real_litert()
    interpreter = litert.Interpreter(
        model_content=content,
        experimental_delegates=[_load(litert, delegate)] if delegate else [],
        experimental_op_resolver_type=litert.OpResolverType[kernels],
    )
    outputs = _invoke(interpreter, inputs)
    if delegate and delegate.library not in _delegates_seen_at_work:
        if all(node["op_name"] != "DELEGATE" for node in interpreter._get_ops_details()):
            raise InputError(f"{delegate.library} accepts no node, so there is nothing to compare.")
        _delegates_seen_at_work.add(delegate.library)
    return outputs


def _load(litert: Any, delegate: DelegateLibrary) -> Any:
    try:
        return litert.load_delegate(delegate.library, delegate.options)
    except (OSError, ValueError, AttributeError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"Cannot load {delegate.library} as a delegate: {reason}") from None


def _invoke(interpreter: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    slots = list(zip(interpreter.get_input_details(), inputs, strict=True))
    for slot, array in slots:
        if tuple(slot["shape"]) != array.shape:
            interpreter.resize_tensor_input(slot["index"], array.shape)
    interpreter.allocate_tensors()
    for slot, array in slots:
        interpreter.set_tensor(slot["index"], array)
    interpreter.invoke()
    outputs = interpreter.get_output_details()
    return [np.asarray(interpreter.get_tensor(slot["index"])) for slot in outputs]
