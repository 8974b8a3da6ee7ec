"""`lowlite compile`: models as one file of machine code, for this CPU or for others."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from lowlite.api.shapes import (
    ShapesByInput,
    advice_on_shapes,
    by_input,
    placeholder_notes,
    shape_sets,
)
from lowlite.codegen.llvm.host import host_target
from lowlite.errors import Error, InputError, ModelError, UnsupportedError
from lowlite.jit.ahead_of_time import Lowered, NeedsRunError, Recorder, compiled_file
from lowlite.jit.describing import outline_of
from lowlite.jit.outline import GraphOutline
from lowlite.jit.precompiled import Contents, Variant
from lowlite.jit.sizes import Pattern, Shape
from lowlite.jit.source import Source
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
from lowlite.model import Tensor
from lowlite.tools import tensors
from lowlite.tools.batch.completing import complete
from lowlite.tools.destinations import refuse_overwriting, save_all
from lowlite.tools.language.bundle import Bundle, is_bundle
from lowlite.tools.reporting import Report

Shapes = tuple[Shape, ...]


@dataclass
class _Request:
    shapes: ShapesByInput
    max_shapes: ShapesByInput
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
    sources = [*{source.digest: source for path in paths for source in _sources(path)}.values()]
    models = [source.model for source in sources]
    fixed = by_input(models, [tensors.named_shape("--shape", text) for text in shapes])
    bounds = by_input(models, [tensors.named_shape("--max-shape", text) for text in max_shapes])
    request = _Request(fixed, bounds, max_size, exact, keep_tensors)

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


# Lowering


def _lowered(source: Source, request: _Request) -> Lowered:
    """A signature that cannot be compiled is left out, unless none can."""
    recorder = Recorder(source.model, request.exact, request.max_size)
    outline = outline_of(source.model, request.keep_tensors)
    failing: list[tuple[int, Shapes | None]] = []
    left_out: dict[int, Error] = {}
    for graph, entry in outline.entries.items():
        try:
            failing += _lower_graph(recorder, graph, entry, request)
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
    for graph in outline.entries:
        notes = placeholder_notes(source.model.graphs[graph], request.shapes | request.max_shapes)
        request.notes += [f"In {source.path}, {note}" for note in notes]
    contents = Contents(outline, request.keep_tensors, tuple(recorder.variants), tuple(failing))
    return Lowered(source.digest, contents, recorder.programs)


def _lower_graph(
    recorder: Recorder, number: int, entry: GraphOutline, request: _Request
) -> list[tuple[int, Shapes]]:
    """For the shapes asked for, and the declared ones. Gives those if they do not fit it."""
    require_supported(recorder.model, [number])
    graph, failing = recorder.model.graphs[number], []
    declared = tuple(x.shape for x in graph.inputs)
    fixed = [shapes for shapes in shape_sets(graph, request.shapes) if shapes != declared]
    bounded = shape_sets(graph, request.max_shapes)
    try:
        recorder.lower(number, entry, declared)
    except ModelError as error:
        if not (fixed or bounded):
            raise ModelError(f"{error}{advice_on_shapes(graph)}") from None
        failing.append((number, declared))
    for shapes in fixed:
        with _blaming(shapes):
            recorder.lower(number, entry, shapes)
    for bounds in bounded:
        apart, tied = (_pattern(graph.inputs, bounds, ties) for ties in (False, True))
        if apart[0] in (declared, *fixed):  # nothing varies
            continue
        with _blaming(bounds):
            try:
                recorder.lower(number, entry, *apart)
            except Error:
                recorder.lower(number, entry, *tied)
    return failing


def _pattern(
    inputs: Sequence[Tensor], bounds: Shapes, ties: bool
) -> tuple[Pattern, dict[str, int]]:
    """With a name for each axis that varies. If it `ties`, axes with one bound have one name."""
    pattern: list[tuple[int | str, ...]] = []
    largest: dict[str, int] = {}
    for position, (x, shape) in enumerate(zip(inputs, bounds, strict=True)):
        if shape != x.shape and (len(shape) != len(x.shape) or 0 in shape):
            raise InputError(f"--max-shape needs {len(x.shape)} sizes above 0 for {x.name!r}.")
        sizes: list[int | str] = [*shape]
        for axis, (allowed, most) in enumerate(zip(tensors.allowed_shape(x), shape, strict=True)):
            if most > 1 and most != allowed:
                sizes[axis] = name = f"n{most}" if ties else f"n{position}_{axis}"
                largest[name] = most
        pattern.append(tuple(sizes))
    return tuple(pattern), largest


@contextmanager
def _blaming(shapes: Shapes) -> Iterator[None]:
    """The user asked for these, so a failure is an error and leaves nothing out."""
    try:
        yield
    except Error as error:
        sizes, reason = [*map(list, shapes)], str(error).rstrip(".")
        raise InputError(f"Cannot compile for inputs of {sizes}: {reason}.") from None


def _as_run_has_it(source: Source, request: _Request) -> list[Lowered]:
    """`lowlite run` adds post-processing to a raw detector, which makes it another model."""
    model = source.parsed()
    with suppress(Error):
        if (completed := complete(model, None, None).model) is not model:
            plain = _Request({}, {}, request.max_size, request.exact, keep_tensors=False)
            return [_lowered(Source(completed), plain)]
    return []


# The report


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
