"""The leading singular vectors of a matrix, for starting values."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from expfam_bregman._types import Array, Matrix

Product = Callable[[Array], Array]

_OVERSAMPLING = 6
_PASSES = 4


def leading_triplets(
    times: Product,
    transposed_times: Product,
    shape: tuple[int, int],
    rank: int,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array]:
    """U (n, r), s (r,), V (d, r) of a matrix that only multiplies, by subspace iteration.

    r is ``rank``, or the shorter side of the matrix if that is less.
    """
    V = rng.standard_normal((shape[1], min(rank + _OVERSAMPLING, *shape)))
    for _ in range(_PASSES):
        V = _orthonormal(transposed_times(times(V)))
    image = times(V)
    squares, rotation = np.linalg.eigh(image.T @ image)
    s, rotation = np.sqrt(np.maximum(squares[::-1][:rank], 0.0)), rotation[:, ::-1][:, :rank]
    s[s < 1e-7 * s[0]] = 0.0  # What is left after squaring is rounding noise.
    return image @ rotation / np.where(s > 0, s, np.inf), s, V @ rotation


def principal_coordinates(
    points: Matrix, weights: Array, rank: int, rng: np.random.Generator, units: Array | float = 1.0
) -> Array:
    """The rows, times ``units``, along the ``rank`` directions in which they vary most.

    Across many columns, the distance between two rows is mostly noise. Here it is not.
    """
    middle, roots = weights @ points / weights.sum(), np.sqrt(weights)[:, None]
    units = np.reshape(units, (-1, 1))

    def projected(V: Array) -> Array:
        return points @ (units * V) - middle @ (units * V)

    def gathered(U: Array) -> Array:
        return units * ((roots * U).T @ points - (roots * U).sum(axis=0)[:, None] * middle).T

    _, s, V = leading_triplets(
        lambda V: roots * projected(V), gathered, points.shape, rank + 1, rng
    )
    # The direction after the last shows how much of each is noise.
    return projected(V[:, :rank] * np.sqrt(1.01 - np.square(s[rank:].sum() / (s[:rank] + 1e-300))))


def _orthonormal(V: Array) -> Array:
    """The Q of a QR decomposition. SciPy's own wrapper takes longer than a small one does."""
    reflections, factors, *_ = lapack.dgeqrf(V, lwork=64 * V.shape[1])
    Q = lapack.dorgqr(reflections, factors, lwork=64 * V.shape[1], overwrite_a=True)[0]
    return np.ascontiguousarray(Q)
