import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.spatial.distance import cdist
from scipy.special import kl_div, rel_entr

import expfam_bregman as eb
from expfam_bregman.convex.multivariate import LogSumExp

MATRIX = np.array([[2.0, 0.5, 0.0], [0.5, 1.0, 0.2], [0.0, 0.2, 3.0]])
DIVERGENCES = {
    **{name: eb.divergence(name) for name in ("squared", "kl", "itakura_saito", "bernoulli")},
    "bose_einstein": eb.divergence("bose_einstein"),
    **{f"beta {beta}": eb.divergence("beta", beta=beta) for beta in (-1, 0.5, 1.5, 3)},
    "mahalanobis": eb.divergence("mahalanobis", matrix=MATRIX),
}
each_divergence = pytest.mark.parametrize("divergence", DIVERGENCES.values(), ids=DIVERGENCES)


def points(n, seed=0):
    return np.random.default_rng(seed).uniform(0.05, 0.95, (n, 3))


def test_against_scipy():
    X, C = points(20), points(4, seed=1)
    x = X[:, None]
    for name, expected in {
        "squared": cdist(X, C, "sqeuclidean"),
        "mahalanobis": cdist(X, C, "mahalanobis", VI=MATRIX) ** 2,
        "kl": kl_div(x, C).sum(axis=2),
        "bernoulli": (rel_entr(x, C) + rel_entr(1 - x, 1 - C)).sum(axis=2),
        "itakura_saito": (x / C - np.log(x / C) - 1).sum(axis=2),
    }.items():
        np.testing.assert_allclose(DIVERGENCES[name](x, C), expected, rtol=1e-11)
        np.testing.assert_allclose(DIVERGENCES[name].pairwise(X, C), expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("name", "u", "v", "expected"),
    [
        ("kl", 1e9 + 1, 1e9, 4.999999998333333e-10),
        ("kl", 1 + 2**-30, 1, 4.336808688595695e-19),
        ("itakura_saito", 1 + 2**-30, 1, 4.336808687249373e-19),
        ("squared", 1.7e9 - 1, 1.7e9 + 10, 121),
    ],
)
def test_nearly_equal_arguments(name, u, v, expected):
    divergence = DIVERGENCES[name]
    found = [divergence(u, v), divergence.pairwise([[u], [5]], [[v]])[0, 0]]
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@each_divergence
@pytest.mark.parametrize(
    "layout", [np.array, np.asfortranarray, sparse.csr_array, sparse.coo_matrix]
)
def test_pairwise_equals_the_definition_up_to_the_boundary(divergence, layout):
    X = np.round(points(60) * 1.1, 1)
    X[np.random.default_rng(2).random(X.shape) < 0.3] = 0
    centers = np.vstack([X[:8], X[8:12] * (1 - 1e-9), np.zeros(3), np.ones(3)])
    expected = divergence(X[:, None], centers)
    assert not np.isnan(expected).any()
    np.testing.assert_allclose(divergence.pairwise(layout(X), layout(centers)), expected, rtol=1e-9)


def test_pairwise_across_blocks_and_far_from_the_origin():
    X = np.random.default_rng(0).normal(size=(30_000, 2)) + np.tile([[0], [1e9]], (15_000, 1))
    expected = cdist(X, X[:5], "sqeuclidean")
    np.testing.assert_allclose(DIVERGENCES["squared"].pairwise(X, X[:5]), expected, rtol=1e-9)


def test_repeated_sparse_entries_add_up_and_the_input_is_unchanged():
    X = sparse.csr_array(([1.0, 2.0, 4.0], [1, 1, 0], [0, 3]), shape=(1, 2))
    found = DIVERGENCES["kl"].pairwise(X, [[1, 2]])
    np.testing.assert_allclose(found, kl_div([4, 3], [1, 2]).sum())
    assert X.data.tolist() == [1, 2, 4]


@each_divergence
def test_the_dual_swaps_the_arguments(divergence):
    u, v, slope = points(9), points(9, seed=1), divergence.generator.gradient
    np.testing.assert_allclose(divergence.dual(slope(v), slope(u)), divergence(u, v), rtol=1e-10)
    np.testing.assert_allclose(divergence.dual.dual(u, v), divergence(u, v), rtol=1e-12)


def test_the_dual_of_kl_on_the_simplex():
    a, b = np.log([0.2, 0.3, 0.5]), np.log([0.6, 0.3, 0.1])
    dual, expected = eb.Divergence(LogSumExp()), rel_entr(np.exp(b), np.exp(a)).sum()
    np.testing.assert_allclose([dual(a + 7, b), dual.pairwise([a], [b - 2])[0, 0]], expected)


@each_divergence
def test_three_point_identity(divergence):
    (x, y, z), slope = points(30).reshape(3, 10, 3), divergence.generator.gradient
    expected = divergence(x, y) + divergence(y, z) - ((x - y) * (slope(z) - slope(y))).sum(axis=1)
    np.testing.assert_allclose(divergence(x, z), expected, rtol=1e-10)


@each_divergence
@pytest.mark.parametrize("dual", [False, True])
def test_centroids_match_an_optimiser(divergence, dual):
    X, weights = points(12), np.arange(12.0)

    def loss(c):
        return np.average(divergence(c, X) if dual else divergence(X, c), weights=weights)

    best = optimize.minimize(loss, np.full(3, 0.5), bounds=[(0.05, 0.95)] * 3, tol=1e-13)
    for rows in (X, sparse.csr_array(X)):
        np.testing.assert_allclose(divergence.centroid(rows, weights, dual=dual), best.x, atol=1e-5)
        if not dual:
            assert divergence.information(rows, weights) == pytest.approx(best.fun, rel=1e-8)


def test_information_is_variance_and_mutual_information():
    assert DIVERGENCES["squared"].information([1, 2, 6]) == pytest.approx(np.var([1, 2, 6]))
    joint = np.array([[0.1, 0.3, 0.0], [0.2, 0.1, 0.3]])
    rows = joint.sum(axis=1)
    expected = rel_entr(joint, np.outer(rows, joint.sum(axis=0))).sum()
    assert DIVERGENCES["kl"].information(joint / rows[:, None], rows) == pytest.approx(expected)


def test_a_row_without_weight_changes_nothing():
    kl = DIVERGENCES["kl"]
    assert kl.information([[1, 0], [1, 0], [0, 5]], [1, 1, 0]) == 0
    np.testing.assert_allclose(kl.centroid([1, 4, 0], [1, 1, 0], dual=True), [2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DIVERGENCES["kl"]([1, -2], 1), "Negative values in data.*entry 1 is -2"),
        (lambda: DIVERGENCES["kl"].pairwise([[1, np.nan]], [[1, 1]]), "row 0, column 1 is NaN"),
        (lambda: DIVERGENCES["squared"](np.inf, 0), "inf"),
        (lambda: DIVERGENCES["kl"].pairwise([[1, 2]], [[1]]), "2 columns, the centres 1"),
        (lambda: DIVERGENCES["kl"].centroid([1, 2], [1, -1]), "non-negative weights"),
        (lambda: DIVERGENCES["bernoulli"].check(np.array([[1, 2]]), "ab"), "column 'b' is 2"),
        (
            lambda: DIVERGENCES["itakura_saito"].check(sparse.csr_array([[1, 2], [3, 0]])),
            "row 1, column 1 is 0.*positive floor",
        ),
        (lambda: DIVERGENCES["mahalanobis"]([1, 2], [0, 0]), "for 3 columns, got 2"),
        (lambda: DIVERGENCES["mahalanobis"].separable("NMF"), "NMF needs a separable"),
        (lambda: eb.divergence("mahalanobis", matrix=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: eb.divergence("mahalanobis", matrix=[[1, 0.5], [0, 1]]), "symmetric"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("shapes", [((9000, 7), (7,)), ((1, 7), (9000, 7)), ((900, 1, 7), (11, 7))])
def test_large_arguments_broadcast_in_pieces(shapes):
    u, v = (
        np.random.default_rng(len(shape)).gamma(2, size=shape) * 1.1**i
        for i, shape in enumerate(shapes)
    )
    np.testing.assert_allclose(eb.divergence("kl")(u, v), kl_div(u, v).sum(axis=-1), rtol=1e-11)


def test_pairwise_of_many_rows_in_pieces():
    X = np.random.default_rng(0).normal(1e6, size=(15_000, 40))
    found = eb.divergence("squared").pairwise(X, X[-3:])
    np.testing.assert_allclose(found, cdist(X, X[-3:], "sqeuclidean"), rtol=1e-11)
