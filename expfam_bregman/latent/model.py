"""The additive model q = g(φ′(q₀) + Σ λᵢ·fᵢ) on a table of y by z, and its two projections."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from expfam_bregman._types import Array
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.design import Design
from expfam_bregman.convex.divergence import Divergence
from expfam_bregman.convex.forward import (
    ForwardProjection,
    Iterate,
    Newton,
    is_interior,
    project_forward,
)
from expfam_bregman.convex.generators import Entropy, Power, Square
from expfam_bregman.convex.interval import POSITIVE, REALS
from expfam_bregman.convex.legendre import Scaled, Separable
from expfam_bregman.convex.standard import standard_form
from expfam_bregman.engine.checks import check_choice, check_count, check_number, refuse_lazy
from expfam_bregman.engine.design import TiledDesign
from expfam_bregman.families import registry
from expfam_bregman.latent.backward import check_marginal, project_backward
from expfam_bregman.latent.boundary import boundary_error, escape, pressed, unattainable
from expfam_bregman.latent.classes import ClassFeatures
from expfam_bregman.latent.scaling import Scaling

# The most steps that each form of the forward projection takes by default.
FORWARD_STEPS = {"newton": 100, "scaling": 100_000}
_FEW_FEATURES = 200


@dataclass(frozen=True)
class NonNegativeSquare(Scaled):
    """t² on the half line, so that g(θ) = max(θ, 0)/2."""

    base: Separable = Power(2.0)  # noqa: RUF009  It is immutable.
    outer: float = 2.0
    name = "squared_nonneg"


def as_separable(divergence: Any) -> Separable:
    """The generator for a ``divergence`` argument, which may also be a generator itself."""
    if isinstance(divergence, str) and divergence == NonNegativeSquare.name:
        return NonNegativeSquare()
    if isinstance(divergence, Separable):
        divergence = Divergence(divergence)
    generator = Divergence(registry.divergence(divergence).generator.extension).separable("AM-IS")
    standard, factor = standard_form(generator)
    return standard if standard == Entropy() and abs(factor - 1) < 1e-12 else generator


class AdditiveModel:
    """The densities q = g(θ), with θ = φ′(q₀) + Σ λᵢ·fᵢ and g the inverse of φ′.

    ``features`` has shape (n_y, n_z, n_features), or is a :class:`ClassFeatures`. ``q0`` broadcasts
    to (n_y, n_z) and is uniform by default. Densities are with respect to the counting or
    quadrature weights ``weights_y[y]·weights_z[z]``. Total mass is matched only if the features
    span the constant, so ``add_constant`` appends it as a last feature where they do not.

    >>> model = AdditiveModel(np.ones((1, 2, 1)), "squared", q0=[[0.1, 0.3]])
    >>> model.backward([0], empirical=[0.6])
    array([[0.2, 0.4]])
    >>> model.forward(moments=[1.0]).point.round(9)
    array([[0.4, 0.6]])
    """

    def __init__(
        self,
        features: ArrayLike | ClassFeatures,
        divergence: Any = "kl",
        q0: ArrayLike | None = None,
        weights_y: ArrayLike | None = None,
        weights_z: ArrayLike | None = None,
        *,
        add_constant: bool = True,
    ) -> None:
        self.generator = as_separable(divergence)
        self.design, self.shape = _as_design(features)
        self.weights_y = _as_weights(weights_y, self.shape[0], "weights_y")
        self.weights_z = _as_weights(weights_z, self.shape[1], "weights_z")
        self.weights = np.outer(self.weights_y, self.weights_z).ravel()
        self.n_given = self.design.shape[1]
        if add_constant and not _spans_constant(self.design):
            self.design = with_constant(self.design)
        self.n_features = self.design.shape[1]
        if q0 is None:
            self.set_uniform_prior(1.0)
        else:
            prior = self.table(q0, "q0")
            require_within(prior, self.generator.domain.interior, "q0")
            self.natural0 = self.generator.gradient(prior).ravel()

    def set_uniform_prior(self, mass: float) -> None:
        """Make q₀ constant, with total ``mass`` if the divergence allows that."""
        level, domain = mass / self.weights.sum(), self.generator.domain
        level = level if domain.interior.contains(level) else domain.inner_point
        self.natural0 = np.full(len(self.weights), self.generator.gradient(np.array(level)))

    def natural(self, multipliers: ArrayLike) -> Array:
        """θ, of shape (n_y, n_z)."""
        combined = self.design.combine(self.vector(multipliers, "multipliers"))
        return (self.natural0 + combined).reshape(self.shape)

    def density(self, multipliers: ArrayLike) -> Array:
        """q = g(θ), of shape (n_y, n_z)."""
        return self.generator.conjugate.gradient(self.natural(self.check_start(multipliers)))

    def moments(self, p: ArrayLike) -> Array:
        """Σ w·p·f for a table ``p``."""
        return self.design.moments(self.weights * self.table(p, "p").ravel())

    def objective(self, p: ArrayLike, multipliers: ArrayLike) -> float:
        """Σ w·[φ(p) + φ*(θ) − p·θ], which is the divergence B(p; q) unless q is clipped."""
        p, natural = self.table(p, "p"), self.natural(self.check_start(multipliers))
        gaps = self.generator.value(p) + self.generator.conjugate.value(natural) - p * natural
        return max(float(self.weights @ gaps.ravel()), 0.0)

    def backward(self, multipliers: ArrayLike, empirical: ArrayLike) -> Array:
        """The table p that minimises B(p; q) among those whose marginal in y is ``empirical``."""
        natural, empirical = self.natural(self.check_start(multipliers)), self.marginal(empirical)
        check_marginal(self.generator, empirical, self.weights_z)
        return project_backward(self.generator, natural, empirical, self.weights_z)

    def forward(
        self,
        moments: ArrayLike,
        start: ArrayLike | None = None,
        method: str = "newton",
        tol: float = 1e-12,
        max_iter: int | None = None,
    ) -> ForwardProjection:
        """The model with the given ``moments``. It minimises B(p; q) for every p that has them.

        ``method`` is "newton" or "scaling". The result has ``multipliers`` and the density
        ``point``. Unless ``max_iter`` asks for a partial step, unattainable moments are refused.
        """
        check_choice(method, "method", FORWARD_STEPS)
        check_number(tol, "tol")
        target = np.asarray(moments, dtype=float)
        if target.shape != (self.n_features,):
            raise ValueError(
                f"moments must have shape ({self.n_features},), got {target.shape}. Where the "
                "features lack a constant, the total mass comes last."
            )
        require_within(target, REALS, "moments")
        first = np.zeros(self.n_features) if start is None else self.check_start(start)
        if max_iter is None:
            fit = self._attain(target, first, min(tol, 1e-12))
        if max_iter is not None or method != "newton":
            steps = FORWARD_STEPS[method] if max_iter is None else max_iter
            fit = self._project(target, first, method, tol, check_count(steps, "max_iter", 0))
        natural, point = fit.natural.reshape(self.shape), fit.point.reshape(self.shape)
        return replace(fit, natural=natural, point=point)

    def auxiliary(self, multipliers: ArrayLike, moments: ArrayLike, step: ArrayLike) -> float:
        """Iterative scaling's lower bound on how far adding ``step`` lowers B(p; q)."""
        natural = self.natural(self.check_start(multipliers)).ravel()
        target = self.vector(moments, "moments")
        return self._scaling.auxiliary(natural, target, self.vector(step, "step"))

    def summary(self, multipliers: Array) -> tuple[float, Array]:
        """Σ w·φ*(θ) and its gradient, the model's moments. The first is ∞ outside the domain."""
        dual = self.generator.conjugate
        with np.errstate(all="ignore"):
            if is_interior(dual, (at := self._at(multipliers)).natural):
                total = float(self.weights @ dual.value(at.natural))
                moments = self.design.moments(self.weights * at.point)
                if math.isfinite(total + moments.sum()):
                    return total, moments
        return np.inf, np.full(self.n_features, np.nan)

    def match(
        self, moments: Array, start: Array, method: str, tol: float, max_iter: int
    ) -> tuple[Array, float]:
        """The multipliers and residual of a forward projection, without checks."""
        if method == "scaling":
            fit = self._project(moments, start, method, tol, max_iter)
            return fit.multipliers, fit.residual
        newton = Newton(self.generator, self.design, moments, self._uneven_weights, None, tol)
        with np.errstate(all="ignore"):
            if self._inverse_hessian is not None:
                gap = self.design.moments(self.weights * self._at(start).point) - moments
                start = start - self._inverse_hessian @ gap
            at, residual, _ = newton.run(self._at(start), max_iter)
        return at.multipliers, residual

    def check_start(self, multipliers: ArrayLike) -> Array:
        """Multipliers that give a finite density."""
        multipliers, dual = self.vector(multipliers, "start"), self.generator.conjugate
        require_within(multipliers, REALS, "start")
        natural = self.natural(multipliers)
        with np.errstate(all="ignore"):
            bad = ~(dual.domain.interior.contains(natural) & np.isfinite(dual.gradient(natural)))
        if bad.any():
            y, z = np.argwhere(bad)[0]
            raise ValueError(
                f"The start lies outside the domain of the {self.generator.name!r} divergence: "
                f"θ is {natural[y, z]:g} at y = {y}, z = {z}, but must be in {dual.domain} and "
                "give a finite density. Scale the multipliers towards zero, or leave start out."
            )
        return multipliers

    def vector(self, values: ArrayLike, name: str) -> Array:
        """One float for each feature. An appended constant's may be left out, and is then zero."""
        values = np.asarray(values, dtype=float)
        if values.shape == (self.n_features,):
            return values
        if values.shape != (self.n_given,):
            raise ValueError(f"{name} must have shape ({self.n_given},), got {values.shape}.")
        return np.append(values, 0.0)

    def table(self, values: ArrayLike, name: str) -> Array:
        values = np.asarray(values, dtype=float)
        try:
            return np.broadcast_to(values, self.shape)
        except ValueError:
            raise ValueError(f"{name} must have shape {self.shape}, got {values.shape}.") from None

    def marginal(self, empirical: ArrayLike) -> Array:
        empirical = np.asarray(empirical, dtype=float)
        if empirical.shape != self.shape[:1]:
            raise ValueError(f"empirical must have shape {self.shape[:1]}, got {empirical.shape}.")
        return empirical

    def _at(self, multipliers: Array) -> Iterate:
        natural = self.natural0 + self.design.combine(multipliers)
        return Iterate(multipliers, natural, self.generator.conjugate.gradient(natural))

    @cached_property
    def _inverse_hessian(self) -> Array | None:
        """Under a quadratic generator it never changes, and one product makes a Newton step."""
        if not self.generator.shift_invariant or self.n_features > _FEW_FEATURES:
            return None
        hessian = self.design.gram(self.weights * self.generator.conjugate.curvature(self.natural0))
        units = np.sqrt(hessian.diagonal() + (hessian.diagonal() == 0))
        units = np.outer(units, units)
        return np.linalg.pinv(hessian / units, rtol=1e-10, hermitian=True) / units

    @cached_property
    def _uneven_weights(self) -> Array | None:
        return None if (self.weights == 1).all() else self.weights

    @cached_property
    def _scaling(self) -> Scaling:
        return Scaling(self.generator, self.design, self.weights)

    def _project(
        self, moments: Array, start: Array, method: str, tol: float, max_iter: int
    ) -> ForwardProjection:
        if method == "scaling":
            natural = self.natural(start).ravel()
            return self._scaling.project(moments, natural, start, tol, max_iter)
        return project_forward(
            self.generator, self.design, moments, self.natural0, self.weights, start, tol, max_iter
        )

    def _attain(self, moments: Array, start: Array, tol: float) -> ForwardProjection:
        remedy = "Mix in a small share of the moments of a uniform table, as pseudo-counts do."
        fit = self._project(moments, start, "newton", tol, FORWARD_STEPS["newton"])
        if not fit.residual <= 1e-6:
            raise unattainable(remedy)
        side = pressed(self.generator, fit.point, 1e-7 * np.abs(fit.point).max())
        direction = escape(self.design, side)
        if direction is not None:
            # Small cells are not yet empty ones: see whether the moments leave them any mass.
            domain, change = self.generator.domain, self.design.combine(direction)
            ends = np.select([side < 0, side > 0], [domain.low, domain.high], 0.0)
            size = np.abs(direction) @ self.design.sizes(np.abs(self.weights * fit.point))
            if (self.weights * ends) @ change - direction @ moments <= 1e-13 * size:
                raise boundary_error(self.design, direction, remedy)
        return fit


def with_constant(design: Design) -> Design:
    """The same features and a last column of ones."""
    if isinstance(design, ClassFeatures):
        raise ValueError("h needs a column of ones, which sets the size of each class.")
    return TiledDesign(np.column_stack([design.matrix, np.ones(design.shape[0])]))


def _spans_constant(design: Design) -> bool:
    ones = np.ones(design.shape[0])
    if not isinstance(design, ClassFeatures) and any(
        (design.column(i) == 1).all() for i in (0, -1)
    ):
        return True
    nearest = project_forward(Square(), design, design.moments(ones), 0.0, tol=1e-13, max_iter=5)
    return bool(np.abs(nearest.point - 1).max() < 1e-7)


def _as_design(features: ArrayLike | ClassFeatures) -> tuple[Design, tuple[int, int]]:
    if isinstance(features, ClassFeatures):
        return features, (len(features.h), features.n_classes)
    refuse_lazy(features, "AM-IS")
    array = np.asarray(features, dtype=float)
    if array.ndim != 3 or not array.size:
        raise ValueError(f"features must have shape (n_y, n_z, n_features), got {array.shape}.")
    require_within(array, REALS, "features")
    return TiledDesign(array.reshape(-1, array.shape[2])), (array.shape[0], array.shape[1])


def _as_weights(weights: ArrayLike | None, length: int, name: str) -> Array:
    array = np.asarray(1.0 if weights is None else weights, dtype=float)
    if array.shape not in [(), (length,)]:
        raise ValueError(f"{name} must have shape ({length},), got {array.shape}.")
    if (bad := ~POSITIVE.contains(np.atleast_1d(array))).any():
        raise ValueError(f"{name} must be positive and finite; entry {bad.argmax()} is not.")
    return np.broadcast_to(array, length).copy()
