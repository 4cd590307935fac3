"""How the cells of a table become numbers, and numbers cells again."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from scipy.sparse import issparse

from expfam_bregman._types import Array
from expfam_bregman.engine.columns import UNSEEN, Columns

MAX_LEVELS = 10_000


def is_one_column(X: Any) -> bool:
    """Whether it is a plain list or an array with one value for each row."""
    if isinstance(X, np.ndarray):
        return X.ndim == 1
    return isinstance(X, list | tuple | range) and len(X) > 0 and pd.api.types.is_scalar(X[0])


def levels_of(column: pd.Series) -> tuple[Any, ...]:
    """The values that occur: in a categorical column's own order, otherwise sorted."""
    seen = column.dropna().unique()
    if len(seen) > MAX_LEVELS:
        raise ValueError(
            f"Column {column.name!r} has {len(seen):,} categories, above the limit of "
            f"{MAX_LEVELS:,}. If it is an identifier or a measurement, it is not categorical."
        )
    if isinstance(column.dtype, pd.CategoricalDtype):
        return tuple(seen.sort_values().tolist())
    return tuple(sorted(seen.tolist(), key=lambda level: (isinstance(level, str), level)))


def encode(column: pd.Series, levels: tuple[Any, ...] | None, first_row: int = 0) -> Array:
    """A column as numbers, or as the codes of its ``levels``, with NaN in its gaps."""
    if levels is None:
        return _numbers(column, first_row)
    if (codes := _consecutive_codes(column, levels)) is not None:
        return codes
    found, values = pd.factorize(column)
    places = {level: code for code, level in enumerate(levels)}
    known = [places.get(value, UNSEEN) for value in values.tolist()]
    codes = np.array([*known, np.nan], dtype=np.float32)[found]
    if UNSEEN in known:
        row = int(np.argmax(codes == UNSEEN))
        warnings.warn(
            f"Row {first_row + row}, column {column.name!r} is {values.tolist()[found[row]]!r}, "
            "a category that the fit never saw. It is equally unlikely in every component.",
            stacklevel=2,
        )
    return codes


def _consecutive_codes(column: pd.Series, levels: tuple[Any, ...]) -> Array | None:
    """Levels such as 1 to 5 need no look-up. None if they are others, or a cell is not one."""
    if not (isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf" and len(column)):
        return None
    if not levels or levels not in (tuple(range(a, a + len(levels))) for a in (0, 1)):
        return None
    cells = np.ascontiguousarray(column.to_numpy())
    if np.fmin.reduce(cells) < levels[0] or np.fmax.reduce(cells) > levels[-1]:
        return None
    if cells.dtype.kind == "f" and (cells > np.floor(cells)).any():
        return None
    return cells.astype(np.float32) - np.float32(levels[0])


def _numbers(column: pd.Series, first_row: int) -> Array:
    kind = column.dtype.kind
    if kind in "biuf" and isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    if kind in "mMc":
        what = "complex numbers" if kind == "c" else "dates or time spans"
        raise ValueError(f"Column {column.name!r} holds {what}. Convert it to numbers or drop it.")
    if not types.is_numeric_dtype(column.dtype):
        cells = column.astype(object)
        column = pd.to_numeric(cells, errors="coerce")
        if (text := (column.isna() & cells.notna()).to_numpy()).any():
            row = int(np.argmax(text))
            raise ValueError(
                f"Expected numbers, but row {first_row + row}, column {column.name!r} is "
                f"{cells.iloc[row]!r}. Mend the cell, or model the column as categorical."
            )
    return column.to_numpy(dtype=float, na_value=np.nan)


def decode(columns: Columns, X: Array) -> Array | pd.DataFrame:
    """Numbers back as the user's cells: a frame if there are names or categories."""
    if not (columns.named or columns.coded):
        return X
    cells = {
        name: x if levels is None else pd.Categorical.from_codes(_as_codes(x), levels)
        for name, levels, x in zip(columns.names, columns.levels, X.T, strict=True)
    }
    return pd.DataFrame(cells)


def mend(columns: Columns, X: Any, filled: Array) -> Any:
    """A copy of a table in which the gaps of the columns take their cells from ``filled``."""
    if hasattr(X, "to_pandas"):
        return type(X)(mend(columns, X.to_pandas(), filled))
    if isinstance(X, pd.Series):
        return mend(columns, X.to_frame(), filled).iloc[:, 0].rename(X.name)
    if is_one_column(X):
        return mend(columns, pd.Series(X), filled).to_numpy(copy=True)
    is_frame = isinstance(X, pd.DataFrame)
    frame = X.copy() if is_frame else pd.DataFrame(X.toarray() if issparse(X) else X, copy=True)
    places = columns.find(tuple(frame.columns.tolist()), "The model")
    for place, levels, cells in zip(places, columns.levels, filled.T, strict=True):
        column = frame.iloc[:, place]
        if not (gaps := column.isna().to_numpy()).any():
            continue
        if levels is None:
            column = pd.Series(cells, frame.index)
        else:
            if isinstance(column.dtype, pd.CategoricalDtype):
                new = [level for level in levels if level not in column.cat.categories]
                column = column.cat.add_categories(new)
            column = column.astype(object) if gaps.all() else column.copy()
            column.iloc[np.flatnonzero(gaps)] = [levels[int(code)] for code in cells[gaps]]
        frame.isetitem(place, column)
    return frame if is_frame else frame.to_numpy(copy=True)


def _as_codes(x: Array) -> Array:
    return np.where(np.isnan(x), -1, x).astype(int)
