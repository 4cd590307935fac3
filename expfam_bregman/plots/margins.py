"""A fitted mixture seen through one or two of its columns. Nothing here draws."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block, Distant, Source
from expfam_bregman.engine.columns import Columns
from expfam_bregman.engine.survey import Survey
from expfam_bregman.engine.tally import tally
from expfam_bregman.families.base import Family
from expfam_bregman.families.binomial import Binomial
from expfam_bregman.families.emission import Emission, Parameters
from expfam_bregman.families.multinomial import Multinomial
from expfam_bregman.mixture.estimator import Mixture
from expfam_bregman.mixture.model import inspect

_STRATA = 96  # An exposure or a number of trials is represented by this many values.


def checked_rows(model: Mixture, X: Any, sample_weight: Any, extras: Mapping[str, Any]) -> Source:
    if not isinstance(model, Mixture):
        raise TypeError(f"This plot needs a fitted Mixture, got a {type(model).__name__}.")
    source = model.read(X, sample_weight=sample_weight, **extras)
    source.total(partial(inspect, model.family_, model.columns_))
    return source


def find(columns: Columns, wanted: Any) -> list[int]:
    """The indices of modelled columns, given by name or by their place in the fitted table."""
    found = []
    for name in [wanted] if np.ndim(wanted) == 0 else wanted:
        among = columns.names if name in columns.names else columns.positions
        if name not in among:
            raise ValueError(f"The model has no column {name!r}. It has {columns.names[:20]}.")
        found.append(among.index(name))
    if not found or len(set(found)) < len(found):
        raise ValueError(f"Expected one or more different columns, got {wanted!r}.")
    return found


def contrasts(model: Mixture) -> Array:
    """For each entry of ``means_``, its variance between components over that within them."""
    bound, w, means = model.model_, model.weights_, model.means_
    within = np.empty(means.shape[1])
    for places, units in zip(bound.mean_places, bound.each("units", model.theta_), strict=True):
        within[places] = w @ units["means"] ** 2
    return w @ (means - w @ means) ** 2 / within


def ranked(model: Mixture) -> list[int]:
    """The columns, led by those that best tell the components apart."""
    lengths = np.array([len(levels or [None]) for levels in model.columns_.levels])
    totals = np.add.reduceat(contrasts(model), np.cumsum(lengths) - lengths)
    return np.argsort(-totals, kind="stable").tolist()


def quantiles(x: Array, w: Array, levels: Any) -> Array:
    step = 1 + len(x) // 100_000 if w.min() == w.max() else 1
    return np.quantile(x[::step], levels, weights=w[::step], method="inverted_cdf")


@dataclass(frozen=True)
class Margin:
    """The components' distributions on some columns of one part of the family.

    ``counted`` lists the columns of a multinomial, each of which is binomial given the row's total.
    """

    family: Family
    indices: list[int]
    columns: Columns
    survey: Survey
    parameters: Parameters
    counted: tuple[int, ...] = ()

    @classmethod
    def of(cls, model: Mixture, indices: list[int]) -> Margin:
        bound = model.model_
        part, reported = next(
            pair
            for pair in zip(bound.parts, bound.each("report", model.theta_), strict=True)
            if indices[0] in pair[0].indices
        )
        at = tuple(map(part.indices.index, indices))
        ends = np.cumsum([0, *(len(levels or [None]) for levels in part.columns.levels)])
        own = np.concatenate([np.arange(ends[j], ends[j + 1]) for j in at])
        parameters = {
            name: (a[:, own] if a.ndim == 2 else a[:, own[:, None], own])[None]
            for name, a in reported.items()
        }
        narrowed = indices, part.columns.subset(at), part.emission.survey.columns(at), parameters
        if isinstance(part.family, Multinomial) and not part.columns.coded:
            return cls(Binomial(), *narrowed, part.indices)
        return cls(part.family, *narrowed)

    @property
    def means(self) -> Array:
        return self.parameters["means"][0]

    def read(self, block: Block) -> Block:
        """These columns, with the extras that their family understands."""
        extras = {name: x for name, x in block.extras.items() if name in self.family.extras}
        own = block.columns(self.indices).dense
        if self.counted:
            totals = block.columns(self.counted).X.sum(axis=1)
            own, extras = np.where(np.isnan(totals)[:, None], np.nan, own), {"trials": totals}
        return Block(own, block.weights, extras)

    def observed(self, source: Source) -> Block:
        """The rows that count and have no gap here."""

        def seen(block: Block) -> Block:
            block = self.read(block.counted())
            gaps = np.isnan(block.X).any(axis=1)
            return block[~gaps] if gaps.any() else block

        if isinstance(source, Distant):  # A sample has the same weight, and fits in memory.
            size = max(4096, (1 << 23) // max(8, len(self.columns.labels)))
            source = Source.of(source.sample(size, np.random.default_rng(0)), size)
        rows = Block.join(list(source.map(seen)))
        if not len(rows):
            raise ValueError(f"Column {self.columns.names[0]!r} has no observed value to plot.")
        return rows

    def _bound(self, extras: Mapping[str, float]) -> tuple[Emission, Parameters]:
        survey = replace(self.survey, missing=0 * self.survey.missing, extras=extras)
        emission = self.family.emission(replace(survey, is_sparse=False), self.columns)
        return emission, emission.accept(self.parameters)

    def multiplier(self, extras: Mapping[str, Any]) -> Any:
        """What turns a mean into the expected value of a row with these extras."""
        if "trials" in extras and isinstance(self.family, Binomial):
            return extras["trials"] / self.family.unit
        return extras.get("exposure", 1.0)

    def log_density(self, points: Array, extras: Mapping[str, float]) -> Array:
        """(components, points), for points (n, columns) that all have the same extras."""
        emission, parameters = self._bound(extras)
        block = Block(points, None, {name: np.full(len(points), x) for name, x in extras.items()})
        with np.errstate(all="ignore"):
            out = emission.log_density(block, emission.ready(parameters))[0]
        possible = self.family.support.contains(points) & (points <= extras.get("trials", np.inf))
        return np.where(possible.all(axis=1) & ~np.isnan(out), out, -np.inf)

    def windows(self, extras: Mapping[str, float], reach: float) -> Array:
        """(components, columns, 2): each mean, less and plus ``reach`` standard deviations."""
        emission, parameters = self._bound(extras)
        spread = emission.units(parameters)["means"][0, ..., None]
        ends = self.multiplier(extras) * (self.means[..., None] + spread * [-reach, reach])
        support = self.family.support
        return np.clip(ends, support.low, min(support.high, extras.get("trials", np.inf)))

    def refined(self, grid: Array, extras: Mapping[str, float]) -> Array:
        """A grid for one column, with more points in each component so that none is missed."""
        low, high = self.windows(extras, 6)[:, 0].T
        local = np.linspace(low, high, 121)
        points = np.clip(np.r_[grid, local.ravel()], grid[0], grid[-1])
        return np.unique(np.rint(points) if self.family.discrete else points)

    def masses(self, edges: Array, rows: Block) -> Array:
        """(components, bins): the chance of each bin of counts, averaged over the rows' extras."""
        grid, total = np.linspace(edges[0] + 0.5, edges[-1] - 0.5, 400), np.zeros(1)
        for extras, share in _strata(rows):
            x = self.refined(grid, extras)
            p = np.exp(self.log_density(x[:, None], extras))
            # The trapezoid rule for a sum, which is exact where no whole number is skipped.
            between = np.diff(x) * (p[:, 1:] + p[:, :-1]) / 2 + np.diff(p) / 2
            sums = np.cumsum(np.c_[0 * p[:, 0], p[:, 0], between], axis=1)
            at = np.r_[edges[0], x + 0.5]
            total = total + share * np.diff([np.interp(edges, at, own) for own in sums])
        return np.maximum(total, 0.0)


def _strata(rows: Block) -> list[tuple[dict[str, float], float]]:
    """Values that stand for the rows' exposures or trials, each with its share of the weight."""
    if not rows.extras:
        return [({}, 1.0)]
    ((name, x),) = rows.extras.items()
    table = tally(Block(np.ascontiguousarray(x[:, None]), rows.weights))
    values, w = table.X[:, 0], table.w / table.w.sum()
    if len(values) > _STRATA:
        values = quantiles(x, rows.w, (np.arange(_STRATA) + 0.5) / _STRATA)
        w = np.full(_STRATA, 1 / _STRATA)
    return [({name: float(value)}, share) for value, share in zip(values, w, strict=True)]
