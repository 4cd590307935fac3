"""Decide what kind of column each of a raw table is."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from expfam_bregman._types import Array
from expfam_bregman.engine.checks import check_choice
from expfam_bregman.latent.columns import Binned, Column, Continuous, Discrete
from expfam_bregman.latent.raw import Raw, Values, as_numbers, as_text
from expfam_bregman.latent.starts import moments_of_columns

MAX_LEVELS = 200
DEGREES = {"indicators": 7, "polynomial": 2, "cosine": 4}


def describe_all(
    raw: Raw, weights: Array, discrete: Any, bounds: Any, **options: Any
) -> tuple[Column, ...]:
    """Describe each column. ``discrete`` and ``bounds`` name columns or give their positions."""
    names = raw.names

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
        _describe(names[j], raw.values[j], shares, discrete=kind, bounds=ends.get(j), **options)
        for j, kind in enumerate(kinds)
    )


def _describe(
    name: Any,
    values: Values,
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
    ready = "polynomial" if basis == "auto" else basis
    degree = DEGREES[ready] if degree is None else degree
    if values.dtype.kind in "mM":
        raise ValueError(f"Column {name!r} holds dates or times. Convert it to numbers or drop it.")
    if values.dtype.kind not in "biufc":
        labels = as_text(values)[1]
        declared = isinstance(values.dtype, pd.CategoricalDtype)
        return _discrete(name, labels if declared else sorted(set(labels)), "indicators", degree)
    numbers = np.ascontiguousarray(as_numbers(values, name), dtype=float)
    low, high = numbers.min(), numbers.max()
    small_whole = high - low < 10 and (numbers == np.rint(numbers)).all()
    if discrete is None:
        discrete = bounds is None and (small_whole or ((numbers == low) | (numbers == high)).all())
    if discrete or low == high:
        levels = np.arange(low, high + 1) if small_whole else np.unique(numbers)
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


def _discrete(name: Any, levels: list[Any], basis: str, degree: int) -> Discrete:
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"Column {name!r} has {len(levels):,} distinct values, and a discrete column may have "
            f"{MAX_LEVELS}. Drop it if it is an identifier, or make it numeric and continuous."
        )
    return Discrete(name, tuple(levels), basis, degree)
