"""The scikit-learn estimator for co-clustering."""

import math
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, BiclusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from expfam_bregman._types import Array, Matrix, Seed
from expfam_bregman.convex.legendre import CANCELLATION, Separable
from expfam_bregman.convex.standard import standard_form
from expfam_bregman.engine import checks
from expfam_bregman.engine.driver import Run, iterate, restart, warn_unconverged
from expfam_bregman.engine.progress import Progress
from expfam_bregman.engine.threads import serial_blas
from expfam_bregman.factor import inputs
from expfam_bregman.factor.cocluster import start
from expfam_bregman.factor.cocluster.fitting import EXACT, can_scale
from expfam_bregman.factor.cocluster.model import BASES, Basis, interior_mean
from expfam_bregman.factor.cocluster.reading import read_entries
from expfam_bregman.factor.cocluster.regroup import regroup
from expfam_bregman.factor.cocluster.scoring import Scorer, is_blank
from expfam_bregman.factor.cocluster.solver import Search, State, came_to_rest, in_order
from expfam_bregman.factor.cocluster.table import Layout, Table

_TOLERATED = 1e-6  # A larger relative error in a preserved mean is reported.
_STARTS = 10
_WORK_FOR_STARTS = 5 * 10**8  # Stored entries × clusters × starts.
_CELLS_FOR_STARTS = 500_000
_POLISH = 30  # The most further iterations that the best start is given to come to rest.
# While starts compete, their losses need fewer digits and their means are only rough.
_ROUGH_CANCELLATION, _ROUGH_ACCURACY = 1e-9, 1e-4


class BregmanCoclustering(BiclusterMixin, BaseEstimator):
    """Cluster the rows and the columns so that a few means approximate the matrix best.

    The approximation is the matrix of least Bregman information that has the means named by
    ``basis``, and the clusters minimise Σ w·D(X, approximation). X (n, d) is dense or sparse, and
    NaN marks a missing entry. KL with basis 5 is information-theoretic co-clustering, and squared
    loss with basis 2 or 6 is minimum squared residue co-clustering.

    Parameters
    ----------
    n_clusters : (int, int) or int
        The numbers k of row clusters and l of column clusters. With fewer distinct rows or columns
        than that, the fit warns and uses fewer.
    divergence : str, Divergence or family
        Any separable divergence.
    basis : 1 to 6
        The means to preserve. 1: of each row cluster and column cluster. 2: of each block.
        3: of each block and row. 4: of each block and column. 5: of each block, row and column.
        6: of each row within each column cluster, and each column within each row cluster.
    n_init : int or "auto"
        The number of starts. "auto" is 10, or 1 if ``init`` gives labels. It falls to 2 or 3
        on large matrices.
    init : "spectral", "random" or a pair (row labels, column labels)
        "spectral" runs k-means on the leading singular vectors in the metric of the divergence.
        Every third later start is random. After three or more, the best is improved by dissolving
        one cluster and splitting another.
    max_iter : int
        The most reassignments of rows and columns for each start.
    tol : float
        End a start when an iteration lowers the objective by less than this share of it.
    random_state, n_jobs, verbose
        The seed, the number of threads (all cores by default), and whether to report progress.

    Attributes
    ----------
    row_labels_, column_labels_ : arrays (n,) and (d,)
        Row clusters are numbered by decreasing weight, and column clusters so that high blocks lie
        along the diagonal. A row or column that fits every cluster alike has label 0.
    block_means_ : array (k, l)
        The weighted mean of each block; NaN if none of its entries is observed.
    objective_ : float
        Σ w·D(X, approximation), which is the Bregman information that the approximation loses.
    history_ : array (n_iter_ + 1,)
        The objective at the best start and after each iteration.
    n_parameters_ : int
        The number of free means in the approximation, not counting the labels.
    rows_, columns_ : boolean arrays (k·l, n) and (k·l, d)
        The blocks, in scikit-learn's form for biclusters.
    divergence_, converged_, n_iter_
        The divergence used, whether ``tol`` was met, and after how many iterations.

    Examples
    --------
    >>> import expfam_bregman as eb
    >>> X = [[5, 4, 0, 1], [6, 5, 1, 0], [0, 1, 7, 5], [1, 0, 6, 6], [0, 0, 3, 4]]
    >>> model = eb.BregmanCoclustering((2, 2), divergence="kl", random_state=0).fit(X)
    >>> model.row_labels_, model.column_labels_
    (array([1, 1, 0, 0, 0]), array([1, 1, 0, 0]))
    >>> model.approximation()[0].round(2)
    array([4.96, 4.13, 0.47, 0.44])
    """

    def __init__(
        self,
        n_clusters: tuple[int, int] | int = (3, 3),
        divergence: Any = "kl",
        basis: int = 5,
        *,
        n_init: int | str = "auto",
        init: Any = "spectral",
        max_iter: int = 300,
        tol: float = 1e-5,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.divergence = divergence
        self.basis = basis
        self.n_init = n_init
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Matrix,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        column_weight: ArrayLike | None = None,
        entry_weight: Matrix | None = None,
    ) -> Self:
        """Co-cluster X (n, d). An entry's weight is the product of the three that are given.

        They have the shapes (n,), (d,) and (n, d). A sparse ``entry_weight`` marks the few entries
        that are observed, as in a matrix of ratings.
        """
        checks.check_choice(self.basis, "basis", tuple(BASES))
        checks.check_count(self.max_iter, "max_iter")
        checks.check_number(self.tol, "tol")
        wanted, basis = self._wanted_counts(), BASES[self.basis]
        chosen = inputs.entrywise_divergence(self.divergence, "Co-clustering")
        generator, factor = standard_form(chosen.separable("Co-clustering"))
        X = inputs.read_matrix(self, X, reset=True)
        u = _weights(sample_weight, X.shape[0], "sample_weight")
        v = _weights(column_weight, X.shape[1], "column_weight")
        x, e, gaps = read_entries(self, X, entry_weight, chosen)

        with serial_blas(), Progress("Co-clustering", self.verbose) as progress:
            table = Table(generator, x, e, gaps, u, v)
            if not table.overall.weight.item() > 0:
                raise ValueError("Every entry of X is missing or has weight zero.")
            shift = 0.0
            if generator.shift_invariant and can_scale(table) and not _has_implicit_zeros(x, e):
                shift = interior_mean(generator, table.overall)
                table = Table(
                    generator, inputs.with_entries(x, inputs.stored(x) - shift), e, gaps, u, v
                )
            run = self._solve((table, table.transposed()), basis, wanted, progress)

        self.divergence_, self.basis_, self.column_weight_ = chosen, int(self.basis), v
        self.mean_ = interior_mean(generator, table.overall) + shift
        layout, terms = run.state.layout, run.state.terms
        self.row_labels_, self.column_labels_ = layout.rows.labels, layout.columns.labels
        span = terms.span[0] + shift, terms.span[1] + shift
        self.terms_ = replace(terms, blocks=terms.blocks + shift, span=span)
        self.block_means_ = layout.blocks.means(generator) + shift
        self.n_parameters_ = basis.n_parameters(X.shape, layout.counts)
        self.objective_, self.history_ = factor * run.state.objective, factor * run.history
        self.n_iter_, self.converged_ = run.n_iter, run.converged
        if not run.converged:
            warn_unconverged("Co-clustering", self.max_iter)
        elif terms.residual > _TOLERATED:
            self.converged_ = False
            warnings.warn(
                f"The approximation misses a mean of basis {self.basis} by {terms.residual:.1g} of "
                "its size. Try a lower basis or fewer clusters.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def fit_predict(self, X: Matrix, y: Any = None, **weights: Any) -> Array:
        """Co-cluster X and return ``row_labels_``."""
        return self.fit(X, **weights).row_labels_

    def predict(self, X: Matrix, *, entry_weight: Matrix | None = None) -> Array:
        """The best row cluster for each row of X (m, d), with the columns as they were fitted.

        A column whose term is infinite, like a word that was never seen, is ignored.
        """
        X, basis = inputs.read_matrix(self, X, reset=False), BASES[self.basis_]
        v = self.column_weight_ * np.isfinite(self.terms_.columns).any(axis=1)
        parts = read_entries(self, X, entry_weight, self.divergence_)
        table = Table(self._generator, *parts, np.ones(X.shape[0]), v)
        across = table.pooled(self.column_labels_, self.block_means_.shape[1])
        scorer = Scorer(self.mean_, CANCELLATION, EXACT, self.n_jobs)
        return scorer(table, across, self.column_labels_, basis, self.terms_).losses.argmin(axis=1)

    def approximation(self, rows: Any = slice(None), columns: Any = slice(None)) -> Array:
        """The approximation as a dense array, missing entries included.

        ``rows`` and ``columns`` pick a part of it by slice, positions or mask.
        """
        check_is_fitted(self)
        labels = self.row_labels_, self.column_labels_
        i, j = np.arange(len(labels[0]))[rows], np.arange(len(labels[1]))[columns]
        return self.approximation_at(np.reshape(i, (-1, 1)), np.ravel(j))

    def approximation_at(self, rows: ArrayLike, columns: ArrayLike) -> Array:
        """The approximation at the pairs (rows[p], columns[p]), such as ratings to predict."""
        check_is_fitted(self)
        labels = self.row_labels_, self.column_labels_
        natural = self.terms_.natural(labels, np.asarray(rows), np.asarray(columns))
        # Terms that never met in the data can add up to anything, even to a θ outside the domain.
        natural = np.where(np.isinf(natural), natural, np.clip(natural, *self.terms_.span))
        return np.where(np.isnan(natural), self.mean_, self._generator.conjugate.gradient(natural))

    @property
    def rows_(self) -> Array:
        k, count = self.block_means_.shape
        return self.row_labels_ == np.repeat(np.arange(k), count)[:, None]

    @property
    def columns_(self) -> Array:
        k, count = self.block_means_.shape
        return self.column_labels_ == np.tile(np.arange(count), k)[:, None]

    @property
    def _generator(self) -> Separable:
        return standard_form(self.divergence_.separable("Co-clustering"))[0]

    def _solve(
        self, tables: tuple[Table, Table], basis: Basis, wanted: tuple[int, int], progress: Progress
    ) -> Run[State]:
        kinds = _kinds(tables[0], basis), _kinds(tables[1], basis.T)
        counts = _feasible(wanted[0], kinds[0], "row"), _feasible(wanted[1], kinds[1], "column")
        typical = interior_mean(tables[0].generator, tables[0].overall)
        rough = Search(
            basis, Scorer(typical, _ROUGH_CANCELLATION, _ROUGH_ACCURACY, self.n_jobs), kinds
        )
        exact = replace(rough, scorer=Scorer(typical, CANCELLATION, EXACT, self.n_jobs))
        rng = checks.as_generator(self.random_state)
        inits = self._inits(tables, basis, counts)
        points = start.embed(tables, basis, counts, rng) if inits[0] == "spectral" else []

        def solve(labels: list[Array]) -> Run[State]:
            state, stop = rough.start(Layout.of(tables, labels, counts)), came_to_rest(self.tol)
            return iterate(rough.step, state, stop=stop, max_iter=self.max_iter, progress=progress)

        def first_labels(init: Any, rng: np.random.Generator) -> list[Array]:
            if init == "spectral":
                return [start.spectral_labels(points[a], kinds[a], counts[a], rng) for a in (0, 1)]
            if init == "random":
                return [start.random_labels(kinds[a], counts[a], rng) for a in (0, 1)]
            return init

        jobs = zip(inits, rng.spawn(len(inits)), strict=True)
        best, _ = restart(lambda job: solve(first_labels(*job)), jobs, n_jobs=self.n_jobs)
        if points and len(inits) > 2:
            best = regroup(best, rough, points, solve, budget=len(inits))
        spare = min(self.max_iter - best.n_iter, _POLISH)
        last = iterate(rough.step, best.state, stop=came_to_rest(None), max_iter=spare)
        state = exact.start(*in_order(last.state, basis))
        history = np.r_[best.history[:-1], last.history[:-1], state.objective]
        return Run(state, np.minimum.accumulate(history), best.converged)

    def _wanted_counts(self) -> tuple[int, int]:
        given: Any = self.n_clusters
        pair = (given, given) if np.ndim(given) == 0 else tuple(given)
        if len(pair) != 2:
            raise ValueError(f"n_clusters must be an integer or a pair of them, got {given!r}.")
        return checks.check_count(pair[0], "n_clusters"), checks.check_count(pair[1], "n_clusters")

    def _inits(
        self, tables: tuple[Table, Table], basis: Basis, counts: tuple[int, int]
    ) -> list[Any]:
        first: Any
        if isinstance(self.init, str):
            checks.check_choice(self.init, "init", ("spectral", "random"))
            first, count = self.init, _automatic_starts(tables, basis, counts)
        else:
            first, count = _given_labels(self.init, tables[0].shape, counts), 1
        if self.n_init != "auto":
            count = checks.check_count(self.n_init, "n_init")
        later = ["spectral", "spectral", "random"] if first == "spectral" else ["random"] * 3
        return [first] + [later[i % 3] for i in range(count - 1)]

    def __sklearn_tags__(self) -> Any:
        return inputs.tag_input(super().__sklearn_tags__(), self.divergence)


def _weights(weights: ArrayLike | None, size: int, name: str) -> Array:
    checked = checks.check_weights(weights, size, name)
    return np.ones(size) if checked is None else checked.copy()


def _has_implicit_zeros(x: Matrix, e: Matrix | None) -> bool:
    return sparse.issparse(x) and e is None


def _automatic_starts(tables: tuple[Table, Table], basis: Basis, counts: tuple[int, int]) -> int:
    """Fewer where each is dear, and fewest where every fit is a projection on many cells."""
    cells = max(inputs.stored(tables[0].sums).size, 1)
    if can_scale(tables[0]) or not (basis.rows and basis.columns):
        return int(np.clip(_WORK_FOR_STARTS // (cells * sum(counts)), 3, _STARTS))
    if tables[0].is_product:
        cells = math.prod(len(np.unique(t.margins.means(t.generator))) for t in tables)
    return int(np.clip(_CELLS_FOR_STARTS // cells, 2, _STARTS))


def _kinds(table: Table, basis: Basis) -> Array:
    return table.kinds((table.u > 0) & ~is_blank(table, basis))


def _feasible(wanted: int, kinds: Array, what: str) -> int:
    distinct = int(kinds.max()) + 1
    if max(distinct, 1) < wanted:
        warnings.warn(
            f"X has {distinct} distinct {what}s to cluster, so {max(distinct, 1)} of the {wanted} "
            f"{what} clusters are used.",
            stacklevel=4,
        )
    return min(wanted, max(distinct, 1))


def _given_labels(init: Any, shape: tuple[int, int], counts: tuple[int, int]) -> list[Array]:
    if not isinstance(init, tuple | list) or len(init) != 2:
        raise ValueError("init must be 'spectral', 'random' or a pair (row labels, column labels).")
    for labels, size, count, what in zip(init, shape, counts, ("row", "column"), strict=True):
        if np.shape(labels) != (size,) or not np.isin(labels, np.arange(count)).all():
            raise ValueError(f"init must have {size} {what} labels, each from 0 to {count - 1}.")
    return [np.array(labels, dtype=np.intp) for labels in init]
