"""Reading the rows of a dense or sparse matrix a block at a time."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix

_CELLS = 1 << 16


def rows_of(X: Matrix, which: Array | slice) -> Array:
    """Some rows, dense and in double precision."""
    rows = X[which]
    return np.asarray(rows.toarray() if sparse.issparse(rows) else rows, dtype=float)


def difference(x: Array, y: Array) -> Array:
    """x − y, where entries that differ in their last bits alone count as equal."""
    gap = x - y
    gap[np.abs(gap) <= 2 * np.finfo(float).eps * np.abs(x)] = 0.0
    return gap


def differences(X: Matrix, pairs: Array) -> Iterator[Array]:
    """The first row of each pair minus the second, in blocks."""
    for span in _spans(len(pairs), X.shape[1]):
        yield difference(rows_of(X, pairs[span, 0]), rows_of(X, pairs[span, 1]))


def principal_axes(
    X: Matrix, prepare: Callable[[Array], Array] = np.asarray
) -> tuple[Array, Array]:
    """The non-zero singular values of the prepared rows, and the right vectors as columns.

    It goes through QR, since XᵀX would lose half the digits by which to judge the rank.
    """
    n, d = X.shape
    R = np.empty((0, d))
    for span in _spans(n, d):
        R = np.asarray(np.linalg.qr(np.vstack([R, prepare(rows_of(X, span))]), mode="r"))
    lengths = np.linalg.norm(R, axis=0)
    unit_free = np.linalg.svd(R / np.where(lengths > 0, lengths, 1.0), compute_uv=False)
    rank = np.count_nonzero(unit_free > max(1e-12, np.finfo(X.dtype).eps) * unit_free[0])
    _, values, axes = np.linalg.svd(R, full_matrices=False)
    rank = min(rank, np.count_nonzero(values))
    return values[:rank], axes[:rank].T


def _spans(n_rows: int, width: int) -> Iterator[slice]:
    step = max(_CELLS // width, width)
    return (slice(first, first + step) for first in range(0, n_rows, step))
