"""AM-IS: Newton against iterative scaling, a million cells, and what boosting recovers.

Run ``python -m benchmarks.amis [PART ...]`` with any of the keys of ``PARTS``; by default all.
"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
from sklearn.datasets import load_iris, load_wine, make_blobs, make_circles
from sklearn.metrics import adjusted_rand_score

import expfam_bregman as eb
from benchmarks.harness import best_time, print_table

GENERATORS = ["kl", "squared", "itakura_saito", "bernoulli", "bose_einstein"]


def latent_classes():
    items = np.indices((2,) * 4).reshape(4, -1).T
    counts = np.array([40, 14, 12, 6, 15, 7, 6, 11, 13, 5, 7, 12, 6, 13, 10, 33])
    features = np.einsum("kl,yi->ykli", np.eye(2), np.c_[np.ones(16), items]).reshape(16, 2, 10)
    return features, counts / counts.sum(), np.r_[0, -np.ones(4), -3, np.ones(4)] / 2


def random_features(n_y=100, n_z=3, n_features=8):
    rng = np.random.default_rng(0)
    features = rng.standard_normal((n_y, n_z, n_features))
    features[..., 0] = 1
    empirical = np.exp(features[..., 1:].sum(axis=2) / n_features**0.5).sum(axis=1)
    return features, empirical / empirical.sum(), np.zeros(n_features)


def against_scaling():
    for label, (features, empirical, start) in [
        ("latent classes, 32 × 10", latent_classes()),
        ("random features, 300 × 8", random_features()),
    ]:
        for name in GENERATORS:
            # In natural units, so that every generator starts about as far from uniform.
            level = np.array(1 / features[..., 0].size)
            first = 0.4 * start * level * eb.divergence(name).generator.curvature(level)
            job = partial(eb.amis, features, empirical, name, start=first, tol=1e-6)
            (fast, newton), (slow, scaling) = (
                best_time(partial(job, forward=forward), budget=0.2)
                for forward in ["newton", "scaling"]
            )
            yield (
                label,
                name,
                f"{fast * 1e3:.1f}",
                f"{slow * 1e3:.0f}",
                f"{slow / fast:.0f}×",
                *(f"{fit.objective:.6f} ({fit.residual:.0e})" for fit in [newton, scaling]),
            )


def one_projection():
    for label, (features, empirical, _) in [
        ("latent classes, 32 × 10", latent_classes()),
        ("random features, 300 × 8", random_features()),
    ]:
        for name in GENERATORS:
            model = eb.AdditiveModel(features, name)
            p = model.backward(np.zeros(model.n_features), empirical)
            job = partial(model.forward, model.moments(p), tol=1e-10, max_iter=100_000)
            (fast, newton), (slow, scaling) = (
                best_time(partial(job, method=method), budget=0.1)
                for method in ["newton", "scaling"]
            )
            objectives = (model.objective(p, fit.multipliers) for fit in [newton, scaling])
            steps = f"{newton.n_iter} and {scaling.n_iter}"
            yield label, name, steps, f"{slow / fast:.0f}×", *(f"{b:.9f}" for b in objectives)


def million_cells(name, max_iter):
    features, empirical, _ = random_features(250_000, 4, 50)
    job = partial(eb.amis, features, empirical, name, tol=1e-8, max_iter=max_iter, random_state=0)
    seconds, fit = best_time(job, repeats=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return name, f"{seconds:.1f}", fit.n_iter, f"{fit.residual:.0e}", f"{peak:.2f}"


def memory():
    for name, max_iter in [("kl", 100), ("itakura_saito", 1)]:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            yield fresh.submit(million_cells, name, max_iter).result()


def boosting():
    apart = make_blobs(600, centers=[[0] * 5, [6, 0, 0, 0, 0]], random_state=0)
    rings = make_circles(600, noise=0.05, factor=0.4, random_state=0)
    fixed = {"wine": load_wine(return_X_y=True), "iris": load_iris(return_X_y=True)}
    fixed |= {"one column of five": apart, "rings": rings}
    cases = {"blobs": [(*make_blobs(300, random_state=seed), 0) for seed in range(50)]}
    cases |= {name: [(*data, seed) for seed in range(10)] for name, data in fixed.items()}
    for name, runs in cases.items():
        scores = [
            adjusted_rand_score(
                y, eb.BoostedClustering(y.max() + 1, random_state=seed).fit_predict(X)
            )
            for X, y, seed in runs
        ]
        yield name, f"{min(scores):.2f}", f"{np.median(scores):.2f}"


PARTS = {
    "scaling": (
        ["cells × features", "divergence", "Newton, ms", "scaling, ms", "ratio"]
        + [f"{side} objective (residual)" for side in ["Newton's", "scaling's"]],
        against_scaling,
    ),
    "projection": (
        ["cells × features", "divergence", "steps", "ratio", "Newton's objective", "scaling's"],
        one_projection,
    ),
    "memory": (["10⁶ cells × 50", "seconds", "iterations", "residual", "peak GiB"], memory),
    "boosting": (["data", "least adjusted Rand index", "median"], boosting),
}

if __name__ == "__main__":
    eb.amis(*latent_classes()[:2], random_state=0)  # Compiled code is loaded on first use.
    for part in sys.argv[1:] or PARTS:
        header, rows = PARTS[part]
        print_table(header, rows())
