"""A few wild entries must not decide the metric."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.neighbors import KNeighborsClassifier

import expfam_bregman as eb
from expfam_bregman.metric.strays import usual_extremes


def accuracy(model, X, y):
    G = model.fit(X[::2], y[::2]).transform(X)
    return KNeighborsClassifier(3).fit(G[::2], y[::2]).score(G[1::2], y[1::2])


@pytest.mark.parametrize("sentinel", [99, -9999])
def test_a_stray_row_does_not_set_the_prior(sentinel):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 30)), rng.integers(5, size=600)
    X[:, :5] += 6 * np.eye(5)[y]
    X[0, :5] = sentinel
    assert accuracy(eb.ITML(random_state=0), X, y) > 0.98


@pytest.mark.parametrize(
    "model",
    [
        *(eb.ITML(prior=prior, random_state=0) for prior in ("auto", "identity", "covariance")),
        eb.ITML(bounds=(0.3, 30), random_state=0),
        eb.LowRankKernel(random_state=0),
        eb.LowRankKernel("von_neumann", tol=1e-3, random_state=0),
    ],
)
def test_stray_rows_are_not_pulled_towards_their_class(model):
    X, y = load_iris(return_X_y=True)
    X[[0, 60], 2:] = 9999
    assert accuracy(model, X, y) > 0.93


def test_stray_rows_do_not_set_the_bounds():
    X, y = load_iris(return_X_y=True)
    clean = eb.ITML(random_state=0).fit(X, y).bounds_
    X[::30, 2] = 9999
    assert_allclose(eb.ITML(random_state=0).fit(X, y).bounds_, clean, rtol=0.1)


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize("n", [300, 5000])
def test_usual_extremes(layout, n):
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(-3, 9, n), rng.random((n, 3)) < [0.02, 0.98, 0.5], np.zeros((n, 2))]
    X[7, 4] = 5  # All that its column has.
    expected = X.min(axis=0), X.max(axis=0)
    assert_array_equal(usual_extremes(layout(X)), expected)
    X[0, :4] = 999, 999, -999, -999
    assert_array_equal(usual_extremes(layout(X)), expected)
