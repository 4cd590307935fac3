"""What each start remembers on its way up, and the compiled rules by which it steps.

The EM step is the gradient in the metric of the complete data, so limited-memory BFGS can take it
as its first guess and learn from recent steps how much further to go. A jump that would lower the
likelihood is dropped for the plain step, and the next one is kept shorter.

The kernels change the arrays in place, for the starts whose numbers are in ``going``.
"""

from typing import NamedTuple

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.jit import kernel

_NOISE = 1e-14  # Of a log-likelihood, relative to its size.
_PATIENCE = 12  # Passes without any gain, after which only rounding is left.
_RECENT = 4
_SHORT = 0.9  # A jump stops a tenth short of a boundary: EM takes very long to come back from one.
_NOTES = np.dtype(
    [
        ("log_likelihood", float),
        ("n_iter", int),
        ("n_moves", int),
        ("failures", int),  # Rejected proposals in a row.
        ("idle", int),  # Passes since the last real gain.
        ("noise", float),  # The rounding error of the log-likelihood.
        ("gain", float),  # Of the last step that was taken.
        ("gains", float, _RECENT),  # Of the last passes, the latest first.
        ("ahead", float),  # The gain up to the optimum, as the proposal estimates it,
        ("remaining", float),  # and as the last step did.
        ("length", float),  # Of the proposed jump, in EM steps.
        ("reach", float),  # The longest jump allowed.
        ("converged", bool),
    ],
    align=True,
)


class Climbers(NamedTuple):
    """Arrays whose first axis runs over starts. Parameters are flat."""

    notes: Array
    theta: Array
    image: Array  # The plain EM step from theta.
    # A ring of recent changes of theta, each with how much it shortened the EM step. Where
    # ``Model.decorrelate`` alters them, its two results follow: (starts, memory, 2 or 4, size).
    past: Array

    @classmethod
    def at(
        cls, theta: Array, log_likelihood: Array, image: Array, ring: tuple[int, int], error: float
    ) -> Climbers:
        """``error`` is that of the log-likelihoods, if it is more than their last digits."""
        n, notes = len(theta), np.zeros(len(theta), _NOTES)
        notes["log_likelihood"] = np.fmax(log_likelihood, -np.inf)
        notes["noise"] = error + _NOISE * (1 + np.fmin(np.abs(log_likelihood), 1e4))
        notes["reach"], notes["remaining"] = 3.0, np.inf
        past = np.zeros((n, *ring, theta[0].size))
        return cls(notes, theta.reshape(n, -1).copy(), image.reshape(n, -1), past)

    def pace(self, n_iter: int) -> Array:
        """The recent gain for each pass. The first half of a climb says nothing about the rest."""
        count = min((n_iter + 1) // 2, _RECENT)
        return self.notes["gains"][:, :count].sum(axis=1) / count


@kernel
def latest(climbers: Climbers, going: Array) -> Array:
    """The last move, its bend and the next EM step: (3, starts, parameters)."""
    notes, theta, image, past = climbers
    changes = np.empty((3, len(going), theta.shape[1]))
    for g, a in enumerate(going):
        last = past[a, (notes[a].n_moves - 1) % past.shape[1]]
        for j in range(theta.shape[1]):
            changes[0, g, j], changes[1, g, j] = last[0, j], last[1, j]
            changes[2, g, j] = image[a, j] - theta[a, j]
    return changes


@kernel
def jump(
    climbers: Climbers, going: Array, scales: Array, duals: Array, tol: float
) -> tuple[Array, Array]:
    """The starts that have a step to take, and for each a point a little beyond its jump.

    This is the two-loop recursion. Its metric is the Fisher information: ``scales`` give the
    diagonal, and ``duals``, the ``latest`` changes decorrelated, give the rest.
    """
    notes, theta, image, past = climbers
    memory, size = past.shape[1], theta.shape[1]
    stepping, beyond, count = np.empty_like(going), np.empty(scales.shape), 0
    metric, em_step, q = np.empty(size), np.empty(size), np.empty(size)
    alpha, rho, lift = np.empty(memory), np.empty(memory), np.empty(memory)
    for g, a in enumerate(going):
        own, ring = notes[a], past[a]
        last = ring[(own.n_moves - 1) % memory]
        for j in range(size):
            metric[j], last[-2, j], last[-1, j] = scales[g, j] ** 2, duals[0, g, j], duals[1, g, j]
            em_step[j] = q[j] = image[a, j] - theta[a, j]
        oldest = max(own.n_moves - memory, 0)
        for move in range(own.n_moves - 1, oldest - 1, -1):
            i, squares, curvature, along = move % memory, 0.0, 0.0, 0.0
            s, y, s_dual = ring[i, 0], ring[i, 1], ring[i, -2]
            for j in range(size):
                weighted = s_dual[j] * metric[j]
                squares += weighted * s[j]
                curvature += weighted * y[j]
                along += weighted * q[j]
            # Where the likelihood curves upwards, BFGS would turn back. Lifting y sends it onwards.
            wanted = max(abs(curvature), 1e-7 * squares)
            rho[i] = 1 / wanted if squares > 0 else 0.0
            lift[i] = (wanted - curvature) / squares if squares > 0 else 0.0
            alpha[i] = rho[i] * along
            for j in range(size):
                q[j] -= alpha[i] * (y[j] + lift[i] * s[j])
        for move in range(oldest, own.n_moves):
            i, along = move % memory, 0.0
            s, s_dual, y_dual = ring[i, 0], ring[i, -2], ring[i, -1]
            for j in range(size):
                along += (y_dual[j] + lift[i] * s_dual[j]) * metric[j] * q[j]
            for j in range(size):
                q[j] += (alpha[i] - rho[i] * along) * s[j]
        rise = added = plain = 0.0
        for j in range(size):
            rise += q[j] * metric[j] * duals[2, g, j]
            q[j] -= em_step[j]
            added += q[j] * metric[j] * q[j]
            plain += em_step[j] * metric[j] * em_step[j]
        own.ahead, length = abs(rise) / 2, np.sqrt(added / plain)
        if own.ahead < 1e-8 * tol:
            # Separate components reach their fixed point exactly, and need no pass to confirm it.
            own.n_iter, own.converged = own.n_iter + 1, True
            continue
        own.length = min(length, own.reach) if 0 < length < np.inf and not own.failures else 0.0
        stretch = own.length / length / _SHORT
        for j in range(size):
            beyond[count, j] = image[a, j] + (stretch * q[j] if own.length else 0.0)
        stepping[count], count = a, count + 1
    return stepping[:count], beyond[:count]


@kernel
def propose(climbers: Climbers, going: Array, edges: Array) -> Array:
    """The next points, given those from ``jump`` once they are valid."""
    notes, theta, image, past = climbers
    proposals = np.empty(edges.shape)
    for g, a in enumerate(going):
        # A Newton M-step can overshoot, so even a plain step may need shortening.
        halvings = notes[a].failures - (past.shape[1] > 0)
        for j in range(theta.shape[1]):
            if halvings > 0:
                proposals[g, j] = theta[a, j] + (image[a, j] - theta[a, j]) / (1 << halvings)
            else:
                proposals[g, j] = image[a, j] + _SHORT * (edges[g, j] - image[a, j])
    return proposals


@kernel
def review(
    climbers: Climbers, going: Array, proposals: Array, reached: Array, following: Array, tol: float
) -> Array:
    """Take or drop each proposal, given its log-likelihood and EM step. Says who is done."""
    notes, theta, image, past = climbers
    memory, done = past.shape[1], np.zeros(len(going), np.bool_)
    for g, a in enumerate(going):
        own = notes[a]
        rise = reached[g] - own.log_likelihood
        if own.failures > 1 + (memory > 0) and -1e-5 < rise < 0:
            # A small loss on a quarter of a plain step is rounding, as with collinear columns.
            own.noise = -10 * rise
        taken = np.isfinite(reached[g]) and rise >= -own.noise
        if not own.failures:
            own.reach = max(own.reach, 3 * own.length) if taken else max(own.length / 3, 1.0)
        own.n_iter += 1
        for i in range(_RECENT - 1, 0, -1):
            own.gains[i] = own.gains[i - 1]
        own.gains[0] = rise if taken else 0.0
        own.failures = 0 if taken else own.failures + 1
        own.idle = 0 if taken and rise > own.noise else own.idle + 1
        done[g] = own.idle >= _PATIENCE
        if taken:
            i = own.n_moves % max(memory, 1)
            for j in range(theta.shape[1]):
                if memory:
                    past[a, i, 0, j] = proposals[g, j] - theta[a, j]
                    past[a, i, 1, j] = past[a, i, 0, j] - (following[g, j] - image[a, j])
                theta[a, j], image[a, j] = proposals[g, j], following[g, j]
            # A slow direction only shows after several steps, so early estimates are too low.
            ahead = own.ahead * (1 + 1000 / own.n_iter**2 if memory else 1.0)
            before, own.remaining = own.remaining, max(ahead, rise - own.noise)
            # With acceleration, two estimates in a row must agree.
            done[g] |= own.remaining < tol and (not memory or before < 30 * tol)
            own.log_likelihood, own.gain, own.n_moves = reached[g], rise, own.n_moves + 1
        own.converged = done[g]
    return done
