"""From what the user passes to a source of blocks. The input is never changed or copied whole."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from expfam_bregman._types import Array, Matrix
from expfam_bregman.engine.blocks import Block, Source, block_rows, spans
from expfam_bregman.engine.checks import check_weights, refuse_lazy
from expfam_bregman.engine.columns import Columns, encode, levels_of

# Given a table's labels and the positions that are free, says which to model, and for each whether
# it is categorical.
Choice: TypeAlias = Callable[[tuple[Any, ...], Sequence[int]], Mapping[int, bool]]


def all_numeric(labels: tuple[Any, ...], free: Sequence[int]) -> dict[int, bool]:
    return dict.fromkeys(free, False)


def open_table(
    X: Any,
    columns: Columns | Choice = all_numeric,
    *,
    user: str,
    per_row: Mapping[str, Any] | None = None,
    keep_float32: bool = False,
    n_jobs: int | None = None,
) -> tuple[Source, Columns]:
    """Open an array, a sparse matrix or a data frame, for the estimator named ``user``.

    ``columns`` is what an earlier fit read, or the rule by which to choose now. ``per_row`` maps
    "sample_weight" and the blocks' extras to None, an array or the name of a column of ``X``.
    The range of the cells is the estimator's to check.
    """
    refuse_lazy(X, user)
    X = _as_table(X, user)
    is_frame = isinstance(X, pd.DataFrame)
    labels = tuple(X.columns.tolist() if is_frame else range(X.shape[1]))
    given = {role: value for role, value in (per_row or {}).items() if value is not None}
    if isinstance(columns, Columns):
        remembered = {role: name for role, name in columns.roles if name in labels}
        given = {r: name for r, name in remembered.items() if r in (per_row or {})} | given
    roles = {role: name for role, name in given.items() if isinstance(name, str)}
    for role, name in roles.items():
        if name not in labels:
            raise ValueError(f"{role}={name!r} is not a column of X.")
        given[role] = encode(X[name], None)
    weights = check_weights(given.pop("sample_weight", None), X.shape[0])
    extras = {role: _one_for_each_row(values, X.shape[0], role) for role, values in given.items()}

    if isinstance(columns, Columns):
        positions = columns.find(labels, user)
    else:
        free = [i for i, label in enumerate(labels) if label not in roles.values()]
        chosen = columns(labels, free)
        positions = tuple(sorted(chosen))
        if not positions:
            raise ValueError("X has no column left to model.")
        counted = slice(None) if weights is None or weights.all() else weights > 0
        levels = tuple(levels_of(_column(X, i)[counted]) if chosen[i] else None for i in positions)
        columns = Columns(labels, positions, levels, tuple(roles.items()))

    width, cells = len(positions), X
    if is_frame or columns.coded or X.dtype.kind not in "biuf":
        cells = [encode(_column(X, i), v) for i, v in zip(positions, columns.levels, strict=True)]
    elif positions != tuple(range(X.shape[1])):
        cells = X[:, list(positions)] if sparse.issparse(X) else [X[:, i] for i in positions]
    arrays = cells if isinstance(cells, list) else [cells]
    single = keep_float32 and all(array.dtype == np.float32 for array in arrays)
    per_block = cells.nnz / X.shape[0] if sparse.issparse(cells) else width
    source = Source(spans(X.shape[0], block_rows(per_block)), X.shape[0], n_jobs=n_jobs)
    load = partial(_load, cells, np.float32 if single else np.float64, weights, extras)
    return source.then(load, per_block), columns


def _as_table(X: Any, user: str) -> Any:
    if hasattr(X, "collect"):
        raise ValueError(f"{user} cannot read a lazy frame. Pass X.collect().")
    if hasattr(X, "to_pandas"):
        X = X.to_pandas()
    if isinstance(X, pd.Series):
        X = X.to_frame()
    if isinstance(X, pd.DataFrame):
        if X.empty:
            raise ValueError(f"X is empty: it has {X.shape[0]} rows and {X.shape[1]} columns.")
        if not X.columns.is_unique:
            raise ValueError(f"X has two columns named {X.columns[X.columns.duplicated()][0]!r}.")
        return X
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float), np.nan)
    if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf"):
        X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, estimator=user)
    if sparse.issparse(X):
        X = sparse.csr_array(X)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
    return X


def _column(X: Any, position: int) -> pd.Series:
    if isinstance(X, pd.DataFrame):
        return X.iloc[:, position]
    cells = X[:, [position]].toarray()[:, 0] if sparse.issparse(X) else X[:, position]
    return pd.Series(cells, name=position)


def _one_for_each_row(values: Any, n_rows: int, name: str) -> Array:
    values = np.asarray(values, dtype=float)
    if values.shape not in ((), (n_rows,), (n_rows, 1)):
        raise ValueError(f"{name} must have shape ({n_rows},), got {values.shape}.")
    return np.ascontiguousarray(np.broadcast_to(values.reshape(-1), n_rows))


def _load(
    cells: Matrix | list[Array],
    dtype: type,
    weights: Array | None,
    extras: Mapping[str, Array],
    rows: slice,
) -> Block:
    X: Matrix
    if isinstance(cells, list):
        X = np.array([column[rows] for column in cells], dtype=dtype).T
    elif sparse.issparse(cells):  # Slicing tests every column index, and takes longer than a pass.
        starts = cells.indptr[rows.start : rows.stop + 1]
        stored = slice(starts[0], starts[-1])
        parts = cells.data[stored], cells.indices[stored], starts - starts[0]
        X = sparse.csr_array(parts, shape=(len(starts) - 1, cells.shape[1]))
    else:
        X = cells[rows]
    X = X.astype(float, copy=False) if sparse.issparse(X) else np.ascontiguousarray(X, dtype=dtype)
    taken = {name: values[rows] for name, values in extras.items()}
    return Block(X, None if weights is None else weights[rows], taken, rows.start)


def record_columns(estimator: Any, columns: Columns) -> None:
    """Note on a fitted estimator what it read, under scikit-learn's names too."""
    estimator.columns_, estimator.n_features_in_ = columns, len(columns.labels)
    vars(estimator).pop("feature_names_in_", None)
    if all(isinstance(label, str) for label in columns.labels):
        estimator.feature_names_in_ = np.array(columns.labels, dtype=object)
