"""Exporting models as a library with TensorFlow Lite's C API: what to compile, and what C sees."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lowlite import ir
from lowlite.api.bounds import bounded_shape, cannot_hold, require_fixed_memory
from lowlite.api.shapes import (
    NamedShape,
    ShapesByInput,
    advice_on_shapes,
    by_input,
    placeholder_notes,
    shape_sets,
)
from lowlite.codegen.llvm.host import host_target
from lowlite.compiler.sizes.padder import Padded, has_open_sizes
from lowlite.errors import Error, InputError, ModelError, UnsupportedError
from lowlite.export.bounds import pad_to_bounds
from lowlite.export.library import LoweredGraph, LoweredModel, tables, translate
from lowlite.export.library.toolchain import Toolchain
from lowlite.jit.source import Source
from lowlite.lowering import Context, Scope, graph_of, require_supported
from lowlite.machines.cpus import device_target
from lowlite.model import Model, Tensor
from lowlite.model.calls import entry_graphs
from lowlite.model.elements import OBJECT_TYPES, PACKED_BITS
from lowlite.model.storage import blank, variable_key


@dataclass(frozen=True)
class _Request:
    shapes: ShapesByInput
    max_shapes: ShapesByInput
    max_size: int | None
    exact: bool
    signature: str | None


def to_library(
    paths: Sequence[Path],
    name: str,
    *,
    cpus: Sequence[str] = (),
    exact: bool = False,
    signature: str | None = None,
    shapes: Sequence[NamedShape] = (),
    max_shapes: Sequence[NamedShape] = (),
    max_size: int | None = None,
) -> tuple[bytes, list[str]]:
    """The library that is to be called `name`, and notes on what it lacks."""
    toolchain = Toolchain(name, [*map(device_target, cpus)] or [host_target()])
    sources = {source.digest: (path, source) for path in paths for source in [Source(path)]}
    models = [source.model for _, source in sources.values()]
    fixed, bounds = by_input(models, shapes), by_input(models, max_shapes)
    request = _Request(fixed, bounds, max_size, exact, signature)
    lowered, notes = [], []
    for path, source in sources.values():
        lowering = _Lowering(source.model, request)
        try:
            lowered.append(lowering.lowered(path.name, tables.fingerprint(bytes(source.content))))
        except Error as error:
            raise type(error)(f"{path}: {error}") from None
        notes += [f"{path}: {note}" for note in lowering.notes]
    return translate(lowered, toolchain, exact), notes


class _Lowering:
    """One model's programs. They share its state, so they must agree on each variable's type."""

    def __init__(self, model: Model, request: _Request) -> None:
        self._model, self._request = model, request
        self._states: dict[str, np.ndarray] = {}
        self._random_states: set[str] = set()
        self.notes: list[str] = []

    def lowered(self, name: str, fingerprint: int) -> LoweredModel:
        model, graphs = self._model, self._graphs()
        numbers = sorted({0, *graphs})

        def described(key: str, graph: int, *sides: Mapping[str, Tensor]) -> tables.Signature:
            number_of = model.graphs[graph].tensors.index
            names = ([tables.Name(x, number_of(side[x])) for x in sorted(side)] for side in sides)
            return tables.Signature(key, numbers.index(graph), *names)

        signatures = [
            described(x.key, x.graph, x.inputs, x.outputs)
            for x in model.signatures
            if x.graph in graphs
        ]
        # For a model with no signature, TFLite makes one up from the tensors' names.
        inputs = {x.name or f"input{i}": x for i, x in enumerate(model.graphs[0].inputs)}
        outputs = {x.name or f"output{i}": x for i, x in enumerate(model.graphs[0].outputs)}
        made_up = described("", 0, inputs, outputs)
        return LoweredModel(
            name=name,
            fingerprint=fingerprint,
            graphs=[graphs.get(n, LoweredGraph(tables.Graph(), (), {}, ())) for n in numbers],
            signatures=signatures,
            main_signature=next((x for x in signatures if x.graph == 0), made_up),
            states=self._states,
            random_states=self._random_states,
        )

    def _graphs(self) -> dict[int, LoweredGraph]:
        """By their numbers. A signature that cannot be compiled is left out, unless none can."""
        model, signature = self._model, self._request.signature
        graphs, errors = {}, {}
        for number in entry_graphs(model) if signature is None else [graph_of(model, signature)]:
            try:
                graphs[number] = self._graph(number)
            except UnsupportedError as error:
                errors[number] = error
        if not graphs:
            raise next(iter(errors.values()))
        for number, reason in errors.items():
            keys = [f"signature {x.key!r}" for x in model.signatures if x.graph == number]
            self.notes.append(f"{[*keys, 'the main graph'][0]} is left out. {reason}")
        return graphs

    def _graph(self, number: int) -> LoweredGraph:
        require_supported(self._model, [number])
        graph = self._model.graphs[number]
        numbers = {x: n for n, x in enumerate(graph.tensors)}
        inputs, variables = dict.fromkeys(graph.inputs), [x for x in graph.tensors if x.is_variable]
        named = [x for s in self._model.signatures if s.graph == number for x in s.outputs.values()]
        ports = dict.fromkeys([*inputs, *graph.outputs, *named, *variables])
        results = [x for x in ports if x not in inputs and not x.is_variable]
        described = [_port(x, numbers[x]) for x in ports]
        programs = [*self._programs(number, results)]
        keys = {x: variable_key(number, numbers[x]) for x in variables}
        for x, key in keys.items():
            self._states.setdefault(key, blank(x, x.shape))
        return LoweredGraph(
            description=tables.Graph(
                ports=described,
                input_ports=len(inputs),
                inputs=[numbers[x] for x in graph.inputs],
                outputs=[numbers[x] for x in graph.outputs],
                variables=[numbers[x] for x in variables],
            ),
            results=[numbers[x] for x in results],
            state_keys={numbers[x]: key for x, key in keys.items()},
            programs=programs,
        )

    def _programs(
        self, number: int, results: Sequence[Tensor]
    ) -> Iterator[tuple[ir.Program, Padded | None]]:
        """For the declared shapes, unless they are placeholders that fail, and those asked for."""
        graph, request = self._model.graphs[number], self._request
        asked: list[tuple[ir.Shape, ...]] = [*shape_sets(graph, request.shapes)]
        for bounds in shape_sets(graph, request.max_shapes):
            asked.append(_bounded_shapes(graph.inputs, bounds, request.max_shapes))
        declared = tuple(x.shape for x in graph.inputs)
        for shapes in dict.fromkeys([declared, *asked]):
            try:
                yield self._program(number, shapes, results)
            except ModelError as error:
                if shapes in asked:
                    text = ", ".join(str(list(shape)) for shape in shapes)
                    raise InputError(f"Cannot compile for inputs of {text}: {error}") from None
                if not asked:
                    raise ModelError(f"{error}{advice_on_shapes(graph)}") from None
        self.notes += placeholder_notes(graph, request.shapes | request.max_shapes)

    def _program(
        self, graph: int, shapes: Sequence[ir.Shape], results: Sequence[Tensor]
    ) -> tuple[ir.Program, Padded | None]:
        context = Context(self._model, self._request.exact, checks_assumptions=True)
        program = Scope(context).program(graph, shapes, results)
        require_fixed_memory(program)
        padded = pad_to_bounds(program, self._request.max_size) if has_open_sizes(program) else None
        self._random_states |= context.arbitrary
        for state in program.states:
            key, first = state.parameter.node["name"], state.initial
            known = self._states.setdefault(key, first)
            if (known.dtype, known.shape) != (first.dtype, first.shape):
                raise cannot_hold(key, "a variable that changes its shape")
        return program, padded


def _bounded_shapes(
    inputs: Sequence[Tensor], bounds: Sequence[Sequence[int]], named: ShapesByInput
) -> tuple[ir.Shape, ...]:
    return tuple(
        bounded_shape(x, inputs.index(x), x.name, sizes) if x in named else x.shape
        for x, sizes in zip(inputs, bounds, strict=True)
    )


def _port(x: Tensor, number: int) -> tables.Port:
    if x.type in (*OBJECT_TYPES, *PACKED_BITS):
        raise UnsupportedError(
            f"Tensor {x.name!r} is {x.type}, which a library cannot take or give."
        )
    steps = x.quantization
    return tables.Port(
        number=number,
        name=x.name,
        type=tables.type_number(x.type),
        element_bytes=x.dtype.itemsize,
        is_variable=x.is_variable,
        signature=tables.counted(x.shape_signature or ()),
        scale_bits=tables.counted(steps.scale.astype("f4").view("i4").tolist() if steps else ()),
        zero_points=tables.counted(steps.zero_point.astype("i4").tolist() if steps else ()),
        quantized_axis=steps.axis if steps else 0,
    )
