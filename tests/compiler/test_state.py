"""State is updated where it lies, and a failed run leaves it as it was."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from machines import Native

from lowlite import ir
from lowlite.compiler.schedule.steps import Undoable

ROWS = np.arange(8 * 40, dtype=np.float32).reshape(8, 40)


def two_writes(is_checked):
    """Writes a row, adds to some others, and may then fail on what it finds there."""
    at, x = ir.parameter("int32", [3]), ir.parameter("float32", [1, 40])
    old = ir.parameter("float32", ROWS.shape)
    new = ir.update_slice(old, x, [ir.reshape(ir.slice_axis(at, 0, 0, 1), []), 0])
    new = ir.scatter(new, ir.broadcast(x, (3, 40)), at, combiner="add")
    least = ir.reduce(new, "minimum", [0, 1])
    result = ir.checked(least, least >= 0, "negative") if is_checked else least
    return ir.Program([at, x], [result], [ir.State(old, new, ROWS)])


@pytest.mark.parametrize("is_checked", [False, True])
def test_no_kernel_writes_the_whole_state(is_checked):
    native = Native(two_writes(is_checked))
    assert "copy" not in [
        kernel.kind for kernel in native.kernels if kernel.stores[0].value.size > 120
    ]
    undone = [step for step in native.schedule().steps if isinstance(step, Undoable)]
    assert len(undone) == 2 * is_checked


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.lists(st.integers(-1, 9), min_size=3, max_size=3), st.sampled_from([-1e4, 1, 5])
        )
    )
)
def test_a_failed_run_is_undone(runs):
    native, state = Native(program := two_writes(is_checked=True)), ROWS
    for at, value in runs:
        inputs = [np.int32(at), np.full((1, 40), value, np.float32)]
        if value < 0:
            with pytest.raises(RuntimeError, match="negative"):
                native(*inputs)
        else:
            native(*inputs)
            _, state = ir.evaluate(program, [*inputs, state])
        np.testing.assert_array_equal(native.states[0], state)


def test_a_state_that_is_read_after_its_update_is_not_overwritten():
    old, x = ir.parameter("float32", ROWS.shape), ir.parameter("float32", [1, 40])
    new = ir.update_slice(old, x, [2, 0])
    native = Native(ir.Program([x], [new - old], [ir.State(old, new, ROWS)]))
    np.testing.assert_array_equal(native(np.zeros((1, 40), np.float32))[0][2], -ROWS[2])
