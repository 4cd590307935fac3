"""The validation of a numeric matrix, for estimators that hold all of it in memory."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_is_fitted, validate_data

from expfam_bregman._types import Matrix
from expfam_bregman.convex.canonical import canonical
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.interval import REALS, Interval
from expfam_bregman.engine.checks import refuse_lazy


def read_matrix(
    estimator: Any,
    X: Any,
    *,
    reset: bool,
    domain: Interval | None = REALS,
    subject: str | None = None,
    accept_sparse: bool = False,
    dtype: Any = np.float64,
) -> Matrix:
    """An array, or a canonical CSR array. A masked entry becomes NaN.

    ``reset`` records the columns in a fit; otherwise they must be those recorded. Unless ``domain``
    is None, an entry outside it is refused in the name of ``subject``, by default the estimator.
    """
    name = type(estimator).__name__
    if not reset:
        check_is_fitted(estimator)
    refuse_lazy(X, name)
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float), np.nan)
    if isinstance(X, pd.DataFrame):
        _require_numbers(X, name)
    layout = "csr" if accept_sparse else False
    X = validate_data(
        estimator, X, reset=reset, accept_sparse=layout, dtype=dtype, ensure_all_finite=False
    )
    X = canonical(X) if sparse.issparse(X) else X
    if domain is not None:
        names = getattr(estimator, "feature_names_in_", None)
        require_within(X, domain, subject or name, names=names)
    return X


def _require_numbers(frame: pd.DataFrame, user: str) -> None:
    for j, dtype in enumerate(frame.dtypes):
        if dtype.kind in "biufc":
            continue
        try:
            if dtype.kind not in "mM":
                frame.iloc[:, j].astype(float)
                continue
        except TypeError, ValueError:
            pass
        raise ValueError(
            f"{user} needs numbers, and column {frame.columns[j]!r} holds "
            f"{'dates or times' if dtype.kind in 'mM' else 'text'}. Encode it or drop it."
        )
