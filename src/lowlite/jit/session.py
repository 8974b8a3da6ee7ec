"""A loaded model: the state that its graphs share, and a runner for each graph that is called."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lowlite.errors import ExecutionError, InputError, ModelError, UnsupportedError
from lowlite.jit.library import Library
from lowlite.jit.loader import Loader
from lowlite.jit.outline import GraphOutline, Outline, Port
from lowlite.jit.segments import Ready, Segment, Walk
from lowlite.jit.sizes import Shape, leading
from lowlite.jit.state import State
from lowlite.jit.variants import Shapes, Variants
from lowlite.runtime.instance import Instance
from lowlite.runtime.memory import reporting_shortage
from lowlite.system.forks import delaying_forks

if TYPE_CHECKING:
    from lowlite.model import Graph

MANY_OPERATORS = 24  # enough to repay starting other processes
_NO_CODE = Ready(Segment((), {}, {}), [])


class Session:
    def __init__(self, loader: Loader, keep_all: bool = False) -> None:
        self.loader, self.source, self._keep_all = loader, loader.source, bool(keep_all)
        self.state = State(loader.guard)
        self._runners: dict[int, Runner] = {}
        file = loader.precompiled
        self.outline: Outline = (file and file.outline(self._keep_all)) or self._cached_outline()

    def _cached_outline(self) -> Outline:
        key = self.loader.key("outline", self._keep_all)
        if (outline := self.loader.cache.read(key)) is None:
            with delaying_forks():
                self.loader.cache.write(key, outline := self._first_look())
        return outline

    def _first_look(self) -> Outline:
        """Refuses a model of which nothing can run."""
        model = self.source.model
        if sum(len(graph.operators) for graph in model.graphs) >= MANY_OPERATORS:
            from lowlite.codegen.workers import start_workers

            start_workers(["lowlite.codegen.rendering"])  # which import while this lowers
        from lowlite.jit.describing import outline_of
        from lowlite.lowering import require_supported
        from lowlite.model.calls import entry_graphs

        for graph in entry_graphs(model):
            with suppress(UnsupportedError):
                require_supported(model, [graph])
                break
        else:
            require_supported(model, entry_graphs(model))
        return outline_of(model, self._keep_all)

    def runner(self, graph: int) -> Runner:
        if graph not in self._runners:
            if (outline := self.outline.entries.get(graph)) is None:
                from lowlite.jit.describing import graph_outline

                outline = graph_outline(self.source.model, graph, self._keep_all)
            self._runners[graph] = Runner(self, graph, outline)
        return self._runners[graph]

    def assign(self, values: Mapping[str, np.ndarray]) -> None:
        """Set some of the state. If any has to move, every runner must bind it again."""
        if not self.state.assign(values):
            for runner in self._runners.values():
                runner.enter = None


class Start(NamedTuple):
    """Copies of all that a run depends on."""

    inputs: list[np.ndarray]
    state: dict[str, np.ndarray]


class Runner:
    """One graph, with its current input shapes and the arrays of its last run."""

    def __init__(self, session: Session, number: int, outline: GraphOutline) -> None:
        # Weak, so that a dropped interpreter frees its memory without waiting for the collector.
        self._session: Session = weakref.proxy(session)
        self._number, self.outline = number, outline
        self.inputs = [outline.ports[index] for index in outline.inputs]
        self._results = [outline.ports[index] for index in outline.results]
        self.is_allocated = False
        # While the program is whole and bound to the state, this is all there is to a run.
        self.enter: Callable[[], int] | None = None
        self._first = _NO_CODE
        self._sizes: dict[str, int] = {}  # of open code, as far as they are known
        # By the tensor's number.
        self._resized: dict[int, Shape] = {}
        self._derived: dict[int, Shape] = {}
        self._arrays: dict[int, np.ndarray] = {}
        self._library = Library(session.loader, session.outline.may_never_end)
        self._variants = Variants(self._library, session.state, number, outline)
        # For repeating the last run, to give an intermediate tensor that it did not keep.
        self.has_inputs_of_last_run = False
        self._start: Start | None = None
        self._repeated: dict[int, np.ndarray] = {}
        self._missed: dict[int, Port] = {}

    # Tensors

    @property
    def graph(self) -> Graph:
        """This takes parsing the model, so it is only for what the outline lacks."""
        return self._session.source.model.graphs[self._number]

    def port(self, number: int) -> Port:
        if port := self.outline.ports.get(number):
            return port
        from lowlite.jit.describing import port_of

        return port_of(self._session.source.model, self._number, int(number))

    def shape(self, port: Port) -> Shape:
        index, sizes = port.number, self._first.segment.sizes
        derived = sizes.shape(index, self._sizes) if sizes else None
        return self._resized.get(index, derived or self._derived.get(index, port.shape))

    def _given_shape(self, port: Port) -> Shape:
        return self._resized.get(port.number, port.shape)

    def resize(self, port: Port, shape: Shape) -> None:
        if shape != self._given_shape(port):
            self._resized[port.number] = shape
            self.is_allocated, self.enter = False, None

    def array(self, port: Port) -> np.ndarray:
        """The tensor's own memory."""
        if port.is_constant:
            return np.asarray(self.graph.tensors[port.number].data, port.dtype)
        if not self.is_allocated:
            raise InputError(f"Tensor {port.name!r} has no memory. Call allocate_tensors() first.")
        if port.state_key:
            return self._session.state.arrays[port.state_key]
        if port.number in self._arrays:
            return self._arrays[port.number]
        tensor = self.graph.tensors[port.number]
        if not any(tensor in operator.outputs for operator in self.graph.operators):
            raise ModelError(f"Nothing writes tensor {port.name!r}, so it has no value.")
        return self._intermediate(port)

    def reset_variables(self) -> None:
        """Variable tensors only. LiteRT never resets resource variables."""
        variables = map(self.port, self.outline.variables)
        self._session.assign({x.state_key: x.blank(self._given_shape(x)) for x in variables})

    # Running

    def allocate(self) -> None:
        """Compile as much as the shapes decide. Unless one has changed, there is nothing to do."""
        if not self.is_allocated:
            self._forget_run()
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
        unset = (x for x in self.inputs if x.number not in self._resized)
        return any(-1 in (x.shape_signature or ()) for x in unset) or self.outline.computes_shapes

    def run(self, saves_start: bool = False) -> None:
        """With `saves_start`, the run can be repeated whatever changes afterwards."""
        if not self.is_allocated:
            raise ExecutionError("The model is not ready to run. Call allocate_tensors() first.")
        self._forget_run()
        self.has_inputs_of_last_run = True
        if saves_start:
            self._start = self._copy_start()
        if self.enter is None:
            with reporting_shortage():
                self._find_and_run()
            if not self._has_run:
                self._variants.note_run(self._input_shapes())
                self._has_run = True
        elif status := self.enter():
            raise self.failure(status)

    def call(self, inputs: Sequence[tuple[Port, np.ndarray]]) -> None:
        """Run on these arrays, whatever their shapes."""
        for port, array in inputs:
            if port.is_settable:
                self.resize(port, array.shape)
        self.allocate()
        for port, array in inputs:
            self.array(port)[...] = array
        self.run()

    def failure(self, status: int) -> ExecutionError:
        assert self._first.instance
        return self._first.instance.failure(status)

    def _input_shapes(self) -> Shapes:
        return (*map(self._given_shape, self.inputs),)

    def _inputs(self) -> list[np.ndarray]:
        return [self._arrays[number] for number in self.outline.inputs]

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
                outcome, may_open = self._variants.traced(self._input_shapes(), sizes), False
            self._adopt(outcome)
            instance = None

    def _adopt(self, first: Ready) -> None:
        """Give the inputs and outputs memory that suits the segment. Inputs keep their values."""
        previous, self._first, self.enter = self._first.segment, first, None
        if self._arrays and not previous.is_whole and not first.segment.is_whole:
            return
        self._derived = first.segment.shapes
        inputs, shapes = self.outline.inputs, self._input_shapes()
        if not (instance := first.instance):
            arrays = [*map(Port.blank, self.inputs, shapes)]
            arrays += [port.blank(self.shape(port)) for port in self._results]
        elif sizes := first.segment.sizes:
            self._sizes = sizes.match(shapes) or {}
            instance.inputs[-1][...] = [self._sizes[name] for name in sizes.capacities]
            arrays = [*map(leading, instance.inputs, shapes), *self._open_outputs(instance)]
        else:
            arrays = [*instance.inputs, *instance.outputs]
        for number, array in zip(inputs, arrays, strict=False):
            if number in self._arrays:
                array[...] = self._arrays[number]
        self._arrays = dict(zip([*inputs, *self.outline.results], arrays, strict=True))

    def _open_outputs(self, instance: Instance) -> Iterator[np.ndarray]:
        """Until a run reveals its sizes, an output has its declared shape."""
        sizes = self._first.segment.sizes
        assert sizes
        for port, array in zip(self._results, instance.outputs, strict=False):
            if port.number not in sizes.tensors:
                yield array
            elif shape := sizes.shape(port.number, self._sizes):
                yield leading(array, shape)
            else:
                yield port.blank(port.shape)

    def _bind(self) -> Instance | None:
        """Bind the state to the whole program, if there is one and the state fits it."""
        if not (instance := self._first.instance):
            return None
        segment = self._first.segment
        arrays = self._session.state.arrays_for(segment, instance.code.artifact.states)
        if arrays is None:
            return None
        self._save_seeds(segment, self._session.state.arrays)
        instance.bind_states(arrays)
        self.enter = None if segment.sizes else instance.enter
        return instance

    def _take_sizes(self, instance: Instance) -> None:
        sizes = self._first.segment.sizes
        if sizes and sizes.revealed:
            self._sizes.update(zip(sizes.revealed, instance.outputs[-1].tolist(), strict=False))
            self._arrays.update(
                zip(self.outline.results, self._open_outputs(instance), strict=True)
            )

    def _take_results(self, walk: Walk) -> None:
        assert walk.end
        self._save_seeds(walk.end, walk.arrays)
        # Copies, since a result may be a view of an input, of state or of the cache.
        for number, name in zip(self.outline.results, walk.end.outputs, strict=True):
            self._arrays[number] = walk.arrays[name].copy()
        self._session.assign({key: walk.arrays[x].copy() for key, x in walk.end.updates.items()})
        self._derived = walk.end.shapes

    # Intermediate tensors

    def _intermediate(self, port: Port) -> np.ndarray:
        """Code fuses such a tensor away or reuses its memory, so other code repeats the run."""
        if not self._start:
            if not self.has_inputs_of_last_run or self._session.state.arrays:
                raise InputError(
                    f"Tensor {port.name!r} is not kept, and there is no run to repeat with the "
                    "same inputs and variables. Call invoke() first, and create the interpreter "
                    "with experimental_preserve_all_tensors=True."
                )
            self._start = self._copy_start()
        if port.number not in self._repeated:
            # A caller who wants a second tensor may want every one, and each would be a compile.
            wanted = self._all_intermediates() if self._missed else [port]
            self._repeated |= self._repeat(self._start, wanted)
        self._missed[port.number], self.enter = port, None
        return self._repeated[port.number]

    def _all_intermediates(self) -> list[Port]:
        from lowlite.jit.describing import graph_outline

        whole = graph_outline(self._session.source.model, self._number, keep_all=True)
        return [whole.ports[number] for number in whole.results if number not in self._arrays]

    def _repeat(self, start: Start, ports: Sequence[Port]) -> dict[int, np.ndarray]:
        """In a session of its own, so that nothing changes in this one."""
        session = Session(self._session.loader)
        double = Runner(session, self._number, self.outline.keeping(ports))
        double._resized = dict(self._resized)
        session.assign(start.state)
        double.allocate()
        session.assign(start.state)  # of which allocating has cleared the variable tensors
        for own, array in zip(double._inputs(), start.inputs, strict=True):
            own[...] = array
        double.run()
        return {port.number: double.array(port) for port in ports}

    def _copy_start(self) -> Start:
        state = {key: array.copy() for key, array in self._session.state.arrays.items()}
        return Start([array.copy() for array in self._inputs()], state)

    def _save_seeds(self, segment: Segment, arrays: Mapping[str, np.ndarray]) -> None:
        """An unseeded random operator draws its state only once its first run has begun."""
        if self._start:
            for key in segment.arbitrary:
                self._start.state.setdefault(key, arrays[key].copy())

    def _forget_run(self) -> None:
        """What the caller missed after it, the next runs keep."""
        self.has_inputs_of_last_run, self._start = False, None
        if self._missed:
            self.outline = self.outline.keeping([*self._missed.values()])
            self._results += self._missed.values()
            self._variants = Variants(
                self._library, self._session.state, self._number, self.outline
            )
            self._first, self._repeated, self._missed = _NO_CODE, {}, {}
