"""Cheaper steps for the divergences that most data is factorised under."""

from collections.abc import Callable

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import BinaryEntropy, Burg, Entropy, Square
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.convex.standard import unscaled
from expfam_bregman.engine.jit import frozen
from expfam_bregman.factor.nmf import kernels
from expfam_bregman.factor.nmf.blocks import Block
from expfam_bregman.factor.nmf.losses import Loss, Penalty
from expfam_bregman.factor.nmf.quadratic import bounded_steps


class BinomialLoss(Loss):
    """Bernoulli and binomial divergences, measured as the KL of the successes and the failures."""

    def _terms(self, block: Block, means: Array) -> tuple[Array, float]:
        trials = self.generator.domain.high
        ratios, successes, failures = np.empty((3, len(means)))
        kernels.kl_ratios(block.values, means, ratios, successes)
        kernels.kl_ratios(frozen(trials - block.values), trials - means, ratios, failures)
        factor = self.generator.curvature(np.array([trials / 2]))[0] * trials / 4
        return factor * (successes + failures + trials), factor * trials * len(means)


class SquaredLoss(Loss):
    """Σ (x − mean)²/2 without missing entries: coordinate descent on the shared Gram matrix."""

    skips_zeros = convex = True
    cost = 1
    block_entries = 2**18
    interior = False

    def __init__(self, generator: Separable, basis: Array, penalty: Penalty) -> None:
        super().__init__(generator, basis, penalty)
        self.gram = basis.T @ basis

    def values(self, block: Block, codes: Array) -> Array:
        gaps = codes @ self.gram / 2 - block.times(self.basis)
        values = block.row_sums(block.values**2) / 2 + np.einsum("ik,ik->i", codes, gaps)
        return self._checked(block, codes, values, block.square)

    def improve(self, block: Block, codes: Array, measure: bool) -> tuple[float, Array]:
        # Sweep for about as long as the product takes, since it is the product that is dear.
        sweeps = min(max(block.X.size // codes.size // 2, 3), 8)
        value, better = self._swept(codes, block.times(self.basis), sweeps)
        if measure:
            value = self._checked_sum(block, codes, value + block.square / 2, block.square)
        return value, better

    def encode(self, block: Block, n_steps: int = 1) -> Array:
        """Non-negative least squares: sweeps come near, and one bounded Newton step is exact.

        So further ``n_steps`` are never needed.
        """
        target = block.product(block.values, self.basis)
        codes = self._swept(np.zeros(target.shape), target, 8)[1]
        gram, steps = self.gram + self.penalty.l2 * np.eye(len(self.gram)), np.zeros(codes.shape)
        bounded_steps(gram[None], codes @ gram - target + self.penalty.l1, codes, steps)
        return codes + steps

    def _swept(self, codes: Array, target: Array, sweeps: int) -> tuple[float, Array]:
        better, l1, l2 = np.empty(codes.shape), self.penalty.l1, self.penalty.l2
        return kernels.coordinate_sweeps(codes, self.gram, target, l1, l2, sweeps, better), better


class MultiplicativeLoss(Loss):
    """A loss whose gradient is down − up, where codes·up/down is known never to raise it."""

    cost = 1
    block_entries = 2**17
    warm_up = 10

    def values(self, block: Block, codes: Array) -> Array:
        return self._measure(block, codes, True)[2]

    def _revive(self, block: Block, codes: Array, values: Array) -> tuple[Array, Array]:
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

    def improve(self, block: Block, codes: Array, measure: bool) -> tuple[float, Array]:
        value, better = block.kl_pulls(codes, self.basis, measure)
        down = block.coverage(self.basis, self.total)
        value += kernels.multiply(codes, better, down, self.penalty.l1, self.penalty.l2)
        return self._checked_sum(block, codes, value, block.total) if measure else value, better

    def _down(self, block: Block, means: Array) -> Array:
        return block.coverage(self.basis, self.total)

    def _weights(self, block: Block, means: Array, ratios: Array) -> Array:
        return ratios / (means + (ratios == 0))

    def _complete(self, block: Block, codes: Array, sums: Array) -> Array:
        mass = np.einsum("ik,ik->i", codes, block.coverage(self.basis, self.total))
        return self._checked(block, codes, sums + mass, block.total)


class ItakuraSaitoLoss(MultiplicativeLoss):
    """Itakura-Saito. It admits no zeros, so in its kernel a zero stands for a missing entry."""

    _ratios = staticmethod(kernels.burg_ratios)

    def improve(self, block: Block, codes: Array, measure: bool) -> tuple[float, Array]:
        better, down = np.empty(codes.shape), np.empty(codes.shape)
        value = kernels.tiled_pulls(block.tiles, codes, self.basis, measure, better, down)
        kernels.multiply(codes, better, down, self.penalty.l1, self.penalty.l2)
        return self._checked_sum(block, codes, value, block.X.size) if measure else value, better

    def _down(self, block: Block, inverses: Array) -> Array:
        return block.product(inverses, self.basis)

    def _weights(self, block: Block, inverses: Array, ratios: Array) -> Array:
        # The second derivative, kept positive where the loss is concave.
        return inverses * np.maximum(2 * ratios - inverses, 0.05 * inverses)

    def _complete(self, block: Block, codes: Array, sums: Array) -> Array:
        values = np.where(np.isnan(sums), np.inf, sums)
        return self._checked(block, codes, values, block.X.size)


def choose_loss(generator: Separable, complete: bool) -> type[Loss]:
    """The fastest loss for a generator in standard form, on data with or without gaps."""
    fast = {Entropy: KLLoss, Burg: ItakuraSaitoLoss, Square: SquaredLoss if complete else Loss}
    return (fast | {BinaryEntropy: BinomialLoss}).get(type(unscaled(generator)), Loss)
