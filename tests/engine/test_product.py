"""The blockwise product, against NumPy on the whole matrix."""

import numpy as np
import pytest

from expfam_bregman.engine.product import mapped


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("width", [1, 16, 17])
@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_fault_shows_even_in_a_column_that_the_map_ignores(dtype, width, fault):
    rng = np.random.default_rng(width)
    X, matrix = rng.normal(size=(20_000, 5)).astype(dtype), rng.normal(size=(5, width))
    matrix[3] = 0
    out, is_finite = mapped(X, matrix)
    np.testing.assert_allclose(out, X @ matrix, atol=1e-12)
    X[-1, 3] = fault
    assert (is_finite, mapped(X, matrix)[1]) == (True, False)
