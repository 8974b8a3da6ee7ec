"""The rule language. One declaration gives the verdict, the reason and the row in the manual.

A rule is a generator. Its docstring states the requirement, and it yields each violation that it
finds, with the actual value. A target lists the operators it takes and the rules for each:

    npu = Target("npu", title="the NPU", max_partitions=1)
    npu.require(rank(4))                                      # of every operator
    npu.takes("ADD MUL", inputs("INT8", "INT8"), version(2))  # `conditions` has the common rules
    npu.takes("CONV_2D CUSTOM:MyOperator", activation("NONE RELU"))

    @npu.rule("CONV_2D", limit=3)
    def stride_fits(node, limit):
        '''Needs strides of at most {limit}.'''
        for name in ("stride_h", "stride_w"):
            if node.options[name] > limit:
                yield f"{name} is {node.options[name]}"

The reason then reads "stride_h is 4, but the NPU needs strides of at most 3". A docstring that does
not start with "Needs" is taken as a whole sentence: "..., but the NPU requires that strides fit".

Three more kinds of rule run on accepted nodes alone:

- `@npu.failure`: the node makes the whole delegate fail. Its docstring is a requirement too.
- `@npu.warning`: the node gives wrong results. Its docstring states the consequence.
- `@npu.note`: only the device can decide.

The free decorators `@rule`, `@failure`, `@warning` and `@note` make a rule for several rows or
targets, and calling one sets its limits: `npu.takes("MAX_POOL_2D", stride_fits(limit=2))`.

A rule may assume a well-formed node. If it trips over a missing input or axis, the node is refused.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from lowlite.errors import InputError
from lowlite.model.format.schema import ENUMS

if TYPE_CHECKING:
    from lowlite.delegates.nodes import GraphView, Node

Kind: TypeAlias = Literal["refusal", "warning", "note"]
Test: TypeAlias = Callable[..., Iterable[str]]
Names: TypeAlias = str | Iterable[str]  # a string holds names separated by spaces


def names(listed: Names) -> tuple[str, ...]:
    return tuple(listed.split() if isinstance(listed, str) else listed)


def either(choices: Iterable[object], word: str = "or") -> str:
    """The choices as in "a, b or c". A set is sorted, so that the text is the same in every run."""
    ordered = sorted(choices, key=str) if isinstance(choices, set | frozenset) else choices
    *most, last = [str(choice) for choice in ordered] or ["none"]
    return f"{', '.join(most)} {word} {last}" if most else last


def clause(sentence: str) -> str:
    """The sentence as the second half of another. A name in capitals keeps them."""
    first = sentence.partition(" ")[0]
    start = first.lower() if first.istitle() and "_" not in first else first
    return (start + sentence[len(first) :]).removesuffix(".").replace("`", "")


@dataclass(frozen=True, eq=False)
class Rule:
    test: Test
    kind: Kind
    template: str
    limits: Mapping[str, Any] = field(default_factory=dict)
    fails: bool = False  # a warning that the whole delegate fails if it is given the node
    releases: str = ""  # of the delegate, if the rule is known to hold only in those
    is_symptom: bool = False  # a node is refused only because others are
    advice: str = ""  # what to change in the source model, where that follows from the rule

    def __call__(self, **limits: Any) -> "Rule":
        return replace(self, limits={**self.limits, **limits})

    @cached_property
    def text(self) -> str:
        shown = {
            name: either(limit) if isinstance(limit, tuple | list | set | frozenset) else limit
            for name, limit in self.limits.items()
        }
        try:
            return self.template.format_map(shown)
        except (LookupError, ValueError) as error:
            raise InputError(
                f"The docstring of rule {self.test.__name__} does not fit its limits ({error!r}). "
                "Give each {name} in it a value, and double any other brace."
            ) from None

    @property
    def failing(self) -> "Rule":
        """The same requirement, for a delegate that fails on it instead of refusing the node."""
        return replace(self, kind="warning", fails=True)

    def advising(self, advice: str) -> "Rule":
        return replace(self, advice=advice)

    def seen_in(self, releases: str) -> "Rule":
        return replace(self, releases=releases)

    @property
    def is_requirement(self) -> bool:
        return self.kind == "refusal" or self.fails

    def cause(self, target: "Target") -> str:
        """The rule as a clause that names the target: "the GPU needs strides of at most 3"."""
        title, said = f"{target.title} {self.releases}".strip(), clause(self.text)
        if not self.is_requirement:
            return f"on {title}, {said}"
        need = f"{title} {said}" if said.startswith("needs ") else f"{title} requires that {said}"
        return f"{need}, or {target.how_it_fails}" if self.fails else need

    @property
    def is_builtin(self) -> bool:
        return self.test.__module__.startswith("lowlite.")

    def findings(self, node: "Node") -> Iterable[str]:
        return self.test(node, **self.limits)


def _checked(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
    for each in rules:
        if not isinstance(each, Rule):
            name = getattr(each, "__name__", repr(each))
            raise InputError(f"{name} is not a rule. Call a condition, as in rank(4).")
    return rules


def _declarer(kind: Kind) -> Callable[[Test], Rule]:
    def declare(test: Test) -> Rule:
        return Rule(test, kind, " ".join((test.__doc__ or test.__name__).split()))

    return declare


rule, warning, note = _declarer("refusal"), _declarer("warning"), _declarer("note")


def symptom(test: Test) -> Rule:
    return replace(rule(test), is_symptom=True)


def advises(advice: str) -> Callable[[Rule], Rule]:
    return lambda declared: declared.advising(advice)


def failure(test: Test) -> Rule:
    return rule(test).failing


@dataclass(eq=False)
class Target:
    """A delegate: the nodes it accepts, and how it has them partitioned."""

    name: str
    title: str = ""  # as in "Hexagon needs strides of at most 3"
    revision: str = ""  # the upstream source that the rules model
    verified: str = ""  # how far, and against what
    max_partitions: int | None = None  # the largest ones are kept
    min_nodes: int = 1  # in a partition
    static_only: bool = False  # one dynamic tensor refuses its whole subgraph
    # Float16 weights are read in place; their DEQUANTIZE is delegated only with the whole graph.
    reads_float16: bool = False
    reads_refused: bool = False  # a compiler parses the whole file, so a refused node can fail it
    falls_back: bool = True  # a refused node runs on the CPU; if not, the model cannot run at all
    # The indices of the nodes that a compiler removes. They count as accepted, whatever they are.
    removes: Callable[["GraphView"], set[int]] | None = field(default=None, repr=False)
    # How a compiler groups the nodes that it takes, where that is not as LiteRT does.
    partitions: Callable[["GraphView", set[int]], list[list[int]]] | None = field(
        default=None, repr=False
    )
    # For a runtime whose application registers each kernel: the call for an operator.
    registration: Callable[[str], str] | None = field(default=None, repr=False)
    backends: tuple[str, ...] = ()  # in order of preference; rules read `node.backends`
    known_backends: tuple[str, ...] = ()
    general_rules: list[Rule] = field(default_factory=list, repr=False)
    operators: dict[str, list[Rule]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        self.title = self.title or self.name
        if self.min_nodes < 1 or (self.max_partitions is not None and self.max_partitions < 1):
            raise InputError("The limits on partitions must be at least 1.")
        if self.known_backends and not self.backends:
            raise InputError(f"Name a backend of {self.name}: {either(self.known_backends)}.")
        for backend in self.backends:
            if backend not in self.known_backends:
                known = either(self.known_backends, "and")
                raise InputError(f"{self.name} has no backend {backend!r}. It has {known}.")

    @property
    def how_it_fails(self) -> str:
        if not self.falls_back:
            return "the model cannot run"
        return "the model does not compile" if self.reads_refused else "the whole delegate fails"

    def takes(self, operators: Names, *rules: Rule) -> None:
        """Support the operators, under these rules and any that they already have.

        "CUSTOM:name" and "STABLEHLO_COMPOSITE:name" select one operator of those kinds.
        """
        for operator in names(operators):
            if operator.partition(":")[0] not in ENUMS["BuiltinOperator"]:
                raise InputError(
                    f"There is no operator {operator!r}. Name a custom one as 'CUSTOM:{operator}'."
                )
            self.operators.setdefault(operator, []).extend(_checked(rules))

    def require(self, *rules: Rule) -> None:
        """Apply the rules to every node."""
        self.general_rules += _checked(rules)

    def drop(self, operators: Names, *rules: Rule) -> None:
        """Lift the rules from the operators, whatever the limits. With no rules, end support."""
        tests = {dropped.test for dropped in rules}
        for operator in names(operators):
            kept = [kept for kept in self.operators.pop(operator, []) if kept.test not in tests]
            if rules:
                self.operators[operator] = kept

    def derive(self, name: str, **changes: Any) -> "Target":
        """A copy with some fields changed, whose rules can be edited without touching these."""
        operators = {operator: list(rules) for operator, rules in self.operators.items()}
        general = list(self.general_rules)
        return replace(self, name=name, general_rules=general, operators=operators, **changes)

    def rule(self, *operators: Names, **limits: Any) -> Callable[[Test], Rule]:
        """Declare a rule for the operators, which become supported; with none, for every node."""
        return self._attacher(rule, operators, limits)

    def failure(self, *operators: Names, **limits: Any) -> Callable[[Test], Rule]:
        """Declare a requirement that the delegate does not test, and without which it fails."""
        return self._attacher(failure, operators, limits)

    def warning(self, *operators: Names, **limits: Any) -> Callable[[Test], Rule]:
        """Declare a way in which an accepted node gives wrong results."""
        return self._attacher(warning, operators, limits)

    def note(self, *operators: Names, **limits: Any) -> Callable[[Test], Rule]:
        """Declare something about an accepted node that only the device can decide."""
        return self._attacher(note, operators, limits)

    def _attacher(
        self, declare: Callable[[Test], Rule], operators: tuple[Names, ...], limits: dict[str, Any]
    ) -> Callable[[Test], Rule]:
        if any(map(callable, operators)):
            raise InputError('Call the decorator, as in @target.rule("ADD") or @target.rule().')

        def attach(test: Test) -> Rule:
            if not inspect.isgeneratorfunction(test):
                raise InputError(f"Rule {test.__name__} must yield a text for each violation.")
            declared = declare(test)(**limits)
            for group in operators:
                self.takes(group, declared)
            if not operators:
                self.require(declared)
            return declared

        return attach
