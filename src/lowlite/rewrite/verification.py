"""Running a rewritten model against the original, whole or one change at a time."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lowlite.errors import Error
from lowlite.model import Graph, Model, Operator, Tensor
from lowlite.model.editing import live_operators, rewired
from lowlite.model.noise import noise
from lowlite.model.storage import storage_dtype
from lowlite.rewrite.facts import RANDOM, Engine, Facts
from lowlite.rewrite.rules import Accuracy
from lowlite.rewrite.search import Plan

# Of an output's largest magnitude. A step of 8-bit data behind a float output is 0.4% to 0.8%.
_FLOAT_SLACK = {Accuracy.EXACT: 1e-4, Accuracy.ROUNDING: 1e-4, Accuracy.STEP: 1e-2}


@dataclass(frozen=True)
class Difference:
    output: str
    largest: float  # as stored, so in steps for a quantized output
    allowed: float


class UnrunnableError(Exception):
    """The original gives nothing to compare with. The message says why."""


class BrokenError(Exception):
    """The result fails on inputs that the original takes."""


def _samples(tensors: Sequence[Tensor]) -> Iterator[list[np.ndarray]]:
    """Seeded noise. Wide integers are often indices or sizes, so safer values follow."""
    for low, high in ((0, 100), (0, 1), (1, 1), (0, 0)):
        arrays = noise(tensors, low, high)
        yield [x.astype(storage_dtype(tensor)) for x, tensor in zip(arrays, tensors, strict=True)]


def _distance(got: np.ndarray, want: np.ndarray) -> float:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return np.inf
    differs = (got != want) & ((got == got) | (want == want))
    if want.dtype.kind == "O":
        return np.inf if differs.any() else 0.0
    gaps = np.abs(got[differs].astype(np.complex128) - want[differs].astype(np.complex128))
    return float(np.where(gaps > 0, gaps, np.inf).max(initial=0))


def _allowed(tensor: Tensor, want: np.ndarray, accuracy: Accuracy) -> float:
    if "FLOAT" not in tensor.type and "COMPLEX" not in tensor.type:
        return float(bool(accuracy and tensor.quantization))
    sizes = np.abs(want.astype(np.complex128))
    return 1e-6 + _FLOAT_SLACK[accuracy] * float(sizes[np.isfinite(sizes)].max(initial=0))


def compare(
    engine: Engine,
    models: tuple[Model, Model],
    numbers: tuple[int, int],
    accuracy: Accuracy,
    copies: int = 1,
) -> list[Difference]:
    """One graph of the original against one of the result, on the first sample that it takes."""
    (original, result), (number, renumbered) = models, numbers
    graph, failure = result.graphs[renumbered], None
    for inputs in _samples(graph.inputs):
        try:
            wanted = _run_in_parts(engine, original, number, inputs, copies)
        except Error as error:
            failure = failure or error
            continue
        worst: dict[Tensor, Difference] = {}
        try:
            got = engine.run(result, renumbered, inputs)
        except Error as error:
            raise BrokenError(f"the result fails at {error}") from None
        for tensor, actual, want in zip(graph.outputs * 2, got, wanted, strict=False):
            found = Difference(
                tensor.name, _distance(actual, want), _allowed(tensor, want, accuracy)
            )
            worst[tensor] = max(worst.get(tensor, found), found, key=lambda each: each.largest)
        return list(worst.values())
    raise UnrunnableError(str(failure).partition("\n")[0].removesuffix("."))


def _run_in_parts(
    engine: Engine, model: Model, number: int, inputs: list[np.ndarray], copies: int
) -> list[np.ndarray]:
    """A larger batch must give what the original gives for each part of it."""
    is_split = [
        copies > 1 and array.ndim and array.shape[0] == x.shape[0] * copies
        for array, x in zip(inputs, model.graphs[number].inputs, strict=True)
    ]
    if not any(is_split):
        return engine.run(model, number, inputs)
    columns = [
        np.split(array, copies) if splits else [array] * copies
        for array, splits in zip(inputs, is_split, strict=True)
    ]
    runs = [engine.run(model, number, part) for part in zip(*columns, strict=True)]
    return [np.concatenate(list(map(np.atleast_1d, parts))) for parts in zip(*runs, strict=True)]


def compare_alone(engine: Engine, plan: Plan, facts: Facts) -> list[Difference]:
    """A node against its replacement, each as a model of its own."""
    upstream = list(plan.upstream)
    read = [x for node in (*upstream, plan.node) for x in node.inputs]
    computed = {x for node in upstream for x in node.outputs}
    operands = [x for x in dict.fromkeys(read) if x and not x.is_constant and x not in computed]
    stored = {x: dataclasses.replace(x) for x in operands if facts.is_known(x)}
    for tensor, twin in stored.items():
        twin.data = facts.value(tensor)
    inputs = [x for x in operands if x not in stored and not x.is_variable]

    def alone(operators: list[Operator]) -> Model:
        wired = [rewired(node, stored) for node in (*upstream, *operators)]
        graph = Graph("", operands, inputs, plan.node.outputs, wired)
        return Model([graph, *facts.model.graphs[1:]])

    return compare(engine, (alone([plan.node]), alone(plan.operators)), (0, 0), plan.accuracy)


def require_repeatable(facts: Facts) -> None:
    """Two runs on noise must end, and end alike."""
    for graph in facts.model.graphs:
        for node in graph.operators:
            if node.op in RANDOM and not (node.options["seed"] or node.options["seed2"]):
                raise UnrunnableError("it draws unseeded random numbers")
            if node.op.endswith("WHILE") and not _is_counted(facts, node):
                raise UnrunnableError("it has a loop that might never end on random inputs")


def _is_counted(facts: Facts, loop: Operator) -> bool:
    """Whether the condition depends, through any number of turns, on no float or quantized data.

    The integers among the samples are small, so a loop that counts up to one of them ends.
    """
    condition = facts.model.graphs[loop.options["cond_subgraph_index"]]
    body = facts.model.graphs[loop.options["body_subgraph_index"]]

    def positions(graph: Graph, outputs: list[Tensor]) -> set[int]:
        read = {x for node in live_operators(graph.operators, outputs) for x in node.inputs}
        return {i for i, x in enumerate(graph.inputs) if x in read or x in outputs}

    deciding = positions(condition, condition.outputs)
    while more := positions(body, [body.outputs[i] for i in deciding]) - deciding:
        deciding |= more
    operands = filter(None, (loop.inputs[i] for i in deciding))
    return all(facts.is_known(x) or x.type in ("INT32", "INT64") for x in operands)
