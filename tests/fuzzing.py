"""Damaging models, and putting the result through the reader or through the whole compiler.

Either may refuse a model with a `lowlite.Error`. Any other exception is a fault.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

import lowlite
from lowlite.model.format import schema
from lowlite.model.format.options import complete_options

EDGES = [-(2**31), -129, -2, -1, 0, 1, 2, 3, 255, 2**15 - 1, 2**16, 2**24, 2**30, 2**31 - 1]
REALS = [0.0, -1.0, 1e-40, 1e-20, 1.0, 1e20, 3e38, math.inf, math.nan]
TYPES = [name for name in schema.ENUMS["TensorType"] if name not in ("RESOURCE", "VARIANT")]
# Runs with larger tensors are slow for good reasons, so such models are only compiled.
LARGEST_RUN = 2**22


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _integer(rng):
    return _pick(rng, EDGES) if rng.random() < 0.5 else int(rng.integers(-3, 18))


def _edited(rng, items):
    """With one entry replaced, added or dropped."""
    at, edit = rng.integers(len(items) + 1), rng.random()
    return (*items[:at], *[_integer(rng)] * (edit < 0.85), *items[at + (edit > 0.15) :])


def _change_option(rng, graph, operator, tensor):
    if not (fields := schema.option_fields(operator.op)):
        return _change_values(rng, graph, operator, tensor)
    name, field = _pick(rng, list(fields.items()))
    if field.enum and not field.vector:
        operator.options[name] = _pick(rng, schema.ENUMS[field.enum])
    elif field.type in ("int32", "int64"):
        value = operator.options[name]
        operator.options[name] = _edited(rng, value or ()) if field.vector else _integer(rng)
    elif field.type in ("bool", "float32") and not field.vector:
        operator.options[name] = _pick(rng, [False, True] if field.type == "bool" else REALS)
    operator.has_options = True


def _change_shape(rng, graph, operator, tensor):
    shape = tuple(min(abs(size), 2**30) for size in _edited(rng, tensor.shape))
    if not tensor.is_constant:
        tensor.shape, tensor.shape_signature = shape, None
    elif math.prod(filter(None, shape)) <= 2**12 and tensor.data.size:
        tensor.data = np.resize(tensor.data, shape)


def _change_values(rng, graph, operator, tensor):
    if constants := [x for x in operator.inputs if x and x.is_constant and x.data.size]:
        values = (tensor := _pick(rng, constants)).data.copy()
        value = _integer(rng) if values.dtype.kind in "iu" else _pick(rng, REALS)
        if values.dtype.kind != "O":
            values.flat[rng.integers(values.size)] = np.array(value).astype(values.dtype)
            tensor.data = values


def _change_type(rng, graph, operator, tensor):
    """Often of all the node's tensors that share it, since most operators refuse a mixture."""
    old, new = tensor.type, _pick(rng, TYPES)
    for x in [tensor] if rng.random() < 0.3 else [*operator.inputs, *operator.outputs]:
        if x and x.type == old:
            values, x.type = x.data, new
            if values is not None:
                x.data = rng.integers(0, 3, values.shape).astype(str if new == "STRING" else int)


def _change_quantization(rng, graph, operator, tensor):
    old = tensor.quantization
    if old is None or rng.random() < 0.2:
        tensor.quantization = _pick(rng, graph.tensors).quantization
    elif rng.random() < 0.5:
        tensor.quantization = replace(old, scale=np.full_like(old.scale, _pick(rng, REALS)))
    else:
        tensor.quantization = replace(old, zero_point=np.full_like(old.zero_point, _integer(rng)))


def _change_source(rng, graph, operator, tensor):
    """A constant becomes an input, or an input a constant."""
    if tensor.is_constant:
        tensor.buffer = tensor.sparsity = None
        graph.inputs.append(tensor)
    elif tensor in graph.inputs and math.prod(filter(None, tensor.shape)) <= 2**12:
        tensor.data = _input(rng, tensor.dtype, tensor.shape)
        graph.inputs.remove(tensor)


def _change_operand(rng, graph, operator, tensor):
    at = rng.integers(len(operator.inputs) + 1)
    operator.inputs[at : at + 1] = _pick(rng, [[], [None], [tensor], [_pick(rng, graph.tensors)]])


def _change_operator(rng, graph, operator, tensor):
    operator.op = _pick(rng, schema.OPERATORS)
    operator.options, operator.has_options = complete_options(operator.op, None), False


CHANGES = [_change_option, _change_shape, _change_values] * 3
CHANGES += [_change_type, _change_type, _change_quantization, _change_source]
CHANGES += [_change_operand, _change_operator]


def with_word_changed(rng, content):
    """Small words are offsets, sizes and indices; the others are mostly weights."""
    words = np.frombuffer(content.ljust(4, b"\0"), "<u4", max(len(content) // 4, 1))
    at = 4 * _pick(rng, np.flatnonzero(words <= max(words.min(), 2**16)))
    return content[:at] + (_integer(rng) % 2**32).to_bytes(4, "little") + content[at + 4 :]


def with_meaning_changed(rng, content):
    """A sound flatbuffer, which gets past the reader, with one or two nodes altered."""
    with suppress(lowlite.Error), np.errstate(all="ignore"):
        model = lowlite.load(content)
        for _ in range(rng.integers(1, 3)):
            if (graph := _pick(rng, model.graphs)).operators:
                operator = _pick(rng, graph.operators)
                if tensors := [x for x in (*operator.inputs, *operator.outputs) if x]:
                    _pick(rng, CHANGES)(rng, graph, operator, _pick(rng, tensors))
        if (changed := model.to_bytes()) != content:
            return changed
    return with_word_changed(rng, content)


def _input(rng, dtype, shape):
    if dtype.kind == "O":
        return np.full(shape, b"a b", object)
    if dtype.kind in "iu":
        choices = np.array(_pick(rng, [EDGES, [0, 1, 2], [1, 2, 3]]))
    else:
        choices = np.array(_pick(rng, [REALS, [-1.5, 0, 0.25, 2]]))
    with np.errstate(all="ignore"):
        return choices.astype(dtype)[rng.integers(len(choices), size=shape)]


def read(content):
    """Read everything in the file, write it again, and read that."""
    with suppress(lowlite.Error):
        model = lowlite.load(content)
        for graph in model.graphs:
            [tensor.data for tensor in graph.tensors]
            [operator.attributes for operator in graph.operators if operator.custom_options]
        dict(model.files)
        lowlite.load(model.to_bytes())


def run(content):
    """Compile the model and run it on awkward inputs. Returns whether it gave a result."""
    rng = np.random.default_rng(len(content))
    with suppress(lowlite.Error):
        interpreter = lowlite.Interpreter(model_content=content, exact=rng.random() < 0.3)
        interpreter.allocate_tensors()
        shapes = [details["shape"].tolist() for details in interpreter.get_tensor_details()]
        graphs = lowlite.load(content).graphs
        may_not_end = any(x.op.endswith("WHILE") for graph in graphs for x in graph.operators)
        if may_not_end or max(map(math.prod, shapes), default=0) > LARGEST_RUN:
            return False
        for details in interpreter.get_input_details():
            memory = interpreter.get_tensor(details["index"])
            interpreter.set_tensor(details["index"], _input(rng, memory.dtype, memory.shape))
        interpreter.invoke()
        return True
    return False


# What each target does with a file, and the damage that suits it.
TARGETS = {"reader": (read, with_word_changed), "compiler": (run, with_meaning_changed)}
