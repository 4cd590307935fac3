"""Families with one parameter for each column, whose statistic is the observation itself."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.convex.pairwise import stored_sums
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.columns import Columns
from expfam_bregman.engine.fused import Features
from expfam_bregman.engine.survey import Survey
from expfam_bregman.families.base import Family
from expfam_bregman.families.emission import (
    EDGE,
    FLOOR,
    LOOSE,
    Emission,
    Parameters,
    Unknown,
    View,
    in_pieces,
    observed,
    row_totals,
    with_offsets,
)


class NaturalFamily(Family):
    """log p(x) = θ·x − m·ψ(θ) + log h(x, m) in each column, for a multiplier m that is usually 1.

    A subclass owes a name, its support, the cumulant, ``log_carrier`` and ``draw``.
    """

    @property
    @abstractmethod
    def cumulant_function(self) -> Separable:
        """ψ."""

    @abstractmethod
    def log_carrier(self, x: Array, m: Array | float) -> Array:
        """log h(x, m)."""

    @abstractmethod
    def draw(self, mean: Array, m: Array | float, rng: np.random.Generator) -> Array:
        """One observation for each entry of ``mean``."""

    def log_base(self, x: Array, m: Array | float) -> Array:
        """log b, the log-density of x when it equals its mean. Override it where this cancels."""
        return self.log_carrier(x, m) + m * self.cumulant_function.conjugate.value(x / m)

    def multiplier(self, extras: Mapping[str, Array]) -> Array | None:
        """m for each row, or None where it is one."""
        return None

    def log_terms(self, x: Array, mean: Array, m: Array | float = 1.0) -> Array:
        generator = self.cumulant_function.conjugate
        with np.errstate(all="ignore"):
            point = x / m
            terms = self.log_base(x, m) - m * generator.bregman(point, mean)
            regular = generator.domain.contains(point)
            if regular.all():
                return terms
            # Without a multiplier, or where D and log b are both infinite, only this form is left.
            natural = generator.gradient(mean)
            tangent = np.where(x == 0, 0.0, x * natural) - m * self.cumulant_function.value(natural)
            return np.where(regular, terms, tangent + self.log_carrier(x, m))

    def emission(self, survey: Survey, columns: Columns) -> Emission:
        return NaturalEmission(self, survey)


class NaturalEmission(Emission):
    """Features are [1, x, m], and each mean is a ratio of their sums."""

    def __init__(self, family: NaturalFamily, survey: Survey) -> None:
        super().__init__(survey)
        self.family, self.cumulant = family, family.cumulant_function
        self.generator = self.cumulant.conjugate
        typical = family.multiplier({name: np.array([x]) for name, x in survey.extras.items()})
        self.scale = 1.0 if typical is None or not typical[0] > 0 else float(typical[0])
        self.n_multipliers = len(survey) if survey.has_gaps else int(typical is not None)

    @cached_property
    def _insets(self) -> tuple[Array, Array]:
        """For each end of the domain, a step inwards that is small on the scale of the data."""
        survey, domain = self.survey, self.generator.domain
        insets = []
        for end, closed in (domain.low, domain.closed_low), (domain.high, domain.closed_high):
            gaps = [survey.mean] if closed else [survey.mean, survey.low, survey.high]
            distances = np.abs(np.array(gaps) / self.scale - end)
            nearest = np.min(distances, axis=0, where=distances > 0, initial=np.inf)
            insets.append(np.minimum(nearest, survey.resolution / self.scale) / 2)
        return insets[0], insets[1]

    def inside(self, closed_share: float, open_share: float) -> tuple[Array, Array]:
        """The domain of the means, narrowed at each end by a share of its inset."""
        domain, (below, above) = self.generator.domain, self._insets
        low = domain.low + below * (closed_share if domain.closed_low else open_share)
        high = domain.high - above * (closed_share if domain.closed_high else open_share)
        if domain.low > -np.inf:
            low = np.maximum(low, domain.low + 1e-15 * abs(domain.low))
        if domain.high < np.inf:
            high = np.minimum(high, domain.high - 1e-15 * abs(domain.high))
        return low, high

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        return self.inside(EDGE, FLOOR)

    @cached_property
    def _middle(self) -> Array:
        return np.clip(self.survey.mean / self.scale, *self.inside(1.0, 1.0))

    def pooled(self) -> Parameters:
        return {"means": self._middle}

    def n_parameters(self, n_components: int) -> int:
        return n_components * len(self.survey)

    def view(self, block: Block) -> View:
        m, domain = self.family.multiplier(block.extras), self.generator.domain
        points = block.X if domain.contains(0.0) and not self.survey.has_gaps else block.dense
        if m is not None:
            m = np.where(m > 0, m, self.scale)
            points = points / m[:, None]
        if sparse.issparse(points):
            points = sparse.csr_array(points)
        else:
            points = np.where(np.isnan(points), self._middle, points)
            points = np.clip(points, *self.inside(0.0, 1.0))
        return View(self.generator, points, *self.inside(1.0, 1.0), 1.0 if m is None else m)

    def features(self, block: Block) -> Features:
        return Features.of(*observed(block, self.survey, self.family.multiplier(block.extras)))

    def coefficients(self, parameters: Parameters) -> tuple[Array, Array]:
        natural = self.generator.gradient(parameters["means"])
        cumulant = self.cumulant.value(natural)
        size = self.scale * row_totals(np.abs(natural * parameters["means"]))
        return with_offsets(natural, -cumulant, self.n_multipliers), size

    def log_carrier(self, block: Block) -> Array:
        X, m = block.X, self.family.multiplier(block.extras)
        if sparse.issparse(X) and self.family.support.contains(0.0) and not self.survey.has_gaps:
            lengths = np.diff(X.indptr)
            at_zero = self.family.log_carrier(
                np.zeros(1 if m is None else len(m)), 1.0 if m is None else m
            )
            stored = self.family.log_carrier(X.data, 1.0 if m is None else m.repeat(lengths))
            return (X.shape[1] - lengths) * at_zero + stored_sums(X, stored)
        x, multiplier, gaps = self.cells(block)
        terms = self.family.log_carrier(x, multiplier)
        return row_totals(terms if gaps is None else np.where(gaps, 0.0, terms))

    def cells(self, block: Block) -> tuple[Array, Array | float, Array | None]:
        """Dense cells, their multipliers and where the gaps are. Gaps hold a harmless value."""
        x, m = block.dense, self.family.multiplier(block.extras)
        gaps = np.isnan(x) if self.survey.has_gaps else None
        if gaps is not None:
            x = np.where(gaps, 0.0 if self.family.support.contains(0.0) else self.survey.low, x)
        return x, 1.0 if m is None else m[:, None], gaps

    def log_terms(self, x: Array, m: Array | float, parameters: Parameters) -> Array:
        """For cells (rows, columns) and parameters (starts, components, 1, columns)."""
        return self.family.log_terms(x, parameters["means"], m)

    def log_density(self, block: Block, parameters: Parameters) -> Array:
        spread, out = {name: a[..., None, :] for name, a in parameters.items()}, []
        for piece in in_pieces(block, parameters):
            x, m, gaps = self.cells(piece)
            terms = self.log_terms(x, m, spread)
            out.append((terms if gaps is None else np.where(gaps, 0.0, terms)).sum(axis=-1))
        return np.concatenate(out, axis=-1)

    def counts(self, sums: Array) -> Array:
        """The sums of the multipliers, which end the features."""
        return sums[..., -self.n_multipliers :] if self.n_multipliers else sums[..., :1]

    def update(self, sums: Array, parameters: Parameters, direct: bool) -> Parameters:
        totals, counts = sums[..., 1 : 1 + len(self.survey)], self.counts(sums)
        if "censored" in self.survey.extras:
            # Where every time is censored the mean is infinite. A huge one has the same likelihood.
            counts = np.maximum(counts, 1e-30 * self.scale * sums[..., :1] * (totals > 0))
        return {"means": totals / counts}

    def expected_sums(self, parameters: Parameters, mass: Array, direct: bool) -> Array:
        means, counts = parameters["means"], mass * self.scale
        return np.concatenate([mass, counts * means, counts.repeat(self.n_multipliers, -1)], -1)

    def constrain(self, parameters: Parameters) -> Parameters:
        low, high = self.bounds
        return {"means": np.minimum(np.maximum(parameters["means"], low), high)}

    def loosen(self, parameters: Parameters) -> Parameters:
        return {**parameters, "means": np.clip(parameters["means"], *self.inside(LOOSE, FLOOR))}

    def units(self, parameters: Parameters) -> Parameters:
        return {"means": (self.scale * self.generator.curvature(parameters["means"])) ** -0.5}

    def unknowns(self) -> dict[str, Unknown]:
        domain = self.generator.domain
        label = "probability" if (domain.low, domain.high) == (0, 1) else "mean"
        return {"means": Unknown("rate" if "exposure" in self.survey.extras else label, domain)}

    def score(self, sums: Array, parameters: Parameters, direct: bool) -> Parameters:
        means = parameters["means"]
        excess = sums[..., 1 : 1 + len(self.survey)] - self.counts(sums) * means
        return {"means": excess * self.generator.curvature(means)}

    def widths(self, parameters: Parameters) -> tuple[Array, Array] | None:
        # The likelihood is unbounded if observations sit on an end at which φ is infinite.
        end, survey = self.generator.domain.low, self.survey
        if self.generator.domain.closed_low or not (survey.low == end).any():
            return None
        return parameters["means"] - end, self.bounds[0] - end

    def draw(
        self, parameters: Parameters, n: int, extras: Mapping[str, Array], rng: np.random.Generator
    ) -> Array:
        m, means = self.family.multiplier(extras), parameters["means"]
        means = np.broadcast_to(means, (n, len(means)))
        return self.family.draw(means, 1.0 if m is None else m[:, None], rng)

    def fill(self, block: Block, memberships: Array, parameters: Parameters) -> Array:
        # A missing time is no less missing for being flagged as censored.
        m = self.family.multiplier({n: x for n, x in block.extras.items() if n != "censored"})
        expected = memberships.T @ parameters["means"][0] * (1.0 if m is None else m[:, None])
        return np.where(np.isnan(block.dense), expected, block.dense)
