"""AM-IS for a table of raw columns."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from expfam_bregman._types import Array, Seed
from expfam_bregman.convex.divergence import Divergence
from expfam_bregman.convex.generators import Entropy, Square
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.convex.standard import standard_form
from expfam_bregman.engine import checks
from expfam_bregman.engine.driver import warn_unconverged
from expfam_bregman.engine.fused import winners
from expfam_bregman.engine.labels import Labels
from expfam_bregman.engine.progress import Progress
from expfam_bregman.latent import scores, starts
from expfam_bregman.latent.alternate import Settings
from expfam_bregman.latent.backward import project_backward
from expfam_bregman.latent.columns import Coder, Column, Discrete
from expfam_bregman.latent.describe import DEGREES, describe_all
from expfam_bregman.latent.grids import Grid, default_bandwidth
from expfam_bregman.latent.model import NonNegativeSquare, as_separable
from expfam_bregman.latent.profiles import Profiler
from expfam_bregman.latent.raw import Raw
from expfam_bregman.latent.refine import Checked
from expfam_bregman.latent.scores import by_blocks
from expfam_bregman.latent.solver import SHARE
from expfam_bregman.latent.tabular import GRID_TOL, Basis, Table, doubts, fit_table


class LatentBregman(DensityMixin, BaseEstimator):
    """Latent classes for discrete and continuous columns, fitted by AM-IS.

    Class k has the density g(φ′(q₀) + λₖ·h(y)), with g the inverse of the divergence's φ′. Under
    "kl" the default features give latent class and latent profile analysis, for any number of
    columns. Other divergences fit a smoothed histogram, and suit about four continuous columns.

    Parameters
    ----------
    n_components : int
    divergence : any separable divergence
        "squared" is fitted with non-negative densities, without which it cannot cluster.
    features : "auto", "indicators", "polynomial", "cosine" or callable
        "auto" takes indicators for discrete columns and polynomials for continuous ones.
        "indicators" cuts continuous columns at quantiles. Text always gets indicators. A callable
        maps an (n, d) array, with text coded 0, 1, ..., to (n, m) features.
    degree : int
        Features for each column: by default 2 powers, 7 indicators for 8 bins, or 4 cosines (2 if
        there is only one column).
    discrete : "auto", bool, or a list of column names or positions
        "auto" takes numbers as discrete if they are whole and span less than ten.
    bounds : dict from column to (low, high)
        The domain of a continuous column. It is the data's range and a tenth more at each end by
        default, or the whole line for quadratics under "kl". The density is zero outside.
    smoothing : float
        The share of the weight that is spread over the domain, which keeps multipliers finite. By
        default 1e-6, or 0.2 for a divergence that does not allow zeros.
    bandwidth : float
        Outside "kl", that of the Gaussian kernel in standard deviations; 0 gives a histogram.
    n_nodes : int
        Nodes on each continuous axis of the first grid, which is refined as needed.
    n_init, select, max_iter, tol, random_state, n_jobs, verbose
        As for :func:`amis`.

    Attributes
    ----------
    weights_ : (n_components,), decreasing
    multipliers_ : (n_components, 1 + m)
    labels_, log_likelihood_, n_parameters_, objective_, divergence_to_q0_, history_, residual_,
    grid_error_, restarts_, divergence_, n_iter_, converged_

    Examples
    --------
    >>> table = pd.DataFrame({"size": [1.1, 0.9, 1.3, 5.2, 4.7], "colour": list("rrbgg")})
    >>> model = LatentBregman(2, random_state=0).fit(table)
    >>> model.labels_, model.weights_.round(3)
    (array([0, 0, 0, 1, 1]), array([0.6, 0.4]))
    """

    labels_: Any = Labels()

    def __init__(
        self,
        n_components: int = 2,
        divergence: Any = "kl",
        features: str | Callable[[Array], ArrayLike] = "auto",
        *,
        degree: int | None = None,
        discrete: Any = "auto",
        bounds: Mapping[Any, tuple[float, float]] | None = None,
        smoothing: float | None = None,
        bandwidth: float | None = None,
        n_nodes: int | None = None,
        n_init: int = 10,
        select: str = "fit",
        max_iter: int = 1000,
        tol: float = 1e-7,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.divergence = divergence
        self.features = features
        self.degree = degree
        self.discrete = discrete
        self.bounds = bounds
        self.smoothing = smoothing
        self.bandwidth = bandwidth
        self.n_nodes = n_nodes
        self.n_init = n_init
        self.select = select
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to an array or data frame. A weight counts as that many copies of its row."""
        self.divergence_ = _fitted_divergence(self.divergence)
        raw = Raw.read(self, X, reset=True)
        raw.require_complete()
        weights = checks.check_weights(sample_weight, raw.shape[0])
        weights = np.ones(raw.shape[0]) if weights is None else weights
        counted = weights > 0
        self.columns_ = self._describe(raw.where(counted), weights[counted])
        coder = Coder(self.columns_, raw, None if counted.all() else ~counted)
        table = self._table(by_blocks(coder.codes, raw.shape, self.n_jobs), weights)
        with Progress("LatentBregman", self.verbose) as progress:
            fit = self._solve(table, progress)
        state, n_classes = fit.run.state, table.n_classes
        mass = state.moments.reshape(n_classes, -1)[:, 0]
        order = np.argsort(-mass, kind="stable")
        self.weights_ = mass[order] / mass.sum()
        self.multipliers_ = state.multipliers.reshape(n_classes, -1)[order]
        self.objective_, self.history_ = state.objective, fit.run.history
        self.divergence_to_q0_ = fit.problem.divergence_to_q0(state)
        self.residual_, self.grid_error_, self.restarts_ = state.residual, fit.error, fit.restarts
        self.n_iter_, self.converged_ = fit.run.n_iter, fit.run.converged
        self.n_parameters_ = self.multipliers_.size - 1
        self._log_mass = float(np.log(mass.sum()))
        self._grid: Grid | None = None
        if not self._is_kl():
            self._keep_histogram(table, fit)

        self._review(coder, weights)
        self._warn(table, fit, order)
        return self

    def fit_predict(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Array:
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Any) -> Array:
        """The class with the largest membership, of shape (n,)."""
        return self._by_blocks(self._labels, X)

    def predict_proba(self, X: Any) -> Array:
        """Memberships by the backward projection, (n, n_components). Under KL, Bayes' rule."""
        return self._by_blocks(self._memberships, X)

    def score_samples(self, X: Any) -> Array:
        """The log-density of each row in the data's units. Outside KL it is constant on bins."""
        coder = self._coder(X)
        return by_blocks(
            lambda rows: self._log_density(coder, rows, coder.codes(rows)), coder.shape, self.n_jobs
        )

    def density(self, X: Any) -> Array:
        """The fitted density of each row, which sums and integrates to one."""
        return np.exp(self.score_samples(X))

    def score(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean log-density, which unlike ``objective_`` compares across divergences."""
        logs = self.score_samples(X)
        weights = checks.check_weights(sample_weight, len(logs))
        if weights is None:
            return float(logs.mean())
        return float(np.average(logs[weights > 0], weights=weights[weights > 0]))

    def summary(self) -> pd.DataFrame:
        """For each class its weight, its means of numeric columns and its shares of text levels."""
        check_is_fitted(self)
        values = np.column_stack([self.weights_, self._profiles])
        return pd.DataFrame(values, columns=["weight", *self._profile_names]).rename_axis("class")

    @property
    def levels_(self) -> dict[Any, tuple[str, ...] | None]:
        """Each column's labels if it holds text, or else None."""
        return {
            c.name: c.levels if isinstance(c, Discrete) and c.is_text else None
            for c in self.columns_
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags

    def _generator(self) -> Separable:
        return self.divergence_.separable("AM-IS")

    def _is_kl(self) -> bool:
        return isinstance(self._generator(), Entropy)

    def _basis(self) -> Basis:
        function = self.features if callable(self.features) else None
        return Basis(self.columns_, function, *self._standard)

    def _coder(self, X: Any) -> Coder:
        check_is_fitted(self)
        return Coder(self.columns_, Raw.read(self, X, reset=False))

    def _describe(self, raw: Raw, weights: Array) -> tuple[Column, ...]:
        if not (function := callable(self.features)):
            checks.check_choice(self.features, "features", ("auto", *DEGREES))
        for name in ("degree", "n_nodes"):
            if getattr(self, name) is not None:
                checks.check_count(getattr(self, name), name)
        # With one column, a class of four cosines could take two bumps for itself.
        lone_cosine = self.degree is None and self.features == "cosine" and raw.shape[1] == 1
        return describe_all(
            raw,
            weights / weights.max(),
            self.discrete,
            self.bounds,
            basis="auto" if function else self.features,
            degree=2 if lone_cosine else self.degree,
            may_be_unbounded=self._is_kl() and not function,
        )

    def _table(self, codes: Array, weights: Array) -> Table:
        generator, smoothing = self._generator(), self.smoothing
        n_classes = checks.check_count(self.n_components, "n_components")
        if smoothing is None:
            smoothing = 1e-6 if generator.domain.contains(0.0) else 0.2
        smoothing = checks.check_number(smoothing, "smoothing", SHARE)
        codes, shares = starts.collapse(codes, weights)
        starts.require_distinct(len(codes), n_classes, int(np.count_nonzero(weights)))
        self._standard: tuple[Any, Any] = (0.0, 1.0)
        if callable(self.features):
            self._standard = starts.moments_of_columns(self._basis()(codes)[:, 1:], shares)
        options = n_classes, smoothing, self.n_nodes, self.n_jobs
        return Table(codes, shares, self._basis(), generator, *options)

    def _solve(self, table: Table, progress: Progress) -> Checked:
        settings = Settings(self.tol, self.max_iter, select=self.select, n_jobs=self.n_jobs)
        n_init = checks.check_count(self.n_init, "n_init")
        rng, bandwidth = checks.as_generator(self.random_state), self.bandwidth
        if bandwidth is None:
            bandwidth = default_bandwidth(len(table.codes), sum(table.continuous))
        bandwidth = None if self._is_kl() else checks.check_number(bandwidth, "bandwidth")
        return fit_table(table, bandwidth, n_init, settings, rng, progress)

    def _keep_histogram(self, table: Table, fit: Checked) -> None:
        rows = fit.problem.rows
        self._grid = table.joint_grid(fit.levels[0])
        empirical = fit.problem.empirical
        self._empirical = np.maximum(empirical, empirical[empirical > 0].min())
        heights = rows.density(fit.run.state.multipliers).sum(axis=1)
        # A clipped model is zero in places, even at some of the data.
        heights = np.maximum(heights, min(table.smoothing, 1e-6) * heights.mean())
        with np.errstate(divide="ignore"):
            self._log_heights = np.log(heights / (heights @ self._grid.weights))

    def _by_blocks(self, function: Callable[[Array, Array], Array], X: Any) -> Array:
        def block(rows: slice) -> Array:
            return function(codes := coder.codes(rows), self._natural(codes))

        coder = self._coder(X)
        return by_blocks(block, coder.shape, self.n_jobs)

    def _natural(self, codes: Array) -> Array:
        """θ − φ′(q₀), with a row for each class."""
        return self.multipliers_ @ self._basis()(codes).T

    def _labels(self, codes: Array, natural: Array) -> Array:
        if self._generator().domain.low < 0:  # A membership is then the size of a signed cell.
            return self._memberships(codes, natural).argmax(axis=1)
        return winners(natural)

    def _memberships(self, codes: Array, natural: Array) -> Array:
        """``natural`` is used up."""
        if self._grid is None:
            return scores.memberships(natural)
        level, even = self._empirical.take(self._grid.locate(codes)), np.ones(len(natural))
        p = np.abs(project_backward(self._generator(), natural.T, level, even).T)
        return (p / (even @ p)).T

    def _log_density(
        self, coder: Coder, rows: slice, codes: Array, natural: Array | None = None
    ) -> Array:
        """``natural`` is used up."""
        if self._grid is None:
            logs = scores.log_totals(self._natural(codes) if natural is None else natural)
            logs += self._basis().log_prior(codes) - self._log_mass - np.log(len(self.weights_))
        else:
            logs = self._log_heights.take(self._grid.locate(codes))
        return logs - coder.log_volumes(rows, codes)

    def _review(self, coder: Coder, weights: Array) -> None:
        """The labels, the log-likelihood and each class's profile, from one pass."""
        profiler, largest = Profiler(coder), weights.max()

        def review(rows: slice) -> tuple[Array, float, Array]:
            natural, w = self._natural(codes := coder.codes(rows)), weights[rows]
            labels, mass = self._labels(codes, natural), self._memberships(codes, natural.copy()).T
            densities = np.where(w > 0, self._log_density(coder, rows, codes, natural), 0.0)
            return labels, float(w @ densities), profiler.sums(rows, mass * (w / largest))

        blocks = scores.each_block(review, coder.shape, self.n_jobs)
        labels, totals, sums = zip(*blocks, strict=True)
        self.labels_, self.log_likelihood_ = np.concatenate(labels), float(sum(totals))
        self._profile_names, self._profiles = profiler.names, profiler.means(sum(sums[1:], sums[0]))

    def _warn(self, table: Table, fit: Checked, order: Array) -> None:
        if not self.converged_:
            warn_unconverged("LatentBregman", self.max_iter)
        if self._is_kl():  # Otherwise the bins are part of the model.
            fit.warn_above(GRID_TOL, "Raise n_nodes, or use smoother features.")
        for message in doubts(table, fit, order):
            warnings.warn(message, stacklevel=3)


def _fitted_divergence(spec: Any) -> Divergence:
    """Any multiple of KL is fitted as KL, and any of squared loss with non-negative densities."""
    generator = as_separable(spec)
    standard = standard_form(generator)[0]
    if isinstance(standard, Square):
        return Divergence(NonNegativeSquare())
    return Divergence(standard if isinstance(standard, Entropy) else generator)
