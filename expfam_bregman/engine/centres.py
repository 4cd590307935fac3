"""Quick Euclidean k-means, from which other solvers take their first labels."""

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.jit import frozen, kernel
from expfam_bregman.engine.nearest import euclid
from expfam_bregman.engine.seeding import plus_plus
from expfam_bregman.threads import spans

_CELLS = 1 << 16


def rough_centres(
    points: Array, weights: Array, count: int, rng: np.random.Generator, *n_moves: int
) -> Array:
    """Sets of greedy k-means++ seeds, each moved up to ``n_moves`` times to its points' means."""
    points = np.ascontiguousarray(points, float)
    norms = np.vecdot(points, points)

    def squares(rows: Array) -> Array:
        return np.maximum(norms[rows, None] + norms - 2 * points[rows] @ points.T, 0.0).T

    sets = points[plus_plus(squares, weights, count, len(n_moves), rng, 2 + int(np.log(count)))]
    for centres, most in zip(sets, n_moves, strict=True):
        labels = np.full(len(points), -1)
        for _ in range(most):
            if not _relabel(points @ centres.T, centres, labels):
                break
            _recentre(frozen(points), frozen(weights), labels, centres)
    return sets


def merged_centres(points: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Three times too many centres, merged by Ward's rule. Seeds alone miss some of many groups."""
    spare = min(2 * count, max(len(points) - count, 0))
    (centres,) = rough_centres(points, weights, count + spare, rng, 3)
    masses = np.bincount(nearest_centre(points, centres), weights, len(centres))
    euclid.merge(centres, masses, spare)
    return centres[:count]


def nearest_centre(points: Array, centres: Array) -> Array:
    labels = np.zeros(len(points), np.intp)
    for span in spans(len(points), _CELLS // len(centres)):
        _relabel(points[span] @ centres.T, centres, labels[span])
    return labels


@kernel
def _relabel(products: Array, centres: Array, labels: Array) -> bool:
    """Give each point its nearest centre, and say whether any label changed."""
    halves, changed = np.zeros(len(centres)), False
    for c in range(len(centres)):
        for j in range(centres.shape[1]):
            halves[c] += centres[c, j] ** 2 / 2
    for i in range(len(labels)):
        best, least = 0, np.inf
        for c in range(len(centres)):
            gap = halves[c] - products[i, c]
            best, least = c if gap < least else best, min(gap, least)
        changed |= labels[i] != best
        labels[i] = best
    return changed


@kernel
def _recentre(points: Array, weights: Array, labels: Array, centres: Array) -> None:
    """Move each centre that has points to their mean."""
    sums, masses = np.zeros(centres.shape), np.zeros(len(centres))
    for i, c in enumerate(labels):
        masses[c] += weights[i]
        for j in range(points.shape[1]):
            sums[c, j] += weights[i] * points[i, j]
    for c in range(len(centres)):
        for j in range(points.shape[1] if masses[c] > 0 else 0):
            centres[c, j] = sums[c, j] / masses[c]
