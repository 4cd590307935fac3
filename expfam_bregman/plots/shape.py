"""How a divergence grows with the distance from its centre."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from expfam_bregman._types import Array
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.interval import UNIT, Interval
from expfam_bregman.convex.multivariate import SimplexEntropy
from expfam_bregman.convex.spectral import MatrixDivergence
from expfam_bregman.families import registry
from expfam_bregman.plots import canvas


def divergence(spec: Any, ax: Axes | None = None, *, centers: ArrayLike | None = None) -> Axes:
    """D(x, μ) against x for a few ``centers`` μ, and dashed, with its arguments swapped.

    ``spec`` is a divergence, a family, the name of either, or a fitted model. A divergence between
    probabilities is shown on two outcomes, and one between matrices on 1 × 1 matrices.

    >>> len(divergence("itakura_saito", centers=[1, 4]).lines)
    4
    """
    chosen = registry.divergence(getattr(spec, "divergence_", spec))
    is_simplex = isinstance(chosen.generator, SimplexEntropy)
    domain = UNIT if is_simplex else chosen.domain
    if isinstance(chosen, MatrixDivergence):
        domain = chosen.generator.scalar.domain
    elif not is_simplex:
        chosen.separable("A plot of its shape")

    def lifted(x: Array) -> Array:
        if isinstance(chosen, MatrixDivergence):
            return x[:, None, None]
        return np.c_[x, 1 - x] if is_simplex else x[:, None]

    at = _centers(domain) if centers is None else np.ravel(np.asarray(centers, dtype=float))
    if not at.size:
        raise ValueError("centers must hold at least one number.")
    require_within(at, domain.interior, "centers")
    reach = np.ptp(at) or abs(at[0]) or 1.0
    low, high = max(domain.low, at.min() - reach), min(domain.high, at.max() + reach)
    x, ax, heights = np.linspace(low, high, 801)[1:-1], canvas.axes(ax), []
    for center, colour in zip(at, canvas.colours(len(at)), strict=True):
        points, fixed = lifted(x), lifted(np.full_like(x, center))
        heights.append(chosen(points, fixed))
        ax.plot(x, heights[-1], color=colour, linewidth=1.8, label=f"μ = {center:.4g}")
        ax.plot(x, chosen(fixed, points), "--", color=colour, linewidth=0.9)
    ax.set(xlim=(low, high), ylim=(0, np.quantile(heights, 0.85)), xlabel="x", ylabel="D(x, μ)")
    ax.set_title(f"{chosen.name}:  {chosen.formula}", size="medium", parse_math=False, wrap=True)
    swapped = Line2D([], [], color=canvas.INK, linestyle="--", linewidth=0.9, label="D(μ, x)")
    handles = [*ax.get_legend_handles_labels()[0], swapped]
    ax.legend(handles=handles, fontsize="small", edgecolor="none", loc="best")
    return ax


def _centers(domain: Interval) -> Array:
    if np.isfinite(domain.high - domain.low):
        return domain.low + (domain.high - domain.low) * np.array([0.1, 0.5, 0.8])
    if np.isfinite(domain.low):
        return domain.low + np.array([1.0, 3.0, 6.0])
    return min(domain.high, 3.0) - np.array([5.0, 3.0, 1.0])
