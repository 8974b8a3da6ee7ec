"""Programs as a shared library with TensorFlow Lite's C API.

The code is what the interpreter would run: images, which are called with a table of addresses. The
C in `c/` fills that table in, from the tables that this package writes.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lowlite import ir
from lowlite.codegen.build import Options, build, build_team
from lowlite.codegen.entry import USUAL_THREADS
from lowlite.compiler.sizes.padder import Padded
from lowlite.errors import Error
from lowlite.export.bounds import axes_of
from lowlite.export.library import tables
from lowlite.export.library.tables import Axis, Binding, Shape
from lowlite.export.library.toolchain import IMAGE_ALIGNMENT, Toolchain
from lowlite.machines.baselines import needed_features
from lowlite.machines.cpus import Cpu
from lowlite.runtime.artifact import Artifact
from lowlite.runtime.pool import ALIGNMENT, Pool
from lowlite.runtime.weights import Packer, Place


@dataclass(frozen=True)
class LoweredGraph:
    """Its `description` lacks only the offsets and the variants."""

    description: tables.Graph
    results: Sequence[int]  # the tensors that each program gives
    state_keys: Mapping[int, str]  # of the variable tensors
    programs: Sequence[tuple[ir.Program, Padded | None]]


@dataclass(frozen=True)
class LoweredModel:
    name: str
    fingerprint: int
    graphs: Sequence[LoweredGraph]
    signatures: Sequence[tables.Signature]
    main_signature: tables.Signature
    states: Mapping[str, np.ndarray]  # first values
    random_states: Collection[str]


def translate(models: Sequence[LoweredModel], toolchain: Toolchain, exact: bool) -> bytes:
    contents, builds = _Contents(Options(USUAL_THREADS, flushes=not exact)), []
    for cpu in toolchain.cpus:
        share, serve = map(contents.add_code, build_team(cpu))
        compiled = [_Compilation(model, cpu, contents).table() for model in models]
        builds.append(tables.Build(sorted(needed_features(cpu)), share, serve, compiled))
    return toolchain.build(tables.header(builds), contents.code, contents.data)


class _Contents:
    """The library's code and data. Equal weights are stored once, whichever programs read them."""

    def __init__(self, options: Options) -> None:
        self.code, self.data, self._options = bytearray(), bytearray(), options
        self._kernels: dict[Cpu, dict[str, bytes]] = defaultdict(dict)
        self._places: dict[str, Place] = {}
        self._packs: dict[str, int] = {}

    def add_code(self, image: bytes) -> int:
        return _append(self.code, image, IMAGE_ALIGNMENT)

    def add_data(self, array: np.ndarray) -> int:
        return _append(self.data, array.tobytes(), ALIGNMENT)

    def compile(self, program: ir.Program, cpu: Cpu) -> tuple[Artifact, list[int]]:
        """The code, and the offset of each of its packs of weights."""
        packer = Packer(self._places)
        artifact = build(program, cpu, packer, self._options, self._kernels[cpu])
        self._packs[packer.key] = self.add_data(packer.content.gathered())
        self._places |= packer.places
        return artifact, [self._packs[key] for key in artifact.packs]


def _append(memory: bytearray, content: bytes, alignment: int) -> int:
    memory += bytes(-len(memory) % alignment)
    memory += content
    return len(memory) - len(content)


class _Compilation:
    """Compiles one model for one CPU, and lays out the arena of its interpreters."""

    def __init__(self, model: LoweredModel, cpu: Cpu, contents: _Contents) -> None:
        self._model, self._cpu, self._contents, self._arena = model, cpu, contents, Pool()
        self._states = {key: self._arena.reserve(x.nbytes) for key, x in model.states.items()}
        self._artifacts: list[Artifact] = []

    def table(self) -> tables.Model:
        model = self._model
        try:
            graphs = [*map(self._graph, model.graphs)]
        except Error as error:
            raise type(error)(f"{model.name}: {error}") from None
        scratch = self._arena.reserve(max(x.scratch_bytes for x in self._artifacts))
        return tables.Model(
            name=model.name,
            fingerprint=model.fingerprint,
            arena_bytes=self._arena.size,
            thread_bytes=max(x.thread_bytes for x in self._artifacts),
            scratch=scratch,
            uses_team=any(x.uses_team for x in self._artifacts),
            states=[*map(self._state, model.states)],
            graphs=graphs,
            signatures=model.signatures,
            main_signature=model.main_signature,
        )

    def _state(self, key: str) -> tables.State:
        first = self._model.states[key]
        is_zero = not np.frombuffer(first.tobytes(), np.uint8).any()
        initial = 0 if is_zero else self._contents.add_data(first)
        is_random = key in self._model.random_states
        return tables.State(self._states[key], first.nbytes, initial, is_zero, is_random)

    def _graph(self, graph: LoweredGraph) -> tables.Graph:
        """Its variants share each port's memory, which has room for the largest."""
        shapes = [self._shapes(graph, *each) for each in graph.programs]
        ports, offsets = graph.description.ports, {}
        for position, port in enumerate(ports):
            most = max(math.prod(axis.most for axis in x[position].axes) for x in shapes)
            offsets[port.number] = (
                self._states[graph.state_keys[port.number]]
                if port.is_variable
                else self._arena.reserve(most * port.element_bytes)
            )
        inputs, results = (
            [offsets[n] for n in x] for x in (graph.description.inputs, graph.results)
        )
        return graph.description._replace(
            ports=[port._replace(offset=offsets[port.number]) for port in ports],
            variants=[
                self._variant(program, padded, inputs, results, each)
                for (program, padded), each in zip(graph.programs, shapes, strict=True)
            ],
        )

    def _shapes(
        self, graph: LoweredGraph, program: ir.Program, padded: Padded | None
    ) -> list[Shape]:
        """Of each port."""
        given = [ir.symbol(name) for name in padded.given] if padded else []
        axes = {}
        for numbers, values, places in (
            (graph.description.inputs, program.inputs, given),
            (graph.results, program.outputs, padded.reported if padded else []),
        ):
            for number, x in zip(numbers, values, strict=True):
                sizes = axes_of(padded, places, x) if padded else [(n, None) for n in x.shape]
                axes[number] = [Axis(most, -1 if at is None else at) for most, at in sizes]
        for number, key in graph.state_keys.items():
            axes[number] = [*map(Axis, self._model.states[key].shape)]
        return [Shape(axes[port.number]) for port in graph.description.ports]

    def _variant(
        self,
        program: ir.Program,
        padded: Padded | None,
        inputs: list[int],
        results: list[int],
        shapes: Sequence[Shape],
    ) -> tables.Variant:
        artifact, packs = self._contents.compile(padded.program if padded else program, self._cpu)
        self._artifacts.append(artifact)
        given = reported = 0
        if padded:  # The last input and the last output hold the sizes that vary.
            vectors = artifact.inputs[-1], artifact.outputs[-1]
            given, reported = (self._arena.reserve(4 * x.shape[0]) for x in vectors)
            inputs, results = [*inputs, given], [*results, reported]
        states = [self._states[state.parameter.node["name"]] for state in program.states]
        bindings = [Binding(False, offset) for offset in (*inputs, *results, *states)]
        return tables.Variant(
            code=self._contents.add_code(artifact.image),
            bindings=bindings + [Binding(True, offset) for offset in packs],
            shapes=shapes,
            failures=artifact.failures,
            given=given,
            reported=reported,
            predict=tables.Prediction(padded.given, padded.reported) if padded else None,
        )
