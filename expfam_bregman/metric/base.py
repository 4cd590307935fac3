"""What ITML and kernel learning share: three ways to state constraints, and one linear map."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from expfam_bregman._types import Array, Matrix, Seed
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.interval import POSITIVE, REALS, Interval
from expfam_bregman.engine.arrays import read_matrix
from expfam_bregman.engine.checks import as_generator, check_count, check_number, refuse_lazy
from expfam_bregman.engine.driver import warn_unconverged
from expfam_bregman.engine.product import mapped
from expfam_bregman.engine.progress import Progress
from expfam_bregman.metric import pairs as pairing
from expfam_bregman.metric.constraints import AT_LEAST, AT_MOST, EXACTLY, Constraints
from expfam_bregman.metric.logdet import LogDetMatrix
from expfam_bregman.metric.rows import differences, distances, rows_of
from expfam_bregman.metric.solver import Learner, Stopping, learn
from expfam_bregman.metric.strays import is_usual
from expfam_bregman.threads import serial_blas

MAX_FEATURES = 5000
_SIMILAR = {1: AT_MOST, -1: AT_LEAST, 0: AT_LEAST}
_RELATIONS = {"<=": AT_MOST, "==": EXACTLY, ">=": AT_LEAST}
_KINDS = {"distance": 0.0, "similarity": 1.0}


class Problem(NamedTuple):
    """Rows x enter the solver as x·``basis``, whose columns span the orthonormal ``axes``."""

    start: Learner
    basis: Array
    axes: Array
    gamma: float


class PairLearner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    """Learns a linear map under bounds on pairs of rows."""

    gamma: Any
    bounds: ArrayLike | None
    n_pairs: int | None
    max_iter: int
    tol: float
    random_state: Seed
    verbose: bool | None

    @serial_blas()
    def fit(self, X: Matrix, y: ArrayLike) -> Self:
        """Learn from class labels: draw pairs within classes to pull in and across to push apart.

        ``X`` has shape (n, d) and may be sparse. Rows whose label is NaN or None join no pair.
        """
        X = self._validate(X, reset=True)
        codes = pairing.class_codes(y, X.shape[0])
        default = int(np.clip(40 * (codes.max() + 1) ** 2, 2000, 20_000))
        n_pairs = default if self.n_pairs is None else check_count(self.n_pairs, "n_pairs", 2)
        pairs, similar = pairing.draw_pairs(codes, n_pairs, as_generator(self.random_state))
        # Copies of one row with different labels are ordinary data, and no map can part them.
        differ = np.concatenate([moves.any(axis=1) for moves in differences(X, pairs)])
        keep = differ | ~differ.any()
        pairs, similar = pairs[keep], (similar | ~differ)[keep]
        # To pull in one stray row, the map would flatten the columns in which it strays.
        prior = self._prior(X, self.bounds is not None)
        keep = ~similar | is_usual(distances(X, pairs, prior))
        relations = np.where(similar, AT_MOST, AT_LEAST)
        return self._fit_relations(X, pairs[keep], relations[keep], self.bounds, prior)

    @serial_blas()
    def fit_pairs(
        self,
        pairs: ArrayLike,
        y: ArrayLike,
        bounds: ArrayLike | None = None,
        *,
        X: Matrix | None = None,
    ) -> Self:
        """Learn from pairs that are similar (y is 1 or True) or dissimilar (−1, 0 or False).

        ``pairs`` holds points, with shape (m, 2, d), or row numbers of ``X``, with shape (m, 2).
        ``bounds`` takes the place of the parameter of that name.
        """
        X, pairs = self._validate_pairs(pairs, X, reset=True)
        relations = pairing.decode(y, "y", len(pairs), _SIMILAR)
        bounds = self.bounds if bounds is None else bounds
        return self._fit_relations(X, pairs, relations, bounds, self._prior(X, bounds is not None))

    def fit_constraints(
        self,
        pairs: ArrayLike,
        relation: Any,
        bound: ArrayLike,
        *,
        X: Matrix | None = None,
        kind: Any = "distance",
    ) -> Self:
        """Learn from a ``bound`` for each pair, with the ``relation`` "<=", ">=" or "==".

        The ``kind`` "distance" bounds the squared distance of the transformed points, and
        "similarity" their inner product. Each of the three is one value, or one for each pair.
        """
        X, pairs = self._validate_pairs(pairs, X, reset=True)
        relations = pairing.decode(relation, "relation", len(pairs), _RELATIONS)
        is_product = pairing.decode(kind, "kind", len(pairs), _KINDS) > 0
        bounds = pairing.per_pair(bound, "bound", len(pairs)).astype(float)
        require_within(bounds, REALS, "bound")
        require_within(np.where(is_product, 1.0, bounds), POSITIVE.closure, "A distance's bound")
        self.bounds_ = bounds
        return self._solve(X, pairs, relations, bounds, self._prior(X, True), is_product)

    def transform(self, X: Matrix) -> Array:
        """X·``components_``ᵀ, of shape (n, d), in which the learned distance is Euclidean."""
        check_is_fitted(self, "components_")
        return self._times(X, self.components_.T)

    def _times(self, X: Matrix, matrix: Array) -> Array:
        out, is_finite = mapped(self._validate(X, False, None), matrix)
        if not is_finite:
            self._validate(X, reset=False)
        return out

    def pair_distance(self, pairs: ArrayLike, *, X: Matrix | None = None) -> Array:
        """The learned distance, not squared, of pairs given as for ``fit_pairs``."""
        check_is_fitted(self, "components_")
        X, pairs = self._validate_pairs(pairs, X, reset=False)
        return distances(X, pairs, np.ascontiguousarray(self.components_.T))

    @property
    def metric_(self) -> Array:
        """The (d, d) matrix A that gives the squared distance (x − y)ᵀA(x − y)."""
        return self.components_.T @ self.components_

    def _prior(self, X: Matrix, has_bounds: bool) -> Matrix:
        """The map R, with rows going to x·R, from which learning starts."""
        return sparse.eye_array(X.shape[1], format="csr")

    @abstractmethod
    def _problem(self, X: Matrix, constraints: Constraints) -> Problem:
        """How to solve for ``constraints``, which are in the coordinates of the prior."""

    def _fit_relations(
        self, X: Matrix, pairs: Array, relations: Array, bounds: ArrayLike | None, prior: Matrix
    ) -> Self:
        if bounds is None:
            bounds = pairing.typical_bounds(X, pairs, lambda moves: moves @ prior)
        limits = np.array(bounds, dtype=float)
        if limits.shape != (2,) or not POSITIVE.contains(limits).all():
            raise ValueError(
                "bounds must be two positive squared distances, the most for a similar pair and "
                f"the least for a dissimilar one; got {bounds!r}."
            )
        self.bounds_ = limits
        return self._solve(X, pairs, relations, np.where(relations == AT_MOST, *limits), prior)

    @serial_blas()  # Idle BLAS threads spin for a while, which would slow the sweeps.
    def _solve(
        self,
        X: Matrix,
        pairs: Array,
        relations: Array,
        bounds: Array,
        prior: Matrix,
        is_product: Array | None = None,
    ) -> Self:
        tol, max_iter = check_number(self.tol, "tol"), check_count(self.max_iter, "max_iter")
        x, y = rows_of(X, pairs[:, 0]), rows_of(X, pairs[:, 1])
        constraints = Constraints.between(x, y, relations, bounds, prior, is_product)
        start, basis, axes, gamma = self._problem(X, constraints)
        constraints.require_attainable(hard=gamma == np.inf)
        constraints = constraints.in_basis(basis)
        with Progress(type(self).__name__, self.verbose) as progress:
            solution = learn(start, constraints, gamma, Stopping(tol, max_iter, progress))
        root = solution.matrix.root()
        slack = gamma * constraints.penalty(root, start.scalar) if gamma < np.inf else 0.0
        learned = basis @ root.T @ axes.T
        if axes.shape[1] < len(axes):  # Directions that the solver does not see keep the prior.
            learned += np.eye(len(axes)) - axes @ axes.T
        self.components_ = np.ascontiguousarray((prior @ learned).T)
        self.gamma_, self.objective_ = gamma, solution.objective + slack
        self.n_pairs_, self.n_iter_ = len(pairs), solution.n_iter
        self.converged_ = bool(solution.residual < tol)
        if not self.converged_:
            warn_unconverged(type(self).__name__, max_iter)
        return self

    def _checked_gamma(self) -> float:
        return check_number(self.gamma, "gamma", Interval(0.0, closed_high=True))

    def _validate(self, X: Matrix, reset: bool, domain: Interval | None = REALS) -> Matrix:
        X = read_matrix(
            self, X, reset=reset, domain=domain, accept_sparse=True, dtype=[float, "f4"]
        )
        if X.shape[1] > MAX_FEATURES:
            raise ValueError(
                f"{type(self).__name__} learns a d × d matrix and takes at most {MAX_FEATURES} "
                f"columns, got {X.shape[1]}. Reduce them first, for example with TruncatedSVD."
            )
        return X

    def _validate_pairs(
        self, pairs: ArrayLike, X: Matrix | None, reset: bool
    ) -> tuple[Matrix, Array]:
        refuse_lazy(pairs, type(self).__name__)
        if X is None:
            points = np.asarray(pairs, dtype=float)
            if points.ndim != 3 or points.shape[1] != 2 or not points.size:
                raise ValueError(
                    "pairs must hold points, with shape (m, 2, d), or row numbers of the argument "
                    f"X, with shape (m, 2). Got shape {points.shape} and no X."
                )
            require_within(points, REALS, "pairs")
            X = self._validate(points.reshape(-1, points.shape[2]), reset, None)
            return X, np.arange(X.shape[0]).reshape(-1, 2)
        X = self._validate(X, reset)
        return X, pairing.check_indices(pairs, X.shape[0])

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        return tags


def logdet_problem(constraints: Constraints, gamma: float) -> Problem:
    """LogDet moves the identity only within the span of the constraints, which may be smaller."""
    d = constraints.plus.shape[1]
    vectors = np.vstack([constraints.plus, constraints.minus[constraints.sizes > 0]])
    basis = np.linalg.qr(vectors.T)[0] if len(vectors) < d else np.eye(d)
    return Problem(LogDetMatrix.identity(basis.shape[1]), basis, basis, gamma)
