"""The laws of Legendre duality, for every registered family."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import expfam_bregman as eb
from expfam_bregman.convex.legendre import NumericalConjugate
from expfam_bregman.families.registry import FAMILIES
from tests.families.members import MEMBERS


@pytest.fixture(params=MEMBERS, ids=lambda member: repr(member.family))
def member(request):
    return request.param


@pytest.fixture
def means(member):
    return member.mean(np.random.default_rng(0), (3, 20, 4))


def test_every_registered_family_has_an_oracle():
    assert set(FAMILIES) <= {member.family.name for member in MEMBERS}


def test_fenchel_young_equality(member, means):
    family, natural = member.family, member.family.to_natural(means)
    conjugate = family.divergence.generator.value(means).sum(axis=-1)
    assert_allclose(family.cumulant(natural) + conjugate, (natural * means).sum(-1), atol=1e-12)


def test_mean_maps_are_inverses(member, means):
    assert_allclose(member.family.to_mean(member.family.to_natural(means)), means, rtol=1e-12)


def test_mean_is_the_slope_of_the_cumulant(member, means):
    natural = member.family.to_natural(means[0])
    step = 1e-6 * np.abs(natural[:, :1]) * [1, 0, 0, 0]
    rise = member.family.cumulant(natural + step) - member.family.cumulant(natural - step)
    assert_allclose(rise / (2 * step[:, 0]), means[0, :, 0], rtol=1e-5)


def test_conjugate_is_the_numerical_supremum(member, means):
    family, generator = member.family, member.family.divergence.generator
    if member.is_vector:
        mean = means[0, 0]
        found = minimize(lambda t: family.cumulant(t) - t @ mean, np.zeros(4), tol=1e-12)
        assert_allclose(generator.value(mean).sum(), -found.fun, rtol=1e-9)
    else:
        numerical = NumericalConjugate(family.cumulant_function)
        assert_allclose(generator.value(means), numerical.value(means), rtol=1e-10, atol=1e-12)
        assert_allclose(generator.gradient(means), numerical.gradient(means), atol=1e-10)


def test_log_prob_is_minus_divergence_plus_a_base(member, means):
    family, (mean, other) = member.family, means[:2, 0]
    x = member.scipy(mean).rvs(size=30 if member.is_vector else (30, 4), random_state=1)
    trials = x.sum(axis=1) if member.is_vector else np.ones(30)
    bases = []
    for center in mean, other:
        expected = member.log_prob(x, center).reshape(30, -1).sum(axis=1)
        assert_allclose(family.log_prob(x, center), expected, rtol=1e-11)
        bases.append(expected + trials * family.divergence(x / trials[:, None], center))
    assert_allclose(*bases, atol=1e-9)


def test_kl_between_members_is_the_divergence(member, means):
    p, q = means[:2, 0] if member.is_vector else means[:2, 0, 0]
    if member.is_vector:
        kl = (p * np.log(p / q)).sum()
    else:
        options = {"tolerance": 1e-14, "maxcount": 5000} if member.family.discrete else {}
        gap = lambda x: np.nan_to_num(member.log_prob(x, p) - member.log_prob(x, q))  # noqa: E731
        kl = member.scipy(p).expect(gap, **options)
    assert_allclose(member.family.divergence(p, q), kl, rtol=1e-7)


def test_three_point_identity(member, means):
    (a, b, c), divergence, natural = means, member.family.divergence, member.family.to_natural
    cross = ((a - b) * (natural(c) - natural(b))).sum(axis=-1)
    assert_allclose(divergence(a, c), divergence(a, b) + divergence(b, c) - cross, atol=1e-10)


def test_mean_is_the_best_centre(member, means):
    points, rivals, divergence = means[0], means[1], member.family.divergence
    weights = np.random.default_rng(2).dirichlet(np.ones(len(points)))
    center = weights @ points
    excess = weights @ divergence.pairwise(points, rivals) - weights @ divergence(points, center)
    assert (excess > 0).all()
    assert_allclose(excess, divergence(center, rivals), rtol=1e-9)


@pytest.mark.parametrize(
    ("count", "expected"), [(1e9, -11.28057145176121), (1e15, -18.18832673066002)]
)
def test_huge_counts_keep_their_digits(count, expected):
    assert_allclose(eb.Poisson().log_prob(count, count), expected, rtol=1e-12)
    fitted = eb.Mixture(1, "poisson").fit([[count]])
    assert_allclose([fitted.log_likelihood_, *fitted.score_samples([[count]])], expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("family", "x", "mean", "expected"),
    [
        (eb.Poisson(), 0, 0, 0),
        (eb.Poisson(), 1, 0, -np.inf),
        (eb.Bernoulli(), 1, 1, 0),
        (eb.Binomial(3), 2, 3, -np.inf),
        (eb.Exponential(), 0, 2, -np.log(2)),
        (eb.Multinomial(), [2, 0], [1, 0], 0),
    ],
)
def test_boundaries(family, x, mean, expected):
    assert_allclose(family.log_prob(x, mean), expected)


def test_product_adds_its_parts():
    product, x, mean = eb.Product([("gaussian", [1]), ("poisson", [0])]), [3, 0.5], [2, -1]
    expected = eb.Poisson().log_prob(3, 2) + eb.Gaussian().log_prob(0.5, -1)
    assert_allclose(product.log_prob(x, mean), expected)
    assert_allclose(product.divergence(x, mean), 3 * np.log(1.5) - 1 + 1.5**2 / 2)
    assert_allclose(product.to_mean(product.to_natural(mean)), mean)
    with pytest.raises(ValueError, match="Negative values"):
        product.divergence([-1, 0], mean)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: eb.family("poison"), "Unknown family 'poison'. Choose from .*poisson"),
        (lambda: eb.family("gamma", size=2), "unexpected keyword argument 'size'"),
        (lambda: eb.divergence("beta"), "missing a required argument: 'beta'"),
        (lambda: eb.Gaussian("diagonal"), "covariance must be one of"),
        (lambda: eb.Gamma(-1), "shape must be a number"),
        (lambda: eb.Binomial(2.5), "n_trials must be an integer"),
        (lambda: eb.Poisson().log_prob(1.5, 1), "whole numbers"),
        (lambda: eb.Exponential().cumulant(1), "natural parameter"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()
