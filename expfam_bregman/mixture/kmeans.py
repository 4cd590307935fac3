"""Hard clustering under any Bregman divergence, as a scikit-learn estimator."""

import os
import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from expfam_bregman._types import Array, Seed
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.divergence import Divergence
from expfam_bregman.convex.spectral import MatrixDivergence
from expfam_bregman.engine.blocks import Source, upcoming
from expfam_bregman.engine.checkpoint import Checkpoint
from expfam_bregman.engine.checks import check_choice, check_count, check_number
from expfam_bregman.engine.columns import Columns
from expfam_bregman.engine.driver import warn_unconverged
from expfam_bregman.engine.labels import Labels, record_labels
from expfam_bregman.engine.memory import require_memory
from expfam_bregman.engine.progress import Progress
from expfam_bregman.engine.tables import open_table, record_columns
from expfam_bregman.families import registry
from expfam_bregman.mixture.kmeans_checkpoint import resumable
from expfam_bregman.mixture.kmeans_starts import Found, pilot_size, sample_sizes, search
from expfam_bregman.mixture.kmeans_table import as_read, checked, survey
from expfam_bregman.mixture.lloyd import PrunedPasses, absorb, inertia, passes_for
from expfam_bregman.mixture.voronoi import Cells
from expfam_bregman.threads import serial_blas

_NAME = "BregmanKMeans"
_EXACT_ROWS = 20_000
_COPIES = 20  # Of the centres, as slopes, sums and means, over the states of a search.


class BregmanKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means under any Bregman divergence: minimise Σ wᵢ·D(xᵢ, centre of xᵢ).

    Whatever the divergence, the best centre of a group is its weighted mean (Banerjee, Merugu,
    Dhillon and Ghosh, 2005). ``X`` may be an array, a sparse matrix or a data frame.

    Parameters
    ----------
    n_clusters : int
    divergence : str, Divergence or Family
        A name such as "squared", "kl" or "itakura_saito", or the noise model whose divergence to
        use, such as "poisson". Under "multinomial", each row counts as its proportions with its
        total as a weight, so centres are probabilities and D is total·KL(proportions, centre).
    n_init : "auto" or int
        The number of starts. "auto" makes 2 to 10: more on small tables.
        On a large table the starts run on a weighted sample, and the best goes on to all rows.
    init : "k-means++", "random" or array of shape (n_clusters, n_features)
        Given centres mean a single run of Lloyd's iteration from them, with no refinement.
    refine : bool
        Whether to improve the best starts by relocating centres and by moving single rows.
    max_iter : int
        The most iterations over all rows.
    tol : "auto" or float
        Stop when the divergences by which the centres moved add up to at most ``tol`` times the
        inertia for each cell of the table. 0 goes on until no label changes. "auto" is 0 up to
        20,000 rows, and 1e-4 above.
    random_state : int, Generator, RandomState or None
    n_jobs : int or None
        Threads, by default one for each core. The result does not depend on it.
    verbose : bool or None
        None shows progress on a terminal once a fit has lasted a second.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_ : array of shape (n_samples,)
        Equal to ``predict(X)``.
    cluster_weights_ : array of shape (n_clusters,)
        The number of rows in each cluster, or their total weight.
    inertia_, objective_ : float
        The weighted sum of the rows' divergences from their centres.
    n_iter_, converged_ : int, bool
        Of the last run, which used all rows.
    n_starts_, n_best_ : int
        How many starts were made, and how many of them led to the best partition found.
    divergence_ : Divergence

    Examples
    --------
    >>> import expfam_bregman as eb
    >>> counts = [[0], [1], [2], [12], [18]]
    >>> model = eb.BregmanKMeans(2, "poisson", random_state=0).fit(counts)
    >>> model.cluster_centers_.ravel()
    array([ 1., 15.])
    >>> model.predict([[5], [6]])  # The border is not halfway, since large counts vary more.
    array([0, 1], dtype=int32)
    """

    labels_: Any = Labels()

    def __init__(
        self,
        n_clusters: int = 8,
        divergence: Any = "squared",
        *,
        n_init: int | str = "auto",
        init: Any = "k-means++",
        refine: bool = True,
        max_iter: int = 1000,
        tol: float | str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.divergence = divergence
        self.n_init = n_init
        self.init = init
        self.refine = refine
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Cluster the rows of ``X``. ``sample_weight`` is an array or the name of a column.

        ``X`` may also be a memory map, the path of Parquet or .npy data, or a Dask collection. The
        fit records its progress in the file ``checkpoint``, and resumes from it if it exists.
        """
        k, max_iter = (
            check_count(self.n_clusters, "n_clusters"),
            check_count(self.max_iter, "max_iter"),
        )
        n_init = None if _is_auto(self.n_init) else check_count(self.n_init, "n_init")
        tol = None if _is_auto(self.tol) else check_number(self.tol, "tol")
        check_choice(self.refine, "refine", (True, False))
        divergence = registry.divergence(self.divergence)
        if isinstance(divergence, MatrixDivergence):
            raise ValueError(f"{_NAME} clusters rows, and {divergence.name!r} compares matrices.")
        per_row, saved = {"sample_weight": sample_weight}, Checkpoint(checkpoint)
        rng = saved.generator(self.random_state, self.get_params(False))
        source, columns = open_table(
            X, user=_NAME, per_row=per_row, keep_float32=True, n_jobs=self.n_jobs
        )
        if source.n_rows < k:
            raise ValueError(f"n_samples={source.n_rows} should be >= n_clusters={k}.")
        require_memory(
            8 * _COPIES * k * len(columns),
            f"Fitting {k:,} centres of {len(columns):,} columns",
            "Use fewer clusters or columns.",
        )
        pilot = upcoming(rng, pilot_size(k, sample_sizes(k, len(columns))[1]))
        table, width = survey(source, divergence, columns, pilot if _draws(self.init) else ())
        if tol is None:
            tol = 0.0 if source.n_rows <= _EXACT_ROWS else 1e-4

        def start() -> Found:
            if not _draws(self.init):
                return Found(_given_centers(self.init, k, divergence, columns), 1, 1)
            check_choice(self.init, "init", ("k-means++", "random"))
            return search(table, k, width, rng, self.init, n_init, self.refine, progress)

        with serial_blas(), Progress(_NAME, self.verbose) as progress, saved:
            passes = passes_for(table, k)
            found, run = resumable(
                passes, start, saved, max_iter=max_iter, tol=tol, progress=progress
            )

        record_columns(self, columns)
        self.divergence_ = divergence
        self.cluster_centers_, self.cluster_weights_ = run.state.centers, run.state.weights.copy()
        if isinstance(passes, PrunedPasses):
            self.labels_ = passes.labels
        else:
            record_labels(self, table.source, run.state.cells.labels, k, np.int32)
        self.inertia_ = self.objective_ = inertia(table, run.state)
        self.n_iter_, self.converged_ = min(run.n_iter + 1, max_iter), run.converged
        self.n_starts_, self.n_best_ = found.n_starts, found.n_best
        if not run.converged:
            warn_unconverged(_NAME, max_iter)
        elif (used := int(np.count_nonzero(self.cluster_weights_))) < k:
            warnings.warn(
                f"X has only {used} distinct row{'s' * (used > 1)}, fewer than n_clusters={k}. "
                f"Clusters {np.flatnonzero(self.cluster_weights_ == 0).tolist()} are empty.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch of a stream. The first is clustered in full.

        Each centre is the mean of all rows that it was ever given, and ``cluster_weights_`` counts
        those. ``labels_`` and ``inertia_`` are the batch's.
        """
        if not hasattr(self, "cluster_centers_"):
            return self.fit(X, y, sample_weight)
        source, columns = self._read(X, {"sample_weight": sample_weight}, counted=True)
        with serial_blas():
            batch, _ = survey(source, self.divergence_, columns)
            updated = absorb(batch, self.cluster_centers_, self.cluster_weights_)
        self.cluster_centers_, self.cluster_weights_ = updated
        cells = Cells(batch.generator, self.cluster_centers_)
        record_labels(self, batch.source, cells.labels, len(cells.centers), np.int32)
        self.inertia_ = self.objective_ = batch.source.total(cells.inertia)
        self.n_iter_, self.converged_ = self.n_iter_ + 1, False
        return self

    def predict(self, X: Any) -> Array:
        """The nearest centre of each row, shape (n_samples,).

        A row that is infinitely far from every centre, such as one with a word that the fit never
        saw, takes the centre that would be nearest if all were moved slightly off the boundary.
        """
        source, cells = self.read(X)
        return source.stack(cells.labels, dtype=np.int32)

    def transform(self, X: Any) -> Array:
        """D(row, centre), shape (n_samples, n_clusters). For "squared" it is not the root."""
        source, cells = self.read(X)
        return source.stack(cells.divergences, cells.centers.shape[:1])

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of ``X``, so that higher is better."""
        source, cells = self.read(X, sample_weight=sample_weight)
        return -source.total(cells.inertia)

    def _read(self, X: Any, per_row: Any, counted: bool) -> tuple[Source, Columns]:
        check_is_fitted(self)
        options = {"per_row": per_row, "counted": counted, "n_jobs": self.n_jobs}
        return open_table(X, self.columns_, user=_NAME, keep_float32=True, **options)

    def read(self, X: Any, **per_row: Any) -> tuple[Source, Cells]:
        """Open and check other rows as the fit did, and give the cells that label them."""
        source, columns = self._read(X, per_row, counted=False)
        cells = Cells(self.divergence_.generator.extension, np.array(self.cluster_centers_))
        return checked(source, self.divergence_, columns), cells

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _draws(init: Any) -> bool:
    return isinstance(init, str)


def _given_centers(init: Any, k: int, divergence: Divergence, columns: Columns) -> Array:
    if isinstance(init, pd.DataFrame) and set(init.columns) >= set(columns.names):
        init = init[list(columns.names)]
    try:
        centers = np.array(init.toarray() if sparse.issparse(init) else init, dtype=float)
    except TypeError, ValueError:
        raise ValueError(f"init must be 'k-means++', 'random' or centres, got {init!r}.") from None
    if centers.shape != (k, len(columns)):
        raise ValueError(f"init must have shape {(k, len(columns))}, got {centers.shape}.")
    subject = f"init, under the {divergence.name!r} divergence,"
    require_within(centers, divergence.domain, subject, names=columns.names)
    return as_read(centers, divergence)
