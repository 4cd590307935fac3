"""Rows in the plane of two columns, with the cells or the contours of their clusters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import xlogy

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import Entropy
from expfam_bregman.convex.interval import UNIT, Interval
from expfam_bregman.convex.multivariate import SimplexEntropy
from expfam_bregman.engine.blocks import Block, Source
from expfam_bregman.mixture.estimator import Mixture
from expfam_bregman.mixture.kmeans import BregmanKMeans
from expfam_bregman.mixture.scoring import Scorer
from expfam_bregman.plots import canvas
from expfam_bregman.plots.margins import Margin, checked_rows, find, quantiles, ranked

_POINTS, _GRID = 4000, 240


@dataclass(frozen=True)
class _Scene:
    """Labelled points (n, 2), centres (k, 2), and each cluster's score (k, y, x) on a grid."""

    points: Array
    w: Array
    labels: Array
    centers: Array
    weights: Array
    names: list[str]
    domains: list[Interval]
    scores: Callable[[Array, Array], Array]


def cells(
    model: BregmanKMeans | Mixture,
    X: Any,
    ax: Axes | None = None,
    *,
    columns: Any = None,
    sample_weight: Any = None,
    **extras: Any,
) -> Axes:
    """The rows of X (n, d) in two numeric ``columns``, over the region that each cluster claims.

    Bregman cells have straight borders, which are not halfway between the centres; components with
    their own dispersions have curved ones. With more columns, the default is the two that best
    separate the clusters: the cells then use those two alone, and the rows' colours use all.
    Counts are scaled to the median exposure or trials. Large tables are sampled by weight.

    >>> import expfam_bregman as eb
    >>> X = [[1, 2], [2, 1], [9, 14], [12, 10]]
    >>> cells(eb.BregmanKMeans(2, "kl", random_state=0).fit(X), X).get_xlabel()
    'column 0'
    """
    if isinstance(model, BregmanKMeans):
        if extras:
            raise TypeError(f"BregmanKMeans takes no {next(iter(extras))}.")
        scene = _of_kmeans(model, X, columns, sample_weight)
    else:
        source = checked_rows(model, X, sample_weight, extras)
        scene = _of_mixture(model, source, _pair(model, columns, ranked(model)))
    ax = canvas.axes(ax, (5.5, 4.5))
    x, y = (np.linspace(low, high, _GRID) for low, high in _scatter(ax, scene))
    inner = [np.clip(v, *_inside(v, d)) for v, d in zip((x, y), scene.domains, strict=True)]
    scores = scene.scores(*inner)
    ordered = np.sort(np.r_[scores, scores.min(axis=0, keepdims=True) - 1], axis=0)
    for own, colour in zip(scores, canvas.colours(len(scores)), strict=True):
        # The lead over the best rival is zero on the border, which contouring finds between nodes.
        with np.errstate(invalid="ignore"):
            lead = np.ma.masked_invalid(own - np.where(own == ordered[-1], *ordered[-2:]))
        if (lead > 0).any():
            ax.contourf(x, y, lead, [0, np.inf], colors=[colour], alpha=0.13, zorder=0)
        if (lead > 0).any() and (lead < 0).any():
            ax.contour(inner[0], inner[1], lead, [0], colors="0.35", linewidths=0.7)
    return ax


def contours(model: Mixture, source: Source, pair: list[int], ax: Axes) -> Axes:
    """Two continuous columns, with the smallest regions that hold 50% and 90% of each component."""
    scene = _of_mixture(model, source, pair)
    _scatter(ax, scene)
    windows = np.stack([Margin.of(model, [j]).windows({}, 6)[:, 0] for j in pair], axis=1)
    for c, colour in enumerate(canvas.colours(len(windows))):
        x, y = (np.linspace(low, high, 161)[1:-1] for low, high in windows[c])
        own = scene.scores(x, y)[c]
        density = np.exp(own - own.max())
        heights = np.unique(quantiles(density.ravel(), density.ravel(), [0.1, 0.5]))
        ax.contour(x, y, density, heights, colors=[colour], linewidths=[1.0, 1.8], zorder=3)
    return ax


def _pair(model: Any, wanted: Any, order: list[int]) -> list[int]:
    columns = model.columns_
    numeric = [j for j in order if columns.levels[j] is None]
    pair = sorted(numeric[:2]) if wanted is None else find(columns, wanted)
    if len(pair) != 2 or not set(pair) <= set(numeric):
        raise ValueError("Cells are drawn in two numeric columns. For others, use plots.mixture.")
    return pair


def _sample(source: Source) -> Block:
    return source.sample(_POINTS, np.random.default_rng(0))


def _mesh(x: Array, y: Array) -> Array:
    return np.stack(np.meshgrid(x, y), axis=-1)


def _inside(grid: Array, domain: Interval) -> tuple[float, float]:
    inset = 1e-6 * np.ptp(grid)
    return domain.low + inset, domain.high - inset


def _on_simplex(x: Array, y: Array, centers: Array) -> Array:
    """Σ x·log μ over two proportions and the rest, or NaN where they add up to more than one."""
    points, centers = (
        np.concatenate([a, 1 - a.sum(axis=-1, keepdims=True)], axis=-1)
        for a in (_mesh(x, y), centers)
    )
    scores = xlogy(points, np.maximum(centers, 1e-300)[:, None, None]).sum(axis=-1)
    return np.where(points[..., 2] < 0, np.nan, scores)


def _of_kmeans(model: BregmanKMeans, X: Any, wanted: Any, sample_weight: Any) -> _Scene:
    source, nearest = model.read(X, sample_weight=sample_weight)
    rows = _sample(source)
    centers, generator = model.cluster_centers_, model.divergence_.generator
    is_simplex = isinstance(generator, SimplexEntropy)
    scalar = Entropy() if is_simplex else model.divergence_.separable("A plot of cells")
    w = model.cluster_weights_ / model.cluster_weights_.sum()
    with np.errstate(all="ignore"):
        between = np.nan_to_num(w @ scalar.bregman(centers, w @ centers))
    pair = _pair(model, wanted, np.argsort(-between, kind="stable").tolist())
    points, own = rows.columns(pair).dense, centers[:, pair]
    names = [canvas.column_label(model.columns_.names[j]) for j in pair]
    if is_simplex:
        names = [f"share of {name}" for name in names]

    def scores(x: Array, y: Array) -> Array:
        if is_simplex:
            return _on_simplex(x, y, own)
        with np.errstate(all="ignore"):
            across, up = (scalar.bregman(v, own[:, j, None]) for j, v in enumerate((x, y)))
        return -np.minimum(across[:, None, :] + up[:, :, None], 1e300)

    domains = [UNIT if is_simplex else scalar.domain] * 2
    return _Scene(points, rows.w, nearest.labels(rows), own, w, names, domains, scores)


def _of_mixture(model: Mixture, source: Source, pair: list[int]) -> _Scene:
    rows, margins = _sample(source), [Margin.of(model, [j]) for j in pair]
    points, centers, names, typical, domains = [], [], [], [], []
    for margin in margins:
        own = margin.read(rows)
        sizes = {name: x for name, x in own.extras.items() if name != "censored"}
        usual = {
            name: float(quantiles(np.where(x > 0, x, np.nanmax(x)), own.w, 0.5))
            for name, x in sizes.items()
        }
        with np.errstate(all="ignore"):
            points.append(own.X[:, 0] * margin.multiplier(usual) / margin.multiplier(sizes))
        centers.append(margin.means[:, 0] * margin.multiplier(usual))
        remark = "".join(f" ({name} = {x:.3g})" for name, x in usual.items())
        names.append(canvas.column_label(margin.columns.names[0]) + remark)
        support = margin.family.support
        domains.append(Interval(support.low, usual.get("trials", support.high)))
        typical.append(usual)
    together = any(set(pair) <= set(part.indices) for part in model.model_.parts)
    joint = Margin.of(model, pair) if together else None

    def scores(x: Array, y: Array) -> Array:
        if joint and joint.counted:
            total = typical[0]["trials"]
            own = total * _on_simplex(x / total, y / total, joint.means)
        elif joint and "covariances" in joint.parameters:
            own = joint.log_density(_mesh(x, y).reshape(-1, 2), {}).reshape(-1, len(y), len(x))
        else:
            across, up = map(_along, margins, (x, y), typical, strict=True)
            own = across[:, None, :] + up[:, :, None]
        return own + np.log(model.weights_)[:, None, None]

    labels = Scorer(model.model_, model.theta_).labels(rows)
    placed = np.transpose(points), rows.w, labels, np.transpose(centers)
    return _Scene(*placed, model.weights_, names, domains, scores)


def _along(margin: Margin, x: Array, extras: dict[str, float]) -> Array:
    """Log-densities on a grid, which for counts are interpolated between whole numbers."""
    if not margin.family.discrete:
        return margin.log_density(x[:, None], extras)
    whole = np.unique([np.floor(x), np.ceil(x)])
    return np.array([np.interp(x, whole, y) for y in margin.log_density(whole[:, None], extras)])


def _scatter(ax: Axes, scene: _Scene) -> Array:
    """Draw the rows and the centres, and return the limits of the two axes."""
    seen = np.isfinite(scene.points).all(axis=1)
    if not seen.any():
        raise ValueError("No row has a value in both columns, so there is nothing to plot.")
    points, w, palette = scene.points[seen], scene.w[seen], canvas.colours(len(scene.centers))
    # Rows that coincide make one dot, whose area is their weight.
    dots, which = np.unique(np.c_[points, scene.labels[seen]], axis=0, return_inverse=True)
    mass = np.bincount(which.ravel(), w)
    usual = np.clip(600 / np.sqrt(len(dots)) / 2, 5, 30)
    areas = np.maximum(mass * min(usual / np.median(mass), 120 / mass.max()), 1.5)
    order = np.random.default_rng(0).permutation(len(dots))
    shades = [palette[int(label)] for label in dots[order, 2]]
    ax.scatter(dots[order, 0], dots[order, 1], areas[order], shades, alpha=0.55, linewidths=0)
    across, up = scene.centers.T
    ax.scatter(across, up, 70, palette, marker="X", edgecolors="black", zorder=4)
    limits = []
    for x, centers in zip(points.T, scene.centers.T, strict=True):
        low, high = quantiles(x, w, [0.005, 0.995])
        reach = (high - low) / 2 or np.inf
        ends = np.r_[max(x.min(), low - reach), min(x.max(), high + reach), centers]
        pad = 0.04 * (np.ptp(ends) or abs(ends[0]) or 1.0)
        limits.append((ends.min() - pad, ends.max() + pad))
    ax.set(xlim=limits[0], ylim=limits[1], xlabel=scene.names[0], ylabel=scene.names[1])
    canvas.legend(ax, scene.weights)
    return np.array(limits)
