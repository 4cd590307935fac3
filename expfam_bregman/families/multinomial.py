"""Rows of counts that share out a total, such as the words of a document."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.generators import Entropy
from expfam_bregman.convex.interval import NON_NEGATIVE, UNIT
from expfam_bregman.convex.multivariate import LogSumExp
from expfam_bregman.convex.pairwise import stored_sums
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.columns import Columns
from expfam_bregman.engine.fused import Features
from expfam_bregman.engine.survey import Survey
from expfam_bregman.families.base import Family
from expfam_bregman.families.emission import (
    EDGE,
    LOOSE,
    Emission,
    Parameters,
    Unknown,
    View,
    in_pieces,
    row_totals,
    with_offsets,
)
from expfam_bregman.families.special import factorial_gap, log_factorial, on_counts


@dataclass(frozen=True)
class Multinomial(Family):
    """ψ(θ) = log Σ exp θ for each trial, which gives the Kullback-Leibler divergence.

    Means are probabilities, and each row's total is its number of trials. A row with gaps
    contributes the distribution of its observed counts, given their total.

    >>> round(float(Multinomial().log_prob([1, 1], [0.5, 0.5])), 4)
    -0.6931
    """

    name = "multinomial"
    given_total = True
    support = NON_NEGATIVE
    discrete = True
    cumulant_function = LogSumExp()

    def log_terms(self, x: Array, mean: Array) -> Array:
        total = x.sum(axis=-1, keepdims=True)
        expected = total * (mean / mean.sum(axis=-1, keepdims=True))
        terms = Entropy().bregman(x, expected) + on_counts(factorial_gap, x)
        return factorial_gap(total) - terms.sum(axis=-1, keepdims=True)

    def _natural(self, natural: ArrayLike) -> Array:
        return np.atleast_1d(super()._natural(natural))

    def pymc_log_terms(self, pm: Any, x: Any, given: Mapping[str, Any]) -> Any:
        p = given["means"]
        if (seen := given.get("seen")) is not None:
            x, seen = x * seen, seen | ~seen.any(axis=-1, keepdims=True)
            p = pm.math.switch(seen, p / (p * seen).sum(axis=-1, keepdims=True), 0)
        return pm.logp(pm.Multinomial.dist(x.sum(axis=-1), p), x)

    def emission(self, survey: Survey, columns: Columns) -> Emission:
        if len(survey) < 2:
            raise ValueError(
                "The multinomial family needs a column of counts for each outcome, but got one "
                "column. For a column of labels, use the categorical family."
            )
        return _Emission(survey)


class SimplexEmission(Emission):
    """Means that are probabilities and sum to one within each of some runs of coordinates."""

    def __init__(self, survey: Survey, lengths: list[int], trials: float) -> None:
        super().__init__(survey)
        self.lengths, self.trials = np.array(lengths), trials
        self.firsts = np.cumsum(self.lengths) - self.lengths

    def normalize(self, counts: Array) -> Array:
        return counts / np.add.reduceat(counts, self.firsts, axis=-1).repeat(self.lengths, axis=-1)

    @cached_property
    def inset(self) -> Array:
        return np.minimum(self.pooled()["means"], 1 / self.trials) / 2

    def n_parameters(self, n_components: int) -> int:
        return n_components * int((self.lengths - 1).sum())

    def coefficients(self, parameters: Parameters) -> tuple[Array, Array]:
        natural = np.log(parameters["means"])
        size = -self.trials * np.vecdot(natural, parameters["means"])
        return with_offsets(natural, np.zeros_like(natural[..., :1]), 0), size

    def update(self, sums: Array, parameters: Parameters, direct: bool) -> Parameters:
        return {"means": self.normalize(sums[..., 1:])}

    def expected_sums(self, parameters: Parameters, mass: Array, direct: bool) -> Array:
        return np.concatenate([mass, mass * self.trials * parameters["means"]], axis=-1)

    def constrain(self, parameters: Parameters) -> Parameters:
        return {"means": self.normalize(np.maximum(parameters["means"], EDGE * self.inset))}

    def loosen(self, parameters: Parameters) -> Parameters:
        return {"means": self.normalize(np.maximum(parameters["means"], LOOSE * self.inset))}

    def units(self, parameters: Parameters) -> Parameters:
        return {"means": np.sqrt(parameters["means"] / self.trials)}

    def unknowns(self) -> dict[str, Unknown]:
        return {"means": Unknown("probability", UNIT, tuple(self.lengths.tolist()))}

    def score(self, sums: Array, parameters: Parameters, direct: bool) -> Parameters:
        return {"means": sums[..., 1:] / parameters["means"]}


class _Emission(SimplexEmission):
    def __init__(self, survey: Survey) -> None:
        super().__init__(survey, [len(survey)], max(float(survey.mean.sum()), 1.0))

    @property
    def is_linear(self) -> bool:
        return not self.survey.has_gaps

    def pooled(self) -> Parameters:
        mean = self.survey.mean
        return {"means": self.normalize(np.where(mean > 0, mean, 1 / (1 + self.survey.n_rows)))}

    def _counts(self, block: Block) -> Matrix:
        return np.nan_to_num(block.dense) if self.survey.has_gaps else block.X

    def view(self, block: Block) -> View:
        totals = row_totals(counts := self._counts(block))
        points = counts / np.maximum(totals, 1)[:, None]
        points = sparse.csr_array(points) if sparse.issparse(points) else points
        return View(Entropy(), points, low=self.inset, factor=totals)

    def features(self, block: Block) -> Features:
        return Features.of(self._counts(block))

    def log_carrier(self, block: Block) -> Array:
        X = block.X
        if not sparse.issparse(X):
            return log_factorial(row_totals(X)) - row_totals(log_factorial(X))
        return log_factorial(row_totals(X)) - stored_sums(X, log_factorial(X.data))

    def log_density(self, block: Block, parameters: Parameters) -> Array:
        means, out = parameters["means"][..., None, :], []
        for piece in in_pieces(block, parameters):
            gaps = np.isnan(piece.X)
            seen = means * (~gaps | gaps.all(axis=1, keepdims=True)) if gaps.any() else means
            out.append(Multinomial().log_terms(np.nan_to_num(piece.X), seen)[..., 0])
        return np.concatenate(out, axis=-1)

    def _trials(self, block: Block, means: Array) -> Array:
        """How many trials each row is expected to have had, the unobserved outcomes included."""
        gaps = np.isnan(block.dense)
        return np.nansum(block.dense, axis=1) / np.maximum(means @ ~gaps.T, 1e-300)

    def moments(self, block: Block, shares: Array, parameters: Parameters) -> Array:
        sums, means = super().moments(block, shares, parameters), parameters["means"]
        if self.survey.has_gaps:
            sums[..., 1:] += means * ((shares * self._trials(block, means)) @ np.isnan(block.dense))
        return sums

    def fill(self, block: Block, memberships: Array, parameters: Parameters) -> Array:
        means = parameters["means"][0]
        expected = (memberships * self._trials(block, means)).T @ means
        return np.where(np.isnan(block.dense), expected, block.dense)

    def draw(
        self, parameters: Parameters, n: int, extras: Mapping[str, Array], rng: np.random.Generator
    ) -> Array:
        trials = extras.get("trials", np.full(n, round(self.trials)))
        return rng.multinomial(trials.astype(np.int64), parameters["means"])
