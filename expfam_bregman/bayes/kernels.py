"""The two halves of a Gibbs sweep, and whole chains of them.

``allocate`` is the E-step with a draw in place of the softmax. ``update`` is the M-step with a
conjugate draw in place of the mean. It reads the same sums of features, and writes θ together
with the coefficients that score those features.
"""

import numpy as np
from numpy.random import Generator

from expfam_bregman._types import Array
from expfam_bregman.engine.fused import _exp
from expfam_bregman.engine.jit import kernel

# A step of ``update`` is a row of integers: its kind; its number of columns; where its means and
# variances start in θ; where the features x, m and x² start; and 1 if each column has its own m.
GAMMA, BETA, INVERSE_GAMMA, BETA_PRIME, DIRICHLET, KNOWN, DIAGONAL, SPHERICAL, FULL, TIED = range(
    10
)
_FEW = 6  # Up to this many repeats of a row are quicker to draw one by one.


@kernel
def allocate(scores: Array, counts: Array, space: Array, rng: Generator) -> None:
    """Turn scores (k, n) in place into how many of each row's ``counts`` each component gets."""
    k, n = scores.shape
    top, tail, marks = space[0], space[1], space[2]
    for i in range(n):
        top[i], tail[i] = scores[0, i], 0.0
    for c in range(1, k):
        for i in range(n):
            top[i] = scores[c, i] if scores[c, i] > top[i] else top[i]
    # Scores become the odds of a component or any later one.
    for c in range(k - 1, -1, -1):
        for i in range(n):
            tail[i] += _exp(scores[c, i] - top[i])
            scores[c, i] = tail[i]
    for i in range(n):
        if counts[i] == 1:
            marks[i] = rng.random() * tail[i]
            continue
        left = int(counts[i])
        for c in range(k - 1):
            later = _binomial(left, scores[c + 1, i] / scores[c, i], rng) if left else 0
            scores[c, i], left = left - later, later
        scores[k - 1, i] = left
    for i in range(n):
        top[i] = 0.0
    for c in range(k - 1, -1, -1):
        for i in range(n):
            reached = 1.0 if scores[c, i] > marks[i] else 0.0
            scores[c, i] = reached - top[i] if counts[i] == 1 else scores[c, i]
            top[i] = reached


@kernel
def _binomial(n: int, p: float, rng: Generator) -> int:
    """Halve the problem at an order statistic of n uniforms, until few successes are expected."""
    count = 0
    while n * min(p, 1 - p) > 24:
        rank = min(int(n * p) + 1, n)
        below = _gamma(float(rank), rng)
        split = below / (below + _gamma(float(n + 1 - rank), rng))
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
def _gamma(shape: float, rng: Generator) -> float:
    return max(rng.standard_gamma(shape), 1e-200)


@kernel
def update(
    steps: Array,
    factors: Array,
    prior: Array,
    origin: Array,
    sums: Array,
    theta: Array,
    coefficients: Array,
    rng: Generator,
) -> None:
    """Draw θ (k, width), given the sums (k, features) of Gaussian cells less ``origin``.

    ``prior`` (2, width) holds the two hyperparameters of each entry of a component.
    """
    k, total = len(theta), 0.0
    for c in range(k):
        theta[c, 0] = _gamma(prior[0, 0] + sums[c, 0], rng)
        total += theta[c, 0]
    for c in range(k):
        theta[c, 0] /= total
        for f in range(coefficients.shape[1]):
            coefficients[c, f] = 0.0
        coefficients[c, 0] = np.log(theta[c, 0])
    for s in range(len(steps)):
        step = steps[s]
        if step[0] >= FULL:
            _correlated(step, prior, origin, sums, theta, coefficients, rng)
            continue
        for c in range(k):
            if step[0] >= KNOWN:
                _normal(step, factors[s], prior, origin[c], sums[c], theta[c], coefficients[c], rng)
            elif step[0] == DIRICHLET:
                _simplex(step, prior, sums[c], theta[c], coefficients[c], rng)
            else:
                _scalar(step, factors[s], prior, sums[c], theta[c], coefficients[c], rng)


@kernel
def _scalar(
    step: Array, s: float, prior: Array, sums: Array, theta: Array, out: Array, rng: Generator
) -> None:
    """For a cumulant s·ψ₀, where s is a number of trials, a shape or a size."""
    for j in range(step[1]):
        at, x, m = step[2] + j, step[4] + j, step[5] + j * step[7]
        a, b, total, count = prior[0, at], prior[1, at], sums[x], sums[m]
        if step[0] == GAMMA:
            mean = _gamma(a + total, rng) / (b + count)
            natural, cumulant = np.log(mean), mean
        elif step[0] == INVERSE_GAMMA:
            mean = (b + s * total) / _gamma(a + s * count, rng)
            natural, cumulant = -s / mean, s * np.log(mean)
        elif step[0] == BETA:
            yes, no = _gamma(a + total, rng), _gamma(b + max(s * count - total, 0.0), rng)
            mean, natural, cumulant = s * yes / (yes + no), np.log(yes / no), s * np.log1p(yes / no)
        else:
            odds = _gamma(b + total, rng) / _gamma(a + s * count, rng)
            mean, natural, cumulant = s * odds, -np.log1p(1 / odds), s * np.log1p(odds)
        theta[at], out[x] = mean, natural
        out[m] -= cumulant


@kernel
def _simplex(
    step: Array, prior: Array, sums: Array, theta: Array, out: Array, rng: Generator
) -> None:
    d, at, x, total = step[1], step[2], step[4], 0.0
    for j in range(d):
        theta[at + j] = _gamma(prior[0, at + j] + sums[x + j], rng)
        total += theta[at + j]
    for j in range(d):
        theta[at + j] /= total
        out[x + j] = np.log(theta[at + j])


@kernel
def _normal(
    step: Array,
    variance: float,
    prior: Array,
    origin: Array,
    sums: Array,
    theta: Array,
    out: Array,
    rng: Generator,
) -> None:
    """Normal-inverse-gamma. A variance is known, belongs to one column, or is shared by all."""
    kind, d, at, spread, x, squares = step[0], step[1], step[2], step[3], step[4], step[6]
    together = d if kind == SPHERICAL else 1
    for group in range(d // together):
        columns = range(group * together, (group + 1) * together)
        if kind != KNOWN:
            alpha, beta = prior[0, spread + group], prior[1, spread + group]
            for j in columns:
                n, kappa = sums[step[5] + j * step[7]], prior[1, at + j]
                if n > 0:
                    average = sums[x + j] / n
                    scatter = max(sums[squares + j] - average * sums[x + j], 0.0)
                    away = average - (prior[0, at + j] - origin[at + j])
                    alpha += n / 2
                    beta += (scatter + kappa * n / (kappa + n) * away * away) / 2
            variance = theta[spread + group] = beta / _gamma(alpha, rng)
        for j in columns:
            m, kappa = step[5] + j * step[7], prior[1, at + j]
            mean = (sums[x + j] + kappa * (prior[0, at + j] - origin[at + j])) / (kappa + sums[m])
            mean += np.sqrt(variance / (kappa + sums[m])) * rng.standard_normal()
            theta[at + j] = origin[at + j] + mean
            out[x + j], out[squares + j] = mean / variance, -0.5 / variance
            out[m] -= (mean * mean / variance + np.log(variance)) / 2


@kernel
def _correlated(
    step: Array, prior: Array, origin: Array, sums: Array, theta: Array, out: Array, rng: Generator
) -> None:
    """Normal-inverse-Wishart, for each component or with one covariance for all."""
    d, at, spread, x, m, pairs = step[1], step[2], step[3], step[4], step[5], step[6]
    together, kappa = len(theta) if step[0] == TIED else 1, prior[1, at]
    space = np.zeros((5, d, d))
    scatter, root, whitening, away, mean = space[0], space[1], space[2], space[3, 0], space[4, 0]
    for group in range(len(theta) // together):
        components, nu = range(group * together, (group + 1) * together), prior[0, spread]
        for i in range(d):
            for j in range(i, d):
                scatter[j, i] = prior[1, spread + i * d + j]
        for c in components:
            n, f = sums[c, m], pairs
            if n > 0:
                nu += n
                for i in range(d):
                    away[i] = sums[c, x + i] / n - (prior[0, at + i] - origin[c, at + i])
                for i in range(d):
                    for j in range(i, d):
                        scatter[j, i] += sums[c, f] - sums[c, x + i] * sums[c, x + j] / n
                        scatter[j, i] += kappa * n / (kappa + n) * away[i] * away[j]
                        f += 1
        _inverse_wishart(nu, scatter, root, whitening, rng)
        for c in components:
            weight, f = kappa + sums[c, m], pairs
            for i in range(d):
                away[i] = rng.standard_normal() / np.sqrt(weight)
                mean[i] = (sums[c, x + i] + kappa * (prior[0, at + i] - origin[c, at + i])) / weight
                for j in range(i + 1):
                    mean[i] += root[i, j] * away[j]
                theta[c, at + i] = origin[c, at + i] + mean[i]
            for i in range(d):
                for j in range(i, d):
                    covariance = precision = 0.0
                    for r in range(d):
                        covariance += root[i, r] * root[j, r]
                        precision += whitening[r, i] * whitening[r, j]
                    theta[c, spread + i * d + j] = theta[c, spread + j * d + i] = covariance
                    precision *= 0.5 if i == j else 1.0
                    out[c, f] = -precision
                    out[c, x + i] += precision * mean[j]
                    out[c, x + j] += precision * mean[i]
                    f += 1
                out[c, m] -= out[c, x + i] * mean[i] / 2 + np.log(root[i, i])


@kernel
def _inverse_wishart(
    nu: float, scatter: Array, root: Array, whitening: Array, rng: Generator
) -> None:
    """Write the Cholesky factor L of a draw, and its inverse. All matrices are lower triangles.

    By Bartlett's decomposition L·B = C, where C factors the scatter and BᵀB is a standard Wishart.
    """
    d = len(scatter)
    for i in range(d):
        for j in range(i + 1):
            rest = scatter[i, j]
            for r in range(j):
                rest -= scatter[i, r] * scatter[j, r]
            if j < i:
                scatter[i, j], whitening[i, j] = rest / scatter[j, j], rng.standard_normal()
            else:
                scatter[i, i] = np.sqrt(max(rest, 1e-15 * abs(scatter[i, i])))
                whitening[i, i] = np.sqrt(2 * _gamma((nu - d + 1 + i) / 2, rng))
    for i in range(d):
        for j in range(i, -1, -1):
            rest = scatter[i, j]
            for r in range(j + 1, i + 1):
                rest -= root[i, r] * whitening[r, j]
            root[i, j] = rest / whitening[j, j]
    for i in range(d):
        for j in range(i + 1):
            rest = 1.0 if i == j else 0.0
            for r in range(j, i):
                rest -= root[i, r] * whitening[r, j]
            whitening[i, j] = rest / root[i, i]


@kernel
def chain(
    tiles: Array,
    counts: Array,
    steps: Array,
    factors: Array,
    prior: Array,
    origin: Array,
    sums: Array,
    draws: Array,
    thin: int,
    rng: Generator,
) -> None:
    """Fill ``draws`` with every ``thin``-th θ. The chain's state is ``sums``, which moves on.

    ``tiles`` is (tiles, features, rows), and ``counts`` (tiles, rows) is zero in the padding.
    """
    coefficients, part = np.empty(sums.shape), np.empty(sums.shape)
    scores, space = np.empty((len(sums), counts.shape[1])), np.zeros((3, counts.shape[1]))
    for sweep in range(len(draws) * thin):
        update(steps, factors, prior, origin, sums, draws[sweep // thin], coefficients, rng)
        for t in range(len(tiles)):
            np.dot(coefficients, tiles[t], scores)
            allocate(scores, counts[t], space, rng)
            np.dot(scores, tiles[t].T, part)
            for c in range(len(sums)):
                for f in range(sums.shape[1]):
                    sums[c, f] = part[c, f] + (sums[c, f] if t else 0.0)
