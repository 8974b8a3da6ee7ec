"""The rules that most delegates have. Types are the schema's names in any case: "INT8 uint8".

An omitted input passes a rule about its type or constness, and so does one past the node's count.
"""

import math
from collections.abc import Iterator
from typing import Any

from lowlite.delegates.nodes import Node
from lowlite.delegates.rules import Names, Rule, Test, either, names
from lowlite.errors import InputError
from lowlite.model import Tensor
from lowlite.model.format.schema import ENUMS

_VERSIONS = (
    "A converter gives every node of an operator the highest version that any of them needs. "
    "Look for one with unusual types or a high rank."
)


def _needs(test: Test, what: str, **limits: object) -> Rule:
    return Rule(test, "refusal", f"Needs {what}.".replace("{", "{{").replace("}", "}}"), limits)


def _several(number: object, noun: str) -> str:
    return f"{number} {noun}{'s' * (str(number) != '1')}"


def _members(enum: str, listed: Names) -> tuple[str, ...]:
    members = tuple(name.upper() for name in names(listed))
    for member in members:
        if member not in ENUMS[enum]:
            raise InputError(f"There is no {enum} {member!r}. Choose {either(ENUMS[enum])}.")
    return members


def _subject(side: str, positions: tuple[int, ...]) -> str:
    if len(positions) == 1:
        return f"{side} {positions[0]}"
    return f"{side}s {either(positions, 'and')}" if positions else f"every {side}"


def selected(node: Node, side: str, positions: tuple[int, ...]) -> Iterator[tuple[str, Tensor]]:
    """The inputs or outputs at the positions, or all of them, each with its label."""
    for position, tensor in enumerate(node.inputs if side == "input" else node.outputs):
        if tensor is not None and (not positions or position in positions):
            yield f"{side} {position}", tensor


def _count(node: Node, side: str, counts: tuple[int, ...]) -> Iterator[str]:
    count = len(node.inputs if side == "input" else node.outputs)
    if count not in counts:
        yield f"the number of {side}s is {count}"


def _typed(
    node: Node, side: str, types: tuple[str, ...], positions: tuple[int, ...]
) -> Iterator[str]:
    for label, tensor in selected(node, side, positions):
        if tensor.type not in types:
            yield f"{label} is {tensor.type.lower()}"


def _signature(node: Node, types: tuple[tuple[str, ...], ...], optional: int) -> Iterator[str]:
    yield from _count(node, "input", tuple(range(len(types) - optional, len(types) + 1)))
    for position, allowed in enumerate(types):
        yield from _typed(node, "input", allowed, (position,))


def _constant(node: Node, positions: tuple[int, ...]) -> Iterator[str]:
    for label, tensor in selected(node, "input", positions):
        if not tensor.is_constant:
            producer = node.graph.producer(tensor)
            origin = f"the result of {producer.op}" if producer else "set at run time"
            yield f"{label} is {origin}"
        elif tensor.buffer and tensor.buffer.placement == "omitted":
            yield f"{label} is empty and has no buffer in the file"


def _rank(node: Node, most: int) -> Iterator[str]:
    for side in ("input", "output"):
        for label, tensor in selected(node, side, ()):
            if len(tensor.shape) > most:
                yield f"{label} has rank {len(tensor.shape)}"


def _option(node: Node, name: str, allowed: tuple[object, ...]) -> Iterator[str]:
    if node.options[name] not in allowed:
        yield f"{name} is {node.options[name]}"


def _activation(node: Node, allowed: tuple[str, ...]) -> Iterator[str]:
    if node.activation not in allowed:
        yield f"the fused activation is {node.activation}"


def _version(node: Node, least: int, most: int) -> Iterator[str]:
    if not least <= node.version <= most:
        yield f"the operator version is {node.version}"


def _fewest(node: Node, side: str, least: int) -> Iterator[str]:
    if (count := len(node.inputs if side == "input" else node.outputs)) < least:
        yield f"the number of {side}s is {count}"


def _alike(node: Node, positions: tuple[int, ...]) -> Iterator[str]:
    tensors = labelled(node, *positions)
    for label, tensor in tensors[1:]:
        first_label, first = tensors[0]
        if tensor.type != first.type:
            yield f"{first_label} is {first.type.lower()} and {label} is {tensor.type.lower()}"


def _ranked(
    node: Node, side: str, least: int, most: int, positions: tuple[int, ...]
) -> Iterator[str]:
    for label, tensor in selected(node, side, positions):
        if not least <= len(tensor.shape) <= most:
            yield f"{label} has rank {len(tensor.shape)}"


def _bounded(node: Node, options: tuple[str, ...], least: float, most: float) -> Iterator[str]:
    for name in options:
        if not least <= node.options[name] <= most:
            yield f"{name} is {node.options[name]}"


def _rank_rule(side: str, least: int, most: int, positions: tuple[int, ...]) -> Rule:
    span = most if least == most else f"{least} to {most}"
    text = f"{_subject(side, positions)} to have rank {span}"
    return _needs(_ranked, text, side=side, least=least, most=most, positions=positions)


def _type_rule(side: str, types: tuple[str, ...], positions: tuple[int, ...]) -> Rule:
    text = f"{_subject(side, positions)} to be {either(types).lower()}"
    return _needs(_typed, text, side=side, types=types, positions=positions)


def labelled(node: Node, *positions: int) -> list[tuple[str, Tensor]]:
    """The inputs at the positions (with none, all) and the outputs, each as a reason names it."""
    return [*selected(node, "input", positions), *selected(node, "output", ())]


def stored_values(tensor: Tensor | None) -> list[Any]:
    """A constant's elements in order; none if the file does not hold them."""
    data = tensor.data if tensor and tensor.buffer else None
    return [] if data is None else list(data.reshape(-1).tolist())


def at_least(count: int, side: str = "input") -> Rule:
    return _needs(_fewest, f"at least {_several(count, side)}", side=side, least=count)


def same_type(*positions: int) -> Rule:
    """The inputs at the positions (with none, all) and the outputs have one type."""
    text = f"{_subject('input', positions)} to have the output's type"
    return _needs(_alike, text, positions=positions)


def input_rank(least: int, most: int, *positions: int) -> Rule:
    return _rank_rule("input", least, most, positions)


def output_rank(least: int, most: int) -> Rule:
    return _rank_rule("output", least, most, ())


def bounded(options: Names, least: float = -math.inf, most: float = math.inf) -> Rule:
    """Numeric options lie within the limits."""
    listed = names(options)
    limits = (("at least", least), ("at most", most))
    span = " and ".join(f"{word} {limit}" for word, limit in limits if math.isfinite(limit))
    subject = either([f"`{name}`" for name in listed], "and")
    text = f"{subject} to be {span}"
    return _needs(_bounded, text, options=listed, least=least, most=most)


def input_count(*counts: int) -> Rule:
    return _needs(_count, _several(either(counts), "input"), side="input", counts=counts)


def output_count(*counts: int) -> Rule:
    text = _several(either(counts), "output")
    return _needs(_count, text, side="output", counts=counts)


def inputs(*types: Names, optional: int = 0) -> Rule:
    """One set of types for each input. The last `optional` inputs may be left off."""
    allowed = tuple(_members("TensorType", each) for each in types)
    shown = ["/".join(each).lower() for each in allowed]
    shown[len(shown) - optional :] = [f"optional {each}" for each in shown[len(shown) - optional :]]
    return _needs(
        _signature, f"inputs of types ({', '.join(shown)})", types=allowed, optional=optional
    )


def input_types(types: Names, *positions: int) -> Rule:
    """With no positions, of every input."""
    return _type_rule("input", _members("TensorType", types), positions)


def output_types(types: Names, *positions: int) -> Rule:
    return _type_rule("output", _members("TensorType", types), positions)


def constant(*positions: int) -> Rule:
    """The inputs are stored in the file. The result of another node never counts."""
    return _needs(_constant, f"{_subject('input', positions)} to be constant", positions=positions)


def rank(most: int) -> Rule:
    advice = "Merge axes that stay next to each other, and drop those of size 1."
    return _needs(_rank, f"inputs and outputs of rank at most {most}", most=most).advising(advice)


def option(name: str, *allowed: object) -> Rule:
    return _needs(_option, f"`{name}` to be {either(allowed)}", name=name, allowed=allowed)


def activation(allowed: Names) -> Rule:
    members = _members("ActivationFunctionType", allowed)
    advice = "Apply the activation in a node of its own, or train with one that can be fused."
    return _needs(
        _activation, f"the fused activation to be {either(members)}", allowed=members
    ).advising(advice)


def version(most: int, least: int = 0) -> Rule:
    """Of the number stored in the file, which is what a delegate sees."""
    span = most if least == most else f"{least} to {most}" if least > 1 else f"at most {most}"
    return _needs(_version, f"the operator version to be {span}", least=least, most=most).advising(
        _VERSIONS
    )
