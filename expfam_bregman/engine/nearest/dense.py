"""Give each dense row to the lowest of k affine scores, and keep the sums of each group.

Rows are screened in single precision, a tile at a time, with a bound on the rounding error. What
the screen cannot decide is scored again in double precision, and what is still a tie is handed back
as doubtful. Indices are unsigned where it matters, because the test for a negative index keeps a
loop from being vectorised.
"""

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine import lanes
from expfam_bregman.engine.jit import kernel
from expfam_bregman.engine.lanes import DOUBLE_WIDTH, WIDTH, if_less, load, spread, store, take
from expfam_bregman.engine.nearest import DOUBLE, DOWN, FAR, GROUP, UP, helper

_ZERO, _UNKNOWN = np.float32(0), np.float32(-np.inf)
_NARROW = 4  # Rows of up to this many cells are quicker to read one cell at a time.


@kernel
def sweep(
    X: Array,
    weights: Array,
    labels: Array,
    bounds: Array,
    drift: Array,
    origin: Array,
    sums: Array,
    frame: Array,
    screen: Array,
    terms: Array,
    centers: Array,
    slopes: Array,
    walls: Array,
    heights: Array,
) -> Array:
    """Update ``labels``, ``bounds`` and ``sums``, and return the rows that are left in doubt.

    ``bounds`` holds for each row a floor under its lead over every other score, and a ceiling on
    its distance from its centre. Rows whose lead outlasts the ``drift`` are skipped. Score j is
    ``heights[j, 0] − slopes[j]·(x − centers[j])``, and ``scale_planes`` explains the screen.
    """
    (n, d), k = X.shape, len(centers)
    rows, found = np.empty(n + 1, np.uint32), np.empty(WIDTH, np.uint32)
    padded = d + -d % DOUBLE_WIDTH
    # Lines start where the cache's do, which doubles the speed at which they load.
    work = np.zeros((padded + len(screen) + DOUBLE_WIDTH + 6) * WIDTH, np.float32)
    start = np.int64(64 - work.ctypes.data % 64) // 4
    lines = work[start : start + len(work) - WIDTH].reshape(-1, WIDTH)
    ranks, tile, square = lines[:5], lines[5 : 5 + padded], lines[-DOUBLE_WIDTH:]
    scores = lines[5 + padded : -DOUBLE_WIDTH]
    leads, margins, winners, radii = ranks[0], ranks[1], ranks[2], ranks[4]
    n_stale, n_doubtful = _stale(labels, bounds, drift, rows), 0
    for first in range(0, n_stale, WIDTH):
        count = min(WIDTH, n_stale - first)
        taken, coming = rows[first : first + count], rows[first + count : n_stale][:WIDTH]
        _gather(X, taken, frame, square, tile)
        _screen(X, coming, screen, terms, tile, scores, ranks)
        unsure = len(walls) > 0
        for t in range(count):
            found[t] = np.int32(winners[t])
            unsure |= not leads[t] > 0
        for t in range(count if unsure else 0):
            j, lead = found[t], leads[t]
            if terms[j, 3] or not lead > 0:
                exact = terms, centers, slopes, walls, heights
                found[t] = _rescore(X[taken[t]], j, lead, margins[t], scores[:, t], *exact)
                leads[t] = lead if found[t] == j else _UNKNOWN
        if len(bounds):
            _measure(X, taken, found, centers, frame, radii)
            for t in range(count):
                i = taken[t]
                # A row without weight has no say in its centre, which may put a wall before it.
                bounds[i, 0] = leads[t] if len(weights) == 0 or weights[i] > 0 else _UNKNOWN
                bounds[i, 1] = radii[t]
        transfer(X, weights, taken, found, labels, origin, sums)
        for t in range(count if unsure else 0):
            if found[t] == k:
                rows[n_doubtful] = taken[t]
                n_doubtful += 1
    return rows[:n_doubtful]


@helper
def _stale(labels: Array, bounds: Array, drift: Array, rows: Array) -> int:
    """Carry the bounds over to the new scores, and list the rows that must be scored."""
    if len(drift) == 0 or len(bounds) == 0:
        for i in range(len(labels)):
            rows[i] = i
        return len(labels)
    count = 0
    for i in range(len(labels)):
        j = np.uint32(labels[i])
        radius = (bounds[i, 1] + drift[j, 0]) * UP
        lead = bounds[i, 0] * DOWN - drift[j, 1] - drift[j, 2] * radius
        lead = drift[j, 4] if drift[j, 4] < lead else lead
        bounds[i, 0], bounds[i, 1] = lead, radius
        rows[np.uint64(count)] = i
        count += not ((lead > 0) & (radius <= drift[j, 3]))
    return count


@helper
def _gather(X: Array, rows: Array, frame: Array, square: Array, tile: Array) -> None:
    """Put one row in each lane of ``tile``, as (x − frame[0])·frame[1]."""
    d, side = X.shape[1], DOUBLE_WIDTH
    if d <= _NARROW:
        for c in range(d):
            zero, unit = frame[0, c], frame[1, c]
            for t in range(len(rows)):
                tile[c, t] = (X[rows[t], c] - zero) * unit
        return
    for first in range(0, len(rows), side):
        for c in range(0, d, side):
            origin, scale = take(frame, c, d - c), take(frame, d + c, d - c)
            for t in range(min(side, len(rows) - first)):
                x = take(X, rows[np.uint64(first + t)] * d + c, d - c)
                lanes.put(square, t * side, side, (x - origin) * scale)
            lanes.transpose(square, tile, c * WIDTH + first, WIDTH)


@helper
def _measure(
    X: Array, rows: Array, found: Array, centers: Array, frame: Array, radii: Array
) -> None:
    """Fill ``radii`` with a ceiling on each row's distance from its centre, in the frame."""
    d, last = X.shape[1], np.uint32(len(centers) - 1)
    for t in range(len(rows)):
        i, j, square = rows[t], min(found[t], last), 0.0
        if d <= _NARROW:
            for c in range(_NARROW):
                if c < d:
                    square += ((X[i, c] - centers[j, c]) * frame[1, c]) ** 2
        else:
            squares = spread(0.0)
            for c in range(0, d, DOUBLE_WIDTH):
                step = take(X, i * d + c, d - c) - take(centers, j * d + c, d - c)
                step = step * take(frame, d + c, d - c)
                squares = squares + step * step
            square = lanes.total(squares)
        radii[t] = square
    for t in range(WIDTH):
        radii[t] = np.sqrt(radii[t]) * UP


@helper
def _screen(
    X: Array, coming: Array, screen: Array, terms: Array, tile: Array, scores: Array, ranks: Array
) -> None:
    """Fill ``scores``, each less its possible error, while the ``coming`` rows of ``X`` arrive.

    The lines of ``ranks`` get the winner's sure lead, its error, its label, and the row's norm.
    """
    d, squares = X.shape[1], spread(_ZERO)
    for c in range(d):
        squares = squares + load(tile, c) * load(tile, c)
    store(ranks, 3, squares)
    for t in range(WIDTH):
        ranks[3, t] = np.sqrt(ranks[3, t])
    share, fetched = 1 + WIDTH * GROUP // len(screen) if d > 2 * _NARROW else 0, 0
    for j in range(0, len(screen), GROUP):
        for t in range(fetched, min(fetched + share, len(coming))):
            for c in range(0, d + 64 // X.itemsize - 1, 64 // X.itemsize):
                lanes.prefetch(X, coming[np.uint64(t)] * d + min(c, d - 1))
        fetched += share
        s0 = s1 = s2 = s3 = spread(_ZERO)
        for c in range(d):
            z = load(tile, c)
            s0 = s0 + z * spread(screen[np.uint64(j), c])
            s1 = s1 + z * spread(screen[np.uint64(j + 1), c])
            s2 = s2 + z * spread(screen[np.uint64(j + 2), c])
            s3 = s3 + z * spread(screen[np.uint64(j + 3), c])
        store(scores, j, s0)
        store(scores, j + 1, s1)
        store(scores, j + 2, s2)
        store(scores, j + 3, s3)
    best = second = spread(np.float32(FAR))
    label, margin, norms = spread(_ZERO), spread(np.float32(np.inf)), load(ranks, 3)
    for j in range(len(terms)):
        error = spread(terms[j, 1]) * norms
        score = spread(terms[j, 0]) - load(scores, j) - error
        store(scores, j, score)
        loser = if_less(score, best, best, score)
        second = if_less(loser, second, loser, second)
        label = if_less(score, best, spread(np.float32(j)), label)
        margin = if_less(score, best, error + spread(terms[j, 2]), margin)
        best = if_less(score, best, score, best)
    store(ranks, 0, second - best - (margin + margin))
    store(ranks, 1, margin + margin)
    store(ranks, 2, label)


@helper
def _rescore(
    x: Array,
    favourite: int,
    lead: float,
    margin: float,
    screened: Array,
    terms: Array,
    centers: Array,
    slopes: Array,
    walls: Array,
    heights: Array,
) -> int:
    """The winner in double precision among those that the screen leaves a chance, or k."""
    ceiling = np.inf
    if _overstep(x, centers, walls, terms, favourite) == 0:
        if lead > 0:
            return favourite
        ceiling = screened[favourite] + margin
    winner, least, best, best_error, rival = len(centers), np.inf, np.inf, 0.0, np.inf
    for j in range(len(centers)):
        if screened[j] > ceiling:
            continue
        beyond = _overstep(x, centers, walls, terms, np.uint32(j))
        score, error = heights[j, 0], heights[j, 1]
        for c in range(len(x)):
            term = slopes[j, c] * (x[c] - centers[j, c])
            score -= term
            error += abs(term) * ((len(x) + 4) * DOUBLE)
        if beyond < least or (beyond == least and score < best):
            rival = np.inf if beyond < least else min(rival, best - best_error)
            winner, least, best, best_error = j, beyond, score, error
        elif beyond == least:
            rival = min(rival, score - error)
    return winner if least > 0 or best + best_error < rival else len(centers)


@helper
def _overstep(x: Array, centers: Array, walls: Array, terms: Array, j: int) -> float:
    total = 0.0
    if terms[j, 3]:
        for c in range(len(x)):
            total += walls[j, c] * (x[c] - centers[j, c])
    return total


@kernel
def transfer(
    X: Array, weights: Array, rows: Array, found: Array, labels: Array, origin: Array, sums: Array
) -> None:
    """Give ``rows`` the labels ``found``, unless that is k. ``sums`` may have no columns."""
    k, d = len(sums), X.shape[1]
    for t in range(len(rows)):
        i, new = rows[t], found[t]
        old, weight = labels[i], weights[i] if len(weights) else 1.0
        if new == k or np.int32(new) == old:
            continue
        labels[i] = new
        if weight == 0 or sums.shape[1] == 0:
            continue
        for c in range(d):
            sums[new, c] += weight * (X[i, c] - origin[c])
        sums[new, d] += weight
        sums[new, d + 1] += 1
        if old >= 0:
            j = np.uint32(old)
            for c in range(d):
                sums[j, c] -= weight * (X[i, c] - origin[c])
            sums[j, d] -= weight
            sums[j, d + 1] -= 1
