"""Bounds on the distances and inner products that a learned matrix A gives to pairs of vectors."""

from typing import NamedTuple

import numpy as np

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.metric.rows import difference

AT_MOST, EXACTLY, AT_LEAST = 1.0, 0.0, -1.0


class Constraints(NamedTuple):
    """Row k compares pᵀAp − qᵀAq with ``bounds[k]``, where p = ``plus[k]`` and q = ``minus[k]``.

    A squared distance has q = 0 and a size of zero. An inner product xᵀAy has p, q = (x ± y)/2 and
    the size ‖x‖·‖y‖, which sets the scale of its slack.
    """

    plus: Array
    minus: Array
    sizes: Array
    relations: Array  # The sign that each multiplier must have: AT_MOST, EXACTLY or AT_LEAST.
    bounds: Array

    @classmethod
    def between(
        cls,
        x: Array,
        y: Array,
        relations: Array,
        bounds: Array,
        prior: Matrix,
        is_product: Array | None = None,
    ) -> Constraints:
        """On the rows of x·prior and y·prior: distances, except where ``is_product``."""
        plus, minus, sizes = difference(x, y) @ prior, np.zeros(x.shape), np.zeros(len(x))
        if is_product is not None:
            x, y = x[is_product] @ prior, y[is_product] @ prior
            x_norm, y_norm = (np.linalg.norm(a, axis=1, keepdims=True) for a in (x, y))
            # With x and y at one length, p² − q² cancels no more than it must.
            balance = np.sqrt(np.divide(y_norm, x_norm, where=x_norm > 0, out=0 * x_norm))
            x, y = x * balance, np.divide(y, balance, where=balance > 0, out=0 * y)
            plus[is_product], minus[is_product] = (x + y) / 2, (x - y) / 2
            sizes[is_product] = (x_norm * y_norm)[:, 0]
        return cls(plus, minus, sizes, relations.astype(float), bounds.astype(float))

    def in_basis(self, basis: Array) -> Constraints:
        """The same constraints with every vector multiplied by ``basis`` on the right."""
        return self._replace(plus=self.plus @ basis, minus=self.minus @ basis)

    def combined(self, weights: Array) -> Array:
        """Σ weight·(ppᵀ − qqᵀ)."""
        q, of_q = self.minus[self.sizes > 0], weights[self.sizes > 0]
        return (self.plus.T * weights) @ self.plus - (q.T * of_q) @ q

    def values(self, A: Array) -> Array:
        """pᵀAp − qᵀAq for each row."""
        values, q = np.einsum("ij,ij->i", self.plus @ A, self.plus), self.minus[self.sizes > 0]
        values[self.sizes > 0] -= np.einsum("ij,ij->i", q @ A, q)
        return values

    def penalty(self, root: Array, scalar: Separable) -> float:
        """The divergence from their bounds of the values that miss them, at A = rootᵀ·root."""
        values = self.in_basis(root.T).values(np.eye(len(root)))
        missed = self.relations * (values - self.bounds) >= 0
        values, bounds, sizes = values[missed], self.bounds[missed], self.sizes[missed]
        product = sizes > 0
        distance = ~product & (values > 0)
        squares = (values - bounds)[product] ** 2 @ scalar.curvature(sizes[product])
        return float(scalar.bregman(values[distance], bounds[distance]).sum() + squares / 2)

    def require_attainable(self, hard: bool) -> None:
        """Refuse a constraint that no matrix meets, or without slack, two that contradict."""
        rises, falls = self.plus.any(axis=1), self.minus.any(axis=1)
        stuck = ~rises & ~falls
        too_high = (self.relations <= 0) & ~rises & (self.bounds >= 0)
        too_low = (self.relations >= 0) & ~falls & (self.bounds <= 0)
        impossible = np.where(stuck, self.bounds != 0, hard | (self.sizes == 0))
        if (impossible := impossible & (too_high | too_low)).any():
            k = np.argmax(impossible)
            cause = (
                "its points are identical (or, for a similarity, one is zero), so its value stays 0"
                if np.take(stuck, k)
                else "its value cannot reach zero or change sign"
            )
            raise ValueError(f"Pair {k} cannot meet its bound {self.bounds[k]:.6g}: {cause}.")
        if hard:
            self._require_consistent()

    def _require_consistent(self) -> None:
        rows = np.arange(len(self.bounds))
        oriented = [
            a * np.sign(a[rows, np.argmax(a != 0, axis=1)])[:, None] + 0.0
            for a in (self.plus, self.minus)
        ]
        groups = np.unique(np.hstack(oriented), axis=0, return_inverse=True)[1].ravel()
        ceilings = np.full(len(rows), np.inf)
        np.minimum.at(ceilings, groups, np.where(self.relations >= 0, self.bounds, np.inf))
        if (clashes := (self.relations <= 0) & (self.bounds > ceilings[groups])).any():
            k = np.argmax(clashes)
            other = np.argmax((groups == groups[k]) & (self.bounds == ceilings[groups[k]]))
            raise ValueError(
                f"The constraints are infeasible: pairs {other} and {k} contradict each other. "
                "Drop one, or allow slack with a finite gamma."
            )
