"""The compiled co-clustering search, against objectives worked out from scratch."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import xlogy

import expfam_bregman as eb
from expfam_bregman.factor.cocluster import kernels


def loss(X, rows, columns, name, basis):
    R, C = (np.eye(labels.max() + 1)[labels] for labels in (rows, columns))
    by_row, by_column = R @ (R / R.sum(axis=0)).T, C @ (C / C.sum(axis=0)).T
    Z = by_row @ X @ by_column
    if basis == 5:
        means = X.mean(axis=1, keepdims=True), X.mean(axis=0)
        for own, shared in zip(means, (by_row @ means[0], means[1] @ by_column), strict=True):
            Z = Z * own / shared if name == "kl" else Z + own - shared
    return (xlogy(X, X / Z) - X + Z).sum() if name == "kl" else ((X - Z) ** 2).sum()


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", ["squared", "kl"])
@pytest.mark.parametrize("basis", [2, 5])
@pytest.mark.parametrize("seed", range(3))
def test_no_single_move_improves_a_default_fit(seed, basis, name, storage):
    rng = np.random.default_rng(seed)
    X = rng.gamma(1, size=(37, 19)) * (rng.random((37, 19)) < (1 if seed else 0.15)) + 1e-3 * seed
    X[np.arange(37), np.arange(37) % 19] += 1
    model = eb.BregmanCoclustering((5, 4), name, basis, random_state=seed).fit(storage(X))
    labels = [model.row_labels_, model.column_labels_]
    with np.errstate(all="ignore"):
        X = X + 1e-300  # A block of zeros has no ratio.
        assert loss(X, *labels, name, basis) == pytest.approx(model.objective_, rel=1e-9)
        for a, side in enumerate(labels):
            for i in np.flatnonzero(np.bincount(side)[side] > 1):
                for c in range(side.max() + 1):
                    moved = [*labels]
                    moved[a] = np.where(np.arange(len(side)) == i, c, side)
                    assert loss(X, *moved, name, basis) >= model.objective_ * (1 - 2e-5)


def test_empty_clusters_take_the_worst_rows_that_can_be_spared():
    labels, kinds = np.array([0, 0, 0, 0, 3, 3, 0]), np.array([0, 1, 1, 2, 3, 3, -1])
    sources = kernels.fill_empty(labels, np.array([1.0, 5, 5, 2, 9, 9, 99]), kinds, 5)
    assert labels.tolist() == [0, 1, 1, 2, 3, 3, 0]
    assert sources.tolist() == [0, 0, 0, 3, 4]


def test_an_objective_that_cancels_is_measured_entry_by_entry():
    rng = np.random.default_rng(0)
    X = np.kron(rng.uniform(1, 9, (3, 3)), np.ones((8, 5))) + rng.normal(0, 1e-4, (24, 15))
    model = eb.BregmanCoclustering(3, "squared", 2, random_state=0).fit(X)
    expected = loss(X, model.row_labels_, model.column_labels_, "squared", 2)
    assert model.objective_ == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("shape", [(500, 12), (25, 25)])
@pytest.mark.parametrize("seed", range(4))
def test_weights_move_rows_as_their_copies_do(seed, shape):
    rng = np.random.default_rng(seed)
    X, counts = rng.gamma(1, 3, shape), rng.integers(4, size=shape[0])
    model = eb.BregmanCoclustering((2, 3), max_iter=10**20, random_state=0)
    weighted = model.fit(X, sample_weight=counts).objective_
    assert weighted == pytest.approx(model.fit(X.repeat(counts, axis=0)).objective_, rel=1e-10)


def test_a_wide_matrix_without_entries_is_not_read_as_dense():
    model = eb.BregmanCoclustering(2, init="random", n_init=1, random_state=0)
    with pytest.warns(UserWarning, match="distinct"):
        assert model.fit(sparse.csr_array((3, 500_000))).objective_ == 0
