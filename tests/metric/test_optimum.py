"""Both learners against SLSQP on the primal, written from the definitions on the full kernel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize

import expfam_bregman as eb
from expfam_bregman.metric.constraints import Constraints
from expfam_bregman.metric.von_neumann import VonNeumannMatrix

divergences = pytest.mark.parametrize("divergence", ["logdet", "von_neumann"])
SIGNS = {"<=": 1, "==": 0, ">=": -1}


def logm(A):
    values, vectors = linalg.eigh(A)
    return (vectors * np.log(values)) @ vectors.T


def matrix_gap(divergence, A, A0):
    if divergence == "logdet":
        ratios = linalg.eigvalsh(A, A0)
        return np.sum(ratios - np.log(ratios) - 1)
    return np.trace(A @ (logm(A) - logm(A0)) - A + A0)


def optimum(divergence, A0, forms, signs, bounds, sizes, gamma):
    """Minimise over A = exp(S) and the slack, subject to the bounds on tr(A·form)."""
    upper, soft, product = np.triu_indices(len(A0)), gamma < np.inf, sizes > 0
    n = len(upper[0])

    def unpack(z):
        S = np.zeros_like(A0)
        S[upper] = z[:n]
        slack = np.where(product, bounds + z[n:], bounds * np.exp(z[n:])) if soft else bounds
        return linalg.expm(S + np.triu(S, 1).T), slack

    def objective(z):
        A, slack = unpack(z)
        xi, b = slack[~product], bounds[~product]
        if divergence == "logdet":
            cost, scale = xi / b - np.log(xi / b) - 1, sizes[product] ** 2
        else:
            cost, scale = xi * np.log(xi / b) - xi + b, sizes[product]
        cost = cost.sum() + np.sum((slack - bounds)[product] ** 2 / scale) / 2
        return matrix_gap(divergence, A, A0) + (gamma * cost if soft else 0)

    def room(z):
        A, slack = unpack(z)
        return slack - np.einsum("kij,ij->k", forms, A)

    found = optimize.minimize(
        objective,
        np.r_[logm(A0)[upper], np.zeros(len(bounds) * soft)],
        method="SLSQP",
        jac="3-point",
        bounds=optimize.Bounds(-5, 5),
        constraints=[
            {"type": "eq", "fun": lambda z: room(z)[signs == 0]},
            {"type": "ineq", "fun": lambda z: (signs * room(z))[signs != 0]},
        ],
        options={"ftol": 1e-15, "maxiter": 300},
    )
    return unpack(found.x)[0], found.fun


@divergences
@pytest.mark.parametrize("gamma", [0.5, 5.0, np.inf])
@pytest.mark.parametrize("seed", range(2))
def test_kernel_matches_a_general_optimiser(divergence, gamma, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(9, 3)) / 2
    pairs = np.array([[0, 1], [2, 3], [4, 5], [6, 7], [1, 8], [0, 5], [3, 3]])
    kinds = np.array(["distance"] * 4 + ["similarity"] * 3)
    relations = np.array(["<=", ">=", "==", "<=", ">=", "<=", "<="])
    a, b = np.eye(9)[pairs.T]
    outer = "ki,kj->kij"
    distances, products = np.einsum(outer, a - b, a - b), np.einsum(outer, a, b)
    forms = np.where((kinds == "distance")[:, None, None], distances, products)
    truth = X @ linalg.expm(rng.normal(size=(3, 3)) / 3)
    signs = np.array([SIGNS[relation] for relation in relations])
    bounds = np.einsum("kij,ij->k", forms, truth @ truth.T) + 0.01 * signs
    K0, U = X @ X.T, linalg.orth(X)
    sizes = np.sqrt(K0.diagonal()[pairs].prod(axis=1)) * (kinds == "similarity")

    A, objective = optimum(divergence, U.T @ K0 @ U, U.T @ forms @ U, signs, bounds, sizes, gamma)
    model = eb.LowRankKernel(divergence, gamma=gamma)
    model.fit_constraints(pairs, relations, bounds, X=X, kind=kinds)
    assert model.converged_
    assert objective > 1e-3
    assert_allclose(model.kernel(X), U @ A @ U.T, atol=1e-6)
    assert_allclose(model.objective_, objective, rtol=1e-6)


@pytest.mark.parametrize("gamma", [0.3, 1.0, 5.0, np.inf])
def test_itml_matches_a_general_optimiser(gamma):
    rng = np.random.default_rng(3)
    pairs, y = rng.normal(size=(6, 2, 3)), np.array([1, 1, 1, -1, -1, -1])
    prior = np.cov(rng.normal(size=(3, 10)))
    moves = pairs[:, 0] - pairs[:, 1]
    forms, bounds = moves[:, :, None] * moves[:, None], np.where(y > 0, 5.0, 3.0)
    A, objective = optimum("logdet", prior, forms, y, bounds, np.zeros(6), gamma)
    model = eb.ITML(gamma, prior=prior).fit_pairs(pairs, y, bounds=(5, 3))
    assert_allclose(model.metric_, A, atol=1e-6)
    assert_allclose(model.objective_, objective, rtol=1e-6)


def test_metric_learning_is_kernel_learning():
    """ITML gives the kernel that Bregman's method finds on the full n × n matrix."""
    X = np.random.default_rng(0).normal(size=(8, 3))
    pairs, y = np.array([[0, 1], [2, 3], [4, 5], [6, 7]]), np.array([1, 1, -1, -1])
    z = np.eye(8)[pairs[:, 0]] - np.eye(8)[pairs[:, 1]]
    forms = y[:, None, None] * z[:, :, None] * z[:, None]
    K = eb.project(X @ X.T, "logdet", A_ub=forms, b_ub=np.where(y > 0, 1, -4)).x
    metric = eb.ITML(np.inf).fit_pairs(X[pairs], y, (1, 4)).metric_
    kernel = eb.LowRankKernel(gamma=np.inf).fit_pairs(pairs, y, (1, 4), X=X)
    assert_allclose(X @ metric @ X.T, K, atol=1e-6)
    assert_allclose(kernel.kernel(X), K, atol=1e-6)
    logdet = eb.divergence("logdet")
    assert_allclose([logdet(metric, np.eye(3)), logdet(K, X @ X.T)], kernel.objective_, rtol=1e-6)


@pytest.mark.parametrize("r", [1, 2, 5, 40])
@pytest.mark.parametrize("spread", [0, 1, 8])
@pytest.mark.parametrize("is_product", [False, True])
def test_von_neumann_sweeps_meet_a_bound_as_a_dense_exponential_sees_it(r, spread, is_product):
    rng = np.random.default_rng(r)
    x, y = rng.normal(size=(2, 1, r))
    logs = spread * rng.normal(size=r)
    start = np.exp(logs) @ (x * y if is_product else (x - y) ** 2)[0]
    constraint = Constraints.between(
        x, y, np.zeros(1), np.array([start / 7]), np.eye(r), np.array([is_product])
    )
    matrix, t = VonNeumannMatrix(np.diag(logs), logs), np.zeros(1)
    for _ in range(4):
        matrix, residual = matrix.swept(constraint, np.inf, t, np.arange(1))
    form = constraint.combined(np.ones(1))
    assert residual < 1e-12
    assert_allclose(np.sum(form * linalg.expm(np.diag(logs) - t * form)), start / 7, rtol=1e-9)


@pytest.mark.parametrize("gamma", [300.0, np.inf])
@pytest.mark.parametrize("kind", ["distance", "similarity"])
def test_newton_finishes_where_sweeps_crawl(gamma, kind):
    rng = np.random.default_rng(0)
    x, y = np.array([3.0, 1, 0]) + rng.normal(size=(2, 8, 3)) * [1, 0.3, 0.2]
    a, b = (x - y, x - y) if kind == "distance" else (x, y)
    forms, signs = a[:, :, None] * b[:, None], np.tile([1, -1], 4)
    bounds = np.einsum("kij,ij->k", forms, np.cov(rng.normal(size=(3, 5)))) + 0.003 * signs
    sizes = np.linalg.norm(x, axis=1) * np.linalg.norm(y, axis=1) * (kind == "similarity")
    model = eb.LowRankKernel(gamma=gamma, max_iter=150)
    model.fit_constraints(np.stack([x, y], 1), np.where(signs > 0, "<=", ">="), bounds, kind=kind)
    assert model.converged_
    assert model.n_iter_ > 40
    expected = optimum("logdet", np.eye(3), forms, signs, bounds, sizes, gamma)[0]
    assert_allclose(model.metric_, expected, atol=1e-6)
