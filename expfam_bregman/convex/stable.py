"""The two logarithmic gaps from which the shipped divergences are built, accurate to 1e-13.

Both take the difference of their arguments as well, since callers often know it more exactly than
the rounded arguments do.
"""

import numpy as np

from expfam_bregman._types import Array


def ratio_gap(u: Array, v: Array, difference: Array) -> Array:
    """u/v − log(u/v) − 1, for ``difference`` = u − v."""
    with np.errstate(all="ignore"):
        gap = np.asarray(u / v, order="C")
        if gap.size and 0.92 < gap.flat[0] < 1.08 and gap.min() > 0.92 and gap.max() < 1.08:
            return _near_one(np.divide(difference, v, out=gap))
        log = np.log(gap)
        gap -= 1
        gap -= log
        if (near := np.flatnonzero(gap < 0.004)).size:
            gap.ravel()[near] = _near_one(np.broadcast_to(difference / v, gap.shape).ravel()[near])
        if not np.isfinite(gap).all():
            extreme = ~np.isfinite(gap)
            u, v = (np.broadcast_to(a, gap.shape)[extreme] for a in (u, v))
            by_logs = np.where(v == 0, np.inf, u / v - 1 - np.log(u) + np.log(v))
            gap[extreme] = np.where(u == v, 0.0, by_logs)
    return gap


def _near_one(x: Array) -> Array:
    """x − log(1 + x), in place. The log is 2·artanh(s), whose leading term is cancelled by hand."""
    s = x / (2 + x)
    q = s * s
    tail = q * (2 / 13)
    for odd in 11, 9, 7, 5, 3:
        tail += 2 / odd
        tail *= q
    x -= tail
    x *= s
    return x


def entropy_gap(u: Array, v: Array, difference: Array) -> Array:
    """u·log(u/v) − u + v, for ``difference`` = u − v."""
    # Zeros are the common case in counts, and an entry this small contributes v to the last digit.
    if np.min(u, initial=np.inf) > 1e-300 * np.max(v, initial=0.0):
        return u * ratio_gap(v, u, -difference)
    negligible = u <= 1e-300 * v
    u = np.where(negligible, np.where(v > 0, 2 * v, 1.0), u)
    return np.where(negligible, v, u * ratio_gap(v, u, -difference))
