"""Check a fit against a finer and wider grid, and move to that grid until the two agree."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from expfam_bregman.engine.driver import Run
from expfam_bregman.engine.progress import Progress
from expfam_bregman.latent.alternate import Restarts, Settings, alternate, finish, resume
from expfam_bregman.latent.boundary import BoundaryError
from expfam_bregman.latent.grids import GridTooLarge
from expfam_bregman.latent.model import AdditiveModel
from expfam_bregman.latent.problem import Problem, State

# How many times each axis has been refined.
Refinement = tuple[int, ...]

_MOST_LEVELS = 10
_MOST_MOVES = 8
_RETRIES = 3


@dataclass(frozen=True)
class Checked:
    """A fit on a refined grid. ``error`` is how far refining any axis again moves a moment."""

    problem: Problem
    run: Run[State]
    restarts: Restarts
    levels: Refinement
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
    build: Callable[[Refinement], Problem],
    first: Callable[[Problem, Refinement], tuple[Run[State], Restarts]],
    affordable: Callable[[Refinement], bool],
    adjustable: Sequence[bool],
    grid_tol: float,
    settings: Settings,
    progress: Progress,
    *,
    start: ArrayLike | None = None,
    follow: Callable[[Problem, Refinement, State], bool] | None = None,
) -> Checked:
    """Finish the short run that ``first`` makes, in bursts with a check of the grid after each.

    ``build`` poses the problem on a grid. Each ``adjustable`` axis is checked on its own, and those
    that fail are refined if that is ``affordable``. The fit begins anew from ``start``, if given.

    For an unbounded z, ``follow`` moves the nodes to where the fit is and says whether it did.
    Quadrature error pushes the free scale of such a z about, so the residual may stall near it.
    """
    levels = (0,) * len(adjustable)
    while True:
        problem = build(levels)
        try:
            run, restarts = first(problem, levels)
            break
        except BoundaryError:  # A narrow class can fall between the nodes.
            levels = _raised(levels, adjustable)
            if not 0 < max(levels) <= _RETRIES or not affordable(levels):
                raise
    best, moves = run, 0
    while True:
        errors = np.zeros(len(levels))
        for axis in np.flatnonzero(adjustable):
            finer = _raised(levels, np.arange(len(levels)) == axis)
            errors[axis] = _change(problem, partial(build, finer), run.state)
        error, finer = float(errors.max()), _raised(levels, errors > grid_tol)
        can_refine = finer != levels and max(finer) <= _MOST_LEVELS and not np.isnan(error)
        may_move = error > grid_tol and moves < _MOST_MOVES
        moved = may_move and follow is not None and follow(problem, levels, run.state)
        if moved or (can_refine and affordable(finer)):
            levels, moves = (levels, moves + 1) if moved else (finer, moves)
            problem = build(levels)
            if start is None:
                multipliers = resume(problem, run.state)
            else:
                multipliers = cast(AdditiveModel, problem.model).check_start(start)
            best = run = alternate(problem, multipliers, settings.shortened(), progress)
            continue
        residual, least = run.state.residual, best.state.residual
        gaining = run is best or residual <= least / 2
        best = run if residual < least else best
        converged = residual <= settings.tol
        if follow and not (converged or gaining) and best.state.residual <= 3 * error:
            run, converged = best, True  # Further steps would only drift along the scale of z.
        if converged or run.n_iter >= settings.max_iter:
            return Checked(problem, replace(run, converged=converged), restarts, levels, error)
        burst = replace(settings, max_iter=min(settings.max_iter, 3 * run.n_iter // 2 + 10))
        run = finish(problem, run, burst, progress)


def _raised(levels: Refinement, which: Iterable[bool]) -> Refinement:
    return tuple(level + bool(step) for level, step in zip(levels, which, strict=True))


def _change(problem: Problem, finer: Callable[[], Problem], state: State) -> float:
    try:
        other = finer().evaluate(state.multipliers)
    except GridTooLarge:
        return np.nan
    changes = np.abs([other.moments - state.moments, other.target - state.target])
    return float(np.max(changes / problem.scale)) if other.objective < np.inf else np.inf
