"""Where the table lies in a file: its header, its width and its last row."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from expfam_bregman._types import Array
from expfam_bregman.cli import formats
from expfam_bregman.cli.formats import SAMPLE, Grid
from expfam_bregman.cli.notation import (
    ANY_NUMBER,
    DATE,
    MISSING,
    SPREADSHEET_ERROR,
    Notation,
    are_like,
    is_like,
)
from expfam_bregman.cli.output import tell
from expfam_bregman.cli.source import Source

_SUMMARY = r"((grand|sub) ?)?(totals?|sum|summe|gesamt|totale|totaal|mean|average|overall):?"
_VALUE = rf"[<>≤≥~($€£]? ?{ANY_NUMBER} ?[-)%€]?|{DATE}|{SPREADSHEET_ERROR}|-?inf|true|false"
_NOT_READ: tuple[str, ...] = (
    ".xls",
    ".ods",
    ".numbers",
    ".sav",
    ".dta",
    ".rds",
    ".feather",
    ".npz",
    ".zip",
)
_NOT_READ += (".json", ".jsonl", ".sas7bdat", ".rdata", ".rda", ".mat", ".pkl", ".h5")


@dataclass(frozen=True)
class Sheet:
    """Named columns of cells, and where each row stands in the file."""

    names: list[str]
    columns: list[pa.Array]
    lines: Array
    unit: str = "line"
    has_header: bool = True

    def place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"

    def without_last(self) -> "Sheet":
        return replace(self, columns=[c[:-1] for c in self.columns], lines=self.lines[:-1])


def read_sheet(source: Source, notation: Notation) -> Sheet:
    suffix = source.file.suffix.lower()
    if suffix in _NOT_READ:
        raise ValueError(f"Cannot read {suffix} files. Save the table as CSV, xlsx or Parquet.")
    if source.is_binary:
        table = formats.read_binary(source)
        lines = np.arange(1, len(table) + 1)
        kept = _kept(lines, source.drop_lines)
        columns = [column.combine_chunks().filter(kept) for column in table.columns]
        sheet = Sheet(table.column_names, columns, lines[kept], "row", not source.is_npy)
    elif suffix in (".xlsx", ".xlsm"):
        sheet = _arrange(formats.read_workbook(source, notation), source, "row")
    else:
        sheet = _arrange(formats.read_delimited(source, notation), source, "line")
    sheet = _without_totals(sheet, source.totals)
    if not len(sheet.lines):
        raise ValueError(f"{source.file} has no rows of data.")
    return sheet


def _kept(lines: Array, dropped: str) -> Array:
    kept = np.ones(len(lines), dtype=bool)
    for part in filter(None, dropped.replace(" ", "").split(",")):
        if not (span := re.fullmatch(r"(\d+)(?:-(\d+))?", part)):
            raise ValueError(f"--drop-lines takes line numbers, as in 1-2,9; got {dropped!r}.")
        kept &= (lines < int(span[1])) | (lines > int(span[2] or span[1]))
    return kept


def line_range(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def _arrange(grid: Grid, source: Source, unit: str) -> Sheet:
    grid = grid[_kept(grid.lines, source.drop_lines)]
    extents = grid.extents()
    filled = np.flatnonzero(extents)
    if not len(filled):
        raise ValueError(f"{source.file} is empty.")
    if blank := filled[-1] + 1 - filled[0] - len(filled):
        tell("note", f"Passed over {blank} blank {unit}{'s' * int(blank > 1)}.")
    grid, extents = grid[filled], extents[filled]
    # A workbook leaves out a row's trailing empty cells; in a text file they mean a damaged line.
    width = int(extents.max()) if unit == "row" else _common_width(grid, extents)
    first = (grid.row(0) + [""] * width)[:width]
    below = [grid[1:SAMPLE].column(j).fill_null("") for j in range(width)]
    has_header = source.header
    if has_header is None:
        has_header = _is_header(first, below, (*MISSING, *(source.na or ())))
    if has_header:
        unnamed = [
            not name and are_like(".+", cells).any()
            for name, cells in zip(first, below, strict=True)
        ]
        if source.header is None and sum(unnamed) > (unnamed[0] and width > 1):
            _refuse_title(grid, extents, width, unit)
        grid = grid[1:]
    names = first if has_header else [f"x{j + 1}" for j in range(width)]
    return Sheet(names, [grid.column(j) for j in range(width)], grid.lines, unit, has_header)


def _common_width(grid: Grid, extents: Array) -> int:
    """The number of fields in every line, give or take trailing separators."""
    usual = Counter(grid.widths[:SAMPLE][::-1].tolist()).most_common(1)[0][0]
    width = int(extents[grid.widths == usual].max())
    if extents[0] > width and (grid.widths == extents[0]).sum() > 1:
        width = int(extents[0])
    misfits = np.flatnonzero((grid.widths < width) | (extents > width))
    if not len(misfits):
        return width
    row = misfits[0]
    fields = grid.widths[row] if grid.widths[row] < width else extents[row]
    problem = (
        f"Line {grid.lines[row]} has {fields} field{'s' * int(fields > 1)}, and most have {width}."
    )
    commas = "If commas are part of the numbers, pass --decimal ',' or --thousands ','."
    if row > 0:
        remedy = f"Mend it, or leave it out with --drop-lines {grid.lines[row]}."
        raise ValueError(f"{problem} {remedy} {commas if min(fields, width) == 1 else ''}".strip())
    count = int((misfits == np.arange(len(misfits))).sum())
    remedy = (
        f"If it is a title, pass --drop-lines {line_range(grid.lines[0], grid.lines[count - 1])}."
    )
    if count == 1 and fields == width - 1 > 1:
        remedy = "If the first field is a row name, start the header with a separator."
    elif count == 1 and fields == 1 and all(is_like(ANY_NUMBER, c) for c in grid.row(1)):
        remedy = f"{commas} {remedy}"
    raise ValueError(f"{problem} {remedy}")


def _is_header(first: list[str], below: list[pa.Array], missing: tuple[str, ...]) -> bool:
    def is_value(cell: str) -> bool:
        return is_like(_VALUE, unicodedata.normalize("NFKC", cell))

    def recurs(j: int) -> bool:
        return first[j] in below[j].to_pylist()

    columns = range(len(first))
    words = [j for j in columns if first[j] not in missing and not is_value(first[j])]
    for j in words:
        cells = [cell for cell in below[j].to_pylist() if cell not in missing]
        if 2 * sum(map(is_value, cells)) >= max(len(cells), 1):
            return True
    # pandas names columns 0, 1, 2 and so on, after an index column without a name.
    numbered = first[1:] if first[0] == "" else first
    if numbered and numbered == [str(j) for j in range(len(numbered))]:
        foreign = not all(map(recurs, columns))
        if len(numbered) > 3 or (
            foreign and (len(first) > 1 or are_like(r".*\..*", below[0]).any())
        ):
            tell("note", "The first row numbers the columns. If it is data, pass --no-header.")
            return True
    if any(map(is_value, first)):
        years = [cell for cell in first if is_like(r"(19|20)\d\d", cell)]
        if years and len(first) - len(words) == len(years) and years == sorted(set(years)):
            if words and len(years) > 1:
                return True
            # No value below comes within a factor of ten.
            small = (are_like(r"-?1?\d\d?([.,]\d*)?|", cells).all() for cells in below)
            if len(below[0]) >= 20 and all(small):
                tell("note", "The first row holds years. If it is data, pass --no-header.")
                return True
        # Doses or ages may name columns, beside a word that is no value of its own column.
        return any(not recurs(j) and 2 * len(below[j].unique()) < len(below[j]) // 5 for j in words)
    return not all(map(recurs, words))


def _refuse_title(grid: Grid, extents: Array, width: int, unit: str) -> None:
    rows = range(min(len(grid), SAMPLE))
    header = next((i for i in rows if extents[i] == width and all(grid.row(i)[1:width])), 0)
    lines = line_range(grid.lines[0], grid.lines[max(header, 1) - 1])
    raise ValueError(
        f"{unit.title()} {grid.lines[0]} names only some of the columns. If it is a title, pass "
        f"--drop-lines {lines}; if it is the header, pass --header."
    )


def _without_totals(sheet: Sheet, totals: bool | None) -> Sheet:
    if totals is not None:
        return sheet.without_last() if totals else sheet
    while len(sheet.lines) > 1 and (label := _summary_label(sheet)):
        tell(
            "note",
            f"Left out {sheet.place(-1)}, which is marked {label!r}. To keep it, pass --no-totals.",
        )
        sheet = sheet.without_last()
    return sheet


def _summary_label(sheet: Sheet) -> str | None:
    for cells in sheet.columns:
        last = cells[-1].as_py() if pa.types.is_large_string(cells.type) else None
        if last and is_like(_SUMMARY, last) and cells.index(last).as_py() == len(cells) - 1:
            return last
    return None


def refuse_totals(sheet: Sheet, columns: list[Array]) -> None:
    """Refuse a last row that adds up the rows above it in at least half of the numeric columns."""
    sums = []
    for values in columns:
        above = values[:-1][np.abs(values[:-1]) > 0]
        if len(above) >= 3 and not np.isnan(values[-1]):
            # A total of rounded figures may have been taken before the rounding.
            rounding = 1e-3 if (above % 1).any() else 0.0
            sums.append(values[-1] != 0 and abs(above.sum() / values[-1] - 1) <= rounding)
    if sums and 2 * sum(sums) >= len(sums):
        raise ValueError(
            f"The last row, {sheet.place(-1)}, is the sum of the rows above it. Pass --totals to "
            "leave it out, or --no-totals if it is data."
        )
