"""Latent classes under KL at the rows of a sample, where the backward step is one fused pass."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from expfam_bregman._types import Array
from expfam_bregman.engine.fused import Features
from expfam_bregman.latent.classes import ClassFeatures
from expfam_bregman.latent.problem import Problem


@dataclass(frozen=True)
class Sample(Problem):
    """``rows`` has class features, unit weights, and the same q₀ in every class."""

    def expect(self, multipliers: Array) -> tuple[Array, float, float]:
        table = multipliers.reshape(1, self.rows.shape[1], -1)
        moments, log_totals = self._features.expect(table, self.empirical)
        return moments.ravel(), self._fixed_terms, float(log_totals[0])

    @cached_property
    def _features(self) -> Features:
        features = Features.of(cast(ClassFeatures, self.rows.design).h)
        return replace(features, recipe=features.recipe[1:])  # h has a constant already.

    @cached_property
    def _fixed_terms(self) -> float:
        """By Bayes' rule, Σ φ(p) − p·θ over a row is φ(p̃) − p̃·log Σ exp θ."""
        log_prior = self.rows.natural0[:: self.rows.shape[1]]
        return float(self.rows.generator.value(self.empirical).sum() - self.empirical @ log_prior)
