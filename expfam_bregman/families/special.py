"""The gamma function and its derivatives without their leading terms, which would cancel."""

import math
from collections.abc import Callable

import numpy as np
lazy from scipy.special import gammaln

from expfam_bregman._types import Array
from expfam_bregman.engine.jit import kernel

_SERIES_FROM = 30.0  # From here on, Stirling's series is exact to rounding.


def factorial_gap(z: Array) -> Array:
    """log z! − (z·log z − z), for z ≥ 0."""
    return _factorial_gap(_flat(z)).reshape(np.shape(z))


def _flat(z: Array) -> Array:
    return np.array(z, dtype=float, order="C").ravel()


@kernel(fastmath=False)
def _factorial_gap(points: Array) -> Array:
    out = np.empty(len(points))
    for i, z in enumerate(points):
        if z < _SERIES_FROM:
            out[i] = math.lgamma(z + 1) - z * (math.log(z) - 1) if z else 0.0
        else:
            q = 1 / (z * z)
            tail = (1 / 12 - q * (1 / 360 - q * (1 / 1260 - q / 1680))) / z
            out[i] = math.log(2 * math.pi * z) / 2 + tail
    return out


def polygamma_gaps(z: Array) -> Array:
    """log z − ψ(z) and minus its slope, ψ′(z) − 1/z, for z > 0."""
    return _polygamma_gaps(_flat(z)).reshape(2, *np.shape(z))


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


def digamma_gap_inverse(gap: Array) -> Array:
    """The z at which log z − ψ(z) equals ``gap``."""
    return _digamma_gap_inverse(_flat(gap)).reshape(np.shape(gap))


@kernel(fastmath=False)
def _digamma_gap_inverse(gaps: Array) -> Array:
    roots = np.empty(len(gaps))
    for i, gap in enumerate(gaps):
        # The first guess solves a rational approximation, and is within 1.5%.
        rough = (math.sqrt((gap - 3) ** 2 + 24 * gap) + gap - 3) / 2
        roots[i] = 1 / (2 * gap if gap < 1e-4 else rough)
    for _ in range(3):
        found = _polygamma_gaps(roots)
        for i, z in enumerate(roots):
            # In 1/z the equation is nearly linear.
            roots[i] = z / (1 - (found[0, i] - gaps[i]) / (z * found[1, i]))
    return roots


def on_counts(function: Callable[[Array], Array], counts: Array) -> Array:
    """``function(counts)`` for whole numbers, looked up in a table where that is less work."""
    largest = np.max(counts, initial=0)
    if 2 * largest + 64 > np.size(counts):
        return function(counts)
    return function(np.arange(largest + 1)).take(counts.astype(np.intp))


def log_factorial(counts: Array) -> Array:
    return on_counts(lambda x: gammaln(x + 1), counts)
