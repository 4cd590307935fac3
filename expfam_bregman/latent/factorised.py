"""Latent classes under KL, where a class is a product over groups of columns.

The exponential of a sum is a product, so each group is integrated on its own and no grid spans the
whole table. No other divergence allows this.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.design import Design
from expfam_bregman.convex.forward import project_forward
from expfam_bregman.convex.generators import Entropy


class Factor(Protocol):
    """The densities q₀(y)·exp(λ·h(y)) of one group. Arrays have a row for each class."""

    width: int

    def integrate(self, multipliers: Array) -> tuple[Array, Array]:
        """The logarithm of each density's mass, and its means of h."""

    def match(self, means: Array, start: Array, tol: float, max_iter: int) -> tuple[Array, float]:
        """The multipliers that give those means, and the residual."""


class GaussianFactor:
    """h = (y, y²) on the whole line, with a standard normal q₀: the integrals are known."""

    width = 2

    def integrate(self, multipliers: Array) -> tuple[Array, Array]:
        variance = 1 / (1 - 2 * multipliers[:, 1])
        mean = multipliers[:, 0] * variance
        log_mass = (multipliers[:, 0] * mean + np.log(variance)) / 2
        return log_mass, np.column_stack([mean, variance + mean**2])

    def match(self, means: Array, start: Array, tol: float, max_iter: int) -> tuple[Array, float]:
        variance = means[:, 1] - means[:, 0] ** 2
        if not (variance > 1e-13 * means[:, 1]).all():
            return start, np.inf
        return np.column_stack([means[:, 0] / variance, (1 - 1 / variance) / 2]), 0.0


class GridFactor:
    """Features ``h`` at the nodes of a grid, with a uniform q₀."""

    def __init__(self, h: Array, weights: Array) -> None:
        self.h, self.prior, self.width = h, weights / weights.sum(), h.shape[1]
        self.design = Design(np.column_stack([np.ones(len(h)), h]))
        # With as many free parameters as cells, the moments give the density outright.
        square = len(h) == self.width + 1 and np.linalg.cond(self.design.matrix) < 1e4
        self.inverse = np.linalg.inv(self.design.matrix) if square else None

    def integrate(self, multipliers: Array) -> tuple[Array, Array]:
        natural = multipliers @ self.h.T
        top = natural.max(axis=1)
        mass = np.exp(natural - top[:, None]) * self.prior
        total = mass.sum(axis=1)
        return top + np.log(total), mass @ self.h / total[:, None]

    def match(self, means: Array, start: Array, tol: float, max_iter: int) -> tuple[Array, float]:
        moments = np.column_stack([np.ones(len(means)), means])
        if self.inverse is not None and ((mass := moments @ self.inverse) > 0).all():
            return (np.log(mass / self.prior) @ self.inverse.T)[:, 1:], 0.0
        firsts = np.column_stack([-self.integrate(start)[0], start])
        fits = [
            project_forward(Entropy(), self.design, target, 0.0, self.prior, first, tol, max_iter)
            for target, first in zip(moments, firsts, strict=True)
        ]
        return np.array([fit.multipliers[1:] for fit in fits]), max(fit.residual for fit in fits)


class FactorisedModel:
    """The additive model for features 1[z = k]·(1, h₁, h₂, ...), where hⱼ belongs to factor j."""

    def __init__(self, factors: Sequence[Factor], n_classes: int) -> None:
        self.factors, self.n_classes = factors, n_classes
        ends = np.cumsum([1, *(factor.width for factor in factors)])
        self.parts = list(map(slice, ends[:-1], ends[1:]))

    def summary(self, multipliers: Array) -> tuple[float, Array]:
        table = multipliers.reshape(self.n_classes, -1)
        log_mass, means = table[:, 0] - np.log(self.n_classes), np.ones(table.shape)
        with np.errstate(all="ignore"):
            for factor, part in zip(self.factors, self.parts, strict=True):
                log_factor, means[:, part] = factor.integrate(table[:, part])
                log_mass = log_mass + log_factor
            moments = np.exp(log_mass)[:, None] * means
        total = float(moments[:, 0].sum()) if np.isfinite(moments).all() else np.inf
        return total, moments.ravel()

    def match(
        self, moments: Array, start: Array, method: str, tol: float, max_iter: int
    ) -> tuple[Array, float]:
        target, table = (
            moments.reshape(self.n_classes, -1),
            start.reshape(self.n_classes, -1).copy(),
        )
        if not (target[:, 0] > 0).all():
            return start, np.inf
        table[:, 0], worst = np.log(target[:, 0] * self.n_classes), 0.0
        for factor, part in zip(self.factors, self.parts, strict=True):
            means = target[:, part] / target[:, :1]
            table[:, part], residual = factor.match(means, table[:, part], tol, max_iter)
            table[:, 0] -= factor.integrate(table[:, part])[0]
            worst = max(worst, residual)
        return table.ravel(), worst
