"""Whether the first row is a header, data or a title. In doubt, the user is asked."""

import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.cli.grid import Grid
from expfam_bregman.cli.notation import ANY_NUMBER, SPREADSHEET_ERROR, is_like
from expfam_bregman.cli.output import tell
from expfam_bregman.engine.identifiers import DATE

_VALUE = rf"[<>≤≥~($€£]? ?{ANY_NUMBER} ?[-)%€]?|{DATE}|{SPREADSHEET_ERROR}|-?inf|true|false"
_COMMENT = r"(#|//|%)\s.*"
_MANY = 20  # Rows that show what is usual in a column.


def line_range(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def _is_value(cell: str) -> bool:
    return is_like(_VALUE, unicodedata.normalize("NFKC", cell))


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan


@dataclass(frozen=True)
class Top:
    """The first rows of a table that are not blank. ``blanks`` counts the blank ones after each."""

    grid: Grid
    blanks: Array
    unit: str
    missing: tuple[str, ...]

    @cached_property
    def _first(self) -> list[str]:
        return self.grid.row(0)

    def _below(self, j: int) -> list[str]:
        cells = self.grid.columns[j][1:].to_pylist()
        return [cell for cell in cells if cell and cell not in self.missing]

    def _recurs(self, j: int) -> bool:
        return self._first[j] in self._below(j)

    def _holds_values(self, j: int) -> bool:
        cells = self._below(j)
        return 2 * sum(map(_is_value, cells)) >= max(len(cells), 1)

    def _fits(self, j: int) -> bool:
        """Whether the first cell could be one more of the numbers below it, as they are written."""
        cell, cells = self._first[j], self._below(j)
        values = np.array([x for x in map(_number, cells) if np.isfinite(x)])
        if not len(values):
            return False
        if cell.isdecimal() and not any(other.lstrip("-").isdecimal() for other in cells):
            return False
        reach = max(np.ptp(values), 1)
        return bool(values.min() - reach <= _number(cell) <= values.max() + reach)

    @property
    def _place(self) -> str:
        return f"{self.unit.title()} {self.grid.lines[0]}"

    def title(self) -> str | None:
        """The lines of lone cells or comments, if a row below them plainly names the columns."""
        for i in range(len(self.grid)):
            cells = [cell for cell in self.grid.row(i) if cell]
            if _is_value(cells[0]) or (len(cells) > 1 and not is_like(_COMMENT, cells[0])):
                break
        if i == 0 or len(cells) < 2 or any(map(_is_value, cells)):
            return None
        below = replace(self, grid=self.grid[i:])
        named = (j for j, name in enumerate(below._first) if name not in self.missing)
        if any(map(below._holds_values, named)):
            return line_range(self.grid.lines[0], self.grid.lines[i - 1])
        return None

    def is_header(self) -> bool:
        if not self._names_columns():
            return False
        if len(self._first) == 1:
            self._refuse_title_of_one_column()
        else:
            self._refuse_title()
        return True

    def _names_columns(self) -> bool:
        first, columns = self._first, range(len(self._first))
        given = [j for j in columns if first[j] not in self.missing]
        values = [j for j in given if _is_value(first[j])]
        words = sorted(set(given) - set(values))
        if any(map(self._holds_values, words)):
            # Doses and times rise, and name columns. Other numbers may be a row with a bad cell.
            rising = len(values) > 1 and (np.diff([_number(first[j]) for j in values]) > 0).all()
            if len(values) >= len(words) and not rising and all(map(self._fits, values)):
                raise self._ambiguous("could name the columns, or be data with a cell of text")
            return True
        if (numbered := self._numbers_columns()) is not None:
            return numbered
        if not values:
            return not all(map(self._recurs, words))
        years = [cell for cell in first if is_like(r"(19|20)\d\d", cell)]
        if len(first) - len(words) == len(years) and years == sorted(set(years)):
            if words and len(years) > 1:
                return True
            # No value below comes within a factor of ten.
            cells = (cell for j in columns for cell in self._below(j))
            if len(self.grid) > _MANY and all(is_like(r"-?1?\d\d?([.,]\d*)?", c) for c in cells):
                tell("note", "The first row holds years. If it is data, pass --no-header.")
                return True
        # Doses or ages may name columns, beside a word that is no value of its own column.
        few = (len(self.grid) - 1) // 5
        return any(not self._recurs(j) and 2 * len(set(self._below(j))) < few for j in words)

    def _numbers_columns(self) -> bool | None:
        """Whether a row that counts 0, 1, 2, as pandas does, or 1, 2, 3 is a header; else None."""
        indexed = self._first[0] == "" and bool(self._below(0))
        columns = range(self._first[0] == "", len(self._first))
        names = [self._first[j] for j in columns]
        starts = (0, 1) if len(names) > 2 and len(self.grid) > _MANY else (0,)
        if not names or not any(names == [str(s + j) for j in range(len(names))] for s in starts):
            return None
        if indexed or len(names) > 4 or not all(map(self._fits, columns)):
            tell("note", "The first row numbers the columns. If it is data, pass --no-header.")
            return True
        if len(names) > 1:
            raise self._ambiguous("could number the columns, or be data")
        # Too many files of counts start with a zero to stop at each.
        tell("note", f"{self._place} is '0', taken as data. If it names the column, pass --header.")
        return False

    def _ambiguous(self, doubt: str) -> ValueError:
        cells = ", ".join(map(repr, self._first[:4])) + ", …" * (len(self._first) > 4)
        return ValueError(f"{self._place} ({cells}) {doubt}. Pass --header or --no-header.")

    def _refuse_title(self) -> None:
        """Only the first column, which holds row names, may have cells and no name."""
        if any(not name and self._below(j) for j, name in enumerate(self._first) if j):
            full = (i for i in range(1, len(self.grid)) if all(self.grid.row(i)[1:]))
            raise self._title("names only some of the columns", next(full, 1))

    def _refuse_title_of_one_column(self) -> None:
        """It is as wide as a header, so only its wording and the lines after it give it away."""
        name, *cells = self.grid.columns[0].to_pylist()
        is_phrase = len(name.split()) > 1
        comments = next((i for i, c in enumerate([name, *cells]) if not is_like(_COMMENT, c)), 0)
        if comments > 1 or name.startswith("```"):
            raise self._title("is a comment", max(comments, 1))
        # In one column, a blank line may also be a gap, but then there are others.
        after, *others = self.blanks if len(self.blanks) else [0]
        if after > np.median(others or 0) and (is_phrase or not any(others)):
            raise self._title(f"is {name!r}, with a blank {self.unit} after it", 1)
        lone = [cell for cell in set(cells) if cells.count(cell) == 1]
        if len(cells) >= _MANY and lone == cells[:1] and not self._holds_values(0):
            raise self._title(f"is {name!r}, and {cells[0]!r} below it never recurs", 1)
        if is_phrase or not (name[0].isalpha() or _is_value(name)):
            tell(
                "note",
                f"Took {name!r} as the column's name. If it is a title, pass --drop-lines "
                f"{self.grid.lines[0]}; if it is data, --no-header.",
            )

    def _title(self, problem: str, n_rows: int) -> ValueError:
        lines = line_range(self.grid.lines[0], self.grid.lines[n_rows - 1])
        return ValueError(
            f"{self._place} {problem}. If it is a title, pass --drop-lines {lines}; "
            "if it is the header, pass --header."
        )
