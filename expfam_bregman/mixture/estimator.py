"""The scikit-learn face of a mixture."""

import os
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import block_diag
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from expfam_bregman._types import Array, Seed
from expfam_bregman.convex.blockwise import Blockwise, BlockwiseDivergence
from expfam_bregman.convex.divergence import Divergence
from expfam_bregman.convex.interval import UNIT
from expfam_bregman.engine.blocks import Source
from expfam_bregman.engine.checkpoint import Checkpoint
from expfam_bregman.engine.checks import as_generator, check_count, check_number
from expfam_bregman.engine.columns import Columns
from expfam_bregman.engine.driver import warn_unconverged
from expfam_bregman.engine.labels import Labels, record_labels
from expfam_bregman.engine.memory import require_memory
from expfam_bregman.engine.progress import Progress
from expfam_bregman.engine.tables import column_labels, open_table, record_columns, rewritten
from expfam_bregman.engine.threads import serial_blas
from expfam_bregman.families import registry
from expfam_bregman.families.base import Family
from expfam_bregman.families.emission import Parameters
from expfam_bregman.mixture import fitting, stepwise
from expfam_bregman.mixture.drawing import draw
from expfam_bregman.mixture.em import Fits
from expfam_bregman.mixture.inference.evidence import Evidence, errors_on
from expfam_bregman.mixture.inference.information import Errors
from expfam_bregman.mixture.inference.summary import Summary, summarize
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.race import Settings
from expfam_bregman.mixture.scoring import Scorer
from expfam_bregman.mixture.search import Outcome

# For each row: a value, or the name of the column of X that holds it.
PerRow = ArrayLike | str | None
EXTRAS = ("exposure", "trials", "censored")


class Mixture(DensityMixin, BaseEstimator):
    """A finite mixture of an exponential family, fitted by maximum likelihood.

    Parameters
    ----------
    n_components : int
    family : Family or str
        The noise model, such as ``"poisson"``, ``Gaussian("diag")`` or a ``Product``.
    n_init : int or "auto"
        "auto" races starts, and rearranges the best fit, until that finds nothing better.
    init : "k-means++", array (n_components, n_means) or dict
        Means to start from, or a dict that adds "weights" and, for a single family, any of
        "covariances", "shapes" and "sizes". A given start is the only one.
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

    columns_: Columns
    labels_: Any = Labels()
    _uncertainty: Evidence | Errors | None = None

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

    @property
    def model_(self) -> Model:
        """The family as it is bound to the fitted columns, which gives ``theta_`` its meaning."""
        check_is_fitted(self)
        return Model(self.family_, self.columns_, self.survey_)

    @property
    def parameters_(self) -> list[Parameters]:
        """For each part of the family, its parameters by name, with components first."""
        reported = self.model_.each("report", self.theta_)
        return [{name: values.copy() for name, values in part.items()} for part in reported]

    @property
    def weights_(self) -> Array:
        check_is_fitted(self)
        return self.theta_[:, 0].copy()

    @property
    def means_(self) -> Array:
        return self.model_.means(self.theta_)

    @property
    def mean_names_(self) -> list[str]:
        return self.model_.columns.mean_names

    def _parts_with(self, name: str, *others: str) -> tuple[list[Parameters], Array]:
        """The parts that have a parameter, and the order that sorts their columns."""
        pairs = zip(self.model_.parts, self.parameters_, strict=True)
        found = [(part, own) for part, own in pairs if own.keys() & {name, *others}]
        if not found:
            raise AttributeError(f"A {self.family_.name} mixture has no {name}_.")
        indices = np.concatenate([part.indices for part, _ in found])
        return [own for _, own in found], np.argsort(indices)

    def _by_column(self, name: str) -> Array:
        parts, order = self._parts_with(name)
        return np.hstack([own[name] for own in parts])[:, order]

    @property
    def covariances_(self) -> Array:
        parts, order = self._parts_with("covariances", "variances")
        blocks = [
            p["covariances"] if "covariances" in p else map(np.diag, p["variances"]) for p in parts
        ]
        return np.array(
            [block_diag(*own)[np.ix_(order, order)] for own in zip(*blocks, strict=True)]
        )

    @property
    def shapes_(self) -> Array:
        return self._by_column("shapes")

    @property
    def sizes_(self) -> Array:
        return self._by_column("sizes")

    @property
    def log_likelihood_(self) -> float:
        check_is_fitted(self)
        if not self.family_.normalized:
            raise AttributeError(
                f"log_likelihood_ needs the base measure of the {self.family_.name} family. Pass "
                "log_base= to Family.from_cumulant, or compare fits by objective_."
            )
        return -self.objective_

    @property
    def divergence_(self) -> Divergence:
        """The family's divergence on the coordinates of ``means_``, at unit dispersion."""
        model = self.model_
        if len(model.parts) == 1:
            return model.parts[0].family.divergence
        pairs = zip(model.parts, model.mean_places, strict=True)
        blocks = [
            (part.family.divergence.generator.extension, tuple(at.tolist())) for part, at in pairs
        ]
        return BlockwiseDivergence(Blockwise(tuple(blocks)))

    def _open(
        self, X: Any, family: Family, columns: Any, per_row: dict[str, PerRow], **options: Any
    ) -> tuple[Source, Columns]:
        for name, value in per_row.items():
            if name not in (*EXTRAS, "sample_weight"):
                raise TypeError(f"Unexpected argument {name!r}; expected any of {EXTRAS}.")
            if name in EXTRAS and value is not None and name not in family.extras:
                raise ValueError(f"The {family.name} family takes no {name}.")
        options |= {"per_row": per_row, "n_jobs": self.n_jobs}
        return open_table(X, columns, user="Mixture", **options)

    def read(self, X: Any, **per_row: PerRow) -> Source:
        """Open other rows as the fit did. Columns that it was given by name are used again."""
        return self._read(X, per_row, counted=True)

    def _read(self, X: Any, per_row: dict[str, PerRow], counted: bool = False) -> Source:
        check_is_fitted(self)
        per_row = dict.fromkeys(EXTRAS) | per_row
        named = {r for r, name in self.columns_.roles if name in column_labels(X, "Mixture")}
        for name in {"exposure", "trials"} & self.survey_.extras.keys() - named:
            if per_row[name] is None:
                raise ValueError(f"The mixture was fitted with {name}, so pass {name}= here too.")
        return self._open(X, self.family_, self.columns_, per_row, counted=counted)[0]

    def _for_each_row(self, what: Any, X: Any, extras: dict[str, PerRow], **entry: Any) -> Array:
        function = partial(what, Scorer(self.model_, self.theta_))
        return self._read(X, extras).stack(function, **entry)

    def predict(self, X: Any, **extras: PerRow) -> Array:
        """The likeliest component of each row. Extras are those of ``fit``, here and below."""
        return self._for_each_row(Scorer.labels, X, extras, dtype=np.intp)

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: PerRow = None, **extras: Any
    ) -> Array:
        return self.fit(X, y, sample_weight, **extras).labels_

    def predict_proba(self, X: Any, **extras: PerRow) -> Array:
        """The probability (n, k) of each component, given each row."""
        return self._for_each_row(Scorer.memberships, X, extras, shape=self.weights_.shape)

    def score_samples(self, X: Any, **extras: PerRow) -> Array:
        """The log-density of each row's observed cells."""
        self.model_.family.require_normalized("score_samples")
        return self._for_each_row(Scorer.log_density, X, extras)

    def criteria(self, X: Any, sample_weight: PerRow = None, **extras: PerRow) -> dict[str, float]:
        """The total weight n, log_likelihood, bic, aic, icl and the memberships' entropy."""
        self.model_.family.require_normalized("A likelihood")
        source = self._read(X, extras | {"sample_weight": sample_weight})
        totals = source.total(Scorer(self.model_, self.theta_).totals)
        if not totals[0]:
            raise ValueError("sample_weight is zero for every row.")
        return information_criteria(self.n_parameters_, *map(float, totals))

    def score(self, X: Any, y: Any = None, sample_weight: PerRow = None, **extras: PerRow) -> float:
        """The mean log-likelihood."""
        criteria = self.criteria(X, sample_weight, **extras)
        return criteria["log_likelihood"] / criteria["n"]

    def bic(self, X: Any, sample_weight: PerRow = None, **extras: PerRow) -> float:
        """−2·log-likelihood + parameters·log n. Lower is better, as for ``aic`` and ``icl``."""
        return self.criteria(X, sample_weight, **extras)["bic"]

    def aic(self, X: Any, sample_weight: PerRow = None, **extras: PerRow) -> float:
        """−2·log-likelihood + 2·parameters."""
        return self.criteria(X, sample_weight, **extras)["aic"]

    def icl(self, X: Any, sample_weight: PerRow = None, **extras: PerRow) -> float:
        """BIC plus twice the entropy of the memberships, which favours separate components."""
        return self.criteria(X, sample_weight, **extras)["icl"]

    def summary(
        self, X: Any = None, sample_weight: PerRow = None, *, alpha: float = 0.05, **extras: PerRow
    ) -> Summary:
        """The estimates, with standard errors from the observed information and 1 − α intervals.

        It needs no data, even after loading. For a large table the information then comes from a
        sample of the rows, as a note says; pass the fitted ``X`` and its extras to use them all.

        >>> m = Mixture(1, "poisson").fit([[2], [4], [4], [6]])
        >>> m.summary().table.loc[1, ["estimate", "std_err"]].astype(float).round(3).tolist()
        [4.0, 1.0]
        """
        model, alpha = self.model_, check_number(alpha, "alpha", UNIT.interior)
        if X is not None:
            source = self.read(X, sample_weight=sample_weight, **extras)
            errors = errors_on(model, self.theta_, source)
        elif sample_weight is not None or any(value is not None for value in extras.values()):
            raise ValueError("Weights and extras belong to rows, so pass X with them.")
        elif (kept := self._errors()) is None:
            raise ValueError("This model has kept no standard errors. Pass X.")
        else:
            errors = kept
        facts = {"Converged": "yes" if self.converged_ else "no"}
        if model.family.normalized:
            n, total = model.survey.total, self.log_likelihood_
            criteria = information_criteria(self.n_parameters_, n, total, 0.0)
            shown = {"Log-likelihood": total, "AIC": criteria["aic"], "BIC": criteria["bic"]}
            facts = {name: f"{value:.3f}" for name, value in shown.items()} | facts
        return summarize(model, self.theta_, errors, alpha, facts)

    def _errors(self) -> Errors | None:
        """The standard errors, which on first use replace the rows that were kept for them."""
        kept = self._uncertainty
        if isinstance(kept, Evidence):
            kept = self._uncertainty = kept.errors(self.model_, self.theta_, self.n_jobs)
        return kept

    def __getstate__(self) -> dict[str, Any]:
        self._errors()  # No row may reach a file.
        return super().__getstate__()

    def impute(self, X: Any, **extras: PerRow) -> Any:
        """A copy of ``X`` with each gap at its expected value, or at its likeliest category."""
        check_is_fitted(self)
        return rewritten(self._imputed, X, extras, "Mixture.impute")

    def _imputed(self, X: Any, extras: dict[str, PerRow]) -> Any:
        return self.columns_.mend(X, self._for_each_row(Scorer.filled, X, extras))

    def sample(
        self, n_samples: int = 1, random_state: Seed = None, **extras: ArrayLike
    ) -> tuple[Array | pd.DataFrame, Array]:
        """Draw rows and their components. Rows are a frame if the columns have names or levels.

        The exposure is one unless given, and multinomial ``trials`` are the fitted rows' average.
        """
        model, n = self.model_, check_count(n_samples, "n_samples")
        rng = as_generator(self.random_state if random_state is None else random_state)
        if unknown := extras.keys() - {"exposure", "trials"}:
            raise TypeError(f"sample takes exposure and trials, not {unknown.pop()!r}.")
        require_memory(16 * n * (len(model.columns) + 1), f"{n:,} rows", "Draw fewer at a time.")
        per_row = {name: np.broadcast_to(np.asarray(x, float), n) for name, x in extras.items()}
        X, labels = draw(model, self.theta_, n, per_row, rng, self.n_jobs)
        return model.columns.decode(X), labels

    def __sklearn_is_fitted__(self) -> bool:
        return "theta_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def information_criteria(
    n_parameters: int, n: float, log_likelihood: float, entropy: float
) -> dict[str, float]:
    bic = -2 * log_likelihood + n_parameters * float(np.log(n))
    aic = -2 * log_likelihood + 2 * n_parameters
    return {
        "n": n,
        "log_likelihood": log_likelihood,
        "bic": bic,
        "aic": aic,
        "icl": bic + 2 * entropy,
        "entropy": entropy,
    }
