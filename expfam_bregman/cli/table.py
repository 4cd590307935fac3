"""Reading a table: choosing its columns, and refusing what would be modelled wrongly."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import pandas as pd

from expfam_bregman._types import Array
from expfam_bregman.cli.columns import IDENTIFIERS, Column
from expfam_bregman.cli.layout import read_sheet, refuse_totals
from expfam_bregman.cli.notation import MISSING, Notation, mark
from expfam_bregman.cli.output import tell
from expfam_bregman.cli.source import Source


@dataclass(frozen=True)
class Table:
    """The columns to model, as floats with NaN for gaps or as categoricals.

    ``keys`` identify the rows in an output file: their line, and any columns of identifiers.
    """

    frame: pd.DataFrame
    extras: dict[str, Array]
    keys: pd.DataFrame

    def extra(self, name: str | None) -> Array | None:
        """One of the columns that were read but are not modelled."""
        return None if name is None else self.extras[name]

    def beside_keys(self, results: dict[str, Any]) -> pd.DataFrame:
        """One row of results for each row of the table, after the columns that identify it."""
        keys = self.keys.rename(columns={name: f"input_{name}" for name in results})
        return pd.concat([keys, pd.DataFrame(results)], axis=1)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Make an estimator's errors, which count rows from zero, name lines of the file."""
        unit, lines = self.keys.columns[0], self.keys.iloc[:, 0].to_numpy()

        def place(match: re.Match[str]) -> str:
            return f"{unit} {lines[int(match[1])]}" if int(match[1]) < len(lines) else match[0]

        try:
            yield
        except ValueError as error:
            raise ValueError(re.sub(r"\b(?:[Rr]ow|entry) (\d+)\b", place, str(error))) from error


def read_table(
    source: Source, extras: list[str], numeric: bool, expected: Sequence[str] | None
) -> Table:
    thousands = source.thousands and mark(source.thousands, "--thousands")
    notation = Notation(mark(source.decimal, "--decimal"), thousands)
    sheet = read_sheet(source, notation)
    missing = (*MISSING, *(text.strip() for text in source.na or ()))
    columns = [Column(sheet, j, notation, missing) for j in range(len(sheet.names))]
    find = _Finder(columns)
    aside = {name: find.one(name) for name in extras}
    labelled = {column.index for column in find.many(source.categorical)}
    taken = {column.index for column in [*aside.values(), *find.many(source.drop)]}
    candidates = [c for c in find.many(source.columns) or columns if c.index not in taken]

    left_out: dict[int, str] = {}
    if expected is not None and sheet.has_header and not source.columns:
        chosen = [find.one(name, "The model needs") for name in expected]
        others = {column.index for column in candidates} - {column.index for column in chosen}
        identifiers = [columns[j] for j in sorted(others) if _identifies(columns[j])]
    else:
        if not source.columns:
            left_out = _left_out(candidates, labelled, numeric)
        chosen = [column for column in candidates if column.index not in left_out]
        identifiers = [columns[j] for j, reason in left_out.items() if reason == IDENTIFIERS]
    if not chosen:
        reasons = "".join(f" {columns[j].name!r} {why}." for j, why in list(left_out.items())[:5])
        raise ValueError(f"No column is left to model.{reasons} Name one with --columns.")
    if repeated := [name for name, n in Counter(c.name for c in chosen).items() if n > 1]:
        raise ValueError(f"Two columns are named {repeated[0]!r}. Rename one.")

    data = {c.name: _contents(c, c.index in labelled, numeric) for c in chosen}
    extra = {name: column.numbers() for name, column in aside.items()}
    if source.totals is None:
        numbers = [values for values in data.values() if values.dtype == float]
        refuse_totals(sheet, [*numbers, *extra.values()])
    _report(columns, left_out)
    if list(left_out) == [0] and len(columns) == 2 and not extras and _tabulates(*columns):
        counts = shlex.quote(chosen[0].name)
        tell(
            "note",
            f"If {chosen[0].name!r} counts how often each value occurs, pass --weights {counts}.",
        )
    frame = pd.DataFrame(data)
    if expected is None:
        if labels := [c.name for c in chosen if c.index not in labelled and c.holds_labels]:
            tell("note", f"Took {_listed(labels)} as labels.")
    else:
        frame = _as_expected(frame, expected, by_name=sheet.has_header and not source.columns)
    keys = {c.name: c.text.to_pandas() for c in identifiers if c.name != sheet.unit}
    return Table(frame, extra, pd.DataFrame({sheet.unit: sheet.lines, **keys}))


def _identifies(column: Column) -> bool:
    try:
        return column.reason_to_leave_out(by_values=True) == IDENTIFIERS
    except ValueError:  # The model does not use this column, so its type is no obstacle.
        return False


def _tabulates(values: Column, counts: Column) -> bool:
    """Whether two columns could be a frequency table whose values were taken for row numbers."""
    if not _identifies(values) or values.reason_to_leave_out(by_values=False):
        return False
    return not counts.holds_labels and len(counts.text) <= 100 and not (counts.numbers() % 1).any()


def _left_out(candidates: list[Column], labelled: set[int], numeric: bool) -> dict[int, str]:
    reasons = {}
    for column in candidates:
        if column.index in labelled:
            continue
        # The one column of a frequency table has distinct values, often consecutive ones.
        reason = column.reason_to_leave_out(by_values=len(candidates) > 1)
        if not reason and numeric and (column.holds_labels or column.is_declared_categorical):
            reason = "holds labels, not numbers"
        if reason:
            reasons[column.index] = reason
    return reasons


def _contents(column: Column, labelled: bool, numeric: bool) -> Any:
    labelled = labelled or column.is_declared_categorical
    if not (labelled or column.holds_labels):
        return column.numbers()
    if numeric:
        raise ValueError(f"Column {column.name!r} holds labels, and this command needs numbers.")
    return column.labels(as_written=labelled)


def _report(columns: list[Column], left_out: dict[int, str]) -> None:
    by_reason: dict[str, list[str]] = {}
    for j, reason in left_out.items():
        if columns[j].sheet.names[j] or reason != "has no values":
            by_reason.setdefault(reason, []).append(columns[j].name)
    for reason, names in by_reason.items():
        remedy = " To model it, name it in --columns." if reason.endswith(("ers", "times")) else ""
        each = "it" if len(names) == 1 else "each"
        tell("note", f"Left out {_listed(names)}: {each} {reason}.{remedy}")


def _as_expected(frame: pd.DataFrame, expected: Sequence[str], by_name: bool) -> pd.DataFrame:
    if not by_name and set(frame.columns) == set(expected):
        return frame[list(expected)]
    if frame.shape[1] != len(expected):
        raise ValueError(
            f"The model needs {len(expected)} columns, {_listed(expected)}; the table gives "
            f"{frame.shape[1]}. Name them in the model's order with --columns."
        )
    return frame.set_axis(list(expected), axis=1)


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(map(repr, names[:12])) + (f" and {len(names) - 12} more" * (len(names) > 12))


class _Finder:
    """Finds columns by name, in any letter case if that is unambiguous, or by position from 1."""

    def __init__(self, columns: list[Column]) -> None:
        self.columns = columns
        self._exact: dict[str, list[Column]] = {}
        self._folded: dict[str, list[Column]] = {}
        for column in columns:
            self._exact.setdefault(column.name, []).append(column)
            self._folded.setdefault(column.name.casefold(), []).append(column)

    def one(self, name: str, needed_by: str | None = None) -> Column:
        found = self._exact.get(name) or self._folded.get(name.strip().casefold(), [])
        if len(found) > 1:
            raise ValueError(f"Two columns are named {name!r}. Rename one.")
        if found:
            return found[0]
        if not needed_by and name.isdecimal() and 1 <= int(name) <= len(self.columns):
            return self.columns[int(name) - 1]
        problem = f"{needed_by} a column {name!r}" if needed_by else f"There is no column {name!r}"
        close = get_close_matches(name, self._exact, n=1)
        hint = f" Did you mean {shlex.quote(close[0])}?" if close and not needed_by else ""
        raise ValueError(f"{problem}; the file has {_listed(self._exact)}.{hint}")

    def many(self, values: list[str] | None) -> list[Column]:
        """Each value is a name, or names between commas."""
        names = [n for v in values or () for n in ([v] if v in self._exact else v.split(",")) if n]
        return list({column.index: column for column in map(self.one, names)}.values())
