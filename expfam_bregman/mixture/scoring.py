"""What a fitted mixture says about each row of a block."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.fused import share_out, winners
from expfam_bregman.engine.survey import Survey
from expfam_bregman.mixture.model import Model, inspect
from expfam_bregman.mixture.sweep import REPORTING_LIMIT, Plan, Rows

_LABELLING_LIMIT = 1e8  # Errors of 1e-8 in the scores change a label only at a tie.


class Scorer:
    """Checks each block and scores it under θ (components, width). Weights play no part."""

    def __init__(self, model: Model, theta: Array) -> None:
        self.model, self.theta = model, theta[None]
        self._plans: dict[Any, Plan] = {}

    def _plan(self, block: Block, limit: float) -> Plan:
        """Gaps and extras change the features, so each pattern of them has its own plan."""
        model = self.model
        survey = inspect(model.family, model.columns, block, outline=True)
        if (key := (_pattern(survey), limit)) not in self._plans:
            if _pattern(survey) != _pattern(model.survey):
                model = Model(model.family, model.columns, model.survey.shaped_like(survey))
            self._plans[key] = Plan(model, self.theta, limit)
        return self._plans[key]

    def _each(
        self,
        function: Callable[[Plan, Rows, Array], Array],
        block: Block,
        limit: float = REPORTING_LIMIT,
    ) -> Array:
        block = replace(block, weights=None)
        plan = self._plan(block, limit)
        pieces = Rows(plan.model, block).pieces(self.theta.shape[1])
        with np.errstate(over="ignore", invalid="ignore"):
            return np.concatenate([function(plan, rows, _scores(plan, rows)) for rows in pieces])

    def labels(self, block: Block) -> Array:
        return self._each(_labels, block, _LABELLING_LIMIT)

    def memberships(self, block: Block) -> Array:
        return self._each(_memberships, block)

    def log_density(self, block: Block) -> Array:
        return self._each(_log_density, block)

    def filled(self, block: Block) -> Array:
        return self._each(_filled, block)

    def totals(self, block: Block) -> Array:
        """The weight, log-likelihood and membership entropy of the block."""
        block = block.counted()
        return np.r_[block.w.sum(), block.w @ self._each(_density_and_entropy, block)]


def _pattern(survey: Survey) -> tuple[Any, ...]:
    return (survey.missing > 0).tobytes(), survey.is_sparse, tuple(survey.extras)


def _scores(plan: Plan, rows: Rows) -> Array:
    scores = plan.scores(rows)
    if np.isfinite(scores.sum()):
        return scores
    # A row so far out that its square overflows has no likelihood, but must not give NaN.
    return np.fmax(scores, -np.finfo(float).max)


def _labels(plan: Plan, rows: Rows, scores: Array) -> Array:
    return winners(scores[0])


def _memberships(plan: Plan, rows: Rows, scores: Array) -> Array:
    share_out(scores, rows.w)
    return scores[0].T


def _log_density(plan: Plan, rows: Rows, scores: Array) -> Array:
    return share_out(scores, rows.w)[0] + plan.carrier(rows)


def _density_and_entropy(plan: Plan, rows: Rows, scores: Array) -> Array:
    density = _log_density(plan, rows, scores)
    entropy = -(scores[0] * np.log(np.maximum(scores[0], 1e-300))).sum(axis=0)
    return np.column_stack([density, entropy])


def _filled(plan: Plan, rows: Rows, scores: Array) -> Array:
    share_out(scores, rows.w)
    out, model = np.empty(rows.block.X.shape), plan.model
    ready = model.each("ready", plan.theta)
    for part, block, parameters in zip(model.parts, rows.parts, ready, strict=True):
        out[:, list(part.indices)] = part.emission.fill(block, scores[0], parameters)
    return out
