"""Rows in memory, on which the search of k-means tries out partitions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpstrf

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.generators import Square
from expfam_bregman.convex.legendre import Legendre
from expfam_bregman.convex.pairwise import Points
from expfam_bregman.engine.blocks import Block, Source, block_rows
from expfam_bregman.engine.jit import frozen
from expfam_bregman.engine.nearest import euclid
from expfam_bregman.mixture import voronoi
from expfam_bregman.mixture.kmeans_table import Table
from expfam_bregman.mixture.lloyd import Box, PrunedPasses, inertia, lloyd
from expfam_bregman.threads import spans

_MAX_ITER = 100
_TILED_CELLS = 1 << 20


@dataclass(frozen=True)
class Groups:
    """A partition of a sample: each group's mean and weight, and each row's label."""

    means: Array
    weights: Array
    labels: Array
    objective: float


class Sample:
    """Rows with positive weights from the table ``whole``. A pass takes about ``cost`` µs."""

    def __init__(self, block: Block, whole: Table, cost: float) -> None:
        self.block, self.whole, self.cost = replace(block, first_row=0), whole, cost
        self.generator, self.weights = whole.generator, block.w
        self.mean = self.weights / self.weights.sum() @ block.X
        self.box = _box(self.generator, block.X, self.mean)

    def __len__(self) -> int:
        return len(self.block)

    @property
    def suits_threads(self) -> bool:
        """Small jobs hold the interpreter's lock, so threads would get in each other's way."""
        return self.cost > 150

    @cached_property
    def source(self) -> Source:
        n_rows = block_rows(self.block.X.size / len(self))
        return Source.of(self.block, n_rows, self.whole.source.n_jobs)

    @cached_property
    def table(self) -> Table:
        return Table.of(self.source, self.generator, self.whole.origin, self.whole.is_sparse)

    def inside(self, centers: Array) -> Array:
        """Centres moved off the boundary, where they would be infinitely far from most rows."""
        return centers if self.box is None else np.clip(centers, *self.box)

    def rows(self, rows: Array) -> Array:
        X = self.block.X[rows]
        return X.astype(float, copy=False) if isinstance(X, np.ndarray) else X.toarray()

    def divergences(self, rows: Array | slice) -> Callable[[Array], Array]:
        """The function that gives the divergences of some rows from any centres."""
        return Points(self.generator, self.block.X[rows].astype(float, copy=False)).divergences

    def centers(self, groups: Groups) -> Array:
        """The means, in the columns of the table."""
        return groups.means

    def gaps(self, centers: Array, labels: Array) -> Array:
        return voronoi.gaps(self.generator, self.block.X, centers, labels)

    def descend(self, centers: Array, tol: float = 0.0, *, smooth: bool = True) -> Groups:
        """Lloyd's iteration, at first with the centres kept off the boundary, where they stick."""
        passes = PrunedPasses(self.table, len(centers))
        if smooth and self.box is not None:
            run = lloyd(passes, self.inside(centers), max_iter=_MAX_ITER, tol=tol, box=self.box)
            centers, passes = run.state.means, PrunedPasses(self.table, len(centers))
        state = lloyd(passes, centers, max_iter=_MAX_ITER, tol=tol).state
        return Groups(state.means, state.weights, passes.labels, inertia(self.table, state))


class TiledSample(Sample):
    """Under squared loss, compiled code can make a whole descent. On few rows that is quicker."""

    def __init__(self, block: Block, whole: Table, cost: float, scale: float) -> None:
        X = frozen(block.dense.astype(float, copy=False))
        super().__init__(Block(X, frozen(block.w)), whole, cost)
        self.scale, self.tiles = scale, euclid.tiled(X)

    @property
    def suits_threads(self) -> bool:
        return self.cost > 15

    @cached_property
    def source(self) -> Source:
        if not self.whole.is_sparse:
            return super().source
        return Source.of(replace(self.block, X=sparse.csr_array(self.block.X)), len(self))

    def divergences(self, rows: Array | slice) -> Callable[[Array], Array]:
        X = self.block.X[rows]
        tiles = self.tiles if len(X) == len(self) else euclid.tiled(X)
        return lambda centers: euclid.distances(centers, tiles, len(X), self.scale).T

    def descend(self, centers: Array, tol: float = 0.0, *, smooth: bool = True) -> Groups:
        state = centers.copy(), np.empty(len(centers)), np.empty(len(self), np.int32)
        objective = euclid.descend(self.block.X, self.tiles, self.weights, tol, _MAX_ITER, *state)
        return Groups(*state, self.scale * objective)


class RotatedSample(TiledSample):
    """n rows span at most n dimensions, and are searched in those if the table has many more."""

    def __init__(self, block: Block, whole: Table, cost: float, scale: float, X: Array) -> None:
        super().__init__(replace(block, X=X), whole, cost, scale)
        self._rows = block.X

    def centers(self, groups: Groups) -> Array:
        shares = np.zeros((len(groups.means), len(self)))
        shares[groups.labels, np.arange(len(self))] = self.weights / groups.weights[groups.labels]
        return np.ascontiguousarray(shares @ self._rows)


def sample_of(block: Block, whole: Table, k: int) -> Sample:
    """The kind of sample that makes the quickest pass, by rough costs in µs."""
    (n, d), width = block.X.shape, block.X.size / len(block)
    if whole.is_sparse:
        general = 50 + k * d / 100 + n * (6 + width) * -(-k // 16) / 1e3
    else:
        general = 60 + k * d / 100 + n * (6 + d / 4 + k * (d + 8) / 200) / 1e3

    def tiled(n_columns: int) -> float:
        cost = 3 + n * (1 + (k + 4) * (n_columns + 3) / 50) / 1e3
        return cost if n * n_columns <= _TILED_CELLS else np.inf

    if isinstance(whole.generator, Square):
        scale = float(whole.generator.scale)
        if 4 * k <= n < d / 2 and tiled(n) < general and (X := _rotated(block.X)) is not None:
            return RotatedSample(block, whole, tiled(n), scale, X)
        if tiled(d) < general:
            return TiledSample(block, whole, tiled(d), scale)
    return Sample(block, whole, general)


def _rotated(X: Matrix) -> Array | None:
    """Rows with the same distances from each other, or None if rounding would blur those."""
    if sparse.issparse(X):
        gram = (X @ X.T).toarray()
    else:
        gram = np.zeros((len(X), len(X)))
        for columns in spans(X.shape[1], _TILED_CELLS // len(X)):
            part = X[:, columns] - X[:, columns].mean(axis=0, dtype=float)
            gram += part @ part.T
    squares = gram.diagonal()
    gaps = squares + squares[:, None] - 2 * gram
    np.fill_diagonal(gaps, np.inf)
    if not np.median(gaps.min(axis=1)) > 1e-6 * squares.max():
        return None
    factor, order, rank, _ = dpstrf(gram, lower=True)
    return np.ascontiguousarray(np.tril(factor)[np.argsort(order), :rank])


@np.errstate(all="ignore")
def _box(generator: Legendre, X: Matrix, mean: Array) -> Box | None:
    """Limits that keep a centre "half a count" from each end at which the slope is infinite."""
    domain = generator.domain
    stored = X.data if sparse.issparse(X) else X.ravel()
    limits, needed = [np.full(X.shape[1], end) for end in (domain.low, domain.high)], False
    for limit, end, inward in zip(limits, (domain.low, domain.high), (1, -1), strict=True):
        if not domain.contains(end) or np.isfinite(generator.gradient(limit)).all():
            continue
        gaps = np.abs(stored[stored != end] - end)
        if len(gaps) < (np.prod(X.shape) if end == 0 else len(stored)):
            step = np.quantile(gaps, 0.05) if len(gaps) else abs(end)
            limit += inward * np.minimum(np.abs(mean - end), step) / 2
            needed = True
    return (limits[0], limits[1]) if needed else None
