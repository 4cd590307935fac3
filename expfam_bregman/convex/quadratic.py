"""The step that minimises a quadratic model of the dual, with some multipliers bounded above."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrf, dpotrs
from scipy.sparse.linalg import LinearOperator, cg
lazy from scipy.optimize import Bounds, minimize, nnls

from expfam_bregman._types import Array
from expfam_bregman.convex.design import Design

_TINY = np.finfo(float).tiny
# Added to a Hessian of unit diagonal, so that redundant features do no harm.
_RIDGE, _ROOT_RIDGE = 1e-13, 1e-22
_ROOT_ENTRIES = 2**20


def quadratic_step(
    design: Design,
    curvature: Array,
    damping: Array | float,
    w: Array,
    gap: Array,
    room: Array,
    accuracy: float | None,
    ill_conditioned: bool = False,
) -> Array:
    """The d ≤ ``room`` that minimises gap·d + d·(Fᵀ·diag(curvature)·F + diag(damping))·d/2.

    Given a relative ``accuracy``, the Hessian is never formed. If it is ``ill_conditioned`` and
    small, it is factorised from its root, which keeps twice the digits.
    """
    hessian = design.gram(curvature) if accuracy is None else None
    diagonal = damping + (design.sizes(curvature, 2) if hessian is None else hessian.diagonal())
    flat = diagonal < _TINY
    if flat.any():
        # No curvature to go by, as where a generator clips: guess, and let the line search decide.
        guess = design.sizes(w, 2) * (curvature.sum() / w.sum() or 1.0)
        diagonal = np.where(flat, np.where(guess > 0, guess, 1.0), diagonal)
    unit = 1 / np.sqrt(diagonal)
    size = np.abs(gap * unit).max()
    if not 0 < size < np.inf:
        return np.zeros(len(gap))
    gradient, room = gap * unit / size, room / unit / size
    if hessian is not None:
        # With the free features first, the factor's last block is a problem in the others alone.
        order = np.argsort(np.isfinite(room), kind="stable")
        if ill_conditioned and len(gap) * design.shape[0] <= _ROOT_ENTRIES:
            root = (
                np.sqrt(curvature)[:, None]
                * np.array(list(map(design.column, range(len(gap))))).T
                * unit
            )
            ridge = np.where(flat, 1.0, _ROOT_RIDGE + damping / diagonal)
            root = np.vstack([root, np.diag(np.sqrt(ridge))])[:, order]
            factor = np.asarray(np.linalg.qr(root, mode="r"))
        elif room[order[-1]] == np.inf:
            factor = _factor(hessian * unit * unit[:, None], _RIDGE)
        else:
            factor = _factor((hessian * unit * unit[:, None])[np.ix_(order, order)], 1e3 * _RIDGE)
        step = np.empty(len(gap))
        step[order] = _solve_directly(factor, gradient[order], room[order])
        return size * unit * step
    ridge = np.where(flat, 1.0, 1e-10 + damping / diagonal)

    def product(d: Array) -> Array:
        return unit * design.moments(curvature * design.combine(unit * d)) + ridge * d

    operator = LinearOperator((len(gap),) * 2, product, dtype=float)
    return size * unit * _solve_iteratively(operator, gradient, room, accuracy or 0.0)


def _solve_directly(factor: Array, gradient: Array, room: Array) -> Array:
    if room[-1] == np.inf:
        return -dpotrs(factor, gradient)[0]
    n_free = np.count_nonzero(np.isinf(room))
    right = -solve_triangular(factor, gradient, trans="T")
    corner, limit = factor[n_free:, n_free:], room[n_free:]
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
    return np.concatenate([head, tail])


def _factor(hessian: Array, ridge: float) -> Array:
    """The upper Cholesky factor, with the least ridge that rounding allows."""
    hessian.flat[:: len(hessian) + 1] = 1 + ridge
    factor, failed = dpotrf(hessian)
    return _factor(hessian, 100 * ridge) if failed and ridge < np.inf else factor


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
