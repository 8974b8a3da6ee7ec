import pytest

from lowlite.ir.fixed_point import multiplier_and_shift


@pytest.mark.parametrize("sign", [1, -1])
def test_a_multiplier_that_rounds_up_to_one_carries(sign):
    assert multiplier_and_shift(sign * (1 - 2**-40)) == (sign * 2**30, 1)
