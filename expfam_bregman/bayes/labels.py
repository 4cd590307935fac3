"""One meaning for each label across draws and chains: that of the fitted component."""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from expfam_bregman._types import Array
from expfam_bregman.bayes.observations import Observations
from expfam_bregman.engine.blocks import Source
from expfam_bregman.mixture.scoring import Scorer
from expfam_bregman.mixture.sweep import Plan, Rows
from expfam_bregman.threads import spans

_ROWS_EACH = 48


class Aligner:
    """Matches drawn to fitted components so that the total divergence between them is least.

    That is the matching under which each fitted component's rows are likeliest, so it serves every
    family and ignores units. For one mean in each component, it keeps the means in order.
    """

    def __init__(self, observed: Observations, rng: np.random.Generator) -> None:
        self.model, table = observed.model, observed.table
        memberships = Scorer(self.model, observed.fit).memberships
        masses = np.maximum(observed.fit[:, 0], 1e-12)
        # Each component has an equal part of the sample, however small it is.
        source = Source.of(table, 1 << 14)
        balanced = table.w * source.stack(lambda block: memberships(block) @ (1 / masses))
        source = Source.of(replace(table, weights=balanced), len(table))
        sample = source.sample(_ROWS_EACH * len(masses), rng)
        targets = memberships(sample) / masses
        targets *= (sample.w / targets.sum(axis=1))[:, None]
        self.rows = Rows(self.model, sample)
        self.targets = targets / np.maximum(targets.sum(axis=0), 1e-300)

    def orders(self, theta: Array) -> Array:
        """For θ (..., components, width): which drawn component gets each label."""
        flat, k = theta.reshape(-1, *theta.shape[-2:]), theta.shape[-2]
        orders = np.zeros((len(flat), k), dtype=np.intp)
        for span in spans(len(flat), (1 << 18) // (k * max(len(self.targets), flat.shape[-1]))):
            with np.errstate(all="ignore"):
                scores = Plan(self.model, self.model.constrain(flat[span])).scores(self.rows)
                gains = np.fmax(scores.reshape(-1, len(self.targets)) @ self.targets, -1e300)
            gains = gains.reshape(-1, k, k)
            best = gains.argmax(axis=1)
            for contested in np.flatnonzero((np.sort(best, axis=1) != np.arange(k)).any(axis=1)):
                best[contested] = linear_sum_assignment(gains[contested].T, maximize=True)[1]
            orders[span] = best
        return orders.reshape(theta.shape[:-1])

    def __call__(self, theta: Array) -> Array:
        return reordered(theta, self.orders(theta), theta.ndim - 2)


def reordered(values: Array, orders: Array, axis: int) -> Array:
    """Draws (chains, draws, ...) with their components, which lie along ``axis``, relabelled."""
    chain, draw = np.arange(len(orders))[:, None, None], np.arange(orders.shape[1])[:, None]
    moved = np.moveaxis(values, axis, 2)[chain, draw, orders]
    return np.moveaxis(moved, 2, axis)
