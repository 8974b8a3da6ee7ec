"""From a Model to a file: number its objects, encode the tables, then append what follows them."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from lowlite.errors import ModelError, UnsupportedError
from lowlite.model.format import schema
from lowlite.model.format.archive import append_archive
from lowlite.model.format.decoder import Record, Variant
from lowlite.model.format.encoder import ALIGNMENT, encode
from lowlite.model.format.options import option_variants
from lowlite.model.graph import Buffer, Graph, Model, Operator, Quantization, Signature, Tensor
from lowlite.model.numbering import current_entry, current_metadata
from lowlite.model.sparsity import Level, Sparsity

# A flatbuffer ends at 2 GiB. Weights past this total go after it, leaving room for the tables.
MAX_INLINE_BYTES = 2**31 - 2**28

_LAST_BYTE_CODE = schema.operator_code("PLACEHOLDER_FOR_GREATER_OP_CODES")


def write(model: Model) -> bytes:
    """The whole file, with the bytes that followed the model around its zip."""
    before, after = model.extras.get("trailers", (b"", b""))
    content = _Writer(current_metadata(model)).write(model) + before
    return (append_archive(content, model.archive) if model.archive else content) + after


def write_runnable(model: Model) -> bytes:
    """A file to run and not to keep: it lacks whatever stops the model from being saved."""
    metadata = {}
    for name in model.metadata:
        with suppress(UnsupportedError):
            metadata[name] = current_entry(model, name)
    return _Writer(metadata, drops_newer_tables=True).write(model) + model.archive


class _Numbering(dict[Tensor | None, int]):
    """The index of each tensor of a graph."""

    def __init__(self, graph: Graph) -> None:
        super().__init__((tensor, index) for index, tensor in enumerate(graph.tensors))
        self[None] = -1
        self.graph = graph

    def __missing__(self, tensor: Tensor) -> int:
        raise ModelError(f"{tensor!r} is not among the tensors of graph {self.graph.name!r}")

    def of(self, tensors: Iterable[Tensor | None]) -> list[int]:
        return [self[tensor] for tensor in tensors]


class _Writer:
    def __init__(self, entries: dict[str, bytes], drops_newer_tables: bool = False) -> None:
        self.entries, self.drops_newer_tables = entries, drops_newer_tables
        self.buffers: list[Record] = [{}]  # buffer 0 stands for no data
        self.buffer_indices: dict[Buffer, int] = {}
        self.codes: dict[tuple[str, str | None, int], int] = {}
        self.inline_bytes = 0
        # Bytes for after the flatbuffer, each with the record and field that locate it.
        self.appended: list[tuple[Record, str, bytes | memoryview]] = []

    def write(self, model: Model) -> bytes:
        try:
            return self.encoded(self.root(model))
        except ModelError as error:
            raise ModelError(f"The model cannot be written: {error}.") from None

    def encoded(self, root: Record) -> bytes:
        size_hint = self.inline_bytes + 2**20
        parts: list[bytes | bytearray | memoryview] = [encode("Model", root, size_hint)]
        if self.appended:
            # Offsets have a fixed width, so encoding the real ones moves nothing.
            end = len(parts[0])
            for record, field, content in self.appended:
                padding = bytes(-end % ALIGNMENT)
                record[field] = end + len(padding)
                end += len(padding) + len(content)
                parts += padding, content
            parts[0] = encode("Model", root, size_hint)
        return b"".join(parts)

    def root(self, model: Model) -> Record:
        numberings = [_Numbering(graph) for graph in model.graphs]
        subgraphs = list(map(self.graph, model.graphs, numberings))
        metadata = [
            {"name": name, "buffer": self.metadata(content)}
            for name, content in self.entries.items()
        ]
        unnamed = [self.metadata(content) for content in model.extras.get("metadata_buffer", ())]
        signatures = [_signature(signature, numberings) for signature in model.signatures]
        # Encoding runs backwards: weights come first here so that the tables lead the file.
        return {
            "buffers": self.buffers,
            **{name: x for name, x in model.extras.items() if name in schema.TABLES["Model"]},
            "version": schema.VERSION,
            "subgraphs": subgraphs,
            "operator_codes": [_operator_code(*key) for key in self.codes],
            "description": model.description,
            "metadata": metadata or None,
            "metadata_buffer": unnamed or None,
            "signature_defs": signatures or None,
        }

    def metadata(self, content: bytes) -> int:
        self.buffers.append({"data": content})
        self.inline_bytes += len(content)
        return len(self.buffers) - 1

    def buffer(self, buffer: Buffer | None) -> int:
        if buffer is None or buffer.placement == "omitted":
            return 0
        if buffer not in self.buffer_indices:
            self.buffer_indices[buffer] = len(self.buffers)
            record: Record = {}
            if self.fits_inline(len(buffer.content), buffer.placement == "appended"):
                record["data"] = buffer.content.data
            else:
                self.append(record, "offset", "size", buffer.content.data)
            self.buffers.append(record)
        return self.buffer_indices[buffer]

    def fits_inline(self, size: int, was_appended: bool) -> bool:
        """Whether these bytes go inside the flatbuffer, in which case they are counted."""
        fits = not was_appended and self.inline_bytes + size <= MAX_INLINE_BYTES
        self.inline_bytes += size * fits
        return fits

    def append(self, record: Record, offset: str, size: str, content: bytes | memoryview) -> None:
        record[offset], record[size] = 1, len(content)  # an offset of 0 would be left out
        self.appended.append((record, offset, content))

    def graph(self, graph: Graph, numbering: _Numbering) -> Record:
        return graph.extras | {
            "name": graph.name,
            "tensors": [self.tensor(tensor, numbering) for tensor in graph.tensors],
            "inputs": numbering.of(graph.inputs),
            "outputs": numbering.of(graph.outputs),
            "operators": [self.operator(operator, numbering) for operator in graph.operators],
        }

    def tensor(self, tensor: Tensor, numbering: _Numbering) -> Record:
        quantization = tensor.extras.get("quantization")  # the calibrated range, if any
        if tensor.quantization:
            quantization = (quantization or {}) | _quantization(tensor.quantization, numbering)
        return tensor.extras | {
            "name": tensor.name,
            "shape": tensor.shape,
            "shape_signature": tensor.shape_signature,
            "type": tensor.type,
            "is_variable": tensor.is_variable,
            "buffer": self.buffer(tensor.buffer),
            "quantization": quantization,
            "sparsity": tensor.sparsity and _sparsity(tensor.sparsity),
        }

    def operator(self, operator: Operator, numbering: _Numbering) -> Record:
        code = operator.op, operator.custom_code, operator.version
        record: Record = operator.extras | {
            **option_variants(operator),
            "opcode_index": self.codes.setdefault(code, len(self.codes)),
            "inputs": numbering.of(operator.inputs),
            "outputs": numbering.of(operator.outputs),
            "intermediates": numbering.of(operator.intermediates) or None,
        }
        for name in schema.OPTION_FIELDS if self.drops_newer_tables else ():
            if record[name] and record[name].fields is None:
                record[name] = None
        offset, size = "large_custom_options_offset", "large_custom_options_size"
        was_appended = record.pop(offset, 0) > 1
        record.pop(size, None)
        if self.fits_inline(len(operator.custom_options), was_appended):
            record["custom_options"] = operator.custom_options or None
        else:
            self.append(record, offset, size, operator.custom_options)
        return record


def _operator_code(op: str, custom_code: str | None, version: int) -> Record:
    try:
        code = schema.operator_code(op)
    except ValueError:
        raise ModelError(f"there is no operator {op!r}") from None
    return {
        "builtin_code": code,
        "deprecated_builtin_code": min(code, _LAST_BYTE_CODE),
        "custom_code": custom_code,
        "version": version,
    }


def _quantization(quantization: Quantization, numbering: _Numbering) -> Record:
    details = None
    if quantization.custom is not None:
        details = Variant("CustomQuantization", {"custom": quantization.custom})
    elif quantization.block_scales:
        fields: Record = {
            "scales": numbering[quantization.block_scales],
            "zero_points": numbering[quantization.block_zero_points],
            "block_size": quantization.block_size,
        }
        if quantization.axes:
            fields["quantized_dimensions"] = quantization.axes
            details = Variant("MultiAxisQuantization", fields)
        else:
            fields["block_shape"] = quantization.block_shape or None
            details = Variant("BlockwiseQuantization", fields)
    return {
        "scale": quantization.scale if len(quantization.scale) else None,
        "zero_point": quantization.zero_point if len(quantization.zero_point) else None,
        "quantized_dimension": quantization.axis,
        "details": details,
    }


def _sparsity(sparsity: Sparsity) -> Record:
    return {
        "traversal_order": sparsity.traversal_order,
        "block_map": sparsity.block_map or None,
        "dim_metadata": [_level(level) for level in sparsity.levels],
    }


def _level(level: Level) -> Record:
    if level.segments is None or level.indices is None:
        return {"format": "DENSE", "dense_size": level.size}
    return {
        "format": "SPARSE_CSR",
        "dense_size": level.size,
        "array_segments": _index_vector(level.segments),
        "array_indices": _index_vector(level.indices),
    }


def _index_vector(values: np.ndarray) -> Variant:
    table = {"uint8": "Uint8Vector", "uint16": "Uint16Vector"}.get(values.dtype.name, "Int32Vector")
    return Variant(table, {"values": values})


def _signature(signature: Signature, numberings: list[_Numbering]) -> Record:
    if not 0 <= signature.graph < len(numberings):
        raise ModelError(f"there is no subgraph {signature.graph} for signature {signature.key!r}")
    numbering = numberings[signature.graph]
    inputs, outputs = (
        [{"name": name, "tensor_index": numbering[tensor]} for name, tensor in side.items()]
        for side in (signature.inputs, signature.outputs)
    )
    return {
        "signature_key": signature.key,
        "subgraph_index": signature.graph,
        "inputs": inputs,
        "outputs": outputs,
    }
