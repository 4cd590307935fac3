"""EM in which no row is scored by a component that was fitted to it.

With p parameters and m rows, a component scores its own rows about p/m higher than it would score
fresh ones. On a wide table that outweighs what tells the groups apart, so plain EM keeps nearly any
partition that it is given. Here each fold of the rows is shared out by a fit to the other folds.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Source, same
from expfam_bregman.engine.fused import share_out
from expfam_bregman.mixture.sweep import Plan, Rows, Statistics, cells_per_row
from expfam_bregman.threads import spans

_FOLDS = 8
_ROUNDS = 2
_SUMS = 1 << 17  # Starts go together while their sums for one fold number no more.
_SETTLED = 1e-3  # A round in which no more of the weight moves is the last.
_ROUGH = 1e12  # A start needs few digits, so its scores may cancel this far.


class Folds:
    """Some rows, dealt out at random."""

    def __init__(self, rows: Rows, rng: np.random.Generator) -> None:
        self.model, self.w, order = rows.model, rows.w, rng.permutation(len(rows.w))
        self.places = [np.sort(order[i::_FOLDS]) for i in range(min(_FOLDS, len(order)))]
        folds = Source(self.places, len(order), rows.block.__getitem__, n_jobs=1)
        self.source = folds.then(partial(Rows, self.model), cells_per_row(self.model))

    def cross_fitted(self, memberships: Array, pooling: float | Array) -> Array:
        """Memberships (starts, k, rows) after a few rounds over the folds.

        The components are shrunk together, by the share ``pooling`` of each start's weight. A
        small one would otherwise be so noisy that it lost its rows to the large ones.
        """
        count, k, _ = memberships.shape
        odds = np.broadcast_to(pooling / (1 - pooling), count)[:, None, None]
        batches = spans(count, _SUMS // (k * self.model.width))
        return np.concatenate([self._rounds(memberships[b], odds[b]) for b in batches])

    @np.errstate(all="ignore")
    def _rounds(self, memberships: Array, odds: Array) -> Array:
        pooled = Plan(self.model, self.model.pooled(*memberships.shape[:2]))
        shares = memberships * self.w
        parts = [pooled.accumulate(rows, shares.take(at, axis=-1)) for at, rows in self._each()]
        for _ in range(_ROUNDS):
            before = shares.copy()
            for i, (at, rows) in enumerate(self._each()):
                first, *rest = parts[:i] + parts[i + 1 :]
                theta = pooled.maximize(_shrunk(sum(rest, first), odds))
                share_out(own := Plan(self.model, theta, _ROUGH).scores(rows), rows.w)
                shares[..., at], parts[i] = own, pooled.accumulate(rows, own)
            if not np.abs(shares - before).sum(axis=(1, 2)).max() > _SETTLED * self.w.sum():
                break
        return shares / self.w

    def _each(self) -> Iterator[tuple[Array, Rows]]:
        return zip(self.places, self.source.map(same), strict=True)


def _shrunk(statistics: Statistics, odds: Array) -> Statistics:
    """All components' sums are about the same point, so they can be averaged."""
    mass, *sums = (
        a + odds * a.mean(axis=1, keepdims=True)
        for a in (statistics.mass[..., None], *statistics.sums)
    )
    return replace(statistics, mass=mass[..., 0], sums=sums)
