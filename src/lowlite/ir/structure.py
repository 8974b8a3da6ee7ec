"""Looking at whole programs: verifying, comparing and rewriting them."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lowlite.ir.core import (
    Node,
    Program,
    State,
    Type,
    Value,
    attributed_to,
    dtype_name,
    require,
    schedule,
)
from lowlite.ir.deferred import Deferred
from lowlite.ir.dimensions import Dimension, Symbol, as_symbol, substitute, symbol, symbols_in
from lowlite.ir.primitives import may_match


def verify(program: Program, outer_sizes: frozenset[Symbol] = frozenset()) -> None:
    """Raise IllFormedError unless every value and symbol is in scope and every type is right."""
    require(all(x.node.primitive == "parameter" for x in program.parameters), "not a parameter")
    require(len(set(program.parameters)) == len(program.parameters), "a parameter is repeated")
    sizes = set(outer_sizes) | {s for x in program.parameters for s in symbols_in(x.shape)}
    parameters = set(program.parameters)
    for node in schedule(program.results, known=parameters, scope=parameters):
        require(node.primitive != "parameter", f"{node.results[:1]} is not one of the parameters")
        types = [x.type for x in node.results]
        again = Node(node.primitive, node.operands, **node.attributes)
        require(types == [x.type for x in again.results], f"{node.primitive} is mistyped")
        for region in node.regions:
            verify(region, frozenset(sizes))
        if node.primitive == "read_size":
            sizes.update(symbols_in(node["symbol"]))
        if node.primitive in ("branch", "loop", "host"):
            sizes.update(s for type in types for n in type.shape if (s := as_symbol(n)))
        used = (*node.attributes.values(), *(type.shape for type in types))
        require(set(symbols_in(used)) <= sizes, f"{node.primitive} uses an undefined size")
    for state in program.states:
        before, after = state.parameter, state.update
        fits = before.dtype == after.dtype == state.initial.dtype
        require(fits and may_match(before.shape, after.shape), f"state {before} becomes {after}")


def fingerprint(program: Program) -> str:
    """A digest of what the program computes and how. Names and sources do not count."""
    digest = hashlib.sha256()
    for token in _tokens(program, {}):
        digest.update(token.encode() + b"\0" if isinstance(token, str) else token)
    return digest.hexdigest()


def structurally_equal(a: Program, b: Program) -> bool:
    """The same nodes, wired the same way, up to the names of values and symbols."""
    return fingerprint(a) == fingerprint(b)


def _tokens(program: Program, renamed: dict[Symbol, Dimension]) -> Iterator[Any]:
    def tokens_of(item: Any) -> Iterator[Any]:
        if isinstance(item, np.ndarray):
            yield f"{dtype_name(item.dtype)}{item.shape}"
            yield repr(item.tolist()) if item.dtype.kind == "O" else item.ravel().view(np.uint8)
        elif isinstance(item, np.dtype):
            yield dtype_name(item)
        elif _is_plain(item):
            yield repr(item)
        elif isinstance(item, Program):
            yield from _tokens(item, renamed)
        elif isinstance(item, Type):
            yield from tokens_of((item.dtype, item.shape))
        elif isinstance(item, tuple):
            yield f"{len(item)} items"
            for part in item:
                yield from tokens_of(part)
        elif isinstance(item, Deferred):
            yield item.digest
        else:
            for unknown in symbols_in(item):
                renamed.setdefault(unknown, symbol(f"size{len(renamed)}"))
            yield repr(substitute(item, renamed))

    numbers = {x: number for number, x in enumerate(program.parameters)}

    def operand_tokens(values: Sequence[Value]) -> Iterator[Any]:
        """Scalars are spelled out, so that it does not matter whether equal ones are shared."""
        for x in values:
            if x.node.primitive == "constant" and not x.rank:
                yield from tokens_of(x.node["array"])
            else:
                yield f"%{numbers[x]}"

    yield from tokens_of(tuple(x.type for x in program.parameters))
    yield from tokens_of(tuple(state.initial for state in program.states))
    for node in program.nodes:
        if node.primitive != "constant" or node.result.rank:
            yield node.primitive
            yield from operand_tokens(node.operands)
            for name in sorted(node.attributes):
                yield name
                yield from tokens_of(node[name])
            for x in node.results:
                numbers[x] = len(numbers)
    yield "return"
    yield from operand_tokens(program.results)


def _is_plain(item: object) -> bool:
    """A number, a word, or a tuple of those: as most attributes are."""
    return {int, str}.issuperset(map(type, item) if isinstance(item, tuple) else [type(item)])


Rule = Callable[[Node], Value | Sequence[Value] | None]


def rebuild(
    results: Sequence[Value], known: Mapping[Value, Value], rule: Rule = lambda node: None
) -> list[Value]:
    """`results`, with the `known` values replaced and `rule` tried on each node, operands first."""
    nodes = schedule(results, known, scope=known)
    met = [*results, *[x for node in nodes for x in node.operands + node.results]]
    return _rebuilt(nodes, results, {x: known[x] for x in met if x in known}, rule)


def _rebuilt(
    nodes: Sequence[Node], results: Sequence[Value], new: dict[Value, Value], rule: Rule
) -> list[Value]:
    """`new` has the replacements so far, and gains the rest."""
    with attributed_to() as attribute_to:
        for old in nodes:
            operands = tuple(map(new.get, old.operands, old.operands)) if new else old.operands
            node = old if operands == old.operands else old.replace(operands)
            attribute_to(node.sources)
            outcome = rule(node) or node.results
            if outcome is not old.results:
                outcome = [outcome] if isinstance(outcome, Value) else outcome
                for x in old.results:
                    new.setdefault(x, outcome[x.index])
    return [new.get(x, x) for x in results]


def inline(region: Program, operands: Sequence[Value]) -> list[Value]:
    """The region's results as functions of `operands`."""
    return rebuild(region.outputs, dict(zip(region.inputs, operands, strict=True)))


def reader_counts(program: Program) -> Counter[Value]:
    """How often each value is an operand or a result."""
    return Counter([*program.results, *(x for node in program.nodes for x in node.operands)])


def with_results(program: Program, results: Sequence[Value]) -> Program:
    if list(results) == program.results:
        return program
    count = len(program.outputs)
    updates = zip(program.states, results[count:], strict=True)
    states = [State(state.parameter, update, state.initial) for state, update in updates]
    return replace(program, outputs=results[:count], states=states)


def rewrite_knowing(program: Program, rule: Callable[[Node, Node], Value | None]) -> Program:
    """Like `rewrite`, for a rule that has analysed the program: it gets each old node too."""
    old = iter(program.nodes)
    return rewrite(program, lambda new: rule(next(old), new))


def rewrite(program: Program, rule: Rule) -> Program:
    """Try `rule` once on each node of the program, but not inside its regions."""
    return with_results(program, _rebuilt(program.nodes, program.results, {}, rule))
