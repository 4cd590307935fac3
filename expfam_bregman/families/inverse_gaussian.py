"""Positive, strongly skewed measurements, such as first-passage times."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import PowerConjugate
from expfam_bregman.convex.interval import POSITIVE
from expfam_bregman.families.dispersion import DispersionFamily


@dataclass(frozen=True)
class InverseGaussian(DispersionFamily):
    """ψ(θ) = −√(−2·shape·θ), which gives the divergence shape·(x − μ)²/(2xμ²).

    The variance is mean³/shape. With ``shape=None``, each component fits its own.

    >>> float(InverseGaussian().divergence(2, 1))
    0.25
    """

    name = "inverse_gaussian"
    support = POSITIVE
    unit_cumulant = PowerConjugate(-1.0)

    def log_normalizer(self, shape: Array) -> Array:
        return np.log(shape / (2 * np.pi)) / 2

    def log_measure(self, x: Array) -> Array:
        return -1.5 * np.log(x)

    def best_shape(self, information: Array) -> Array:
        return 0.5 / information

    def draw_shaped(self, mean: Array, shape: Array | float, rng: np.random.Generator) -> Array:
        return rng.wald(mean, shape)

    def pymc_log_terms(self, pm: Any, x: Any, given: Mapping[str, Any]) -> Any:
        return pm.logp(pm.Wald.dist(mu=given["means"], lam=given["shapes"]), x)
