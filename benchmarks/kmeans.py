"""BregmanKMeans beside scikit-learn and faiss: python -m benchmarks.kmeans [PART ...]"""

import argparse
import tracemalloc
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, load_iris, make_blobs

import expfam_bregman as eb
from benchmarks.harness import best_times, print_table

SHAPES = [(512_000, 3, 16), (204_800, 32, 64), (51_200, 128, 256)]
SIZES = (200, 20_000, 2_000_000)
Rows = Iterator[list[Any]]


def blobs(n: int, d: int, k: int, spread: float = 1.0) -> np.ndarray:
    return make_blobs(n, d, centers=k, cluster_std=spread, random_state=0)[0]


def skewed(n: int, d: int, k: int) -> np.ndarray:
    """Gamma noise about means that are close enough for the groups to overlap."""
    rng = np.random.default_rng(n)
    return rng.gamma(2, np.exp(rng.standard_normal((k, d)) / 2)[rng.integers(k, size=n)])


def documents(n: int, d: int, k: int, length: int) -> sparse.csr_array:
    """Rows of ``length`` words, from k topics that each rank the d words in their own order."""
    rng = np.random.default_rng(n)
    topics, ranks = rng.integers(k, size=n).repeat(length), d * rng.random(n * length) ** 4
    words = rng.permuted(np.tile(np.arange(d, dtype="i4"), (k, 1)), axis=1)[
        topics, ranks.astype(int)
    ]
    places = np.arange(n, dtype="i4").repeat(length), words
    return sparse.csr_array((rng.gamma(2, size=n * length), places), shape=(n, d))


def _ms(seconds: float) -> str:
    return f"{1e3 * seconds:,.0f}" if seconds > 0.01 else f"{1e3 * seconds:.1f}"


class _Faiss:
    def __init__(self, init: np.ndarray, n_iter: int) -> None:
        self.init, self.n_iter = init, n_iter

    def fit(self, X: np.ndarray) -> None:
        import faiss

        k, d = self.init.shape
        model = faiss.Kmeans(d, k, niter=self.n_iter, max_points_per_centroid=len(X))
        model.train(X, init_centroids=self.init)
        self.inertia_ = float(model.index.search(X, 1)[0].sum(dtype=float))


def _fit_times(models: Sequence[Any], X: Any, repeats: int = 3, budget: float = 0.3) -> list[float]:
    return best_times([partial(model.fit, X) for model in models], repeats, budget)


def _same_centres(dtype: str, spreads: dict[str, float]) -> Rows:
    for kind, spread in spreads.items():
        for n, d, k in SHAPES:
            X = blobs(n, d, k, spread).astype(dtype)
            options = {"init": X[:k], "tol": 0, "max_iter": 50}
            models = [eb.BregmanKMeans(k, **options).fit(X), KMeans(k, **options)]
            if dtype == "float32":  # faiss has no other.
                models.append(_Faiss(X[:k], models[0].n_iter_))
            times = _fit_times(models, X)
            yield [
                f"{kind}, {n:,} × {d}, k = {k}",
                models[0].n_iter_,
                " / ".join(map(_ms, times)),
                f"{min(times[1:]) / times[0]:.1f}×",
                " / ".join(f"{model.inertia_:.6g}" for model in models),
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
            side = partial(eb.BregmanKMeans, k, init=X[:k], tol=0)
            models = [side(name, max_iter=count) for name in names for count in (1, 21)]
            short, long = np.reshape(_fit_times(models, X, 4, 0.4), (-1, 2)).T
            times = (long - short) / 20
            yield [f"{n:,} × {d}, k = {k}", *(f"{_ms(t)} ({t / times[0]:.2f}×)" for t in times)]

    print_table(["ms for each pass", *names], rows())


def _tables(sizes: Sequence[int]) -> Iterator[tuple[str, Any, int]]:
    for n in sizes:
        if n == 200:
            yield "iris, 150 × 4", load_iris().data, 6
            yield "digits, 1,797 × 64", load_digits().data, 10
        for d, k in [(2, 4), (11, 7), (40, 20)][: 2 if n > 1e6 else 3]:
            yield f"{n:,} × {d}", skewed(n, d, k), k
        for d, k, length in [(300, 7, 6), (5000, 12, 40)][: 1 if n > 1e6 else 2]:
            yield f"sparse, {n:,} × {d:,}", documents(n, d, k, length), k


def given(sizes: Sequence[int] = SIZES) -> None:
    """At most 30 iterations from the first k rows. A miss by over a millisecond is bold."""

    def rows() -> Rows:
        for name, X, k in _tables(sizes):
            options = {"init": sparse.csr_array(X[:k]).toarray(), "tol": 0, "max_iter": 30}
            models = [side(k, **options) for side in (eb.BregmanKMeans, KMeans)]
            ours, peer = _fit_times(models, X)
            ratio = models[0].inertia_ / models[1].inertia_
            yield [f"{name}, k = {k}", _marked(_ms(ours), ours, peer), _ms(peer), f"{ratio:.6f}"]

    print_table(["given centres", "ours, ms", "KMeans, ms", "ratio of inertias"], rows())


def defaults(sizes: Sequence[int] = SIZES) -> None:
    """The mean time over seeds, and the mean excess of the inertia over the lowest of any run.

    The peer is ``KMeans(n_init=10)``, which comes nearer to the same inertia than a single start.
    It is left out above a million rows, where the single start is the peer.
    """
    sides = [eb.BregmanKMeans, KMeans, partial(KMeans, n_init=10)]

    def rows() -> Rows:
        for name, X, k in _tables(sizes):
            n = X.shape[0]
            seeds = range(10 if n < 1e4 else 3 if n < 1e6 else 1)
            runs = [[side(k, random_state=s) for side in sides[: 3 - (n > 1e6)]] for s in seeds]
            times = np.mean([_fit_times(models, X, 1, 0.03) for models in runs], axis=0)
            inertias = np.array([[-model.score(X) for model in models] for models in runs])
            excess = (inertias / inertias.min() - 1).mean(axis=0)
            cells = [f"{_ms(t)} ms, {e:.2%}" for t, e in zip(times, excess, strict=True)]
            yield [f"{name}, k = {k}", _marked(cells[0], times[0], times[-1]), *cells[1:], ""][:4]

    print_table(["default fit", "ours", "KMeans", "KMeans(n_init=10)"], rows())


def _marked(text: str, ours: float, peer: float) -> str:
    return f"**{text}**" if ours > peer + 1e-3 else text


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
    **{part.__name__: part for part in (divergences, given, defaults, memory)},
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
