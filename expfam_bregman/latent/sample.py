"""Latent classes under KL at the rows of a sample, where the backward step is one fused pass."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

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
        if len(self._blocks) == 1:
            moments, log_totals = self._blocks[0][0].expect(table, self.empirical)
        else:
            parts = ordered_map(
                lambda pair: pair[0].expect(table, pair[1]), self._blocks, self.n_jobs
            )
            moments, log_totals = (np.sum(a, axis=0) for a in zip(*parts, strict=True))
        return moments.ravel(), self._fixed_terms, float(log_totals[0])

    @cached_property
    def _blocks(self) -> list[tuple[Features, Array]]:
        h = cast(ClassFeatures, self.rows.design).h
        whole = Features.of(h)
        return [  # h has a constant already.
            (replace(whole, matrix=h[span], recipe=whole.recipe[1:]), self.empirical[span])
            for span in spans(len(h), _BLOCK_CELLS // h.shape[1])
        ]

    @cached_property
    def _fixed_terms(self) -> float:
        """By Bayes' rule, Σ φ(p) − p·θ over a row is φ(p̃) − p̃·log Σ exp θ."""
        log_prior = self.rows.natural0[:: self.rows.shape[1]]
        return float(self.rows.generator.value(self.empirical).sum() - self.empirical @ log_prior)
