"""Information-theoretic metric learning."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from expfam_bregman._types import Array, Matrix, Seed
from expfam_bregman.convex.multivariate import Quadratic
from expfam_bregman.engine.checks import check_choice
from expfam_bregman.metric.base import PairLearner, Problem, logdet_problem
from expfam_bregman.metric.constraints import Constraints
from expfam_bregman.metric.rows import principal_axes, row_blocks
from expfam_bregman.metric.strays import usual_extremes, vary


class ITML(PairLearner):
    """Learn a Mahalanobis metric from labels or pairs (Davis, Kulis, Jain, Sra and Dhillon, 2007).

    Minimises LogDet(A, A₀) + γ·Σ D(d, bound) over the pairs whose squared distance
    d = (x − y)ᵀA(x − y) misses its bound, with D the Itakura-Saito divergence.

    Parameters
    ----------
    gamma : float
        The cost γ of missing a bound. Infinity makes the bounds hard.
    prior : {"auto", "range", "identity", "covariance"} or array of shape (d, d)
        A₀. "range" weights the columns so that their ranges are equal, and "covariance" is the
        inverse covariance; both are scaled to determinant one. "auto" is "range", unless you give
        bounds: those are in the data's units, so it is then "identity". A few entries far outside
        the rest of their column count towards neither its range nor the covariance.
    bounds : (float, float), optional
        The most squared distance for a similar pair, and the least for a dissimilar one. By
        default the 5th and 95th percentiles over distinct points, under the prior.
    n_pairs : int, optional
        How many pairs ``fit`` draws, half within classes. By default 40·c² for c classes, but at
        least 2,000 and at most 20,000. Repeats are dropped, as are pairs within a class that lie
        far further apart than the rest.
    max_iter : int
        The most sweeps over the pairs. Above γ = 10, Newton steps may follow and count as well.
    tol : float
        Stop after a sweep in which no projection had a relative error this large to mend.
    random_state : int or Generator, optional
        Seeds the pairs that ``fit`` draws. Nothing else is random.
    verbose : bool, optional
        By default a long fit shows a status line on a terminal.

    Attributes
    ----------
    metric_, components_ : arrays of shape (d, d)
        A, and the L with A = LᵀL.
    bounds_, gamma_, n_pairs_, objective_, n_iter_, converged_
        What the fit used and reached.

    Examples
    --------
    >>> pairs = [[[0, 0], [2, 0]], [[0, 0], [0, 1]]]
    >>> ITML().fit_pairs(pairs, [1, -1], bounds=(1, 4)).metric_.diagonal().round(6)
    array([0.4, 1.6])
    """

    def __init__(
        self,
        gamma: float = 1.0,
        *,
        prior: Any = "auto",
        bounds: ArrayLike | None = None,
        n_pairs: int | None = None,
        max_iter: int = 5000,
        tol: float = 1e-8,
        random_state: Seed = None,
        verbose: bool | None = None,
    ) -> None:
        self.gamma = gamma
        self.prior = prior
        self.bounds = bounds
        self.n_pairs = n_pairs
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose

    def _prior(self, X: Matrix, has_bounds: bool) -> Matrix:
        if not isinstance(self.prior, str):
            return _matrix_prior(self.prior, X.shape[1])
        check_choice(self.prior, "prior", ("auto", "identity", "range", "covariance"))
        if self.prior == "identity" or (self.prior == "auto" and has_bounds):
            return super()._prior(X, has_bounds)
        low, high = usual_extremes(X)
        varies = vary(low, high, X.dtype)  # The rounding in a constant must not be magnified.
        scales = _equal_ranges(low, high, varies)
        if self.prior == "covariance":
            return _whitening(X, low, high, scales, varies)
        return sparse.diags(scales)

    def _problem(self, X: Matrix, constraints: Constraints) -> Problem:
        return logdet_problem(constraints, self._checked_gamma())


def _equal_ranges(low: Array, high: Array, varies: Array) -> Array:
    """Factors of product one that give every column that varies the same range."""
    scales = np.ones(len(low))
    if varies.any():
        logs = np.log((high - low)[varies])
        scales[varies] = np.exp(logs.mean() - logs)
    return scales


def _whitening(X: Matrix, low: Array, high: Array, scales: Array, varies: Array) -> Array:
    """A root of the inverse covariance, at determinant one. Flat directions keep their scale."""
    mean = sum(rows.clip(low, high).sum(axis=0) for rows in row_blocks(X)) / X.shape[0]
    values, axes = principal_axes(X, lambda rows: (rows.clip(low, high) - mean) * scales * varies)
    if not values.size:
        return np.diag(scales)
    factors = np.exp(np.log(values).mean()) / values
    return scales[:, None] * (np.eye(len(axes)) + (axes * (factors - 1)) @ axes.T)


def _matrix_prior(prior: ArrayLike, d: int) -> Array:
    matrix = Quadratic.checked(prior).matrix
    if len(matrix) != d:
        raise ValueError(f"prior must have shape ({d}, {d}), got {matrix.shape}.")
    return np.linalg.cholesky(matrix)
