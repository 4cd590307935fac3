"""The compiled kernels of the latent estimators, each beside plain NumPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.special import logsumexp, rel_entr, softmax

import expfam_bregman as eb
from expfam_bregman.engine.design import TiledDesign
from expfam_bregman.engine.fused import winners
from expfam_bregman.latent.columns import bins
from expfam_bregman.latent.factorised import (
    FactorisedModel,
    GaussianFactor,
    GridFactor,
    LevelsFactor,
)
from expfam_bregman.latent.starts import collapse
from expfam_bregman.latent.stumps import Booster


@pytest.mark.parametrize("shape", [(7, 3), (5000, 6), (900, 20), (60_000, 5)])
@pytest.mark.parametrize(
    "layout", [np.array, np.asfortranarray, sparse.csr_array, sparse.csc_array]
)
def test_sums_over_cells(shape, layout):
    rng = np.random.default_rng(0)
    F, mass = rng.normal(size=shape) * (rng.random(shape) < 0.5), rng.random(shape[0])
    design = TiledDesign(layout(F))
    assert_allclose(design.sizes(mass), mass @ np.abs(F))
    assert_allclose(design.sizes(mass, 2), mass @ F**2)
    assert_allclose(design.gram(mass), F.T * mass @ F, atol=1e-10)


def test_labels_take_the_first_of_a_tie():
    table = np.random.default_rng(0).integers(3, size=(4, 100)).astype(float)
    assert_array_equal(winners(table), table.argmax(axis=0))


@pytest.mark.parametrize("n_cuts", [0, 11, 150])
def test_bins(n_cuts):
    cuts, values = np.arange(n_cuts, dtype=float), np.arange(-2, 160, 0.5)
    assert_array_equal(bins(cuts, values), np.searchsorted(cuts, values))


@pytest.mark.parametrize("levels", [3, 300, 10**9])
def test_collapse_finds_the_distinct_rows(levels):
    rows = np.random.default_rng(0).integers(levels, size=(400, 9)).astype(float)
    for table in (rows, np.r_[rows, rows[::3]]):
        expected, counts = np.unique(table, axis=0, return_counts=True)
        distinct, shares = collapse(table, np.ones(len(table)))
        assert_array_equal(distinct, expected)
        assert_allclose(shares, counts / len(table))


def test_closed_forms_agree_with_quadrature():
    y, rng = np.linspace(-15, 15, 601), np.random.default_rng(0)
    grids = [
        GridFactor(np.c_[y, y**2], stats.norm.pdf(y)),
        GridFactor(np.eye(4)[:, 1:], np.ones(4)),
    ]
    closed = FactorisedModel([GaussianFactor(), LevelsFactor(3)], 2)
    multipliers = rng.uniform(-0.5, 0.2, 12)
    total, moments = FactorisedModel(grids, 2).summary(multipliers)
    assert_allclose(closed.summary(multipliers)[0], total)
    assert_allclose(closed.summary(multipliers)[1], moments)
    assert_allclose(closed.match(moments, np.zeros(12), "newton", 0.0, 1)[0], multipliers)
    assert closed.summary(np.ones(12))[0] == np.inf  # The variance would be negative.


def test_a_round_of_boosting():
    rng = np.random.default_rng(0)
    binned = rng.integers([[5], [5], [3]], size=(3, 200), dtype=np.uint32)
    shares, members = rng.dirichlet(np.ones(200)), binned[..., None] == np.arange(5)
    marginals = shares @ members
    booster = Booster(binned, shares, marginals, 0.01)
    before = booster.start(rng.dirichlet([1, 1], 200))
    after = booster.step(before)

    weights, tables = before.counts[:, 0].sum(axis=1), before.tables.copy()
    for k, table in enumerate(tables):
        wanted, present = (a.cumsum(axis=1) for a in (before.counts[k] / weights[k], table))
        gain = rel_entr(wanted, present) + rel_entr(1 - wanted, 1 - present)
        j, cut = np.unravel_index(np.where(wanted < 1 - 1e-9, gain, -1).argmax(), gain.shape)
        lower, upper = (
            wanted[j, cut] / present[j, cut],
            (1 - wanted[j, cut]) / (1 - present[j, cut]),
        )
        table[j] *= np.where(np.arange(5) <= cut, lower, upper)
        assert_allclose(after.stumps[-1][k], [[j, cut, np.log(lower / upper)]])
    logs, log_weights = np.log(tables + (tables == 0)), np.log(weights / weights.sum())
    joint = np.einsum("jib,kjb->ki", members, logs) + log_weights[:, None]
    counts = np.einsum("jib,ki->kjb", members, softmax(joint, axis=0) * shares)
    prior = log_weights.sum() + (marginals * logs).sum()
    assert_allclose(after.tables, tables)
    assert_allclose(after.counts, counts + 0.01 * marginals)
    assert_allclose(after.objective, -shares @ logsumexp(joint, axis=0) - 0.01 * prior)


@pytest.fixture(scope="module")
def long_table():
    rng, n = np.random.default_rng(0), 150_000
    side = rng.integers(2, size=n)
    return pd.DataFrame(
        {
            "size": rng.normal(4 * side),
            "rooms": rng.binomial(3, 0.2 + 0.5 * side) + 1,
            "town": np.where(rng.random(n) < 0.2 + 0.6 * side, "north", "south"),
        }
    )


def test_many_blocks_give_the_plain_densities(long_table):
    model = eb.LatentBregman(2, smoothing=0, tol=1e-10, random_state=0).fit(long_table)
    shares, size = model.predict_proba(long_table), long_table["size"].to_numpy()
    shares, joint = shares / shares.sum(axis=0), np.log(shares.mean(axis=0))
    means = size @ shares
    joint = joint + stats.norm.logpdf(size[:, None], means, (size**2 @ shares - means**2) ** 0.5)
    for name in ("rooms", "town"):
        joint += np.log(pd.DataFrame(shares).groupby(long_table[name]).transform("sum").to_numpy())
    assert_allclose(model.score_samples(long_table), logsumexp(joint, axis=1), atol=1e-6)
    assert_array_equal(model.predict(long_table), joint.argmax(axis=1))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("size", np.nan, "row 140000, column 'size' is NaN"),
        ("size", np.inf, "row 140000, column 'size' is inf"),
        ("rooms", 7, "Row 140000, column 'rooms' is '7'"),
        ("town", None, "row 140000, column 'town' is NaN"),
        ("town", "east", "Row 140000, column 'town' is 'east'"),
    ],
)
def test_a_bad_cell_in_a_late_block_is_named(long_table, column, value, message):
    model, table = eb.LatentBregman(2, random_state=0).fit(long_table[:500]), long_table.copy()
    table.loc[140_000, column] = value
    with pytest.raises(ValueError, match=message):
        model.predict(table)
