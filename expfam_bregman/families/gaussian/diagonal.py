"""Gaussian columns that are independent within a component."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import Square
from expfam_bregman.convex.interval import POSITIVE
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.fused import Features
from expfam_bregman.engine.jit import kernel
from expfam_bregman.engine.survey import Survey
from expfam_bregman.families.emission import (
    FLOOR,
    Emission,
    Parameters,
    Unknown,
    View,
    with_offsets,
)
from expfam_bregman.threads import spans

_CELLS = 1 << 15


def least_variance(survey: Survey) -> Array:
    """The floor of each column: relative to its resolution, and above its rounding error."""
    size = np.maximum(np.abs(survey.low), np.abs(survey.high))
    return np.maximum(FLOOR * survey.resolution, 1e-16 * size) ** 2


def standardized(block: Block, survey: Survey, variance: Array) -> View:
    """Rows in units of a variance for each column, so that starts ignore the data's units."""
    if sparse.issparse(block.X) and not survey.has_gaps:
        return View(Square(0.5), sparse.csr_array(block.X / np.sqrt(variance)))
    points = block.dense - survey.mean
    points /= np.sqrt(variance)
    return View(Square(0.5), points if np.isfinite(points.sum()) else np.nan_to_num(points))


class DiagonalEmission(Emission):
    """Features are [1, z, m, z²], for z = x − origin. The direct route centres on each mean."""

    def __init__(self, survey: Survey, spherical: bool, known: float | None) -> None:
        super().__init__(survey)
        self.spherical, self.known = spherical, known
        self.stays_sparse = survey.is_sparse and not survey.has_gaps
        self.origin = np.zeros(len(survey)) if self.stays_sparse else survey.mean
        self.n_multipliers = len(survey) if survey.has_gaps else 0

    @cached_property
    def floor(self) -> Array:
        floor, varied = least_variance(self.survey), self.survey.high > self.survey.low
        return np.min(floor[varied] if varied.any() else floor) if self.spherical else floor

    def _variances(self, parameters: Parameters) -> Array:
        variances = parameters["variances"] if self.known is None else self.known
        shape = parameters["means"].shape
        return np.asarray(variances) if np.shape(variances) == shape else np.full(shape, variances)

    def pooled(self) -> Parameters:
        pooled, variance = {"means": self.survey.mean}, self.survey.variance
        if self.known is None:
            pooled["variances"] = variance.mean(keepdims=True) if self.spherical else variance
        return self.constrain(pooled)

    def n_parameters(self, n_components: int) -> int:
        return n_components * sum(values.size for values in self.pooled().values())

    def view(self, block: Block) -> View:
        return standardized(block, self.survey, self._variances(self.pooled()))

    def features(self, block: Block) -> Features:
        if self.stays_sparse:
            return Features.of(block.X, block.X.power(2))
        X, squares = block.dense, len(self.survey)
        if not self.n_multipliers:
            return Features.of(X, origin=self.origin, pairs=squares)
        seen = ~np.isnan(X)
        return Features.of(np.where(seen, X - self.origin, 0.0), seen, pairs=squares)

    def coefficients(self, parameters: Parameters) -> tuple[Array, Array]:
        means, variances = parameters["means"] - self.origin, self._variances(parameters)
        natural = means / variances
        offsets = -(natural * means + np.log(2 * np.pi * variances)) / 2
        linear = with_offsets(natural, offsets, self.n_multipliers)
        # The direct route fills in the zeros, so very sparse rows give up some digits to avoid it.
        size = np.vecdot(natural, means) * max(self.survey.density, 1e-3)
        return np.concatenate([linear, -0.5 / variances], axis=-1), size

    def log_density(self, block: Block, parameters: Parameters) -> Array:
        means, variances = parameters["means"], self._variances(parameters)
        tables = [_flat(a) for a in (means, 1 / variances, np.log(2 * np.pi * variances))]
        out = np.hstack([_log_densities(columns, *tables) for _, columns in _by_columns(block)])
        return out.reshape(*means.shape[:-1], len(block))

    def moments(self, block: Block, shares: Array, parameters: Parameters) -> Array:
        means = _flat(parameters["means"])
        own, sums = shares.reshape(len(means), len(block)), np.zeros((3, *means.shape))
        for rows, columns in _by_columns(block):
            _add_moments(columns, np.ascontiguousarray(own[:, rows]), means, sums)
        first, counts, second = sums
        terms = [own.sum(axis=1), first, counts[:, : self.n_multipliers], second]
        return np.column_stack(terms).reshape(*shares.shape[:-1], -1)

    def update(self, sums: Array, parameters: Parameters, direct: bool) -> Parameters:
        d = len(self.survey)
        first = sums[..., 1 : 1 + d]
        counts = sums[..., 1 + d : -d] if self.n_multipliers else sums[..., :1]
        step = first / counts
        updated = {"means": step + (parameters["means"] if direct else self.origin)}
        if self.known is None:
            scatter = sums[..., -d:] - np.where(counts > 0, step * first, 0.0)
            if self.spherical:
                scatter, counts = (a.mean(axis=-1, keepdims=True) for a in (scatter, counts))
            updated["variances"] = scatter / counts
        return updated

    def expected_sums(self, parameters: Parameters, mass: Array, direct: bool) -> Array:
        z = parameters["means"] - (parameters["means"] if direct else self.origin)
        ones = np.ones_like(mass)
        moments = [ones, z, ones.repeat(self.n_multipliers, -1), self._variances(parameters) + z**2]
        return mass * np.concatenate(moments, axis=-1)

    def constrain(self, parameters: Parameters) -> Parameters:
        if self.known is not None:
            return parameters
        return {**parameters, "variances": np.maximum(parameters["variances"], self.floor)}

    def units(self, parameters: Parameters) -> Parameters:
        variances = self._variances(parameters)
        spread = variances[..., :1] / np.sqrt(len(self.survey)) if self.spherical else variances
        return {"means": np.sqrt(variances), "variances": np.sqrt(2) * spread}

    def unknowns(self) -> dict[str, Unknown]:
        fitted = {"variances": Unknown("variance", POSITIVE)} if self.known is None else {}
        return super().unknowns() | fitted

    def score(self, sums: Array, parameters: Parameters, direct: bool) -> Parameters:
        d, variances = len(self.survey), self._variances(parameters)
        counts = sums[..., 1 + d : -d] if self.n_multipliers else sums[..., :1]
        shift = 0.0 if direct else parameters["means"] - self.origin
        first = sums[..., 1 : 1 + d] - counts * shift
        scatter = sums[..., -d:] - shift * (2 * first + counts * shift)
        slopes = (scatter / variances - counts) / (2 * variances)
        slopes = slopes.sum(axis=-1, keepdims=True) if self.spherical else slopes
        return {"means": first / variances, "variances": slopes}

    def widths(self, parameters: Parameters) -> tuple[Array, Array] | None:
        if self.known is not None:
            return None
        return np.sqrt(self._variances(parameters)), np.sqrt(self.floor)

    def draw(
        self, parameters: Parameters, n: int, extras: Mapping[str, Array], rng: np.random.Generator
    ) -> Array:
        noise = rng.standard_normal((n, len(self.survey)))
        return parameters["means"] + np.sqrt(self._variances(parameters)) * noise

    def report(self, parameters: Parameters) -> Parameters:
        return {"means": parameters["means"], "variances": self._variances(parameters)}

    def accept(self, reported: Parameters) -> Parameters:
        variances = reported["variances"]
        variances = variances.mean(axis=-1, keepdims=True) if self.spherical else variances
        return {**reported, "variances": variances}


def _flat(values: Array) -> Array:
    return np.array(values, order="C").reshape(-1, values.shape[-1])


def _by_columns(block: Block) -> Iterator[tuple[slice, Array]]:
    """Pieces that stay in the cache, each with its dense cells as (columns, rows)."""
    for rows in spans(len(block), min(max(_CELLS // block.X.shape[1], 16), 2048)):
        yield rows, block[rows].dense.T.copy()


@kernel(fastmath={"contract"})
def _log_densities(columns: Array, means: Array, precisions: Array, volumes: Array) -> Array:
    """(components, rows), of the cells that are not NaN."""
    out = np.zeros((len(means), columns.shape[1]))
    for c in range(len(means)):
        for j in range(len(columns)):
            mean, precision, volume = means[c, j], precisions[c, j], volumes[c, j]
            for i in range(columns.shape[1]):
                x = columns[j, i]
                z = x - mean
                out[c, i] -= (z * z * precision + volume) / 2 if x == x else 0.0
    return out


@kernel
def _add_moments(columns: Array, shares: Array, means: Array, sums: Array) -> None:
    """Add the weighted sums of z, 1 and z² over the cells that are not NaN, for z = x − mean."""
    for c in range(len(means)):
        for j in range(len(columns)):
            mean, first, count, second = means[c, j], 0.0, 0.0, 0.0
            for i in range(columns.shape[1]):
                x = columns[j, i]
                z, share = x - mean if x == x else 0.0, shares[c, i] if x == x else 0.0
                first, count, second = first + share * z, count + share, second + share * z * z
            sums[0, c, j] += first
            sums[1, c, j] += count
            sums[2, c, j] += second
