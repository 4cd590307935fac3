"""The gamma function and its derivatives without their leading terms, which would cancel."""

from collections.abc import Callable

import numpy as np
from scipy.special import digamma, gammaln

from expfam_bregman._types import Array

_SERIES_FROM = 30.0  # From here on, the series below are exact to rounding.


def _far(z: Array) -> tuple[Array, Array, Array]:
    far = np.maximum(z, _SERIES_FROM)
    return np.minimum(z, _SERIES_FROM), far, 1 / (far * far)


def factorial_gap(z: Array) -> Array:
    """log z! − (z·log z − z), for z ≥ 0."""
    near, far, q = _far(z)
    tail = (1 / 12 - q * (1 / 360 - q * (1 / 1260 - q / 1680))) / far
    direct = gammaln(near + 1) - near * np.log(near + (near == 0)) + near
    return np.where(z < _SERIES_FROM, direct, np.log(2 * np.pi * far) / 2 + tail)


def digamma_gap(z: Array) -> Array:
    """log z − ψ(z), for z > 0."""
    near, far, q = _far(z)
    series = 0.5 / far + q * (1 / 12 - q * (1 / 120 - q * (1 / 252 - q / 240)))
    return np.where(z < _SERIES_FROM, np.log(near) - digamma(near), series)


def trigamma_gap(z: Array) -> Array:
    """ψ′(z) − 1/z, which is minus the slope of ``digamma_gap``."""
    # The gap at z exceeds that at z + 1 by 1/(z²·(z + 1)), and twelve steps reach the series.
    steps, r = 0.0, np.divide(1.0, z)
    for shift in range(1, 13):
        following = 1 / (z + shift)
        steps, r = steps + r * r * following, following
    q = r * r
    tail = 1 / 42 - q * (1 / 30 - q * (5 / 66 - q * (691 / 2730 - q * (7 / 6))))
    return steps + q * (0.5 + r * (1 / 6 - q * (1 / 30 - q * tail)))


def on_counts(function: Callable[[Array], Array], counts: Array) -> Array:
    """``function(counts)`` for whole numbers, looked up in a table where that is less work."""
    largest = np.max(counts, initial=0)
    if 2 * largest + 64 > np.size(counts):
        return function(counts)
    return function(np.arange(largest + 1)).take(counts.astype(np.intp))


def log_factorial(counts: Array) -> Array:
    return on_counts(lambda x: gammaln(x + 1), counts)
