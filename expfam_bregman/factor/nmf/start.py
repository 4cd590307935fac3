"""Starting factors, all proportional to the square root of the data's units."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.factor.inputs import split_missing, stored, with_entries
from expfam_bregman.factor.spectral import leading_triplets, precision_roots

_PASSES = 4
_BLEND = 0.3  # The share of a spectral start that is random, so that no entry starts at zero.


@dataclass(frozen=True)
class Margins:
    """The positive part of the data, with gaps filled from the means of its rows and columns."""

    X: Matrix
    rows: Array
    columns: Array
    mean: float

    @classmethod
    def of(cls, X: Matrix) -> Self:
        (n, d), (X, missing) = X.shape, split_missing(X)
        if stored(X).min(initial=0.0) < 0:
            X = with_entries(X, np.maximum(stored(X), 0.0))
        in_rows, in_columns = np.full(n, float(d)), np.full(d, float(n))
        if missing is not None:
            in_rows, in_columns = d - missing.sum(axis=1), n - missing.sum(axis=0)
        if not in_rows.any():
            raise ValueError("Every entry of X is missing.")
        row_sums = X @ np.ones(d)
        rows, columns = row_sums / in_rows.clip(1), np.ones(n) @ X / in_columns.clip(1)
        mean = float(row_sums.sum() / in_rows.sum())
        if missing is not None and mean > 0:
            guesses = missing * (rows[:, None] / mean) * columns
            X = sparse.csr_array(X + guesses) if sparse.issparse(X) else X + guesses
        return cls(X, rows, columns, mean)


def random_start(margins: Margins, k: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Random factors whose product is, on average, row mean × column mean / mean."""
    unit = np.sqrt(k * margins.mean) or 1.0
    left, right = (
        means[:, None] / unit * rng.uniform(0.1, 1.9, (len(means), k))
        for means in (margins.rows, margins.columns)
    )
    return left, right


def spectral_start(
    margins: Margins, k: int, generator: Separable, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The larger non-negative half of each singular pair, as in NNDSVD, blended with noise.

    Rows and columns are first scaled to equal noise under the divergence.
    """
    noise = random_start(margins, k, rng)
    if not margins.mean:
        return noise
    scales = [
        precision_roots(generator, means, margins.mean) for means in (margins.rows, margins.columns)
    ]
    U, s, V = leading_triplets(margins.X, scales[0] / margins.mean, scales[1], k, _PASSES, rng)
    up, down = (
        _norms(np.maximum(sign * U, 0)) * _norms(np.maximum(sign * V, 0)) for sign in (1, -1)
    )
    signs, sizes = np.where(up >= down, 1.0, -1.0), np.sqrt(margins.mean * s * np.maximum(up, down))
    factors = []
    for vectors, scale, random in zip((U, V), scales, noise, strict=True):
        half, factor = np.maximum(signs * vectors, 0.0), _BLEND * random
        half *= sizes / _norms(half).clip(np.finfo(float).eps)
        factor[:, : len(s)] += (1 - _BLEND) * half / np.where(scale > 0, scale, np.inf)[:, None]
        factors.append(factor)
    return factors[0], factors[1]


def inside_domain(left: Array, right: Array, high: float) -> tuple[Array, Array]:
    """Shrink the rows of ``left`` whose means might reach the upper end of the domain."""
    if high == np.inf:
        return left, right
    bound = left @ right.max(axis=0)
    return left * (0.9 * high / np.maximum(bound, 0.9 * high))[:, None], right


def _norms(vectors: Array) -> Array:
    return np.sqrt(np.einsum("ik,ik->k", vectors, vectors))
