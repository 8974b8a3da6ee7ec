"""From a file to a Model: decode the tables, resolve their indices, then validate.

As in LiteRT, a fault in something that no run can reach does not stop a model from loading. That
part is emptied or left out, so everything in a loaded Model is valid.
"""

import mmap
import os
import stat
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TypeAlias, TypeVar

import numpy as np

from lowlite.errors import InputError, ModelError, UnsupportedError, check_path
from lowlite.model.calls import live_graphs
from lowlite.model.format import schema, validation
from lowlite.model.format.archive import split_tail
from lowlite.model.format.decoder import Decoder, Record
from lowlite.model.format.mending import mend_tensor, settle_empty_tensors
from lowlite.model.format.options import complete_options, stored_options
from lowlite.model.format.refusals import LimitError, SchemaError, explained, located
from lowlite.model.graph import Buffer, Graph, Model, Operator, Quantization, Signature, Tensor
from lowlite.model.numbering import set_baseline
from lowlite.model.sparsity import Level, Sparsity

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Model

_Item = TypeVar("_Item")
_MOST_COPIED = 2**28
_NO_BYTES = np.frombuffer(b"", np.uint8)
_COMPRESSION_ENTRY = "COMPRESSION_METADATA"  # TFLite Micro's, with indices of tensors and buffers


def load(source: ModelSource) -> Model:
    """The model in a file or in bytes. A file of more than 256 MiB is mapped, not copied."""
    if isinstance(source, Model):
        return source
    content = content_of(source)
    if not isinstance(source, str | os.PathLike):
        return read(content)
    # A mapping follows its file as that is overwritten, and reading past a new end is fatal.
    return read(bytes(content) if len(content) <= _MOST_COPIED else content, os.fspath(source))


def content_of(source: ModelSource) -> bytes | memoryview:
    """The bytes of a model's file. For a path, they are a mapping of it."""
    if isinstance(source, Model):
        from lowlite.model.format.writer import write_runnable

        with suppress(ModelError, UnsupportedError):
            return source.to_bytes()
        return write_runnable(source)  # one that cannot be saved can still run
    if isinstance(source, str | os.PathLike):
        return _map(source)
    try:
        view = memoryview(source)
    except TypeError:
        raise InputError(
            f"A model is a path, bytes or a lowlite.Model, not {type(source).__name__}."
        ) from None
    if isinstance(source, bytes):
        return source
    return view.cast("B") if view.readonly and view.c_contiguous and view.nbytes else bytes(view)


def _map(path: str | os.PathLike[str]) -> bytes | memoryview:
    check_path(path)
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "it is not a file")
        if status.st_size == 0:
            return b""  # which cannot be mapped
        with open(path, "rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise InputError(f"Cannot open {os.fspath(path)}: {error.strerror}.") from None


def read(content: bytes | memoryview, name: str = "The content") -> Model:
    """Parse and validate a model. `name` is what errors call it."""
    if content[4:8] != schema.IDENTIFIER:
        raise ModelError(f"{name} is not a TensorFlow Lite model: {_diagnose(content)}.")
    try:
        return _Reader(content).model()
    except ModelError as error:
        raise explained(error, name) from None


_LOOKALIKES = {
    b"version https://git-lfs": "it is a Git LFS pointer. Run `git lfs pull`",
    b"PK\x03\x04": "it is a zip, such as a .task bundle. Unpack the .tflite file from it",
    b"LITERTLM": "it is a .litertlm bundle of a language model. Run it with `lowlite chat` or "
    "lowlite.LanguageModel. The commands inspect, check, bench and compile take it too",
    b"\x1f\x8b": "it is compressed with gzip. Unpack it first",
    b"\x89HDF": "it is an HDF5 file, as Keras writes. Convert it to .tflite first",
    b"<": "it looks like a web page. Download the raw file",
}


def _diagnose(content: bytes | memoryview) -> str:
    for start, advice in _LOOKALIKES.items():
        if content[: len(start)] == start:
            return advice
    return f"it {'lacks the TFL3 identifier' if content else 'is empty'}. Pass a .tflite file"


class _Reader:
    """Takes from each record the fields it interprets. What remains is the object's `extras`."""

    def __init__(self, content: bytes | memoryview) -> None:
        self.decoder = Decoder(content)
        self.root = self.decoder.root("Model")
        self.codes: list[Record] = self.root.pop("operator_codes") or []
        self.external = {entry["id"] for entry in self.root["external_buffers"] or ()}
        self.ignored: list[ModelError] = []  # the faults of parts that no run reaches
        self.buffer_records: list[Record] = self.root.pop("buffers") or []
        self.buffers: dict[int, Buffer | None] = {}
        # Unused ones too, which would otherwise seem to follow the model.
        for index in range(len(self.buffer_records)):
            with suppress(ModelError):
                self.buffer(index)

    def model(self) -> Model:
        root = self.root
        if (version := root.pop("version")) != schema.VERSION:
            raise SchemaError(f"its schema version is {version}, not {schema.VERSION}")
        metadata = self.metadata(root.pop("metadata") or ())
        if _COMPRESSION_ENTRY in metadata:
            raise SchemaError("its weights are compressed for TFLite Micro")
        root["metadata_buffer"] = [self.stored(n) or b"" for n in root["metadata_buffer"] or ()]
        model = Model([], [], metadata, root.pop("description") or "", extras=root)
        self.add_graphs(model, root.pop("subgraphs") or [], root.pop("signature_defs") or [])
        validation.check_whole(model)
        set_baseline(model)
        before, model.archive, after = split_tail(self.decoder.bytes[self.decoder.end :])
        root["trailers"] = before, after
        if reason := self.why_sealed(model, before):
            root["sealed"] = self.decoder.bytes, reason
        return model

    def why_sealed(self, model: Model, trailer: bytes) -> str | None:
        """Why the file cannot be written afresh without loss, if so."""
        if skipped := self.decoder.skipped:
            return f"{skipped} is newer than lowlite's schema, and would be lost. Upgrade lowlite"
        for fault in self.ignored:
            if isinstance(fault, LimitError | SchemaError):
                return f"{fault}, so lowlite could not keep that part"
        places = range(self.decoder.end, self.decoder.end + len(trailer))
        if any(trailer) and _may_point_into(places, model):
            return (
                "it finds the data that follows it by offset, as a model compiled for an NPU does. "
                "Change the model before it is compiled"
            )
        return None

    def buffer(self, index: int) -> Buffer | None:
        if index not in self.buffers:
            record, buffer = _pick(self.buffer_records, index, "buffer"), None
            if record["data"] is not None:
                buffer = Buffer(record["data"])
            elif record["offset"] > 1:  # 1 is the converter's placeholder
                buffer = Buffer(self.decoder.view(record["offset"], record["size"]), "appended")
            self.buffers[index] = buffer
        return self.buffers[index]

    def stored(self, index: int) -> bytes | None:
        """A copy of a buffer, or None if the index is stale."""
        if index not in self.buffers:
            return None
        buffer = self.buffers[index]
        return self.decoder.copy(buffer.content if buffer else None)

    def metadata(self, entries: Sequence[Record]) -> dict[str, bytes]:
        """Of entries with one name, LiteRT takes the last that is not empty."""
        metadata: dict[str, bytes] = {}
        for entry in entries:
            name, content = entry["name"] or "", self.stored(entry["buffer"])
            if content is not None:
                metadata[name] = content or metadata.get(name, b"")
        return metadata

    def add_graphs(self, model: Model, records: list[Record], signatures: list[Record]) -> None:
        if not records:
            raise ModelError("it has no subgraphs")
        faults: dict[int, ModelError] = {}
        for number, record in enumerate(records):
            name = record.pop("name") or ""
            try:
                graph = self.graph(number, name, record)
                validation.check_operators(graph, number, len(records))
            except ModelError as error:
                graph, faults[number] = Graph(name), error
            model.graphs.append(graph)
        for record in signatures:
            if fault := faults.get(record["subgraph_index"]):
                raise fault
            with suppress(ModelError):  # a tool that cut the graph left the signature stale
                model.signatures.append(_signature(record, model.graphs))
        if faults and (needed := faults.keys() & live_graphs(model)):
            raise faults[min(needed)]
        self.ignored += faults.values()

    def graph(self, number: int, name: str, record: Record) -> Graph:
        graph = Graph(name, extras=record)
        faults = self.add_tensors(graph, record.pop("tensors") or [])
        for index, entry in enumerate(record.pop("operators") or ()):
            try:
                graph.operators.append(self.operator(entry, graph.tensors))
            except ModelError as error:
                raise located(error, number, f"node {index}") from None
        try:
            graph.inputs = _tensors(graph.tensors, record.pop("inputs"))
            graph.outputs = _tensors(graph.tensors, record.pop("outputs"))
        except ModelError as error:
            raise located(error, number, "the inputs and outputs") from None
        settle_empty_tensors(graph)
        self.check_tensors(graph, number, faults)
        return graph

    def add_tensors(self, graph: Graph, records: list[Record]) -> dict[Tensor, ModelError]:
        """Those that cannot be read are left empty, and returned with their faults."""
        # Quantization can refer to a later tensor, so all exist before any is filled in.
        graph.tensors = [
            Tensor(record.pop("name") or "", record.pop("shape") or (), record.pop("type"))
            for record in records
        ]
        faults = {}
        for tensor, record in zip(graph.tensors, records, strict=True):
            try:
                self.fill_tensor(tensor, record, graph.tensors)
            except ModelError as error:
                faults[tensor] = error
                _empty(tensor)
        return faults

    def check_tensors(self, graph: Graph, number: int, faults: dict[Tensor, ModelError]) -> None:
        for tensor in graph.tensors:
            try:
                validation.check_tensor(tensor)
            except ModelError as error:
                faults[tensor] = error
        if not faults:
            return
        used = _used_tensors(graph, faults)
        indices = {tensor: index for index, tensor in enumerate(graph.tensors)}
        for tensor, problem in faults.items():
            fault = located(problem, number, validation.tensor_place(indices[tensor], tensor))
            if tensor in used:
                raise fault
            self.ignored.append(fault)
            _empty(tensor)

    def fill_tensor(self, tensor: Tensor, record: Record, tensors: list[Tensor]) -> None:
        validation.check_member("TensorType", tensor.type)
        validation.check_rank(tensor.shape)
        tensor.shape_signature = record.pop("shape_signature") or None
        tensor.is_variable = record.pop("is_variable")
        if index := record.pop("buffer"):
            tensor.buffer = self.buffer(index)
        if (identifier := record["external_buffer"]) and identifier not in self.external:
            raise ModelError(f"there is no external buffer {identifier}")
        if (sparsity := record.pop("sparsity")) and (tensor.buffer or identifier):
            tensor.sparsity = self.sparsity(sparsity)
        if tensor.type == "STRING" and tensor.buffer:
            self.decoder.spend(len(tensor.buffer.content) // 4)  # validation visits the offsets
        if quantization := record["quantization"]:
            tensor.quantization = self.quantization(quantization, tensors)
        tensor.extras = record
        mend_tensor(tensor)

    def quantization(self, record: Record, tensors: list[Tensor]) -> Quantization | None:
        scale, details = record["scale"], record.pop("details")
        if details and details.fields is None:  # newer than the schema; LiteRT goes by the scales
            details = None
        if details is None and (scale is None or len(scale) == 0):
            return None
        scale, zero_point = record.pop("scale"), record.pop("zero_point")
        affine = (
            _NO_BYTES.view(np.float32) if scale is None else scale,
            _NO_BYTES.view(np.int64) if zero_point is None else zero_point,
            record.pop("quantized_dimension"),
        )
        if details is None:
            return Quantization(*affine)
        table, fields = details
        if table == "CustomQuantization":
            return Quantization(*affine, custom=self.decoder.copy(fields["custom"]))
        if table == "MultiAxisQuantization" and not fields["quantized_dimensions"]:
            raise ModelError("its multi-axis quantization has no axes")
        return Quantization(
            *affine,
            block_size=fields["block_size"],
            block_scales=_pick(tensors, fields["scales"], "tensor"),
            block_zero_points=_optional_tensor(tensors, fields["zero_points"]),
            block_shape=fields.get("block_shape") or (),
            axes=fields.get("quantized_dimensions") or (),
        )

    def sparsity(self, record: Record) -> Sparsity:
        levels = tuple(map(self.level, record["dim_metadata"] or ()))
        return Sparsity(record["traversal_order"] or (), record["block_map"] or (), levels)

    def level(self, record: Record) -> Level:
        validation.check_member("DimensionType", record["format"])
        if record["format"] == "DENSE":
            return Level(record["dense_size"])
        vectors = []
        for name in ("array_segments", "array_indices"):
            variant = record[name]
            if variant is None or variant.fields is None or variant.fields["values"] is None:
                raise ModelError(f"a compressed sparse level has no {name}")
            vectors.append(variant.fields["values"])
            self.decoder.spend(len(vectors[-1]))
        return Level(record["dense_size"], *vectors)

    def operator(self, record: Record, tensors: list[Tensor]) -> Operator:
        code = _pick(self.codes, record.pop("opcode_index"), "operator code")
        # Old files have only the byte; new ones put 127 there for the codes that outgrew it.
        op = schema.operator_name(max(code["builtin_code"], code["deprecated_builtin_code"]))
        if op == "CUSTOM" and code["custom_code"] is None:
            raise ModelError("a custom operator has no name")
        stored = stored_options(op, record)
        for value in (stored or {}).values():
            if isinstance(value, np.ndarray):
                self.decoder.spend(len(value))
        custom_options, offset = record.pop("custom_options"), record["large_custom_options_offset"]
        if custom_options is None and offset > 1 and op == "CUSTOM":
            custom_options = self.decoder.view(offset, record["large_custom_options_size"])
        # Only quantized LSTMs read these, and they say so if there are none.
        intermediates = record.pop("intermediates") or ()
        is_stale = not all(0 <= index < len(tensors) for index in intermediates)
        return Operator(
            op,
            inputs=[_optional_tensor(tensors, index) for index in record.pop("inputs") or ()],
            outputs=_tensors(tensors, record.pop("outputs")),
            options=complete_options(op, stored),
            version=code["version"],
            custom_code=code["custom_code"],
            custom_options=self.decoder.copy(custom_options),
            intermediates=[] if is_stale else _tensors(tensors, intermediates),
            has_options=stored is not None,
            extras=record,
        )


def _pick(items: Sequence[_Item], index: int, kind: str) -> _Item:
    if not 0 <= index < len(items):
        raise ModelError(f"there is no {kind} {index} among {len(items)}")
    return items[index]


def _tensors(tensors: list[Tensor], indices: tuple[int, ...] | None) -> list[Tensor]:
    return [_pick(tensors, index, "tensor") for index in indices or ()]


def _optional_tensor(tensors: list[Tensor], index: int) -> Tensor | None:
    return None if index == -1 else _pick(tensors, index, "tensor")


def _used_tensors(graph: Graph, faulty: Collection[Tensor]) -> set[Tensor | None]:
    used: set[Tensor | None] = {*graph.inputs, *graph.outputs}
    for operator in graph.operators:
        used.update(operator.inputs, operator.outputs, operator.intermediates)
    for tensor in graph.tensors:
        if (quantization := tensor.quantization) and tensor not in faulty:
            used.update((quantization.block_scales, quantization.block_zero_points))
    return used


def _empty(tensor: Tensor) -> None:
    """Keep only its name and its place, so that the others keep their indices."""
    vars(tensor).update(vars(Tensor(tensor.name, (), "FLOAT32")))


def _may_point_into(places: range, model: Model) -> bool:
    """Whether a custom operator's attribute or an external buffer has one of these file offsets."""
    numbers = [entry["offset"] for entry in model.extras["external_buffers"] or ()]
    for graph in model.graphs:
        for operator in graph.operators:
            with suppress(ModelError):
                numbers += operator.attributes.values() if operator.op == "CUSTOM" else ()
    return any(isinstance(number, int) and number in places for number in numbers)


def _signature(record: Record, graphs: list[Graph]) -> Signature:
    number = record["subgraph_index"]
    tensors = _pick(graphs, number, "subgraph").tensors
    inputs, outputs = (
        {entry["name"] or "": _pick(tensors, entry["tensor_index"], "tensor") for entry in side}
        for side in (record["inputs"] or (), record["outputs"] or ())
    )
    return Signature(record["signature_key"] or "", number, inputs, outputs)
