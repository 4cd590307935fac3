"""Bregman Voronoi cells: which centre is nearest to each row.

D(x, c) = φ(x) − φ(c) − ∇φ(c)·(x − c), and φ(x) is the same for every centre. What is left, the
score, is affine in x, so the cells of every divergence are polyhedra and one kernel finds them.
"""

from functools import cached_property, partial

import numpy as np

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.generators import Square
from expfam_bregman.convex.legendre import Legendre
from expfam_bregman.convex.pairwise import Points, assigned
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.jit import frozen
from expfam_bregman.engine.lanes import DOUBLE_WIDTH, aligned
from expfam_bregman.engine.nearest import GROUP, compressed, dense, euclid, planes
from expfam_bregman.threads import ordered_map, spans

_TIE = 1e-10  # Divergences this close, relatively, are equal as far as `Points` can tell.
_CELLS = 1 << 18
_ALL_ONES = frozen(np.zeros(0))
_NO_WALLS = np.zeros((0, 0))
_NO_BOUNDS = np.zeros((0, 2), np.float32)
_NO_DRIFT = np.zeros((0, 5), np.float32)


class Cells:
    """The scores of k centres, laid out for the kernels.

    ``potentials`` and ``slopes`` are φ and its gradient at the centres, less ``origin`` if the
    generator ignores shifts. Where a centre lies on the boundary and the true slope is infinite,
    ``walls`` is ±1 and points into the domain. ``units`` scale the columns and the scores for
    single precision; cells whose bounds are to be carried over must share them.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        generator: Legendre,
        centers: Array,
        origin: Array | None = None,
        units: tuple[Array, float] | None = None,
    ) -> None:
        self.generator, self.centers = generator, np.ascontiguousarray(centers, float)
        self._corner, self._units = planes.nearest_zero(self.centers), units
        points, self.walls = self.centers, _NO_WALLS
        origin = self._corner if origin is None else origin
        if generator.shift_invariant and np.count_nonzero(origin):
            points = points - origin
        self.slopes = np.ascontiguousarray(generator.gradient(points), float)
        if not generator.shift_invariant and np.count_nonzero(infinite := np.isinf(self.slopes)):
            self.walls = np.where(infinite, -np.sign(self.slopes), 0.0)
            self.slopes = np.where(infinite, 0.0, self.slopes)
        self.potentials, sizes = generator.row_values(points)
        tangents = points, self.potentials, sizes, self.slopes
        tilted, heights = np.empty(points.shape), np.empty((len(points), 2))
        planes.level(self.centers, self._corner, *tangents, tilted, heights)
        # Score j is heights[j, 0] − tilted[j]·(x − centers[j]), give or take heights[j, 1].
        self._exact = self.centers, tilted, self.walls, heights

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
        """The frame, and what ``planes.scale_planes`` fills in it."""
        (k, d), (per_column, per_score) = self.centers.shape, self.units
        frame = np.array([self._corner, per_column])
        filled = np.empty((k, d)), np.empty((2, k))
        screen, terms = np.zeros((k + -k % GROUP, d), np.float32), np.empty((k, 4), np.float32)
        planes.scale_planes(*self._exact, frame, per_score, *filled, screen, terms)
        return frame, *filled, screen, terms

    @cached_property
    def _lines(self) -> tuple[Array, Array, int]:
        """What ``compressed.lay_out`` fills, and the number of scores in it."""
        k, d = self.centers.shape
        n_lines = -(-k // DOUBLE_WIDTH)
        columns = aligned(n_lines * (1 + bool(self.walls.size)), d * DOUBLE_WIDTH)
        filled = columns.reshape(-1, d, DOUBLE_WIDTH), np.zeros((5, n_lines * DOUBLE_WIDTH))
        compressed.lay_out(*self._exact, *filled)
        return *filled, k

    @np.errstate(all="ignore")
    def drift(self, old: Cells, reach: Array, n_jobs: int | None) -> Array:
        """The table that carries bounds over from ``old``. Most rows lie within ``reach``."""
        table = np.empty((len(reach), 5), np.float32)
        table[:, 3] = reach
        both = self.centers, *self._planes[:3], old.centers, *old._planes[:3]
        fill = partial(planes.drift_table, *both, self._planes[1] - old._planes[1], table)
        filled = ordered_map(
            lambda span: fill(span.start, span.stop), spans(len(reach), 64), n_jobs
        )
        return table if all(list(filled)) else _NO_DRIFT

    def assign(
        self,
        block: Block,
        labels: Array,
        origin: Array | None = None,
        bounds: Array | None = None,
        drift: Array | None = None,
    ) -> Array:
        """Update ``labels`` in place, and return the change in the sums about ``origin``.

        Sparse rows are summed about zero. Dense rows are not summed if there is no origin.
        """
        X, k = block.X, len(self.centers)
        weights = _ALL_ONES if block.weights is None else frozen(block.weights)
        sums = np.zeros((k, 0 if origin is None else X.shape[1] + 2))
        if not isinstance(X, np.ndarray):
            compressed.transfer(*_stored(X), weights, self.labels(block), labels, sums)
            return sums
        X, origin = frozen(X), self._corner if origin is None else origin
        bounds = _NO_BOUNDS if bounds is None else bounds
        drift = _NO_DRIFT if drift is None else drift
        frame, _, _, *screen = self._planes
        doubtful = dense.sweep(
            X, weights, labels, bounds, drift, origin, sums, frame, *screen, *self._exact
        )
        if len(doubtful):
            dense.transfer(X, weights, doubtful, self._settle(X[doubtful]), labels, origin, sums)
        return sums

    def _settle(self, X: Matrix) -> Array:
        """Near-ties go by the stable form of the divergence, and true ties to the first centre."""
        found = np.empty(X.shape[0], np.uint32)
        for rows in spans(len(found), _CELLS // len(self.centers)):
            each = Points(self.generator, X[rows].astype(float)).divergences(self.centers)
            found[rows] = (each <= each.min(axis=1, keepdims=True) * (1 + _TIE)).argmax(axis=1)
        return found

    def labels(self, block: Block) -> Array:
        """The nearest centre of each row."""
        if isinstance(block.X, np.ndarray):
            self.assign(block, labels := np.full(len(block), -1, np.int32))
            return labels
        labels = compressed.lowest(*_stored(block.X), *self._lines)
        if (doubtful := (labels == len(self.centers)).nonzero()[0]).size:
            labels[doubtful] = self._settle(block.X[doubtful])
        return labels

    def gaps(self, block: Block, labels: Array) -> Array:
        """The divergence of each row from the centre of its label."""
        return gaps(self.generator, block.X, self.centers, labels)

    def inertia(self, block: Block) -> float:
        """The weighted sum of the rows' divergences from their nearest centres."""
        if not len(block := block.counted()):
            return 0.0
        own = self.gaps(block, self.labels(block))
        return float(own.sum() if block.weights is None else block.weights @ own)

    def divergences(self, block: Block) -> Array:
        """The (rows, centres) array of D(row, centre), times the row's weight."""
        if isinstance(self.generator, Square) and isinstance(block.X, np.ndarray):
            out = euclid.distances(block.X, self._tiles, len(self.centers), self.generator.scale)
        else:
            out = Points(self.generator, block.X.astype(float, copy=False)).divergences(
                self.centers
            )
        return out if block.weights is None else out * block.weights[:, None]

    @cached_property
    def _tiles(self) -> Array:
        return euclid.tiled(self.centers)


def _stored(X: Matrix) -> tuple[Array, Array, Array]:
    return frozen(X.data), frozen(X.indices), frozen(X.indptr)


def gaps(generator: Legendre, X: Matrix, centers: Array, labels: Array) -> Array:
    """D(row, centers[label]) for every row."""
    if isinstance(X, np.ndarray) and isinstance(generator, Square):
        return generator.scale * euclid.assigned(frozen(X), centers, labels)
    return assigned(generator, X, centers, labels)
