"""The one form in which this package reads a sparse matrix."""

from typing import Any

from scipy import sparse

from expfam_bregman._types import Matrix


def canonical(X: Matrix, dtype: Any = None) -> Matrix:
    """A CSR array with sorted entries, none repeated. ``X`` is copied only if it has to be."""
    # SciPy often knows the answer already, and a conversion would forget it.
    is_known = X.format == "csr" and X.has_canonical_format
    X = sparse.csr_array(X, dtype=dtype)
    if is_known:
        X.has_canonical_format = True
    elif not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X
