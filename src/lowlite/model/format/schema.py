"""The facts of the file format: tables, fields, enums, and which options an operator takes."""

import json
import os
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple


class Field(NamedTuple):
    slot: int
    type: str  # a scalar, "string", a table or a union; for a vector, of its elements
    vector: bool = False
    enum: str | None = None
    default: Any = 0  # of a scalar, as stored


# The `struct` code of each scalar type, which NumPy understands too.
SCALARS = {
    "bool": "?",
    "int8": "b",
    "uint8": "B",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "uint64": "Q",
    "float32": "f",
}

with open(os.path.join(os.path.dirname(__file__), "schema.json"), "rb") as file:
    _FACTS = json.load(file)

ENUMS: dict[str, list[str]] = _FACTS["enums"]
UNIONS: dict[str, list[str]] = _FACTS["unions"]
TABLES: dict[str, dict[str, Field]] = {
    table: {name: Field(**facts) for name, facts in fields.items()}
    for table, fields in _FACTS["tables"].items()
}
OPERATORS = ENUMS["BuiltinOperator"]

IDENTIFIER = b"TFL3"
VERSION = 3
UNKNOWN = "UNKNOWN_"  # and its number name an enum's member that is newer than the schema


@dataclass(frozen=True, eq=False)
class Schema:
    """A kind of flatbuffer: the model file, or one of those that its metadata holds."""

    identifier: bytes
    tables: dict[str, dict[str, Field]]
    unions: dict[str, list[str]]


MODEL = Schema(IDENTIFIER, TABLES, UNIONS)

# The two fields of an operator that can hold its options, and the tables that each can hold.
OPTION_FIELDS = {
    name: UNIONS[TABLES["Operator"][name].type][1:]
    for name in ("builtin_options", "builtin_options2")
}

# An operator's table is named after it, but for these.
_SHARED_OPTIONS = {
    "Conv3DOptions": ["CONV_3D_TRANSPOSE"],
    "L2NormOptions": ["L2_NORMALIZATION"],
    "MaximumMinimumOptions": ["MAXIMUM", "MINIMUM"],
    "Pool2DOptions": ["AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"],
    "RandomOptions": ["MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"],
    "ReducerOptions": [
        "MEAN",
        "REDUCE_ALL",
        "REDUCE_ANY",
        "REDUCE_MAX",
        "REDUCE_MIN",
        "REDUCE_PROD",
        "SUM",
    ],
    "SequenceRNNOptions": ["UNIDIRECTIONAL_SEQUENCE_RNN"],
}


def _option_tables() -> dict[str, str]:
    by_spelling = {op.replace("_", "") + "OPTIONS": op for op in OPERATORS}
    named = {by_spelling[table.upper()]: table for table in TABLES if table.upper() in by_spelling}
    return named | {op: table for table, ops in _SHARED_OPTIONS.items() for op in ops}


OPTION_TABLES = _option_tables()


def option_fields(op: str) -> dict[str, Field]:
    return TABLES[OPTION_TABLES[op]] if op in OPTION_TABLES else {}


@cache
def defaults(table: str, schema: Schema = MODEL) -> dict[str, Any]:
    """What each field reads as when the file leaves it out: None, unless it is a scalar."""
    return {name: _default(field) for name, field in schema.tables[table].items()}


def _default(field: Field) -> Any:
    if field.vector or field.type not in SCALARS:
        return None
    if field.enum:
        return ENUMS[field.enum][field.default]
    return {"bool": bool, "float32": float}.get(field.type, int)(field.default)


def member_name(enum: str, number: int) -> str:
    return ENUMS[enum][number] if 0 <= number < len(ENUMS[enum]) else f"{UNKNOWN}{number}"


def member_number(enum: str, name: str) -> int:
    """The inverse of `member_name`. Raises ValueError for any other name."""
    is_unknown = isinstance(name, str) and name.startswith(UNKNOWN)
    return int(name.removeprefix(UNKNOWN)) if is_unknown else ENUMS[enum].index(name)


def operator_name(code: int) -> str:
    return member_name("BuiltinOperator", code)


def operator_code(name: str) -> int:
    return member_number("BuiltinOperator", name)
