"""Figures of what ``bayes.side_by_side`` and ``bayes.predictive_check`` return."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_MOST_PANELS = 12
_SIDES = {
    "EM": (["em", "em_lower", "em_upper"], "tab:orange", -0.14),
    "posterior": (["median", "lower", "upper"], "tab:blue", 0.14),
}


def posterior_intervals(table: pd.DataFrame, ax: Axes | Sequence[Axes] | None = None) -> Figure:
    """EM's estimates and intervals beside the posterior's, from rows of ``bayes.side_by_side``.

    Each parameter has a panel, for which ``ax`` may give the Axes. The first twelve are drawn.

    >>> import expfam_bregman as eb
    >>> counts = [[0], [1], [2], [20], [24]] * 8
    >>> m = eb.Mixture(2, "poisson", random_state=0).fit(counts)
    >>> tree = eb.bayes.sample(m, counts, random_state=0, verbose=False)
    >>> len(posterior_intervals(eb.bayes.side_by_side(m, tree)).axes)
    2
    """
    groups = list(table.groupby(["parameter", "column"], sort=False))
    axes = _panels(len(groups), ax, 1.3 + 0.35 * table["component"].nunique())
    for panel, ((parameter, column), rows) in zip(axes, groups, strict=False):
        places = np.arange(len(rows))
        for label, (names, color, shift) in _SIDES.items():
            center, lower, upper = rows[names].to_numpy(float).T
            panel.hlines(places + shift, lower, upper, color)
            panel.plot(center, places + shift, "o", color=color, label=label)
        panel.set_yticks(places, list(map(str, rows["component"])))
        panel.set(ylim=(len(rows) - 0.5, -0.5), ylabel="component")
        panel.set_xlabel(f"{parameter} {column}".strip(), parse_math=False)
    failed = table["note"].str.contains("chains failed").any()
    title = "The chains failed" if failed else None
    axes[0].legend(ncols=2, loc="lower left", bbox_to_anchor=(0, 1), frameon=False, title=title)
    return _figure(axes[0])


def posterior_predictive(
    check: Any, columns: Sequence[Any] | None = None, ax: Axes | Sequence[Axes] | None = None
) -> Figure:
    """Each column's histogram against the median and 95% band of ``bayes.predictive_check``.

    Each of ``columns``, by default the first twelve, has a panel, for which ``ax`` may give the
    Axes. The outer bins include whatever was simulated beyond them.
    """
    columns = list(check.histograms if columns is None else columns)
    if absent := [name for name in columns if name not in check.histograms]:
        raise ValueError(f"The check has no column {absent[0]!r}.")
    axes = _panels(len(columns), ax, 3.0)
    for panel, name in zip(axes, columns, strict=False):
        histogram = check.histograms[name]
        edges, centers = histogram.edges, (histogram.edges[1:] + histogram.edges[:-1]) / 2
        low, median, high = np.quantile(histogram.replicated, [0.025, 0.5, 0.975], axis=0)
        panel.stairs(high, edges, baseline=low, fill=True, alpha=0.3, label="simulated, 95%")
        panel.stairs(median, edges, baseline=None, color="tab:blue")
        panel.plot(centers, histogram.observed, "o", color="black", markersize=4, label="observed")
        if histogram.levels and len(centers) <= 30:
            turn = 0 if sum(len(str(level)) for level in histogram.levels) < 30 else 90
            panel.set_xticks(
                centers, [*map(str, histogram.levels)], parse_math=False, rotation=turn
            )
        panel.set_xlabel(str(name), parse_math=False)
        panel.set(ylabel="observations", ylim=(0, None))
    axes[0].legend(fontsize="small")
    return _figure(axes[0])


def _panels(count: int, given: Axes | Sequence[Axes] | None, height: float) -> list[Axes]:
    if not count:
        raise ValueError("There is nothing to draw.")
    if given is not None:
        return [given] if isinstance(given, Axes) else [*np.ravel(np.array(given, dtype=object))]
    count = min(count, _MOST_PANELS)
    n_columns = min(count, 3)
    n_rows = -(-count // n_columns)
    figure = pyplot.figure(figsize=(3.8 * n_columns, height * n_rows), layout="constrained")
    return [figure.add_subplot(n_rows, n_columns, i + 1) for i in range(count)]


def _figure(ax: Axes) -> Figure:
    return ax.figure.figure
