import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lowlite import ir
from lowlite.ir.dimensions import as_symbol, substitute
from lowlite.ir.indexing import flatten, unflatten

A, B = ir.symbol("a", 0, 7), ir.symbol("b", 1, 40)


def _branches(inner):
    combining = st.sampled_from([operator.add, operator.sub, operator.mul, ir.smaller, ir.larger])
    dividing = st.sampled_from([operator.floordiv, operator.mod])
    divisors = st.integers(1, 24) | st.just("b")
    return st.tuples(combining, inner, inner) | st.tuples(dividing, inner, divisors)


def _value(formula, **variables):
    if isinstance(formula, tuple):
        return formula[0](*(_value(part, **variables) for part in formula[1:]))
    return variables.get(formula, formula)


NAMES = st.sampled_from(["a", "b", (operator.add, (operator.mul, 8, "b"), "a")])
FORMULAS = st.recursive(NAMES | st.integers(-12, 12), _branches, max_leaves=8)


@settings(max_examples=500)
@given(FORMULAS, st.integers(0, 7), st.integers(1, 40))
def test_simplifying_keeps_the_value_and_bounds_hold(formula, a, b):
    expression, want = _value(formula, a=A, b=B), _value(formula, a=a, b=b)
    assert substitute(expression, {as_symbol(A): a, as_symbol(B): b}) == want
    assert ir.bounds(expression)[0] <= want <= ir.bounds(expression)[1]


def test_splitting_an_index_and_joining_it_cancels():
    index = ir.symbol("i", 0, 3 * 5 * 7 - 1)
    assert flatten(unflatten(index, (3, 1, 5, 7)), (3, 1, 5, 7)) == index


def test_exact_division_by_an_unknown():
    assert (A * B * 6 + B * 2) // (B * 2) == 3 * A + 1


def test_comparisons_are_decided_by_bounds_or_refused():
    assert B > 0
    assert not A >= 8
    with pytest.raises(ir.UndecidableError, match="a >= b"):
        assert A >= B
