import numpy as np
import pytest

from layers import assert_close, assert_equal
from onchip import _samples

EXACT = np.random.default_rng(0).standard_normal((4, 64)) * 1e-3


def with_nan():
    values = EXACT.copy()
    values[2, 5] = np.nan
    return values


@pytest.mark.parametrize("wrong", [with_nan(), np.zeros_like(EXACT), EXACT * 1.002])
def test_wrong_results_fail(wrong):
    with pytest.raises(AssertionError):
        assert_close(wrong.astype(np.float16), EXACT)
    assert not _samples.relative_error(wrong, EXACT) <= _samples.TOLERANCES["float16"]


def test_a_rounded_result_passes():
    assert_close(EXACT.astype(np.float16), EXACT)


def test_nan_does_not_equal_nan():
    with pytest.raises(AssertionError):
        assert_equal(with_nan(), with_nan())
