import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, optimize, sparse, special
from sklearn.exceptions import ConvergenceWarning

import expfam_bregman as eb

M = np.eye(6) + 0.3
# Each divergence with its textbook formula and the box in which the optimiser may search.
TEXTBOOK = {
    "squared": (lambda u, v: (u - v) ** 2, None),
    "kl": (special.kl_div, (1e-9, 9)),
    "itakura_saito": (lambda u, v: u / v - np.log(u / v) - 1, (1e-9, 9)),
    "bernoulli": (lambda u, v: special.kl_div(u, v) + special.kl_div(1 - u, 1 - v), (1e-9, 0.999)),
    "bose_einstein": (lambda u, v: special.kl_div(u, v) - special.kl_div(1 + u, 1 + v), (1e-9, 9)),
    "beta": (lambda u, v: (u**3 + 2 * v**3 - 3 * u * v**2) / 6, (0, 9)),
    "mahalanobis": (lambda u, v: (u - v) * (M @ (u - v)), None),
}
OPTIONS = {"beta": {"beta": 3}, "mahalanobis": {"matrix": M}}
methods = pytest.mark.parametrize("method", ["cyclic", "newton"])
names = pytest.mark.parametrize("name", TEXTBOOK)


def named(name):
    return eb.divergence(name, **OPTIONS.get(name, {}))


def problem(seed):
    """A start, a feasible point, two equalities and three inequalities."""
    rng = np.random.default_rng(seed)
    (x0, z), A = rng.uniform(0.1, 0.9, size=(2, 6)), rng.normal(size=(5, 6))
    return x0, z, A[:2], A[:2] @ z, A[2:], A[2:] @ z + 0.05


def slsqp(objective, start, constraints, box=None):
    bounds, options = box and [box] * len(start), {"ftol": 1e-16, "maxiter": 500}
    return optimize.minimize(
        objective, start, (), "SLSQP", "3-point", None, None, bounds, constraints, options=options
    )


def linear(A_eq, b_eq, A_ub, b_ub):
    return [optimize.LinearConstraint(A_eq, b_eq, b_eq), optimize.LinearConstraint(A_ub, ub=b_ub)]


def margins(m, n):
    ones, eye = np.ones, sparse.eye_array
    return sparse.vstack([sparse.kron(eye(m), ones((1, n))), sparse.kron(ones((1, m)), eye(n))])


@methods
@names
@pytest.mark.parametrize("seed", range(2))
def test_matches_a_general_optimiser(name, method, seed):
    x0, z, *constraints = problem(seed)
    formula, box = TEXTBOOK[name]
    expected = slsqp(lambda x: formula(x, x0).sum(), z, linear(*constraints), box)
    found = eb.project(x0, named(name), *constraints, method=method)
    assert found.converged
    assert_allclose(found.x, expected.x, atol=1e-6)
    assert_allclose(found.objective, expected.fun, rtol=1e-6)


@methods
def test_multipliers_and_residuals(method):
    x0, _, A_eq, b_eq, A_ub, b_ub = problem(1)
    found = eb.project(x0, "kl", A_eq, b_eq, A_ub, b_ub, method=method)
    assert_allclose(np.log(x0 / found.x), found.multipliers @ np.r_[A_eq, A_ub], atol=1e-12)
    assert_allclose(
        found.residuals, np.r_[A_eq @ found.x - b_eq, A_ub @ found.x - b_ub], atol=1e-14
    )
    assert found.multipliers_ub.min() >= 0 < found.multipliers_ub.max()
    assert_allclose(found.multipliers_ub * found.residuals_ub, 0, atol=1e-9)


def test_the_correction_releases_a_half_space():
    # Without it the point would stop at (−1.5, −1.5), which is feasible but not nearest.
    found = eb.project([1, 0], "squared", A_ub=[[1, 0], [1, 1]], b_ub=[0, -3], method="cyclic")
    assert_allclose(found.x, [-1, -2])
    assert found.multipliers_ub[0] == 0


@names
@pytest.mark.parametrize("seed", range(10))
def test_pythagoras(name, seed):
    D, (x0, z, A_eq, b_eq, A_ub, b_ub) = named(name), problem(seed)
    x = eb.project(x0, D, A_eq, b_eq, A_ub, b_ub).x
    assert D(z, x0) >= D(z, x) + D(x, x0) - 1e-9
    x = eb.project(x0, D, A_eq, b_eq).x
    if name != "beta" or x.all():  # Where β = 3 ends at zero, its bound is one more half-space.
        assert_allclose(D(z, x0), D(z, x) + D(x, x0), rtol=1e-8)


@methods
@pytest.mark.parametrize("rows", [[3.0, 1, 2, 4], [3.0, 0, 3, 4]])
def test_margins_give_sinkhorn_scaling(method, rows):
    table, columns = np.random.default_rng(0).random((4, 5)), np.array([1.0, 2, 3, 2, 2])
    table[0, 1] = table[2, 3] = 0
    u, v = np.ones(4), np.ones(5)
    for _ in range(500):
        u = rows / (table @ v)
        v = columns / (u @ table)
    found = eb.project(table, "kl", margins(4, 5), np.r_[rows, columns], method=method)
    assert_allclose(found.x, u[:, None] * table * v, rtol=1e-8)  # Zeros are exact.


def test_one_sweep_is_one_round_of_sinkhorn():
    table = np.random.default_rng(0).random((3, 3))
    with pytest.warns(ConvergenceWarning):
        found = eb.project(table, "kl", margins(3, 3), 1, method="cyclic", max_iter=1)
    table = table / table.sum(axis=1, keepdims=True)
    assert_allclose(found.x, table / table.sum(axis=0))
    assert (found.n_iter, found.converged) == (1, False)


@methods
@pytest.mark.parametrize("shift", [0, 1.7e9])
def test_isotonic_regression(method, shift):
    y = np.random.default_rng(0).integers(10, size=12) + np.arange(12.0)
    order = sparse.eye_array(11, 12) - sparse.eye_array(11, 12, k=1)
    found = eb.project(y + shift, "squared", A_ub=order, b_ub=0, method=method)
    assert_allclose(
        found.x - shift, optimize.isotonic_regression(y).x, atol=1e-4 if shift else 1e-8
    )


@methods
@pytest.mark.parametrize("name", ["squared", "kl", "itakura_saito"])
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_units_and_sparsity_change_nothing(name, method, scale):
    x0, _, A_eq, b_eq, A_ub, b_ub = problem(0)
    scaled = sparse.coo_matrix(A_eq * 1e6), b_eq * 1e6 * scale, A_ub, b_ub * scale
    found = eb.project(x0 * scale, name, *scaled, method=method)
    assert_allclose(found.x / scale, eb.project(x0, name, A_eq, b_eq, A_ub, b_ub).x, atol=1e-8)


@methods
def test_families_stand_for_their_divergences(method):
    x0, A = np.array([3.0, 0.4, 0.2, 0.3, 0.5]), np.array([1.0, 2, 3, 0, 1])
    parts = [("poisson", [0]), ("bernoulli", [1]), ("multinomial", [2, 3, 4])]

    def objective(x):
        return special.kl_div(x, x0).sum() + special.kl_div(1 - x[1], 1 - x0[1])

    rows = optimize.LinearConstraint([A, [0, 0, 1, 1, 1]], [3, 1], [3, 1])
    found = eb.project(x0, eb.Product(parts), A, 3, method=method)
    assert_allclose(found.x, slsqp(objective, x0, rows, (1e-9, 9)).x, atol=1e-6)
    assert_allclose(eb.project(x0[2:], "multinomial", [1, 0, 0], 0.6).x, [0.6, 0.15, 0.25])


def test_a_feasible_start_is_returned_as_a_copy():
    x0 = np.array([0.1, 0.7])
    for found in (eb.project(x0), eb.project(x0, "kl", A_ub=[1, 1], b_ub=1)):
        assert_array_equal(found.x, x0)
        assert found.objective == 0
        assert not np.shares_memory(found.x, x0)


@methods
@pytest.mark.parametrize("name", ["frobenius", "von_neumann", "logdet"])
def test_matrices(name, method):
    rng, upper = np.random.default_rng(0), np.triu_indices(3)
    X0, Z = (np.cov(rng.normal(size=(3, 12))) for _ in range(2))
    A = rng.normal(size=(3, 3, 3))
    b, D = np.einsum("kij,ij->k", A, Z), eb.divergence(name)

    def matrix(z):
        R = np.zeros((3, 3))
        R[upper] = z
        return R.T @ R

    def values(z):
        return np.einsum("kij,ij->k", A, matrix(z))

    constraints = [
        optimize.NonlinearConstraint(lambda z: values(z)[:1], b[:1], b[:1], "3-point"),
        optimize.NonlinearConstraint(lambda z: values(z)[1:], -np.inf, b[1:], "3-point"),
    ]
    expected = slsqp(lambda z: D(matrix(z), X0), linalg.cholesky(Z)[upper], constraints)
    found = eb.project(X0, name, A[:1], b[:1], A[1:], b[1:], method=method)
    assert_allclose(found.x, matrix(expected.x), atol=1e-6)


@pytest.mark.parametrize("name", ["von_neumann", "logdet"])
def test_a_singular_matrix_keeps_its_range(name):
    v, null = np.array([1.0, 2, 2]), np.array([2.0, -1, 0])
    assert_allclose(eb.project(np.outer(v, v), name, np.eye(3), 18).x, 2 * np.outer(v, v))
    with pytest.raises(ValueError, match="infeasible"):
        eb.project(np.outer(v, v), name, np.outer(null, null), 1)


def test_logdet_reaches_a_far_target():
    rng = np.random.default_rng(0)
    X0, Z = (linalg.expm(1.5 * (S + S.T)) for S in rng.normal(size=(2, 4, 4)))
    A = rng.normal(size=(7, 16))
    found = eb.project(X0, "logdet", A, A @ Z.ravel(), tol=1e-8)
    assert found.converged
    assert found.n_iter < 60


@methods
def test_a_ball_and_linear_constraints(method):
    x0, z, *constraints = problem(2)

    def onto_ball(x):
        return z + (x - z) * min(1, 0.2 / np.linalg.norm(x - z))

    ball = optimize.NonlinearConstraint(lambda x: np.sum((x - z) ** 2), -1, 0.04, "3-point")
    expected = slsqp(lambda x: np.sum((x - x0) ** 2), z, [*linear(*constraints), ball])
    found = eb.project(x0, "squared", *constraints, sets=[onto_ball], method=method)
    assert_allclose(found.x, expected.x, atol=1e-6)


@methods
@pytest.mark.parametrize("name", ["kl", "itakura_saito", "bernoulli"])
def test_a_box_as_a_set_equals_its_half_spaces(name, method):
    x0, total = np.array([0.01, 0.2, 0.5, 0.95]), ([1, 1, 1, 1], 2.2)
    walls = np.r_[np.eye(4), -np.eye(4)], np.repeat([0.6, -0.3], 4)
    found = eb.project(x0, name, *total, sets=[lambda x: x.clip(0.3, 0.6)], method=method)
    assert_allclose(found.x, eb.project(x0, name, *total, *walls).x, atol=1e-8)


def test_a_set_may_put_entries_at_zero():
    found = eb.project([1, 2, 6], "kl", [1, 1, 1], 1, sets=[lambda x: x * [0, 1, 1]])
    assert_allclose(found.x, [0, 0.25, 0.75], atol=1e-9)


@methods
@pytest.mark.parametrize(
    ("x0", "name", "constraints", "culprit"),
    [
        ([1, 2], "squared", ([[1, 1], [2, 2]], [1, 3]), r"A_eq\[0\], A_eq\[1\] together"),
        ([1, 2], "squared", (None, None, [[0, 1], [1, 0], [-1, 0]], [5, 0, -1]), r"s A_ub\[1\], "),
        ([1, 2], "kl", ([1, 1], -1), r"A_eq\[0\]"),
        ([1, 2], "kl", ([0, 0], 1), r"A_eq\[0\]"),
        ([0, 2], "kl", ([1, 0], 1), r"A_eq\[0\]"),
        ([0, 0], "kl", ([1, 1], 1), r"A_eq\[0\]"),
        ([1, 2], "itakura_saito", ([1, 1], 0), r"A_eq\[0\]"),
        ([1, 2], "itakura_saito", ([[1, 1], [1, -1]], [1, 2]), "together"),
        ([0.5, 0.5], "bernoulli", ([1, 1], 2.1), r"A_eq\[0\]"),
        (np.ones((3, 3)), "kl", (margins(3, 3), [1, 1, 1, 1, 1, 1.0001]), "together"),
        (np.triu(np.ones((2, 2))), "kl", (margins(2, 2), [1, 2, 2, 1]), "A_eq"),
        (np.eye(2), "logdet", (np.eye(4)[[0, 1, 3]], [1, 2, 1]), "together"),
        (np.eye(2), "von_neumann", (np.eye(4)[[0, 1, 3]], [1, 2, 1]), "together"),
    ],
)
def test_infeasible_constraints_are_named(x0, name, constraints, culprit, method):
    with pytest.raises(ValueError, match=f"infeasible.*{culprit}"):
        eb.project(x0, name, *constraints, method=method, max_iter=30)


@pytest.mark.parametrize("name", ["squared", "kl"])
def test_disjoint_sets_are_named(name):
    with pytest.raises(ValueError, match=r"infeasible.*sets\[0\], sets\[1\]"):
        eb.project([1, 2], name, sets=[lambda x: x.clip(3, 4), lambda x: x.clip(5, 6)])
    with pytest.raises(ValueError, match=r"infeasible.*sets\[0\], A_eq\[0\]"):
        eb.project([1, 2], name, [1, 1], 1, sets=[lambda x: x.clip(3, 4)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x0": [1, -1]}, "entry 1 is -1"),
        ({"x0": []}, "empty"),
        ({"A_eq": [[1, 1]]}, "together"),
        ({"A_eq": [[1, 1, 1]], "b_eq": [1]}, "needs 2 entries"),
        ({"A_ub": [[1, 1]], "b_ub": [1, 2]}, "has 1 rows"),
        ({"A_ub": [[1, np.nan]], "b_ub": [1]}, "row 0, column 1 is NaN"),
        ({"divergence": "logdet"}, "one matrix"),
        ({"x0": [[1, 1], [0, 1]], "divergence": "logdet"}, "symmetric"),
        ({"method": "simplex"}, "method must be"),
        ({"sets": [3]}, "function"),
        ({"sets": [lambda x: x[:1]]}, r"sets\[0\] must return"),
        ({"sets": [lambda x: -x]}, r"result of sets\[0\]"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        eb.project(**{"x0": [1, 2], **arguments})


def hard_problem(rng, x0, z, A):
    """Equalities and inequalities that the point z meets."""
    b, k = A @ z.ravel(), rng.integers(len(A) + 1)
    return x0, A[:k], b[:k], A[k:], b[k:] + 0.2 * rng.random(len(A) - k) * np.abs(b[k:])


def assert_optimal(result, A_eq, b_eq, A_ub, b_ub):
    A, b = np.r_[A_eq, A_ub], np.r_[b_eq, b_ub]
    gaps = (A @ result.x.ravel() - b) / np.maximum(np.abs(A) @ np.abs(result.x.ravel()), 1e-300)
    binding = np.r_[np.ones(len(b_eq), bool), result.multipliers_ub > 0]
    assert result.converged
    assert gaps.max() < 1e-9
    assert np.abs(gaps[binding]).max(initial=0) < 1e-9
    assert (result.multipliers_ub >= 0).all()


@pytest.mark.parametrize("seed", [4, 6, 14, 41, 50, 96, 98])
@pytest.mark.parametrize("name", ["itakura_saito", "bose_einstein", "beta"])
def test_newton_reaches_targets_that_are_orders_of_magnitude_away(name, seed):
    rng = np.random.default_rng(seed)
    n, spread = rng.integers(3, 30), rng.choice([1, 3, 6])
    shape = rng.integers(1, n + 3), n
    x0, z = np.exp(spread * rng.normal(size=(2, n)))
    A = rng.normal(size=shape) if seed % 2 else 1.0 * (rng.random(shape) < 0.3)
    x0, *constraints = hard_problem(rng, x0, z, A)
    assert_optimal(eb.project(x0, named(name), *constraints), *constraints)


@pytest.mark.parametrize("seed", [21, 55, 104])
def test_logdet_does_not_crawl_along_the_edge_of_the_cone(seed):
    rng = np.random.default_rng(seed)
    d, spread = rng.integers(2, 7), rng.choice([1, 2, 3])
    m, ends = rng.integers(1, d * (d + 1) // 2 + 3), []
    for _ in range(2):
        Q = np.linalg.qr(rng.normal(size=(d, d)))[0]
        ends.append((Q * np.exp(spread * rng.normal(size=d))) @ Q.T)
    V = rng.normal(size=(m, d))
    A = V[:, :, None] * V[:, None] if seed % 2 else rng.normal(size=(m, d, d))
    x0, *constraints = hard_problem(rng, *ends, A.reshape(m, -1))
    result = eb.project(x0, "logdet", *constraints)
    assert_optimal(result, *constraints)
    pull = np.tensordot(result.multipliers, A + A.swapaxes(1, 2), 1) / 2
    assert_allclose(result.x @ (np.linalg.inv(x0) + pull), np.eye(d), atol=1e-4)
