"""Choosing a table's columns, and refusing what would be modelled wrongly."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from expfam_bregman.cli.columns import Column
from expfam_bregman.cli.grid import SAMPLE
from expfam_bregman.cli.layout import read_sheet
from expfam_bregman.cli.notation import is_like
from expfam_bregman.cli.output import tell
from expfam_bregman.cli.sheet import Sheet
from expfam_bregman.cli.source import Source
from expfam_bregman.cli.table import Table
from expfam_bregman.cli.totals import refuse_totals
from expfam_bregman.engine import identifiers
from expfam_bregman.engine.identifiers import DATES, IDENTIFIERS

_FREQUENCY_NAME = r"counts?|freq(uency|uencies)?|n|weights?"
_MANY_COLUMNS = 50
_KEY_COLUMNS = 10  # Identifiers are sought among this many of the columns that are not modelled.


def read_table(
    source: Source,
    extras: list[str],
    numeric: bool,
    expected: Collection[Any] | None,
    sheet: Sheet | None = None,
) -> Table:
    sheet = sheet or read_sheet(source)
    columns = [Column(sheet, j) for j in range(len(sheet.names))]
    find = _Finder(columns)
    aside = {name: find.one(name) for name in extras}
    labelled = {column.index for column in find.many(source.categorical)}
    taken = {column.index for column in [*aside.values(), *find.many(source.drop)]}
    candidates = [c for c in find.many(source.columns) or columns if c.index not in taken]

    left_out: dict[int, str] = {}
    if expected is not None and _matches_by_name(expected, candidates, source, sheet):
        chosen = [find.one(name, "The model needs") for name in expected]
    else:
        left_out = {} if source.columns else _left_out(candidates, labelled, numeric)
        chosen = [column for column in candidates if column.index not in left_out]
    _require_usable(
        chosen, expected, [f"{columns[j].name!r} {why}." for j, why in left_out.items()]
    )

    if expected is None:
        data = {c.name: _contents(c, c.index in labelled, numeric) for c in chosen}
    else:
        levels = expected if isinstance(expected, Mapping) else dict.fromkeys(expected)
        data = {name: c.as_fitted(levels[name]) for name, c in zip(levels, chosen, strict=True)}
    extra = {name: column.numbers() for name, column in aside.items()}
    if source.totals is None:
        numbers = [values for values in data.values() if values.dtype == float]
        refuse_totals(sheet, [*numbers, *extra.values()])

    _report(columns, left_out)
    labels = [c.name for c in chosen if c.index not in labelled and c.holds_labels]
    if labels and expected is None:
        tell("note", f"Took {_listed(labels)} as labels.")
    if list(left_out) == [0] and len(columns) == 2 and not extras and _tabulates(*columns):
        _suggest_weights(chosen[0].name)
    elif expected is None and not extras and (name := _frequencies(data)):
        _suggest_weights(name)
    used = {column.index for column in [*chosen, *aside.values()]}
    unused = [c for c in columns if c.index not in used and c.name != sheet.unit]
    keys = [column for column in unused[:_KEY_COLUMNS] if _identifies(column)]
    origins = aside | dict(zip(data, chosen, strict=True))
    return Table(_frame(data), extra, sheet.lines, sheet.unit, keys, origins)


def _frame(data: dict[Any, Any]) -> pd.DataFrame:
    """Long columns are not worth copying, but pandas is slow with many separate ones."""
    columns = list(data.values())
    if len(columns) > _MANY_COLUMNS and all(isinstance(cells, np.ndarray) for cells in columns):
        return pd.DataFrame(np.array(columns).T, columns=list(data), copy=False)
    return pd.DataFrame(data, copy=False)


def _matches_by_name(
    expected: Collection[Any], candidates: list[Column], source: Source, sheet: Sheet
) -> bool:
    if {column.name for column in candidates}.issuperset(expected):
        return True
    return sheet.has_header and not source.columns and all(isinstance(n, str) for n in expected)


def _require_usable(
    chosen: list[Column], expected: Collection[Any] | None, reasons: list[str]
) -> None:
    if not chosen:
        raise ValueError(
            " ".join(["No column is left to model.", *reasons[:5], "Name one with --columns."])
        )
    if repeated := [name for name, n in Counter(c.name for c in chosen).items() if n > 1]:
        raise ValueError(f"Two columns are named {repeated[0]!r}. Rename one.")
    if expected is not None and len(chosen) != len(expected):
        raise ValueError(
            f"The model needs {len(expected)} columns, {_listed(expected)}; the table gives "
            f"{len(chosen)}. Name them in the model's order with --columns."
        )


def _identifies(column: Column) -> bool:
    try:
        return column.reason_to_leave_out(by_values=True) == IDENTIFIERS
    except ValueError:  # The model does not use this column, so its type is no obstacle.
        return False


def _tabulates(values: Column, counts: Column) -> bool:
    """Whether two columns could be a frequency table whose values were taken for row numbers."""
    if not _identifies(values) or values.reason_to_leave_out(by_values=False):
        return False
    is_short = len(counts.sheet.lines) <= 100
    return not counts.holds_labels and is_short and not (counts.numbers() % 1).any()


def _frequencies(data: Mapping[str, Any]) -> str | None:
    """A column that is named like frequencies, beside others whose rows never repeat."""
    name = list(data)[-1]
    if len(data) < 2 or not is_like(_FREQUENCY_NAME, name) or data[name].dtype != float:
        return None
    first = pd.DataFrame({key: values[:SAMPLE] for key, values in data.items()})
    is_whole = not (first.select_dtypes(float) % 1 > 0).any(axis=None)
    return name if is_whole and not first.iloc[:, :-1].duplicated().any() else None


def _suggest_weights(name: str) -> None:
    option = f"--weights {shlex.quote(name)}"
    tell("note", f"If {name!r} counts how often each value occurs, pass {option}.")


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
    reasons = {
        columns[j].name: reason
        for j, reason in left_out.items()
        if columns[j].sheet.names[j] or reason != "has no values"
    }
    for reason, sentence in identifiers.left_out(reasons, _listed).items():
        remedy = " To model it, name it in --columns." if reason in (IDENTIFIERS, DATES) else ""
        tell("note", sentence + remedy)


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
