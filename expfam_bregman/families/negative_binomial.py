"""Counts that vary more than Poisson counts do."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import BoseConjugate, BoseEntropy
from expfam_bregman.convex.interval import POSITIVE
from expfam_bregman.convex.legendre import Scaled, Separable
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.checks import check_number
from expfam_bregman.engine.columns import Columns
from expfam_bregman.engine.survey import Survey
from expfam_bregman.families.distinct import CountBlock
from expfam_bregman.families.emission import Emission, Parameters, Unknown, View
from expfam_bregman.families.natural import NaturalEmission
from expfam_bregman.families.poisson import CountFamily
from expfam_bregman.families.special import factorial_gap, log_factorial, on_counts, polygamma_gaps
from expfam_bregman.threads import spans

# A component whose variance exceeds its mean by this share is a Poisson.
_LEAST_EXCESS = 1e-9
_TERMS = 1 << 15  # Temporaries of this many entries stay in the cache.


@dataclass(frozen=True)
class NegativeBinomial(CountFamily):
    """ψ(θ) = −size·log(1 − exp θ), which gives a scaled Bose-Einstein divergence.

    The variance is mean + mean²/size. With ``size=None``, each component fits its own. An exposure
    multiplies the mean and leaves the size alone, as an offset does in a regression.

    >>> NegativeBinomial().divergence.name
    'bose_einstein'
    """

    size: float | None = None
    name = "negative_binomial"

    def __post_init__(self) -> None:
        if self.size is not None:
            object.__setattr__(self, "size", check_number(self.size, "size", POSITIVE))

    @property
    def cumulant_function(self) -> Separable:
        return Scaled(BoseConjugate(), outer=self.size or 1.0)

    def log_base(self, x: Array, m: Array | float) -> Array:
        return on_counts(lambda counts: _log_base(counts, self.size or 1.0), x)

    def log_carrier(self, x: Array, m: Array | float) -> Array:
        return on_counts(lambda counts: _log_carrier(counts, self.size or 1.0), x)

    def draw(self, mean: Array, m: Array | float, rng: np.random.Generator) -> Array:
        return _draw(m * mean, self.size or 1.0, rng)

    def pymc_log_terms(self, pm: Any, x: Any, given: Mapping[str, Any]) -> Any:
        mean, size = given.get("exposure", 1) * given["means"], given["sizes"]
        plain = pm.logp(pm.NegativeBinomial.dist(mu=mean, alpha=pm.math.minimum(size, 1e4)), x)
        # At larger sizes PyMC's gamma functions cancel. Stirling's series gives the gap to Poisson.
        gap = (size + x - 0.5) * np.log1p(x / size) - (size + x) * np.log1p(mean / size)
        gap += mean - x - x / (12 * size * (size + x))
        return pm.math.switch(size < 1e4, plain, pm.logp(pm.Poisson.dist(mean), x) + gap)

    def emission(self, survey: Survey, columns: Columns) -> Emission:
        return _Emission(self, survey)


def _log_rising(x: Array, size: Array | float) -> Array:
    """The terms of log b that depend on the count."""
    return factorial_gap(x + size) - factorial_gap(x) - np.log1p(x / size)


def _log_base(x: Array, size: float) -> Array:
    return _log_rising(x, size) - factorial_gap(np.asarray(size))


def _misfit(x: Array, mean: Array, size: Array, plain: bool) -> Array:
    """The divergence or, if ``plain``, its terms that depend on the mean."""
    if plain:
        return x * np.log1p(size / mean) + size * np.log1p(mean / size)
    return size * BoseEntropy().bregman_in_units(x, mean, size)


def _log_carrier(x: Array, size: float) -> Array:
    return _log_base(x, size) - size * BoseEntropy().value(x / size)


def _draw(mean: Array, size: Array | float, rng: np.random.Generator) -> Array:
    return rng.poisson(rng.gamma(size, mean / size))


class _Emission(NaturalEmission):
    """Fits ``dispersions``, 1/size, whose Poisson limit is finite, by one Newton step a pass.

    Only a known size without exposure has a fixed statistic, and so a linear route.
    """

    family: NegativeBinomial
    block_rows = 1024  # The more rows a block has, the more often its counts repeat.

    @property
    def is_linear(self) -> bool:
        return self.family.size is not None and "exposure" not in self.survey.extras

    def _sizes(self, parameters: Parameters) -> Array:
        if self.family.size is None:
            return 1 / parameters["dispersions"]
        return np.full_like(parameters["means"], self.family.size)

    def pooled(self) -> Parameters:
        pooled = super().pooled()
        if self.family.size is None:
            mean = pooled["means"] * self.scale
            pooled["dispersions"] = np.clip((self.survey.variance / mean - 1) / mean, 0.1 / mean, 1)
        return pooled

    def n_parameters(self, n_components: int) -> int:
        return len(self.pooled()) * super().n_parameters(n_components)

    def view(self, block: Block) -> View:
        size = float(np.median(self._sizes(self.pooled())))
        generator = Scaled(BoseEntropy(), size, size / self.scale)
        return replace(super().view(block), generator=generator, factor=1.0)

    def own(self, block: Block) -> Block:
        return CountBlock.of(block)

    def _exposed(self, block: Block, parameters: Parameters) -> Iterator[tuple[Any, ...]]:
        """For each column: its observed rows, their counts and exposures, the rate and the size."""
        exposure, sizes = np.maximum(block.extras["exposure"], 1e-200), self._sizes(parameters)
        is_sparse = sparse.issparse(block.X)
        for j, column in enumerate(block.X.T.tocsr() if is_sparse else block.X.T):
            x = column.toarray().ravel() if is_sparse else column.copy()
            rows = np.flatnonzero(~np.isnan(x)) if self.survey.missing[j] else slice(None)
            rate = parameters["means"][..., j, None]
            yield rows, x[rows], exposure[rows], rate, sizes[..., j, None]

    def _batches(self, block: CountBlock, parameters: Parameters) -> Iterator[tuple[slice, Any]]:
        """A few components at a time, since each has a term for every entry of the table."""
        flat = {name: a.reshape(-1, len(self.survey)) for name, a in parameters.items()}
        # With exposure, each batch also takes a loop over the columns.
        most = _TERMS * (32 if "exposure" in block.extras else 1)
        for batch in spans(len(flat["means"]), most // len(block.distinct.counts)):
            yield batch, {name: a[batch] for name, a in flat.items()}

    def log_density(self, block: Block, parameters: Parameters) -> Array:
        block = CountBlock.of(block)
        out = [self._log_density(block, own) for _, own in self._batches(block, parameters)]
        return np.concatenate(out).reshape(*parameters["means"].shape[:-1], len(block))

    def _log_density(self, block: CountBlock, parameters: Parameters) -> Array:
        table, means, sizes = block.distinct, parameters["means"], self._sizes(parameters)
        x, size, is_exposed = table.counts, table.spread(sizes), "exposure" in block.extras
        # The plain form is quicker, but its terms cancel at large counts.
        if plain := x.max() < 1e4:
            slopes, offsets = np.log(sizes), factorial_gap(sizes)
            if not is_exposed:
                slopes -= np.log1p(sizes / means)
                offsets += sizes * np.log1p(means / sizes)
            terms = factorial_gap(total := x + size) + (total - 1) * np.log1p(x / size)
            terms += x * table.spread(slopes) - table.spread(offsets)
            terms -= log_factorial(x) + x
        else:
            terms = _log_rising(x, size) - table.spread(factorial_gap(sizes))
            terms -= 0.0 if is_exposed else _misfit(x, table.spread(means), size, plain)
        out = table.row_sums(terms)
        for rows, x, exposure, rate, size in self._exposed(block, parameters) if is_exposed else ():
            out[..., rows] -= _misfit(x, rate * exposure, size, plain)
        return out

    def moments(self, block: Block, shares: Array, parameters: Parameters) -> Array:
        if self.is_linear:
            return super().moments(block, shares, parameters)
        block, flat = CountBlock.of(block), shares.reshape(prod(shares.shape[:-1]), len(block))
        sums = [self._moments(block, flat[at], own) for at, own in self._batches(block, parameters)]
        return np.concatenate(sums).reshape(*shares.shape[:-1], -1)

    def _moments(self, block: CountBlock, shares: Array, parameters: Parameters) -> Array:
        table, sizes = block.distinct, self._sizes(parameters)
        tally, size = table.tally(shares), table.spread(sizes)
        if "exposure" in block.extras:
            by_column = [
                [np.vecdot(shares[..., rows], t) for t in self._terms(x, rate * exposure, own)]
                for rows, x, exposure, rate, own in self._exposed(block, parameters)
            ]
            sums = np.moveaxis(np.array(by_column), 0, -1)
        else:
            terms = self._terms(table.counts, table.spread(parameters["means"]), size)
            sums = np.array([table.column_sums(tally * term) for term in terms])
        if self.family.size is None:
            gaps = polygamma_gaps(table.counts + size) - table.spread(polygamma_gaps(sizes))
            slope, bend = table.column_sums(tally * gaps)
            sums[2], sums[3] = sums[2] + slope, -bend - sums[3]
        return np.concatenate(sums, axis=-1)

    def _terms(self, x: Array, mean: Array, size: Array) -> Iterator[Array]:
        """What ``moments`` adds up for each cell, but for the gamma functions."""
        damping = 1 / (mean + size)
        yield x * damping
        yield (expected := mean * damping)
        if self.family.size is None:
            # Parts of minus the slope, and of the curvature, of the log-likelihood in the size.
            u = (x - mean) * damping
            yield u - np.log1p(np.maximum(u, 1e-15 - 1))
            yield u * u / (x + size)
            yield expected * expected

    def update(self, sums: Array, parameters: Parameters, direct: bool) -> Parameters:
        if self.is_linear:
            return super().update(sums, parameters, direct)
        counted, expected, *rest = np.split(sums, sums.shape[-1] // len(self.survey), axis=-1)
        updated = {"means": parameters["means"] * counted / expected}
        if rest:
            (slope, bend, squares), old = rest, parameters["dispersions"]
            mean = parameters["means"] * self.scale
            # Near the Poisson limit the observed information is noise, and the expected one exact.
            seen = np.where(old * mean < 1e-4, squares / 2, (2 * slope + bend / old) / old)
            step = slope / np.maximum(seen, squares / 8)
            updated["dispersions"] = np.clip(old + step, old / 10, 4 * old + 1 / (1 + mean))
        return updated

    def expected_sums(self, parameters: Parameters, mass: Array, direct: bool) -> Array:
        if self.is_linear:
            return super().expected_sums(parameters, mass, direct)
        mean, sizes = parameters["means"] * self.scale, self._sizes(parameters)
        expected = mean / (mean + sizes)
        # No slope in the size, and a curvature close to the expected information.
        rest = [0 * expected, (expected / sizes) ** 2 / 2, expected**2]
        return mass * np.concatenate([expected, expected, *rest * (self.family.size is None)], -1)

    def constrain(self, parameters: Parameters) -> Parameters:
        constrained = super().constrain(parameters)
        if self.family.size is None:
            least = _LEAST_EXCESS / np.maximum(constrained["means"] * self.scale, 1.0)
            constrained["dispersions"] = np.clip(parameters["dispersions"], least, 1e8)
        return constrained

    def units(self, parameters: Parameters) -> Parameters:
        means = parameters["means"]
        spread = 1 / (means * self.scale) + 1 / self._sizes(parameters)
        return {"means": means * np.sqrt(spread), "dispersions": 1.4 * spread}

    def unknowns(self) -> dict[str, Unknown]:
        size = Unknown("size", POSITIVE, reciprocal=True)
        return super().unknowns() | ({"dispersions": size} if self.family.size is None else {})

    def score(self, sums: Array, parameters: Parameters, direct: bool) -> Parameters:
        if self.is_linear:
            return super().score(sums, parameters, direct)
        counted, expected, *rest = np.split(sums, sums.shape[-1] // len(self.survey), axis=-1)
        sizes = self._sizes(parameters)
        score = {"means": (counted - expected) * sizes / parameters["means"]}
        return score | ({"dispersions": rest[0] * sizes**2} if rest else {})

    def draw(
        self, parameters: Parameters, n: int, extras: Mapping[str, Array], rng: np.random.Generator
    ) -> Array:
        exposure = extras.get("exposure", np.ones(n))
        return _draw(exposure[:, None] * parameters["means"], self._sizes(parameters), rng)

    def report(self, parameters: Parameters) -> Parameters:
        return {"means": parameters["means"], "sizes": self._sizes(parameters)}

    def accept(self, reported: Parameters) -> Parameters:
        return {**reported, "dispersions": 1 / reported["sizes"]}
