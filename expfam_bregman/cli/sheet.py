"""A table's cells, once it is known where the table lies in its file."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import pyarrow as pa

from expfam_bregman._types import Array
from expfam_bregman.cli.notation import MISSING, Notation


@dataclass(frozen=True)
class Sheet:
    """Named columns of cells, and where each row stands in the file.

    ``missing`` are the texts that stand for a gap. ``written`` fetches the text of a column that
    was read as numbers. ``n_blank`` counts the blank rows that were passed over.
    """

    names: list[str]
    columns: list[pa.Array]
    lines: Array
    unit: str = "line"
    has_header: bool = True
    notation: Notation = field(default_factory=Notation)
    missing: tuple[str, ...] = MISSING
    written: Callable[[int], pa.Array] | None = None
    n_blank: int = 0

    def place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"

    def without_last(self) -> Sheet:
        return replace(self, columns=[c[:-1] for c in self.columns], lines=self.lines[:-1])

    def text(self, j: int) -> pa.Array:
        if self.written and self.columns[j].type == pa.float64():
            return self.written(j)[: len(self.lines)]
        return self.columns[j].cast(pa.large_string())
