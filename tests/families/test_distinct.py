import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.special import logsumexp

import expfam_bregman as eb
from expfam_bregman.families import distinct, negative_binomial


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_sums_over_the_table_equal_sums_over_the_cells(kind):
    rng = np.random.default_rng(0)
    X = rng.poisson([0, 0.5, 4, 1e6], (300, 4)).astype(float)
    X[rng.random(X.shape) < 0.1] = np.nan
    table, slopes, shares = (
        distinct.Distinct(kind(X)),
        rng.random((2, 3, 4)),
        rng.random((2, 3, 300)),
    )
    terms = np.cos(table.counts * table.spread(slopes))
    cells = np.nan_to_num(np.cos(X * slopes[..., None, :]))
    assert_allclose(table.row_sums(terms), cells.sum(axis=-1), atol=1e-13)
    expected = np.einsum("ski,skij->skj", shares, cells)
    assert_allclose(table.column_sums(table.tally(shares) * terms), expected, atol=1e-11)


@pytest.mark.parametrize("exposed", [False, True])
@pytest.mark.parametrize("scale", [1, 1e5])
def test_sparse_rows_in_batches_give_the_dense_fit_and_scipys_density(monkeypatch, exposed, scale):
    rng = np.random.default_rng(1)
    means, exposure = scale * np.array([[1, 9.0], [12, 2]]), rng.uniform(0.5, 2, 200) ** exposed
    X = rng.negative_binomial(3, 3 / (3 + means[np.arange(200) % 2] * exposure[:, None]))
    extras = {"exposure": exposure} if exposed else {}
    dense = eb.Mixture(2, "negative_binomial", init=means).fit(X, **extras)
    monkeypatch.setattr(negative_binomial, "_TERMS", 1)
    model = eb.Mixture(2, "negative_binomial", init=means).fit(sparse.csr_array(X), **extras)
    assert model.log_likelihood_ == pytest.approx(dense.log_likelihood_, abs=1e-6)
    mean, size = model.means_[:, None] * exposure[:, None], model.sizes_[:, None]
    scores = stats.nbinom.logpmf(X, size, size / (size + mean)).sum(axis=2).T
    expected = logsumexp(scores, b=model.weights_, axis=1)
    assert_allclose(model.score_samples(sparse.csr_array(X), **extras), expected, rtol=1e-8)
