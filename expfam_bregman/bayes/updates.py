"""The M-step with a conjugate draw in place of the mean.

``update`` reads the sums of features that EM reads, and writes θ together with the coefficients
that score those features. ``kernels.py`` compiles these kernels in, so after an edit here, delete
this folder's numba cache.
"""

from math import lgamma

import numpy as np
from numpy.random import Generator

from expfam_bregman._types import Array
from expfam_bregman.engine.jit import kernel

# A step of ``update`` is a row of integers: its kind; its number of columns; where its means and
# variances start in θ; where the features x, m and x² start; and 1 if each column has its own m.
GAMMA, BETA, INVERSE_GAMMA, BETA_PRIME, DIRICHLET = range(5)
KNOWN, DIAGONAL, SPHERICAL, FULL, TIED = range(5, 10)


@kernel
def draw_gamma(shape: float, rng: Generator) -> float:
    return max(rng.standard_gamma(shape), 1e-140)


@kernel
def update(
    steps: Array,
    factors: Array,
    prior: Array,
    origin: Array,
    sums: Array,
    theta: Array,
    coefficients: Array,
    normalise: bool,
    rng: Generator,
) -> float:
    """Draw θ (k, width), given the sums (k, features) of Gaussian cells less ``origin``.

    ``prior`` (2, width) holds the two hyperparameters of each entry of a component. If asked to
    ``normalise``, returns log ∫ prior·exp(sums·coefficients), less a constant.
    """
    k, total, log_z = len(theta), 0.0, 0.0
    for c in range(k):
        theta[c, 0] = draw_gamma(prior[0, 0] + sums[c, 0], rng)
        total += theta[c, 0]
        log_z += lgamma(prior[0, 0] + sums[c, 0]) if normalise else 0.0
    log_z -= lgamma(k * prior[0, 0] + sums[:, 0].sum()) if normalise else 0.0
    for c in range(k):
        theta[c, 0] /= total
        for f in range(coefficients.shape[1]):
            coefficients[c, f] = 0.0
        coefficients[c, 0] = np.log(theta[c, 0])
    for s in range(len(steps)):
        step, factor = steps[s], factors[s]
        if step[0] >= FULL:
            log_z += _correlated(step, prior, origin, sums, theta, coefficients, normalise, rng)
            continue
        for c in range(k):
            own, drawn, out = sums[c], theta[c], coefficients[c]
            if step[0] >= KNOWN:
                log_z += _normal(step, factor, prior, origin[c], own, drawn, out, normalise, rng)
            elif step[0] == DIRICHLET:
                log_z += _simplex(step, prior, own, drawn, out, normalise, rng)
            else:
                log_z += _scalar(step, factor, prior, own, drawn, out, normalise, rng)
    return log_z


@kernel
def _scalar(
    step: Array,
    s: float,
    prior: Array,
    sums: Array,
    theta: Array,
    out: Array,
    normalise: bool,
    rng: Generator,
) -> float:
    """For a cumulant s·ψ₀, where s is a number of trials, a shape or a size."""
    kind, log_z = step[0], 0.0
    for j in range(step[1]):
        at, x, m = step[2] + j, step[4] + j, step[5] + j * step[7]
        a, b, total, count = prior[0, at], prior[1, at], sums[x], s * sums[m]
        if kind == GAMMA:
            a, b = a + total, b + count
            mean = draw_gamma(a, rng) / b
            natural, cumulant = np.log(mean), mean
        elif kind == INVERSE_GAMMA:
            a, b = a + count, b + s * total
            mean = b / draw_gamma(a, rng)
            natural, cumulant = -s / mean, np.log(mean)
        elif kind == BETA:
            a, b = a + total, b + max(count - total, 0.0)
            odds = draw_gamma(a, rng) / draw_gamma(b, rng)
            mean, natural, cumulant = s * odds / (1 + odds), np.log(odds), np.log1p(odds)
        else:
            a, b = a + count, b + total
            odds = draw_gamma(b, rng) / draw_gamma(a, rng)
            mean, natural, cumulant = s * odds, -np.log1p(1 / odds), np.log1p(odds)
        theta[at], out[x] = mean, natural
        out[m] -= s * cumulant
        if normalise:
            is_gamma = kind in (GAMMA, INVERSE_GAMMA)
            log_z += lgamma(a) - (a * np.log(b) if is_gamma else lgamma(a + b) - lgamma(b))
    return log_z


@kernel
def _simplex(
    step: Array,
    prior: Array,
    sums: Array,
    theta: Array,
    out: Array,
    normalise: bool,
    rng: Generator,
) -> float:
    d, at, x, total, count, log_z = step[1], step[2], step[4], 0.0, 0.0, 0.0
    for j in range(d):
        a = prior[0, at + j] + sums[x + j]
        theta[at + j] = draw_gamma(a, rng)
        total, count = total + theta[at + j], count + a
        log_z += lgamma(a) if normalise else 0.0
    for j in range(d):
        theta[at + j] /= total
        out[x + j] = np.log(theta[at + j])
    return log_z - lgamma(count) if normalise else 0.0


@kernel
def _normal(
    step: Array,
    variance: float,
    prior: Array,
    origin: Array,
    sums: Array,
    theta: Array,
    out: Array,
    normalise: bool,
    rng: Generator,
) -> float:
    """Normal-inverse-gamma. A variance is known, belongs to one column, or is shared by all."""
    kind, d, at, spread, x, squares = step[0], step[1], step[2], step[3], step[4], step[6]
    together, log_z = d if kind == SPHERICAL else 1, 0.0
    for group in range(d // together):
        columns, alpha, beta = range(group * together, (group + 1) * together), 0.0, 0.0
        for j in columns:
            n, kappa = sums[step[5] + j * step[7]], prior[1, at + j]
            if n > 0:
                average = sums[x + j] / n
                scatter = max(sums[squares + j] - average * sums[x + j], 0.0)
                away = average - (prior[0, at + j] - origin[at + j])
                alpha += n / 2
                beta += (scatter + kappa * n / (kappa + n) * away * away) / 2
            log_z -= np.log(kappa + n) / 2 if normalise else 0.0
        if kind == KNOWN:
            log_z -= beta / variance + alpha * np.log(variance)
        else:
            alpha, beta = alpha + prior[0, spread + group], beta + prior[1, spread + group]
            variance = theta[spread + group] = beta / draw_gamma(alpha, rng)
            log_z += lgamma(alpha) - alpha * np.log(beta) if normalise else 0.0
        for j in columns:
            m, kappa = step[5] + j * step[7], prior[1, at + j]
            mean = (sums[x + j] + kappa * (prior[0, at + j] - origin[at + j])) / (kappa + sums[m])
            mean += np.sqrt(variance / (kappa + sums[m])) * rng.standard_normal()
            theta[at + j] = origin[at + j] + mean
            out[x + j], out[squares + j] = mean / variance, -0.5 / variance
            out[m] -= (mean * mean / variance + np.log(variance)) / 2
    return log_z


@kernel
def _correlated(
    step: Array,
    prior: Array,
    origin: Array,
    sums: Array,
    theta: Array,
    out: Array,
    normalise: bool,
    rng: Generator,
) -> float:
    """Normal-inverse-Wishart, for each component or with one covariance for all."""
    d, at, spread, x, m, pairs = step[1], step[2], step[3], step[4], step[5], step[6]
    together, kappa = len(theta) if step[0] == TIED else 1, prior[1, at]
    space, log_z = np.zeros((5, d, d)), 0.0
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
        for i in range(d if normalise else 0):
            log_z += lgamma((nu - i) / 2) - nu * np.log(scatter[i, i] / np.sqrt(2.0))
        for c in components:
            weight, f = kappa + sums[c, m], pairs
            log_z -= d * np.log(weight) / 2 if normalise else 0.0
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
    return log_z


@kernel
def _inverse_wishart(
    nu: float, scatter: Array, root: Array, whitening: Array, rng: Generator
) -> None:
    """Write the Cholesky factor L of a draw, and its inverse. All matrices are lower triangles.

    By Bartlett's decomposition L·B = C, where BᵀB is a standard Wishart, and C is the Cholesky
    factor of the scatter, which it replaces.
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
                whitening[i, i] = np.sqrt(2 * draw_gamma((nu - d + 1 + i) / 2, rng))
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
