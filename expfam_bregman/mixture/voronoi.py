"""Bregman Voronoi cells: which centre is nearest to each row.

D(x, c) = φ(x) − φ(c) − ∇φ(c)·(x − c), and φ(x) is the same for every centre. What is left, the
score, is affine in x, so the cells of every divergence are polyhedra and one kernel finds them.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.legendre import Legendre
from expfam_bregman.convex.pairwise import Points, paired
from expfam_bregman.engine import nearest
from expfam_bregman.engine.blocks import Block, spans
from expfam_bregman.engine.jit import frozen
from expfam_bregman.engine.nearest import DOUBLE, GROUP, SINGLE

_TIE = 1e-10  # Divergences this close, relatively, are equal as far as `Points` can tell.
_CELLS = 1 << 18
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
        self.walled = infinite.any(axis=1)
        self.walls = np.zeros((0, 0))
        if self.walled.any():
            self.walls = np.where(infinite, -np.sign(slopes), 0.0)
            slopes = np.where(infinite, 0.0, slopes)
        # A tilt that all scores share changes no winner.
        tilt = nearest_zero(slopes)
        self.slopes = slopes - tilt
        self.heights = np.empty((len(centers), 2))
        self.heights[:, 0] = self._moved @ tilt - values.sum(axis=1)
        sizes = np.abs(values).sum(axis=1) + np.abs(slopes * points).sum(axis=1)
        self.heights[:, 1] = (8 + centers.shape[1] ** 0.5) * DOUBLE * sizes
        self._units = units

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
    @np.errstate(all="ignore")
    def planes(self) -> tuple[Array, Array, Array, Array]:
        """Scaled centres, slopes, levels and errors, with each wall eased to a steep slope.

        With z = (x − origin)·units, ``level − slope·z`` is a floor under the scaled score, and
        equal to it for a row that oversteps no wall.
        """
        per_column, per_score = self.units
        anchors, slopes = self._moved * per_column, self.slopes * (per_score / per_column)
        if self.walls.size:
            slopes -= 2 * np.abs(slopes).max() * self.walls
        lifts = slopes * anchors
        levels = self.heights[:, 0] * per_score + lifts.sum(axis=1)
        rounding = (anchors.shape[1] + 4) * DOUBLE * np.abs(lifts).sum(axis=1)
        return anchors, slopes, levels - levels.min(), self.heights[:, 1] * per_score + rounding

    @cached_property
    @np.errstate(all="ignore")
    def _dense(self) -> tuple[Array, ...]:
        """``terms`` are the lowest level, the error per norm of z, the level's error, any wall."""
        _, slopes, levels, errors = self.planes
        terms = np.empty((len(levels), 4), np.float32)
        errors = errors + 6 * SINGLE * levels + 1e-30
        terms[:, 0], terms[:, 2], terms[:, 3] = levels - errors, errors, self.walled
        terms[:, 1] = (slopes.shape[1] + 8) * SINGLE * np.sqrt((slopes * slopes).sum(axis=1))
        if not np.isfinite(terms).all():  # Out of the range of single precision: screen nothing.
            terms[:, :3], slopes = (0.0, 0.0, 1.0), np.zeros_like(slopes)
        frame = np.array([self.origin, self.units[0]])
        screen = np.zeros((len(slopes) + -len(slopes) % GROUP, slopes.shape[1]), np.float32)
        screen[: len(slopes)] = slopes
        return frame, screen, terms, self.centers, self.slopes, self.walls, self.heights

    @cached_property
    def _sparse(self) -> tuple[Array, Array, Array]:
        lifts = self.slopes * self.centers
        columns, at_zero = [-self.slopes], [self.heights[:, 0] + lifts.sum(axis=1)]
        if self.walls.size:
            columns.append(self.walls)
            at_zero.append(-(self.walls * self.centers).sum(axis=1))
        fixed = self.heights[:, 1] + 32 * DOUBLE * np.abs(lifts).sum(axis=1)
        errors = np.array([fixed, DOUBLE * np.abs(self.slopes).max(axis=1)])
        return np.ascontiguousarray(np.vstack(columns).T), np.concatenate(at_zero), errors

    @np.errstate(all="ignore")
    def drift(self, old: "Cells", reach: Array) -> Array:
        """The table that carries bounds over from ``old``. Most rows lie within ``reach``."""
        anchors, slopes, levels, errors = self.planes
        _, old_slopes, old_levels, old_errors = old.planes
        per_column, turns = self.units[0], slopes - old_slopes
        table = np.empty((len(levels), 5), np.float32)
        table[:, 0] = np.linalg.norm((self.centers - old.centers) * per_column, axis=1)
        table[:, 3] = reach
        before = old_levels - ((self.centers - old.origin) * per_column) @ old_slopes.T
        after = levels - anchors @ slopes.T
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
        doubtful = nearest.sweep(X, weights, labels, bounds, drift, origin, sums, *self._dense)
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
            X = block.X.astype(float, copy=False)
            return paired(self.generator, X, self.centers, labels, np.arange(len(X)))
        return np.concatenate(
            [
                Points(self.generator, block.X[rows]).assigned(self.centers, labels[rows])
                for rows in spans(len(block), 4 * _CELLS // len(self.centers))
            ]
        )

    def inertia(self, block: Block) -> float:
        """The weighted sum of the rows' divergences from their nearest centres."""
        block = block.counted()
        return float(block.w @ self.gaps(block, self.labels(block))) if len(block) else 0.0
