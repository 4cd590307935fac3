"""Find and name the entry of an array that breaks a rule."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.interval import Interval


def first_offender(
    X: Matrix,
    is_bad: Callable[[Array], Array],
    names: Sequence[Any] | None = None,
    first_row: int = 0,
) -> str | None:
    """Describe the first entry for which ``is_bad`` holds, such as "row 2, column 'a' is -1".

    The implicit zeros of a sparse matrix count as entries. Rows count from ``first_row``.
    """
    if sparse.issparse(X):
        X = sparse.csr_array(X)
        rows = np.searchsorted(X.indptr, np.flatnonzero(is_bad(X.data))[:1], side="right") - 1
        if is_bad(np.zeros(1))[0]:
            rows = np.append(rows, np.flatnonzero(np.diff(X.indptr) < X.shape[1])[:1])
        if not rows.size:
            return None
        row = int(rows.min())
        return first_offender(X[[row]].toarray(), is_bad, names, first_row + row)
    bad = is_bad(X)
    if not bad.any():
        return None
    index = tuple(int(i) for i in np.unravel_index(np.argmax(bad), bad.shape))
    value = f"{np.broadcast_to(X, bad.shape)[index]:.12g}".replace("nan", "NaN")
    if len(index) == 2:
        column = index[1] if names is None else names[index[1]]
        return f"row {first_row + index[0]}, column {column!r} is {value}"
    if len(index) == 1:
        return f"entry {first_row + index[0]} is {value}"
    return f"entry {index} is {value}" if index else f"the value is {value}"


def require_within(
    X: Matrix,
    domain: Interval,
    subject: str,
    *,
    names: Sequence[Any] | None = None,
    first_row: int = 0,
    allow_nan: bool = False,
) -> None:
    """Refuse an array with an entry outside ``domain``. ``subject`` is what sets that domain."""
    stored = X.data if sparse.issparse(X) else X
    extremes = [stored.min(), stored.max()] if stored.size else []
    if stored.size < np.prod(X.shape):
        extremes.append(0.0)
    if domain.contains(extremes).all():
        return

    def is_bad(x: Array) -> Array:
        return ~(domain.contains(x) | np.isnan(x)) if allow_nan else ~domain.contains(x)

    cell = first_offender(X, is_bad, names, first_row)
    if cell is None:
        return
    value = float(cell.rpartition(" ")[2])
    if np.isnan(value):
        raise ValueError(f"{subject} cannot take missing values: {cell}. Fill or drop them.")
    message = f"{subject} needs values in {domain}: {cell}."
    if value < 0 <= domain.low:
        message = f"Negative values in data. {message}"
    elif value == 0 == domain.low:
        message += " Add a small positive floor, or choose a model that allows zeros"
        message += ", such as 'kl'." if "divergence" in subject else "."
    raise ValueError(message)
