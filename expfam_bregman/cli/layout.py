"""Where the table lies in a file: its first row, its width and its last row."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from expfam_bregman._types import Array
from expfam_bregman.cli import formats
from expfam_bregman.cli.delimited import Delimited
from expfam_bregman.cli.grid import SAMPLE, Grid, split
from expfam_bregman.cli.header import Top, line_range
from expfam_bregman.cli.notation import (
    ANY_NUMBER,
    PADDED,
    are_like,
    evident_notation,
    is_like,
    mask,
)
from expfam_bregman.cli.output import tell
from expfam_bregman.cli.sheet import Sheet
from expfam_bregman.cli.source import Source
from expfam_bregman.cli.totals import without_totals

_NOT_READ = r"\.(xls|ods|numbers|sav|dta|rd(s|a|ata)|sas7bdat|feather|npz|zip|jsonl?|mat|pkl|h5)"


def read_sheet(source: Source) -> Sheet:
    suffix = source.file.suffix.lower()
    if is_like(_NOT_READ, suffix):
        raise ValueError(f"Cannot read {suffix} files. Save the table as CSV, xlsx or Parquet.")
    if source.is_binary:
        table = formats.read_binary(source)
        sheet = binary_sheet(table, np.arange(1, len(table) + 1), source)
    elif suffix in (".xlsx", ".xlsm"):
        grid = formats.read_workbook(source)
        sheet = _arrange(grid, _past_title(grid[:SAMPLE], source, "row"), "row")
    else:
        sheet = _read_text(source)
    if count := sheet.n_blank:
        tell("note", f"Passed over {count} blank {sheet.unit}{'s' * (count > 1)}.")
    if sheet.notation != source.notation:
        options = sheet.notation.options
        tell("note", f"Read the numbers as with {options}. If that is wrong, pass --decimal '.'.")
    sheet = without_totals(sheet, source.totals)
    if not len(sheet.lines):
        raise ValueError(f"{source.file} has no rows of data.")
    return sheet


def binary_sheet(table: pa.Table, lines: Array, source: Source) -> Sheet:
    if not (kept := source.keeps(lines)).all():
        table, lines = table.filter(kept), lines[kept]
    names, columns = table.column_names, [cells.combine_chunks() for cells in table.columns]
    return Sheet(names, columns, lines, "row", not source.is_npy, source.notation, source.missing)


def _read_text(source: Source) -> Sheet:
    """The first rows decide the layout. Arrow reads the others, if they are as regular."""
    text = Delimited.read(source)
    top, rest = text.top()
    source = _past_title(top, source, "line")
    if rest is None:
        return _with_numbers(_arrange(top, source, "line"))
    if source.keeps(top.lines)[top.extents() > 0].sum() > SAMPLE // 4:
        sheet = _arrange(top, source, "line")
        blanks = top.lines[(top.lines > sheet.lines[-1]) & source.keeps(top.lines)]
        sheet = replace(sheet, n_blank=sheet.n_blank + len(blanks))
        n_fields = int(top.widths[top.lines == sheet.lines[-1]][0])
        for start in [sheet] if sheet.notation.thousands else [_with_numbers(sheet), sheet]:
            if whole := _continued(start, rest, n_fields, source):
                return whole
        source = replace(source, header=sheet.has_header)
    return _arrange(Grid.of(text.records()), source, "line")


def _with_numbers(sheet: Sheet) -> Sheet:
    """The sheet with numbers for text, in each column that has no other cells but gaps."""
    cells, shape = pa.concat_arrays(sheet.columns), (len(sheet.columns), len(sheet.lines))
    gaps = mask(pc.is_in(cells, pa.array(sheet.missing, cells.type)))
    values = sheet.notation.parse(pc.if_else(gaps, None, cells))
    numbers = np.isfinite(values) & ~are_like(PADDED, cells)
    typed = (numbers | gaps).reshape(shape).all(axis=1) & numbers.reshape(shape).any(axis=1)
    floats, columns = split(pa.array(values), shape[0]), list(sheet.columns)
    for j in np.flatnonzero(typed):
        columns[j] = floats[j]
    return replace(sheet, columns=columns, written=sheet.text)


def _continued(top: Sheet, rest: Delimited, n_fields: int, source: Source) -> Sheet | None:
    """All rows, or None if the rest cannot be read with the types of the top's columns."""
    width, text = len(top.columns), pa.large_string()
    types = [cells.type for cells in top.columns] + [text] * (n_fields - width)
    if (grid := rest.regular(types, top.notation.decimal, top.missing)) is None:
        return None
    kept, extents = source.keeps(grid.lines), grid.extents()
    n_blank = int(np.count_nonzero(kept & (extents == 0)))
    # Among numbers, a row of NA could not be told from a blank one.
    if (kept & (extents > width)).any() or (n_blank and top.written):
        return None
    kept &= extents > 0

    def written(j: int) -> pa.Array:
        cells: Any = rest.regular([text if i == j else None for i in range(n_fields)])
        return pa.concat_arrays([top.text(j), *cells.where(kept).columns[0].chunks])

    grid = grid.where(kept)
    pairs = zip(top.columns, grid.columns, strict=False)
    return replace(
        top,
        columns=[pa.concat_arrays([first, *others.chunks]) for first, others in pairs],
        lines=np.concatenate([top.lines, grid.lines]),
        written=written,
        n_blank=top.n_blank + n_blank,
    )


def _past_title(top: Grid, source: Source, unit: str) -> Source:
    """The options, with the lines of a plain title among those to drop."""
    top = top.where(source.keeps(top.lines) & (top.extents() > 0))
    if source.header is not None or not len(top):
        return source
    if not (lines := Top(top, np.zeros(0), unit, source.missing).title()):
        return source
    tell("note", f"Passed over the title in {unit}{'s' * ('-' in lines)} {lines}.")
    return replace(source, drop_lines=f"{source.drop_lines},{lines}")


def _arrange(grid: Grid, source: Source, unit: str) -> Sheet:
    grid = grid.where(source.keeps(grid.lines))
    extents = grid.extents()
    if not extents.any():
        raise ValueError(f"{source.file} is empty.")
    filled = np.flatnonzero(extents)
    blanks = np.diff(filled) - 1
    grid, extents = grid.where(extents > 0), extents[filled]
    # A workbook leaves out a row's trailing empty cells; in a text file they mean a damaged line.
    width = int(extents.max()) if unit == "row" else _common_width(grid, extents)
    grid = replace(grid, columns=grid.columns[:width])
    has_header = source.header
    if has_header is None:
        has_header = Top(grid[:SAMPLE], blanks[:SAMPLE], unit, source.missing).is_header()
    names = grid.row(0) if has_header else [f"x{j + 1}" for j in range(width)]
    grid, notation = grid[int(has_header) :], source.notation
    if source.decimal is None and not source.thousands:
        notation = evident_notation(pa.concat_arrays(grid[:SAMPLE].columns))
    layout = names, grid.columns, grid.lines, unit, has_header
    return Sheet(*layout, notation, source.missing, n_blank=int(blanks.sum()))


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
        is_one_number = width == 1 or (fields, width) == (1, 2)
        raise ValueError(f"{problem} {remedy} {commas if is_one_number else ''}".strip())
    count = int((misfits == np.arange(len(misfits))).sum())
    remedy = (
        f"If it is a title, pass --drop-lines {line_range(grid.lines[0], grid.lines[count - 1])}."
    )
    if count == 1 and fields == width - 1 > 1:
        remedy += " If the first field below it is a row name, start the header with a separator."
    elif count == 1 and fields == 1 and all(is_like(ANY_NUMBER, c) for c in grid.row(1)[:width]):
        remedy = f"{commas} {remedy}"
    raise ValueError(f"{problem} {remedy}")
