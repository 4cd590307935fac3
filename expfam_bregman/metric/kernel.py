"""Low-rank kernel learning."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from expfam_bregman._types import Array, Matrix, Seed
from expfam_bregman.convex.generators import Burg, Entropy
from expfam_bregman.convex.spectral import Spectral
from expfam_bregman.families import registry
from expfam_bregman.metric.base import PairLearner, Problem, logdet_problem
from expfam_bregman.metric.constraints import Constraints
from expfam_bregman.metric.rows import principal_axes
from expfam_bregman.metric.von_neumann import VonNeumannMatrix


class LowRankKernel(PairLearner):
    """Learn the kernel nearest to K₀ = XXᵀ under bounds (Kulis, Sustik and Dhillon, 2006).

    X is any (n, r) factor of the first kernel: the data, or Nyström features. The result is
    K = GGᵀ with G = ``transform(X)``, so it is positive semidefinite, has the rank of K₀ and
    extends to new rows. No n × n matrix is built.

    Minimises D(K, K₀) + γ·Σ slack. A squared distance Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ that misses its bound pays
    Itakura-Saito under LogDet and KL under von Neumann. A similarity Kᵢⱼ that misses by e pays
    e²/2s² or e²/2s, where s² = K₀ᵢᵢ·K₀ⱼⱼ.

    Parameters
    ----------
    divergence : {"logdet", "von_neumann"}
        A projection costs O(r²) under LogDet, and O(k·r²) under von Neumann, with k about 10.
    gamma : float or "auto"
        The cost γ of missing a bound. Infinity makes the bounds hard. "auto" is 1 for LogDet.
        The von Neumann divergence grows with n, so there it is min(m, 4r) over the summed leverage
        of the m pairs.
    bounds, n_pairs, max_iter, tol, random_state, verbose
        As for ``ITML``.

    Attributes
    ----------
    components_ : array of shape (r, r)
        The L with G = X·Lᵀ.
    bounds_, gamma_, n_pairs_, objective_, n_iter_, converged_
        What the fit used and reached.

    Examples
    --------
    >>> X = [[1, 0], [0, 1], [1, 1]]
    >>> model = LowRankKernel("von_neumann", gamma=float("inf"))
    >>> model = model.fit_constraints([[0, 1]], ">=", 0.5, X=X, kind="similarity")
    >>> round(float(model.kernel(X)[0, 1]), 6)
    0.5
    """

    def __init__(
        self,
        divergence: Any = "logdet",
        *,
        gamma: float | str = "auto",
        bounds: ArrayLike | None = None,
        n_pairs: int | None = None,
        max_iter: int = 5000,
        tol: float = 1e-8,
        random_state: Seed = None,
        verbose: bool | None = None,
    ) -> None:
        self.divergence = divergence
        self.gamma = gamma
        self.bounds = bounds
        self.n_pairs = n_pairs
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose

    def kernel(self, X: Matrix, Y: Matrix | None = None) -> Array:
        """The learned kernel between the rows of ``X`` and those of ``Y``, by default ``X``."""
        right = np.asarray(self.transform(X if Y is None else Y))
        if Y is None:
            return right @ right.T
        if len(right) <= 2 * right.shape[1]:  # One pass over X is then cheaper than two.
            return self._times(X, (right @ self.components_).T)
        return np.asarray(self.transform(X)) @ right.T

    def _problem(self, X: Matrix, constraints: Constraints) -> Problem:
        divergence = registry.divergence(self.divergence)
        generator = divergence.generator
        scalar = generator.scalar if isinstance(generator, Spectral) else generator
        gamma = None if self.gamma == "auto" else self._checked_gamma()
        if scalar == Burg():
            return logdet_problem(constraints, gamma or 1.0)
        if scalar != Entropy():
            raise ValueError(
                f"divergence must be 'logdet' or 'von_neumann', got {divergence.name!r}: only "
                "these keep a kernel positive semidefinite and within its range."
            )
        # With X = U·S·Vᵀ the kernel is U·A·Uᵀ, and A starts at S².
        values, axes = principal_axes(X)
        if not values.size:
            raise ValueError("X is zero, and a kernel of rank zero cannot change.")
        basis, logs = axes / values, 2 * np.log(values)
        if gamma is None:
            # A multiplier is about γ·log(miss) and moves log A by ‖u‖² times that. Pairs add up,
            # so without the cap an eigenvalue could fall by a factor exp(−m/r).
            moved = constraints.in_basis(basis)
            leverage = float(np.sum(moved.plus**2 + moved.minus**2))
            gamma = min(len(moved.bounds), 4 * len(values)) / (leverage or 1.0)
        return Problem(VonNeumannMatrix(np.diag(logs), logs), basis, axes, gamma)
