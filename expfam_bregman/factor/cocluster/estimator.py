"""The scikit-learn estimator for co-clustering."""

import sys
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, BiclusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from expfam_bregman._types import Array, Matrix, Seed
from expfam_bregman.convex.legendre import CANCELLATION, Separable
from expfam_bregman.convex.standard import standard_form
from expfam_bregman.engine import checks
from expfam_bregman.engine.driver import Run, warn_unconverged
from expfam_bregman.engine.labels import Labels
from expfam_bregman.engine.progress import Progress
from expfam_bregman.factor import inputs
from expfam_bregman.factor.cocluster.fitting import EXACT, can_scale
from expfam_bregman.factor.cocluster.model import BASES, Basis, interior_mean
from expfam_bregman.factor.cocluster.reading import read_entries
from expfam_bregman.factor.cocluster.scoring import Scorer
from expfam_bregman.factor.cocluster.solver import Clustering
from expfam_bregman.factor.cocluster.strategy import Strategy
from expfam_bregman.factor.cocluster.table import Table
from expfam_bregman.threads import ordered_map, serial_blas, spans

_TOLERATED = 1e-6  # A larger relative error in a preserved mean is reported.
_PIECE = 2**16  # Entries of the approximation that are worked out at once.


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
        The number of starts. "auto" is 1 if ``init`` gives labels, and otherwise from 1 to 16,
        depending on their cost.
    init : "spectral", "random" or a pair (row labels, column labels)
        "spectral" runs k-means on the leading singular vectors in the metric of the divergence.
        Some or all later starts are random. After three or more, the best is improved by dissolving
        one cluster and splitting another. Where that is cheap, some labels are also drawn anew, and
        rows are moved one at a time. With gaps, entry weights or another loss than KL and squared,
        the first start is the result of this search on a stand-in that has none of those.
    max_iter : int
        The most reassignments of rows and columns in each descent, from a start or a restart.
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
        The objective before the descent that ended best, and after each of its iterations.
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

    row_labels_: Any = Labels()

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
        inputs.require_usual_units(x)

        with serial_blas(), Progress("Co-clustering", self.verbose) as progress:
            table = Table(generator, x, e, gaps, u, v)
            if not table.overall.weight.item() > 0:
                raise ValueError("Every entry of X is missing or has weight zero.")
            shift = 0.0
            if generator.shift_invariant and can_scale(table) and not table.has_implicit_zeros:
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
        self.terms_ = replace(terms, blocks=terms.blocks + shift, span=span).condensed()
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
        table = Table(
            self._generator,
            *read_entries(self, X, entry_weight, self.divergence_),
            np.ones(X.shape[0]),
            v,
        )
        scorer = Scorer(self.mean_, CANCELLATION, EXACT, self.n_jobs)
        return scorer.best_clusters(table, self.column_labels_, basis, self.terms_)

    def approximation(self, rows: Any = slice(None), columns: Any = slice(None)) -> Array:
        """The approximation as a dense array, missing entries included.

        ``rows`` and ``columns`` pick a part of it by slice, positions or mask.
        """
        check_is_fitted(self)
        labels = self.row_labels_, self.column_labels_
        i, j = np.arange(len(labels[0]))[rows], np.arange(len(labels[1]))[columns]
        i, j, terms = np.ravel(i), np.ravel(j), self.terms_
        out = np.empty((len(i), len(j)))
        profiles, generator = terms.profiles(labels[1], j), self._generator

        @np.errstate(invalid="ignore")
        def fill(span: slice) -> None:
            natural = profiles.take(labels[0].take(i[span]), axis=0)
            own = terms.rows.take(terms.place(i[span]), axis=0)
            natural += own if own.shape[1] == 1 else own[:, labels[1][j]]
            out[span] = self._means(generator, natural)

        list(ordered_map(fill, spans(len(i), _PIECE // max(len(j), 1)), self.n_jobs))
        return out

    def approximation_at(self, rows: ArrayLike, columns: ArrayLike) -> Array:
        """The approximation at the pairs (rows[p], columns[p]), such as ratings to predict."""
        check_is_fitted(self)
        labels = self.row_labels_, self.column_labels_
        i, j = np.broadcast_arrays(rows, columns)
        if i.size and not {i.dtype.kind, j.dtype.kind} <= {"i", "u"}:
            raise ValueError(f"rows and columns must be integers, got {i.dtype} and {j.dtype}.")
        out, generator = np.empty(i.shape), self._generator
        flat, i, j = out.reshape(-1), i.ravel(), j.ravel()

        def fill(span: slice) -> None:
            flat[span] = self._means(generator, self.terms_.natural(labels, i[span], j[span]))

        list(ordered_map(fill, spans(len(flat), _PIECE // 2), self.n_jobs))
        return out

    def _means(self, generator: Separable, natural: Array) -> Array:
        if np.isfinite(span := self.terms_.span).any():
            # Terms that never met in the data can add up to a θ outside the domain.
            natural = np.where(np.isinf(natural), natural, np.clip(natural, *span))
        means = generator.conjugate.gradient(natural)
        if np.isnan(natural.max(initial=0.0)):
            return np.where(np.isnan(natural), self.mean_, means)
        return means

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
    ) -> Run[Clustering]:
        if isinstance(init := self.init, str):
            checks.check_choice(init, "init", ("spectral", "random"))
        else:
            init = _given_labels(init, tables[0].shape)
        n_init = None if self.n_init == "auto" else checks.check_count(self.n_init, "n_init")
        rng = checks.as_generator(self.random_state)
        limits = n_init, min(int(self.max_iter), sys.maxsize), float(self.tol)
        strategy = Strategy(tables, basis, wanted, init, *limits, rng, self.n_jobs, progress)
        if not isinstance(init, str):
            _check_labels(init, strategy.counts)
        run = strategy.best()
        for used, asked, what in zip(
            run.state.layout.counts, wanted, ("row", "column"), strict=True
        ):
            if used < asked:
                warnings.warn(
                    f"X has no more than {used} distinct {what}s to cluster, so {used} of the "
                    f"{asked} {what} clusters are used.",
                    stacklevel=3,
                )
        return run

    def _wanted_counts(self) -> tuple[int, int]:
        given: Any = self.n_clusters
        pair = (given, given) if np.ndim(given) == 0 else tuple(given)
        if len(pair) != 2:
            raise ValueError(f"n_clusters must be an integer or a pair of them, got {given!r}.")
        return checks.check_count(pair[0], "n_clusters"), checks.check_count(pair[1], "n_clusters")

    def __sklearn_tags__(self) -> Any:
        return inputs.tag_input(super().__sklearn_tags__(), self.divergence)


def _weights(weights: ArrayLike | None, size: int, name: str) -> Array:
    checked = checks.check_weights(weights, size, name)
    return np.ones(size) if checked is None else checked.copy()


def _given_labels(init: Any, shape: tuple[int, int]) -> list[Array]:
    if not isinstance(init, tuple | list) or len(init) != 2:
        raise ValueError("init must be 'spectral', 'random' or a pair (row labels, column labels).")
    for labels, size, what in zip(init, shape, ("row", "column"), strict=True):
        if np.shape(labels) != (size,) or not np.isin(labels, np.arange(size)).all():
            raise ValueError(f"init must have {size} {what} labels, which count from 0.")
    return [np.array(labels, dtype=np.intp) for labels in init]


def _check_labels(init: list[Array], counts: tuple[int, int]) -> None:
    for labels, count, what in zip(init, counts, ("row", "column"), strict=True):
        if labels.max() >= count:
            raise ValueError(f"init must have {what} labels from 0 to {count - 1}.")
