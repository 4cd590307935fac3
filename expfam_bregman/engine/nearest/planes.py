"""From centres to the affine scores that rank them, and how far those move between passes."""

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.jit import kernel
from expfam_bregman.engine.nearest import DOUBLE, DOWN, FAR, SINGLE, UP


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
    drift: Array,
) -> bool:
    """How far the lead of a row in each group can have shrunk, by Cauchy-Schwarz.

    The planes are those of ``scale_planes``, in the same units. The columns of ``drift`` are the
    centre's step, the loss of lead at the centre, the further loss for each unit of radius, a
    radius, and the lead that rows within it keep over the distant rivals, whose drift then does
    not count. The radius comes in and the rest is filled. The result says whether all is finite.
    """
    k, d = centers.shape
    here, there, turns = np.empty((k, d)), np.empty((k, d)), np.empty((k, d))
    for j in range(k):
        square = 0.0
        for c in range(d):
            here[j, c] = (centers[j, c] - frame[0, c]) * frame[1, c]
            there[j, c] = (centers[j, c] - old_frame[0, c]) * frame[1, c]
            turns[j, c] = slopes[j, c] - old_slopes[j, c]
            step = (centers[j, c] - old_centers[j, c]) * frame[1, c]
            square += step * step
        drift[j, 0] = np.sqrt(square)
    # Entry (a, j) of the first two is what score j falls short of its level at the new centre a.
    after, before = here @ slopes.T, there @ old_slopes.T
    tilts, twists = slopes @ slopes.T, turns @ turns.T
    check = 0.0
    for a in range(k):
        reach, loss, turn, floor = np.float64(drift[a, 3]), -FAR, 0.0, FAR
        own, old_own = levels[0, a] - after[a, a], old_levels[0, a] - before[a, a]
        for j in range(k):
            score, old = levels[0, j] - after[a, j], old_levels[0, j] - before[a, j]
            check += score + old
            if j == a:
                continue
            errors = levels[1, a] + old_levels[1, a] + levels[1, j] + old_levels[1, j]
            lead = score - own - 2 * errors
            tilt = (tilts[a, a] + tilts[j, j]) * (1 + 1e-10) - 2 * tilts[a, j]
            if lead > 0 and tilt * reach * reach < 0.64 * lead * lead:
                floor = min(floor, lead - np.sqrt(tilt) * reach)
            else:
                loss = max(loss, old - old_own - lead)
                turn = max(turn, (twists[a, a] + twists[j, j]) * (1 + 1e-10) - 2 * twists[a, j])
        drift[a, 1], drift[a, 2] = loss + 4 * SINGLE * abs(loss), np.sqrt(turn) * UP
        drift[a, 3], drift[a, 4] = reach if floor < FAR else FAR, floor * DOWN
    return abs(check) < np.inf
