"""Every operation of the latent estimators, and ``project``, beside a plain NumPy version.

Run ``python -m benchmarks.latent [rows ...] [part ...]`` with any of the keys of ``PARTS``. A plain
fit makes as many starts as ours, races them on as many rows and finishes the best to the same
tolerance. "Reached" is each side's mean log-likelihood or objective.
"""

import pickle
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.linalg import solve_toeplitz
from scipy.ndimage import gaussian_filter
from scipy.special import expit, kl_div, logsumexp, softmax, xlogy

import expfam_bregman as eb
from benchmarks.harness import print_table, take_turns
from expfam_bregman.files import atomic_write

K, N_STARTS = 3, 10


def plain_em(rows, maximise, scores, points, tol, race_rows=10_000, max_iter=1000):
    """``maximise(rows, shares, model)`` gives a model, and ``scores(rows, model)`` log q(y, k)."""
    rng, few = np.random.default_rng(0), rows[:race_rows]

    def climb(rows, model, tol, max_iter):
        before = -np.inf
        for _ in range(max_iter):
            joint = scores(rows, model)
            top = joint.max(axis=1, keepdims=True)
            shares = np.exp(joint - top)
            total = shares.sum(axis=1, keepdims=True)
            reached = np.mean(top + np.log(total))
            if reached - before < tol:
                break
            model, before = maximise(rows, shares / total, model), reached
        return reached, model

    runs, points = [], points(few)
    for _ in range(N_STARTS):
        centres = points[rng.choice(len(points), K, replace=False)]
        nearest = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
        first = maximise(few, 0.99 * np.eye(K)[nearest] + 0.01 / K, None)
        runs.append(climb(few, first, max(tol, 1e-4), 25))
    reached, model = climb(rows, max(runs, key=lambda run: run[0])[1], tol, max_iter)
    return reached, model, scores(rows, model).argmax(axis=1)


def gaussian_step(X, shares, model):
    mass = shares.sum(axis=0)[:, None]
    means = shares.T @ X / mass
    return mass[:, 0] / len(X), means, shares.T @ X**2 / mass - means**2 + 1e-6


def gaussian_scores(X, model):
    weights, means, variances = model
    level = np.log(weights) - (means**2 / variances + np.log(2 * np.pi * variances)).sum(axis=1) / 2
    return X @ (means / variances).T - X**2 @ (0.5 / variances).T + level


def binary_step(X, shares, model):
    mass = shares.sum(axis=0)
    return mass / len(X), np.clip(shares.T @ X / mass[:, None], 1e-9, 1 - 1e-9)


def binary_scores(X, model):
    weights, p = model
    return X @ np.log(p / (1 - p)).T + np.log1p(-p).sum(axis=1) + np.log(weights)


def _pickle(model, path):
    with atomic_write(path) as stream:
        pickle.dump(model, stream)


def estimator_jobs(model, X, plain_fit, scores, proba=None, density=None):
    """``plain_fit`` returns what it reached, parameters and labels. The others take the second."""
    ours, theirs = yield "fit", partial(model.fit, X), plain_fit
    reached, fitted, labels = theirs
    yield "reached", ours.score(X), reached
    scores = partial(scores, X, fitted)
    proba = partial(proba, X, fitted) if proba else lambda: softmax(scores(), axis=1)
    density = partial(density, X, fitted) if density else lambda: logsumexp(scores(), axis=1)
    yield "predict", partial(model.predict, X), lambda: scores().argmax(axis=1)
    yield "predict_proba", partial(model.predict_proba, X), proba
    yield "score", partial(model.score, X), lambda: density().mean()
    with tempfile.TemporaryDirectory() as folder:
        file, pickled = Path(folder, "model.json"), Path(folder, "model.pickle")
        yield "save", partial(eb.save, model, file), partial(_pickle, (fitted, labels), pickled)
        yield "load", partial(eb.load, file), lambda: pickle.loads(pickled.read_bytes())


def blobs(n, d):
    rng = np.random.default_rng(d)
    return 1.6 * rng.normal(size=(K, d))[rng.integers(K, size=n)] + rng.normal(size=(n, d))


def real(n):
    X = blobs(n, 5)
    plain = partial(plain_em, X, gaussian_step, gaussian_scores, np.asarray, 1e-10)
    return estimator_jobs(eb.LatentBregman(K, random_state=0), X, plain, gaussian_scores)


def binary(n):
    X = (blobs(n, 12) > 0) * 1.0
    plain = partial(plain_em, X, binary_step, binary_scores, np.asarray, 1e-10)
    return estimator_jobs(eb.LatentBregman(K, random_state=0), X, plain, binary_scores)


def bernoulli(n):
    """The Bernoulli divergence: plain AM-IS with Newton steps, on a histogram of the same size."""
    X, side = blobs(n, 2), 50
    low, span = X.min(axis=0) - 0.1 * np.ptp(X, axis=0), 1.2 * np.ptp(X, axis=0)
    nodes = np.indices((side, side)).reshape(2, -1).T / (side / 2) + 1 / side - 1

    def features(Y):
        return np.column_stack([np.ones(len(Y)), Y, Y**2])

    def cells(X):
        return ((X - low) / span * side).astype(int) @ [side, 1]

    def backward(natural, level):
        shift = np.log(level) - logsumexp(natural, axis=1)
        for _ in range(50):
            p = expit(natural + shift[:, None])
            gap = p.sum(axis=1) - level
            if np.abs(gap / level).max() < 1e-10:
                break
            shift -= gap / (p * (1 - p)).sum(axis=1)
        return p

    def forward(h, p, multipliers):
        for _ in range(50):
            q = expit(h @ multipliers.T)
            gap = (q - p).T @ h
            if np.abs(gap).max() < 1e-9 * p.sum():
                break
            hessians = np.array([h.T * bend @ h for bend in (q * (1 - q)).T])
            multipliers = multipliers - np.linalg.solve(hessians, gap[..., None])[..., 0]
        return multipliers

    def climb(h, level, p, multipliers, tol, max_iter):
        for _ in range(max_iter):
            multipliers = forward(h, p, multipliers)
            natural = h @ multipliers.T
            p, q = backward(natural, level), expit(natural)
            if np.abs((p - q).T @ h).max() < tol * p.sum():
                break
        return (kl_div(p, q) + kl_div(1 - p, 1 - q)).sum(), p, multipliers

    def fit():
        rng, h, runs = np.random.default_rng(0), features(nodes), []
        counts = np.bincount(cells(X), minlength=side**2).reshape(side, side) / n
        level = gaussian_filter(counts, 0.5 * n ** (-1 / 6) * X.std(axis=0) / span * side).ravel()
        level = (level + 1e-6 / side**2) / (2 * level.max())
        for _ in range(N_STARTS):
            centres = nodes[rng.choice(len(nodes), K, replace=False, p=level / level.sum())]
            nearest = ((centres**2).sum(axis=1) - 2 * nodes @ centres.T).argmin(axis=1)
            p = level[:, None] * (0.99 * np.eye(K)[nearest] + 0.01 / K)
            runs.append(climb(h, level, p, np.zeros((K, 5)), 1e-4, 25))
        multipliers = climb(h, level, *min(runs, key=lambda run: run[0])[1:], 1e-7, 1000)[2]
        heights = expit(h @ multipliers.T).sum(axis=1)
        model = multipliers, level, heights / heights.mean() / span.prod()
        return density(X, model).mean(), model, scores(X, model).argmax(axis=1)

    def scores(X, model):
        return features(2 * (X - low) / span - 1) @ model[0].T

    def proba(X, model):
        level = model[1][cells(X)]
        return backward(scores(X, model), level) / level[:, None]

    def density(X, model):
        return np.log(model[2])[cells(X)]

    model = eb.LatentBregman(K, "bernoulli", random_state=0)
    return estimator_jobs(model, X, fit, scores, proba, density)


def boosted(n):
    """The plain version is EM on the same bins, which is the limit of boosting."""
    X, n_bins = np.exp(blobs(n, 5)), 12

    def binned(X, cuts):
        return np.column_stack([np.searchsorted(*pair) for pair in zip(cuts, X.T, strict=True)])

    def step(bins, shares, model):
        counts = np.array([[np.bincount(b, s, n_bins) for s in shares.T] for b in bins.T])
        counts = counts.transpose(0, 2, 1) + 1 / n_bins
        return np.log(shares.mean(axis=0)), np.log(counts / counts.sum(axis=1, keepdims=True))

    def by_bins(bins, model):
        return model[0] + sum(table[b] for table, b in zip(model[1], bins.T, strict=True))

    def fit():
        cuts = np.quantile(X, np.arange(1, n_bins) / n_bins, axis=0).T
        reached, model, labels = plain_em(binned(X, cuts), step, by_bins, np.asarray, 0.01, 5000)
        return reached, (cuts, model), labels

    def scores(X, model):
        return by_bins(binned(X, model[0]), model[1])

    return estimator_jobs(eb.BoostedClustering(K, random_state=0), X, fit, scores)


def all_pole(n):
    rng, n_bins, order = np.random.default_rng(0), 33, 4
    shapes = np.abs(np.fft.rfft(np.c_[np.ones(K), rng.uniform(-0.4, 0.4, (K, order))], 64)) ** -2
    X = shapes[rng.integers(K, size=n)] * rng.exponential(size=(n, n_bins))
    rule = np.r_[0.5, np.ones(n_bins - 2), 0.5] / (n_bins - 1)

    def level(X):
        return X / np.exp(np.log(X) @ rule)[:, None]

    def step(frames, shares, model):
        gains = (frames @ rule)[:, None] if model is None else frames @ (rule / model[1]).T
        lags = np.fft.irfft((shares / gains).T @ frames)[:, : order + 1]
        filters = [np.r_[1, -solve_toeplitz(r[:-1], r[1:])] for r in lags]
        return shares.mean(axis=0), level(np.abs(np.fft.rfft(filters, 64)) ** -2)

    def by_frames(frames, model):
        return np.log(model[0]) - (n_bins - 1) * np.log(frames @ (rule / model[1]).T)

    def fit():
        return plain_em(level(X), step, by_frames, np.log, 1e-6, 2000)

    model = eb.AllPoleMixture(K, order, random_state=0)
    return estimator_jobs(model, X, fit, lambda X, fitted: by_frames(level(X), fitted))


def plain_newton(x0, A, b, slope, inverse, bend):
    """Newton's method on the dual, halving each step until the point exists and the gap shrinks."""
    natural, x = slope(x0), x0
    while np.abs(gap := A @ x - b).max() > 1e-10 * np.abs(b).max():
        hessian = (A * bend(x)) @ A.T
        hessian = hessian.toarray() if sparse.issparse(hessian) else hessian
        change = np.linalg.solve(hessian + 1e-13 * np.diag(hessian.diagonal()), gap) @ A
        while not (
            (x := inverse(natural - change)).min() > 0
            and np.linalg.norm(A @ x - b) < np.linalg.norm(gap)
        ):
            change /= 2
        natural = natural - change
    return x


def project(n):
    rng = np.random.default_rng(0)
    (x0, z), side = rng.lognormal(size=(2, n)), round(n**0.5)
    A = np.vstack([np.ones(n), rng.random((5, n)) + 0.1 * np.log(z)])
    table, goal = rng.lognormal(size=(2, side, side))
    eye, ones = sparse.eye_array(side), np.ones((1, side))
    margins = sparse.vstack([sparse.kron(eye, ones), sparse.kron(ones, eye)], format="csr")
    kl = np.log, np.exp, np.asarray
    burg = lambda x: -1 / x, lambda natural: -1 / natural, np.square
    for label, name, start, rows, b, parts in [
        ("6 moments, KL", "kl", x0, A, A @ z, kl),
        ("6 moments, Itakura-Saito", "itakura_saito", x0, A, A @ z, burg),
        ("sparse margins, KL", "kl", table.ravel(), margins, margins @ goal.ravel(), kl),
    ]:
        D = eb.divergence(name)

        def plain(start=start, rows=rows, b=b, parts=parts, name=name):
            x = plain_newton(start, rows, b, *parts)
            terms = (
                xlogy(x, x / start) - x + start
                if name == "kl"
                else x / start - np.log(x / start) - 1
            )
            return terms.sum()

        ours, theirs = yield label, partial(eb.project, start, D, rows, b), plain
        yield "reached", ours.objective, theirs


PARTS = {part.__name__: part for part in [real, binary, bernoulli, boosted, all_pole, project]}


def rows(n, part):
    jobs, results = PARTS[part](n), None
    while True:
        try:
            operation, *sides = jobs.send(results)
        except StopIteration:
            return
        if operation == "reached":
            yield f"{n:,}", part, operation, *(f"{side:.7g}" for side in sides), ""
            continue
        (own, peer), results = zip(*take_turns(sides, 7, 0.5), strict=True)
        yield (
            f"{n:,}",
            part,
            operation,
            f"{1e3 * own:.2f}",
            f"{1e3 * peer:.2f}",
            f"{peer / own:.2g}×",
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sizes = [int(word) for word in sys.argv[1:] if word.isdigit()] or [200, 20_000, 2_000_000]
    parts = [word for word in sys.argv[1:] if word in PARTS] or PARTS
    for part in parts:  # Compiled code is loaded on first use.
        next(PARTS[part](200))[1]()
    header = ["rows", "part", "operation", "ours, ms", "plain, ms", "speed-up"]
    print_table(header, (row for n in sizes for part in parts for row in rows(n, part)))
