"""Features of an additive model, as the few products that the projections need."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix

_BLOCK_ENTRIES = 2**17


class Design:
    """A dense or sparse matrix F of shape (cells, n_features). Subclass it for structured ones.

    Temporaries are the size of one block of rows, never of a dense matrix.
    """

    def __init__(self, matrix: Matrix) -> None:
        convert = sparse.csr_array if sparse.issparse(matrix) else np.asarray
        self.matrix: Matrix = convert(matrix, dtype=float)
        self.shape: tuple[int, int] = self.matrix.shape

    def combine(self, multipliers: Array) -> Array:
        """F·λ, one value for each cell."""
        return self.matrix @ multipliers

    def moments(self, mass: Array) -> Array:
        """Fᵀ·mass, one value for each feature."""
        return mass @ self.matrix

    def column(self, index: int) -> Array:
        """One feature's value in each cell."""
        if sparse.issparse(self.matrix):
            return self.matrix[:, [index]].toarray().ravel()
        return self.matrix[:, index]

    def sizes(self, mass: Array, power: int = 1) -> Array:
        """The moments of |F|^power."""
        total = np.zeros(self.shape[1])
        for rows, block in self._blocks():
            total += mass[rows] @ (abs(block) if power == 1 else abs(block) ** power)
        return total

    def gram(self, mass: Array) -> Array:
        """Fᵀ·diag(mass)·F as a dense array, for non-negative mass."""
        total = np.zeros((self.shape[1],) * 2)
        for rows, block in self._blocks():
            weighted = block * np.sqrt(mass[rows, None])
            total += weighted.T @ weighted
        return total

    def _blocks(self) -> Iterator[tuple[slice, Matrix]]:
        if sparse.issparse(self.matrix):
            yield slice(None), self.matrix
            return
        height = max(256, _BLOCK_ENTRIES // max(1, self.shape[1]))
        for first in range(0, self.shape[0], height):
            rows = slice(first, first + height)
            yield rows, self.matrix[rows]
