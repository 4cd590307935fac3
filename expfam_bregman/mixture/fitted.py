"""What a fitted mixture knows: its parameters, and what it says about rows."""

from functools import partial
from typing import Any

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
from expfam_bregman.engine.checks import as_generator, check_choice, check_count, check_number
from expfam_bregman.engine.codes import decode, mend
from expfam_bregman.engine.columns import Columns
from expfam_bregman.engine.memory import require_memory
from expfam_bregman.engine.survey import Survey
from expfam_bregman.engine.tables import column_labels, open_table, rewritten
from expfam_bregman.families.base import Family
from expfam_bregman.families.emission import Parameters
from expfam_bregman.mixture.drawing import draw
from expfam_bregman.mixture.inference.estimates import summarize
from expfam_bregman.mixture.inference.evidence import Evidence, every_row
from expfam_bregman.mixture.inference.information import Errors, information
from expfam_bregman.mixture.inference.layout import Layout
from expfam_bregman.mixture.inference.profile import Profile
from expfam_bregman.mixture.inference.summary import Summary
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.scoring import Scorer
from expfam_bregman.threads import serial_blas

# For each row: a value, or the name of the column of X that holds it.
PerRow = ArrayLike | str | None
EXTRAS = ("exposure", "trials", "censored")


class FittedMixture(DensityMixin, BaseEstimator):
    """The half of ``Mixture`` that reads the state which its other half, the fitting, records."""

    n_jobs: int | None
    random_state: Seed
    family_: Family
    columns_: Columns
    survey_: Survey
    theta_: Array
    objective_: float
    n_parameters_: int
    converged_: bool
    _uncertainty: Evidence | Errors | None = None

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

    def _criterion(self, name: str, X: Any, **per_row: PerRow) -> float:
        if _has_rows(X, *per_row.values()):
            return self.criteria(X, **per_row)[name]
        self.model_.family.require_normalized(name)
        n, total = self.survey_.total, self.log_likelihood_
        return information_criteria(self.n_parameters_, n, total, 0.0)[name]

    def bic(self, X: Any = None, sample_weight: PerRow = None, **extras: PerRow) -> float:
        """−2·log-likelihood + parameters·log n, of the fitted rows by default. Lower is better."""
        return self._criterion("bic", X, sample_weight=sample_weight, **extras)

    def aic(self, X: Any = None, sample_weight: PerRow = None, **extras: PerRow) -> float:
        """−2·log-likelihood + 2·parameters, of the fitted rows by default."""
        return self._criterion("aic", X, sample_weight=sample_weight, **extras)

    def icl(self, X: Any, sample_weight: PerRow = None, **extras: PerRow) -> float:
        """BIC plus twice the entropy of the memberships, which favours separate components."""
        return self.criteria(X, sample_weight, **extras)["icl"]

    def summary(
        self,
        X: Any = None,
        sample_weight: PerRow = None,
        *,
        alpha: float = 0.05,
        intervals: str = "wald",
        **extras: PerRow,
    ) -> Summary:
        """The estimates, with standard errors from the observed information and 1 − α intervals.

        It needs no data, even after loading. For a large table the information then comes from a
        sample of the rows, as a note says; pass the fitted ``X`` and its extras to use them all.

        ``intervals="profile"`` inverts the likelihood-ratio test instead, which keeps its level
        where components overlap heavily. It needs ``X``, and some 50 passes for each parameter.

        >>> import expfam_bregman as eb
        >>> m = eb.Mixture(1, "poisson").fit([[2], [4], [4], [6]])
        >>> m.summary().table.loc[1, ["estimate", "std_err"]].astype(float).round(3).tolist()
        [4.0, 1.0]
        """
        model, alpha = self.model_, check_number(alpha, "alpha", UNIT.interior)
        check_choice(intervals, "intervals", ("wald", "profile"))
        profile = None
        if _has_rows(X, sample_weight, *extras.values()):
            with serial_blas():  # Once for all passes.
                model, rows, n = every_row(
                    model, self.read(X, sample_weight=sample_weight, **extras)
                )
                errors, moves = information(layout := Layout(model), self.theta_, [rows], n)
                if intervals == "profile":
                    profile = Profile(layout, self.theta_, moves, rows, n)
        elif intervals == "profile":
            raise ValueError("Profile intervals need the rows, so pass X with its extras.")
        elif (kept := self._errors()) is None:
            raise ValueError("This model has kept no standard errors. Pass X.")
        else:
            layout, errors = Layout(model), kept
        facts = {}
        if model.family.normalized:
            own = information_criteria(self.n_parameters_, model.survey.total, -self.objective_, 0)
            shown = {"Log-likelihood": own["log_likelihood"], "AIC": own["aic"], "BIC": own["bic"]}
            facts = {name: f"{value:.3f}" for name, value in shown.items()}
        facts["Converged"] = "yes" if self.converged_ else "no"
        return summarize(layout, self.theta_, errors, alpha, facts, profile)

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
        return mend(self.columns_, X, self._for_each_row(Scorer.filled, X, extras))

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
        return decode(model.columns, X), labels

    def __sklearn_is_fitted__(self) -> bool:
        return "theta_" in vars(self)


def _has_rows(X: Any, *per_row: PerRow) -> bool:
    if X is None and any(values is not None for values in per_row):
        raise ValueError("Weights and extras belong to rows, so pass X with them.")
    return X is not None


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
