"""The penalised loss of each row as a function of its code, and the steps that lower it.

``Loss`` serves every separable divergence with Newton steps. Its subclasses have cheaper steps for
the divergences that most data is factorised under.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import BinaryEntropy, Burg, Entropy, Square
from expfam_bregman.convex.legendre import CANCELLATION, Separable
from expfam_bregman.convex.standard import unscaled
from expfam_bregman.engine.jit import frozen
from expfam_bregman.factor.nmf import kernels
from expfam_bregman.factor.nmf.blocks import Block
from expfam_bregman.factor.nmf.quadratic import bounded_steps

_SUFFICIENT = 0.1  # The share of the promised gain that a step must deliver.
_HALVINGS = 30
_MARGIN = 1e-6  # How near, relatively, a step may take a mean to the upper end of the domain.
_CORRECTIONS = 4
_DENSE_ENTRIES = 2**21


@dataclass(frozen=True)
class Penalty:
    """l1·Σw + l2·Σw²/2."""

    l1: float = 0.0
    l2: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.l1 or self.l2)

    def __call__(self, codes: Array) -> Array | float:
        return (codes * (self.l1 + self.l2 / 2 * codes)).sum(axis=1) if self else 0.0


class Loss:
    """Σ D(x, mean) + penalty for each row of a block, under a fixed basis."""

    skips_zeros = False  # Whether the implicit zeros of a sparse block cost no time.
    convex = False
    cost = 10  # Of an iteration, against that of the cheaper steps below.
    block_entries = 2**15
    warm_up = 0  # Cheap steps that pay before Newton's method takes over.
    settled = 1e-9  # After a Newton step that gains less than this share, little is left to gain.

    def __init__(self, generator: Separable, basis: Array, penalty: Penalty) -> None:
        self.generator, self.basis, self.penalty = generator, basis, penalty

    @cached_property
    def total(self) -> Array:
        return np.ones(len(self.basis)) @ self.basis

    @cached_property
    def interior(self) -> bool:
        """Whether codes must stay positive, since a step could never leave an infinite φ″(0)."""
        with np.errstate(all="ignore"):
            return not np.isfinite(self.generator.curvature(np.zeros(1))[0])

    def values(self, block: Block, codes: Array) -> Array:
        """The loss of each row, infinite where a mean has left the domain."""
        block, generator = block.dense(), self.generator
        means = block.means(codes, self.basis)
        if not generator.domain.closure.contains([means.min(), means.max()]).all():
            return self._exact_values(block, codes)
        with np.errstate(all="ignore"):
            terms, magnitude = self._terms(block, means)
        # An entry that is fitted exactly on the boundary gives 0·∞.
        terms[means == block.values] = 0.0
        if block.missing is not None:
            terms[block.missing.ravel() > 0] = 0.0
        values = block.row_sums(terms)
        if np.isnan(values).any():
            return self._exact_values(block, codes)
        return self._checked(block, codes, values, magnitude)

    def _terms(self, block: Block, means: Array) -> tuple[Array, Array]:
        """The divergence of each entry by a formula that may cancel, and the size of its parts."""
        at_means, tangent = self.generator.value(means), self.generator.gradient(means)
        terms = self.generator.value(block.values) - at_means - tangent * (block.values - means)
        return terms, np.abs(at_means).sum(where=np.isfinite(at_means))

    def _exact_values(self, block: Block, codes: Array) -> Array:
        block = block.dense()
        means = block.means(codes, self.basis)
        inside = self.generator.domain.closure.contains(means)
        with np.errstate(all="ignore"):
            terms = self.generator.bregman(block.values, np.where(inside, means, block.values))
        terms[~inside | np.isnan(terms)] = np.inf
        if block.missing is not None:
            terms[block.missing.ravel() > 0] = 0.0
        return block.row_sums(terms) + self.penalty(codes)

    def improve(self, block: Block, codes: Array, measure: bool) -> tuple[float, Array]:
        """The total loss at ``codes``, if asked to ``measure`` it, and codes that are no worse."""
        block = block.dense()
        values = self.values(block, codes)
        return values.sum(), self.newton(block, codes, values)[0]

    def newton(self, block: Block, codes: Array, values: Array) -> tuple[Array, Array]:
        """One projected Newton step with a line search for each row: new codes and values."""
        gradients, hessians = self._expand(block, codes)
        if self.penalty.l2:
            hessians = hessians + self.penalty.l2 * np.eye(codes.shape[1])
        steps = self._steps(block, codes, gradients, hessians)
        promised = np.einsum("ik,ik->i", gradients, steps)
        codes, values = codes.copy(), values.copy()
        rounding = 1e-14 * np.abs(values)
        rows = np.flatnonzero(-promised > rounding)
        for length in 0.5 ** np.arange(_HALVINGS):
            if not rows.size:
                break
            trial = codes[rows] + length * steps[rows]
            found = self.values(block.take(rows), trial)
            good = found <= values[rows] + _SUFFICIENT * length * promised[rows]
            codes[rows[good]], values[rows[good]] = trial[good], found[good]
            rows = rows[~good & (-length * promised[rows] > 100 * rounding[rows])]
        return codes, values

    def revive(self, block: Block, codes: Array, values: Array) -> tuple[Array, Array]:
        """Codes and values that are no worse, for rows on which Newton's method is slow."""
        return codes, values

    def _steps(self, block: Block, codes: Array, gradients: Array, hessians: Array) -> Array:
        """Minimise the quadratic models, with codes above zero and means below the domain's end.

        A mean that would cross that end is held back by a Lagrange multiplier. Merely shortening
        the step would jam the row against it, as ones do under the Bernoulli divergence.
        """
        room, steps = self._room(codes), np.zeros(codes.shape)
        bounded_steps(hessians, gradients, room, steps)
        if (high := self.generator.domain.high) == np.inf:
            return steps
        block = block.dense()
        means = block.means(codes, self.basis)
        allowed = np.clip(high - means - _MARGIN * high, 0.0, 0.9 * (high - means))
        stiffness = self.generator.curvature(np.clip(means, high / 2, high * (1 - _MARGIN**2)))
        multipliers = np.zeros(len(means))
        for _ in range(_CORRECTIONS):
            excess = block.means(steps, self.basis) - allowed
            multipliers = np.maximum(multipliers + stiffness * excess, 0.0)
            if not multipliers.any():
                break
            steps[:] = 0.0
            bounded_steps(hessians, gradients + block.product(multipliers, self.basis), room, steps)
        with np.errstate(all="ignore"):
            used = np.fmax(block.means(steps, self.basis) / (high - means), 0.95)
        return steps * (0.95 / used.reshape(len(codes), -1).max(axis=1, keepdims=True))

    def _room(self, codes: Array) -> Array:
        """How far each code may fall in one step."""
        if not self.interior:
            return codes
        return 0.95 * np.maximum(codes - kernels.FLOOR * codes.sum(axis=1, keepdims=True), 0.0)

    def _expand(self, block: Block, codes: Array) -> tuple[Array, Array]:
        """Gradients with the penalty, and positive semidefinite Hessians without it.

        These are the expected Hessians of Fisher scoring. They need no third derivative, and their
        growth towards the edge of the domain steers the steps along it.
        """
        block = block.dense()
        means = block.means(codes, self.basis)
        with np.errstate(all="ignore"):
            weights = self.generator.curvature(means)
        usable = np.isfinite(weights)
        if block.missing is not None:
            usable &= block.missing.ravel() == 0
        weights = np.where(usable, weights, 0.0)
        gradients = block.product(weights * (means - block.values), self.basis)
        return self._with_grams(block, codes, gradients, weights)

    def _with_grams(
        self, block: Block, codes: Array, gradients: Array, weights: Array
    ) -> tuple[Array, Array]:
        gradients = gradients + (self.penalty.l1 + self.penalty.l2 * codes)
        return gradients, block.grams(weights, self.basis, (codes > 0) | (gradients < 0))

    def _checked(self, block: Block, codes: Array, values: Array, magnitude: Array) -> Array:
        """Add the penalty to a fast formula's ``values``, or redo them if they have cancelled."""
        if not values.sum() < CANCELLATION * magnitude.sum():
            return values + self.penalty(codes)
        pieces = -(-len(codes) * len(self.basis) // _DENSE_ENTRIES)
        parts = np.array_split(np.arange(len(codes)), min(pieces, len(codes)))
        return np.concatenate([self._exact_values(block.take(rows), codes[rows]) for rows in parts])


class BinomialLoss(Loss):
    """Bernoulli and binomial divergences, measured as the KL of the successes and the failures."""

    def _terms(self, block: Block, means: Array) -> tuple[Array, Array]:
        trials, (ratios, successes, failures) = (
            self.generator.domain.high,
            np.empty((3, len(means))),
        )
        kernels.kl_ratios(block.values, means, ratios, successes)
        kernels.kl_ratios(frozen(trials - block.values), trials - means, ratios, failures)
        factor = self.generator.curvature(np.array([trials / 2])) * trials / 4
        return factor * (successes + failures + trials), factor * trials * len(means)


class SquaredLoss(Loss):
    """Σ (x − mean)²/2 without missing entries: coordinate descent on the shared Gram matrix."""

    skips_zeros = convex = True
    cost = 1
    block_entries = 2**18
    warm_up = 1
    settled = 1.0  # One step is exact.
    interior = False

    @cached_property
    def gram(self) -> Array:
        return self.basis.T @ self.basis

    def values(self, block: Block, codes: Array) -> Array:
        return self._values(block, codes, block.product(block.values, self.basis))

    def improve(self, block: Block, codes: Array, measure: bool) -> tuple[float, Array]:
        target, better = block.product(block.values, self.basis), np.empty(codes.shape)
        gram, pull = self.gram, target
        if self.penalty:
            gram, pull = gram + self.penalty.l2 * np.eye(len(gram)), target - self.penalty.l1
        # Sweep for about as long as the product took, since it is the product that is dear.
        sweeps = min(max(len(block.values) // codes.size // 4, 2), 8)
        kernels.coordinate_sweeps(codes, gram, pull, sweeps, better)
        return self._values(block, codes, target).sum() if measure else np.nan, better

    def _values(self, block: Block, codes: Array, target: Array) -> Array:
        values = block.squares / 2 + np.einsum("ik,ik->i", codes, codes @ self.gram / 2 - target)
        return self._checked(block, codes, values, block.squares)

    def _expand(self, block: Block, codes: Array) -> tuple[Array, Array]:
        gradients = codes @ self.gram - block.product(block.values, self.basis)
        return gradients + (self.penalty.l1 + self.penalty.l2 * codes), self.gram[None]


class MultiplicativeLoss(Loss):
    """A loss whose gradient is down − up, where codes·up/down is known never to raise it."""

    cost = 1
    block_entries = 2**16
    warm_up = 10

    def improve(self, block: Block, codes: Array, measure: bool) -> tuple[float, Array]:
        means, ratios, values = self._measure(block, codes, measure)
        up, better = block.product(ratios, self.basis), np.empty(codes.shape)
        down = self._down(block, means)
        kernels.multiply(codes, up, down, self.penalty.l1, self.penalty.l2, better)
        return values.sum(), better

    def values(self, block: Block, codes: Array) -> Array:
        return self._measure(block, codes, True)[2]

    def revive(self, block: Block, codes: Array, values: Array) -> tuple[Array, Array]:
        # Newton's method only doubles a mean that is far too small. One multiplication restores it.
        codes = self.improve(block, codes, False)[1]
        return codes, self.values(block, codes)

    def _room(self, codes: Array) -> Array:
        return codes

    def _expand(self, block: Block, codes: Array) -> tuple[Array, Array]:
        means, ratios, _ = self._measure(block, codes, False)
        gradients = self._down(block, means) - block.product(ratios, self.basis)
        return self._with_grams(block, codes, gradients, self._weights(block, means, ratios))

    def _measure(self, block: Block, codes: Array, measure: bool) -> tuple[Array, Array, Array]:
        """The means as the kernel leaves them, x·φ″(mean), and the values if asked for."""
        means = block.means(codes, self.basis)
        ratios, terms = np.empty(len(means)), np.empty(len(means) if measure else 0)
        self._ratios(block.values, means, ratios, terms)
        values = self._complete(block, codes, block.row_sums(terms)) if measure else terms
        return means, ratios, values

    _ratios: Callable[..., None]
    _down: Callable[..., Array]
    _weights: Callable[..., Array]
    _complete: Callable[..., Array]


class KLLoss(MultiplicativeLoss):
    """Generalised KL, in which a zero adds only its mean, and those add up in closed form."""

    skips_zeros = convex = True
    settled = 1e-7  # These Hessians are exact, so convergence is quadratic.
    _ratios = staticmethod(kernels.kl_ratios)

    def _down(self, block: Block, means: Array) -> Array:
        return block.coverage(self.basis, self.total)

    def _weights(self, block: Block, means: Array, ratios: Array) -> Array:
        return ratios / (means + (ratios == 0))

    def _complete(self, block: Block, codes: Array, sums: Array) -> Array:
        mass = np.einsum("ik,ik->i", codes, block.coverage(self.basis, self.total))
        return self._checked(block, codes, sums + mass, block.totals)


class ItakuraSaitoLoss(MultiplicativeLoss):
    """Itakura-Saito. It admits no zeros, so in its kernel a zero stands for a missing entry."""

    _ratios = staticmethod(kernels.burg_ratios)

    def _down(self, block: Block, inverses: Array) -> Array:
        return block.product(inverses, self.basis)

    def _weights(self, block: Block, inverses: Array, ratios: Array) -> Array:
        # The second derivative, kept positive where the loss is concave.
        return inverses * np.maximum(2 * ratios - inverses, 0.05 * inverses)

    def _complete(self, block: Block, codes: Array, sums: Array) -> Array:
        values = np.where(np.isnan(sums), np.inf, sums)
        return self._checked(block, codes, values, np.array(len(block.values)))


def choose_loss(generator: Separable, complete: bool) -> type[Loss]:
    """The fastest loss for a generator in standard form, on data with or without gaps."""
    fast = {Entropy: KLLoss, Burg: ItakuraSaitoLoss, Square: SquaredLoss if complete else Loss}
    return (fast | {BinaryEntropy: BinomialLoss}).get(type(unscaled(generator)), Loss)
