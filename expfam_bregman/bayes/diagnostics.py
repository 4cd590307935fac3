"""Whether the chains can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats

from expfam_bregman._types import Array

MAX_R_HAT = 1.01
MIN_ESS = 400


@dataclass(frozen=True)
class Diagnosis:
    """The worst rank-normalised split R-hat and effective sample sizes of any parameter."""

    r_hat: float
    ess_bulk: float
    ess_tail: float
    divergences: int

    @property
    def faults(self) -> list[str]:
        ess = np.min([self.ess_bulk, self.ess_tail])
        checks = [
            (self.r_hat < MAX_R_HAT, f"R-hat is {self.r_hat:.3f} (it should be under {MAX_R_HAT})"),
            (ess >= MIN_ESS, f"the effective sample size is {ess:.0f} (it should reach {MIN_ESS})"),
            (not self.divergences, f"{self.divergences} transitions diverged"),
        ]
        return [fault for passed, fault in checks if not passed]


def diagnose(draws: Mapping[str, Array], divergences: int = 0) -> Diagnosis:
    """For arrays (chains, draws, ...). Entries that are constant or repeat another are skipped."""
    series = np.concatenate([x.reshape(*x.shape[:2], -1) for x in draws.values()], axis=-1)
    _, distinct = np.unique(
        series[:, [0, -1]].reshape(-1, series.shape[-1]), axis=1, return_index=True
    )
    series = np.moveaxis(series, -1, 0)[distinct]
    series = series[np.ptp(series, axis=(1, 2)) != 0]
    if not len(series):
        return Diagnosis(np.nan, 0.0, 0.0, divergences)
    # ArviZ takes a series whose range is under 1e-15 for a constant, whatever its units.
    series = (series - series[:, :1, :1]) / np.ptp(series, axis=(1, 2), keepdims=True)
    if series.shape[1] == 1:
        series = series[:, 0, series.shape[2] % 2 :].reshape(len(series), 2, -1)
    return Diagnosis(
        float(array_stats.rhat(series).max()),
        float(array_stats.ess(series, method="bulk").min()),
        float(array_stats.ess(series, method="tail", prob=(0.05, 0.95)).min()),
        divergences,
    )


def autocorrelation_time(theta: Array, batch: int = 25) -> float:
    """A quick estimate from batch means, for the slowest entries. It cannot exceed ``batch``."""
    series = theta[:, theta.shape[1] % batch :].reshape(-1, batch, theta[0, 0].size)
    series = series - series[0, 0]
    total = series.var(axis=(0, 1))
    times = batch * series.mean(axis=1).var(axis=0)[total > 0] / total[total > 0]
    return float(times.max(initial=1.0))
