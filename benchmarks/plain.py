"""Mixtures as a careful user would write them in NumPy, to be timed beside this package.

A *rule* takes the rows and returns the M-step and the scoring in one: a function from memberships
(rows, k) to log-densities (rows, k), and the total of the terms that it leaves out.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln, polygamma

Step = Callable[[np.ndarray], np.ndarray]
Rule = Callable[..., tuple[Step, float]]
STARTS, SAMPLE, TOL = 10, 5000, 1e-8


def _means(shares: np.ndarray, T: Any) -> np.ndarray:
    return shares.T @ T / shares.sum(axis=0)[:, None]


def natural(theta: Callable[..., Any], psi: Callable[..., Any], carrier: Any = None) -> Rule:
    """For a family whose statistic is the row, given θ and ψ as functions of the mean."""

    def rule(X: Any) -> tuple[Step, float]:
        def step(shares: np.ndarray) -> np.ndarray:
            means = _means(shares, X) * (1 - 1e-12) + 1e-13
            return X @ theta(means).T - psi(means).sum(axis=1)

        return step, carrier(X) if carrier else 0.0

    return rule


def log_factorials(X: Any) -> float:
    tally = np.bincount((X.ravel() if isinstance(X, np.ndarray) else X.data).astype(int))
    return float(tally @ gammaln(np.arange(len(tally)) + 1))


poisson = natural(np.log, lambda m: m, lambda X: -log_factorials(X))
exponential = natural(lambda m: -1 / m, np.log)
multinomial = natural(
    lambda m: np.log(m / m.sum(axis=1, keepdims=True)),
    np.zeros_like,
    lambda X: log_factorials(X.sum(axis=1)) - log_factorials(X),
)


def binomial(n: int) -> Rule:
    return natural(
        lambda m: np.log(m / (n - m)),
        lambda m: -n * np.log1p(-m / n),
        lambda X: X.size * gammaln(n + 1) - log_factorials(X) - log_factorials(n - X),
    )


def categorical(X: np.ndarray) -> tuple[Step, float]:
    indicators = (X[:, :, None] == np.arange(X.max() + 1)).reshape(len(X), -1)
    return natural(np.log, np.zeros_like)(indicators.astype(float))


def gaussian(X: np.ndarray) -> tuple[Step, float]:
    T = np.hstack([X, X * X])

    def step(shares: np.ndarray) -> np.ndarray:
        mean, square = np.hsplit(_means(shares, T), 2)
        variance = square - mean**2 + 1e-9
        offset = (mean**2 / variance + np.log(2 * np.pi * variance)).sum(axis=1)
        return T @ np.hstack([mean / variance, -0.5 / variance]).T - offset / 2

    return step, 0.0


def gamma(X: np.ndarray) -> tuple[Step, float]:
    T = np.hstack([X, np.log(X)])

    def step(shares: np.ndarray) -> np.ndarray:
        mean, log = np.hsplit(_means(shares, T), 2)
        gap = np.log(mean) - log + 1e-12
        a = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        for _ in range(2):
            a -= (np.log(a) - digamma(a) - gap) / (1 / a - polygamma(1, a))
        offset = (a * np.log(a / mean) - gammaln(a)).sum(axis=1)
        return T @ np.hstack([-a / mean, a - 1]).T + offset

    return step, 0.0


def inverse_gaussian(X: np.ndarray) -> tuple[Step, float]:
    T = np.hstack([X, 1 / X])

    def step(shares: np.ndarray) -> np.ndarray:
        mean, inverse = np.hsplit(_means(shares, T), 2)
        shape = 1 / (inverse - 1 / mean + 1e-12)
        offset = (shape / mean + np.log(shape / (2 * np.pi)) / 2).sum(axis=1)
        return T @ np.hstack([shape / mean**2, shape]).T / -2 + offset

    return step, -1.5 * np.log(X).sum()


def negative_binomial(X: np.ndarray, exposure: Any = None) -> tuple[Step, float]:
    """One Newton step for each log size, with the gamma functions looked up by count."""
    counts, grid, state = X.astype(int).T.copy(), np.arange(X.max() + 1), {}

    def step(shares: np.ndarray) -> np.ndarray:
        scores = np.zeros(shares.shape[::-1])
        for c, own in enumerate(shares.T.copy()):
            for j, x in enumerate(counts):
                tally = np.bincount(x, own, len(grid))
                w, y, e = (tally, grid, np.ones(1)) if exposure is None else (own, x, exposure)
                rate, size = state.get((c, j), (0.0, 2.0))
                damped = w / (size + rate * e)
                rate = damped @ y / (damped * e).sum() + 1e-12
                total = size + (mean := rate * e)
                slope = tally @ (digamma(grid + size) - digamma(size))
                slope += w @ (np.log(size / total) + (mean - y) / total)
                bend = tally @ (polygamma(1, grid + size) - polygamma(1, size))
                bend += w @ (1 / size - 1 / total - (mean - y) / total**2)
                size *= np.exp(np.clip(slope / (abs(size * bend + slope) + 1e-300), -1, 1))
                state[c, j] = rate, (size := min(size, 1e6))
                table = gammaln(grid + size) - gammaln(size) + size * np.log(size)
                terms = y * np.log(mean) - (y + size) * np.log(size + mean)
                scores[c] += (table + terms)[x] if exposure is None else table[x] + terms
        return scores.T

    return step, -log_factorials(X)


def _climb(step: Step, shares: np.ndarray, max_iter: int) -> tuple[float, np.ndarray]:
    last = -np.inf
    for _ in range(max_iter):
        scores = np.ascontiguousarray(step(shares).T) + np.log(shares.mean(axis=0))[:, None]
        scores = np.exp(scores - (top := scores.max(axis=0)))
        density = scores.sum(axis=0)
        shares, total = (scores / density).T, (np.log(density) + top).sum()
        if not total - last > TOL * len(shares):
            break
        last = total
    return np.nan_to_num(total, nan=-np.inf), shares


def fit(rule: Rule, k: int, X: Any, *extras: np.ndarray) -> float:
    """The log-likelihood after ten starts on the first rows, and up to 30 passes over all."""
    rng, head = np.random.default_rng(0), [a[:SAMPLE] for a in (X, *extras)]
    step, carrier = rule(*head)
    starts = [rng.dirichlet(np.ones(k), head[0].shape[0]) for _ in range(STARTS if k > 1 else 1)]
    total, shares = max((_climb(step, start, 300) for start in starts), key=lambda end: end[0])
    if X.shape[0] > SAMPLE:
        step, carrier = rule(X, *extras)
        total, _ = _climb(step, np.pad(shares, [(0, X.shape[0] - SAMPLE), (0, 0)]), 30)
    return total + carrier


def poisson_errors(X: np.ndarray, weights: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Standard errors of the log means and log weights, by Louis's formula."""
    scores = X @ np.log(means).T - means.sum(axis=1) + np.log(weights)
    shares = np.exp(scores - scores.max(axis=1, keepdims=True))
    shares /= shares.sum(axis=1, keepdims=True)
    (k, d), expected = means.shape, []
    information = np.zeros((k, d + 1, k, d + 1))
    information[:, d, :, d] = len(X) * (np.diag(weights) - np.outer(weights, weights))
    for c, own in enumerate(shares.T):
        score = np.column_stack([X - means[c], np.ones(len(X))])
        expected.append(own[:, None] * score)
        information[c, :, c] += np.diag([*own.sum() * means[c], 0]) - expected[c].T @ score
    joined = np.hstack(expected)
    information = information.reshape(k * (d + 1), -1) + joined.T @ joined
    return np.sqrt(np.diag(np.linalg.inv(information[:-1, :-1])))
