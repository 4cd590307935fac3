import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, stats

import expfam_bregman as eb
from expfam_bregman.convex import stacks

NAMES = {"frobenius": "squared", "von_neumann": "kl", "logdet": "itakura_saito"}
fields = pytest.mark.parametrize("field", [float, complex])
names = pytest.mark.parametrize("name", NAMES)


def normal(rng, shape, field):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if field is complex else 0)


def positive(rng, d, field=float):
    G = normal(rng, (d, d + 2), field)
    return G @ G.conj().T


def within(basis, core):
    return basis @ core @ basis.conj().T


def textbook(name, X, Y):
    if name == "frobenius":
        return linalg.norm(X - Y) ** 2
    if name == "von_neumann":
        return np.trace(X @ (linalg.logm(X) - linalg.logm(Y)) - X + Y).real
    ratio = linalg.solve(Y, X)
    return (np.trace(ratio) - np.log(linalg.det(ratio))).real - len(X)


@names
@fields
@pytest.mark.parametrize("seed", range(3))
def test_trace_formula_and_spectral_lemma(name, field, seed):
    rng = np.random.default_rng(seed)
    X, Y = positive(rng, 4, field), positive(rng, 4, field)
    (a, V), (b, U) = linalg.eigh(X), linalg.eigh(Y)
    scalar = eb.divergence(NAMES[name])
    lemma = sum(
        abs(V[:, i].conj() @ U[:, j]) ** 2 * scalar(a[i], b[j]) for i, j in np.ndindex(4, 4)
    )
    assert_allclose([eb.divergence(name)(X, Y), lemma], textbook(name, X, Y), rtol=1e-10)


@fields
@pytest.mark.parametrize("seed", range(10))
def test_range_corollaries(field, seed):
    rng = np.random.default_rng(seed)
    Q = linalg.qr(normal(rng, (6, 6), field))[0]
    A, B, small = positive(rng, 3, field), positive(rng, 3, field), positive(rng, 2, field)
    Y, same = within(Q[:, :3], B), within(Q[:, :3], A)
    inside, outside = within(Q[:, :2], small), within(Q[:, 1:4], A)
    von_neumann, logdet = eb.divergence("von_neumann"), eb.divergence("logdet")

    assert_allclose(von_neumann(same, Y), textbook("von_neumann", A, B), rtol=1e-9)
    expected = np.trace(small @ (linalg.logm(small) - linalg.logm(B)[:2, :2]) - small) + np.trace(B)
    assert_allclose(von_neumann(inside, Y), expected.real, rtol=1e-9)
    assert von_neumann(Y, inside) == von_neumann(outside, Y) == np.inf

    assert_allclose(logdet(same, Y), textbook("logdet", A, B), rtol=1e-9)
    assert logdet(inside, Y) == logdet(Y, inside) == logdet(outside, Y) == np.inf


def test_gaussian_kl_is_half_of_logdet():
    X, Y = np.array([[2, 0.6], [0.6, 1]]), np.array([[1, -0.3], [-0.3, 3]])
    p, q = stats.multivariate_normal(cov=X), stats.multivariate_normal(cov=Y)
    kl = integrate.cubature(
        lambda z: p.pdf(z) * (p.logpdf(z) - q.logpdf(z)), [-12, -12], [12, 12], rtol=1e-10
    ).estimate
    logdet = eb.divergence("logdet")
    assert_allclose([logdet(X, Y) / 2, logdet(linalg.inv(Y), linalg.inv(X)) / 2], kl, rtol=1e-8)


@pytest.mark.parametrize("units", [[1e-9, 1e-9, 1e-9], [1e-8, 1, 1e8]])
def test_logdet_ignores_units(units):
    rng = np.random.default_rng(0)
    X, Y, S = positive(rng, 3), positive(rng, 3), np.outer(units, units)
    assert_allclose(eb.divergence("logdet")(X * S, Y * S), textbook("logdet", X, Y), rtol=1e-9)


@names
def test_diagonal_matrices_give_the_scalar_divergence(name):
    u, v = np.array([1e-20, 1, 3]), np.array([2e-20, 1 + 2.0**-30, 3])
    expected = eb.divergence(NAMES[name])(u, v)
    assert_allclose(eb.divergence(name)(np.diag(u), np.diag(v)), expected, rtol=1e-6)


@names
def test_stacks(name):
    rng, divergence = np.random.default_rng(1), eb.divergence(name)
    X = np.array([positive(rng, 3) for _ in range(5)])
    table = divergence.pairwise(X, X[:2])
    assert table[0, 0] == table[1, 1] == 0
    assert_allclose(table[2:, 1], [textbook(name, x, X[1]) for x in X[2:]], rtol=1e-9)
    assert_allclose(divergence.pairwise(X.reshape(5, 9), X[:2].reshape(2, 9)), table)
    assert_allclose(divergence.information(X), np.mean([textbook(name, x, X.mean(0)) for x in X]))


def test_dual_centroid_under_logdet_is_the_harmonic_mean():
    rng = np.random.default_rng(2)
    X = np.array([positive(rng, 3) for _ in range(4)])
    expected = np.linalg.inv(np.linalg.inv(X).mean(axis=0))
    assert_allclose(eb.divergence("logdet").centroid(X, dual=True), expected)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1, 2], [0, 1]], "symmetric or Hermitian"),
        ([[1, 2], [2, 1]], "eigenvalues in"),
        ([[1, 0, 0], [0, 1, 0]], "square"),
        ([[1, 0], [0, np.nan]], "missing"),
        (np.eye(3), "differ in size"),
    ],
)
def test_refusals(X, message):
    with pytest.raises(ValueError, match=message):
        eb.divergence("logdet")(X, np.eye(2))


@pytest.mark.parametrize("name", [*NAMES.values(), "bernoulli"])
@fields
@pytest.mark.parametrize("d", [1, 2, 5, 40])
def test_the_quick_formula_agrees_with_the_spectra(name, field, d, monkeypatch):
    monkeypatch.setattr("expfam_bregman.convex.stacks._CELLS", 4 * d * d)
    rng, divergence = np.random.default_rng(d), eb.matrix_divergence(name)
    X = np.array([positive(rng, d, field) for _ in range(11)]) / (30 * d)
    X[1], X[4] = X[0] * (1 + 1e-7), within(normal(rng, (d, d // 2), field), np.eye(d // 2)) / 30 / d
    X[9] = within(linalg.qr(normal(rng, (d, d), field))[0], X[9])
    expected = divergence.generator.between(X[:, None], X)
    assert_allclose(divergence.pairwise(X, X), expected, rtol=1e-8)
    assert_allclose(divergence(X[:, None], X), expected, rtol=1e-8)
    assert_allclose(divergence(X[2], X), expected[2], rtol=1e-8)
    assert_allclose(divergence(X, X[0]), expected[:, 0], rtol=1e-8)
    slope = divergence.generator.matrix_gradient(X[5:]).mean(axis=0)
    centroid = divergence.centroid(X[5:], dual=True)
    assert_allclose(divergence.generator.matrix_gradient(centroid), slope, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(("d", "ratio"), [(5, 30.1), (14, 3.7), (40, 1.53)])
def test_a_lost_rank_that_no_pivot_shows(d, ratio):
    root = np.eye(d, d - 1) - ratio * np.eye(d, d - 1, -1)
    X = (root @ root.T)[::-1, ::-1]
    assert eb.divergence("logdet")([X, X[::-1, ::-1]], np.eye(d)).tolist() == [np.inf] * 2


@pytest.mark.parametrize("name", ["logdet", "von_neumann"])
@pytest.mark.parametrize("d", [2, 20])
@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ((0, 1), 0.5, r"entry \(7, 0, 1\) does not match"),
        ((1, 1), -1, "matrix 7 has -1"),
        ((0, 1), np.nan, r"\(7, 0, 1\) is NaN"),
        ((1, 1), np.inf, r"\(7, 1, 1\) is inf"),
    ],
)
def test_a_refusal_names_the_place_in_the_stack(name, d, place, value, message):
    D, X = eb.divergence(name), np.tile(np.eye(d), (9, 1, 1))
    good, X[7][place] = 2 * X, value
    for call in (
        lambda: D(X, good),
        lambda: D(good, X),
        lambda: D.pairwise(X, good),
        lambda: D.pairwise(good, X),
        lambda: D.centroid(X),
        lambda: D.centroid(X, np.arange(9) != 7),
        lambda: D.centroid(X, dual=True),
        lambda: D.information(X),
    ):
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("d", range(1, 6))
def test_the_eigenvalues_of_many_small_matrices(d):
    rng = np.random.default_rng(d)
    roots = rng.normal(size=(1000, d, d)) * (rng.random((1000, d, d)) < 0.6)
    X = roots @ roots.swapaxes(1, 2)
    X[0], X[1], X[2] = 0, 1, np.eye(d) + 1e-9
    scales = 10.0 ** rng.integers(-200, 200, size=1000)
    found = np.sort(stacks._jacobi(X.transpose(1, 2, 0) * scales) / scales, axis=0)
    assert_allclose(found.T, np.linalg.eigvalsh(X), atol=1e-13)
    D = eb.divergence("von_neumann")
    assert_allclose(D(X, np.eye(d)), D.generator.between(X, np.eye(d)), atol=1e-11)


@pytest.mark.parametrize("name", ["frobenius", "logdet", "von_neumann"])
def test_a_copy_of_a_centre_is_at_zero_unless_it_is_invalid(name):
    roots = np.random.default_rng(0).normal(size=(5, 4, 6))
    X, D = roots @ roots.swapaxes(1, 2), eb.divergence(name)
    np.testing.assert_array_equal(D.pairwise(X, X[:2]) == 0, np.eye(5, 2))
    X[1, 0, 3] += 1
    with pytest.raises(ValueError, match="symmetric"):
        D.pairwise(X, X[:2])
