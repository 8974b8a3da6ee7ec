"""Matrix products and convolutions: in floats, between quantization nodes, and on integers."""

import numpy as np

from lowlite import ir
from lowlite.export.onnx import quantized
from lowlite.export.onnx.elementwise import working_type
from lowlite.export.onnx.quantized import BYTES
from lowlite.export.onnx.scope import Input, OnnxTranslator, channels_first, form, rule
from lowlite.ir import expansions

_PRODUCTS = ("contract", "convolution")


def _on_bytes(node: ir.Node) -> bool:
    return node["dtype"] == np.int32 and all(x.dtype in BYTES for x in node.operands)


def _factors(scope: OnnxTranslator, node: ir.Node) -> tuple[ir.Value, ir.Value]:
    """The operands. Where rows are flattened images, weights follow the pixels' order in memory."""
    x, weights = node.operands
    if node.primitive != "contract" or x.node.primitive != "reshape":
        return x, weights
    (images,) = x.node.operands
    order = scope[images].order
    is_flattened = x.rank == 2 and order[:1] == (0,) and x.shape[0] == images.shape[0]
    if not (is_flattened and weights.rank == 2 and weights.node.is_constant):
        return x, weights
    if not all(isinstance(size, int) for size in images.shape[1:]):
        return x, weights
    filters = ir.reshape(weights, (weights.shape[0], *images.shape[1:]))
    rows = ir.reshape(ir.transpose(images, order), x.shape)
    return rows, ir.reshape(ir.transpose(filters, order), weights.shape)


@rule("contract")
def contract(scope: OnnxTranslator, node: ir.Node, *operands: ir.Value) -> ir.Value:
    (x, y), dtype = _factors(scope, node), node["dtype"]
    y = ir.move_axis(y, -1, -2)
    if _on_bytes(node):
        pairs = map(quantized.unsigned, [scope] * 2, (x, y), node["zero_points"])
        factors, points = zip(*pairs, strict=True)
        return scope.value(scope.emit("MatMulInteger", *factors, *points), node.result.type)
    wide = working_type(dtype)
    if {x.dtype, y.dtype, dtype} != {wide} or any(node["zero_points"]):
        return ir.convert(expansions.contract_in(node, wide), dtype)
    return scope.value(scope.emit("MatMul", x, y), node.result.type)


@rule("scaled_contract")
def scaled_contract(scope: OnnxTranslator, node: ir.Node, *operands: ir.Value) -> ir.Value:
    return expansions.scaled_contract(node)


def _is_standard(node: ir.Node) -> bool:
    """Whether Conv or ConvTranspose has its geometry."""
    window = node.operands[1].shape[1:-1]
    if not all(isinstance(n, int) for n in (*window, *sum(node["padding"], ()))):
        return False
    if not node["input_dilations"]:
        return True
    spans = map(ir.dilated, window, node["dilations"])
    axes = zip(spans, node["padding"], node["input_dilations"], strict=True)
    fits = all(before < span and after < span - 1 + step for span, (before, after), step in axes)
    return fits and node["groups"] == 1 and set(node["strides"]) == {1}


def _filters(node: ir.Node) -> tuple[ir.Value, int]:
    """The weights as ONNX has them, and their axis of output channels."""
    weights = node.operands[1]
    if not node["input_dilations"]:
        return ir.move_axis(weights, -1, 1), 0
    return ir.move_axis(ir.reverse(weights, range(1, weights.rank - 1)), -1, 0), 1


def _convolve(
    scope: OnnxTranslator, node: ir.Node, x: ir.Value, *others: Input, dtype: type = np.float32
) -> ir.Value:
    order, window = channels_first(x.rank), node.operands[1].shape[1:-1]
    before, after = zip(*node["padding"], strict=True)
    operator = "Conv" if dtype == np.float32 else "ConvInteger"
    geometry = {"strides": node["strides"], "pads": before + after}
    if node["input_dilations"]:
        # Its padding crops the full result; what lies beyond that is its output padding.
        reach = np.array([*map(ir.dilated, window, node["dilations"])]) - 1
        crops = (*(reach - before).tolist(), *np.maximum(reach - after, 0).tolist())
        beyond = tuple(np.maximum(after - reach, 0).tolist())
        operator = "ConvTranspose"
        geometry = {"strides": node["input_dilations"], "pads": crops, "output_padding": beyond}
    geometry |= {"kernel_shape": window, "dilations": node["dilations"], "group": node["groups"]}
    name = scope.emit(operator, scope.read(x, order), *others, **geometry)
    return scope.value(name, ir.Type(np.dtype(dtype), node.result.shape), order)


def _standardized(node: ir.Node) -> ir.Node:
    needs_padding = node.primitive == "convolution" and not _is_standard(node)
    return expansions.with_explicit_padding(node).node if needs_padding else node


@rule("convolution")
def convolution(scope: OnnxTranslator, node: ir.Node, x: ir.Value, weights: ir.Value) -> ir.Value:
    dtype = node["dtype"]
    if ir.is_float(dtype) and dtype.itemsize < 4:
        return ir.convert(expansions.contract_in(node, np.float32), dtype)
    if dtype != np.float32 and not _on_bytes(node):
        return expansions.convolution(node)
    node = _standardized(node)
    if dtype == np.float32:
        return _convolve(scope, node, node.operands[0], _filters(node)[0])
    node = expansions.with_explicit_padding(node).node if node["input_dilations"] else node
    factors = node.operands[0], _filters(node)[0]
    pairs = map(quantized.unsigned, [scope] * 2, factors, node["zero_points"])
    (x, weights), points = zip(*pairs, strict=True)
    return _convolve(scope, node, x, weights, *points, dtype=np.int32)


def _is_bias(total: ir.Value, bias: ir.Value) -> bool:
    return bias.node.is_constant and bias.shape == total.shape[-1:]


@form("add")
def convolution_with_bias(
    scope: OnnxTranslator, node: ir.Node, total: ir.Value, bias: ir.Value
) -> ir.Value | None:
    fits = total.node.primitive == "convolution" and total.dtype == np.float32
    if not (fits and _is_bias(total, bias)):
        return None
    product = _standardized(total.node)
    return _convolve(scope, product, product.operands[0], _filters(product)[0], bias)


@form(*_PRODUCTS)
def sixteen_bits(scope: OnnxTranslator, node: ir.Node, *operands: ir.Value) -> ir.Value | None:
    return expansions.by_bytes(node)


@form("requantize")
def quantized_layer(scope: OnnxTranslator, node: ir.Node, total: ir.Value) -> ir.Value | None:
    """A float Conv or Gemm between quantization nodes, which a runtime fuses into one kernel.

    The IR holds only the ratio of a layer's three scales. The weights' scale is that ratio, and
    the scales of the input and the output are 1.
    """
    bias = None
    if total.node.primitive == "add" and _is_bias(*total.node.operands):
        total, bias = total.node.operands
    if total.node.primitive not in _PRODUCTS or not _on_bytes(total.node):
        return None
    product, scale = _standardized(total.node), node["scale"]
    (x, weights), (x_point, weight_point) = _factors(scope, product), product["zero_points"]
    fits = quantized.gives_bytes(node) and weights.node.is_constant and scale.ndim <= 1
    is_matrix = product.primitive == "contract"
    if scope.exact or not fits or (is_matrix and (x.rank, weights.rank) != (2, 2)):
        return None
    x, point = quantized.unsigned(scope, x, x_point)
    x = scope.arranged(x, (0, 1) if is_matrix else channels_first(x.rank))
    real = quantized.dequantized(scope, x, 1, int(point))
    weights, axis = (weights, 0) if is_matrix else _filters(product)
    weights, point = quantized.unsigned(scope, weights, weight_point)
    others = [quantized.per_channel(scope, weights, scale, point, axis)]
    others += [quantized.per_channel(scope, bias, scale, 0, 0)] if bias else []
    if not is_matrix:
        return quantized.quantized(scope, node, _convolve(scope, product, real, *others), 1)
    y = scope.emit("Gemm", real, *others, transB=1)
    return quantized.quantized(scope, node, scope.value(y, ir.Type(real.dtype, total.shape)), 1)
