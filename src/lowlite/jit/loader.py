"""Code for one model and one set of options: from the cache, or else from the compiler."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lowlite.jit.cache import IN_MEMORY, Cache, DiskCache, KernelCache, cached, digest, host_stamp
from lowlite.jit.outline import GraphOutline, Outline, Port, SignatureOutline
from lowlite.jit.segments import Native, Segment, Step, View
from lowlite.jit.sizes import OpenSizes
from lowlite.jit.source import Source
from lowlite.jit.weights import Weights
from lowlite.runtime.artifact import Artifact, KernelInfo, Slot
from lowlite.runtime.instance import Code
from lowlite.runtime.pool import guard_mode
from lowlite.runtime.threads import Team, usable_threads

if TYPE_CHECKING:
    from lowlite import ir
    from lowlite.jit.timing import Timer

_RECORDS: list[type] = [Artifact, Slot, KernelInfo, Segment, Step, Native, View, OpenSizes]
_RECORDS += [Outline, GraphOutline, SignatureOutline, Port]


class Loader:
    """With a `timer`, the code counts the ticks of each kernel."""

    def __init__(
        self, source: Source, exact: bool, threads: int | None = None, timer: Timer | None = None
    ) -> None:
        self.source, self.exact, self.threads, self.timer = source, exact, threads, timer
        self.cache: Cache = DiskCache(_RECORDS) if source.is_on_disk else IN_MEMORY
        self.guard, size = guard_mode(), usable_threads(threads)
        self.team = Team(size, cached("team", _build_team)) if size > 1 else None
        model = digest(host_stamp(), source.digest, self.guard)
        self._weights = Weights(self.cache, digest(model, "weights"), self.guard)
        self._salt = digest(model, exact, size > 1, timer is None)

    def key(self, *parts: object) -> str:
        return digest(self._salt, *parts)

    def find(self, key: str) -> Code | None:
        """The code, if it and all of its weights are still in the cache."""
        artifact = self.cache.read(key)
        return artifact and self._loaded(artifact)

    def compile(self, key: str, program: ir.Program) -> Code:
        from lowlite.codegen.build import Options, build
        from lowlite.codegen.llvm.host import host_target

        options = Options(self.team is not None, not self.exact, self.timer is not None, self.guard)
        packer = self._weights.packer()
        artifact = build(program, host_target(), packer, options, KernelCache(self.cache))
        self._weights.add(packer)
        self.cache.write(key, artifact)
        code = self._loaded(artifact)
        assert code
        return code

    def _loaded(self, artifact: Artifact) -> Code | None:
        packs = [pack for key in artifact.packs if (pack := self._weights.find(key))]
        return Code(artifact, packs) if len(packs) == len(artifact.packs) else None


def _build_team() -> tuple[bytes, bytes]:
    from lowlite.codegen.build import build_team
    from lowlite.codegen.llvm.host import host_target

    return build_team(host_target())
