"""Lloyd's iteration for any Bregman divergence, over any source of blocks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.legendre import CANCELLATION
from expfam_bregman.engine.blocks import Block, Source
from expfam_bregman.engine.driver import Run, iterate
from expfam_bregman.engine.nearest.means import accumulate, appraise, divide
from expfam_bregman.engine.progress import Progress
from expfam_bregman.mixture.kmeans_table import Table
from expfam_bregman.mixture.voronoi import Cells

type Box = tuple[Array, Array]

_BOUNDED_ROWS = 1 << 23  # Bounds take 8 bytes a row, and are kept for at most this many.


@dataclass(frozen=True)
class Partition:
    """Centres, and the groups of rows that are nearest to them.

    An empty group's mean is its centre. ``objective`` comes from the totals alone and is good to
    about the table's ``noise``. ``shift`` is the sum of the divergences by which the centres last
    moved, each the mean of its two directions. ``mass`` is the sum of the ``weights``.
    """

    cells: Cells
    means: Array
    weights: Array
    mass: float
    n_empty: int
    objective: float
    shift: float

    @property
    def centers(self) -> Array:
        return self.cells.centers


class Passes:
    """Sums for each cell. This kind keeps nothing for the rows, so it serves every source."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def sums(self, cells: Cells) -> Array:
        return self.table.source.total(partial(_sums, cells, self.table.origin))

    def labeller(self, cells: Cells) -> Callable[[Block], Array]:
        """The function that gives a block's labels in the last pass, made with ``cells``."""
        return cells.labels


def _sums(cells: Cells, origin: Array, block: Block) -> Array:
    return cells.assign(block, np.full(len(block), -1, np.int32), origin)


class PrunedPasses(Passes):
    """The same sums, updated by the rows that change cell. Bounds show most rows to stay."""

    def __init__(self, table: Table, k: int) -> None:
        super().__init__(table)
        n = table.source.n_rows
        self._updates = n >= max(1024, 32 * k)  # Few rows are quicker to sum afresh.
        # The drift costs about as much as scoring 8·k rows.
        bounded = self._updates and not table.is_sparse and n >= 4096 and 1 < k <= 1024
        self.labels = np.empty(n, np.int32)
        self._bounds = np.zeros((min(n, _BOUNDED_ROWS) if bounded else 0, 2), np.float32)
        self._last: tuple[Cells, Array, Array] | None = None

    def sums(self, cells: Cells) -> Array:
        source, pooled = self.table.source, self.table.generator.shift_invariant
        if self._last is not None:
            old, old_sums, peaks = self._last
            drift = None
            if len(self._bounds):
                drift = cells.drift(old, self._reach(len(peaks)), source.n_jobs)
            sums = source.total(partial(self._assign, cells, drift))
            if accumulate(sums, old_sums, peaks, pooled, CANCELLATION):
                self._last = cells, sums, peaks
                return sums
        self.labels.fill(-1)
        sums = source.total(partial(self._assign, cells, None))
        if self._updates:
            peaks = np.zeros_like(sums)
            accumulate(np.zeros_like(sums), sums, peaks, pooled, 0.0)
            self._last = cells, sums, peaks
        return sums

    def labeller(self, cells: Cells) -> Callable[[Block], Array]:
        return lambda block: self.labels[block.first_row :][: len(block)]

    def _assign(self, cells: Cells, drift: Array | None, block: Block) -> Array:
        rows = slice(block.first_row, block.first_row + len(block))
        bounds = self._bounds[rows] if rows.stop <= len(self._bounds) else None
        return cells.assign(block, self.labels[rows], self.table.origin, bounds, drift)

    def _reach(self, k: int) -> Array:
        """A radius that holds nearly all rows of each cell."""
        some = slice(0, len(self._bounds), 1 + len(self._bounds) // (64 * k))
        reach, radii = np.zeros(k, np.float32), self._bounds[some, 1]
        np.maximum.at(reach, self.labels[some], np.where(radii < np.inf, radii, 0))
        return 1.2 * reach


def passes_for(table: Table, k: int) -> Passes:
    return PrunedPasses(table, k) if type(table.source) is Source else Passes(table)


def lloyd(
    passes: Passes,
    centers: Array,
    *,
    max_iter: int,
    tol: float = 0.0,
    box: Box | None = None,
    progress: Progress | None = None,
    leaving: Callable[[Partition], None] | None = None,
) -> Run[Partition]:
    """Move each centre to the mean of its cell, within ``box``, until none moves.

    It also stops once the divergences by which the centres moved add up to at most ``tol`` times
    the objective for each cell of the table. ``leaving`` is told of each state before its step.
    """
    table = passes.table
    following = centers

    def stop(state: Partition, history: Any) -> bool:
        nonlocal following
        following = reseed(passes, state) if state.n_empty else state.means
        if box is not None:
            following = np.clip(following, *box)
        scale = (state.objective - table.noise) / (state.mass * centers.shape[1])
        small = scale < np.inf and state.shift <= tol * scale and not state.n_empty
        return bool(small) or not np.count_nonzero(following != state.centers)

    def step(state: Partition) -> Partition:
        if leaving is not None:
            leaving(state)
        units = None if table.is_sparse else state.cells.units
        return _partition(passes, Cells(table.generator, following, table.origin, units), state)

    # No name holds the first state, so that later ones reuse its memory.
    return iterate(
        step,
        _partition(passes, Cells(table.generator, centers, table.origin), None),
        stop=stop,
        max_iter=max_iter,
        progress=progress,
    )


def _partition(passes: Passes, cells: Cells, last: Partition | None) -> Partition:
    """Σ w·D(x, c) = Σ w·φ(x) − Σ W·[φ(c) + ∇φ(c)·(mean − c)], which needs no look at the rows."""
    table, sums = passes.table, passes.sums(cells)
    means, old = np.empty(cells.centers.shape), cells if last is None else last.cells
    n_empty = divide(sums, table.origin, cells.centers, *table.limits, means)
    tangents = cells.centers, cells.potentials, cells.slopes, cells.walls
    explained, mass, shift = appraise(sums, means, *tangents, old.centers, old.slopes)
    objective, shift = max(float(table.total) - explained, 0.0), np.inf if last is None else shift
    return Partition(cells, means, sums[:, -2], mass, n_empty, objective, shift)


def inertia(table: Table, state: Partition) -> float:
    """The objective to nine digits or more: from the rows, if the totals cancel."""
    if 1e9 * table.noise < state.objective < np.inf:
        return state.objective
    return table.source.total(state.cells.inertia)


def reseed(passes: Passes, state: Partition) -> Array:
    """Put the centres of empty cells on the rows that are farthest from their own centres.

    If every row is at its centre, there are too few distinct rows, and the spare centres stay.
    """
    empty, means, weights = np.flatnonzero(state.weights == 0), state.means.copy(), state.weights
    found: list[tuple[float, int, float, Array]] = []
    table, cells = passes.table, state.cells
    search = partial(_farthest, cells, passes.labeller(cells), table.origin, len(empty))
    for more in table.source.map(search):
        found = sorted(found + more, key=lambda row: -row[0])[: len(empty)]
    for j, (_, donor, weight, row) in zip(empty, found, strict=False):
        means[j] = row
        if weight <= weights[donor] / 2:
            rest = means[donor] + (means[donor] - row) * (weight / (weights[donor] - weight))
            if (table.generator.domain.interior.contains(rest) | (rest == means[donor])).all():
                means[donor], weights = rest, weights - weight * (np.arange(len(means)) == donor)
    return means


def _farthest(
    cells: Cells, labeller: Callable[[Block], Array], origin: Array, count: int, block: Block
) -> list[tuple[float, int, float, Array]]:
    labels = labeller(block)[block.w > 0]
    if not len(block := block.counted()):
        return []
    gaps = cells.gaps(block, labels)
    rows = np.flatnonzero(gaps >= np.partition(gaps, -min(count, len(gaps)))[-count:][0])
    rows = rows[np.argsort(-gaps[rows], kind="stable")[:count]]
    X, centers = block[rows].dense.astype(float), cells.centers[labels[rows]]
    # The mean of equal rows can differ from them by rounding.
    rounding = 1e-10 * np.abs(centers - origin) + 2 * np.spacing(np.abs(centers))
    apart = (np.abs(X - centers) > rounding).any(axis=1)
    weights = block.w
    return [(gaps[i], labels[i], weights[i], x) for i, x in zip(rows[apart], X[apart], strict=True)]


def absorb(batch: Table, centers: Array, weights: Array) -> tuple[Array, Array]:
    """Each centre as the mean of all rows that it was ever given, and the weights of those.

    A centre that has had none moves to the row of the batch that is farthest from its own.
    """
    passes = Passes(batch)
    state = lloyd(passes, centers, max_iter=0).state
    total = weights + state.weights
    share = np.divide(state.weights, total, out=np.zeros_like(total), where=total > 0)
    means = np.clip(centers + share[:, None] * (state.means - centers), *batch.limits)
    if not total.all():
        means[total == 0] = reseed(passes, replace(state, means=means, weights=total))[total == 0]
    return means, total
