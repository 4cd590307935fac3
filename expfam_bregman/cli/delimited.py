"""From the bytes of a text file to rows of cells."""

import bz2
import csv
import gzip
import io
import lzma
import re
import sys
import unicodedata
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from expfam_bregman.cli.grid import SAMPLE, Grid
from expfam_bregman.cli.notation import ANY_NUMBER, Notation, is_like, mark
from expfam_bregman.cli.source import Source

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@dataclass(frozen=True)
class Delimited:
    """The lines of UTF-8 text that come after the first ``skipped``."""

    data: bytes
    separator: str
    skipped: int = 0

    @classmethod
    def read(cls, source: Source) -> Delimited:
        data = unicodedata.normalize("NFC", _text(source).removeprefix("\ufeff")).encode()
        sample = list(islice(filter(str.strip, _lines(data)), SAMPLE))
        declared = bool(sample) and is_like(r"sep=.\n", sample[0])
        if source.separator is not None:
            separator = mark(source.separator, "--separator")
        else:
            separator = sample[0][4] if declared else _separator(sample, source.notation)
        if _has_row_names(sample, separator):
            data = f'""{separator}'.encode() + data
        return cls(data, separator, int(declared))

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row, with the number of the line on which it starts."""
        return _records(islice(_lines(self.data), self.skipped, None), self.separator, self.skipped)

    def top(self) -> tuple[Grid, Delimited | None]:
        """The first rows, and the text that follows them, if any."""
        records = self.records()
        grid, following = Grid.of(islice(records, SAMPLE)), next(records, None)
        return grid, replace(self, skipped=following[0] - 1) if following else None

    def regular(
        self,
        types: Sequence[pa.DataType | None],
        decimal: str = ".",
        missing: Collection[str] = (),
    ) -> Grid | None:
        """What ``records`` gives, many times faster, with the columns that have a type.

        None unless each row is one line with as many fields, the numbers are all numbers or
        ``missing``, and no space precedes a quoted cell.
        """
        data, start = self.data, sum(map(len, islice(io.BytesIO(self.data), self.skipped)))
        end = len(data)
        while end > start and data[end - 1] == ord("\n"):
            end -= 1
        if self.separator == " " and (b"  " in data or b"\n " in data):
            return None
        wanted = {str(j): kind for j, kind in enumerate(types) if kind is not None}
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(pa.py_buffer(data)[start:end]),
                arrow_csv.ReadOptions(
                    column_names=list(map(str, range(len(types)))),
                    block_size=max(1 << 20, len(types) << 12),
                ),
                arrow_csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(
                    check_utf8=False,
                    column_types=wanted,
                    include_columns=list(wanted),
                    null_values=list(missing),
                    decimal_point=decimal,
                ),
            )
            # Arrow passes over a quotation mark that the last line leaves open.
            list(_records(_lines(data[data.rfind(b"\n", 0, end) + 1 : end]), self.separator))
        except ValueError:
            return None
        columns = [c if c.type == pa.float64() else pc.utf8_trim_whitespace(c) for c in table]
        if data.find(b'"', start) >= 0:
            texts = (cells for cells in columns if cells.type != pa.float64())
            if len(table) != data.count(b"\n", start, end) + 1 or any(
                pc.any(pc.starts_with(cells, '"')).as_py() for cells in texts
            ):
                return None
        lines = np.arange(self.skipped + 1, self.skipped + 1 + len(table))
        return Grid(columns, np.broadcast_to(len(types), len(table)), lines)


def _text(source: Source) -> str:
    opener = _OPENERS.get(source.file.suffix.lower(), open)
    with sys.stdin.buffer if str(source.file) == "-" else opener(source.file, "rb") as stream:
        try:
            return io.TextIOWrapper(stream, source.encoding).read()
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ValueError(
                f"Line {line} of {source.file} is not {source.encoding} text. Name its encoding, "
                "as in --encoding cp1252 or --encoding utf-16, or save it as CSV in UTF-8."
            ) from None
        except LookupError:
            raise ValueError(
                f"--encoding {source.encoding} is not a known text encoding."
            ) from None
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            raise ValueError(f"{source.file} cannot be decompressed: {error}.") from None


def _lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")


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


def _records(
    lines: Iterable[str], separator: str, skipped: int = 0
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            yield line, row
            line = skipped + reader.line_num + 1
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
