"""A table that has been read, and the way back from its rows to the lines of its file."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from expfam_bregman._types import Array
from expfam_bregman.cli.columns import Column
from expfam_bregman.cli.output import for_the_command_line, tell
from expfam_bregman.cli.writing import write_rows


class Located(ValueError):
    """An error that already names its place as the file counts it."""


@dataclass(frozen=True)
class Table:
    """The columns to model, as floats with NaN for gaps or as categoricals.

    ``lines`` say where each row stands in the file. They begin each row of an output file, with the
    columns of identifiers in ``keys``. ``origins`` are the columns of ``frame`` and ``extras``.
    """

    frame: pd.DataFrame
    extras: dict[str, Array]
    lines: Any
    unit: str
    keys: Sequence[Column] = ()
    origins: Mapping[Any, Column] = field(default_factory=dict)

    def pieces(self) -> Iterator[Table]:
        """All rows, in tables that fit in memory."""
        yield self

    def whole(self, make: Callable[[Table], pd.DataFrame]) -> Any:
        """What an estimator takes for ``X``, given how to make a frame of any piece."""
        return make(self)

    def extra(self, name: str | None) -> Array | None:
        """One of the columns that were read but are not modelled."""
        return None if name is None else self.extras[name]

    def coded_for(self, *families: Any) -> Table:
        """Whole numbers that a family takes as labels become integers, to read 1 and not 1.0."""
        names = tuple(self.frame)
        choices = [family.choose(names, range(len(names))) for family in families]
        coded = [names[j] for choice in choices for j, is_coded in choice.items() if is_coded]
        if not coded:
            return self
        codes = {name: self.frame[name].convert_dtypes() for name in coded}
        return replace(self, frame=pd.DataFrame({**self.frame, **codes}, copy=False))

    def with_results(self, results: Callable[[Table], dict[str, Any]]) -> Iterator[pd.DataFrame]:
        """For each piece, the columns that identify its rows and then those from ``results``."""
        for piece in self.pieces():
            with piece.locating():
                found = results(piece)
            keys = {piece.unit: piece.lines} | {c.name: c.text.to_pandas() for c in piece.keys}
            keys = {f"input_{name}" if name in found else name: keys[name] for name in keys}
            yield pd.DataFrame(keys | found, copy=False)

    def write(self, results: Callable[[Table], dict[str, Any]], path: Path | None) -> None:
        """Write what ``results`` gives for the rows of each piece."""
        write_rows(self.with_results(results), path)

    def reworded(self, message: object) -> str:
        if isinstance(message, Located):
            return str(message)
        unit, lines = self.unit, self.lines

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
