"""The alternation of the two projections, its acceleration, and the choice among starts."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.checks import check_choice, check_count, check_number
from expfam_bregman.engine.driver import Run, iterate
from expfam_bregman.engine.progress import Progress
from expfam_bregman.latent.boundary import BoundaryError, unattainable
from expfam_bregman.latent.model import FORWARD_STEPS
from expfam_bregman.latent.problem import Problem, State
from expfam_bregman.latent.starts import threads
from expfam_bregman.threads import ordered_map


@dataclass(frozen=True)
class Settings:
    """How to run AM-IS. :func:`amis` documents the fields."""

    tol: float
    max_iter: int
    accelerate: bool = True
    forward: str = "newton"
    forward_steps: int | None = None
    select: str = "fit"
    n_jobs: int | None = None
    longest_leap: float = 4096.0

    def __post_init__(self) -> None:
        check_number(self.tol, "tol")
        check_count(self.max_iter, "max_iter", 0)
        check_choice(self.accelerate, "accelerate", (True, False))
        check_choice(self.forward, "forward", FORWARD_STEPS)
        check_choice(self.select, "select", ("fit", "lmb"))
        if self.forward_steps is not None:
            check_count(self.forward_steps, "forward_steps")

    def shortened(self) -> Settings:
        """Enough to tell good starts from bad. The LMB rule needs them nearer their limits."""
        tol, most = (1e-4, 25) if self.select == "fit" else (1e-6, 200)
        # The tolerance also sets how exact each projection is, and plain iterates must stay so.
        tol = max(self.tol, tol) if self.accelerate else self.tol
        return replace(self, tol=tol, max_iter=min(self.max_iter, most))


@dataclass(frozen=True)
class Restarts:
    """Where each start was when they were ranked.

    That is B(p; q), B(q; q₀), whether it had converged and whether its classes differed.
    ``pandas.DataFrame(vars(restarts))`` makes a table of it.
    """

    objective: Array
    divergence_to_q0: Array
    converged: Array
    distinct: Array


def alternate(
    problem: Problem, multipliers: Array, settings: Settings, progress: Progress | None = None
) -> Run[State]:
    """Project back and forth from ``multipliers`` until the moments agree."""
    most = settings.forward_steps or FORWARD_STEPS[settings.forward]
    initial = problem.evaluate(multipliers)

    def plain(state: State) -> State:
        # Newton's last digits are nearly free. Scaling's are not, and the next target will differ.
        rough = settings.forward == "scaling" and settings.tol > 0 and state is not initial
        exact = min(max(settings.tol, 1e-10), state.residual) / 100
        tol = state.residual / 10 if rough else exact
        found, residual = problem.model.match(
            state.target, state.multipliers, settings.forward, tol, most
        )
        if settings.forward_steps is None and not residual <= tol:
            _check_attained(problem, residual)
        moved = problem.evaluate(found)
        # Next to a pole of g, θ can round out of its domain when it is rebuilt from λ.
        return moved if moved.objective < np.inf else state

    def accelerated(state: State) -> State:
        """SQUAREM: two steps, a leap along their parabola, and a step from there if that pays."""
        first = plain(state)
        if first.residual <= settings.tol:
            return first
        second = plain(first)
        move = (first.moments - state.moments) / problem.scale
        turn = (second.moments - first.moments) / problem.scale - move
        slope = first.multipliers - state.multipliers
        bend = second.multipliers - first.multipliers - slope
        turning = float(turn @ turn)
        length = (
            min((float(move @ move) / turning) ** 0.5, settings.longest_leap) if turning else 1.0
        )
        while length > 1:
            leap = problem.evaluate(state.multipliers + 2 * length * slope + length**2 * bend)
            if leap.objective <= state.objective + state.rounding:
                try:
                    landed = plain(leap)
                except BoundaryError:
                    break
                if landed.objective <= second.objective + second.rounding:
                    return landed
            length /= 3
        return second

    return iterate(
        accelerated if settings.accelerate else plain,
        initial,
        stop=lambda state, _: state.residual <= settings.tol,
        max_iter=settings.max_iter,
        progress=progress,
    )


def finish(
    problem: Problem, run: Run[State], settings: Settings, progress: Progress | None = None
) -> Run[State]:
    """Continue a run that was cut short, as one history."""
    if run.state.residual <= settings.tol or run.n_iter >= settings.max_iter:
        return run
    rest = replace(settings, max_iter=settings.max_iter - run.n_iter)
    last = alternate(problem, run.state.multipliers, rest, progress)
    return replace(last, history=np.r_[run.history[:-1], last.history])


def with_moments(problem: Problem, moments: Array) -> Array:
    """The multipliers of the model that has ``moments``, found from q₀."""
    found, residual = problem.model.match(moments, np.zeros(len(moments)), "newton", 1e-10, 200)
    _check_attained(problem, residual)
    for _ in range(60):  # θ may have rounded out of its domain; q₀ is well inside.
        if problem.model.summary(found)[0] < np.inf:
            return found
        found = found / 2
    raise unattainable("Rescale the features, or raise smoothing.")


def resume(problem: Problem, state: State) -> Array:
    """Multipliers for ``problem`` that continue from a fit on another grid or sample."""
    if problem.evaluate(state.multipliers).residual < 0.5:
        return state.multipliers
    return with_moments(problem, state.target)


def search(
    problem: Problem, starts: Iterable[Array], settings: Settings, progress: Progress | None = None
) -> tuple[Run[State], Restarts]:
    """Alternate from each table of memberships in ``starts``. Those that collapse are dropped."""

    def solve(shares: Array) -> Run[State] | BoundaryError:
        try:
            first = with_moments(problem, problem.moments_of(shares))
            return alternate(problem, first, settings, progress)
        except BoundaryError as error:
            return error

    n_jobs = threads(problem.rows.shape[0] * problem.rows.n_features, settings.n_jobs)
    outcomes: list[Any] = list(ordered_map(solve, starts, n_jobs))
    runs = [outcome for outcome in outcomes if isinstance(outcome, Run)]
    if not runs:
        raise outcomes[0]
    scores = score(problem, runs)
    eligible = scores.converged & scores.distinct
    if settings.select == "lmb":
        if eligible.any():
            return runs[np.where(eligible, scores.divergence_to_q0, np.inf).argmin()], scores
        warnings.warn(
            "No start converged with distinct classes, so the LMB rule had nothing to choose from "
            "and the best fit was kept. Raise n_init or max_iter.",
            stacklevel=3,
        )
    return runs[scores.objective.argmin()], scores


def score(problem: Problem, runs: list[Run[State]]) -> Restarts:
    return Restarts(
        np.array([run.state.objective for run in runs]),
        np.array([problem.divergence_to_q0(run.state) for run in runs]),
        np.array([run.converged for run in runs]),
        np.array([problem.distinct(run.state) for run in runs]),
    )


def _check_attained(problem: Problem, residual: float) -> None:
    # On a table the backward projection itself has the moments, so any shortfall is a partial step.
    if problem.model is not problem.rows and not residual <= 1e-3:
        raise unattainable(
            "A class has collapsed on too few distinct values, or the grid cannot resolve it. Use "
            "fewer classes or features, raise smoothing, or treat the column as discrete."
        )
