"""Bregman's cyclic method for a separable generator.

Projections onto constraints that share no coordinate do not disturb each other, so each such group
is solved as one array of scalar equations. On a table's margins that is Sinkhorn scaling.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.convex.roots import solve_increasing
from expfam_bregman.engine.jit import kernel
from expfam_bregman.projection.system import System

_ROUNDING = 1e-15


class _Group(NamedTuple):
    """Rows with disjoint supports. Row k has ``counts[k]`` entries, from ``firsts[k]`` on."""

    rows: Array
    firsts: Array
    counts: Array
    columns: Array
    entries: Array
    b: Array
    at_most: Array


class Sweep:
    """One projection onto each constraint, with the correction for half-spaces."""

    def __init__(self, generator: Separable, system: System) -> None:
        self.generator, self.dual = generator, generator.conjugate
        A, self.groups = sparse.csr_array(system.A), []
        rows = np.flatnonzero(np.diff(A.indptr))
        colours = _colour(A.indptr.astype(np.int64), A.indices.astype(np.int64), A.shape[1])[rows]
        rows = rows[np.argsort(colours, kind="stable")]
        A, sizes = A[rows], np.unique(colours, return_counts=True)[1]
        for first, size in zip(np.cumsum(sizes) - sizes, sizes, strict=True):
            ends, members = A.indptr[first : first + size + 1], rows[first : first + size]
            span = slice(ends[0], ends[-1])
            layout = ends[:-1] - ends[0], np.diff(ends), A.indices[span], A.data[span]
            self.groups.append(_Group(members, *layout, system.b[members], system.at_most[members]))

    def __call__(self, natural: Array, multipliers: Array) -> tuple[Array, Array]:
        natural, multipliers = natural.copy(), multipliers.copy()
        for group in self.groups:
            limits = np.where(group.at_most, multipliers[group.rows], np.inf)
            steps = self._steps(group, natural[group.columns], limits)
            natural[group.columns] += steps.repeat(group.counts) * group.entries
            multipliers[group.rows] -= steps
        return natural, multipliers

    def _steps(self, group: _Group, natural: Array, limits: Array) -> Array:
        """The t with a·g(θ + t·a) = b for each row, or its limit if that is smaller."""
        dual, a, firsts = self.dual, group.entries, group.firsts

        def sums(terms: Array) -> Array:
            return np.add.reduceat(terms, firsts)

        def gaps(t: Array) -> Array:
            return sums(a * dual.gradient(natural + t.repeat(group.counts) * a)) - group.b

        terms, steps = a * dual.gradient(natural), np.zeros(len(limits))
        gap, size = sums(terms) - group.b, sums(np.abs(terms))
        settled = (np.abs(gap) <= _ROUNDING * size) | ((gap < 0) & (limits == 0))
        if settled.all():
            return steps
        low, high = np.full(len(limits), -np.inf), np.full(len(limits), np.inf)
        if np.isfinite([dual.domain.low, dual.domain.high]).any():
            ends = (dual.domain.low - natural) / a, (dual.domain.high - natural) / a
            low = np.maximum.reduceat(np.minimum(*ends), firsts)
            high = np.minimum.reduceat(np.maximum(*ends), firsts)
        if (releasing := ~settled & (gap < 0) & (limits < high)).any():
            released = releasing & (gaps(np.where(releasing, limits, 0.0)) <= 0)
            steps[released], settled = limits[released], settled | released
        low, high = np.where(gap < 0, 0.0, low), np.where(gap < 0, np.minimum(high, limits), 0.0)
        newton = -gap / sums(a * a * dual.curvature(natural))
        if dual.shift_invariant:  # The equations are linear.
            return np.where(settled, steps, np.minimum(newton, limits))

        def unsettled_gaps(t: Array) -> tuple[Array, Array]:
            left = gaps(t)
            left[settled | (np.abs(left) <= enough)] = 0.0
            if not left.any():
                return left, np.ones(len(left))
            return left, sums(a * a * dual.curvature(natural + t.repeat(group.counts) * a))

        # Bend Newton's step as a row of equal coordinates would: exact for a margin under KL.
        weight, phi = sums(a), self.generator
        now, goal = (gap + group.b) / weight, group.b / weight
        bend = (phi.gradient(goal) - phi.gradient(now)) / ((goal - now) * phi.curvature(now))
        bent = (np.abs(gap) > 1e-7 * size) & (bend > 0) & (bend < np.inf)
        newton *= np.where(bent & (np.abs(weight) == sums(np.abs(a))), bend, 1.0)
        enough = 1e-12 * size  # Whatever is left, the next sweep measures afresh.
        start = np.where((low < newton) & (newton < high), newton, (low + high) / 2)
        return np.where(settled, steps, solve_increasing(unsettled_gaps, start, low, high))


@kernel
def _colour(indptr: Array, indices: Array, n_columns: int) -> Array:
    """Give rows that share a column different colours: the first free of 62, or else a new one."""
    taken, highest = np.zeros(n_columns, np.int64), np.zeros(n_columns, np.int64)
    colours = np.empty(len(indptr) - 1, np.int64)
    for row in range(len(colours)):
        columns, used, top = indices[indptr[row] : indptr[row + 1]], 0, 0
        for column in columns:
            used, top = used | taken[column], max(top, highest[column])
        colour = 0
        while colour < 62 and used >> colour & 1:
            colour += 1
        colours[row] = colour if colour < 62 else top + 1
        for column in columns:
            taken[column] |= 1 << colour
            highest[column] = max(highest[column], colours[row])
    return colours
