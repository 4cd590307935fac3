import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.decomposition import FactorAnalysis
from sklearn.exceptions import ConvergenceWarning

import expfam_bregman as eb

QUANTILES = stats.norm.ppf((np.arange(200) + 0.5) / 200)
BUMPS = np.r_[-2 + 0.6 * QUANTILES, 2 + 0.6 * QUANTILES[::2]]
QUICK = {"n_init": 1, "random_state": 0}


def quadratics(y, z):
    return np.hstack([(z == k)[:, None] * y ** [0, 1, 2] for k in range(2)])


def one_factor(y, z):
    return np.column_stack([y**2, y * z[:, None], z**2])


def class_moments(fit):
    mass = fit.q * fit.weights_y[:, None]
    weights, y = mass.sum(axis=0), fit.y[:, 0]
    means = y @ mass / weights
    return np.array([weights, means, y**2 @ mass / weights - means**2])[:, means.argsort()]


def test_a_continuous_factor_reaches_the_covariance_of_factor_analysis():
    rng = np.random.default_rng(0)
    Y = rng.normal(size=(300, 1)) * [0.8, 0.7, -0.6] + rng.normal(size=(300, 3)) * [0.6, 0.7, 0.8]
    Y -= Y.mean(axis=0)
    fit = eb.amis_continuous(one_factor, Y, z=eb.Interval(), **QUICK)
    mass = fit.weights_y * (fit.q @ fit.weights_z)
    peer = FactorAnalysis(1, tol=1e-12, svd_method="lapack", max_iter=10_000).fit(Y)
    assert_allclose(fit.y.T * mass @ fit.y, peer.get_covariance(), atol=1e-4)
    scores = fit.memberships @ fit.z
    assert abs(np.corrcoef(scores, peer.transform(Y)[:, 0])[0, 1]) > 1 - 1e-6


@pytest.mark.filterwarnings("ignore:AM-IS did not converge")
def test_the_nodes_of_z_are_refined_for_narrow_posteriors():
    y, precision = QUANTILES[:, None], 1 / 0.05**2
    start = [-precision / 2, precision, -(precision + 1) / 2]
    fit = eb.amis_continuous(
        one_factor, y, z=eb.Interval(), q0=lambda y, z: 1.0, start=start, max_iter=0
    )
    assert_allclose(fit.memberships @ fit.z, QUANTILES * precision / (precision + 1), atol=1e-5)
    assert fit.grid_error <= 1e-7


def test_a_coarse_grid_is_refined_until_the_fit_is_right():
    fit = eb.amis_continuous(quadratics, [-1, 0, 1, 9, 10, 11], n_nodes=24, **QUICK)
    assert_allclose(class_moments(fit), [[0.5, 0.5], [0, 10], [2 / 3, 2 / 3]], atol=1e-6)
    assert len(fit.y) > 24
    assert fit.memberships.shape == (6, 2)


def test_a_half_line_gives_the_exponential_distribution():
    fit = eb.amis_continuous(lambda y, z: y, [0, 1, 2, 5], eb.Interval(0), 1, q0=lambda y, z: 1.0)
    assert_allclose(fit.multipliers, [-0.5, np.log(0.5)], atol=1e-6)


@pytest.mark.parametrize("density", ["smoothed", "binned"])
@pytest.mark.parametrize(
    "divergence", ["kl", "squared_nonneg", "itakura_saito", "bernoulli", "bose_einstein"]
)
def test_every_generator_separates_two_bumps(divergence, density):
    domain = eb.Interval(-4, 4)
    fit = eb.amis_continuous(
        quadratics, BUMPS, domain, 2, divergence, density=density, n_init=3, random_state=0
    )
    assert fit.converged
    assert_allclose(class_moments(fit)[:2], [[2 / 3, 1 / 3], [-2, 2]], atol=0.15)


def test_a_bounded_continuous_z_serves_other_divergences():
    def features(y, z):
        return np.column_stack([y, y**2, y[:, 0] * z])

    given = features, BUMPS, eb.Interval(-4, 4)
    fit = eb.amis_continuous(*given, eb.Interval(-1, 1), "bose_einstein", n_nodes=32, **QUICK)
    assert fit.converged
    assert abs(np.corrcoef(fit.memberships @ fit.z, fit.y[:, 0])[0, 1]) > 0.8
    with pytest.raises(ValueError, match="z needs a bounded"):
        eb.amis_continuous(*given, eb.Interval(), "bose_einstein")


def test_a_grid_that_never_settles_is_reported():
    with pytest.warns(ConvergenceWarning, match="finer grid"):
        eb.amis_continuous(lambda y, z: (y > 0.123) * 1.0, BUMPS, eb.Interval(-4, 4), 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sample": np.ones((3, 30))}, "too large for memory.*fewer columns"),
        ({"n_nodes": 10**12}, "too large for memory"),
        ({"divergence": "bernoulli"}, "y needs a bounded"),
        ({"divergence": "bernoulli", "density": "exact"}, "only under 'kl'"),
        ({"y": eb.Interval(0, 5)}, "Row 0, column 0"),
        ({"y": [eb.Interval()] * 2}, "2 domains for 1"),
        ({"sample": [1, np.nan]}, "missing"),
        ({"features": lambda y, z: z}, "must return shape"),
        ({"sample": [0, 0, 0, 1, 1], **QUICK}, "boundary.*collapsed"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        eb.amis_continuous(**{"features": quadratics, "sample": BUMPS} | change)
