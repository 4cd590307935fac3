"""Parquet and .npy tables that stay on disk. The first rows decide how each column is read."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
lazy import dask.dataframe as dd

from expfam_bregman.cli.choice import read_table
from expfam_bregman.cli.columns import Column
from expfam_bregman.cli.layout import binary_sheet
from expfam_bregman.cli.npy import Npy
from expfam_bregman.cli.sheet import Sheet
from expfam_bregman.cli.source import Source
from expfam_bregman.cli.table import Located, Table
from expfam_bregman.engine.memory import require_memory
from expfam_bregman.engine.parquet import Parquet, Segment
from expfam_bregman.engine.streams import Piece, Stream

LARGE = 1 << 24  # Cells, above which a table stays on disk.
_HEAD = 10_000
_PARTITION = 1 << 23  # Cells.


def open_large(
    source: Source, extras: list[str], numeric: bool, expected: Collection[Any] | None, always: bool
) -> LargeTable | None:
    """None if the table is better read whole."""
    file = Npy(source.file) if source.is_npy else Parquet(source.file)
    n_cells = len(file) * len(file.dataset.schema)
    if not n_cells or (n_cells <= LARGE and not always):
        return None
    if source.drop_lines or source.totals:
        advice = "Without --drop-lines and --totals, it is read in pieces."
        require_memory(32 * n_cells, f"Reading {source.file}", advice)
        return None
    sheet = _head(file, source)
    head = read_table(replace(source, totals=False), extras, numeric, expected, sheet)
    levels = expected if isinstance(expected, Mapping) else {}
    head = replace(head, lines=range(1, len(file) + 1))
    return LargeTable(**vars(head), file=file, levels=levels)


def _head(file: Parquet, source: Source) -> Sheet:
    """The first rows, and the first that hold a value of a column which is empty in those."""
    names, batches, lines = file.dataset.schema.names, [], [np.zeros(0, int)]
    empty, n_rows = {f.name for f in file.dataset.schema if not pa.types.is_null(f.type)}, 0
    for piece in file.batches(names):
        found = {name for name in empty if piece.table[name].is_null(nan_is_null=True).false_count}
        if found or n_rows < _HEAD:
            batches.append(pa.table(piece.table))
            lines.append(np.arange(piece.rows.start, piece.rows.stop) + 1)
            empty, n_rows = empty - found, n_rows + len(piece.table)
        if not empty and n_rows >= _HEAD:
            break
    try:
        table = pa.concat_tables(batches, promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"The files disagree on the type of a column: {error}") from None
    return binary_sheet(table, np.concatenate(lines), source)


@dataclass(frozen=True)
class _Recipe:
    """Reads any rows as the head was read. ``origins`` give each column's name in the file.

    It is sent to workers, so ``sheet`` is the head's without its rows.
    """

    sheet: Sheet
    dtypes: Mapping[Any, Any]
    levels: Mapping[Any, Any]
    extras: Sequence[str]
    origins: Mapping[Any, str]
    keys: Sequence[str] = ()

    @property
    def needed(self) -> list[str]:
        return list(dict.fromkeys([*self.origins.values(), *self.keys]))

    def table(self, batch: pa.RecordBatch, first_row: int) -> Table:
        lines = np.arange(first_row, first_row + len(batch)) + 1
        sheet = replace(self.sheet, names=batch.schema.names, columns=batch.columns, lines=lines)
        columns = {name: Column(sheet, j) for j, name in enumerate(sheet.names)}
        try:
            cells = {name: self._cells(name, columns[self.origins[name]]) for name in self.dtypes}
            extras = {name: columns[self.origins[name]].numbers() for name in self.extras}
        except ValueError as error:
            raise Located(str(error)) from None
        keys = [columns[name] for name in self.keys]
        return Table(pd.DataFrame(cells, copy=False), extras, lines, sheet.unit, keys)

    def _cells(self, name: Any, column: Column) -> Any:
        dtype = self.dtypes[name]
        cells = column.as_fitted(self.levels.get(name) or list(getattr(dtype, "categories", ())))
        if isinstance(dtype, np.dtype) or not isinstance(cells, np.ndarray):
            return cells
        codes = pd.Series(cells).convert_dtypes()
        return codes.astype("category") if isinstance(dtype, pd.CategoricalDtype) else codes

    def frame(self, make: Callable[[Table], pd.DataFrame], batch: Any, first_row: int) -> Any:
        table = self.table(batch, first_row)
        try:
            return make(table)
        except ValueError as error:
            raise Located(table.reworded(error)) from None


@dataclass(frozen=True)
class LargeTable(Table):
    """``frame``, ``extras`` and ``keys`` hold only its head."""

    file: Parquet = field(kw_only=True)
    levels: Mapping[Any, Any] = field(kw_only=True)

    @property
    def _recipe(self) -> _Recipe:
        sheet = next(iter(self.origins.values())).sheet
        empty = replace(sheet, columns=[], lines=np.zeros(0))
        origins = {name: sheet.names[column.index] for name, column in self.origins.items()}
        return _Recipe(empty, dict(self.frame.dtypes), self.levels, list(self.extras), origins)

    def pieces(self) -> Iterator[Table]:
        recipe = replace(self._recipe, keys=[key.sheet.names[key.index] for key in self.keys])
        return (recipe.table(p.table, p.rows.start) for p in self.file.batches(recipe.needed))

    def whole(self, make: Callable[[Table], pd.DataFrame]) -> Any:
        recipe, head = self._recipe, make(self)
        return _Frames(self.file, recipe.needed, partial(recipe.frame, make), head.iloc[:0])


class _Frames(Stream):
    """The frames that ``convert`` makes of a file's batches, whose columns are like ``empty``."""

    def __init__(
        self, file: Parquet, stored: list[str], convert: Callable[..., Any], empty: pd.DataFrame
    ) -> None:
        self.file, self.stored, self.convert, self.empty = file, stored, convert, empty
        self.labels, self.n_rows = tuple(empty), len(file)

    def pieces(self, needed: Sequence[Any]) -> Iterator[Piece]:
        for piece in self.file.batches(self.stored):
            yield replace(piece, table=partial(self.convert, piece.table, piece.rows.start))


def as_dask_frame(X: Any) -> Any:
    """A frame is sent to the workers. They read a file themselves, by whole row groups."""
    if isinstance(X, pd.DataFrame):
        return dd.from_pandas(X, chunksize=max(1, (_PARTITION >> 3) // X.shape[1]), sort=False)
    n_rows = max(1, min(_PARTITION // len(X.stored), len(X) // 8))
    parts = [part for segment in X.file.segments for part in segment.split(n_rows)]
    read = partial(_partition, X.file.schema(X.stored), X.convert, X.empty.dtypes)
    return dd.from_map(read, parts, meta=X.empty, enforce_metadata=False)


def _partition(
    schema: pa.Schema, convert: Callable[..., Any], dtypes: pd.Series, segment: Segment
) -> pd.DataFrame:
    frames, first_row = [], segment.first_row
    for batch in segment.batches(schema):
        frames.append(convert(batch, first_row))
        first_row += len(batch)
    labelled = [name for name, dtype in dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]
    return pd.concat(frames, ignore_index=True).astype(dict.fromkeys(labelled, "category"))
