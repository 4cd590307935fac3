"""The forward projection: the point nearest to a prior that has given moments.

Its solution is additive in natural coordinates, θ = θ₀ + F·λ and q = g(θ) with g = ∇φ*, so Newton's
method runs on the convex dual J(λ) = Σ w·φ*(θ) − λ·a.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.design import Design
from expfam_bregman.convex.generators import Exp
from expfam_bregman.convex.legendre import Legendre, Separable
from expfam_bregman.convex.quadratic import quadratic_step

_EPS = np.finfo(float).eps
# With more features than this the Hessian is never formed.
_DIRECT_LIMIT = 1000
# Nor with more than this, if a rough answer will do: a few conjugate gradients give that.
_ROUGH_DIRECT_LIMIT, _ROUGH = 200, 1e-5
# A residual this small that has stopped falling is rounding error.
_NOISE = 1e-12


@dataclass(frozen=True)
class ForwardProjection:
    """Multipliers λ, natural coordinates θ₀ + F·λ and the point g(θ).

    ``residual`` is the largest error in a moment, relative to the size of the terms it sums.
    """

    multipliers: Array
    natural: Array
    point: Array
    residual: float
    converged: bool
    n_iter: int


def project_forward(
    generator: Separable,
    features: Matrix | Design,
    moments: ArrayLike,
    natural0: ArrayLike,
    weights: ArrayLike | None = None,
    start: ArrayLike | None = None,
    tol: float = 1e-10,
    max_iter: int = 100,
    at_most: ArrayLike | None = None,
) -> ForwardProjection:
    """Minimise Σ w·D(q, q₀) subject to Σ w·q·f = ``moments``, by Newton's method on the dual.

    ``features`` has shape (cells, n_features), is dense or sparse and may be redundant.
    ``natural0`` is φ′(q₀) and ``weights`` is w, each a scalar or one value for each cell. A cell
    whose ``natural0`` is infinite stays on the boundary, and one of zero weight constrains nothing.
    ``start`` holds first multipliers. Where the mask ``at_most`` is set, the moment is an upper
    bound and its multiplier is at most zero.

    Moments that no point attains leave ``converged`` false. Those on the boundary are approached
    with multipliers that grow as ``tol`` shrinks.

    >>> from expfam_bregman.convex.generators import Entropy
    >>> die = np.c_[np.ones(6), np.arange(1, 7)]
    >>> project_forward(Entropy(), die, [1, 4.5], 0.0).point.round(3)
    array([0.054, 0.079, 0.114, 0.165, 0.24 , 0.347])
    """
    design = features if isinstance(features, Design) else Design(features)
    dual, (n_cells, n_features) = generator.conjugate, design.shape
    target = np.asarray(moments, dtype=float)
    bounded = None if at_most is None else np.asarray(at_most, dtype=bool)
    multipliers = np.zeros(n_features) if start is None else np.array(start, dtype=float)
    if bounded is not None:
        multipliers = np.where(bounded, np.minimum(multipliers, 0.0), multipliers)
    w = np.full(n_cells, 1.0 if weights is None else weights, dtype=float)
    natural: Array = np.add(natural0, design.combine(multipliers))

    live = (w > 0) & ~np.isinf(natural)
    everywhere = bool(live.all())
    with np.errstate(all="ignore"):
        if not everywhere:
            pinned = np.where(live | (w == 0), 0.0, w * dual.gradient(natural))
            target, w = target - design.moments(pinned), w * live
            natural = np.where(live, natural, dual.domain.inner_point)
        at = Iterate(multipliers, natural, dual.gradient(natural))
        if not (is_interior(dual, natural) and np.isfinite(at.point).all()):
            raise ValueError(
                f"The start lies outside the domain of the {generator.name!r} divergence: natural "
                f"coordinates must be in {dual.domain} and give a finite point. Start from zeros."
            )
        newton = Newton(generator, design, target, w, bounded, tol, None if everywhere else live)
        at, residual, n_iter = newton.run(at, max_iter)
        multipliers, natural, point = at[:3]
        if not everywhere:
            natural = np.where(live, natural, natural0 + design.combine(multipliers))
            inside = np.nextafter([dual.domain.low, dual.domain.high], dual.domain.inner_point)
            point = dual.gradient(np.where(np.isinf(natural), natural, np.clip(natural, *inside)))
    return ForwardProjection(multipliers, natural, point, residual, residual <= tol, n_iter)


class Iterate(NamedTuple):
    """λ, θ and g(θ). Updating θ itself keeps its digits where θ₀ and F·λ nearly cancel.

    The rest recalls the last step: the residual before it, and its linear model. That is the point
    it set out from and g(θ), the slopes and the change of θ. A full step aimed at
    g + slopes·change, which has the moments but may lie outside the domain.
    """

    multipliers: Array
    natural: Array
    point: Array
    residual_before: float = np.inf
    aim: tuple[Array, Array, Array, Array] | None = None


class Newton:
    """Single steps on the dual, for callers that hold floating-point warnings off.

    The arguments are those of ``project_forward``. Only the cells that are ``live`` move.
    """

    def __init__(
        self,
        generator: Separable,
        design: Design,
        target: Array,
        w: Array | None,
        at_most: Array | None,
        tol: float,
        live: Array | None = None,
    ) -> None:
        self.generator, self.dual, self.design = generator, generator.conjugate, design
        self.target, self.w, self.at_most, self.tol, self.live = target, w, at_most, tol, live

    def run(self, at: Iterate, max_iter: int) -> tuple[Iterate, float, int]:
        """Step until the residual is within ``tol``. Returns it too, and the number of steps."""
        for n_iter in count():
            gap, residual = self.measure(at)
            done = not residual > self.tol or at.residual_before <= residual < _NOISE
            if done or n_iter == max_iter or (moved := self.step(at, gap, residual)) is None:
                break
            at = moved
        return at, residual, n_iter

    def measure(self, at: Iterate) -> tuple[Array, float]:
        """The gradient of the dual, and the relative residual."""
        mass = _weighed(self.w, at.point)
        gap = missed = self.design.moments(mass) - self.target
        if self.at_most is not None:
            missed = np.where(self.at_most & (at.multipliers == 0) & (gap < 0), 0.0, gap)
        sizes = mass if self.generator.domain.low >= 0 else np.abs(mass)
        return gap, relative_residual(self.design, missed, self.target, sizes, self.w)

    def step(
        self, at: Iterate, gap: Array, residual: float, ill_conditioned: bool = False
    ) -> Iterate | None:
        """A point where the dual is lower, or None if there is none to be found."""
        room = np.full(len(gap), np.inf)
        if self.at_most is not None:
            room = np.where(self.at_most, -at.multipliers, room)
        direction, model = self._direction(at, gap, residual, room, ill_conditioned)
        change, longest = self.design.combine(direction), np.inf
        if self.live is not None:
            change *= self.live
        if self.at_most is not None:
            longest = np.min(room / direction, where=direction > 0, initial=np.inf)
        noise = float(8 * _EPS * (np.abs(self.target) @ np.abs(direction)))
        found = _line_search(self.dual, at, change, self.w, float(gap @ direction), noise, longest)
        if found is None:
            return None
        length, natural, point = found
        multipliers = at.multipliers + length * direction
        if self.at_most is not None:
            multipliers[length * direction >= room * (1 - 4 * _EPS)] = 0.0
        return Iterate(multipliers, natural, point, residual, model and (*model, change))

    def _direction(
        self, at: Iterate, gap: Array, residual: float, room: Array, ill_conditioned: bool
    ) -> tuple[Array, tuple[Array, Array, Array] | None]:
        """The full step, and the linear model behind it. This alone needs φ to be separable."""
        origin, slopes = self._linearise(at, residual)
        direct = len(gap) <= (_ROUGH_DIRECT_LIMIT if self.tol > _ROUGH else _DIRECT_LIMIT)
        accuracy = None if direct else min(0.01, residual**0.5)
        curvature, damping = _weighed(self.w, slopes), self._damping(at)
        w = self._ones if self.w is None else self.w
        direction = quadratic_step(
            self.design, curvature, damping, w, gap, room, accuracy, ill_conditioned
        )
        return direction, (origin, at.point, slopes)

    def _linearise(self, at: Iterate, residual: float) -> tuple[Array, Array]:
        """A point and the slopes of g towards it: tangents, as long as those make good progress.

        A tangent misleads next to a pole, a kink or a plateau of g. The secant to where the last
        step aimed does not. Under Itakura-Saito this is the primal-dual interior-point step.
        """
        origin = at.point
        slopes = origin if isinstance(self.dual, Exp) else self.dual.curvature(at.natural)
        if at.aim is not None and residual > at.residual_before / 4:
            (before, point, rates, change), domain = at.aim, self.generator.domain
            ends = (before + 0.99 * (end - before) for end in (domain.low, domain.high))
            origin = np.clip(point + rates * change, *ends)
            run = at.natural - self.generator.gradient(origin)
            secants = (at.point - origin) / run
            sound = (np.abs(run) > 1e-6 * np.abs(at.natural)) & (secants > 0)
            sound &= np.abs(at.point - origin) > 1e-9 * np.abs(origin)
            slopes = np.where(sound, secants, slopes)
        return origin, slopes if slopes.max() < np.inf else np.where(slopes < np.inf, slopes, 0.0)

    def _damping(self, at: Iterate) -> Array | float:
        """What keeps rounding alone from making huge steps.

        Next to an end of the domain other than zero, a cell loses its curvature but keeps its
        rounding error. It then counts for a trace of the curvature that it would have inside.
        """
        if not self._trace:
            return 0.0
        return self._trace * self.design.sizes(_weighed(self.w, np.abs(at.point)), 2)

    @cached_property
    def _ones(self) -> Array:
        return np.broadcast_to(1.0, self.design.shape[0])

    @cached_property
    def _trace(self) -> float:
        domain = self.generator.domain
        sizes = (abs(end) for end in (domain.low, domain.high) if abs(end) < np.inf)
        if not (size := max(sizes, default=0.0)):
            return 0.0
        inside = self.generator.curvature(np.array(domain.inner_point))
        return float(max(0.01 * self.tol, 4 * _EPS) / (size * inside))


def relative_residual(
    design: Design, gap: Array, target: Array, mass: Array, w: Array | None = None
) -> float:
    """The largest of the moments' errors ``gap``, each relative to the size of its terms.

    ``mass`` is w times the magnitude of each cell.
    """
    size = np.maximum(design.sizes(mass), np.abs(target))
    if np.count_nonzero(target) < len(target):
        # The terms of a zero moment may all vanish with it: measure it against a typical cell.
        w = np.ones(len(mass)) if w is None else w
        typical = design.sizes(w) * (mass.sum() / w.sum())
        size = np.where(target == 0, np.maximum(size, typical), size)
    return float((np.abs(gap) / (size + (gap == 0))).max(initial=0.0))


def _weighed(w: Array | None, values: Array) -> Array:
    return values if w is None else w * values


def is_interior(dual: Legendre, natural: Array) -> bool:
    """Whether these natural coordinates stand for a point."""
    if not isinstance(dual, Separable):
        return bool(np.isfinite(natural).all() and np.isfinite(dual.value(natural)).all())
    domain = dual.domain
    return bool(domain.low < natural.min() and natural.max() < domain.high)


def _line_search(
    dual: Legendre,
    at: Iterate,
    change: Array,
    w: Array | None,
    slope: float,
    noise: float,
    longest: float,
) -> tuple[float, Array, Array] | None:
    """A step length that lowers the dual, with the new θ and g(θ). None if there is none.

    ``noise`` is the rounding error of the dual's ``slope`` along the step.
    """
    natural, point, pull = at.natural, at.point, _weighed(w, change)
    if not -np.inf < slope < 0:
        return None

    def attempt(length: float) -> tuple[Array, Array, float]:
        moved = natural + (change if length == 1 else length * change)
        if not is_interior(dual, moved):
            return moved, point, np.inf
        reached = dual.gradient(moved)
        return moved, reached, slope + pull @ (reached - point)

    def lowers(length: float, moved: Array, reached: Array) -> bool:
        exponential = isinstance(dual, Exp)
        before, after = (point, reached) if exponential else map(dual.value, (natural, moved))
        rise = _weighed(w, after - before).sum() - length * (pull @ point)
        if (excess := rise + 0.9 * length * slope) <= 0:
            return True
        rounding = 8 * _EPS * sum(_weighed(w, np.abs(a)).sum() for a in (before, point * natural))
        return bool(excess <= rounding)

    length, shrink = 1.0, 0.5
    moved, reached, end_slope = attempt(length)
    # By convexity the dual has fallen if it is still falling, which saves evaluating it.
    while not (end_slope <= noise or (np.isfinite(end_slope) and lowers(length, moved, reached))):
        length, shrink = length * shrink, shrink if length > 1e-3 else 0.1
        if length == 0:
            return None
        moved, reached, end_slope = attempt(length)
    # Far above its target an exponential loses only one e-fold to a Newton step: go further.
    if length == 1 and end_slope < 0.25 * slope:
        while 2 * length <= min(longest, 2.0**40):
            further = attempt(2 * length)
            if not end_slope < further[2] < min(1e-6 * slope, -noise):
                break
            length, (moved, reached, end_slope) = 2 * length, further
    return length, moved, reached
