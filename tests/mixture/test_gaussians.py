from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import expfam_bregman as eb
from expfam_bregman.mixture.gaussians import NegativeEntropy

SHAPES = np.array([[[1, 0.9], [0.9, 1]], [[1, -0.9], [-0.9, 1]], [[6, 0], [0, 6]]])
TRUTH = np.arange(60) % 3


def sensors():
    """Sample Gaussians that differ in shape alone."""
    rng = np.random.default_rng(0)
    samples = [rng.multivariate_normal([0, 0], SHAPES[j], 60) for j in TRUTH]
    return np.mean(samples, axis=1), np.array([np.cov(sample.T) for sample in samples])


def kl(m, S, mean, covariance):
    offset = m - mean
    return (
        eb.divergence("logdet")(S, covariance) + offset @ np.linalg.solve(covariance, offset)
    ) / 2


def centre(m, S):
    return m.mean(axis=0), S.mean(axis=0) + np.cov(m.T, bias=True)


def fit(*data, k=3):
    return eb.GaussianKMeans(k, random_state=0).fit(*data)


def test_finds_shapes_and_keeps_the_scatter():
    m, S = sensors()
    model = fit(m, S)
    assert adjusted_rand_score(TRUTH, model.labels_) == 1
    assert_array_equal(model.predict(m, S), model.labels_)
    for j in range(3):
        mean, covariance = centre(m[model.labels_ == j], S[model.labels_ == j])
        assert_allclose(model.means_[j], mean)
        assert_allclose(model.covariances_[j], covariance)
        assert_allclose(model.divergences(m, S)[7, j], kl(m[7], S[7], mean, covariance))


@pytest.mark.parametrize("seed", range(3))
def test_reaches_the_best_of_all_partitions(seed):
    rng = np.random.default_rng(seed)
    m, S = rng.normal(size=(7, 2)), np.array([np.cov(rng.normal(size=(2, 4))) for _ in range(7)])

    def cost(part):
        return len(m[part]) * np.linalg.slogdet(centre(m[part], S[part])[1])[1]

    splits = map(np.array, product([True, False], repeat=7))
    best = min(cost(part) + cost(~part) for part in splits if 0 < part.sum() < 7)
    assert_allclose(fit(m, S, k=2).inertia_, (best - np.linalg.slogdet(S)[1].sum()) / 2)


def test_units_and_shifts_change_nothing():
    (m, S), units = sensors(), np.array([1e-8, 1e3])
    moved = fit(m * units + [0, 1.7e9], S * np.outer(units, units))
    assert adjusted_rand_score(TRUTH, moved.labels_) == 1
    assert_allclose(moved.inertia_, fit(m, S).inertia_, rtol=1e-7)


@pytest.mark.parametrize("distance", [1e3, 3e6])
def test_groups_that_lie_far_apart(distance):
    m, S = sensors()
    model = fit(np.r_[m, m + distance], np.r_[S, S], k=6)
    assert adjusted_rand_score(np.r_[TRUTH, TRUTH + 3], model.labels_) == 1
    assert_allclose(model.inertia_, 2 * fit(m, S).inertia_, rtol=1e-7)


def test_weights_are_repeats():
    (m, S), weights = sensors(), np.arange(60) % 4
    m[0] = 1e12
    repeated = fit(m.repeat(weights, axis=0), S.repeat(weights, axis=0))
    assert_allclose(fit(m, S, weights).inertia_, repeated.inertia_)


def test_too_few_distinct_gaussians_warn():
    with pytest.warns(ConvergenceWarning, match="2 distinct"):
        assert fit([1, 1, 5, 5], [2, 2, 2, 2]).inertia_ == 0


def test_the_generator_and_its_conjugate_agree():
    phi, x = NegativeEntropy(), np.array([0.3, -1, 2, 0.1, 3])
    slope = phi.gradient(x)
    steps = 1e-6 * np.eye(5)
    assert_allclose(slope, (phi.value(x + steps) - phi.value(x - steps))[:, 0] / 2e-6, rtol=1e-6)
    assert_allclose(phi.conjugate.gradient(slope), x)
    assert_allclose(phi.value(x) + phi.conjugate.value(slope), x @ slope)


def test_saved_and_loaded(tmp_path):
    data = sensors()
    eb.save(model := fit(*data), tmp_path / "model.json")
    assert_array_equal(
        eb.load(tmp_path / "model.json").divergences(*data), model.divergences(*data)
    )


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ([[1, 1], [1, 1]], "Covariance 2 is not positive definite"),
        ([[1, 0.5], [0, 1]], "Covariance 2 is not symmetric"),
        ([[1, 0], [0, np.nan]], "missing"),
    ],
)
def test_refusals(last, message):
    with pytest.raises(ValueError, match=message):
        fit(np.zeros((3, 2)), [*SHAPES[:2], last])
