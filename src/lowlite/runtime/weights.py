"""Weights, apart from the code that reads them. Each array is stored once, whoever reads it.

Arrays are known by their content, or by their recipe. A compile finds those that an earlier one
stored, and puts the rest into one new pack, in the order of their use: a kernel prefetches what
follows its own weights.
"""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Protocol

import numpy as np

from lowlite.runtime.memory import aligned_zeros
from lowlite.runtime.pool import Pool, Spans

Place = tuple[str, int]  # a pack's key, and an offset in it
NEW_PACK = ""  # stands for the key of a pack that is still being filled


class Recipe(Protocol):
    """An array that is computed only when it is stored."""

    nbytes: int

    @property
    def digest(self) -> str: ...

    def slabs(self) -> Iterator[np.ndarray]: ...


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


class Scattered:
    """Bytes that need never be in memory together in order to be written to a file."""

    def __init__(self, size: int, pieces: tuple[tuple[int, np.ndarray | Recipe], ...]) -> None:
        self.size, self._pieces = size, pieces  # by rising offset, with zeros between

    def __len__(self) -> int:
        return self.size

    def _slabs(self) -> Iterator[tuple[int, np.ndarray]]:
        for offset, piece in self._pieces:
            for slab in map(_bytes_of, [piece] if isinstance(piece, np.ndarray) else piece.slabs()):
                yield offset, slab
                offset += slab.size

    def gathered(self, guards: Spans = ()) -> np.ndarray:
        memory = aligned_zeros(self.size, guards)
        for offset, slab in self._slabs():
            memory[offset : offset + slab.size] = slab
        return memory

    def in_order(self) -> Iterator[bytes | np.ndarray]:
        """The pieces, and the zeros around them."""
        end = 0
        for offset, slab in self._slabs():
            yield from (bytes(offset - end), slab)
            end = offset + slab.size
        yield bytes(self.size - end)


class Pack:
    """Aligned bytes, which nothing writes."""

    def __init__(self, content: np.ndarray) -> None:
        self.content = content

    @staticmethod
    def guarded(content: np.ndarray, guards: Spans) -> "Pack":
        """With these pages protected, which takes a copy."""
        if not guards:
            return Pack(content)
        starts, ends = [sum(guard) for guard in guards[:-1]], [offset for offset, _ in guards[1:]]
        pieces = tuple((a, content[a:b]) for a, b in zip(starts, ends, strict=True))
        return Pack(Scattered(content.size, pieces).gathered(guards))


class Packer:
    """Finds a place for each array of one program. `stored` has those of earlier programs."""

    def __init__(self, stored: Mapping[str, Place] = {}, guard: str = "") -> None:
        self._stored, self._pool = stored, Pool(guard)
        self._offsets: dict[str, int] = {}  # in the new pack, by digest
        self._pieces: list[tuple[int, np.ndarray | Recipe]] = []

    def place(self, array: np.ndarray | Recipe) -> Place:
        if isinstance(array, np.ndarray):
            array = _bytes_of(array)
            digest = hashlib.sha256(array.data).hexdigest()[:32]
        else:
            digest = f"recipe {array.digest}"  # so that no array's content can pass for it
        if digest in self._stored:
            return self._stored[digest]
        if digest not in self._offsets:
            self._offsets[digest] = self._pool.reserve(array.nbytes)
            self._pieces.append((self._offsets[digest], array))
        return NEW_PACK, self._offsets[digest]

    @property
    def key(self) -> str:
        """Of the new pack. In one version of lowlite, equal keys mean equal bytes."""
        return hashlib.sha256(
            repr((self._offsets, self._pool.size, self.guards)).encode()
        ).hexdigest()

    @property
    def places(self) -> dict[str, Place]:
        key = self.key
        return {digest: (key, offset) for digest, offset in self._offsets.items()}

    @property
    def content(self) -> Scattered:
        return Scattered(self._pool.size, tuple(self._pieces))

    @property
    def guards(self) -> Spans:
        return tuple(self._pool.protected)
