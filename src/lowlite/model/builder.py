"""Writing a model from scratch."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lowlite.errors import InputError, ModelError
from lowlite.model import elements
from lowlite.model.format import schema
from lowlite.model.format.options import complete_options
from lowlite.model.format.validation import validate
from lowlite.model.graph import Graph, Model, Operator, Quantization, Signature, Tensor

Operand = Tensor | ArrayLike | None
_Outputs = TypeVar("_Outputs", bound=Tensor | Sequence[Tensor])

# LiteRT registers every other operator from version 1, and no kernel's meaning depends on it.
_FIRST_VERSIONS = {"BROADCAST_TO": 2}

_BIAS_POSITIONS = {"CONV_2D": 2, "DEPTHWISE_CONV_2D": 2, "FULLY_CONNECTED": 2, "TRANSPOSE_CONV": 3}


class Builder:
    """Builds one graph of a model, operator by operator.

    >>> b = Builder()
    >>> x = b.input((1, 4), "int8", scale=0.1)
    >>> model = b.build(b.op("PAD", [x, [[0, 0], [1, 1]]], b.tensor((1, 6), "int8", scale=0.1)))
    """

    def __init__(self, name: str = "main") -> None:
        self._graph = Graph(name)
        self._model = Model([self._graph], description="Built by lowlite")
        self._index = 0

    def tensor(
        self,
        shape: Iterable[int],
        dtype: DTypeLike = "float32",
        *,
        name: str | None = None,
        scale: ArrayLike | None = None,
        zero_point: ArrayLike | None = None,
        axis: int = 0,
        block_size: int = 0,
        shape_signature: Iterable[int] | None = None,
        is_variable: bool = False,
    ) -> Tensor:
        """A tensor for an operator to write, or a variable that keeps its value between runs.

        `scale` and `zero_point` are numbers, or one for each slice along `axis`, or with
        `block_size` one for each block of a row.
        """
        tensor = Tensor(
            f"tensor_{len(self._graph.tensors)}" if name is None else name,
            tuple(map(operator.index, shape)),
            elements.type_of(dtype),
            is_variable=is_variable,
            extras={"has_rank": True},
        )
        self._graph.tensors.append(tensor)
        if shape_signature is not None:
            tensor.shape_signature = tuple(map(operator.index, shape_signature))
        if scale is not None:
            tensor.quantization = self._quantization(scale, zero_point, axis, block_size)
        elif block_size or (zero_point is not None and np.any(zero_point)):
            raise InputError(f"Tensor {tensor.name!r} needs a scale to be quantized.")
        return tensor

    def input(self, shape: Iterable[int], dtype: DTypeLike = "float32", **details: Any) -> Tensor:
        """The graph's next input. Takes the arguments of `tensor`."""
        self._graph.inputs.append(tensor := self.tensor(shape, dtype, **details))
        return tensor

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None, **details: Any) -> Tensor:
        """A constant, stored as given: `scale` describes the values and does not quantize them.

        Python's numbers become int32 and float32. Takes the arguments of `tensor`.
        """
        array = np.asarray(values)
        if dtype is None:
            narrow = {"i": "int32", "f": "float32", "c": "complex64"}
            is_typed = isinstance(values, np.ndarray | np.generic)
            dtype = array.dtype if is_typed else narrow.get(array.dtype.kind, array.dtype)
        tensor = self.tensor(array.shape, dtype, **details)
        tensor.data = values
        is_integer = array.dtype.kind in "iu" and "INT" in tensor.type
        if is_integer and not np.array_equal(np.asarray(tensor.data, array.dtype), array):
            raise InputError(
                f"Constant {tensor.name!r} runs from {array.min()} to {array.max()}, "
                f"which {tensor.type} cannot hold."
            )
        return tensor

    def op(
        self,
        op: str,
        inputs: Sequence[Operand],
        outputs: _Outputs,
        /,
        *,
        version: int | None = None,
        intermediates: Sequence[Tensor] = (),
        **options: Any,
    ) -> _Outputs:
        """Add a builtin operator and return `outputs`, which is one tensor or several.

        Arrays among the inputs become constants, and None leaves an optional input out.
        """
        if op not in schema.OPERATORS:
            raise InputError(f"There is no operator {op!r}.{_suggest(op, schema.OPERATORS)}")
        given = {name: _option(op, name, value) for name, value in options.items()}
        node = Operator(
            op,
            self._operands(op, inputs),
            [outputs] if isinstance(outputs, Tensor) else list(outputs),
            version=_FIRST_VERSIONS.get(op, 1) if version is None else version,
            intermediates=list(intermediates),
            has_options=op in schema.OPTION_TABLES,
        )
        node.options = complete_options(op, None) | _implied_options(node) | given
        self._graph.operators.append(node)
        return outputs

    def custom(
        self,
        code: str,
        inputs: Sequence[Operand],
        outputs: _Outputs,
        attributes: Mapping[str, Any] | bytes = b"",
    ) -> _Outputs:
        """Add a custom operator, whose options are a FlexBuffer map or bytes of its own."""
        self.op("CUSTOM", inputs, outputs)
        node = self._graph.operators[-1]
        node.custom_code, node.custom_options = code, _flexbuffer(attributes)
        return outputs

    def composite(
        self,
        name: str,
        inputs: Sequence[Operand],
        outputs: _Outputs,
        decomposition: int,
        attributes: Mapping[str, Any] | None = None,
    ) -> _Outputs:
        """Add a named function, which a runtime that does not know it runs as `decomposition`."""
        return self.op(
            "STABLEHLO_COMPOSITE",
            inputs,
            outputs,
            name=name,
            decomposition_subgraph_index=decomposition,
            composite_attributes=_flexbuffer(attributes or {}),
        )

    def subgraph(self, name: str | None = None) -> "Builder":
        """A builder for a further graph of the same model. End it with `finish`."""
        index = len(self._model.graphs)
        builder = Builder(f"subgraph_{index}" if name is None else name)
        builder._model, builder._index = self._model, index
        self._model.graphs.append(builder._graph)
        return builder

    def signature(
        self, key: str, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]
    ) -> None:
        """Make this graph an entry point, with names for its inputs and outputs."""
        self._model.signatures.append(Signature(key, self._index, dict(inputs), dict(outputs)))

    def finish(self, *outputs: Tensor | Sequence[Tensor]) -> int:
        """Set this graph's outputs and return its index, for the options of IF or WHILE."""
        self._graph.outputs = [
            tensor
            for output in outputs
            for tensor in ([output] if isinstance(output, Tensor) else output)
        ]
        return self._index

    def build(self, *outputs: Tensor | Sequence[Tensor]) -> Model:
        """Set this graph's outputs and return the whole model, validated."""
        self.finish(*outputs)
        try:
            validate(self._model)
        except ModelError as error:
            raise ModelError(f"The model cannot be built: {error}.") from None
        return self._model

    def _operands(self, op: str, inputs: Sequence[Operand]) -> list[Tensor | None]:
        operands: list[Tensor | None] = []
        for value in inputs:
            if value is not None and not isinstance(value, Tensor):
                value = self.constant(value)
                if value.type in ("INT32", "INT64"):
                    value.quantization = _bias_quantization(op, operands)
            operands.append(value)
        return operands

    def _quantization(
        self, scale: ArrayLike, zero_point: ArrayLike | None, axis: int, block_size: int
    ) -> Quantization:
        if block_size:
            return Quantization(
                np.zeros(0, np.float32),
                np.zeros(0, np.int64),
                axis,
                block_size,
                block_scales=self.constant(scale, "float16"),  # the type that LiteRT's kernels read
                block_zero_points=None if zero_point is None else self.constant(zero_point),
            )
        scales = np.array(scale, np.float32).reshape(-1)
        zero_points = np.array(0 if zero_point is None else zero_point, np.int64).reshape(-1)
        if len(zero_points) == 1:
            zero_points = zero_points.repeat(len(scales))
        return Quantization(scales, zero_points, axis)


def _bias_quantization(op: str, earlier: list[Tensor | None]) -> Quantization | None:
    """A bias is added to products of input and weight, so LiteRT wants it to have their scale."""
    if _BIAS_POSITIONS.get(op) != len(earlier):
        return None
    first, second = (tensor and tensor.quantization for tensor in earlier[-2:])
    if not first or not second or not len(first.scale) or not len(second.scale):
        return None
    scale = first.scale * second.scale
    return Quantization(scale, np.zeros(len(scale), np.int64))


def _implied_options(node: Operator) -> dict[str, Any]:
    """Options that the schema defaults to a useless 0, or that repeat what the operands say."""
    implied: dict[str, Any] = dict.fromkeys(("stride_d", "stride_h", "stride_w"), 1)
    implied["values_count"] = len(node.inputs)
    implied["num"] = implied["num_splits"] = len(node.outputs)
    if node.outputs:
        implied["out_type"] = implied["output_type"] = node.outputs[0].type
        implied["idx_out_type"] = node.outputs[-1].type
    match node.op, node.inputs:
        case "SOFTMAX", _:
            implied["beta"] = 1.0
        case "DEPTHWISE_CONV_2D", [Tensor(shape=[*_, depth]), Tensor(shape=[*_, filters]), *_]:
            implied["depth_multiplier"] = filters // max(depth, 1)
    return {name: implied[name] for name in schema.option_fields(node.op) if name in implied}


def _option(op: str, name: str, value: Any) -> Any:
    """The value as it would be read back from a file."""
    fields = schema.option_fields(op)
    if name not in fields:
        known = f"Its options are {', '.join(fields)}." if fields else "It takes none."
        raise InputError(f"{op} has no option {name!r}.{_suggest(name, fields)} {known}")
    field = fields[name]
    if field.enum:
        members = schema.ENUMS[field.enum]
        if all(item in members for item in (value if field.vector else [value])):
            return tuple(value) if field.vector else value
        expected = f"one of {', '.join(members)}"
    elif field.type in ("string", "uint8"):
        kind = str if field.type == "string" else bytes
        if isinstance(value, kind):
            return value
        expected = kind.__name__
    else:
        array = np.asarray(value)
        if array.dtype.kind in "biuf" and (array.ndim > 0) == field.vector:
            stored = array.astype(field.type)
            if field.type == "float32" or np.array_equal(stored, array):
                return tuple(stored.reshape(-1).tolist()) if field.vector else stored.item()
        expected = f"a sequence of {field.type}" if field.vector else field.type
    raise InputError(f"Option {name} of {op} takes {expected}, not {value!r}.")


def _suggest(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    by_folded = {name.lower(): name for name in known}
    matches = get_close_matches(str(word).lower(), by_folded, n=1)
    return f" Did you mean {by_folded[matches[0]]!r}?" if matches else ""


def _flexbuffer(attributes: Mapping[str, Any] | bytes) -> bytes:
    from lowlite.model.format.attributes import encode_attributes

    return attributes if isinstance(attributes, bytes) else encode_attributes(attributes)
