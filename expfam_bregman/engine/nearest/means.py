"""From the sums of each group to its mean, and to the objective without a look at the rows."""

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.jit import kernel


@kernel(fastmath=False)  # A mean of ones must be exactly one.
def divide(
    sums: Array, origin: Array, centers: Array, low: float, high: float, means: Array
) -> int:
    """Fill ``means``, within the limits, and count the empty groups, which keep their centres."""
    (k, d), n_empty = centers.shape, 0
    for j in range(k):
        weight = sums[j, d]
        n_empty += weight == 0
        for c in range(d):
            mean = origin[c] + sums[j, c] / weight if weight != 0 else centers[j, c]
            means[j, c] = low if mean < low else high if mean > high else mean
    return n_empty


@kernel
def appraise(
    sums: Array,
    means: Array,
    centers: Array,
    potentials: Array,
    slopes: Array,
    walls: Array,
    old_centers: Array,
    old_slopes: Array,
) -> tuple[float, float, float]:
    """Σ W·[φ(c) + ∇φ(c)·(mean − c)], Σ W, and the divergences by which the centres have moved.

    The first is −∞ if a mean oversteps a wall. Each divergence is the mean of its two directions.
    """
    (k, d), explained, mass, shift, overstep = centers.shape, 0.0, 0.0, 0.0, 0.0
    for j in range(k):
        rise = 0.0
        for c in range(d):
            rise += slopes[j, c] * (means[j, c] - centers[j, c])
            shift += (slopes[j, c] - old_slopes[j, c]) * (centers[j, c] - old_centers[j, c])
        for c in range(walls.shape[1]):
            overstep += walls[j, c] * (means[j, c] - centers[j, c])
        explained, mass = explained + sums[j, d] * (potentials[j] + rise), mass + sums[j, d]
    return -np.inf if overstep > 0 else explained, mass, abs(shift) / 2


@kernel
def accumulate(change: Array, sums: Array, peaks: Array, pooled: bool, least_share: float) -> bool:
    """Add ``sums`` to ``change``, and say whether all are still ``least_share`` of their peaks.

    A sum that has fallen far below what it was has lost digits, or an exact zero. If the columns
    are ``pooled``, only the largest counts. ``peaks`` is kept up to date.
    """
    d, n_lost = sums.shape[1] - 2, 0
    for j in range(len(sums)):
        filled, largest = change[j, d + 1] + sums[j, d + 1] > 0, 0.0
        for c in range(d + 2):
            change[j, c] = change[j, c] + sums[j, c] if filled else 0.0
        for c in range(d if pooled else 0):
            largest = abs(change[j, c]) if abs(change[j, c]) > largest else largest
        for c in range(d - 1 if pooled else 0, d + 1):
            size = largest if pooled and c < d else abs(change[j, c])
            n_lost += filled & (size < least_share * peaks[j, c])
            peaks[j, c] = size if size > peaks[j, c] else peaks[j, c]
    return n_lost == 0
