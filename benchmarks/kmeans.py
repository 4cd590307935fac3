"""BregmanKMeans beside scikit-learn and faiss: python -m benchmarks.kmeans [PART ...]"""

import argparse
import tracemalloc
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, load_iris, make_blobs

import expfam_bregman as eb
from benchmarks.harness import best_time, print_table

SHAPES = [(512_000, 3, 16), (204_800, 32, 64), (51_200, 128, 256)]
Rows = Iterator[list[Any]]


def blobs(n: int, d: int, k: int, spread: float = 1.0) -> np.ndarray:
    return make_blobs(n, d, centers=k, cluster_std=spread, random_state=0)[0]


def _ms(seconds: float) -> str:
    return f"{1e3 * seconds:,.0f}" if seconds > 0.01 else f"{1e3 * seconds:.1f}"


def _faiss(X: np.ndarray, init: np.ndarray, n_iter: int) -> float:
    import faiss

    model = faiss.Kmeans(X.shape[1], len(init), niter=n_iter, max_points_per_centroid=len(X))
    model.train(X, init_centroids=init)
    return float(model.index.search(X, 1)[0].sum(dtype=float))


def _same_centres(dtype: str, spreads: dict[str, float]) -> Rows:
    for kind, spread in spreads.items():
        for n, d, k in SHAPES:
            X = blobs(n, d, k, spread).astype(dtype)
            options = {"init": X[:k], "tol": 0, "max_iter": 50}
            ours, model = best_time(partial(eb.BregmanKMeans(k, **options).fit, X), budget=0.7)
            peer, other = best_time(partial(KMeans(k, **options).fit, X), budget=0.7)
            times, inertias = [ours, peer], [model.inertia_, other.inertia_]
            if dtype == "float32":  # faiss has no other.
                seconds, inertia = best_time(partial(_faiss, X, X[:k], model.n_iter_), budget=0.7)
                times, inertias = [*times, seconds], [*inertias, inertia]
            yield [
                f"{kind}, {n:,} × {d}, k = {k}",
                model.n_iter_,
                " / ".join(map(_ms, times)),
                f"{min(times[1:]) / ours:.1f}×",
                " / ".join(f"{value:.6g}" for value in inertias),
            ]


def fits(dtype: str) -> None:
    """Whole fits from the same centres, of at most 50 iterations."""
    sides = "ours / scikit-learn" + " / faiss" * (dtype == "float32")
    header = [f"{dtype} data", "iterations", f"ms: {sides}", "speed-up", "inertia"]
    print_table(header, _same_centres(dtype, {"apart": 1, "overlapping": 6, "no groups": 1000}))


def divergences() -> None:
    """The mean time of iterations 2 to 21, on overlapping groups."""
    names = ["squared", "kl", "itakura_saito", "bernoulli"]

    def rows() -> Rows:
        for n, d, k in SHAPES:
            X = (1 / (1 + np.exp(-blobs(n, d, k, 12) / 16))).astype("float32")
            times = []
            for name in names:
                side = partial(eb.BregmanKMeans, k, name, init=X[:k], tol=0)
                short, long = (best_time(partial(side(max_iter=i).fit, X))[0] for i in (1, 21))
                times.append((long - short) / 20)
            yield [f"{n:,} × {d}, k = {k}", *(f"{_ms(t)} ({t / times[0]:.2f}×)" for t in times)]

    print_table(["ms for each pass", *names], rows())


def defaults() -> None:
    """Default fits: the mean excess of the inertia over the lowest that any run reached."""
    cases = {
        "iris, k = 6": (load_iris().data, 6, 5),
        "digits, k = 10": (load_digits().data, 10, 5),
        "blobs, 20,000 × 8, k = 50": (blobs(20_000, 8, 50, 2), 50, 3),
        "blobs, 2,000,000 × 4, k = 10": (blobs(2_000_000, 4, 10), 10, 1),
    }
    sides = [eb.BregmanKMeans, KMeans, partial(KMeans, n_init=10)]

    def rows() -> Rows:
        for name, (X, k, n_seeds) in cases.items():
            runs = [
                [best_time(partial(side(k, random_state=s).fit, X), 1) for s in range(n_seeds)]
                for side in sides
            ]
            times = np.array([[seconds for seconds, _ in side] for side in runs]).mean(axis=1)
            inertias = np.array([[-model.score(X) for _, model in side] for side in runs])
            excess = inertias.mean(axis=1) / inertias.min() - 1
            yield [name, *(f"{e:.3%}, {_ms(t)} ms" for e, t in zip(excess, times, strict=True))]

    print_table(["excess inertia, time", "ours", "scikit-learn", "with n_init=10"], rows())


def methods() -> None:
    """Every public method on small, large and sparse tables, from the same centres."""
    rng = np.random.default_rng(0)
    words = sparse.random_array((50_000, 5_000), density=0.01, format="csr", rng=rng)
    tables = {f"{n:,} × 8": blobs(n, 8, 10, 3) for n in (200, 20_000, 2_000_000)}

    def rows() -> Rows:
        for name, X in (tables | {"sparse, 50,000 × 5,000": words}).items():
            init = X[:10].toarray() if sparse.issparse(X) else X[:10]
            models = [
                side(10, init=init, tol=0, max_iter=20) for side in (eb.BregmanKMeans, KMeans)
            ]
            yield [name] + [
                " / ".join(_ms(best_time(partial(getattr(m, method), X))[0]) for m in models)
                for method in ("fit", "predict", "transform", "score")
            ]

    print_table(["ms: ours / scikit-learn", "fit", "predict", "transform", "score"], rows())


def memory() -> None:
    """The peak of what a default fit allocates, less the labels."""

    def rows() -> Rows:
        for n, d, k in [(2_000_000, 16, 32), (20_000_000, 2, 8), (100_000, 256, 128)]:
            X = np.random.default_rng(0).random((n, d), dtype="float32")
            X += 4 * np.random.default_rng(1).random((k, d), dtype="float32")[np.arange(n) % k]
            tracemalloc.start()
            model = eb.BregmanKMeans(k, random_state=0).fit(X)
            peak = tracemalloc.get_traced_memory()[1] - model.labels_.nbytes
            tracemalloc.stop()
            yield [f"{n:,} × {d}, k = {k}", X.nbytes >> 20, peak >> 20]

    print_table(["float32 data", "input, MB", "beyond input and labels, MB"], rows())


PARTS = {
    "float32": partial(fits, "float32"),
    "float64": partial(fits, "float64"),
    **{part.__name__: part for part in (divergences, defaults, methods, memory)},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parts = [PARTS[name] for name in parser.parse_args().parts or PARTS]
    warnings.simplefilter("ignore")
    for warm in (blobs(5000, 2, 3), blobs(5000, 2, 3).astype("f4"), sparse.eye_array(9).tocsr()):
        eb.BregmanKMeans(3).fit(warm)
    for part in parts:
        part()
