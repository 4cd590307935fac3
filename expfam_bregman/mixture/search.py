"""The search for the best optimum: race many starts on a sample, and polish the few that matter."""

from dataclasses import dataclass, replace

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block, Source
from expfam_bregman.mixture.em import Fits, climb
from expfam_bregman.mixture.ground import Ground
from expfam_bregman.mixture.merit import Judge
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.moves import Moves
from expfam_bregman.mixture.race import AGREED, Arena, Settings, Standings
from expfam_bregman.mixture.starts import Starts

_MANY = 32  # Starts in one round.
_FINALISTS = 3  # The most optima that are compared on all rows.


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
        if self.settings.k == 1:
            return self.finish(self.model.pooled(1, 1))
        standings = self._standings()
        going = standings.merit >= standings.merit[0] - 5 * self.whole.tie
        theta = self.model.loosen(standings.theta)
        outcome = self.finish(theta[going], standings.votes[going])
        if outcome.collapsed.any() and not self.judge.collapsed(standings.theta[going]).any():
            # The leader was still on its way to a spike, so the others get their chance.
            outcome = self.finish(theta, standings.votes)
        return replace(outcome, n_starts=self.n_starts)

    def _standings(self) -> Standings:
        """Search the fewest rows that may do, and take whatever they leave open to more."""
        pool, size = (
            Ground(self.pool, self.judge, self.rng),
            sample_size(self.model, self.settings.k),
        )
        if len(pool.starts.rows.w) <= 1.5 * size:
            standings = self._explore(pool)
        else:
            standings, is_clear = self._scout(_coreset(pool.starts, size))
            standings = self._promote(standings, self.pool)
            in_doubt = len(standings.theta) > 1
            if self.judge.collapsed(standings.theta[:1]).any():
                # The sample hid a pile of ties. Moves would keep the spike, so begin again.
                again = self._explore(pool)
                standings = standings.merged(again.theta, again.merit, again.votes, self.pool.tie)
            elif is_clear and not in_doubt:
                return standings
            elif not self.settings.n_init:
                standings = self._rearrange(pool, standings, pool.afford(2e6, 4, 16), int(in_doubt))
        return standings if self.pool is self.whole else self._confirm(pool, standings)

    def _scout(self, rows: Block) -> tuple[Standings, bool]:
        """The optima that a sample leaves in the running, and whether its best wants no moves."""
        sample = Ground(Arena(self.model, rows, False, self.settings), self.judge, self.rng)
        standings = sample.rivals(self._explore(sample))
        return standings, bool(self.settings.n_init) or sample.moves(standings).is_sound

    def _explore(self, ground: Ground) -> Standings:
        exact = ground.arena.exact
        count = self.settings.n_init or ground.afford(6e5 if exact else 2e5, 8, _MANY)
        standings = ground.arena.race(self._enter(ground.starts.fresh(count)), self.judge)
        agreed = standings.votes[0] / count
        if self.settings.n_init or (agreed > AGREED and count == _MANY):
            return standings
        if ground.starts.is_sticky and agreed >= AGREED:
            # Among countless optima, starts would not agree on a component that is not needed.
            return standings
        if exact and agreed == 1:
            return self._rearrange(ground, standings, count, 0)
        return self._rearrange(ground, standings, count, 1 if exact and agreed >= 0.1 else 2)

    def _rearrange(
        self, ground: Ground, standings: Standings, count: int, patience: int
    ) -> Standings:
        """Add rounds of moves from the best fit, until ``patience`` rounds in a row gain nothing.

        Without patience, there are rounds only while some component is not needed.
        """
        arena, idle = ground.arena, 0
        for _ in range(5 + self.settings.k):
            moves, record = ground.moves(standings), standings.merit[0]
            if (not arena.exact and moves.is_sound) if patience else moves.needs_all:
                break
            n_best = count // (4 if idle else 2)
            standings = arena.race(self._round(moves, n_best, count), self.judge, standings)
            gained = standings.merit[0] > record + arena.gain
            idle = 0 if gained else idle + 1
            if idle >= max(patience, 1):
                break
        return standings

    def _round(self, moves: Moves, n_best: int, count: int) -> Array:
        """The best moves and, to make up ``count``, fresh starts and other moves."""
        theta = [moves.best(n_best), moves.starts.fresh(count // 4)]
        rest = moves.released if moves.starts.crosses else moves.random
        return self._enter(np.concatenate([*theta, rest(count - sum(map(len, theta)))]))

    def _confirm(self, pool: Ground, standings: Standings) -> Standings:
        """From the standings on the pool to those on all rows."""
        if self.settings.n_init or pool.moves(standings).needs_all:
            rivals = pool.rivals(standings)[:_FINALISTS]
            return self._promote(rivals, self.whole) if len(rivals.theta) > 1 else standings
        # A component that the pool does not need has settled on a chance clump of its rows, and
        # would stay there. All rows may have a use for it.
        more = self._enter(np.concatenate([pool.moves(standings).best(1), pool.starts.fresh(1)]))
        theta, votes = np.concatenate([standings.theta[:1], more]), [standings.votes[0], 1, 1]
        return self.whole.race(self.model.loosen(theta), self.judge, votes=np.array(votes))

    def _promote(self, standings: Standings, larger: Arena) -> Standings:
        self.settings.progress.stage = "comparing the best starts"
        return larger.race(self.model.loosen(standings.theta), self.judge, votes=standings.votes)

    def _enter(self, theta: Array) -> Array:
        self.n_starts += len(theta)
        self.settings.progress.stage = f"racing {self.n_starts} starts"
        return theta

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
