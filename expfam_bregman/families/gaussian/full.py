"""Gaussian columns that are correlated within a component."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.fused import Features
from expfam_bregman.engine.jit import frozen
from expfam_bregman.engine.survey import Survey
from expfam_bregman.families.emission import Emission, Parameters, Unknown, View
from expfam_bregman.families.gaussian import kernels
from expfam_bregman.families.gaussian.diagonal import least_variance, standardized

MAX_COLUMNS = 2000
# Beyond this many columns, whitening each row beats building all its products.
_MOST_PAIRED = 22


class FullEmission(Emission):
    """Features are [1, z, zzᵀ], for z = x − origin. The direct route centres on each mean.

    Floors apply to the variance of each column given the columns before it.
    """

    is_coupled = True

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        if len(survey) > MAX_COLUMNS:
            raise ValueError(
                f"A full covariance of {len(survey):,} columns is above the limit of "
                f"{MAX_COLUMNS:,}. Use Gaussian('diag'), or reduce the columns first."
            )
        self.upper = np.triu_indices(len(survey))

    @property
    def is_linear(self) -> bool:
        return len(self.survey) <= _MOST_PAIRED and not self.survey.has_gaps

    @cached_property
    def _floors(self) -> Array:
        return np.array([least_variance(self.survey), (1e-5 * self.survey.extent) ** 2])

    @cached_property
    def _places(self) -> Array:
        """Where each entry of a symmetric matrix stands among the products."""
        places = np.zeros((len(self.survey),) * 2, dtype=np.intp)
        places[self.upper] = np.arange(len(self.upper[0]))
        return np.maximum(places, places.T)

    def _factor(self, covariances: Array, floored: bool = False) -> tuple[Array, ...]:
        """The covariances, their inverse Cholesky factors, conditional variances and floors.

        Whoever asks for them ``floored`` has no use for the inverses, which are then left out.
        """
        flat = np.array(covariances, order="C").reshape(-1, *covariances.shape[-2:])
        results = flat, *kernels.factor(flat, floored * self._floors, not floored)
        return tuple(a.reshape(*covariances.shape[:-2], *a.shape[1:]) for a in results)

    def _distinct(self, covariances: Array) -> Array:
        """Those of the covariances (..., components, d, d) that stand for all of them."""
        return covariances

    def pooled(self) -> Parameters:
        variance = np.maximum(self.survey.variance, self._floors[0])
        return {"means": self.survey.mean, "covariances": np.diag(variance)}

    def n_parameters(self, n_components: int) -> int:
        return n_components * (len(self.survey) + len(self.upper[0]))

    def view(self, block: Block) -> View:
        return standardized(block, self.survey, np.diag(self.pooled()["covariances"]))

    def features(self, block: Block) -> Features:
        return Features.of(block.dense, origin=self.survey.mean, pairs=np.transpose(self.upper))

    def coefficients(self, parameters: Parameters) -> tuple[Array, Array]:
        means = parameters["means"] - self.survey.mean
        flat = means.reshape(-1, len(self.survey))
        covariances = np.array(parameters["covariances"], order="C").reshape(*flat.shape, -1)
        _, whitening, pivots, _ = self._factor(covariances)
        coefficients, size = kernels.natural(flat, covariances, whitening, pivots)
        return coefficients.reshape(*means.shape[:-1], -1), size.reshape(means.shape[:-1])

    def ready(self, parameters: Parameters) -> Parameters:
        d = len(self.survey)
        _, whitening, pivots, _ = self._factor(
            self._distinct(parameters["covariances"]).reshape(-1, d, d)
        )
        centers = np.array(parameters["means"], order="C").reshape(-1, d)
        if (copies := len(centers) // len(pivots)) > 1:
            whitening, pivots = whitening.repeat(copies, axis=0), pivots.repeat(copies, axis=0)
        log_volumes = np.log(2 * np.pi * pivots).sum(axis=-1, keepdims=True)
        return {**parameters, "centers": centers, "whitening": whitening, "volumes": log_volumes}

    def log_density(self, block: Block, parameters: Parameters) -> Array:
        X, has_gaps = frozen(block.dense), self.survey.has_gaps
        out = kernels.deviances(X, parameters["centers"], parameters["whitening"], has_gaps)
        out += parameters["volumes"]
        out *= -0.5
        return out.reshape(*parameters["means"].shape[:-1], len(block))

    def moments(self, block: Block, shares: Array, parameters: Parameters) -> Array:
        centers, whitening = parameters["centers"], parameters["whitening"]
        own = np.ascontiguousarray(shares).reshape(len(centers), len(block))
        X, has_gaps = frozen(block.dense), self.survey.has_gaps
        first, second = kernels.scatter(X, own, centers, whitening, has_gaps)
        sums = np.column_stack([own.sum(axis=1), first, second[:, *self.upper]])
        return sums.reshape(*shares.shape[:-1], -1)

    def update(self, sums: Array, parameters: Parameters, direct: bool) -> Parameters:
        d = len(self.survey)
        counts, first = sums[..., :1], sums[..., 1 : 1 + d]
        step = first / counts
        scatter = sums[..., 1 + d :] - step[..., self.upper[0]] * first[..., self.upper[1]]
        means = step + (parameters["means"] if direct else self.survey.mean)
        return {
            "means": means,
            "covariances": self._covariances(scatter, counts)[..., self._places],
        }

    def _covariances(self, scatter: Array, counts: Array) -> Array:
        return scatter / counts

    def expected_sums(self, parameters: Parameters, mass: Array, direct: bool) -> Array:
        z = parameters["means"] - (parameters["means"] if direct else self.survey.mean)
        rows, columns = self.upper
        second = parameters["covariances"][..., rows, columns] + z[..., rows] * z[..., columns]
        return mass * np.concatenate([np.ones_like(mass), z, second], axis=-1)

    def constrain(self, parameters: Parameters) -> Parameters:
        return {
            **parameters,
            "covariances": self._factor(self._distinct(parameters["covariances"]), True)[0],
        }

    def units(self, parameters: Parameters) -> Parameters:
        spread = np.sqrt(np.diagonal(parameters["covariances"], axis1=-2, axis2=-1))
        products = np.sqrt(2) * spread[..., None] * spread[..., None, :]
        return {"means": spread, "covariances": products}

    def decorrelate(self, parameters: Parameters, changes: Parameters) -> Parameters:
        covariances = self._distinct(parameters["covariances"])
        # The ridge keeps rounding errors along collinear columns from being blown up.
        whitening = self._factor(covariances * (1 + 1e-6 * np.eye(len(self.survey))))[1]
        variances = np.diagonal(covariances, axis1=-2, axis2=-1)
        turn = (whitening.mT * variances[..., None]) @ whitening
        return {
            "means": (turn @ changes["means"][..., None])[..., 0],
            "covariances": turn @ self._distinct(changes["covariances"]) @ turn.mT.copy(),
        }

    def unknowns(self) -> dict[str, Unknown]:
        return {"means": Unknown("mean"), "covariances": Unknown("covariance")}

    def score(self, sums: Array, parameters: Parameters, direct: bool) -> Parameters:
        d, counts = len(self.survey), sums[..., :1, None]
        first, scatter = sums[..., 1 : 1 + d, None], sums[..., 1 + d :][..., self._places]
        if not direct:
            shift = (parameters["means"] - self.survey.mean)[..., None]
            scatter = scatter - first * shift.mT
            first = first - counts * shift
            scatter -= shift * first.mT
        whitening = self._factor(parameters["covariances"])[1]
        excess = whitening @ scatter @ whitening.mT - counts * np.eye(d)
        return {
            "means": (whitening.mT @ (whitening @ first))[..., 0],
            "covariances": whitening.mT @ excess @ whitening / 2,
        }

    def widths(self, parameters: Parameters) -> tuple[Array, Array]:
        _, _, pivots, floors = self._factor(parameters["covariances"], True)
        return np.sqrt(pivots), np.sqrt(floors)

    def draw(
        self, parameters: Parameters, n: int, extras: Mapping[str, Array], rng: np.random.Generator
    ) -> Array:
        noise = rng.standard_normal((n, len(self.survey)))
        return parameters["means"] + noise @ np.linalg.cholesky(parameters["covariances"]).T

    def fill(self, block: Block, memberships: Array, parameters: Parameters) -> Array:
        X, expected = block.dense, np.zeros(block.X.shape)
        components = zip(memberships, parameters["centers"], parameters["whitening"], strict=True)
        for share, mean, whitening in components:
            z = X - mean
            precision = whitening.T @ whitening
            kernels.complete(z, share.copy(), precision, 0 * precision, np.zeros(len(z)))
            expected += share[:, None] * (z + mean)
        return np.where(np.isnan(X), expected, X)

    def accept(self, reported: Parameters) -> Parameters:
        covariances = reported["covariances"]
        return {**reported, "covariances": (covariances + covariances.swapaxes(-1, -2)) / 2}
