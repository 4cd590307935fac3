"""The distinct counts of each column, so that dear functions are evaluated once for each."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.jit import kernel

_SHARED = 1 << 14  # Larger counts seldom repeat, and each cell gets an entry of its own.


class Distinct:
    """A table of ``counts``, column after column, with an entry for each value that occurs.

    A column's first entry stands for its gaps, and its second for zero. Sparse rows stay sparse.
    """

    def __init__(self, X: Matrix) -> None:
        (n, d), self._is_sparse = X.shape, sparse.issparse(X)
        by_column = X.tocsc() if self._is_sparse else None
        cells = X.T.flatten() if by_column is None else by_column.data
        starts = n * np.arange(d + 1) if by_column is None else by_column.indptr.astype(np.intp)
        which, edges = np.empty(len(cells), np.intp), np.zeros(d + 1, np.intp)
        counts = np.zeros(len(cells) + 2 * d)
        _tabulate(cells, starts, which, counts, edges, np.zeros(_SHARED, np.intp))
        self.counts, self._gaps = counts[: edges[-1]].copy(), edges[:-1]
        self._lengths, self._zeros = np.diff(edges), edges[:-1] + 1
        if by_column is None:
            which, indptr = which.reshape(d, n).T.ravel(), d * np.arange(n + 1)
        else:
            by_row = sparse.csc_array((which, by_column.indices, starts), X.shape).tocsr()
            which, indptr = by_row.data, by_row.indptr
        self._cells = sparse.csr_array((np.ones(len(which)), which, indptr), (n, edges[-1]))

    def spread(self, by_column: Array) -> Array:
        """From (..., columns) to (..., entries)."""
        return by_column.repeat(self._lengths, axis=-1)

    def column_sums(self, terms: Array) -> Array:
        """From (..., entries) to (..., columns)."""
        return np.add.reduceat(terms, self._gaps, axis=-1)

    def row_sums(self, terms: Array) -> Array:
        """From (..., entries) to (..., rows), without the gaps."""
        lines, empty_row = terms.reshape(-1, len(self.counts)).copy(), np.zeros(1)
        lines[:, self._gaps] = 0.0
        if self._is_sparse:
            at_zero = lines[:, self._zeros]
            lines, empty_row = lines - self.spread(at_zero), at_zero.sum(axis=1, keepdims=True)
        sums = np.add((self._cells @ lines.T).T, empty_row, order="C")
        return sums.reshape(*terms.shape[:-1], sums.shape[1])

    def tally(self, shares: Array) -> Array:
        """From (..., rows) to (..., entries), with nothing for the gaps."""
        flat = shares.reshape(math.prod(shares.shape[:-1]), shares.shape[-1])
        lines = (self._cells.T @ flat.T).T.copy()
        if self._is_sparse:
            implicit = flat.sum(axis=1, keepdims=True) - self.column_sums(lines)
            lines[:, self._zeros] += np.maximum(implicit, 0.0)
        lines[:, self._gaps] = 0.0
        return lines.reshape(*shares.shape[:-1], -1)


@dataclass(frozen=True)
class CountBlock(Block):
    """A block of counts that remembers its table."""

    @classmethod
    def of(cls, block: Block) -> CountBlock:
        return block if isinstance(block, cls) else cls(**vars(block))

    @cached_property
    def distinct(self) -> Distinct:
        return Distinct(self.X)


@kernel
def _tabulate(
    cells: Array, starts: Array, which: Array, counts: Array, edges: Array, latest: Array
) -> None:
    """``latest`` holds the last entry made for each count, which may be an earlier column's."""
    for j in range(len(starts) - 1):
        first = edges[j]
        latest[0], end = first + 1, first + 2
        for i in range(starts[j], starts[j + 1]):
            x = cells[i]
            shared = 0 <= x < len(latest)
            if x != x:
                which[i] = first
            elif shared and latest[int(x)] > first:
                which[i] = latest[int(x)]
            else:
                which[i], counts[end] = end, x
                if shared:
                    latest[int(x)] = end
                end += 1
        edges[j + 1] = end
