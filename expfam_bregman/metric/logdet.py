"""LogDet projections of A = BᵀB, at O(r²) each. Any factor B gives a positive semidefinite A."""

from dataclasses import dataclass

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import Burg
from expfam_bregman.engine.jit import kernel
from expfam_bregman.metric.constraints import Constraints


@dataclass(frozen=True)
class LogDetMatrix:
    """A matrix on its way from the identity."""

    factor: Array
    scalar = Burg()

    def swept(
        self, constraints: Constraints, gamma: float, multipliers: Array, order: Array
    ) -> tuple["LogDetMatrix", float]:
        """Project onto each constraint, updating ``multipliers``. Also the largest residual."""
        factor = self.factor.copy()
        residual = _sweep(factor, *constraints, 1 / gamma, multipliers, order)
        return LogDetMatrix(factor), residual

    def root(self) -> Array:
        """The symmetric square root, which unlike the factor does not depend on the path."""
        left, _, right = np.linalg.svd(self.factor)
        return (left @ right).T @ self.factor  # A rotation keeps the digits of small columns.

    def divergence(self) -> float:
        """From the starting matrix."""
        trace, log_det = np.sum(self.factor**2), 2 * np.linalg.slogdet(self.factor)[1]
        return max(float(trace - log_det - len(self.factor)), 0.0)


@kernel
def _sweep(
    B: Array,
    plus: Array,
    minus: Array,
    sizes: Array,
    relations: Array,
    bounds: Array,
    give: float,
    multipliers: Array,
    order: Array,
) -> float:
    # A projection adds t·vvᵀ to A⁻¹, that is c·u·wᵀ to B with u = Bv and w = Bᵀu. Each addition
    # waits for the next product with B, so that both share one pass over it.
    u, w, spare = np.zeros(len(B)), np.zeros(len(B)), np.zeros(len(B))
    c, worst = 0.0, 0.0
    for k in order:
        y, bound = multipliers[k], bounds[k]
        p = _update_and_apply(B, c, u, w, plus[k], spare)
        w, spare, c = spare, w, 0.0
        if sizes[k] == 0:
            if p == 0:
                continue
            inverse_slack = 1 / bound - give * y
            t = _clipped((inverse_slack - 1 / p) / (1 + give), y, relations[k])
            worst = max(worst, abs(t) * (1 + give) * p)
            c = _coefficient(t, p)
        else:
            q, cross = _update_and_apply(B, 0.0, u, w, minus[k], spare), 0.0
            for j in range(len(B)):
                cross += w[j] * minus[k, j]
            stretch = give * sizes[k] ** 2
            t = _clipped(_product_step(p, q, cross, bound + stretch * y, stretch), y, relations[k])
            worst = max(worst, abs(t) * (p + q + stretch / (p + q)))
            # Add before subtracting, so that A⁻¹ is positive definite in between as well.
            for sign in (1.0, -1.0):
                v = plus[k] if sign * t > 0 else minus[k]
                c = _coefficient(sign * abs(t), _update_and_apply(B, c, u, w, v, spare))
                w, spare = spare, w
        multipliers[k] = y + t
    _update_and_apply(B, c, u, w, plus[0], spare)
    return worst


@kernel
def _clipped(t: float, multiplier: float, relation: float) -> float:
    """Bregman's correction: an inequality gives back at most what it has taken."""
    return -multiplier if relation * (multiplier + t) < 0 else t


@kernel
def _coefficient(t: float, p: float) -> float:
    """The c with (I + c·uuᵀ)² = (I + t·uuᵀ)⁻¹, for uᵀu = p."""
    root = np.sqrt(1 + t * p)
    return -t / (root * (1 + root))


@kernel
def _product_step(p: float, q: float, cross: float, target: float, stretch: float) -> float:
    """Solve Σ e/(1 + t·e) = target + stretch·t over the two eigenvalues e of A·(ppᵀ − qqᵀ)."""
    spread = np.sqrt(max((p + q) ** 2 - 4 * cross**2, (p - q) ** 2))
    up, down = (p - q + spread) / 2, (p - q - spread) / 2
    low, high, t = -1 / up if up > 0 else -np.inf, -1 / down if down < 0 else np.inf, 0.0
    for _ in range(200):
        a, b = up / (1 + t * up), down / (1 + t * down)
        excess = a + b - target - stretch * t
        if abs(excess) <= 1e-15 * (a - b + abs(target)):
            break
        low, high = (t, high) if excess > 0 else (low, t)
        newton = t + excess / (a * a + b * b + stretch)
        if newton == t:
            break
        t = newton if low < newton < high else (low + high) / 2
    return t


@kernel
def _update_and_apply(B: Array, c: float, u: Array, w: Array, v: Array, out: Array) -> float:
    """Add c·u·wᵀ to B; then set u = Bv and ``out`` = Bᵀu, and return uᵀu."""
    r, total = len(B), 0.0
    for j in range(r):
        out[j] = 0.0
    for i in range(0, r - 3, 4):  # Four rows at a time reuse the loads of v, w and out.
        c0, c1, c2, c3 = c * u[i], c * u[i + 1], c * u[i + 2], c * u[i + 3]
        row0, row1, row2, row3 = B[i], B[i + 1], B[i + 2], B[i + 3]
        u0 = u1 = u2 = u3 = 0.0
        for j in range(r):
            b0, b1 = row0[j] + c0 * w[j], row1[j] + c1 * w[j]
            b2, b3 = row2[j] + c2 * w[j], row3[j] + c3 * w[j]
            u0, u1, u2, u3 = u0 + b0 * v[j], u1 + b1 * v[j], u2 + b2 * v[j], u3 + b3 * v[j]
            row0[j], row1[j], row2[j], row3[j] = b0, b1, b2, b3
        for j in range(r):
            out[j] += u0 * row0[j] + u1 * row1[j] + u2 * row2[j] + u3 * row3[j]
        u[i], u[i + 1], u[i + 2], u[i + 3] = u0, u1, u2, u3
        total += u0 * u0 + u1 * u1 + u2 * u2 + u3 * u3
    for i in range(r - r % 4, r):
        c0, u0 = c * u[i], 0.0
        for j in range(r):
            B[i, j] += c0 * w[j]
            u0 += B[i, j] * v[j]
        for j in range(r):
            out[j] += u0 * B[i, j]
        u[i] = u0
        total += u0 * u0
    return total
