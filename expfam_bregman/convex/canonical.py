"""The one form in which this package reads a sparse matrix."""

from typing import Any

import numpy as np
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


def sparse_rows(X: Matrix, rows: slice) -> Matrix:
    """Rows in double precision that share the memory of ``X`` where they can.

    Slicing would test every column index, and the constructor would copy the views.
    """
    starts = X.indptr[rows.start : rows.stop + 1]
    stored = slice(starts[0], starts[-1])
    part = sparse.csr_array((len(starts) - 1, X.shape[1]))
    part.data = np.ascontiguousarray(X.data[stored], float)
    part.indices, part.indptr = np.ascontiguousarray(X.indices[stored]), starts - starts[0]
    return part
