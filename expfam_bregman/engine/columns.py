"""Which columns of a table a model reads, and how their cells become numbers."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from scipy.sparse import issparse

from expfam_bregman._types import Array

MAX_LEVELS = 10_000
UNSEEN = -1.0  # The code of a category that the fitted table did not hold.


@dataclass(frozen=True)
class Columns:
    """The modelled columns: their ``positions`` among the table's ``labels``, and their levels.

    The labels of an array are its column numbers. ``levels`` is None for a numeric column.
    ``roles`` pairs an argument such as "exposure" with the column that was named for it.
    """

    labels: tuple[Any, ...]
    positions: tuple[int, ...]
    levels: tuple[tuple[Any, ...] | None, ...]
    roles: tuple[tuple[str, str], ...] = ()

    @property
    def names(self) -> tuple[Any, ...]:
        return tuple(self.labels[position] for position in self.positions)

    @property
    def mean_names(self) -> list[str]:
        """A name for each numeric column, and for each level of a categorical one."""
        return [
            str(name) if levels is None else f"{name}={level}"
            for name, levels in zip(self.names, self.levels, strict=True)
            for level in levels or [None]
        ]

    @property
    def named(self) -> bool:
        return any(isinstance(label, str) for label in self.labels)

    @property
    def coded(self) -> bool:
        return any(levels is not None for levels in self.levels)

    def __len__(self) -> int:
        return len(self.positions)

    def subset(self, indices: tuple[int, ...]) -> "Columns":
        positions = tuple(self.positions[i] for i in indices)
        return Columns(self.labels, positions, tuple(self.levels[i] for i in indices))

    def find(self, labels: tuple[Any, ...], user: str) -> tuple[int, ...]:
        """Where these columns are in another table: by name if both have names, else by place."""
        if self.named and any(isinstance(label, str) for label in labels):
            places = {label: i for i, label in enumerate(labels)}
            if absent := [name for name in self.names if name not in places]:
                raise ValueError(f"X lacks the columns {absent}, on which {user} was fitted.")
            return tuple(places[name] for name in self.names)
        if len(labels) != len(self.labels):
            raise ValueError(
                f"X has {len(labels)} features, but {user} is expecting {len(self.labels)} "
                "features as input."
            )
        return self.positions

    def decode(self, X: Array) -> Array | pd.DataFrame:
        """Numbers back as the user's cells: a frame if there are names or categories."""
        if not (self.named or self.coded):
            return X
        cells = {
            name: x if levels is None else pd.Categorical.from_codes(_as_codes(x), levels)
            for name, levels, x in zip(self.names, self.levels, X.T, strict=True)
        }
        return pd.DataFrame(cells)

    def mend(self, X: Any, filled: Array) -> Any:
        """A copy of a table in which the gaps of these columns take their cells from ``filled``."""
        if hasattr(X, "to_pandas"):
            return type(X)(self.mend(X.to_pandas(), filled))
        if isinstance(X, pd.Series):
            return self.mend(X.to_frame(), filled).iloc[:, 0].rename(X.name)
        if is_one_column(X):
            return self.mend(pd.Series(X), filled).to_numpy(copy=True)
        is_frame = isinstance(X, pd.DataFrame)
        frame = X.copy() if is_frame else pd.DataFrame(X.toarray() if issparse(X) else X, copy=True)
        places = self.find(tuple(frame.columns.tolist()), "The model")
        for place, levels, cells in zip(places, self.levels, filled.T, strict=True):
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


def is_one_column(X: Any) -> bool:
    """Whether it is a plain list or an array with one value for each row."""
    if isinstance(X, np.ndarray):
        return X.ndim == 1
    return isinstance(X, list | tuple | range) and len(X) > 0 and pd.api.types.is_scalar(X[0])


def _as_codes(x: Array) -> Array:
    return np.where(np.isnan(x), -1, x).astype(int)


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
