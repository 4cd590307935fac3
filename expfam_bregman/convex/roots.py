"""Many monotone scalar equations, solved at once."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from expfam_bregman._types import Array

_MAX_STEPS = 200
_EPS = np.finfo(float).eps
_SIGN = np.int64(np.iinfo(np.int64).min)


def solve_increasing(
    residual: Callable[[Array], tuple[Array, Array]],
    start: ArrayLike,
    low: ArrayLike = -np.inf,
    high: ArrayLike = np.inf,
) -> Array:
    """Find the root of each increasing function inside its open bracket (low, high).

    ``residual(x)`` returns values and slopes, shaped like ``x``. Newton steps are taken while they
    stay in the bracket and keep shrinking; bisection takes over otherwise. An equation without a
    root ends next to the nearer end of its bracket.
    """
    x, low, high = (np.array(a, dtype=float) for a in np.broadcast_arrays(start, low, high))
    if not (within := (x > low) & (x < high)).all():
        x = np.where(within, x, _between(low, high))
    last = before_last = np.full(x.shape, np.inf)
    done = np.zeros(x.shape, dtype=bool)
    with np.errstate(all="ignore"):
        origin = x
        for _ in range(_MAX_STEPS):
            value, slope = residual(x)
            # A formula that overflows to NaN does so far from the start, beyond the root.
            too_high = np.where(np.isnan(value), x > origin, value > 0)
            low, high = np.where(too_high, low, x), np.where(too_high, x, high)
            step = np.where(value == 0, 0.0, value / np.where(np.isinf(slope), np.nan, slope))
            size, newton = np.abs(step), x - step
            stalled = size > before_last / 3
            # Tiny steps that no longer shrink are rounding noise in the residual.
            done |= size <= np.where(stalled, 1e4, 2) * _EPS * np.abs(x)
            if done.all():
                break
            usable = done | ((newton > low) & (newton < high) & ~stalled)
            proposal = newton if usable.all() else np.where(usable, newton, _between(low, high))
            done |= (proposal <= low) | (proposal >= high)
            last, before_last = np.abs(proposal - x), last
            x = np.where(done, x, proposal)
    return x


def _between(low: Array, high: Array) -> Array:
    """Halve the number of floats in a bracket, so that 64 halvings settle any scale."""

    def flip(bits: Array) -> Array:
        return np.where(bits < 0, _SIGN - np.minimum(bits, 0), bits)

    a, b = flip(low.view(np.int64)), flip(high.view(np.int64))
    return flip((a >> 1) + (b >> 1) + (a & b & 1)).view(float)
