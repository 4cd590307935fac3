"""The part of the domain that a projection can reach, in coordinates where x0 lies inside it.

A zero stays zero under KL, and a singular matrix keeps its null space under LogDet. Taking such
directions out first leaves the solvers with finite gradients only.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.generators import Burg
from expfam_bregman.convex.legendre import Legendre, Separable
from expfam_bregman.convex.spectral import Spectral, unflatten
from expfam_bregman.projection.feasibility import infeasible
from expfam_bregman.projection.system import System

MAX_MATRIX_ENTRIES = 10**8
_FORCING_ROUNDS = 20


@dataclass(frozen=True)
class Face:
    """The coordinates that are ``free``; the others keep their value in ``whole``.

    ``forcing`` is the sign of the infinite multiplier of each constraint that fixed some.
    """

    generator: Legendre
    system: System
    whole: Array
    free: Array
    forcing: Array

    @cached_property
    def start(self) -> Array:
        return self.restrict(self.whole)

    def restrict(self, x: Array) -> Array:
        return x if self.free.all() else x[self.free]

    def expand(self, z: Array) -> Array:
        if self.free.all():
            return z.copy()
        x = self.whole.copy()
        x[self.free] = z
        return x


@dataclass(frozen=True)
class MatrixFace(Face):
    """The matrices basis·Z·basisᵀ, with ``inverse``·basis = I."""

    basis: Array
    inverse: Array

    def restrict(self, x: Array) -> Array:
        return congruent(x, self.inverse)

    def expand(self, z: Array) -> Array:
        return congruent(z, self.basis)


def find_face(generator: Legendre, x0: Array, system: System, tol: float) -> Face:
    if isinstance(generator, Spectral):
        # Only the symmetric part of a constraint acts on a symmetric matrix.
        mirror = unflatten(np.arange(len(x0))).T.ravel()
        system = replace(system, A=(system.A + system.A[:, mirror]) / 2)
        x0 = (x0 + x0[mirror]) / 2
        if not generator.shift_invariant:
            return _range_of(generator, x0, system)
        generator = generator.scalar
    if isinstance(generator, Separable):
        return _off_the_edge(generator, x0, system, tol)
    if not np.isfinite(generator.gradient(x0)).all():
        raise ValueError(f"x0 must lie strictly inside the domain of {generator.name!r}.")
    return Face(generator, system, x0, np.ones(len(x0), bool), np.zeros(len(system.b)))


def _off_the_edge(generator: Separable, x0: Array, system: System, tol: float) -> Face:
    """Fix what starts on an edge of infinite slope, or is forced there as by a zero margin."""
    domain, forcing = generator.domain, np.zeros(len(system.b))
    edges = np.array([domain.low, domain.high])
    inside = np.isfinite(generator.gradient(np.array([x0.min(), x0.max()]))).all()
    if inside and _leaves_room(system, edges):
        return Face(generator, system, x0, np.ones(len(x0), bool), forcing)
    x, free = x0.copy(), np.isfinite(generator.gradient(x0))
    steep = np.isinf(generator.gradient(np.where(np.isinf(edges), domain.inner_point, edges)))
    above, below = system.A * (system.A > 0), -system.A * (system.A < 0)
    sides = [(1, above, below, True), (-1, below, above, ~system.at_most)]
    for _ in range(_FORCING_ROUNDS):
        n_free = free.sum()
        for sign, rising, falling, binding in sides:
            low, high = (np.where(free, edge, x) for edge in edges)
            least = _total(rising, low) - _total(falling, high)
            size = _total(rising, np.abs(low)) + _total(falling, np.abs(high))
            with np.errstate(invalid="ignore"):
                excess = least - sign * system.b
                tight = binding & np.isfinite(least) & (excess >= -1e-15 * size)
            if (broken := tight & (excess > tol * size)).any():
                raise infeasible([system.name(int(np.argmax(broken)))], generator)
            for part, edge in zip((rising, falling), np.where(steep, edges, np.nan), strict=True):
                if np.isnan(edge):
                    continue
                rows = tight & (part @ free > 0)
                if rows.any() and not domain.contains(edge):
                    raise infeasible([system.name(int(np.argmax(rows)))], generator)
                fixed = free & (rows @ part > 0)
                x[fixed], free[fixed], forcing[rows] = edge, False, sign
            if free.sum() < n_free:  # The other side must see the new values.
                break
        if free.sum() == n_free:
            break
    if not free.all():
        spent = (above + below) @ free == 0
        b = np.where(spent, 0.0, system.b - system.A @ np.where(free, 0.0, x))
        system = System(system.A[:, np.flatnonzero(free)], b, system.at_most)
    return Face(generator, system, x, free, forcing)


def _leaves_room(system: System, edges: Array) -> bool:
    """A quick test that every right-hand side is well inside what its row can come to."""
    if np.isinf(edges).all():
        return True
    ones = np.ones(system.A.shape[1])
    size, total = system.design.sizes(ones), system.design.moments(ones)
    parts = np.array([total + size, total - size]) / 2
    parts[np.abs(parts) <= 1e-9 * size] = 0.0
    least, most = (
        (parts * np.where(parts == 0, 0.0, e[:, None])).sum(0) for e in (edges, edges[::-1])
    )
    margin = 1e-8 * size * np.abs(edges[np.isfinite(edges)]).max()
    return bool(((least + margin < system.b) & (system.at_most | (system.b < most - margin))).all())


def _total(weights: Matrix, values: Array) -> Array:
    """weights·values for non-negative weights, with 0·∞ = 0 and infinities of one sign."""
    endless = np.isinf(values)
    total = weights @ np.where(endless, 0.0, values)
    return np.where(weights @ endless > 0, values[np.argmax(endless)], total)


def _range_of(generator: Spectral, x0: Array, system: System) -> MatrixFace:
    if len(system.b) * len(x0) > MAX_MATRIX_ENTRIES:
        raise ValueError(
            f"Under {generator.name!r} the constraints may hold {MAX_MATRIX_ENTRIES:,} entries in "
            f"all, got {len(system.b):,} × {len(x0):,}. For bounds on pairs, use LowRankKernel."
        )
    X, whiten = unflatten(x0), generator.scalar == Burg()
    # LogDet is the same in any coordinates, and best computed in those where x0 is the identity.
    units = np.sqrt(np.where(X.diagonal() > 0, X.diagonal(), 1.0)) if whiten else np.ones(len(X))
    values, vectors, _ = generator.spectrum(X / np.outer(units, units))
    free = np.isfinite(generator.scalar.gradient(values))
    if values[~free].any():
        raise ValueError(f"x0 has an eigenvalue on the edge of {generator.scalar.domain}.")
    vectors, lengths = vectors[:, free], np.sqrt(values[free]) if whiten else 1.0
    basis, inverse = units[:, None] * vectors * lengths, (vectors / lengths).T / units
    A = system.A.toarray() if sparse.issparse(system.A) else system.A
    reduced = congruent(A, basis.T)
    # A constraint on the null space is left with rounding alone, which must not be met by force.
    reduced[np.abs(reduced) <= 1e-14 * congruent(np.abs(A), np.abs(basis.T))] = 0.0
    system = replace(system, A=reduced)
    return MatrixFace(generator, system, x0, free, np.zeros(len(A)), basis, inverse)


def congruent(flat: Array, B: Array) -> Array:
    """B·X·Bᵀ for flattened symmetric matrices X."""
    product = B @ unflatten(flat) @ B.T
    return ((product + product.swapaxes(-2, -1)) / 2).reshape(*flat.shape[:-1], len(B) ** 2)
