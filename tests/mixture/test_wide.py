"""Tables with many columns for their rows, on which plain EM keeps any partition it is given."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.special import expit, logsumexp, softmax
from sklearn.metrics import adjusted_rand_score

import expfam_bregman as eb
from expfam_bregman.engine.blocks import Block
from expfam_bregman.mixture.crossfit import Folds
from expfam_bregman.mixture.starts import Starts
from expfam_bregman.mixture.sweep import Rows

NOISE = {
    "diag": (eb.Gaussian("diag"), lambda m, rng: rng.normal(m)),
    "spherical": (eb.Gaussian("spherical"), lambda m, rng: rng.normal(m)),
    "poisson": ("poisson", lambda m, rng: rng.poisson(4 * np.exp(m / 2))),
    "multinomial": ("multinomial", lambda m, rng: rng.poisson(4 * np.exp(m / 2))),
    "bernoulli": ("bernoulli", lambda m, rng: rng.random(m.shape) < expit(2 * m)),
    "categorical": ("categorical", lambda m, rng: rng.binomial(2, expit(1.6 * m))),
    "gamma": ("gamma", lambda m, rng: rng.gamma(4, np.exp(m / 2))),
}


def groups(sizes, d, apart, seed=0):
    """Labels, and for each row a mean that is about ``apart`` from those of the other groups."""
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    return labels, rng.normal(0, apart / np.sqrt(2 * d), (len(sizes), d))[labels], rng


@pytest.mark.parametrize("name", NOISE)
@pytest.mark.parametrize("seed", range(2))
def test_groups_that_no_pair_of_rows_shows(name, seed):
    (family, draw), (labels, means, rng) = NOISE[name], groups([70, 60, 50], 900, 8.5, seed)
    model = eb.Mixture(3, family, random_state=seed).fit(1.0 * draw(means, rng))
    assert adjusted_rand_score(labels, model.labels_) > 0.93


@pytest.mark.parametrize("n_init", ["auto", 1])
def test_groups_that_differ_only_in_spread(n_init):
    labels, logs, rng = groups([80, 80], 400, 6)
    model = eb.Mixture(2, eb.Gaussian("diag"), n_init=n_init, random_state=0)
    assert adjusted_rand_score(labels, model.fit(rng.normal(0, np.exp(logs))).labels_) == 1


@pytest.mark.parametrize("size", [3, 6])
def test_a_small_distant_group_takes_in_no_other_row(size):
    labels, means, rng = groups([150, 100, size], 400, 22)
    model = eb.Mixture(3, eb.Gaussian("diag"), random_state=0).fit(rng.normal(means))
    assert adjusted_rand_score(labels, model.labels_) == 1


def test_mixed_columns_with_gaps_exposure_and_weights():
    labels, means, rng = groups([90, 70, 60], 600, 10)
    exposure = rng.uniform(0.5, 2, len(labels))
    counts = rng.poisson(4 * exposure[:, None] * np.exp(means[:, :300] / 2))
    X = np.hstack([counts, 1e9 + 1e3 * rng.normal(means[:, 300:])])
    X[rng.random(X.shape) < 0.1] = np.nan
    family = eb.Product([("poisson", range(300)), (eb.Gaussian("diag"), range(300, 600))])
    model = eb.Mixture(3, family, random_state=0)
    model.fit(X, sample_weight=rng.integers(1, 3, len(X)), exposure=exposure)
    assert adjusted_rand_score(labels, model.labels_) > 0.93


def test_equal_weights_do_not_hide_that_a_table_is_wide():
    labels, means, rng = groups([70, 60, 50], 900, 8.5)
    model = eb.Mixture(3, eb.Gaussian("spherical"), random_state=0)
    model.fit(rng.normal(means), sample_weight=np.full(len(labels), 1000))
    assert adjusted_rand_score(labels, model.labels_) > 0.93


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_principal_coordinates_are_those_of_correspondence_analysis(storage):
    _, means, rng = groups([300, 200, 200], 200, 25)
    X = 1.0 * rng.poisson(rng.uniform(0.5, 2, (700, 1)) * np.exp(means / 2))
    model = eb.Mixture(1, "multinomial").fit(storage(X)).model_
    geometry = Starts(model, Block(storage(X)), 2, 0.0, rng).geometry.principal(2, rng)
    totals, shares = X.sum(axis=1, keepdims=True), X.sum(axis=0) / X.sum()
    residuals = (X / totals - shares) / np.sqrt(shares)
    expected = residuals @ np.linalg.svd(np.sqrt(totals) * residuals)[2][:2].T
    for ours, theirs in zip(geometry.views[0].points.T, expected.T, strict=True):
        assert abs(np.corrcoef(ours, theirs)[0, 1]) > 0.999


def test_cross_fitting_scores_each_fold_by_a_fit_to_the_others():
    rng, pooling = np.random.default_rng(0), 0.2
    X, w = 1.0 * rng.poisson(3, (50, 6)), rng.uniform(0.5, 2, 50)
    folds = Folds(Rows(eb.Mixture(1, "poisson").fit(X).model_, Block(X, w)), rng)
    expected = rng.dirichlet(np.full(3, 0.2), 50).T
    found = folds.cross_fitted(expected[None].copy(), pooling)[0]
    for at in 2 * folds.places:
        expected[:, at] = 0
        shares = w * ((1 - pooling) * expected + pooling * expected.mean(axis=0))
        rates = shares @ X / shares.sum(axis=1, keepdims=True)
        scores = stats.poisson.logpmf(X[at], rates[:, None]).sum(axis=2)
        expected[:, at] = softmax(scores + np.log(shares.sum(axis=1, keepdims=True)), axis=0)
    assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_k_means_leaves_no_two_groups_in_one_cluster(seed):
    labels, means, rng = groups([150] * 40, 128, 11)
    model = eb.BregmanKMeans(40, random_state=seed).fit(rng.normal(means))
    assert adjusted_rand_score(labels, model.labels_) > 0.999


def test_latent_classes_that_no_pair_of_rows_shows():
    labels, means, rng = groups([100, 100, 100], 1000, 7)
    X = 1.0 * (rng.random(means.shape) < expit(2 * means))
    found = eb.LatentBregman(3, random_state=0).fit(X).predict(X)
    assert adjusted_rand_score(labels, found) > 0.93


def test_select_counts_groups_that_have_fewer_rows_than_columns():
    labels, means, rng = groups([25, 25, 25, 25], 120, 22)
    spreads = np.exp(groups([25, 25, 25, 25], 120, 12, seed=1)[1])
    chosen = eb.select(rng.normal(means, spreads), random_state=0)
    assert chosen.best.family_ == eb.Gaussian("diag")
    assert adjusted_rand_score(labels, chosen.best.labels_) == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("d", [9, 30])
@pytest.mark.parametrize("apart", [3, 1e6])
def test_a_pass_of_a_tied_gaussian_is_the_textbook_one(d, apart):
    _, means, rng = groups([300, 200, 100], d, apart)
    X, w = means + rng.normal(size=means.shape) @ (np.eye(d) + 0.2), rng.uniform(1, 2, 600)
    start = {"means": means[[0, 300, 500]] + 0.1, "covariances": np.tile(np.eye(d), (3, 1, 1))}
    model = eb.Mixture(3, eb.Gaussian("tied"), init=start, accelerate=False, max_iter=1)
    model.fit(X, sample_weight=w)
    scores = np.array([stats.multivariate_normal(mean).logpdf(X) for mean in start["means"]])
    shares = w * softmax(scores, axis=0)
    centres = shares @ X / shares.sum(axis=1, keepdims=True)
    scatter = sum((s * (X - c).T) @ (X - c) for s, c in zip(shares, centres, strict=True))
    assert_allclose(model.covariances_[0], scatter / w.sum(), atol=1e-9)
    assert_allclose(model.history_[0], w @ logsumexp(scores - np.log(3), axis=0), rtol=1e-10)
