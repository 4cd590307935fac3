import mpmath
import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose, assert_array_equal

import expfam_bregman as eb
from tests.families.members import CUSTOM_POISSON, NO_CLOSED_FORM

theta = sympy.Symbol("theta")
COUNTS = np.random.default_rng(0).poisson(np.repeat([[2, 9], [12, 1]], 40, axis=0))


@pytest.mark.parametrize(
    ("cumulant", "domain", "shipped"),
    [
        (theta**2 / 2, None, eb.Gaussian()),
        (-sympy.log(-theta), (None, 0), eb.Exponential()),
        (5 * sympy.log(1 + sympy.exp(theta)), None, eb.Binomial(5)),
        (-3 * sympy.log(1 - sympy.exp(theta)), (-sympy.oo, 0), eb.NegativeBinomial(3)),
        (-sympy.sqrt(-2 * theta), sympy.Interval(-sympy.oo, 0), eb.InverseGaussian()),
    ],
)
def test_closed_forms_match_the_shipped_families(cumulant, domain, shipped):
    family = eb.Family.from_cumulant(cumulant, theta, domain)
    u, v = np.random.default_rng(0).uniform(0.1, 4.9, (2, 50, 1))
    assert "φ" not in family.divergence.formula
    assert family.divergence.domain == shipped.divergence.domain
    assert_allclose(family.divergence(u, v), shipped.divergence(u, v), rtol=1e-9)


def test_numerical_conjugate_against_lambert_w():
    def phi(mean):
        natural = mean - mpmath.lambertw(mpmath.exp(mean))
        return mean * natural - mpmath.exp(natural) - natural**2 / 2

    with mpmath.workdps(40):
        expected = phi(mpmath.mpf(7)) - phi(mpmath.mpf(-2)) - 9 * mpmath.diff(phi, -2)
    assert_allclose(NO_CLOSED_FORM.divergence(7, -2), float(expected), rtol=1e-11)


def test_formula_that_overflows_and_is_singular_at_zero():
    family = eb.Family.from_cumulant(sympy.log((sympy.exp(theta) - 1) / theta))
    assert family.divergence.domain == eb.Interval(0, 1)
    assert_allclose(family.to_mean([0, 1e-9, 2000]), [0.5, 0.5 + 1e-9 / 12, 0.9995], rtol=1e-13)
    assert_allclose(family.to_natural(0.9995), 2000)


def test_fits_like_the_shipped_family(tmp_path):
    ours, shipped = (
        eb.Mixture(2, f, random_state=0).fit(COUNTS) for f in (CUSTOM_POISSON, "poisson")
    )
    assert_allclose(ours.log_likelihood_, shipped.log_likelihood_, rtol=1e-10)
    eb.save(ours, tmp_path / "model.json")
    assert_array_equal(
        eb.load(tmp_path / "model.json").score_samples(COUNTS), ours.score_samples(COUNTS)
    )


def test_works_without_base_measure_and_says_what_needs_one():
    model = eb.Mixture(2, NO_CLOSED_FORM, n_init=2, random_state=0).fit(COUNTS)
    clusters = eb.BregmanKMeans(2, divergence=NO_CLOSED_FORM, random_state=0).fit(COUNTS)
    for labels in model.labels_, clusters.labels_:
        assert_array_equal(labels == labels[0], np.arange(80) < 40)
    with pytest.raises(ValueError, match="base measure"):
        model.bic(COUNTS)
    with pytest.raises(AttributeError, match="base measure"):
        _ = model.log_likelihood_
    with pytest.raises(ValueError, match="needs a sampler"):
        model.sample(3)


def test_sampler():
    family = eb.Family.from_cumulant(sympy.exp(theta), sampler=lambda mean, rng: rng.poisson(mean))
    drawn, _ = eb.Mixture(1, family).fit(COUNTS).sample(20_000, random_state=0)
    assert_allclose(drawn.mean(axis=0), COUNTS.mean(axis=0), atol=0.07)


@pytest.mark.parametrize(
    ("cumulant", "message"),
    [
        (-(theta**2), "not strictly convex"),
        (-sympy.log(-theta), "not finite"),
        (sympy.Symbol("n") * sympy.exp(theta), "one variable"),
        ("exp(theta)", "SymPy expression"),
        (sympy.zeta(theta), "not supported"),
    ],
)
def test_refusals(cumulant, message):
    with pytest.raises(ValueError, match=message):
        eb.Family.from_cumulant(cumulant)
