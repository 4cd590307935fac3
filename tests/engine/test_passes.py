"""The compiled passes against their plain NumPy definitions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import logsumexp, softmax

from expfam_bregman.engine.blocks import Block, Source
from expfam_bregman.engine.fused import Features, share_out
from expfam_bregman.engine.survey import Survey
from expfam_bregman.engine.tally import frequency_table, tally


@pytest.mark.parametrize("n", [1, 255, 257, 700])
def test_fused_pass(n):
    rng = np.random.default_rng(n)
    X, Y, w = rng.normal(size=(n, 3)), rng.normal(size=(n, 2)), rng.random(n)
    first = Features.of(X, origin=np.array([1.0, 2, 3]), pairs=np.array([[0, 2], [1, 1]]))
    features = Features.join([first, Features.of(Y, pairs=np.array([[0, 1]]))])
    Z, one = X - [1, 2, 3], np.ones(n)
    T = np.c_[one, Z, Z[:, 0] * Z[:, 2], Z[:, 1] ** 2, one, Y, Y.prod(axis=1)]
    coefficients = rng.normal(size=(2, 5, 10))
    scores = coefficients @ T.T
    shares = softmax(scores, axis=1) * w
    sums, objective = features.expect(coefficients, w)
    assert_allclose(features.scores(coefficients), scores, atol=1e-12)
    assert_allclose([sums, features.sums(shares)], [shares @ T] * 2, atol=1e-11)
    assert_allclose(objective, logsumexp(scores, axis=1) @ w, rtol=1e-13)


@pytest.mark.parametrize(("n", "d"), [(0, 300), (1, 256), (7, 1025), (10, 1536)])
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_scores_of_long_rows(n, d, share):
    rng, n_squares = np.random.default_rng(d), int(share * d)
    X, origin = rng.normal(size=(n, d)), rng.normal(size=d)
    T = np.c_[np.ones(n), X - origin, (X - origin)[:, :n_squares] ** 2]
    coefficients = rng.normal(size=(1, 3, T.shape[1]))
    scores = Features.of(X, origin=origin, pairs=n_squares).scores(coefficients)
    assert_allclose(scores, coefficients @ T.T, atol=1e-11)


@pytest.mark.parametrize("odd", [-np.inf, -3.5, -0.0, 1e-310, 7e300, np.inf, np.nan, -np.nan])
def test_an_outline_finds_one_odd_cell(odd):
    X = np.ones((9, 11))
    X[4, 6] = odd
    outline = Survey.outline(Block(X))
    assert (outline.low.min(), outline.high.max()) == (np.nanmin(X), np.nanmax(X))
    assert outline.has_gaps == np.isnan(odd)
    assert outline.fractional.any() == (odd > np.floor(odd))


@pytest.mark.parametrize(("n", "d", "k"), [(0, 3, 2), (33, 12, 1), (450, 37, 7), (70, 2100, 6)])
def test_fused_pass_on_wide_rows(n, d, k):
    rng = np.random.default_rng(d)
    X, origin, w = rng.normal(size=(n, d + 1))[:, 1:], rng.normal(size=d), rng.random(n)
    features = Features.join([Features.of(X[:, :2]), Features.of(X[:, 2:], origin=origin[2:])])
    T = np.c_[np.ones(n), X[:, :2], np.ones(n), X[:, 2:] - origin[2:]]
    coefficients = rng.normal(size=(3, k, d + 2)) / d
    shares = softmax(coefficients @ T.T, axis=1) * w if n else np.zeros((3, k, 0))
    assert_allclose(features.scores(coefficients), coefficients @ T.T, atol=1e-12)
    assert_allclose(features.sums(shares), shares @ T, atol=1e-11)
    assert_allclose(features.expect(coefficients, w)[0], shares @ T, atol=1e-11)


def test_softmax_over_the_whole_range():
    scores = np.zeros((1, 3, 4000))
    scores[0, 1], scores[0, 2] = -np.geomspace(1e-12, 599, 4000), -np.inf
    expected, totals = softmax(scores, axis=1), logsumexp(scores, axis=1)
    assert_allclose(share_out(scores, np.ones(4000)), totals, atol=1e-15)
    assert_allclose(scores, expected, rtol=2e-15)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_surveys_of_uneven_blocks_add(kind):
    rng = np.random.default_rng(0)
    X, w = rng.poisson(0.7, (1500, 3)) * [1, 0.5, -1], rng.random(1500)
    X[rng.random(X.shape) < 0.1] = np.nan
    block = Block(kind(X), w, {"exposure": w**2})
    survey = Survey.of(block[:0]) + Survey.of(block[:3]) + Survey.of(block[3:])
    masked = np.ma.masked_invalid(X)
    mean = np.ma.average(masked, axis=0, weights=w)
    assert_allclose(survey.mean, mean)
    assert_allclose(survey.variance, np.ma.average((masked - mean) ** 2, axis=0, weights=w))
    assert_array_equal([survey.low, survey.high], [np.nanmin(X, 0), np.nanmax(X, 0)])
    assert_array_equal(survey.missing, np.isnan(X).sum(axis=0))
    assert_array_equal(survey.fractional > 0, [False, True, False])
    assert_allclose(survey.extras["exposure"], np.average(w**2, weights=w))


def test_frequency_table_equals_a_group_by():
    rng = np.random.default_rng(0)
    X, w, e = rng.poisson(1, (9000, 2)) * 1.0, rng.random(9000), rng.integers(1, 3, 9000) * 1.0
    X[::7, 0] = np.nan
    block = Block(X, w, {"exposure": e})
    table = frequency_table(Source.of(block, 1000), block[:2000])
    expected = pd.Series(w).groupby([*X.T, e], dropna=False, sort=False).sum()
    assert_allclose(table.weights, expected)
    assert_array_equal(np.c_[table.X, table.extras["exposure"]], expected.index.to_frame())


def test_distinct_rows_are_left_alone():
    block = Block(np.random.default_rng(0).random((5000, 2)))
    assert tally(block) is block
    assert frequency_table(Source.of(block, 1000), block[:2000]) is None


def test_sample_follows_the_weights_and_not_the_parts():
    w = np.zeros(10_000)
    w[100:200], w[9000:9100] = 1, 3
    block = Block(np.arange(10_000.0)[:, None], w)
    a, b = (Source.of(block, rows).sample(40, np.random.default_rng(0)) for rows in (150, 7000))
    assert_array_equal(a.X, b.X)
    assert_allclose([a.w[a.X[:, 0] < 200].sum(), a.w[a.X[:, 0] >= 9000].sum()], [100, 300])


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("last", [1.0, 0.5, -3.0, np.inf, np.nan])
def test_an_outline_bounds_the_survey(kind, last):
    X = np.random.default_rng(0).poisson(1, (20_000, 3)).astype(float)
    X[-1, 1] = last
    outline, survey = Survey.outline(Block(kind(X))), Survey.of(Block(kind(X)))
    assert_array_equal(outline.missing, survey.missing)
    assert (outline.low.min(), outline.high.max()) == (np.nanmin(X), np.nanmax(X))
    assert (outline.low <= survey.low).all()
    assert (outline.high >= survey.high).all()
    assert outline.fractional[1] == survey.fractional[1] == (last == 0.5)
