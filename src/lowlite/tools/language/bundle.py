"""A `.litertlm` bundle: `.tflite` models, a tokenizer and metadata, each in a section of the file.

A bare `.tflite` file is read as a bundle that has only a decoder.
"""

from __future__ import annotations

import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from lowlite.errors import Error, InputError, ModelError, UnsupportedError
from lowlite.jit.cache import digest, source_stamp
from lowlite.jit.source import Source
from lowlite.limits import MAX_TOKENIZER_BYTES
from lowlite.tools.notes import note

if TYPE_CHECKING:
    from lowlite.model import Model

Path = str | os.PathLike[str]

DECODER, HUGGING_FACE, SENTENCEPIECE = "prefill_decode", "hugging_face", "sentencepiece"
# The model that makes each of the decoder's inputs from a token.
EMBEDDERS = {"embeddings": "embedder", "per_layer_embeddings": "per_layer_embedder"}
_KINDS = {
    "HF_Tokenizer_Zlib": HUGGING_FACE,
    "SP_Tokenizer": SENTENCEPIECE,
    "LlmMetadataProto": "metadata",
    "ExecutorMetadataProto": "executor_metadata",
    "TFLiteWeights": "external_weights",
}
_SUPPORTED = {DECODER, *EMBEDDERS.values(), *_KINDS.values()} - {"external_weights"}


def is_bundle(path: Path) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False  # the reader of `.tflite` files says what is wrong with a path
    with open(path, "rb") as file:
        return file.read(8) == b"LITERTLM"


@contextmanager
def needing_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnsupportedError(
            f"Language models need {error.name}. Run `pip install '.[chat]'` in lowlite's folder."
        ) from None


@contextmanager
def parsing(name: str, part: str) -> Iterator[None]:
    """The libraries that parse a bundle's parts raise all kinds of errors for bad ones."""
    try:
        with needing_extra():
            yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise ModelError(
            f"{name} is damaged or cut short: its {part} cannot be read ({error}). "
            "Download or convert it again."
        ) from None


class Section(NamedTuple):
    kind: str
    span: range  # of the file's bytes

    @property
    def is_supported(self) -> bool:
        return self.kind in _SUPPORTED


class TokenizerFile(NamedTuple):
    name: str  # of the file, or of the bundle that holds it
    kind: str
    content: bytes


class CachingSource(Source):
    """A model that keeps its KV cache in variables. Only a compile has to rewrite it."""

    def __init__(self, path: Path, span: range | None) -> None:
        super().__init__(path, span)
        self.digest = bytes.fromhex(digest(self.digest, source_stamp("rewrite")))

    def parsed(self) -> Model:
        from lowlite.rewrite.kv_cache import keep_cache_in_variables

        keep_cache_in_variables(model := super().parsed())
        return model


class Bundle:
    def __init__(self, path: Path) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"A language model is the path of a file, not {type(path).__name__}.")
        self.path = os.fspath(path)
        with parsing(self.path, "header"):
            self.sections = list(_sections(self.path)) if is_bundle(path) else []
        with parsing(self.path, "metadata"):
            from litert_lm_builder.runtime.proto import executor_metadata_pb2, llm_metadata_pb2

            self.metadata: Any = llm_metadata_pb2.LlmMetadata.FromString(self._read("metadata"))
            executor = executor_metadata_pb2.ExecutorMetadata.FromString(
                self._read("executor_metadata")
            ).llm_executor_metadata
        self.sliding_window: int = executor.attention_mask_settings.sliding_window_size

    @property
    def unsupported(self) -> list[str]:
        return [*dict.fromkeys(x.kind for x in self.sections if not x.is_supported)]

    def note_unsupported(self) -> None:
        if parts := ", ".join(self.unsupported):
            note(f"{self.path} has parts that are not supported: {parts}. Only text will run.")

    def span(self, kind: str) -> range | None:
        return next((x.span for x in self.sections if x.kind == kind), None)

    def source(self, kind: str) -> Source:
        """One of its models, as it runs."""
        return (CachingSource if kind == DECODER else Source)(self.path, self._model_span(kind))

    def sources(self) -> list[Source]:
        """All that text needs."""
        return [*map(self.source, [DECODER, *filter(self.span, EMBEDDERS.values())])]

    def decoder(self) -> Model:
        """Just as the file has it."""
        return Source(self.path, self._model_span(DECODER)).parsed()

    def tokenizer(self) -> TokenizerFile | None:
        if self.span(HUGGING_FACE):
            with parsing(self.path, "tokenizer"):
                packed = self._read(HUGGING_FACE)[8:]  # after the unpacked size
                content = zlib.decompressobj().decompress(packed, MAX_TOKENIZER_BYTES)
            return TokenizerFile(self.path, HUGGING_FACE, content)
        if self.span(SENTENCEPIECE):
            return TokenizerFile(self.path, SENTENCEPIECE, self._read(SENTENCEPIECE))
        return None

    def _model_span(self, kind: str) -> range | None:
        if (span := self.span(kind)) is None and (self.sections or kind != DECODER):
            others = ", ".join(self.unsupported)
            raise UnsupportedError(
                f"{self.path} has no {kind} model, which generating text needs. "
                + (f"lowlite does not support its {others}." if others else "Use the whole bundle.")
            )
        return span

    def _read(self, kind: str) -> bytes:
        if not (span := self.span(kind)):
            return b""
        with open(self.path, "rb") as file:
            file.seek(span.start)
            return file.read(len(span))


def _sections(path: str) -> Iterator[Section]:
    from litert_lm_builder import litertlm_core as core
    from litert_lm_builder import litertlm_peek as peek

    size = os.path.getsize(path)
    with open(path, "rb") as file:
        start = file.read(core.HEADER_BEGIN_BYTE_OFFSET)
    # The library trusts these two fields.
    if (version := int.from_bytes(start[8:12], "little")) > core.LITERTLM_MAJOR_VERSION:
        raise UnsupportedError(
            f"{path} is a bundle of version {version}. Upgrade lowlite and litert-lm-builder."
        )
    end = int.from_bytes(start[core.HEADER_END_LOCATION_BYTE_OFFSET :], "little")
    if not core.HEADER_BEGIN_BYTE_OFFSET < end <= min(size, core.BLOCK_SIZE):
        raise ValueError(f"it claims to end at byte {end}")
    table = peek.read_litertlm_header(path, io.StringIO()).SectionMetadata()
    if not table.ObjectsLength():
        raise ValueError("it lists no sections")
    for entry in map(table.Objects, range(table.ObjectsLength())):
        if not end <= entry.BeginOffset() <= entry.EndOffset() <= size:
            raise ValueError(f"a section ends at byte {entry.EndOffset()}, but the file has {size}")
        kind = core.SECTION_DATA_TYPE_TO_STRING_MAP.get(entry.DataType(), "unknown section")
        if kind == "TFLiteModel":
            kind = (peek.get_model_type(entry) or DECODER).lower().removeprefix("tf_lite_")
        yield Section(_KINDS.get(kind, kind), range(entry.BeginOffset(), entry.EndOffset()))
