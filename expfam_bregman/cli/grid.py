"""The cells of a text file or a workbook, before it is known which rows are the table."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from expfam_bregman._types import Array
from expfam_bregman.cli.notation import mask
from expfam_bregman.engine.memory import require_memory

SAMPLE = 200  # Rows that decide the layout of a file.
_BATCH = 1024


@dataclass(frozen=True)
class Grid:
    """Columns of trimmed text or of numbers, which are null beyond a row's width.

    ``lines`` number the rows as an editor or a spreadsheet does.
    """

    columns: list[pa.Array]
    widths: Array
    lines: Array

    @classmethod
    def of(cls, rows: Iterable[tuple[int, list[str]]]) -> Grid:
        """Pack numbered rows in batches, so that no cell stays a Python object."""
        rows, kind = iter(rows), pa.list_(pa.large_string())
        batches, lines = [], []
        for batch in iter(lambda: list(islice(rows, _BATCH)), []):
            numbers, texts = zip(*batch, strict=True)
            batches.append(pa.array(texts, kind))
            lines.append(np.array(numbers))
        if not batches:
            return cls.of([(1, [""])])
        packed, numbered = pa.concat_arrays(batches), np.concatenate(lines)
        cells, offsets = pc.utf8_trim_whitespace(packed.values), packed.offsets.to_numpy()
        widths = np.diff(offsets)
        width, widest = int(widths.max(initial=1)), numbered[widths.argmax()]
        advice = f"Line {widest} has {width:,} fields."
        require_memory(24 * width * len(widths), "Reading the table", advice)
        j = np.arange(width)[:, None]
        places = pa.array((offsets[:-1] + j).ravel(), mask=(widths <= j).ravel())
        return cls(split(cells.take(places), width), widths, numbered)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> Grid:
        return Grid([cells[rows] for cells in self.columns], self.widths[rows], self.lines[rows])

    def where(self, kept: Array) -> Grid:
        if kept.all():
            return self
        columns = [cells.filter(kept) for cells in self.columns]
        return Grid(columns, self.widths[kept], self.lines[kept])

    def row(self, i: int) -> list[str]:
        return [cells[i].as_py() or "" for cells in self.columns]

    def extents(self) -> Array:
        """The length of each row without its trailing empty cells."""
        extents = np.full(len(self), len(self.columns), np.int32)
        rows = np.flatnonzero(_are_empty(self.columns[-1]))
        for cells in reversed(self.columns):
            if not len(rows):
                break
            rows = rows[_are_empty(cells.take(rows))]
            extents[rows] -= 1
        return extents


def split(cells: pa.Array, n_columns: int) -> list[pa.Array]:
    """The columns that lie end to end in ``cells``. One call on all is faster than one on each."""
    n_rows = len(cells) // n_columns
    return [cells.slice(j * n_rows, n_rows) for j in range(n_columns)]


def _are_empty(cells: pa.Array) -> Array:
    return ~mask(cells.is_valid() if cells.type == pa.float64() else pc.not_equal(cells, ""))
