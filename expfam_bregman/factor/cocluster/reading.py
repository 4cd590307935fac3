"""From the user's matrix and weights to a validated table."""

from typing import Any

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.canonical import canonical
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.divergence import Divergence
from expfam_bregman.convex.interval import NON_NEGATIVE
from expfam_bregman.factor import inputs


def read_entries(
    estimator: Any, X: Matrix, entry_weight: Any, chosen: Divergence
) -> tuple[Matrix, Matrix | None, Matrix | None]:
    """The data, entry weights and gaps, as ``Table`` takes them.

    An entry of weight zero is missing, and may hold anything.
    """
    if entry_weight is None:
        filled, gaps = inputs.admit(estimator, X, chosen)
        if gaps is None or sparse.issparse(gaps):
            return filled, None, gaps
        weights = inputs.compact(1 - gaps)
    else:
        weights = inputs.compact(_checked_weights(entry_weight, X.shape))
    x, e = _observed(X, weights)
    if entry_weight is not None:
        _check_observed(estimator, x, chosen)
    missing = np.isnan(inputs.stored(x))
    filled = np.where(missing, chosen.domain.inner_point, inputs.stored(x))
    return inputs.with_entries(x, filled), inputs.with_entries(x, e * ~missing), None


def _checked_weights(weights: Any, shape: tuple[int, int]) -> Matrix:
    if sparse.issparse(weights):
        weights = canonical(weights).astype(float)
    else:
        weights = np.asarray(weights, dtype=float)
    if weights.shape != shape:
        raise ValueError(f"entry_weight must have the shape of X, {shape}; got {weights.shape}.")
    require_within(weights, NON_NEGATIVE, "entry_weight")
    return weights


def _observed(X: Matrix, weights: Matrix) -> tuple[Matrix, Array]:
    """X stored like the weights, with NaN where they are zero; and the stored weights."""
    e = inputs.stored(weights)
    if not sparse.issparse(weights):
        x = inputs.as_dense(X)
    else:
        x = X[weights.tocoo().coords] if e.size else e
    return inputs.with_entries(weights, np.where(e > 0, x, np.nan)), e


def _check_observed(estimator: Any, x: Matrix, chosen: Divergence) -> None:
    """As ``check_entries``, but what a sparse matrix leaves out is missing and not zero."""
    if not sparse.issparse(x):
        inputs.check_entries(estimator, x, chosen)
        return
    for place in np.flatnonzero(~(chosen.domain.contains(x.data) | np.isnan(x.data)))[:1]:
        row = np.full((1, x.shape[1]), np.nan)
        row[0, x.indices[place]] = x.data[place]
        first_row = int(np.searchsorted(x.indptr, place, side="right")) - 1
        inputs.check_entries(estimator, row, chosen, first_row)
