"""What one column holds: numbers, labels, or something that is not to be modelled."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from expfam_bregman._types import Array
from expfam_bregman.cli.grid import SAMPLE
from expfam_bregman.cli.header import line_range
from expfam_bregman.cli.notation import (
    AMBIGUOUS,
    ANY_NUMBER,
    NOTATIONS,
    PADDED,
    SPREADSHEET_ERROR,
    are_like,
    is_like,
    mask,
)
from expfam_bregman.cli.sheet import Sheet
from expfam_bregman.engine import identifiers
from expfam_bregman.engine.identifiers import DATES, HEAD, IDENTIFIERS

_FAILED_NUMBER = rf"[^#]*[0-9０-９][-)]?|{SPREADSHEET_ERROR}|-?inf(inity)?"
_ORDINAL = r"\d+(st|nd|rd|th)"


@cache
def _codes(missing: tuple[str, ...]) -> list[float]:
    """The numbers that stand for a gap, however they are written."""
    return [float(m.replace(",", ".")) for m in missing if is_like(r"-?\d+([.,]\d+)?", m)]


@dataclass(frozen=True)
class Column:
    """Column ``index`` of a sheet."""

    sheet: Sheet
    index: int

    @property
    def name(self) -> str:
        return self.sheet.names[self.index] or f"x{self.index + 1}"

    @cached_property
    def _stored(self) -> pa.Array:
        return self.sheet.columns[self.index]

    @cached_property
    def _is_typed(self) -> bool:
        """Whether the file stores numbers, and not their text."""
        kind = self._stored.type
        tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean
        return any(test(kind) for test in tests)

    @property
    def is_declared_categorical(self) -> bool:
        return bool(pa.types.is_dictionary(self._stored.type))

    @cached_property
    def text(self) -> pa.Array:
        """The cells as text, with null for a gap."""
        try:
            cells = self.sheet.text(self.index)
        except pa.ArrowException:
            raise ValueError(
                f"Column {self.name!r} has the type {self._stored.type}, which is neither numbers "
                f"nor labels. Leave it out with --drop {shlex.quote(self.name)}."
            ) from None
        gaps = pc.is_in(cells, pa.array(self.sheet.missing, cells.type))
        return pc.if_else(gaps, None, cells) if gaps.true_count else cells

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return self.text.dictionary_encode()

    @property
    def _distinct(self) -> pa.Array:
        return self._encoded.dictionary

    @cached_property
    def _parsed(self) -> Array:
        """The number in each cell, or NaN."""
        if self._is_typed:
            cells = self._stored
            floats = cells if cells.type == pa.float64() else cells.cast(pa.float64(), safe=False)
            return floats.to_numpy(zero_copy_only=False)
        first, notation = self.text[:SAMPLE].drop_null(), self.sheet.notation
        if np.isfinite(notation.parse(first)).all():
            return notation.parse(self.text)
        # Words repeat, so each is looked at once.
        if are_like("true|false", first).any():
            truths = [are_like(word, self._distinct) for word in ("false", "true")]
            values = np.select(truths, [0, 1], np.nan)
        else:
            values = notation.parse(self._distinct)
        return pa.array(values).take(self._encoded.indices).to_numpy(zero_copy_only=False)

    @cached_property
    def _values(self) -> Array:
        codes = _codes(self.sheet.missing)
        return (
            np.where(np.isin(self._parsed, codes), np.nan, self._parsed) if codes else self._parsed
        )

    @cached_property
    def _unread(self) -> Array:
        """The rows whose cell is neither a gap nor a finite number."""
        if self._is_typed:
            return np.isinf(self._parsed).nonzero()[0]
        return np.flatnonzero(~np.isfinite(self._parsed) & mask(self.text.is_valid()))

    @cached_property
    def _head(self) -> Column:
        if self._is_typed or len(self._stored) <= HEAD:
            return self
        names, lines = [self.sheet.names[self.index]], self.sheet.lines[:HEAD]
        cells = [self._stored[:HEAD]]
        return Column(replace(self.sheet, names=names, columns=cells, lines=lines), 0)

    def reason_to_leave_out(self, by_values: bool) -> str | None:
        """Why the column is no variable. ``by_values`` lets a run of integers count as one."""
        if pa.types.is_temporal(self._stored.type):
            return DATES
        name = self.sheet.names[self.index]
        worded = next((column for column in (self._head, self) if len(column._unread)), None)
        if worded:
            if self._is_typed:
                return None
            cells = worded.text.drop_null()[:HEAD].to_pylist()
            return identifiers.reason_in_text(name, cells, by_values and worded.holds_labels)
        gaps = np.isnan(self._values)
        values = self._values[~gaps] if gaps.any() else self._values
        if not len(values):
            return "has no values"
        if reason := identifiers.reason_in_numbers(name, values, by_values):
            return reason
        padded = not self._is_typed and are_like(PADDED, self.text[:SAMPLE]).any()
        return IDENTIFIERS if padded and not (values % 1).any() else None

    @cached_property
    def holds_labels(self) -> bool:
        """Whether the text is meant as labels, and is not numbers that failed to parse."""
        if self._is_typed or not len(self._unread):
            return False
        bare = are_like(rf"\(?{ANY_NUMBER}[-)]?|-?inf(inity)?|true|false", self._distinct)
        if bare.any() and max(bare.mean(), bare[self._encoded.indices.drop_null()].mean()) >= 0.25:
            return False
        # "$12" and "12 kg" are amounts; "Q1", "2nd" and "18-24" are labels.
        sample = self._distinct[:SAMPLE].to_pylist()
        amounts = Counter(
            re.sub(ANY_NUMBER, "#", cell)
            for cell in sample
            if is_like(rf"[^\w]*(?:[A-Z]{{1,3}}(?:\$ ?| (?=.*[.,]\d)))?{ANY_NUMBER}\D*", cell)
            and not is_like(_ORDINAL, cell)
        )
        repeated = sum(count for count in amounts.values() if count > 1)
        return 2 * repeated <= len(sample)

    def numbers(self) -> Array:
        """The values, with NaN for a gap. Any other cell is refused, with what would mend it."""
        if len(self._unread):
            raise ValueError(
                f"{self._cell(self._unread[0])}, not a finite number. {self._remedy()}"
            )
        return self._values

    def labels(self, as_written: bool) -> Any:
        """The cells as a pandas categorical. Numeric codes stay numbers, so 1 and 1.0 agree."""
        if not len(self._unread):
            values = pd.Series(self._values)
            whole = not (values.dropna() % 1).any() and not (values.abs() > 2**53).any()
            levels = np.unique(values.dropna().astype(np.int64 if whole else float))
            return pd.Categorical(values, categories=levels)
        if not as_written:
            self._refuse_stray_labels()
        return self._words()

    def as_fitted(self, levels: Sequence[Any] | None) -> Any:
        """The cells as a model with these levels saw them, whatever this file would suggest."""
        known = {level for level in levels or () if isinstance(level, str)}
        if not known:
            return self.numbers()
        gaps = tuple(text for text in self.sheet.missing if text not in known)
        words = replace(self, sheet=replace(self.sheet, missing=gaps))._words()
        spellings = {level.casefold(): level for level in known}
        # Letter case counts only if the model has labels that differ in nothing else.
        if known.issuperset(words.categories) or len(spellings) < len(known):
            return words
        return pd.Categorical(words.map(lambda w: spellings.get(w.casefold(), w), "ignore"))

    def _words(self) -> Any:
        """The cells as a pandas categorical of strings."""
        labels = self._encoded.to_pandas().array
        return labels.reorder_categories(sorted(labels.categories))

    def _refuse_stray_labels(self) -> None:
        spellings: dict[str, str] = {}
        for label in self._distinct.to_pylist():
            key = unicodedata.normalize("NFKC", label).casefold().strip(" .\0")
            if is_like(SPREADSHEET_ERROR, label):
                problem = (
                    f"a spreadsheet error. Pass --na {shlex.quote(label)} to count it as missing"
                )
            elif (other := spellings.setdefault(key, label)) != label:
                problem = (
                    f"and {self.sheet.place(self._row_of(other))} has {other!r}. Spell them alike"
                )
            else:
                continue
            raise ValueError(
                f"{self._cell(self._row_of(label))}, {problem}, or {self._as_labels()}"
            )

    def _row_of(self, cell: str) -> int:
        return int(self.text.index(cell).as_py())

    def _cell(self, row: int) -> str:
        cell = self.text[row].as_py()
        shown = cell if len(cell) <= 40 else f"{cell[:40]}…"
        return f"{self.sheet.place(row).capitalize()}, column {self.name!r} is {shown!r}"

    def _as_labels(self) -> str:
        return f"pass --categorical {shlex.quote(self.name)} to take the cells as labels."

    def _remedy(self) -> str:
        rows, lines = self._unread, self.sheet.lines
        unread = self.text.take(rows).unique()
        others = (n for n in NOTATIONS if n != self.sheet.notation)
        fitting = [n for n in others if are_like(n.pattern, unread).mean() > 0.5]
        if fitting:
            ambiguous = are_like(AMBIGUOUS, unread).all()
            options = [n.options or "--decimal '.'" for n in fitting[: 2 if ambiguous else 1]]
            return f"If that is how the file writes numbers, pass {' or '.join(options)}."
        if are_like(rf"\({ANY_NUMBER}\)|{ANY_NUMBER}-", unread).all():
            return "If that is how the file writes a negative number, put a minus sign in front."
        if len(unread) > 3 and len(rows) > np.isfinite(self._values).sum():
            return f"Keep only the number in each cell, or {self._as_labels()}"
        options = [f"--na {shlex.quote(cell)}" for cell in unread[:3].to_pylist()]
        gaps = f"{' '.join(options)} to count it as missing"
        above = rows[-1] < min(np.argmax(np.isfinite(self._values)), SAMPLE)
        if above and self.sheet.has_header and not are_like(_FAILED_NUMBER, unread).any():
            return (
                f"If that is the header, pass --drop-lines {line_range(1, lines[rows[-1]] - 1)}; "
                f"if it gives units, --drop-lines {line_range(lines[0], lines[rows[-1]])}; "
                f"or {gaps}."
            )
        if len(rows) == 1:
            return f"Mend it, pass {gaps}, or --drop-lines {lines[rows[0]]} to leave the row out."
        return f"There are {len(rows)} such cells. Mend them, pass {gaps}, or {self._as_labels()}"
