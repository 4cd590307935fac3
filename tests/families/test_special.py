import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import expfam_bregman as eb
from expfam_bregman.families import special

POINTS = np.r_[np.geomspace(1e-6, 1e15, 43), 11.99, 12, 29.99, 30]


@pytest.mark.parametrize(
    ("ours", "exact"),
    [
        (special.factorial_gap, lambda z: mpmath.loggamma(z + 1) - z * mpmath.log(z) + z),
        (lambda z: special.polygamma_gaps(z)[0], lambda z: mpmath.log(z) - mpmath.digamma(z)),
        (lambda z: special.polygamma_gaps(z)[1], lambda z: mpmath.polygamma(1, z) - 1 / z),
    ],
)
def test_gaps_against_mpmath(ours, exact):
    with mpmath.workdps(60):
        expected = [float(exact(mpmath.mpf(z))) for z in POINTS]
    assert_allclose(ours(POINTS), expected, rtol=1e-11)


def test_gamma_shape_inverts_the_digamma_gap():
    assert_allclose(eb.Gamma().best_shape(special.polygamma_gaps(POINTS)[0]), POINTS, rtol=1e-10)
