"""The maximum-likelihood estimates beside the posterior."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from expfam_bregman.bayes.posterior import draws_of
from expfam_bregman.mixture.estimator import Mixture
from expfam_bregman.mixture.fitted import PerRow
from expfam_bregman.mixture.inference.information import too_many
from expfam_bregman.mixture.inference.layout import Layout


def side_by_side(
    mixture: Mixture,
    posterior: xr.DataTree,
    X: Any = None,
    *,
    alpha: float = 0.05,
    intervals: str = "wald",
    **per_row: PerRow,
) -> pd.DataFrame:
    """A row for each parameter of ``mixture.summary(X)``, with both answers and 1 − α intervals.

    ``em``, ``em_lower`` and ``em_upper`` are the estimate and its interval, of the kind that
    ``intervals`` names, and ``note`` says why one is missing. ``median``, ``lower`` and ``upper``
    are quantiles of the posterior, a result of ``sample``. If its chains failed, the note of every
    row says so.

    >>> import expfam_bregman as eb
    >>> counts = [[2], [4], [4], [6]] * 25
    >>> m = eb.Mixture(1, "poisson").fit(counts)
    >>> table = side_by_side(m, eb.bayes.sample(m, counts, random_state=0, verbose=False))
    >>> table.loc[1, ["em", "em_upper", "median", "upper"]].astype(float).round(1).tolist()
    [4.0, 4.4, 4.0, 4.4]
    """
    model = mixture.model_
    theta = draws_of(model, mixture.theta_, posterior)
    table = mixture.summary(X, alpha=alpha, intervals=intervals, **per_row).table
    table = table.rename(columns={"estimate": "em", "lower": "em_lower", "upper": "em_upper"})
    layout = Layout(model)
    theta[..., layout.reciprocal] **= -1
    quantiles = np.quantile(theta, [0.5, alpha / 2, 1 - alpha / 2], axis=(0, 1))
    k = len(mixture.theta_)
    components, places = layout.listing(k, covariances=not too_many(model, k)).at
    notes = table.pop("note")
    table[["median", "lower", "upper"]] = quantiles[:, components, places].T
    if not posterior.attrs["converged"]:
        notes = (notes + "; chains failed").str.removeprefix("; ")
    return table.drop(columns="std_err").assign(note=notes)
