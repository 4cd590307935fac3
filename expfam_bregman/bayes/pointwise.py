"""Each row's log-density under every draw, a few rows at a time, and leaving one of them out."""

from collections.abc import Callable

import numpy as np
from scipy.special import boxcox, softmax

from expfam_bregman._types import Array
from expfam_bregman.bayes.observations import Observations
from expfam_bregman.engine.blocks import Block, Source
from expfam_bregman.engine.fused import share_out
from expfam_bregman.mixture.sweep import REPORTING_LIMIT, Plan, Rows

_SCORES = 1 << 18


def log_densities(
    observed: Observations,
    theta: Array,
    reduce: Callable[[Array, Block], Array],
    n_jobs: int | None = None,
) -> Array:
    """Stack what ``reduce`` makes of the log-densities (rows, draws) of each piece of the table."""
    model, flat = observed.model, theta.reshape(-1, *theta.shape[-2:])
    with np.errstate(all="ignore"):
        plan = Plan(model, model.constrain(flat), REPORTING_LIMIT)

    def reduced(block: Block) -> Array:
        rows = Rows(model, block)
        with np.errstate(all="ignore"):
            densities = share_out(plan.scores(rows), rows.w) + plan.carrier(rows)
        return reduce(np.ascontiguousarray(densities.T), block)

    n_rows = max(8, _SCORES // (len(flat) * flat.shape[1]))
    return Source.of(observed.table, n_rows, n_jobs).stack(reduced)


def leave_one_out(observed: Observations, theta: Array, n_jobs: int | None = None) -> Array:
    """For each row of the table: its elpd, its log predictive density, and Pareto k.

    A whole weight is so many observations, of which one is left out. Any other belongs to a single
    observation, which leaves with all of it.
    """

    def one_out(densities: Array, block: Block) -> Array:
        power = 1.0 if observed.whole_weights else block.w[:, None]
        weights, shape = smoothed(-power * densities)
        top = densities.max(axis=1)
        likelihoods = np.exp(densities - top[:, None])
        with np.errstate(divide="ignore"):
            terms = np.log(weights) + densities
        most = terms.max(axis=1)
        elpd = most + np.log(np.exp(terms - most[:, None]).sum(axis=1))
        return np.column_stack([elpd, top + np.log(likelihoods.mean(axis=1)), shape])

    return log_densities(observed, theta, one_out, n_jobs)


def smoothed(log_ratios: Array) -> tuple[Array, Array]:
    """Pareto-smoothed importance weights (rows, draws), and each row's Pareto k.

    This is ArviZ's ``psislw`` for many rows at once. A row whose largest ratios are all equal needs
    no smoothing, and has k = −∞.
    """
    n = log_ratios.shape[1]
    length = max(5, int(min(n / 5, 3 * np.sqrt(n))))
    weights = np.exp(log_ratios - log_ratios.max(axis=1, keepdims=True))
    rows = np.arange(len(weights))[:, None]
    largest = np.argpartition(weights, -length - 1, axis=1)[:, -length - 1 :]
    largest = largest[rows, np.argsort(weights[rows, largest], axis=1)]
    cutoff, tail = weights[rows, largest[:, :1]], weights[rows, largest[:, 1:]]
    with np.errstate(all="ignore"):
        shape, scale = _pareto(tail - cutoff)
        quantiles = -scale * boxcox(1 - (np.arange(length) + 0.5) / length, -shape)
    flat = cutoff > 1 - 1e-9
    usable = np.isfinite(shape) & ~flat
    weights[rows, largest[:, 1:]] = np.where(usable, np.minimum(cutoff + quantiles, 1), tail)
    shape = np.where(usable, shape, np.where(flat, -np.inf, np.inf))
    return weights / weights.sum(axis=1, keepdims=True), shape[:, 0]


def _pareto(excess: Array) -> tuple[Array, Array]:
    """Zhang and Stephens's estimate of shape and scale for sorted rows, with k shrunk to ½."""
    n = excess.shape[1]
    size = 30 + int(np.sqrt(n))
    grid = 1 - np.sqrt(size / (np.arange(size) + 0.5))
    slopes = grid / (3 * excess[:, [int(n / 4 + 0.5) - 1]]) + 1 / excess[:, -1:]
    shapes = np.log1p(-slopes[..., None] * excess[:, None]).mean(axis=-1)
    profile = n * (np.log(-slopes / shapes) - shapes - 1)
    slope = np.vecdot(softmax(profile, axis=1), slopes)[:, None]
    shape = np.log1p(-slope * excess).mean(axis=1, keepdims=True)
    return (n * shape + 5) / (n + 10), -shape / slope
