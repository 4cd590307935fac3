"""Could the model have produced the data? Tables simulated from the posterior say."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from expfam_bregman._types import Array, Seed
from expfam_bregman.bayes.observations import Observations, observe
from expfam_bregman.bayes.posterior import draws_of
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.checks import as_generator, check_count
from expfam_bregman.mixture.estimator import Mixture
from expfam_bregman.mixture.fitted import PerRow
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.replicates import Replicator
from expfam_bregman.threads import ordered_map, serial_blas

_CELLS = 200_000  # In one simulated table.
_BINS = 30

# Of one column: the weight in each bin, and the statistics by name.
_Measures = tuple[Array, dict[str, float]]


@dataclass(frozen=True)
class Histogram:
    """The weight in each bin, observed (bins,) and simulated (replicates, bins).

    The outer bins also hold whatever lies beyond them. ``levels`` names a categorical's bins.
    """

    edges: Array
    observed: Array
    replicated: Array
    levels: tuple[Any, ...] | None


@dataclass(frozen=True)
class PredictiveCheck:
    """``table`` has a row for each column and statistic; ``histograms`` are by column."""

    table: pd.DataFrame
    histograms: dict[Any, Histogram]

    def __repr__(self) -> str:
        return repr(self.table)


def predictive_check(
    mixture: Mixture,
    X: Any,
    posterior: xr.DataTree,
    replicates: int = 400,
    random_state: Seed = None,
    *,
    statistics: Mapping[str, Callable[[Array], float]] | None = None,
    n_jobs: int | None = None,
    **per_row: PerRow,
) -> PredictiveCheck:
    """Compare each column of ``X`` with tables simulated from a result of ``sample``.

    The table gives each statistic as ``observed``, its median and 95% range over the replicates,
    and ``p_value``, the share of replicates above the observed value, with ties counting half. One
    near 0 or 1 shows misfit. ``statistics`` adds functions of a numeric column's observed cells.
    Replicates keep the gaps, exposures, trials and pattern of censoring of ``X``. Beyond 200,000
    cells, a random sample of the observations is checked.

    >>> import expfam_bregman as eb
    >>> counts = [[0]] * 20 + [[9]] * 20
    >>> m = eb.Mixture(1, "poisson").fit(counts)
    >>> tree = eb.bayes.sample(m, counts, random_state=0, verbose=False)
    >>> float(predictive_check(m, counts, tree, random_state=0).table.loc[(0, "sd"), "p_value"])
    0.0
    """
    observed, rng = observe(mixture, X, per_row), as_generator(random_state)
    model, theta = observed.model, draws_of(observed.model, observed.fit, posterior)
    theta = theta.reshape(-1, *theta.shape[2:])
    chosen = np.linspace(0, len(theta) - 1, check_count(replicates, "replicates", 2)).astype(int)
    rows = _singly(observed, rng)
    cells, replicator = _comparable(model, rows), Replicator(model, rows)
    discrete = {j: part.family.discrete for part in model.parts for j in part.indices}
    columns = [
        _Column(j, cells[:, j], rows.w, discrete[j], levels, statistics or {})
        for j, levels in enumerate(model.columns.levels)
        if not np.isnan(cells[:, j]).all()
    ]

    def replicate(job: tuple[Array, np.random.Generator]) -> list[_Measures]:
        simulated = replicator.observed(*job).X
        return [column.measure(simulated[:, column.index]) for column in columns]

    jobs = zip(theta[chosen], rng.spawn(len(chosen)), strict=True)
    with serial_blas():
        # The user's own statistics may not be safe on threads.
        for measures in ordered_map(replicate, jobs, 1 if statistics else n_jobs):
            for column, measured in zip(columns, measures, strict=True):
                column.measures.append(measured)
    names = [model.columns.names[column.index] for column in columns]
    table = pd.concat([c.table() for c in columns], keys=names, names=["column", "statistic"])
    return PredictiveCheck(table, dict(zip(names, map(_Column.histogram, columns), strict=True)))


def _singly(observed: Observations, rng: np.random.Generator) -> Block:
    """One row for each observation, or for a random sample of them."""
    table, most = observed.table, max(200, _CELLS // len(observed.model.columns))
    ends = np.cumsum(table.w if observed.whole_weights else np.ones(len(table)))
    n = int(ends[-1])
    chosen = np.arange(n) if n <= most else rng.choice(n, most, replace=False)
    rows = table[np.searchsorted(ends, chosen, side="right")]
    return replace(rows, X=rows.dense, weights=None if observed.whole_weights else rows.weights)


def _comparable(model: Model, rows: Block) -> Array:
    """The cells, less the multinomial rows with gaps, whose totals are unknown."""
    cells = rows.X.copy()
    for part in model.parts:
        if part.family.given_total:
            cells[np.ix_(np.isnan(cells[:, part.indices]).any(axis=1), part.indices)] = np.nan
    return cells


class _Column:
    """The statistics and the histogram of one column: first as observed, then as simulated."""

    def __init__(
        self,
        index: int,
        cells: Array,
        weights: Array,
        discrete: bool,
        levels: tuple[Any, ...] | None,
        custom: Mapping[str, Callable[[Array], float]],
    ) -> None:
        self.index, self.seen, self.levels, self.custom = index, ~np.isnan(cells), levels, custom
        self.discrete, self.weights = discrete, weights[self.seen]
        low, high = (0, len(levels) - 1) if levels else (np.nanmin(cells), np.nanmax(cells))
        if discrete:
            width = 1 if levels else np.ceil((high - low + 1) / _BINS)
            self.edges = np.arange(low - 0.5, high + width, width)
        else:
            self.edges = np.histogram_bin_edges(cells[self.seen], _BINS)
        self.measures = [self.measure(cells)]

    def measure(self, cells: Array) -> _Measures:
        cells = cells if len(cells) == len(self.weights) else cells[self.seen]
        x, weights = cells, self.weights
        if self.discrete and (span := x.max() - (low := x.min())) < len(x):
            # Counts repeat, so everything below costs less on their frequency table.
            x, weights = low + np.arange(span + 1), np.bincount((x - low).astype(int), weights)
        counts = np.bincount(np.searchsorted(self.edges[1:-1], x), weights, len(self.edges) - 1)
        if self.levels:
            pairs = zip(self.levels, counts / counts.sum(), strict=True)
            return counts, {f"share of {level}": share for level, share in pairs}
        shares = weights / weights.sum()
        mean = shares @ x
        sd = np.sqrt(shares @ np.square(x - mean))
        z = (x - mean) / (sd or 1.0)
        values = {"mean": mean, "sd": sd, "skewness": shares @ (z * z * z), "max": x.max()}
        values |= {"share of 0": shares @ (x == 0)} if self.discrete else {"min": x.min()}
        return counts, values | {name: function(cells) for name, function in self.custom.items()}

    def table(self) -> pd.DataFrame:
        values = pd.DataFrame([values for _, values in self.measures])
        observed, replicated = values.iloc[0], values.iloc[1:]
        table = replicated.quantile([0.5, 0.025, 0.975]).T
        table.columns = ["replicated", "low", "high"]
        table.insert(0, "observed", observed)
        ties = np.isclose(replicated, observed, rtol=1e-12, atol=0)
        return table.assign(p_value=np.where(ties, 0.5, replicated > observed).mean(axis=0))

    def histogram(self) -> Histogram:
        observed, *replicated = (counts for counts, _ in self.measures)
        return Histogram(self.edges, observed, np.array(replicated), self.levels)
