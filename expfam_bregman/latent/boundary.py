"""Recognise moments that only infinite multipliers attain."""

import numpy as np
lazy from scipy.optimize import linprog

from expfam_bregman._types import Array
from expfam_bregman.convex.design import Design
from expfam_bregman.convex.legendre import Separable

_SLACK = 1e-7


class BoundaryError(ValueError):
    """No model with finite multipliers has the moments asked for."""


def pressed(generator: Separable, p: Array, margin: float = 0.0) -> Array:
    """−1 or +1 where ``p`` is within ``margin`` of an end that g never reaches, else 0."""
    side = np.zeros(p.shape)
    for end, sign in [(generator.domain.low, -1), (generator.domain.high, 1)]:
        with np.errstate(all="ignore"):
            if np.isfinite(end) and not np.isfinite(generator.gradient(np.array(end))):
                side[np.abs(p - end) <= margin] = sign
    return side


def escape(design: Design, side: Array) -> Array | None:
    """Multipliers that push cells further to their ``side`` and move no other cell, if any do.

    The dual falls for ever along such a direction, so it has no minimum.
    """
    if not side.any():
        return None
    unit = design.sizes(np.full(len(side), 1 / len(side)), 2) ** 0.5
    unit = 1 / np.where(unit > 0, unit, 1.0)
    values, vectors = np.linalg.eigh(design.gram((side == 0) * 1.0) * unit * unit[:, None])
    basis = vectors[:, values <= 1e-13 * values[-1]] * unit[:, None]
    if not basis.size:
        return None
    # A linear programme with a constraint for each cell, of which only the violated are added.
    gain, rows = design.moments(side) @ basis / np.abs(side).sum(), np.zeros((0, basis.shape[1]))
    for _ in range(100):
        best = linprog(-gain, -rows, np.zeros(len(rows)), bounds=(-1, 1)).x
        change = design.combine(basis @ best)
        push = side * change
        if push.max() <= 1e3 * _SLACK:
            return None
        if push.min() >= -10 * _SLACK:
            still = np.abs(change[side == 0]).max(initial=0.0) <= 1e-9 * push.max()
            return basis @ best if still else None
        worst = np.argsort(push)[: 10 * basis.shape[1]]
        added = np.column_stack([design.combine(v)[worst] for v in basis.T])
        rows = np.vstack([rows, side[worst, None] * added])
    return None


def boundary_error(design: Design, direction: Array, remedy: str) -> BoundaryError:
    effect = np.abs(direction) * design.sizes(np.ones(design.shape[0]))
    named = np.flatnonzero(effect > 1e-6 * effect.max())
    listed = ", ".join(map(str, named[:8])) + (", ..." if len(named) > 8 else "")
    return BoundaryError(
        f"The moments lie on the boundary of those that the model attains: the data leave empty "
        f"all the cells that feature{'s' * (len(named) > 1)} {listed} single out, so the "
        f"multipliers would be infinite. {remedy}"
    )


def unattainable(remedy: str) -> BoundaryError:
    return BoundaryError(
        f"The moments lie on or beyond the boundary of those that the model attains. {remedy}"
    )
