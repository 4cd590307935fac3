"""The curves behind a choice of family and count."""

import numpy as np
from matplotlib.axes import Axes

from expfam_bregman.engine.checks import check_choice, check_count
from expfam_bregman.mixture.selection.result import Selection, label
from expfam_bregman.plots.canvas import axes, colours

_TITLES = {"bic": "BIC", "aic": "AIC", "icl": "ICL"}
_TITLES |= {"log_likelihood": "Log-likelihood", "held_out": "Held-out log-likelihood"}


def selection(
    result: Selection, criterion: str | None = None, ax: Axes | None = None, *, n_families: int = 6
) -> Axes:
    """How far each count lies behind the best, with a curve for each of the leading families.

    The scale is linear up to 10 and logarithmic beyond. A ring marks the chosen model. Collapsed
    and overfitted fits are not drawn.

    >>> import expfam_bregman as eb
    >>> ax = selection(eb.select([0, 1, 1, 2, 3, 2, 1, 0], "poisson", [1, 2], random_state=0))
    """
    criterion = criterion or result.criterion
    check_choice(criterion, "criterion", [name for name in _TITLES if name in result.table])
    status = result.table["status"]
    drawn = status.isin(["ok", "redundant", status.iloc[0]])
    table = result.table[drawn & np.isfinite(result.table[criterion])]
    scores = table[criterion] * (1 if _TITLES[criterion].isupper() else -1)
    table = table.assign(behind=scores - scores.min())
    curves = list(table.groupby(["family", "details"], sort=False))
    shown, ax = curves[: check_count(n_families, "n_families")], axes(ax, (6.4, 4.6))
    for (key, rows), colour in zip(shown, colours(len(shown)), strict=True):
        rows = rows.sort_values("n_components")
        name = "".join(c if c.isprintable() else " " for c in label(*key))[:80]
        ax.plot(rows["n_components"], rows["behind"], "o-", color=colour, markersize=4, label=name)
    chosen = table.iloc[0]
    ax.plot(chosen["n_components"], chosen["behind"], "ko", markersize=12, fillstyle="none")
    ax.set_yscale("symlog", linthresh=10)
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.set_ylim(bottom=-1.5)
    ax.set_xticks(np.unique(table["n_components"]))
    ax.set(xlabel="Components", ylabel=f"{_TITLES[criterion]} behind the best")
    title = f"The best {len(shown)} of {len(curves)} families" if len(shown) < len(curves) else None
    n_columns = 1 if max(len(label(*key)) for key, _ in shown) > 30 else 2
    legend = ax.legend(
        title=title,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=n_columns,
        frameon=False,
        fontsize="small",
    )
    for entry in legend.get_texts():
        entry.set_parse_math(False)
    return ax
