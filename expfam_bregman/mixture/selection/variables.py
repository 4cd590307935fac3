"""Which columns of a table are variables, and what kind of values each holds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from expfam_bregman._types import Array
from expfam_bregman.engine import identifiers
from expfam_bregman.engine.blocks import Block, upcoming
from expfam_bregman.engine.columns import Columns
from expfam_bregman.engine.survey import Survey
from expfam_bregman.engine.tables import open_table, peek

_FEW_VALUES = 12  # Numbers with no more distinct values may be codes.
_AMOUNT = r"\s*[-+$€£]?\s*\d[\d,. ]*%?\s*"
_TIMES = ("datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period")


@dataclass(frozen=True)
class Variables:
    """The columns to model, with a survey of all rows and a sample of them.

    ``n_values`` counts each column's distinct values in the sample. ``steps`` is the spacing of
    the grid on which a column is recorded, or zero if none shows.
    """

    columns: Columns
    survey: Survey
    sample: Block
    n_values: Array
    steps: Array
    left_out: Mapping[Any, str]

    @property
    def are_labels(self) -> Array:
        return np.array([levels is not None for levels in self.columns.levels])

    @property
    def may_be_codes(self) -> Array:
        few = np.clip(self.survey.mass / 5, 2, _FEW_VALUES)
        return (self.n_values <= few) & (not self.survey.is_sparse)


def examine(
    X: Any,
    per_row: Mapping[str, Any],
    listed: Mapping[int, bool] | None,
    named: Iterable[Any] | str | None,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Variables:
    """Survey a table. ``listed`` gives the positions to model, and which may hold only labels.

    Otherwise the columns are those ``named``, or else all that look like variables.
    """
    frame, left_out = peek(X, "select"), {}
    weighted = per_row.get("sample_weight") is not None

    def choose(labels: tuple[Any, ...], free: Sequence[int]) -> dict[int, bool]:
        if listed is not None:
            return dict(listed)
        if named is not None:
            return {i: _holds_labels(frame.iloc[:, i]) for i in _positions(named, labels, free)}
        chosen = {}
        for i in free:
            column = frame.iloc[:, i]
            # The values of a frequency table run without repeats too.
            if reason := _no_variable(column, by_values=len(free) > 1 and not weighted):
                left_out[labels[i]] = reason
            else:
                chosen[i] = _holds_labels(column)
        _require_some(chosen, left_out)
        return chosen

    source, columns = open_table(X, choose, user="select", per_row=per_row, n_jobs=n_jobs)
    size = int(np.clip(2**20 / len(columns), 256, 4096))
    survey = source.total_ahead(Survey.of, upcoming(rng, size))
    sample = source.sample(size, rng)
    sample = replace(sample, X=sample.dense)
    with np.errstate(invalid="ignore"):
        n_values, steps = np.array([_grid(x) for x in sample.X.T]).T
    steps = np.maximum(steps, survey.fractional == 0)
    # A rare value may have escaped the sample.
    n_values += survey.low < np.fmin.reduce(sample.X)
    n_values += survey.high > np.fmax.reduce(sample.X)

    reasons = {} if listed is not None else _uninformative(columns, survey, sample.X)
    left_out |= {columns.names[j]: reason for j, reason in reasons.items()}
    if named is not None and left_out:
        name, reason = next(iter(left_out.items()))
        raise ValueError(
            f"Column {name!r} {reason}, so likelihoods cannot be compared on it. "
            "Take it out of the columns that you name."
        )
    kept = tuple(j for j in range(len(columns)) if j not in reasons)
    _require_some(kept, left_out)
    narrowed = columns.subset(kept), survey.columns(kept), sample.columns(kept)
    return Variables(*narrowed, n_values[list(kept)], steps[list(kept)], left_out)


def _positions(named: Any, labels: tuple[Any, ...], free: Sequence[int]) -> list[int]:
    names = [named] if types.is_scalar(named) else list(named)
    places = {labels[i]: i for i in free}
    for name in names:
        if name not in places:
            problem = "is used twice" if name in labels else "is not in X"
            raise ValueError(f"Column {name!r} {problem}.")
    return [places[name] for name in names]


def _require_some(kept: Any, left_out: Mapping[Any, str]) -> None:
    if not kept:
        reasons = "".join(f" Column {name!r} {why}." for name, why in list(left_out.items())[:5])
        raise ValueError(f"X has no column left to model.{reasons}")


def _no_variable(column: pd.Series, by_values: bool) -> str | None:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return None
    if types.infer_dtype(column) in _TIMES:
        return identifiers.DATES
    name, cells = str(column.name), column.iloc[: identifiers.HEAD].dropna()
    if types.is_numeric_dtype(column.dtype):
        x = cells.to_numpy(dtype=float)
        return identifiers.reason_in_numbers(name, x, by_values) if np.isfinite(x).all() else None
    text = cells.astype(str).tolist()
    return identifiers.reason_in_text(name, text, by_values and _holds_labels(column))


def _holds_labels(column: pd.Series) -> bool:
    """Text that is mostly numbers is read as numbers, so that a bad cell is refused by name."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if types.is_numeric_dtype(column.dtype):
        return False
    text = column.iloc[:4096].dropna().astype(str)
    numeric = text.str.fullmatch(_AMOUNT) | pd.to_numeric(text, errors="coerce").notna()
    return bool(len(text) and numeric.mean() <= 0.5)


def _grid(x: Array) -> tuple[int, float]:
    """How many values a column has, and their spacing if they are whole or few."""
    values = np.unique(x[np.isfinite(x)])
    gaps = np.diff(values)
    if len(x) < 30 and (values == np.floor(values)).all():
        return len(values), 1.0  # So few could share a factor by chance.
    if not len(gaps):
        return len(values), 0.0
    if (values == np.floor(values)).all():
        return len(values), float(np.gcd.reduce(np.minimum(gaps, 2**53).astype(np.int64)))
    multiples = gaps / gaps.min()
    regular = len(values) <= _FEW_VALUES and np.abs(multiples - multiples.round()).max() < 1e-4
    return len(values), float(gaps.min()) if regular else 0.0


def _uninformative(columns: Columns, survey: Survey, X: Array) -> dict[int, str]:
    """Columns on which some family's likelihood is infinite, whatever the groups."""
    reasons = {
        int(j): "is constant" if survey.mass[j] else "has no values"
        for j in np.flatnonzero(~(survey.high > survey.low) & (survey.high != np.inf))
    }
    numeric = [j for j, v in enumerate(columns.levels) if v is None and j not in reasons]
    cells = X[:, numeric]
    cells = cells[np.isfinite(cells).all(axis=1)]
    if not 1 < len(numeric) < min(len(cells) / 4, 200):
        return reasons
    counts = np.array([not survey.fractional[j] and survey.low[j] >= 0 for j in numeric])
    shares_a_total = counts.sum() > 1 and not np.ptp(cells[:, counts].sum(axis=1))
    cells = cells - cells.mean(axis=0)
    cells /= np.maximum(np.abs(cells).max(axis=0), np.finfo(float).tiny)
    sizes = np.linalg.norm(cells, axis=0)
    residuals = np.abs(np.diag(np.linalg.qr(cells, mode="r")))
    # Rare events can coincide in a sample, and counts with a fixed total are multinomial.
    spared = (counts & shares_a_total) | (counts & (survey.high[numeric] <= 1))
    for i in np.flatnonzero((residuals < 1e-6 * sizes) & ~spared):
        reasons[numeric[i]] = "is a linear function of the columns before it"
    return reasons
