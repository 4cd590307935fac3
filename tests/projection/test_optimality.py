"""Random feasible problems under every generator, judged by the Karush-Kuhn-Tucker conditions.

The problems are convex, so those conditions prove a point optimal. Starts and targets lie many
orders of magnitude apart, and there may be more constraints than coordinates.
"""

import numpy as np
import pytest
from scipy import special

import expfam_bregman as eb

SLOPES = {
    "squared": lambda x: 2 * x,
    "kl": np.log,
    "itakura_saito": lambda x: -1 / x,
    "bernoulli": special.logit,
    "bose_einstein": lambda x: -np.log1p(1 / x),
    **{beta: lambda x, beta=beta: x ** (beta - 1) / (beta - 1) for beta in (-1, 0.5, 1.5, 3, 5)},
}


def named(name):
    return eb.divergence(name) if isinstance(name, str) else eb.divergence("beta", beta=name)


def points(name, exponents):
    return special.expit(exponents) if name == "bernoulli" else np.exp(exponents)


def met_by(z, A, rng):
    """Some of the rows as equalities and the others as inequalities, all of which z meets."""
    b, k = A @ z.ravel(), rng.integers(len(A) + 1)
    return A[:k], b[:k], A[k:], b[k:] + 0.2 * rng.random(len(A) - k) * np.abs(b[k:])


def assert_feasible_and_complementary(found, A_eq, b_eq, A_ub, b_ub, floor):
    A, b, x = np.r_[A_eq, A_ub], np.r_[b_eq, b_ub], found.x.ravel()
    gaps, allowed = A @ x - b, 1e-9 * np.abs(A) @ (np.abs(x) + floor)
    binding = np.r_[np.ones(len(b_eq), bool), found.multipliers_ub > 0]
    assert found.converged
    assert (gaps <= allowed).all()
    assert (np.abs(gaps) <= allowed)[binding].all()
    assert (found.multipliers_ub >= 0).all()


@pytest.mark.parametrize("name", SLOPES)
@pytest.mark.parametrize("seed", [*range(30), 41, 42, 50, 56, 98, 394])
def test_vectors(name, seed):
    rng, slope = np.random.default_rng(seed), SLOPES[name]
    n, spread = rng.integers(3, 30), rng.choice([1, 3, 6])
    shape = rng.integers(1, n + 3), n
    x0, z = points(name, spread * rng.normal(size=(2, n)))
    A = rng.normal(size=shape) if seed % 2 else 1.0 * (rng.random(shape) < 0.3)
    constraints = met_by(z, A, rng)
    found = eb.project(x0, named(name), *constraints)
    assert_feasible_and_complementary(found, *constraints, 1e-5 * x0 * (name == "squared"))

    wanted = slope(x0) - found.multipliers @ A
    allowed = 1e-11 * (np.abs(slope(x0)) + np.abs(found.multipliers) @ np.abs(A))
    box = {"bernoulli": (0, 1), "squared": (-np.inf, np.inf)}.get(name, (0, np.inf))
    with np.errstate(divide="ignore"):  # The slopes a few floats to either side of x.
        reach = 4 * np.spacing(np.abs(found.x))
        below, above = (slope(np.clip(found.x + side, *box)) for side in (-reach, reach))
    assert (wanted <= above + allowed).all()
    # At zero, the bound x ≥ 0 takes up any pull downwards.
    assert (wanted >= below - allowed)[found.x != 0].all()


@pytest.mark.parametrize("name", ["squared", "kl", "itakura_saito", "bernoulli", 0.5, 3])
@pytest.mark.parametrize("seed", [*range(20), 21, 28, 41, 124, 542])
def test_matrices(name, seed):
    rng, slope = np.random.default_rng(seed), SLOPES[name]
    d, spread = rng.integers(2, 7), rng.choice([1, 2, 3, 4])
    m, ends = rng.integers(1, d * (d + 1) // 2 + 3), []
    for _ in range(2):
        Q = np.linalg.qr(rng.normal(size=(d, d)))[0]
        ends.append((Q * points(name, spread * rng.normal(size=d))) @ Q.T)
    V = rng.normal(size=(m, d))
    A = V[:, :, None] * V[:, None] if seed % 2 else rng.normal(size=(m, d, d))
    (X0, Z), D = ends, eb.matrix_divergence(named(name))
    constraints = met_by(Z, A.reshape(m, -1), rng)
    found = eb.project(X0, D, *constraints)
    assert_feasible_and_complementary(found, *constraints, np.abs(found.x).mean())

    # X and the multipliers give a duality gap of zero: φ(X) + φ*(Θ) = tr(XΘ), on the eigenvalues.
    values, vectors = np.linalg.eigh(X0)
    pull = np.tensordot(found.multipliers, A + A.swapaxes(1, 2), 1) / 2
    natural = (vectors * slope(values)) @ vectors.T - pull
    scalar, x = named(name).generator, np.linalg.eigvalsh(found.x)
    x = x if name == "squared" else x.clip(0, 1 if name == "bernoulli" else None)
    terms = [
        scalar.value(x).sum(),
        scalar.conjugate.value(np.linalg.eigvalsh(natural)).sum(),
        -np.sum(found.x * natural),
    ]
    rounding = 1e-12 * np.sum(np.abs(found.x) * (np.abs(natural) + np.abs(pull)))
    assert abs(sum(terms)) <= 1e-9 * found.objective + 1e-12 * np.abs(terms).sum() + rounding
