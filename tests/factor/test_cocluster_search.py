"""Default co-clustering must do as well as a start from the planted labels."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import expfam_bregman as eb
from expfam_bregman.convex.generators import BinaryEntropy, BoseEntropy, Burg
from expfam_bregman.factor.cocluster.model import BASES
from expfam_bregman.factor.cocluster.surrogate import surrogate
from expfam_bregman.factor.cocluster.table import Table

DRAWS = {
    "itakura_saito": lambda rng, means: rng.gamma(2, means),
    "bose_einstein": lambda rng, means: rng.poisson(rng.gamma(1, 3 * means)),
    "kl": lambda rng, means: rng.poisson(5 * means),
    "squared": lambda rng, means: rng.normal(np.log(means)),
}


def planted_labels(rng, shape, count, ratio):
    shares = np.geomspace(ratio, 1, count)
    return tuple(rng.choice(count, n, p=shares / shares.sum()) for n in shape)


def assert_reaches(labels, X, count, name, basis):
    found, planted = (
        eb.BregmanCoclustering(count, name, basis, init=init, random_state=0).fit(X).objective_
        for init in ("spectral", labels)
    )
    assert found <= planted * (1 + 1e-5)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("name", "basis", "gaps"),
    [
        ("itakura_saito", 2, 0),
        ("itakura_saito", 2, 0.5),
        ("bose_einstein", 2, 0),
        ("kl", 2, 0.7),
        ("kl", 5, 0.7),
        ("squared", 5, 0.75),
    ],
)
def test_blocks_of_very_different_means(name, basis, gaps, seed):
    rng = np.random.default_rng(seed)
    rows, columns = labels = planted_labels(rng, (240, 200), 8, 4)
    X = DRAWS[name](rng, rng.lognormal(0, 2, (8, 8))[rows][:, columns])
    assert_reaches(labels, np.where(rng.random(X.shape) < gaps, np.nan, X), 8, name, basis)


@pytest.mark.parametrize("seed", range(3))
def test_small_blocks_on_a_diagonal(seed):
    rng = np.random.default_rng(seed)
    rows, columns = labels = planted_labels(rng, (700, 500), 16, 15)
    assert_reaches(labels, rng.normal(2.5 * (rows[:, None] == columns)), 16, "squared", 2)


@pytest.mark.parametrize(
    ("generator", "low", "high", "integral"),
    [
        (Burg(), 1e-6, 1e6, np.log),
        (BoseEntropy(), 1e-3, 1e4, lambda x: 2 * np.arcsinh(np.sqrt(x))),
        (BinaryEntropy(), 1e-3, 1, lambda x: 2 * np.arcsin(np.sqrt(x))),
    ],
)
def test_the_surrogate_evens_the_noise(generator, low, high, integral):
    X = np.geomspace(low, high, 60).reshape(6, 10)
    table = Table(generator, X, None, None, np.ones(6), np.ones(10))
    found, expected = surrogate(table, BASES[2]).data, integral(X)
    assert np.ptp(found - expected) < 1e-3 * np.ptp(expected)


@pytest.mark.parametrize("name", ["bose_einstein", "kl", "squared"])
@pytest.mark.parametrize("are_ratings", [False, True])
def test_the_search_keeps_sparse_data_sparse(name, are_ratings):
    X = sparse.random_array((5000, 5000), density=4e-4, format="csr", rng=0)
    weights = X > 0 if are_ratings else None
    X.data[0] = np.nan
    model = eb.BregmanCoclustering(3, name, 2, n_init=1, tol=1e-2, random_state=0, n_jobs=1)
    model.fit(X, entry_weight=weights)
    tracemalloc.start()
    model.fit(X, entry_weight=weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
