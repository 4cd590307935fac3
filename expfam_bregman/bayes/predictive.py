"""Could the model have produced the data? Tables simulated from the posterior say."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from expfam_bregman._types import Array, Seed
from expfam_bregman.bayes.observations import Observations, given_total, observe
from expfam_bregman.bayes.posterior import draws_of
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.checks import as_generator, check_count
from expfam_bregman.mixture.estimator import Mixture
from expfam_bregman.mixture.fitted import PerRow
from expfam_bregman.mixture.model import Model

_CELLS = 200_000  # In one simulated table.
_BINS = 30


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
    cells, censor = _comparable(model, rows), _censoring(model, rows)
    discrete = {j: part.family.discrete for part in model.parts for j in part.indices}
    columns = [
        _Column(j, cells[:, j], rows.w, discrete[j], levels, statistics or {})
        for j, levels in enumerate(model.columns.levels)
        if not np.isnan(cells[:, j]).all()
    ]
    for draw in chosen:
        simulated = censor(simulate(model, theta[draw], rows, rng), rng)
        for column in columns:
            column.add(simulated[:, column.index])
    names = [model.columns.names[column.index] for column in columns]
    table = pd.concat([c.table() for c in columns], keys=names, names=["column", "statistic"])
    return PredictiveCheck(table, dict(zip(names, map(_Column.histogram, columns), strict=True)))


def simulate(model: Model, theta: Array, rows: Block, rng: np.random.Generator) -> Array:
    """A new observation for each row, with its exposure, trials or multinomial total."""
    labels = rng.choice(len(theta), len(rows), p=theta[:, 0] / theta[:, 0].sum())
    out = np.empty(rows.X.shape)
    for part, block, parameters in zip(
        model.parts, model.split(rows), model.unpack(theta), strict=True
    ):
        extras = {name: x for name, x in block.extras.items() if name != "censored"}
        if given_total(part.family):
            extras["trials"] = np.nansum(block.dense, axis=1)
        for component in range(len(theta)):
            at = np.flatnonzero(labels == component)
            own = {name: values[component] for name, values in parameters.items()}
            taken = {name: x[at] for name, x in extras.items()}
            out[at[:, None], part.indices] = part.emission.draw(own, len(at), taken, rng)
    return out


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
        if given_total(part.family):
            cells[np.ix_(np.isnan(cells[:, part.indices]).any(axis=1), part.indices)] = np.nan
    return cells


def _censoring(model: Model, rows: Block) -> Callable[[Array, np.random.Generator], Array]:
    """Cut simulated times short as the observed ones were.

    Where the event came first, its row's limit is unknown, and is drawn from the Kaplan-Meier
    estimate of the limits beyond that time.
    """
    flags = rows.extras.get("censored", np.zeros(len(rows))) > 0
    curves = {}
    for j in (j for part in model.parts if "censored" in part.family.extras for j in part.indices):
        x = rows.X[:, j]
        if (ended := flags & ~np.isnan(x)).any():
            curve = stats.ecdf(stats.CensoredData(x[ended], right=x[~flags & ~np.isnan(x)])).sf
            curves[j] = curve, curve.evaluate(np.nan_to_num(x))

    def censor(simulated: Array, rng: np.random.Generator) -> Array:
        for j, (curve, surviving) in curves.items():
            places = np.searchsorted(-curve.probabilities, -surviving * rng.random(len(rows)))
            limits = np.where(flags, rows.X[:, j], np.append(curve.quantiles, np.inf)[places])
            simulated[:, j] = np.minimum(simulated[:, j], limits)
        return simulated

    return censor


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
        self.discrete, self.shares = discrete, weights[self.seen] / weights[self.seen].sum()
        self.weights = weights[self.seen]
        low, high = (0, len(levels) - 1) if levels else (np.nanmin(cells), np.nanmax(cells))
        if discrete:
            width = 1 if levels else np.ceil((high - low + 1) / _BINS)
            self.edges = np.arange(low - 0.5, high + width, width)
        else:
            self.edges = np.histogram_bin_edges(cells[self.seen], _BINS)
        self.counts: list[Array] = []
        self.values: list[dict[str, float]] = []
        self.add(cells)

    def add(self, cells: Array) -> None:
        x, shares = cells[self.seen], self.shares
        counts = np.bincount(
            np.searchsorted(self.edges[1:-1], x), self.weights, len(self.edges) - 1
        )
        self.counts.append(counts)
        if self.levels:
            pairs = zip(self.levels, counts / counts.sum(), strict=True)
            self.values.append({f"share of {level}": share for level, share in pairs})
            return
        mean = shares @ x
        sd = np.sqrt(shares @ np.square(x - mean))
        z = (x - mean) / (sd or 1.0)
        values = {"mean": mean, "sd": sd, "skewness": shares @ (z * z * z), "max": x.max()}
        values |= {"share of 0": shares @ (x == 0)} if self.discrete else {"min": x.min()}
        self.values.append(values | {name: function(x) for name, function in self.custom.items()})

    def table(self) -> pd.DataFrame:
        values = pd.DataFrame(self.values)
        observed, replicated = values.iloc[0], values.iloc[1:]
        table = replicated.quantile([0.5, 0.025, 0.975]).T
        table.columns = ["replicated", "low", "high"]
        table.insert(0, "observed", observed)
        ties = np.isclose(replicated, observed, rtol=1e-12, atol=0)
        return table.assign(p_value=np.where(ties, 0.5, replicated > observed).mean(axis=0))

    def histogram(self) -> Histogram:
        return Histogram(self.edges, self.counts[0], np.array(self.counts[1:]), self.levels)
