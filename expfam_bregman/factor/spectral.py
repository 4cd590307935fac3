"""The leading singular vectors of a matrix in the metric of a divergence, for starting values."""

from typing import Any

import numpy as np
from scipy import linalg

from expfam_bregman._types import Array
from expfam_bregman.convex.legendre import Separable

_OVERSAMPLING = 6
_SHRINKAGE = 0.2


def precision_roots(generator: Separable, means: Array, overall: float) -> Array:
    """√φ″ at the mean of each row or column, relative to that at the ``overall`` mean.

    A row scaled by this has about the noise of any other. The means are first shrunk towards the
    overall one, which keeps nearly empty rows from taking the leading directions.
    """
    means = means + _SHRINKAGE * (overall - means)
    with np.errstate(all="ignore"):
        roots = np.sqrt(generator.curvature(means) / generator.curvature(np.array([overall])))
    return np.where(np.isfinite(roots), roots, 0.0)


def leading_triplets(
    A: Any, left: Array, right: Array, rank: int, passes: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """U (n, r), s (r,), V (d, r) of diag(left)·A·diag(right), by randomised subspace iteration.

    ``A`` need only multiply. r is ``rank``, or the shorter side of A if that is less.
    """
    left, right = left[:, None], right[:, None]
    width = min(rank + _OVERSAMPLING, *A.shape)
    V = rng.standard_normal((A.shape[1], width))
    for _ in range(passes):
        V = _orthonormal(right * (A.T @ (left**2 * (A @ (right * V)))))
    image = left * (A @ (right * V))
    squares, rotation = np.linalg.eigh(image.T @ image)
    s, rotation = np.sqrt(np.maximum(squares[::-1][:rank], 0.0)), rotation[:, ::-1][:, :rank]
    s[s < 1e-7 * s[0]] = 0.0  # What is left after squaring is rounding noise.
    return image @ rotation / np.where(s > 0, s, np.inf), s, V @ rotation


def _orthonormal(V: Array) -> Array:
    return linalg.qr(V, mode="economic", check_finite=False, overwrite_a=True)[0]
