"""Which code runs a graph: code for its input shapes alone, or code with some sizes left open.

The declared shapes and the first two that run get code of their own. After that, the axes that have
varied are open. A size that depends on data is open at once if it has a bound or grows in a loop,
and otherwise once it has had two values. Whatever open code cannot run is traced.

Shapes of the same ranks are a family, which shares open code. An open input size is never 0, and
as 1 it is neither broadcast nor squeezed. Shapes that need that form a family of their own.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from lowlite.errors import ExecutionError, ModelError
from lowlite.jit.cache import digest
from lowlite.jit.library import Library
from lowlite.jit.outline import GraphOutline
from lowlite.jit.segments import Ready, Walk, input_name
from lowlite.jit.sizes import OpenSizes, Pattern, Shape, pattern_of
from lowlite.jit.state import State
from lowlite.system.forks import delaying_forks

if TYPE_CHECKING:
    from lowlite.jit.tracing import Tracer
    from lowlite.model import Tensor

Shapes: TypeAlias = tuple[Shape, ...]

SPECIALIZED = 2  # sets of input shapes


class PreparationError(ModelError, ExecutionError):
    """The operators do not fit these shapes. LiteRT raises a RuntimeError for that."""


def _small_sizes(shapes: Shapes) -> Shapes:
    """With 2 for any size but 0 and 1."""
    return tuple(tuple(min(size, 2) for size in shape) for shape in shapes)


class Variants:
    """Each method gives the first segment of a run, and compiles it if need be."""

    def __init__(self, library: Library, state: State, graph: int, outline: GraphOutline) -> None:
        self._library, self._loader, self._state = library, library.loader, state
        self._graph, self._outline, self._results = graph, outline, outline.results
        self._declared = tuple(outline.ports[number].shape for number in outline.inputs)
        self._has_run_declared = False
        self._is_precompiled = False  # whether the latest code came from a compiled file
        # For each family of shapes: the first that ran, and then each that needed more room.
        self._histories: dict[str, tuple[Shapes, ...]] = {}
        self._set_apart: set[Shapes] = set()  # as `_small_sizes` gives them
        self._traced: set[str] = set()
        self._declined: set[tuple[Pattern, bool]] = set()

    def first(self, shapes: Shapes) -> Ready:
        file = self._loader.precompiled
        found = file and file.program(self._graph, self._outline, shapes, self._state.arrays)
        self._is_precompiled = found is not None
        return self._library.precompiled(*found) if found else self._compiled(shapes)

    def _compiled(self, shapes: Shapes) -> Ready:
        may_open, kind = self._may_open_inputs(shapes), self._kind(shapes)
        if may_open and (ready := self._library.find(self._open_key(shapes))):
            assert ready.segment.sizes
            if (sizes := ready.segment.sizes.match(shapes)) is not None:
                if self._accepts(ready.segment.sizes, sizes, shapes):
                    return ready
                may_open = False
        if ready := self._library.find(key := self._key(shapes)):
            return ready
        if may_open and (ready := self._open_inputs(shapes)):
            return ready
        if self._kind(shapes) != kind:
            return self._compiled(shapes)
        with self._tracer() as tracer:
            instead = cache(partial(self._open, shapes, shapes, {}))
            return tracer.start(key, shapes, self._outputs, instead)

    def traced(self, shapes: Shapes, failed: OpenSizes) -> Ready:
        """With no size open, in place of open code that has failed."""
        self._note_refusal(failed, shapes)
        if ready := self._library.find(key := digest(self._key(shapes), "traced")):
            return ready
        with self._tracer() as tracer:
            return tracer.start(key, shapes, self._outputs)

    def grown(self, sizes: OpenSizes, failure: str, inputs: Sequence[np.ndarray]) -> Ready | None:
        """With more room, if that is what a run lacked."""
        if self._is_precompiled and (file := self._loader.precompiled):
            file.report_failure(failure, failure in sizes.overflows)
        if failure not in sizes.overflows:
            return None
        name, capacity = sizes.overflows[failure]
        shapes = tuple(array.shape for array in inputs)
        return self._open(shapes, sizes.inputs, sizes.largest | {name: capacity + 1}, inputs)

    def walk(self, first: Ready, inputs: Sequence[np.ndarray], may_open: bool) -> Walk | Ready:
        """A run to its end; or open code to run in its place, if its sizes turn out to vary."""
        shapes = tuple(array.shape for array in inputs)
        arrays = {input_name(i): array for i, array in enumerate(inputs)}
        walk = Walk(key := self._key(shapes), arrays | self._state.arrays)
        walk.follow(first)
        while walk.end is None and (ready := self._library.find(walk.key)):
            walk.follow(ready)
        if walk.end is not None:
            return walk
        if (
            may_open
            and self._may_open_inputs(shapes)
            and (ready := self._open_inputs(shapes, inputs))
        ):
            return ready
        if may_open and key in self._traced and (ready := self._open(shapes, shapes, {}, inputs)):
            return ready
        self._traced.add(key)
        with self._tracer() as tracer:
            tracer.resume(walk, shapes, self._outputs)
        return walk

    def note_run(self, shapes: Shapes) -> None:
        """Most models keep their declared shapes, and so never read or write a history."""
        if shapes == self._declared:
            self._has_run_declared = True
        elif not self._is_precompiled and len(self._history(shapes)) < SPECIALIZED:
            self._remember(shapes)

    # Keys

    def _key(self, *parts: object) -> str:
        held = sorted((key, x.dtype.str, x.shape) for key, x in self._state.arrays.items())
        return self._library.key(self._graph, self._results, held, *parts)

    def _kind(self, shapes: Shapes) -> Shapes | Shape:
        """What the shapes of a family have in common."""
        small = _small_sizes(shapes)
        is_apart = small in self._set_apart or any(0 in shape for shape in shapes)
        return small if is_apart else (*map(len, shapes),)

    def _family(self, shapes: Shapes) -> str:
        return self._key("family", self._kind(shapes))

    def _open_key(self, shapes: Shapes) -> str:
        return self._key("open", self._kind(shapes))

    # The shapes that have run

    def _history(self, shapes: Shapes) -> tuple[Shapes, ...]:
        if (family := self._family(shapes)) not in self._histories:
            self._histories[family] = self._loader.cache.read(family) or ()
        history, declared = self._histories[family], self._declared
        is_alike = self._has_run_declared and self._kind(shapes) == self._kind(declared)
        return (*history, declared) if is_alike and declared not in history else history

    def _remember(self, shapes: Shapes) -> None:
        if shapes not in (history := self._history(shapes)):
            self._histories[family := self._family(shapes)] = (*history, shapes)
            self._loader.cache.write(family, self._histories[family])

    def _may_open_inputs(self, shapes: Shapes) -> bool:
        if shapes == self._declared:
            return False
        history = self._history(shapes)
        return len(history) >= SPECIALIZED and shapes not in history[:SPECIALIZED]

    def _accepts(self, code: OpenSizes, sizes: Mapping[str, int], shapes: Shapes) -> bool:
        if not (is_accepted := code.accept(sizes)):
            self._note_refusal(code, shapes)
        return is_accepted

    def _note_refusal(self, code: OpenSizes, shapes: Shapes) -> None:
        """Set the shapes apart if a size of 1 may be why open code cannot run them."""
        if 1 in (code.match(shapes) or {}).values():
            self._set_apart.add(_small_sizes(shapes))

    # Compiling

    def _open_inputs(self, shapes: Shapes, inputs: Sequence[np.ndarray] = ()) -> Ready | None:
        pattern, largest = pattern_of([*self._history(shapes), shapes])
        outgrown = self._library.find(self._open_key(shapes))
        known = outgrown.segment.sizes.largest if outgrown and outgrown.segment.sizes else {}
        if ready := self._open(shapes, pattern, known | largest, inputs):
            self._remember(shapes)
        return ready

    def _open(
        self,
        shapes: Shapes,
        pattern: Pattern,
        largest: Mapping[str, int],
        inputs: Sequence[np.ndarray] = (),
    ) -> Ready | None:
        """A profile counts each kernel's work from its shapes, so those stay fixed for it."""
        if self._loader.timer or (attempt := (pattern, bool(inputs))) in self._declined:
            return None
        with self._tracer() as tracer:
            from lowlite.jit.opening import lower_open

            opened = lower_open(
                tracer.context, self._graph, self._outputs, pattern, largest, inputs
            )
            if opened is None:
                self._declined.add(attempt)
                return None
            sizes = opened.sizes.match(shapes)
            if sizes is None or not self._accepts(opened.sizes, sizes, shapes):
                return None
            key = self._key(shapes) if pattern == shapes else self._open_key(shapes)
            return tracer.record_open(key, *opened)

    @property
    def _outputs(self) -> list[Tensor]:
        tensors = self._loader.source.model.graphs[self._graph].tensors
        return [tensors[number] for number in self._results]

    @contextmanager
    def _tracer(self) -> Iterator[Tracer]:
        source = self._loader.source
        with delaying_forks():
            from lowlite.jit.tracing import Tracer
            from lowlite.lowering import Context, require_supported

            self._loader.cache.page_out()  # the stored weights make room for the compiler
            require_supported(source.model, [self._graph])
            context = Context(source.model, self._loader.exact, self._state.arrays)
            try:
                yield Tracer(self._library, context, self._graph)
            except ModelError as error:
                raise PreparationError(*error.args) from None
