"""The backward projection: the table nearest to a model that has a given marginal in y."""

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import Entropy, Square
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.convex.roots import solve_increasing

_EPS, _NEAR = np.finfo(float).eps, 1e-8
_UNGUARDED_STEPS = 5  # Keeping a bracket costs as much as a step, and is seldom needed.


def project_backward(
    generator: Separable, natural: Array, empirical: Array, weights_z: Array
) -> Array:
    """p = g(θ + s), with one shift s for each row of θ such that Σ w·p is ``empirical`` there."""
    # NumPy is slow along a short last axis, so from here on y runs along the last.
    natural = np.array(natural.T, order="C")
    # Measured from its maximum, θ keeps its digits next to a pole of g and cannot overflow.
    natural -= natural.max(axis=0)
    if isinstance(generator, Entropy):  # A shift is a factor here, which gives Bayes' rule.
        p = np.exp(natural, out=natural)
        p *= empirical / (weights_z @ p)
        return p.T
    total = weights_z.sum()
    level, shares = empirical / total, weights_z / total
    if isinstance(generator, Square):  # A shift adds the same to every cell.
        p = generator.conjugate.gradient(natural)
        return (p + (level - shares @ p)).T
    if (free := generator.domain.interior.contains(level)).all():
        return _shifted(generator, natural, level, shares).T
    p = np.tile(level, (len(shares), 1))
    p[:, free] = _shifted(generator, natural.compress(free, axis=1), level[free], shares)
    return p.T


def _shifted(generator: Separable, natural: Array, level: Array, shares: Array) -> Array:
    """g(θ + s) with the mean ``level`` in each column, whose largest θ is zero."""
    dual, domain = generator.conjugate, generator.domain
    target, spread = generator.gradient(level), -natural.min(axis=0)
    high = target + spread
    if domain.low > -np.inf:
        # The largest cell can hold no more than the whole column.
        share = shares[0] if shares.min() == shares.max() else shares[natural.argmax(axis=0)]
        most = domain.low + (level - domain.low) / share
        inside = most < domain.high
        cap = generator.gradient(np.where(inside, most, level))
        high = np.where(inside, np.minimum(high, cap), high)
    margin = (high - target) / 16  # The root may be an end of the bracket, which is open.
    low = np.maximum(target - margin, dual.domain.low + spread)
    start = np.minimum(target - shares @ natural, high)  # Exact if g were linear.
    slack = _NEAR * np.minimum(np.abs(level), domain.high - level) + 4 * _EPS * np.abs(level)

    def cells(shift: Array) -> tuple[Array, Array, Array, Array]:
        """p, its slopes, its mean, and where the slopes close the gap to the last digit."""
        p = dual.gradient(natural + shift)
        mean, noise = shares @ p, 4 * _EPS * (shares @ np.abs(p)) if domain.low < 0 else 0.0
        bends = np.where(p > domain.low, 1 / generator.curvature(p), 0.0)
        return p, bends, mean, np.abs(level - mean) <= slack + noise

    def newton(p: Array, bends: Array, mean: Array, near: Array) -> tuple[Array, Array]:
        # Seen through φ′ the equation is nearly linear, so Newton's method needs few steps.
        value = np.where(near, 0.0, generator.gradient(mean) - target)
        return value, generator.curvature(mean) * (shares @ bends)

    with np.errstate(all="ignore"):
        shift = start
        for _ in range(_UNGUARDED_STEPS):
            if (found := cells(shift))[3].all():
                break
            shift = np.minimum(np.maximum(shift - np.divide(*newton(*found)), low), high)
        else:
            top = np.minimum(high + margin, dual.domain.high)
            start = np.where((low < shift) & (shift < top), shift, start)
            found = cells(solve_increasing(lambda s: newton(*cells(s)), start, low, top))
        p, bends, mean, near = found
        rest = bends * ((level - mean) / (shares @ bends))
        p = np.where(near & np.isfinite(rest), p + rest, p)
    return np.minimum(np.maximum(p, domain.low), domain.high)


def check_marginal(generator: Separable, empirical: Array, weights_z: Array) -> None:
    """Refuse a marginal for which no table has a finite divergence."""
    level, domain = empirical / weights_z.sum(), generator.domain
    bad = ~domain.contains(level) | (level >= domain.high)
    if not bad.any():
        return
    row = int(bad.argmax())
    value = empirical[row]
    if not np.isfinite(value):
        remedy = "Every value must be finite."
    elif level[row] >= domain.high:
        limit = domain.high * weights_z.sum()
        remedy = f"It must stay below {limit:g}: normalise it, or measure y in smaller units."
    elif value == 0:
        remedy = "The divergence is infinite at zero. Set smoothing, say to 0.01, or choose 'kl'."
    else:
        remedy = f"Negative or too small: the divergence needs values in {domain}."
    raise ValueError(
        f"The empirical marginal is {value:g} in row {row}, which the {generator.name!r} "
        f"divergence cannot fit. {remedy}"
    )
