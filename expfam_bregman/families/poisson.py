"""Counts whose variance equals their mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import Exp
from expfam_bregman.convex.interval import NON_NEGATIVE
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.survey import Survey
from expfam_bregman.families.base import require_rows
from expfam_bregman.families.natural import NaturalFamily
from expfam_bregman.families.special import factorial_gap, log_factorial, on_counts


class CountFamily(NaturalFamily):
    """Unbounded counts. With an ``exposure``, means are rates per unit of it."""

    support = NON_NEGATIVE
    discrete = True
    extras = ("exposure",)

    def multiplier(self, extras: Mapping[str, Array]) -> Array | None:
        return extras.get("exposure")

    def check(self, block: Block, survey: Survey, names: Sequence[Any]) -> None:
        super().check(block, survey, names)
        if (exposure := block.extras.get("exposure")) is not None:
            require_rows(block, ~NON_NEGATIVE.contains(exposure), "exposure", "finite and ≥ 0")
            if not exposure.all():
                impossible = (exposure == 0) & ((block.X > 0).sum(axis=1) > 0) & (block.w > 0)
                require_rows(block, impossible, "exposure", "positive where something was counted")


@dataclass(frozen=True)
class Poisson(CountFamily):
    """ψ(θ) = exp θ, whose conjugate generates the generalised Kullback-Leibler divergence.

    >>> float(Poisson().divergence(0, 2))
    2.0
    """

    name = "poisson"
    cumulant_function = Exp()

    def log_carrier(self, x: Array, m: Array | float) -> Array:
        carrier = -log_factorial(x)
        return carrier if np.ndim(m) == 0 and m == 1 else carrier + x * np.log(m + (m == 0))

    def log_base(self, x: Array, m: Array | float) -> Array:
        return -on_counts(factorial_gap, x)

    def draw(self, mean: Array, m: Array | float, rng: np.random.Generator) -> Array:
        return rng.poisson(m * mean)

    def pymc_log_terms(self, pm: Any, x: Any, given: Mapping[str, Any]) -> Any:
        return pm.logp(pm.Poisson.dist(given.get("exposure", 1) * given["means"]), x)
