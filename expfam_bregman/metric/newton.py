"""Newton's method under LogDet, for a γ so large that sweeps would crawl.

The slack is eliminated: a constraint of value v pulls with the multiplier
y(v) = anchor + γ·(ψ′(v) − ψ′(bound)), cut off at zero for an inequality, where ψ generates the
slack's divergence. With the anchor at zero that is the soft problem. Moving the anchor to y after
each solve is the method of multipliers, which meets hard constraints at a finite γ.
"""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from expfam_bregman._types import Array
from expfam_bregman.convex.roots import solve_increasing
from expfam_bregman.metric.constraints import Constraints

_CG_STEPS = 500


def newton_step(
    factor: Array, constraints: Constraints, gamma: float, anchor: Array
) -> tuple[Array, Array, float]:
    """From A = factorᵀ·factor: the new factor and multipliers, and the step's relative size."""
    r, local = len(factor), constraints.in_basis(factor.T)  # Here A is the identity.
    identity = np.eye(r)
    values, prior_pull = local.values(identity), factor @ factor.T
    y, stiffness = _pulls(constraints, values, gamma, anchor)
    gradient = prior_pull - identity + local.combined(y)
    active = Constraints._make(part[stiffness > 0] for part in local)
    weights = stiffness[stiffness > 0]

    def hessian(flat: Array) -> Array:
        return flat + active.combined(weights * active.values(flat.reshape(r, r))).ravel()

    operator = LinearOperator((r * r, r * r), hessian, dtype=float)
    step = cg(operator, -gradient.ravel(), rtol=1e-2, maxiter=_CG_STEPS)[0]
    if np.abs(step).max() < 1e-6:  # Before it passes for converged, look in the soft directions.
        step = cg(operator, -gradient.ravel(), step, rtol=1e-2 / gamma, maxiter=_CG_STEPS)[0]
    step = (step.reshape(r, r) + step.reshape(r, r).T) / 2
    stretches, axes = np.linalg.eigh(step)
    rates, linear = local.values(step), np.sum(prior_pull * step)

    def slope(t: Array) -> tuple[Array, Array]:
        y, stiffness = _pulls(constraints, values + t * rates, gamma, anchor)
        shares = stretches / (1 + t * stretches)
        return linear - shares.sum() + y @ rates, shares @ shares + stiffness @ rates**2

    # No eigenvalue may fall below a tenth: next to the edge of the cone, progress is slow.
    longest = min(0.9 / -stretches[0], 4.0) if stretches[0] < 0 else 4.0
    size = float(np.abs(stretches).max())
    t = min(longest, 1.0) if size < 1e-7 else float(solve_increasing(slope, 1.0, 0.0, longest))
    y = _pulls(constraints, values + t * rates, gamma, anchor)[0]
    return (axes * np.sqrt(1 + t * stretches)).T @ factor, y, size


@np.errstate(divide="ignore", invalid="ignore")
def _pulls(
    constraints: Constraints, values: Array, gamma: float, anchor: Array
) -> tuple[Array, Array]:
    """y(v) and its derivative."""
    _, _, sizes, relations, bounds = constraints
    scales = np.where(sizes > 0, sizes, values)
    y = anchor + gamma * (values - bounds) / (scales * np.where(sizes > 0, sizes, bounds))
    active = (scales > 0) & (relations * y >= 0)
    return np.where(active, y, 0.0), np.where(active, gamma / scales**2, 0.0)
