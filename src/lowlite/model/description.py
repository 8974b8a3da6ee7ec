"""TFLITE_METADATA: what a model's author says about its inputs and outputs.

It is a flatbuffer with a schema of its own, of which lowlite reads the few fields named here.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from flatbuffers.table import Table

from lowlite.errors import ModelError
from lowlite.model.graph import Model, Tensor

_ENTRY = "TFLITE_METADATA"

# The slots of fields, a line for each table. A union takes two: its tag, then its value.
_SUBGRAPHS = 3
_INPUTS, _OUTPUTS = 2, 3
_CONTENT, _PROCESS_UNITS, _FILES = 3, 4, 6
_FILE_NAME, _FILE_TYPE, _LOCALE = 0, 2, 3
_MEAN, _STD = 0, 1
_TRANSFORMATION, _DEFAULT_SCORE = 0, 1
_SAMPLE_RATE, _CHANNELS = 0, 1

_NORMALIZATION, _CALIBRATION = 1, 2  # tags of a process unit's options
_AUDIO = 4  # the tag of a content's properties
_CALIBRATION_TYPE = 4  # of a file
_LABEL_TYPES = (2, 3)  # names for the positions along an axis, and for the values

# Offsets may share a target, so vectors that are not bounded would multiply.
_MOST_ITEMS = 256


@dataclass(frozen=True)
class ScoreCalibration:
    file: str
    transformation: int
    default_score: float


@dataclass(frozen=True)
class LabelFile:
    name: str
    locale: str


@dataclass(frozen=True)
class Description:
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    sample_rate: int = 0
    channels: int = 0  # of sound
    label_files: tuple[LabelFile, ...] = ()
    calibration: ScoreCalibration | None = None


def read_descriptions(model: Model) -> dict[Tensor, Description]:
    """Those of the main graph's inputs and outputs, which are described by position."""
    graph, found = model.graphs[0], {}
    with _main_subgraph(model) as subgraph:
        for slot, tensors in (_OUTPUTS, graph.outputs), (_INPUTS, graph.inputs):
            if subgraph and len(entries := subgraph.entries(slot)) == len(tensors):
                for tensor, entry in zip(tensors, entries, strict=True):
                    found[tensor] = _describe(_Table(subgraph.Bytes, entry))
    return found


def reorder_outputs(model: Model, order: Sequence[int]) -> None:
    """Follow a change in the outputs' order, by rewriting a vector of offsets in place."""
    with _main_subgraph(model) as subgraph:
        if subgraph and len(entries := subgraph.entries(_OUTPUTS)) == len(order):
            content = bytearray(subgraph.Bytes)
            for entry, position in zip(entries, order, strict=True):
                struct.pack_into("<I", content, entry, subgraph.Indirect(entries[position]) - entry)
            model.metadata[_ENTRY] = bytes(content)


def _describe(tensor: "_Table") -> Description:
    normalization = _process_unit(tensor, _NORMALIZATION)
    content = tensor.table(_CONTENT)
    audio = content and content.variant(_AUDIO)
    return Description(
        normalization.floats(_MEAN) if normalization else (),
        normalization.floats(_STD) if normalization else (),
        audio.number(_SAMPLE_RATE, "<I") if audio else 0,
        audio.number(_CHANNELS, "<I") if audio else 0,
        tuple(LabelFile(x.text(_FILE_NAME), x.text(_LOCALE)) for x in _files(tensor, _LABEL_TYPES)),
        _calibration(tensor),
    )


def _calibration(tensor: "_Table") -> ScoreCalibration | None:
    options, files = _process_unit(tensor, _CALIBRATION), _files(tensor, [_CALIBRATION_TYPE])
    if not (options and files):
        return None
    return ScoreCalibration(
        files[0].text(_FILE_NAME),
        options.number(_TRANSFORMATION, "B"),
        options.number(_DEFAULT_SCORE, "<f"),
    )


def _process_unit(tensor: "_Table", tag: int) -> "_Table | None":
    units = (unit.variant(tag) for unit in tensor.tables(_PROCESS_UNITS))
    return next(filter(None, units), None)


def _files(tensor: "_Table", types: Sequence[int]) -> list["_Table"]:
    return [file for file in tensor.tables(_FILES) if file.number(_FILE_TYPE, "b") in types]


@contextmanager
def _main_subgraph(model: Model) -> Iterator["_Table | None"]:
    try:
        content = model.metadata.get(_ENTRY)
        yield next(_Table(content, 0).tables(_SUBGRAPHS), None) if content else None
    except (struct.error, TypeError):
        raise ModelError(f"The model's {_ENTRY} is damaged. Write it again.") from None


class _Table(Table):
    """The table that the offset at `pointer` leads to, with its fields by slot."""

    def __init__(self, content: bytes, pointer: int) -> None:
        super().__init__(content, Table(content, 0).Indirect(pointer))

    def _offset(self, slot: int) -> int:
        return self.Offset(4 + 2 * slot)

    def number(self, slot: int, code: str) -> Any:
        offset = self._offset(slot)
        return offset and struct.unpack_from(code, self.Bytes, self.Pos + offset)[0]

    def entries(self, slot: int, width: int = 4) -> range:
        """Where a vector's elements are."""
        if not (offset := self._offset(slot)):
            return range(0)
        return range(start := self.Vector(offset), start + width * self.VectorLen(offset), width)

    def text(self, slot: int) -> str:
        span = self.entries(slot, 1)[:_MOST_ITEMS]
        return self.Bytes[span.start : span.stop].decode(errors="replace")

    def floats(self, slot: int) -> tuple[float, ...]:
        span = self.entries(slot)[:_MOST_ITEMS]
        return struct.unpack_from(f"<{len(span)}f", self.Bytes, span.start)

    def table(self, slot: int) -> "_Table | None":
        offset = self._offset(slot)
        return _Table(self.Bytes, self.Pos + offset) if offset else None

    def tables(self, slot: int) -> Iterator["_Table"]:
        return (_Table(self.Bytes, entry) for entry in self.entries(slot)[:_MOST_ITEMS])

    def variant(self, tag: int) -> "_Table | None":
        """The union that this table begins with, if it is of that kind."""
        return self.table(1) if self.number(0, "B") == tag else None
