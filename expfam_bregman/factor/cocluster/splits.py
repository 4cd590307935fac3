"""Which clusters look like two groups, and where to part them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.factor.cocluster.fitting import fitted_across
from expfam_bregman.factor.cocluster.kernels import Problem, times_in_blocks
from expfam_bregman.factor.cocluster.model import Terms
from expfam_bregman.factor.cocluster.start import Points
from expfam_bregman.factor.cocluster.table import Layout, Table

_TRIES = 2  # Proposals of each sort for one clustering.
_POWER_STEPS = 3
_STANDS_OUT = 2  # A block is split if that gains this many times what it does in most.


class Split(NamedTuple):
    """The members ``half`` leave a cluster of rows (axis 0) or of columns (axis 1)."""

    axis: int
    cluster: int
    half: Array


def of_clusters(
    points: Sequence[Points], labels: list[Array], counts: tuple[int, int]
) -> Iterator[list[Split]]:
    """The most stretched clusters of rows and of columns, in turn."""
    sides = [_stretched(points[a], labels[a], counts[a], a) for a in (0, 1) if counts[a] > 2]
    for rank in range(_TRIES):
        yield from ([side[rank]] for side in sides if rank < len(side))


def _stretched(points: Points, labels: Array, count: int, axis: int) -> list[Split]:
    halved = [_halved(points, np.flatnonzero(labels == cluster)) for cluster in range(count)]
    order = np.argsort([-stretch for stretch, _ in halved], kind="stable")
    return [Split(axis, wide, halved[wide][1]) for wide in order if halved[wide][1].size]


def _halved(points: Points, members: Array) -> tuple[float, Array]:
    """The scatter along a cluster's longest axis, and the members on one side of its centre."""
    x, w = points.coordinates[members], points.weights[members]
    if np.count_nonzero(w) < 2:
        return 0.0, members[:0]
    x = x - w @ x / w.sum()
    stretches, axes = np.linalg.eigh((x.T * w) @ x)
    return stretches[-1], members[x @ axes[:, -1] > 0]


@np.errstate(all="ignore")
def residuals(layout: Layout, terms: Terms) -> Points:
    """What the fit misses of each row in each cluster of columns, in units of its noise.

    Gaps and means of very different sizes blur the singular vectors, but not these.
    """
    table, found = layout.rows.table, layout.rows.across
    fitted = fitted_across(layout, terms)(terms.rows)
    precisions = table.generator.curvature(fitted.means(table.generator)) / found.weight
    misses = (found.total - fitted.total) * np.sqrt(precisions)
    return Points(np.where(np.isfinite(misses), misses, 0.0), table.u)


def of_blocks(
    tables: tuple[Table, Table],
    problem: Problem,
    labels: list[Array],
    counts: tuple[int, int],
    start: Array,
) -> Iterator[list[Split]]:
    """Both sides of the blocks with a pattern inside, in a table without gaps.

    Two small blocks that share a cluster on both sides gain nothing from one split, and the
    singular vectors of the whole matrix miss them. So each block gets its own, by power steps from
    the value ``start`` of each column.
    """
    axes = problem.axes
    levels = [  # Under KL, an entry scales with the own terms of its row and column.
        table.means if problem.is_kl and axis.has_own_terms else np.ones(len(table.u))
        for table, axis in zip(tables, axes, strict=True)
    ]
    members = [labels[a] == np.arange(counts[a])[:, None] for a in (0, 1)]
    weights = [members[a] * tables[a].u for a in (0, 1)]
    masses = [weights[a] * levels[a] for a in (0, 1)]

    def sums(a: int, factors: Array) -> Array:
        factors = np.ascontiguousarray(factors * tables[a].v)
        return times_in_blocks(axes[a], labels[a], labels[1 - a], counts[1 - a], factors).T

    def centred(a: int, vectors: Array) -> Array:
        vectors = vectors - _ratio(vectors @ masses[a].T, masses[a].sum(axis=1))[:, labels[a]]
        return _ratio(vectors, np.abs(vectors).max())

    vectors = [start, centred(1, np.tile(start, (counts[0], 1)))]
    for a in [0, 1] * _POWER_STEPS:
        vectors[a] = centred(a, _ratio(sums(a, vectors[1 - a]), levels[a]))

    def worth(total: Array, mass: Array) -> Array:
        return mass * tables[0].generator.value(_ratio(total, mass))

    gains, whole = np.zeros((2, *counts))
    for right in vectors[1] > 0, vectors[1] <= 0:
        across = sums(0, right * 1.0)
        for left in vectors[0] > 0, vectors[0] <= 0:
            total = weights[0] @ (left * across).T
            gains += worth(total, (masses[0] @ left.T) * (right @ masses[1].T))
            whole += total
    gains -= worth(whole, np.outer(*(mass.sum(axis=1) for mass in masses)))
    # In noise, a split gains about the same for each label that it chooses.
    gains = _ratio(gains, np.add.outer(*(weight.sum(axis=1) for weight in weights)))
    for block in np.argsort(-gains, axis=None, kind="stable")[:_TRIES]:
        c = divmod(int(block), counts[1])
        if gains[c] > _STANDS_OUT * np.median(gains):
            yield [Split(a, c[a], members[a][c[a]] & (vectors[a][c[1 - a]] > 0)) for a in (0, 1)]


def _ratio(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, np.inf)
