import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine, make_blobs
from sklearn.metrics import adjusted_rand_score

import expfam_bregman as eb

WINE, CULTIVAR = load_wine(return_X_y=True)


@pytest.mark.parametrize("seed", range(3))
def test_blobs_and_wine(seed):
    blobs, blob = make_blobs(300, 3, centers=3 + seed, random_state=seed)
    for X, truth, least in [(blobs, blob, 0.9), (WINE, CULTIVAR, 0.8)]:
        model = eb.BoostedClustering(truth.max() + 1, random_state=seed).fit(X)
        assert adjusted_rand_score(truth, model.labels_) >= least
        assert np.diff(model.history_).max() <= 1e-12


def test_the_stumps_are_the_model(tmp_path):
    eb.save(eb.BoostedClustering(3, n_init=1, random_state=0).fit(WINE), tmp_path / "model.json")
    model = eb.load(tmp_path / "model.json")
    column, threshold, weight = np.moveaxis(model.stumps_, 2, 0)
    votes = ((WINE[:, column.astype(int)] <= threshold) * weight).sum(axis=2)
    odds = np.log(model.predict_proba(WINE)) - votes
    assert_allclose(np.ptp(odds - odds[:, :1], axis=0), 0, atol=1e-9)


def test_the_probabilities_of_all_bins_sum_to_one():
    X = np.random.default_rng(0).integers(3, size=(200, 3))
    model = eb.BoostedClustering(random_state=0).fit(np.c_[X, np.ones(200)])
    cells = np.indices((3, 3, 3, 1)).reshape(4, -1).T
    assert_allclose(np.exp(model.score_samples(cells)).sum(), 1)


def test_units_and_outliers_do_no_harm():
    X = WINE * np.logspace(-9, 9, 13)
    X[0] *= 1e6
    labels = eb.BoostedClustering(3, random_state=0).fit_predict(X)
    assert adjusted_rand_score(CULTIVAR, labels) >= 0.8


def test_a_large_table_races_its_starts_on_a_subsample():
    X, truth = make_blobs(8000, 4, random_state=0)
    model = eb.BoostedClustering(3, n_init=2, random_state=0).fit(X)
    assert adjusted_rand_score(truth, model.labels_) > 0.95
    assert_array_equal(model.predict(X), model.labels_)


def test_missing_values_are_refused():
    with pytest.raises(ValueError, match="row 1, column 0 is NaN"):
        eb.BoostedClustering().fit([[0, 1], [np.nan, 2]])
