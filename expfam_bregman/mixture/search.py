"""The search for the best optimum: race many starts on a sample, and polish the few that matter."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block, Source, spans
from expfam_bregman.engine.progress import Progress
from expfam_bregman.mixture.em import Fits, climb
from expfam_bregman.mixture.merit import Judge
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.starts import Geometry, Starts
from expfam_bregman.mixture.sweep import Rows, Sweep, row_cost

_ROUNDS = 6
_STACKED = 1 << 17  # Starts climb together while all their parameters number no more.


@dataclass(frozen=True)
class Settings:
    k: int
    n_init: int | None  # None: as many as it takes.
    tol: float
    max_iter: int
    accelerate: bool
    n_jobs: int | None
    progress: Progress


@dataclass(frozen=True)
class Outcome:
    """The best fit, its history on all rows, and how many of the starts led to it."""

    fit: Fits
    history: Array
    collapsed: Array
    n_starts: int = 1
    n_best: int = 1


class Arena:
    """Some rows, on which fits climb and are judged. They stand for ``n`` observations."""

    def __init__(self, model: Model, rows: Block | Source, n: float, settings: Settings) -> None:
        self.model, self.n, self.settings = model, n, settings
        if isinstance(rows, Block):
            self.sweep = Sweep.of(model, rows, 4 * settings.k, settings.n_jobs)
        else:
            self.sweep = Sweep(model, rows)

    def climb(self, theta: Array, tol: float, max_iter: int) -> tuple[Fits, Array]:
        settings = self.settings
        run = partial(climb, self.sweep, tol=tol, max_iter=min(max_iter, settings.max_iter))
        fits, histories = zip(
            *(
                run(theta[batch], accelerate=settings.accelerate, progress=settings.progress)
                for batch in spans(len(theta), _STACKED // theta[0].size)
            ),
            strict=True,
        )
        return sum(fits[1:], fits[0]), max(histories, key=lambda history: history[-1])

    def judge(self) -> Judge:
        single, _ = climb(self.sweep, self.model.pooled(1, 1), tol=1e-8, max_iter=50)
        return Judge(self.model, single, self.n)


class Search:
    """``pool`` is all rows of ``source`` if ``complete``, and otherwise a large sample of them."""

    def __init__(
        self,
        model: Model,
        source: Source,
        pool: Block,
        complete: bool,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.settings, self.rng = model, settings, rng
        n, size = model.survey.n_observations, sample_size(model, settings.k)
        self.arenas = [Arena(model, pool if complete else source, n, settings)]
        self.sample = pool
        if len(pool) > 1.5 * size:
            self.sample = _coreset(model, pool, size, settings.k, rng)
            if source.n_rows > 8 * len(pool) and not complete:
                self.arenas.insert(0, Arena(model, pool, len(pool), settings))
        if self.sample is not pool or not complete:
            self.arenas.insert(0, Arena(model, self.sample, len(self.sample), settings))

    def from_start(self, theta: Array) -> Outcome:
        return self._finish(theta, self.arenas[0].judge())

    def run(self) -> Outcome:
        settings, judge = self.settings, self.arenas[0].judge()
        if settings.k == 1:
            return self._finish(self.model.pooled(1, 1), judge)
        fits = self._race(judge)
        merit = judge.merit(fits)
        leaders = self._leaders(merit)
        theta = fits.theta[leaders]
        settings.progress.stage = "polishing"
        for arena in self.arenas[1:]:
            if len(theta) > 1:
                # Only the order is needed here, and that settles long before the digits do.
                finalists, _ = arena.climb(theta, 0.01 / arena.n, 100)
                score = judge.at(arena.n).merit(finalists)
                close = score >= score.max() - (0 if arena is self.arenas[-1] else 5 / arena.n)
                theta, leaders = finalists.theta[close], leaders[close]
            elif arena is not self.arenas[-1]:
                theta = arena.climb(theta, 0.01 / arena.n, 100)[0].theta
        n_best = int((np.abs(merit - merit[leaders[0]]) <= self._tie).sum())
        return replace(self._finish(theta, judge), n_starts=len(fits), n_best=n_best)

    @property
    def _tie(self) -> float:
        """Fits this close are the same optimum. On a sample, far larger gaps are only noise."""
        n = self.arenas[0].n
        return max((0.01 if len(self.arenas) == 1 else 0.3) / n, 1e-8)

    def _race(self, judge: Judge) -> Fits:
        """Rounds of starts, until all agree or a round that rearranges the best finds no better."""
        settings = self.settings
        starts = Starts(self.model, self.sample, settings.k, self.rng)
        cost = len(self.sample) * settings.k * row_cost(self.model)
        count = settings.n_init or int(np.clip(3e5 / cost, 8, 32))
        settings.progress.stage = f"racing {count} starts"
        fits = self._heat(starts.fresh(count), judge, -np.inf)
        for _ in range(_ROUNDS * (settings.n_init is None)):
            merit = judge.merit(fits)
            best, agreed = merit.max(), np.mean(merit >= merit.max() - self._tie)
            if agreed >= 0.7:
                break
            settings.progress.stage = f"racing {len(fits) + count} starts"
            theta = starts.moved(fits.theta[merit.argmax()], count - count // 4)
            fits += self._heat(np.concatenate([theta, starts.fresh(count // 4)]), judge, best)
            after = judge.merit(fits)
            if after.max() <= after[merit.argmax()] + self._tie:
                break
        return fits

    def _heat(self, theta: Array, judge: Judge, record: float) -> Fits:
        """Every start runs briefly. Those that may yet catch the leader run on."""
        arena = self.arenas[0]
        fits, _ = arena.climb(theta, self._tie / 10, 12)
        for passes, lag in (25, 20.0), (60, 5.0), (200, 1.0):
            merit = judge.merit(fits)
            reach = max(record, merit.max()) - lag * max(1, np.sqrt(theta[0].size / 20)) / arena.n
            going = ~fits.converged & (merit >= reach)
            if going.any():
                fits = fits[~going] + arena.climb(fits.theta[going], self._tie / 30, passes)[0]
        return fits

    def _leaders(self, merit: Array) -> Array:
        """The best fit of each optimum that could be the best on all rows."""
        order = np.argsort(-merit, kind="stable")
        distinct = order[np.diff(merit[order], prepend=np.inf) < -self._tie]
        doubt = 0.1 if len(self.arenas) == 1 else 8.0
        return distinct[merit[distinct] >= merit.max() - doubt / self.arenas[0].n][:3]

    def _finish(self, theta: Array, judge: Judge) -> Outcome:
        arena, settings = self.arenas[-1], self.settings
        fits, history = arena.climb(theta, settings.tol, settings.max_iter)
        fit = fits[[judge.at(arena.n).merit(fits).argmax()]]
        fit = replace(fit, theta=fit.theta[:, np.argsort(-fit.theta[0, :, 0], kind="stable")])
        return Outcome(fit, history, judge.collapsed(fit.theta)[0])


def sample_size(model: Model, k: int) -> int:
    """Enough rows to tell the optima apart: several for each dimension of each component."""
    dimensions = min(len(model.columns), 200)
    return max(1500, k * max(100, 8 * dimensions))


def _coreset(model: Model, pool: Block, size: int, k: int, rng: np.random.Generator) -> Block:
    """A weighted sample that favours outlying rows, so that small, distant groups are in it."""
    geometry = Geometry(Rows(model, pool))
    seeds = rng.choice(len(pool), min(k, 4), p=geometry.w / geometry.w.sum())
    gaps = geometry.from_rows(seeds).T.min(axis=0)
    odds = 2 + np.nan_to_num(gaps / max(np.average(gaps, weights=geometry.w), 1e-300))
    drawn = Block(np.arange(len(pool))[:, None], pool.w * odds)
    drawn = Source.of(drawn, len(pool)).sample(size, rng)
    rows = drawn.X[:, 0]
    return replace(pool[rows], weights=drawn.w / odds[rows])
