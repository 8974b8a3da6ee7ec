"""What a vendor's compiler did with a model, as a target that takes just the nodes that it took."""

import os
from collections.abc import Iterator
from dataclasses import replace

from lowlite.delegates.compiled.matching import MismatchError, Placement, placements
from lowlite.delegates.conditions import labelled
from lowlite.delegates.nodes import GraphView, Node
from lowlite.delegates.rules import Rule, Target, advises, rule
from lowlite.delegates.targets import TARGETS, find_target
from lowlite.errors import InputError
from lowlite.model import Model, ModelSource, load, vendors


class _Observation(Rule):
    """Says what a compiler did, where we do not know what it requires."""

    def cause(self, target: Target) -> str:
        return self.text


def has_foreign_code(model: Model, target: Target) -> bool:
    """Whether the model was compiled for an accelerator that the target cannot drive."""
    compilation = vendors.compilation_of(model)
    return compilation is not None and f"CUSTOM:{compilation.code}" not in target.operators


def against_foreign_code(model: Model, target: Target) -> Iterator[Rule]:
    """A rule that refuses every node of such a model. The few that are left say nothing of it."""
    if (compilation := vendors.compilation_of(model)) and has_foreign_code(model, target):
        yield _not_compiled(compilation=str(compilation), original=compilation.original)


@advises("Check the model that the compiler was given.")
@rule
def _not_compiled(node: Node, compilation: str, original: str) -> Iterator[str]:
    """Needs {original}."""
    yield f"the model was {compilation}"


def compiled_target(model: Model, source: ModelSource) -> Target:
    """`source` is what the compiler made of `model`."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "The compiled file"
    compiled = load(source)
    compilation = vendors.compilation_of(compiled) or vendors.empty_compilation(compiled)
    if earlier := vendors.compilation_of(model):
        raise InputError(
            f"The model was itself {earlier}. Name {earlier.original} as the model, and give the "
            "compiled file to --compiled."
        )
    if compilation is None:
        raise InputError(
            f"{name} is not compiled: it holds no code from the Edge TPU compiler, Vela or "
            "LiteRT's NPU compiler. Give --compiled the file that one of them wrote."
        )
    try:
        placed = placements(model, compiled, compilation.code)
    except MismatchError as error:
        raise InputError(
            f"{name} was not compiled from this model: {error}. "
            f"Name the file that {compilation.compiler} was given."
        ) from None

    def taken(graph: GraphView) -> set[int]:
        return set(range(len(graph.nodes))) - placed[graph.number].on_cpu

    known = _known_rules(model, compilation)
    target = known.derive(
        known.name,
        revision=f"a file that was {compilation}",
        verified="read from that file",
        removes=taken,
        partitions=lambda graph, _: placed[graph.number].partitions,
    )
    target.require(*_observations(model, known, compilation, placed))
    return target


def _known_rules(model: Model, compilation: vendors.Compilation) -> Target:
    """The rules that can explain why a node was left. Warnings go, as the compiler did succeed."""
    name = compilation.device.removeprefix("the ").removeprefix("an ")
    if compilation.code != vendors.ETHOS_U:
        target = Target(name, compilation.device)
        target.operators = {each.op: [] for graph in model.graphs for each in graph.operators}
        if compilation.code == vendors.EDGE_TPU:
            target.require(_not_float)
        return target
    # A file without NPU code does not name its NPU. What the U85 refuses, every Ethos-U does.
    ethos = find_target(name.lower() if name.lower() in TARGETS else "ethos-u85")
    return replace(
        ethos,
        name=name.lower(),
        title=name,
        general_rules=[],
        operators={
            operator: [each for each in rules if each.kind == "refusal"]
            for operator, rules in ethos.operators.items()
        },
    )


@rule
def _not_float(node: Node) -> Iterator[str]:
    """Needs quantized tensors."""
    for label, tensor in labelled(node):
        if tensor.type.startswith("FLOAT"):
            yield f"{label} is {tensor.type.lower()}"


def _observations(
    model: Model, known: Target, compilation: vendors.Compilation, placed: list[Placement]
) -> Iterator[Rule]:
    """A rule for each cause, which together cover every node on the CPU that `known` accepts."""
    causes: dict[str, set[tuple[int, int]]] = {}
    for number, placement in enumerate(placed):
        graph = GraphView(model, number, known)
        for index, cause in _causes(graph, placement, compilation):
            causes.setdefault(cause, set()).add((number, index))
    for cause, places in causes.items():
        limits, follows = {"cause": cause, "places": places}, cause == _ONE_PARTITION
        yield _Observation(_is_among, "refusal", "{cause}", limits, is_symptom=follows)


def _is_among(node: Node, cause: str, places: set[tuple[int, int]]) -> Iterator[str]:
    if (node.graph.number, node.index) in places:
        yield ""


def _causes(
    graph: GraphView, placement: Placement, compilation: vendors.Compilation
) -> Iterator[tuple[int, str]]:
    # By default the Edge TPU compiler stops at the first node that it cannot take.
    stops = compilation.code == vendors.EDGE_TPU and len(placement.partitions) == 1
    downstream = set(placement.partitions[0]) if stops else set()
    for node in graph.nodes:
        writers = {found.index for x in node.inputs if (found := graph.producer(x))} & downstream
        if writers:
            downstream.add(node.index)
        if node.index not in placement.on_cpu or node.violations:
            continue
        if writers & placement.on_cpu:
            yield node.index, _ONE_PARTITION
        else:
            yield node.index, f"{compilation.compiler} left {node.name} on the CPU"


_ONE_PARTITION = (
    "the node follows another on the CPU, and the Edge TPU compiler makes one partition unless it "
    "is run with -a"
)
