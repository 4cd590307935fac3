import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import expfam_bregman as eb

G = np.array([[-1.0], [0], [1], [9], [10], [11]])
C = np.array([[5.0, 4, 0, 1], [6, 5, 1, 0], [0, 1, 7, 5], [1, 0, 6, 6]])


def fit(X, divergence="squared", k=2, sample_weight=None, **options):
    model = eb.BregmanKMeans(k, divergence, random_state=0, **options)
    return model.fit(X, sample_weight=sample_weight)


def assert_halves(labels):
    half = len(labels) // 2
    np.testing.assert_array_equal(labels, np.repeat([labels[0], 1 - labels[0]], half))


@pytest.mark.parametrize(
    ("scale", "shift", "dtype"),
    [(s, 0, "f8") for s in (1e-140, 1e-6, 1e12, 1e140)]
    + [(1, 1.7e9, "f8"), (1, 1e4, "f4"), (2.0**100, 0, "f4"), (1, 0, "i8")],
)
def test_units_shifts_and_types(scale, shift, dtype):
    X = np.asfortranarray(np.hstack([G * scale + shift, np.full((6, 1), 2024)]), dtype=dtype)
    X.flags.writeable = False
    model = fit(X)
    np.testing.assert_allclose((model.cluster_centers_[:, 0] - shift) / scale, [0, 10], atol=1e-9)
    np.testing.assert_allclose(model.transform(X)[0] / scale**2, [1, 121])
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert model.inertia_ / scale**2 == pytest.approx(4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_groups_that_lie_billions_of_widths_apart(form):
    model = fit(form(np.vstack([G, G + 1e12])), k=4)
    np.testing.assert_allclose(model.cluster_centers_[:, 0] % 1e12, [0, 10, 0, 10], atol=1e-3)
    assert model.inertia_ == pytest.approx(8)


def test_huge_counts():
    model = fit(1e15 + 1e8 * G, "kl")
    assert_halves(model.labels_)
    assert model.inertia_ == pytest.approx(4e16 / 2e15, rel=1e-5)


@pytest.mark.parametrize("divergence", ["squared", "kl", "itakura_saito"])
@pytest.mark.parametrize("repeats", [3, 20_000])
def test_too_few_distinct_rows(divergence, repeats):
    with pytest.warns(ConvergenceWarning, match="2 distinct rows"):
        model = fit(np.repeat([[0.1], [0.7]], repeats, axis=0), divergence, k=3)
    assert sorted(model.cluster_weights_) == [0, repeats, repeats]
    assert model.inertia_ == pytest.approx(0, abs=1e-15)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_as_many_clusters_as_rows(init):
    assert fit([[3]], "kl", k=1, init=init).cluster_centers_.tolist() == [[3]]
    assert sorted(fit(G, k=6, init=init).cluster_centers_) == sorted(G)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("divergence", "X"), [("kl", C), ("bernoulli", 1.0 * (C > 2))])
def test_a_word_that_the_fit_never_saw(divergence, X, form):
    X = np.pad(X, ((0, 0), (0, 1)))
    model = fit(form(X), divergence)
    X[:, -1] = 1
    assert_halves(model.labels_)
    np.testing.assert_array_equal(model.predict(form(X)), model.labels_)
    assert model.score(form(X)) == -np.inf


def test_an_empty_row_and_column():
    model = fit(np.pad(C, ((0, 1), (0, 1))), "kl", k=3)
    assert model.labels_.tolist() in ([0, 0, 1, 1, 2], [1, 1, 0, 0, 2])
    assert model.inertia_ == pytest.approx(fit(C, "kl").inertia_)


def test_a_mean_that_rounds_to_the_boundary():
    X = np.r_[np.ones(9), 1 - 2.0**-53, 0.1, 0.2][:, None]
    model = fit(X, "bernoulli")
    assert model.cluster_weights_.tolist() == [10, 2]
    assert model.inertia_ == pytest.approx(fit(X[10:], "bernoulli", k=1).inertia_)


def test_wide_binary_data():
    i, j = np.indices((20, 5000))
    model = fit(((i < 10) == (j < 2500)) ^ ((i + j) % 5 == 0), "bernoulli")
    assert_halves(model.labels_)
    np.testing.assert_allclose(np.abs(model.cluster_centers_ - 0.5), 0.3)


@pytest.mark.parametrize("outlier", [999, 1e12])
def test_a_row_without_weight_affects_nothing(outlier):
    model = fit(np.vstack([[outlier], G]), sample_weight=[0, 1, 1, 1, 1, 1, 1])
    np.testing.assert_allclose(model.cluster_centers_, [[0], [10]], atol=1e-12)
    assert (model.labels_[0], model.inertia_) == (1, pytest.approx(4))


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_weights_are_repeats(scale):
    model = fit(G, sample_weight=scale * np.array([1, 2, 3, 3, 2, 1]))
    np.testing.assert_allclose(np.sort(model.cluster_centers_[:, 0]), [1 / 3, 29 / 3])
    assert model.inertia_ / scale == pytest.approx(12 * 5 / 9)


def test_frames_go_by_name():
    frame = pd.DataFrame({"a": G[:, 0], "w": [1, 2, 3, 3, 2, 1], "b": -2 * G[:, 0]})
    init = pd.DataFrame({"b": [0, -20], "a": [0, 10]})
    model = fit(frame, sample_weight="w", init=init).set_output(transform="pandas")
    np.testing.assert_allclose(model.cluster_centers_, np.outer([1 / 3, 29 / 3], [1, -2]))
    np.testing.assert_array_equal(model.predict(frame[["b", "a"]]), model.labels_)
    assert model.transform(frame).columns.tolist() == ["bregmankmeans0", "bregmankmeans1"]
    assert model.score(frame) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.r_[G, [[np.nan]]], {}, "missing values: row 6, column 0"),
        (C - 1, {"divergence": "kl"}, "row 0, column 2 is -1"),
        (sparse.csr_array(C), {"divergence": "itakura_saito"}, "row 0, column 2 is 0. Add a"),
        (1 + (C > 2), {"divergence": "bernoulli"}, "row 0, column 0 is 2"),
        (G * 1e200, {}, "overflows"),
        (C, {"divergence": "logdet"}, "compares matrices"),
        (C, {"k": 5}, "n_samples=4"),
        (C, {"init": C}, r"shape \(2, 4\)"),
        (C, {"init": -C[:2], "divergence": "kl"}, "init, under"),
        (C, {"init": "best"}, "init must be"),
        (C, {"n_init": 0}, "n_init must be"),
        (C, {"tol": -1}, "tol must be"),
    ],
)
def test_refusals(X, options, message):
    with pytest.raises(ValueError, match=message):
        fit(X, **options)


@pytest.mark.parametrize("method", ["predict", "transform", "score"])
def test_new_rows_are_checked(method):
    with pytest.raises(ValueError, match="row 0, column 2 is -1"):
        getattr(fit(C, "kl"), method)(C - 1)


@pytest.mark.parametrize("divergence", ["squared", "kl"])
def test_sparse_rows_stay_sparse(divergence):
    X = sparse.random_array((20_000, 20_000), density=1e-4, rng=np.random.default_rng(0))
    fit(sparse.csr_array(C), divergence)
    tracemalloc.start()
    model = fit(X, divergence, k=5, n_init=1, refine=divergence == "squared")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert model.cluster_weights_.all()


def test_a_model_survives_saving(tmp_path):
    model = fit(C, "kl")
    eb.save(model, tmp_path / "model.json")
    for copy in (eb.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.transform(C), model.transform(C))
