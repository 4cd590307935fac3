"""Features of an additive model, as the few products that the projections need."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix

_BLOCK_ENTRIES = 2**17
TINY = 2**14  # Up to this many, a dense product is over before SciPy has set up a sparse one.


class Design:
    """A dense or sparse matrix F of shape (cells, n_features). Subclass it for structured ones.

    Temporaries are the size of one block of rows, never of a large dense matrix.
    """

    def __init__(self, matrix: Matrix) -> None:
        self.shape: tuple[int, int] = np.shape(matrix)  # type: ignore[assignment]
        self.is_sparse = sparse.issparse(matrix) and self.shape[0] * self.shape[1] > TINY
        if self.is_sparse:
            convert = sparse.csc_array if matrix.format == "csc" else sparse.csr_array
            self.matrix: Matrix = convert(matrix, dtype=float)
        else:
            matrix = matrix.toarray() if sparse.issparse(matrix) else matrix
            self.matrix = np.asarray(matrix, dtype=float)
        self._features = self.matrix.T

    def combine(self, multipliers: Array) -> Array:
        """F·λ, one value for each cell."""
        return self.matrix @ multipliers

    def moments(self, mass: Array) -> Array:
        """Fᵀ·mass, one value for each feature."""
        return self._features @ mass

    def column(self, index: int) -> Array:
        """One feature's value in each cell."""
        return (
            self.matrix[:, [index]].toarray().ravel() if self.is_sparse else self.matrix[:, index]
        )

    def sizes(self, mass: Array, power: int = 1) -> Array:
        """The moments of |F|^power, for a power of 1 or 2."""
        if self.is_sparse:
            return (self._magnitudes if power == 1 else self._squares) @ mass
        raised = np.abs if power == 1 else np.square
        return np.sum([raised(block) @ mass[cells] for cells, block in self._blocks()], axis=0)

    def gram(self, mass: Array) -> Array:
        """Fᵀ·diag(mass)·F as a dense array, for non-negative mass."""
        if self.is_sparse:
            rows = self._by_feature
            parts = rows.data * mass.take(rows.indices), rows.indices, rows.indptr
            return (sparse.csr_array(parts, shape=rows.shape) @ self._by_cell).toarray()
        total = np.zeros((self.shape[1],) * 2)
        for cells, block in self._blocks():
            weighted = block * np.sqrt(mass[cells])
            total += weighted @ weighted.T
        return total

    @cached_property
    def _magnitudes(self) -> Matrix:
        return self._features if (self._features.data >= 0).all() else abs(self._features)

    @cached_property
    def _squares(self) -> Matrix:
        return self._features**2

    @cached_property
    def _by_cell(self) -> Matrix:
        return self.matrix.tocsr()

    @cached_property
    def _by_feature(self) -> Matrix:
        return self._features.tocsr()

    def _blocks(self) -> Iterator[tuple[slice, Array]]:
        """Runs of cells, and their part of Fᵀ."""
        height = max(256, _BLOCK_ENTRIES // max(1, self.shape[1]))
        for first in range(0, self.shape[0], height):
            cells = slice(first, first + height)
            yield cells, self._features[:, cells]
