"""Newton steps on the dual: those of the forward projection, for any generator."""

from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.design import Design
from expfam_bregman.convex.forward import Iterate, Newton
from expfam_bregman.convex.legendre import Legendre, Separable
from expfam_bregman.convex.quadratic import quadratic_step
from expfam_bregman.convex.spectral import Spectral, unflatten
from expfam_bregman.projection.system import System

_MANY_STEPS = 20  # A run that takes more is taken to be ill-conditioned.


class NewtonSteps:
    """Each call gives new natural coordinates and multipliers; the old ones if nothing is gained.

    A call learns from the one before it which linear model to trust, and reuses its measurement.
    """

    def __init__(self, generator: Any, system: System) -> None:
        at_most = system.at_most if system.at_most.any() else None
        kind = Newton if isinstance(generator, Separable) else _CoupledNewton
        self._newton = kind(generator, system.design, system.b, None, at_most, 0.0)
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


class _CoupledNewton(Newton):
    """For a generator that couples its coordinates."""

    def _direction(
        self, at: Iterate, gap: Array, residual: float, room: Array, ill_conditioned: bool
    ) -> tuple[Array, None]:
        root = _hessian_root(self.dual, at.natural, self._constraints)
        if not np.isfinite(root).all():
            return np.zeros(len(gap)), None
        ones = np.ones(root.shape[1])
        return quadratic_step(
            Design(root.T), ones, 0.0, ones, gap, room, None, ill_conditioned
        ), None

    @cached_property
    def _constraints(self) -> Array:
        A = self.design.matrix.T
        return A.toarray() if self.design.is_sparse else A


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
