"""The search under KL and squared loss, where the block sums say all: bases 2 to 5 without gaps.

Only a row that moves touches the data, so late iterations cost next to nothing. The sums gather
rounding errors and the objective may cancel, so the caller checks the result.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import Entropy
from expfam_bregman.engine.jit import frozen, kernel
from expfam_bregman.factor.cocluster.fitting import can_scale
from expfam_bregman.factor.cocluster.model import Basis, Detail
from expfam_bregman.factor.cocluster.scoring import NEARLY_ZERO
from expfam_bregman.factor.cocluster.solver import fill_empty
from expfam_bregman.factor.cocluster.table import Table

_ROWS = 256


class _Axis(NamedTuple):
    """The rows, or the columns. Dense ``entries`` have no ``indices``."""

    starts: Array
    indices: Array
    entries: Array
    weights: Array
    kinds: Array

    @classmethod
    def of(cls, table: Table, kinds: Array) -> Self:
        X, (n, d) = table.data, table.shape
        parts = (
            (X.indptr, X.indices, X.data) if sparse.issparse(X) else (np.arange(n + 1) * d, (), X)
        )
        starts, indices = np.asarray(parts[0], np.uint64), np.asarray(parts[1], np.uint32)
        return cls(starts, indices, frozen(parts[2].ravel()), table.u, kinds)


@dataclass
class Sketch:
    """Labels and their sums, for the rows and for the columns. A step overwrites them."""

    labels: list[Array]
    across: list[Array]  # (l, n) and (k, d)
    blocks: list[Array]  # (k, l) and (l, k)
    masses: list[Array]  # The weight of each cluster.
    members: list[Array]  # How many rows keep it alive.
    objective: float = np.inf
    moved: bool = True

    def sums(self, a: int) -> tuple[Array, ...]:
        """What the kernels read and write when they move the rows, or the columns."""
        b, across, blocks = 1 - a, self.across, self.blocks
        sides = across[a], across[b], blocks[a], blocks[b]
        return self.labels[a], *sides, self.masses[a], self.members[a]

    def copy(self) -> "Sketch":
        parts = self.labels, self.across, self.blocks, self.masses, self.members
        labels, across, blocks, masses, members = ([a.copy() for a in part] for part in parts)
        return Sketch(labels, across, blocks, masses, members)


def applies(table: Table, basis: Basis) -> bool:
    pooled = basis.blocks and basis.rows != Detail.BY_CLUSTER
    return pooled and table.is_product and can_scale(table)


class QuickSearch:
    """Serves in the place of a ``Search``."""

    def __init__(
        self,
        tables: tuple[Table, Table],
        basis: Basis,
        counts: tuple[int, int],
        kinds: tuple[Array, Array],
    ) -> None:
        self._axes = [_Axis.of(*pair) for pair in zip(tables, kinds, strict=True)]
        self._generator, self._counts = tables[0].generator, counts
        self._is_kl, self._own = (
            type(self._generator) is Entropy,
            (basis.rows > 0, basis.columns > 0),
        )
        self._tables = tables
        self._offset = float(tables[0].u @ tables[0].potential[0])
        for table in (table for table, own in zip(tables, self._own, strict=True) if own):
            self._offset -= float(table.u @ self._explained(table))

    def begin(self, labels: list[Array], near: Sketch | None = None) -> Sketch:
        """The state at these labels, which is cheaper to reach from one that is ``near``."""
        state = self._blank() if near is None else near.copy()
        for a in (0, 1):
            self._move(state, a, np.asarray(labels[a], np.intp))
        return self._measured(state)

    def step(self, state: Sketch) -> Sketch:
        state.moved = False
        for a, axis in enumerate(self._axes):
            loss = state.masses[1 - a], self._is_kl, self._own[a]
            moved, alive = _turn(*axis, *state.sums(a), *loss)
            state.moved |= moved
            if alive < self._counts[a]:
                labels = state.labels[a].copy()
                losses = (
                    self._alone(state, a) + self.losses(state, a)[np.arange(len(labels)), labels]
                )
                self._move(state, a, fill_empty(labels, losses, axis.kinds, self._counts[a])[0])
                state.moved |= not np.array_equal(labels, state.labels[a])
        return self._measured(state)

    def losses(self, state: Sketch, axis: int) -> Array:
        """Of each row in each cluster, less a constant for each row."""
        masses = state.masses[axis], state.masses[1 - axis]
        slopes, intercepts = _planes(state.blocks[axis], *masses, self._is_kl, self._own[axis])
        return (intercepts[:, None] - slopes @ state.across[axis]).T

    def _blank(self) -> Sketch:
        (n, d), (k, count) = self._tables[0].shape, self._counts
        return Sketch(
            [np.full(n, -1), np.full(d, -1)],
            [np.zeros((count, n)), np.zeros((k, d))],
            [np.zeros((k, count)), np.zeros((count, k))],
            [np.zeros(k), np.zeros(count)],
            [np.zeros(k, np.intp), np.zeros(count, np.intp)],
        )

    def _move(self, state: Sketch, a: int, labels: Array) -> None:
        _move(*self._axes[a], *state.sums(a), labels)

    def _measured(self, state: Sketch) -> Sketch:
        kept = _information(state.blocks[0], *state.masses, self._is_kl, *self._own)
        state.objective = self._offset - kept
        return state

    def _explained(self, table: Table) -> Array:
        """Σ w·φ(mean) over each row."""
        return (table.margins.weight * self._generator.value(table.margins.means(self._generator)))[
            :, 0
        ]

    def _alone(self, state: Sketch, a: int) -> Array:
        """Minus the ``losses`` that each row would have in a cluster of its own."""
        masses = np.maximum(state.masses[1 - a], np.finfo(float).tiny)
        with np.errstate(all="ignore"):
            values = masses @ np.nan_to_num(
                self._generator.value(state.across[a] / masses[:, None])
            )
        return values - self._explained(self._tables[a]) if self._own[a] else values


@kernel
def _planes(
    blocks: Array, masses: Array, widths: Array, is_kl: bool, own: bool
) -> tuple[Array, Array]:
    """A row with sums s loses intercepts[c] − slopes[c]·s in cluster c, plus a constant.

    With its ``own`` term, a row brings its level, so that of the cluster is taken out.
    """
    (k, count), width, floor = blocks.shape, _sum(widths), 0.0
    slopes, intercepts = np.zeros((k, count)), np.zeros(k)
    for c in range(k):
        floor += NEARLY_ZERO * _sum(blocks[c]) / (_sum(masses) * width)
    for c in range(k):
        level = _mean(_sum(blocks[c]), masses[c] * width)
        for e in range(count):
            mean = _mean(blocks[c, e], masses[c] * widths[e])
            if is_kl:
                slopes[c, e] = np.log(max(mean, floor) / (max(level, floor) if own else 1.0))
                intercepts[c] += 0.0 if own else widths[e] * mean
            else:
                slopes[c, e] = mean - level * own
                intercepts[c] += widths[e] * slopes[c, e] ** 2 / 2
        if not masses[c] > 0:
            intercepts[c] = np.inf
    return slopes, intercepts


@kernel
def _information(
    blocks: Array, heights: Array, widths: Array, is_kl: bool, rows: bool, columns: bool
) -> float:
    """Σ w·φ(mean) over the blocks, less that over the clusters whose members have own terms."""
    total, down = 0.0, np.zeros(len(widths))
    for c in range(len(heights)):
        for e in range(len(widths)):
            total += _value(blocks[c, e], heights[c] * widths[e], is_kl)
            down[e] += blocks[c, e]
        total -= rows * _value(_sum(blocks[c]), heights[c] * _sum(widths), is_kl)
    for e in range(len(widths)):
        total -= columns * _value(down[e], _sum(heights) * widths[e], is_kl)
    return total


@kernel
def _value(total: float, weight: float, is_kl: bool) -> float:
    mean = _mean(total, weight)
    if is_kl:
        return total * (np.log(mean) - 1) if mean > 0 else 0.0
    return total * mean / 2


@kernel
def _mean(total: float, weight: float) -> float:
    return total / weight if weight > 0 else 0.0


@kernel
def _sum(values: Array) -> float:
    total = 0.0
    for value in values:
        total += value
    return total


@kernel
def _assign(across: Array, slopes: Array, intercepts: Array, labels: Array) -> bool:
    """Relabel the rows that lose less in another cluster, and say whether there were any."""
    losses, least, present = np.empty(_ROWS), np.empty(_ROWS), np.empty(_ROWS)
    best, moved = np.zeros(_ROWS, np.intp), 0
    for first in range(0, len(labels), _ROWS):
        old = labels[first : first + _ROWS]
        for c in range(len(slopes)):
            for i in range(len(old)):
                losses[i] = intercepts[c]
            for e in range(len(across)):
                sums, slope = across[e, first:], slopes[c, e]
                for i in range(len(old)):
                    losses[i] -= slope * sums[i]
            for i in range(len(old)):
                loss, better = losses[i], (c == 0) | (losses[i] < least[i])
                least[i], best[i] = loss if better else least[i], c if better else best[i]
                present[i] = loss if old[i] == c else present[i]
        for i in range(len(old)):
            gains = least[i] < present[i]
            old[i] = best[i] if gains else old[i]
            moved += gains
    return moved > 0


@kernel
def _move(
    starts: Array,
    indices: Array,
    entries: Array,
    weights: Array,
    kinds: Array,
    labels: Array,
    across: Array,
    down: Array,
    blocks: Array,
    mirror: Array,
    masses: Array,
    members: Array,
    wanted: Array,
) -> None:
    """Give the rows the ``wanted`` labels, and bring the sums up to date. −1 is no cluster."""
    for i in range(len(labels)):
        if labels[i] == wanted[i]:
            continue
        row, places = entries[starts[i] : starts[i + 1]], indices[starts[i] : starts[i + 1]]
        for side in range(labels[i] < 0, 2):
            c, sign = (wanted[i], 1) if side else (labels[i], -1)
            weight, sums = sign * weights[i], down[c]
            masses[c] += weight
            members[c] += sign * (kinds[i] >= 0)
            for e in range(len(across)):
                blocks[c, e] += weight * across[e, i]
            if len(indices):
                for p in range(len(row)):
                    sums[places[p]] += weight * row[p]
            else:
                for p in range(len(row)):
                    sums[p] += weight * row[p]
        labels[i] = wanted[i]
    for c in range(len(blocks)):
        for e in range(len(mirror)):
            mirror[e, c] = blocks[c, e]


@kernel
def _turn(
    starts: Array,
    indices: Array,
    entries: Array,
    weights: Array,
    kinds: Array,
    labels: Array,
    across: Array,
    down: Array,
    blocks: Array,
    mirror: Array,
    masses: Array,
    members: Array,
    widths: Array,
    is_kl: bool,
    own: bool,
) -> tuple[bool, int]:
    """Move each row to its best cluster. Say if any moved, and how many clusters are alive."""
    slopes, intercepts = _planes(blocks, masses, widths, is_kl, own)
    wanted, alive = labels.copy(), 0
    moved = _assign(across, slopes, intercepts, wanted)
    if moved:
        sums = across, down, blocks, mirror, masses, members
        _move(starts, indices, entries, weights, kinds, labels, *sums, wanted)
    for count in members:
        alive += count != 0
    return moved, alive
