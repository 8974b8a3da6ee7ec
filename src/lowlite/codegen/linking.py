"""Linking ELF objects into an image: position-independent bytes that run wherever they are mapped.

Code and its constants lie side by side, so every reference is a short distance from the
instruction that makes it. An image has no imports and no writable data, and starts with its entry.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lowlite.errors import UnsupportedError

_HEADER = struct.Struct("<18xH20xQ12xH2x")  # the machine, and the sections' offset and number
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<IBxHQ8x")
_RELOCATION = struct.Struct("<QIIq")
_WORD = struct.Struct("<I")

_SYMBOL_TABLE, _RELOCATIONS = 2, 4  # kinds of section
_IS_LOADED = 2  # a section's flag
_UNDEFINED = 0  # as a symbol's section
_X86_64, _AARCH64 = 62, 183


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int


class _Symbol(NamedTuple):
    name: str
    is_global: bool
    section: int
    offset: int


def link(objects: Sequence[bytes], entry: str) -> bytes:
    """`entry` must be the first function of the first object."""
    image = bytearray()
    placed = [_Object(content, image) for content in objects]
    exports = {name: address for each in placed for name, address in each.exports()}
    assert exports[entry] == 0, entry
    for each in placed:
        each.relocate(image, exports)
    return bytes(image)


class _Object:
    """An object file whose code and constants have been appended to an image."""

    def __init__(self, content: bytes, image: bytearray) -> None:
        self._content = content
        self._machine, start, count = _HEADER.unpack_from(content)
        table = content[start : start + count * _SECTION.size]
        self._sections = [_Section(*fields) for fields in _SECTION.iter_unpack(table)]
        self._addresses: dict[int, int] = {}  # by the section's number
        for number, section in enumerate(self._sections):
            if section.flags & _IS_LOADED:
                image += bytes(-len(image) % max(section.alignment, 1))
                self._addresses[number] = len(image)
                image += self._bytes_of(section)
        self._symbols = list(self._read_symbols())

    def _bytes_of(self, section: _Section) -> bytes:
        return self._content[section.offset : section.offset + section.size]

    def _read_symbols(self) -> Iterator[_Symbol]:
        [table] = (section for section in self._sections if section.kind == _SYMBOL_TABLE)
        names = self._bytes_of(self._sections[table.link])
        for start, info, section, offset in _SYMBOL.iter_unpack(self._bytes_of(table)):
            yield _Symbol(names[start : names.index(0, start)].decode(), info > 15, section, offset)

    def exports(self) -> Iterator[tuple[str, int]]:
        for symbol in self._symbols:
            if symbol.is_global and symbol.section != _UNDEFINED:
                yield symbol.name, self._addresses[symbol.section] + symbol.offset

    def relocate(self, image: bytearray, exports: dict[str, int]) -> None:
        for section in self._sections:
            if section.kind != _RELOCATIONS or section.info not in self._addresses:
                continue
            for offset, kind, number, addend in _RELOCATION.iter_unpack(self._bytes_of(section)):
                place = self._addresses[section.info] + offset
                target = self._address_of(self._symbols[number], exports) + addend
                (word,) = _WORD.unpack_from(image, place)
                field = _FIELDS[self._machine, kind](place, target)
                _WORD.pack_into(image, place, word | field)

    def _address_of(self, symbol: _Symbol, exports: dict[str, int]) -> int:
        if symbol.section != _UNDEFINED:
            return self._addresses[symbol.section] + symbol.offset
        assert symbol.name in exports, f"generated code may not call {symbol.name}"
        return exports[symbol.name]


# Each kind of relocation gives the bits to set in a word, from its place and its target.


def _signed(distance: int, bits: int) -> int:
    if not -(2 ** (bits - 1)) <= distance < 2 ** (bits - 1):
        raise UnsupportedError("The model compiles to more code than this CPU's calls can span.")
    return distance % 2**bits


def _relative(place: int, target: int) -> int:
    return _signed(target - place, 32)


def _arm_branch(place: int, target: int) -> int:
    return _signed((target - place) // 4, 26)


def _arm_page(place: int, target: int) -> int:
    """For `adrp`, which counts 4 KiB pages whatever the system's page size."""
    pages = _signed((target >> 12) - (place >> 12), 21)
    return (pages & 3) << 29 | (pages >> 2) << 5


def _arm_within_page(size: int) -> Callable[[int, int], int]:
    """For the instruction after `adrp`, which counts in units of what it loads."""
    return lambda place, target: (target % 4096 // size) << 10


_FIELDS = {
    (_X86_64, 2): _relative,  # R_X86_64_PC32
    (_X86_64, 4): _relative,  # R_X86_64_PLT32
    (_AARCH64, 275): _arm_page,  # R_AARCH64_ADR_PREL_PG_HI21
    (_AARCH64, 277): _arm_within_page(1),  # R_AARCH64_ADD_ABS_LO12_NC
    (_AARCH64, 278): _arm_within_page(1),  # R_AARCH64_LDST8_ABS_LO12_NC
    (_AARCH64, 284): _arm_within_page(2),  # R_AARCH64_LDST16_ABS_LO12_NC
    (_AARCH64, 285): _arm_within_page(4),  # R_AARCH64_LDST32_ABS_LO12_NC
    (_AARCH64, 286): _arm_within_page(8),  # R_AARCH64_LDST64_ABS_LO12_NC
    (_AARCH64, 299): _arm_within_page(16),  # R_AARCH64_LDST128_ABS_LO12_NC
    (_AARCH64, 282): _arm_branch,  # R_AARCH64_JUMP26
    (_AARCH64, 283): _arm_branch,  # R_AARCH64_CALL26
}
