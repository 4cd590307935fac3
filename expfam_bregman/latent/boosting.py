"""Unsupervised boosting of decision stumps under generalised KL."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin

from expfam_bregman._types import Array, Seed
from expfam_bregman.engine import checks
from expfam_bregman.engine.arrays import read_matrix
from expfam_bregman.engine.driver import Run, iterate, settled, warn_unconverged
from expfam_bregman.engine.fused import winners
from expfam_bregman.engine.labels import Labels
from expfam_bregman.engine.progress import Progress
from expfam_bregman.latent import scores, starts
from expfam_bregman.latent.columns import bins
from expfam_bregman.latent.describe import quantile_cuts
from expfam_bregman.latent.stumps import RACE_ROWS, Booster, Ensemble, joint
from expfam_bregman.threads import ordered_map


class BoostedClustering(ClusterMixin, BaseEstimator):
    """Cluster by boosting decision stumps, without labels.

    Cluster k has probability q₀(y)·exp(Σ λ·1[yⱼ ≤ t]) over quantile bins, where q₀ is the product
    of the marginals. Each round computes memberships and gives every cluster the stumps that most
    lower the generalised KL divergence. Only ranks matter to the model, so it resists outliers and
    skew. It sees only dependence between columns: it cannot find rings, and clusters that differ in
    one column alone are found only if a start happens on them.

    Parameters
    ----------
    n_clusters, n_init : int
    n_bins : int
        Bins for each column: by default four for each cluster, and at least 12.
    max_iter, tol
        Stop after ``max_iter`` rounds, or once less than ``tol`` of mean log-likelihood is left to
        gain.

    Attributes
    ----------
    labels_, weights_ : clusters are in order of decreasing weight
    stumps_ : (n_clusters, n_stumps, 3), the column j, threshold t and weight λ of each stump
    thresholds_ : for each column, the cuts between its bins
    objective_, history_ : minus the mean log-probability of the bins, with one pseudo-row a cluster
    n_iter_, converged_

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.metrics import adjusted_rand_score
    >>> X, cultivar = load_wine(return_X_y=True)
    >>> adjusted_rand_score(cultivar, BoostedClustering(3, random_state=0).fit_predict(X)) > 0.8
    True
    """

    labels_: Any = Labels()

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        n_bins: int | None = None,
        n_init: int = 10,
        max_iter: int = 500,
        tol: float = 0.03,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_bins = n_bins
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to rows of shape (n, d). A weight counts as that many copies of its row."""
        X = read_matrix(self, X, reset=True)
        n_clusters = checks.check_count(self.n_clusters, "n_clusters")
        n_bins = max(12, 4 * n_clusters) if self.n_bins is None else self.n_bins
        n_bins = checks.check_count(n_bins, "n_bins", 2)
        n_init = checks.check_count(self.n_init, "n_init")
        max_iter = checks.check_count(self.max_iter, "max_iter")
        stop = settled(checks.check_number(self.tol, "tol"), scale=1.0)
        weights = checks.check_weights(sample_weight, len(X))
        rows, shares = starts.collapse(X, np.ones(len(X)) if weights is None else weights)
        starts.require_distinct(len(rows), max(n_clusters, 2), len(X))
        self.thresholds_ = [quantile_cuts(column, shares, n_bins) for column in rows.T]
        binned, width = self._bins(rows), 1 + max(map(len, self.thresholds_))
        marginals = np.array([np.bincount(column, shares, width) for column in binned])
        rng = checks.as_generator(self.random_state)
        chosen, sampled = starts.subsample(shares, RACE_ROWS, rng)
        # The lightest row counts as one observation, so that the unit of the weights is immaterial.
        pseudo = float(np.clip(shares.min(), 1e-3 / len(rows), 5e-3))
        racer = Booster(binned[:, chosen], sampled, marginals, pseudo)
        points = _standardised(rows[chosen], sampled)

        def solve(child: np.random.Generator) -> Run[Ensemble]:
            first = racer.start(starts.seeded_shares(points, sampled, n_clusters, child))
            return iterate(racer.step, first, stop=stop, max_iter=max_iter, progress=progress)

        with Progress("BoostedClustering", self.verbose) as progress:
            n_jobs = starts.threads(racer.bins.size * n_clusters, self.n_jobs)
            run = racer.choose(list(ordered_map(solve, rng.spawn(n_init), n_jobs)), points)
            if len(sampled) < len(rows):
                whole = Booster(binned, shares, marginals, pseudo)
                first = whole.evaluate(run.state.weights, run.state.tables, run.state.stumps)
                run = iterate(whole.step, first, stop=stop, max_iter=max_iter, progress=progress)
        self._keep(run)
        self.labels_ = self._from_scores(winners, X)
        if not run.converged:
            warn_unconverged("BoostedClustering", max_iter)
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The most probable cluster of each row."""
        return self._from_scores(winners, read_matrix(self, X, reset=False))

    def predict_proba(self, X: ArrayLike) -> Array:
        """Memberships, of shape (n, n_clusters)."""
        return self._from_scores(scores.memberships, read_matrix(self, X, reset=False))

    def score_samples(self, X: ArrayLike) -> Array:
        """The log-probability of the bins into which each row falls."""
        return self._from_scores(scores.log_totals, read_matrix(self, X, reset=False))

    def score(self, X: ArrayLike, y: None = None) -> float:
        return float(self.score_samples(X).mean())

    def _keep(self, run: Run[Ensemble]) -> None:
        model = run.state
        order = np.argsort(-model.weights, kind="stable")
        self.weights_, self._tables = model.weights[order], model.tables[order]
        self.stumps_ = np.concatenate(model.stumps, axis=1)[order]
        for stump in self.stumps_.reshape(-1, 3):
            stump[1] = self.thresholds_[int(stump[0])][int(stump[1])]
        self.objective_, self.history_ = model.objective, run.history
        self.n_iter_, self.converged_ = run.n_iter, run.converged

    def _bins(self, X: Array) -> Array:
        pairs = zip(self.thresholds_, X.T, strict=True)
        return np.array([bins(*pair) for pair in pairs], dtype=np.uint32)

    def _from_scores(self, read: Callable[[Array], Array], X: Array) -> Array:
        def block(rows: slice) -> Array:
            return read(joint(self._bins(X[rows]), self.weights_, self._tables))

        return scores.by_blocks(block, X.shape, self.n_jobs)


def _standardised(rows: Array, shares: Array) -> Array:
    """Points to seed from. An outlier is pulled in, since it would draw a centre to itself."""
    ends = np.quantile(rows, [0.02, 0.98], axis=0, weights=shares, method="inverted_cdf")
    margin = (ends[1] - ends[0]) / 4
    rows = np.where(margin > 0, np.clip(rows, ends[0] - margin, ends[1] + margin), rows)
    mean, deviation = starts.moments_of_columns(rows, shares)
    return (rows - mean) / deviation
