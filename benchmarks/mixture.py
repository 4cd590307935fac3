"""Mixtures beside scikit-learn, gmmx, pomegranate and StepMix.

Run ``python -m benchmarks.mixture [pass] [pass32] [optimum] [default] [reference] [memory]``.
"""

import sys
import time
import tracemalloc
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.mixture import GaussianMixture

import expfam_bregman as eb
from benchmarks.harness import best_time, print_table
from benchmarks.peers import GAUSSIAN, PEERS, ours
from benchmarks.reference import CASES, TABLES

PASS_SHAPES = [
    ("diag", 204_800, 16, 16),
    ("diag", 512_000, 2, 4),
    ("full", 102_400, 16, 16),
    ("full", 204_800, 4, 8),
    ("full", 25_600, 64, 8),
    ("bernoulli", 102_400, 64, 16),
    ("poisson", 102_400, 64, 16),
]


def simulate(kind: str, n: int, d: int, k: int, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """Rows of a mixture whose centres are ``spread`` apart in each column, and a rough start."""
    rng = np.random.default_rng(n + d + k)
    labels = rng.choice(k, n, p=rng.dirichlet(np.full(k, 10.0)))
    centers = spread * rng.standard_normal((k, d))
    start = centers + 0.3 * spread * rng.standard_normal((k, d))
    if kind == "poisson":
        return rng.poisson(np.exp(1 + centers / 2)[labels]).astype(float), np.exp(1 + start / 2)
    if kind == "bernoulli":
        return 1.0 * (rng.logistic(size=(n, d)) < centers[labels]), 1 / (1 + np.exp(-start))
    widths = rng.uniform(0.7, 1.3, (k, d))
    return centers[labels] + widths[labels] * rng.standard_normal((n, d)), start


def _label(kind: str, n: int, d: int, k: int) -> str:
    return f"{kind}, {n:,} × {d}, k = {k}"


def _pass_time(fit: Any, extra: int) -> tuple[float, float]:
    """Seconds for each pass beyond the second, and the log-likelihood after two."""
    fit(2, 0.0)  # Imports and compiles.
    short, score = best_time(partial(fit, 2, 0.0), 3, 1.5)
    long, _ = best_time(partial(fit, 2 + extra, 0.0), 3, 2.5)
    return (long - short) / extra, score()


def passes(dtype: type) -> None:
    speedups: dict[str, list[float]] = {"fastest peer": [], "scikit-learn": []}

    def rows() -> Iterator[list[str]]:
        for kind, n, d, k in PASS_SHAPES:
            X, means = simulate(kind, n, d, k, 1.5 / np.sqrt(d))
            X = X.astype(dtype)
            own, reached = _pass_time(partial(ours, X, kind, means), 20)
            cells, times = [f"{own * 1e3:.1f} ({reached:.7g})"], {}
            for name, (fit, kinds) in PEERS.items():
                if kind in kinds:
                    times[name], reached = _pass_time(partial(fit, X, kind, means), 4)
                cells.append(f"{times[name] * 1e3:.0f} ({reached:.7g})" if name in times else "")
            speedups["fastest peer"].append(min(times.values()) / own)
            if "scikit-learn" in times:
                speedups["scikit-learn"].append(times["scikit-learn"] / own)
            yield [_label(kind, n, d, k), *cells, f"{min(times.values()) / own:.1f}×"]

    print(f"Milliseconds for one pass on {np.dtype(dtype)} (log-likelihood after two)\n")
    print_table(["data", "ours", *PEERS, "speed-up"], rows())
    for name, ratios in speedups.items():
        print(f"Geometric mean against {name}: {np.exp(np.mean(np.log(ratios))):.1f}×")


def optimum() -> None:
    """Peers stop at a gain of 1e-9 for each row. One that ends over 0.2 short does not count."""

    def rows() -> Iterator[list[str]]:
        for kind, n, d, k, spread in ("diag", 100_000, 2, 3, 1.2), ("full", 100_000, 4, 4, 0.8):
            X, means = simulate(kind, n, d, k, spread)
            own, score = best_time(partial(ours, X, kind, means, 0, 1e-9))
            cells, times = [f"{own:.3f} ({(top := score()):.2f})"], []
            for fit, kinds in PEERS.values():
                if kind in kinds:
                    seconds, score = best_time(partial(fit, X, kind, means, 10_000, 1e-9), 2, 3)
                    times += [seconds] * (score() > top - 0.2)
                    cells.append(f"{seconds:.2f} ({score():.2f})")
            yield [_label(kind, n, d, k), *cells, f"{min(times, default=np.nan) / own:.0f}×"]

    print("Seconds from the same start to the optimum (log-likelihood)\n")
    print_table(["data", "ours", *list(PEERS)[:3], "speed-up"], rows())


def default() -> None:
    def rows() -> Iterator[list[str]]:
        shapes = [(100_000, 1, 2, 2), (100_000, 2, 3, 6), (100_000, 2, 8, 8), (100_000, 8, 8, 1)]
        shapes += [(100_000, 16, 16, 3), (100_000, 50, 5, 1), (1_000_000, 4, 5, 2)]
        shapes += [(100_000, 2, 4, 0.3), (200_000, 4, 8, 0.5)]  # Components that nearly coincide.
        for n, d, k, spread in shapes:
            X, _ = simulate("full", n, d, k, spread)
            own, model = best_time(partial(eb.Mixture(k, random_state=0).fit, X))
            peer, other = best_time(partial(GaussianMixture(k, random_state=0).fit, X))
            yield [
                _label("full", n, d, k),
                f"{own:.3f} ({model.log_likelihood_:.1f})",
                f"{peer:.3f} ({other.score(X) * n:.1f})",
                f"{peer / own:.1f}×",
            ]

    print("Seconds for a default fit: all our starts, scikit-learn's one (log-likelihood)\n")
    print_table(["data", "ours", "scikit-learn", "speed-up"], rows())


def _seeds(make: Any, X: np.ndarray, count: int, target: float) -> tuple[float, int]:
    """The median time over some seeds, and how many of them came within 0.01 of the target."""
    times, hits = [], 0
    for seed in range(count):
        start = time.perf_counter()
        model = make(random_state=seed).fit(X)
        times.append(time.perf_counter() - start)
        hits += abs(model.score(X) * len(X) - target) < 0.01
    return float(np.median(times)), hits


def reference() -> None:
    def rows() -> Iterator[list[str]]:
        for case in CASES:
            X, family = TABLES[case.table](), eb.family(case.family)
            own, hits = _seeds(partial(eb.Mixture, case.k, family), X, 10, case.log_likelihood)
            cells = ["", "", ""]
            if family.name == "gaussian":
                options = {"covariance_type": family.covariance, "tol": 1e-8, "max_iter": 2000}
                tight = partial(GaussianMixture, case.k, n_init=10, **options)
                peer, theirs = _seeds(tight, X, 5, case.log_likelihood)
                cells = [f"{theirs}/5", f"{peer * 1e3:.0f}", f"{peer / own:.1f}×"]
            yield [f"{case}{' (hard)' * case.hard}", f"{hits}/10", f"{own * 1e3:.0f}", *cells]

    print("Default fits beside scikit-learn with n_init=10, tol=1e-8\n")
    print_table(["case", "within 0.01", "ms", "scikit-learn", "ms", "speed-up"], rows())


def memory() -> None:
    def rows() -> Iterator[list[str]]:
        for kind, n, d, k in (
            ("full", 10**6, 8, 8),
            ("full", 10**7, 8, 8),
            ("poisson", 10**6, 50, 20),
        ):
            X, _ = simulate(kind, n, d, k, 2.0)
            tracemalloc.start()
            family = eb.Gaussian(kind) if kind in GAUSSIAN else kind
            model = eb.Mixture(k, family, random_state=0).fit(X)
            extra = tracemalloc.get_traced_memory()[1] - model.labels_.nbytes
            tracemalloc.stop()
            yield [_label(kind, n, d, k), f"{X.nbytes / 1e6:.0f}", f"{extra / 1e6:.0f}"]

    print_table(["data", "input, MB", "peak beyond input and labels, MB"], rows())


SECTIONS = {
    "pass": partial(passes, np.float64),
    "pass32": partial(passes, np.float32),
    "optimum": optimum,
    "default": default,
    "reference": reference,
    "memory": memory,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
