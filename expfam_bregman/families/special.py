"""The gamma function and its derivatives without their leading terms, which would cancel."""

from collections.abc import Callable

import numpy as np
from scipy.special import digamma, gammaln, xlogy, zeta

from expfam_bregman._types import Array

_SERIES_FROM = 30.0  # From here on, the series below are exact to rounding.


def _far(z: Array) -> tuple[Array, Array, Array]:
    far = np.maximum(z, _SERIES_FROM)
    return np.minimum(z, _SERIES_FROM), far, 1 / (far * far)


def factorial_gap(z: Array) -> Array:
    """log z! − (z·log z − z), for z ≥ 0."""
    near, far, q = _far(z)
    tail = (1 / 12 - q * (1 / 360 - q * (1 / 1260 - q / 1680))) / far
    direct = gammaln(near + 1) - xlogy(near, near) + near
    return np.where(z < _SERIES_FROM, direct, np.log(2 * np.pi * far) / 2 + tail)


def digamma_gap(z: Array) -> Array:
    """log z − ψ(z), for z > 0."""
    near, far, q = _far(z)
    series = 0.5 / far + q * (1 / 12 - q * (1 / 120 - q * (1 / 252 - q / 240)))
    return np.where(z < _SERIES_FROM, np.log(near) - digamma(near), series)


def trigamma_gap(z: Array) -> Array:
    """ψ′(z) − 1/z, which is minus the slope of ``digamma_gap``."""
    near, far, q = _far(z)
    series = q * (0.5 + (1 / 6 - q * (1 / 30 - q * (1 / 42 - q / 30))) / far)
    out, small = np.asarray(series), np.asarray(z < _SERIES_FROM)
    out[small] = zeta(2, near[small]) - 1 / near[small]
    return out


def on_counts(function: Callable[[Array], Array], counts: Array) -> Array:
    """``function(counts)`` for whole numbers, looked up in a table where that is less work."""
    largest = np.max(counts, initial=0)
    if 2 * largest + 64 > np.size(counts):
        return function(counts)
    return function(np.arange(largest + 1)).take(counts.astype(np.intp))


def log_factorial(counts: Array) -> Array:
    return on_counts(lambda x: gammaln(x + 1), counts)
