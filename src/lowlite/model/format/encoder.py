"""Dictionaries to flatbuffer tables, as the schema directs: the inverse of the decoder."""

import struct
from functools import partial
from typing import Any

import flatbuffers
import numpy as np

from lowlite.errors import ModelError, UnsupportedError
from lowlite.model.format.decoder import Record
from lowlite.model.format.schema import MODEL, SCALARS, Field, Schema, member_number

# The schema asks this of weights, so that kernels can load them from the mapped file.
ALIGNMENT = 16


def encode(table: str, record: Record, size_hint: int, schema: Schema = MODEL) -> bytearray:
    builder = flatbuffers.Builder(size_hint)
    builder.Finish(_table(builder, schema, table, record), schema.identifier)
    return builder.Output()


def _table(builder: flatbuffers.Builder, schema: Schema, table: str, record: Record) -> int:
    """Write what the record points to, then the record. A field that is None is left out."""
    fields = schema.tables[table]
    slots = []
    for name, value in record.items():
        if value is not None:
            try:
                slots += _slots(builder, schema, fields[name], value)
            except (ModelError, UnsupportedError):
                raise
            except (TypeError, ValueError, OverflowError, struct.error):
                raise ModelError(f"{table}.{name} cannot hold {value!r}") from None
    builder.StartObject(max((field.slot + 1 for field in fields.values()), default=0))
    for slot, kind, value in slots:
        getattr(builder, f"Prepend{kind}")(value)
        builder.Slot(slot)
    return builder.EndObject()


def _slots(
    builder: flatbuffers.Builder, schema: Schema, field: Field, value: Any
) -> list[tuple[int, str, Any]]:
    """A field's slots, each with the builder's name for its type and its value."""
    if field.vector:
        offset = _vector(builder, schema, field, value)
    elif field.type in SCALARS:
        number = member_number(field.enum, value) if field.enum else value
        struct.pack("<" + SCALARS[field.type], number)  # raises here, where the field is known
        return [] if number == field.default else [(field.slot, field.type.capitalize(), number)]
    elif field.type == "string":
        offset = builder.CreateString(value)
    elif field.type in schema.tables:
        offset = _table(builder, schema, field.type, value)
    elif value.fields is None:
        raise UnsupportedError(
            f"The model cannot be written: its {value.table} is newer than lowlite's schema "
            "and would be lost. Upgrade lowlite."
        )
    else:
        return [
            (field.slot, "UOffsetTRelative", _table(builder, schema, value.table, value.fields)),
            (field.slot - 1, "Uint8", schema.unions[field.type].index(value.table)),
        ]
    return [(field.slot, "UOffsetTRelative", offset)]


def _vector(builder: flatbuffers.Builder, schema: Schema, field: Field, values: Any) -> int:
    if field.type in schema.tables or field.type == "string":
        is_text = field.type == "string"
        write = builder.CreateString if is_text else partial(_table, builder, schema, field.type)
        offsets = list(map(write, values))
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    if field.type == "uint8":
        builder.Prep(ALIGNMENT, len(values))
        return builder.CreateByteVector(bytes(values))
    if field.enum:
        values = [member_number(field.enum, value) for value in values]
    return builder.CreateNumpyVector(np.asarray(values, field.type).reshape(-1))
