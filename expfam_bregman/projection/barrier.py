"""The barrier method, for problems on which Newton's method on the dual gives up.

The dual reaches its point only as g(θ). Next to a kink or a pole of g its steps crawl, and the last
digit of θ can be worth more than the tolerance. Here the point itself is the variable. Logarithmic
walls of weight μ keep it inside the domain and the half-spaces, and μ falls once it is feasible.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse

from expfam_bregman._types import Array
from expfam_bregman.convex.legendre import Legendre, Separable
from expfam_bregman.convex.spectral import Spectral, unflatten
from expfam_bregman.projection.faces import congruent
from expfam_bregman.projection.newton import slope_quotients
from expfam_bregman.projection.system import System

_MAX_STEPS = 2000
_MAX_ENTRIES = 2**21
# Relative to the terms of a sum: what counts as its rounding error, and as agreement.
_NOISE, _EXACT = 2e-15, 1e-13


@dataclass(frozen=True)
class _Walled(Separable):
    """φ minus μ times the logarithms of the distances to the ends of its domain."""

    base: Separable
    mu: float

    def value(self, x: Array) -> Array:
        return self.base.value(x) - self.mu * np.nan_to_num(np.log(self.room(x)), posinf=0).sum(0)

    def gradient(self, x: Array) -> Array:
        below, above = self.room(x)
        return self.base.gradient(x) - self.mu / below + self.mu / above

    def curvature(self, x: Array) -> Array:
        return self.base.curvature(x) + self.mu * (self.room(x) ** -2).sum(axis=0)

    def room(self, x: Array) -> Array:
        return np.array([x - self.base.domain.low, self.base.domain.high - x])


class _Frame:
    """Coordinates in which the Hessian at ``x`` is diagonal: for a matrix, its eigenvectors."""

    def __init__(self, generator: Any, x: Array, mu: float) -> None:
        self.into: Any = np.asarray
        self.back: Any = np.asarray
        self.x, self.is_matrix = x, isinstance(generator, Spectral)
        if not self.is_matrix:
            walled = _Walled(generator, mu)
            self.slopes, self.bends = walled.gradient(x), walled.curvature(x)
            self.room = walled.room(x).min(axis=0)
            return
        walled, (values, vectors) = _Walled(generator.scalar, mu), np.linalg.eigh(unflatten(x))
        self.into, self.back = partial(congruent, B=vectors.T), partial(congruent, B=vectors)
        self.slopes = np.diag(walled.gradient(values)).ravel()
        self.bends = slope_quotients(walled, values).ravel()
        room = np.sqrt(walled.room(values).min(axis=0))
        self.room = np.outer(room, room).ravel()

    def largest(self, change: Array) -> Any:
        """How large ``change`` is in each coordinate. Those of a matrix all mix."""
        return np.linalg.norm(unflatten(change), 2) if self.is_matrix else np.abs(change)

    def terms(self, pulls: Array) -> Array:
        """The size of what adds up to a force. Rounding ``x`` moves the slopes too."""
        return self.largest(pulls) + np.abs(self.slopes) + self.bends * self.largest(self.x)


def can_follow(generator: Legendre, system: System) -> bool:
    """The constraints are made dense, as those on a matrix already are."""
    m, n = system.A.shape
    small = isinstance(generator, Separable) and m * (m + n) <= _MAX_ENTRIES
    return small or isinstance(generator, Spectral)


def follow_barrier(
    generator: Legendre, x0: Array, system: System, floor: Array | float, tol: float
) -> tuple[Array, Array] | None:
    """The projection of ``x0`` and its multipliers, or None if they were not found.

    A coordinate counts for at least ``floor`` in the residual.
    """
    if not len(rows := _independent(system)):
        return None
    A, b, at_most = system.A[rows], system.b[rows], system.at_most[rows]
    A, natural0 = A.toarray() if sparse.issparse(A) else A, generator.gradient(x0)
    x, slack_columns = _inside(generator, x0), np.eye(len(b))[at_most]
    slack = (np.abs(A) @ np.abs(x) + np.abs(b))[at_most]
    multipliers, mu, feasible = np.zeros(len(b)), 0.0, False
    for _ in range(_MAX_STEPS):
        if not feasible:  # Walls as strong as the objective keep the way open.
            bare = _Frame(generator, x, 0.0)
            reach = np.where(np.isinf(bare.room), np.abs(x).max() or 1.0, bare.room)
            pull = np.abs(bare.slopes - bare.into(natural0))
            mu = max(mu, np.max(reach * np.maximum(pull, reach * bare.bends)))
        frame, sizes = _Frame(generator, x, mu), np.abs(A) @ (np.abs(x) + floor) + np.abs(b)
        gap = A @ x + slack @ slack_columns - b
        gap *= (np.abs(gap) > _NOISE * sizes).any()
        terms = frame.terms(np.abs(natural0) + np.abs(multipliers) @ np.abs(A))
        force = frame.slopes - frame.into(natural0 - multipliers @ A)
        force = np.r_[force, multipliers[at_most] - mu / slack]
        force *= np.abs(force) > _NOISE * np.r_[terms, mu / slack]
        root = np.r_[frame.bends**-0.5, slack / np.sqrt(mu)]
        columns = np.vstack([frame.into(A).T, slack_columns]) * root[:, None] / sizes
        if not (np.isfinite(columns).all() and np.isfinite(force).all()):
            return None
        steps, changes = _centre_and_meet(columns, root * force, gap / sizes)
        moves, gives = np.split(root * steps, [len(x)], axis=1)
        centring, meeting = (
            np.r_[frame.largest(move / frame.room), np.abs(give) / slack].max()
            for move, give in zip(moves, gives, strict=True)
        )
        # Centring comes first: a point that only made for the constraints would jam at a wall.
        lengths = np.minimum(1.0, [0.6 / centring, (0.75 - min(centring, 0.6)) / meeting])
        x, slack = x + frame.back(lengths @ moves), slack + lengths @ gives
        multipliers = multipliers + (changes[0] + lengths[1] * changes[1]) / sizes
        feasible, length = feasible or lengths[1] == 1, lengths.min()
        if length < 1:
            continue
        found = np.zeros(len(system.b))
        found[rows] = multipliers
        found[rows[at_most]] *= (slack <= tol * sizes[at_most] / 4) & (multipliers[at_most] > 0)
        if mu <= tol * generator.bregman(x, x0).sum():  # Each wall costs the objective μ.
            pulls = np.abs(natural0) + np.abs(found[rows]) @ np.abs(A)
            point = _stationary(generator, x, natural0 - found[rows] @ A, pulls, mu, tol)
            if system.residual(point, found, np.abs(point) + floor) <= tol:
                return point, found
        mu /= 10
    return None


def _independent(system: System) -> Array:
    """The inequalities that say anything, and a basis of the equalities."""
    A = system.A.toarray() if sparse.issparse(system.A) else system.A
    norms = np.linalg.norm(A, axis=1)
    equal = np.flatnonzero(~system.at_most & (norms > 0))
    # A small total follows from large ones only to their rounding error, so it goes first.
    basis = np.zeros((0, A.shape[1]))
    kept: list[int] = []
    for row in equal[np.argsort(np.abs(system.b[equal]) / norms[equal], kind="stable")]:
        rest = A[row] / norms[row]
        for _ in range(2):
            rest = rest - basis @ rest @ basis
        if (size := np.linalg.norm(rest)) > _EXACT:
            basis, kept = np.vstack([basis, rest / size]), [*kept, row]
    return np.r_[kept, np.flatnonzero(system.at_most & (norms > 0))].astype(int)


def _inside(generator: Legendre, x0: Array) -> Array:
    """``x0``, but off any edge of finite slope on which it lies."""
    if not isinstance(generator, Separable):
        return x0
    inside = generator.domain.interior.contains(x0)
    return np.where(inside, x0, x0[inside].mean() if inside.any() else generator.domain.inner_point)


def _centre_and_meet(columns: Array, force: Array, gap: Array) -> tuple[Array, Array]:
    """Minimise force·u + u·u/2 subject to u·columns = −gap. Returns u and its multipliers.

    Each comes as two rows that add up: what is due to ``force``, and what to ``gap``.
    """
    # With sorted rows and pivots, the factors are exact in each row, however the rows are scaled.
    order = np.argsort(-np.abs(columns).max(axis=1))
    Q, R, pivots = linalg.qr(columns[order], mode="economic", pivoting=True, check_finite=False)
    R.flat[:: len(R) + 1] += R.diagonal() == 0
    Q, solve = Q[np.argsort(order)], partial(linalg.solve_triangular, R, check_finite=False)
    inner = np.array([-force @ Q, solve(gap[pivots], trans="T")])
    return np.outer([-1, 0], force) - inner @ Q.T, solve(inner.T).T[:, np.argsort(pivots)]


def _stationary(
    generator: Legendre, x: Array, natural: Array, pulls: Array, mu: float, tol: float
) -> Array:
    """g(``natural``), for which ``x`` stands wherever the two agree to rounding. NaN if neither."""
    frame = _Frame(generator, x, 0.0)
    excess = np.abs(frame.slopes - frame.into(natural))
    if frame.is_matrix:  # A wall takes up the excess where an eigenvalue has all but reached it.
        agrees = excess <= max(tol, _EXACT) * _Frame(generator, x, mu).terms(pulls)
        return x if agrees.all() else np.full(len(x), np.nan)
    agrees = excess <= _EXACT * frame.terms(pulls)
    exact = generator.conjugate.gradient(natural)
    return np.where(agrees, x, np.where(generator.domain.contains(exact), exact, np.nan))
