"""Racing starts on some rows, and keeping the few optima that could be the best."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block, Source
from expfam_bregman.engine.checkpoint import Checkpoint
from expfam_bregman.engine.progress import Progress
from expfam_bregman.mixture.em import Fits, climb
from expfam_bregman.mixture.merit import Judge
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.starts import STICKY
from expfam_bregman.mixture.sweep import Sweep
from expfam_bregman.threads import spans

_STACKED = 1 << 17  # Starts climb together while all their parameters number no more.
_KEPT = 6
_NARROW = 24  # Components of so few parameters let their rows go, however few those are.
AGREED = 0.5  # Once over this share of the starts are at the best optimum, the search is over.


@dataclass(frozen=True)
class Settings:
    k: int
    n_init: int | None  # None: as many as it takes.
    tol: float
    max_iter: int
    accelerate: bool
    n_jobs: int | None
    progress: Progress
    checkpoint: Checkpoint | None = None


@dataclass(frozen=True)
class Standings:
    """The best few distinct optima, best first, and how many starts reached each."""

    theta: Array
    merit: Array
    votes: Array

    def __getitem__(self, places: Any) -> Standings:
        return Standings(self.theta[places], self.merit[places], self.votes[places])

    def merged(self, theta: Array, merit: Array, votes: Array, tie: float) -> Standings:
        """With more fits, of which those within ``tie`` of an optimum count towards it."""
        merit, votes = np.r_[self.merit, merit], np.r_[self.votes, votes]
        kept: list[int] = []
        left, totals = np.argsort(-merit, kind="stable"), []
        while left.size and len(kept) < (_KEPT if theta[0].size < _STACKED else _KEPT // 2):
            same = merit[left] >= merit[left[0]] - tie
            kept.append(left[0])
            totals.append(votes[left[same]].sum())
            left = left[~same]
        everyone = [*self.theta, *theta]
        return Standings(np.array([everyone[i] for i in kept]), merit[kept], np.array(totals))


NOBODY = Standings(np.zeros(0), np.zeros(0), np.zeros(0, int))


class Arena:
    """Rows on which fits climb and are judged: all of them if ``exact``, or else a sample."""

    def __init__(self, model: Model, rows: Block | Source, exact: bool, settings: Settings) -> None:
        self.model, self.rows, self.exact, self.settings = model, rows, exact, settings
        self.n = len(rows) if isinstance(rows, Block) and not exact else model.survey.n_observations
        # Fits this close are the same optimum. On a sample, far larger gaps are only noise.
        self.tie = max((0.01 if exact else 0.3) / self.n, 10 * settings.tol, 1e-9)
        self.noise = np.sqrt(max(20, model.n_parameters(settings.k))) / self.n
        # By about this much, a component scores its own rows higher than it would fresh ones.
        # Copies of a row move as one, so their number does not count.
        each = model.n_parameters(2) - model.n_parameters(1)
        n_rows = len(rows) if isinstance(rows, Block) else rows.n_rows
        self.pull = each * settings.k / n_rows if each > _NARROW else 0.0
        # A gain that is worth another round. Where rows cling, a small one can always be had.
        self.gain = self.noise if not exact else self.noise / 4 if self.pull > STICKY else self.tie

    @cached_property
    def sweep(self) -> Sweep:
        if isinstance(self.rows, Block):
            return Sweep.of(self.model, self.rows, 4 * self.settings.k, self.settings.n_jobs)
        return Sweep(self.model, self.rows)

    def climb(self, theta: Array, **options: Any) -> tuple[Fits, Array]:
        settings = self.settings
        options = {"tol": settings.tol, "max_iter": settings.max_iter} | options
        options["checkpoint"] = settings.checkpoint
        return climb(
            self.sweep, theta, accelerate=settings.accelerate, progress=settings.progress, **options
        )

    def race(
        self, theta: Array, judge: Judge, standings: Standings = NOBODY, votes: Array | int = 1
    ) -> Standings:
        """Climb until the order is clear. Starts that cannot catch the leader are left behind."""
        votes = np.broadcast_to(votes, len(theta))
        if self.pull > STICKY:
            theta, votes = _distinct(self.model, theta, votes)
        for batch in spans(len(theta), _STACKED // theta[0].size):
            fits, merit = self._heat(theta[batch], judge, standings.merit.max(initial=-np.inf))
            standings = standings.merged(fits.theta, merit, votes[batch], self.tie)
        return standings

    def _heat(self, theta: Array, judge: Judge, record: float) -> tuple[Fits, Array]:
        max_iter = min(self.settings.max_iter, 400 if self.settings.accelerate else 4000)
        hopeless, tol = partial(self._hopeless, judge, record), self.tie / 20
        run = partial(self.climb, tol=tol, error=tol / 30, max_iter=max_iter, hopeless=hopeless)
        fits, _ = run(theta)
        for _ in range(4):
            merit, left = judge.merit(fits, self.n), ~fits.converged & (fits.n_iter < max_iter)
            # When a leader collapses, the starts that were left behind it are back in the race.
            if not (back := left & (merit > np.max(merit[~left], initial=record))).any():
                return fits, merit
            resumed, _ = run(fits.theta[back])
            fits = (fits[~back] + resumed)[np.argsort(np.argsort(back, kind="stable"))]
        return fits, judge.merit(fits, self.n)

    def _hopeless(self, judge: Judge, record: float, fits: Fits, pace: Array) -> Array:
        """The starts that would stay far behind even if they kept up their pace for long."""
        merit = judge.merit(fits, self.n)
        best = max(record, merit.max())
        level = merit >= best - self.tie
        if level.sum() > AGREED * len(merit) and fits.converged[level].any():
            return merit < best
        # Early on, a start may be resting on a plateau.
        grace = self.noise * (20 / fits.n_iter.max()) ** 2
        return merit + 48 * pace + grace < best


def _distinct(model: Model, theta: Array, votes: Array) -> tuple[Array, Array]:
    """Starts that differ only in the order of their components, as one with all their votes."""
    pooled = model.pooled(1, 1)
    probe = model.scales(pooled)[0, 0] * np.cos(np.arange(model.width))
    marks = np.sort([(start - pooled[0]) @ probe for start in theta])
    first = (np.abs(marks - marks[:, None]).max(axis=-1) < 1e-8).argmax(axis=1)
    kept = np.unique(first)
    return theta[kept], np.bincount(first, votes).astype(int)[kept]
