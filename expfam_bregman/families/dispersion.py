"""Continuous families with a mean and a shape λ: log p(x) = −λ·D(x, μ) + s(λ) + log c(x)."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.interval import POSITIVE
from expfam_bregman.convex.legendre import CANCELLATION, Scaled, Separable
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.checks import check_number
from expfam_bregman.engine.columns import Columns
from expfam_bregman.engine.fused import Features
from expfam_bregman.engine.survey import Survey
from expfam_bregman.families.emission import (
    FLOOR,
    Emission,
    Parameters,
    Unknown,
    View,
    observed,
    row_totals,
    with_offsets,
)
from expfam_bregman.families.natural import NaturalEmission, NaturalFamily
from expfam_bregman.threads import spans

_CELLS = 1 << 15  # Temporaries of this many entries stay in the cache.


@dataclass(frozen=True)
class DispersionFamily(NaturalFamily):
    """With ``shape=None``, a mixture fits a shape for each component and column.

    A subclass owes a name, its support, the cumulant at unit shape, and the four methods below.
    """

    shape: float | None = None

    def __post_init__(self) -> None:
        if self.shape is not None:
            object.__setattr__(self, "shape", check_number(self.shape, "shape", POSITIVE))

    @property
    @abstractmethod
    def unit_cumulant(self) -> Separable:
        """ψ at λ = 1. Its conjugate generates D."""

    @abstractmethod
    def log_normalizer(self, shape: Array) -> Array:
        """s(λ)."""

    @abstractmethod
    def log_measure(self, x: Array) -> Array:
        """log c(x)."""

    @abstractmethod
    def best_shape(self, information: Array) -> Array:
        """The λ at which s′(λ) equals the mean divergence from the mean."""

    @abstractmethod
    def draw_shaped(self, mean: Array, shape: Array | float, rng: np.random.Generator) -> Array:
        """One observation for each entry of ``mean``."""

    @property
    def cumulant_function(self) -> Separable:
        return Scaled(self.unit_cumulant, self.shape or 1.0, self.shape or 1.0)

    def log_base(self, x: Array, m: Array | float) -> Array:
        return self.log_normalizer(np.array(self.shape or 1.0)) + self.log_measure(x)

    def log_carrier(self, x: Array, m: Array | float) -> Array:
        return self.log_base(x, m) - self.cumulant_function.conjugate.value(x)

    def draw(self, mean: Array, m: Array | float, rng: np.random.Generator) -> Array:
        return self.draw_shaped(mean, self.shape or 1.0, rng)

    def emission(self, survey: Survey, columns: Columns) -> Emission:
        return DispersionEmission(self, survey) if self.shape is None else _Fixed(self, survey)


class _Fixed(NaturalEmission):
    family: DispersionFamily

    def report(self, parameters: Parameters) -> Parameters:
        return {**parameters, "shapes": np.full_like(parameters["means"], self.family.shape)}


class DispersionEmission(NaturalEmission):
    """Features are [1, x, φ(x), m]. The direct route sums D(x, μ) in place of φ(x)."""

    family: DispersionFamily

    def pooled(self) -> Parameters:
        means = super().pooled()["means"]
        variance = np.maximum(self.survey.variance, self._floor**2)
        return {"means": means, "shapes": 1 / (variance * self.generator.curvature(means))}

    @cached_property
    def _floor(self) -> Array:
        return FLOOR * np.minimum(self.survey.resolution, 2 * self._insets[0])

    def n_parameters(self, n_components: int) -> int:
        return 2 * super().n_parameters(n_components)

    def view(self, block: Block) -> View:
        varied = self.pooled()["shapes"][self.survey.high > self.survey.low].tolist()
        return replace(super().view(block), factor=median(varied or [1.0]))

    def features(self, block: Block) -> Features:
        x, _, gaps = self.cells(block)
        if gaps is None:
            return Features.of(x, self.generator.value(x))
        return Features.of(x * ~gaps, self.generator.value(x) * ~gaps, ~gaps)

    def coefficients(self, parameters: Parameters) -> tuple[Array, Array]:
        means, shapes = parameters["means"], parameters["shapes"]
        natural, value = self.generator.gradient(means), self.generator.value(means)
        tangent = natural * means
        offsets = self.family.log_normalizer(shapes) - shapes * (tangent - value)
        slopes = np.concatenate([shapes * natural, -shapes], axis=-1)
        size = np.vecdot(shapes, np.abs(tangent) + np.abs(value))
        return with_offsets(slopes, offsets, self.n_multipliers), size

    def log_carrier(self, block: Block) -> Array:
        x, _, gaps = self.cells(block)
        return row_totals(self.family.log_measure(x) * (1.0 if gaps is None else ~gaps))

    def log_terms(self, x: Array, m: Array | float, parameters: Parameters) -> Array:
        shapes, family = parameters["shapes"], self.family
        divergence = self.generator.bregman(x, parameters["means"])
        return family.log_normalizer(shapes) + family.log_measure(x) - shapes * divergence

    def _divergences(
        self, block: Block, means: Array, chosen: Array
    ) -> Iterator[tuple[tuple[int, ...], Array, Array]]:
        """A component, some of its ``chosen`` rows, and D(x, μ) as (columns, rows); 0 in gaps."""
        x, _, gaps = self.cells(block)
        for at in np.ndindex(chosen.shape[:-1]):
            members = np.flatnonzero(chosen[at])
            for span in spans(len(members), _CELLS // x.shape[1]):
                rows = members[span]
                terms = self.generator.bregman(x.take(rows, axis=0).T.copy(), means[at][:, None])
                yield at, rows, terms if gaps is None else np.where(gaps[rows].T, 0.0, terms)

    def log_density(self, block: Block, parameters: Parameters) -> Array:
        shapes, (coefficients, sizes) = parameters["shapes"], self.coefficients(parameters)
        out, (*_, gaps) = self.features(block).scores(coefficients), self.cells(block)
        peaks = self.family.log_normalizer(shapes)
        # The linear form only cancels near a component's mean, where few rows are.
        far = out < (-CANCELLATION * sizes - np.abs(peaks).sum(axis=-1))[..., None]
        for at, rows, terms in self._divergences(block, parameters["means"], ~far):
            peak = peaks[at].sum() if gaps is None else ~gaps[rows] @ peaks[at]
            out[at][rows] = peak - shapes[at] @ terms
        return np.add(out, self.log_carrier(block), out=out)

    def moments(self, block: Block, shares: Array, parameters: Parameters) -> Array:
        sums, d = Features.of(*observed(block, self.survey, None)).sums(shares), len(self.survey)
        spread = np.zeros_like(parameters["means"])
        for at, rows, terms in self._divergences(block, parameters["means"], shares != 0):
            spread[at] += terms @ shares[at][rows]
        return np.concatenate([sums[..., : 1 + d], spread, sums[..., 1 + d :]], axis=-1)

    def update(self, sums: Array, parameters: Parameters, direct: bool) -> Parameters:
        d, counts = len(self.survey), self.counts(sums)
        means, second = sums[..., 1 : 1 + d] / counts, sums[..., 1 + d : 1 + 2 * d] / counts
        generator = self.generator
        at_mean = (
            generator.bregman(means, parameters["means"]) if direct else generator.value(means)
        )
        information = np.maximum(second - at_mean, 0.25 / self._ceiling(means))
        return {"means": means, "shapes": self.family.best_shape(information)}

    def expected_sums(self, parameters: Parameters, mass: Array, direct: bool) -> Array:
        means, shapes = parameters["means"], parameters["shapes"]
        # The best shape is nearly inverse to the information, so this inverts it in a few steps.
        information = 0.5 / shapes
        for _ in range(12):
            information = information * self.family.best_shape(information) / shapes
        second = information if direct else information + self.generator.value(means)
        counts = mass.repeat(self.n_multipliers, -1)
        return np.concatenate([mass, mass * means, mass * second, counts], axis=-1)

    def _ceiling(self, means: Array) -> Array:
        return 1 / (np.maximum(self._floor, 1e-14 * means) ** 2 * self.generator.curvature(means))

    def constrain(self, parameters: Parameters) -> Parameters:
        means = super().constrain(parameters)["means"]
        shapes = np.maximum(parameters["shapes"], 1e-300)
        return {"means": means, "shapes": np.minimum(shapes, self._ceiling(means))}

    def units(self, parameters: Parameters) -> Parameters:
        means, shapes = parameters["means"], parameters["shapes"]
        return {"means": (shapes * self.generator.curvature(means)) ** -0.5, "shapes": 1.3 * shapes}

    def unknowns(self) -> dict[str, Unknown]:
        return {**super().unknowns(), "shapes": Unknown("shape", POSITIVE)}

    def score(self, sums: Array, parameters: Parameters, direct: bool) -> Parameters:
        d, counts = len(self.survey), self.counts(sums)
        means, shapes = parameters["means"], parameters["shapes"]
        divergence = sums[..., 1 + d : 1 + 2 * d]
        if not direct:
            excess = sums[..., 1 : 1 + d] - counts * means
            tangent = counts * self.generator.value(means) + excess * self.generator.gradient(means)
            divergence = divergence - tangent
        # s is nearly linear in log λ, so a wide difference gives its slope without rounding noise.
        above, below = (self.family.log_normalizer(shapes * np.exp(h)) for h in (1e-3, -1e-3))
        return {
            "means": shapes * super().score(sums, parameters, direct)["means"],
            "shapes": counts * (above - below) / (2e-3 * shapes) - divergence,
        }

    def widths(self, parameters: Parameters) -> tuple[Array, Array]:
        return parameters["shapes"] ** -0.5, self._ceiling(parameters["means"]) ** -0.5

    def draw(
        self, parameters: Parameters, n: int, extras: Mapping[str, Array], rng: np.random.Generator
    ) -> Array:
        means = np.broadcast_to(parameters["means"], (n, len(self.survey)))
        return self.family.draw_shaped(means, parameters["shapes"], rng)
