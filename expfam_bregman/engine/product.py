"""Many rows times a small matrix, checked on the way."""

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.canonical import sparse_rows
from expfam_bregman.engine.jit import frozen, kernel
from expfam_bregman.engine.lanes import DOUBLE_WIDTH, aligned, load, put, spread, store, take, total
from expfam_bregman.threads import ordered_map, spans

_CELLS = 1 << 16


def mapped(X: Matrix, matrix: Array) -> tuple[Array, bool]:
    """X @ matrix, and whether X is surely finite, which is cheap to see on the way."""
    matrix = np.ascontiguousarray(matrix, float)
    (n, d), out = X.shape, np.empty((X.shape[0], matrix.shape[1]))
    step = max(_CELLS // max(matrix.shape), min(d, 1024), 16)

    @np.errstate(all="ignore")
    def fill(span: slice) -> float:
        if sparse.issparse(X):
            out[span] = (part := sparse_rows(X, span)) @ matrix
            return np.einsum("i->", part.data)
        rows, found, size = X[span], out[span], 0.0
        if X.flags.c_contiguous and 0 < matrix.shape[1] <= DOUBLE_WIDTH and X.size > _CELLS:
            return _narrow_product(frozen(rows), frozen(matrix), found)
        for piece in spans(len(rows), step):  # The check brings a piece into the cache.
            part = rows[piece]
            size += np.vdot(part, part) if part.flags.c_contiguous else np.einsum("ij->", part)
            np.matmul(part, matrix, out=found[piece])
        return size

    return out, bool(np.isfinite(list(ordered_map(fill, spans(n, 4 * step)))).all())


@kernel
def _narrow_product(X: Array, matrix: Array, out: Array) -> float:
    """Fill ``out``, whose rows fit a line, and return its sum, which is finite only if X is."""
    width, sums = out.shape[1], spread(0.0)
    lines = aligned(len(matrix), DOUBLE_WIDTH)
    for j in range(len(matrix)):
        store(lines, j, take(matrix, j * width, width))
    for i in range(len(X)):
        row = spread(0.0)
        for j in range(X.shape[1]):
            row = row + spread(np.float64(X[i, j])) * load(lines, j)
        put(out, i * width, width, row)
        sums = sums + row
    return total(sums)
