"""Positive measurements whose spread grows in proportion to their mean."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import BurgConjugate
from expfam_bregman.convex.interval import POSITIVE
from expfam_bregman.convex.legendre import Scaled, Separable
from expfam_bregman.families.dispersion import DispersionFamily
from expfam_bregman.families.special import digamma_gap_inverse, factorial_gap


@dataclass(frozen=True)
class Gamma(DispersionFamily):
    """ψ(θ) = −shape·log(−θ), which gives shape times the Itakura-Saito divergence.

    The variance is mean²/shape. With ``shape=None``, each component fits its own.

    >>> float(Gamma(shape=3).to_mean(-2))
    1.5
    """

    name = "gamma"
    support = POSITIVE
    unit_cumulant = Scaled(BurgConjugate(), offset=1.0)

    @property
    def cumulant_function(self) -> Separable:
        return Scaled(BurgConjugate(), self.shape or 1.0, offset=self.shape or 1.0)

    def log_normalizer(self, shape: Array) -> Array:
        return np.log(shape) - factorial_gap(shape)

    def log_measure(self, x: Array) -> Array:
        return -np.log(x)

    def best_shape(self, information: Array) -> Array:
        return digamma_gap_inverse(information)

    def draw_shaped(self, mean: Array, shape: Array | float, rng: np.random.Generator) -> Array:
        return np.maximum(rng.gamma(shape, mean / shape), np.finfo(float).tiny)

    def pymc_log_terms(self, pm: Any, x: Any, given: Mapping[str, Any]) -> Any:
        return pm.logp(pm.Gamma.dist(given["shapes"], given["shapes"] / given["means"]), x)
