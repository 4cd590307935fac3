"""Quadrature grids, and the density of a sample on one."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.ndimage import gaussian_filter1d

from expfam_bregman._types import Array

MAX_CELLS = 2**24
MAX_ENTRIES = 2**27
_rule = cache(leggauss)


class GridTooLarge(ValueError):
    """The grid would not fit in memory."""


@dataclass(frozen=True)
class Levels:
    """The increasing values of a discrete variable."""

    nodes: Array

    @property
    def size(self) -> int:
        return len(self.nodes)

    @property
    def weights(self) -> Array:
        return np.ones(len(self.nodes))

    def locate(self, values: Array) -> Array:
        return np.searchsorted(self.nodes, values)

    def refined(self) -> Levels:
        return self


@dataclass(frozen=True)
class Panels:
    """Gauss-Legendre nodes, ``order`` of them between each two ``edges``.

    Order 1 gives bins. On even edges that is also the best rule for a smooth density that vanishes
    at both ends. An end is ``open`` where the domain goes on beyond it.
    """

    edges: Array
    order: int = 1
    open: tuple[bool, bool] = (False, False)

    @property
    def size(self) -> int:
        return self.order * (len(self.edges) - 1)

    @property
    def nodes(self) -> Array:
        along = (_rule(self.order)[0] + 1) / 2
        return (self.edges[:-1, None] + np.outer(np.diff(self.edges), along)).ravel()

    @property
    def weights(self) -> Array:
        return np.outer(np.diff(self.edges), _rule(self.order)[1] / 2).ravel()

    def locate(self, values: Array) -> Array:
        """Bins are even, so arithmetic finds them."""
        n, low, high = len(self.edges) - 1, self.edges[0], self.edges[-1]
        places = (values - low) * (n / (high - low))
        return places.clip(0, n - 1, out=places).astype(np.intp)

    def refined(self) -> Panels:
        """Half as many panels again, which are narrower and reach further past open ends."""
        n_panels = len(self.edges) - 1
        beyond = np.diff(self.edges).mean() * np.arange(1, math.ceil(n_panels / 12) + 1)
        below, above = (beyond[: len(beyond) * is_open] for is_open in self.open)
        edges = np.r_[self.edges[0] - below[::-1], self.edges, self.edges[-1] + above]
        places = np.linspace(0, len(edges) - 1, max(math.ceil(1.5 * n_panels), len(edges)) + 1)
        return replace(self, edges=np.interp(places, np.arange(len(edges)), edges))


@dataclass(frozen=True)
class Grid:
    """Every combination of the nodes of some axes, with the last axis varying fastest."""

    axes: tuple[Levels | Panels, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def points(self) -> Array:
        mesh = np.meshgrid(*(axis.nodes for axis in self.axes), indexing="ij", copy=False)
        return np.stack(mesh, axis=-1, dtype=float).reshape(self.size, -1)

    @property
    def weights(self) -> Array:
        weights = np.ones(1)
        for axis in self.axes:
            weights = np.outer(weights, axis.weights).ravel()
        return weights

    def refined(self, times: int) -> Grid:
        finer = Grid(tuple(axis.refined() for axis in self.axes))
        return finer.refined(times - 1) if times else self

    def locate(self, points: Array) -> Array:
        """The cell nearest to each point. Continuous axes must be bins."""
        cells = np.zeros(len(points), np.intp)
        for axis, size, values in zip(self.axes, self.shape, points.T, strict=True):
            cells *= size
            cells += axis.locate(values)
        return cells

    def masses(self, points: Array, weights: Array, bandwidths: Array) -> Array:
        """The weight in each cell, after Gaussian smoothing that reflects at the ends."""
        table = np.bincount(self.locate(points), weights, self.size).reshape(self.shape)
        for j, (axis, bandwidth) in enumerate(zip(self.axes, bandwidths, strict=True)):
            if isinstance(axis, Panels) and bandwidth > 0:
                width = min(bandwidth / axis.weights[0], len(axis.weights))
                table = gaussian_filter1d(table, width, axis=j, truncate=8)
        return table.ravel()


def check_size(n_cells: int, n_entries: int, remedy: str) -> None:
    """Refuse a grid before it is built."""
    if n_cells > MAX_CELLS or n_entries > MAX_ENTRIES:
        raise GridTooLarge(
            f"The grid is too large for memory: it has 10^{math.log10(n_cells):.1f} cells and "
            f"10^{math.log10(n_entries):.1f} feature values, where the limits are {MAX_CELLS:,} "
            f"and {MAX_ENTRIES:,}. {remedy}"
        )


def nodes_per_axis(budget: float, n_axes: int, least: int, most: int) -> int:
    """As many nodes on each of ``n_axes`` axes as ``budget`` cells allow."""
    return int(np.clip(round(budget ** (1 / max(n_axes, 1))), least, most))


def default_bandwidth(n_distinct: int, n_continuous: int) -> float:
    """In standard deviations. Half of Scott's rule, which suits one bump and blurs several."""
    return 0.5 * n_distinct ** (-1 / (n_continuous + 4))
