"""LogDet projections, at O(r²) each, of a matrix held as A = BᵀMB.

A projection adds t·vvᵀ to A⁻¹. By Sherman and Morrison that is one pass over M, a third of the work
of updating a factor. It is as safe as long as M is well conditioned, so before M gets far from the
identity its Cholesky factor moves into B. A therefore stays positive definite.
"""

from dataclasses import dataclass, replace

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import Burg
from expfam_bregman.engine.jit import kernel
from expfam_bregman.engine.lanes import DOUBLE_WIDTH, aligned, load, spread, store
from expfam_bregman.metric.constraints import Constraints

# The most by which one step may stretch M, and by which its eigenvalues may spread on average.
_STRAIN = 1e3


@dataclass(frozen=True)
class LogDetMatrix:
    """A matrix on its way from the identity.

    ``traces`` holds the mean eigenvalue of M, its highest so far, and that of M⁻¹. ``mapped`` holds
    the constraints with their vectors multiplied by B, unless B is still the identity.
    """

    outer: Array
    inner: Array
    traces: Array
    mapped: Constraints | None = None
    scalar = Burg()

    @classmethod
    def identity(cls, r: int) -> LogDetMatrix:
        return cls(np.eye(r), np.eye(r), np.ones(3))

    @classmethod
    def of(cls, factor: Array, constraints: Constraints) -> LogDetMatrix:
        """A = factorᵀ·factor, ready for these constraints."""
        return cls(factor, np.eye(len(factor)), np.ones(3), constraints.in_basis(factor.T))

    def swept(
        self, constraints: Constraints, gamma: float, multipliers: Array, order: Array
    ) -> tuple[LogDetMatrix, float]:
        """Project onto each constraint, updating ``multipliers``. Also the largest residual,
        which is NaN after an overflow."""
        matrix, worst = replace(self, inner=self.inner.copy(), traces=self.traces.copy()), 0.0
        while len(order):
            rows = matrix.mapped or constraints
            done, residual = _sweep(
                matrix.inner, matrix.traces, *rows, 1 / gamma, multipliers, order
            )
            worst, order = max(worst, residual), order[done:]
            if not np.isfinite(matrix.traces.sum()):
                return self, np.nan
            if len(order):
                matrix = self.of(matrix.factor(), constraints)
        return matrix, worst

    def factor(self) -> Array:
        """A matrix F with A = FᵀF."""
        return np.linalg.cholesky(self.inner).T @ self.outer

    def root(self) -> Array:
        """The symmetric square root, which unlike the factor does not depend on the path."""
        left, _, right = np.linalg.svd(factor := self.factor())
        return (left @ right).T @ factor  # A rotation keeps the digits of small columns.

    def divergence(self) -> float:
        """From the starting matrix."""
        factor = self.factor()
        return max(float(np.sum(factor**2) - 2 * np.linalg.slogdet(factor)[1] - len(factor)), 0.0)


@kernel
def _sweep(
    inner: Array,
    traces: Array,
    plus: Array,
    minus: Array,
    sizes: Array,
    relations: Array,
    bounds: Array,
    give: float,
    multipliers: Array,
    order: Array,
) -> tuple[int, float]:
    """Project until M is strained. Return how many constraints were done, and their residual."""
    # A step adds c·wwᵀ to M, with w = Mv. It waits for the next product, to share its pass.
    r, c, worst, done = len(inner), 0.0, 0.0, 0
    work = aligned(r + -r % 4 + 3, r + -r % DOUBLE_WIDTH)
    M, v, w, spare = work[:-3], work[-3], work[-2], work[-1]
    for i in range(r):
        for j in range(r):
            M[i, j] = inner[i, j]
    while done < len(order) and traces[1] * traces[2] < _STRAIN:
        k = order[done]
        y, bound, t = multipliers[k], bounds[k], 0.0
        p = _update_and_apply(M, c, w, plus, k, v, spare)
        w, spare, c = spare, w, 0.0
        if sizes[k] > 0:
            q, cross = _update_and_apply(M, 0.0, w, minus, k, v, spare), 0.0
            for j in range(r):
                cross += w[j] * v[j]
            gap = np.sqrt(max((p + q) ** 2 - 4 * cross**2, (p - q) ** 2))
            up, down, stretch = (p - q + gap) / 2, (p - q - gap) / 2, give * sizes[k] ** 2
            t = _clipped(_product_step(up, down, bound + stretch * y, stretch), y, relations[k])
            worst = max(worst, abs(t) * (p + q + stretch / (p + q)))
            t = _shortened(t, up, down)
            # Add before subtracting, so that A⁻¹ is positive definite in between as well.
            for sign in (1.0, -1.0):
                p = _update_and_apply(M, c, w, plus if sign * t > 0 else minus, k, v, spare)
                w, spare = spare, w
                c = _coefficient(sign * abs(t), p, v, w, r, traces)
        elif p != 0:
            t = _clipped((1 / bound - give * y - 1 / p) / (1 + give), y, relations[k])
            worst = max(worst, abs(t) * (1 + give) * p)
            t = _shortened(t, p, 0.0)
            c = _coefficient(t, p, v, w, r, traces)
        multipliers[k], done = y + t, done + 1
    for i in range(r):
        for j in range(r):
            inner[i, j] = M[i, j] + c * w[i] * w[j]
    return done, worst


@kernel
def _clipped(t: float, multiplier: float, relation: float) -> float:
    """Bregman's correction: an inequality gives back at most what it has taken."""
    return -multiplier if relation * (multiplier + t) < 0 else t


@kernel
def _shortened(t: float, up: float, down: float) -> float:
    """As much of a step as keeps 1 + t·e near one, for e = up, down. Later sweeps do the rest."""
    shrink, grow = max(t * up, t * down), -min(t * up, t * down)
    return t / max(1.0, shrink / _STRAIN, grow / (1 - 1 / _STRAIN))


@kernel
def _coefficient(t: float, p: float, v: Array, w: Array, r: int, traces: Array) -> float:
    """The c with (M + c·wwᵀ)⁻¹ = M⁻¹ + t·vvᵀ. It also brings ``traces`` up to date."""
    c, vv, ww = -t / (1 + t * p), 0.0, 0.0
    for j in range(len(v)):
        vv, ww = vv + v[j] * v[j], ww + w[j] * w[j]
    traces[0] += c * ww / r
    traces[1] = traces[1] if traces[0] < traces[1] else traces[0]
    traces[2] += t * vv / r
    return c


@kernel
def _product_step(up: float, down: float, target: float, stretch: float) -> float:
    """Solve Σ e/(1 + t·e) = target + stretch·t over the two eigenvalues e of A·(ppᵀ − qqᵀ)."""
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
def _update_and_apply(
    M: Array, c: float, w: Array, vectors: Array, k: int, v: Array, out: Array
) -> float:
    """Add c·wwᵀ to M; then set v to row k of ``vectors`` and ``out`` to Mv, and return vᵀMv."""
    lines, total = len(v) // DOUBLE_WIDTH, 0.0
    for j in range(vectors.shape[1]):
        v[j] = vectors[k, j]
    for j in range(lines):
        store(out, j, spread(0.0))
    for i in range(0, len(M), 4):  # Four rows at a time share the traffic in w and out.
        if c != 0:  # A constraint that held has changed nothing.
            c0, c1 = spread(c * w[i]), spread(c * w[i + 1])
            c2, c3 = spread(c * w[i + 2]), spread(c * w[i + 3])
            for j in range(lines):
                at, along = i * lines + j, load(w, j)
                for factor in c0, c1, c2, c3:
                    store(M, at, load(M, at) + factor * along)
                    at += lines
        v0, v1, v2, v3 = spread(v[i]), spread(v[i + 1]), spread(v[i + 2]), spread(v[i + 3])
        for j in range(lines):
            at = i * lines + j
            first = load(out, j) + v0 * load(M, at) + v1 * load(M, at + lines)
            store(out, j, first + v2 * load(M, at + 2 * lines) + v3 * load(M, at + 3 * lines))
    for j in range(len(v)):
        total += v[j] * out[j]
    return total
