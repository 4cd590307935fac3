"""Blocks of rows, dense or sparse, behind the few products that the losses are written in."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.engine.jit import frozen
from expfam_bregman.factor.inputs import split_missing, stored
from expfam_bregman.factor.nmf import kernels

# The Hessians of one block hold at most this many numbers.
_HESSIAN_ENTRIES = 2**21


class Block:
    """Rows of a dense matrix. Arrays with one number for each entry are flat, like ``values``."""

    def __init__(self, X: Matrix) -> None:
        self.X = X
        self.filled, self.missing = split_missing(X)
        self.values = frozen(stored(self.filled).ravel())

    def take(self, rows: Array) -> Self:
        """The block of some rows, given in increasing order."""
        return self if len(rows) == self.X.shape[0] else type(self)(self.X[rows])

    def dense(self) -> "Block":
        return self

    @cached_property
    def totals(self) -> Array:
        return self.row_sums(self.values)

    @cached_property
    def squares(self) -> Array:
        return self.row_sums(self.values**2)

    def means(self, codes: Array, basis: Array) -> Array:
        return (codes @ basis.T).ravel()

    def row_sums(self, entries: Array) -> Array:
        return entries.reshape(self.X.shape).sum(axis=1)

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

    def __init__(self, X: Matrix) -> None:
        super().__init__(X)
        self._pattern = X.indptr.astype(np.uint64), X.indices.astype(np.uint32)

    def dense(self) -> Block:
        return Block(self.X.toarray())

    def means(self, codes: Array, basis: Array) -> Array:
        means = np.empty(len(self.values))
        kernels.stored_means(*self._pattern, codes, basis, means)
        return means

    def row_sums(self, entries: Array) -> Array:
        sums, occupied = np.zeros(self.X.shape[0]), np.diff(self.X.indptr) > 0
        sums[occupied] = np.add.reduceat(entries, self.X.indptr[:-1][occupied])
        return sums

    def product(self, entries: Array, basis: Array) -> Array:
        out = np.zeros((self.X.shape[0], basis.shape[1]))
        kernels.stored_product(*self._pattern, frozen(entries), basis, out)
        return out

    def grams(self, entries: Array, basis: Array, needed: Array) -> Array:
        grams = np.zeros((*needed.shape, basis.shape[1]))
        kernels.stored_grams(*self._pattern, entries, basis, needed, grams)
        return grams

    def coverage(self, basis: Array, total: Array) -> Array:
        return total[None] if self.missing is None else np.maximum(total - self.missing @ basis, 0)


def split(
    X: Matrix, n_components: int, entries: int, skips_zeros: bool
) -> list[tuple[slice, Block]]:
    """Cut into blocks of about equal work, each visiting about so many ``entries``."""
    (n, d), is_sparse = X.shape, sparse.issparse(X)
    if is_sparse and skips_zeros:
        work = X.indptr + n_components * np.arange(n + 1)
    else:
        # A matrix product with only a few rows runs far below its usual speed.
        work, entries = d * np.arange(n + 1), max(entries, min(32 * d, 2**21))
    pieces = -(-work[-1] // entries)
    cuts = np.searchsorted(work, np.linspace(0, work[-1], pieces + 1))
    if np.diff(cuts).max() > (longest := max(1, _HESSIAN_ENTRIES // n_components**2)):
        cuts = np.concatenate([np.arange(0, n, longest), cuts])
    cuts = np.unique(cuts)
    kind = SparseBlock if is_sparse else Block
    return [(rows, kind(X[rows])) for rows in map(slice, cuts[:-1], cuts[1:])]
