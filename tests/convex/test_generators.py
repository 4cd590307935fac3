"""Every scalar generator against its definition, evaluated in 120 digits."""

from itertools import product

import mpmath
import numpy as np
import pytest
from mpmath import exp, log, mpf

from expfam_bregman.convex import generators as g
from expfam_bregman.convex.legendre import NumericalConjugate, Scaled

POSITIVES = [1e-12, 1e-3, 0.7, 1.0, 3.0, 1e4, 1e15]
SHARES = [1e-12, 1e-3, 0.3, 0.5, 0.9, 1 - 1e-6]
REALS = [-30.0, -2.0, -1e-3, 0.4, 5.0, 30.0]
NEGATIVES = [-40.0, -2.0, -0.3, -1e-9]


def power(beta):
    return g.Power(beta), lambda x: x ** mpf(beta) / (mpf(beta) * (mpf(beta) - 1)), POSITIVES


def power_conjugate(beta):
    def phi(t):
        return ((mpf(beta) - 1) * t) ** (mpf(beta) / (mpf(beta) - 1)) / beta

    return g.PowerConjugate(beta), phi, [np.sign(beta - 1) * x for x in POSITIVES[1:-1]]


def binary(x):
    return x * log(x) + (1 - x) * log(1 - x)


def bose(x):
    return x * log(x) - (1 + x) * log(1 + x)


CASES = [
    (g.Square(0.3), lambda x: mpf(0.3) * x * x, REALS),
    (g.Entropy(), lambda x: x * log(x) - x, POSITIVES),
    (g.Exp(), exp, REALS),
    (g.Burg(), lambda x: -log(x), POSITIVES),
    (g.BurgConjugate(), lambda t: -1 - log(-t), NEGATIVES),
    (g.BinaryEntropy(), binary, SHARES),
    (g.Softplus(), lambda t: log(1 + exp(t)), REALS),
    (g.BoseEntropy(), bose, POSITIVES),
    (g.BoseConjugate(), lambda t: -log(1 - exp(t)), NEGATIVES),
    *map(power, [-1.0, 1e-8, 0.5, 1 - 1e-8, 1.001, 1.5, 3.0]),
    *map(power_conjugate, [-1.0, 0.5, 3.0]),
    (Scaled(g.BinaryEntropy(), 7, 7), lambda x: 7 * binary(x / 7), [1e-3, 3.0, 6.9]),
    (Scaled(g.BoseEntropy(), 3, 3), lambda x: 3 * bose(x / 3), POSITIVES),
    (Scaled(g.Entropy(), 2, 3, 1), lambda x: 2 * (x / 3 * log(x / 3) - x / 3) + 1, POSITIVES),
    (Scaled(g.Square(), 2, 3), lambda x: 2 * (x / 3) ** 2, [*REALS, 1.7e9]),
    (Scaled(g.Burg(), 2, 3), lambda x: -2 * log(x / 3), POSITIVES),
]
each_case = pytest.mark.parametrize(
    ("generator", "phi", "points"), CASES, ids=[repr(case[0]) for case in CASES]
)


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(120):
        yield


def exact_divergence(phi, u, v):
    u, v = mpf(u), mpf(v)
    return float(phi(u) - phi(v) - mpmath.diff(phi, v) * (u - v))


@each_case
def test_value_and_derivatives(generator, phi, points):
    for order, method in enumerate([generator.value, generator.gradient, generator.curvature]):
        exact = [float(mpmath.diff(phi, mpf(x), order)) for x in points]
        # Only a derivative that is exactly zero needs the absolute term.
        np.testing.assert_allclose(method(np.array(points)), exact, rtol=1e-12, atol=1e-100)


@each_case
def test_divergence_of_distant_arguments(generator, phi, points):
    exact = [[exact_divergence(phi, u, v) for v in points] for u in points]
    x = np.array(points)
    np.testing.assert_allclose(generator.bregman(x[:, None], x), exact, rtol=1e-10)


@each_case
def test_divergence_of_nearly_equal_arguments(generator, phi, points):
    steps = [sign * 2.0**-k for sign in (-1, 1) for k in (3, 4, 7, 9, 12, 20, 30, 50)]
    pairs = [(v * (1 + step), v) for v, step in product(points, steps)]
    pairs = [pair for pair in pairs if generator.domain.interior.contains(pair[0])]
    exact = [exact_divergence(phi, u, v) for u, v in pairs]
    np.testing.assert_allclose(generator.bregman(*np.array(pairs).T), exact, rtol=1e-9)


@each_case
def test_conjugate_inverts_the_gradient_and_attains_fenchel_young(generator, phi, points):
    x = np.array(points)
    slope, conjugate = generator.gradient(x), generator.conjugate
    # Rounding the slope moves its preimage by this much.
    slack = 1e-15 * np.abs(slope) / generator.curvature(x)
    assert (np.abs(conjugate.gradient(slope) - x) <= 1e-12 * np.abs(x) + 10 * slack).all()
    sharp = slack < 1e-13 * np.abs(x)
    gap = generator.value(x) + conjugate.value(slope) - x * slope
    assert (np.abs(gap) <= 1e-11 * (np.abs(x * slope) + np.abs(generator.value(x))))[sharp].all()
    product_of_curvatures = generator.curvature(x) * conjugate.curvature(slope)
    np.testing.assert_allclose(product_of_curvatures[sharp], 1, rtol=1e-9)


@pytest.mark.parametrize(
    ("generator", "u", "v", "expected"),
    [
        (g.Entropy(), [0, 0, 2, 5e-324], [0, 2, 0, 1], [0, 2, np.inf, 1]),
        (g.Entropy(), [1e300], [1e-300], [1e300 * (600 * np.log(10) - 1)]),
        (g.Burg(), [0, 1, 1e-300], [1, 0, 1e300], [np.inf, np.inf, 600 * np.log(10) - 1]),
        (g.BinaryEntropy(), [0, 1, 0, 1], [0, 1, 1, 0], [0, 0, np.inf, np.inf]),
        (g.BinaryEntropy(), [0, 1, 0], [0.75, 0.5, 1e-20], [np.log(4), np.log(2), 1e-20]),
        (g.BoseEntropy(), [0, 0, 0, 1], [0, 3, 1e-20, 0], [0, np.log(4), 1e-20, np.inf]),
        (g.Power(0.5), [0, 0, 4], [0, 4, 0], [0, 4, np.inf]),
        (g.Power(3.0), [0, 0, 3], [0, 3, 0], [0, 9, 4.5]),
        (g.Power(-1.0), [0, 1], [1, 0], [np.inf, np.inf]),
        (g.Softplus(), [800, -800], [-800, 800], [800, 800]),
    ],
)
def test_boundaries(generator, u, v, expected):
    found = generator.bregman(np.array(u, dtype=float), np.array(v, dtype=float))
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("primal", "points"),
    [
        (g.Square(0.3), REALS),
        (g.Exp(), [0.0, *POSITIVES]),
        (g.Entropy(), REALS),
        (g.BurgConjugate(), POSITIVES),
        (g.Burg(), NEGATIVES),
        (g.Softplus(), [0.0, *SHARES, 1.0]),
        (g.BoseConjugate(), [0.0, *POSITIVES]),
        (g.PowerConjugate(0.5), [0.0, *POSITIVES]),
        (g.PowerConjugate(-1.0), POSITIVES),
        (Scaled(g.Softplus(), 12), [0.0, 0.5, 11.0, 12.0]),
    ],
    ids=repr,
)
def test_the_numerical_conjugate_equals_the_closed_form(primal, points):
    numerical, closed, x = NumericalConjugate(primal), primal.conjugate, np.array(points)
    assert numerical.domain == closed.domain
    assert numerical.conjugate is primal
    np.testing.assert_allclose(numerical.value(x), closed.value(x), rtol=1e-9, atol=1e-14)
    for method in ("gradient", "curvature"):
        inner = x[closed.domain.interior.contains(x)]
        found, expected = (getattr(f, method)(inner) for f in (numerical, closed))
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-15)
    u = np.concatenate([x, inner * (1 - 2.0**-30)])[:, None]
    np.testing.assert_allclose(numerical.bregman(u, x), closed.bregman(u, x), rtol=1e-8)


def test_the_beta_family_at_its_special_values():
    assert [g.beta_generator(b) for b in (0, 1.0, 2)] == [g.Burg(), g.Entropy(), g.Square(0.5)]
    with pytest.raises(ValueError, match="beta must be a finite number"):
        g.beta_generator(np.nan)


def test_a_numerical_conjugate_on_many_counts():
    counts = np.random.default_rng(0).poisson(3, (400, 3)).astype(float)
    solved = NumericalConjugate(g.Exp())
    for x in counts, counts + 2, counts + 0.5:
        np.testing.assert_allclose(np.exp(solved.gradient(x)), x, rtol=1e-14)
