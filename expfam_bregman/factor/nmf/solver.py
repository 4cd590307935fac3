"""Alternating descent with momentum, and the codes of rows under a fixed basis."""

from dataclasses import dataclass, replace
from math import prod
from typing import Self

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.engine.driver import Stop
from expfam_bregman.engine.threads import ordered_map
from expfam_bregman.factor.nmf import kernels
from expfam_bregman.factor.nmf.blocks import Block, split
from expfam_bregman.factor.nmf.losses import Loss, Penalty

_WINDOW = 10  # Momentum makes single gains erratic, so convergence is judged over this many.
_NEWTON_STEPS = 100
_ANCHORS = 100
_MISSED = 1e-5  # The share of an average row's loss by which a code counts as missed.


@dataclass(frozen=True)
class Side:
    """The rows of the data, or its columns, with all that is needed to fit their codes."""

    blocks: list[tuple[slice, Block]]
    kind: type[Loss]
    generator: Separable
    penalty: Penalty
    n_jobs: int | None

    @classmethod
    def of(
        cls,
        X: Matrix,
        n_components: int,
        kind: type[Loss],
        generator: Separable,
        penalty: Penalty,
        n_jobs: int | None,
    ) -> Self:
        X = sparse.csr_array(X) if sparse.issparse(X) else np.ascontiguousarray(X)
        blocks = split(X, n_components, kind.block_entries, kind.skips_zeros)
        return cls(blocks, kind, generator, penalty, n_jobs)

    def work(self, n_components: int) -> int:
        """The cost of an iteration, in entries × components under the cheapest losses."""
        visited = (
            len(b.values) if self.kind.skips_zeros else prod(b.X.shape) for _, b in self.blocks
        )
        return max(1, sum(visited) * n_components * self.kind.cost)

    def loss(self, basis: Array) -> Loss:
        return self.kind(self.generator, basis, self.penalty)

    def improve(self, codes: Array, basis: Array, measure: bool) -> tuple[float, Array]:
        """The loss at ``codes``, if asked to ``measure`` it, and codes that are no worse."""
        loss = self.loss(basis)
        if len(self.blocks) == 1:  # Sharing out would cost as much as a small update.
            return loss.improve(self.blocks[0][1], codes, measure)
        parts = ordered_map(
            lambda part: loss.improve(part[1], codes[part[0]], measure), self.blocks, self.n_jobs
        )
        values, better = zip(*parts, strict=True)
        return float(sum(values)), np.concatenate(better)

    def encode(self, basis: Array, anchors: Array) -> tuple[Array, Array]:
        """The least loss of each row, and its code. No row's code depends on another row.

        A row starts again from the best of the ``anchors`` (m, k) if that beats what it found.
        """
        loss = self.loss(basis)
        parts = ordered_map(lambda part: _encode(loss, part[1], anchors), self.blocks, self.n_jobs)
        values, codes = zip(*parts, strict=True)
        return np.concatenate(values), np.concatenate(codes)

    def encode_fitted(self, basis: Array, fitted: Array) -> tuple[Array, Array, Array]:
        """``encode`` for the rows that the basis was fitted to, and the anchors that it took.

        Most divergences are not convex in the mean, so a fresh start may end above the ``fitted``
        code. The codes that are missed by most become anchors, and later calls find them too.
        """
        loss, anchors = self.loss(basis), fitted[:0]
        values, codes = self.encode(basis, anchors)
        if loss.convex:
            return values, codes, anchors
        known = np.concatenate([loss.values(block, fitted[rows]) for rows, block in self.blocks])
        gaps = values - known
        worst = np.argsort(-gaps)[:_ANCHORS]
        anchors = fitted[worst[gaps[worst] > _MISSED * known.mean()]]
        return (*self.encode(basis, anchors), anchors) if len(anchors) else (values, codes, anchors)


def _encode(loss: Loss, block: Block, anchors: Array) -> tuple[Array, Array]:
    block = block if loss.skips_zeros else block.dense()
    codes = _even_codes(loss, block)
    for _ in range(loss.warm_up):
        codes = loss.improve(block, codes, False)[1]
    values, codes = _descend(loss, block, codes)
    if len(anchors):
        tried = np.array([loss.values(block, np.tile(code, (len(codes), 1))) for code in anchors])
        if (rows := np.flatnonzero(tried.min(axis=0) < values)).size:
            starts = anchors[tried[:, rows].argmin(axis=0)]
            values[rows], codes[rows] = _descend(loss, block.take(rows), starts)
    return values, codes


def _descend(loss: Loss, block: Block, codes: Array) -> tuple[Array, Array]:
    """Newton's method on each row, until that row has settled. It overwrites ``codes``."""
    values, rows = loss.values(block, codes), np.arange(len(codes))
    for step in range(_NEWTON_STEPS):
        current, before = codes[rows], values[rows]
        ready = loss.revive(block, current, before) if step >= 2 else (current, before)
        codes[rows], values[rows] = loss.newton(block, *ready)
        moving = np.flatnonzero(values[rows] < (1 - loss.settled) * before)
        if not moving.size:
            break
        rows, block = rows[moving], block.take(moving)
    return values, codes


def _even_codes(loss: Loss, block: Block) -> Array:
    """Codes that share each row's total equally between the components, inside the domain."""
    shares = np.divide(1.0, loss.total, out=np.zeros(len(loss.total)), where=loss.total > 0)
    covered = block.coverage(loss.basis, loss.total) @ shares
    sizes = np.maximum(block.totals, 0.0) / np.where(covered > 0, covered, np.inf)
    if (high := loss.generator.domain.high) < np.inf and shares.any():
        sizes = np.minimum(sizes, 0.9 * high / (loss.basis @ shares).max())
    return np.outer(sizes, shares)


@dataclass(frozen=True)
class Factors:
    """The factors (n, k) and (d, k), with the objective there."""

    left: Array
    right: Array
    objective: float
    next_left: Array  # The pass that measures the objective yields this update as well.
    trail: tuple[Array, Array]  # The last plain updates, from which momentum takes its direction.
    momentum: float = 0.5
    stalled: bool = False


@dataclass(frozen=True)
class Alternation:
    """Updates each factor in turn and carries on past the update, as long as that helps."""

    rows: Side
    columns: Side

    def start(self, left: Array, right: Array) -> Factors:
        value, next_left = self.rows.improve(left, right, True)
        objective = value + float(np.sum(self.columns.penalty(right)))
        return Factors(left, right, objective, next_left, (left, right))

    def step(self, state: Factors) -> Factors:
        """Never raises the objective: a leap that would is replaced by the plain updates."""
        if self.rows.generator.domain.high == np.inf:  # A leap would mostly cross a finite end.
            leap = self._advance(state, state.momentum)
            if leap.objective < state.objective:
                return replace(leap, momentum=min(1 - 0.85 * (1 - state.momentum), 0.98))
        plain = self._advance(state, 0.0)
        if plain.objective < state.objective:
            return replace(plain, momentum=state.momentum / 1.5)
        return replace(state, stalled=True)

    def _advance(self, state: Factors, momentum: float) -> Factors:
        geometric = self.rows.loss(state.right).interior
        left = _extrapolate(state.next_left, state.trail[0], momentum, geometric)
        next_right = self.columns.improve(state.right, left, False)[1]
        right = _extrapolate(next_right, state.trail[1], momentum, geometric)
        scales = self._balance(left, right)
        if scales is None:
            return replace(self.start(left, right), trail=(state.next_left, next_right))
        trail = state.next_left * scales, next_right / scales
        return replace(self.start(left * scales, right / scales), trail=trail)

    def _balance(self, left: Array, right: Array) -> Array | None:
        """Scales that lower the penalty and change no mean. The updates find them only slowly."""
        a, b = self.rows.penalty, self.columns.penalty
        if not a:
            return None
        # In the logarithm of the scale, these are the slopes of the two penalties.
        grows = (left * (a.l1 + a.l2 * left)).sum(axis=0)
        shrinks = (right * (b.l1 + b.l2 * right)).sum(axis=0)
        alive = (grows > 0) & (shrinks > 0)
        ratios = np.divide(shrinks, grows, out=np.ones(len(alive)), where=alive)
        return ratios ** (0.25 if a.l2 else 0.5)


def _extrapolate(new: Array, old: Array, momentum: float, geometric: bool) -> Array:
    if not momentum:
        return new
    ahead = np.empty(new.shape)
    kernels.extrapolate(new, old, momentum, geometric, ahead)
    return ahead


def levelled_off(tol: float, fussy_until: int = 0) -> Stop:
    """Stop when ten iterations gain at most ``tol`` of the objective.

    For the first ``fussy_until`` iterations the bar is a hundredth of that. An exact fit would
    never meet it, so the objective counts as at least ``tol`` of the first.
    """

    def stop(state: Factors, history: list[float]) -> bool:
        if state.stalled or len(history) <= _WINDOW:
            return state.stalled
        bar = tol / 100 if len(history) <= fussy_until else tol
        return history[-1 - _WINDOW] - history[-1] <= bar * max(history[-1], tol * history[0])

    return stop  # type: ignore[return-value]
