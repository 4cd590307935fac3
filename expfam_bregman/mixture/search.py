"""The search for the best optimum: race many starts on a sample, and polish the few that matter."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block, Source, spans
from expfam_bregman.engine.progress import Progress
from expfam_bregman.mixture.em import Fits, climb
from expfam_bregman.mixture.merit import Judge
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.moves import Moves
from expfam_bregman.mixture.starts import Starts
from expfam_bregman.mixture.sweep import Sweep, row_cost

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
    """Rows on which fits climb and are judged: all of them if ``exact``, or else a sample."""

    def __init__(
        self,
        model: Model,
        rows: Block | Source,
        exact: bool,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.rows, self.exact, self.settings, self.rng = (
            model,
            rows,
            exact,
            settings,
            rng,
        )
        self.n = model.survey.n_observations
        if isinstance(rows, Block):
            self.sweep = Sweep.of(model, rows, 4 * settings.k, settings.n_jobs)
            self.n = self.n if exact else len(rows)
        else:
            self.sweep = Sweep(model, rows)
        # Fits this close are the same optimum. On a sample, far larger gaps are only noise.
        self.tie = max((0.01 if exact else 0.3) / self.n, 1e-9)
        self.noise = np.sqrt(max(20, model.n_parameters(settings.k))) / self.n

    @cached_property
    def starts(self) -> Starts:
        assert isinstance(self.rows, Block)
        return Starts(self.model, self.rows, self.settings.k, self.rng)

    def race(self, theta: Array, judge: Judge, record: float = -np.inf) -> Fits:
        """Climb until the order is clear. Starts that cannot catch the leader are left behind."""
        settings, heats = self.settings, []
        for batch in spans(len(theta), _STACKED // theta[0].size):
            fits, _ = climb(
                self.sweep,
                theta[batch],
                tol=self.tie / 20,
                max_iter=min(settings.max_iter, 400 if settings.accelerate else 4000),
                accelerate=settings.accelerate,
                progress=settings.progress,
                hopeless=_Stewards(self, judge, record),
            )
            heats.append(fits)
            record = max(record, judge.merit(fits, self.n).max())
        return sum(heats[1:], heats[0])

    def leaders(self, merit: Array) -> Array:
        """The best fit of each optimum that could be the best on all rows, best first."""
        order = np.argsort(-merit, kind="stable")
        distinct = order[np.diff(merit[order], prepend=np.inf) < -self.tie]
        doubt = 5 * self.tie if self.exact else 1.5 * self.noise
        return distinct[merit[distinct] >= merit.max() - doubt][:3] if distinct.size else order[:1]


class _Stewards:
    """Marks the starts that would stay far behind even if they kept up their pace for long."""

    def __init__(self, arena: Arena, judge: Judge, record: float) -> None:
        self.arena, self.judge, self.record = arena, judge, record
        self.earlier: Array | float = -np.inf

    def __call__(self, fits: Fits) -> Array:
        merit, passes = self.judge.merit(fits, self.arena.n), fits.n_iter.max()
        with np.errstate(invalid="ignore"):
            pace, self.earlier = fits.log_likelihood - self.earlier, fits.log_likelihood
            # Early on, a start may be resting on a plateau.
            grace = self.arena.noise * (20 / passes) ** 2
            return merit + 12 * pace + grace < max(self.record, merit.max())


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
        self.arenas = [Arena(model, pool, complete, settings, rng)]
        if not complete:
            self.arenas.append(Arena(model, source, True, settings, rng))
        first = self.arenas[0]
        single, _ = climb(first.sweep, model.pooled(1, 1), tol=1e-8, max_iter=50)
        self.judge = Judge(model, single)

    def run(self) -> Outcome:
        settings, arenas = self.settings, self.arenas
        if settings.k == 1:
            return self.finish(self.model.pooled(1, 1))
        size, pool = sample_size(self.model, settings.k), arenas[0].starts
        if len(pool.rows.w) > 1.5 * size:
            arenas = [Arena(self.model, _coreset(pool, size), False, settings, self.rng), *arenas]
        fits = self._explore(arenas[0])
        merit = self.judge.merit(fits, arenas[0].n)
        leaders = arenas[0].leaders(merit)
        n_starts, theta = len(fits), fits.theta[leaders]
        counts = (np.abs(merit - merit[leaders, None]) <= arenas[0].tie).sum(axis=1)
        settings.progress.stage = "polishing"
        for arena in arenas[1:]:
            if arena is arenas[-1] and len(theta) == 1 and not isinstance(arena.rows, Block):
                break
            fits = arena.race(theta, self.judge)
            if isinstance(arena.rows, Block) and settings.n_init is None:
                fits = self._rearrange(arena, fits, 3, patience=0)
            merit = self.judge.merit(fits, arena.n)
            leaders, counts = arena.leaders(merit), np.r_[counts, np.ones(len(fits) - len(theta))]
            counts = (np.abs(merit - merit[leaders, None]) <= arena.tie) @ counts
            n_starts, theta = n_starts + len(fits) - len(theta), fits.theta[leaders]
        return replace(self.finish(theta), n_starts=n_starts, n_best=int(counts[0]))

    def _explore(self, arena: Arena) -> Fits:
        settings = self.settings
        cost = len(arena.starts.rows.w) * settings.k * row_cost(self.model)
        count = settings.n_init or int(np.clip((6e5 if arena.exact else 2e5) / cost, 8, 32))
        settings.progress.stage = f"racing {count} starts"
        fits = arena.race(arena.starts.fresh(count), self.judge)
        merit = self.judge.merit(fits, arena.n)
        agreed = np.mean(merit >= merit.max() - arena.tie)
        if settings.n_init or agreed >= 0.7:
            return fits
        return self._rearrange(arena, fits, count, patience=1 + (arena.exact and agreed < 0.1))

    def _rearrange(self, arena: Arena, fits: Fits, count: int, patience: int) -> Fits:
        """Add rounds of moves from the best fit, until ``patience`` rounds in a row gain nothing.

        Without patience, only the few best moves are tried.
        """
        idle = 0
        for _ in range(5 + self.settings.k):
            self.settings.progress.stage = f"racing {len(fits) + count} starts"
            merit = self.judge.merit(fits, arena.n)
            moves = Moves(arena.starts, fits.theta[merit.argmax()])
            if not (arena.exact and patience) and self._is_sound(arena, moves, quick=not patience):
                break
            theta = [moves.best(count // (4 if idle else 2) if patience else count)]
            if patience:
                fresh = arena.starts.fresh(count // 4)
                theta += [fresh, moves.random(count - len(fresh) - len(theta[0]))]
            fits += arena.race(np.concatenate(theta), self.judge, merit.max())
            after = self.judge.merit(fits, arena.n)
            idle = 0 if after.max() > after[merit.argmax()] + arena.tie else idle + 1
            if idle >= max(patience, 1):
                break
        return fits

    def _is_sound(self, arena: Arena, moves: Moves, quick: bool) -> bool:
        """Whether every component is needed and, unless ``quick``, none is evidently two."""
        chance = (3 + self.model.n_parameters(2) - self.model.n_parameters(1)) / arena.n
        return moves.least_loss() > 3 * chance and (quick or moves.splits[0].max() < chance)

    def finish(self, theta: Array) -> Outcome:
        """Climb all the way on all rows, and keep the best, with its components by weight."""
        arena, settings = self.arenas[-1], self.settings
        fits, history = climb(
            arena.sweep,
            theta,
            tol=settings.tol,
            max_iter=settings.max_iter,
            accelerate=settings.accelerate,
            progress=settings.progress,
        )
        fit = fits[[self.judge.merit(fits, arena.n).argmax()]]
        fit = replace(fit, theta=fit.theta[:, np.argsort(-fit.theta[0, :, 0], kind="stable")])
        return Outcome(fit, history, self.judge.collapsed(fit.theta)[0])


def sample_size(model: Model, k: int) -> int:
    """Enough rows to tell the optima apart: several for each dimension of each component."""
    dimensions = min(len(model.columns), 200)
    return max(1500, k * max(100, 8 * dimensions))


def _coreset(pool: Starts, size: int) -> Block:
    """A weighted sample that favours outlying rows, so that small, distant groups are in it."""
    block, geometry = pool.rows.block, pool.geometry
    gaps = geometry.from_rows(pool.random_rows((min(pool.k, 4),))).T.min(axis=0)
    odds = 2 + np.nan_to_num(gaps / max(np.average(gaps, weights=geometry.w), 1e-300))
    numbered = Block(np.arange(len(block))[:, None], block.w * odds)
    drawn = Source.of(numbered, len(block)).sample(size, pool.rng)
    rows = drawn.X[:, 0]
    return replace(block[rows], weights=drawn.w / odds[rows])
