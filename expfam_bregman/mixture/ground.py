"""Rows in memory, on which starts are made and optima are examined."""

from dataclasses import replace

import numpy as np

from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.fused import share_out
from expfam_bregman.mixture.merit import Judge
from expfam_bregman.mixture.moves import Moves
from expfam_bregman.mixture.race import Arena, Standings
from expfam_bregman.mixture.starts import Starts
from expfam_bregman.mixture.sweep import row_cost

_ALIKE = 2.0  # A standard error of the difference between two total log-likelihoods.


class Ground:
    """An arena on a block, with the means to make starts there."""

    def __init__(self, arena: Arena, judge: Judge, rng: np.random.Generator) -> None:
        assert isinstance(arena.rows, Block)
        self.arena, self.judge = arena, judge
        self.starts = Starts(arena.model, arena.rows, arena.settings.k, arena.pull, rng)
        self._moves: Moves | None = None

    def afford(self, nanoseconds: float, least: int, most: int) -> int:
        """How many starts can share a pass of about that length."""
        cost = len(self.starts.rows.w) * self.starts.k * row_cost(self.arena.model)
        return int(min(max(nanoseconds / cost, least), most))

    def moves(self, standings: Standings) -> Moves:
        """Those from the leader."""
        if self._moves is None or not np.array_equal(self._moves.theta, standings.theta[0]):
            self._moves = Moves(self.arena, self.starts, self.judge, standings.theta[0].copy())
        return self._moves

    def rivals(self, standings: Standings) -> Standings:
        """The optima that could be the best on other rows than these.

        Each has fitted some noise, and its distance from the leader has a standard error, which is
        large where the two divide the rows differently.
        """
        if len(standings.theta) == 1:
            return standings
        shares = self.starts.rows.w / self.starts.rows.w.sum()
        scores = (self.starts.scores(theta[None]) for theta in standings.theta)
        densities = np.concatenate([share_out(own, shares) for own in scores])
        gaps = np.nan_to_num(densities - densities[0]).clip(-1e9, 1e9)
        gaps = (gaps - (gaps @ shares)[:, None]) * shares
        errors = np.array([np.linalg.norm(gaps - own, axis=1) for own in gaps])
        # Starts that stopped at different points of one flat ridge agree on every row.
        first = (errors * self.arena.n < _ALIKE).argmax(axis=1)
        distinct = first == np.arange(len(first))
        near = standings.merit >= standings.merit[0] - 1.5 * self.arena.noise - 2.5 * errors[0]
        votes = np.bincount(first, standings.votes, len(first)).astype(int)
        return replace(standings, votes=votes)[distinct & near]
