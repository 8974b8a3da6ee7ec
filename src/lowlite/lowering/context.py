"""What all the scopes of one lowering share."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lowlite import ir
from lowlite.errors import UnsupportedError
from lowlite.ir.extent import check_extent
from lowlite.limits import MAX_UNROLLED_OPERATORS
from lowlite.lowering.stored import stored_constant
from lowlite.model import Model, Operator, Tensor


@dataclass(eq=False)
class Context:
    model: Model
    exact: bool
    # State that earlier runs left. Only its types count: it may have outgrown its first value.
    held: Mapping[str, np.ndarray] = field(default_factory=dict)
    # Whether `Operation.assuming` makes a check. An export to another format goes without.
    checks_assumptions: bool = False
    # Whether to round as TFLite Micro does, where that differs from the reference kernels.
    follows_micro: bool = False
    # Told of a loop that is being unrolled for many trips, which it may stop by raising.
    on_long_loop: Callable[[], None] = lambda: None
    # The shape that each tensor last had.
    shapes: dict[Tensor, ir.Shape] = field(default_factory=dict, init=False)
    # The state that the model's CALL_ONCE operators set up.
    initial: dict[str, np.ndarray] = field(default_factory=dict, init=False)
    # The keys of the state that starts as random bytes. Copies of this context share them.
    arbitrary: set[str] = field(default_factory=set)
    _constants: dict[Tensor, ir.Value] = field(default_factory=dict, init=False)
    _symbol_numbers: Iterator[int] = field(default_factory=itertools.count, init=False)
    _checked: set[ir.Value] = field(default_factory=set, init=False)
    _visits: int = field(default=0, init=False)

    @cached_property
    def operators(self) -> list[Operator]:
        return [operator for graph in self.model.graphs for operator in graph.operators]

    @cached_property
    def variable_numbers(self) -> dict[tuple[str, str], int]:
        """Resource variables by container and name, numbered in file order as LiteRT does."""
        handles = (operator.options for operator in self.operators if operator.op == "VAR_HANDLE")
        names = dict.fromkeys((options["container"], options["shared_name"]) for options in handles)
        return {name: number for number, name in enumerate(names)}

    def constant(self, tensor: Tensor) -> ir.Value:
        if tensor not in self._constants:
            ir.require(tensor.is_constant, f"nothing writes tensor {tensor.name!r}")
            self._constants[tensor] = stored_constant(tensor)
        return self._constants[tensor]

    def first_value(self, key: str, default: np.ndarray) -> np.ndarray:
        first = self.initial.get(key, default)
        held = self.held.get(key, first)
        fits = (held.dtype, held.shape) == (first.dtype, first.shape)
        return first if fits else np.zeros_like(held)

    def symbol_name(self) -> str:
        return f"s{next(self._symbol_numbers)}"

    def check_extents(self, results: Sequence[ir.Value]) -> None:
        """Of all the nodes that these need, each only once."""
        for node in ir.schedule(results, self._checked):
            check_extent(node)
            self._checked.update(node.results)
            for region in node.regions:
                self.check_extents(region.results)

    def count_visit(self) -> None:
        self._visits += 1
        if self._visits > MAX_UNROLLED_OPERATORS + 4 * len(self.operators):
            raise UnsupportedError(
                f"its loops and calls unroll to over {MAX_UNROLLED_OPERATORS:,} operators. "
                "A loop whose tensors keep their shapes has no such limit"
            )
