"""Divergences of many rows from many centres, as one matrix product."""

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.legendre import CANCELLATION, Legendre

_CELLS = 1 << 16  # Temporaries of this many entries stay in the cache.


class Points:
    """Validated rows, with the part of the divergence that no centre changes worked out once.

    D(x, μ) = φ(x) − x·∇φ(μ) + [μ·∇φ(μ) − φ(μ)] is a matrix product, but it cancels where x is near
    μ. Those entries are recomputed from the generator's stable form.
    """

    def __init__(self, generator: Legendre, X: Matrix) -> None:
        self.generator, self.X = generator, X
        centred = generator.shift_invariant and not sparse.issparse(X) and len(X) > 0
        self._origin = np.median(X[:: 1 + len(X) // 16], axis=0) if centred else None
        self._moved = X - self._origin if centred else X
        self._values, self._sizes = _row_values(generator, self._moved)

    def divergences(self, centers: Array) -> Array:
        """The (rows, centres) array of D(row, centre)."""
        moved = centers if self._origin is None else centers - self._origin
        with np.errstate(all="ignore"):
            slopes, values = self.generator.gradient(moved), self.generator.value(moved)
            on_edge = np.isinf(slopes)
            slopes = np.where(on_edge, 0.0, slopes)
            intercepts = (moved * slopes).sum(axis=1) - values.sum(axis=1)
            sizes = np.abs(moved * slopes).sum(axis=1) + np.abs(values).sum(axis=1)
            out = self._moved @ -slopes.T
            for rows in _spans(len(out), len(centers)):
                part = out[rows]
                part += self._values[rows, None]
                part += intercepts
                if on_edge.any():
                    part[_leaves_edge(self.X[rows], centers, on_edge)] = np.inf
                trusted = part - CANCELLATION * sizes >= CANCELLATION * self._sizes[rows, None]
                if not trusted.all():
                    i, j = np.divmod(np.flatnonzero(~trusted), len(centers))
                    part[i, j] = paired(self.generator, self.X, centers, j, rows.start + i)
        return out

    def assigned(self, centers: Array, labels: Array) -> Array:
        """D(row, centers[label]) for every row."""
        if not sparse.issparse(self.X):
            return paired(self.generator, self.X, centers, labels, np.arange(len(labels)))
        return self.divergences(centers)[np.arange(len(labels)), labels]


def paired(generator: Legendre, X: Matrix, centers: Array, labels: Array, rows: Array) -> Array:
    """D(X[rows[i]], centers[labels[i]]) from the stable form, in bounded memory."""
    out = np.empty(len(rows))
    for span in _spans(len(rows), X.shape[1]):
        x = X[rows[span]]
        x = x.toarray() if sparse.issparse(x) else x
        out[span] = _row_sums(generator.bregman(x, centers[labels[span]]))
    return out


def _spans(n_rows: int, width: int) -> list[slice]:
    step = max(1, _CELLS // max(width, 1))
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def _row_sums(terms: Array) -> Array:
    return np.einsum("ij->i", terms)  # Several times faster than sum(axis=1) on narrow rows.


def _row_values(generator: Legendre, X: Matrix) -> tuple[Array, Array]:
    """φ of each row, and the sum of the magnitudes of its terms."""
    n, d = X.shape
    values, sizes = np.empty(n), np.empty(n)
    if sparse.issparse(X) and generator.value(np.zeros((1, d))).shape[1] == d:
        at_zero = float(generator.value(np.zeros(1))[0])
        rows, stored = np.repeat(np.arange(n), np.diff(X.indptr)), generator.value(X.data)
        zeros = d - np.diff(X.indptr)
        implicit = np.multiply(zeros, at_zero, out=np.zeros(n), where=zeros > 0)
        values = np.bincount(rows, stored, n) + implicit
        return values, np.bincount(rows, np.abs(stored), n) + np.abs(implicit)
    for span in _spans(n, d):
        terms = generator.value(X[span].toarray() if sparse.issparse(X) else X[span])
        values[span], sizes[span] = _row_sums(terms), _row_sums(np.abs(terms))
    return values, sizes


def _leaves_edge(X: Matrix, centers: Array, on_edge: Array) -> Array:
    """Which rows differ from which centres in a coordinate where the centre has infinite slope."""
    leaves = np.zeros((X.shape[0], len(centers)), dtype=bool)
    for edge in np.unique(centers[on_edge]):
        mask = (on_edge & (centers == edge)).T.astype(float)
        if edge == 0:
            leaves |= (X != 0) @ mask > 0
        else:
            leaves |= (edge == X) @ mask < mask.sum(axis=0)
    return leaves
