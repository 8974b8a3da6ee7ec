"""Weights, apart from the code that reads them. Each array is stored once, whoever reads it.

Arrays are known by their content. A compile finds those that an earlier one stored, and puts the
rest into one new pack, in the order of their use: a kernel prefetches what follows its own weights.
"""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lowlite.runtime.memory import aligned_zeros
from lowlite.runtime.pool import Pool, Spans

Place = tuple[str, int]  # a pack's key, and an offset in it
NEW_PACK = ""  # stands for the key of a pack that is still being filled


class Scattered(NamedTuple):
    """Bytes that need not be copied together in order to be written to a file."""

    size: int
    pieces: tuple[tuple[int, np.ndarray], ...]  # by rising offset, with zeros between

    def gathered(self, guards: Spans = ()) -> np.ndarray:
        memory = aligned_zeros(self.size, guards)
        for offset, piece in self.pieces:
            memory[offset : offset + piece.size] = piece
        return memory

    def in_order(self) -> list[bytes | np.ndarray]:
        """The pieces, and the zeros around them."""
        parts: list[bytes | np.ndarray] = []
        end = 0
        for offset, piece in self.pieces:
            parts += [bytes(offset - end), piece]
            end = offset + piece.size
        return [*parts, bytes(self.size - end)]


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
        self._pieces: list[tuple[int, np.ndarray]] = []

    def place(self, array: np.ndarray) -> Place:
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        digest = hashlib.sha256(content.data).hexdigest()[:32]
        if digest in self._stored:
            return self._stored[digest]
        if digest not in self._offsets:
            self._offsets[digest] = self._pool.reserve(content.size)
            self._pieces.append((self._offsets[digest], content))
        return NEW_PACK, self._offsets[digest]

    @property
    def key(self) -> str:
        """Of the new pack. Equal keys mean equal bytes."""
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
