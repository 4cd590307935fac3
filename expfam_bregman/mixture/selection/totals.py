"""A model of the row totals, with which a multinomial compares with other families."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block, Source
from expfam_bregman.engine.columns import Columns
from expfam_bregman.families.emission import row_totals
from expfam_bregman.families.negative_binomial import NegativeBinomial
from expfam_bregman.families.poisson import Poisson
from expfam_bregman.mixture import fitting
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.race import Settings
from expfam_bregman.mixture.selection import intervals

_MOST_COMPONENTS = 6


@dataclass(frozen=True)
class Total:
    """A model of the sum of some columns, which turns p(counts | total) into p(counts)."""

    indices: tuple[int, ...]
    model: Model
    theta: Array

    @property
    def n_parameters(self) -> int:
        return int(self.model.n_parameters(len(self.theta)))

    def log_likelihood(self, block: Block) -> float:
        summed = _summed(self.indices, block)
        return float(intervals.totals(self.model, self.theta, np.zeros(1), summed)[0])


def _summed(indices: tuple[int, ...], block: Block) -> Block:
    return Block(row_totals(block.columns(indices).X)[:, None], block.weights, {}, block.first_row)


def total_of(indices: tuple[int, ...], rows: Source, settings: Settings) -> Total | None:
    """The best small mixture of counts by BIC, or None for a constant total, which is certain."""
    sums, rng, scored = rows.then(partial(_summed, indices), 1), np.random.default_rng(0), []
    for family in Poisson(), NegativeBinomial():
        data = fitting.read(family, Columns((0,), (0,), (None,)), sums, rng)
        survey = data.model.survey
        if survey.low[0] == survey.high[0]:
            return None
        for k in range(1, min(len(data.rows), _MOST_COMPONENTS) + 1):
            fit = fitting.fit(data, None, replace(settings, k=k, n_init=4, max_iter=50), rng).fit
            total, n = Total(indices, data.model, fit.theta[0]), survey.total
            scored.append((total.n_parameters * np.log(n) - 2 * n * fit.log_likelihood[0], total))
    return min(scored, key=lambda pair: pair[0])[1]
