"""Measurements with additive noise."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import Square
from expfam_bregman.convex.interval import POSITIVE
from expfam_bregman.engine.checks import check_choice, check_number
from expfam_bregman.engine.columns import Columns
from expfam_bregman.engine.survey import Survey
from expfam_bregman.families.base import Family
from expfam_bregman.families.emission import Emission
from expfam_bregman.families.gaussian.diagonal import DiagonalEmission
from expfam_bregman.families.gaussian.full import FullEmission
from expfam_bregman.families.gaussian.tied import TiedEmission


@dataclass(frozen=True)
class Gaussian(Family):
    """ψ(θ) = σ²θ²/2, which gives the squared distance (x − μ)²/2σ².

    A mixture fits the ``covariance``: "full" for each component, "tied" across them, "diag" or
    "spherical". With a known ``variance`` it fits only the means.

    >>> float(Gaussian(variance=2).divergence(3, 1))
    1.0
    """

    covariance: str = "full"
    variance: float | None = None
    name = "gaussian"

    def __post_init__(self) -> None:
        check_choice(self.covariance, "covariance", ("full", "tied", "diag", "spherical"))
        if self.variance is not None:
            object.__setattr__(self, "variance", check_number(self.variance, "variance", POSITIVE))

    @property
    def cumulant_function(self) -> Square:
        return Square((self.variance or 1.0) / 2)

    def log_terms(self, x: Array, mean: Array) -> Array:
        log_base = -np.log(2 * np.pi * (self.variance or 1.0)) / 2
        return log_base - self.cumulant_function.conjugate.bregman(x, mean)

    def pymc_log_terms(self, pm: Any, x: Any, given: Mapping[str, Any]) -> Any:
        if "variances" in given:
            return pm.logp(pm.Normal.dist(given["means"], given["variances"] ** 0.5), x)
        means, covariances, terms = given["means"], given["covariances"], []
        k, d = means.type.shape
        if "seen" not in given:
            normals = [pm.MvNormal.dist(means[c], cov=covariances[c]) for c in range(k)]
            return pm.math.stack([pm.logp(normal, x[:, 0]) for normal in normals], axis=-1)
        # Each cell given the observed cells before it, which needs no factorisation for each row.
        for j in range(d):
            mean, column = means[..., j], covariances[..., j]
            terms.append(pm.logp(pm.Normal.dist(mean, column[..., j] ** 0.5), x[..., j]))
            gain = given["seen"][..., j, None] * column / column[..., j, None]
            means = means + gain * (x[..., j] - mean)[..., None]
            covariances = covariances - gain[..., None] * column[..., None, :]
        return pm.math.stack(terms, axis=-1)

    def variants(self, survey: Survey) -> list[Family]:
        if len(survey) == 1:
            return [Gaussian(), Gaussian("tied")]
        correlated = ["full", "tied"] if len(survey) <= min(100, survey.n_rows / 2) else []
        return [Gaussian(covariance) for covariance in [*correlated, "diag", "spherical"]]

    def emission(self, survey: Survey, columns: Columns) -> Emission:
        if self.variance is None and self.covariance in ("full", "tied"):
            return (FullEmission if self.covariance == "full" else TiedEmission)(survey)
        return DiagonalEmission(survey, self.covariance == "spherical", self.variance)
