"""Out of a local optimum: take away a component that is hardly missed, and put it to better use."""

from functools import cached_property

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.fused import share_out
from expfam_bregman.mixture.geometry import nearest
from expfam_bregman.mixture.seeding import draw
from expfam_bregman.mixture.starts import Starts
from expfam_bregman.mixture.sweep import Plan


class Moves:
    """What a fit θ (k, width) loses without each component, and gains by splitting each in two.

    Both are log-likelihoods for each unit of weight.
    """

    def __init__(self, starts: Starts, theta: Array) -> None:
        self.starts, self.theta = starts, theta
        self.geometry, self.rng = starts.geometry, starts.rng
        self.w = self.geometry.w / len(self.geometry.w)
        self.scores = self._scores(theta[None])
        (self.memberships,), (self.densities,) = self._shared(self.scores.copy())
        self.losses = np.log1p(-np.minimum(theta[:, 0], 1 - 1e-12))
        self.losses -= np.log(np.maximum(1 - self.memberships, 1e-16)) @ self.w

    def least_loss(self) -> float:
        """The loss without the least missed component, once the others have taken over its rows."""
        kept = np.sort(np.argsort(self.losses)[1:])
        fewer = self.starts.fitted(self._shared(np.ascontiguousarray(self.scores[:, kept]))[0])
        return float((self.densities - self._shared(self._scores(fewer))[1][0]) @ self.w)

    @cached_property
    def splits(self) -> tuple[Array, Array]:
        """For each component the gain of its better split, and the memberships of one half."""
        alone = self.scores[0] - np.log(self.theta[:, :1])
        gains, halves = zip(
            self._split(self._halves(self.memberships, n_steps=3), alone),
            self._split(self._tails(alone), alone),
            strict=True,
        )
        half = np.where((gains[0] >= gains[1])[:, None], *halves)
        return np.maximum(*gains), half * self.memberships

    def _split(self, halves: Array, alone: Array) -> tuple[Array, Array]:
        """A few steps of EM inside each component: what they gain, and one of the halves."""
        for _ in range(3):
            split = self.starts.fitted(halves * self.memberships[:, None])
            halves, together = self._shared(self._scores(split))
        return np.nan_to_num(self.memberships * (together - alone)) @ self.w, halves[:, 1]

    def _tails(self, densities: Array) -> Array:
        """Each component as its core and its unlikeliest rows, among which a small group hides."""
        shares = self.memberships * self.w + 1e-100
        shares /= shares.sum(axis=1, keepdims=True)
        offsets = np.maximum(
            densities - np.vecdot(shares, densities * (shares > 1e-50))[:, None], -1e9
        )
        tails = offsets < -1.5 * np.sqrt(np.vecdot(shares, offsets**2))[:, None]
        return np.stack([~tails, tails], axis=1)

    def _scores(self, theta: Array) -> Array:
        with np.errstate(all="ignore"):
            plan, rows = Plan(self.starts.model, theta), self.starts.rows
            return plan.scores(rows) + plan.carrier(rows)

    def _shared(self, scores: Array) -> tuple[Array, Array]:
        return scores, share_out(scores, np.ones(len(self.w)))

    def _halves(self, members: Array, n_steps: int) -> Array:
        """Each of some groups (groups, rows) in two cells, by k-means++ and hard clustering."""
        geometry, odds = self.geometry, members + 1e-100
        first = draw(odds, self.w, self.rng.random((len(odds), 1)))
        gaps = np.minimum(geometry.from_rows(first[:, 0]), 1e200)
        second = draw(odds * gaps, self.w, self.rng.random((len(odds), 1)))
        halves = geometry.cells(np.hstack([first, second]))
        for _ in range(n_steps):
            halves = nearest(geometry.from_means(halves * members[:, None]))
        return halves

    def best(self, count: int) -> Array:
        """Starts for the most promising pairs of a component to remove and one to split."""
        k, (gains, halves) = len(self.theta), self.splits
        # By rank, since a loss that is measured without refitting is far too large.
        places = np.argsort(np.argsort(self.losses))[:, None] + np.argsort(np.argsort(-gains))
        pairs = np.argsort(places + 2 * k * np.eye(k), axis=None, kind="stable")
        removed, hosts = np.divmod(pairs[: min(count, k * (k - 1))], k)
        return self._moved(removed, halves[hosts])

    def random(self, count: int) -> Array:
        """Starts in which any component takes half of any other, or the rows around an outlier."""
        removed, hosts = self.rng.integers(len(self.theta), size=(2, count))
        members = self.memberships[hosts]
        taken = self._halves(members, n_steps=0)[:, 1] * members
        if (lone := removed == hosts).any():
            divergences = self.geometry.from_means(self.memberships[None])[0]
            gaps = (divergences * self.memberships).sum(axis=0)
            seeds = draw(gaps[None], self.w, self.rng.random((1, lone.sum())))[0]
            taken[lone] = gaps >= self.geometry.from_rows(seeds)
        return self._moved(removed, taken)

    def _moved(self, removed: Array, taken: Array) -> Array:
        starts = []
        for batch in self.starts.batches(len(removed)):
            gone = (np.arange(len(self.theta)) == removed[batch, None])[..., None]
            rest = self._shared(np.where(gone, -np.inf, self.scores))[0]
            new = taken[batch, None]
            starts.append(self.starts.fitted(np.where(gone, new, rest * (1 - new))))
        return np.concatenate(starts)
