"""From centres to the affine scores that rank them, and how far those move between passes."""

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.jit import kernel
from expfam_bregman.engine.lanes import DOUBLE_WIDTH, if_less, least, load, spread
from expfam_bregman.engine.nearest import DOUBLE, DOWN, FAR, SINGLE, UP, helper


@kernel
def nearest_zero(values: Array) -> Array:
    """In each column's range, the point nearest zero. Subtracting it enlarges no entry."""
    k, d = values.shape
    out = np.empty(d)
    for c in range(d):
        out[c] = values[0, c]
    for j in range(1, k):
        for c in range(d):
            value, kept = values[j, c], out[c]
            low, high = (value, kept) if value < kept else (kept, value)
            out[c] = low if low > 0 else high if high < 0 else 0.0
    return out


@kernel
def level(
    centers: Array,
    corner: Array,
    points: Array,
    potentials: Array,
    sizes: Array,
    slopes: Array,
    tilted: Array,
    heights: Array,
) -> None:
    """Take from the tangents a tilt that all share, which changes no winner and saves digits.

    φ, the size of its terms and its gradient are those at ``points``, the centres less any shift.
    The columns of ``heights`` get each score at its centre, and the error of that.
    """
    k, d = centers.shape
    tilt = nearest_zero(slopes)
    for j in range(k):
        lift, size = 0.0, sizes[j]
        for c in range(d):
            tilted[j, c] = slopes[j, c] - tilt[c]
            lift += (centers[j, c] - corner[c]) * tilt[c]
            size += abs(slopes[j, c] * points[j, c])
        heights[j, 0], heights[j, 1] = lift - potentials[j], (8 + np.sqrt(d)) * DOUBLE * size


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
        error = levels[1, j] + 6 * SINGLE * levels[0, j] + 1 / FAR
        # Beyond the range of single precision, the screen decides nothing.
        terms[j, 0], terms[j, 2] = levels[0, j] - error, error if total < FAR else np.inf


@kernel
def drift_table(
    centers: Array,
    frame: Array,
    slopes: Array,
    levels: Array,
    old_centers: Array,
    old_frame: Array,
    old_slopes: Array,
    old_levels: Array,
    turns: Array,
    drift: Array,
    first: int,
    stop: int,
) -> bool:
    """How far the lead of a row in each group can have shrunk, by Cauchy-Schwarz.

    The planes are those of ``scale_planes``, in the same units, and ``turns`` is the change in the
    slopes. The columns of ``drift`` are the centre's step, the loss of lead at the centre, the
    further loss for each unit of radius, a radius, and the lead that rows within it keep over the
    distant rivals, whose drift then does not count. The radius comes in, and the rest is filled
    from ``first`` to ``stop``. The result says whether all is finite.
    """
    (k, d), count = centers.shape, stop - first
    here, there = np.empty((count, d)), np.empty((count, d))
    for t in range(count):
        a, square = first + t, 0.0
        for c in range(d):
            here[t, c] = (centers[a, c] - frame[0, c]) * frame[1, c]
            there[t, c] = (centers[a, c] - old_frame[0, c]) * frame[1, c]
            square += ((centers[a, c] - old_centers[a, c]) * frame[1, c]) ** 2
        drift[a, 0] = np.sqrt(square)
    # Entry (t, j) is what score j falls short of its level at a new centre.
    after, before = here @ slopes.T, there @ old_slopes.T
    tilts, twists = slopes[first:stop] @ slopes.T, turns[first:stop] @ turns.T
    own_tilts, own_twists, errors, check = np.empty(k), np.empty(k), np.empty(k), 0.0
    for j in range(k):
        tilt, twist = 0.0, 0.0
        for c in range(d):
            tilt, twist = tilt + slopes[j, c] ** 2, twist + turns[j, c] ** 2
        own_tilts[j], own_twists[j] = tilt * (1 + 1e-10), twist * (1 + 1e-10)
        errors[j] = 2 * (levels[1, j] + old_levels[1, j])
    # For each rival: the floor, and less the loss and the turn, so that a minimum finds all three.
    limits = np.zeros((3, k + -k % DOUBLE_WIDTH))
    for j in range(k, limits.shape[1]):
        limits[0, j] = limits[1, j] = FAR
    for t in range(count):
        a = first + t
        reach = np.float64(drift[a, 3])
        own, old_own = levels[0, a] - after[t, a], old_levels[0, a] - before[t, a]
        for j in range(k):
            lead = levels[0, j] - after[t, j] - own - errors[a] - errors[j]
            loss = old_levels[0, j] - before[t, j] - old_own - lead
            sway = np.sqrt(abs(own_tilts[a] + own_tilts[j] - 2 * tilts[t, j])) * reach
            distant, twist = sway < 0.8 * lead, own_twists[a] + own_twists[j] - 2 * twists[t, j]
            limits[0, j] = lead - sway if distant else FAR
            limits[1, j], limits[2, j] = FAR if distant else -loss, 0.0 if distant else -twist
            check += loss
        limits[0, a], limits[1, a], limits[2, a] = FAR, FAR, 0.0
        floor, loss, turn = _least(limits, 0), -_least(limits, 1), -_least(limits, 2)
        drift[a, 1], drift[a, 2] = loss + 4 * SINGLE * abs(loss), np.sqrt(turn) * UP
        drift[a, 3], drift[a, 4] = reach if floor < FAR else FAR, floor * DOWN
    return abs(check) < np.inf


@helper
def _least(table: Array, row: int) -> float:
    n_lines, lowest = table.shape[1] // DOUBLE_WIDTH, spread(np.inf)
    for line in range(row * n_lines, (row + 1) * n_lines):
        lowest = if_less(load(table, line), lowest, load(table, line), lowest)
    return least(lowest)
