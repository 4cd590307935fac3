"""How numbers and gaps are written in cells."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from expfam_bregman._types import Array

_NOT_AVAILABLE = ("NA", "na", "N/A", "N/a", "n/a", "#N/A", "<NA>")
MISSING = ("", *_NOT_AVAILABLE, "NaN", "Nan", "nan", "NAN", "-nan", "NULL", "Null", "null")
SPREADSHEET_ERROR = r"#(?:DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|#+)"
# A number in the notation of any country, loosely.
ANY_NUMBER = r"[-+−]?(?:\d+(?:[.,'’ \xa0\u202f]\d+)*\.?|[.,]\d+)(?:[eE][-+]?\d+)?"
# 1,234 is a decimal in one country and a thousand in another.
AMBIGUOUS = r"[-+−]?[1-9]\d{0,2}[.,]\d{3}"
# A code, though two digits are as often a month or an hour.
PADDED = r"0\d\d+"

_PROBE = 16
_NAMED_MARKS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_LOOKALIKES = {" ": " \xa0\u202f", "'": "'’"}


def mark(text: str, option: str) -> str:
    """The one character that an option's value stands for."""
    character = _NAMED_MARKS.get(text, text)
    if len(character) != 1 or character.isalnum() or character in '"\r\n':
        raise ValueError(f"{option} takes one punctuation mark, 'tab' or 'space'; got {text!r}.")
    return character


def is_like(pattern: str, cell: str) -> bool:
    return re.fullmatch(pattern, cell, re.IGNORECASE) is not None


def are_like(pattern: str, cells: pa.Array) -> Array:
    """Which cells match as a whole; a gap does not."""
    # Arrow's expressions have no \u escape.
    whole = f"^(?:{pattern})$".replace(r"\u202f", "\u202f")
    return mask(pc.match_substring_regex(cells, whole, ignore_case=True))


def mask(flags: pa.Array) -> Array:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Notation:
    """The marks in the numbers of one file.

    >>> Notation(",", ".").parse(pa.array(["1.234,5", "1.23", None]))
    array([1234.5,    nan,    nan])
    """

    decimal: str = "."
    thousands: str = ""

    def __post_init__(self) -> None:
        if self.decimal == self.thousands:
            raise ValueError(
                f"--decimal and --thousands are both {self.decimal!r}. Give two different marks."
            )

    @cached_property
    def _groups(self) -> str:
        return f"[{_LOOKALIKES.get(self.thousands, re.escape(self.thousands))}]"

    @cached_property
    def pattern(self) -> str:
        whole, point = "[0-9]+", re.escape(self.decimal)
        if self.thousands:
            whole += f"|[1-9][0-9]{{0,2}}(?:{self._groups}[0-9]{{3}})+"
        return f"[-+−]?(?:(?:{whole})(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][-+]?[0-9]+)?"

    @property
    def options(self) -> str:
        """The options that select this notation."""
        decimal = [f"--decimal '{self.decimal}'"] if self.decimal != "." else []
        thousands = {" ": "space", "'": '"\'"'}.get(self.thousands, f"'{self.thousands}'")
        return " ".join(decimal + [f"--thousands {thousands}"] * bool(self.thousands))

    def parse(self, cells: pa.Array) -> Array:
        """The value of each cell, or NaN where it is not a number."""
        if self == Notation():
            try:
                _floats(cells[:_PROBE])  # Arrow goes on after a failure, and each one is slow.
                return _floats(cells)
            except pa.ArrowInvalid:
                pass
        cells = pc.if_else(are_like(self.pattern, cells), cells, None)
        if self.thousands:
            cells = pc.replace_substring_regex(cells, self._groups, "")
        return _floats(
            pc.replace_substring(pc.replace_substring(cells, self.decimal, "."), "−", "-")
        )


def _floats(cells: pa.Array) -> Array:
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


NOTATIONS = [Notation(*marks) for marks in (".", ",", ".,", ",.", ". ", ", ", ".'")]


def evident_notation(cells: pa.Array) -> Notation:
    """The notation that the numbers among these cells leave no doubt of, or else the plain one.

    >>> [evident_notation(pa.array(["1,250", cell])).options for cell in ("2,5", "1,000.5", "2")]
    ["--decimal ','", "--thousands ','", '']
    """
    if not are_like(ANY_NUMBER, cells.filter(~are_like(Notation().pattern, cells))).any():
        return Notation()
    fits = np.array([are_like(notation.pattern, cells) for notation in NOTATIONS])
    numbers = fits.any(axis=0)
    first = fits[:, numbers & ~are_like(AMBIGUOUS, cells)].all(axis=1).argmax()
    return NOTATIONS[first] if fits[first, numbers].all() else Notation()
