"""The rows that a posterior conditions on, read once and checked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.checks import refuse_lazy
from expfam_bregman.engine.columns import UNSEEN
from expfam_bregman.mixture.estimator import Mixture
from expfam_bregman.mixture.fitted import PerRow
from expfam_bregman.mixture.model import Model, inspect


@dataclass(frozen=True)
class Observations:
    """A fitted mixture with some rows.

    ``rows`` leaves out those of zero weight. ``table`` holds each distinct one once, and ``places``
    says where each row stands in it. The table is sorted, so that neither the order of the rows
    nor whether they came as a frequency table changes a seeded result.
    """

    model: Model
    fit: Array
    rows: Block
    table: Block
    places: Array
    whole_weights: bool


def observe(mixture: Mixture, X: Any, per_row: Mapping[str, PerRow]) -> Observations:
    if not isinstance(mixture, Mixture):
        raise TypeError(f"Expected a fitted Mixture, got {type(mixture).__name__}.")
    refuse_lazy(X, "bayes")
    fitted, source = mixture.model_, mixture.read(X, **{"sample_weight": None, **per_row})
    survey = source.total(partial(inspect, fitted.family, fitted.columns))
    model = Model(fitted.family, fitted.columns, fitted.survey.shaped_like(survey))
    rows = Block.join(list(source.map(Block.counted)))
    for j, (name, levels) in enumerate(zip(model.columns.names, model.columns.levels, strict=True)):
        if levels is not None and (rows.X[:, j] == UNSEEN).any():
            raise ValueError(f"Column {name!r} has a category that the fit never saw. Fit again.")
    # Rows with fractional weights are separate observations, even if they are equal.
    if sparse.issparse(rows.X) or not survey.whole_weights:
        table, places = rows, np.arange(len(rows))
    else:
        table, places = _collapse(rows)
    return Observations(model, mixture.theta_, rows, table, places, survey.whole_weights)


def _collapse(rows: Block) -> tuple[Block, Array]:
    cells = pd.DataFrame(np.column_stack([rows.X, *rows.extras.values()]))
    places = cells.groupby(list(cells), dropna=False).ngroup().to_numpy()
    examples = np.empty(places.max() + 1, dtype=np.intp)
    examples[places] = np.arange(len(rows))
    return replace(rows[examples], weights=np.bincount(places, rows.w)), places
