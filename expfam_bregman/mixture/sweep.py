"""One pass of EM over a source of blocks: score, share out, accumulate, update."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block, Source
from expfam_bregman.engine.fused import Features, share_out
from expfam_bregman.mixture.model import Model

# Where the terms of a linear score are larger than this, too many of its digits cancel.
FITTING_LIMIT = 1e6
REPORTING_LIMIT = 1e5
_SCORES = 1 << 18  # The most scores that are held at once.


@dataclass(frozen=True)
class Statistics:
    """For each start and component its mass and each part's sums; for each start the objective."""

    mass: Array
    sums: Sequence[Array]
    objective: Array

    def __add__(self, other: Statistics) -> Statistics:
        sums = [ours + theirs for ours, theirs in zip(self.sums, other.sums, strict=True)]
        return Statistics(self.mass + other.mass, sums, self.objective + other.objective)


class Rows:
    """A block as a model reads it. What is derived from it is kept as long as it is."""

    def __init__(self, model: Model, block: Block) -> None:
        self.model, self.block = model, block.counted()
        self.w, self.parts = self.block.w, model.split(self.block)
        self._features: dict[int, Features] = {}

    def features(self, part: int) -> Features:
        if part not in self._features:
            self._features[part] = self.model.emissions[part].features(self.parts[part])
        return self._features[part]

    @cached_property
    def joined(self) -> Features | None:
        """All parts' features side by side, unless some are sparse."""
        features = [self.features(part) for part in range(len(self.parts))]
        if any(part.is_sparse for part in features):
            return None
        return features[0] if len(features) == 1 else Features.join(features)

    def pieces(self, n_scores: int) -> Iterator[Rows]:
        """The rows in pieces for which ``n_scores`` scores each are a small array."""
        if len(self.w) * n_scores <= _SCORES:
            return iter([self])
        return (Rows(self.model, piece) for piece in self.block.pieces(_SCORES // n_scores))

    @cached_property
    def carriers(self) -> list[Array | float]:
        """Each linear part's log h, which ``Plan.scores`` leaves out."""
        pairs = zip(self.model.emissions, self.parts, strict=True)
        return [e.log_carrier(part) if e.is_linear else 0.0 for e, part in pairs]


class Plan:
    """How to score rows under θ: each part takes its linear route, unless that would cancel."""

    def __init__(self, model: Model, theta: Array, limit: float | Array = FITTING_LIMIT) -> None:
        self.model, self.theta, self.parameters = model, theta, model.unpack(theta)
        self.log_weights = np.log(theta[..., :1])
        self.coefficients: list[Array | None] = []
        self.cancels: Array | None = None  # Which starts force a direct route, if any do.
        for i, emission in enumerate(model.emissions):
            coefficients = None
            if emission.is_linear:
                coefficients, sizes = emission.coefficients(self.parameters[i])
                if not (safe := sizes <= limit).all():
                    cancels, coefficients = np.asarray(~safe.all(axis=-1)), None
                    self.cancels = cancels if self.cancels is None else self.cancels | cancels
            if coefficients is None:
                self.parameters[i] = emission.ready(self.parameters[i])
            self.coefficients.append(coefficients)
        self.is_linear = [c is not None for c in self.coefficients]

    def scores(self, rows: Rows) -> Array:
        """log(weight × density) of shape (starts, components, rows), less the linear carriers."""
        total = self.log_weights
        for i, coefficients in enumerate(self.coefficients):
            if coefficients is None:
                scores = self.model.emissions[i].log_density(rows.parts[i], self.parameters[i])
            else:
                scores = rows.features(i).scores(coefficients)
            total = np.add(scores, total, out=scores)
        return np.ascontiguousarray(total)

    def carrier(self, rows: Rows) -> Array | float:
        """What ``scores`` lacks of being a log-density."""
        return sum(h for h, linear in zip(rows.carriers, self.is_linear, strict=True) if linear)

    def accumulate(self, rows: Rows, shares: Array) -> Statistics:
        """The statistics for given memberships, which are already multiplied by the weights."""
        sums = [
            rows.features(i).sums(shares)
            if self.is_linear[i]
            else emission.moments(rows.parts[i], shares, self.parameters[i])
            for i, emission in enumerate(self.model.emissions)
        ]
        return Statistics(shares.sum(axis=-1), sums, np.zeros(len(shares)))

    @cached_property
    def _joined(self) -> tuple[Array, list[slice]]:
        linear = [c for c in self.coefficients if c is not None]
        joined, spans, end = np.concatenate(linear, axis=-1), [], 0
        joined[..., :1] += self.log_weights
        for coefficients in linear:
            spans.append(slice(end, end := end + coefficients.shape[-1]))
        return joined, spans

    def expect(self, rows: Rows) -> Statistics:
        """The E-step."""
        if all(self.is_linear) and rows.joined is not None:
            coefficients, spans = self._joined
            sums, objective = rows.joined.expect(coefficients, rows.w)
            return Statistics(sums[..., 0], [sums[..., span] for span in spans], objective)
        first, *rest = map(self._expect_apart, rows.pieces(self.log_weights.size))
        return sum(rest, first)

    def _expect_apart(self, rows: Rows) -> Statistics:
        with np.errstate(all="ignore"):
            shares = self.scores(rows)
            objective = share_out(shares, rows.w) @ rows.w
            statistics = self.accumulate(rows, shares)
        return Statistics(statistics.mass, statistics.sums, objective)

    def maximize(self, statistics: Statistics) -> Array:
        """The M-step. A parameter that no data bear on keeps its value."""
        pairs = enumerate(zip(self.model.emissions, statistics.sums, strict=True))
        with np.errstate(all="ignore"):
            updated = [
                e.update(s, self.parameters[i], not self.is_linear[i]) for i, (e, s) in pairs
            ]
            theta = self.model.pack(statistics.mass, updated)
            return self.model.constrain(np.where(np.isfinite(theta), theta, self.theta))


class Sweep:
    """The EM map of a model on a source. Log-likelihoods are per unit of weight."""

    def __init__(self, model: Model, source: Source) -> None:
        self.model = model.for_sweeps()
        self.source = source.then(partial(Rows, self.model), cells_per_row(model))
        self._totals: list[Array] | None = None  # The weight and each part's, from the first pass.

    @classmethod
    def of(cls, model: Model, block: Block, n_scores: int, n_jobs: int | None) -> Sweep:
        """On rows in memory, split so that each part is worth a thread for ``n_scores`` a row."""
        least = max(emission.block_rows for emission in model.emissions)
        n_rows = max(least, int(3e5 / (n_scores * row_cost(model))))
        return cls(model, Source.of(block, n_rows, n_jobs))

    @np.errstate(all="ignore")
    def __call__(self, theta: Array, error: float = 0.0) -> tuple[Array, Array]:
        """The log-likelihood of each start, which may be off by ``error``, and its next iterate."""
        # A component's rounding errors count by its weight.
        limit = 1e15 * error / (theta[..., 0] + 1e-3) + FITTING_LIMIT if error else FITTING_LIMIT
        plan = Plan(self.model, theta, limit)
        if plan.cancels is not None and not plan.cancels.all():
            # One start on the direct route must not slow the others.
            log_likelihood, image = np.empty(len(theta)), np.empty_like(theta)
            for group in plan.cancels, ~plan.cancels:
                log_likelihood[group], image[group] = self(theta[group], error)
            return log_likelihood, image
        statistics, weight = self.expect(plan)
        return statistics.objective / weight, plan.maximize(statistics)

    def expect(self, plan: Plan) -> tuple[Statistics, Array]:
        """The statistics of all rows, with the whole log-likelihood, and the rows' weight."""
        if self._totals is None:
            each = (partial(_totals, i) for i in range(len(self.model.parts)))
            found, *self._totals = self.source.totals(plan.expect, _weight, *each)
        else:
            found = self.source.total(plan.expect)
        (weight, *totals), sums, objective = self._totals, list(found.sums), found.objective
        for i, emission in compress(enumerate(self.model.emissions), plan.is_linear):
            sums[i], rest = emission.complete(sums[i], totals[i], plan.parameters[i])
            objective = objective + rest
        return Statistics(found.mass, sums, objective), weight


def row_cost(model: Model) -> float:
    """Roughly, the nanoseconds that one row costs for one component."""
    cost = 2.0
    for emission in model.for_sweeps().emissions:
        cost += emission.row_size * emission.survey.density / 12 + (0 if emission.is_linear else 8)
    return cost


def cells_per_row(model: Model) -> float:
    n_means = sum(map(len, model.mean_places))
    return 1 + 3 * len(model.parts[:2]) * n_means * model.survey.density


def _weight(rows: Rows) -> Array:
    return rows.w.sum()


def _totals(part: int, rows: Rows) -> Array:
    emission = rows.model.emissions[part]
    return emission.totals(rows.parts[part]) if emission.is_linear else np.zeros(())
