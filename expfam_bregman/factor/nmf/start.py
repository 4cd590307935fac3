"""Starting factors, all proportional to the square root of the data's units."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import qr

from expfam_bregman._types import Array, Matrix
from expfam_bregman.engine.centres import nearest_centre, rough_centres
from expfam_bregman.engine.spectral import Product, leading_triplets
from expfam_bregman.factor.inputs import stored, with_entries

_BLEND = 0.1  # The share of a spectral start that is random, so that no entry starts at zero.
_COMMON = 3.0  # Columns are scaled as if they had this many times the mean count more.
_CLUSTERED = 4000  # The rows from which centres are found.
# A sample has this many rows, and this many entries in an average column for each component.
_SAMPLE, _SAMPLE_FOR_COLUMN = 30_000, 1000


@dataclass(frozen=True)
class Margins:
    """The positive part of the data, with gaps filled from the means of its rows and columns."""

    X: Matrix
    rows: Array
    columns: Array
    mean: float
    amended: bool  # Whether X differs from the data.

    @classmethod
    def of(cls, X: Matrix, missing: Matrix | None) -> Self:
        n, d = X.shape
        if negative := stored(X).min(initial=0.0) < 0:
            X = with_entries(X, np.maximum(stored(X), 0.0))
        in_rows, in_columns, observed = d, n, n * d
        if missing is not None:
            in_rows, in_columns = d - missing.sum(axis=1), n - missing.sum(axis=0)
            observed -= missing.sum()
        if not observed:
            raise ValueError("Every entry of X is missing.")
        row_sums = X @ np.ones(d)
        rows = row_sums / np.maximum(in_rows, 1)
        columns = np.ones(n) @ X / np.maximum(in_columns, 1)
        mean = float(row_sums.sum() / observed)
        if missing is not None and mean > 0:
            guesses = missing * (rows[:, None] / mean) * columns
            X = sparse.csr_array(X + guesses) if sparse.issparse(X) else X + guesses
        return cls(X, rows, columns, mean, negative or missing is not None)


def sample(X: Matrix, k: int, rng: np.random.Generator) -> Array | None:
    """Rows that are enough to find the components, or None if that would be too many to pay."""
    n, d = X.shape
    size = max(_SAMPLE, _SAMPLE_FOR_COLUMN * k * d * n // max(stored(X).size, 1))
    # A stream of its own: made-up data often comes from the very seed that the fit is given.
    return np.sort(rng.spawn(1)[0].choice(n, size, replace=False)) if n >= 4 * size else None


def random_start(margins: Margins, k: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Random factors whose product is, on average, row mean × column mean / mean."""
    unit = np.sqrt(k * margins.mean) or 1.0
    left, right = (
        means[:, None] / unit * rng.uniform(0.1, 1.9, (len(means), k))
        for means in (margins.rows, margins.columns)
    )
    return left, right


def spectral_start(
    margins: Margins,
    products: tuple[Product, Product],
    k: int,
    rng: np.random.Generator,
    relative: bool,
) -> tuple[Array, Array]:
    """The larger non-negative half of each singular pair, as in NNDSVD, blended with noise.

    The ``products`` multiply by ``margins.X`` and by its transpose. If the loss sees only
    ``relative`` errors, the rows and columns are first brought to equal means.
    """
    left, right = random_start(margins, k, rng)
    if not margins.mean:
        return left, right
    times, transposed_times = products
    a, b = (means[:, None] / margins.mean for means in (margins.rows, margins.columns))
    if relative:
        a, b = np.where(a > 0, a, 1.0), np.where(b > 0, b, 1.0)
        products = lambda V: times(V / b) / a, lambda U: transposed_times(U / a) / b
    U, s, V = leading_triplets(
        lambda V: products[0](V / margins.mean),
        lambda U: products[1](U) / margins.mean,
        margins.X.shape,
        k,
        rng,
    )
    up = [_norms(np.maximum(vectors, 0.0)) for vectors in (U, V)]
    down = [_norms(np.minimum(vectors, 0.0)) for vectors in (U, V)]
    upright = up[0] * up[1] >= down[0] * down[1]
    norms = np.where(upright, up, down).clip(np.finfo(float).eps)
    sizes = np.where(upright, 1.0, -1.0) * np.sqrt(margins.mean * s * norms[0] * norms[1])
    U, V = (U * a, V * b) if relative else (U, V)
    for factor, vectors, norm in zip((left, right), (U, V), norms, strict=True):
        factor *= _BLEND
        factor[:, : len(s)] += np.maximum(vectors * ((1 - _BLEND) * sizes / norm), 0.0)
    return left, right


def clustered_start(margins: Margins, k: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The most extreme of some clusters of the rows' proportions, blended with noise.

    Of many components, the singular vectors mix some up for good. But rows that are mostly of one
    component lie in a corner of the cloud of all rows.
    """
    X, (left, right) = margins.X, random_start(margins, k, rng)
    sizes = margins.rows / margins.mean
    a = np.sqrt(np.where(sizes > 0, sizes, np.inf))[:, None]
    b = np.sqrt(margins.columns / margins.mean + _COMMON)[:, None] * margins.mean
    U, s, _ = leading_triplets(
        lambda V: X @ (V / b) / a, lambda U: X.T @ (U / a) / b, X.shape, k, rng
    )
    points = U * s / a
    some = rng.permutation(len(points))[: max(_CLUSTERED, 20 * k)]
    (centres,) = rough_centres(points[some], sizes[some] + 1e-100, 2 * k, rng, 5)
    labels = nearest_centre(points, centres)
    masses = np.bincount(labels, sizes, len(centres))
    # A small cluster may be extreme only by its noise. QR picks each next corner by its residual.
    trusted = centres.T * (masses / (masses + 0.1 * masses.mean()))
    corners = qr(trusted, mode="r", pivoting=True)[1][:k]
    profiles = X.T @ (1.0 * (labels[:, None] == corners)) / np.maximum(masses[corners], 1e-100)
    shares = np.maximum(points @ np.linalg.pinv(centres[corners]), 0.0)
    shares *= k * margins.rows[:, None] / np.maximum(shares.sum(axis=1, keepdims=True), 1e-100)
    kept = (1 - _BLEND) / np.sqrt(k * margins.mean)
    return _BLEND * left + kept * shares, _BLEND * right + kept * profiles


def inside_domain(left: Array, right: Array, high: float) -> tuple[Array, Array]:
    """Shrink the rows of ``left`` whose means might reach the upper end of the domain."""
    if high == np.inf:
        return left, right
    bound = left @ right.max(axis=0)
    return left * (0.9 * high / np.maximum(bound, 0.9 * high))[:, None], right


def _norms(vectors: Array) -> Array:
    return np.sqrt(np.einsum("ik,ik->k", vectors, vectors))
