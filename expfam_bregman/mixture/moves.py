"""Out of a local optimum: take away a component that is hardly missed, and put it to better use."""

from functools import cached_property

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.fused import share_out
from expfam_bregman.engine.seeding import draw
from expfam_bregman.mixture.crossfit import Folds
from expfam_bregman.mixture.geometry import nearest
from expfam_bregman.mixture.merit import Judge
from expfam_bregman.mixture.race import Arena
from expfam_bregman.mixture.starts import Starts

_LARGE = 1 << 16  # With so many parameters groups seldom overlap, and a climb takes much memory.


class Moves:
    """What a fit θ (k, width) loses without each component, and gains by splitting each in two.

    Both are log-likelihoods for each unit of weight, as is ``chance``: about what one more
    component gains from noise alone.
    """

    def __init__(self, arena: Arena, starts: Starts, judge: Judge, theta: Array) -> None:
        self.arena, self.starts, self.judge, self.theta = arena, starts, judge, theta
        self.chance = (3 + arena.model.n_parameters(2) - arena.model.n_parameters(1)) / arena.n
        self.geometry, self.rng = (
            starts.reduced if starts.is_sticky else starts.geometry,
            starts.rng,
        )
        self.w = self.geometry.w / len(self.geometry.w)
        self.scores = self.starts.scores(theta[None])
        (self.memberships,), (self.densities,) = self._shared(self.scores.copy())
        self.losses = np.log1p(-np.minimum(theta[:, 0], 1 - 1e-12))
        self.losses -= np.log(np.maximum(1 - self.memberships, 1e-16)) @ self.w

    @cached_property
    def needs_all(self) -> bool:
        """Whether the least missed component is missed, once the others have taken its rows."""
        kept = np.sort(np.argsort(self.losses)[1:])
        fewer = self.starts.fitted(self._shared(np.ascontiguousarray(self.scores[:, kept]))[0])
        # The others seldom make up nine tenths of the loss by climbing on.
        if not 3 * self.chance < (loss := self._loss(fewer)) < 30 * self.chance:
            return loss > 3 * self.chance
        return self._loss(self._climbed(fewer)) > 3 * self.chance

    def _loss(self, theta: Array) -> float:
        return float((self.densities - self._shared(self.starts.scores(theta))[1][0]) @ self.w)

    @property
    def is_sound(self) -> bool:
        """Whether every component is needed, and none is evidently two."""
        return self.needs_all and self.splits[0].max() < 2 * self.chance

    @cached_property
    def splits(self) -> tuple[Array, Array]:
        """For each component the gain of its better split, and the memberships of one half."""
        alone = self.scores[0] - np.log(self.theta[:, :1])
        cuts = np.stack([self._halves(self.memberships, n_steps=3), self._tails(alone)])
        tried = [self._split(cuts[batch]) for batch in self.starts.batches(2, 4 * len(alone))]
        gains, halves = map(np.concatenate, zip(*tried, strict=True))
        better = gains.argmax(axis=0), np.arange(len(self.theta))
        return gains[better], halves[better] * self.memberships

    def _split(self, cuts: Array) -> tuple[Array, Array]:
        """Climb with every component in two, and credit each with the gain on its rows."""
        doubled = (cuts * self.memberships[:, None]).reshape(len(cuts), -1, len(self.w))
        theta = self._climbed(self.starts.fitted(doubled))
        shares, densities = self._shared(self.starts.scores(theta))
        # A half that has shrunk onto a row or two gains most of all, and leads nowhere.
        spikes = np.asarray(self.judge.collapsed(theta).any(axis=-1))
        on_spikes = (spikes[:, None] @ shares)[:, 0] > 0.5
        gains = np.nan_to_num(densities - self.densities) * ~on_spikes * self.w @ self.memberships.T
        gains[spikes[:, ::2] | spikes[:, 1::2]] = 0.0
        return gains, shares[:, 1::2] / (shares[:, ::2] + shares[:, 1::2] + 1e-300)

    def _climbed(self, theta: Array) -> Array:
        """Groups that overlap take a dozen accelerated passes to come apart or together.

        Where rows cling to their component, further passes only fit noise.
        """
        if self.theta.size > _LARGE or self.starts.is_sticky:
            return self.arena.sweep(self.arena.sweep(theta)[1])[1]
        limits = {"tol": self.chance / 100, "error": self.chance / 1e4, "max_iter": 16}
        return self.arena.climb(theta, **limits)[0].theta

    def _tails(self, densities: Array) -> Array:
        """Each component as its core and its unlikeliest rows, among which a small group hides."""
        shares = self.memberships * self.w + 1e-100
        shares /= shares.sum(axis=1, keepdims=True)
        offsets = np.maximum(
            densities - np.vecdot(shares, densities * (shares > 1e-50))[:, None], -1e9
        )
        tails = offsets < -1.5 * np.sqrt(np.vecdot(shares, offsets**2))[:, None]
        return np.stack([~tails, tails], axis=1)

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

    @cached_property
    def mergers(self) -> tuple[Array, Array]:
        """For each component the one that would take most of its rows, and the loss if it did."""
        k, own = len(self.theta), self.memberships
        others = np.where(own > 0.5, -np.inf, self.scores)
        overlaps = (own * self.w) @ self._shared(others)[0][0].T
        partners = (np.nan_to_num(overlaps) - 2 * np.eye(k)).argmax(axis=1)
        joint = self.starts.fitted((own + own[partners])[None])
        joint[0, :, 0] = self.theta[:, 0] + self.theta[partners, 0]
        ratios = np.exp(np.minimum(self.starts.scores(joint)[0] - self.densities, 600))
        ratios += np.maximum(1 - own - own[partners], 1e-16)
        return partners, np.fmin(-np.log(ratios) @ self.w, self.losses)

    def best(self, count: int) -> Array:
        """Starts for the most promising pairs of a component to remove and one to split.

        If several pairs would pay, the first start makes all those moves.
        """
        k, (gains, halves), (_, losses) = len(self.theta), self.splits, self.mergers
        # A few rows are easily fitted more tightly, which is no reason to split them.
        gains = gains - 2 * self.chance * (self.theta[:, 0] < 0.2 / k)
        # By rank, since a loss that is measured with little refitting is too large.
        places = 1.01 * losses.argsort().argsort()[:, None] + (-gains).argsort().argsort()
        pairs = np.argsort(places + 3 * k * np.eye(k), axis=None, kind="stable")
        removed, hosts = np.divmod(pairs[: min(count, k * (k - 1))], k)
        if len((paying := self._paying(gains))[0]) < 2:
            return self._moved(removed, halves[hosts])
        rest = self._shared(np.delete(self.scores, paying[0], axis=1))[0][0]
        taken = halves[paying[1]]
        together = np.concatenate([rest * np.maximum(1 - taken.sum(axis=0), 0), taken])
        singly = self._moved(removed[: max(count - 1, 1)], halves[hosts[: max(count - 1, 1)]])
        return np.concatenate([self.starts.fitted(together[None]), singly])[:count]

    def _paying(self, gains: Array) -> tuple[list[int], list[int]]:
        """Components to remove and to split, in pairs that pay and do not bear on each other."""
        (partners, losses), removed, hosts = self.mergers, list[int](), list[int]()
        by_gain = np.argsort(-gains).tolist()
        for c in np.argsort(losses).tolist():
            busy = {*removed, *hosts, *partners[removed].tolist()}
            if busy.isdisjoint({c, partners[c]}):
                host = next((h for h in by_gain if h not in {c, partners[c], *busy}), None)
                if host is None or gains[host] <= losses[c]:
                    break
                removed.append(c)
                hosts.append(host)
        return removed, hosts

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

    def released(self, count: int) -> Array:
        """Starts from the fit itself, once its rows have been free to leave their components."""
        folds, starts = Folds(self.starts.rows, self.rng), []
        for batch in self.starts.batches(count):
            pooling = 10 ** self.rng.uniform(-1.5, -0.4, batch.stop - batch.start)
            memberships = self.memberships[None].repeat(len(pooling), axis=0)
            starts.append(self.starts.fitted(folds.cross_fitted(memberships, pooling)))
        return np.concatenate(starts)

    def _moved(self, removed: Array, taken: Array) -> Array:
        starts = []
        for batch in self.starts.batches(len(removed)):
            gone = (np.arange(len(self.theta)) == removed[batch, None])[..., None]
            rest = self._shared(np.where(gone, -np.inf, self.scores))[0]
            new = taken[batch, None]
            starts.append(self.starts.fitted(np.where(gone, new, rest * (1 - new))))
        return np.concatenate(starts)
