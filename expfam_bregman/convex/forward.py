"""The forward projection: the point nearest to a prior that has given moments.

Its solution is additive in natural coordinates, θ = θ₀ + F·λ and q = g(θ) with g = ∇φ*, so Newton's
method runs on the convex dual J(λ) = Σ w·φ*(θ) − λ·a.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgError, cho_solve, cholesky, solve_triangular
from scipy.optimize import Bounds, minimize, nnls
from scipy.sparse.linalg import LinearOperator, cg

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.design import Design
from expfam_bregman.convex.legendre import Separable

_EPS = np.finfo(float).eps
# With more features than this the Hessian is never formed.
_DIRECT_LIMIT = 1000
# Added to a Hessian of unit diagonal, so that redundant features do no harm.
_RIDGE = 1e-13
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
    bounded = np.zeros(n_features, bool) if at_most is None else np.asarray(at_most, dtype=bool)
    multipliers = np.zeros(n_features) if start is None else np.array(start, dtype=float)
    multipliers = np.where(bounded, np.minimum(multipliers, 0.0), multipliers)
    w = np.broadcast_to(np.asarray(1.0 if weights is None else weights, dtype=float), n_cells)
    natural = natural0 + design.combine(multipliers)

    live = (w > 0) & ~np.isinf(natural)
    everywhere = bool(live.all())
    with np.errstate(all="ignore"):
        if not everywhere:
            pinned = np.where(live | (w == 0), 0.0, w * dual.gradient(natural))
            target, w = target - design.moments(pinned), w * live
            natural = np.where(live, natural, dual.domain.inner_point)
        point = dual.gradient(natural)
        if not (_inside(dual, natural) and np.isfinite(point).all()):
            raise ValueError(
                f"The start lies outside the domain of the {generator.name!r} divergence: natural "
                f"coordinates must be in {dual.domain} and give a finite point. Start from zeros."
            )
        n_iter, previous = 0, np.inf
        while True:
            gap = design.moments(w * point) - target
            slack = bounded & (multipliers == 0) & (gap < 0)
            residual = relative_residual(design, np.where(slack, 0.0, gap), target, point, w)
            if not residual > tol or n_iter == max_iter or previous <= residual < _NOISE:
                break
            previous = residual
            room = np.where(bounded, -multipliers, np.inf)
            direction = _newton(design, w * dual.curvature(natural), w, gap, room, residual)
            change = design.combine(direction) if everywhere else design.combine(direction) * live
            longest = np.min(room / direction, where=direction > 0, initial=np.inf)
            step = _line_search(dual, natural, point, change, w, gap @ direction, longest)
            if step is None:
                break
            # Updating θ itself keeps its digits where θ₀ and F·λ nearly cancel.
            length, natural, point = step
            arrived = length * direction >= room * (1 - 4 * _EPS)
            multipliers = np.where(arrived, 0.0, multipliers + length * direction)
            n_iter += 1
        if not everywhere:
            natural = np.where(live, natural, natural0 + design.combine(multipliers))
            inside = np.nextafter([dual.domain.low, dual.domain.high], dual.domain.inner_point)
            point = dual.gradient(np.where(np.isinf(natural), natural, np.clip(natural, *inside)))
    return ForwardProjection(multipliers, natural, point, residual, residual <= tol, n_iter)


def relative_residual(design: Design, gap: Array, target: Array, point: Array, w: Array) -> float:
    """The largest of the moments' errors ``gap``, each relative to the size of its terms."""
    mass = w * np.abs(point)
    size = np.maximum(design.sizes(mass), np.abs(target))
    if not target.all():
        # The terms of a zero moment may all vanish with it: measure it against a typical cell.
        typical = design.sizes(w) * (mass.sum() / w.sum())
        size = np.where(target == 0, np.maximum(size, typical), size)
    return float(np.max(np.abs(gap) / np.where(gap == 0, 1.0, size), initial=0.0))


def _inside(dual: Separable, natural: Array) -> bool:
    return bool(dual.domain.interior.contains([natural.min(), natural.max()]).all())


def _newton(
    design: Design, curvature: Array, w: Array, gap: Array, room: Array, residual: float
) -> Array:
    """The step d ≤ ``room`` that minimises the quadratic model of the dual."""
    curvature = np.where(np.isfinite(curvature), curvature, 0.0)
    hessian = design.gram(curvature) if len(gap) <= _DIRECT_LIMIT else None
    diagonal = design.sizes(curvature, 2) if hessian is None else hessian.diagonal()
    flat = diagonal < np.finfo(float).tiny
    if flat.any():
        # No curvature to go by, as where a generator clips: guess, and let the line search decide.
        guess = design.sizes(w, 2) * (curvature.sum() / w.sum() or 1.0)
        diagonal = np.where(flat, np.where(guess > 0, guess, 1.0), diagonal)
    unit = 1 / np.sqrt(diagonal)
    size = np.abs(gap * unit).max()
    gradient, room = gap * unit / size, room / unit / size
    if not np.isfinite(gradient).all():
        return np.zeros(len(gap))
    if hessian is not None:
        return size * unit * _solve_directly(hessian * unit * unit[:, None], gradient, room)
    ridge = np.where(flat, 1.0, 1e-10)

    def product(d: Array) -> Array:
        return unit * design.moments(curvature * design.combine(unit * d)) + ridge * d

    operator = LinearOperator((len(gap),) * 2, product, dtype=float)
    return size * unit * _solve_iteratively(operator, gradient, room, min(0.01, residual**0.5))


def _solve_directly(hessian: Array, gradient: Array, room: Array) -> Array:
    bounded = np.isfinite(room)
    if not bounded.any():
        return -cho_solve((_factor(hessian), False), gradient, check_finite=False)
    # With the free features first, the factor's last block is a problem in the bounded ones alone.
    order, n_free = np.argsort(bounded, kind="stable"), int((~bounded).sum())
    factor = _factor(hessian[np.ix_(order, order)], 1e3 * _RIDGE)
    right = -solve_triangular(factor, gradient[order], trans="T")
    corner, limit = factor[n_free:, n_free:], room[order[n_free:]]
    tail = np.linalg.solve(corner, right[n_free:])
    if (tail > limit).any():
        unused = nnls(corner, corner @ limit - right[n_free:], maxiter=30 * len(limit))[0]
        # Solve again for the features that are off their bound: limit − unused loses digits.
        loose, tail = unused > 0, limit.copy()
        rest = right[n_free:] - corner[:, ~loose] @ limit[~loose]
        tail[loose] = np.minimum(np.linalg.lstsq(corner[:, loose], rest)[0], limit[loose])
    head = np.linalg.solve(
        factor[:n_free, :n_free], right[:n_free] - factor[:n_free, n_free:] @ tail
    )
    return np.concatenate([head, tail])[np.argsort(order)]


def _factor(hessian: Array, ridge: float = _RIDGE) -> Array:
    """The upper Cholesky factor, with the least ridge that rounding allows."""
    np.fill_diagonal(hessian, 1 + ridge)
    try:
        return cholesky(hessian, check_finite=False)
    except LinAlgError:
        return _factor(hessian, 100 * ridge)


def _solve_iteratively(
    hessian: LinearOperator, gradient: Array, room: Array, accuracy: float
) -> Array:
    if np.isinf(room).all():
        return cg(hessian, -gradient, rtol=accuracy, maxiter=1000)[0]
    size = np.abs(np.minimum(-gradient, room)).max() or 1.0

    def model(d: Array) -> tuple[float, Array]:
        slope = hessian @ d + gradient / size
        return d @ (slope + gradient / size) / 2, slope

    options = {"gtol": max(accuracy, 1e-4), "ftol": 0.0, "maxiter": 1000}
    bounds = Bounds(-np.inf, room / size)
    zeros = np.zeros(len(room))
    return size * minimize(model, zeros, jac=True, bounds=bounds, options=options).x


def _line_search(
    dual: Separable,
    natural: Array,
    point: Array,
    change: Array,
    w: Array,
    slope: float,
    longest: float,
) -> tuple[float, Array, Array] | None:
    """A step length that lowers the dual, with the new θ and g(θ). None if there is none."""
    if not -np.inf < slope < 0 or not np.isfinite(change).all():
        return None
    pull = w * change

    def attempt(length: float) -> tuple[Array, Array, float]:
        moved = natural + length * change
        if not _inside(dual, moved):
            return moved, point, np.inf
        reached = dual.gradient(moved)
        return moved, reached, slope + pull @ (reached - point)

    def lowers(length: float, moved: Array) -> bool:
        before = dual.value(natural)
        rise = w @ (dual.value(moved) - before) - length * (pull @ point)
        rounding = 8 * _EPS * (w @ (np.abs(before) + np.abs(point * natural)))
        return bool(rise <= -0.9 * length * slope + rounding)

    length, shrink = 1.0, 0.5
    moved, reached, end_slope = attempt(length)
    # By convexity the dual has fallen if it is still falling, which saves evaluating it.
    while not (end_slope <= 0 or (np.isfinite(end_slope) and lowers(length, moved))):
        length, shrink = length * shrink, shrink if length > 1e-3 else 0.1
        if length == 0:
            return None
        moved, reached, end_slope = attempt(length)
    # Far above its target an exponential loses only one e-fold to a Newton step: go further.
    if length == 1 and end_slope < 0.25 * slope:
        while 2 * length <= min(longest, 2.0**40):
            further = attempt(2 * length)
            if not end_slope < further[2] < 1e-6 * slope:
                break
            length, (moved, reached, end_slope) = 2 * length, further
    return length, moved, reached
