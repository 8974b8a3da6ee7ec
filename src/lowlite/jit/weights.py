"""A model's packed weights in the cache, which all of its shapes and signatures share."""

import weakref

from lowlite.jit.cache import Cache, digest, host_stamp
from lowlite.runtime.weights import Pack, Packer, Place

# So that the interpreters of one process map a pack, and check it, only once.
_IN_USE = weakref.WeakValueDictionary[str, Pack]()


class Weights:
    """Under `key`, the cache lists where each array is. Only a compile reads that list."""

    def __init__(self, cache: Cache, key: str, guard: str) -> None:
        self._cache, self._key, self._guard = cache, key, guard
        self._packs: dict[str, Pack] = {}
        self._places: dict[str, Place] = {}

    def find(self, key: str) -> Pack | None:
        if key not in self._packs:
            pack = _IN_USE.get(key)
            if pack is None and (content := self._cache.read(_entry(key))) is not None:
                pack = Pack.guarded(*content)
            if pack is None:
                return None
            self._packs[key] = _IN_USE[key] = pack
        return self._packs[key]

    def packer(self) -> Packer:
        """Knows the arrays that any process has stored, unless their pack has left the cache."""
        listed: dict[str, Place] = self._cache.read(self._key) or {}
        keys = {key for key, _ in listed.values()}
        present = {key for key in keys if self._cache.holds(_entry(key)) and self.find(key)}
        self._places |= {array: place for array, place in listed.items() if place[0] in present}
        return Packer(self._places, self._guard)

    def add(self, packer: Packer) -> None:
        """Store the packer's new pack. Mapped from the disk, it takes no memory of its own."""
        if not packer.content.size:
            return
        key = packer.key
        self._cache.write(_entry(key), (packer.content, packer.guards))
        if self.find(key) is None:  # the cache did not take it
            self._packs[key] = _IN_USE[key] = Pack(packer.content.gathered(packer.guards))
        self._places |= packer.places
        self._cache.write(self._key, dict(self._places))


def _entry(pack: str) -> str:
    """A pack's key names recipes, from which another version of lowlite may make other bytes."""
    return digest(host_stamp(), pack)
