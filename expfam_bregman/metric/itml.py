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
from expfam_bregman.metric.rows import extremes, principal_axes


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
        bounds: those are in the data's units, so it is then "identity".
    bounds : (float, float), optional
        The most squared distance for a similar pair, and the least for a dissimilar one. By
        default the 5th and 95th percentiles over distinct points, under the prior.
    n_pairs : int, optional
        How many pairs ``fit`` draws, half within classes. Repeats are dropped. By default 40·c² for
        c classes, but at least 2,000 and at most 20,000.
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
        scales, varies = _equal_ranges(X)
        return _whitening(X, scales, varies) if self.prior == "covariance" else sparse.diags(scales)

    def _problem(self, X: Matrix, constraints: Constraints) -> Problem:
        return logdet_problem(constraints, self._checked_gamma())


def _equal_ranges(X: Matrix) -> tuple[Array, Array]:
    """Factors of product one that give every column the same range, and which columns vary."""
    low, high = extremes(X)
    # A column that varies in its last digits alone is constant: do not magnify its rounding.
    varies = high - low > 4 * np.finfo(X.dtype).eps * np.abs(high)
    scales = np.ones(len(low))
    if varies.any():
        logs = np.log((high - low)[varies])
        scales[varies] = np.exp(logs.mean() - logs)
    return scales, varies


def _whitening(X: Matrix, scales: Array, varies: Array) -> Array:
    """A root of the inverse covariance, at determinant one. Flat directions keep their scale."""
    mean = np.asarray(X.mean(axis=0, dtype=float)).ravel()
    values, axes = principal_axes(X, lambda rows: (rows - mean) * scales * varies)
    if not values.size:
        return np.diag(scales)
    factors = np.exp(np.log(values).mean()) / values
    return scales[:, None] * (np.eye(len(axes)) + (axes * (factors - 1)) @ axes.T)


def _matrix_prior(prior: ArrayLike, d: int) -> Array:
    matrix = Quadratic.checked(prior).matrix
    if len(matrix) != d:
        raise ValueError(f"prior must have shape ({d}, {d}), got {matrix.shape}.")
    return np.linalg.cholesky(matrix)
