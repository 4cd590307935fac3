"""Distinct rows, subsamples and first memberships, for the estimators."""

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.centres import merged_centres, nearest_centre, rough_centres
from expfam_bregman.engine.tally import tally
from expfam_bregman.threads import thread_count

MANY = 6  # From so many classes on, seeds often miss one.
_SORTED = 1 << 15
_THREADED_WORK = 200_000


def collapse(rows: Array, weights: Array) -> tuple[Array, Array]:
    """The distinct rows of positive weight, and their shares of the weight.

    Repeating a row and raising its weight then give the same fit, from the same seed and in any
    order. Very many rows are left unsorted, and as they are if a sample shows few repeats.
    """
    if not weights.all():
        rows, weights = rows[weights > 0], weights[weights > 0]
    # Adding zero makes −0 the same as 0.
    table = Block(np.add(rows, 0.0, dtype=float, order="C"), weights / weights.max())
    if len(rows) <= 2 * _SORTED or len(tally(table[: 2 * _SORTED])) < 1.99 * _SORTED:
        table = tally(table)
    rows, shares = table.X.astype(rows.dtype, copy=False), table.w / table.w.sum()
    if len(rows) > _SORTED:
        return rows, shares
    if not np.diff(rows[order := rows[:, 0].argsort(), 0]).all():
        order = np.lexsort(rows.T[::-1])
    return rows.take(order, axis=0), shares[order]


def subsample(shares: Array, most: int, rng: np.random.Generator) -> tuple[Array | slice, Array]:
    """At most ``most`` rows, and shares with which they stand for all the rows."""
    if len(shares) <= most:
        return slice(None), shares
    counts = rng.multinomial(most, shares / shares.sum())
    return np.flatnonzero(counts), counts[counts > 0] / most


def threads(work: int, n_jobs: int | None) -> int | None:
    """Threads for starts that touch ``work`` numbers in a pass. Small ones fight for the GIL."""
    return 1 if work < _THREADED_WORK and thread_count(n_jobs) else n_jobs


def seeded_shares(
    points: Array, shares: Array, n_classes: int, rng: np.random.Generator, n_moves: int = 2
) -> Array:
    """Nearly hard memberships of random centres, which move ``n_moves`` times to their means.

    Of many centres that move, half of the sets are merged from more.
    """
    if n_moves and n_classes >= MANY and rng.random() < 0.5:
        return shares_around(points, merged_centres(points, shares, n_classes, rng))
    (centres,) = rough_centres(points, shares, n_classes, rng, n_moves)
    return shares_around(points, centres)


def shares_around(points: Array, centres: Array) -> Array:
    """Nearly hard memberships of the nearest centre."""
    k = len(centres)
    return (0.99 * np.eye(k) + 0.01 / k).take(nearest_centre(points, centres), axis=0)


def require_distinct(n_distinct: int, n_classes: int, n_samples: int) -> None:
    if n_distinct < n_classes:
        raise ValueError(
            f"{n_classes} classes cannot be fitted to {n_distinct} distinct rows "
            f"(n_samples={n_samples}). Ask for fewer."
        )


def moments_of_columns(values: Array, shares: Array) -> tuple[Array, Array]:
    """Weighted means and standard deviations, with 1 for the latter of a constant column."""
    columns = np.ascontiguousarray(values.T)  # NumPy is slow to reduce across a few columns.
    mean, low, high = columns @ shares, columns.min(axis=1), columns.max(axis=1)
    # Squares of huge or tiny units would leave the floats.
    reach = np.where(low == high, 1.0, np.maximum(high - mean, mean - low))
    spread = columns - mean[:, None]
    spread /= reach[:, None]
    deviation = reach * np.sqrt(np.square(spread, out=spread) @ shares)
    return mean, np.where(low == high, 1.0, deviation)
