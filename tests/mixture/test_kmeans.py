from itertools import product

import numpy as np
import pytest
from scipy import sparse
from scipy.special import kl_div, rel_entr
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import expfam_bregman as eb

A = np.array([[2.0, 0.9, 0.0], [0.9, 1.0, 0.2], [0.0, 0.2, 0.5]])


class Cosh(eb.Separable):
    value = curvature = staticmethod(np.cosh)
    gradient = staticmethod(np.sinh)


def blurred(rng, n):
    return rng.normal(size=(5, 3))[rng.integers(5, size=n)] + 0.6 * rng.normal(size=(n, 3))


def counts(rng, n):
    return rng.poisson(np.exp(2 * blurred(rng, n))).astype(float)


# A divergence, the terms of its textbook formula, and rows in its domain.
CASES = {
    "squared": ("squared", lambda x, c: (x - c) ** 2, blurred),
    "kl": ("kl", kl_div, counts),
    "itakura_saito": (
        "itakura_saito",
        lambda x, c: x / c - np.log(x / c) - 1,
        lambda rng, n: np.exp(6 * blurred(rng, n)) * [1e-9, 1, 1e9],
    ),
    "bernoulli": (
        "bernoulli",
        lambda x, c: rel_entr(x, c) + rel_entr(1 - x, 1 - c),
        lambda rng, n: np.clip(0.5 + blurred(rng, n), 0, 1),
    ),
    "beta": (
        eb.divergence("beta", beta=1.5),
        lambda x, c: (x**1.5 + 0.5 * c**1.5 - 1.5 * x * c**0.5) / 0.75,
        counts,
    ),
    "mahalanobis": (
        eb.divergence("mahalanobis", matrix=A),
        lambda x, c: (x - c) @ A * (x - c),
        blurred,
    ),
    "simplex": (
        "multinomial",
        rel_entr,
        lambda rng, n: rng.multinomial(1024, rng.dirichlet([0.3, 1, 2], n)) / 1024,
    ),
    "custom": (
        eb.Divergence(Cosh()),
        lambda x, c: np.cosh(x) - np.cosh(c) - np.sinh(c) * (x - c),
        blurred,
    ),
}


def textbook(terms, X, w, centers):
    while True:
        gaps = terms(X[:, None], centers).sum(axis=2)
        members = (gaps.argmin(axis=1) == np.arange(len(centers))[:, None]) * w
        means = np.array([np.average(X, axis=0, weights=m) for m in members])
        if np.array_equal(means, centers):
            return centers, gaps
        centers = means


@pytest.mark.parametrize("form", ["dense", "float32", "sparse"])
@pytest.mark.parametrize("name", CASES)
def test_a_fit_follows_the_textbook_iteration(name, form):
    divergence, terms, make = CASES[name]
    rng = np.random.default_rng(1)
    X, w = make(rng, 4200), rng.integers(0, 4, 4200).astype(float)
    given = {"dense": X, "float32": X.astype("f4"), "sparse": sparse.csr_matrix(X)}[form]
    X = given.astype(float) if form == "float32" else X
    init = 0.9 * X[:4] + 0.1 * X[4:28].reshape(4, 6, 3).mean(axis=1)
    centers, gaps = textbook(terms, X, w, init)
    model = eb.BregmanKMeans(4, divergence, init=init).fit(given, sample_weight=w)
    np.testing.assert_allclose(model.cluster_centers_, centers, rtol=1e-9)
    np.testing.assert_array_equal(model.labels_, gaps.argmin(axis=1))
    np.testing.assert_array_equal(model.predict(given), model.labels_)
    np.testing.assert_allclose(model.transform(given), gaps, rtol=1e-6, atol=1e-6)
    assert model.inertia_ == pytest.approx(w[w > 0] @ gaps.min(axis=1)[w > 0], rel=1e-7)
    assert model.score(given, sample_weight=w) == pytest.approx(-model.inertia_, rel=1e-9)


@pytest.mark.parametrize(("n", "d", "k"), [(300, 2, 3), (9000, 3, 12), (5000, 40, 20)])
def test_equal_starts_match_scikit_learn(n, d, k):
    X, _ = make_blobs(n, d, centers=k, cluster_std=3, random_state=0)
    w = np.random.default_rng(0).random(n)
    ours = eb.BregmanKMeans(k, init=X[:k], tol=0).fit(X, sample_weight=w)
    theirs = KMeans(k, init=X[:k], tol=0).fit(X, sample_weight=w)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X) ** 2, atol=1e-8)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-10)
    assert ours.n_iter_ == theirs.n_iter_


def test_an_empty_cluster_is_reseeded_as_in_scikit_learn():
    X = load_iris().data
    init = np.vstack([X[[0, 60]], np.full(4, 100.0)])
    ours, theirs = eb.BregmanKMeans(3, init=init).fit(X), KMeans(3, init=init, tol=0).fit(X)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)


def test_an_unfinished_fit_warns_and_describes_its_centres():
    X = np.random.default_rng(0).normal(size=(500, 2))
    with pytest.warns(ConvergenceWarning, match="2 iterations"):
        ours = eb.BregmanKMeans(6, init=X[:6], max_iter=2).fit(X)
    theirs = KMeans(6, init=X[:6], max_iter=2).fit(X)
    assert (ours.converged_, ours.n_iter_) == (False, 2)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)


@pytest.mark.parametrize("name", ["squared", "kl", "bernoulli", "itakura_saito"])
def test_defaults_find_the_best_of_all_partitions(name):
    divergence, terms, make = CASES[name]
    members = np.array(list(product(range(3), repeat=8)))[:, None] == np.arange(3)[:, None]
    members = members[members.any(axis=2).all(axis=1)]
    for seed in range(3):
        X = make(np.random.default_rng(seed), 8)
        means = members @ X / members.sum(axis=2, keepdims=True)
        best = np.where(members, terms(X, means[:, :, None]).sum(axis=3), 0).sum(axis=(1, 2)).min()
        model = eb.BregmanKMeans(3, divergence, random_state=seed).fit(X)
        assert model.inertia_ == pytest.approx(best)
        assert 1 <= model.n_best_ <= model.n_starts_


def test_relocation_finds_every_group_of_a_grid_from_one_poor_start():
    grid = np.array(list(product(range(7), repeat=2)), dtype=float)
    X, truth = make_blobs(1470, centers=grid, cluster_std=0.08, random_state=0)
    plain, refined = (
        eb.BregmanKMeans(49, init="random", n_init=1, refine=refine, random_state=0).fit(X)
        for refine in (False, True)
    )
    assert len(set(zip(refined.labels_, truth, strict=True))) == 49
    assert plain.inertia_ > 2 * refined.inertia_


def test_a_few_distant_rows_of_a_large_table_get_their_cluster():
    X = np.random.default_rng(0).normal(size=(100_000, 2))
    X[::2] += 8
    X[[17, 50_001, 99_998]] = 1000.0
    model = eb.BregmanKMeans(3, random_state=0).fit(X)
    assert model.cluster_weights_[2] == 3
    np.testing.assert_allclose(np.sort(model.cluster_centers_[:, 0]), [0, 8, 1000], atol=0.03)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_multinomial_rows_go_by_their_proportions_whatever_their_totals(form):
    rng = np.random.default_rng(0)
    topics, truth = np.array([[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]]), np.arange(60) % 2
    X = rng.multinomial(rng.choice([50, 5000], 60), topics[truth])
    X[0] = 0
    model = eb.BregmanKMeans(2, "multinomial", random_state=0).fit(form(X))
    assert len(set(zip(model.labels_[1:], truth[1:], strict=True))) == 2
    pooled = np.array([X[model.labels_ == j].sum(axis=0) for j in range(2)])
    np.testing.assert_allclose(model.cluster_centers_, pooled / pooled.sum(axis=1, keepdims=True))
    gaps = rel_entr(X[:, None], X.sum(axis=1)[:, None, None] * model.cluster_centers_).sum(axis=2)
    np.testing.assert_allclose(model.transform(form(X)), gaps)
    assert model.inertia_ == pytest.approx(gaps.min(axis=1).sum())


@pytest.mark.parametrize("divergence", ["multinomial", "poisson", "bernoulli"])
def test_short_documents_do_not_stick_to_their_first_centre(divergence):
    rng = np.random.default_rng(0)
    truth = np.arange(300) % 3
    X = rng.poisson(np.where(np.arange(900) % 3 == truth[:, None], 0.08, 0.01))
    X = sparse.csr_array(X > 0 if divergence == "bernoulli" else X)
    labels = eb.BregmanKMeans(3, divergence, n_init=3, random_state=0).fit_predict(X)
    assert adjusted_rand_score(truth, labels) > 0.95


def test_threads_change_nothing():
    X = np.random.default_rng(0).gamma(2, size=(70_000, 2))
    one, three = (eb.BregmanKMeans(3, "kl", random_state=0, n_jobs=n).fit(X) for n in (1, 3))
    np.testing.assert_array_equal(one.cluster_centers_, three.cluster_centers_)
    np.testing.assert_array_equal(one.labels_, three.labels_)
    assert one.inertia_ == three.inertia_


def test_progress_goes_to_standard_error(capsys):
    eb.BregmanKMeans(3, verbose=True, random_state=0).fit(load_iris().data)
    captured = capsys.readouterr()
    assert "BregmanKMeans, start 1" in captured.err
    assert not captured.out


@parametrize_with_checks(
    [eb.BregmanKMeans(3, n_init=2, random_state=0)],
    expected_failed_checks=lambda _: {
        "check_fit1d": "A one-dimensional array is taken as one column.",
        "check_dtype_object": "A cell that is no number gets a ValueError that names it.",
    },
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)
