"""Reading the rows of a dense or sparse matrix a block at a time."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.threads import ordered_map, spans

_CELLS = 1 << 16


def rows_of(X: Matrix, which: Array | slice) -> Array:
    """Some rows, dense and in double precision."""
    if sparse.issparse(X):
        return X[which].toarray().astype(float, copy=False)
    # ``take`` is quicker than indexing, but would copy all of an array in another order.
    by_take = X.flags.c_contiguous and not isinstance(which, slice)
    return np.asarray(X.take(which, axis=0) if by_take else X[which], dtype=float)


def row_blocks(X: Matrix) -> Iterator[Array]:
    return (rows_of(X, span) for span in _spans(*X.shape))


def column_blocks(X: Matrix) -> Iterator[tuple[slice, Array]]:
    for span in spans(X.shape[1], max(_CELLS // X.shape[0], 1)):
        yield span, rows_of(X[:, span], slice(None))


def difference(x: Array, y: Array) -> Array:
    """x − y, where entries that differ in their last bits alone count as equal."""
    gap = x - y
    gap[np.abs(gap) <= 2 * np.finfo(float).eps * np.abs(x)] = 0.0
    return gap


def differences(X: Matrix, pairs: Array) -> Iterator[Array]:
    """The first row of each pair minus the second, in blocks."""
    for span in _spans(len(pairs), X.shape[1]):
        yield difference(rows_of(X, pairs[span, 0]), rows_of(X, pairs[span, 1]))


def distances(X: Matrix, pairs: Array, matrix: Matrix) -> Array:
    """The length of each pair's difference times ``matrix``."""

    def lengths(span: slice) -> Array:
        moves = (rows_of(X, pairs[span, 0]) - rows_of(X, pairs[span, 1])) @ matrix
        return np.sqrt(np.einsum("ij,ij->i", moves, moves))

    return np.concatenate(list(ordered_map(lengths, _spans(len(pairs), X.shape[1], 2 * _CELLS))))


def extremes(X: Matrix) -> tuple[Array, Array]:
    """The least and the greatest entry of each column."""
    n, d = X.shape
    if sparse.issparse(X):
        has_zero = np.bincount(X.indices, minlength=d) < n
        low, high = np.where(has_zero, 0.0, np.inf), np.where(has_zero, 0.0, -np.inf)
        np.minimum.at(low, X.indices, entries := X.data.astype(float, copy=False))
        np.maximum.at(high, X.indices, entries)
        return low, high
    if X.flags.c_contiguous and (whole := n - n % 64):  # NumPy is slow along short rows.
        wide = X[:whole].reshape(-1, 64 * d)
        X = np.vstack([wide.min(axis=0).reshape(-1, d), wide.max(axis=0).reshape(-1, d), X[whole:]])
    return X.min(axis=0).astype(float), X.max(axis=0).astype(float)


def principal_axes(
    X: Matrix, prepare: Callable[[Array], Array] = np.asarray
) -> tuple[Array, Array]:
    """The non-zero singular values of the prepared rows, and the right vectors as columns.

    It goes through QR, since XᵀX would lose half the digits by which to judge the rank.
    """
    R = np.empty((0, X.shape[1]))
    for rows in row_blocks(X):
        R = np.asarray(np.linalg.qr(np.vstack([R, prepare(rows)]), mode="r"))
    lengths = np.hypot.reduce(np.abs(R), axis=0)
    unit_free = np.linalg.svd(R / np.where(lengths > 0, lengths, 1.0), compute_uv=False)
    rank = np.count_nonzero(unit_free > max(1e-12, np.finfo(X.dtype).eps) * unit_free[0])
    _, values, axes = np.linalg.svd(R, full_matrices=False)
    rank = min(rank, np.count_nonzero(values))
    return values[:rank], axes[:rank].T


def _spans(n_rows: int, width: int, cells: int = _CELLS) -> list[slice]:
    return spans(n_rows, max(cells // width, width))
