"""Successes out of a known number of trials."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import Softplus
from expfam_bregman.convex.interval import NON_NEGATIVE, Interval
from expfam_bregman.convex.legendre import Scaled, Separable
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.checks import check_count
from expfam_bregman.engine.survey import Survey
from expfam_bregman.families.base import Family, require_rows
from expfam_bregman.families.natural import NaturalFamily
from expfam_bregman.families.special import factorial_gap, log_factorial, on_counts


@dataclass(frozen=True)
class Binomial(NaturalFamily):
    """ψ(θ) = n·log(1 + exp θ). Means are expected successes in ``n_trials`` trials.

    Where the number differs between rows, leave ``n_trials`` out and pass ``trials=`` to ``fit``.
    Means are then probabilities.

    >>> float(Binomial(12).to_mean(0))
    6.0
    """

    n_trials: int | None = None
    name = "binomial"
    discrete = True
    extras = ("trials",)

    def __post_init__(self) -> None:
        if self.n_trials is not None:
            object.__setattr__(self, "n_trials", check_count(self.n_trials, "n_trials"))

    @property
    def unit(self) -> int:
        """The number of trials that means refer to."""
        return self.n_trials or 1

    @property
    def support(self) -> Interval:
        return NON_NEGATIVE if self.n_trials is None else Interval(0, self.n_trials).closure

    @property
    def cumulant_function(self) -> Separable:
        return Scaled(Softplus(), outer=self.unit)

    def multiplier(self, extras: Mapping[str, Array]) -> Array | None:
        if "trials" in extras:
            return extras["trials"] / self.unit
        self._require_trials()
        return None

    def _require_trials(self) -> None:
        if self.n_trials is None:
            raise ValueError(
                "The binomial family needs the number of trials: use Binomial(n_trials), or pass "
                "trials= with a number for each row."
            )

    def guesses(self, survey: Survey) -> list[Family]:
        if self.n_trials is not None or "trials" in survey.extras:
            return []
        most = max(1, int(survey.high.max()))
        near = {most + i for i in range(4)} | {most + -most % step for step in (5, 10, 50)}
        return [Binomial(n) for n in sorted(near | {most * i // 4 for i in (5, 6, 8)})]

    def log_prob(self, x: Any, mean: Any) -> Array:
        self._require_trials()
        return super().log_prob(x, mean)

    def check(self, block: Block, survey: Survey, names: Sequence[Any]) -> None:
        super().check(block, survey, names)
        if (trials := block.extras.get("trials")) is not None:
            valid = NON_NEGATIVE.contains(trials) & (trials == np.floor(trials))
            require_rows(block, ~valid, "trials", "a whole number ≥ 0")
            X = block.X
            most = X.max(axis=1).toarray() if sparse.issparse(X) else np.fmax.reduce(X, axis=1)
            require_rows(block, most > trials, "trials", "at least the number of successes")

    def log_carrier(self, x: Array, m: Array | float) -> Array:
        return self._choose(log_factorial, x, m)

    def log_base(self, x: Array, m: Array | float) -> Array:
        return self._choose(lambda counts: on_counts(factorial_gap, counts), x, m)

    def _choose(self, factorial: Callable[[Array], Array], x: Array, m: Array | float) -> Array:
        trials = np.rint(m * self.unit)
        return factorial(trials) - factorial(x) - factorial(trials - x)

    def draw(self, mean: Array, m: Array | float, rng: np.random.Generator) -> Array:
        return rng.binomial(np.rint(m * self.unit).astype(np.int64), mean / self.unit)

    def pymc_log_terms(self, pm: Any, x: Any, given: Mapping[str, Any]) -> Any:
        trials = given.get("trials", np.array([self.unit]))
        return pm.logp(pm.Binomial.dist(trials, given["means"] / self.unit), x)
