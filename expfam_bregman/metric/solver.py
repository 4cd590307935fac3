"""Bregman's method for a matrix: project onto one constraint after another, with slack.

Each sweep takes a new random order. With slack γ that shrinks the error by a steady factor per
sweep, where a fixed order can need hundreds of times as many.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.driver import iterate
from expfam_bregman.engine.progress import Progress
from expfam_bregman.metric.constraints import Constraints
from expfam_bregman.metric.logdet import LogDetMatrix
from expfam_bregman.metric.von_neumann import VonNeumannMatrix

Learner: TypeAlias = LogDetMatrix | VonNeumannMatrix

# Sweeps between two looks at the whole matrix, which cost O(r³).
_ROUND = 20


class Stopping(NamedTuple):
    tol: float
    max_iter: int
    progress: Progress


@dataclass(frozen=True)
class Solution:
    """``objective`` is the divergence from the start, to which the caller adds the slack's."""

    matrix: Learner
    multipliers: Array
    residual: float = np.inf
    n_sweeps: int = 0
    objective: float = 0.0


def learn(start: Learner, constraints: Constraints, gamma: float, stopping: Stopping) -> Solution:
    """Minimise D(A, start) + γ·Σ D(value, bound) over the constraints that A misses."""
    tol, max_iter, progress = stopping
    rng, m = np.random.default_rng(0), len(constraints.bounds)

    def step(state: Solution) -> Solution:
        matrix, multipliers, n_sweeps = state.matrix, state.multipliers.copy(), state.n_sweeps
        for _ in range(min(_ROUND, max_iter - n_sweeps)):
            matrix, residual = matrix.swept(constraints, gamma, multipliers, rng.permutation(m))
            n_sweeps += 1
            if not residual >= tol:
                break
        if np.isnan(residual) or not np.isfinite(multipliers).all():
            if gamma == np.inf:
                raise _infeasible(state.multipliers)
            raise ValueError("The squared distances overflow. Rescale X, and any bounds with it.")
        if gamma == np.inf and residual >= tol:
            for weights in (multipliers, multipliers - state.multipliers):
                if _contradict(constraints, weights):
                    raise _infeasible(weights)
        objective = matrix.divergence()
        progress.update(n_sweeps, objective)
        return Solution(matrix, multipliers, residual, n_sweeps, objective)

    def stop(state: Solution, history: object) -> bool:
        return state.residual < tol or state.n_sweeps == max_iter

    return iterate(step, Solution(start, np.zeros(m)), stop=stop, max_iter=max_iter).state


def _contradict(constraints: Constraints, weights: Array) -> bool:
    """Farkas' lemma: whether the constraints add up to tr(A·S) < 0 for a semidefinite S."""
    weights = np.where(constraints.relations * weights < 0, 0.0, weights)
    shortfall = -weights @ constraints.bounds
    if not shortfall > 1e-9 * (np.abs(weights) @ np.abs(constraints.bounds)):
        return False
    squares = np.abs(weights) @ (constraints.plus**2 + constraints.minus**2)
    units = np.sqrt(np.where(squares > 0, squares, 1.0))
    lowest = np.linalg.eigvalsh(constraints.combined(weights) / units / units[:, None])[0]
    # If S falls short by this little, the terms of a feasible A would have to cancel to ten digits.
    return bool(lowest >= -1e-10 * shortfall / (np.abs(weights) @ np.abs(constraints.bounds)))


def _infeasible(weights: Array) -> ValueError:
    worst = np.sort(np.argsort(-np.abs(weights))[: min(5, np.count_nonzero(weights))])
    among = f" (most of all pairs {', '.join(map(str, worst))})" if worst.size else ""
    return ValueError(
        f"The constraints are infeasible: no matrix of full rank meets them all{among}. "
        "Allow slack with a finite gamma, or loosen the bounds."
    )
