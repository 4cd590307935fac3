"""What one pass learns about each column. Checks, centring and floors all start from it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.jit import frozen, kernel

_ALL_BITS = 2**63 - 1  # But for the sign.


@dataclass(frozen=True)
class Survey:
    """Weighted summaries of the observed cells of each column. Surveys of blocks add.

    ``density`` is the share of cells that are stored.
    ``extras`` holds the weighted mean of each of the blocks' extras. ``resolution`` is the smallest
    step between two values of a column, and ``extent`` the length that its values cover without
    the empty stretches between clusters. Those two come from a sample: see ``measured``.
    """

    total: float
    n_rows: int
    whole_weights: bool
    is_sparse: bool
    density: float
    extras: Mapping[str, float]
    mass: Array
    mean: Array
    squares: Array
    low: Array
    high: Array
    missing: Array
    fractional: Array
    resolution: Array
    extent: Array

    @classmethod
    def of(cls, block: Block) -> Survey:
        block = block.counted()
        w, is_sparse = block.w, sparse.issparse(block.X)
        table = _sparse(block.X, w) if is_sparse else _dense(frozen(block.X), frozen(w))
        total = float(w.sum())
        extras = {name: float(w @ x) / (total or 1.0) for name, x in block.extras.items()}
        whole = block.weights is None or bool((w == np.floor(w)).all() and (w < 1e12).all())
        table = np.vstack([table, np.ones((2, block.X.shape[1]))])
        density = block.X.nnz / max(1, np.prod(block.X.shape)) if is_sparse else 1.0
        return cls(total, len(block), whole, is_sparse, density, extras, *table)

    @classmethod
    def outline(cls, block: Block) -> Survey:
        """Enough to check and score rows: their gaps, and bounds on the range and the fractions.

        Without gaps, all columns get the block's bounds, which spares the work for each column.
        """
        (n, d), is_sparse = block.X.shape, sparse.issparse(block.X)
        cells = block.X.data if is_sparse else block.X.ravel()
        low, high, fractional = _range(frozen(cells))
        if not low <= high:  # There are gaps, or no cells.
            return cls.of(block)
        ends = [low, high, *[0.0] * (cells.size < n * d)]
        facts = np.array([n, np.nan, np.nan, min(ends), max(ends), 0, fractional, 1, 1])
        extras, table = dict.fromkeys(block.extras, np.nan), np.broadcast_to(facts, (d, 9)).T
        return cls(n, n, True, is_sparse, cells.size / (n * d), extras, *table)

    def __add__(self, other: Survey) -> Survey:
        total, mass = self.total + other.total, self.mass + other.mass
        share = np.divide(other.mass, mass, out=np.zeros_like(mass), where=mass > 0)
        step, part = other.mean - self.mean, other.total / (total or 1.0)
        return replace(
            self,
            total=total,
            n_rows=self.n_rows + other.n_rows,
            whole_weights=self.whole_weights and other.whole_weights,
            density=self.density + part * (other.density - self.density),
            extras={name: x + part * (other.extras[name] - x) for name, x in self.extras.items()},
            mass=mass,
            mean=self.mean + share * step,
            squares=self.squares + other.squares + self.mass * share * step**2,
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
            missing=self.missing + other.missing,
            fractional=self.fractional + other.fractional,
        )

    def __len__(self) -> int:
        return len(self.mean)

    def columns(self, indices: tuple[int, ...]) -> Survey:
        at = list(indices)
        fields: dict[str, Any] = {n: a[at] for n, a in vars(self).items() if np.ndim(a)}
        return replace(self, **fields)

    @property
    def variance(self) -> Array:
        return self.squares / self.mass

    @property
    def has_gaps(self) -> bool:
        return bool(self.missing.any())

    @property
    def n_observations(self) -> float:
        """Whole weights are repeats of a row; other weights leave it one observation."""
        return self.total if self.whole_weights else self.n_rows

    def measured(self, sample: Block) -> Survey:
        """With ``resolution`` and ``extent``. A constant column has its own size for both."""
        size = np.maximum(np.abs(self.low), np.abs(self.high))
        span = np.where(self.high > self.low, self.high - self.low, np.where(size > 0, size, 1.0))
        resolution, extent = span.copy(), span.copy()
        if self.is_sparse:
            stored = np.abs(sample.X.data)
            np.fmin.at(resolution, sample.X.indices, np.where(stored > 0, stored, np.inf))
        elif len(sample) > 1:
            steps = np.diff(np.sort(sample.X.T, axis=1), axis=1)
            # Values that differ in their last bits are one value, computed in two ways.
            steps = np.sort(np.where(steps > 1e-15 * size[:, None], steps, np.inf), axis=1)
            count = np.isfinite(steps).sum(axis=1)
            median = steps[np.arange(len(steps)), np.maximum(count - 1, 0) // 2]
            resolution = np.minimum(span, steps[:, 0])
            extent = np.minimum(span, median * np.maximum(count, 1))
        return replace(self, resolution=resolution, extent=extent)

    def shaped_like(self, other: Survey) -> Survey:
        """The same centres and scales, for other rows with their own gaps and extras."""
        extras = {name: self.extras.get(name, 1.0) for name in other.extras}
        return replace(self, missing=other.missing, extras=extras, is_sparse=other.is_sparse)


@kernel
def _range(cells: Array) -> tuple[float, float, bool]:
    """The least and the greatest cell, either of which may be NaN, and whether any is fractional.

    Cells are compared as integers of the same order, since only then does the loop vectorise.
    """
    low, high, fractions = _ALL_BITS, -_ALL_BITS, 0
    for p in range(len(cells)):
        rank = _ranked(np.float64(cells[p]).view(np.int64))
        low, high = min(low, rank), max(high, rank)
        fractions += cells[p] > np.floor(cells[p])
    least, most = np.int64(_ranked(low)), np.int64(_ranked(high))
    return least.view(np.float64), most.view(np.float64), fractions > 0


@kernel(inline="always")
def _ranked(bits: int) -> Any:
    return np.int64(bits ^ (bits >> 63 & _ALL_BITS))


@kernel
def _dense(X: Array, w: Array) -> Array:
    n, d = X.shape
    out = np.zeros((7, d))
    for j in range(d):
        out[3, j], out[4, j] = np.inf, -np.inf
    column = np.empty(512)
    for first in range(0, n, 512):
        rows, weights = X[first : first + 512], w[first : first + 512]
        for j in range(d):
            low, high, anchor = out[3, j], out[4, j], out[1, j]
            for i in range(len(rows)):
                x = column[i] = rows[i, j]
                low, high = x if x < low else low, x if x > high else high
            # Summing about a value of the column keeps a constant column exact.
            anchor = anchor if out[0, j] > 0 else low
            mass = offset = missing = fractional = squares = 0.0
            for i in range(len(rows)):
                x = column[i]
                mass += weights[i] if x == x else 0.0
                offset += weights[i] * (x - anchor) if x == x else 0.0
                missing += 0.0 if x == x else 1.0
                fractional += 1.0 if x > np.floor(x) else 0.0
            if mass > 0:
                before, mean = out[0, j], anchor + offset / (out[0, j] + mass)
                for i in range(len(rows)):
                    x = column[i]
                    squares += weights[i] * (x - mean) ** 2 if x == x else 0.0
                out[2, j] += squares + before * (mean - anchor) ** 2
                out[0, j], out[1, j] = before + mass, mean
            out[3, j], out[4, j] = low, high
            out[5, j] += missing
            out[6, j] += fractional
    return out


def _sparse(X: Matrix, w: Array) -> Array:
    stored = frozen(X.data), frozen(X.indices), frozen(X.indptr)
    lost, sums, squares, low, high, missing, fractional, count = _stored(
        *stored, frozen(w), X.shape[1]
    ).T
    mass = np.where(missing < len(w), w.sum() - lost, 0.0)
    mean = np.divide(sums, mass, out=np.zeros(len(mass)), where=mass > 0)
    with np.errstate(invalid="ignore"):
        squares = np.maximum(squares - mass * mean**2, 0.0)
    zero = np.where(count < len(w), 0.0, np.nan)
    return np.array(
        [mass, mean, squares, np.fmin(low, zero), np.fmax(high, zero), missing, fractional]
    )


@kernel
def _stored(data: Array, indices: Array, indptr: Array, w: Array, d: int) -> Array:
    """One line for each column, about its stored cells. ``_sparse`` names the entries."""
    out = np.zeros((d, 8))
    for j in range(d):
        out[j, 3], out[j, 4] = np.inf, -np.inf
    for i in range(len(w)):
        for p in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            c, x = np.uint64(indices[p]), data[p]
            out[c, 7] += 1.0
            if x == x:
                out[c, 1] += w[i] * x
                out[c, 2] += w[i] * x * x
                out[c, 3], out[c, 4] = min(out[c, 3], x), max(out[c, 4], x)
                out[c, 6] += x > np.floor(x)
            else:
                out[c, 0] += w[i]
                out[c, 5] += 1.0
    return out
