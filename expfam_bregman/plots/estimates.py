"""The components' means side by side, with their intervals."""

from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from expfam_bregman._types import Array
from expfam_bregman.mixture.estimator import Mixture
from expfam_bregman.plots import canvas
from expfam_bregman.plots.margins import contrasts, find

_ROWS, _MOST_ROWS, _PANELS = 30, 300, 8


def profiles(
    model: Mixture,
    X: Any = None,
    ax: Axes | None = None,
    *,
    columns: Any = None,
    alpha: float = 0.05,
    sample_weight: Any = None,
    **extras: Any,
) -> Axes | Figure:
    """Each component's means, rates or probabilities, with the 1 − α intervals of ``summary``.

    It shows ``columns``, by default the 30 entries that differ most. Columns on different scales
    get their own panels in a Figure; given ``ax``, or if there are many, they are standardised. A
    hollow dot has no interval. ``X`` is optional, as it is for ``summary``.

    >>> import expfam_bregman as eb
    >>> X = [[0, 7], [1, 9], [1, 6], [8, 2], [9, 1]]
    >>> profiles(eb.Mixture(2, "poisson", random_state=0).fit(X)).get_xlabel()
    'mean, with 95% interval'
    """
    if not isinstance(model, Mixture):
        raise TypeError(f"This plot needs a fitted Mixture, got a {type(model).__name__}.")
    if isinstance(X, Axes):
        X, ax = None, X
    table = model.summary(X, sample_weight, alpha=alpha, **extras).table
    bound, k = model.model_, len(model.weights_)
    table = table[table["parameter"].isin({e.unknowns()["means"].label for e in bound.emissions})]
    order = np.argsort(np.concatenate(bound.mean_places))
    values = table[["estimate", "lower", "upper"]].to_numpy().T.reshape(3, k, -1)[..., order]
    kinds = table["parameter"].to_numpy()[order]
    owners = np.repeat(range(len(bound.columns)), [len(v or [0]) for v in bound.columns.levels])
    if columns is None:
        shown = np.sort(np.argsort(-contrasts(model), kind="stable")[:_ROWS])
    else:
        shown = np.concatenate([np.flatnonzero(owners == j) for j in find(bound.columns, columns)])
    if len(shown) > _MOST_ROWS:
        raise ValueError(f"Profiles hold at most {_MOST_ROWS} means, got {len(shown):,}.")
    names = np.array(model.mean_names_, dtype=object)
    panels, suffix = _panels(values[0], kinds, shown), f", with {100 * (1 - alpha):g}% interval"
    labels = [kinds[at[0]] for at in panels]
    if len(panels) > (_PANELS if ax is None else 1):
        values, panels, labels = _standardized(model, values), [shown], ["standardised mean"]
    step = min(0.16 + 0.06 * k, 0.5)
    size = 6.0, max(2.4, 0.5 + 0.6 * len(panels) + step * len(shown))
    if ax is None:
        ratios = [len(at) for at in panels]
        figure = pyplot.figure(figsize=size, layout="constrained")
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=ratios)[:, 0].tolist()
    else:
        grid = [ax]
    for own, at, label in zip(grid, panels, labels, strict=True):
        _dots(canvas.axes(own), values[..., at], names[at], owners[at])
        own.set_xlabel(label + suffix * bool(own is grid[-1] and np.isfinite(values[1]).any()))
    if len(shown) < len(names) and columns is None:
        grid[0].set_title(f"The {len(shown)} of {len(names):,} that differ most", size="medium")
    canvas.legend(ax or grid[0].figure, model.weights_)
    return grid[0] if len(grid) == 1 else grid[0].figure


def _panels(means: Array, kinds: Array, shown: Array) -> list[Array]:
    """Probabilities share an axis, and so do other means if none would be squeezed on it."""
    panels = []
    for kind in dict.fromkeys(kinds[shown]):
        at = shown[kinds[shown] == kind]
        sizes = np.abs(means[:, at]).max(axis=0)
        together = kind == "probability" or sizes.max() <= 8 * sizes.min()
        panels += [at] if together else list(at[:, None])
    return panels


def _standardized(model: Mixture, values: Array) -> Array:
    """In standard deviations of a row from the mixture's overall mean."""
    bound, w = model.model_, model.weights_
    center, variance = w @ values[0], np.empty(values.shape[-1])
    pairs = zip(bound.parts, bound.each("units", model.theta_), strict=True)
    for places, (part, units) in zip(bound.mean_places, pairs, strict=True):
        within = units["means"] ** 2 * (1 - values[0][:, places] if part.columns.coded else 1.0)
        variance[places] = w @ (within + (values[0][:, places] - center[places]) ** 2)
    return (values - center) / np.sqrt(np.where(variance > 0, variance, 1.0))


def _dots(ax: Axes, values: Array, names: Array, owners: Array) -> None:
    k, y = values.shape[1], np.arange(len(names))
    for c, colour in enumerate(canvas.colours(k)):
        (mean, lower, upper), level = values[:, c], y + 0.7 * ((c + 0.5) / k - 0.5)
        ax.hlines(level, lower, upper, color=colour, linewidth=1.5)
        faces = ["white" if np.isnan(end) else colour for end in lower]
        ax.scatter(mean, level, 20, facecolors=faces, edgecolors=colour, zorder=3)
    for row in np.flatnonzero(np.unique(owners, return_inverse=True)[1] % 2):
        ax.axhspan(row - 0.5, row + 0.5, color="0.95", linewidth=0, zorder=0)
    ax.set_yticks(y, list(map(canvas.text, names)))
    ax.tick_params(axis="y", length=0)
    ax.set_ylim(len(y) - 0.5, -0.5)
    # An interval that says nothing runs off the panel, and leaves the others readable.
    low, high = values[0].min(), values[0].max()
    reach = 2 * max(high - low, abs(low), abs(high)) or np.inf
    if ax.get_xlim()[1] > high + reach and k > 1:
        left = max(np.nanmin(values), low - reach)
        ax.set_xlim(left - 0.05 * reach, high + reach)
