"""From the bytes of a file to rows of text."""

import bz2
import csv
import gzip
import io
import lzma
import re
import sys
import unicodedata
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from expfam_bregman._types import Array
from expfam_bregman.cli.notation import ANY_NUMBER, Notation, are_like, is_like, mark
from expfam_bregman.cli.output import tell
from expfam_bregman.cli.source import Source

SAMPLE = 200  # Rows that decide the layout of a file.
_BATCH = 1024
_DECOMPRESSORS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}


@dataclass(frozen=True)
class Grid:
    """Rows of trimmed text, of any lengths. Row i is ``cells[starts[i]:][:widths[i]]``.

    ``lines`` number the rows as an editor or a spreadsheet does.
    """

    cells: pa.Array
    starts: Array
    widths: Array
    lines: Array

    @classmethod
    def of(cls, rows: Iterable[tuple[int, list[str]]]) -> "Grid":
        """Pack numbered rows in batches, so that no cell stays a Python object."""
        rows, kind = iter(rows), pa.list_(pa.large_string())
        cells, widths, lines = [], [], []
        for batch in iter(lambda: list(islice(rows, _BATCH)), []):
            numbers, texts = zip(*batch, strict=True)
            packed = pa.array(texts, kind)
            cells.append(pc.utf8_trim_whitespace(packed.values))
            widths.append(np.diff(packed.offsets.to_numpy()))
            lines.append(np.array(numbers))
        if not cells:
            return cls.of([(1, [""])])
        sizes = np.concatenate(widths, dtype=np.int64)
        return cls(pa.concat_arrays(cells), sizes.cumsum() - sizes, sizes, np.concatenate(lines))

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: Any) -> "Grid":
        return Grid(self.cells, self.starts[rows], self.widths[rows], self.lines[rows])

    def row(self, i: int) -> list[str]:
        return self.cells.slice(self.starts[i], self.widths[i]).to_pylist()

    def column(self, j: int) -> pa.Array:
        """Null where a row is too short."""
        return self.cells.take(pa.array(self.starts + j, mask=self.widths <= j))

    def extents(self) -> Array:
        """The length of each row without its trailing empty cells."""
        filled = pc.binary_length(self.cells).to_numpy() > 0
        extents = self.widths.copy()
        rows = np.flatnonzero(extents)
        while len(rows := rows[~filled[self.starts[rows] + extents[rows] - 1]]):
            extents[rows] -= 1
            rows = rows[extents[rows] > 0]
        return extents


def read_delimited(source: Source, notation: Notation) -> Grid:
    data = sys.stdin.buffer.read() if str(source.file) == "-" else source.file.read_bytes()
    try:
        if decompressor := _DECOMPRESSORS.get(source.file.suffix.lower()):
            data = decompressor.decompress(data)
        text = data.decode(source.encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"Line {line} of {source.file} is not {source.encoding} text. Name its encoding, as in "
            "--encoding cp1252 or --encoding utf-16, or save it as CSV in UTF-8."
        ) from None
    except LookupError:
        raise ValueError(f"--encoding {source.encoding} is not a known text encoding.") from None
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{source.file} cannot be decompressed: {error}.") from None
    data = unicodedata.normalize("NFC", text.removeprefix("\ufeff")).encode()
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    del text

    def lines() -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")

    sample = list(islice(filter(str.strip, lines()), SAMPLE))
    separator = source.separator
    declared = bool(sample) and is_like(r"sep=.\n", sample[0])
    if declared:
        separator = separator or sample[0][4]
    separator = (
        _separator(sample, notation) if separator is None else mark(separator, "--separator")
    )
    if _has_row_names(sample, separator):
        data = f'""{separator}'.encode() + data
    grid = _split(data, separator) or Grid.of(_records(lines(), separator))
    return grid[int(declared) :]


def _has_row_names(sample: list[str], separator: str) -> bool:
    """Whether it is laid out as R's write.table does, with no name above the first column."""
    try:
        header, *rows = csv.reader(sample or [""], delimiter=separator, skipinitialspace=True)
    except csv.Error:
        return False
    if len(rows) < 3 or any(len(row) != len(header) + 1 or not row[-1] for row in rows):
        return False
    names = [row[0] for row in rows]
    quoted = all(line.startswith('"') for line in sample)
    if names == [str(i + 1) for i in range(len(rows))]:
        # The lines 1,5 and 2,25 may be decimals.
        return quoted or len(header) > 1 or separator != ","
    return quoted and len(set(names)) == len(names) and (len(header) > 1 or separator == " ")


def _split(data: bytes, separator: str) -> Grid | None:
    """What ``_records`` gives, several times faster, or None if plain splitting would be wrong."""
    if separator == " ":
        return None
    rows = pc.split_pattern(
        pc.split_pattern(pa.array([data], pa.large_string()), "\n").values, separator
    )
    cells, offsets = pc.utf8_trim_whitespace(rows.values), rows.offsets.to_numpy().astype(np.int64)
    del rows
    if (quoted := pc.starts_with(cells, '"')).true_count:
        enclosed = cells.filter(quoted)
        if not are_like('"[^"]*"', enclosed).all():
            return None
        inside = pc.utf8_trim_whitespace(pc.utf8_trim(enclosed, '"'))
        cells = pc.replace_with_mask(cells, quoted, inside)
    return Grid(cells, offsets[:-1], np.diff(offsets), np.arange(1, len(offsets)))


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"Line {line} has a quotation mark that is out of place or never closed ({error})."
        ) from None


def _separator(sample: list[str], notation: Notation) -> str:
    """The mark that splits the most lines into the same number of fields."""
    best, best_count = "\t", len(sample) // 2
    for candidate in "\t;|, ":
        try:
            rows = list(csv.reader(sample, delimiter=candidate, skipinitialspace=True))
        except csv.Error:
            continue
        if candidate in (notation.decimal, notation.thousands):
            rows = [row for row in rows if not is_like(notation.pattern, candidate.join(row))]
        if candidate == " ":
            pairs = zip(rows, sample, strict=False)
            rows = [row for row, line in pairs if _is_spaced(line)]
        # Decimal commas split rows as evenly as the semicolons between them do.
        count = max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
        if count > best_count * (1 if best_count == len(sample) // 2 else 1.25):
            best, best_count = candidate, count
    if best == "," and _could_be_one_column(sample):
        raise ValueError(
            f"{sample[0].strip()!r} could be two columns or one number. Pass --separator ',' for "
            "two columns, --decimal ',' for a decimal comma, or --thousands ','."
        )
    return best


def _is_spaced(line: str) -> bool:
    """Whether the spaces in a line stand only between numbers, gaps and quoted text."""
    words = re.sub(r'"[^"]*"', "NA", line).split()
    return all(is_like(f"{ANY_NUMBER}|NA|true|false", word) for word in words)


def _could_be_one_column(sample: list[str]) -> bool:
    if not all(is_like(r"-?\d+(,\d+)?", line.strip()) for line in sample):
        return False
    tails = [line.strip().partition(",")[2] for line in sample]
    # Decimals either have a fixed number of digits or drop their trailing zeros.
    return len(set(map(len, tails))) == 1 or not any(t[1:].endswith("0") for t in tails)


def read_workbook(source: Source, notation: Notation) -> Grid:
    import openpyxl

    def text(value: Any) -> str:
        if isinstance(value, float):
            return repr(value).replace(".", notation.decimal)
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
    from pyarrow import parquet

    from expfam_bregman.cli.npy import Npy

    if source.is_npy:
        return Npy(source.file).table()
    source.file.stat()  # Arrow's message for a missing file gives no cause.
    try:
        return parquet.read_table(source.file.resolve())
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{source.file} is not a readable Parquet file: {error}") from None
