"""Under KL the two generic projections are the two steps of EM."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import factorial, logit

import expfam_bregman as eb

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.parametrize("n_iter", [1, 2, 3, 5, 10, 20]),
]
WEIGHTS = np.array([0.55, 0.45])


def assert_is_em(X, family, init, n_iter, y, mass):
    """Compare the class moments of ``mass``, given at the points ``y``, with an iterate of EM."""
    em = eb.Mixture(2, family, init=init, accelerate=False, tol=0, max_iter=n_iter).fit(X)
    mass = mass[:, np.argsort(-mass.sum(axis=0))]
    assert_allclose(mass.sum(axis=0), em.weights_, rtol=0, atol=1e-8)
    assert_allclose((mass / mass.sum(axis=0)).T @ y, em.means_, rtol=0, atol=1e-8)
    if "covariances" in init:
        spreads = [np.atleast_2d(np.cov(y.T, aweights=own, ddof=0)) for own in mass.T]
        assert_allclose(spreads, em.covariances_, rtol=0, atol=1e-8)


def test_bernoulli(n_iter):
    rng = np.random.default_rng(0)
    X = (rng.random((400, 5)) < np.where(rng.random((400, 1)) < 0.3, 0.8, 0.3)) * 1
    means, y = rng.uniform(0.3, 0.7, (2, 5)), np.indices((2,) * 5).reshape(5, -1).T
    start = np.c_[np.log(WEIGHTS) + np.log1p(-means).sum(axis=1), logit(means)].ravel()
    empirical = np.bincount(X @ 2 ** np.arange(5)[::-1], minlength=32) / 400
    features = eb.ClassFeatures(np.c_[np.ones(32), y], 2)
    fit = eb.amis(features, empirical, q0=1, start=start, tol=0, max_iter=n_iter)
    assert_is_em(X, "bernoulli", {"weights": WEIGHTS, "means": means}, n_iter, y, fit.q)


def test_poisson(n_iter):
    X = np.repeat(np.arange(10), [162, 267, 271, 185, 111, 61, 27, 8, 3, 1])[:, None]
    means, y = np.array([[1.0], [3.0]]), np.arange(60)[:, None]
    start = np.c_[np.log(WEIGHTS) - means[:, 0], np.log(means)].ravel()
    empirical = np.bincount(X[:, 0], minlength=60) / len(X)
    features = eb.ClassFeatures(np.c_[np.ones(60), y], 2)
    fit = eb.amis(features, empirical, q0=1 / factorial(y), start=start, tol=0, max_iter=n_iter)
    assert_is_em(X, "poisson", {"weights": WEIGHTS, "means": means}, n_iter, y, fit.q)


@pytest.mark.parametrize("d", [1, 2])
def test_gaussian(n_iter, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, d)) + np.where(rng.random((200, 1)) < 0.3, 1.5, -1)
    means, (i, j) = np.outer([-0.5, 0.5], np.ones(d)), np.triu_indices(d)

    def features(y, z):
        h = np.c_[np.ones(len(y)), y, y[:, i] * y[:, j]]
        return np.hstack([h * (z == k)[:, None] for k in range(2)])

    constants = np.log(WEIGHTS) - (means**2).sum(axis=1) / 2 - d * np.log(2 * np.pi) / 2
    start = np.c_[constants, means, np.tile(-0.5 * (i == j), (2, 1))].ravel()
    fit = eb.amis_continuous(
        features, X, q0=lambda y, z: 1.0, start=start, n_nodes=64, tol=0, max_iter=n_iter
    )
    init = {"weights": WEIGHTS, "means": means, "covariances": np.array([np.eye(d)] * 2)}
    assert_is_em(X, "gaussian", init, n_iter, fit.y, fit.q * fit.weights_y[:, None])
