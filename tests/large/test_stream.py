import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import expfam_bregman as eb

N = 12_000
rng = np.random.default_rng(0)
MEANS = np.array([[2.0, 9.0], [14.0, 1.5]])[(rng.random(N) < 0.35).astype(int)]
REALS, COUNTS = rng.normal(MEANS, 2.5), rng.poisson(MEANS)
GAPS = np.where((rng.random(MEANS.shape) < 0.1) & (np.arange(N) > N / 2)[:, None], np.nan, 0)
CASES = {
    "full": ("gaussian", REALS),
    "full with late gaps": ("gaussian", REALS + GAPS),
    "far apart": ("gaussian", REALS + 1e7 * MEANS),
    "tied": (eb.Gaussian("tied"), REALS),
    "diag with late gaps": (eb.Gaussian("diag"), REALS + GAPS),
    "spherical": (eb.Gaussian("spherical"), REALS),
    "poisson": ("poisson", sparse.csr_array(COUNTS)),
    "poisson with late gaps": ("poisson", COUNTS + GAPS),
    "negative binomial": ("negative_binomial", rng.poisson(rng.gamma(4, MEANS / 4))),
    "binomial": (eb.Binomial(20), rng.binomial(20, MEANS / 20)),
    "multinomial": ("multinomial", COUNTS),
    "gamma": ("gamma", rng.gamma(4, MEANS / 4) + GAPS),
    "inverse gaussian": ("inverse_gaussian", rng.wald(MEANS, 20)),
}


def stream(model, X, size, first=60, **options):
    model.partial_fit(X[:first])
    for start in range(first, X.shape[0], size):
        model.partial_fit(X[start : start + size], **options)
    return model


@pytest.mark.parametrize(("family", "X"), CASES.values(), ids=CASES)
def test_a_stream_comes_close_to_the_full_fit(family, X):
    full, first = (eb.Mixture(2, family, random_state=0).fit(x) for x in (X, X[:60]))
    model = stream(eb.Mixture(2, family, random_state=0), X, 200)
    assert full.score(X) - model.score(X) < min(2e-3, (full.score(X) - first.score(X)) / 5)


def test_without_decay_one_component_has_the_exact_moments():
    model = stream(eb.Mixture(1), REALS[:400] + 1e6, 1, first=350, decay=1)
    assert_allclose(model.means_[0], REALS[:400].mean(axis=0) + 1e6, rtol=1e-13)
    assert_allclose(model.covariances_[0], np.cov(REALS[:400].T, bias=True), rtol=1e-8)


def test_weights_exposure_and_new_categories():
    family = eb.Product([("categorical", "town"), ("categorical", "sex"), ("poisson", "n")])
    first = pd.DataFrame({"town": ["b", "c"], "sex": ["f", "m"], "n": [2, 4], "t": [1.0, 2.0]})
    second = pd.DataFrame({"town": ["a"], "sex": ["f"], "n": [9], "t": [1.5]})
    model = eb.Mixture(1, family).partial_fit(first, exposure="t")
    model.partial_fit(second, sample_weight=[2], decay=1)
    assert model.mean_names_ == ["town=b", "town=c", "town=a", "sex=f", "sex=m", "n"]
    assert_allclose(model.means_[0], [0.25, 0.25, 0.5, 0.75, 0.25, 24 / 6])
    with pytest.raises(ValueError, match="every batch"):
        model.partial_fit(second.drop(columns="t"))


@pytest.mark.parametrize("kind", [eb.Mixture, eb.BregmanKMeans])
def test_a_saved_model_goes_on_learning(tmp_path, kind):
    eb.save(model := stream(kind(2, random_state=0), REALS[:300], 120), tmp_path / "model.json")
    loaded = eb.load(tmp_path / "model.json")
    assert loaded.partial_fit(REALS).score(REALS) == model.partial_fit(REALS).score(REALS)


def test_a_bad_batch_changes_nothing():
    for model in eb.Mixture(2, "poisson"), eb.BregmanKMeans(2, "poisson"):
        before = model.partial_fit(COUNTS[:100]).score(COUNTS)
        with pytest.raises(ValueError, match="row 1, column 0 is -1"):
            model.partial_fit([[1, 1], [-1, 1]])
        assert model.score(COUNTS) == before


@pytest.mark.parametrize("divergence", ["squared", "kl", "multinomial"])
def test_mini_batches_come_close_to_the_full_clustering(divergence):
    full = eb.BregmanKMeans(2, divergence, random_state=0).fit(COUNTS)
    model = stream(eb.BregmanKMeans(2, divergence, random_state=0), COUNTS, 400)
    assert -model.score(COUNTS) < 1.001 * full.inertia_
    totals = (m.cluster_weights_ @ m.cluster_centers_ for m in (model, full))
    assert_allclose(*totals, rtol=1e-12)


def test_a_centre_without_rows_takes_one_from_a_later_batch():
    with pytest.warns(UserWarning, match="only 1 distinct row"):
        model = eb.BregmanKMeans(2).partial_fit(np.ones((50, 1)))
    model.partial_fit([[1.0], [9.0]])
    assert model.labels_.tolist() in ([0, 1], [1, 0])
