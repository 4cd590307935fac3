"""Blocks of rows, dense or sparse, behind the few products that the losses are written in."""

from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.engine.jit import frozen
from expfam_bregman.engine.lanes import DOUBLE_WIDTH as LANES
from expfam_bregman.engine.lanes import aligned
from expfam_bregman.factor.inputs import as_dense, stored
from expfam_bregman.factor.nmf import kernels

# The Hessians of one block hold at most this many numbers.
_HESSIAN_ENTRIES = 2**21


class Block:
    """Rows of a dense matrix. Arrays with one number for each entry are flat, like ``values``."""

    def __init__(self, X: Matrix, missing: Matrix | None = None) -> None:
        """``missing`` is stored like X, and is 1 at the gaps, where X is 0."""
        self.X, self.missing = X, missing

    def take(self, rows: Array | slice) -> Self:
        """The block of some rows, given in increasing order."""
        if (rows.stop - rows.start if isinstance(rows, slice) else len(rows)) == self.X.shape[0]:
            return self
        return type(self)(self.X[rows], None if self.missing is None else self.missing[rows])

    def dense(self) -> Block:
        return self

    @cached_property
    def values(self) -> Array:
        return frozen(stored(self.X).ravel())

    @cached_property
    def tiles(self) -> Array:
        """The layout that the kernels describe."""
        (n, d), whole = self.X.shape, len(self.X) // LANES
        tiles = aligned(-(-n // LANES), (d + -d % 4) * LANES).reshape(-1, d + -d % 4, LANES)
        tiles[:whole, :d] = self.X[: whole * LANES].reshape(whole, LANES, d).transpose(0, 2, 1)
        tiles[whole:, :d, : n % LANES] = self.X[whole * LANES :].T
        return frozen(tiles)

    @cached_property
    def totals(self) -> Array:
        return self.row_sums(self.values)

    @cached_property
    def total(self) -> float:
        return float(self.totals.sum())

    @cached_property
    def square(self) -> float:
        return float(self.values @ self.values)

    def times(self, basis: Array) -> Array:
        """The data times the basis."""
        out = np.empty((len(self.X), basis.shape[1]))
        kernels.tiled_product(self.tiles, basis, out)
        return out

    def kl_pulls(self, codes: Array, basis: Array, measure: bool) -> tuple[float, Array]:
        """The sum of the terms of ``kernels.kl_ratios``, and its ratios times the basis."""
        up = np.empty(codes.shape)
        return kernels.tiled_pulls(self.tiles, codes, basis, measure, up, up[:0]), up

    def means(self, codes: Array, basis: Array) -> Array:
        return (codes @ basis.T).ravel()

    def row_sums(self, entries: Array) -> Array:
        return entries.reshape(self.X.shape) @ np.ones(self.X.shape[1])

    def product(self, entries: Array, basis: Array) -> Array:
        """The matrix of ``entries`` times the basis."""
        return entries.reshape(self.X.shape) @ basis

    def grams(self, entries: Array, basis: Array, needed: Array) -> Array:
        """basis.T @ diag(row of entries) @ basis for each row, at least where ``needed`` (n, k)."""
        weights, columns = entries.reshape(self.X.shape), np.ascontiguousarray(basis.T)
        grams, scaled = np.empty((*needed.shape, len(columns))), np.empty(self.X.shape)
        for c, column in enumerate(columns):
            np.multiply(weights, column, out=scaled)
            grams[:, c, : c + 1] = grams[:, : c + 1, c] = scaled @ columns[: c + 1].T
        return grams

    def coverage(self, basis: Array, total: Array) -> Array:
        """The sum of the basis over each row's observed columns; ``total`` is that over all."""
        return total[None] if self.missing is None else (1 - self.missing) @ basis


class SparseBlock(Block):
    """Rows of a sparse matrix, of which only the stored entries are visited."""

    @cached_property
    def _pattern(self) -> tuple[Array, Array]:
        return self.X.indptr.astype(np.uint64), self.X.indices.astype(np.uint32)

    def dense(self) -> Block:
        return Block(as_dense(self.X), as_dense(self.missing))

    def times(self, basis: Array) -> Array:
        return self.product(self.values, basis)

    def kl_pulls(self, codes: Array, basis: Array, measure: bool) -> tuple[float, Array]:
        means = self.means(codes, basis)
        ratios, terms = np.empty(len(means)), np.empty(len(means) * measure)
        kernels.kl_ratios(self.values, means, ratios, terms)
        return terms.sum(), self.product(ratios, basis)

    def means(self, codes: Array, basis: Array) -> Array:
        means = np.empty(len(self.values))
        kernels.stored_means(*self._pattern, codes, basis, means)
        return means

    def row_sums(self, entries: Array) -> Array:
        sums, occupied = np.zeros(self.X.shape[0]), np.diff(self.X.indptr) > 0
        sums[occupied] = np.add.reduceat(entries, self.X.indptr[:-1][occupied])
        return sums

    def product(self, entries: Array, basis: Array) -> Array:
        out = np.empty((self.X.shape[0], basis.shape[1]))
        kernels.stored_product(*self._pattern, frozen(entries), basis, out)
        return out

    def grams(self, entries: Array, basis: Array, needed: Array) -> Array:
        grams = np.zeros((*needed.shape, basis.shape[1]))
        kernels.stored_grams(*self._pattern, entries, basis, needed, grams)
        return grams

    def coverage(self, basis: Array, total: Array) -> Array:
        return total[None] if self.missing is None else np.maximum(total - self.missing @ basis, 0)


def split(
    X: Matrix, missing: Matrix | None, n_components: int, entries: int, skips_zeros: bool
) -> list[tuple[slice, Block]]:
    """Cut into blocks of about equal work, each visiting about so many ``entries``."""
    (n, d), whole = X.shape, (SparseBlock if sparse.issparse(X) else Block)(X, missing)
    longest = max(1, _HESSIAN_ENTRIES // n_components**2)
    if sparse.issparse(X) and skips_zeros:
        pieces = max(-(-(X.nnz + n_components * n) // entries), 1)
        work = X.indptr + n_components * np.arange(n + 1) if pieces > 1 else X.indptr
        cuts = np.searchsorted(work, work[-1] * np.arange(pieces) / pieces).tolist()
    else:
        # A product with only a few rows runs far below its usual speed, as does a part of a tile.
        rows = max(entries, min(32 * d, 2**21)) // d + 1
        rows = -(-n // -(-n // rows))
        cuts = list(range(0, n, rows if sparse.issparse(X) else rows + -rows % LANES))
    spans = [
        slice(first, min(first + longest, end))
        for start, end in pairwise([*cuts, n])
        for first in range(start, end, longest)
    ]
    return [(rows, whole.take(rows)) for rows in spans]
