"""Reading a table: choosing its columns, and refusing what would be modelled wrongly."""

import re
import shlex
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import pandas as pd

from expfam_bregman._types import Array
from expfam_bregman.cli.columns import DATES, IDENTIFIERS, Column
from expfam_bregman.cli.formats import SAMPLE
from expfam_bregman.cli.layout import Sheet, read_sheet, refuse_totals
from expfam_bregman.cli.notation import MISSING, Notation, is_like, mark
from expfam_bregman.cli.output import for_the_command_line, tell
from expfam_bregman.cli.source import Source
from expfam_bregman.cli.writing import write_rows

_FREQUENCY_NAME = r"counts?|freq(uency|uencies)?|n|weights?"
_KEY_COLUMNS = 10  # Identifiers are sought among this many of the columns that are not modelled.


class Located(ValueError):
    """An error that already names its place as the file counts it."""


@dataclass(frozen=True)
class Table:
    """The columns to model, as floats with NaN for gaps or as categoricals.

    ``keys`` identify the rows in an output file: their line, and any columns of identifiers.
    """

    frame: pd.DataFrame
    extras: dict[str, Array]
    keys: pd.DataFrame
    origins: Mapping[Any, Column] = field(default_factory=dict)

    @property
    def lines(self) -> Any:
        """Where each row stands in the file."""
        return self.keys.iloc[:, 0].to_numpy()

    def pieces(self) -> Iterator["Table"]:
        """All rows, in tables that fit in memory."""
        yield self

    def whole(self, make: Callable[["Table"], pd.DataFrame]) -> Any:
        """What an estimator takes for ``X``, given how to make a frame of any piece."""
        return make(self)

    def extra(self, name: str | None) -> Array | None:
        """One of the columns that were read but are not modelled."""
        return None if name is None else self.extras[name]

    def coded_for(self, *families: Any) -> "Table":
        """Whole numbers that a family takes as labels become integers, to read 1 and not 1.0."""
        names = tuple(self.frame)
        choices = [family.choose(names, range(len(names))) for family in families]
        coded = [names[j] for choice in choices for j, is_coded in choice.items() if is_coded]
        codes = {name: self.frame[name].convert_dtypes() for name in coded}
        return replace(self, frame=pd.DataFrame({**self.frame, **codes}, copy=False))

    def with_results(self, results: Callable[["Table"], dict[str, Any]]) -> Iterator[pd.DataFrame]:
        """For each piece, the columns that identify its rows and then those from ``results``."""
        for piece in self.pieces():
            with piece.locating():
                found = results(piece)
            keys = piece.keys.rename(columns={name: f"input_{name}" for name in found})
            yield pd.concat([keys, pd.DataFrame(found, copy=False)], axis=1)

    def write(self, results: Callable[["Table"], dict[str, Any]], path: Path | None) -> None:
        """Write what ``results`` gives for the rows of each piece."""
        write_rows(self.with_results(results), path)

    def reworded(self, message: object) -> str:
        if isinstance(message, Located):
            return str(message)
        unit, lines = self.keys.columns[0], self.lines

        def place(match: re.Match[str]) -> str:
            if int(match[2]) >= len(lines):
                return match[0]
            return f"{unit.title() if match[1] == 'Row' else unit} {lines[int(match[2])]}"

        return for_the_command_line(re.sub(r"\b([Rr]ow|entry) (\d+)\b", place, str(message)))

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Make an estimator's messages, which count rows from zero, name lines of the file."""
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell("warning", self.reworded(message))
            try:
                yield
            except ValueError as error:
                raise Located(self.reworded(error)) from error


def read_table(
    source: Source,
    extras: list[str],
    numeric: bool,
    expected: Collection[Any] | None,
    sheet: Sheet | None = None,
) -> Table:
    thousands = source.thousands and mark(source.thousands, "--thousands")
    notation = Notation(mark(source.decimal, "--decimal"), thousands)
    sheet = sheet or read_sheet(source, notation)
    missing = (*MISSING, *(text.strip() for text in source.na or ()))
    columns = [Column(sheet, j, notation, missing) for j in range(len(sheet.names))]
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
        data = {name: as_fitted(c, levels[name]) for name, c in zip(levels, chosen, strict=True)}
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
    keys = {c.name: c.text.to_pandas() for c in unused[:_KEY_COLUMNS] if _identifies(c)}
    origins = {c.name: c for c in unused} | aside | dict(zip(data, chosen, strict=True))
    return Table(
        pd.DataFrame(data), extra, pd.DataFrame({sheet.unit: sheet.lines, **keys}), origins
    )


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
    return not counts.holds_labels and len(counts.text) <= 100 and not (counts.numbers() % 1).any()


def _frequencies(data: Mapping[str, Any]) -> str | None:
    """A column that is named like frequencies, beside others whose rows never repeat."""
    name = list(data)[-1]
    if len(data) < 2 or not is_like(_FREQUENCY_NAME, name) or data[name].dtype != float:
        return None
    if any(values.dtype == float and (values % 1 > 0).any() for values in data.values()):
        return None
    return None if pd.DataFrame(data).iloc[:SAMPLE, :-1].duplicated().any() else name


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


def as_fitted(column: Column, levels: Sequence[Any] | None) -> Any:
    """The cells as a model saw them, whatever this file alone would suggest."""
    if any(isinstance(level, str) for level in levels or ()):
        gaps = tuple(text for text in column.missing if text not in (levels or ()))
        return replace(column, missing=gaps).words()
    return column.numbers()


def _report(columns: list[Column], left_out: dict[int, str]) -> None:
    by_reason: dict[str, list[str]] = {}
    for j, reason in left_out.items():
        if columns[j].sheet.names[j] or reason != "has no values":
            by_reason.setdefault(reason, []).append(columns[j].name)
    for reason, names in by_reason.items():
        remedy = " To model it, name it in --columns." if reason in (IDENTIFIERS, DATES) else ""
        each = "it" if len(names) == 1 else "each"
        tell("note", f"Left out {_listed(names)}: {each} {reason}.{remedy}")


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
