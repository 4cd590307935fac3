"""Give each compressed sparse row to the lowest of k affine scores, with a score in each lane."""

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine import lanes
from expfam_bregman.engine.jit import kernel
from expfam_bregman.engine.lanes import DOUBLE_WIDTH, if_less, load, spread, store, take
from expfam_bregman.engine.nearest import DOUBLE, helper


@kernel
def lay_out(
    centers: Array, slopes: Array, walls: Array, heights: Array, columns: Array, terms: Array
) -> None:
    """Cut the scores, and then the oversteps if there are walls, into lines.

    ``terms[0] + x @ columns[line]`` is a line of scores, and ``terms[1]`` is the oversteps at zero.
    A score's error is at most ``terms[2] + terms[3]·‖x‖₁`` for each stored cell. ``terms[4]`` is k
    plus the label, so that a sum of two or more is never less than 2·k. Both arrays come as zeros.
    """
    (k, d), n_lines = centers.shape, terms.shape[1] // DOUBLE_WIDTH
    for first in range(0, k, DOUBLE_WIDTH):
        line, count = first // DOUBLE_WIDTH, min(DOUBLE_WIDTH, k - first)
        for c in range(d):
            for t in range(count):
                columns[line, c, t] = -slopes[np.uint64(first + t), c]
            for t in range(count if len(walls) else 0):
                columns[n_lines + line, c, t] = walls[np.uint64(first + t), c]
    for j in range(k):
        lift, size = 0.0, 0.0
        steepest = zero = spread(0.0)
        for c in range(d):
            lift += slopes[j, c] * centers[j, c]
            size += abs(slopes[j, c] * centers[j, c])
        for c in range(0, d, DOUBLE_WIDTH):
            part = take(slopes, j * d + c, d - c)
            part = if_less(part, zero, part, zero - part)
            steepest = if_less(part, steepest, part, steepest)
        for c in range(walls.shape[1]):
            terms[1, j] -= walls[j, c] * centers[j, c]
        terms[0, j], terms[2, j] = heights[j, 0] + lift, heights[j, 1] + 32 * DOUBLE * size
        terms[3, j], terms[4, j] = -DOUBLE * lanes.least(steepest), k + j
    for j in range(k, terms.shape[1]):
        terms[0, j] = np.inf


@kernel
def lowest(
    data: Array, indices: Array, indptr: Array, columns: Array, terms: Array, k: int
) -> Array:
    """The label of each row under the scores of ``lay_out``, or k if it is in doubt."""
    n_lines, d = terms.shape[1] // DOUBLE_WIDTH, columns.shape[1]
    found, kept = np.empty(len(indptr) - 1, np.int32), np.empty((2, terms.shape[1]))
    walled, never, zero = len(columns) > n_lines, spread(np.inf), spread(0.0)
    for i in range(len(found)):
        start, stop = np.uint64(indptr[i]), np.uint64(indptr[i + 1])
        # Each lane keeps its lowest ceiling, its two lowest floors and the label of the lowest.
        ceilings, floors, seconds, labels = never, never, never, spread(2.0 * k)
        for line in range(n_lines):
            score, norm = load(terms, line), 0.0
            for p in range(start, stop):
                score = score + spread(data[p]) * load(columns, line * d + indices[p])
                norm += abs(data[p])
            if walled:
                wall = n_lines + line
                overstep = load(terms, wall)
                for p in range(start, stop):
                    overstep = overstep + spread(data[p]) * load(columns, wall * d + indices[p])
                store(kept, line, score)
                store(kept, wall, overstep)
                score = if_less(zero, overstep, never, score)
            size = spread(norm * np.int64(stop - start + 4))
            error = load(terms, 2 * n_lines + line) + load(terms, 3 * n_lines + line) * size
            low, high = score - error, score + error
            ceilings = if_less(high, ceilings, high, ceilings)
            loser = if_less(low, floors, floors, low)
            seconds = if_less(seconds, loser, seconds, loser)
            labels = if_less(low, floors, load(terms, 4 * n_lines + line), labels)
            floors = if_less(low, floors, low, floors)
        ceiling = lanes.least(ceilings)
        if walled and ceiling == np.inf:
            found[i] = _least_beyond(kept, k)
            continue
        rivals = if_less(spread(ceiling), floors, zero, labels)
        rivals = if_less(spread(ceiling), seconds, rivals, spread(2.0 * k))
        found[i] = min(int(lanes.total(rivals)) - k, k)
    return found


@helper
def _least_beyond(kept: Array, k: int) -> int:
    """The lowest score, ``kept[0]``, among those of the least overstep, ``kept[1]``."""
    best = 0
    for j in range(k):
        best = j if (kept[1, j], kept[0, j]) < (kept[1, best], kept[0, best]) else best
    return best


@kernel
def transfer(
    data: Array,
    indices: Array,
    indptr: Array,
    weights: Array,
    found: Array,
    labels: Array,
    sums: Array,
) -> None:
    """Give the rows the labels ``found``, and add the change to ``sums``."""
    d = sums.shape[1] - 2
    for i in range(len(found)):
        old, new, weight = labels[i], found[i], weights[i] if len(weights) else 1.0
        labels[i] = new
        if old == new or weight == 0:
            continue
        for j, sign in ((new, 1.0), (old, -1.0)):
            if j >= 0:
                line = sums[j]
                for p in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                    line[np.uint64(indices[p])] += sign * weight * data[p]
                line[d] += sign * weight
                line[d + 1] += sign
