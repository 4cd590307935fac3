"""Compiled Gibbs chains, whose sweeps alternate ``allocate`` and ``updates.update``.

``allocate`` is the E-step with a draw in place of the softmax.

Where components overlap, each half holds the other back. But the conjugate posteriors of the
states that the warm-up visited add up to an estimate of the whole posterior, which makes a good
proposal for a jump across it. That step is exact however poor the estimate is.

These kernels call those of ``updates.py``, and ``_exp``, ``_score_tile`` and ``_share`` of the
fused pass. After changing what those compute, delete this file's numba cache.
"""

import numpy as np
from numpy.random import Generator

from expfam_bregman._types import Array
from expfam_bregman.bayes.updates import draw_gamma, update
from expfam_bregman.engine.fused import _exp, _score_tile, _share
from expfam_bregman.engine.jit import kernel

JUMPS = 3
_FEW = 6  # Up to this many repeats of a row are quicker to draw one by one.


@kernel
def allocate(scores: Array, counts: Array, space: Array, rng: Generator) -> None:
    """Turn scores (k, n) in place into how many of each row's ``counts`` each component gets."""
    k, n = scores.shape
    unclaimed, marks = space[0], space[1]
    _share(scores, counts, unclaimed, marks)
    # SplitMix64 from a fresh seed fills the vector lanes. A call of rng for each row would not.
    seed, repeated = np.uint64(rng.random() * 2.0**53), 0
    for i in range(n):
        z = seed + np.uint64(i) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        marks[i] = np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
        unclaimed[i] = counts[i]
        repeated += counts[i] > 1
    for i in range(n if repeated else 0):
        if counts[i] > 1:
            for c in range(k - 2, -1, -1):
                scores[c, i] += scores[c + 1, i]
            left = int(counts[i])
            for c in range(k - 1):
                later = _binomial(left, scores[c + 1, i] / scores[c, i], rng) if left else 0
                scores[c, i], left = left - later, later
            unclaimed[i] = left
    for c in range(k - 1):
        row = scores[c]
        for i in range(n):
            marks[i] -= row[i]
            single = unclaimed[i] if marks[i] < 0 and counts[i] == 1 else 0.0
            row[i] = row[i] if counts[i] > 1 else single
            unclaimed[i] -= single
    row = scores[k - 1]
    for i in range(n):
        row[i] = unclaimed[i]


@kernel
def _binomial(n: int, p: float, rng: Generator) -> int:
    """Halve the problem at an order statistic of n uniforms, until few successes are expected."""
    count = 0
    while n * min(p, 1 - p) > 24:
        rank = min(int(n * p) + 1, n)
        below = draw_gamma(float(rank), rng)
        split = below / (below + draw_gamma(float(n + 1 - rank), rng))
        if split <= p:
            count, n, p = count + rank, n - rank, (p - split) / (1 - split)
        else:
            n, p = rank - 1, p / split
    if n <= _FEW:
        for _ in range(n):
            count += rng.random() < p
        return count
    rare = max(min(p, 1 - p), 0.0)
    odds, mass, mark, hits = rare / (1 - rare), np.exp(n * np.log1p(-rare)), rng.random(), 0
    while mark > mass > 0 and hits < n:
        mark, hits = mark - mass, hits + 1
        mass *= odds * (n + 1 - hits) / hits
    return count + (hits if p <= 0.5 else n - hits)


@kernel
def _height(
    tiles: Array, counts: Array, bank: Array, coefficients: Array, scores: Array, space: Array
) -> float:
    """log(posterior / proposal). The prior is a factor of both, and so is left out."""
    top, total, height = space[0], space[1], 0.0
    for t in range(len(tiles)):
        _score_tile(coefficients, tiles[t], scores)
        _share(scores, counts[t], top, total)
        for i in range(len(top)):
            height += counts[t, i] * top[i]
    terms, largest, density = np.empty(bank.shape[1]), -np.inf, 0.0
    for m in range(len(terms)):
        terms[m] = -bank[-1, m]
    for f, coefficient in enumerate(coefficients.ravel()):
        for m in range(len(terms)):
            terms[m] += coefficient * bank[f, m]
    for m in range(len(terms)):
        largest = terms[m] if terms[m] > largest else largest
    for m in range(len(terms)):
        density += _exp(terms[m] - largest)
    return height - largest - np.log(density)


@kernel
def chain(
    tiles: Array,
    counts: Array,
    steps: Array,
    factors: Array,
    prior: Array,
    origin: Array,
    sums: Array,
    bank: Array,
    draws: Array,
    visited: Array,
    thin: int,
    rng: Generator,
) -> int:
    """Fill ``draws`` with every ``thin``-th θ. The chain's state is ``sums``, which moves on.

    ``tiles`` is (tiles, features, rows), and ``counts`` (tiles, rows) is zero in the padding.
    A state is noted as its sums and then their log normaliser, in a column of ``visited``. If the
    ``bank`` holds such columns, each sweep also tries ``JUMPS`` Metropolis-Hastings steps to a
    conjugate draw from one of them. Returns how many were accepted.
    """
    coefficients, other, part = np.empty(sums.shape), np.empty(sums.shape), np.empty(sums.shape)
    scores, space = np.empty((len(sums), counts.shape[1])), np.zeros((2, counts.shape[1]))
    proposal, accepted = np.empty(draws.shape[1:]), 0
    for sweep in range(len(draws) * thin):
        draw = sweep // thin
        theta, noted = draws[draw], draw < visited.shape[1] and sweep % thin == 0
        normaliser = update(steps, factors, prior, origin, sums, theta, coefficients, noted, rng)
        if noted:
            visited[-1, draw] = normaliser
            for f, value in enumerate(sums.ravel()):
                visited[f, draw] = value
        height = _height(tiles, counts, bank, coefficients, scores, space) if bank.size else 0.0
        for _ in range(JUMPS if bank.size else 0):
            m, flat = int(rng.random() * bank.shape[1]), part.ravel()
            for f in range(len(flat)):
                flat[f] = bank[f, m]
            update(steps, factors, prior, origin, part, proposal, other, np.bool_(False), rng)
            reached = _height(tiles, counts, bank, other, scores, space)
            if np.log(rng.random()) < reached - height:
                height, coefficients, other, accepted = reached, other, coefficients, accepted + 1
                for c in range(len(theta)):
                    for j in range(theta.shape[1]):
                        theta[c, j] = proposal[c, j]
        sums.fill(0.0)
        for t in range(len(tiles)):
            _score_tile(coefficients, tiles[t], scores)
            allocate(scores, counts[t], space, rng)
            _add_products(sums, scores, tiles[t])
    return accepted


@kernel
def _add_products(sums: Array, shares: Array, tile: Array) -> None:
    """For a mixture's usual few components and features, BLAS takes several times as long."""
    for c in range(len(shares)):
        for f in range(len(tile)):
            total = 0.0
            for i in range(tile.shape[1]):
                total += shares[c, i] * tile[f, i]
            sums[c, f] += total
