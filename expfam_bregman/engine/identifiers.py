"""Columns that name or date the rows, and are no variables.

``by_values`` lets a column count as identifiers whatever its name. Turn it off for a table's only
column and for a frequency table, whose values run without repeats too.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from expfam_bregman._types import Array

IDENTIFIERS, DATES = "holds identifiers", "holds dates or times"
HEAD = 4096  # Cells that decide about a column of text.

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2}|\d{4}[-/](?:0[1-9]|1[0-2])"
    rf"|\d\d?[- .]+{_MONTH}(?:[- ,]+\d+)?|{_MONTH}[- ]+\d+(?:,? \d+)?"
    rf"|\d{{4}}[- ]?(?:q[1-4]|{_MONTH})"
)
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)? ?(?:[a-z]{1,4}|[-+]\d\d:?\d\d)?"
DATE = rf"(?:[a-z]{{3,9}},? )?(?:{_DAY})(?:[t, ]+{_TIME})?|{_TIME}"

_BETWEEN_WORDS = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_]+")
_ID_NAME = re.compile(
    r"(.* )?(id|uuid|identifier)|id .*|row ?names?|unnamed \d+|index level \d+|zip( ?code)?"
)
# These may as well name a measurement, so they count only if no value repeats.
_SERIAL_NAME = re.compile(
    r"|(.* )?(index|no|nr|key|row|obs|case|record|subject|patient|respondent)"
)
_DATE_NAME = re.compile(r"(.* )?(date|datetime|datum|timestamp)|date .*")
_FEW = 64


def reason_in_numbers(name: str, values: Array, by_values: bool) -> str | None:
    """Why a column of numbers, given without its gaps, is no variable.

    >>> reason_in_numbers("patientID", np.array([7.0, 7, 9]), by_values=False)
    'holds identifiers'
    """
    words = _words(name)
    if _DATE_NAME.fullmatch(words) and len(values) and values.min() > 1000:
        return DATES
    named = _ID_NAME.fullmatch(words) or _number_the_rows(words, values, by_values)
    return IDENTIFIERS if named and (values == np.floor(values)).all() else None


def reason_in_text(name: str, cells: Sequence[str], by_values: bool) -> str | None:
    """Why a column of text, given by its first cells without gaps, is no variable.

    >>> reason_in_text("seen", ["3 Jan 2024", "4 Jan 2024"], by_values=False)
    'holds dates or times'
    """
    levels = list(dict.fromkeys(cells))
    dates = [bool(re.fullmatch(DATE, cell, re.IGNORECASE)) for cell in levels[:_FEW]]
    if 2 * sum(dates) > len(dates):
        return DATES
    rarely_repeated = len(levels) == len(cells) >= 5 or len(levels) > max(20, len(cells) / 2)
    named = _ID_NAME.fullmatch(_words(name))
    return IDENTIFIERS if named or (by_values and rarely_repeated) else None


def _words(name: str) -> str:
    return _BETWEEN_WORDS.sub(" ", name).strip().lower()


def _number_the_rows(words: str, values: Array, by_values: bool) -> bool:
    first = values[:_FEW].tolist()
    if not first or first[0] % 1 or len(set(first)) < len(first):
        return False
    steps = np.diff(values)
    # "patid" ends as "paid" does, so the values have to rise as well.
    if len(values) >= 5 and (
        (by_values and (steps == 1).all()) or (words.endswith("id") and (steps > 0).all())
    ):
        return True
    complete = by_values and len(values) >= 20 and np.ptp(values) == len(values) - 1
    named = _SERIAL_NAME.fullmatch(words)
    return bool(named or complete) and len(np.unique(values)) == len(values)


def left_out(reasons: Mapping[Any, str], listing: Callable[[list[Any]], str]) -> dict[str, str]:
    """For each reason, a sentence that names the columns which were left out for it."""
    groups: dict[str, list[Any]] = {}
    for name, reason in reasons.items():
        groups.setdefault(reason, []).append(name)
    return {
        reason: f"Left out {listing(names)}: {'each' if len(names) > 1 else 'it'} {reason}."
        for reason, names in groups.items()
    }
