"""Alternating descent with momentum, and the codes of rows under a fixed basis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple, Self

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.engine.driver import Stop
from expfam_bregman.factor.nmf import kernels
from expfam_bregman.factor.nmf.blocks import Block
from expfam_bregman.factor.nmf.losses import Loss, Penalty
from expfam_bregman.threads import ordered_map

_WINDOW = 10  # Momentum makes single gains erratic, so convergence is judged over this many.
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

    def work(self, n_components: int) -> int:
        """The cost of an iteration, in entries × components under the cheapest losses."""
        visited = (b.X.size if self.kind.skips_zeros else prod(b.X.shape) for _, b in self.blocks)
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

    def times(self, basis: Array) -> Array:
        """The data times the basis."""
        return self._joined(lambda part: part[1].times(basis))

    def values(self, codes: Array, basis: Array) -> Array:
        """The loss of each row."""
        loss = self.loss(basis)
        return self._joined(lambda part: loss.values(part[1], codes[part[0]]))

    def encode(self, basis: Array, anchors: Array) -> Array:
        """The best code of each row. No row's code depends on another row.

        A row starts again from the best of the ``anchors`` (m, k) if that beats what it found.
        """
        loss = self.loss(basis)
        return self._joined(lambda part: _retried(loss, part[1], loss.encode(part[1]), anchors))

    def encode_roughly(self, basis: Array) -> Array:
        """Codes that are good enough to go on from."""
        loss = self.loss(basis)
        return self._joined(lambda part: loss.encode(part[1], 2 if self.kind.warm_up else 10))

    def encode_fitted(self, basis: Array, fitted: Array, exactly: bool) -> tuple[Array, Array]:
        """``encode`` for the rows that the basis was fitted to, and the anchors that it took.

        Most divergences are not convex in the mean, so a fresh start may end above the ``fitted``
        code. The codes that are missed by most become anchors, and later calls find them too.
        Unless the codes must be ``exactly`` those, any with the same loss will do.
        """
        loss = self.loss(basis)
        if self.kind.convex and self.kind.warm_up and not exactly:
            return self._joined(lambda part: loss.descend(part[1], fitted[part[0]])), fitted[:0]
        codes = self.encode(basis, fitted[:0])
        if self.kind.convex:
            return codes, fitted[:0]
        known = self.values(fitted, basis)
        gaps = self.values(codes, basis) - known
        missed = np.flatnonzero(gaps > _MISSED * known.mean())
        anchors = fitted[missed[np.argsort(-gaps[missed])[:_ANCHORS]]]
        return self._joined(lambda part: _retried(loss, part[1], codes[part[0]], anchors)), anchors

    def _joined(self, function: Callable[[tuple[slice, Block]], Array]) -> Array:
        return np.concatenate(list(ordered_map(function, self.blocks, self.n_jobs)))


def _retried(loss: Loss, block: Block, codes: Array, anchors: Array) -> Array:
    """Overwrite the codes that an anchor beats with the result of a descent from there."""
    if len(anchors):
        block = block.dense()
        best = anchors.take(loss.nearest(block, anchors), axis=0)
        if (rows := np.flatnonzero(loss.values(block, best) < loss.values(block, codes))).size:
            codes[rows] = loss.descend(block.take(rows), best[rows])
    return codes


class Factors(NamedTuple):
    """The factors (n, k) and (d, k), with the objective there."""

    left: Array
    right: Array
    objective: float
    next_left: Array  # The pass that measures the objective yields this update as well.
    trail: tuple[Array, Array]  # The last plain updates, from which momentum takes its direction.
    momentum: float
    stalled: bool = False


@dataclass(frozen=True)
class Alternation:
    """Updates each factor in turn and carries on past the update, as long as that helps."""

    rows: Side
    columns: Side
    geometric: bool  # Whether momentum multiplies, to keep the factors positive.

    @classmethod
    def of(cls, rows: Side, columns: Side) -> Self:
        return cls(rows, columns, rows.loss(np.empty((0, 1))).interior)

    def start(self, left: Array, right: Array) -> Factors:
        return self._measured(left, right, (left, right), 0.5)

    def step(self, state: Factors) -> Factors:
        """Never raises the objective: a leap that would is replaced by the plain updates."""
        if self.rows.generator.domain.high == np.inf:  # A leap would mostly cross a finite end.
            leap = self._advance(state, state.momentum, min(0.15 + 0.85 * state.momentum, 0.98))
            if leap.objective < state.objective:
                return leap
        plain = self._advance(state, 0.0, state.momentum / 1.5)
        return plain if plain.objective < state.objective else state._replace(stalled=True)

    def _advance(self, state: Factors, momentum: float, next_momentum: float) -> Factors:
        left = self._extrapolate(state.next_left, state.trail[0], momentum)
        next_right = self.columns.improve(state.right, left, False)[1]
        right = self._extrapolate(next_right, state.trail[1], momentum)
        trail = state.next_left, next_right
        if (scales := self._balance(left, right)) is not None:
            left, right = left * scales, right / scales
            trail = trail[0] * scales, trail[1] / scales
        return self._measured(left, right, trail, next_momentum)

    def _measured(
        self, left: Array, right: Array, trail: tuple[Array, Array], momentum: float
    ) -> Factors:
        value, next_left = self.rows.improve(left, right, True)
        objective = value + self.columns.penalty.total(right)
        return Factors(left, right, objective, next_left, trail, momentum)

    def _extrapolate(self, new: Array, old: Array, momentum: float) -> Array:
        if not momentum:
            return new
        ahead = np.empty(new.shape)
        kernels.extrapolate(new, old, momentum, self.geometric, ahead)
        return ahead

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


def levelled_off(tol: float, fussy_until: int = 0) -> Stop:
    """Stop when ten iterations gain at most ``tol`` of the objective.

    For the first ``fussy_until`` iterations the bar is a hundredth of that. An exact fit would
    never meet it, so the objective counts as at least ``tol`` of the first.
    """

    def stop(state: Factors, history: Sequence[float]) -> bool:
        if state.stalled or len(history) <= _WINDOW:
            return state.stalled
        bar = tol / 100 if len(history) <= fussy_until else tol
        return history[-1 - _WINDOW] - history[-1] <= bar * max(history[-1], tol * history[0])

    return stop


def unless_behind(record: float, stop: Stop) -> Stop:
    """Also stop a run that, at its present pace, would not reach the ``record`` for long."""

    def either(state: Factors, history: Sequence[float]) -> bool:
        is_behind = (
            len(history) > 3 and history[-1] - _WINDOW * (history[-3] - history[-1]) > record
        )
        return is_behind or stop(state, history)

    return either
