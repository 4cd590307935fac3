"""Tables on disk, which are read anew, a few blocks at a time, in every pass."""

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block, Distant, block_rows, same
from expfam_bregman.engine.reader import Reader, Seen, one_for_each_row
from expfam_bregman.threads import ordered_map, spans


@dataclass(frozen=True)
class Place:
    """A file or a partition, and the number in the whole table of its first row, if known."""

    name: str
    first_row: int | None

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            if type(error) is not ValueError:
                raise
            row = re.search(r"\b(?:[Rr]ow|entry) (\d+)", str(error))
            where = f"row {int(row[1]) - (self.first_row or 0)} of " if row else "in "
            raise ValueError(f"{error} That is {where}{self.name}.") from None


@dataclass(frozen=True)
class Piece:
    """Consecutive rows, in a form that a ``Reader`` takes, or as a function that gives them."""

    table: Any
    rows: slice
    place: Place | None = None

    def read(self) -> Any:
        return self.table() if callable(self.table) else self.table


class Stream(ABC):
    """A table that can be read from start to end any number of times."""

    labels: tuple[Any, ...]
    n_rows: int

    def __len__(self) -> int:
        return self.n_rows

    @abstractmethod
    def pieces(self, needed: Sequence[Any]) -> Iterator[Piece]:
        """All rows, with at least the needed columns, in pieces of about a block. None is empty."""


class Mapped(Stream):
    """A memory-mapped array."""

    def __init__(self, X: Array) -> None:
        self.X, self.labels, self.n_rows = np.asarray(X), tuple(range(X.shape[1])), len(X)

    def pieces(self, needed: Sequence[Any]) -> Iterator[Piece]:
        return (Piece(self.X[rows], rows) for rows in spans(len(self), block_rows(len(needed))))


@dataclass(frozen=True)
class _Pieces:
    """Starts the stream again whenever it is iterated."""

    stream: Stream
    needed: Sequence[Any]

    def __iter__(self) -> Iterator[Piece]:
        return self.stream.pieces(self.needed)


@dataclass(frozen=True)
class StreamSource(Distant):
    """Its parts are pieces. One thread reads them, and the others work on them."""

    def map(self, function: Callable[[Any], Any]) -> Iterator[Any]:
        return ordered_map(partial(self._apply, function), self.parts, self.n_jobs)

    def _apply(self, function: Callable[[Any], Any], piece: Piece) -> Any:
        if piece.place is None:
            return function(self.load(piece))
        with piece.place.named_in_errors():
            return function(self.load(piece))

    def _held(self) -> Self:
        def loaded(piece: Piece) -> Piece:
            return replace(piece, table=self._apply(same, piece))

        parts = list(ordered_map(loaded, self.parts, self.n_jobs))
        return replace(self, parts=parts, load=operator.attrgetter("table"))


class Streamed:
    """The store of a stream."""

    def __init__(self, stream: Stream) -> None:
        if not len(stream) or not stream.labels:
            raise ValueError(
                f"X is empty: it has {len(stream)} rows and {len(stream.labels)} columns."
            )
        self.stream, self.labels = stream, stream.labels
        self.values: dict[str, Array] = {}

    def attach(self, values: Mapping[str, Any], needed: list[Any], reused: bool) -> None:
        self.values = {r: one_for_each_row(x, len(self.stream), r) for r, x in values.items()}

    def count(self) -> None:
        pass

    def heads(self, n_rows: int) -> Iterator[Any]:
        return (pd.DataFrame(piece.read())[:n_rows] for piece in self.stream.pieces(self.labels))

    def _source(self, reader: Reader, load: Callable[[Piece], Any], n_jobs: int | None) -> Any:
        return StreamSource(_Pieces(self.stream, reader.needed), len(self.stream), load, n_jobs)

    def _arguments(self, piece: Piece) -> tuple[Any, dict[str, Array], int]:
        return piece.read(), {r: x[piece.rows] for r, x in self.values.items()}, piece.rows.start

    def seen(self, reader: Reader) -> Seen:
        pieces = self._source(reader, self._arguments, 1)
        return pieces.total(lambda arguments: reader.seen(*arguments))

    def source(self, reader: Reader, n_jobs: int | None) -> StreamSource:
        def block(piece: Piece) -> Block:
            rows = reader.encode(*self._arguments(piece))
            return rows.block(slice(0, rows.n_rows))

        return self._source(reader, same, n_jobs).then(block, len(reader.needed))
