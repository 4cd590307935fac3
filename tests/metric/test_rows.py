"""The blockwise passes over the rows, against NumPy on the whole matrix."""

import numpy as np
import pytest
from scipy import sparse

import expfam_bregman as eb
from expfam_bregman.engine.product import mapped
from expfam_bregman.metric.rows import extremes

layouts = pytest.mark.parametrize("layout", [np.array, np.asfortranarray, sparse.csr_array])


@layouts
@pytest.mark.parametrize("n", [5, 64, 150])
def test_extremes(layout, n):
    X = np.random.default_rng(n).normal([0, 9, -9, 9, 0], size=(n, 5))
    X[1, 3] = X[:, 4] = 0
    np.testing.assert_array_equal(extremes(layout(X)), [X.min(axis=0), X.max(axis=0)])


@layouts
def test_many_blocks_are_mapped_and_checked(layout):
    rng = np.random.default_rng(0)
    X, pairs = rng.normal(size=(90_000, 7)), rng.integers(90_000, size=(50_000, 2))
    model = eb.LowRankKernel(random_state=0).fit(X, X[:, 0] > 0)
    G = X @ model.components_.T
    np.testing.assert_allclose(model.transform(layout(X)), G, atol=1e-12)
    for m in 3, 30:
        found = model.kernel(layout(X), layout(X[:m]))
        np.testing.assert_allclose(found, G @ G[:m].T, atol=1e-11)
    expected = np.linalg.norm(G[pairs[:, 0]] - G[pairs[:, 1]], axis=1)
    np.testing.assert_allclose(model.pair_distance(pairs, X=layout(X)), expected, atol=1e-12)
    X[80_000, 2] = np.inf
    with pytest.raises(ValueError, match="row 80000, column 2 is inf"):
        model.transform(layout(X))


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
