"""A loaded model: the state that its graphs share, and a runner for each graph that is called."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np

from lowlite.errors import ExecutionError, InputError, ModelError, UnsupportedError
from lowlite.jit.library import Library
from lowlite.jit.loader import Loader
from lowlite.jit.segments import Ready, Segment, Walk, input_name
from lowlite.jit.state import State
from lowlite.model import Tensor
from lowlite.model.calls import entry_graphs
from lowlite.model.format.mending import separate_results
from lowlite.model.storage import blank, storage_dtype, variable_key
from lowlite.runtime.instance import Instance
from lowlite.runtime.memory import reporting_shortage
from lowlite.system.forks import delaying_forks

if TYPE_CHECKING:
    from lowlite.jit.tracing import Tracer

Shape = tuple[int, ...]

MANY_OPERATORS = 24  # enough to repay starting other processes


class PreparationError(ModelError, ExecutionError):
    """The operators do not fit these shapes. LiteRT raises a RuntimeError for that."""


class Session:
    def __init__(self, loader: Loader, keep_all: bool = False) -> None:
        self.loader, self.source, self.keep_all = loader, loader.source, bool(keep_all)
        self.model, self.state = self.source.model, State(loader.guard)
        separate_results(self.model)
        self._runners: dict[int, Runner] = {}
        self._require_an_entry()

    def _require_an_entry(self) -> None:
        """Refuse a model of which nothing can run. A warm start finds the verdict in the cache."""
        if self.loader.cache.read(key := self.loader.key("has an entry")):
            return self.source.release_weights()
        with delaying_forks():
            if sum(len(graph.operators) for graph in self.model.graphs) >= MANY_OPERATORS:
                from lowlite.codegen.workers import start_workers

                start_workers(["lowlite.codegen.rendering"])  # which import while this lowers
            from lowlite.lowering import require_supported

            for graph in entry_graphs(self.model):
                with suppress(UnsupportedError):
                    require_supported(self.model, [graph])
                    return self.loader.cache.write(key, True)
            require_supported(self.model, entry_graphs(self.model))

    def runner(self, graph: int) -> Runner:
        if graph not in self._runners:
            self._runners[graph] = Runner(self, graph)
        return self._runners[graph]

    def assign(self, values: Mapping[str, np.ndarray]) -> None:
        """Set some of the state. If any has to move, every runner must bind it again."""
        if not self.state.assign(values):
            for runner in self._runners.values():
                runner.enter = None


class Runner:
    """One graph, with its current input shapes and the arrays of its last run."""

    def __init__(self, session: Session, number: int) -> None:
        # Weak, so that a dropped interpreter frees its memory without waiting for the collector.
        self._session: Session = weakref.proxy(session)
        self._number, self.graph = number, session.model.graphs[number]
        self._library = Library(session.loader)
        self.is_allocated = False
        # While the program is whole and bound to the state, this is all there is to a run.
        self.enter: Callable[[], int] | None = None
        self._whole: tuple[Ready, Instance] | None = None
        self._resized: dict[Tensor, Shape] = {}
        self._derived: dict[int, Shape] = {}
        self._arrays: dict[Tensor, np.ndarray] = {}
        self._variables = {
            tensor: variable_key(number, index)
            for index, tensor in enumerate(self.graph.tensors)
            if tensor.is_variable
        }
        wanted = [*self.graph.outputs]
        for signature in session.model.signatures:
            wanted += signature.outputs.values() if signature.graph == number else ()
        written = [tensor for operator in self.graph.operators for tensor in operator.outputs]
        computed = set(written) - {*self._variables, *self.graph.inputs}
        wanted += written if session.keep_all else ()
        self._outputs = [tensor for tensor in dict.fromkeys(wanted) if tensor in computed]

    # Tensors

    def shape(self, index: int) -> Shape:
        tensor = self.graph.tensors[index]
        return self._resized.get(tensor, self._derived.get(index, tensor.shape))

    def is_settable(self, tensor: Tensor) -> bool:
        return tensor.is_variable or tensor in self.graph.inputs

    def resize(self, tensor: Tensor, shape: Shape) -> None:
        if shape != self._resized.get(tensor, tensor.shape):
            self._resized[tensor] = shape
            self.is_allocated, self.enter = False, None

    def restore_weights(self) -> None:
        self._session.source.restore_weights()

    def array(self, tensor: Tensor) -> np.ndarray:
        """The tensor's own memory."""
        if tensor.is_constant and tensor not in self.graph.inputs:
            self.restore_weights()
            return np.asarray(tensor.data, storage_dtype(tensor))
        if not self.is_allocated:
            raise InputError(
                f"Tensor {tensor.name!r} has no memory. Call allocate_tensors() first."
            )
        if tensor.is_variable:
            return self._session.state.arrays[self._variables[tensor]]
        if tensor not in self._arrays:
            if not any(tensor in operator.outputs for operator in self.graph.operators):
                raise ModelError(f"Nothing writes tensor {tensor.name!r}, so it has no value.")
            raise InputError(
                f"Tensor {tensor.name!r} is not kept: generated code fuses it away or reuses its "
                "memory. Create the interpreter with experimental_preserve_all_tensors=True."
            )
        return self._arrays[tensor]

    def reset_variables(self) -> None:
        """Variable tensors only. LiteRT never resets resource variables."""
        variables = self._variables.items()
        self._session.assign({key: blank(x, self._resized.get(x, x.shape)) for x, key in variables})

    # Running

    def allocate(self) -> None:
        """Compile as much as the shapes decide. Unless one has changed, there is nothing to do."""
        if not self.is_allocated:
            with reporting_shortage():
                self.reset_variables()
                self._whole, self._arrays, self.enter = None, {}, None
                try:
                    self._adopt(self._first_segment(self._key()))
                except ExecutionError:
                    if not self._may_be_resized():
                        raise
                    self._adopt(Ready(Segment((), {}, {}), []))  # a run will raise the error
            self.is_allocated = True

    def _may_be_resized(self) -> bool:
        """Whether a shape may be a placeholder. LiteRT allocates on those, and fails only a run.

        It does so even for shapes that were set, from the first that it has to compute onwards.
        """
        is_open = (
            -1 in (x.shape_signature or ()) for x in self.graph.inputs if x not in self._resized
        )
        return any(is_open) or any(operator.op == "SHAPE" for operator in self.graph.operators)

    def run(self) -> None:
        if not self.is_allocated:
            raise ExecutionError("The model is not ready to run. Call allocate_tensors() first.")
        if self.enter is None:
            with reporting_shortage():
                if not self._bind():
                    self._adopt(first := self._first_segment(key := self._key()))
                    if not self._bind():
                        return self._walk(key, first)
        assert self.enter
        if status := self.enter():
            raise self.failure(status)

    def call(self, inputs: Mapping[Tensor, np.ndarray]) -> None:
        """Run on these arrays, whatever their shapes."""
        for tensor, array in inputs.items():
            if self.is_settable(tensor):
                self.resize(tensor, array.shape)
        self.allocate()
        for tensor, array in inputs.items():
            self.array(tensor)[...] = array
        self.run()

    def failure(self, status: int) -> ExecutionError:
        assert self._whole
        return self._whole[1].failure(status)

    def _input_shapes(self) -> list[Shape]:
        return [self._resized.get(tensor, tensor.shape) for tensor in self.graph.inputs]

    def _key(self) -> str:
        session = self._session
        held = sorted(
            (key, array.dtype.str, array.shape) for key, array in session.state.arrays.items()
        )
        return self._library.key(session.keep_all, self._number, self._input_shapes(), held)

    def _first_segment(self, key: str) -> Ready:
        if ready := self._library.find(key):
            return ready
        with self._tracing() as tracer:
            return tracer.start(key, self._input_shapes(), self._outputs)

    @contextmanager
    def _tracing(self) -> Iterator[Tracer]:
        session = self._session
        session.source.restore_weights()
        with delaying_forks():
            from lowlite.jit.tracing import Tracer
            from lowlite.lowering import Context, require_supported

            require_supported(session.model, [self._number])
            context = Context(session.model, session.loader.exact, session.state.arrays)
            try:
                yield Tracer(self._library, context, self._number)
            except ModelError as error:
                raise PreparationError(*error.args) from None

    def _adopt(self, first: Ready) -> None:
        """Give the inputs and outputs memory that suits the segment. Inputs keep their values."""
        if self._arrays and not self._whole and not first.segment.is_whole:
            return
        self._derived, self._whole = first.segment.shapes, None
        tensors = [*self.graph.inputs, *self._outputs]
        if first.segment.is_whole:
            [instance] = first.actions
            assert isinstance(instance, Instance)
            self._whole, arrays = (first, instance), [*instance.inputs, *instance.outputs]
        else:
            shapes = {x: self.shape(index) for index, x in enumerate(self.graph.tensors)}
            arrays = [blank(tensor, shapes[tensor]) for tensor in tensors]
        for tensor, array in zip(self.graph.inputs, arrays, strict=False):
            if tensor in self._arrays:
                array[...] = self._arrays[tensor]
        self._arrays = dict(zip(tensors, arrays, strict=True))

    def _bind(self) -> bool:
        """Bind the state to the whole program, if there is one and the state fits it."""
        if self._whole is None:
            return False
        (segment, _), instance = self._whole
        arrays = self._session.state.arrays_for(segment, instance.code.artifact.states)
        if arrays is not None:
            instance.bind_states(arrays)
            self.enter = instance.enter
        return arrays is not None

    def _walk(self, key: str, first: Ready) -> None:
        session = self._session
        inputs = {input_name(i): self._arrays[x] for i, x in enumerate(self.graph.inputs)}
        walk = Walk(key, inputs | session.state.arrays)
        walk.follow(first)
        while walk.end is None and (ready := self._library.find(walk.key)):
            walk.follow(ready)
        if walk.end is None:
            with self._tracing() as tracer:
                tracer.resume(walk, self._input_shapes(), self._outputs)
        assert walk.end
        # Copies, since a result may be a view of an input, of state or of the cache.
        for tensor, name in zip(self._outputs, walk.end.outputs, strict=True):
            self._arrays[tensor] = walk.arrays[name].copy()
        session.assign({key: walk.arrays[x].copy() for key, x in walk.end.updates.items()})
        self._derived = walk.end.shapes
