"""Scores of long rows, with the columns along the vector lanes.

For a few components, transposing the rows into tiles would take longer than the product.
"""

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.jit import inner, kernel

_SPAN = 512  # Columns of four rows that stay in the fastest cache.


@inner
def _centre(matrix: Array, origin: Array, row: int, first: int, z: Array) -> int:
    """Fill z from four rows, of which the last may repeat. Returns the number of columns."""
    shift = origin[first : first + _SPAN]
    for m in range(4):
        x = matrix[min(row + m, len(matrix) - 1), first : first + _SPAN]
        for j in range(len(x)):
            z[m, j] = x[j] - shift[j]
    return len(shift)


@kernel
def scores(matrix: Array, origin: Array, coefficients: Array) -> Array:
    """(components, rows), for the features 1, z = row − origin and any squares of leading z."""
    (n, d), z = matrix.shape, np.empty((4, _SPAN))
    out = np.empty((len(coefficients), n))
    for c in range(len(out)):
        for i in range(n):
            out[c, i] = coefficients[c, 0]
    for first in range(0, d, _SPAN):
        for row in range(0, n, 4):
            size = _centre(matrix, origin, row, first, z)
            for c in range(len(out)):
                a, b = coefficients[c, 1 + first :], coefficients[c, 1 + d + first :][:size]
                s0 = s1 = s2 = s3 = 0.0
                for j in range(len(b)):
                    s0 += z[0, j] * (a[j] + b[j] * z[0, j])
                    s1 += z[1, j] * (a[j] + b[j] * z[1, j])
                    s2 += z[2, j] * (a[j] + b[j] * z[2, j])
                    s3 += z[3, j] * (a[j] + b[j] * z[3, j])
                for p in range(np.uintp(len(b)), np.uintp(size)):
                    s0, s1 = s0 + z[0, p] * a[p], s1 + z[1, p] * a[p]
                    s2, s3 = s2 + z[2, p] * a[p], s3 + z[3, p] * a[p]
                for m, total in enumerate((s0, s1, s2, s3)):
                    if row + m < n:
                        out[c, row + m] += total
    return out
