import numpy as np
import pytest
from scipy.special import digamma, lambertw, polygamma

from expfam_bregman.convex.roots import solve_increasing


def test_roots_of_every_scale_at_once():
    target = 10.0 ** np.arange(-300, 301, 25)
    root = solve_increasing(lambda x: (np.exp(x) - target, np.exp(x)), np.zeros(len(target)))
    np.testing.assert_allclose(root, np.log(target), rtol=1e-14)
    root = solve_increasing(lambda x: (1 / target - 1 / x, x**-2), np.ones(len(target)), 0.0)
    np.testing.assert_allclose(root, target, rtol=1e-14)


def test_against_special_functions():
    t = np.array([1e-8, 0.5, 30.0, 1e100])
    root = solve_increasing(lambda x: (x * np.exp(x) - t, (1 + x) * np.exp(x)), np.ones(4), -1.0)
    np.testing.assert_allclose(root, lambertw(t).real, rtol=1e-14)
    x = np.array([1e-6, 0.3, 1e6])
    root = solve_increasing(lambda a: (digamma(a) - digamma(x), polygamma(1, a)), np.ones(3), 0.0)
    np.testing.assert_allclose(root, x, rtol=1e-11)


@pytest.mark.parametrize(
    "residual",
    [
        pytest.param(lambda x: (np.arctan(x - 3), 1 / (1 + (x - 3) ** 2)), id="Newton diverges"),
        pytest.param(lambda x: (np.cbrt(x - 3), np.abs(x - 3) ** (-2 / 3) / 3), id="vertical"),
        pytest.param(lambda x: ((x - 3) ** 3, 3 * (x - 3) ** 2), id="flat"),
        pytest.param(lambda x: (x - 3, np.full_like(x, np.nan)), id="no slope"),
        pytest.param(
            lambda x: (np.exp(x - 3) / (1 + np.exp(x - 3)) - 0.5, 1 / (2 + 2 * np.cosh(x - 3))),
            id="overflows to NaN",
        ),
    ],
)
def test_the_safeguard(residual):
    np.testing.assert_allclose(solve_increasing(residual, [-50.0, 0.0, 3.0, 40.0]), 3, rtol=1e-11)


def test_without_a_root_the_nearer_end_is_returned():
    root = solve_increasing(lambda x: (x - np.array([-5, 5]), np.ones(2)), [9.0, 1.5], 1.0, 2.0)
    assert root.tolist() == [np.nextafter(1, 2), np.nextafter(2, 1)]


def test_a_scalar_start():
    assert solve_increasing(lambda x: (x * x - 2, 2 * x), 1.0, 0.0) == pytest.approx(2**0.5, 1e-15)
