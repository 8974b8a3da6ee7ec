"""A loaded model: the state that its graphs share, and a runner for each graph that is called."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

import numpy as np

from lowlite.errors import ExecutionError, InputError, ModelError, UnsupportedError
from lowlite.jit.loader import Loader
from lowlite.jit.segments import Ready, Segment, Walk
from lowlite.jit.sizes import Shape, leading
from lowlite.jit.state import State
from lowlite.jit.variants import Shapes, Variants
from lowlite.model import Tensor
from lowlite.model.calls import entry_graphs
from lowlite.model.format.mending import separate_results
from lowlite.model.storage import blank, storage_dtype, variable_key
from lowlite.runtime.instance import Instance
from lowlite.runtime.memory import reporting_shortage
from lowlite.system.forks import delaying_forks

MANY_OPERATORS = 24  # enough to repay starting other processes
_NO_CODE = Ready(Segment((), {}, {}), [])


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
        self.is_allocated = self._has_run = False  # with the current shapes
        # While the program is whole and bound to the state, this is all there is to a run.
        self.enter: Callable[[], int] | None = None
        self._first = _NO_CODE
        self._sizes: dict[str, int] = {}  # of open code, as far as they are known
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
        indices = {tensor: index for index, tensor in enumerate(self.graph.tensors)}
        self._outputs = {tensor: indices[tensor] for tensor in wanted if tensor in computed}
        self._variants = Variants(session.loader, session.state, number, self._outputs)

    # Tensors

    def shape(self, index: int) -> Shape:
        tensor, sizes = self.graph.tensors[index], self._first.segment.sizes
        derived = sizes.shape(index, self._sizes) if sizes else None
        return self._resized.get(tensor, derived or self._derived.get(index, tensor.shape))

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
                self._first, self._arrays, self.enter = _NO_CODE, {}, None
                try:
                    self._adopt(self._variants.first(self._input_shapes()))
                except ExecutionError:
                    if not self._may_be_resized():
                        raise
                    self._adopt(_NO_CODE)  # a run will raise the error
            self.is_allocated, self._has_run = True, False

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
                self._find_and_run()
            if not self._has_run:
                self._variants.note_run(self._input_shapes())
                self._has_run = True
        elif status := self.enter():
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
        assert self._first.instance
        return self._first.instance.failure(status)

    def _input_shapes(self) -> Shapes:
        return tuple(self._resized.get(tensor, tensor.shape) for tensor in self.graph.inputs)

    def _inputs(self) -> list[np.ndarray]:
        return [self._arrays[tensor] for tensor in self.graph.inputs]

    def _find_and_run(self) -> None:
        """A run that fails changes nothing, so other code can try again where open code fails."""
        if not (instance := self._bind()):
            self._adopt(self._variants.first(self._input_shapes()))
        may_open = True
        while True:
            if not (instance := instance or self._bind()):
                outcome = self._variants.walk(self._first, self._inputs(), may_open)
                if isinstance(outcome, Walk):
                    return self._take_results(outcome)
            elif not (status := instance.enter()):
                return self._take_sizes(instance)
            elif not (sizes := self._first.segment.sizes):
                raise instance.failure(status)
            elif grown := self._variants.grown(
                sizes, str(instance.failure(status)), self._inputs()
            ):
                outcome = grown
            else:
                outcome, may_open = self._variants.traced(self._input_shapes()), False
            self._adopt(outcome)
            instance = None

    def _adopt(self, first: Ready) -> None:
        """Give the inputs and outputs memory that suits the segment. Inputs keep their values."""
        previous, self._first, self.enter = self._first.segment, first, None
        if self._arrays and not previous.is_whole and not first.segment.is_whole:
            return
        self._derived = first.segment.shapes
        inputs, shapes = self.graph.inputs, self._input_shapes()
        if not (instance := first.instance):
            arrays = [*map(blank, inputs, shapes)]
            arrays += [blank(tensor, self.shape(index)) for tensor, index in self._outputs.items()]
        elif sizes := first.segment.sizes:
            self._sizes = sizes.match(shapes) or {}
            instance.inputs[-1][...] = [self._sizes[name] for name in sizes.capacities]
            arrays = [*map(leading, instance.inputs, shapes), *self._open_outputs(instance)]
        else:
            arrays = [*instance.inputs, *instance.outputs]
        for tensor, array in zip(inputs, arrays, strict=False):
            if tensor in self._arrays:
                array[...] = self._arrays[tensor]
        self._arrays = dict(zip([*inputs, *self._outputs], arrays, strict=True))

    def _open_outputs(self, instance: Instance) -> Iterator[np.ndarray]:
        """Until a run reveals its sizes, an output has its declared shape."""
        sizes = self._first.segment.sizes
        assert sizes
        for (tensor, index), array in zip(self._outputs.items(), instance.outputs, strict=False):
            if index not in sizes.tensors:
                yield array
            elif shape := sizes.shape(index, self._sizes):
                yield leading(array, shape)
            else:
                yield blank(tensor, tensor.shape)

    def _bind(self) -> Instance | None:
        """Bind the state to the whole program, if there is one and the state fits it."""
        if not (instance := self._first.instance):
            return None
        segment = self._first.segment
        arrays = self._session.state.arrays_for(segment, instance.code.artifact.states)
        if arrays is None:
            return None
        instance.bind_states(arrays)
        self.enter = None if segment.sizes else instance.enter
        return instance

    def _take_sizes(self, instance: Instance) -> None:
        sizes = self._first.segment.sizes
        if sizes and sizes.revealed:
            self._sizes.update(zip(sizes.revealed, instance.outputs[-1].tolist(), strict=False))
            self._arrays.update(zip(self._outputs, self._open_outputs(instance), strict=True))

    def _take_results(self, walk: Walk) -> None:
        assert walk.end
        # Copies, since a result may be a view of an input, of state or of the cache.
        for tensor, name in zip(self._outputs, walk.end.outputs, strict=True):
            self._arrays[tensor] = walk.arrays[name].copy()
        self._session.assign({key: walk.arrays[x].copy() for key, x in walk.end.updates.items()})
        self._derived = walk.end.shapes
