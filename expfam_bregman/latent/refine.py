"""Check a fit against a finer and wider grid, and move to that grid until the two agree."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from expfam_bregman.engine.driver import Run
from expfam_bregman.latent.alternate import Restarts
from expfam_bregman.latent.boundary import BoundaryError
from expfam_bregman.latent.grids import GridTooLarge
from expfam_bregman.latent.problem import Problem, State

_MOST_LEVELS = 8
_RETRIES = 3


@dataclass(frozen=True)
class Checked:
    """A fit after ``level`` refinements. ``error`` is how far the next one moves a moment."""

    problem: Problem
    run: Run[State]
    restarts: Restarts
    level: int
    error: float

    def warn_above(self, tol: float, remedy: str) -> None:
        if not self.error <= tol:
            finding = f"changes the fit's moments by {self.error:.2g}"
            warnings.warn(
                f"A finer grid {'does not fit in memory' if np.isnan(self.error) else finding}, so "
                f"the quadrature is not confirmed to {tol:g}. {remedy}",
                ConvergenceWarning,
                stacklevel=3,
            )


def refine(
    build: Callable[[int], Problem],
    first: Callable[[Problem, int], tuple[Run[State], Restarts]],
    again: Callable[[Problem, State], Run[State]],
    affordable: Callable[[int], bool],
    tol: float,
) -> Checked:
    """``build(level)`` poses the problem on a grid, ``first`` solves it and ``again`` continues.

    The fit moves to a level only if that is ``affordable``.
    """
    level = 0
    while True:
        problem = build(level)
        try:
            run, restarts = first(problem, level)
            break
        except BoundaryError:  # A narrow class can fall between the nodes.
            level += 1
            if level > _RETRIES or not affordable(level):
                raise
    while True:
        try:
            finer = build(level + 1)
        except GridTooLarge:
            return Checked(problem, run, restarts, level, np.nan)
        state, other = run.state, finer.evaluate(run.state.multipliers)
        changes = np.abs([other.moments - state.moments, other.target - state.target])
        error = float(np.max(changes / problem.scale)) if other.objective < np.inf else np.inf
        if error <= tol or level == _MOST_LEVELS or not affordable(level + 1):
            return Checked(problem, run, restarts, level, error)
        problem, run, level = finer, again(finer, state), level + 1
