"""Yes-or-no answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import Softplus
from expfam_bregman.convex.interval import UNIT
from expfam_bregman.families.natural import NaturalFamily


@dataclass(frozen=True)
class Bernoulli(NaturalFamily):
    """ψ(θ) = log(1 + exp θ), for cells that are 0 or 1.

    >>> float(Bernoulli().to_mean(0))
    0.5
    """

    name = "bernoulli"
    support = UNIT
    discrete = True
    cumulant_function = Softplus()

    def log_carrier(self, x: Array, m: Array | float) -> Array:
        return np.zeros(np.shape(x))

    log_base = log_carrier

    def draw(self, mean: Array, m: Array | float, rng: np.random.Generator) -> Array:
        return rng.random(mean.shape) < mean

    def pymc_log_terms(self, pm: Any, x: Any, given: Mapping[str, Any]) -> Any:
        return pm.logp(pm.Bernoulli.dist(given["means"]), x)
