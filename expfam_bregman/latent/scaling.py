"""The forward projection by parallel iterative scaling, as Wang and Schuurmans have it."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.design import Design
from expfam_bregman.convex.forward import ForwardProjection, relative_residual
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.convex.roots import solve_increasing

_EPS = np.finfo(float).eps
_BLOCK_ENTRIES = 2**20


class Scaling:
    """Moves every multiplier at once, each as if it alone had to carry f♯ = Σ|fᵢ|."""

    def __init__(self, generator: Separable, design: Design, weights: Array) -> None:
        self.dual, self.design, self.weights = generator.conjugate, design, weights
        self.total = sum(np.abs(design.column(i)) for i in range(design.shape[1]))
        self._block = lru_cache(maxsize=1)(self._build_block)

    def project(
        self, moments: Array, natural: Array, start: Array, tol: float, max_iter: int
    ) -> ForwardProjection:
        """Step from the multipliers ``start``, whose natural coordinates are ``natural``."""
        multipliers, n_iter = start, 0
        while True:
            point = self.dual.gradient(natural)
            gap = self.design.moments(mass := self.weights * point) - moments
            residual = relative_residual(self.design, gap, moments, np.abs(mass), self.weights)
            # One step at least: the caller may measure the residual in other units.
            if (n_iter and not residual > tol) or n_iter == max_iter:
                break
            step = self.step(natural, moments)
            # A step of zero is rounding's floor; one near overflow had no root to find.
            if not 0 < np.abs(step).max() < 1e150:
                break
            multipliers, natural = multipliers + step, natural + self.design.combine(step)
            n_iter += 1
        return ForwardProjection(multipliers, natural, point, residual, residual <= tol, n_iter)

    def step(self, natural: Array, moments: Array) -> Array:
        """The d that solves Σ w·fᵢ·g(θ + sign(fᵢ)·f♯·dᵢ) = aᵢ for each i."""
        return np.concatenate(
            [self._solve(natural, moments[part], *rest) for part, *rest in self._blocks()]
        )

    def auxiliary(self, natural: Array, moments: Array, step: Array) -> float:
        """A lower bound on what ``step`` gains. ``self.step`` maximises it.

        A(d) = d·a − Σₓ w Σᵢ (|fᵢ|/f♯)·[φ*(θ + sign(fᵢ)·f♯·dᵢ) − φ*(θ)].
        """
        bound, before = step @ moments, self.dual.value(natural)
        for part, weighted, reach in self._blocks():
            rise = self.dual.value(natural + reach * step[part, None]) - before
            bound -= np.sum(weighted * rise / np.where(reach == 0, 1.0, reach))
        return float(bound)

    def _solve(self, natural: Array, target: Array, weighted: Array, reach: Array) -> Array:
        def residual(step: Array) -> tuple[Array, Array]:
            moved = natural + reach * step[:, None]
            terms = weighted * self.dual.gradient(moved)
            gap = terms.sum(axis=1) - target
            bends = weighted * self.dual.curvature(moved)
            # Rounding enters through the sum and through θ.
            noise = (np.abs(terms) + np.abs(bends * moved)).sum(axis=1)
            exact = np.isfinite(noise) & (np.abs(gap) <= 2 * _EPS * noise)
            return np.where(exact, 0.0, gap), np.vecdot(bends, reach)

        low, high = np.full(len(target), -np.inf), np.full(len(target), np.inf)
        for end, side in [(self.dual.domain.low, -1), (self.dual.domain.high, 1)]:
            if np.isfinite(end):
                limit = (end - natural) / np.where(reach == 0, 1.0, reach)
                low = np.maximum(low, limit.max(axis=1, where=side * reach < 0, initial=-np.inf))
                high = np.minimum(high, limit.min(axis=1, where=side * reach > 0, initial=np.inf))
        return solve_increasing(residual, np.zeros(len(target)), low, high)

    def _blocks(self) -> Iterator[tuple[slice, Array, Array]]:
        n_cells, n_features = self.design.shape
        width = max(1, _BLOCK_ENTRIES // n_cells)
        for first in range(0, n_features, width):
            yield self._block(first, min(first + width, n_features))

    def _build_block(self, first: int, last: int) -> tuple[slice, Array, Array]:
        """A few features as rows: w·fᵢ and sign(fᵢ)·f♯."""
        rows = np.array([self.design.column(i) for i in range(first, last)])
        return slice(first, last), rows * self.weights, np.sign(rows) * self.total
