"""What one column holds: numbers, labels, or something that is not to be modelled."""

import re
import shlex
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from expfam_bregman._types import Array
from expfam_bregman.cli.formats import SAMPLE
from expfam_bregman.cli.layout import Sheet, line_range
from expfam_bregman.cli.notation import (
    ANY_NUMBER,
    DATE,
    NOTATIONS,
    SPREADSHEET_ERROR,
    Notation,
    are_like,
    is_like,
    mask,
)

IDENTIFIERS, DATES = "holds identifiers", "holds dates or times"
_ID_NAME = r"(.* )?(id|uuid|identifier)|id .*|row ?names?|unnamed \d+|index level \d+|zip( ?code)?"
# These may as well name a measurement, so they count only if no value repeats.
_SERIAL_NAME = r"(.* )?(index|no|nr|key|row|obs|case|record|subject|patient|respondent)"
_DATE_NAME = r"(.* )?(date|datetime|datum|timestamp)|date .*"
_FAILED_NUMBER = rf"[^#]*[0-9０-９][-)]?|{SPREADSHEET_ERROR}|-?inf(inity)?"
_ORDINAL = r"\d+(st|nd|rd|th)"


@dataclass(frozen=True)
class Column:
    """Column ``index`` of a sheet. ``missing`` are the texts that stand for a gap."""

    sheet: Sheet
    index: int
    notation: Notation
    missing: tuple[str, ...]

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
        tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
        return any(test(kind) for test in tests)

    @property
    def is_declared_categorical(self) -> bool:
        return bool(pa.types.is_dictionary(self._stored.type))

    @cached_property
    def text(self) -> pa.Array:
        """The cells as text, with null for a gap."""
        try:
            cells = self._stored.cast(pa.large_string())
        except pa.ArrowException:
            raise ValueError(
                f"Column {self.name!r} has the type {self._stored.type}, which is neither numbers "
                f"nor labels. Leave it out with --drop {shlex.quote(self.name)}."
            ) from None
        gaps = pc.is_in(cells, pa.array(self.missing, cells.type))
        return pc.if_else(gaps, None, cells) if gaps.true_count else cells

    @cached_property
    def _values(self) -> Array:
        """The number in each cell, or NaN."""
        if self._is_typed:
            values = self._stored.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        elif are_like("true|false", self.text[:SAMPLE]).any():
            values = np.select([are_like(w, self.text) for w in ("false", "true")], [0, 1], np.nan)
        else:
            values = self.notation.parse(self.text)
        codes = [float(m.replace(",", ".")) for m in self.missing if is_like(r"-?\d+([.,]\d+)?", m)]
        return np.where(np.isin(values, codes), np.nan, values) if codes else values

    @cached_property
    def _unread(self) -> Array:
        """The rows whose cell is neither a gap nor a finite number."""
        rows = np.flatnonzero(~np.isfinite(self._values))
        if self._is_typed or not len(rows):
            return rows[np.isinf(self._values[rows])]
        cells = self.text.take(rows)
        coded = np.isfinite(self.notation.parse(cells))
        return rows[mask(cells.is_valid()) & ~coded]

    @cached_property
    def _distinct(self) -> pa.Array:
        return self.text.drop_null().unique()

    def reason_to_leave_out(self, by_values: bool) -> str | None:
        """Why the column is no variable. ``by_values`` lets a run of integers count as one."""
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", self.name).strip()
        if pa.types.is_temporal(self._stored.type):
            return DATES
        if not len(self._unread):
            values = self._values[~np.isnan(self._values)]
            if not len(values):
                return "has no values"
            if is_like(_DATE_NAME, words) and values.min() > 1000:
                return DATES
            return IDENTIFIERS if self._numbers_identify(values, words, by_values) else None
        if self._is_typed:
            return None
        if are_like(DATE, self._distinct[:SAMPLE]).mean() > 0.5:
            return DATES
        if is_like(_ID_NAME, words):
            return IDENTIFIERS
        count, levels = len(self.text) - self.text.null_count, len(self._distinct)
        rarely_repeated = levels == count >= 5 or levels > max(20, count / 2)
        return IDENTIFIERS if by_values and rarely_repeated and self.holds_labels else None

    def _numbers_identify(self, values: Array, words: str, by_values: bool) -> bool:
        if is_like(_ID_NAME, words):
            return not (values % 1).any()
        if (values[:SAMPLE] % 1).any() or (values % 1).any():
            return False
        # Two digits are as often a padded month or hour.
        if not self._is_typed and are_like(r"0\d\d+", self.text[:SAMPLE]).any():
            return True
        steps = np.diff(values)
        if len(values) >= 5 and by_values and (steps == 1).all():
            return True
        # "patid" ends as "paid" does, so the values have to rise as well.
        if len(values) >= 5 and is_like(".*id", words) and (steps > 0).all():
            return True
        unnamed = self.sheet.has_header and not self.sheet.names[self.index]
        named = unnamed or is_like(_SERIAL_NAME, words)
        complete = by_values and len(values) >= 20 and np.ptp(values) == len(values) - 1
        return bool(named or complete) and len(np.unique(values)) == len(values)

    @cached_property
    def holds_labels(self) -> bool:
        """Whether the text is meant as labels, and is not numbers that failed to parse."""
        if self._is_typed or not len(self._unread):
            return False
        bare = rf"\(?{ANY_NUMBER}[-)]?|-?inf(inity)?|true|false"
        if are_like(bare, self._distinct).mean() >= 0.25 or (
            are_like(bare, self.text).sum() >= 0.25 * (len(self.text) - self.text.null_count)
        ):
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
        return self.words()

    def words(self) -> Any:
        """The cells as a pandas categorical of strings."""
        labels = self.text.dictionary_encode().to_pandas().array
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
        fitting = [
            n for n in NOTATIONS if n != self.notation and are_like(n.pattern, unread).mean() > 0.5
        ]
        if fitting:
            # 1,234 is a decimal in one country and a thousand in another.
            ambiguous = are_like(r"[-+]?\d{1,3}[.,]\d{3}", unread).all()
            options = [n.options or "--decimal '.'" for n in fitting[: 2 if ambiguous else 1]]
            return f"If that is how the file writes numbers, pass {' or '.join(options)}."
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
