"""Compiled loops over many small covariance matrices, and over rows centred on each mean."""

from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.jit import kernel
from expfam_bregman.engine.lanes import DOUBLE_WIDTH as _LINE
from expfam_bregman.engine.lanes import load, spread, store

_TILE = 32


@kernel
def factor(covariances: Array, floors: Array, invert: bool) -> tuple[Array, Array, Array]:
    """Cholesky's method with a floor under each pivot, which raises the diagonal in place.

    ``floors`` has two rows. The first always holds. The second keeps nearly collinear columns
    well conditioned, and gives way in a component that is narrow of itself.
    Returns the inverse factors (their diagonals, unless asked to ``invert``), the pivots and the
    floors that applied.
    """
    count, d = covariances.shape[:2]
    whitening, pivots = np.zeros((count, d, d)), np.empty((count, d))
    applied, lower = np.empty((count, d)), np.empty((d, d))
    for c in range(count):
        matrix, inverse = covariances[c], whitening[c]
        for i in range(d):
            for j in range(i + 1):
                rest = matrix[i, j]
                for m in range(j):
                    rest -= lower[i, m] * lower[j, m]
                lower[i, j] = rest * inverse[j, j]
            own = matrix[i, i]
            if rest < -1e-9 * abs(own):
                # Correlations that no covariance can have are scaled back, or errors would explode.
                shrink = (
                    np.sqrt(max(own + max(rest, -own / 2), 0.0) / (own - rest)) if own > 0 else 0.0
                )
                for j in range(i):
                    lower[i, j] *= shrink
                    matrix[i, j] = matrix[j, i] = shrink * matrix[i, j]
                rest = own - shrink**2 * (own - rest)
            applied[c, i] = max(floors[0, i], min(floors[1, i], 1e-6 * own), 1e-14 * own)
            if not rest >= applied[c, i]:
                matrix[i, i] = (own - rest) + applied[c, i]
                rest = applied[c, i]
            pivots[c, i], scale = rest, 1 / np.sqrt(rest)
            for m in range(i if invert else 0):
                weight = lower[i, m] * scale
                for j in range(m + 1):
                    inverse[i, j] -= weight * inverse[m, j]
            inverse[i, i] = scale
    return whitening, pivots, applied


@kernel
def natural(
    means: Array, covariances: Array, whitening: Array, pivots: Array
) -> tuple[Array, Array]:
    """Coefficients for [1, z, upper triangle of zzᵀ], and the size of the terms they make."""
    count, d = means.shape
    out, sizes = np.zeros((count, 1 + d + d * (d + 1) // 2)), np.zeros(count)
    for c in range(count):
        place = 1 + d
        for i in range(d):
            out[c, 0] -= 0.5 * np.log(2 * np.pi * pivots[c, i])
            for j in range(i, d):
                precision = 0.0
                for m in range(j, d):
                    precision += whitening[c, m, i] * whitening[c, m, j]
                half = 0.5 * precision if i == j else precision
                out[c, 0] -= half * means[c, i] * means[c, j]
                out[c, 1 + i] += half * means[c, j]
                out[c, 1 + j] += half * means[c, i]
                out[c, place] = -half
                sizes[c] += 2 * abs(half * (means[c, i] * means[c, j] + covariances[c, i, j]))
                place += 1
    return out, sizes


@kernel
def complete(z: Array, shares: Array, precision: Array, total: Array, deviance: Array) -> None:
    """Put conditional means in the gaps of centred rows.

    Adds the conditional covariances, weighted by ``shares``, to ``total``, and corrects each row's
    ``deviance`` (−2 log p) so that it is that of the observed cells alone.
    """
    d = len(precision)
    gaps, inverse, pull = np.empty(d, np.intp), np.empty((d, d)), np.empty(d)
    for row in range(len(z)):
        m = 0
        for j in range(d):
            if np.isnan(z[row, j]):
                gaps[m], z[row, j] = j, 0.0
                m += 1
        for a in range(m):
            pull[a] = 0.0
            for j in range(d):
                pull[a] += precision[gaps[a], j] * z[row, j]
            for b in range(m):
                inverse[a, b] = precision[gaps[a], gaps[b]]
        for p in range(m):  # Gauss-Jordan elimination, in place.
            pivot, inverse[p, p] = inverse[p, p], 1.0
            deviance[row] += np.log(pivot / (2 * np.pi))
            for b in range(m):
                inverse[p, b] /= pivot
            for a in range(m):
                if a != p:
                    multiple, inverse[a, p] = inverse[a, p], 0.0
                    for b in range(m):
                        inverse[a, b] -= multiple * inverse[p, b]
        for a in range(m):
            for b in range(m):
                z[row, gaps[a]] -= inverse[a, b] * pull[b]
                total[gaps[a], gaps[b]] += shares[row] * inverse[a, b]


@kernel(inline="always")
def _four(
    a: Array, at: int, across: int, along: int, b: Array, line: int, lines: int, count: int
) -> Any:
    """A block of a matrix product: for m < 4, the sum over t < count of a[m, t]·b[t, line].

    ``a`` is flat, with its entry (m, t) at at + m·across + t·along. A row of ``b`` has ``lines``.
    Unlike BLAS's, this product can stop where a triangular or symmetric matrix ends.
    """
    s0 = s1 = s2 = s3 = spread(0.0)
    for t in range(count):
        x, place = load(b, t * lines + line), np.uintp(at + t * along)
        s0 = s0 + spread(a[place]) * x
        s1 = s1 + spread(a[place + np.uintp(across)]) * x
        s2 = s2 + spread(a[place + np.uintp(2 * across)]) * x
        s3 = s3 + spread(a[place + np.uintp(3 * across)]) * x
    return s0, s1, s2, s3


@kernel
def deviances(X: Array, means: Array, whitening: Array, has_gaps: bool) -> Array:
    """Squared Mahalanobis distances (components, rows), with ``complete``'s correction."""
    n, d = X.shape
    lines = -(-d // _LINE)
    out, z, unused = np.zeros((len(means), n)), np.zeros((_TILE, d)), np.zeros((d, d))
    upper, squares, flat = np.zeros((d, lines * _LINE)), np.empty((_TILE, _LINE)), z.ravel()
    for c in range(len(means)):
        precision = np.dot(whitening[c].T, whitening[c]) if has_gaps else unused
        for i in range(d):
            for j in range(i, d):
                upper[i, j] = whitening[c, j, i]
        for first in range(0, n, _TILE):
            rows, target = X[first : first + _TILE], out[c, first : first + _TILE]
            for i in range(len(rows)):
                for j in range(d):
                    z[i, j] = rows[i, j] - means[c, j]
            if has_gaps:
                complete(z[: len(rows)], np.zeros(len(rows)), precision, unused, target)
            for i in range(0, len(rows), 4):
                t0 = t1 = t2 = t3 = spread(0.0)
                for line in range(lines):
                    count = min(d, (line + 1) * _LINE)
                    s0, s1, s2, s3 = _four(flat, i * d, d, 1, upper, line, lines, count)
                    t0, t1, t2, t3 = t0 + s0 * s0, t1 + s1 * s1, t2 + s2 * s2, t3 + s3 * s3
                for m, total in enumerate((t0, t1, t2, t3)):
                    store(squares, i + m, total)
            for j in range(min(d, _LINE)):
                for i in range(len(rows)):
                    target[i] += squares[i, j]
    return out


@kernel
def scatter(
    X: Array, shares: Array, means: Array, whitening: Array, has_gaps: bool
) -> tuple[Array, Array]:
    """The weighted sums of z and the upper triangle of zzᵀ, for z = x − mean.

    Negligible shares are skipped, and in many columns most are.
    """
    n, d = X.shape
    lines = -(-d // _LINE)
    width = lines * _LINE
    firsts, seconds = np.zeros(means.shape), np.zeros((len(means), width, width))
    z, weighted = np.zeros((_TILE, width)), np.zeros((_TILE, width))
    own, unused, flat = np.empty(_TILE), np.zeros(_TILE), weighted.ravel()
    for c in range(len(means)):
        least, row, second = 0.0, 0, seconds[c]
        precision = np.dot(whitening[c].T, whitening[c]) if has_gaps else second
        for i in range(n):
            least += 1e-20 / n * shares[c, i]
        while row < n:
            count = 0
            while row < n and count < _TILE:
                if shares[c, row] > least:
                    own[count] = shares[c, row]
                    for j in range(d):
                        z[count, j] = X[row, j] - means[c, j]
                    count += 1
                row += 1
            if has_gaps:
                complete(z[:count], own, precision, second, unused)
            for i in range(count):
                for j in range(d):
                    weighted[i, j] = own[i] * z[i, j]
                    firsts[c, j] += weighted[i, j]
            for line in range(lines):
                for i in range(0, min(d, (line + 1) * _LINE), 4):
                    for m, total in enumerate(_four(flat, i, 1, width, z, line, lines, count)):
                        place = (i + m) * lines + line
                        store(second, place, load(second, place) + total)
    return firsts, seconds
