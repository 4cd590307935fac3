"""Latent classes under KL at the rows of a sample, where the backward step is one fused pass."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import cast

from expfam_bregman._types import Array
from expfam_bregman.engine.fused import Features
from expfam_bregman.latent.classes import ClassFeatures
from expfam_bregman.latent.problem import Problem
from expfam_bregman.threads import ordered_map, spans

_BLOCK_CELLS = 1 << 19


@dataclass(frozen=True)
class Sample(Problem):
    """``rows`` has class features, unit weights, and the same q₀ in every class."""

    n_jobs: int | None = None

    def expect(self, multipliers: Array) -> tuple[Array, float, float]:
        table = multipliers.reshape(1, self.rows.shape[1], -1)
        parts = ordered_map(lambda own: own[0].expect(table, own[1]), self._blocks, self.n_jobs)
        moments, log_totals = reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), parts)
        return moments.ravel(), self._fixed_terms, float(log_totals[0])

    @cached_property
    def _blocks(self) -> list[tuple[Features, Array]]:
        h = cast(ClassFeatures, self.rows.design).h
        whole = Features.of(h)
        return [  # h has a constant already.
            (Features(h[span], whole.origin, whole.recipe[1:]), self.empirical[span])
            for span in spans(len(h), _BLOCK_CELLS // h.shape[1])
        ]

    @cached_property
    def _fixed_terms(self) -> float:
        """By Bayes' rule, Σ φ(p) − p·θ over a row is φ(p̃) − p̃·log Σ exp θ."""
        log_prior = self.rows.natural0[:: self.rows.shape[1]]
        return float(self.rows.generator.value(self.empirical).sum() - self.empirical @ log_prior)
