"""Parquet files and Arrow data sets as streams, in memory that no row group's size affects."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import dataset as ds
from pyarrow import parquet

from expfam_bregman.engine.blocks import block_rows
from expfam_bregman.engine.streams import Piece, Place, Stream

_BUFFERS = 16 << 20  # Shared among the columns.


@contextmanager
def _reading(name: Any) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError | FileNotFoundError | PermissionError):
            raise
        raise ValueError(f"{name} is not a readable Parquet file: {error}") from None


@dataclass(frozen=True)
class Segment:
    """Some row groups of one file. ``stamp`` is its size and time when it was opened."""

    fragment: Any
    groups: tuple[int, ...]
    lengths: tuple[int, ...]
    first_row: int
    place: Place
    stamp: tuple[int, int]

    def split(self, n_rows: int) -> Iterator[Segment]:
        """Runs of whole row groups, which end as soon as they hold ``n_rows`` rows."""
        start, first_row, filled = 0, self.first_row, 0
        for end, length in enumerate(self.lengths, 1):
            if (filled := filled + length) >= n_rows or end == len(self.lengths):
                groups, lengths = self.groups[start:end], self.lengths[start:end]
                yield replace(self, groups=groups, lengths=lengths, first_row=first_row)
                start, first_row, filled = end, first_row + filled, 0

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Arrow's own scanner would decode a row group whole, so this reads page by page."""
        path, filesystem = self.fragment.path, self.fragment.filesystem
        if _stamp(self.fragment) != self.stamp:
            raise ValueError(f"{path} has been changed or removed since it was opened.")
        keys = ds.get_partition_keys(self.fragment.partition_expression)
        buffer_size = max(1 << 14, min(1 << 20, _BUFFERS // len(schema)))
        with _reading(path), filesystem.open_input_file(path) as stream:
            file = parquet.ParquetFile(stream, buffer_size=buffer_size, pre_buffer=False)
            present = set(file.schema_arrow.names)
            if absent := [name for name in schema.names if name not in present | keys.keys()]:
                raise ValueError(f"{path} lacks the columns {absent}, which other files have.")
            stored = [name for name in schema.names if name in present]
            for batch in file.iter_batches(block_rows(len(schema)), self.groups, stored):
                columns = [
                    batch[field.name]
                    if field.name in present
                    else pa.array([keys[field.name]], field.type).take(pa.repeat(0, len(batch)))
                    for field in schema
                ]
                yield pa.record_batch(columns, names=schema.names)


def _stamp(fragment: Any) -> tuple[int, int]:
    info = fragment.filesystem.get_file_info(fragment.path)
    return info.size, info.mtime_ns


class Parquet(Stream):
    """A file, a folder of files with or without key=value subfolders, or a ``pyarrow`` data set."""

    def __init__(self, X: Any) -> None:
        with _reading(X):
            if not isinstance(X, ds.Dataset):
                os.stat(X)  # Arrow's message for a missing file gives no cause.
                X = ds.dataset(os.path.abspath(X), format="parquet", partitioning="hive")
            self.dataset, self.segments = X, _segments(X)
            self.n_rows = sum(sum(s.lengths) for s in self.segments) or X.count_rows()
        index = (X.schema.pandas_metadata or {}).get("index_columns", [])
        self.labels = tuple(name for name in X.schema.names if name not in index)

    def schema(self, names: Sequence[str]) -> pa.Schema:
        return pa.schema(map(self.dataset.schema.field, names))

    def batches(self, needed: Sequence[str]) -> Iterator[Piece]:
        """Pieces whose tables are record batches."""
        readers: Any = ((s.place, s.batches(self.schema(needed))) for s in self.segments)
        if not self.segments:
            options = {"batch_size": block_rows(len(needed)), "fragment_readahead": 1}
            readers = [(None, self.dataset.to_batches(columns=list(needed), **options))]
        end = 0
        for place, batches in readers:
            for batch in filter(len, batches):
                yield Piece(batch, slice(end, end := end + len(batch)), place)

    def pieces(self, needed: Sequence[Any]) -> Iterator[Piece]:
        for piece in self.batches(needed):
            table = {name: _cells(piece.table[name]) for name in needed}
            yield Piece(table, piece.rows, piece.place)


def _segments(dataset: ds.Dataset) -> list[Segment]:
    """One for each file, or none for a data set that only Arrow's scanner can read."""
    if not isinstance(getattr(dataset, "format", None), ds.ParquetFileFormat):
        return []
    try:
        fragments = dataset.get_fragments()
    except ValueError:  # It has a filter.
        return []
    segments, first_row = [], 0
    for fragment in fragments:
        with _reading(fragment.path):
            groups = {group.id: group.num_rows for group in fragment.row_groups if group.num_rows}
        if groups:
            place, lengths = Place(fragment.path, first_row), tuple(groups.values())
            segments.append(
                Segment(fragment, tuple(groups), lengths, first_row, place, _stamp(fragment))
            )
            first_row += sum(lengths)
    return segments


def _cells(column: pa.Array) -> Any:
    if pa.types.is_integer(column.type) and column.null_count:  # So that a level reads 1, not 1.0.
        gaps = column.is_null().to_numpy(zero_copy_only=False)
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), gaps)
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column.to_numpy(zero_copy_only=False)
    return column.to_pandas()
