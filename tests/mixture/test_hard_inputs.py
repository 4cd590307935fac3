"""Hard but ordinary input, with default settings."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.exceptions import ConvergenceWarning

import expfam_bregman as eb

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

G = np.array([[-1.0], [0], [1], [9], [10], [11]])
C = np.array([[5, 4, 0, 1], [6, 5, 1, 0], [0, 1, 7, 5], [1, 0, 6, 6]])


def q(n):
    return stats.norm.ppf((np.arange(n) + 0.5) / n)


@pytest.fixture(params=["diag", "full"])
def model(request):
    return eb.Mixture(2, eb.Gaussian(request.param), random_state=0)


def first_column(model):
    order = np.argsort(model.means_[:, 0])
    return model.means_[order, 0], model.covariances_[order, 0, 0], model.weights_[order]


def splits_at(labels, row):
    return np.array_equal(labels == labels[0], np.arange(len(labels)) < row)


def assert_base_fit(model, scale=1.0, shift=0.0):
    means, variances, weights = first_column(model)
    assert_allclose((means - shift) / scale, [0, 10], atol=1e-5)
    assert_allclose(variances / scale**2, 2 / 3, rtol=1e-5)
    assert_allclose(weights, 0.5, rtol=1e-5)
    assert splits_at(model.labels_[:6], 3)


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e12, 0), (1, 1.7e9)])
def test_units_and_timestamps(model, scale, shift):
    X = G * scale + shift
    assert_base_fit(model.fit(X), scale, shift)
    assert model.log_likelihood_ == pytest.approx(-11.456119 - 6 * np.log(scale), abs=1e-5)
    assert_array_equal(model.predict(X), model.labels_)


def test_mixed_units(model):
    X = np.c_[np.r_[q(50), 10 + q(50)], 1e6 * np.tile(q(50)[np.arange(50) * 21 % 50], 2)]
    assert splits_at(model.fit(X).labels_, 50)


@pytest.mark.parametrize("distance", [1e4, 1e7, 1e10])
def test_clusters_far_apart(model, distance):
    noise = np.random.default_rng(0).normal(size=(2, 200, 2)).round(3)
    groups = noise + np.array([0, distance])[:, None, None]
    model.fit(np.vstack(groups))
    assert splits_at(model.labels_, 200)
    assert_allclose(first_column(model)[1], groups[..., 0].var(axis=1), rtol=1e-8)


@pytest.mark.parametrize(
    "X",
    [(G + 1e4).astype("f4"), (G + 1e4).astype(int), np.asfortranarray(G + 1e4), (G + 1e4).tolist()],
)
def test_dtypes_and_layouts(model, X):
    if isinstance(X, np.ndarray):
        X.flags.writeable = False
    assert_base_fit(model.fit(X), shift=1e4)


@pytest.mark.parametrize("constant", [2024, 0, 0.1])
def test_constant_column(model, constant):
    X = np.c_[G, np.full(6, constant)]
    assert_base_fit(model.fit(X))
    assert np.isfinite(model.score(X))
    assert_array_equal(model.predict(X + np.array([0, 1])), model.labels_)


def test_collinear_columns():
    x = np.r_[q(200), 6 + 2 * q(100)]
    alone, doubled = (eb.Mixture(random_state=0).fit(X) for X in (x[:, None], np.c_[x, 1 - 3 * x]))
    assert_allclose(first_column(doubled), first_column(alone), atol=1e-3)


def test_spike_of_duplicates(model):
    with pytest.warns(
        eb.DegenerateFitWarning, match=r"Component \d collapsed to its variance floor"
    ):
        model.fit(np.r_[np.zeros(10), 10 + q(10)][:, None])
    assert_allclose(first_column(model)[0], [0, 10], atol=1e-4)
    assert np.isfinite(model.log_likelihood_)
    assert model.degenerate_


def test_ties_in_one_column_make_no_spike(model):
    rng = np.random.default_rng(0)
    X = np.c_[np.r_[q(300), 9 + q(200)], rng.poisson(0.3, 500)]
    assert splits_at(model.fit(X).labels_, 300)


def test_rounding_makes_no_spike():
    x = np.r_[2 * q(300), 7 + 1.5 * q(200)].round()[:, None]
    assert eb.Mixture(3, random_state=0).fit(x).covariances_.min() > 0.05


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_too_few_distinct_rows(model, kind):
    with pytest.raises(ValueError, match="2 distinct rows"):
        model.set_params(n_components=3).fit(kind([[1], [1], [1], [5], [5], [5]]))


def test_single_row(model):
    assert eb.Mixture(1, "poisson").fit([[3]]).means_ == pytest.approx(3)
    with pytest.warns(eb.DegenerateFitWarning, match="One row"):
        assert model.set_params(n_components=1).fit([[3]]).means_ == pytest.approx(3)


def test_surplus_component_is_named():
    with pytest.warns(eb.DegenerateFitWarning, match="repeats|empty"):
        eb.Mixture(2, "poisson", random_state=0).fit(np.repeat([[4], [5], [6]], 50, axis=0))


@pytest.mark.parametrize("seed", range(3))
def test_slow_convergence(model, seed):
    model.set_params(random_state=seed).fit(np.r_[q(300), 2 + q(100)][:, None])
    assert model.log_likelihood_ == pytest.approx(-672.944687, abs=1e-5)
    assert model.weights_[0] == pytest.approx(0.7601, abs=1e-4)
    days = [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]
    counts = eb.Mixture(2, "poisson", random_state=seed).fit(np.c_[:10], sample_weight=days)
    assert_allclose([counts.weights_[1], *counts.means_[:, 0]], [0.3599, 2.6634, 1.2561], atol=1e-4)


def test_says_when_it_did_not_converge(model):
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        model.set_params(max_iter=2).fit(np.r_[q(300), 2 + q(100)][:, None])
    assert not model.converged_


@pytest.mark.parametrize("family", ["poisson", "multinomial"])
def test_empty_row_and_column(family):
    X = np.pad(C, (0, 1))
    model = eb.Mixture(2, family, random_state=0).fit(X)
    assert splits_at(model.labels_[:4], 2)
    assert np.isfinite(model.score_samples(X)).all()


def test_zero_durations():
    model = eb.Mixture(1, "exponential").fit(np.c_[[0, 1, 2, 5]])
    assert_allclose([model.means_[0, 0], model.log_likelihood_], [2, -6.772589], atol=1e-6)
    with pytest.warns(eb.DegenerateFitWarning, match="collapsed"):
        model.set_params(n_components=2, random_state=0).fit(np.c_[[0, 0, 0, 0, 1, 2, 5, 9]])
    assert np.isfinite(model.log_likelihood_)


@pytest.mark.parametrize("family", ["poisson", "multinomial", "bernoulli", "negative_binomial"])
def test_word_unseen_in_training(family):
    X, rows = np.pad(C, ((0, 0), (0, 1))), np.array([[5, 4, 0, 1, 1], [5, 4, 0, 1, 0]])
    if family == "bernoulli":
        X, rows = X > 1, rows > [1, 1, 1, 1, 0]
    model = eb.Mixture(2, family, random_state=0).fit(X)
    assert_array_equal(model.predict(rows), model.labels_[[0, 0]])
    assert_allclose(model.predict_proba(rows).sum(axis=1), 1)
    assert np.diff(model.score_samples(rows)) > 25


def test_wide_binary_data():
    i, j = np.indices((20, 5000))
    X = ((i < 10) == (j < 2500)) ^ ((i + j) % 5 == 0)
    model = eb.Mixture(2, "bernoulli", random_state=0).fit(X)
    assert splits_at(model.labels_, 10)
    assert_allclose(np.abs(model.means_ - 0.5), 0.3)
    assert model.score(X) == pytest.approx(-2502.705265, abs=1e-5)


@pytest.mark.parametrize("outlier", [999, 1e12])
def test_zero_weight_outlier(model, outlier):
    assert_base_fit(model.fit(np.r_[G, [[outlier]]], sample_weight=[1] * 6 + [0]))
    assert model.log_likelihood_ == pytest.approx(-11.456119, abs=1e-5)


@pytest.mark.parametrize("scale", [1, 1e-20, 1e20])
def test_weights_are_repeats(model, scale):
    weights = np.array([1, 2, 3, 3, 2, 1])
    model.fit(G, sample_weight=weights * scale)
    assert_allclose(first_column(model), [[1 / 3, 29 / 3], [5 / 9] * 2, [0.5] * 2], rtol=1e-6)
    assert model.log_likelihood_ / scale == pytest.approx(-21.818309, abs=1e-5)
    assert model.bic(G, sample_weight=weights) == pytest.approx(56.061150, abs=1e-5)


def test_missing_value(model):
    assert_base_fit(model.fit(np.r_[G, [[np.nan]]]))
    assert model.n_missing_ == 1
    assert model.log_likelihood_ == pytest.approx(-11.456119, abs=1e-5)


@pytest.mark.parametrize(
    ("family", "good", "bad", "message"),
    [
        ("bernoulli", C > 1, (C > 1) + 1, r"\[0, 1\]: row 0, column 0 is 2"),
        ("poisson", C, C - 1, "Negative values in data.*row 0, column 2 is -1"),
        ("multinomial", C, C / 2, "whole numbers: row 0, column 0 is 2.5"),
        (eb.Binomial(7), C, C + 1, "row 2, column 2 is 8"),
        (eb.Gamma(2), C + 1, C, "row 0, column 2 is 0"),
        (eb.Gaussian(variance=1), C, np.where(C == 7, np.inf, C), "row 2, column 2 is inf"),
    ],
)
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_outside_the_support(family, good, bad, message, kind):
    model = eb.Mixture(2, family, random_state=0)
    with pytest.raises(ValueError, match=message):
        model.fit(kind(bad))
    with pytest.raises(ValueError, match=message):
        model.fit(kind(good)).predict(kind(bad))


def test_reordered_columns(model):
    frame = pd.DataFrame({"a": G[:, 0], "b": [1, 3, 2, 2, 1, 4]})
    assert_array_equal(
        model.fit(frame).score_samples(frame[["b", "a"]]), model.score_samples(frame)
    )
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        model.predict(frame.rename(columns={"b": "c"}))


def test_restarts_and_seeds(model):
    X = np.random.default_rng(0).normal(size=(60, 2))
    first = model.set_params(n_components=3, n_init=4).fit(X).theta_
    assert_array_equal(model.fit(X).theta_, first)
    assert_array_equal(model.labels_, model.predict(X))
    assert model.log_likelihood_ == pytest.approx(model.score_samples(X).sum(), rel=1e-10)
    assert (model.n_starts_, model.converged_) == (4, True)


@pytest.mark.parametrize("family", ["poisson", "multinomial", eb.Gaussian("diag")], ids=str)
def test_sparse_input_stays_sparse(family):
    X = sparse.random_array((20_000, 20_000), density=1e-4, rng=0, format="csr").ceil()
    tracemalloc.start()
    with pytest.warns(ConvergenceWarning):
        eb.Mixture(5, family, max_iter=3, random_state=0).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
