import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.utils.estimator_checks import parametrize_with_checks

import expfam_bregman as eb
from expfam_bregman.mixture import sweep

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

# For each family: how to draw cells with given means, and SciPy's log-density of each cell.
CELLS = {
    eb.Gaussian("diag"): (
        lambda rng, m: rng.normal(m),
        lambda x, p: stats.norm.logpdf(x, p["means"], np.sqrt(p["variances"])),
    ),
    eb.Poisson(): (lambda rng, m: rng.poisson(m), lambda x, p: stats.poisson.logpmf(x, p["means"])),
    eb.Exponential(): (
        lambda rng, m: rng.exponential(m),
        lambda x, p: stats.expon.logpdf(x, scale=p["means"]),
    ),
    eb.Bernoulli(): (
        lambda rng, m: rng.random(m.shape) < m / 12,
        lambda x, p: stats.bernoulli.logpmf(x, p["means"]),
    ),
    eb.Binomial(12): (
        lambda rng, m: rng.binomial(12, m / 12),
        lambda x, p: stats.binom.logpmf(x, 12, p["means"] / 12),
    ),
    eb.Gamma(): (
        lambda rng, m: rng.gamma(5, m / 5),
        lambda x, p: stats.gamma.logpdf(x, p["shapes"], scale=p["means"] / p["shapes"]),
    ),
    eb.InverseGaussian(): (
        lambda rng, m: rng.wald(m, 30),
        lambda x, p: stats.invgauss.logpdf(x, p["means"] / p["shapes"], scale=p["shapes"]),
    ),
    eb.NegativeBinomial(): (
        lambda rng, m: rng.poisson(rng.gamma(2, m / 2)),
        lambda x, p: stats.nbinom.logpmf(x, p["sizes"], p["sizes"] / (p["sizes"] + p["means"])),
    ),
}
CELLS[eb.Gaussian("spherical")] = CELLS[eb.Gaussian(variance=2)] = CELLS[eb.Gaussian("diag")]
CELLS[eb.Gamma(5)], CELLS[eb.NegativeBinomial(2)] = CELLS[eb.Gamma()], CELLS[eb.NegativeBinomial()]
OTHERS = [eb.Gaussian(), eb.Gaussian("tied"), eb.Multinomial(), eb.Categorical()]
MEANS = np.array([[2.0, 9, 3], [9, 2, 8]])


def simulate(family, n=300, gaps=0.0):
    rng = np.random.default_rng(0)
    draw = CELLS.get(family, CELLS[eb.Poisson() if family.discrete else eb.Gaussian("diag")])[0]
    X = draw(rng, MEANS[(rng.random(n) < 0.4) * 1]).astype(float)
    X[rng.random(X.shape) < gaps] = np.nan
    return X


def components(model):
    (named,) = model.parameters_
    return [{name: values[c] for name, values in named.items()} for c in range(model.n_components)]


def mixed(weights, log_densities):
    return logsumexp(np.array(log_densities).T + np.log(weights), axis=1)


_SPARSE = "The check reads classifier tags from whatever has predict_proba."
_WEIGHTS = "15 rows in 30 columns have no unique fit, and the check also shuffles them."
EXPECTED_FAILURES = {
    "check_fit1d": "A one-dimensional array is taken as one column.",
    "check_dtype_object": "A cell that is no number gets a ValueError that names it.",
    "check_estimator_sparse_array": _SPARSE,
    "check_estimator_sparse_matrix": _SPARSE,
    "check_sample_weight_equivalence_on_dense_data": _WEIGHTS,
    "check_sample_weight_equivalence_on_sparse_data": _WEIGHTS,
}


@parametrize_with_checks([eb.Mixture(n_init=2)], expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize(("n_iter", "d"), [(1, 4), (12, 4), (3, 40)])
def test_plain_em_matches_scikit_learn(covariance, n_iter, d):
    X = load_iris().data if d == 4 else np.random.default_rng(0).normal(size=(900, d))
    means, weights = X[[0, 60, 120]] / (1 if d == 4 else 9), [0.5, 0.3, 0.2]
    units = {
        "full": [np.eye(d)] * 3,
        "tied": np.eye(d),
        "diag": np.ones((3, d)),
        "spherical": [1.0] * 3,
    }
    options = {"max_iter": n_iter, "tol": 0}
    init = {"weights": weights, "means": means, "covariances": units["full"]}
    ours = eb.Mixture(3, eb.Gaussian(covariance), init=init, accelerate=False, **options).fit(X)
    options |= {"weights_init": weights, "means_init": means, "precisions_init": units[covariance]}
    theirs = GaussianMixture(3, covariance_type=covariance, reg_covar=0, **options).fit(X)
    order = np.argsort(-theirs.weights_)
    assert_allclose(ours.means_, theirs.means_[order], atol=1e-10)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X)[:, order], atol=1e-9)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X), atol=1e-9)
    assert_allclose([ours.bic(X), ours.aic(X)], [theirs.bic(X), theirs.aic(X)])


def test_given_means_start_with_equal_weights():
    X = simulate(eb.Poisson())[:, :1]
    shares = softmax(stats.poisson.logpmf(X, [5, 1]), axis=1)
    model = eb.Mixture(2, eb.Poisson, init=[[5], [1]], accelerate=False, max_iter=1).fit(X)
    assert_allclose(model.means_.T, X.T @ shares / shares.sum(axis=0))
    assert_allclose([model.bic(), model.aic()], [model.bic(X), model.aic(X)])


@pytest.mark.parametrize("gaps", [0, 0.15])
@pytest.mark.parametrize("family", CELLS, ids=repr)
def test_fit_is_a_maximum_of_scipys_likelihood(family, gaps):
    X, log_density = simulate(family, gaps=gaps), CELLS[family][1]
    model = eb.Mixture(2, family, n_init=4, random_state=0).fit(X)

    def rows(parameters):
        return mixed(model.weights_, [np.nansum(log_density(X, p), axis=1) for p in parameters])

    assert_allclose(model.score_samples(X), rows(components(model)), atol=1e-9)
    assert_allclose(model.log_likelihood_, rows(components(model)).sum(), rtol=1e-11)
    for name in model.model_.unpack(model.theta_)[0]:
        for factor in 0.999, 1.001:
            first, second = components(model)
            name = {"dispersions": "sizes"}.get(name, name)
            assert (
                rows([{**first, name: first[name] * factor}, second]).sum() < model.log_likelihood_
            )


@pytest.mark.parametrize("family", [*CELLS, *OTHERS], ids=repr)
def test_direct_route_equals_linear_route(family, monkeypatch):
    X = simulate(family, gaps=0.1 * (family in CELLS))
    linear = eb.Mixture(2, family, n_init=1, max_iter=4, accelerate=False, random_state=0)
    expected = linear.fit(X).theta_
    monkeypatch.setattr(sweep.Plan.__init__, "__defaults__", (-1.0,))
    assert_allclose(linear.fit(X).theta_, expected, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("family", [*CELLS, *OTHERS], ids=repr)
def test_likelihood_never_falls_and_sparse_equals_dense(family):
    X = simulate(family)
    start = eb.Mixture(3, family, n_init=1, max_iter=0, random_state=0).fit(X).means_
    dense, stored = (
        eb.Mixture(3, family, init=start, max_iter=8).fit(k(X))
        for k in (np.array, sparse.csr_array)
    )
    assert (np.diff(dense.history_) >= -1e-10).all()
    assert dense.history_[-1] > dense.history_[0]
    assert_allclose(stored.score_samples(X), stored.score_samples(sparse.csr_array(X)), atol=1e-9)
    assert stored.log_likelihood_ == pytest.approx(stored.score_samples(X).sum(), rel=1e-10)


@pytest.mark.parametrize("family", [*CELLS, *OTHERS], ids=repr)
def test_samples_refit_to_the_same_means(family):
    model = eb.Mixture(2, family, n_init=4, random_state=0).fit(simulate(family))
    X, labels = model.sample(20_000)
    alone = eb.Mixture(1, family).fit(X[labels == 0])
    if not isinstance(family, eb.Categorical):
        assert_allclose(alone.means_[0], model.means_[0], rtol=0.04)
    assert alone.score(X[labels == 0]) > model.score(X[labels == 0])
    assert np.mean(labels == 0) == pytest.approx(model.weights_[0], abs=0.015)


@pytest.mark.parametrize("covariance", ["full", "tied"])
def test_gaps_in_correlated_columns(covariance):
    rng = np.random.default_rng(0)
    whole = simulate(eb.Gaussian(), 80) @ [[1, 0.8, 0], [0, 1, 0.7], [0, 0, 1]]
    X = np.where(rng.random(whole.shape) < 0.25, np.nan, whole)
    X = X[~np.isnan(X).all(axis=1)]
    model = eb.Mixture(2, eb.Gaussian(covariance), random_state=0).fit(X)

    def joint(means, covariances):
        return np.log(model.weights_) + [
            [
                stats.multivariate_normal.logpdf(x[s], m[s], c[s][:, s])
                for m, c in zip(means, covariances, strict=True)
            ]
            for x, s in zip(X, ~np.isnan(X), strict=True)
        ]

    means, covariances = model.means_, model.covariances_
    assert_allclose(
        model.score_samples(X), logsumexp(joint(means, covariances), axis=1), atol=1e-10
    )
    for step in -2e-3, 2e-3:
        for moved in (means + step, covariances), (means, covariances + step * (1 - np.eye(3))):
            assert logsumexp(joint(*moved), axis=1).sum() < model.log_likelihood_
    row = np.isnan(X).any(axis=1).argmax()
    x, s = X[row], ~np.isnan(X[row])
    guesses = [
        m + c[:, s] @ np.linalg.solve(c[s][:, s], (x - m)[s])
        for m, c in zip(means, covariances, strict=True)
    ]
    assert_allclose(model.impute(X)[row], softmax(joint(means, covariances)[row]) @ guesses)


def test_multinomial_gaps_condition_on_the_observed_total():
    X = simulate(eb.Multinomial(), 60)
    X[:20, 0] = np.nan

    def loss(logits):
        p, q = softmax(logits), softmax(logits[1:])
        gappy = stats.multinomial.logpmf(X[:20, 1:], X[:20, 1:].sum(axis=1), q)
        return -gappy.sum() - stats.multinomial.logpmf(X[20:], X[20:].sum(axis=1), p).sum()

    model = eb.Mixture(1, "multinomial").fit(X)
    assert model.log_likelihood_ == pytest.approx(-minimize(loss, np.zeros(3)).fun, abs=1e-6)


def test_trials_for_each_row():
    rng = np.random.default_rng(0)
    trials = rng.integers(0, 40, 400)
    x = rng.binomial(trials, np.repeat([0.2, 0.7], [250, 150]))
    model = eb.Mixture(2, "binomial", random_state=0).fit(x[:, None], trials=trials)
    expected = mixed(model.weights_, [stats.binom.logpmf(x, trials, p) for p in model.means_[:, 0]])
    assert_allclose(model.score_samples(x[:, None], trials=trials), expected, atol=1e-10)
    assert_allclose(model.means_[:, 0], [0.2, 0.7], atol=0.02)
    with pytest.raises(ValueError, match="fitted with trials"):
        model.predict(x[:, None])


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_exposure_has_no_units(family):
    rng = np.random.default_rng(0)
    exposure = rng.uniform(1, 9, 300)
    X = rng.poisson(rng.gamma(9, exposure * np.repeat([1, 8], [200, 100]) / 9))[:, None]
    a, b = (eb.Mixture(2, family, random_state=0).fit(X, exposure=exposure * s) for s in (1, 1e12))
    assert a.log_likelihood_ == pytest.approx(b.log_likelihood_, abs=1e-6)
    assert_allclose(a.means_, b.means_ * 1e12, rtol=1e-4)


def test_cured_fraction_is_a_component_that_never_fails():
    rng = np.random.default_rng(0)
    times = np.minimum(np.r_[rng.exponential(1, 300), np.full(200, np.inf)], 30)
    model = eb.Mixture(2, "exponential", random_state=0).fit(times[:, None], censored=times == 30)
    assert_allclose([model.weights_[0], model.means_[0, 0]], [0.6, times[:300].mean()], rtol=1e-4)


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    group = np.arange(200) < 120
    frame = pd.DataFrame(
        {
            "id": [f"p{i}" for i in range(200)],
            "visits": pd.array(rng.poisson(np.where(group, 1, 9)), dtype="Int64"),
            "town": np.where(rng.random(200) < np.where(group, 0.9, 0.1), "north", "south"),
            "height": rng.normal(np.where(group, 160, 185), 4),
        }
    )
    frame.loc[0, "visits"], frame.loc[1, "town"], frame.loc[2, "height"] = pd.NA, None, np.nan
    family = eb.Product([("gaussian", "height"), ("categorical", "town"), ("poisson", "visits")])
    return frame, eb.Mixture(2, family, random_state=0).fit(frame)


def test_mixed_frame(people):
    frame, model = people
    assert model.mean_names_ == ["visits", "town=north", "town=south", "height"]
    assert_allclose(model.means_, [[1, 0.9, 0.1, 160], [9, 0.1, 0.9, 185]], rtol=0.2, atol=0.06)
    assert model.covariances_.shape == (2, 1, 1)
    assert model.divergence_(model.means_[0], model.means_[0]) == 0
    assert_array_equal(model.score_samples(pl.from_pandas(frame)), model.score_samples(frame))
    assert list(model.sample(5)[0]["town"].cat.categories) == ["north", "south"]


def test_impute_fills_a_copy(people):
    frame, model = people
    before, filled = frame.copy(), model.impute(frame)
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(filled[3:], frame[3:], check_dtype=False)
    assert filled.loc[1, "town"] == "north"
    assert_allclose(
        [filled.loc[0, "visits"], filled.loc[2, "height"]], model.means_[0, [0, 3]], rtol=1e-2
    )
    assert model.impute(pl.from_pandas(frame))["town"][1] == "north"


def test_unseen_category_is_named_and_moves_no_membership(people):
    frame, model = people
    with pytest.warns(UserWarning, match="Row 0, column 'town' is 'west'"):
        unseen = model.predict_proba(frame.assign(town="west"))
    assert_allclose(unseen, model.predict_proba(frame.assign(town=None)))


def test_thread_count_changes_nothing():
    X = simulate(eb.Gaussian(), 150_000)
    one, three = (eb.Mixture(3, max_iter=15, random_state=0, n_jobs=n).fit(X) for n in (1, 3))
    assert_array_equal(one.theta_, three.theta_)


@pytest.mark.parametrize(("family", "table"), [("poisson", 0), ("multinomial", 2)])
def test_rate_that_is_zero_on_the_sample_recovers(family, table):
    rng = np.random.default_rng(table)
    rates = 0.1 * np.exp(1.5 * rng.standard_normal((3, 20)))
    rates[0, :8] = 0.0007
    X = rng.poisson(rates[rng.integers(3, size=20_000)])
    start = rates / rates.sum(axis=1, keepdims=True) if family == "multinomial" else rates
    best = eb.Mixture(3, family, init=start, accelerate=False).fit(X).log_likelihood_
    for seed in range(4):
        assert eb.Mixture(3, family, random_state=seed).fit(X).log_likelihood_ > best - 0.01


@pytest.mark.parametrize("seed", range(3))
def test_finds_every_group_of_a_large_table(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(10, 60_000, p=[0.111] * 9 + [0.001])
    X = 12 * rng.normal(size=(10, 5))[labels] + rng.normal(size=(60_000, 5))
    with warnings.catch_warnings(action="error"):
        model = eb.Mixture(10, random_state=seed).fit(X)
    assert adjusted_rand_score(labels, model.labels_) > 0.9999


@pytest.mark.parametrize(
    ("options", "X", "extras", "message"),
    [
        ({}, pd.DataFrame({"a": ["1", "x"]}), {}, "row 1, column 'a' is 'x'"),
        ({}, pd.DataFrame({"a": pd.date_range("2020", periods=3)}), {}, "'a' holds dates"),
        ({}, [[1, np.nan], [2, np.nan]], {}, "Column 1 has no observed value"),
        ({}, [[1e200], [1]], {}, "Rescale"),
        ({}, np.eye(2, 2001), {}, "above the limit"),
        ({}, [[1], [2]], {"exposure": [1, 2]}, "takes no exposure"),
        ({"family": "poisson"}, [[1], [2]], {"exposure": [1, 0]}, "in row 1 it is 0"),
        ({"family": "poisson"}, [[1], [2]], {"exposure": "area"}, "not a column"),
        ({"family": "binomial"}, [[1], [2]], {}, "number of trials"),
        ({"family": "binomial"}, [[1], [5]], {"trials": [3, 3]}, "in row 1 it is 3"),
        ({"family": "exponential"}, [[1], [2]], {"censored": [1, 2]}, "in row 1 it is 2"),
        ({"family": "multinomial"}, [[1], [2]], {}, "categorical"),
        ({"family": eb.Product([("poisson", [0, 0])])}, [[1], [2]], {}, "used twice"),
        ({"init": [[1, 2]]}, [[1], [2]], {}, r"means of shape \(2, 1\)"),
        ({"n_components": 0}, [[1], [2]], {}, "n_components must be"),
    ],
)
def test_refusals(options, X, extras, message):
    with pytest.raises(ValueError, match=message):
        eb.Mixture(**options).fit(X, **extras)
