"""Profile-likelihood intervals: how far a parameter can go while the others make up for it.

Where components overlap, the log-likelihood is a curved ridge and not the quadratic that Wald
intervals assume. Each end is the extreme of the parameter over all θ that the likelihood-ratio test
would not reject. In units of the standard errors that set is nearly a ball, so few steps find it.
"""

import numpy as np
from scipy.special import ndtri
lazy from scipy.optimize import minimize

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Source
from expfam_bregman.mixture.inference.directions import reach
from expfam_bregman.mixture.inference.layout import Layout
from expfam_bregman.mixture.sweep import REPORTING_LIMIT, Plan, Sweep
from expfam_bregman.threads import serial_blas

_MOST_PARAMETERS = 200
_EDGE = 1e-6  # The share of its room that an entry leaves to the end of its range.
_STEPS = 200


class Profile:
    """The log-likelihood of rows of total weight n at θ + ``moves`` @ u.

    Each of the ``moves`` (θ.size, axes) is one standard error long.
    """

    def __init__(self, layout: Layout, theta: Array, moves: Array, rows: Source, n: float) -> None:
        if (count := layout.model.n_parameters(len(theta))) > _MOST_PARAMETERS:
            raise ValueError(
                f"Profile intervals are limited to {_MOST_PARAMETERS} free parameters, and this "
                f"model has {count:,}."
            )
        self.theta, self.moves, self.n = theta, moves, n
        self._sweep, self._room = Sweep(layout.model, rows), layout.room(theta).ravel()
        self._last: tuple[bytes, float, Array] | None = None
        self._top = self._at(np.zeros(moves.shape[1]))[0]
        # The range of each entry that moves, as walls @ u ≤ 1 − _EDGE.
        self._ends = np.broadcast_to([layout.low[None], layout.high[None]], (2, *theta.shape))
        with np.errstate(all="ignore"):
            walls = moves / (self._ends - theta).reshape(2, -1, 1)
        self._walls = walls[np.isfinite(walls).all(axis=-1) & walls.any(axis=-1)]

    def intervals(self, at: tuple[Array, Array], alpha: float) -> Array:
        """The ends (2, entries) for some entries of θ. One that is not pinned down is NaN."""
        with serial_blas(), np.errstate(all="ignore"):
            ends = [self._interval(entry, alpha) for entry in zip(*at, strict=True)]
        return np.reshape(ends, (-1, 2)).T

    def _interval(self, at: tuple[int, int], alpha: float) -> list[float]:
        slope, found = self.moves.reshape(*self.theta.shape, -1)[at], []
        z = -ndtri(alpha / 2)
        for sign, limit in zip((-1, 1), self._ends[:, *at], strict=True):
            step = slope @ self._furthest(sign * z * slope / np.linalg.norm(slope))
            is_there = step / (limit - self.theta[at]) > 1 - 10 * _EDGE
            found.append(limit if is_there else self.theta[at] + step)
        return found

    def _furthest(self, wald: Array) -> Array:
        """The u furthest along Wald's end at which the loss is what that end assumes."""
        floor, walls = self._top - wald @ wald / 2, self._walls
        constraints = [
            {
                "type": "ineq",
                "fun": lambda u: self._at(u)[0] - floor,
                "jac": lambda u: self._at(u)[1],
            },
            {"type": "ineq", "fun": lambda u: 1 - _EDGE - walls @ u, "jac": lambda u: -walls},
        ]
        result = minimize(
            lambda u: (-wald @ u, -wald),
            wald * min(1.0, reach(np.abs(self.moves @ wald), self._room) / 2),
            jac=True,
            method="SLSQP",
            constraints=constraints,
            options={"maxiter": _STEPS, "ftol": 1e-4},
        )
        return result.x if result.success else np.full(len(wald), np.nan)

    @np.errstate(all="ignore")
    def _at(self, u: Array) -> tuple[float, Array]:
        """The log-likelihood and, by Fisher's identity, its gradient, from one E-step."""
        if self._last is None or self._last[0] != u.tobytes():
            model = self._sweep.model
            theta = model.constrain(self.theta + (self.moves @ u).reshape(1, *self.theta.shape))
            found, weight = self._sweep.expect(plan := Plan(model, theta, REPORTING_LIMIT))
            parts = zip(model.emissions, found.sums, plan.parameters, plan.is_linear, strict=True)
            slopes = [e.score(sums, own, not linear) for e, sums, own, linear in parts]
            gradient = model.pack(found.mass / theta[..., 0], slopes).ravel() @ self.moves
            self._last = u.tobytes(), np.fmax(found.objective[0] * self.n / weight, -1e30), gradient
        return self._last[1:]
