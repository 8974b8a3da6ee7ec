"""A graph as one target sees it: the nodes that rules read, and the verdict on each.

Everything is worked out on first use and kept, so a view of an edited graph costs only what is
asked of it. Make a new view after each edit.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lowlite.delegates.dynamic import Allocations, Allocator
from lowlite.delegates.rules import Kind, Rule, Target, clause
from lowlite.errors import InputError
from lowlite.model import Model, Operator, Tensor
from lowlite.model.format.options import complete_options

# What a rule raises on a node that lacks an input, an axis or a value.
MALFORMED = (LookupError, AttributeError, TypeError, ValueError, ArithmeticError, RecursionError)


@dataclass(frozen=True)
class Finding:
    """What was found in a node, and the general statement that it falls under."""

    kind: Kind
    cause: str
    found: str = ""
    fails: bool = False
    is_symptom: bool = False
    advice: str = ""

    def __str__(self) -> str:
        joint = ", but " if self.kind == "refusal" or self.fails else "; "
        return f"{self.found}{joint}{self.cause}" if self.found else self.cause


class Node:
    def __init__(self, graph: "GraphView", index: int, operator: Operator) -> None:
        self.graph, self.index, self.operator = graph, index, operator
        self.op, self.version = operator.op, operator.version
        # An omitted input is None. A rule that reads one as a tensor refuses the node.
        self.inputs: list[Any] = operator.inputs
        self.outputs = operator.outputs

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def input(self, position: int) -> Tensor | None:
        """An optional input, whether it is omitted or left off the end."""
        return self.inputs[position] if position < len(self.inputs) else None

    @cached_property
    def options(self) -> dict[str, Any]:
        """Every option, as the runtime reads it."""
        defaults = complete_options(self.op, None)
        options = defaults | self.operator.options
        if self.operator.has_options or options != defaults:
            return options
        # With no table all is zero, and the runtime's two padding enums start with "unknown".
        return {
            name: type(value)() if isinstance(value, int | float) else value
            for name, value in options.items()
        } | dict.fromkeys(options.keys() & {"padding", "mode"}, "UNKNOWN")

    @property
    def activation(self) -> str:
        return str(self.options.get("fused_activation_function", "NONE"))

    @property
    def backends(self) -> tuple[str, ...]:
        return self.graph.target.backends

    @property
    def name(self) -> str:
        """The operator, with the name of a custom or composite one after a colon."""
        if self.op == "STABLEHLO_COMPOSITE":
            return f"{self.op}:{self.options['name']}"
        return f"{self.op}:{self.operator.custom_code}" if self.op == "CUSTOM" else self.op

    @property
    def widens_weights(self) -> bool:
        """Whether this is the DEQUANTIZE of a float16 constant."""
        source = self.input(0) if self.op == "DEQUANTIZE" and self.outputs else None
        return source is not None and source.type == "FLOAT16" and source.is_constant

    @property
    def accepted(self) -> bool:
        """The verdict. A rule may ask for that of another node, such as a consumer."""
        return not self.refusals

    @property
    def refusals(self) -> tuple[Finding, ...]:
        return () if not self.violations or self.index in self.graph.removed else self.violations

    @cached_property
    def violations(self) -> tuple[Finding, ...]:
        title = self.graph.target.title
        found, failure = self._apply("refusal")
        if not self.is_supported:
            return (Finding("refusal", f"{self.name} is not supported on {title}"), *found)
        if failure and not found:
            return (Finding("refusal", f"{title} needs a well-formed node", failure),)
        return found

    @cached_property
    def remarks(self) -> tuple[Finding, ...]:
        """The warnings and notes of an accepted node, or of any that a compiler reads."""
        is_read = self.accepted or self.graph.target.reads_refused
        return self._apply("warning")[0] + self._apply("note")[0] if is_read else ()

    @property
    def is_warned(self) -> bool:
        return any(finding.kind == "warning" for finding in self.remarks)

    @property
    def is_supported(self) -> bool:
        """Whether the target takes any node of this operator."""
        return self._own_rules is not None

    @property
    def _own_rules(self) -> list[Rule] | None:
        operators = self.graph.target.operators
        return operators.get(self.name, operators.get(self.op))

    def _apply(self, kind: Kind) -> tuple[tuple[Finding, ...], str]:
        """The findings of one kind, and the first failure of a rule to read the node."""
        target = self.graph.target
        findings, failure = [], ""
        for rule in (*target.general_rules, *(self._own_rules or ())):
            if rule.kind != kind:
                continue
            found: list[str] = []
            try:
                found.extend(map(str, rule.findings(self)))
            except MALFORMED as error:
                failure = failure or f"a rule cannot be tested ({clause(rule.text)}: {error!r})"
                if kind != "refusal" and not rule.is_builtin:
                    found.append(f"the rule raised {error!r}")
            except Exception as error:
                if rule.is_builtin:
                    raise
                name = f"Rule {rule.test.__name__} of {target.name}"
                raise InputError(f"{name} fails at {self.op} with {error!r}.") from error
            if found:
                cause, actual = rule.cause(target), ", ".join(dict.fromkeys(found))
                findings.append(
                    Finding(kind, cause, actual, rule.fails, rule.is_symptom, rule.advice)
                )
        return tuple(dict.fromkeys(findings)), failure


def quoted(tensor: Tensor) -> str:
    """Converters join the names of all that they fuse, which can run to thousands of letters."""
    return repr(tensor.name[:100]) + "..." * (len(tensor.name) > 100)


class GraphView:
    def __init__(
        self, model: Model, number: int, target: Target, allocator: Allocator | None = None
    ) -> None:
        self.model, self.number, self.target = model, number, target
        self._allocator = allocator or Allocator(model)
        graph = model.graphs[number]
        self.inputs, self.outputs = graph.inputs, graph.outputs
        self.nodes = [Node(self, index, operator) for index, operator in enumerate(graph.operators)]

    def judge(self, operator: Operator) -> Node:
        """A node for an operator that is not in the graph, but might be put there."""
        return Node(self, len(self.nodes), operator)

    def producer(self, tensor: Tensor) -> Node | None:
        return self._producers.get(tensor)

    def consumers(self, tensor: Tensor) -> list[Node]:
        return self._consumers.get(tensor, [])

    def stored_source(self, tensor: Tensor) -> Tensor | None:
        """The constant that the tensor is, or is unpacked from by DEQUANTIZE and DENSIFY."""
        while not tensor.is_constant:
            node = self.producer(tensor)
            source = node.input(0) if node and node.op in ("DEQUANTIZE", "DENSIFY") else None
            if node is None or source is None:
                return None
            if (earlier := self.producer(source)) and earlier.index >= node.index:
                return None  # a tensor written twice, which could lead round in a circle
            tensor = source
        return tensor

    def is_dynamic(self, tensor: Tensor) -> bool:
        """Whether LiteRT learns the tensor's size only while the model runs."""
        return tensor in self.allocations.dynamic

    def is_prepared(self, tensor: Tensor) -> bool:
        """Whether LiteRT computes the tensor once, when it allocates, as it does for SHAPE."""
        return tensor in self.allocations.prepared

    @cached_property
    def removed(self) -> set[int]:
        return self.target.removes(self) if self.target.removes else set()

    @cached_property
    def allocations(self) -> Allocations:
        return self._allocator.allocations(self.number)

    @cached_property
    def _producers(self) -> dict[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    @cached_property
    def _consumers(self) -> dict[Tensor, list[Node]]:
        consumers = defaultdict(list)
        for node in self.nodes:
            for tensor in dict.fromkeys(node.inputs):
                consumers[tensor].append(node)
        return consumers
