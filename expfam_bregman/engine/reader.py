"""From a table in memory, or a piece of a larger one, to blocks of numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.canonical import canonical, sparse_rows
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.interval import NON_NEGATIVE
from expfam_bregman.engine.blocks import Block, block_rows
from expfam_bregman.engine.codes import encode, levels_of
from expfam_bregman.engine.columns import any_coded, numbered
from expfam_bregman.threads import spans

WEIGHTS = "sample_weight"
_MANY_COLUMNS = 16  # Beyond these, taking a frame apart costs more than slicing it.


def as_table(X: Any, user: str) -> Any:
    """A data frame, a two-dimensional array or a canonical ``csr_array``, with no needless copy."""
    if hasattr(X, "collect"):
        raise ValueError(f"{user} cannot read a lazy frame. Pass X.collect(), or a Parquet path.")
    if hasattr(X, "to_pandas"):
        X = X.to_pandas()
    if isinstance(X, pd.Series):
        X = X.to_frame()
    if isinstance(X, pd.DataFrame):
        if X.empty:
            raise ValueError(f"X is empty: it has {X.shape[0]} rows and {X.shape[1]} columns.")
        return X
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float), np.nan)
    is_plain = type(X) in (np.ndarray, sparse.csr_array, sparse.csr_matrix)
    if not (is_plain and X.ndim == 2 and X.size and X.dtype.kind in "biuf"):
        X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, estimator=user)
    return canonical(X) if sparse.issparse(X) else X


def one_for_each_row(values: Any, n_rows: int, name: str) -> Array:
    """A view of shape (n_rows,), so that a constant or a memory map takes no memory."""
    values = np.asarray(values)
    if values.shape not in ((), (n_rows,), (n_rows, 1)):
        raise ValueError(f"{name} must have shape ({n_rows},), got {values.shape}.")
    return np.broadcast_to(values.reshape(-1), n_rows)


def _column(table: Any, label: Any) -> pd.Series:
    """``table`` comes from ``as_table``, or is a dict of columns."""
    if isinstance(table, dict):
        return pd.Series(table[label], name=label, copy=False)
    if isinstance(table, pd.DataFrame):
        return table[label]
    cells = table[:, [label]].toarray()[:, 0] if sparse.issparse(table) else table[:, label]
    return pd.Series(cells, name=label)


class _Numbers(NamedTuple):
    """Some columns of a frame, all of NumPy's numeric types, to be sliced like a matrix."""

    frame: pd.DataFrame
    positions: Array
    dtype: Any

    @classmethod
    def of(cls, frame: pd.DataFrame, names: tuple[Any, ...]) -> _Numbers | None:
        places = {label: i for i, label in enumerate(frame.columns.tolist())}
        positions = np.array([places.get(name, -1) for name in names])  # NaN finds no place.
        dtypes = set(frame.dtypes.to_numpy()[positions])
        are_numbers = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
        if not are_numbers or positions.min() < 0:
            return None
        return cls(frame, positions, np.dtype("f4" if dtypes == {np.dtype("f4")} else float))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.frame), len(self.positions)

    def rows(self, span: slice) -> Array:
        return self.frame.iloc[span].take(self.positions, axis=1).to_numpy(self.dtype)


class Encoded(NamedTuple):
    """Rows as numbers, in whatever type and layout they came: a matrix or a list of columns."""

    cells: Matrix | list[Array] | _Numbers
    dtype: type
    per_row: dict[str, Array]
    first_row: int
    n_rows: int

    @property
    def cells_per_row(self) -> float:
        if isinstance(self.cells, list):
            return len(self.cells)
        if isinstance(self.cells, _Numbers):
            return self.cells.shape[1]
        return self.cells.size / self.n_rows  # The size of a sparse matrix counts what is stored.

    @property
    def spans(self) -> list[slice]:
        return spans(self.n_rows, block_rows(self.cells_per_row))

    def block(self, rows: slice) -> Block:
        cells = self.cells
        X: Matrix
        if isinstance(cells, list):
            X = np.array([column[rows] for column in cells], dtype=self.dtype).T
        elif isinstance(cells, _Numbers):
            X = cells.rows(rows)
        elif sparse.issparse(cells):
            X = sparse_rows(cells, rows)
        else:
            X = cells[rows]
        X = X if sparse.issparse(X) else np.ascontiguousarray(X, dtype=self.dtype)
        taken = {name: np.ascontiguousarray(x[rows], float) for name, x in self.per_row.items()}
        return Block(X, taken.pop(WEIGHTS, None), taken, self.first_row + rows.start)


@dataclass(frozen=True)
class Seen:
    """The distinct values of some columns. Those of the pieces of a table add."""

    values: dict[Any, pd.Series]

    def __add__(self, other: Seen) -> Seen:
        values = dict(self.values)
        for label, theirs in other.values.items():
            if len(ours := values[label]) and len(theirs):
                values[label] = pd.concat([ours, theirs], ignore_index=True).drop_duplicates()
                levels_of(values[label])  # Refuses too many before they pile up.
            elif len(theirs):
                values[label] = theirs
        return Seen(values)


@dataclass(frozen=True)
class Reader:
    """Reads the columns ``names``, as numbers or as codes of their ``levels``.

    ``roles`` maps "sample_weight" and the blocks' extras to the columns that hold them. Those that
    no column holds come with each table, as ``values``.
    """

    names: tuple[Any, ...]
    levels: tuple[tuple[Any, ...] | None, ...]
    roles: Mapping[str, str]
    keep_float32: bool = False

    @property
    def needed(self) -> list[Any]:
        roles = dict.fromkeys(self.roles.values())
        return [*self.names, *(name for name in roles if name not in self.names)]

    def _per_row(self, table: Any, values: Mapping[str, Array], first_row: int) -> dict[str, Array]:
        named = {r: encode(_column(table, name), None, first_row) for r, name in self.roles.items()}
        per_row = {**values, **named}
        if WEIGHTS in per_row:
            weights = per_row[WEIGHTS] = np.asarray(per_row[WEIGHTS], dtype=float)
            require_within(weights, NON_NEGATIVE, WEIGHTS, first_row=first_row)
        return dict(sorted(per_row.items()))

    def seen(self, table: Any, values: Mapping[str, Array], first_row: int) -> Seen:
        """The values that the columns take in the rows of positive weight."""
        weights = self._per_row(table, values, first_row).get(WEIGHTS)
        counted = slice(None) if weights is None or weights.all() else weights > 0
        found = {name: _column(table, name)[counted].dropna().unique() for name in self.names}
        return Seen({name: pd.Series(cells, name=name) for name, cells in found.items()})

    def encode(self, table: Any, values: Mapping[str, Array], first_row: int) -> Encoded:
        names, cells = self.names, table
        is_matrix = not isinstance(table, dict | pd.DataFrame) and table.dtype.kind in "biuf"
        is_wide = isinstance(table, pd.DataFrame) and len(names) > _MANY_COLUMNS
        if is_wide and not any_coded(self.levels) and (numbers := _Numbers.of(table, names)):
            cells = numbers
        elif not is_matrix or any_coded(self.levels):
            pairs = zip(names, self.levels, strict=True)
            cells = [_encoded(table, name, levels, first_row) for name, levels in pairs]
        elif names != numbered(table.shape[1]):
            is_sparse = sparse.issparse(table)
            cells = table[:, list(names)] if is_sparse else [table[:, i] for i in names]
        arrays = cells if isinstance(cells, list) else [cells]
        single = self.keep_float32 and all(array.dtype == np.float32 for array in arrays)
        per_row = self._per_row(table, values, first_row)
        dtype = np.float32 if single else np.float64
        return Encoded(cells, dtype, per_row, first_row, arrays[0].shape[0])


def _encoded(table: Any, name: Any, levels: tuple[Any, ...] | None, first_row: int) -> Array:
    if levels is None and isinstance(table, dict) and isinstance(table[name], np.ndarray):
        return table[name]  # Making a Series would take longer than reading the numbers did.
    return encode(_column(table, name), levels, first_row)
