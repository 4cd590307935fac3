import pickle
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse

import expfam_bregman as eb
from expfam_bregman.engine.blocks import Block, Source
from expfam_bregman.mixture import kmeans
from expfam_bregman.mixture.kmeans_table import Table
from expfam_bregman.mixture.lloyd import Passes, PrunedPasses
from expfam_bregman.mixture.voronoi import Cells


class Remote(Source):
    """Sends each function away, as a cluster would, so that none can keep state."""

    def map(self, function):
        return super().map(pickle.loads(pickle.dumps(function)))


def blobs(rng, n, d):
    return 3 * rng.normal(size=(12, d))[rng.integers(12, size=n)] + rng.normal(size=(n, d))


@pytest.mark.parametrize("d", [1, 3, 17])
@pytest.mark.parametrize(
    ("name", "link"),
    [
        ("squared", lambda x: x + 1e9 * (x[:, :1] > 3)),
        ("squared", np.round),
        ("kl", lambda x: np.maximum(x, 0) ** 3),
        ("bernoulli", lambda x: np.clip(x / 4, 0, 1)),
        ("itakura_saito", lambda x: np.exp(3 * x)),
    ],
)
def test_pruning_changes_no_label_whatever_the_centres_do(name, link, d):
    rng = np.random.default_rng(d)
    X, divergence = link(blobs(rng, 4500, d)), eb.divergence(name)
    table = Table.of(Source.of(Block(X), 2000), divergence.generator, np.zeros(d), False)
    pruned, plain = PrunedPasses(table, 9), Passes(table)
    cells = Cells(table.generator, (X[:9] + X[9:18]) / 2)
    for step in range(14):
        sums, expected = pruned.sums(cells), plain.sums(cells)
        np.testing.assert_array_equal(pruned.labels, table.source.stack(cells.labels))
        np.testing.assert_allclose(sums, expected, rtol=1e-9, atol=1e-9 * (name == "squared"))
        gaps = divergence(X[::9, None], cells.centers)
        chosen = gaps[np.arange(len(gaps)), pruned.labels[::9]]
        np.testing.assert_allclose(chosen, gaps.min(axis=1), rtol=1e-9)
        means = np.where(sums[:, -1:] > 0, expected[:, :-2] / np.maximum(sums[:, -1:], 1), X[:9])
        if step % 5 == 4:
            means[step % 9] = (means[step % 9] + X[step]) / 2
        cells = Cells(table.generator, means, units=cells.units)


def test_rows_a_hair_from_a_border():
    X = 0.5 + np.array([[-1e-7], [-1e-12], [0], [1e-12], [1e-7]])
    cells = Cells(eb.divergence("squared").generator, np.array([[0.0], [1.0], [1e6]]))
    assert cells.labels(Block(X)).tolist() == [0, 0, 0, 1, 1]


def scattered(open_table, X, **options):
    source, columns = open_table(X, **options)
    whole, cuts = Block.join(list(source.map(lambda block: block))), [0, 0, 7, 9000, 9000, len(X)]
    return Remote([whole[a:b] for a, b in pairwise(cuts)], len(X)), columns


@pytest.mark.parametrize("given", [False, True])
def test_any_source_gives_the_same_fit(monkeypatch, given):
    rng = np.random.default_rng(0)
    X, w = np.maximum(blobs(rng, 18_000, 2), 0), rng.integers(0, 3, 18_000)
    init = np.array([[1.0, 1], [4, 4], [900, 900]]) if given else "k-means++"
    fits = [eb.BregmanKMeans(3, "kl", init=init, random_state=0).fit(X, sample_weight=w)]
    monkeypatch.setattr(kmeans, "open_table", partial(scattered, kmeans.open_table))
    fits.append(eb.BregmanKMeans(3, "kl", init=init, random_state=0).fit(X, sample_weight=w))
    np.testing.assert_allclose(*(fit.cluster_centers_ for fit in fits), rtol=1e-10)
    np.testing.assert_array_equal(*(fit.labels_ for fit in fits))


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize(("d", "k"), [(4, 3), (5, 16), (16, 17), (37, 40)])
@pytest.mark.parametrize("name", ["squared", "kl", "bernoulli"])
def test_labels_at_every_width_with_ties_and_walls(name, d, k, form):
    rng, divergence = np.random.default_rng(k), eb.divergence(name)
    X = rng.choice([0, 0, 0, 0.5, 1], (333, d))
    centers = np.where(rng.random((k, d)) < 2 / d, rng.integers(2, size=(k, d)), rng.random((k, d)))
    centers[-1] = centers[0]
    cells, gaps = Cells(divergence.generator, centers), divergence(X[:, None], centers)
    labels, finite = cells.labels(Block(form(X))), gaps.min(axis=1) < np.inf
    np.testing.assert_array_equal(labels[finite], gaps.argmin(axis=1)[finite])
    np.testing.assert_allclose(cells.gaps(Block(form(X)), labels), gaps[np.arange(333), labels])
    oversteps = np.where(np.isin(centers, [0, 1][: 1 + (name == "bernoulli")]), 1, 0)
    beyond = (oversteps * np.abs(X[:, None] - centers)).sum(axis=2)[~finite]
    np.testing.assert_array_equal(beyond[np.arange(len(beyond)), labels[~finite]], beyond.min(1))


def test_pruning_with_many_centres_changes_no_label():
    X = np.random.default_rng(0).gamma(2, size=(6000, 6))
    table = Table.of(Source.of(Block(X), 2000), eb.divergence("kl").generator, np.zeros(6), False)
    pruned, cells = PrunedPasses(table, 150), Cells(table.generator, X[:150])
    for _ in range(25):
        sums = pruned.sums(cells)
        np.testing.assert_array_equal(pruned.labels, cells.labels(Block(X)))
        cells = Cells(table.generator, sums[:, :-2] / sums[:, -1:], units=cells.units)
