"""Reading workbooks, Parquet files and .npy files."""

import unicodedata
import warnings
import zipfile
import zlib
from itertools import islice
from typing import Any

import pyarrow as pa
lazy import openpyxl
lazy from pyarrow import parquet

from expfam_bregman.cli.grid import SAMPLE, Grid
from expfam_bregman.cli.output import tell
from expfam_bregman.cli.source import Source
lazy from expfam_bregman.cli.npy import Npy


def read_workbook(source: Source) -> Grid:
    decimal = source.notation.decimal

    def text(value: Any) -> str:
        if isinstance(value, float):
            return repr(value).replace(".", decimal)
        return "" if value is None else unicodedata.normalize("NFC", str(value))

    def has_numbers(sheet: Any) -> bool:
        rows = islice(sheet.values, SAMPLE)
        return sum(any(isinstance(value, int | float) for value in row) for row in rows) > 1

    # openpyxl warns about styles and extensions, which are of no concern here.
    with source.file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        try:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            visible = [name for name, sheet in sheets.items() if sheet.sheet_state == "visible"]
            # A cover sheet often comes before the data.
            with_numbers = (name for name in visible if has_numbers(sheets[name]))
            name = source.sheet or next(with_numbers, (visible or list(sheets))[0])
            if name not in sheets:
                raise ValueError(
                    f"There is no sheet {name!r}, only {', '.join(map(repr, sheets))}."
                )
            if source.sheet is None and len(visible) > 1:
                tell("note", f"Read sheet {name!r} of {len(visible)}. Choose another with --sheet.")
            sheets[name].reset_dimensions()
            return Grid.of(enumerate(([*map(text, row)] for row in sheets[name].values), 1))
        except (zipfile.BadZipFile, zlib.error, LookupError, SyntaxError, OSError) as error:
            raise ValueError(f"{source.file} is not a readable xlsx workbook: {error}.") from None


def read_binary(source: Source) -> pa.Table:
    if source.is_npy:
        return Npy(source.file).table()
    source.file.stat()  # Arrow's message for a missing file gives no cause.
    try:
        return parquet.read_table(source.file.resolve())
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{source.file} is not a readable Parquet file: {error}") from None
