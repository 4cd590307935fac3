"""One Newton step on the dual, by way of the forward projection."""

from collections.abc import Callable
from itertools import count

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array
from expfam_bregman.convex.design import Design
from expfam_bregman.convex.forward import Iterate, Newton
from expfam_bregman.convex.legendre import Legendre, Separable
from expfam_bregman.convex.quadratic import quadratic_step
from expfam_bregman.convex.spectral import Spectral, unflatten
from expfam_bregman.projection.system import System

Step = Callable[[Array, Array], tuple[Array, Array]]

_EPS = np.finfo(float).eps
_MANY_STEPS = 20  # A run that takes more is taken to be ill-conditioned.


def newton_steps(generator: Legendre, system: System) -> Step:
    """Each call gives new natural coordinates and multipliers; the old ones if nothing is gained.

    A call learns from the one before it which linear model to trust.
    """
    if isinstance(generator, Separable):
        return SeparableSteps(generator, system)
    return _CoupledSteps(generator, system)


def is_inside(dual: Legendre, natural: Array) -> bool:
    """Whether these natural coordinates stand for a point."""
    if isinstance(dual, Separable):
        ends = np.array([natural.min(), natural.max()])
        return bool((dual.domain.interior.contains(ends) & np.isfinite(dual.gradient(ends))).all())
    return bool(np.isfinite(natural).all() and np.isfinite(dual.value(natural)).all())


class SeparableSteps:
    """Steps that remember where the last one ended, so that each point is measured once."""

    def __init__(self, generator: Separable, system: System) -> None:
        at_most = system.at_most if system.at_most.any() else None
        self._newton = Newton(generator, system.design, system.b, None, at_most, 0.0)
        self._last: tuple[Iterate, Array, float] | None = None
        self._steps = count()

    def __call__(self, natural: Array, multipliers: Array) -> tuple[Array, Array]:
        at, gap, residual = self.measure(natural, multipliers)
        if moved := self._newton.step(at, gap, residual, next(self._steps) > _MANY_STEPS):
            at, self._last = moved, (moved, *self._newton.measure(moved))
        return at.natural, -at.multipliers

    def measure(
        self, natural: Array, multipliers: Array, point: Array | None = None
    ) -> tuple[Iterate, Array, float]:
        """The iterate, its gap and its residual. ``point`` is g(θ), if that is known."""
        if self._last is None or self._last[0].natural is not natural:
            point = self._newton.dual.gradient(natural) if point is None else point
            at = Iterate(-multipliers, natural, point)
            self._last = at, *self._newton.measure(at)
        return self._last


class _CoupledSteps:
    """Steps for a generator that couples its coordinates."""

    def __init__(self, generator: Legendre, system: System) -> None:
        self.dual, self.b, self.at_most = generator.conjugate, system.b, system.at_most
        self.A = system.A.toarray() if sparse.issparse(system.A) else system.A
        self._steps = count()

    def __call__(self, natural: Array, multipliers: Array) -> tuple[Array, Array]:
        point, F = self.dual.gradient(natural), _hessian_root(self.dual, natural, self.A)
        if not np.isfinite(F).all():
            return natural, multipliers
        gap, room = self.A @ point - self.b, np.where(self.at_most, multipliers, np.inf)
        ones, slow = np.ones(F.shape[1]), next(self._steps) >= _MANY_STEPS
        direction = quadratic_step(Design(F.T), ones, 0.0, ones, gap, room, None, slow)
        change = direction @ self.A
        length = _step_length(self.dual, natural, point, change, gap @ direction)
        released = length * direction >= room * (1 - 4 * _EPS)
        return natural + length * change, np.where(released, 0.0, multipliers - length * direction)


def _step_length(
    dual: Legendre, natural: Array, point: Array, change: Array, slope: float
) -> float:
    """How much of ``change`` to add so that the dual falls; zero if none does."""
    before, length = dual.value(natural).sum(), 1.0
    rounding = 16 * _EPS * (abs(before) + np.abs(natural) @ np.abs(point))
    while length and slope < 0 and not np.array_equal(moved := natural + length * change, natural):
        if is_inside(dual, moved):
            rise = dual.value(moved).sum() - before - length * (change @ point)
            if rise <= -0.9 * length * slope + rounding:
                return length
        length *= 0.5 if length > 1e-3 else 0.01
    return 0.0


def slope_quotients(scalar: Separable, values: Array) -> Array:
    """The Hessian of Σ φ(eigenvalue) in each entry of a diagonal matrix (Daleckii and Krein)."""
    slopes, bends = scalar.gradient(values), scalar.curvature(values)
    close = np.isclose(slopes[:, None], slopes, rtol=1e-6, atol=0.0)
    quotients = (slopes[:, None] - slopes) / (values[:, None] - values)
    return np.where(close, (bends[:, None] + bends) / 2, quotients)


def _hessian_root(dual: Legendre, natural: Array, A: Array) -> Array:
    """An F with F·Fᵀ = A·∇²φ*(θ)·Aᵀ."""
    if isinstance(dual, Spectral):
        values, vectors = np.linalg.eigh(unflatten(natural))
        weights = np.sqrt(slope_quotients(dual.scalar, values))
        return (weights * (vectors.T @ unflatten(A) @ vectors)).reshape(A.shape)
    if dual.shift_invariant:
        hessian = dual.gradient(A) @ A.T
    else:
        scales = np.where(natural == 0, 1.0, np.maximum(np.abs(natural), 1e-4))
        reach = np.max(np.abs(A) / scales, axis=1, keepdims=True)
        h = 1e-6 / np.where(reach > 0, reach, 1.0)
        hessian = (dual.gradient(natural + h * A) - dual.gradient(natural - h * A)) / (2 * h) @ A.T
    units = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1.0))
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian / np.outer(units, units)))
    return units[:, None] * vectors * np.sqrt(np.maximum(values, 0.0))
