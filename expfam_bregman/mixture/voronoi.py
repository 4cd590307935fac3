"""Bregman Voronoi cells: which centre is nearest to each row.

D(x, c) = φ(x) − φ(c) − ∇φ(c)·(x − c), and φ(x) is the same for every centre. What is left, the
score, is affine in x, so the cells of every divergence are polyhedra and one kernel finds them.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.legendre import Legendre
from expfam_bregman.convex.pairwise import Points
from expfam_bregman.engine import nearest
from expfam_bregman.engine.blocks import Block, spans
from expfam_bregman.engine.jit import frozen
from expfam_bregman.engine.lanes import DOUBLE_WIDTH
from expfam_bregman.engine.nearest import DOUBLE, GROUP

_TIE = 1e-10  # Divergences this close, relatively, are equal as far as `Points` can tell.
_CELLS = 1 << 18
PIECE = 1 << 15  # Temporaries of this many cells stay in the cache.
_ALL_ONES = frozen(np.zeros(0))
_NO_BOUNDS = np.zeros((0, 2), np.float32)
_NO_DRIFT = np.zeros((0, 5), np.float32)


def nearest_zero(values: Array) -> Array:
    """In each column's range, the point nearest zero. Subtracting it enlarges no entry."""
    return np.minimum(np.maximum(values.min(axis=0), 0.0), values.max(axis=0))


class Cells:
    """The scores of k centres, laid out for the kernels.

    Score j is ``heights[j, 0] − slopes[j]·(x − centers[j])``, with an error in the height of at
    most ``heights[j, 1]``. Where a centre lies on the boundary and the true slope is infinite,
    ``walls`` is ±1 and points into the domain. ``units`` scale the columns and the scores for
    single precision; cells whose bounds are to be carried over must share them.
    """

    @np.errstate(all="ignore")
    def __init__(
        self, generator: Legendre, centers: Array, units: tuple[Array, float] | None = None
    ) -> None:
        self.generator, self.centers = generator, np.array(centers, dtype=float, order="C")
        self.origin = nearest_zero(self.centers)
        self._moved = self.centers - self.origin
        points = self._moved if generator.shift_invariant else self.centers
        slopes, values = generator.gradient(points), generator.value(points)
        infinite = np.isinf(slopes)
        self.walls = np.zeros((0, 0))
        if infinite.any():
            self.walls = np.where(infinite, -np.sign(slopes), 0.0)
            slopes = np.where(infinite, 0.0, slopes)
        self._tangents = values.sum(axis=1), slopes
        # A tilt that all scores share changes no winner.
        tilt = nearest_zero(slopes)
        self.slopes = slopes - tilt
        self.heights = np.empty((len(centers), 2))
        self.heights[:, 0] = self._moved @ tilt - self._tangents[0]
        sizes = np.abs(values).sum(axis=1) + np.abs(slopes * points).sum(axis=1)
        self.heights[:, 1] = (8 + centers.shape[1] ** 0.5) * DOUBLE * sizes
        self._units, self._exact = units, (self.centers, self.slopes, self.walls, self.heights)

    def tangents(self, origin: Array) -> tuple[Array, Array]:
        """φ and its finite slopes at the centres less ``origin``, if shifts do not matter."""
        if not self.generator.shift_invariant:
            return self._tangents
        points = self.centers - origin
        return self.generator.value(points).sum(axis=1), self.generator.gradient(points)

    @cached_property
    @np.errstate(all="ignore")
    def units(self) -> tuple[Array, float]:
        """Factors for the columns and for the scores that make rows and slopes alike about one."""
        if self._units is not None:
            return self._units
        rise, run = np.ptp(self.slopes, axis=0), np.ptp(self.centers, axis=0)
        per_score = 1 / (rise * run).max()
        per_column = np.sqrt(rise * per_score / run)
        usable = (per_column > 0) & (per_column < np.inf)
        if not usable.any():
            return np.ones(len(run)), 1.0
        return np.where(usable, per_column, per_column[usable].min()), float(per_score)

    @cached_property
    def _planes(self) -> tuple[Array, Array, Array, Array, Array]:
        """What ``nearest.scale_planes`` fills, after the frame in which it is expressed."""
        (k, d), (per_column, per_score) = self.centers.shape, self.units
        frame = np.array([self.origin, per_column])
        filled = np.empty((k, d)), np.empty((2, k))
        screen, terms = np.zeros((k + -k % GROUP, d), np.float32), np.empty((k, 4), np.float32)
        nearest.scale_planes(*self._exact, frame, per_score, *filled, screen, terms)
        return frame, screen, terms, *filled

    @cached_property
    def _sparse(self) -> tuple[Array, Array, Array]:
        lifts = self.slopes * self.centers
        columns, at_zero = [-self.slopes], [self.heights[:, 0] + lifts.sum(axis=1)]
        if self.walls.size:
            columns.append(self.walls)
            at_zero.append(-(self.walls * self.centers).sum(axis=1))
        fixed = self.heights[:, 1] + 32 * DOUBLE * np.abs(lifts).sum(axis=1)
        errors = np.array([fixed, DOUBLE * np.abs(self.slopes).max(axis=1)])
        spare = -len(columns) * len(lifts) % DOUBLE_WIDTH
        lines = np.vstack([*columns, np.zeros((spare, lifts.shape[1]))])
        lines = lines.reshape(-1, DOUBLE_WIDTH, lifts.shape[1]).transpose(0, 2, 1).copy()
        return lines, np.concatenate([*at_zero, np.zeros(spare)]), errors

    @np.errstate(all="ignore")
    def drift(self, old: "Cells", reach: Array) -> Array:
        """The table that carries bounds over from ``old``. Most rows lie within ``reach``."""
        *_, slopes, (levels, errors) = self._planes
        *_, old_slopes, (old_levels, old_errors) = old._planes
        per_column, turns = self.units[0], slopes - old_slopes
        table = np.empty((len(levels), 5), np.float32)
        table[:, 0] = np.linalg.norm((self.centers - old.centers) * per_column, axis=1)
        table[:, 3] = reach
        before = old_levels - ((self.centers - old.origin) * per_column) @ old_slopes.T
        after = levels - (self._moved * per_column) @ slopes.T
        if not np.isfinite(before.sum() + after.sum()):
            return _NO_DRIFT
        grams = slopes @ slopes.T, turns @ turns.T
        nearest.drift_table(before, after, *grams, 2 * (errors + old_errors), table)
        return table

    def assign(
        self,
        block: Block,
        labels: Array,
        origin: Array | None = None,
        bounds: Array | None = None,
        drift: Array | None = None,
    ) -> Array:
        """Update ``labels`` in place, and return the change in the sums about ``origin``.

        Without an origin nothing is summed, and sparse rows are always summed about zero.
        """
        X, k = block.X, len(self.centers)
        weights = _ALL_ONES if block.weights is None else frozen(block.weights)
        sums = np.zeros((k, 0 if origin is None else X.shape[1] + 2))
        if not isinstance(X, np.ndarray):
            stored = frozen(X.data), frozen(X.indices), frozen(X.indptr)
            found = nearest.lowest_sparse(*stored, *self._sparse)
            if (doubtful := np.flatnonzero(found == k)).size:
                found[doubtful] = self._settle(X[doubtful])
            nearest.transfer_sparse(*stored, weights, found, labels, sums)
            return sums
        X, origin = frozen(X), self.origin if origin is None else origin
        bounds = _NO_BOUNDS if bounds is None else bounds
        drift = _NO_DRIFT if drift is None else drift
        scores = *self._planes[:3], *self._exact
        doubtful = nearest.sweep(X, weights, labels, bounds, drift, origin, sums, *scores)
        if len(doubtful):
            nearest.transfer(X, weights, doubtful, self._settle(X[doubtful]), labels, origin, sums)
        return sums

    def _settle(self, X: Matrix) -> Array:
        """Near-ties go by the stable form of the divergence, and true ties to the first centre."""
        found = np.empty(X.shape[0], np.uint32)
        for rows in spans(len(found), _CELLS // len(self.centers)):
            gaps = Points(self.generator, X[rows].astype(float)).divergences(self.centers)
            found[rows] = (gaps <= gaps.min(axis=1, keepdims=True) * (1 + _TIE)).argmax(axis=1)
        return found

    def labels(self, block: Block) -> Array:
        """The nearest centre of each row."""
        labels = np.full(len(block), -1, np.int32)
        self.assign(block, labels)
        return labels

    def gaps(self, block: Block, labels: Array) -> Array:
        """The divergence of each row from the centre of its label."""
        if not sparse.issparse(block.X):
            gaps = np.empty(len(block))
            for rows in spans(len(block), PIECE // block.X.shape[1]):
                X, centers = (
                    block.X[rows].astype(float, copy=False),
                    self.centers.take(labels[rows], 0),
                )
                gaps[rows] = self.generator.row_gaps(X, centers)
            return gaps
        # Only a wall makes ``assigned`` look at every centre for each row.
        n_rows = 4 * _CELLS // len(self.centers) if self.walls.size else len(block)
        gaps = np.empty(len(block))
        for rows in (pieces := spans(len(block), n_rows)):
            points = Points(self.generator, block.X[rows] if len(pieces) > 1 else block.X)
            gaps[rows] = points.assigned(self.centers, labels[rows])
        return gaps

    def inertia(self, block: Block) -> float:
        """The weighted sum of the rows' divergences from their nearest centres."""
        block = block.counted()
        return float(block.w @ self.gaps(block, self.labels(block))) if len(block) else 0.0
