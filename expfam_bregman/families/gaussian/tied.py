"""Gaussian columns with one covariance for all components."""

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.fused import Features
from expfam_bregman.families.emission import Emission, Parameters, Unknown, with_offsets
from expfam_bregman.families.gaussian.full import FullEmission

_FEW = 6  # Up to so many columns, building each row's products costs less than avoiding them.


class TiedEmission(FullEmission):
    """Every component holds a copy of the covariance, but the first stands for all."""

    def n_parameters(self, n_components: int) -> int:
        return n_components * len(self.survey) + len(self.upper[0])

    def for_sweeps(self) -> Emission:
        return self if len(self.survey) <= _FEW or self.survey.has_gaps else _Summed(self.survey)

    def _distinct(self, covariances: Array) -> Array:
        return covariances[..., :1, :, :]

    def _covariances(self, scatter: Array, counts: Array) -> Array:
        return np.nansum(scatter, axis=-2, keepdims=True) / counts.sum(axis=-2, keepdims=True)

    def unknowns(self) -> dict[str, Unknown]:
        return {**super().unknowns(), "covariances": Unknown("covariance", shared=True)}

    def accept(self, reported: Parameters) -> Parameters:
        covariances = reported["covariances"].mean(axis=-3, keepdims=True)
        return super().accept({**reported, "covariances": covariances})


class _Summed(TiedEmission):
    """Features are [1, z]. All components weigh zzᵀ alike, so only its total matters."""

    @property
    def is_linear(self) -> bool:
        return True

    @property
    def row_size(self) -> int:
        return len(self.survey)

    def features(self, block: Block) -> Features:
        return Features.of(block.dense, origin=self.survey.mean)

    def _precisions(self, parameters: Parameters) -> tuple[Array, Array]:
        """For each start, the inverse covariance and the logarithm of its normaliser."""
        _, whitening, pivots, _ = self._factor(parameters["covariances"][:, 0])
        return whitening.mT @ whitening, np.log(2 * np.pi * pivots).sum(axis=-1, keepdims=True)

    def coefficients(self, parameters: Parameters) -> tuple[Array, Array]:
        means, (precisions, volumes) = (
            parameters["means"] - self.survey.mean,
            self._precisions(parameters),
        )
        natural, largest = means @ precisions, np.abs(precisions)
        offsets = -(np.vecdot(natural, means) + volumes)[..., None] / 2
        sizes = np.vecdot(np.abs(means) @ largest, np.abs(means))
        sizes += (largest * np.abs(parameters["covariances"][:, 0])).sum(axis=(1, 2))[:, None]
        return with_offsets(natural, offsets, 0), sizes

    def totals(self, block: Block) -> Array:
        z = (block.dense - self.survey.mean) * np.sqrt(block.w)[:, None]
        return z.T @ z

    def complete(self, sums: Array, totals: Array, parameters: Parameters) -> tuple[Array, Array]:
        shares = sums[..., :1] / sums[..., :1].sum(axis=1, keepdims=True)
        quadratic = self._precisions(parameters)[0].reshape(len(sums), -1) @ totals.ravel()
        return np.concatenate([sums, shares * totals[self.upper]], axis=-1), -quadratic / 2
