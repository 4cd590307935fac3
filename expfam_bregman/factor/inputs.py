"""Validation and storage of the matrix that is to be approximated."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.divergence import Divergence
from expfam_bregman.convex.interval import Interval
from expfam_bregman.engine import arrays, checks
from expfam_bregman.engine.jit import frozen, kernel
from expfam_bregman.families.registry import divergence

# Below this share of non-zero entries, visiting them alone beats the dense matrix products.
_SPARSE_BELOW = 0.2


def entrywise_divergence(spec: Any, user: str) -> Divergence:
    """Resolve a ``divergence=`` argument, and refuse one that couples the entries."""
    return Divergence(Divergence(divergence(spec).generator.extension).separable(user))


def read_matrix(estimator: Any, X: Any, *, reset: bool) -> Matrix:
    """A C-ordered float64 array, or a canonical CSR array. NaN marks a missing entry."""
    X = arrays.read_matrix(estimator, X, reset=reset, domain=None, accept_sparse=True)
    return X if sparse.issparse(X) else np.ascontiguousarray(X)


def check_entries(estimator: Any, X: Matrix, chosen: Divergence, first_row: int = 0) -> None:
    """Refuse an entry outside the domain of the divergence, naming it and a remedy."""
    names = getattr(estimator, "feature_names_in_", None)
    try:
        chosen.check(X, names, first_row=first_row, allow_nan=True)
    except ValueError as error:
        if "such as" in str(error):
            raise
        remedy = "Rescale the data, mark the entry as missing with NaN, or use another divergence."
        raise ValueError(f"{error} {remedy}") from None


def admit(estimator: Any, X: Matrix, chosen: Divergence) -> tuple[Matrix, Matrix | None]:
    """``check_entries``, ``compact`` and ``split_missing``, in one pass if all is well."""
    domain, size = chosen.domain, X.shape[0] * X.shape[1]
    nonzero, suspect = _census(frozen(stored(X).ravel()), *_closed_ends(domain))
    if suspect or (nonzero < size and not domain.contains(0.0)):
        check_entries(estimator, X, chosen)
        return split_missing(compact(X, nonzero))
    return compact(X, nonzero), None


def require_usual_units(X: Matrix) -> None:
    size = max(stored(X).max(initial=0.0), -stored(X).min(initial=0.0))
    checks.require_usual_size(size, lambda _: "X")


def _closed_ends(domain: Interval) -> tuple[float, float]:
    """The least and the greatest finite number in the domain."""
    low, high = float(domain.low), float(domain.high)
    return (
        low if domain.closed_low and low > -np.inf else math.nextafter(low, high),
        high if domain.closed_high and high < np.inf else math.nextafter(high, low),
    )


@kernel
def _census(entries: Array, low: float, high: float) -> tuple[int, int]:
    """How many entries are not zero, and how many are not within the ends."""
    nonzero = within = 0
    for p in range(len(entries)):
        nonzero += entries[p] != 0
        within += (entries[p] >= low) & (entries[p] <= high)
    return nonzero, len(entries) - within


def stored(X: Matrix) -> Array:
    """The entries that are held in memory."""
    return X.data if sparse.issparse(X) else X


def compact(X: Matrix, nonzero: int | None = None) -> Matrix:
    """The matrix in the storage that suits its share of zeros, whichever it came in."""
    count = np.count_nonzero(stored(X)) if nonzero is None else nonzero
    if count >= _SPARSE_BELOW * X.shape[0] * X.shape[1]:
        return as_dense(X)
    return X if sparse.issparse(X) else sparse.csr_array(X)


def with_entries(X: Matrix, entries: Array) -> Matrix:
    """A matrix stored like ``X``, with other values in place of ``stored(X)``."""
    if sparse.issparse(X):
        return sparse.csr_array((entries, X.indices, X.indptr), shape=X.shape)
    return entries


def transposed(X: Matrix) -> Matrix:
    return X.T.tocsr() if sparse.issparse(X) else X.T


def as_dense(X: Matrix) -> Array:
    return X.toarray() if sparse.issparse(X) else X


def split_missing(X: Matrix) -> tuple[Matrix, Matrix | None]:
    """The matrix with zero for NaN, and one that is 1 at those places, or None if it has none."""
    missing = np.isnan(stored(X))
    if not missing.any():
        return X, None
    filled = np.where(missing, 0.0, stored(X))
    return with_entries(X, filled), with_entries(X, missing.astype(float))


def each(
    parts: tuple[Matrix, Matrix | None], function: Callable[[Matrix], Matrix]
) -> tuple[Matrix, Matrix | None]:
    """Do the same to a matrix and to its gaps, if it has any."""
    return function(parts[0]), None if parts[1] is None else function(parts[1])


def tag_input(tags: Any, spec: Any) -> Any:
    """Tell scikit-learn what an estimator with this ``divergence=`` argument accepts."""
    tags.input_tags.sparse = tags.input_tags.allow_nan = True
    with suppress(ValueError):  # A bad argument is for ``fit`` to report.
        tags.input_tags.positive_only = divergence(spec).domain.low >= 0
    return tags
