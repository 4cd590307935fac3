"""The kinds of column, with their codes and their ready-made features.

A column *reads* the user's values as numbers, and *encodes* a block of those. Whatever has no code
becomes NaN, so that one test of a block finds it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial.chebyshev import chebvander

from expfam_bregman._types import Array
from expfam_bregman.engine.jit import frozen, kernel
from expfam_bregman.latent.raw import Raw, Values, as_numbers, as_text


@dataclass(frozen=True)
class Discrete:
    """A column coded by the position of its value in ``levels``."""

    name: Any
    levels: tuple[Any, ...]
    basis: str = "indicators"
    degree: int = 0

    @property
    def n_levels(self) -> int:
        return len(self.levels)

    @property
    def is_text(self) -> bool:
        return isinstance(self.levels[0], str)

    @property
    def is_saturated(self) -> bool:
        """Whether each level has a probability of its own."""
        return self.basis == "indicators" or self.degree >= self.n_levels - 1

    @property
    def width(self) -> int:
        return self.n_levels - 1 if self.is_saturated else self.degree

    def read(self, values: Values) -> Array:
        if self.n_levels == 1:  # It says nothing about the classes, whatever it holds later.
            return np.where(pd.isna(values), np.nan, 0.0)
        if not self.is_text:
            return as_numbers(values, self.name)
        positions, labels = as_text(values)
        known = {level: code for code, level in enumerate(self.levels)}
        return np.array([*(known.get(label, np.nan) for label in labels), np.nan])[positions]

    def encode(self, codes: Array) -> None:
        if self.n_levels > 1 and not self.is_text:
            _to_positions(codes, np.array(self.levels, dtype=float))

    def decode(self, codes: Array) -> Array:
        return codes if self.is_text else np.array(self.levels)[codes.astype(int)]

    def expand(self, codes: Array) -> Array:
        """The features, of shape (width, n)."""
        if self.is_saturated:
            return (
                codes[None]
                if self.n_levels == 2
                else np.arange(1.0, self.n_levels)[:, None] == codes
            )
        position = np.interp(self.decode(codes), [self.levels[0], self.levels[-1]], [-1, 1])
        return _smooth_basis(self.basis, position, self.degree)

    def log_width(self, numbers: Array, codes: Array) -> Array | float:
        """The logarithm of the extent, in the data's units, of one unit of the code."""
        return 0.0


@dataclass(frozen=True)
class Binned(Discrete):
    """A continuous column cut into bins, of which ``levels`` holds the edges."""

    @property
    def n_levels(self) -> int:
        return len(self.levels) - 1

    def encode(self, codes: Array) -> None:
        codes[:] = np.where(np.isfinite(codes), bins(np.array(self.levels[1:-1]), codes), np.nan)

    def log_width(self, numbers: Array, codes: Array) -> Array:
        edges = np.array(self.levels)
        inside = (numbers >= edges[0]) & (numbers <= edges[-1])
        return np.where(inside, np.log(np.diff(edges))[codes.astype(int)], np.inf)


@dataclass(frozen=True)
class Continuous:
    """A column coded as (y − center)/scale, which runs from −1 to 1 if it is ``bounded``."""

    name: Any
    center: float
    scale: float
    bounded: bool
    basis: str
    degree: int

    @property
    def width(self) -> int:
        return self.degree

    def read(self, values: Values) -> Array:
        return as_numbers(values, self.name)

    def encode(self, codes: Array) -> None:
        _standardise(codes, self.center, self.scale, 1.0 if self.bounded else 1e100)

    def decode(self, codes: Array) -> Array:
        return self.center + self.scale * codes

    def expand(self, codes: Array) -> Any:
        if not self.bounded:
            return codes, codes * codes
        return _smooth_basis(self.basis, codes, self.degree)

    def log_width(self, numbers: Array, codes: Array) -> Array | float:
        if not self.bounded or -1 < codes.min() <= codes.max() < 1:
            return float(np.log(self.scale))
        outside = np.abs(np.subtract(numbers, self.center, dtype=float)) > self.scale * (1 + 1e-9)
        return np.where(outside, np.inf, np.log(self.scale))


Column = Discrete | Continuous


class Coder:
    """Codes for the rows of ``raw``. In ``lenient`` rows, an unseen level counts as the first."""

    def __init__(self, columns: tuple[Column, ...], raw: Raw, lenient: Array | None = None) -> None:
        self.columns, self.raw, self.lenient, self.shape = columns, raw, lenient, raw.shape
        self.numbers = [c.read(values) for c, values in zip(columns, raw.values, strict=True)]

    def codes(self, rows: slice) -> Array:
        """Shape (n, d), a column at a time in memory."""
        codes = np.array([numbers[rows] for numbers in self.numbers], dtype=float)
        for column, own in zip(self.columns, codes, strict=True):
            column.encode(own)
        if self.lenient is not None:
            codes[np.isnan(codes) & self.lenient[rows]] = 0.0
        if np.isnan(codes.min()):
            self.raw.require_complete()
            row, j = np.argwhere(np.isnan(codes.T))[0] + [rows.start, 0]
            raise ValueError(
                f"Row {row}, column {self.columns[j].name!r} is "
                f"{str(pd.Series(self.raw.values[j]).iloc[row])!r}, which the fit did not see. "
                "Declare every level in a categorical dtype, or set discrete."
            )
        return codes.T

    def log_volumes(self, rows: slice, codes: Array) -> Array | float:
        """The logarithm of the volume, in the data's units, of one unit of all the codes."""
        triples = zip(self.columns, self.numbers, codes.T, strict=True)
        return sum(column.log_width(numbers[rows], own) for column, numbers, own in triples)


def bins(cuts: Array, values: Array) -> Array:
    """How many of the increasing ``cuts`` lie below each value."""
    if len(cuts) > 100:
        return np.searchsorted(cuts, values)
    return _count_below(frozen(cuts), frozen(np.ascontiguousarray(values, dtype=float)))


@kernel
def _count_below(cuts: Array, values: Array) -> Array:
    """Comparing with every cut vectorises, where a binary search mispredicts."""
    counts = np.zeros(len(values), np.intp)
    for cut in cuts:
        for i in range(len(values)):
            counts[i] += values[i] > cut
    return counts


@kernel(fastmath=False)
def _to_positions(codes: Array, levels: Array) -> None:
    positions = np.full(len(codes), np.nan)
    for position, level in enumerate(levels):
        for i in range(len(codes)):
            positions[i] = position if codes[i] == level else positions[i]
    for i in range(len(codes)):
        codes[i] = positions[i]


@kernel(fastmath=False)
def _standardise(codes: Array, center: float, scale: float, limit: float) -> None:
    for i in range(len(codes)):
        code = min(max((codes[i] - center) / scale, -limit), limit)
        codes[i] = code if abs(codes[i]) < np.inf else np.nan


def _smooth_basis(basis: str, position: Array, degree: int) -> Array:
    """Well-conditioned functions on [−1, 1], without the constant."""
    if basis == "cosine":  # cos jω is a Chebyshev polynomial in cos ω.
        position = np.cos((position + 1) * (np.pi / 2))
    return chebvander(position, degree).T[1:]
