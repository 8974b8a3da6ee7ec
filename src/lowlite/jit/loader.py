"""Code for one model and one set of options: from a compiled file, the cache or the compiler."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from lowlite.errors import InputError, check_path
from lowlite.jit import outline, segments
from lowlite.jit.cache import IN_MEMORY, Cache, DiskCache, KernelCache, cached, digest, host_stamp
from lowlite.jit.llvm import require_llvm
from lowlite.jit.source import Source
from lowlite.jit.weights import Weights
from lowlite.runtime.artifact import Artifact
from lowlite.runtime.instance import Code
from lowlite.runtime.pool import guard_mode
from lowlite.runtime.threads import Team, usable_threads
from lowlite.system.forks import delaying_forks

if TYPE_CHECKING:
    from lowlite import ir
    from lowlite.jit.precompiled import Precompiled
    from lowlite.jit.timing import Timer
    from lowlite.model import ModelSource

CompiledFile = str | os.PathLike[str] | None


def loader_for(
    model: ModelSource | Source, exact: bool, threads: int | None, compiled: CompiledFile = None
) -> Loader:
    """With the code of the file that `compiled` names, or else LOWLITE_COMPILED, if either does."""
    if not isinstance(compiled, str | os.PathLike | None):
        raise InputError(f"compiled takes the path of a file, not {type(compiled).__name__}.")
    path = os.fspath(os.environ.get("LOWLITE_COMPILED", "") if compiled is None else compiled)
    check_path(path)
    with delaying_forks(may_log=False):
        source = model if isinstance(model, Source) else Source(model)
    return Loader(source, bool(exact), threads, compiled=path)


class _Store:
    """A model's place in the cache."""

    def __init__(self, source: Source, guard: str) -> None:
        with delaying_forks(may_log=False):
            records = (*outline.RECORDS, *segments.RECORDS)
            self.cache: Cache = DiskCache(records) if source.is_on_disk else IN_MEMORY
            if isinstance(self.cache, DiskCache):
                source.copy_with(self.cache.mapped_copy)
            self.model = digest(host_stamp(), source.digest, guard)
        self.weights = Weights(self.cache, digest(self.model, "weights"), guard)


class Loader:
    """With a `timer`, the code counts the ticks of each kernel.

    As long as the file `compiled` has all that is asked for, nothing touches the cache.
    """

    def __init__(
        self,
        source: Source,
        exact: bool,
        threads: int | None = None,
        timer: Timer | None = None,
        compiled: str = "",
    ) -> None:
        self.source, self.threads, self.timer = source, threads, timer
        with delaying_forks(may_log=False):
            self.guard, size = guard_mode(), usable_threads(threads)
        file, self.exact = _precompiled(compiled, source, exact, size > 1)
        self.precompiled = file
        self._stored = None if file else _Store(source, self.guard)
        self._size = size
        self.team: Team | None = None
        if size > 1:
            self.team = Team(size, file.team_code if file else cached("team", _build_team))

    @property
    def _store(self) -> _Store:
        self._stored = self._stored or _Store(self.source, self.guard)
        return self._stored

    @property
    def cache(self) -> Cache:
        return self._store.cache

    def key(self, *parts: object) -> str:
        return digest(self._store.model, self.exact, self._size, self.timer is None, *parts)

    def find(self, key: str) -> Code | None:
        """The code, if it and all of its weights are still in the cache."""
        artifact = self.cache.read(key)
        return artifact and self._loaded(artifact)

    def compile(self, key: str, program: ir.Program) -> Code:
        require_llvm()
        from lowlite.codegen.build import Options, build
        from lowlite.codegen.llvm.host import host_target

        options = Options(self._size, not self.exact, self.timer is not None, self.guard)
        packer = self._store.weights.packer()
        artifact = build(program, host_target(), packer, options, KernelCache(self.cache))
        self._store.weights.add(packer)
        self.cache.write(key, artifact)
        code = self._loaded(artifact)
        assert code
        return code

    def _loaded(self, artifact: Artifact) -> Code | None:
        packs = [pack for key in artifact.packs if (pack := self._store.weights.find(key))]
        return Code(artifact, packs) if len(packs) == len(artifact.packs) else None


def _precompiled(
    path: str, source: Source, exact: bool, is_shared: bool
) -> tuple[Precompiled | None, bool]:
    if not path:
        return None, exact
    with delaying_forks(may_log=False):
        from lowlite.jit.precompiled import load

    return load(path, source, exact, is_shared)


def _build_team() -> tuple[bytes, bytes]:
    require_llvm()
    from lowlite.codegen.build import build_team
    from lowlite.codegen.llvm.host import host_target

    return build_team(host_target())
