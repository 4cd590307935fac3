"""Squared distances, and the steps of a search under them, with no return to Python in between.

Differences are taken before they are squared, so nothing cancels and no error has to be bounded.
``tiles`` holds points with one in each lane, as ``tiled`` makes them.
"""

from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine import lanes
from expfam_bregman.engine.jit import frozen, kernel
from expfam_bregman.engine.lanes import DOUBLE_WIDTH, if_less, load, put, spread, store, take
from expfam_bregman.engine.nearest import GROUP, helper


def tiled(points: Array) -> Array:
    """Shape (lines, d, DOUBLE_WIDTH), with zeros in the spare lanes."""
    (n, d), spare = points.shape, -len(points) % DOUBLE_WIDTH
    tiles = lanes.aligned(n + spare, d).reshape(-1, d, DOUBLE_WIDTH)
    lines, whole = tiles.transpose(0, 2, 1), n - n % DOUBLE_WIDTH
    lines[: n // DOUBLE_WIDTH] = points[:whole].reshape(-1, DOUBLE_WIDTH, d)
    lines[-1, : n - whole] = points[whole:]
    return tiles


@kernel(inline="always")
def _squares(points: Array, j: int, tiles: Array, line: int) -> tuple[Any, Any, Any, Any]:
    """The distances of a line from ``GROUP`` points, of which the last repeats if they run out."""
    d, last = points.shape[1], len(points) - 1
    j1, j2, j3 = (
        np.uint64(min(j + 1, last)),
        np.uint64(min(j + 2, last)),
        np.uint64(min(j + 3, last)),
    )
    s0 = s1 = s2 = s3 = spread(0.0)
    for c in range(d):
        z = load(tiles, line * d + c)
        z0, z1 = (
            z - spread(np.float64(points[np.uint64(j), c])),
            z - spread(np.float64(points[j1, c])),
        )
        z2, z3 = z - spread(np.float64(points[j2, c])), z - spread(np.float64(points[j3, c]))
        s0, s1, s2, s3 = s0 + z0 * z0, s1 + z1 * z1, s2 + z2 * z2, s3 + z3 * z3
    return s0, s1, s2, s3


def distances(points: Array, tiles: Array, n_lanes: int, scale: float) -> Array:
    """``scale`` times the squared distance of each point from each of the first lanes."""
    _distances(frozen(points), tiles, float(scale), out := np.empty((len(points), n_lanes)))
    return out


@kernel
def _distances(points: Array, tiles: Array, scale: float, out: Array) -> None:
    n, m = out.shape
    for i in range(0, n, GROUP):
        for line in range(len(tiles)):
            squares, first = _squares(points, i, tiles, line), line * DOUBLE_WIDTH
            for t in range(min(GROUP, n - i)):
                put(out, (i + t) * m + first, m - first, spread(scale) * squares[t])


@kernel(inline="always")
def _distance(A: Array, i: int, B: Array, j: int) -> float:
    d, squares = A.shape[1], spread(0.0)
    for c in range(0, d, DOUBLE_WIDTH):
        step = take(A, i * d + c, d - c) - take(B, j * d + c, d - c)
        squares = squares + step * step
    return lanes.total(squares)


@kernel
def assigned(X: Array, centers: Array, labels: Array) -> Array:
    """The squared distance of each row from the centre of its label."""
    gaps = np.empty(len(X))
    for i in range(len(X)):
        gaps[i] = _distance(X, i, centers, labels[i])
    return gaps


@helper
def _average(X: Array, weights: Array, labels: Array, means: Array, masses: Array) -> float:
    """Correct ``means`` from the rows, free of the updates' rounding, and give the objective."""
    (k, d), objective = means.shape, 0.0
    sums = np.zeros((k, d))
    for j in range(k):
        masses[j] = 0.0
    for i in range(len(X)):
        own = np.uint32(labels[i])
        masses[own] += weights[i]
        for c in range(d):
            sums[own, c] += weights[i] * (X[i, c] - means[own, c])
    for j in range(k):
        for c in range(d if masses[j] > 0 else 0):
            means[j, c] += sums[j, c] / masses[j]
    for i in range(len(X)):
        objective += weights[i] * _distance(X, i, means, labels[i])
    return objective


@kernel
def descend(
    X: Array,
    tiles: Array,
    weights: Array,
    tol: float,
    max_iter: int,
    means: Array,
    masses: Array,
    labels: Array,
) -> float:
    """Lloyd's iteration on ``means``, with the stopping rule of ``lloyd``. Gives the objective."""
    (n, d), k = X.shape, len(means)
    # Each group's weighted offsets from its mean, its weight and its size.
    sums, found, gaps = np.zeros((k, d + 2)), np.empty(n + DOUBLE_WIDTH), np.empty(n + DOUBLE_WIDTH)
    for i in range(n):
        labels[i] = -1
    for _ in range(max_iter):
        _nearest(means, tiles, found, gaps)
        n_moved, objective, shift, mass = (
            _regroup(X, weights, found, means, sums, labels),
            0.0,
            0.0,
            0.0,
        )
        for i in range(n):
            objective, mass = objective + weights[i] * gaps[i], mass + weights[i]
        for j in range(k):
            if sums[j, d + 1] == 0:
                shift += _reseed(X, gaps, means[j], sums[j])
                continue
            for c in range(d):
                step, sums[j, c] = sums[j, c] / sums[j, d], 0.0
                means[j, c] += step
                shift += step * step
        if shift < np.inf and (n_moved == 0 or shift * mass * d <= tol * objective):
            break
    return _average(X, weights, labels, means, masses)


@helper
def _nearest(centers: Array, tiles: Array, found: Array, gaps: Array) -> None:
    for line in range(len(tiles)):
        best, label = spread(np.inf), spread(0.0)
        for j in range(0, len(centers), GROUP):
            squares = _squares(centers, j, tiles, line)
            for t in range(GROUP):
                label = if_less(squares[t], best, spread(np.float64(j + t)), label)
                best = if_less(squares[t], best, squares[t], best)
        store(found, line, label)
        store(gaps, line, best)


@helper
def _regroup(
    X: Array, weights: Array, found: Array, means: Array, sums: Array, labels: Array
) -> int:
    (n, d), n_moved = X.shape, 0
    for first in range(0, n, DOUBLE_WIDTH):
        stop, changed = min(first + DOUBLE_WIDTH, n), False
        for i in range(np.uint64(first), np.uint64(stop)):
            changed |= np.int32(found[i]) != labels[i]
        for i in range(np.uint64(first), np.uint64(stop if changed else first)):
            old, new = labels[i], np.int32(found[i])
            if old == new:
                continue
            labels[i], n_moved = new, n_moved + 1
            for side in range(1 + (old >= 0)):
                j, sign = np.uint32(old if side else new), -1.0 if side else 1.0
                for c in range(d):
                    sums[j, c] += sign * weights[i] * (X[i, c] - means[j, c])
                sums[j, d] += sign * weights[i]
                sums[j, d + 1] += sign
    return n_moved


@helper
def _reseed(X: Array, gaps: Array, mean: Array, sums: Array) -> float:
    """Move an empty group to the farthest row. The result is infinite unless there is none."""
    far = 0
    for i in range(len(X)):
        far = i if gaps[i] > gaps[far] else far
    for c in range(len(sums)):
        sums[c] = 0.0
    if not gaps[far] > 0:
        return 0.0
    for c in range(len(mean)):
        mean[c] = X[far, c]
    gaps[far] = 0.0
    return np.inf


@kernel
def exchange(
    X: Array, weights: Array, gaps: Array, means: Array, masses: Array, labels: Array
) -> float:
    """Move each row in turn if that pays once both means have followed, and give the objective.

    ``gaps[j, i]`` is the distance of row i from mean j beforehand, and picks the move to try.
    """
    k, d = means.shape
    for i in range(len(X)):
        old, w = labels[i], weights[i]
        if not masses[old] > w * (1 + 1e-9):
            continue
        # A row that is nearly worth moving may be so by now.
        new, leaving = old, masses[old] / (masses[old] - w)
        cheapest = 1.1 * leaving * gaps[old, i]
        for j in range(k):
            if gaps[j, i] * masses[j] < cheapest * (masses[j] + w) and j != old:
                new, cheapest = j, gaps[j, i] * masses[j] / (masses[j] + w)
        if new == old:
            continue
        joining = masses[new] / (masses[new] + w)
        if joining * _distance(X, i, means, new) < leaving * _distance(X, i, means, old):
            labels[i], masses[old], masses[new] = new, masses[old] - w, masses[new] + w
            for c in range(d):
                means[old, c] -= (X[i, c] - means[old, c]) * (w / masses[old])
                means[new, c] += (X[i, c] - means[new, c]) * (w / masses[new])
    return _average(X, weights, labels, means, masses)


@kernel
def merge(means: Array, masses: Array, count: int) -> None:
    """Join the cheapest pair ``count`` times, as Ward's method does. The rest close ranks."""
    for k in range(len(means), len(means) - count, -1):
        a, b, cheapest = 0, 1, np.inf
        for j in range(k):
            for i in range(j):
                cost = _distance(means, i, means, j) / (1 / masses[i] + 1 / masses[j])
                if cost < cheapest:
                    a, b, cheapest = i, j, cost
        share = masses[b] / (masses[a] + masses[b]) if masses[b] > 0 else 0.0
        for c in range(means.shape[1]):
            means[a, c] += share * (means[b, c] - means[a, c])
            means[b, c] = means[k - 1, c]
        masses[a] += masses[b]
        masses[b] = masses[k - 1]
