import numpy as np
import pytest
from scipy.special import kl_div

from expfam_bregman.engine.seeding import plus_plus


def seeds(x, k, n_starts=50, weights=None, n_candidates=1):
    x = np.asarray(x, dtype=float)
    weights = np.ones(len(x)) if weights is None else weights
    rng = np.random.default_rng(0)
    return plus_plus(lambda r: (x[:, None] - x[r]) ** 2, weights, k, n_starts, rng, n_candidates)


def test_seeds_follow_weight_times_divergence():
    x, w = np.array([0.0, 1.0, 3.0]), np.array([1.0, 2.0, 1.0])
    rows = seeds(x, 2, 8000, w)
    odds = w * (x[:, None] - x) ** 2
    expected = (w / w.sum())[:, None] * odds / odds.sum(axis=1, keepdims=True)
    found = np.bincount(3 * rows[:, 0] + rows[:, 1], minlength=9).reshape(3, 3) / len(rows)
    np.testing.assert_allclose(found, expected, atol=0.02)


@pytest.mark.parametrize("n_candidates", [1, 3])
@pytest.mark.parametrize("scale", [1e-300, 1.0, 1e300])
def test_scale_of_weights_and_rows_without_weight_change_nothing(scale, n_candidates):
    x, w = [0, 1, 5, 9, 1e12], np.array([1.0, 2, 4, 1, 0])
    rows = seeds(x, 3, weights=w * scale, n_candidates=n_candidates)
    np.testing.assert_array_equal(rows, seeds(x[:4], 3, weights=w[:4], n_candidates=n_candidates))


@pytest.mark.parametrize("n_candidates", [1, 3])
def test_every_distinct_row_is_taken_before_one_repeats(n_candidates):
    x = np.array([1, 1, 1, 5, 5, 5])
    assert (np.ptp(x[seeds(x, 3, n_candidates=n_candidates)[:, :2]], axis=1) == 4).all()


@pytest.mark.parametrize("n_candidates", [1, 3])
def test_infinitely_far_rows_come_first(n_candidates):
    X = np.kron(np.eye(3), [[1.0], [50.0]])
    rng = np.random.default_rng(0)
    rows = plus_plus(
        lambda r: kl_div(X[:, None], X[r]).sum(2), np.ones(6), 3, 40, rng, n_candidates
    )
    assert (np.sort(rows // 2) == [0, 1, 2]).all()


def test_greedy_seeds_cost_less():
    x = np.random.default_rng(1).normal(size=200)
    plain, greedy = (
        ((x[:, None, None] - x[seeds(x, 5, n_candidates=c)]) ** 2).min(2).mean() for c in (1, 4)
    )
    assert greedy < 0.9 * plain
