"""The gamma function and its derivatives without their leading terms, which would cancel."""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaln

from expfam_bregman._types import Array
from expfam_bregman.engine.jit import kernel

_SERIES_FROM = 30.0  # From here on, Stirling's series is exact to rounding.


def factorial_gap(z: Array) -> Array:
    """log z! − (z·log z − z), for z ≥ 0."""
    near, far = np.minimum(z, _SERIES_FROM), np.maximum(z, _SERIES_FROM)
    q = 1 / (far * far)
    tail = (1 / 12 - q * (1 / 360 - q * (1 / 1260 - q / 1680))) / far
    direct = gammaln(near + 1) - near * np.log(near + (near == 0)) + near
    return np.where(z < _SERIES_FROM, direct, np.log(2 * np.pi * far) / 2 + tail)


def polygamma_gaps(z: Array) -> Array:
    """log z − ψ(z) and minus its slope, ψ′(z) − 1/z, for z > 0."""
    return _polygamma_gaps(np.array(z, dtype=float).ravel()).reshape(2, *np.shape(z))


@kernel(fastmath=False)
def _polygamma_gaps(points: Array) -> Array:
    out = np.zeros((2, len(points)))
    for i, z in enumerate(points):
        if z < 12:  # Twelve steps of ψ(z + 1) = ψ(z) + 1/z reach the series.
            first, second, r = -np.log1p(12 / z), 0.0, 1 / z
            for _ in range(12):
                z += 1
                first, second, r = first + r, second + r * r / z, 1 / z
            out[0, i], out[1, i] = first, second
        r = 1 / z
        q = r * r
        tail = 1 / 252 - q * (1 / 240 - q * (1 / 132 - q * (691 / 32760)))
        out[0, i] += 0.5 * r + q * (1 / 12 - q * (1 / 120 - q * tail))
        tail = 1 / 42 - q * (1 / 30 - q * (5 / 66 - q * (691 / 2730 - q * (7 / 6))))
        out[1, i] += q * (0.5 + r * (1 / 6 - q * (1 / 30 - q * tail)))
    return out


def on_counts(function: Callable[[Array], Array], counts: Array) -> Array:
    """``function(counts)`` for whole numbers, looked up in a table where that is less work."""
    largest = np.max(counts, initial=0)
    if 2 * largest + 64 > np.size(counts):
        return function(counts)
    return function(np.arange(largest + 1)).take(counts.astype(np.intp))


def log_factorial(counts: Array) -> Array:
    return on_counts(lambda x: gammaln(x + 1), counts)
