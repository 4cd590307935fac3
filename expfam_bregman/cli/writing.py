"""Writing rows of results as CSV, TSV, Parquet or xlsx."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import WriteOptions, write_csv
lazy from pyarrow import parquet

from expfam_bregman.cli.output import CONTROLS, printable
from expfam_bregman.files import atomic_write

# A spreadsheet would run such a cell as a formula, unless it is a plain number.
_FORMULA = r"[=+\-@\t\r]"
_SHEET_ROWS = 1_048_575
_BATCH = 1 << 14


def write_rows(frames: Iterable[pd.DataFrame], path: Path | None) -> None:
    """Write frames with like columns as one table, holding one at a time unless it is a workbook.

    The suffix names the format. Without a path, CSV goes to standard output.
    """
    tables = (pa.Table.from_pandas(frame, preserve_index=False, nthreads=1) for frame in frames)
    if path is None:
        sys.stdout.writelines(text.decode() for text in _delimited(tables, ","))
        return
    with atomic_write(path) as stream:
        if (suffix := path.suffix.lower()) == ".parquet":
            _write_parquet(tables, stream)
        elif suffix == ".xlsx":
            _write_workbook(tables, stream)
        else:
            stream.writelines(_delimited(tables, "\t" if suffix == ".tsv" else ","))


def _write_parquet(tables: Iterator[pa.Table], stream: BinaryIO) -> None:
    first = next(tables)
    with parquet.ParquetWriter(stream, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _write_workbook(tables: Iterator[pa.Table], stream: BinaryIO) -> None:
    frames, n_rows = [], 0
    for table in tables:
        if (n_rows := n_rows + len(table)) > _SHEET_ROWS:
            raise ValueError(f"A sheet holds only {_SHEET_ROWS:,} rows. Write a CSV file.")
        frames.append(_inert(table).to_pandas())
    pd.concat(frames).to_excel(stream, index=False, engine="openpyxl")


def _delimited(tables: Iterator[pa.Table], separator: str) -> Iterator[bytes]:
    for i, table in enumerate(map(_inert, tables)):
        if i == 0:
            line = io.StringIO()
            csv.writer(line, delimiter=separator, lineterminator="\n").writerow(table.column_names)
            yield line.getvalue().encode()
        # Arrow quotes all text or none.
        texts = (column for column in table.columns if pa.types.is_large_string(column.type))
        marks = (pc.match_substring_regex(column, f'["\n{separator}]') for column in texts)
        style = "needed" if any(pc.any(found).as_py() for found in marks) else "none"
        options = WriteOptions(include_header=False, delimiter=separator, quoting_style=style)
        for batch in table.to_batches(_BATCH):
            write_csv(batch, sink := pa.BufferOutputStream(), options)
            yield sink.getvalue().to_pybytes()


def _inert(table: pa.Table) -> pa.Table:
    """The table with text that neither a spreadsheet nor a terminal would act on."""

    def inert(cell: str) -> str:
        return printable(f"'{cell}" if re.match(rf"{_FORMULA}(?![\d.]*$)", cell) else cell)

    def column(cells: pa.ChunkedArray) -> pa.Array:
        if pa.types.is_primitive(cells.type):
            return cells
        text = cells.cast(pa.large_string()).combine_chunks()
        active = pc.match_substring_regex(text, f"^{_FORMULA}|{CONTROLS}").fill_null(False)
        mended = pa.array(map(inert, text.filter(active).to_pylist()), text.type)
        return pc.replace_with_mask(text, active, mended) if len(mended) else text

    return pa.table(list(map(column, table.columns)), list(map(inert, table.column_names)))
