"""`lowlite compile`: models as one file of machine code, for this CPU or for others."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lowlite.codegen.llvm.host import host_target
from lowlite.errors import Error, InputError, ModelError, UnsupportedError
from lowlite.jit.ahead_of_time import Lowered, NeedsRunError, Recorder, compiled_file
from lowlite.jit.describing import outline_of
from lowlite.jit.outline import GraphOutline, Outline, Port
from lowlite.jit.precompiled import Contents, Variant
from lowlite.jit.sizes import Pattern, Shape
from lowlite.jit.source import Source
from lowlite.limits import MAX_ELEMENTS, MAX_RANK
from lowlite.lowering import require_supported
from lowlite.machines.baselines import needed_features
from lowlite.machines.cpus import (
    ARM_TRIPLE,
    X86_TRIPLE,
    Cpu,
    device_target,
    is_arm,
    named_target,
)
from lowlite.tools import tensors
from lowlite.tools.batch.completing import complete
from lowlite.tools.destinations import refuse_overwriting, save_all
from lowlite.tools.language.bundle import Bundle, is_bundle
from lowlite.tools.reporting import Report

Shapes = tuple[Shape, ...]


@dataclass
class _Request:
    shapes: Mapping[str, Sequence[Shape]]  # by an input's name
    max_shapes: Mapping[str, Sequence[Shape]]
    max_size: int | None
    exact: bool
    keep_tensors: bool
    notes: list[str] = field(default_factory=list)


def compile(
    paths: Sequence[Path],
    destination: Path,
    *,
    cpus: Sequence[str] = (),
    shapes: Sequence[str] = (),
    max_shapes: Sequence[str] = (),
    max_size: int | None = None,
    exact: bool = False,
    keep_tensors: bool = False,
) -> Report:
    refuse_overwriting("-o", destination, paths)
    targets = [*dict.fromkeys(map(_target, cpus))] or [host_target()]
    named = _by_name("--shape", shapes), _by_name("--max-shape", max_shapes)
    request = _Request(*named, max_size, exact, keep_tensors)
    sources = [*{source.digest: source for path in paths for source in _sources(path)}.values()]
    _require_inputs([*request.shapes, *request.max_shapes], sources)

    families = [[_lowered(source, request)] for source in sources]
    for source, family in zip(sources, families, strict=True):
        family += _as_run_has_it(source, request)
    pieces = compiled_file(families, targets, exact)
    save_all({destination: pieces})
    return {
        "file": {"path": str(destination), "bytes": sum(map(len, pieces))},
        "exact": exact,
        "cpus": [{"name": x.name, "features": sorted(needed_features(x))} for x in targets],
        "models": [_described(x, family[0]) for x, family in zip(sources, families, strict=True)],
        "notes": request.notes,
    }


def _sources(path: Path) -> list[Source]:
    if not is_bundle(path):
        return [Source(path)]
    (bundle := Bundle(path)).note_unsupported()
    return bundle.sources()


def _target(name: str) -> Cpu:
    triple = device_target(name).triple
    if not (is_arm(triple) or triple == X86_TRIPLE):
        raise InputError(f"Python does not run on {name}. Use lowlite export --to object.")
    return named_target(ARM_TRIPLE if is_arm(triple) else X86_TRIPLE, name)


# Shapes


def _by_name(flag: str, texts: Sequence[str]) -> dict[str, list[Shape]]:
    found: dict[str, list[Shape]] = {}
    for text in texts:
        name, sizes = tensors.named_shape(flag, text)
        if len(sizes) > MAX_RANK or math.prod(filter(None, sizes)) > MAX_ELEMENTS:
            raise InputError(
                f"{flag} {text} is too large: the limits are {MAX_RANK} axes "
                f"and {MAX_ELEMENTS:,} elements."
            )
        found.setdefault(name, []).append(tuple(sizes))
    return found


def _input_names(outline: Outline, graph: int) -> dict[str, int]:
    """An input goes by its own name, and by those that signatures give it."""
    entry = outline.entries[graph]
    names = {entry.ports[number].name: number for number in entry.inputs}
    for signature in outline.signatures:
        names |= signature.inputs if signature.graph == graph else {}
    return names


def _require_inputs(names: Sequence[str], sources: Sequence[Source]) -> None:
    outlines = [outline_of(source.model, False) for source in sources]
    known = {name: None for x in outlines for graph in x.entries for name in _input_names(x, graph)}
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"There is no input {unknown[0]!r}. The inputs are {list(known)}.")


def _shape_sets(given: Mapping[str, Sequence[Shape]], outline: Outline, graph: int) -> list[Shapes]:
    """The first shape of each input makes the first set, and so on. A single one is in them all."""
    entry, names = outline.entries[graph], _input_names(outline, graph)
    lists: dict[int, list[Shape]] = {}
    for name in filter(names.__contains__, given):
        lists.setdefault(names[name], []).extend(given[name])
    count = max(map(len, lists.values()), default=0)
    if any(len(shapes) not in (1, count) for shapes in lists.values()):
        raise InputError(
            f"Give each of a model's inputs either one shape, or {count} as the others."
        )
    columns = [lists.get(number, [entry.ports[number].shape]) for number in entry.inputs]
    return [tuple(shapes[i % len(shapes)] for shapes in columns) for i in range(count)]


def _patterns(ports: Sequence[Port], bounds: Shapes) -> list[tuple[Pattern, dict[str, int]]]:
    """With a name for each axis that varies; and then with one for all that have the same bound."""

    for port, shape in zip(ports, bounds, strict=True):
        if len(shape) != len(port.shape):
            raise InputError(f"--max-shape needs {len(port.shape)} sizes for {port.name!r}.")

    def varies(port: Port, axis: int, most: int) -> bool:
        is_declared = port.shape[axis] == most
        return most > 1 and (not is_declared or (port.shape_signature or port.shape)[axis] < 0)

    def pattern(is_shared: bool) -> tuple[Pattern, dict[str, int]]:
        largest: dict[str, int] = {}
        shapes: list[tuple[int | str, ...]] = []
        for port, shape in zip(ports, bounds, strict=True):
            sizes: list[int | str] = [*shape]
            for axis, most in enumerate(shape):
                if varies(port, axis, most):
                    sizes[axis] = name = f"n{most}" if is_shared else f"n{len(shapes)}_{axis}"
                    largest[name] = most
            shapes.append(tuple(sizes))
        return tuple(shapes), largest

    return [pattern(False), pattern(True)]


# Lowering


def _lowered(source: Source, request: _Request) -> Lowered:
    """A signature that cannot be compiled is left out, unless none can."""
    recorder = Recorder(source.model, request.exact, request.max_size)
    outline = outline_of(source.model, request.keep_tensors)
    failing: list[tuple[int, Shapes | None]] = []
    left_out: dict[int, Error] = {}
    for graph in outline.entries:
        try:
            failing += _lower_graph(recorder, outline, graph, request)
        except InputError as error:
            raise InputError(f"{source.path}: {error}") from None
        except NeedsRunError as error:
            left_out[graph] = UnsupportedError(f"{error}.")
        except Error as error:
            left_out[graph] = error
            failing.append((graph, None))
    if not recorder.variants:
        reason = next(iter(left_out.values()))
        raise type(reason)(f"{source.path} cannot be compiled ahead of time: {reason}")
    for graph, reason in left_out.items():
        keys = [repr(x.key) for x in outline.signatures if x.graph == graph]
        what = f"Signature {keys[0]}" if keys else "The main graph"
        request.notes.append(f"{what} of {source.path} is left out: {reason}")
    request.notes += _placeholder_notes(source, outline, request)
    contents = Contents(outline, request.keep_tensors, tuple(recorder.variants), tuple(failing))
    return Lowered(source.digest, contents, recorder.programs)


def _lower_graph(
    recorder: Recorder, outline: Outline, graph: int, request: _Request
) -> list[tuple[int, Shapes]]:
    """For the shapes asked for, and the declared ones. Gives those if they do not fit it."""
    require_supported(recorder.model, [graph])
    entry = outline.entries[graph]
    ports = [entry.ports[number] for number in entry.inputs]
    declared, failing = tuple(port.shape for port in ports), []
    fixed = [x for x in dict.fromkeys(_shape_sets(request.shapes, outline, graph)) if x != declared]
    bounds = _shape_sets(request.max_shapes, outline, graph)
    try:
        recorder.lower(graph, entry, declared)
    except ModelError as error:
        if not (fixed or bounds):
            is_open = any(-1 in (port.shape_signature or ()) for port in ports)
            raise ModelError(f"{error}{' Give its shapes with --shape.' * is_open}") from None
        failing.append((graph, declared))
    for shapes in fixed:
        _lower_first(recorder, graph, entry, [(shapes, {})], shapes)
    for shapes in bounds:
        _lower_first(recorder, graph, entry, _patterns(ports, shapes), shapes)
    return failing


def _lower_first(
    recorder: Recorder,
    graph: int,
    entry: GraphOutline,
    choices: Sequence[tuple[Pattern, Mapping[str, int]]],
    shapes: Shapes,
) -> None:
    for pattern, largest in choices:
        try:
            return recorder.lower(graph, entry, pattern, largest)
        except Error as error:
            reason = str(error).rstrip(".")
    raise InputError(f"Cannot compile for inputs of {[*map(list, shapes)]}: {reason}.")


def _as_run_has_it(source: Source, request: _Request) -> list[Lowered]:
    """`lowlite run` adds post-processing to a raw detector, which makes it another model."""
    model = source.parsed()
    with suppress(Error):
        if (completed := complete(model, None, None).model) is not model:
            plain = _Request({}, {}, request.max_size, request.exact, keep_tensors=False)
            return [_lowered(Source(completed), plain)]
    return []


# The report


def _placeholder_notes(source: Source, outline: Outline, request: _Request) -> list[str]:
    notes = []
    for graph in outline.entries:
        names = _input_names(outline, graph)
        given = {names[x] for x in (*request.shapes, *request.max_shapes) if x in names}
        for number in sorted(set(outline.entries[graph].inputs) - given):
            x = source.model.graphs[graph].tensors[number]
            if any(
                tensors.is_placeholder(x, axis) for axis in range(len(x.shape) > 1, len(x.shape))
            ):
                notes.append(
                    f"In {source.path}, {tensors.describe_input(x)}, and only {list(x.shape)} is "
                    "compiled. Add other sizes with --shape or --max-shape."
                )
    return notes


def _described(source: Source, lowered: Lowered) -> Report:
    def program(variant: Variant) -> Report:
        signatures, sizes = lowered.contents.outline.signatures, variant.segment.sizes
        room = sizes.capacities if sizes else {}
        return {
            "signatures": [x.key for x in signatures if x.graph == variant.graph],
            "shapes": [[-1 if x in room else x for x in shape] for shape in variant.inputs],
            "max_shapes": [[room.get(str(x), x) for x in shape] for shape in variant.inputs],
        }

    programs = [*map(program, lowered.contents.variants)]
    return {"path": source.path, "sha256": source.digest.hex(), "programs": programs}
