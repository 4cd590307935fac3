"""Bregman k-means++: seeds drawn in proportion to their divergence from the seeds so far."""

from collections.abc import Callable

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.jit import frozen, kernel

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
    seeds = np.empty((k, n_starts), dtype=np.intp)
    nearest = np.where(shares > 0, np.inf, 0.0)[None].repeat(n_starts, axis=0)
    for j in range(k):
        candidates = draw(nearest, shares, uniforms[:, j, : None if j else 1])
        if j == k - 1 and candidates.shape[1] == 1:
            seeds[j] = candidates[:, 0]
        else:
            gaps = np.ascontiguousarray(divergences(candidates.ravel()).T, dtype=float)
            seeds[j] = _cheapest(candidates, gaps, shares, nearest)
    return seeds.T


def draw(gaps: Array, shares: Array, uniforms: Array) -> Array:
    """For each line of ``gaps``, one row for each uniform, in proportion to share times gap."""
    return _draw(*(frozen(np.ascontiguousarray(a, dtype=float)) for a in (gaps, shares, uniforms)))


@kernel(fastmath=False)
def _draw(gaps: Array, shares: Array, uniforms: Array) -> Array:
    rows, edges = np.empty(uniforms.shape, np.intp), np.empty(len(shares))
    for line, gap in enumerate(gaps):
        top = 0.0
        for i in range(len(gap)):
            top = gap[i] if gap[i] > top and shares[i] > 0 else top
        total = 0.0
        for i in range(len(gap)):
            if shares[i] > 0 and (gap[i] > 0 or not top):
                total += shares[i] * (1.0 if gap[i] == top or not top else gap[i] / top)
            edges[i] = total
        for j in range(uniforms.shape[1]):
            low, high, mark = 0, len(edges) - 1, (1 - uniforms[line, j]) * total
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if edges[middle] < mark else (low, middle)
            rows[line, j] = low
    return rows


@kernel
def _cheapest(candidates: Array, gaps: Array, shares: Array, nearest: Array) -> Array:
    """Each start's candidate that leaves least weight infinitely far, and then least divergence.

    ``gaps`` has a line for each candidate. ``nearest`` is brought up to date.
    """
    n_starts, n_candidates = candidates.shape
    seeds = np.empty(n_starts, np.intp)
    for s in range(n_starts):
        best, least, old = 0, (np.inf, np.inf), nearest[s]
        for c in range(n_candidates):
            new, far, cost = gaps[s * n_candidates + c], 0.0, 0.0
            for i in range(len(shares)):
                gap = new[i] if new[i] < old[i] else old[i]
                far += shares[i] if gap == np.inf else 0.0
                cost += 0.0 if gap == np.inf else shares[i] * gap
            if far < least[0] or (far == least[0] and cost < least[1]):
                best, least = c, (far, cost)
        new, seeds[s] = gaps[s * n_candidates + best], candidates[s, best]
        for i in range(len(shares)):
            old[i] = new[i] if new[i] < old[i] else old[i]
        # A seed that is smoothed off the boundary is not quite at its own row.
        old[seeds[s]] = 0.0
    return seeds
