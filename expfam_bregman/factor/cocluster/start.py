"""First labels. They depend on what a row holds, and not on where or how often it stands."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.engine.centres import nearest_centre, rough_centres
from expfam_bregman.engine.spectral import leading_triplets
from expfam_bregman.factor.cocluster.model import Basis, Detail, interior_mean
from expfam_bregman.factor.cocluster.table import Table

_SHRINKAGE = 0.2
_LLOYD_STEPS = 10
_SAMPLE = 10_000  # The most points that k-means looks at.


@dataclass(frozen=True)
class Points:
    """The rows as weighted points, whose squared distances are roughly their losses."""

    coordinates: Array
    weights: Array


def embed(
    tables: tuple[Table, Table], basis: Basis, counts: tuple[int, int], rng: np.random.Generator
) -> list[Points]:
    """Rows and columns along the leading directions of what their own terms leave unexplained.

    For KL and basis 5 this is correspondence analysis, and for squared loss it is PCA.
    """
    generator = tables[0].generator
    centre = interior_mean(generator, tables[0].overall)
    totals = [table.margins.weight[:, 0] for table in tables]
    means = [np.nan_to_num(table.means, nan=centre) for table in tables]
    if not basis.blocks:
        parts = zip(means, totals, tables, strict=True)
        return [Points((mean - centre)[:, None], total * table.u) for mean, total, table in parts]

    details = basis.rows, basis.columns
    a, b = (m if own else np.full(len(m), centre) for m, own in zip(means, details, strict=True))
    if generator.domain.low >= 0:
        left, right = a[:, None] / centre, b[:, None]
    else:
        left, right = np.c_[a - centre, np.ones(len(a))], np.c_[np.ones(len(b)), b]
    roots = [_precision_roots(generator, m, centre) for m in (a, b)]
    masses = [total * table.u for total, table in zip(totals, tables, strict=True)]
    scales = [r / np.sqrt(np.where(m > 0, m, np.inf)) for r, m in zip(roots, masses, strict=True)]
    rank = sum(counts) if basis.rows == Detail.BY_CLUSTER else min(counts)
    unit = np.sqrt(generator.curvature(np.array([centre])))
    U, s, V = leading_triplets(
        partial(_residuals_times, tables[0], left, right, unit * scales[0], scales[1]),
        partial(_residuals_times, tables[1], right, left, scales[1], unit * scales[0]),
        tables[0].shape,
        rank,
        rng,
    )
    return [
        Points(vectors * s * scale[:, None], mass / np.where(root > 0, root, np.inf) ** 2)
        for vectors, scale, mass, root in zip((U, V), scales, masses, roots, strict=True)
    ]


def _residuals_times(
    table: Table, left: Array, right: Array, row_scales: Array, column_scales: Array, V: Array
) -> Array:
    """The weighted and scaled difference between the data and left @ right.T, times V."""
    V = column_scales[:, None] * V
    product = table.sums @ V
    for a, b in zip(left.T, right.T, strict=True):
        product -= a[:, None] * (table.weights @ (b[:, None] * V))
    product *= (row_scales * table.u)[:, None]
    return product


def _precision_roots(generator: Separable, means: Array, overall: float) -> Array:
    """√φ″ at the mean of each row or column, relative to that at the ``overall`` mean.

    A row scaled by this has about the noise of any other. The means are first shrunk towards the
    overall one, which keeps nearly empty rows from taking the leading directions.
    """
    means = means + _SHRINKAGE * (overall - means)
    with np.errstate(all="ignore"):
        roots = np.sqrt(generator.curvature(means) / generator.curvature(np.array([overall])))
    return np.where(np.isfinite(roots), roots, 0.0)


def spectral_labels(points: Points, kinds: Array, count: int, rng: np.random.Generator) -> Array:
    """A few steps of k-means from greedy k-means++ seeds."""
    chosen = np.flatnonzero((kinds >= 0) & (points.weights > 0))
    if len(chosen) < count or not points.coordinates.any():
        return random_labels(kinds, count, rng)
    chosen = chosen[np.argsort(kinds[chosen], kind="stable")]
    weights = points.weights[chosen] / points.weights[chosen].sum()
    if len(chosen) > (size := max(_SAMPLE, 20 * count)):
        chosen, weights = rng.choice(chosen, size, p=weights), np.full(size, 1 / size)
    (centres,) = rough_centres(points.coordinates[chosen], weights, count, rng, _LLOYD_STEPS)
    return nearest_centre(points.coordinates, centres)


def random_labels(kinds: Array, count: int, rng: np.random.Generator) -> Array:
    """Clusters with equal numbers of distinct rows."""
    return (rng.permutation(max(kinds.max() + 1, 1)) % count)[kinds]
