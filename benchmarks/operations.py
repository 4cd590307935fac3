"""Every operation on a fitted mixture or clustering, beside scikit-learn or plain NumPy and SciPy.

Run ``python -m benchmarks.operations [rows ...] [part ...]``. A part is a family's name, "storage"
or "clustering". It prints the mean speed-up of each operation and the cases that are slower than
their peer by over a millisecond. With ``--all``, every case comes first, as it is timed.
"""

import pickle
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import tee
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import sympy
from scipy import sparse, stats
from scipy.special import gammaln, kl_div, logsumexp, softmax
from sklearn.cluster import KMeans
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.mixture import GaussianMixture

import expfam_bregman as eb
from benchmarks.harness import best_times, print_table
from benchmarks.kmeans import SIZES
from expfam_bregman.files import atomic_write

K, D = 3, 5
Job = Callable[[], Any]
_theta, _x = sympy.symbols("theta x")
_CUSTOM = eb.Family.from_cumulant(
    sympy.exp(_theta),
    log_base=-sympy.loggamma(_x + 1),
    sampler=lambda mean, rng: rng.poisson(mean),
    discrete=True,
)
_SHAPE = 6.0

# SciPy's distribution for given means. Shapes and sizes cost SciPy the same whatever they are.
CELLS: dict[Any, Callable[[np.ndarray], Any]] = {
    eb.Gaussian(): stats.norm,
    eb.Gaussian("diag"): stats.norm,
    eb.Poisson(): stats.poisson,
    _CUSTOM: stats.poisson,
    eb.NegativeBinomial(): lambda m: stats.nbinom(_SHAPE, _SHAPE / (_SHAPE + m)),
    eb.Bernoulli(): lambda m: stats.bernoulli(m / (1 + m)),
    eb.Binomial(20): lambda m: stats.binom(20, m / (1 + m)),
    eb.Categorical(): lambda m: stats.binom(3, m / (1 + m)),
    eb.Multinomial(): stats.poisson,
    eb.Exponential(): lambda m: stats.expon(scale=m),
    eb.Gamma(): lambda m: stats.gamma(_SHAPE, scale=m / _SHAPE),
    eb.InverseGaussian(): lambda m: stats.invgauss(m / _SHAPE, scale=_SHAPE),
}


def _plain_scores(family: Any, means: np.ndarray, X: Any) -> np.ndarray:
    """What a user would write: a look-up, a matrix product or SciPy's log-density."""
    if family.name == "categorical":
        tables = np.log(stats.binom.pmf(np.arange(4)[:, None, None], 3, means.T / (1 + means.T)))
        return sum(tables[X[:, j].astype(int), j] for j in range(D))
    if family.name in ("poisson", "custom", "multinomial"):
        return X @ np.log(means).T - means.sum(axis=1)
    if family.name in ("bernoulli", "binomial"):
        return X @ np.log(means).T - np.log1p(means).sum(axis=1)
    if family.name == "exponential":
        return X @ (-1 / means).T - np.log(means).sum(axis=1)
    frozen = CELLS[family](means[:, None])
    return (frozen.logpmf(X) if family.discrete else frozen.logpdf(X)).sum(axis=2).T


def _plain_density(family: Any, means: np.ndarray, X: Any) -> np.ndarray:
    density = logsumexp(_plain_scores(family, means, X), axis=1)
    if family.name in ("poisson", "custom", "multinomial", "binomial"):
        terms = X.copy()
        cells = terms.data if sparse.issparse(X) else terms
        cells[...] = gammaln(cells + 1)
        density -= terms.sum(axis=1)
    return density


def _pickle(model: Any, path: Path) -> None:
    """Flushed to the disk and renamed, as ``save`` does it."""
    with atomic_write(path) as stream:
        pickle.dump(model, stream)


def mixture_jobs(n: int, parts: list[str]) -> Iterator[tuple[str, str, Job, Job]]:
    rng = np.random.default_rng(n)
    means = np.exp(1.2 * rng.standard_normal((K, D)))
    labels = rng.integers(K, size=n)
    for family, frozen in CELLS.items():
        if family.name not in parts:
            continue
        X = frozen(means[labels]).rvs(random_state=rng).astype(float)
        model = eb.Mixture(K, family, n_init=2, random_state=0).fit(X[:5000])
        name = getattr(family, "covariance", family.name)
        if family.name == "gaussian":
            peer = GaussianMixture(K, covariance_type=name, random_state=0).fit(X[:5000])
            for method in "predict", "predict_proba", "score_samples", "score", "sample":
                argument = n if method == "sample" else X
                yield method, name, *(partial(getattr(m, method), argument) for m in (model, peer))
            continue
        linear = family.name in ("poisson", "multinomial", "bernoulli")
        for A, label in [(X, name), (sparse.csr_array(X), f"{name}, sparse")][: 1 + linear]:
            scores, density = (
                partial(f, family, means, A) for f in (_plain_scores, _plain_density)
            )
            yield "predict", label, partial(model.predict, A), lambda f=scores: f().argmax(axis=1)
            yield (
                "predict_proba",
                label,
                partial(model.predict_proba, A),
                lambda f=scores: softmax(f(), 1),
            )
            yield "score_samples", label, partial(model.score_samples, A), density
            yield "score", label, partial(model.score, A), lambda f=density: f().mean()
        yield (
            "sample",
            name,
            partial(model.sample, n),
            lambda f=frozen: f(means[rng.choice(K, n, p=[1 / K] * K)]).rvs(random_state=rng),
        )


def storage_jobs(n: int, folder: Path) -> Iterator[tuple[str, str, Job, Job]]:
    rng = np.random.default_rng(n)
    X = rng.gamma(_SHAPE, np.exp(rng.standard_normal((K, D)))[rng.integers(K, size=n)])
    model = eb.Mixture(K, "gamma", n_init=1, random_state=0).fit(X)
    file, pickled = folder / "model.json", folder / "model.pickle"
    yield (
        "save, beside pickle",
        "gamma",
        partial(eb.save, model, file),
        partial(_pickle, model, pickled),
    )
    yield (
        "load, beside pickle",
        "gamma",
        partial(eb.load, file),
        lambda: pickle.loads(pickled.read_bytes()),
    )


def clustering_jobs(n: int) -> Iterator[tuple[str, str, Job, Job]]:
    rng = np.random.default_rng(n)
    dense = rng.gamma(2, np.exp(rng.standard_normal((7, 11)))[rng.integers(7, size=n)])
    stored = sparse.random_array((n, 300), density=0.02, rng=rng, format="csr")
    for X, name in (dense, "dense"), (stored, "sparse"):
        peer = KMeans(7, n_init=1, random_state=0).fit(X[:5000])
        centers = peer.cluster_centers_
        model = eb.BregmanKMeans(7, init=centers).fit(X[:5000])
        for method in "predict", "transform", "score":
            yield (
                f"k-means {method}",
                name,
                *(partial(getattr(m, method), X) for m in (model, peer)),
            )
        ours = partial(eb.divergence("squared").pairwise, X, centers)
        yield (
            "pairwise",
            f"squared, {name}",
            ours,
            partial(euclidean_distances, X, centers, squared=True),
        )
    centers = dense[:7]
    ours = partial(eb.divergence("kl").pairwise, dense, centers)
    yield "pairwise", "kl", ours, lambda: np.array([kl_div(dense, c).sum(axis=1) for c in centers])
    ours = partial(eb.divergence("kl"), dense, centers[0])
    yield "divergence", "kl", ours, lambda: kl_div(dense, centers[0]).sum(axis=1)


class Timing(NamedTuple):
    """Times are in milliseconds."""

    n_rows: int
    operation: str
    case: str
    ours: float
    peer: float

    @property
    def cells(self) -> list[str]:
        times = (f"{float(f'{t:.3g}'):,g}" for t in (self.ours, self.peer))
        return [f"{self.n_rows:,}", self.operation, self.case, *times]


def timings(n: int, parts: list[str]) -> Iterator[Timing]:
    with tempfile.TemporaryDirectory() as folder:
        others = {"storage": storage_jobs(n, Path(folder)), "clustering": clustering_jobs(n)}
        for jobs in mixture_jobs(n, parts), *(others[name] for name in others if name in parts):
            for operation, case, *sides in jobs:
                ours, peer = best_times(sides, 4, 0.06)
                if ours > 0.8 * peer > 1e-3:  # A close call gets more runs, on both sides.
                    ours, peer = np.minimum([ours, peer], best_times(sides, 5, 0.4))
                yield Timing(n, operation, case, 1e3 * ours, 1e3 * peer)


def speed_ups(found: list[Timing], sizes: Sequence[int]) -> Iterator[list[str]]:
    """The peer's time over ours, as a geometric mean over the cases."""
    ratios: dict[str, dict[int, list[float]]] = {}
    for n, operation, _, ours, peer in found:
        ratios.setdefault(operation, {}).setdefault(n, []).append(peer / ours)
    for operation, by_size in ratios.items():
        yield [operation, *(f"{geometric_mean(by_size[n]):.2g}×" for n in sizes)]


def main(words: list[str]) -> None:
    sizes = [int(word) for word in words if word.isdigit()] or SIZES
    known = [*(family.name for family in CELLS), "storage", "clustering"]
    parts = [word for word in words if word in known] or known
    header = ["Rows", "Operation", "Case", "Ours, ms", "Peer, ms"]
    shown, kept = tee(timing for n in sizes for timing in timings(n, parts))
    if "--all" in words:
        print_table(header, (timing.cells for timing in shown))
    found = list(kept)
    print_table(["Operation", *(f"{n:,} rows" for n in sizes)], speed_ups(found, sizes))
    misses = [timing.cells for timing in found if timing.ours > timing.peer + 1]
    print(f"{len(misses)} of the {len(found)} cases miss the goal.\n")
    if misses:
        print_table(header, misses)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1:])
