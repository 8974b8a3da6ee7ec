"""The walk over a program that every exporter shares: order, constants and refusals."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from lowlite import ir
from lowlite.compiler.passes.simplify import SMALL_CONSTANT, without_elements
from lowlite.errors import UnsupportedError

T = TypeVar("T")


class RefusedError(UnsupportedError):
    """The format cannot hold a node, which the message names."""


def is_real(dtype: np.dtype) -> bool:
    """Exports have neither strings nor complex numbers."""
    return dtype.kind not in "Oc"


def check_interface(program: ir.Program) -> None:
    """Refuse inputs and outputs that are not real, in the name of a node that has them."""
    for x in (*program.parameters, *program.results):
        if not is_real(x.dtype):
            users = [node for node in program.nodes if x in node.operands]
            sources = [source for node in (x.node, *users) for source in node.sources]
            raise RefusedError(": ".join([*sources[:1], f"an export cannot hold {x.type}"]))


def is_stored(x: ir.Value) -> bool:
    """Whether `x` is worth computing now and writing to the file."""
    repeats = x.node.primitive in ("broadcast", "iota")
    return x.node.is_constant and x.type.is_static and not (repeats and x.size > SMALL_CONSTANT)


class Translator(ABC, Generic[T]):
    """One program or region, with each value held as a `T` of the target.

    A rule answers with other values: simpler primitives on the same operands, or parameters that
    it has bound to what it emitted. The program is never rewritten, so a rule can match on the
    nodes that lowering made, and symbols keep their definitions.
    """

    def __init__(self) -> None:
        self._held: dict[ir.Value, T] = {}
        self._arrays: dict[ir.Value, np.ndarray] = {}

    @abstractmethod
    def store(self, array: np.ndarray) -> T:
        """A constant of the target."""

    @abstractmethod
    def apply(self, node: ir.Node) -> ir.Value | Sequence[ir.Value]:
        """The node's results by its rule. An UnsupportedError gets the node's name added."""

    def bind(self, x: ir.Value, held: T) -> None:
        self._held[x] = held

    def __contains__(self, x: object) -> bool:
        """Whether `x` needs no rule."""
        return x in self._held or (isinstance(x, ir.Value) and is_stored(x))

    def __getitem__(self, x: ir.Value) -> T:
        if x not in self:
            # Only a bitcast reads a complex number, and it looks through to the parts.
            for node in ir.schedule([x], known=self, scope=self._held):
                if node is x.node or all(y.dtype.kind != "c" for y in node.results):
                    self._visit(node)
        if x not in self._held:
            self.bind(x, self.store(np.asarray(self.array(x))))
        return self._held[x]

    def array(self, x: ir.Value) -> np.ndarray | None:
        """The elements of a constant."""
        if is_stored(x) and x not in self._arrays:
            self._arrays[x] = np.asarray(ir.constant_value(x))
        return self._arrays.get(x)

    def number(self, x: ir.Value) -> float | None:
        """A constant scalar."""
        array = None if x.rank else self.array(x)
        return None if array is None else array.item()

    def _visit(self, node: ir.Node) -> None:
        if all(x in self._held for x in node.results):
            return
        try:
            with ir.attributed_to(*node.sources):
                outcome = self._replacement(node)
                outcome = [outcome] if isinstance(outcome, ir.Value) else outcome
                for x, replacement in zip(node.results, outcome, strict=True):
                    if is_real(x.dtype):
                        self.bind(x, self[replacement])
        except RefusedError:
            raise
        except UnsupportedError as error:
            raise RefusedError(": ".join([*node.sources[:1], str(error)])) from None

    def _replacement(self, node: ir.Node) -> ir.Value | Sequence[ir.Value]:
        values = (*node.operands, *node.results)
        for x in node.results if node.primitive == "bitcast" else values:
            if not is_real(x.dtype):
                raise UnsupportedError(f"an export cannot hold {x.type}")
        is_simple = len(node.results) == 1 and all(x.type.is_static for x in values)
        return (is_simple and without_elements(node)) or self.apply(node)
