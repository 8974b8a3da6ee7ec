"""Flatbuffer tables to dictionaries, as the schema directs, trusting nothing in the file.

The `flatbuffers` package has no verifier for Python, and its accessors cost several calls a field.
"""

import struct
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lowlite.errors import ModelError
from lowlite.model.format.refusals import LimitError
from lowlite.model.format.schema import MODEL, SCALARS, Field, Schema, defaults, member_name

Record = dict[str, Any]


class Variant(NamedTuple):
    """The value of a union. A table that is newer than the schema has no fields to show."""

    table: str
    fields: Record | None


# Vectors here run to thousands of elements, so they stay views of the file, as bytes do.
_BULK_TABLES = {"QuantizationParameters", "Int32Vector", "Uint16Vector"}

# Offsets may share a target, so that a small file could describe an enormous model. Decoding may
# visit this many times the size of the file; converters' output needs about once.
_MAX_EXPANSION = 16

_unsigned = struct.Struct("<I").unpack_from
_signed = struct.Struct("<i").unpack_from
_vtable_length = struct.Struct("<H").unpack_from


class _Layout(NamedTuple):
    """How to read the tables that share one vtable."""

    size: int
    scalars: list[tuple[str, int, Callable[..., tuple[Any, ...]]]]
    others: list[tuple[str, int, Callable[[int], Any]]]


class Decoder:
    def __init__(self, content: bytes | memoryview, schema: Schema = MODEL) -> None:
        self.schema = schema
        self.content = content
        self.bytes = np.frombuffer(content, np.uint8)
        self.end = 0  # of everything read so far
        self.skipped: str | None = None  # a field or table that is newer than the schema
        self._allowance = _MAX_EXPANSION * len(content)
        self._layouts: dict[tuple[str, int], _Layout] = {}

    def root(self, table: str) -> Record:
        try:
            return self._table(table, 0)
        except struct.error:
            raise self._outside() from None

    def view(self, start: int, size: int) -> np.ndarray:
        self._reach(start + size)
        return self.bytes[start : start + size]

    def copy(self, view: np.ndarray | None) -> bytes:
        if view is None:
            return b""
        self.spend(len(view))
        return view.tobytes()

    def _outside(self) -> ModelError:
        return ModelError(f"it points outside its own {len(self.content):,} bytes")

    def _reach(self, end: int) -> None:
        if end > self.end:
            if end > len(self.content):
                raise self._outside()
            self.end = end

    def spend(self, size: int) -> None:
        """Account for visiting or copying `size` bytes."""
        self._allowance -= size
        if self._allowance < 0:
            raise LimitError(f"it describes far more than {len(self.content):,} bytes can hold")

    def _table(self, table: str, pointer: int) -> Record:
        content = self.content
        start = pointer + _unsigned(content, pointer)[0]
        key = table, start - _signed(content, start)[0]
        size, scalars, others = self._layouts.get(key) or self._layout(*key)
        self._reach(start + size)
        self.spend(16)
        record = defaults(table, self.schema).copy()
        for name, offset, unpack in scalars:
            (record[name],) = unpack(content, start + offset)
        for name, offset, read in others:
            record[name] = read(start + offset)
        return record

    def _layout(self, table: str, vtable: int) -> _Layout:
        if vtable < 0:
            raise self._outside()
        (length,) = _vtable_length(self.content, vtable)
        if length < 4 or length % 2:
            raise ModelError(f"a {table} table has no valid layout")
        self._reach(vtable + length)
        self.spend(length)
        offsets = struct.unpack_from(f"<{length // 2 - 2}H", self.content, vtable + 4)
        fields = self.schema.tables[table]
        known_slots = max((field.slot + 1 for field in fields.values()), default=0)
        if any(offsets[known_slots:]):
            self.skipped = f"a field of its {table} table"

        def offset_of(slot: int) -> int:
            return offsets[slot] if slot < len(offsets) else 0

        # Not the size that the vtable states: some writers share one between tables of any size.
        ends = (offset_of(x.slot) + _width(x) for x in fields.values() if offset_of(x.slot))
        layout = self._layouts[table, vtable] = _Layout(max(ends, default=4), [], [])
        for name, field in fields.items():
            if not (offset := offset_of(field.slot)):
                continue
            if field.type in self.schema.unions:
                if tag := offset_of(field.slot - 1):
                    read = partial(self._union, field.type, tag - offset)
                    layout.others.append((name, offset, read))
            elif field.type in SCALARS and not field.vector and not field.enum:
                unpack = struct.Struct("<" + SCALARS[field.type]).unpack_from
                layout.scalars.append((name, offset, unpack))
            else:
                layout.others.append((name, offset, self._reader(table, field)))
        return layout

    def _reader(self, table: str, field: Field) -> Callable[[int], Any]:
        if field.type == "string":
            return self._strings if field.vector else self._string
        if field.type in self.schema.tables:
            return partial(self._tables if field.vector else self._table, field.type)
        code = SCALARS[field.type]
        if field.enum:
            return partial(self._enums if field.vector else self._enum, field.enum, code)
        if field.type == "uint8":
            return self._bytes
        if table in _BULK_TABLES:
            return partial(self._array, np.dtype(field.type))
        return partial(self._tuple, code, struct.calcsize(code))

    def _extent(self, pointer: int, width: int) -> tuple[int, int]:
        """The start and length of a vector that is about to be visited."""
        start = pointer + _unsigned(self.content, pointer)[0] + 4
        (length,) = _unsigned(self.content, start - 4)
        self._reach(start + length * width)
        self.spend(length * width)
        return start, length

    def _bytes(self, pointer: int) -> np.ndarray:
        start = pointer + _unsigned(self.content, pointer)[0]
        return self.view(start + 4, _unsigned(self.content, start)[0])

    def _string(self, pointer: int) -> str:
        start, length = self._extent(pointer, 1)
        self._reach(start + length + 1)  # the terminator
        return str(self.content[start : start + length], "utf-8", "replace")

    def _strings(self, pointer: int) -> list[str]:
        start, length = self._extent(pointer, 4)
        return [self._string(element) for element in range(start, start + 4 * length, 4)]

    def _tuple(self, code: str, width: int, pointer: int) -> tuple[Any, ...]:
        start, length = self._extent(pointer, width)
        return struct.unpack_from(f"<{length}{code}", self.content, start)

    def _array(self, dtype: np.dtype, pointer: int) -> np.ndarray:
        start, length = self._extent(pointer, dtype.itemsize)
        return np.ndarray(length, dtype, self.bytes, start)

    def _tables(self, table: str, pointer: int) -> list[Record]:
        start, length = self._extent(pointer, 4)
        return [self._table(table, element) for element in range(start, start + 4 * length, 4)]

    def _enum(self, enum: str, code: str, position: int) -> str:
        return member_name(enum, struct.unpack_from("<" + code, self.content, position)[0])

    def _enums(self, enum: str, code: str, pointer: int) -> tuple[str, ...]:
        numbers = self._tuple(code, struct.calcsize(code), pointer)
        return tuple(member_name(enum, number) for number in numbers)

    def _union(self, union: str, distance_to_tag: int, pointer: int) -> Variant | None:
        (tag,) = struct.unpack_from("B", self.content, pointer + distance_to_tag)
        tables = self.schema.unions[union]
        if tag >= len(tables):
            self.skipped = f"its {union} table {tag}"
            return Variant(f"{union} table {tag}", None)
        return Variant(tables[tag], self._table(tables[tag], pointer)) if tag else None


def _width(field: Field) -> int:
    """The bytes that a field takes in its table: a scalar's own, or those of an offset."""
    is_scalar = field.type in SCALARS and not field.vector
    return struct.calcsize(SCALARS[field.type]) if is_scalar else 4
