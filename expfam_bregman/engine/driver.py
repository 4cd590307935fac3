"""The iteration loop of every solver: stopping, history, restarts and progress.

A solver is a first state and a pure ``step`` from state to state. A state is any immutable value
with an ``objective``, which the solver lowers.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from expfam_bregman._types import Array
from expfam_bregman.engine.progress import Progress
from expfam_bregman.threads import ordered_map


class HasObjective(Protocol):
    @property
    def objective(self) -> float: ...


Stop = Callable[[Any, Sequence[float]], bool]


@dataclass(frozen=True)
class Run[State: HasObjective]:
    """The last state, and the objective before the first step and after each one."""

    state: State
    history: Array
    converged: bool

    @property
    def n_iter(self) -> int:
        return len(self.history) - 1


def iterate[State: HasObjective](
    step: Callable[[State], State],
    state: State,
    *,
    stop: Stop,
    max_iter: int,
    progress: Progress | None = None,
) -> Run[State]:
    """Apply ``step`` until ``stop(state, history)`` holds, at most ``max_iter`` times."""
    history = [state.objective]
    while not (converged := bool(stop(state, history))) and len(history) <= max_iter:
        state = step(state)
        history.append(state.objective)
        if progress is not None:
            progress.update(len(history) - 1, state.objective)
    return Run(state, np.array(history), converged)


def _by_objective(run: Run[Any]) -> tuple[bool, float]:
    """NaN compares as false with everything, so a failed first start would otherwise win."""
    return bool(np.isnan(run.state.objective)), run.state.objective


def restart[Start, State: HasObjective](
    solve: Callable[[Start], Run[State]],
    starts: Iterable[Start],
    *,
    n_jobs: int | None = None,
    rank: Callable[[Run[State]], Any] = _by_objective,
) -> tuple[Run[State], Array]:
    """Solve from every start, on threads. Return the run of lowest rank and all objectives.

    Only the best run is kept in memory, and the earliest wins a tie.
    """
    objectives = []

    def noted(run: Run[State]) -> Run[State]:
        objectives.append(run.state.objective)
        return run

    best = min(map(noted, ordered_map(solve, starts, n_jobs)), key=rank)
    return best, np.array(objectives)


def remaining_gain(previous_gain: Any, gain: Any) -> Array:
    """What is still to gain, ``gain`` included, if gains keep shrinking at their present rate.

    This is Aitken's estimate. It is infinite while gains grow, as they do on leaving a plateau.
    """
    with np.errstate(all="ignore"):
        rate = np.divide(gain, previous_gain)
        ahead = np.where((rate >= 0) & (rate < 1), gain / (1 - rate), np.inf)
    return np.where(gain <= 0, 0.0, ahead)


def settled(tol: float, scale: float | None = None) -> Stop:
    """Stop once the remaining gain is at most ``tol`` times ``scale``, by default the objective."""

    def stop(state: Any, history: Sequence[float]) -> bool:
        if len(history) < 3:
            return False
        before, previous, last = history[-3:]
        bound = tol * (abs(last) if scale is None else scale)
        return bool(remaining_gain(before - previous, previous - last) <= bound)

    return stop


def warn_unconverged(solver: str, max_iter: int) -> None:
    warnings.warn(
        f"{solver} did not converge in {max_iter} iterations. Raise max_iter or tol.",
        ConvergenceWarning,
        stacklevel=3,
    )
