"""Wide tables and many components, beside scikit-learn and a fit that starts from the truth.

Run ``python -m benchmarks.shapes [mixtures] [kmeans]``. Agreement with the true groups is the
adjusted Rand index.
"""

import sys
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import expfam_bregman as eb
from benchmarks.harness import best_times, print_table

# Rows, columns, groups, their distance in standard deviations, and the covariance.
MIXTURES = [
    (150, 1500, 3, 9, "diag"),
    (120, 15_000, 2, 16, "diag"),
    (600, 800, 5, 7, "spherical"),
    (3000, 400, 12, 7, "diag"),
    (1500, 80, 3, 7, "full"),
    (2500, 90, 5, 5, "tied"),
    (250, 4, 10, 8, "diag"),
    (2500, 16, 25, 8, "diag"),
    (15_000, 3, 30, 14, "full"),
    (15_000, 250, 6, 6, "diag"),
]
KMEANS = [(400, 1500, 4, 7), (4000, 700, 10, 8), (15_000, 100, 60, 10), (15_000, 400, 25, 10)]


def groups(n: int, d: int, k: int, apart: float, unequal: bool) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(n + d)
    labels, centres = rng.integers(k, size=n), rng.normal(0, apart / np.sqrt(2 * d), (k, d))
    widths = rng.uniform(0.9, 1.1, (k, d)) if unequal else np.ones((k, d))
    return rng.normal(centres[labels], widths[labels]), labels


def _compared(models: list, X: np.ndarray, labels: np.ndarray, truth: float) -> list[str]:
    """For each model its milliseconds, how far it ends below ``truth``, and its agreement."""
    times = best_times([partial(model.fit, X) for model in models], 3, 0.3)
    unit = 1 if hasattr(models[0], "inertia_") else len(X)
    cells = [
        f"{1e3 * seconds:,.0f} ms, {round(unit * (truth - model.score(X))):,}, "
        f"{adjusted_rand_score(labels, model.predict(X)):.2f}"
        for seconds, model in zip(times, models, strict=True)
    ]
    own, peer = best_times([partial(model.predict, X) for model in models[:2]], 7, 0.2)
    return [*cells, f"{1e3 * own:.1f} / {1e3 * peer:.1f}"]


def mixtures() -> Iterator[list[str]]:
    for n, d, k, apart, kind in MIXTURES:
        X, labels = groups(n, d, k, apart, unequal=kind in ("diag", "full"))
        means = np.array([X[labels == c].mean(axis=0) for c in range(k)])
        truth = eb.Mixture(k, eb.Gaussian(kind), init=means).fit(X).score(X)
        peer = partial(GaussianMixture, k, covariance_type=kind, random_state=0)
        models = [
            eb.Mixture(k, eb.Gaussian(kind), random_state=0),
            peer(),
            peer(n_init=10, tol=1e-8),
        ]
        yield [f"{kind}, {n:,} × {d:,}, k = {k}", *_compared(models, X, labels, truth)]


def kmeans() -> Iterator[list[str]]:
    for n, d, k, apart in KMEANS:
        X, labels = groups(n, d, k, apart, unequal=False)
        means = np.array([X[labels == c].mean(axis=0) for c in range(k)])
        truth = KMeans(k, init=means).fit(X).score(X)
        peer = partial(KMeans, k, random_state=0)
        models = [eb.BregmanKMeans(k, random_state=0), peer(), peer(n_init=10)]
        yield [f"{n:,} × {d:,}, k = {k}", *_compared(models, X, labels, truth)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for job in mixtures, kmeans:
        if job.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            header = ["table", "ours", "scikit-learn", "its ten starts", "predict, ms"]
            print_table(header, job())
