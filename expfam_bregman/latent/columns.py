"""The columns of a raw table: their kinds, their codes and their ready-made features."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial.chebyshev import chebvander
from pandas.api.types import is_complex_dtype, is_numeric_dtype

from expfam_bregman._types import Array
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.interval import REALS
from expfam_bregman.engine.checks import check_choice
from expfam_bregman.latent.starts import moments_of_columns

MAX_LEVELS = 200
DEGREES = {"indicators": 7, "polynomial": 2, "cosine": 4}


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

    def encode(self, values: pd.Series, lenient: Array | None = None) -> Array:
        if self.n_levels == 1:  # It says nothing about the classes, whatever it holds later.
            return np.zeros(len(values))
        codes = pd.Index(self.levels).get_indexer(
            _text(values) if self.is_text else _numbers(values)
        )
        if lenient is not None:
            codes[lenient] = np.maximum(codes[lenient], 0)
        if (codes < 0).any():
            row = int(codes.argmin())
            raise ValueError(
                f"Row {row}, column {self.name!r} is {str(values.iloc[row])!r}, which the fit did "
                "not see. Declare every level in a categorical dtype, or set discrete."
            )
        return codes

    def decode(self, codes: Array) -> Array:
        return codes if self.is_text else np.array(self.levels)[codes.astype(int)]

    def expand(self, codes: Array) -> Array:
        if self.basis == "indicators" or self.degree >= self.n_levels - 1:
            return codes[:, None] == np.arange(1, self.n_levels)
        position = np.interp(self.decode(codes), [self.levels[0], self.levels[-1]], [-1, 1])
        return _smooth_basis(self.basis, position, self.degree)

    def log_width(self, values: pd.Series) -> Array | float:
        """The logarithm of the extent, in the data's units, of one unit of the code."""
        return 0.0


@dataclass(frozen=True)
class Binned(Discrete):
    """A continuous column cut into bins, of which ``levels`` holds the edges."""

    @property
    def n_levels(self) -> int:
        return len(self.levels) - 1

    def encode(self, values: pd.Series, lenient: Array | None = None) -> Array:
        return np.searchsorted(self.levels[1:-1], _numbers(values))

    def log_width(self, values: pd.Series) -> Array:
        numbers, widths = _numbers(values), np.log(np.diff(self.levels))
        inside = (numbers >= self.levels[0]) & (numbers <= self.levels[-1])
        return np.where(inside, widths[self.encode(values)], np.inf)


@dataclass(frozen=True)
class Continuous:
    """A column coded as (y − center)/scale, which runs from −1 to 1 if it is ``bounded``."""

    name: Any
    center: float
    scale: float
    bounded: bool
    basis: str
    degree: int

    def encode(self, values: pd.Series, lenient: Array | None = None) -> Array:
        limit = 1.0 if self.bounded else 1e100
        return np.clip((_numbers(values) - self.center) / self.scale, -limit, limit)

    def decode(self, codes: Array) -> Array:
        return self.center + self.scale * codes

    def expand(self, codes: Array) -> Array:
        if not self.bounded:
            return np.column_stack([codes, codes**2])
        return _smooth_basis(self.basis, codes, self.degree)

    def log_width(self, values: pd.Series) -> Array:
        outside = self.bounded & (np.abs(_numbers(values) - self.center) > self.scale * (1 + 1e-9))
        return np.where(outside, np.inf, np.log(self.scale))


Column = Discrete | Continuous


def describe_all(
    frame: pd.DataFrame, weights: Array, discrete: Any, bounds: Any, **options: Any
) -> tuple[Column, ...]:
    """Describe each column. ``discrete`` and ``bounds`` name columns or give their positions."""
    names = list(frame.columns)

    def position(key: Any) -> int:
        if key in names:
            return names.index(key)
        if isinstance(key, Integral) and 0 <= int(key) < len(names):
            return int(key)
        raise ValueError(f"There is no column {key!r}; the columns are {names}.")

    kinds: list[bool | None]
    if isinstance(discrete, str | bool):
        check_choice(discrete, "discrete, unless a list of columns,", ("auto", True, False))
        kinds = [discrete if isinstance(discrete, bool) else None] * len(names)
    else:
        chosen = set(map(position, discrete))
        kinds = [j in chosen for j in range(len(names))]
    if not isinstance(bounds, Mapping | None):
        raise ValueError(f"bounds must be a dict from column to (low, high), got {bounds!r}.")
    ends = {position(key): pair for key, pair in (bounds or {}).items()}
    shares = weights / weights.sum()
    return tuple(
        _describe(frame.iloc[:, j], shares, discrete=kind, bounds=ends.get(j), **options)
        for j, kind in enumerate(kinds)
    )


def _describe(
    values: pd.Series,
    shares: Array,
    *,
    basis: str,
    degree: int | None,
    discrete: bool | None,
    bounds: Any,
    may_be_unbounded: bool,
) -> Column:
    """Decide what a column is, from its rows of positive weight.

    Text is discrete. So are numbers, unless ``discrete`` says otherwise, if they take two values at
    most or are whole and span less than ten.
    """
    name, ready = values.name, "polynomial" if basis == "auto" else basis
    degree = DEGREES[ready] if degree is None else degree
    if values.dtype.kind in "mM":
        raise ValueError(f"Column {name!r} holds dates or times. Convert it to numbers or drop it.")
    if not is_numeric_dtype(values):
        declared = isinstance(values.dtype, pd.CategoricalDtype)
        labels = (
            _text(pd.Series(values.cat.categories)) if declared else np.sort(_text(values).unique())
        )
        return _discrete(name, list(labels), "indicators", degree)
    numbers = _numbers(values)
    low, high, distinct = numbers.min(), numbers.max(), np.unique(numbers)
    small_whole = high - low < 10 and not (distinct % 1).any()
    if discrete is None:
        discrete = bounds is None and (small_whole or len(distinct) <= 2)
    if discrete or low == high:
        levels = np.arange(low, high + 1) if small_whole else distinct
        return _discrete(name, levels.tolist(), "indicators" if basis == "auto" else basis, degree)
    if may_be_unbounded and bounds is None and (ready, degree) == ("polynomial", 2):
        center, scale = moments_of_columns(numbers[:, None], shares)
        return Continuous(name, float(center[0]), float(scale[0]), False, ready, degree)
    ends = np.array([low, high]) + (high - low) * np.array([-0.1, 0.1])
    if bounds is not None:
        ends = np.asarray(bounds, dtype=float)
        if ends.shape != (2,) or not -np.inf < ends[0] <= low < high <= ends[1] < np.inf:
            raise ValueError(
                f"The bounds of column {name!r} must be a finite pair around its values, which run "
                f"from {low:g} to {high:g}; got {bounds!r}."
            )
    if ready == "indicators":
        cuts = quantile_cuts(numbers, shares, degree + 1)
        return Binned(name, (float(ends[0]), *cuts.tolist(), float(ends[1])))
    return Continuous(name, float(ends.mean()), float(ends[1] - ends[0]) / 2, True, ready, degree)


def quantile_cuts(values: Array, shares: Array, n_bins: int) -> Array:
    """Thresholds midway between values, which leave bins of about equal weight."""
    distinct, position = np.unique(values, return_inverse=True)
    if len(distinct) <= n_bins:
        below = np.arange(len(distinct) - 1)
    else:
        cumulative = np.cumsum(np.bincount(position, shares)) / shares.sum()
        after = np.searchsorted(cumulative, np.arange(1, n_bins) / n_bins - 1e-9)
        below = np.unique(np.minimum(after, len(distinct) - 2))
    return distinct[below] / 2 + distinct[below + 1] / 2


def check_complete(table: pd.DataFrame) -> None:
    missing = table.isna().to_numpy()
    if missing.any():
        row, column = np.argwhere(missing)[0]
        raise ValueError(
            f"LatentBregman cannot take missing values: row {row}, column "
            f"{table.columns[column]!r} is NaN. Fill or drop them, or use Mixture."
        )


def _discrete(name: Any, levels: list[Any], basis: str, degree: int) -> Discrete:
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"Column {name!r} has {len(levels):,} distinct values, and a discrete column may have "
            f"{MAX_LEVELS}. Drop it if it is an identifier, or make it numeric and continuous."
        )
    return Discrete(name, tuple(levels), basis, degree)


def _smooth_basis(basis: str, position: Array, degree: int) -> Array:
    """Well-conditioned functions on [−1, 1], without the constant."""
    if basis == "cosine":
        return np.cos(np.outer(position + 1, np.arange(1, degree + 1) * np.pi / 2))
    return chebvander(position, degree)[:, 1:]


def _text(values: pd.Series) -> pd.Series:
    """Labels as strings. Numeric ones are spelled so that 1 and 1.0 agree."""
    kind = values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else values
    labels = values.astype(str)
    return labels.str.removesuffix(".0") if is_numeric_dtype(kind) else labels


def _numbers(values: pd.Series) -> Array:
    if not is_numeric_dtype(values) or is_complex_dtype(values):
        raise ValueError(f"Column {values.name!r} must hold real numbers, not {values.dtype}.")
    numbers = values.to_numpy(dtype=float)
    require_within(numbers[:, None], REALS, "LatentBregman", names=[values.name])
    return numbers
