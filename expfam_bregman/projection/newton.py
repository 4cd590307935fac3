"""One Newton step on the dual, by way of the forward projection."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array
from expfam_bregman.convex.forward import project_forward
from expfam_bregman.convex.generators import Square
from expfam_bregman.convex.legendre import Legendre, Separable
from expfam_bregman.convex.spectral import Spectral, unflatten
from expfam_bregman.projection.system import System

_EPS = np.finfo(float).eps


def newton_step(
    generator: Legendre, system: System, natural: Array, multipliers: Array
) -> tuple[Array, Array]:
    """New natural coordinates and multipliers; the old ones if no step makes progress."""
    if not isinstance(generator, Separable):
        return _coupled_step(generator.conjugate, system, natural, multipliers)
    # Equalities restart from zero, so that θ is not taken apart and put together for nothing.
    held = np.where(system.at_most, multipliers, 0.0)
    base = natural + held @ system.A
    if not is_inside(generator.conjugate, base - held @ system.A):
        return natural, multipliers
    found = project_forward(
        generator, system.design, system.b, base, None, -held, 0.0, 1, system.at_most
    )
    return found.natural, (multipliers - held) - found.multipliers


def is_inside(dual: Legendre, natural: Array) -> bool:
    """Whether these natural coordinates stand for a point."""
    if isinstance(dual, Separable):
        ends = np.array([natural.min(), natural.max()])
        return bool((dual.domain.interior.contains(ends) & np.isfinite(dual.gradient(ends))).all())
    return bool(np.isfinite(natural).all() and np.isfinite(dual.value(natural)).all())


def _coupled_step(
    dual: Legendre, system: System, natural: Array, multipliers: Array
) -> tuple[Array, Array]:
    """A step for a generator that couples its coordinates.

    Short steps towards a far target end up crawling along the curved edge of the cone. So where the
    step is short, a nearer target on the way is reached first.
    """
    moved, reached, length = _damped_step(dual, system, natural, multipliers)
    if not 0 < length < 0.1:
        return moved, reached
    gap = system.A @ dual.gradient(natural) - system.b
    gap[system.at_most & (multipliers == 0) & (gap < 0)] = 0.0
    nearer = replace(system, b=system.b + (1 - 8 * length) * gap)
    for _ in range(20):
        natural, multipliers, length = _damped_step(dual, nearer, natural, multipliers)
        if length in (0, 1):
            break
    return natural, multipliers


def _damped_step(
    dual: Legendre, system: System, natural: Array, multipliers: Array
) -> tuple[Array, Array, float]:
    """The quadratic model is the dual of a squared-loss projection, with F·Fᵀ as its Hessian."""
    A = system.A.toarray() if sparse.issparse(system.A) else system.A
    point = dual.gradient(natural)
    gap, F = A @ point - system.b, _hessian_root(dual, natural, A)
    if not np.isfinite(F).all():
        return natural, multipliers, 0.0
    held = np.where(system.at_most, multipliers, 0.0)
    model = project_forward(Square(0.5), F.T, -gap, held @ F, None, -held, 0.0, 1, system.at_most)
    direction = -model.multipliers - held
    change, fall, before = direction @ A, gap @ direction, dual.value(natural).sum()
    rounding = 16 * _EPS * (abs(before) + np.abs(natural) @ np.abs(point))
    length = 1.0
    while fall > 0 and not np.array_equal(moved := natural - length * change, natural):
        if is_inside(dual, moved):
            rise = dual.value(moved).sum() - before + length * (change @ point)
            if rise <= 0.9 * length * fall + rounding:
                return moved, multipliers + length * direction, length
        length *= 0.5 if length > 1e-3 else 0.01
        if length == 0:
            break
    return natural, multipliers, 0.0


def _hessian_root(dual: Legendre, natural: Array, A: Array) -> Array:
    """An F with F·Fᵀ = A·∇²φ*(θ)·Aᵀ."""
    if isinstance(dual, Spectral):  # The formula of Daleckii and Krein.
        values, vectors = np.linalg.eigh(unflatten(natural))
        slopes, bends = dual.scalar.gradient(values), dual.scalar.curvature(values)
        close = np.isclose(slopes[:, None], slopes, rtol=1e-6, atol=0.0)
        quotients = (slopes[:, None] - slopes) / (values[:, None] - values)
        weights = np.sqrt(np.where(close, (bends[:, None] + bends) / 2, quotients))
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
