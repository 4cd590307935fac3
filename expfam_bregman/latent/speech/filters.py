"""All-pole filters, and integrals over frequency."""

from functools import lru_cache

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine import checks
from expfam_bregman.engine.jit import frozen


def levinson(lags: Array) -> tuple[Array, Array]:
    """For each row of autocorrelations, the stable filter (1, a₁, ..., aₚ) and its gain σ²."""
    # A trace of white noise keeps the equations solvable for a pure tone.
    lags, steps = lags.copy(), np.arange(lags.shape[1] - 1)
    lags[:, 0] *= 1 + 1e-13
    toeplitz, filters = lags[:, np.abs(steps - steps[:, None])], np.ones(lags.shape)
    filters[:, 1:] = -np.linalg.solve(toeplitz, lags[:, 1:, None])[..., 0]
    return filters, np.vecdot(filters, lags)


@lru_cache(maxsize=8)
def trapezoid(n_bins: int) -> Array:
    return frozen(np.r_[0.5, np.ones(n_bins - 2), 0.5] / (n_bins - 1))


def check_order(order: int, n_bins: int) -> int:
    if checks.check_count(order, "order") >= n_bins - 1:
        raise ValueError(f"order={order} needs at least {order + 2} frequency bins, got {n_bins}.")
    return int(order)
