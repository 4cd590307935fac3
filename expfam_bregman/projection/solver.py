"""Ascent on the dual, one block at a time: the linear constraints, then each convex set."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.forward import is_interior
from expfam_bregman.convex.legendre import Legendre, Separable
from expfam_bregman.engine.driver import iterate
from expfam_bregman.engine.progress import Progress
from expfam_bregman.projection.barrier import can_follow, follow_barrier
from expfam_bregman.projection.cyclic import Sweep
from expfam_bregman.projection.feasibility import Cut, culprits, infeasible, least_violation_weights
from expfam_bregman.projection.newton import NewtonSteps
from expfam_bregman.projection.system import System

Step = Callable[[Array, Array], tuple[Array, Array]]

# Iterations between two checks for a stall.
_ROUND = 10
# Steps after which a round of Newton's method that gains little hands over to the barrier method.
_SLOW = 30
# Rounds without progress after which Newton's method has met its rounding error.
_PATIENCE = 20
# A user's projection may be no more exact than this.
_SET_ACCURACY = 1e-7
_LP_SECONDS = 10.0
# How far θ may be from what the multipliers make it, relative to the terms of that sum.
_DRIFT = 1e-12


@dataclass(frozen=True)
class State:
    """θ = ∇φ(x0) − Aᵀ·multipliers − Σ corrections, and the point g(θ)."""

    natural: Array
    point: Array
    multipliers: Array
    corrections: tuple[Array, ...]
    residual: float = np.inf
    n_iter: int = 0
    stuck: bool = False
    exact: bool = False

    @property
    def over(self) -> bool:
        return self.stuck or self.exact

    @property
    def objective(self) -> float:
        return self.residual


class Solver:
    """Projects a point ``x0`` of the interior. Each of ``sets`` projects onto one convex set."""

    def __init__(
        self,
        generator: Legendre,
        x0: Array,
        system: System,
        sets: Sequence[Callable[[Array], Array]],
        method: str,
        tol: float,
    ) -> None:
        self.generator, self.dual, self.x0 = generator, generator.conjugate, x0
        self.system, self.sets, self.tol = system, sets, tol
        self.natural0 = generator.gradient(x0)
        self.is_newton = method == "newton" and not sets
        self.linear: Step = NewtonSteps(generator, system)
        if method == "cyclic":
            self.linear = (
                Sweep(generator, system) if isinstance(generator, Separable) else self._row_by_row
            )
        # A sum of x0 and a step cannot be more exact than the rounding of x0.
        self.floor = 1e-5 * np.abs(x0) if generator.shift_invariant else 0.0
        self._may_follow = self.is_newton and can_follow(generator, system)
        self._began, self._next_program, self._next_cycle_test = time.monotonic(), 0.0, _ROUND

    def solve(self, max_iter: int, progress: Progress) -> State:
        def step(before: State) -> State:
            state = before
            for _ in range(min(_ROUND, max_iter - state.n_iter)):
                if (state := self._advance(state)).over and (state := self._anchored(state)).over:
                    break
            last = state.stuck or state.n_iter == max_iter
            if last or state.residual > before.residual / 2:
                if state.residual > self.tol and (state.stuck or _SLOW <= state.n_iter < max_iter):
                    state = self._by_barrier(state)
                if state.residual <= self.tol:
                    return replace(state, stuck=True)
                self._require_feasible(state, before, last)
            if not state.over:
                progress.update(state.n_iter, self.generator.bregman(state.point, self.x0).sum())
            return state

        def stop(state: State, residuals: Sequence[float]) -> bool:
            recent, earlier = residuals[-_PATIENCE:], residuals[:-_PATIENCE]
            stalled = self.is_newton and min(recent) > 0.9 * min(earlier, default=np.inf)
            return state.over or state.n_iter == max_iter or stalled

        with np.errstate(all="ignore"):
            start = self._state(self.natural0, np.zeros(len(self.system.b)), 0, self.x0)
            if self.sets:
                zeros = tuple(np.zeros(len(self.x0)) for _ in self.sets)
                start = State(start.natural, start.point, start.multipliers, zeros)
            return iterate(step, start, stop=stop, max_iter=max_iter).state

    def _state(
        self,
        natural: Array,
        multipliers: Array,
        n_iter: int,
        point: Array | None = None,
        moved: float = 0.0,
    ) -> State:
        """Measure a point, which is g(θ) by default. Convex sets have ``moved`` it so far."""
        if isinstance(self.linear, NewtonSteps) and not self.generator.shift_invariant:
            at, _, residual = self.linear.measure(natural, multipliers, point)
            point = at.point
        else:
            point = self.dual.gradient(natural) if point is None else point
            residual = self.system.residual(point, multipliers, np.abs(point) + self.floor)
        residual = max(residual, moved)
        if (exact := residual <= self.tol) and residual > 1e-5 * self.tol:
            # A short move from a large x0, as with timestamps, needs more digits of the point.
            move = np.abs(point - self.x0).max() / (np.abs(point).max() or 1.0)
            exact = residual <= self.tol * min(100 * move, 1.0)
        return State(natural, point, multipliers, (), residual, n_iter, exact=bool(exact))

    def _is_point(self, natural: Array) -> bool:
        """Whether g(θ) exists and is finite."""
        if not isinstance(self.dual, Separable):
            return is_interior(self.dual, natural)
        ends = np.array([natural.min(), natural.max()])
        return is_interior(self.dual, ends) and bool(np.isfinite(self.dual.gradient(ends)).all())

    def _advance(self, state: State) -> State:
        natural, multipliers, n_iter = state.natural, state.multipliers, state.n_iter + 1
        if len(multipliers):
            natural, multipliers = self.linear(natural, multipliers)
            if not (self._is_point(natural) and np.isfinite(multipliers).all()):
                return replace(state, stuck=True)
        if not self.sets:
            found = self._state(natural, multipliers, n_iter)
            same = np.array_equal(multipliers, state.multipliers)
            return replace(found, stuck=same and np.array_equal(found.point, state.point))
        point = self.dual.gradient(natural) if len(multipliers) else state.point
        moved, corrections = 0.0, []
        for project, correction in zip(self.sets, state.corrections, strict=True):
            before = point
            natural, point, correction = self._dykstra(project, natural, correction)
            size = np.max(np.abs(point) + self.floor) or 1.0
            moved = max(moved, np.abs(point - before).max() / size)
            corrections.append(correction)
        found = self._state(natural, multipliers, n_iter, point, moved)
        return replace(found, corrections=tuple(corrections))

    def _anchored(self, state: State) -> State:
        """θ is a running sum, and keeps the rounding error of any multiplier that overshot."""
        if self.sets or not state.residual <= self.tol:
            return state
        A, multipliers = self.system.A, state.multipliers
        exact = self.natural0 - self.system.design.combine(multipliers)
        drift = np.abs(state.natural - exact)
        if not (suspect := np.flatnonzero(drift > _DRIFT * np.abs(exact))).size:
            return state
        terms = np.abs(self.natural0[suspect]) + np.abs(multipliers) @ abs(A[:, suspect])
        if not (adrift := suspect[drift[suspect] > _DRIFT * terms]).size:
            return state
        natural = state.natural.copy()
        natural[adrift] = exact[adrift]
        if self._is_point(natural):
            return self._state(natural, multipliers, state.n_iter)
        residual = np.max(drift[adrift] / np.abs(state.natural[adrift]))
        return replace(state, residual=residual, stuck=True)

    def _by_barrier(self, state: State) -> State:
        """The barrier method starts afresh, so it is tried once. It counts as one iteration."""
        may, self._may_follow = self._may_follow, False
        found = may and follow_barrier(self.generator, self.x0, self.system, self.floor, self.tol)
        if not found:
            return state
        point, multipliers = found
        reached = self._state(self.generator.gradient(point), multipliers, state.n_iter + 1, point)
        return replace(reached, stuck=True)

    def _dykstra(
        self, project: Callable[[Array], Array], natural: Array, correction: Array
    ) -> tuple[Array, Array, Array]:
        """Give back the set's last correction, project, and keep the new one."""
        # Under Itakura-Saito all of it may not fit the domain. A part still raises the dual.
        share = 1.0
        while share and not self._is_point(natural + share * correction):
            share /= 4
        point = project(self.dual.gradient(natural + share * correction))
        reached = self.generator.gradient(point)
        return reached, point, correction + (natural - reached)

    def _row_by_row(self, natural: Array, multipliers: Array) -> tuple[Array, Array]:
        """The cyclic method for a generator that couples its coordinates."""
        multipliers, system = multipliers.copy(), self.system
        for row in (slice(k, k + 1) for k in range(len(multipliers))):
            single = System(system.A[row], system.b[row], system.at_most[row])
            natural, multipliers[row] = self._onto(single, natural, multipliers[row])
        return natural, multipliers

    def _onto(self, system: System, natural: Array, multipliers: Array) -> tuple[Array, Array]:
        """Newton steps up to the projection."""
        step = NewtonSteps(self.generator, system)
        for attempt in range(30):
            point = self.dual.gradient(natural)
            residual = system.residual(point, multipliers, np.abs(point) + self.floor)
            if residual == 0 or (attempt and residual <= self.tol):
                break
            natural, multipliers = step(natural, multipliers)
            if residual <= 1e-6:  # Convergence is quadratic.
                break
        return natural, multipliers

    def _require_feasible(self, state: State, before: State, last: bool) -> None:
        """Look for a proof of infeasibility, the cheapest first."""
        if len(self.system.b):
            self._test_weights(state.multipliers - before.multipliers, state.point)
            self._test_weights(state.multipliers, state.point)
            # A linear program can cost more than the whole solve, so it gets a share of the time.
            elapsed = time.monotonic() - self._began
            if last or (state.n_iter >= 3 * _ROUND and elapsed >= self._next_program):
                self._next_program = 8 * elapsed + 1
                seconds = _LP_SECONDS if state.stuck else np.clip(elapsed / 2, 1, _LP_SECONDS)
                weights = least_violation_weights(self.system, self.generator, state.point, seconds)
                self._test_weights(weights, self.x0)
        if self.sets and state.n_iter >= self._next_cycle_test:
            self._next_cycle_test = 2 * state.n_iter
            self._test_cycle(state)

    def _test_weights(self, weights: Array, typical: Array) -> None:
        if Cut.of(self.system, weights).misses(self.generator, typical, max(self.tol, 1e-12)):
            raise infeasible(culprits(self.system, weights), self.generator)

    def _test_cycle(self, state: State) -> None:
        """Without corrections, projections onto disjoint sets go round a cycle of cuts."""
        natural, none = state.natural, np.zeros(len(self.system.b))
        for _ in range(state.n_iter):
            natural, weights = self.linear(natural, none) if len(none) else (natural, none)
            if not self._is_point(natural):
                return
            cuts = [Cut.of(self.system, weights)]
            for project in self.sets:
                natural, x, normal = self._dykstra(project, natural, np.zeros(len(natural)))
                cuts.append(Cut(normal, np.abs(normal), normal @ x, np.abs(normal) @ np.abs(x)))
            total = Cut._make(map(sum, zip(*cuts, strict=True)))
            if total.misses(self.generator, x, max(self.tol, _SET_ACCURACY)):
                names = [f"sets[{k}]" for k, cut in enumerate(cuts[1:]) if cut.normal.any()]
                raise infeasible(names + culprits(self.system, weights), self.generator)
