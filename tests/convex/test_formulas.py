import pytest
import sympy

import expfam_bregman as eb


@pytest.mark.parametrize(
    "family",
    [eb.Gamma(2), eb.Binomial(12), eb.NegativeBinomial(2.5), eb.Gaussian(variance=4)],
    ids=repr,
)
def test_a_scaled_formula_is_simplified_and_true(family):
    text = family.divergence.formula
    assert "(x/2)" not in text
    assert "(x/12)" not in text
    plain = text.translate(str.maketrans("−·[]μ", "-*()m")).replace("²", "**2")
    value = sympy.sympify(plain).subs({"x": 3, "m": 5})
    assert float(value) == pytest.approx(family.divergence(3, 5))
