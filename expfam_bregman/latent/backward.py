"""The backward projection: the table nearest to a model that has a given marginal in y."""

from functools import reduce

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import Entropy, Square
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.convex.roots import solve_increasing

_EPS = np.finfo(float).eps


def project_backward(
    generator: Separable, natural: Array, empirical: Array, weights_z: Array
) -> Array:
    """p = g(θ + s), with one shift s for each row of θ such that Σ w·p is ``empirical`` there."""
    # Measured from its row's maximum, θ keeps its digits next to a pole of g and cannot overflow.
    natural = natural - _row_maxima(natural)[:, None]
    if isinstance(generator, Entropy):  # A shift is a factor here, which gives Bayes' rule.
        p = np.exp(natural, out=natural)
        p *= (empirical / (p @ weights_z))[:, None]
        return p
    level = empirical / weights_z.sum()
    if isinstance(generator, Square):  # A shift adds the same to every cell.
        p = generator.conjugate.gradient(natural)
        return p + (level - p @ weights_z / weights_z.sum())[:, None]
    free = generator.domain.interior.contains(level)
    p = np.repeat(level[:, None], len(weights_z), axis=1)
    natural = natural[free]
    shift = _shifts(generator, natural, level[free], weights_z / weights_z.sum())
    p[free] = generator.conjugate.gradient(natural + shift[:, None])
    return p


def _shifts(generator: Separable, natural: Array, level: Array, shares: Array) -> Array:
    dual, floor = generator.conjugate, generator.domain.low
    target, spread = generator.gradient(level), _row_maxima(-natural)
    high = target + spread
    if floor > -np.inf:
        # The largest cell can hold no more than the whole row.
        most = floor + (level - floor) / shares[natural.argmax(axis=1)]
        inside = most < generator.domain.high
        cap = generator.gradient(np.where(inside, most, level))
        high = np.where(inside, np.minimum(high, cap), high)

    def residual(shift: Array) -> tuple[Array, Array]:
        moved = natural + shift[:, None]
        p = dual.gradient(moved)
        mean = p @ shares
        exact = np.abs(mean - level) <= 4 * _EPS * (np.abs(p) @ shares)
        # Seen through φ′ the equation is nearly linear, so Newton's method needs few steps.
        value = np.where(exact, 0.0, generator.gradient(mean) - target)
        return value, generator.curvature(mean) * (dual.curvature(moved) @ shares)

    margin = (high - target) / 16  # The root may be an end of the bracket, which is open.
    return solve_increasing(
        residual,
        np.minimum(target - natural @ shares, high),  # Exact if g were linear.
        np.maximum(target - margin, dual.domain.low + spread),
        np.minimum(high + margin, dual.domain.high),
    )


def _row_maxima(table: Array) -> Array:
    # NumPy is slow to reduce along a short last axis.
    return reduce(np.maximum, table.T) if table.shape[1] <= 16 else table.max(axis=1)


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
