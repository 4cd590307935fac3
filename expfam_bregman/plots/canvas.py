"""What the figures of mixtures share: axes, colours and labels."""

from typing import Any

from matplotlib import colormaps, pyplot
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from expfam_bregman._types import Array

DATA, INK = "0.85", "0.15"
# Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F6A53"]
_LONGEST, _MOST_LISTED = 32, 12


def axes(ax: Axes | None, size: tuple[float, float] = (6.0, 4.0)) -> Axes:
    ax = pyplot.subplots(figsize=size, layout="constrained")[1] if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def colours(k: int) -> list[Any]:
    if k <= len(_COLOURS):
        return _COLOURS[:k]
    return [colormaps["turbo"](0.05 + 0.9 * (0.382 * c % 1)) for c in range(k)]


def text(name: Any) -> str:
    """A user's name as a short label that is never read as a formula."""
    label = "".join(c if c.isprintable() else " " for c in str(name))
    return (label if len(label) <= _LONGEST else f"{label[: _LONGEST - 1]}…").replace("$", r"\$")


def column_label(name: Any) -> str:
    return f"column {name}" if isinstance(name, int) else text(name)


def legend(target: Any, weights: Array, others: list[Any] | None = None) -> None:
    """Name the components with their shares, within an Axes or under a Figure."""
    shares = zip(colours(len(weights)), 100 * weights / weights.sum(), strict=True)
    handles = [
        Line2D([], [], color=colour, linewidth=3, label=f"{c} ({share:.3g}%)")
        for c, (colour, share) in enumerate(shares)
    ]
    handles = (others or []) + handles[:_MOST_LISTED]
    if isinstance(target, Axes):
        target.legend(handles=handles, fontsize="small", edgecolor="none", loc="best")
    else:
        place = {"loc": "outside lower center", "ncols": min(len(handles), 6)}
        target.legend(handles=handles, fontsize="small", frameon=False, **place)
