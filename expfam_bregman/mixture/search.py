"""The search for the best optimum: race many starts on a sample, and polish the few that matter."""

from dataclasses import dataclass, replace

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block, Source
from expfam_bregman.mixture.em import Fits, climb
from expfam_bregman.mixture.merit import Judge
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.moves import Moves
from expfam_bregman.mixture.race import AGREED, Arena, Settings, Standings
from expfam_bregman.mixture.starts import Starts
from expfam_bregman.mixture.sweep import row_cost


@dataclass(frozen=True)
class Outcome:
    """The best fit, its history on all rows, and how many of the starts led to it."""

    fit: Fits
    history: Array
    collapsed: Array
    n_starts: int = 1
    n_best: int = 1


class Search:
    """``pool`` is all rows of ``source`` if ``complete``, and otherwise a large sample of them.

    ``single`` is the fit of one component, if the caller has it.
    """

    def __init__(
        self,
        model: Model,
        source: Source,
        pool: Block,
        complete: bool,
        settings: Settings,
        rng: np.random.Generator,
        single: Fits | None = None,
    ) -> None:
        self.model, self.settings, self.rng, self.n_starts = model, settings, rng, 0
        self.pool = Arena(model, pool, complete, settings)
        self.whole = self.pool if complete else Arena(model, source, True, settings)
        if single is None and any(model.each("widths", theta := model.pooled(1, 1))):
            single, _ = climb(self.pool.sweep, theta, tol=1e-8, max_iter=50)
        self.judge = Judge(model, single)

    def run(self) -> Outcome:
        settings, arena = self.settings, self.pool
        if settings.k == 1:
            return self.finish(self.model.pooled(1, 1))
        starts, size = arena.starts(self.rng), sample_size(self.model, settings.k)
        if len(starts.rows.w) <= 1.5 * size:
            standings = self._explore(arena, starts)
        else:
            sample = Arena(self.model, _coreset(starts, size), False, settings)
            standings = self._promote(self._explore(sample, sample.starts(self.rng)), sample, arena)
            if settings.n_init is None:
                standings = self._rearrange(arena, starts, standings, 3, patience=0)
        if arena is not self.whole and arena.contenders(standings).sum() > 1:
            standings, arena = self._promote(standings, arena, self.whole), self.whole
        going = arena.contenders(standings)
        # A rate that was zero on a sample need not be on all rows.
        theta = self.model.pack(standings.theta[..., 0], self.model.each("loosen", standings.theta))
        outcome = self.finish(theta[going], standings.votes[going])
        if outcome.collapsed.any() and not self.judge.collapsed(standings.theta[going]).any():
            # The leader was still on its way to a spike, so the others get their chance.
            outcome = self.finish(theta, standings.votes)
        return replace(outcome, n_starts=self.n_starts)

    def _promote(self, standings: Standings, arena: Arena, larger: Arena) -> Standings:
        self.settings.progress.stage = "comparing the best starts"
        going = arena.contenders(standings)
        return larger.race(standings.theta[going], self.judge, votes=standings.votes[going])

    def _enter(self, theta: Array) -> Array:
        self.n_starts += len(theta)
        self.settings.progress.stage = f"racing {self.n_starts} starts"
        return theta

    def _explore(self, arena: Arena, starts: Starts) -> Standings:
        settings = self.settings
        cost = len(starts.rows.w) * settings.k * row_cost(self.model)
        count = settings.n_init or int(np.clip((6e5 if arena.exact else 2e5) / cost, 8, 32))
        standings = arena.race(self._enter(starts.fresh(count)), self.judge)
        agreed = standings.votes[0] / count
        if settings.n_init or agreed > AGREED:
            return standings
        return self._rearrange(arena, starts, standings, count, 1 + (arena.exact and agreed < 0.1))

    def _rearrange(
        self, arena: Arena, starts: Starts, standings: Standings, count: int, patience: int
    ) -> Standings:
        """Add rounds of moves from the best fit, until ``patience`` rounds in a row gain nothing.

        Without patience, only the few best moves are tried.
        """
        idle = 0
        for _ in range(5 + self.settings.k):
            moves, record = Moves(starts, standings.theta[0]), standings.merit[0]
            if not (arena.exact and patience) and self._is_sound(arena, moves, quick=not patience):
                break
            n_best = count // (4 if idle else 2) if patience else count
            standings = arena.race(self._round(moves, n_best, count), self.judge, standings)
            idle = 0 if standings.merit[0] > record + arena.tie else idle + 1
            if idle >= max(patience, 1):
                break
        return standings

    def _round(self, moves: Moves, n_best: int, count: int) -> Array:
        """The best moves and, to make up ``count``, fresh starts and random moves."""
        theta = [moves.best(n_best)]
        if count > n_best:
            fresh = moves.starts.fresh(count // 4)
            theta += [fresh, moves.random(count - len(fresh) - len(theta[0]))]
        return self._enter(np.concatenate(theta))

    def _is_sound(self, arena: Arena, moves: Moves, quick: bool) -> bool:
        """Whether every component is needed and, unless ``quick``, none is evidently two."""
        chance = (3 + self.model.n_parameters(2) - self.model.n_parameters(1)) / arena.n
        return moves.least_loss() > 3 * chance and (quick or moves.splits[0].max() < chance)

    def finish(self, theta: Array, votes: Array | int = 1) -> Outcome:
        """Climb all the way on all rows, and keep the best, with its components by weight."""
        self.settings.progress.stage = "polishing"
        fits, history = self.whole.climb(theta)
        merit = self.judge.merit(fits, self.whole.n)
        n_best = int(np.sum(votes * (merit >= merit.max() - self.whole.tie)))
        fit = fits[[merit.argmax()]]
        fit = replace(fit, theta=fit.theta[:, np.argsort(-fit.theta[0, :, 0], kind="stable")])
        return Outcome(fit, history, self.judge.collapsed(fit.theta)[0], n_best=n_best)


def sample_size(model: Model, k: int) -> int:
    """Enough rows to tell the optima apart: several for each dimension of each component."""
    dimensions = min(len(model.columns), 200)
    return max(1500, k * max(100, 8 * dimensions))


def _coreset(pool: Starts, size: int) -> Block:
    """A weighted sample that favours outlying rows, so that small, distant groups are in it."""
    block, geometry = pool.rows.block, pool.geometry
    gaps = geometry.from_rows(pool.random_rows((min(pool.k, 4),))).min(axis=0)
    odds = 2 + np.nan_to_num(gaps / max(np.average(gaps, weights=geometry.w), 1e-300))
    numbered = Block(np.arange(len(block))[:, None], block.w * odds)
    drawn = Source.of(numbered, len(block)).sample(size, pool.rng)
    rows = drawn.X[:, 0]
    return replace(block[rows], weights=drawn.w / odds[rows])
