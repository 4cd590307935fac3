import numpy as np
import pytest
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial.distance import cdist

import expfam_bregman as eb
from expfam_bregman.convex.generators import Square
from expfam_bregman.engine.blocks import Block, Source
from expfam_bregman.engine.nearest import euclid
from expfam_bregman.mixture.kmeans_sample import RotatedSample, Sample, TiledSample, sample_of
from expfam_bregman.mixture.kmeans_table import Table
from expfam_bregman.mixture.relocation import exchange


def table_of(block):
    origin, is_sparse = np.zeros(block.X.shape[1]), sparse.issparse(block.X)
    return Table.of(Source.of(block, len(block)), Square(0.5), origin, is_sparse)


def objective(X, w, labels):
    groups = [labels == j for j in np.unique(labels)]
    means = [np.average(X[g], axis=0, weights=w[g]) for g in groups]
    return sum(w[g] @ ((X[g] - m) ** 2).sum(axis=1) for g, m in zip(groups, means, strict=True)) / 2


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("n", "d", "k"), [(1, 1, 1), (7, 3, 16), (34, 17, 17), (5, 48, 35)])
def test_distances_are_scipys(n, d, k, dtype):
    rng = np.random.default_rng(n)
    X, centers = (1e4 + rng.normal(size=(n, d))).astype(dtype), 1e4 + rng.normal(size=(k, d))
    expected, labels = cdist(X, centers, "sqeuclidean"), rng.integers(k, size=n, dtype="i4")
    found = euclid.distances(X, euclid.tiled(centers), k, 3)
    np.testing.assert_allclose(found, 3 * expected, rtol=1e-13)
    own = euclid.assigned(X, centers, labels)
    np.testing.assert_allclose(own, expected[np.arange(n), labels], rtol=1e-13)


@pytest.mark.parametrize("tol", [0, 1e-2])
@pytest.mark.parametrize(("n", "d", "k"), [(33, 1, 2), (500, 5, 7), (320, 20, 18)])
def test_the_compiled_descent_is_lloyds(n, d, k, tol):
    rng = np.random.default_rng(n)
    block = Block(rng.gamma(2, size=(n, d)), rng.random(n))
    whole = table_of(block)
    compiled = TiledSample(block, whole, 1, 0.5).descend(block.X[:k], tol)
    assert compiled.objective == pytest.approx(objective(block.X, block.w, compiled.labels))
    general = Sample(block, whole, 1).descend(block.X[:k], tol)
    assert compiled.objective == pytest.approx(general.objective, rel=tol + 1e-9)
    if not tol:
        np.testing.assert_array_equal(compiled.labels, general.labels)
        np.testing.assert_allclose(compiled.means, general.means)
        np.testing.assert_allclose(compiled.weights, general.weights)


def test_the_compiled_descent_fills_empty_groups():
    block = Block(np.array([[0.0], [1], [10], [11], [30]]))
    groups = TiledSample(block, table_of(block), 1, 1).descend(np.array([[0.0], [99], [999]]))
    assert sorted(groups.means[:, 0]) == [0.5, 10.5, 30]


def test_no_single_move_pays_after_the_exchanges():
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(40, 12)), 0.5 + rng.random(40)
    sample = TiledSample(Block(X, w), table_of(Block(X, w)), 1, 0.5)
    groups = exchange(sample, start := sample.descend(X[:4]), 100)
    assert start.objective > groups.objective == pytest.approx(objective(X, w, groups.labels))
    for i, j in np.ndindex(40, 4):
        moved = np.where(np.arange(40) == i, j, groups.labels)
        assert objective(X, w, moved) >= groups.objective * (1 - 1e-12)


def test_merges_are_wards():
    X = np.random.default_rng(0).normal(size=(15, 3))
    labels = fcluster(ward(X), 6, "maxclust")
    expected = [X[labels == j].mean(axis=0) for j in range(1, 7)]
    euclid.merge(X, np.ones(15), 9)
    np.testing.assert_allclose(np.sort(X[:6], axis=0), np.sort(expected, axis=0))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_wide_rows_are_searched_in_their_span(form):
    rng = np.random.default_rng(0)
    X, w = rng.poisson(0.1, (30, 400)).astype(float), rng.random(30)
    X[1], X[2] = X[0], 0
    sample = sample_of(block := Block(form(X), w), table_of(block), 3)
    assert isinstance(sample, RotatedSample)
    groups = sample.descend(sample.rows(np.arange(3, 6)))
    assert groups.objective == pytest.approx(objective(X, w, groups.labels))
    means = [np.average(X, axis=0, weights=w * (groups.labels == j)) for j in range(3)]
    np.testing.assert_allclose(sample.centers(groups), means, atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_wide_groups_that_lie_billions_of_widths_apart(form):
    truth, X = np.arange(40) % 4, np.zeros((40, 300))
    X[:, 0], X[:, 1] = 1e11 * (truth // 2), 20 * (truth % 2)
    X[np.arange(40), 2 + np.arange(40)] = 1
    model = eb.BregmanKMeans(4, random_state=0).fit(form(X))
    assert model.inertia_ == pytest.approx(36)
