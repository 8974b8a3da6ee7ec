"""Writing one LLVM function: loops, memory, and index arithmetic.

The builder shares equal instructions and lifts index arithmetic out of loops as it goes, so the
code needs almost nothing from LLVM's optimizer.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from lowlite.codegen.llvm.vector import BOOL, Vector, element_type, literal, vector_type
from lowlite.ir import Dimension, Expression, bounds, ceiling_divide, symbol
from lowlite.ir.dimensions import LARGEST, Atom, Quotient, Symbol, terms_of

INDEX = np.dtype(np.int64)
MAY_TRAP = ("sdiv", "srem")
# LLVM moves a prologue down to the first use of the stack. On x86, its loop that probes a large
# frame then overwrites r11, even if that holds a value by then. So each function begins with one.
# It writes a whole word, since the epilogue may pop it, and would stall on a narrower store.
_PIN_PROLOGUE = "%pin = alloca i64\nstore volatile ptr null, ptr %pin"
RARELY = ', !prof !{!"branch_weights", i32 1, i32 1000000}'
T = TypeVar("T")


class Pointer(NamedTuple):
    name: str
    depth: int = 0
    is_read_only: bool = False


@dataclass(frozen=True)
class Share:
    """One of several equal pieces of a kernel's work."""

    piece: Vector
    pieces: Vector


@dataclass
class _Scope:
    """The body of a loop or a condition."""

    lines: list[str] = field(default_factory=list)
    keys: list[Hashable] = field(default_factory=list)  # of what is known only within it


class Variable:
    """A register that a loop updates."""

    def __init__(self, builder: Emitter, initial: Vector) -> None:
        self.builder, self.initial = builder, initial
        self.slot = builder.fresh_name()
        builder.scopes[0].lines.insert(0, f"{self.slot} = alloca {initial.type}")
        self.value = initial

    @property
    def value(self) -> Vector:
        initial = self.initial
        return self.builder.effect(
            f"load {initial.type}, ptr {self.slot}", initial.dtype, initial.lanes
        )

    @value.setter
    def value(self, new: Vector) -> None:
        self.builder.line(
            f"store {self.initial.type} {new.spread(self.initial.lanes).name}, ptr {self.slot}"
        )


class Emitter:
    def __init__(self, vector_bytes: int) -> None:
        self.vector_bytes = vector_bytes
        self.scopes = [_Scope()]
        self.parameters: list[str] = []
        self.declarations: dict[str, None] = {}
        self.symbols: dict[str, Vector] = {}
        self._numbers = itertools.count()
        self._lifting = -1  # the depth of a loop that is to compute only what varies in it
        self._called: set[str] = set()
        self._known: dict[Hashable, Any] = {}  # what the open scopes have computed

    def text(self, returns: str = "") -> str:
        """The definition from the parameter list on, so that equal functions have equal text."""
        body = "\n".join([_PIN_PROLOGUE, *self.scopes[0].lines, f"ret {returns or 'void'}"])
        return f"({', '.join(self.parameters)}) #0 {{\n{body}\n}}\n"

    # Instructions

    def fresh_name(self) -> str:
        return f"%v{next(self._numbers)}"

    def line(self, text: str) -> None:
        self.scopes[-1].lines.append(text)

    def remembered(self, key: Hashable, compute: Callable[[], T], depth: int = -1) -> T:
        """`compute()`, unless this scope or one around it has already done so for `key`."""
        result = self._known.get(key)
        if result is None:
            result = self._known[key] = compute()
            self.scopes[depth].keys.append(key)
        return result

    def _define(self, instruction: str, depth: int) -> str:
        name = self.fresh_name()
        self.scopes[depth].lines.append(f"{name} = {instruction}")
        return name

    def effect(self, instruction: str, dtype: np.dtype, lanes: int = 1) -> Vector:
        """An instruction that must stay where it is."""
        depth = len(self.scopes) - 1
        return Vector(self, self._define(instruction, depth), dtype, lanes, depth)

    def pure(self, instruction: str, dtype: np.dtype, lanes: int, *operands: Vector) -> Vector:
        """Index arithmetic goes to the outermost scope that has its operands."""
        is_index = lanes == 1 and dtype == INDEX and operands
        if is_index and not instruction.startswith(MAY_TRAP):
            depth = max([x.depth for x in operands])
        else:
            depth = len(self.scopes) - 1
            if depth == self._lifting and all(x.depth < depth for x in operands):
                depth -= bool(operands) and not instruction.startswith(MAY_TRAP)
        name, depth = self._shared(instruction, depth)
        return Vector(self, name, dtype, lanes, depth)

    def _shared(self, instruction: str, depth: int) -> tuple[str, int]:
        """The name and depth of an equal instruction that is in scope, or else of a new one."""
        definition = self._known.get(instruction)
        if definition is None:
            definition = self._known[instruction] = self._define(instruction, depth), depth
            self.scopes[depth].keys.append(instruction)
        return definition

    def call(self, name: str, arguments: Sequence[Vector], dtype: DTypeLike, lanes: int) -> Vector:
        """A pure intrinsic."""
        dtype = np.dtype(dtype)
        result = vector_type(dtype, lanes)
        if name not in self._called:
            self._called.add(name)
            self.declare(result, name, [x.type for x in arguments])
        listed = ", ".join([f"{x.type} {x.name}" for x in arguments])
        return self.pure(f"call {result} @{name}({listed})", dtype, lanes, *arguments)

    def declare(self, result: str, name: str, parameters: Sequence[str]) -> None:
        self.declarations[f"declare {result} @{name}({', '.join(parameters)})"] = None

    def constant(self, number: Any, dtype: DTypeLike, lanes: int = 1) -> Vector:
        """One number in every lane, or an array with one for each."""
        array = np.asarray(number, dtype)
        vector = Vector(self, literal(array.dtype, array.tobytes()), array.dtype, array.size)
        return vector.spread(lanes) if array.size == 1 else vector

    def variable(self, initial: Vector) -> Variable:
        return Variable(self, initial)

    def scratch(self, size: int) -> Pointer:
        """`size` bytes of the stack."""
        name = self.fresh_name()
        self.scopes[0].lines.insert(0, f"{name} = alloca [{size} x i8], align {self.vector_bytes}")
        return Pointer(name)

    # Indices

    def symbol(self, value: Vector, low: int = 0, high: int = LARGEST) -> Dimension:
        """A run-time integer, known to lie in `low..high`, for use in index expressions."""
        if low == high:
            return low
        name = f"x{len(self.symbols)}"
        self.symbols[name] = value.convert(INDEX if value.lanes == 1 else np.int32)
        return symbol(name, low, high)

    def index(self, expression: Dimension, dtype: np.dtype = INDEX) -> Vector:
        """The value of an index expression, summed from the outermost loop's term inwards."""
        if isinstance(expression, int):
            return Vector(self, str(expression), dtype, 1)
        return self.remembered((expression, dtype), lambda: self._sum(expression, dtype))

    def _sum(self, expression: Dimension, dtype: np.dtype) -> Vector:
        terms = [
            self._term(atoms, factor, dtype)
            for atoms, factor in sorted(terms_of(expression).items())
        ]
        terms.sort(key=lambda term: (term.lanes, term.depth))
        total = terms[0]
        for term in terms[1:]:
            total = self._opaque(total, term.depth) + term
        return total

    def _opaque(self, index: Vector, depth: int) -> Vector:
        """The same index, for use at `depth`. If it is from further out, LLVM cannot see into it.

        Loop strength reduction would otherwise try every way to regroup the outer loops' terms,
        which can take longer than all the other passes together.
        """
        is_outer = 0 < index.depth < depth and index.lanes == 1 and index.dtype == INDEX
        return index.derive(f"freeze {index}") if is_outer else index

    def _term(self, atoms: Sequence[Atom], factor: int, dtype: np.dtype) -> Vector:
        if not atoms:
            return self.constant(factor, dtype)
        (atom,) = atoms
        value = self._atom(atom).convert(dtype)
        return value if factor == 1 else value * factor

    def _atom(self, atom: Atom) -> Vector:
        if isinstance(atom, Symbol):
            return self.symbols[atom]
        left, right = atom.arguments
        if not isinstance(atom, Quotient):
            return self.index(left).minimum(self.index(right))
        # Raised to be positive, so that unsigned division rounds down.
        assert isinstance(right, int)
        raised = max(ceiling_divide(-bounds(left)[0], right), 0)
        numerator = self.index(left + raised * right)
        if numerator.lanes > 1 and bounds(left)[1] + raised * right < 2**32:
            quotient = (numerator.convert(np.uint32) / right).convert(INDEX)
        else:
            quotient = numerator.derive(f"udiv {numerator}, {numerator.matched(right)[1].name}")
        return quotient - raised if raised else quotient

    # Memory

    def parameter(self, is_read_only: bool, is_exclusive: bool = True) -> Pointer:
        """`is_exclusive` promises that nothing else here touches what it writes."""
        name = f"%p{len(self.parameters)}"
        self.parameters.append(f"ptr {'noalias ' * is_exclusive}{name}")
        return Pointer(name, 0, is_read_only)

    def integer_parameter(self) -> Vector:
        name = f"%p{len(self.parameters)}"
        self.parameters.append(f"i64 {name}")
        return Vector(self, name, INDEX, 1)

    def offset(self, pointer: Pointer, distance: Dimension | Vector) -> Pointer:
        """`distance` bytes on. The constant part comes last, where it folds into the access."""
        if isinstance(distance, Vector):
            return self._advanced(pointer, distance.convert(INDEX))
        fixed = terms_of(distance).get((), 0)
        if isinstance(distance, Expression):
            varying = self._opaque(self.index(distance - fixed), len(self.scopes) - 1)
            pointer = self._advanced(pointer, varying)
        return self._advanced(pointer, self.index(fixed)) if fixed else pointer

    def _advanced(self, pointer: Pointer, step: Vector) -> Pointer:
        instruction = f"getelementptr i8, ptr {pointer.name}, {step.type} {step.name}"
        name, depth = self._shared(instruction, max(pointer.depth, step.depth))
        return Pointer(name, depth, pointer.is_read_only)

    def load(self, pointer: Pointer, dtype: np.dtype, lanes: int = 1) -> Vector:
        if dtype == BOOL:
            return self.load(pointer, np.dtype(np.uint8), lanes).differs(0)
        instruction = f"load {vector_type(dtype, lanes)}, ptr {pointer.name}, align 1"
        if pointer.is_read_only:
            depth = len(self.scopes) - 1
            name, depth = self._shared(
                instruction, depth - (pointer.depth < depth == self._lifting)
            )
            return Vector(self, name, dtype, lanes, depth)
        return self.effect(instruction, dtype, lanes)

    def load_several(
        self, intrinsic: str, pointer: Pointer, dtype: np.dtype, lanes: int, count: int
    ) -> list[Vector]:
        """By an instruction that fills `count` registers."""
        group = "{" + ", ".join([vector_type(dtype, lanes)] * count) + "}"
        self.declare(group, intrinsic, ["ptr"])
        name = self._define(f"call {group} @{intrinsic}(ptr {pointer.name})", -1)
        return [
            self.effect(f"extractvalue {group} {name}, {i}", dtype, lanes) for i in range(count)
        ]

    def store(self, pointer: Pointer, value: Vector) -> None:
        value = value.convert(np.uint8) if value.dtype == BOOL else value
        self.line(f"store {value}, ptr {pointer.name}, align 1")

    def prefetch(self, pointer: Pointer) -> None:
        """Start reading a line into the second-level cache. Any address will do."""
        self.declare("void", "llvm.prefetch.p0", ["ptr", "i32", "i32", "i32"])
        self.invoke("llvm.prefetch.p0", pointer, *(self.constant(n, np.int32) for n in (0, 2, 1)))

    # Control

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    @contextmanager
    def _scope(self, label: str) -> Iterator[None]:
        """Its lines join the enclosing scope's at the end, after whatever was lifted out."""
        self.scopes.append(_Scope([f"br label %{label}", f"{label}:"]))
        yield
        inner = self.scopes.pop()
        self.scopes[-1].lines += inner.lines
        for key in inner.keys:
            self._known.pop(key, None)

    def _branch(
        self, condition: Vector, if_true: str, if_false: str, next_label: str, hint: str = ""
    ) -> None:
        self.line(f"br {condition}, label %{if_true}, label %{if_false}{hint}\n{next_label}:")

    @contextmanager
    def loop(self, count: Dimension, share: Share | None = None) -> Iterator[Dimension]:
        """Run the body for 0 up to `count`, which is at least 1, or for a `share` of that range."""
        if count == 1 and share is None:
            yield 0
            return
        with ExitStack() as stack:
            first, end = self.constant(0, INDEX), self.index(count)
            if share:
                first, end = [(share.piece + i) * end / share.pieces for i in (0, 1)]
                stack.enter_context(self.when(first < end))
            top, after, counter = self._label(), self._label(), self.variable(first)
            with self._scope(top):
                current = counter.value
                yield self.symbol(current, 0, bounds(count)[1] - 1)
                counter.value = following = current.derive(f"add nuw nsw {current}, 1")
                self._branch(following.differs(end), top, after, after)

    @contextmanager
    def lifting_loop(self, count: int) -> Iterator[Dimension]:
        """A loop whose constants are loaded and spread before it, and stay in registers."""
        outer, self._lifting = self._lifting, len(self.scopes) if count > 1 else -1
        with self.loop(count) as counter:
            yield counter
        self._lifting = outer

    @contextmanager
    def loops(self, counts: Sequence[Dimension]) -> Iterator[tuple[Any, ...]]:
        """One loop within another."""
        with ExitStack() as stack:
            yield tuple(stack.enter_context(self.loop(count)) for count in counts)

    @contextmanager
    def loop_while(self, condition: Callable[[], Vector]) -> Iterator[None]:
        top, body, after = self._label(), self._label(), self._label()
        with self._scope(top):
            self._branch(condition(), body, after, body)
            yield
            self.line(f"br label %{top}\n{after}:")

    @contextmanager
    def when(self, condition: Vector, is_rare: bool = False) -> Iterator[None]:
        """A body that `is_rare` moves out of line, and takes no registers from the rest."""
        body, after = self._label(), self._label()
        with self._scope(self._label()):
            self._branch(condition, body, after, body, RARELY if is_rare else "")
            yield
            self.line(f"br label %{after}\n{after}:")

    def return_when(self, condition: Vector, status: int) -> None:
        with self.when(condition):
            self.line(f"ret i32 {status}\n{self._label()}:")

    def invoke(
        self, function: str | Pointer, *arguments: str | Pointer | Vector, convention: str = "ccc"
    ) -> None:
        """Call for its effect a function of this module, by name, or one at an address."""

        def typed(x: str | Pointer | Vector) -> str:
            return (
                f"ptr @{x}"
                if isinstance(x, str)
                else f"ptr {x.name}"
                if isinstance(x, Pointer)
                else str(x)
            )

        callee = typed(function).removeprefix("ptr ")
        self.line(f"call {convention} void {callee}({', '.join(map(typed, arguments))})")

    def ticks(self, counter: str) -> Vector:
        self.declare("i64", counter, [])
        return self.effect(f"call i64 @{counter}()", INDEX)

    # Memory that other threads use

    def acquire(self, pointer: Pointer, dtype: np.dtype = INDEX) -> Vector:
        load = f"load atomic {element_type(dtype)}, ptr {pointer.name} acquire"
        return self.effect(f"{load}, align {dtype.itemsize}", dtype)

    def release(self, pointer: Pointer, value: Vector) -> None:
        self.line(f"store atomic {value}, ptr {pointer.name} release, align {value.dtype.itemsize}")

    def fetch_subtract(self, pointer: Pointer, amount: Vector) -> Vector:
        return self.effect(f"atomicrmw sub ptr {pointer.name}, {amount} acq_rel", amount.dtype)

    def as_pointer(self, address: Vector) -> Pointer:
        depth = len(self.scopes) - 1
        return Pointer(self._define(f"inttoptr {address} to ptr", depth), depth)


def module_text(
    functions: Iterable[str], declarations: Iterable[str], vector_bytes: int, tune_for: str = ""
) -> str:
    """Windows has no red zone, and grows a stack only a page at a time."""
    bits, tuning = 8 * vector_bytes, tune_for and f'"tune-cpu"="{tune_for}" '
    attributes = (
        f'attributes #0 = {{ noinline nounwind "no-builtins" "no-jump-tables"="true" '
        f'noredzone "probe-stack"="inline-asm" {tuning}'
        f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" }}'
    )
    return "\n".join([*functions, *declarations, attributes])
