"""Kernels that give each row to the lowest of k affine scores, and keep the sums of each group.

Dense rows are screened in single precision, a tile at a time, with a bound on the rounding error.
What the screen cannot decide is scored again in double precision, and what is still a tie is
handed back as doubtful. A score is infinite for a row that lies beyond one of its *walls*; if all
are, the row takes the score whose walls it oversteps least.

``sums`` has one line for each group: the weighted sum of each column, the weight, and the number
of rows with weight. Kernels add the change to it, so a row that keeps its label costs nothing. A
label of −1 means none yet, and an empty ``weights`` means all ones. Indices are unsigned where it
matters, because the test for a negative index keeps a loop from being vectorised.
"""

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.jit import kernel
from expfam_bregman.engine.lanes import DOUBLE_WIDTH, WIDTH, if_less, load, spread, store

SINGLE, DOUBLE = 2.0**-24, 2.0**-52
_UP, _DOWN = np.float32(1 + 4 * SINGLE), np.float32(1 - 4 * SINGLE)
_FAR = 1e30  # Scores are scaled to about one, so this stands for infinity and still multiplies.
_ZERO, _UNKNOWN = np.float32(0), np.float32(-np.inf)
GROUP = 4  # Scores are screened this many at a time, so their number is padded to a multiple.
# Only kernels call these, and each entry point for Python takes time to compile.
_helper = kernel(no_cpython_wrapper=True, no_cfunc_wrapper=True)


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
    n, d = X.shape
    k, bounded = len(centers), len(bounds) > 0
    rows, found = np.empty(n + 1, np.uint32), np.empty(WIDTH, np.uint32)
    # Lines start where the cache's do, which doubles the speed at which they load.
    work = np.zeros((d + len(screen) + 5) * WIDTH, np.float32)
    start = np.int64(64 - work.ctypes.data % 64) // 4
    lines = work[start : start + len(work) - WIDTH].reshape(-1, WIDTH)
    ranks, tile, scores = lines[:4], lines[4 : 4 + d], lines[4 + d :]
    n_stale, n_doubtful = _stale(labels, bounds, drift, rows), 0
    for first in range(0, n_stale, WIDTH):
        count = min(WIDTH, n_stale - first)
        taken = rows[first : first + count]
        _screen(X, taken, frame, screen, terms, tile, scores, ranks)
        for t in range(count):
            i, j, norm = taken[t], np.uint32(ranks[2, t]), ranks[3, t]
            error = np.float32(2) * (terms[j, 1] * norm + terms[j, 2])
            lead, found[t] = ranks[1, t] - ranks[0, t] - error, j
            if terms[j, 3] or not lead > 0:
                found[t] = _rescore(
                    X[i], j, lead, error, scores[:, t], terms, centers, slopes, walls, heights
                )
                if found[t] != j:
                    lead, j = _UNKNOWN, np.uint32(min(found[t], k - 1))
            if bounded:
                # A row without weight has no say in its centre, which may put a wall before it.
                bounds[i, 0] = lead if len(weights) == 0 or weights[i] > 0 else _UNKNOWN
                square = 0.0
                for c in range(d):
                    step = (X[i, c] - centers[j, c]) * frame[1, c]
                    square += step * step
                bounds[i, 1] = np.sqrt(np.float32(square)) * _UP
        transfer(X, weights, taken, found, labels, origin, sums)
        for t in range(count):
            if found[t] == k:
                rows[n_doubtful] = taken[t]
                n_doubtful += 1
    return rows[:n_doubtful]


@_helper
def _stale(labels: Array, bounds: Array, drift: Array, rows: Array) -> int:
    """Carry the bounds over to the new scores, and list the rows that must be scored."""
    if len(drift) == 0 or len(bounds) == 0:
        for i in range(len(labels)):
            rows[i] = i
        return len(labels)
    for i in range(len(labels)):
        j = np.uint32(labels[i])
        radius = (bounds[i, 1] + drift[j, 0]) * _UP
        lead = bounds[i, 0] * _DOWN - drift[j, 1] - drift[j, 2] * radius
        lead = drift[j, 4] if drift[j, 4] < lead else lead
        bounds[i, 0], bounds[i, 1] = lead, radius
        rows[i] = not ((lead > 0) & (radius <= drift[j, 3]))
    count = 0
    for i in range(len(labels)):
        stale = rows[i]
        rows[np.uint64(count)] = i
        count += stale
    return count


@_helper
def _screen(
    X: Array,
    rows: Array,
    frame: Array,
    screen: Array,
    terms: Array,
    tile: Array,
    scores: Array,
    ranks: Array,
) -> None:
    """Fill ``scores``, each less its possible error, with one row of ``X`` in each lane.

    The lines of ``ranks`` get the lowest score, the next, the lowest's label, and the row's norm.
    """
    d, squares = len(tile), spread(_ZERO)
    for t in range(len(rows)):
        i = rows[t]
        for c in range(d):
            tile[c, t] = (X[i, c] - frame[0, c]) * frame[1, c]
    for c in range(d):
        squares = squares + load(tile, c) * load(tile, c)
    store(ranks, 3, squares)
    for t in range(WIDTH):
        ranks[3, t] = np.sqrt(ranks[3, t])
    for j in range(0, len(screen), GROUP):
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
    best, second, label, norms = (
        spread(np.float32(_FAR)),
        spread(np.float32(_FAR)),
        spread(_ZERO),
        load(ranks, 3),
    )
    for j in range(len(terms)):
        score = spread(terms[j, 0]) - load(scores, j) - spread(terms[j, 1]) * norms
        store(scores, j, score)
        loser = if_less(score, best, best, score)
        second = if_less(loser, second, loser, second)
        label, best = (
            if_less(score, best, spread(np.float32(j)), label),
            if_less(score, best, score, best),
        )
    store(ranks, 0, best)
    store(ranks, 1, second)
    store(ranks, 2, label)


@_helper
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


@_helper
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


@kernel
def scale_planes(
    centers: Array,
    slopes: Array,
    walls: Array,
    heights: Array,
    frame: Array,
    per_score: float,
    scaled: Array,
    levels: Array,
    screen: Array,
    terms: Array,
) -> None:
    """Express the scores in z = (x − frame[0])·frame[1], with each wall eased to a steep slope.

    ``levels[0, j] − scaled[j]·z`` is a floor under score j times ``per_score``, and equal to it
    within ``levels[1, j]`` for a row that oversteps no wall. ``screen`` is ``scaled`` in single
    precision. Its ``terms`` are the lowest that the level can be, the error for each unit of ‖z‖,
    the error of the level, and whether there is a wall.
    """
    k, d = centers.shape
    steep, lowest, total = 0.0, np.inf, 0.0
    for j in range(k):
        for c in range(d):
            scaled[j, c] = slopes[j, c] * per_score / frame[1, c]
            steep = max(steep, 2 * abs(scaled[j, c]))
    for j in range(k):
        level, size, square, walled = heights[j, 0] * per_score, 0.0, 0.0, 0.0
        for c in range(d):
            wall = walls[j, c] if len(walls) else 0.0
            slope = scaled[j, c] - steep * wall
            lift = slope * ((centers[j, c] - frame[0, c]) * frame[1, c])
            scaled[j, c] = screen[j, c] = slope
            level, size, square = level + lift, size + abs(lift), square + slope * slope
            walled += abs(wall)
        levels[0, j], levels[1, j] = level, heights[j, 1] * per_score + (d + 4) * DOUBLE * size
        terms[j, 1], terms[j, 3] = (d + 8) * SINGLE * np.sqrt(square), walled
        lowest, total = min(lowest, level), total + abs(level) + levels[1, j] + np.sqrt(square)
    for j in range(k):
        levels[0, j] -= lowest
        error = levels[1, j] + 6 * SINGLE * levels[0, j] + 1 / _FAR
        # Beyond the range of single precision, the screen decides nothing.
        terms[j, 0], terms[j, 2] = levels[0, j] - error, error if total < _FAR else np.inf


@kernel
def drift_table(
    before: Array, after: Array, slopes: Array, turns: Array, errors: Array, drift: Array
) -> None:
    """How far the lead of a row in each group can have shrunk, by Cauchy-Schwarz.

    ``before[a, j]`` and ``after[a, j]`` are the old and the new score j at the new centre a.
    ``slopes`` and ``turns`` are the Gram matrices of the new slopes and of their changes. The
    columns of ``drift`` are the centre's step, the loss of lead at the centre, the further loss
    for each unit of radius, a radius, and the lead that rows within it keep over the distant
    rivals, whose drift then does not count. The step and the radius come in; the rest is filled.
    """
    k = len(drift)
    for a in range(k):
        reach, loss, turn, floor = np.float64(drift[a, 3]), -_FAR, 0.0, _FAR
        for j in range(k):
            if j == a:
                continue
            lead = after[a, j] - after[a, a] - errors[a] - errors[j]
            tilt = (slopes[a, a] + slopes[j, j]) * (1 + 1e-10) - 2 * slopes[a, j]
            if lead > 0 and tilt * reach * reach < 0.64 * lead * lead:
                floor = min(floor, lead - np.sqrt(tilt) * reach)
            else:
                loss = max(loss, before[a, j] - before[a, a] - lead)
                turn = max(turn, (turns[a, a] + turns[j, j]) * (1 + 1e-10) - 2 * turns[a, j])
        drift[a, 1], drift[a, 2] = loss + 4 * SINGLE * abs(loss), np.sqrt(turn) * _UP
        drift[a, 3], drift[a, 4] = reach if floor < _FAR else _FAR, floor * _DOWN


@kernel
def lowest_sparse(
    data: Array, indices: Array, indptr: Array, columns: Array, at_zero: Array, errors: Array
) -> Array:
    """The lowest score of each compressed row, or k if it is in doubt.

    ``at_zero + x @ columns`` gives the k scores and then, if there are walls, the k oversteps.
    Both are cut into lines: ``columns`` has shape (lines, d, DOUBLE_WIDTH). The error of score j
    is at most ``errors[0, j] + errors[1, j]·‖x‖₁`` for each stored cell.
    """
    assert columns.shape[2] == DOUBLE_WIDTH
    k = errors.shape[1]
    found, scores = np.empty(len(indptr) - 1, np.uint32), np.zeros(2 * k + DOUBLE_WIDTH)
    for i in range(len(found)):
        start, stop, norm = np.uint64(indptr[i]), np.uint64(indptr[i + 1]), 0.0
        for line in range(len(columns)):
            total, first, norm = load(at_zero, line), line * columns.shape[1], 0.0
            for p in range(start, stop):
                total = total + spread(data[p]) * load(columns, first + indices[p])
                norm += abs(data[p])
            store(scores, line, total)
        norm *= stop - start + 4
        winner, least, best, rival = 0, np.inf, np.inf, np.inf
        for j in range(k):
            beyond = max(scores[k + j], 0.0)
            # Written without branches, since the winner is unpredictable.
            better = (beyond < least) | ((beyond == least) & (scores[j] < best))
            winner += better * (j - winner)
            least, best = min(least, beyond), scores[np.uint64(winner)]
        scores[np.uint64(winner)] = np.inf
        for j in range(k):
            floor = scores[j] - errors[0, j] - errors[1, j] * norm
            rival = min(rival, floor if scores[k + j] <= 0 else np.inf)
        sure = least > 0 or best + errors[0, winner] + errors[1, winner] * norm < rival
        found[i] = winner if sure else k
    return found


@kernel
def transfer_sparse(
    data: Array,
    indices: Array,
    indptr: Array,
    weights: Array,
    found: Array,
    labels: Array,
    sums: Array,
) -> None:
    """``transfer`` for every compressed row."""
    d = sums.shape[1] - 2
    for i in range(len(found)):
        old, new, weight = labels[i], np.int32(found[i]), weights[i] if len(weights) else 1.0
        labels[i] = new
        if old == new or weight == 0 or d < 0:
            continue
        for j, sign in ((new, 1.0), (old, -1.0)):
            if j >= 0:
                line = sums[j]
                for p in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                    line[np.uint64(indices[p])] += sign * weight * data[p]
                line[d] += sign * weight
                line[d + 1] += sign
