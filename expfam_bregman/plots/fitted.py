"""Data beside the distribution that a mixture fitted to them."""

from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block, Source
from expfam_bregman.mixture.estimator import Mixture
from expfam_bregman.plots import canvas, plane
from expfam_bregman.plots.margins import Margin, checked_rows, find, quantiles, ranked

_PANELS, _MOST_PANELS = 9, 48
_BINS, _LEVELS = 60, 20


def mixture(
    model: Mixture,
    X: Any,
    ax: Axes | None = None,
    *,
    columns: Any = None,
    sample_weight: Any = None,
    **extras: Any,
) -> Axes | Figure:
    """The data X (n, d) with the fitted components, in a view that suits the columns.

    One column gives a histogram, or Kaplan-Meier's curve if it is censored. Two continuous ones
    give a scatter plot with the regions that hold 50% and 90% of each component. Anything else
    gives a Figure with a panel for each of ``columns``, by default the nine that best separate the
    components. Given ``ax``, it shows the best one or two. Weights and extras are those of ``fit``.

    >>> import expfam_bregman as eb
    >>> X = [[0], [1], [1], [2], [8], [9], [11]]
    >>> mixture(eb.Mixture(2, "poisson", random_state=0).fit(X), X).get_ylabel()
    'share of rows'
    """
    source = checked_rows(model, X, sample_weight, extras)
    chosen = ranked(model)[:_PANELS] if columns is None else find(model.columns_, columns)
    if len(chosen) > _MOST_PANELS:
        raise ValueError(f"A figure holds at most {_MOST_PANELS} columns, got {len(chosen)}.")
    margins = [Margin.of(model, [j]) for j in chosen]
    is_pair = len(chosen) > 1 and all(
        margin.family.normalized and not margin.family.discrete for margin in margins[:2]
    )
    if ax is not None and columns is not None and len(chosen) > 1 + is_pair:
        raise ValueError("One Axes holds one column, or two continuous ones. Leave out ax.")
    if is_pair and (len(chosen) == 2 or ax is not None):
        pair = sorted(chosen[:2]) if columns is None else chosen
        return plane.contours(model, source, pair, canvas.axes(ax, (5.5, 4.5)))
    key: list[Any] = [Patch(color=canvas.DATA, label="data")]
    key += [Line2D([], [], color=canvas.INK, label="mixture")] * model.family_.normalized
    if len(chosen) == 1 or ax is not None:
        _panel(ax := canvas.axes(ax), margins[0], model.weights_, source)
        canvas.legend(ax, model.weights_, key)
        return ax
    across = 2 if len(chosen) in (2, 4) else 3
    down = -(-len(chosen) // across)
    figure = pyplot.figure(figsize=(3.3 * across, 2.4 * down + 0.5), layout="constrained")
    margins = sorted(margins, key=lambda margin: margin.indices) if columns is None else margins
    for place, margin in enumerate(margins, 1):
        _panel(canvas.axes(figure.add_subplot(down, across, place)), margin, model.weights_, source)
    if columns is None and len(chosen) < len(model.columns_):
        title = f"The {len(chosen)} of {len(model.columns_):,} columns that differ most"
        figure.suptitle(title, fontsize="medium")
    canvas.legend(figure, model.weights_, key)
    return figure


def rootogram(
    model: Mixture,
    X: Any,
    ax: Axes | None = None,
    *,
    column: Any = None,
    sample_weight: Any = None,
    **extras: Any,
) -> Axes:
    """A hanging rootogram of one ``column`` of counts, by default the first.

    Bars of length √observed hang from the curve of √expected. One that passes below zero marks a
    count that the model expects too seldom. The band, ±1, is about two standard errors.

    >>> import expfam_bregman as eb
    >>> X = [[0], [1], [1], [2], [4]]
    >>> len(rootogram(eb.Mixture(1, "poisson").fit(X), X).containers[0])
    5
    """
    source = checked_rows(model, X, sample_weight, extras)
    chosen = range(len(model.columns_)) if column is None else find(model.columns_, [column])
    margins = (Margin.of(model, [j]) for j in chosen)
    margin = next((m for m in margins if m.family.discrete and not m.columns.coded), None)
    if margin is None:
        raise ValueError("A rootogram needs a column of counts. For others, use plots.mixture.")
    margin.family.require_normalized("A rootogram")
    rows = margin.observed(source)
    edges = _edges(margin, rows)
    observed = np.sqrt(_histogram(rows, edges))
    expected = np.sqrt(rows.w.sum() * model.weights_ @ margin.masses(edges, rows))
    ax, x, blue = canvas.axes(ax), (edges[1:] + edges[:-1]) / 2, canvas.colours(1)[0]
    ax.axhspan(-1, 1, color=blue, alpha=0.1, linewidth=0)
    style: dict[str, Any] = {"color": canvas.DATA, "edgecolor": "0.5", "linewidth": 0.5}
    ax.bar(x, observed, 0.85 * np.diff(edges), expected - observed, label="observed", **style)
    ax.plot(x, expected, "o-", color=blue, markersize=3.5, label="expected")
    ax.axhline(0, color=canvas.INK, linewidth=0.8)
    ax.use_sticky_edges = False
    ax.set_ylabel("√frequency")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    _name_axis(ax, margin, rows, edges)
    ax.legend(frameon=False, fontsize="small")
    return ax


def _panel(ax: Axes, margin: Margin, weights: Array, source: Source) -> None:
    rows = margin.observed(source)
    if margin.columns.coded:
        _levels(ax, margin, weights, rows)
        return
    edges = _edges(margin, rows)
    if np.any(rows.extras.get("censored", False)) and margin.family.normalized:
        _survival(ax, margin, weights, rows, edges[-1])
        return
    shares = _histogram(rows, edges) / rows.w.sum()
    if margin.family.discrete:
        x = (edges[1:] + edges[:-1]) / 2
        ax.bar(x, shares, 0.9 * np.diff(edges), color=canvas.DATA)
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        ax.set_ylabel("share of rows")
        if margin.family.normalized:
            _masses(ax, x, weights[:, None] * margin.masses(edges, rows))
    else:
        _density(ax, margin, weights, shares, edges)
    if not margin.family.normalized:
        for mean, colour in zip(margin.means[:, 0], canvas.colours(len(weights)), strict=True):
            ax.axvline(mean, color=colour)
    _name_axis(ax, margin, rows, edges)


def _edges(margin: Margin, rows: Block) -> Array:
    """Bins for nearly all rows and every component's mean. A stray row does not set the scale."""
    x, n = rows.X[:, 0], max(len(rows), min(rows.w.sum(), 1e9))
    low, median, high = quantiles(x, rows.w, [0.002, 0.5, 0.998])
    if not rows.extras:
        low, high = min(low, margin.means.min()), max(high, margin.means.max())
    is_skewed = median - low < 0.04 * (high - low)
    low, high = max(x.min(), low - (high - low) / 4), min(x.max(), high + (high - low) / 4)
    count = int(np.clip(3 * n ** (1 / 3), 10, _BINS))
    if margin.family.discrete:
        low = 0.0 if 0 < low < high / 4 else low  # Zeros that are expected but absent must show.
        width = 1.0 if high - low < _BINS else np.ceil((high - low + 1) / max(count, _BINS // 2))
        return np.floor(low) - 0.5 + width * np.arange((high - np.floor(low)) // width + 2)
    if low == high:
        return low + (abs(low) or 1.0) * np.linspace(-0.5, 0.5, 12)
    if is_skewed and margin.family.support.low == 0 and (x > 0).any():
        positive = x > 0
        least = quantiles(x[positive], rows.w[positive], 0.002)
        return np.geomspace(min(least, high / 100), high, count + 1)
    step = margin.survey.resolution[0]
    if step * 1000 > high - low > step * 4:
        # Rounded measurements would fill bins of any other width unevenly.
        width = step * np.ceil((high - low) / count / step)
        first = x.min() + step * (np.floor((low - x.min()) / step) - 0.5)
        return first + width * np.arange((high - first) // width + 2)
    return np.linspace(low, high, count + 1)


def _histogram(rows: Block, edges: Array) -> Array:
    return np.histogram(rows.X[:, 0], edges, weights=rows.weights)[0]


def _name_axis(ax: Axes, margin: Margin, rows: Block, edges: Array) -> None:
    outside = rows.w @ ((rows.X[:, 0] < edges[0]) | (rows.X[:, 0] > edges[-1])) / rows.w.sum()
    remark = f" ({100 * outside:.2g}% off the scale)" if outside else ""
    ax.set_xlabel(canvas.column_label(margin.columns.names[0]) + remark)


def _curves(ax: Axes, x: Array, parts: Array, **style: Any) -> None:
    for own, colour in zip(parts, canvas.colours(len(parts)), strict=True):
        ax.fill_between(x, own, color=colour, alpha=0.15, linewidth=0, zorder=2)
        ax.plot(x, own, color=colour, linewidth=1.3, **style)
    ax.plot(x, parts.sum(axis=0), color=canvas.INK, linewidth=1.3, **style)
    ax.set_ylim(bottom=0)


def _masses(ax: Axes, x: Array, parts: Array) -> None:
    """Curves through the counts, or stacked bars where there are too few counts for a curve."""
    if len(x) > 3:
        _curves(ax, x, parts, marker="o", markersize=3 if len(x) < 30 else 0)
    else:
        _stack(ax, x, parts)
        ax.set_xticks(x)


def _stack(ax: Axes, x: Array, parts: Array) -> None:
    tops = np.cumsum(parts, axis=0)
    for own, top, colour in zip(parts, tops, canvas.colours(len(parts)), strict=True):
        ax.bar(x, own, 0.45, top - own, color=colour)
    ax.hlines(tops[-1], x - 0.3, x + 0.3, color=canvas.INK, linewidth=1.3)
    ax.set_ylim(0, 1.05 * ax.dataLim.y1)


def _density(ax: Axes, margin: Margin, weights: Array, shares: Array, edges: Array) -> None:
    is_log = edges[-1] - edges[-2] > 2 * (edges[1] - edges[0])
    heights = shares / np.diff(np.log10(edges) if is_log else edges)
    ax.stairs(heights, edges, fill=True, color=canvas.DATA)
    ax.set(xscale="log" if is_log else "linear", ylabel="density" + " per decade" * bool(is_log))
    if margin.family.normalized:
        x = margin.refined((np.geomspace if is_log else np.linspace)(edges[0], edges[-1], 400), {})
        parts = weights[:, None] * np.exp(margin.log_density(x[:, None], {}))
        _curves(ax, x, parts * (x * np.log(10) if is_log else 1.0))
        # A spike or a pole must not flatten everything else.
        ax.set_ylim(0, min(ax.get_ylim()[1], 2 * heights.max()))


def _levels(ax: Axes, margin: Margin, weights: Array, rows: Block) -> None:
    levels, codes = margin.columns.levels[0] or (), rows.X[:, 0].astype(np.intp)
    shares = np.bincount(codes[codes >= 0], rows.w[codes >= 0], len(levels)) / rows.w.sum()
    shown = np.sort(np.argsort(-shares, kind="stable")[:_LEVELS])
    x, names = np.arange(len(shown)), [canvas.text(levels[i]) for i in shown]
    ax.bar(x, shares[shown], 0.9, color=canvas.DATA)
    _stack(ax, x, weights[:, None] * margin.means[:, shown])
    slanted: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(x, names, **(slanted if len(x) * max(map(len, names)) > 28 else {}))
    remark = f" (commonest {len(x)} of {len(levels):,})" * (len(x) < len(levels))
    ax.set(xlabel=canvas.column_label(margin.columns.names[0]) + remark, ylabel="share of rows")


def _survival(ax: Axes, margin: Margin, weights: Array, rows: Block, end: float) -> None:
    """A histogram of censored times is biased, so the data appear as Kaplan-Meier's curve."""
    times, which = np.unique(rows.X[:, 0], return_inverse=True)
    at_risk = np.cumsum(np.bincount(which, rows.w)[::-1])[::-1]
    events = np.bincount(which, rows.w * (1 - rows.extras["censored"]))
    left = np.r_[1.0, np.cumprod(1 - events / at_risk)]
    x = np.linspace(0, end, 1000)
    observed = left[np.searchsorted(times, x, side="right")]
    ax.fill_between(x, observed, step="post", color=canvas.DATA, linewidth=0)
    _curves(ax, x, weights[:, None] * np.exp(margin.log_density(x[:, None], {"censored": 1.0})))
    name = canvas.column_label(margin.columns.names[0])
    ax.set(xlabel=name, ylabel="share surviving", xlim=(0, end))
