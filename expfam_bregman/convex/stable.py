"""The two logarithmic gaps from which the shipped divergences are built, accurate to 1e-13.

Both take the difference of their arguments as well, since callers often know it more exactly than
the rounded arguments do.
"""

import numpy as np

from expfam_bregman._types import Array


def ratio_gap(u: Array, v: Array, difference: Array) -> Array:
    """u/v − log(u/v) − 1, for ``difference`` = u − v."""
    with np.errstate(all="ignore"):
        ratio = u / v
        gap = np.asarray(ratio - 1 - np.log(ratio))
        near = np.flatnonzero(gap < 0.004)
        if near.size:
            x = np.broadcast_to(difference / v, gap.shape).take(near)
            # log(1 + x) = 2·artanh(s), whose leading term cancels against x by hand.
            s = x / (2 + x)
            q = s * s
            tail = 1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9 + q * (1 / 11 + q / 13))))
            gap.put(near, s * (x - 2 * q * tail))
        if not np.isfinite(gap).all():
            extreme = ~np.isfinite(gap)
            u, v = (np.broadcast_to(a, gap.shape)[extreme] for a in (u, v))
            by_logs = np.where(v == 0, np.inf, u / v - 1 - np.log(u) + np.log(v))
            gap[extreme] = np.where(u == v, 0.0, by_logs)
    return gap


def entropy_gap(u: Array, v: Array, difference: Array) -> Array:
    """u·log(u/v) − u + v, for ``difference`` = u − v."""
    # Zeros are the common case in counts, and an entry this small contributes v to the last digit.
    negligible = u <= 1e-300 * v
    if not np.any(negligible):
        return u * ratio_gap(v, u, -difference)
    u = np.where(negligible, np.where(v > 0, 2 * v, 1.0), u)
    return np.where(negligible, v, u * ratio_gap(v, u, -difference))
