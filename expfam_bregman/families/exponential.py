"""Waiting times at a constant hazard."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import BurgConjugate
from expfam_bregman.convex.interval import NON_NEGATIVE
from expfam_bregman.convex.legendre import Scaled
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.survey import Survey
from expfam_bregman.families.base import require_rows
from expfam_bregman.families.natural import NaturalFamily


@dataclass(frozen=True)
class Exponential(NaturalFamily):
    """ψ(θ) = −log(−θ), whose conjugate generates the Itakura-Saito divergence.

    A row flagged as ``censored`` ended before its event, and contributes its survival probability.

    >>> Exponential().divergence.name
    'itakura_saito'
    """

    name = "exponential"
    support = NON_NEGATIVE
    extras = ("censored",)
    cumulant_function = Scaled(BurgConjugate(), offset=1.0)

    def multiplier(self, extras: Mapping[str, Array]) -> Array | None:
        return 1 - extras["censored"] if "censored" in extras else None

    def check(self, block: Block, survey: Survey, names: Sequence[Any]) -> None:
        super().check(block, survey, names)
        if (flags := block.extras.get("censored")) is not None:
            require_rows(block, (flags != 0) & (flags != 1), "censored", "true (1) or false (0)")

    def log_carrier(self, x: Array, m: Array | float) -> Array:
        return np.zeros(np.shape(x))

    def draw(self, mean: Array, m: Array | float, rng: np.random.Generator) -> Array:
        return rng.exponential(mean)

    def pymc_log_terms(self, pm: Any, x: Any, given: Mapping[str, Any]) -> Any:
        time = pm.Exponential.dist(scale=given["means"])
        if "censored" not in given:
            return pm.logp(time, x)
        # Going through the distribution function would lose the far tail.
        return pm.math.switch(given["censored"], -x / given["means"], pm.logp(time, x))
