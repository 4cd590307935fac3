"""The penalised loss of each row as a function of its code, and the steps that lower it.

``Loss`` serves every separable divergence with Newton steps. Its subclasses are in ``shortcuts``.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.legendre import CANCELLATION, Separable
from expfam_bregman.factor.nmf import kernels
from expfam_bregman.factor.nmf.blocks import Block
from expfam_bregman.factor.nmf.quadratic import bounded_steps

_SUFFICIENT = 0.1  # The share of the promised gain that a step must deliver.
_NEWTON_STEPS = 100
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

    def total(self, codes: Array) -> float:
        return float(np.sum(self(codes))) if self else 0.0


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
        self._total: Array | None = None

    @property
    def total(self) -> Array:
        """The sum of each component."""
        if self._total is None:  # A cached property would cost as much as a small update.
            self._total = kernels.column_sums(self.basis)
        return self._total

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

    def _terms(self, block: Block, means: Array) -> tuple[Array, float]:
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

    def nearest(self, block: Block, anchors: Array) -> Array:
        """Which of the codes ``anchors`` suits each dense row best. Losses differ linearly in x."""
        means, high = anchors @ self.basis.T, self.generator.domain.high
        # Off the boundary, where slopes are infinite.
        means = np.where(means > 0, means, kernels.FLOOR**2 * (means.max() or 1.0))
        means = np.minimum(means, high * (1 - kernels.FLOOR))
        slopes = self.generator.gradient(means)
        offsets = means * slopes - self.generator.value(means)
        gains = block.X @ slopes.T
        gains -= offsets.sum(axis=1) + self.penalty(anchors)
        if block.missing is not None:
            gains += block.missing @ offsets.T
        return gains.argmax(axis=1)

    def improve(self, block: Block, codes: Array, measure: bool) -> tuple[float, Array]:
        """The total loss at ``codes``, if asked to ``measure`` it, and codes that are no worse."""
        block = block.dense()
        values = self.values(block, codes)
        return values.sum(), self._newton(block, codes, values)[0]

    def encode(self, block: Block, n_steps: int = _NEWTON_STEPS) -> Array:
        """The best code of each row, or a local best, as far as Newton's ``n_steps`` reach."""
        block = block if self.skips_zeros else block.dense()
        codes = self._even_codes(block)
        for _ in range(self.warm_up):
            codes = self.improve(block, codes, False)[1]
        return self.descend(block, codes, n_steps)

    def descend(self, block: Block, codes: Array, n_steps: int = _NEWTON_STEPS) -> Array:
        """Newton's method on each row, until that row has settled. It overwrites ``codes``."""
        values, rows = self.values(block, codes), np.arange(len(codes))
        for step in range(n_steps):
            current, before = codes[rows], values[rows]
            ready = self._revive(block, current, before) if step >= 2 else (current, before)
            codes[rows], values[rows] = self._newton(block, *ready)
            moving = np.flatnonzero(values[rows] < (1 - self.settled) * before)
            if not moving.size:
                break
            rows, block = rows[moving], block.take(moving)
        return codes

    def _even_codes(self, block: Block) -> Array:
        """Codes that share each row's total equally between the components, inside the domain."""
        shares = np.divide(1.0, self.total, out=np.zeros(len(self.total)), where=self.total > 0)
        covered = block.coverage(self.basis, self.total) @ shares
        sizes = np.maximum(block.totals, 0.0) / np.where(covered > 0, covered, np.inf)
        if (high := self.generator.domain.high) < np.inf and shares.any():
            sizes = np.minimum(sizes, 0.9 * high / (self.basis @ shares).max())
        return np.outer(sizes, shares)

    def _newton(self, block: Block, codes: Array, values: Array) -> tuple[Array, Array]:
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

    def _revive(self, block: Block, codes: Array, values: Array) -> tuple[Array, Array]:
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

    def _checked_sum(self, block: Block, codes: Array, value: float, magnitude: float) -> float:
        """As ``_checked``, for the sum over the rows."""
        if not value >= CANCELLATION * magnitude:
            return float(self.values(block, codes).sum())
        return value + self.penalty.total(codes)

    def _checked(self, block: Block, codes: Array, values: Array, magnitude: float) -> Array:
        """Add the penalty to a fast formula's ``values``, or redo them if they have cancelled."""
        if not values.sum() < CANCELLATION * magnitude:
            return values + self.penalty(codes)
        pieces = -(-len(codes) * len(self.basis) // _DENSE_ENTRIES)
        parts = np.array_split(np.arange(len(codes)), min(pieces, len(codes)))
        return np.concatenate([self._exact_values(block.take(rows), codes[rows]) for rows in parts])
