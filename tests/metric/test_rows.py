"""The blockwise passes over the rows, against NumPy on the whole matrix."""

import numpy as np
import pytest
from scipy import sparse

import expfam_bregman as eb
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
