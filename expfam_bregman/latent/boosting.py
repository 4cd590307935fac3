"""Unsupervised boosting of decision stumps under generalised KL."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import logsumexp, rel_entr, softmax
from sklearn.base import BaseEstimator, ClusterMixin

from expfam_bregman._types import Array, Matrix, Seed
from expfam_bregman.engine import checks
from expfam_bregman.engine.arrays import read_matrix
from expfam_bregman.engine.driver import Run, iterate, settled, warn_unconverged
from expfam_bregman.engine.progress import Progress
from expfam_bregman.engine.threads import ordered_map
from expfam_bregman.latent import starts
from expfam_bregman.latent.describe import quantile_cuts

_RACE_ROWS = 5_000


@dataclass(frozen=True)
class Ensemble:
    """Class weights, and each class's probabilities of the bins, (k, d, n_bins).

    ``counts`` holds the shares of the data that the model's memberships put in those bins, and
    ``stumps`` the feature, bin and weight that each round chose for each class.
    """

    weights: Array
    tables: Array
    counts: Array
    stumps: tuple[Array, ...]
    objective: float


class Booster:
    """Binned rows, (n, d), with their shares of the weight and the marginals q₀, (d, n_bins).

    ``pseudo`` is the share of one row: each class gets as much from q₀.
    """

    def __init__(self, bins: Array, shares: Array, marginals: Array, pseudo: float) -> None:
        self.shares, self.marginals, self.pseudo = shares, marginals, pseudo
        self.indicators = _indicators(bins, marginals.shape[1])
        # A stump needs weight on both of its sides.
        self.usable = np.cumsum(marginals[:, ::-1], axis=1)[:, -2::-1] > 0

    def start(self, memberships: Array) -> Ensemble:
        """Fit the first stumps to fixed memberships, which the empty model would wipe out."""
        counts = self._count(memberships)
        tables = np.broadcast_to(self.marginals, counts.shape)
        model = Ensemble(np.ones(len(counts)), tables, counts, (), np.inf)
        for _ in range(2 * len(self.marginals)):
            model = self._add_stumps(model)
        return self.evaluate(model)

    def step(self, model: Ensemble) -> Ensemble:
        """The forward step, in part: more columns get more stumps for each pass over the rows."""
        for _ in range(len(self.marginals) // 4 + 1):
            model = self._add_stumps(model)
        return self.evaluate(model)

    def evaluate(self, model: Ensemble) -> Ensemble:
        """The backward step, and minus the mean log-likelihood with its pseudo-observations."""
        log_tables = _log_tables(model.tables)
        scores = _joint(self.indicators, log_tables, model.weights)
        top = scores.max(axis=0)
        joint = np.exp(scores - top)
        total = joint.sum(axis=0)
        prior = np.log(model.weights).sum() + (self.marginals * log_tables).sum()
        objective = -self.shares @ (top + np.log(total)) - self.pseudo * prior
        counts = self._count((joint / total).T)
        return Ensemble(model.weights, model.tables, counts, model.stumps, float(objective))

    def choose(self, runs: list[Run[Ensemble]], points: Array) -> Run[Ensemble]:
        """The run with the most compact clusters, among those within sampling error of the best.

        With few columns, quite different clusterings can describe the same density.
        """
        noise = np.sqrt(2 * runs[0].state.tables.size) * max(self.pseudo, 1 / _RACE_ROWS)
        best = min(run.state.objective for run in runs)

        def spread_of_centers(run: Run[Ensemble]) -> float:
            scores = _joint(self.indicators, _log_tables(run.state.tables), run.state.weights)
            mass = softmax(scores, axis=0) * self.shares
            return np.sum((mass @ points) ** 2 / mass.sum(axis=1, keepdims=True))

        tied = [run for run in runs if run.state.objective <= best + noise]
        return max(tied, key=spread_of_centers)

    def _count(self, memberships: Array) -> Array:
        counts = self.indicators.T @ (memberships * self.shares[:, None])
        return counts.T.reshape(-1, *self.marginals.shape) + self.pseudo * self.marginals

    def _add_stumps(self, model: Ensemble) -> Ensemble:
        """Give each class the stump on which it is furthest from its data, and close that gap."""
        mass = model.counts[:, 0].sum(axis=1)
        wanted, present = _sides(model.counts / mass[:, None, None]), _sides(model.tables)
        gain = np.where(self.usable, rel_entr(wanted, present).sum(axis=0), -np.inf)
        classes = np.arange(len(mass))
        feature, cut = np.unravel_index(gain.reshape(len(mass), -1).argmax(axis=1), gain.shape[1:])
        lower, upper = wanted[:, classes, feature, cut] / present[:, classes, feature, cut]
        tables, below = model.tables.copy(), np.arange(self.marginals.shape[1]) <= cut[:, None]
        tables[classes, feature] *= np.where(below, lower[:, None], upper[:, None])
        stumps = (*model.stumps, np.column_stack([feature, cut, np.log(lower / upper)]))
        return Ensemble(mass / mass.sum(), tables, model.counts, stumps, model.objective)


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
        bins = self._bins(rows)
        marginals = np.array([np.bincount(column, shares, bins.max() + 1) for column in bins.T])
        rng = checks.as_generator(self.random_state)
        chosen, sampled = starts.subsample(shares, _RACE_ROWS, rng)
        # The lightest row counts as one observation, so that the unit of the weights is immaterial.
        pseudo = float(np.clip(shares.min(), 1e-3 / len(rows), 5e-3))
        racer = Booster(bins[chosen], sampled, marginals, pseudo)
        points = _standardised(rows[chosen], sampled)

        def solve(child: np.random.Generator) -> Run[Ensemble]:
            first = racer.start(starts.seeded_shares(points, sampled, n_clusters, child))
            return iterate(racer.step, first, stop=stop, max_iter=max_iter, progress=progress)

        with Progress("BoostedClustering", self.verbose) as progress:
            run = racer.choose(list(ordered_map(solve, rng.spawn(n_init), self.n_jobs)), points)
            if len(sampled) < len(rows):
                whole = Booster(*starts.collapse(bins, shares), marginals, pseudo)
                first = whole.evaluate(run.state)
                run = iterate(whole.step, first, stop=stop, max_iter=max_iter, progress=progress)
        self._keep(run)
        self.labels_ = self._scores(X).argmax(axis=0)
        if not run.converged:
            warn_unconverged("BoostedClustering", max_iter)
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The most probable cluster of each row."""
        return self._scores(read_matrix(self, X, reset=False)).argmax(axis=0)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Memberships, of shape (n, n_clusters)."""
        return softmax(self._scores(read_matrix(self, X, reset=False)), axis=0).T

    def score_samples(self, X: ArrayLike) -> Array:
        """The log-probability of the bins into which each row falls."""
        return logsumexp(self._scores(read_matrix(self, X, reset=False)), axis=0)

    def score(self, X: ArrayLike, y: None = None) -> float:
        return float(self.score_samples(X).mean())

    def _keep(self, run: Run[Ensemble]) -> None:
        model = run.state
        order = np.argsort(-model.weights, kind="stable")
        self.weights_, self._tables = model.weights[order], model.tables[order]
        self.stumps_ = np.ascontiguousarray(np.stack(model.stumps, axis=1)[order])
        for stump in self.stumps_.reshape(-1, 3):
            stump[1] = self.thresholds_[int(stump[0])][int(stump[1])]
        self.objective_, self.history_ = model.objective, run.history
        self.n_iter_, self.converged_ = run.n_iter, run.converged

    def _bins(self, X: Array) -> Array:
        pairs = zip(self.thresholds_, X.T, strict=True)
        return np.column_stack([np.searchsorted(*pair).astype(np.int32) for pair in pairs])

    def _scores(self, X: Array) -> Array:
        indicators = _indicators(self._bins(X), self._tables.shape[2])
        return _joint(indicators, _log_tables(self._tables), self.weights_)


def _standardised(rows: Array, shares: Array) -> Array:
    """Points to seed from. An outlier is pulled in, since it would draw a centre to itself."""
    ends = np.quantile(rows, [0.02, 0.98], axis=0, weights=shares, method="inverted_cdf")
    margin = (ends[1] - ends[0]) / 4
    rows = np.where(margin > 0, np.clip(rows, ends[0] - margin, ends[1] + margin), rows)
    mean, deviation = starts.moments_of_columns(rows, shares)
    return (rows - mean) / deviation


def _indicators(bins: Array, n_bins: int) -> Matrix:
    n, d = bins.shape
    places = (bins + n_bins * np.arange(d, dtype=np.int32)).ravel()
    return sparse.csr_array((np.ones(n * d), places, d * np.arange(n + 1)), shape=(n, d * n_bins))


def _log_tables(tables: Array) -> Array:
    return np.log(np.where(tables > 0, tables, 1.0))  # The zeros pad columns with fewer bins.


def _joint(indicators: Matrix, log_tables: Array, weights: Array) -> Array:
    """log q(y, k), with a row for each class."""
    scores = indicators @ log_tables.reshape(len(weights), -1).T
    return np.ascontiguousarray(scores.T) + np.log(weights)[:, None]


def _sides(tables: Array) -> Array:
    """The mass below and above each cut. Each is its own sum, so that small ones keep digits."""
    below = np.cumsum(tables, axis=-1)[..., :-1]
    return np.array([below, np.cumsum(tables[..., ::-1], axis=-1)[..., -2::-1]])
