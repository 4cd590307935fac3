"""Whether the chains can be trusted.

These are ArviZ's statistics for many parameters at once. Its loops would outlast the sampling.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import fft, special, stats

from expfam_bregman._types import Array
from expfam_bregman.threads import spans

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
    """For arrays (chains, draws, ...). Entries that vary only by rounding are skipped."""
    found = []
    for values in draws.values():
        values = values.reshape(*values.shape[:2], -1)
        for span in spans(values.shape[-1], (1 << 18) // (values.shape[0] * values.shape[1])):
            series = np.ascontiguousarray(np.moveaxis(values[..., span], -1, 0))
            constant = np.ptp(series, axis=(1, 2)) <= 1e-15 * np.abs(series[:, 0, 0])
            if len(series := series[~constant]):
                found.append(_statistics(series))
    r_hat, bulk, tail = np.hstack(found or [np.full((3, 1), np.nan)])
    return Diagnosis(float(r_hat.max()), float(bulk.min()), float(tail.min()), divergences)


def _statistics(series: Array) -> Array:
    """R-hat and the bulk and tail ESS of each of (series, chains, draws)."""
    low, median, high = np.quantile(series, [0.05, 0.5, 0.95], axis=(1, 2), keepdims=True)
    half = series.shape[-1] // 2
    split = np.concatenate([series[..., :half], series[..., -half:]], axis=1)
    bulk, folded = _normal_scores(split), _normal_scores(np.abs(split - median))
    with np.errstate(all="ignore"):
        tail = np.fmin(_ess(1.0 * (split <= low)), _ess(1.0 * (split <= high)))
        return np.array([np.maximum(_r_hat(bulk), _r_hat(folded)), _ess(bulk), tail])


def _normal_scores(series: Array) -> Array:
    ranks = stats.rankdata(series.reshape(len(series), -1), axis=1)
    return special.ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(series.shape)


def _variances(series: Array) -> tuple[Array, Array]:
    """The variance within a chain, and the estimate that includes their disagreement."""
    within, n = series.var(axis=2, ddof=1).mean(axis=1), series.shape[2]
    return within, within * (n - 1) / n + series.mean(axis=2).var(axis=1, ddof=1)


def _r_hat(series: Array) -> Array:
    within, total = _variances(series)
    return np.sqrt(total / within)


def _ess(series: Array) -> Array:
    """From Geyer's initial monotone sequence of the sums of pairs of autocorrelations."""
    (_, chains, n), (within, total) = series.shape, _variances(series)
    length = fft.next_fast_len(2 * n, real=True)
    spectrum = fft.rfft(series - series.mean(axis=2, keepdims=True), length)
    covariances = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), length)[:, :n] / n
    rho = 1 - (within[:, None] - covariances) / total[:, None]
    rho[:, 0] = 1
    pairs = rho[:, : n // 2 * 2].reshape(len(rho), -1, 2).sum(axis=2)
    pairs = np.maximum(np.minimum.accumulate(pairs, axis=1), 0)
    last = rho[np.arange(len(rho)), np.minimum(2 * (pairs > 0).sum(axis=1), n - 1)]
    time = 2 * pairs.sum(axis=1) - 1 + np.maximum(last, 0)
    return chains * n / np.maximum(time, 1 / np.log10(chains * n))


def autocorrelation_time(theta: Array, batch: int = 25) -> float:
    """A quick estimate from batch means, for the slowest entries. It cannot exceed ``batch``."""
    series = theta[:, theta.shape[1] % batch :].reshape(-1, batch, theta[0, 0].size)
    total = (series - series[0, 0]).var(axis=(0, 1))
    varied = np.sqrt(total) > 1e-15 * np.abs(series[0, 0])
    times = batch * (series - series[0, 0]).mean(axis=1).var(axis=0)[varied] / total[varied]
    return float(times.max(initial=1.0))
