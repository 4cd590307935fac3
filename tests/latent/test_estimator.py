import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.utils.estimator_checks import parametrize_with_checks

import expfam_bregman as eb

G = np.array([[-1.0], [0], [1], [9], [10], [11]])
QUANTILES = stats.norm.ppf((np.arange(150) + 0.5) / 150)
BUMPS = np.r_[-2.5 + 0.6 * QUANTILES, 2 + 0.8 * QUANTILES[::2]][:, None]
DIVERGENCES = ["kl", "squared", "itakura_saito", "bernoulli", "bose_einstein"]


def fit(X, *arguments, sample_weight=None, **options):
    model = eb.LatentBregman(*arguments, **{"random_state": 0, "n_init": 3} | options)
    return model.fit(X, sample_weight=sample_weight)


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    group = rng.random(300) < 0.35
    table = pd.DataFrame(
        {
            "income": 3e4 + 4e4 * group + 8e3 * rng.normal(size=300),
            "town": np.where(rng.random(300) < 0.1 + 0.8 * group, "north", "south"),
            "owner": rng.random(300) < 0.2 + 0.6 * group,
        }
    )
    return table, group


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [eb.LatentBregman(n_init=1, max_iter=5), eb.BoostedClustering(n_init=2, max_iter=5)]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_a_mixed_table_is_clustered_and_survives_saving(survey, divergence, tmp_path):
    table, group = survey
    model = fit(table, 2, divergence)
    assert model.converged_
    # A clipped linear density cannot be a product of columns, which costs it some rows.
    assert adjusted_rand_score(group, model.labels_) > (0.8 if divergence == "squared" else 0.9)
    assert_array_equal(model.predict(table), model.labels_)
    assert_allclose(model.predict_proba(table).sum(axis=1), 1)
    assert_allclose(model.summary()["town=north"], [0.1, 0.9], atol=0.1)
    assert np.diff(model.history_).max() <= 1e-12
    eb.save(model, tmp_path / "model.json")
    loaded = eb.load(tmp_path / "model.json")
    assert_array_equal(loaded.score_samples(table), model.score_samples(table))
    assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))


@pytest.mark.filterwarnings("ignore:The classes are not identified")
@pytest.mark.parametrize(
    "options",
    [
        *({"divergence": name} for name in DIVERGENCES),
        {"features": "cosine"},
        {"features": "indicators"},
        {"features": "polynomial", "degree": 4},
        {"features": lambda y: np.c_[y, y**2], "bounds": {0: (-7, 7)}},
        {"divergence": "bernoulli", "bandwidth": 0, "n_nodes": 20},
    ],
)
def test_the_density_integrates_to_one_and_finds_the_bumps(options):
    model, y = fit(BUMPS, n_init=1, **options), np.linspace(-9, 9, 36001)
    density = model.density(y[:, None])
    assert_allclose(np.trapezoid(density, y), 1, atol=1e-3)
    assert_allclose(np.trapezoid(density * (y < -1), y), 2 / 3, atol=0.07)


def test_gaussian_classes_agree_with_scikit_learn():
    X = load_wine().data
    peer = GaussianMixture(3, covariance_type="diag", tol=1e-10, reg_covar=0, random_state=0).fit(X)
    model = fit(X, 3, n_init=10)
    assert_allclose(model.score(X), peer.score(X), atol=1e-6)
    assert model.n_parameters_ == 80


@pytest.mark.parametrize("divergence", ["kl", "bernoulli", "bose_einstein"])
def test_a_discrete_table_gives_the_fit_of_amis(divergence):
    items = np.indices((2,) * 4).reshape(4, -1).T
    counts = np.array([40, 14, 12, 6, 15, 7, 6, 11, 13, 5, 7, 12, 6, 13, 10, 33])
    model = fit(items, 2, divergence, sample_weight=counts, smoothing=0)
    features = eb.ClassFeatures(np.c_[np.ones(16), items], 2)
    direct = eb.amis(features, counts / 210, divergence, n_init=1, random_state=0)
    assert_allclose(model.objective_, direct.objective, atol=1e-9)
    assert_allclose(model.divergence_to_q0_, direct.divergence_to_q0, atol=1e-4)
    assert_allclose(model.density(items), direct.q.sum(axis=1), atol=1e-6)
    assert_allclose(model.predict_proba(items).max(1), direct.memberships.max(1), atol=1e-4)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-6, 0), (1e12, 0), (1, 1.7e9)])
def test_units_and_offsets_are_immaterial(scale, shift):
    model = fit(G * scale + shift)
    assert_allclose(model.log_likelihood_, -11.456119 - 6 * np.log(scale), atol=1e-5)
    assert_allclose(np.sort(model.summary()["0"] - shift) / scale, [0, 10], atol=1e-4)


@pytest.mark.parametrize("divergence", ["kl", "bernoulli"])
def test_weights_are_repeats_and_weightless_rows_and_constant_columns_do_nothing(divergence):
    counts = [1, 2, 3, 3, 2, 1]
    repeated = fit(np.repeat(G, counts, axis=0), 2, divergence)
    X = np.c_[np.r_[G, [[1e12]]], np.full(7, 2024)]
    weighted = fit(X, 2, divergence, sample_weight=np.r_[counts, 0] * 1e20)
    assert_allclose(weighted.score_samples(X[:6]), repeated.score_samples(G), atol=1e-6)


def test_many_binary_columns_need_no_joint_grid():
    i, j = np.indices((20, 500))
    model = fit(((i < 10) == (j < 250)) ^ ((i + j) % 5 == 0), n_init=1)
    assert adjusted_rand_score(np.arange(20) < 10, model.labels_) == 1
    assert_allclose(model.log_likelihood_ / 20, -500 * stats.bernoulli.entropy(0.2) - np.log(2))


def test_a_large_table_races_its_starts_on_a_subsample():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(15_000, 2)) + 4 * (rng.random((15_000, 1)) < 0.3)
    model = fit(X)
    assert_allclose(model.weights_, model.predict_proba(X).mean(axis=0), atol=1e-5)
    assert_allclose(model.weights_, [0.7, 0.3], atol=0.02)


def test_doubtful_fits_come_with_a_warning():
    with pytest.warns(UserWarning, match="variance floor"):
        assert np.isfinite(fit(np.r_[np.zeros(10), 10 + QUANTILES][:, None]).log_likelihood_)
    with pytest.warns(UserWarning, match="not identified"):
        fit(np.arange(20)[:, None] % 5)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[1], [1], [5]], {"n_components": 3}, "2 distinct rows"),
        (pd.DataFrame({"a": [1, np.nan, 3]}), {}, "row 1, column 'a' is NaN"),
        ([[1.0], [np.inf]], {}, "row 1, column 0 is inf"),
        (load_wine().data, {"divergence": "bernoulli"}, "too large for memory.*'kl'"),
        (pd.DataFrame({"id": [f"row {i}" for i in range(300)]}), {}, "'id' has 300 distinct"),
        (pd.DataFrame({"day": pd.date_range("2020", periods=4)}), {}, "'day' holds dates"),
        (G, {"bounds": {0: (0, 20)}}, "bounds of column 0"),
        (G, {"discrete": ["age"]}, "no column 'age'"),
        (G, {"features": "splines"}, "features must be one of"),
        (G, {"features": lambda y: y[:, 0]}, "features must return"),
        (np.eye(3), {"divergence": "itakura_saito", "smoothing": 0}, "infinite at zero"),
    ],
)
def test_bad_input_is_refused(X, options, message):
    with pytest.raises(ValueError, match=message):
        fit(X, **options)


def test_unseen_levels_and_reordered_columns_are_refused(survey):
    table = survey[0]
    model = fit(table)
    with pytest.raises(ValueError, match="Row 0, column 'town' is 'east'"):
        model.predict(table.assign(town="east"))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table.iloc[:, ::-1])
    declared = table.astype({"town": pd.CategoricalDtype(["north", "south", "east"])})
    assert np.isfinite(fit(declared).score(table.assign(town="east")))


@pytest.mark.parametrize("seed", range(3))
def test_many_unequal_classes_are_all_found(seed):
    rng, k = np.random.default_rng(seed), 16
    labels = np.repeat(np.arange(k), np.geomspace(400, 30, k).astype(int))
    X = rng.normal(rng.normal(0, 2, (k, 24))[labels])
    found = eb.LatentBregman(k, random_state=seed).fit(X).predict(X)
    assert adjusted_rand_score(labels, found) > 0.999
