"""A model's code from a file that `lowlite compile` wrote.

The file's index lists CPUs, best first. For each model, by its digest, it names the sections with
a `Contents`, and for each CPU with a `CpuCode` and with the weights.
"""

import os
import sys
import weakref
from collections.abc import Mapping
from typing import BinaryIO, NamedTuple

import numpy as np

from lowlite.errors import ExecutionError, InputError
from lowlite.jit import misfits, outline, segments
from lowlite.jit.cache import source_stamp
from lowlite.jit.compiled_file import Index, read_index, read_sections
from lowlite.jit.llvm import has_llvm
from lowlite.jit.outline import GraphOutline, Outline
from lowlite.jit.records import decode
from lowlite.jit.segments import Native, Segment
from lowlite.jit.sizes import Pattern, Shape
from lowlite.jit.source import Source
from lowlite.runtime.artifact import Artifact, Slot
from lowlite.runtime.instance import Code
from lowlite.runtime.weights import Pack
from lowlite.system.cpu import has_only_in_order_cores
from lowlite.system.features import AARCH64, cpu_features
from lowlite.version import __version__

# So that the interpreters of one process share their weights.
_IN_USE = weakref.WeakValueDictionary[str, Pack]()


class Variant(NamedTuple):
    """A whole program for one graph."""

    graph: int
    results: tuple[int, ...]
    inputs: Pattern
    segment: Segment

    @property
    def key(self) -> str:
        [step] = self.segment.steps
        assert isinstance(step.work, Native)
        return step.work.key

    def takes(self, shapes: tuple[Shape, ...]) -> bool:
        if not (code := self.segment.sizes):
            return shapes == self.inputs
        has_ranks = [*map(len, shapes)] == [*map(len, self.inputs)]
        return has_ranks and (sizes := code.match(shapes)) is not None and code.accept(sizes)


class Contents(NamedTuple):
    """What a file has of one model, for every CPU alike."""

    outline: Outline
    keeps_all: bool  # tensors, as results
    variants: tuple[Variant, ...]
    # Graphs that run on no code, with these shapes or with any. Lowering them gives the reason.
    failing: tuple[tuple[int, tuple[Shape, ...] | None], ...]


class SystemCode(NamedTuple):
    """What depends on the system's calling convention."""

    prefix: bytes  # to put before each image
    team: tuple[bytes, bytes]


class CpuCode(NamedTuple):
    artifacts: dict[str, tuple[Artifact, ...]]  # the first is for one thread, the last for several
    posix: SystemCode
    windows: SystemCode


_RECORDS = (*outline.RECORDS, *segments.RECORDS, Variant, Contents, SystemCode, CpuCode)


def release() -> Index:
    """What must be the same for a file to load: the version, and the source that runs its code."""
    return {"version": __version__, "runtime": source_stamp("jit", "runtime")}


class _MisfitError(Exception):
    """Its arguments are what the file lacks, and how to build one that does not."""


def load(
    path: str, source: Source, exact: bool, is_shared: bool
) -> tuple["Precompiled | None", bool]:
    """The model's code, or None if lowlite has to compile it; and whether it runs in exact mode.

    An exact file asks for that even where it does not fit, so that all machines round alike.
    """
    try:
        with open(path, "rb") as file:
            index = read_index(file)
            exact = exact or (index["exact"] and source.digest.hex() in index["models"])
            try:
                return Precompiled(file, index, source, exact, is_shared), exact
            except _MisfitError as error:
                read_sections(file, index, ())  # damage is the first thing to know of
                misfit = error.args
    except OSError as error:
        raise InputError(f"Cannot read the compiled file {path}: {error.strerror}.") from None
    misfits.report(path, source, *misfit)
    return None, exact


class Precompiled:
    """One model's part of a file, for this CPU, and for one thread or to be shared by several."""

    def __init__(
        self, file: BinaryIO, index: Index, source: Source, exact: bool, is_shared: bool
    ) -> None:
        self.path, self._name = os.path.abspath(file.name), file.name
        self._source, self._is_shared = source, is_shared
        contents, code, weights = _sections_for(index, source, exact)
        pack = _IN_USE.get(weights)
        sections = read_sections(file, index, [contents, code] + ([] if pack else [weights]))
        self._pack = _IN_USE[weights] = pack or Pack(sections[weights])
        self._contents: Contents = decode(sections[contents].data.toreadonly(), _RECORDS)
        self._code: CpuCode = decode(sections[code].data.toreadonly(), _RECORDS)
        self._system = self._code.windows if sys.platform == "win32" else self._code.posix
        self._mapped: dict[str, Code] = {}

    @property
    def team_code(self) -> tuple[bytes, bytes]:
        return self._system.team

    def outline(self, keep_all: bool) -> Outline | None:
        if keep_all and not self._contents.keeps_all:
            self._report("does not keep the inner tensors of {}", "--keep-tensors")
            return None
        return self._contents.outline

    def program(
        self,
        graph: int,
        outline: GraphOutline,
        shapes: tuple[Shape, ...],
        state: Mapping[str, np.ndarray],
    ) -> tuple[Segment, Code] | None:
        """For these shapes and for the variables as they are now."""
        variants, failing = self._contents.variants, self._contents.failing
        own = [x for x in variants if (x.graph, x.results) == (graph, outline.results)]
        if variant := next((x for x in own if x.takes(shapes)), None):
            slots = self._code.artifacts[variant.key][0].states
            pairs = zip(variant.segment.defaults, slots, strict=True)
            held = ((state[key], slot) for key, slot in pairs if key in state)
            if all(Slot(array.dtype.name, array.shape) == slot for array, slot in held):
                return variant.segment, self._loaded(variant.key)
            self._report("has no code for {} once a variable has changed its shape")
        elif (graph, None) in failing or (graph, shapes) in failing:
            return None  # rebuilding would not help
        elif own:
            inputs = [outline.ports[number] for number in outline.inputs]
            flags = " ".join(misfits.shape_flags(inputs, shapes))
            self._report(f"has no code for {{}} with inputs of {[*map(list, shapes)]}", flags)
        elif any(x.graph == graph for x in variants):
            self._report("does not keep the inner tensors of {}", "--keep-tensors")
        else:
            self._report(f"has no code for subgraph {graph} of {{}}")
        return None

    def _loaded(self, key: str) -> Code:
        if key not in self._mapped:
            artifact = self._code.artifacts[key][-1 if self._is_shared else 0]
            artifact = artifact._replace(image=self._system.prefix + artifact.image)
            self._mapped[key] = Code(artifact, [self._pack] * len(artifact.packs))
        return self._mapped[key]

    def report_failure(self, failure: str, lacks_room: bool) -> None:
        """Of open code. Only compiling for the run's own sizes tells whether it had to fail."""
        if lacks_room:
            self._report(f"has too little room for {{}} ({failure})", "a larger --max-size")
        elif not has_llvm():
            raise ExecutionError(failure)

    def _report(self, problem: str, remedy: str = "") -> None:
        misfits.report(self._name, self._source, problem, remedy)


def _sections_for(index: Index, source: Source, exact: bool) -> tuple[str, str, str]:
    """The names of the model's contents, code and weights."""
    if index["version"] != __version__:
        versions = f"lowlite {index['version']}, and this is {__version__}"
        raise _MisfitError(f"was built by {versions}", "this version")
    if index["runtime"] != release()["runtime"]:
        raise _MisfitError(f"was built by another revision of lowlite {__version__}", "this one")
    features, cpus = _usable_features(), index["cpus"]
    if not (fitting := [cpu for cpu in cpus if features.issuperset(cpu["features"])]):
        names = ", ".join(cpu["name"] for cpu in cpus)
        raise _MisfitError(
            f"has code for {names}, which this CPU cannot run", misfits.cpu_flag(features)
        )
    if (model := index["models"].get(source.digest.hex())) is None:
        source.model  # noqa: B018  # if it is no model at all, that is the thing to say
        raise _MisfitError("has no code for {}", "that model")
    if exact and not index["exact"]:
        raise _MisfitError("has no code for exact mode", "--exact")
    if os.environ.get("LOWLITE_GUARD"):
        raise _MisfitError("has no code with guard pages, which LOWLITE_GUARD asks for", "")
    number = cpus.index(_best(fitting))
    return model["contents"], model["code"][number], model["weights"][number]


def _best(cpus: list[Index]) -> Index:
    """The first, unless another has the same instructions and suits these cores better."""
    alike = [cpu for cpu in cpus if cpu["features"] == cpus[0]["features"]]
    is_in_order = len(alike) > 1 and has_only_in_order_cores()
    return next((cpu for cpu in alike if cpu["in_order"] == is_in_order), alike[0])


def _usable_features() -> frozenset[str]:
    """Of this machine, or of as much of it as the CPU named in LOWLITE_CPU has."""
    if not (name := os.environ.get("LOWLITE_CPU")):
        return cpu_features()
    from lowlite.machines.baselines import needed_features
    from lowlite.machines.cpus import ARM_TRIPLE, X86_TRIPLE, named_target

    triple = ARM_TRIPLE if AARCH64 in cpu_features() else X86_TRIPLE
    return cpu_features() & needed_features(named_target(triple, name))
