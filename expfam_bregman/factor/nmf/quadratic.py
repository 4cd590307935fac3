"""Many small quadratic programs with lower bounds, solved by an active-set method."""

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.jit import inner, kernel
from expfam_bregman.engine.lanes import borrowed

# This share of the diagonal is added to it, which settles directions that the data leave open.
_RIDGE = 1e-11
_SOLVED = 1e-13  # A gradient this small, against the terms that formed it, is rounding.


@kernel
def bounded_steps(hessians: Array, gradients: Array, room: Array, steps: Array) -> None:
    """Fill ``steps``, zero on entry, with the s ≥ −room that minimise g·s + s·H·s/2.

    ``hessians`` holds one matrix for each row, or one for all. A coordinate without curvature goes
    to its bound if the gradient points there, and otherwise stays.
    """
    k = gradients.shape[1]
    work = np.empty(k), np.empty(k), np.empty((k, k)), np.empty(k, np.uint64)
    _bounded_steps(hessians, gradients, room, steps, work)


@inner
def _bounded_steps(
    hessians: Array, gradients: Array, room: Array, steps: Array, work: tuple[Array, ...]
) -> None:
    (n, k), (slope, move, factor, free) = gradients.shape, borrowed(work)
    hessians, gradients, room, steps = borrowed((hessians, gradients, room, steps))
    for i in range(n):
        which, solved = min(i, len(hessians) - 1), True
        for c in range(k):
            slope[c], noise = gradients[i, c], _SOLVED * hessians[which, c, c] * room[i, c]
            solved &= (slope[c] >= -noise) & ((slope[c] <= noise) | (room[i, c] == 0))
        if solved:
            continue
        hessian, step, space = hessians[which], steps[i], room[i]
        for _ in range(k + 2):
            # Coordinate sweeps are cheap and find most of the active bounds.
            for _ in range(3):
                for c in range(k):
                    if hessian[c, c] > 0:
                        _shift(hessian, slope, step, space, c, -slope[c] / hessian[c, c])
                    elif slope[c] > 0:
                        step[c] = -space[c]
            while not _descend_on_face(hessian, slope, step, space, free, factor, move):
                pass
            optimal = True
            for c in range(k):
                optimal &= not (step[c] <= -space[c] and slope[c] < 0 and hessian[c, c] > 0)
            if optimal:
                break


@kernel(inline="always")
def _shift(hessian: Array, slope: Array, step: Array, space: Array, c: int, by: float) -> None:
    """Move one coordinate, no further than its bound, and keep the slope up to date."""
    moved = max(step[c] + by, -space[c])
    by, step[c] = moved - step[c], moved
    if by != 0:
        for e in range(len(slope)):
            slope[e] += by * hessian[c, e]


@kernel
def _descend_on_face(
    hessian: Array, slope: Array, step: Array, space: Array, free: Array, factor: Array, move: Array
) -> bool:
    """Head for the minimum over the free coordinates. False if one met its bound on the way."""
    size = 0
    for c in range(len(slope)):
        if step[c] > -space[c] and hessian[c, c] > 0:
            free[size] = c
            size += 1
    for a in range(size):  # Cholesky's method, with the forward substitution alongside.
        diagonal, rest = hessian[free[a], free[a]], -slope[free[a]]
        pivot = diagonal
        for b in range(a):
            entry = hessian[free[a], free[b]]
            for c in range(b):
                entry -= factor[a, c] * factor[b, c]
            entry *= factor[b, b]
            factor[a, b] = entry
            pivot -= entry * entry
            rest -= entry * move[b]
        factor[a, a] = 1 / np.sqrt(max(pivot, 0.0) + _RIDGE * diagonal)
        move[a] = rest * factor[a, a]
    length, blocker = 1.0, -1
    for a in range(size - 1, -1, -1):
        move[a] *= factor[a, a]
        for b in range(a):
            move[b] -= factor[a, b] * move[a]
        gap = step[free[a]] + space[free[a]]
        if gap + length * move[a] < 0:
            length, blocker = -gap / move[a], a
    for a in range(size):
        _shift(hessian, slope, step, space, free[a], -np.inf if a == blocker else length * move[a])
    return blocker < 0
