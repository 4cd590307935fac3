"""Bregman k-means++: seeds drawn in proportion to their divergence from the seeds so far."""

from collections.abc import Callable

import numpy as np

from expfam_bregman._types import Array

_CELLS = 1 << 20  # Starts are seeded together while their candidates' divergences fit in this.


def plus_plus(
    divergences: Callable[[Array], Array],
    weights: Array,
    k: int,
    n_starts: int,
    rng: np.random.Generator,
    n_candidates: int = 1,
) -> Array:
    """The (n_starts, k) numbers of the rows at which to place seeds.

    ``divergences(rows)`` gives the (n, len(rows)) divergences of all n rows from seeds placed at
    ``rows``, and ``weights`` has one entry of any scale for each row. With ``n_candidates`` above
    one, each seed is the best of that many draws. Rows that are infinitely far from every seed are
    drawn first. A seed repeats another only when there are fewer than k distinct rows.

    >>> x = np.array([0.0, 0.0, 5.0, 5.0])
    >>> squared = lambda rows: (x[:, None] - x[rows]) ** 2
    >>> np.sort(x[plus_plus(squared, np.ones(4), 2, 1, np.random.default_rng(0))])
    array([[0., 5.]])
    """
    shares = np.asarray(weights, dtype=float) / np.max(weights)
    uniforms = rng.random((n_starts, k, n_candidates))
    step = max(1, _CELLS // (len(shares) * n_candidates))
    batches = (uniforms[first : first + step] for first in range(0, n_starts, step))
    return np.vstack([_seed(divergences, shares, batch) for batch in batches])


def _seed(divergences: Callable[[Array], Array], shares: Array, uniforms: Array) -> Array:
    n_starts, k, _ = uniforms.shape
    starts, seeds = np.arange(n_starts), np.empty((n_starts, k), dtype=np.intp)
    nearest = np.tile(np.where(shares > 0, np.inf, 0.0), (n_starts, 1))
    for j in range(k):
        candidates = draw(nearest, shares, uniforms[:, j, : None if j else 1])
        if j == k - 1 and candidates.shape[1] == 1:
            seeds[:, j] = candidates[:, 0]
            break
        gaps = divergences(candidates.ravel()).T.reshape(*candidates.shape, -1)
        gaps = np.fmin(gaps, nearest[:, None], order="C")
        best = _cheapest(gaps, shares)
        seeds[:, j], nearest = candidates[starts, best], gaps[starts, best]
        # A seed that is smoothed off the boundary is not quite at its own row.
        nearest[starts, seeds[:, j]] = 0.0
    return seeds


def draw(gaps: Array, shares: Array, uniforms: Array) -> Array:
    """For each line of ``gaps``, one row for each uniform, in proportion to share times gap."""
    rows = np.empty(uniforms.shape, dtype=np.intp)
    for i, gap in enumerate(gaps):
        top = gap.max()
        odds = np.isinf(gap) if top == np.inf else np.maximum(gap / top, 0.0) if top > 0 else 1.0
        edges = np.cumsum(odds * shares)
        edges = edges if edges[-1] > 0 else np.cumsum(shares)
        rows[i] = np.searchsorted(edges, (1 - uniforms[i]) * edges[-1])
    return rows


def _cheapest(gaps: Array, shares: Array) -> Array:
    """The candidate that leaves least weight infinitely far, and then the least divergence."""
    with np.errstate(over="ignore", invalid="ignore"):
        costs = gaps @ shares
        if np.isfinite(costs).all():
            return costs.argmin(axis=1)
        far = np.isinf(gaps)
        return np.lexsort((np.where(far, 0.0, gaps) @ shares, far @ shares))[:, 0]
