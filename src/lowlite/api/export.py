"""The public exports: lower a model with its sizes left open, then translate the program."""

import contextlib
import importlib.util
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from lowlite import ir
from lowlite.api.bounds import bounded_shape, require_fixed_memory
from lowlite.errors import Error, InputError, UnsupportedError
from lowlite.export.sizes import tied_shapes
from lowlite.lowering import (
    Context,
    Scope,
    graph_of,
    lower_graph,
    require_supported,
    symbolic_shapes,
)
from lowlite.model import Model, ModelSource, Tensor, load

if TYPE_CHECKING:
    import onnx
    import tvm

    from lowlite.export.object import Files

T = TypeVar("T")


def to_onnx(
    model: ModelSource, *, exact: bool = False, signature: str | None = None
) -> "onnx.ModelProto":
    """A model, or one of its signatures, as an ONNX model with the same inputs and outputs.

    State follows them, and starts from its input's default. With `exact`, integer results are
    those of LiteRT's reference kernels, at the price of the usual quantized forms.
    """
    _require_extra("onnx")
    from lowlite.export.onnx import translate

    return _export(model, lambda program: translate(program, exact), exact, signature)


def to_relax(
    model: ModelSource, *, exact: bool = False, signature: str | None = None
) -> "tvm.IRModule":
    """A model, or one of its signatures, as a TVM module whose `main` has its inputs and outputs.

    With state, `main` is a first run. `step` takes and gives the state after the model's own
    tensors, and `initial_state` gives its first value. With `exact`, integer results are those of
    LiteRT's reference kernels.
    """
    _require_extra("tvm")
    from lowlite.export.relax import translate

    return _export(model, translate, exact, signature)


def to_object(
    source: ModelSource,
    cpu: str,
    prefix: str,
    *,
    exact: bool,
    signature: str | None,
    max_shapes: Mapping[str, Sequence[int]] = {},
    max_size: int | None = None,
    float_abi: str | None = None,
    max_ram: int | None = None,
) -> "Files":
    """An object file, its header and an example, by name.

    An input has its declared shape, unless it is in `max_shapes`.
    """
    from lowlite.export.object import Port, check_prefix, translate
    from lowlite.machines.cpus import object_target
    from lowlite.machines.microcontrollers import CORES

    check_prefix(prefix)
    target, model = object_target(cpu, float_abi), load(source)
    graph = model.graphs[number := graph_of(model, signature)]
    entries = [x for x in model.signatures if x.graph == number and signature in (None, x.key)]
    names = {x: name for e in entries for name, x in (*e.inputs.items(), *e.outputs.items())}
    shapes = _bounded_shapes(graph.inputs, names, max_shapes)
    require_supported(model, [number])
    follows_micro = cpu in CORES and not exact
    context = Context(
        model, exact or follows_micro, checks_assumptions=True, follows_micro=follows_micro
    )
    program = Scope(context).program(number, shapes)
    require_fixed_memory(program)

    def port(tensor: Tensor) -> Port:
        name, steps = names.get(tensor, tensor.name), tensor.quantization
        if steps is None or steps.scale.size != 1 or not np.isfinite(steps.scale).all():
            return Port(name)
        return Port(name, (steps.scale.item(), steps.zero_point.item()))

    inputs, outputs = [*map(port, graph.inputs)], [*map(port, graph.outputs)]
    return translate(program, target, prefix, inputs, outputs, not exact, max_size, max_ram)


def _bounded_shapes(
    inputs: Sequence[Tensor], names: Mapping[Tensor, str], max_shapes: Mapping[str, Sequence[int]]
) -> list[ir.Shape]:
    shapes: dict[Tensor, ir.Shape] = {x: x.shape for x in inputs}
    named = {x.name: x for x in inputs} | {names[x]: x for x in inputs if x in names}
    for name, bounds in max_shapes.items():
        if name not in named:
            raise InputError(f"There is no input {name!r}. The model has {list(named)}.")
        shapes[named[name]] = bounded_shape(named[name], inputs.index(named[name]), name, bounds)
    return [shapes[x] for x in inputs]


def _require_extra(name: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise UnsupportedError(
            f"This export needs {name}. Run `pip install '.[{name}]'` in lowlite's folder."
        )


def _export(
    source: ModelSource, translate: Callable[[ir.Program], T], exact: bool, signature: str | None
) -> T:
    """The translation that leaves the most sizes open. Fixing one is worth a warning."""
    model = load(source)
    graph = graph_of(model, signature)

    def attempt(shapes: Sequence[ir.Shape]) -> T:
        program = lower_graph(model, shapes, exact, graph=graph)
        ir.verify(program)
        return translate(program)

    (shapes, *fallbacks), obstacle = _input_shapes(model, graph, exact), None
    while True:
        try:
            result = attempt(shapes)
            break
        except Error as error:
            if not fallbacks:
                raise
            (shapes, *fallbacks), obstacle = fallbacks, error
    if obstacle:
        fixed = ", ".join(str(list(shape)) for shape in shapes)
        warnings.warn(f"The input shapes are fixed as {fixed}. {obstacle}", stacklevel=3)
    return result


def _input_shapes(model: Model, number: int, exact: bool) -> list[tuple[ir.Shape, ...]]:
    """With every open size symbolic, with only the batch so, and as declared."""
    graph = model.graphs[number]
    free, declared = symbolic_shapes(graph), [tensor.shape for tensor in graph.inputs]
    unknown = [size for shape in free for size in shape if isinstance(size, ir.Expression)]
    if len(unknown) > 1:
        # A first axis need not be a batch. Where it will not lower as another, it is taken for one.
        with contextlib.suppress(Error):
            apart = symbolic_shapes(graph, share_batch=False)
            free = tied_shapes(lower_graph(model, apart, exact, graph=number))
    batched = [(*a[:1], *b[1:]) for a, b in zip(free, declared, strict=True)]
    return list(dict.fromkeys([tuple(free), tuple(batched), tuple(declared)]))
