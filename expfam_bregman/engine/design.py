"""A design whose sums over the cells are compiled, and make no temporaries."""

import numpy as np

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.design import Design
from expfam_bregman.engine.jit import frozen, kernel

_SMALL = 2**18  # Up to this many entries, a copy with the cells along the vector lanes pays.
_NARROW = 16  # BLAS is slow on a product of so few features.
_TILE = 512


class TiledDesign(Design):
    """Any matrix will do, and one that is dense and small or column-major gains."""

    def __init__(self, matrix: Matrix) -> None:
        small = isinstance(matrix, np.ndarray) and matrix.size <= _SMALL
        super().__init__(np.asfortranarray(matrix) if small else matrix)
        tiled = not self.is_sparse and self.matrix.flags.f_contiguous
        self._lanes = frozen(self.matrix.T) if tiled else None

    def sizes(self, mass: Array, power: int = 1) -> Array:
        if self._lanes is None:
            return super().sizes(mass, power)
        return _sizes(self._lanes, np.ascontiguousarray(mass), power)

    def gram(self, mass: Array) -> Array:
        if self._lanes is None or len(self._lanes) > _NARROW:
            return super().gram(mass)
        return _gram(self._lanes, np.ascontiguousarray(mass))


@kernel
def _sizes(features: Array, mass: Array, power: int) -> Array:
    sizes = np.zeros(len(features))
    for first in range(0, len(mass), 8 * _TILE):
        part = mass[first : first + 8 * _TILE]
        for a in range(len(features)):
            row, total = features[a, first : first + 8 * _TILE], 0.0
            for i in range(len(part)):
                total += part[i] * (abs(row[i]) if power == 1 else row[i] * row[i])
            sizes[a] += total
    return sizes


@kernel
def _gram(features: Array, mass: Array) -> Array:
    gram = np.zeros((len(features), len(features)))
    for first in range(0, len(mass), _TILE):
        part = mass[first : first + _TILE]
        for a in range(len(features)):
            row = features[a, first : first + _TILE]
            for b in range(a + 1):
                other, total = features[b, first : first + _TILE], 0.0
                for i in range(len(part)):
                    total += part[i] * row[i] * other[i]
                gram[a, b] = gram[b, a] = gram[a, b] + total
    return gram
