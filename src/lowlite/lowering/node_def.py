"""The attributes of a Flex operator.

Its custom options are a FlexBuffer vector of two strings: the name of a TensorFlow operator, and a
`NodeDef` protocol buffer. An attribute that has its default may be left out.
"""

import struct
from typing import Any, TypeVar

from flatbuffers import flexbuffers

from lowlite.errors import ModelError
from lowlite.model import Operator

T = TypeVar("T", bytes, int, float, bool)

# Field numbers: of the map in a NodeDef, of a map's entry, and of each type in an AttrValue.
_ATTRIBUTES, _KEY, _VALUE = 5, 1, 2
_FIELD_OF_TYPE = {bytes: 2, int: 3, float: 4, bool: 5}


def flex_attribute(operator: Operator, name: str, default: T) -> T:
    """An attribute, which must have the type of its default."""
    kind = type(default)
    try:
        entries = (dict(_fields(x)) for number, x in _node_def(operator) if number == _ATTRIBUTES)
        value = {entry[_KEY]: entry[_VALUE] for entry in entries}.get(name.encode())
        if value is None:
            return default
        return _decoded(dict(_fields(value))[_FIELD_OF_TYPE[kind]], kind)
    except ImportError:
        raise
    except Exception:  # FlexBuffers have no verifier, so damage can surface as anything.
        raise ModelError(f"its attribute {name} cannot be read. Convert the model again") from None


def _node_def(operator: Operator) -> list[tuple[int, Any]]:
    if not operator.custom_options:
        return []
    return _fields(bytes(flexbuffers.GetRoot(operator.custom_options).AsVector[1].AsStringBytes))


def _fields(message: bytes) -> list[tuple[int, Any]]:
    """Each field's number, with its bytes or its bits as an unsigned integer."""
    from google.protobuf import empty_pb2, unknown_fields  # slow to load, and seldom needed

    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [(field.field_number, field.data) for field in fields]


def _decoded(stored: Any, kind: type) -> Any:
    if kind is bytes:
        return memoryview(stored).tobytes()
    if kind is float:
        return struct.unpack("<f", struct.pack("<I", stored))[0]
    return kind(struct.unpack("<q", struct.pack("<Q", stored))[0])
