"""Divergences of many rows from many centres, as one matrix product."""

from collections.abc import Sequence
from itertools import batched
from math import prod

import numpy as np
from scipy import sparse
lazy from scipy.linalg.blas import dgemm

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.legendre import CANCELLATION, Legendre
from expfam_bregman.threads import ordered_map, spans

PIECE = 1 << 15  # Temporaries of this many entries stay in the cache.


class Points:
    """Validated rows, with the part of the divergence that no centre changes worked out once.

    D(x, μ) = φ(x) − x·∇φ(μ) + [μ·∇φ(μ) − φ(μ)] is a matrix product, but it cancels where x is near
    μ. Those entries are recomputed from the generator's stable form.
    """

    def __init__(self, generator: Legendre, X: Matrix) -> None:
        self.generator, self.X = generator, X
        centred = generator.shift_invariant and not sparse.issparse(X) and len(X) > 0
        self._origin = _far_middle(X) if centred else None
        self._moved = X if self._origin is None else X - self._origin
        self._values, self._sizes = row_values(generator, self._moved)

    def _planes(self, centers: Array) -> tuple[Array, Array, Array, Array]:
        """Each centre's finite slopes, its intercept, the size of that, and where it is steep."""
        moved = centers if self._origin is None else centers - self._origin
        slopes, values = self.generator.gradient(moved), self.generator.value(moved)
        on_edge = np.isinf(slopes)
        slopes = np.where(on_edge, 0.0, slopes)
        intercepts = (moved * slopes).sum(axis=1) - values.sum(axis=1)
        sizes = np.abs(moved * slopes).sum(axis=1) + np.abs(values).sum(axis=1)
        return slopes, intercepts, sizes, on_edge

    @np.errstate(all="ignore")
    def divergences(self, centers: Array) -> Array:
        """The (rows, centres) array of D(row, centre)."""
        slopes, intercepts, sizes, on_edge = self._planes(centers)
        out, k = self._moved @ np.ascontiguousarray(-slopes.T), len(centers)
        constants = np.array([np.ones(k), intercepts]).T
        for rows in _spans(len(out), k) if k else []:
            part, own = out[rows], self._sizes[rows]
            # NumPy adds along a short last axis slowly. This adds both terms in one pass.
            values = np.array([self._values[rows], np.ones(len(part))]).T
            part[...] = dgemm(1, constants, values, 1, part.T, trans_b=True, overwrite_c=True).T
            if on_edge.any():
                part[_leaves_edge(self.X[rows], centers, on_edge)] = np.inf
            if part.min(initial=np.inf) >= CANCELLATION * (sizes.max(initial=0) + own.max()):
                continue
            trusted = part - CANCELLATION * sizes >= CANCELLATION * own[:, None]
            i, j = np.divmod(np.flatnonzero(~trusted), k)
            part[i, j] = _paired(self.generator, self.X, centers, j, rows.start + i)
        return out

    @np.errstate(all="ignore")
    def assigned(self, centers: Array, labels: Array) -> Array:
        """D(row, centers[label]) for every row, if they are sparse."""
        X, (slopes, intercepts, sizes, on_edge) = self.X, self._planes(centers)
        places = (labels.astype(np.intp) * X.shape[1]).repeat(np.diff(X.indptr)) + X.indices
        out = self._values + intercepts.take(labels) - stored_sums(X, X.data * slopes.take(places))
        if on_edge.any():
            # A row leaves an edge by a stored cell, or by a zero if that is not the edge.
            walled, raised = on_edge.take(places), on_edge & (centers != 0)
            differs = stored_sums(X, walled & (X.data != centers.take(places))) > 0
            out[differs | (stored_sums(X, raised.take(places)) < raised.sum(axis=1)[labels])] = (
                np.inf
            )
        trusted = out - CANCELLATION * sizes.take(labels) >= CANCELLATION * self._sizes
        doubtful = np.flatnonzero(~trusted)
        out[doubtful] = _paired(self.generator, X, centers, labels[doubtful], doubtful)
        return out


def assigned(generator: Legendre, X: Matrix, centers: Array, labels: Array) -> Array:
    """D(row, centers[label]) for every row, in bounded memory."""
    if sparse.issparse(X):
        return Points(generator, X).assigned(centers, labels)
    out = np.empty(len(X))
    for span in _spans(*X.shape):
        rows = X[span].astype(float, copy=False)
        out[span] = generator.row_gaps(rows, centers.take(labels[span], axis=0))
    return out


def _paired(generator: Legendre, X: Matrix, centers: Array, labels: Array, rows: Array) -> Array:
    """D(X[rows[i]], centers[labels[i]]) from the stable form, in bounded memory."""
    out = np.empty(len(rows))
    for span in _spans(len(rows), X.shape[1]):
        x = X[rows[span]]
        x = x.toarray() if sparse.issparse(x) else x
        out[span] = generator.row_gaps(x, centers[labels[span]])
    return out


def all_pairs(generator: Legendre, X: Matrix, centers: Array) -> Array:
    """``Points.divergences`` for a single use, without a shifted copy of all rows."""
    step = max(1 + 16 * len(centers), 8 * PIECE // max(X.shape[1], 1))
    if sparse.issparse(X) or len(X) <= step:
        return Points(generator, X).divergences(centers)
    out = np.empty((len(X), len(centers)))
    for first in range(0, len(X), step):
        out[first : first + step] = Points(generator, X[first : first + step]).divergences(centers)
    return out


def broadcast_gaps(generator: Legendre, u: Array, v: Array) -> Array:
    """D(u, v) over the last axis, for a few entries of the first at a time."""
    shape = np.broadcast_shapes(u.shape, v.shape)
    if len(shape) == 1 or prod(shape) <= PIECE:
        return generator.bregman(u, v).sum(axis=-1)
    out = np.empty(shape[:-1])

    def fill(pieces: Sequence[slice]) -> None:
        for span in pieces:
            pair = (a[span] if a.ndim == len(shape) and len(a) > 1 else a for a in (u, v))
            out[span] = generator.row_gaps(*pair)

    list(ordered_map(fill, batched(_spans(shape[0], prod(shape[1:])), 16, strict=False)))
    return out


def stored_sums(X: Matrix, terms: Array) -> Array:
    """For each row of a ``csr_array``, the sum of ``terms``, one for each stored cell."""
    return sparse.csr_array((terms, X.indices, X.indptr), X.shape) @ np.ones(X.shape[1])


def _far_middle(X: Array) -> Array | None:
    """The middle of the rows, unless it is too near zero for a shift to save a digit."""
    some = X[:: 1 + len(X) // 16]
    middle = np.median(some, axis=0)
    spread = np.sort(np.abs(some - middle), axis=0)[len(some) // 2]
    return None if (np.abs(middle) <= 3 * spread).all() else middle


def _spans(n_rows: int, width: int) -> list[slice]:
    return spans(n_rows, PIECE // max(width, 1)) if n_rows else []


def row_values(generator: Legendre, X: Matrix) -> tuple[Array, Array]:
    """φ of each row, and the sum of the magnitudes of its terms."""
    n, d = X.shape
    if sparse.issparse(X) and generator.value(np.zeros((1, d))).shape[1] == d:
        terms, signed = np.empty(len(X.data)), False
        for span in _spans(len(terms), 1):
            terms[span] = generator.value(X.data[span])
            signed = signed or not terms[span].min() >= 0
        values = stored_sums(X, terms)
        sizes = stored_sums(X, np.abs(terms, out=terms)) if signed else values
        if not (at_zero := float(generator.value(np.zeros(1))[0])):
            return values, sizes
        zeros = d - np.diff(X.indptr)
        implicit = np.multiply(zeros, at_zero, out=np.zeros(n), where=zeros > 0)
        return values + implicit, sizes + np.abs(implicit)
    values, sizes = np.empty(n), np.empty(n)
    for span in _spans(n, d):
        rows = X[span].toarray() if sparse.issparse(X) else X[span]
        values[span], sizes[span] = generator.row_values(rows)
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
