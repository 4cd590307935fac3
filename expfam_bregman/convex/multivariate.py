"""Legendre functions that couple their coordinates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import logsumexp, softmax

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import Entropy
from expfam_bregman.convex.interval import NON_NEGATIVE
from expfam_bregman.convex.legendre import Legendre


@dataclass(frozen=True, eq=False)
class Quadratic(Legendre):
    """xᵀAx for a positive definite A, which generates the squared Mahalanobis distance."""

    matrix: Array
    name = "mahalanobis"
    shift_invariant = True

    @classmethod
    def checked(cls, matrix: ArrayLike) -> Quadratic:
        """Validate and copy a user's matrix."""
        a = np.array(matrix, dtype=float)
        if a.ndim != 2 or a.shape[0] != a.shape[1] or not np.isfinite(a).all():
            raise ValueError(f"The Mahalanobis matrix must be square and finite, got {a.shape}.")
        scale = np.sqrt(np.abs(np.outer(np.diag(a), np.diag(a))))
        if (np.abs(a - a.T) > 1e-8 * scale).any():
            raise ValueError("The Mahalanobis matrix must be symmetric.")
        if not scale.all() or np.linalg.eigvalsh(a / scale)[0] <= 0:
            raise ValueError("The Mahalanobis matrix must be positive definite.")
        return cls((a + a.T) / 2)

    @property
    def conjugate(self) -> Legendre:
        return Quadratic(np.linalg.inv(self.matrix) / 4)

    def value(self, x: Array) -> Array:
        return np.maximum((x * self.gradient(x)).sum(axis=-1, keepdims=True) / 2, 0.0)

    def gradient(self, x: Array) -> Array:
        if x.shape[-1] != len(self.matrix):
            raise ValueError(
                f"The Mahalanobis matrix is for {len(self.matrix)} columns, got {x.shape[-1]}."
            )
        return 2 * x @ self.matrix

    def bregman(self, u: Array, v: Array) -> Array:
        return self.value(u - v)

    def formula(self, x: str) -> str:
        return f"{x}ᵀA{x}"

    def bregman_formula(self, u: str, v: str) -> str:
        return self.formula(f"({u} − {v})")


@dataclass(frozen=True)
class LogSumExp(Legendre):
    """log Σ exp θ. It is strictly convex up to a common shift of θ, which changes no mean."""

    name = "softmax_loss"

    @property
    def conjugate(self) -> Legendre:
        return SimplexEntropy()

    def value(self, x: Array) -> Array:
        return logsumexp(x, axis=-1, keepdims=True)

    def gradient(self, x: Array) -> Array:
        return softmax(x, axis=-1)

    def bregman(self, u: Array, v: Array) -> Array:
        return self.conjugate.bregman(self.gradient(v), self.gradient(u))

    def formula(self, x: str) -> str:
        return f"log Σ exp({x})"


@dataclass(frozen=True)
class SimplexEntropy(Legendre):
    """Σ x·log x on the probability simplex: the entropy, restricted to coordinates of sum one."""

    name = "kl"
    domain = NON_NEGATIVE

    @property
    def conjugate(self) -> Legendre:
        return LogSumExp()

    @property
    def extension(self) -> Legendre:
        return Entropy()

    def value(self, x: Array) -> Array:
        return Entropy().value(x) + x

    def gradient(self, x: Array) -> Array:
        return Entropy().gradient(x)

    def bregman(self, u: Array, v: Array) -> Array:
        return Entropy().bregman(u, v)

    def formula(self, x: str) -> str:
        return f"Σ {x}·log {x}"

    def bregman_formula(self, u: str, v: str) -> str:
        return f"Σ {u}·log({u}/{v})"
