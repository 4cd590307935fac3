"""The scikit-learn estimator that fits a mixture."""

import os
from dataclasses import replace
from typing import Any, Self

import numpy as np

from expfam_bregman._types import Array, Seed
from expfam_bregman.engine.blocks import Source
from expfam_bregman.engine.checkpoint import Checkpoint
from expfam_bregman.engine.checks import check_count, check_number
from expfam_bregman.engine.driver import warn_unconverged
from expfam_bregman.engine.labels import Labels, record_labels
from expfam_bregman.engine.progress import Progress
from expfam_bregman.engine.tables import record_columns
from expfam_bregman.families import registry
from expfam_bregman.families.base import Family
from expfam_bregman.mixture import fitting, stepwise
from expfam_bregman.mixture.em import Fits
from expfam_bregman.mixture.fitted import EXTRAS, FittedMixture, PerRow
from expfam_bregman.mixture.inference.evidence import Evidence
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.race import Settings
from expfam_bregman.mixture.scoring import Scorer
from expfam_bregman.mixture.search import Outcome
from expfam_bregman.threads import serial_blas


class Mixture(FittedMixture):
    """A finite mixture of an exponential family, fitted by maximum likelihood.

    Parameters
    ----------
    n_components : int
    family : Family or str
        The noise model, such as ``"poisson"``, ``Gaussian("diag")`` or a ``Product``.
    n_init : int or "auto"
        "auto" races starts, and rearranges the best fit, until that finds nothing better.
    init : "k-means++", array (n_components, n_means) or dict
        Means to start from with equal weights, or a dict that adds "weights" and, for a single
        family, any of "covariances", "shapes" and "sizes". A given start is the only one.
    max_iter : int
        The most passes over all rows.
    tol : float
        Stop once the log-likelihood that is left to gain is below this for each row.
    accelerate : bool
        False gives the textbook iterates of EM.
    random_state : int, Generator or None
        A seed gives the same fit for any ``n_jobs``.
    n_jobs : int or None
        Threads; None uses every core.
    verbose : bool or None
        None shows progress on a terminal once a fit takes over a second.

    Attributes
    ----------
    weights_ : (k,), decreasing
    means_ : (k, n_means)
        In the order of the columns. A categorical column has one probability for each level, as
        ``mean_names_`` shows. With an exposure, means are rates.
    covariances_ : (k, d, d), of the Gaussian columns
    shapes_, sizes_ : (k, d), of the gamma or inverse Gaussian, and negative binomial columns
    log_likelihood_ : float, the total with every constant
    labels_ : (n,)
    n_starts_, n_best_ : how many starts were tried, and how many reached this fit
    n_missing_ : how many cells were missing, and so integrated out
    degenerate_ : whether a component collapsed, is empty or repeats another
    history_ : the log-likelihood after each pass over all rows
    n_parameters_, n_iter_, converged_, family_, divergence_

    Examples
    --------
    >>> from expfam_bregman.datasets import london_deaths
    >>> m = Mixture(2, "poisson", random_state=0).fit(london_deaths(), sample_weight="days")
    >>> m.means_.round(2).tolist(), round(m.log_likelihood_, 3)
    ([[2.66], [1.26]], -1989.946)
    """

    labels_: Any = Labels()

    def __init__(
        self,
        n_components: int = 2,
        family: Family | str = "gaussian",
        *,
        n_init: int | str = "auto",
        init: Any = "k-means++",
        max_iter: int = 5000,
        tol: float = 1e-10,
        accelerate: bool = True,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.family = family
        self.n_init = n_init
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.accelerate = accelerate
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: PerRow = None,
        *,
        exposure: PerRow = None,
        trials: PerRow = None,
        censored: PerRow = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Fit to an array, a sparse matrix or a data frame (n, d), in which NaN marks a gap.

        ``y`` is ignored, as in scikit-learn, so pass ``sample_weight`` by name.

        Weights count as repeated rows. ``exposure`` multiplies the means of counts, ``trials`` is a
        binomial's number of trials, and ``censored`` is true where an exponential time ended before
        its event. Each has a value for every row, or names a column of ``X``.

        ``X`` may also be a memory map, the path of Parquet or .npy data, or a Dask collection. The
        fit records its progress in the file ``checkpoint``, and resumes from it if it exists.
        """
        family, init = registry.family(self.family), self.init
        init, saved = None if isinstance(init, str) else init, Checkpoint(checkpoint)
        # A given start leaves nothing to chance but the samples, which must not make it vary.
        rng = saved.generator(self.random_state if init is None else 0, self.get_params(False))
        per_row = {"sample_weight": sample_weight, "exposure": exposure}
        per_row |= {"trials": trials, "censored": censored}
        with Progress("Mixture", self.verbose) as progress, serial_blas(), saved:
            settings = replace(self.settings(progress), checkpoint=saved)
            source, columns = self._open(X, family, family.choose, per_row)
            data = fitting.read(family, columns, source, rng, Evidence.upcoming(len(columns)))
            self.adopt(data, outcome := fitting.fit(data, init, settings, rng))
        fitting.warn_defects(data.model, outcome)
        if not self.converged_:
            warn_unconverged("EM", self.max_iter)
        return self

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: PerRow = None,
        *,
        decay: float = 0.6,
        **extras: PerRow,
    ) -> Self:
        """Learn from one more batch of a stream, by stepwise EM. The first is fitted in full.

        The step is (the batch's share of all weight so far)^``decay``; 1 forgets nothing.
        ``labels_`` and ``log_likelihood_`` are then the batch's, and components keep their order.
        """
        decay = check_number(decay, "decay", stepwise.DECAYS)
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight, **extras)  # type: ignore[arg-type]
        per_row = dict.fromkeys(EXTRAS) | extras | {"sample_weight": sample_weight}
        with serial_blas():
            batch, columns = self._open(X, self.family_, self.columns_, per_row, new_levels=True)
            model, fit = stepwise.step(self.model_, self.theta_, columns, batch, decay)
            self._record(model, batch, replace(fit, n_iter=fit.n_iter + self.n_iter_))
        self.history_, self._uncertainty = np.array([-self.objective_]), None
        return self

    def settings(self, progress: Progress) -> Settings:
        """The arguments, checked."""
        if isinstance(self.init, str) and self.init != "k-means++":
            raise ValueError(f"init must be 'k-means++', an array or a dict, got {self.init!r}.")
        return Settings(
            check_count(self.n_components, "n_components"),
            None if self.n_init == "auto" else check_count(self.n_init, "n_init"),
            check_number(self.tol, "tol"),
            check_count(self.max_iter, "max_iter", 0),
            bool(self.accelerate),
            self.n_jobs,
            progress,
        )

    def adopt(self, data: fitting.Data, outcome: Outcome) -> None:
        """Become the fitted model that a search of ``data`` ended in."""
        self._record(model := data.model, data.source, outcome.fit)
        self.history_ = model.survey.total * outcome.history
        self.n_starts_, self.n_best_ = outcome.n_starts, outcome.n_best
        self.degenerate_ = bool(fitting.defects(model, outcome))
        self._uncertainty = Evidence.of(data, len(self.theta_))

    def _record(self, model: Model, source: Source, fit: Fits) -> None:
        record_labels(self, source, Scorer(model, fit.theta[0]).labels, fit.theta.shape[1], np.intp)
        record_columns(self, model.columns)
        self.family_, self.survey_, self.theta_ = model.family, model.survey, fit.theta[0]
        self.objective_ = -float(model.survey.total * fit.log_likelihood[0])
        self.n_iter_, self.converged_ = int(fit.n_iter[0]), bool(fit.converged[0])
        self.n_parameters_ = model.n_parameters(len(self.theta_))
        self.n_missing_ = int(model.survey.missing.sum())

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: PerRow = None, **extras: Any
    ) -> Array:
        return self.fit(X, y, sample_weight, **extras).labels_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
