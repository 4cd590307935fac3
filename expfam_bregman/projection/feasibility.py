"""Proofs that no point meets the constraints.

Constraints add up to cuts, normal·x ≤ level, that every feasible point obeys. A cut that misses the
whole domain is a proof (Farkas' lemma), so a slow problem is never mistaken for an infeasible one.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
lazy from scipy.optimize import linprog

from expfam_bregman._types import Array
from expfam_bregman.convex.interval import Interval
from expfam_bregman.convex.legendre import Legendre
from expfam_bregman.convex.spectral import Spectral, unflatten
from expfam_bregman.projection.system import System, stack

_CANCELLED = 1e-11
_CUTTING_ROUNDS = 50


class Cut(NamedTuple):
    """normal·x ≤ level, with the size of the terms that were summed for each."""

    normal: Array
    normal_size: Array
    level: float | Array
    level_size: float | Array

    @classmethod
    def of(cls, system: System, weights: Array) -> Cut:
        weights = np.where(system.at_most, np.maximum(weights, 0.0), weights)
        sizes = np.abs(weights)
        A, b = system.A, system.b
        return cls(weights @ A, sizes @ abs(A), weights @ b, sizes @ np.abs(b))

    def misses(self, generator: Legendre, typical: Array, tol: float) -> bool:
        """Whether no point of the domain obeys the cut, even with a relative error of ``tol``."""
        normal, domain = self.normal, generator.domain
        noise: Array | float = _CANCELLED * self.normal_size
        if not np.isfinite(noise).all():
            return False
        if isinstance(generator, Spectral):
            normal, noise = np.linalg.eigvalsh(unflatten(normal)), np.max(noise)
            domain, typical = generator.scalar.domain, np.abs(typical).max()
        corner = np.where(normal > 0, domain.low, domain.high)
        cancelled = np.isinf(corner) & (np.abs(normal) <= noise)
        least = normal @ np.where(cancelled, 0.0, corner)
        doubt = tol * self.level_size + 100 * np.sum(np.abs(normal * typical)[cancelled])
        return bool(least - self.level > doubt)


def least_violation_weights(
    system: System, generator: Legendre, point: Array, seconds: float
) -> Array:
    """The multipliers of the linear program that minimises the total violation.

    A matrix's eigenvalues are kept in their domain by cuts vᵀXv ≥ low, added as they are needed.
    """
    m, deadline = len(system.b), time.monotonic() + seconds
    for _ in range(_CUTTING_ROUNDS):
        weights, x = _least_violation(system, generator.domain, point, deadline)
        if not isinstance(generator, Spectral) or weights.any() or time.monotonic() > deadline:
            break
        values, vectors = np.linalg.eigh(unflatten(x) + unflatten(x).T)
        nearest = np.clip(values / 2, generator.scalar.domain.low, generator.scalar.domain.high)
        signs = np.sign(values / 2 - nearest)
        if not signs.any():
            break
        # The solver's own eigenvectors show where it is pressed against the edge.
        if len(system.b) == m and generator.scalar.domain.low > -np.inf:
            vectors = np.c_[vectors, np.linalg.eigh(unflatten(point))[1]]
            signs = np.r_[signs, -np.ones(len(values))]
            nearest = np.r_[nearest, np.full(len(values), generator.scalar.domain.low)]
        cuts = np.einsum("k,ik,jk->kij", signs, vectors, vectors).reshape(len(signs), -1)
        A, b = stack(system.A, cuts[signs != 0]), np.r_[system.b, (signs * nearest)[signs != 0]]
        system = System(A, b, np.r_[system.at_most, np.ones(len(b) - len(system.b), bool)])
    return weights[:m]


def _least_violation(
    system: System, domain: Interval, typical: Array, deadline: float
) -> tuple[Array, Array]:
    """The multipliers, which are zero if nothing is violated, and the point."""
    A, (m, n) = sparse.csr_array(system.A), system.A.shape
    columns = abs(A).max(axis=0).toarray().ravel()
    columns = 1 / np.where(columns > 0, columns, 1.0)
    rows = abs(A * columns).max(axis=1).toarray().ravel()
    rows = 1 / np.where(rows > 0, rows, 1.0)
    # The solver's tolerances are absolute: bring the right-hand side well above them.
    unit = 1e-3 * (np.abs(system.b * rows).max() or np.abs(typical / columns).max() or 1.0)
    equal = np.flatnonzero(~system.at_most)
    slack = sparse.hstack([-sparse.eye_array(m), sparse.eye_array(m, format="csc")[:, equal]])
    matrix = sparse.hstack([A * columns * rows[:, None], slack], format="csr")
    b, at_most = system.b * rows / unit, system.at_most
    box = np.outer(1 / (columns * unit), [domain.low, domain.high])
    found = linprog(
        np.repeat([0.0, 1.0], [n, slack.shape[1]]),
        *(matrix[np.flatnonzero(at_most)], b[at_most], matrix[equal], b[equal]),
        bounds=np.vstack([box, np.tile([0.0, np.inf], (slack.shape[1], 1))]),
        options={"time_limit": max(deadline - time.monotonic(), 0.1)},
    )
    weights = np.zeros(m)
    if not found.success:
        return weights, typical
    if found.fun > 0:
        weights[equal], weights[at_most] = -found.eqlin.marginals, -found.ineqlin.marginals
    return weights * rows, found.x[:n] * columns * unit


def culprits(system: System, weights: Array) -> list[str]:
    """The names of the rows that count in a cut."""
    shares = np.abs(weights) * system.design.sizes(np.ones(system.A.shape[1]))
    shares = np.maximum(shares, np.abs(weights * system.b))
    return list(map(system.name, np.flatnonzero(shares > 1e-6 * shares.max(initial=0.0)).tolist()))


def infeasible(names: Sequence[str], generator: Legendre) -> ValueError:
    listed = ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
    return ValueError(
        f"The constraints are infeasible: no point at a finite {generator.name!r} divergence from "
        f"x0 meets {listed}{' together' if len(names) > 1 else ''}."
    )
