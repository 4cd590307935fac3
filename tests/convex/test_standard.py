import numpy as np
import pytest
import sympy

import expfam_bregman as eb
from expfam_bregman.convex.generators import Burg, Entropy, Power, Square
from expfam_bregman.convex.standard import standard_form

theta = sympy.Symbol("theta")


@pytest.mark.parametrize(
    ("cumulant", "domain", "form", "factor", "name"),
    [
        (sympy.exp(theta), None, Entropy(), 1, "kl"),
        (sympy.exp(2 * theta), None, Entropy(), 0.5, "kl"),
        (2 * theta**2, None, Square(0.5), 0.25, "squared"),
        (-3 * sympy.log(-theta), (None, 0), Burg(), 3, "itakura_saito"),
    ],
)
def test_a_users_formula_is_fitted_like_the_named_divergence(cumulant, domain, form, factor, name):
    family = eb.Family.from_cumulant(cumulant, domain=domain)
    assert standard_form(family.divergence.generator) == (form, pytest.approx(factor))
    X = np.random.default_rng(0).normal([3] * 40 + [9] * 20)[:, None]
    own, named = (eb.LatentBregman(2, d, n_init=1, random_state=0).fit(X) for d in (family, name))
    np.testing.assert_allclose(own.score_samples(X), named.score_samples(X), rtol=1e-4)


@pytest.mark.parametrize(
    "generator", [Power(2.0), Power(1 + 1e-9), eb.divergence("bose_einstein").generator]
)
def test_near_relatives_keep_their_own_form(generator):
    assert standard_form(generator) == (generator, 1.0)
