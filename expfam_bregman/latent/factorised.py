"""Latent classes under KL, where a class is a product over groups of columns.

The exponential of a sum is a product, so each group is integrated on its own and no grid spans the
whole table. No other divergence allows this.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.forward import project_forward
from expfam_bregman.convex.generators import Entropy
from expfam_bregman.engine.design import TiledDesign
from expfam_bregman.engine.jit import kernel


@dataclass(frozen=True)
class GaussianFactor:
    """h = (y, y²) on the whole line, with a standard normal q₀: the integrals are known."""

    width = 2


@dataclass(frozen=True)
class LevelsFactor:
    """Indicators of all levels but the first, with a uniform q₀: the moments are the density."""

    width: int


class GridFactor:
    """Features ``h`` at the nodes of a grid, with a uniform q₀. Arrays have a row a class."""

    def __init__(self, h: Array, weights: Array) -> None:
        self.h, self.prior, self.width = h, weights / weights.sum(), h.shape[1]
        self.design = TiledDesign(np.column_stack([np.ones(len(h)), h]))

    def integrate(self, multipliers: Array) -> tuple[Array, Array]:
        """The logarithm of the mass of each density q₀(y)·exp(λ·h(y)), and its means of h."""
        natural = multipliers @ self.h.T
        top = natural.max(axis=1)
        mass = np.exp(natural - top[:, None]) * self.prior
        total = mass.sum(axis=1)
        return top + np.log(total), mass @ self.h / total[:, None]

    def match(self, means: Array, start: Array, tol: float, max_iter: int) -> tuple[Array, float]:
        """The multipliers that give those means, after those of unit mass, and the residual."""
        moments = np.column_stack([np.ones(len(means)), means])
        firsts = np.column_stack([-self.integrate(start)[0], start])
        fits = [
            project_forward(Entropy(), self.design, target, 0.0, self.prior, first, tol, max_iter)
            for target, first in zip(moments, firsts, strict=True)
        ]
        found = np.array([fit.multipliers for fit in fits])
        found[:, 0] = -self.integrate(found[:, 1:])[0]
        return found, max(fit.residual for fit in fits)


Factor = GaussianFactor | LevelsFactor | GridFactor


class FactorisedModel:
    """The additive model for features 1[z = k]·(1, h₁, h₂, ...), where hⱼ belongs to factor j."""

    def __init__(self, factors: Sequence[Factor], n_classes: int) -> None:
        self.factors, self.n_classes = factors, n_classes
        ends = np.cumsum([1, *(factor.width for factor in factors)])
        self.parts = list(map(slice, ends[:-1], ends[1:], strict=True))
        spans = np.column_stack([ends[:-1], ends[1:]])
        self._closed = [
            spans[[isinstance(factor, kind) for factor in factors]]
            for kind in (GaussianFactor, LevelsFactor)
        ]
        pairs = zip(factors, self.parts, strict=True)
        self._grids = [(factor, part) for factor, part in pairs if isinstance(factor, GridFactor)]

    def summary(self, multipliers: Array) -> tuple[float, Array]:
        table = multipliers.reshape(self.n_classes, -1)
        means = table.copy()
        for factor, part in self._grids:
            with np.errstate(all="ignore"):
                log_mass, means[:, part] = factor.integrate(table[:, part])
                means[:, 0] += log_mass
        return _integrate(means, *self._closed), means.ravel()

    def match(
        self, moments: Array, start: Array, method: str, tol: float, max_iter: int
    ) -> tuple[Array, float]:
        table, worst = moments.reshape(self.n_classes, -1).copy(), 0.0
        if not _match(table, *self._closed):
            return start, np.inf
        for factor, part in self._grids:
            first = start.reshape(table.shape)[:, part]
            found, residual = factor.match(table[:, part], first, tol, max_iter)
            table[:, 0] += found[:, 0]
            table[:, part], worst = found[:, 1:], max(worst, residual)
        return table.ravel(), worst


@kernel(fastmath=False)
def _integrate(table: Array, gaussians: Array, levels: Array) -> float:
    """Turn multipliers into moments in place, and return the total mass, or ∞.

    The spans of the other factors hold their means already, and their log-masses are in column 0.
    """
    total, finite = 0.0, True
    for row in table:
        log_mass = row[0] - np.log(len(table))
        for j in gaussians[:, 0]:
            variance = 1 / (1 - 2 * row[j + 1])
            mean = row[j] * variance
            log_mass += (row[j] * mean + np.log(variance)) / 2
            row[j], row[j + 1] = mean, variance + mean * mean
        for group in range(len(levels)):
            span, top = range(levels[group, 0], levels[group, 1]), 0.0
            for j in span:
                top = max(top, row[j])
            mass = np.exp(-top)
            for j in span:
                row[j] = np.exp(row[j] - top)
                mass += row[j]
            for j in span:
                row[j] /= mass
            log_mass += top + np.log(mass / (len(span) + 1))
        row[0], mass = 1.0, np.exp(log_mass)
        for j in range(len(row)):
            row[j] *= mass
            finite &= abs(row[j]) < np.inf
        total += mass
    return total if finite else np.inf


@kernel(fastmath=False)
def _match(table: Array, gaussians: Array, levels: Array) -> bool:
    """Turn moments into multipliers in place, if any have them. Other factors keep their means."""
    for row in table:
        if not row[0] > 0:
            return False
        for j in range(1, len(row)):
            row[j] /= row[0]
        row[0] = np.log(row[0] * len(table))
        for j in gaussians[:, 0]:
            mean, variance = row[j], row[j + 1] - row[j] * row[j]
            if not variance > 1e-13 * row[j + 1]:
                return False
            row[j], row[j + 1] = mean / variance, (1 - 1 / variance) / 2
            row[0] -= (row[j] * mean + np.log(variance)) / 2
        for group in range(len(levels)):
            span, rest = range(levels[group, 0], levels[group, 1]), 1.0
            for j in span:
                rest -= row[j]
            # A level that a class never takes gets a share that rounding cannot tell from none.
            rest = max(rest, 1e-16)
            for j in span:
                row[j] = np.log(max(row[j], 1e-300) / rest)
            row[0] += np.log(rest * (len(span) + 1))
    return True
