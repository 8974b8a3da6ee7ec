"""Building the file that `precompiled.py` loads: each model is lowered once, for all the CPUs.

Nothing here reads the cache or runs the code, so the file depends only on the arguments.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NoReturn

from lowlite import ir
from lowlite.codegen.build import Options, build, build_team
from lowlite.codegen.conventions import windows_prefix
from lowlite.codegen.entry import USUAL_THREADS
from lowlite.codegen.isa import instruction_set_of
from lowlite.compiler.sizes.symbols import with_strings
from lowlite.errors import UnsupportedError
from lowlite.jit.cache import digest
from lowlite.jit.compiled_file import file_pieces
from lowlite.jit.opening import lower_open
from lowlite.jit.outline import GraphOutline
from lowlite.jit.precompiled import Contents, CpuCode, SystemCode, Variant, release
from lowlite.jit.records import encode
from lowlite.jit.segments import Ready, Segment
from lowlite.jit.sizes import Pattern
from lowlite.jit.tracing import Tracer
from lowlite.lowering import Context, Scope
from lowlite.machines.baselines import needed_features, rank, restricted
from lowlite.machines.cpus import Cpu, is_arm
from lowlite.model import Model
from lowlite.runtime.artifact import Artifact
from lowlite.runtime.weights import Packer


class NeedsRunError(UnsupportedError):
    """The model runs, but only a run can decide its code."""


class Recorder:
    """Lowers graphs to whole programs. It takes a library's place, and keeps them uncompiled."""

    def __init__(self, model: Model, exact: bool, max_size: int | None = None) -> None:
        self.model, self._exact, self._max_size = model, exact, max_size
        self.variants: list[Variant] = []
        self._programs: dict[str, ir.Program] = {}

    @property
    def programs(self) -> dict[str, ir.Program]:
        """Of the variants, by the keys of their code."""
        return {variant.key: self._programs[variant.key] for variant in self.variants}

    def key(self, *parts: object) -> str:
        return digest(*parts)

    def add(self, key: str, segment: Segment, programs: Mapping[str, ir.Program]) -> Ready:
        self._programs |= programs
        return Ready(segment, ())

    def lower(
        self, graph: int, outline: GraphOutline, inputs: Pattern, largest: Mapping[str, int] = {}
    ) -> None:
        """For these input shapes, in which each name is a size that varies up to its `largest`."""
        outputs = [self.model.graphs[graph].tensors[number] for number in outline.results]
        shapes = tuple(tuple(largest[x] if isinstance(x, str) else x for x in s) for s in inputs)

        def opened(guess: int | None) -> Ready | None:
            tracer = Tracer(self, self._context(), graph)
            found = lower_open(tracer.context, graph, outputs, inputs, largest, (), guess)
            return found and tracer.record_open("", *found)

        if largest:
            ready = opened(self._max_size)
        else:
            instead = cache(partial(opened, self._max_size))
            ready = Tracer(self, self._context(), graph).start("", shapes, outputs, instead)
        if ready and ready.segment.is_whole:
            variant = Variant(graph, outline.results, inputs, ready.segment)
            # Open code may assume that a size is the declared one, as for a constant RESHAPE.
            if variant.takes(shapes):
                self.variants.append(variant)
                return
        elif opened(guess=1):
            flag = "a smaller --max-size" if self._max_size else "--max-size"
            raise NeedsRunError(f"a size depends on the data. Bound it with {flag}")
        program = Scope(self._context(), _refuse_to_run).program(graph, shapes)
        if largest:
            raise NeedsRunError("its sizes cannot be left open. List its shapes with --shape")
        raise NeedsRunError(_strings(program) or "a variable changes its shape")

    def _context(self) -> Context:
        return Context(self.model, self._exact)


def _refuse_to_run(so_far: ir.Program) -> NoReturn:
    """Lowering calls this for a value that only a run has, and adds the node to the message."""
    raise NeedsRunError(_strings(so_far) or "an axis, a rank or a size depends on the data")


def _strings(program: ir.Program) -> str:
    node = with_strings(program.nodes)
    if node or any(x.dtype.kind == "O" for x in (*program.parameters, *program.results)):
        place = ", ".join(node.sources) if node else "an input or output"
        return f"{place} has strings or hash tables, which run in Python"
    return ""


@dataclass(frozen=True)
class Lowered:
    digest: bytes  # of the model's file
    contents: Contents
    programs: Mapping[str, ir.Program]


def compiled_file(
    families: Sequence[Sequence[Lowered]], cpus: Sequence[Cpu], exact: bool
) -> list[Any]:
    """In pieces. The models of one family have mostly the same weights, and share them."""
    sections: dict[str, list[Any]] = {}

    def section(pieces: list[Any]) -> str:
        """Its name is its digest, so CPUs that pack weights alike share one section."""
        content = hashlib.sha256()
        for piece in pieces:
            content.update(piece)
        sections[name := content.hexdigest()[:32]] = pieces
        return name

    cpus = sorted(map(restricted, cpus), key=rank)
    models: dict[str, dict[str, Any]] = {
        model.digest.hex(): {"contents": section(encode(model.contents)), "code": [], "weights": []}
        for family in families
        for model in family
    }
    for cpu in cpus:
        for model, code, weights in _built(families, cpu, exact):
            models[model.digest.hex()]["code"].append(section(encode(code)))
            models[model.digest.hex()]["weights"].append(section(weights))
    listed = [
        {
            "name": cpu.name,
            "features": sorted(needed_features(cpu)),
            "in_order": instruction_set_of(cpu).machine.is_in_order,
        }
        for cpu in cpus
    ]
    return file_pieces(release() | {"exact": exact, "cpus": listed, "models": models}, sections)


def _built(
    families: Sequence[Sequence[Lowered]], cpu: Cpu, exact: bool
) -> Iterator[tuple[Lowered, CpuCode, list[Any]]]:
    posix = windows = SystemCode(b"", build_team(cpu))
    if not is_arm(cpu.triple):
        windows = SystemCode(windows_prefix(cpu), build_team(replace(cpu, convention="win64cc")))
    kernels: dict[str, bytes] = {}

    def versions(program: ir.Program, packer: Packer) -> tuple[Artifact, ...]:
        """For one thread; and then for several, if they have anything to share."""
        shared = build(program, cpu, packer, Options(USUAL_THREADS, flushes=not exact), kernels)
        if not shared.uses_team:
            return (shared,)
        return build(program, cpu, packer, Options(flushes=not exact), kernels), shared

    for family in families:
        # One pack takes all the weights. It is still growing, so an artifact's key for it is moot.
        packer = Packer()
        built = [{key: versions(x, packer) for key, x in one.programs.items()} for one in family]
        weights = [*packer.content.in_order()]
        for model, artifacts in zip(family, built, strict=True):
            yield model, CpuCode(artifacts, posix, windows), weights
