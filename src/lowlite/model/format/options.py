"""An operator's options: complete when read, and written back as the file had them."""

from typing import Any

import numpy as np

from lowlite.errors import ModelError
from lowlite.model.format.decoder import Record, Variant
from lowlite.model.format.schema import OPTION_FIELDS, OPTION_TABLES, TABLES, Field, defaults
from lowlite.model.graph import Operator


def stored_options(op: str, record: Record) -> Record | None:
    """The operator's own table. LiteRT ignores a table that belongs to another."""
    for name in OPTION_FIELDS:
        variant = record.get(name)
        if variant and variant.table == OPTION_TABLES.get(op):
            return variant.fields
    return None


def complete_options(op: str, stored: Record | None) -> dict[str, Any]:
    """Every option of the operator, with the schema's default for those that are not stored."""
    if (table := OPTION_TABLES.get(op)) is None:
        return {}
    options = (stored or defaults(table)).copy()
    for name, value in options.items():
        if value is None:
            options[name] = _empty(TABLES[table][name])
        elif isinstance(value, np.ndarray):
            options[name] = value.tobytes()
    return options


def _empty(field: Field) -> Any:
    return {"string": "", "uint8": b""}.get(field.type, ())


def option_variants(operator: Operator) -> dict[str, Variant | None]:
    """What to write in the operator's two option fields."""
    op = operator.op
    stored = stored_options(op, operator.extras)
    before = complete_options(op, stored)
    if unknown := operator.options.keys() - before.keys():
        raise ModelError(f"{op} has no option {min(unknown)!r}")
    options = complete_options(op, None) | operator.options
    table = OPTION_TABLES.get(op)
    if table is None or (options == before and operator.has_options == (stored is not None)):
        return {name: operator.extras.get(name) for name in OPTION_FIELDS}
    if not operator.has_options and options == complete_options(op, None):
        return dict.fromkeys(OPTION_FIELDS)
    # LiteRT requires some vectors even when empty, so all are written but this rare extension.
    if options.get("quant_spec") == b"":
        del options["quant_spec"]
    variant = Variant(table, options)
    return {name: variant if table in tables else None for name, tables in OPTION_FIELDS.items()}
