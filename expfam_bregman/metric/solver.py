"""Bregman's method for a matrix: project onto one constraint after another, with slack.

Each sweep takes a new random order. With slack γ that shrinks the error by a steady factor per
sweep, where a fixed order can need hundreds of times as many. That factor nears one as γ grows, and
under LogDet Newton's method then takes over.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh

from expfam_bregman._types import Array
from expfam_bregman.engine.driver import iterate
from expfam_bregman.engine.progress import Progress
from expfam_bregman.metric.constraints import Constraints
from expfam_bregman.metric.logdet import LogDetMatrix
from expfam_bregman.metric.newton import newton_step
from expfam_bregman.metric.von_neumann import VonNeumannMatrix

type Learner = LogDetMatrix | VonNeumannMatrix

# Sweeps between two looks at the whole matrix, which cost O(r³).
_ROUND = 20
# Above this γ, Newton's method may take over. It meets hard constraints at no more than the second.
_STIFF, _STIFFEST = 10.0, 1e8
_SOLVED = 1e-3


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
    n_iter: int = 0
    objective: float = 0.0
    stiffness: float = 0.0  # The γ at which Newton's method works, once it has taken over.


def learn(start: Learner, constraints: Constraints, gamma: float, stopping: Stopping) -> Solution:
    """Minimise D(A, start) + γ·Σ D(value, bound) over the constraints that A misses."""
    tol, max_iter, progress = stopping
    rng = np.random.default_rng(0)

    def step(before: Solution) -> Solution:
        if isinstance(before.matrix, LogDetMatrix) and before.stiffness:
            state = _newton(before, before.matrix, constraints, gamma)
        else:
            state = _sweeps(before, constraints, gamma, stopping, rng)
        if gamma == np.inf and state.residual >= tol:
            for weights in (state.multipliers, state.multipliers - before.multipliers):
                if _contradict(constraints, weights) or _outweighed(constraints, weights):
                    raise _infeasible(weights)
        state = replace(state, objective=state.matrix.divergence())
        progress.update(state.n_iter, state.objective)
        return state

    def stop(state: Solution, history: object) -> bool:
        return state.residual < tol or state.n_iter == max_iter

    first = Solution(start, np.zeros(len(constraints.bounds)))
    return iterate(step, first, stop=stop, max_iter=max_iter).state


def _sweeps(
    state: Solution,
    constraints: Constraints,
    gamma: float,
    stopping: Stopping,
    rng: np.random.Generator,
) -> Solution:
    matrix, multipliers, n_iter = state.matrix, state.multipliers.copy(), state.n_iter
    length = min(_ROUND, n_iter + 1) if gamma == np.inf else _ROUND  # Infeasibility shows early.
    for _ in range(min(length, stopping.max_iter - n_iter)):
        order, n_iter = rng.permutation(len(multipliers)), n_iter + 1
        matrix, residual = matrix.swept(constraints, gamma, multipliers, order)
        if not residual >= stopping.tol:
            break
    if np.isnan(residual) or not np.isfinite(multipliers).all():
        if gamma == np.inf:
            raise _infeasible(state.multipliers)
        raise ValueError("The squared distances overflow. Rescale X, and any bounds with it.")
    crawling = gamma > _STIFF and length == _ROUND and residual > state.residual / 10
    return Solution(matrix, multipliers, residual, n_iter, stiffness=_STIFF * crawling)


def _newton(
    state: Solution, matrix: LogDetMatrix, constraints: Constraints, gamma: float
) -> Solution:
    """One step. γ rises tenfold whenever the problem at its present value is nearly solved."""
    hard, stiffness = gamma == np.inf, state.stiffness
    anchor = state.multipliers if hard else np.zeros(len(state.multipliers))
    factor, multipliers, residual = newton_step(matrix.factor(), constraints, stiffness, anchor)
    solved, limit = residual < _SOLVED, _STIFFEST if hard else gamma
    if hard:
        scales = np.where(constraints.sizes > 0, constraints.sizes, constraints.bounds)
        residual = max(residual, np.max(np.abs(multipliers - anchor) * scales) / stiffness)
    elif stiffness < gamma:
        residual = np.inf
    return Solution(
        LogDetMatrix.of(factor, constraints),
        multipliers if solved else anchor,
        residual,
        state.n_iter + 1,
        stiffness=min(10 * stiffness, limit) if solved else stiffness,
    )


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


def _outweighed(constraints: Constraints, weights: Array) -> bool:
    """The same proof from rough weights, for distances: scale up the ceilings until S is
    semidefinite, and see whether they still add up to less than the floors."""
    weights = np.where((constraints.relations * weights < 0) | (constraints.sizes > 0), 0, weights)
    ceilings, floors = np.maximum(weights, 0.0), np.maximum(-weights, 0.0)
    held, pushed = constraints.combined(ceilings), constraints.combined(floors)
    units = np.sqrt(np.diagonal(held + pushed))
    used = np.ix_(units > 0, units > 0)
    if not (floors.any() and np.isfinite(units).all() and units.any()):
        return False
    held, pushed = (S[used] / np.outer(units, units)[used] for S in (held, pushed))
    ratio = eigvalsh(pushed, held + 1e-11 * np.eye(len(held)))[-1]
    enough = floors @ constraints.bounds
    return bool(ratio < 1e3 and (1 + 1e-5) * ratio * (ceilings @ constraints.bounds) < enough)


def _infeasible(weights: Array) -> ValueError:
    worst = np.sort(np.argsort(-np.abs(weights))[: min(5, np.count_nonzero(weights))])
    among = f" (most of all pairs {', '.join(map(str, worst))})" if worst.size else ""
    return ValueError(
        f"The constraints are infeasible: no matrix of full rank meets them all{among}. "
        "Allow slack with a finite gamma, or loosen the bounds."
    )
