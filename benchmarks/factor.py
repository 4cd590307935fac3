"""NMF and co-clustering against scikit-learn.

    python -m benchmarks.factor [sparse] [dense] [squared] [cocluster] [shapes] [memory] [quality]
                                [--data FOLDER]

FOLDER holds classic3.npz, cstr.npz, golub.csv.gz and a NAME_labels.txt for each. Without it, only
generated matrices are used.
"""

import argparse
import resource
import warnings
from bisect import bisect_left
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.cluster import SpectralCoclustering
from sklearn.decomposition import NMF

import expfam_bregman as eb
from benchmarks.harness import best_time, print_table

NMF_HEADER = [
    "matrix",
    "β",
    "rank",
    "scikit-learn, s",
    "its objective",
    "ours to there, s",
    "speed-up",
    "our default fit, s",
    "its objective",
]


def documents(n, d, topics, words, seed=0):
    """Word counts from a topic model with a long-tailed vocabulary."""
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.full(topics, 0.2), n).T
    usage = rng.gamma(0.2, size=(topics, d)) / np.sqrt(np.arange(10, d + 10))
    rows, columns = (
        np.concatenate(
            [rng.choice(len(p), words // topics, p=p / p.sum()).astype("i4") for p in ps]
        )
        for ps in (shares, usage)
    )
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(n, d))


def noisy(n, d, rank, beta, seed=0):
    """A dense matrix of low rank under gamma, Poisson or clipped normal noise."""
    rng = np.random.default_rng(seed)
    means = rng.gamma(0.5, size=(n, rank)) @ rng.gamma(0.5, size=(rank, d))
    if beta == 2:
        return rng.normal(means).clip(0)
    return rng.poisson(means).astype(float) if beta == 1 else rng.gamma(5, means / 5)


def load(folder, name):
    if name == "golub":
        X = np.ascontiguousarray(pd.read_csv(folder / "golub.csv.gz", index_col=0), dtype=float)
    else:
        X = sparse.csr_array(sparse.load_npz(folder / f"{name}.npz"), dtype=float)
    return X, np.array((folder / f"{name}_labels.txt").read_text().split())


def race(name, X, beta, rank):
    """Time whole calls: ours is the shortest ``fit`` whose result is no worse than the peer's."""
    peer = NMF(rank, solver="cd" if beta == 2 else "mu", beta_loss=beta, random_state=0)
    theirs = best_time(lambda: peer.fit(X))[0]
    goal = peer.reconstruction_err_**2 / 2

    def fit(**options):
        divergence = eb.divergence("beta", beta=beta)
        return eb.BregmanNMF(rank, divergence, random_state=0, **options).fit(X)

    fit(max_iter=1)
    whole, model = best_time(fit, budget=1.0)
    goal *= 1 + 1e-7
    ours, single = whole if model.objective_ <= goal else np.inf, fit(n_init=1)
    longer = single if single.objective_ <= goal else fit(n_init=1, tol=1e-8, max_iter=300)
    if longer.objective_ <= goal:
        limits = range(1, np.count_nonzero(longer.history_ > goal) + 1)
        first = bisect_left(limits, True, key=lambda n: fit(tol=0, max_iter=n).objective_ <= goal)
        ours = min(ours, best_time(partial(fit, tol=0, max_iter=first + 1))[0])
    reached = [f"{ours:.3f}", f"{theirs / ours:.1f}×"] if ours < np.inf else ["not reached", ""]
    ends = [f"{whole:.3f}", f"{model.objective_:.7g}"]
    return [name, beta, rank, f"{theirs:.3f}", f"{goal:.7g}", *reached, *ends]


def sparse_kl(folder):
    cases = [("10,000 × 5,000, 1% filled", documents(10_000, 5_000, 16, 550_000), 1, 16)]
    if folder:
        cases += [("Classic3", load(folder, "classic3")[0], 1, rank) for rank in (3, 10)]
        cases += [("CSTR", load(folder, "cstr")[0], 1, 4)]
    print_table(NMF_HEADER, (race(*case) for case in cases))


def dense(folder):
    shapes = [(200, 50, 5), (2_000, 1_000, 10), (20_000, 50, 5)]
    cases = [(f"{n:,} × {d:,}", noisy(n, d, k, b), b, k) for b in (1, 0) for n, d, k in shapes]
    if folder:
        cases += [("Golub", load(folder, "golub")[0], beta, 3) for beta in (1, 0)]
    print_table(NMF_HEADER, (race(*case) for case in cases))


def squared(folder):
    shapes = [(200, 50, 5), (2_000, 1_000, 10), (2_000, 1_000, 40), (20_000, 50, 5)]
    cases = [(f"{n:,} × {d:,}", noisy(n, d, k, 2), 2, k) for n, d, k in shapes]
    cases += [("10,000 × 5,000, 1% filled", documents(10_000, 5_000, 16, 550_000), 2, 16)]
    if folder:
        cases += [("Classic3", load(folder, "classic3")[0], 2, 10)]
        cases += [("Golub", load(folder, "golub")[0], 2, 3)]
    print_table(NMF_HEADER, (race(*case) for case in cases))


def cocluster(folder):
    """Median times over five seeds, with the KL loss of each method's clusters under basis 5."""
    cases = [("10,000 × 5,000, 1% filled", documents(10_000, 5_000, 16, 550_000), 16)]
    if folder:
        cases.insert(0, ("Classic3", load(folder, "classic3")[0], 3))
    methods = {
        "SpectralCoclustering": SpectralCoclustering,
        "one start": partial(eb.BregmanCoclustering, n_init=1),
        "defaults": eb.BregmanCoclustering,
    }

    def rows():
        for name, X, k in cases:
            X = X[X.sum(axis=1) > 0][:, X.sum(axis=0) > 0]  # The peer fails on empty ones.
            for method, make in methods.items():
                runs = [
                    best_time(partial(make(k, random_state=s).fit, X), 2, 0.2) for s in range(5)
                ]
                losses = [information_lost(X, m.row_labels_, m.column_labels_) for _, m in runs]
                seconds = np.median([t for t, _ in runs])
                yield name, f"{k} × {k}", method, f"{seconds:.3f}", f"{np.median(losses):.7g}"

    print_table(["matrix", "clusters", "method", "s", "KL loss"], rows())


def information_lost(X, rows, columns):
    def information(table):
        expected = table.sum(axis=1)[table.row] * table.sum(axis=0)[table.col] / table.sum()
        return table.data @ np.log(table.data / expected)

    X = X.tocoo()
    return information(X) - information(
        sparse.csr_array((X.data, (rows[X.row], columns[X.col]))).tocoo()
    )


def shapes(folder):
    """The paths without a peer: other divergences, gaps and weights."""
    counts, powers = noisy(1_000, 500, 5, 1), noisy(1_000, 500, 5, 0)
    gaps = np.where(np.random.default_rng(0).random(counts.shape) < 0.1, np.nan, counts)
    binary = documents(10_000, 5_000, 5, 550_000).sign()
    nmf, blocks = partial(eb.BregmanNMF, 5), partial(eb.BregmanCoclustering, 5)
    cases = [
        ("1,000 × 500", powers, nmf(eb.divergence("beta", beta=0.5))),
        ("1,000 × 500", counts.clip(0, 1), nmf("bernoulli")),
        ("1,000 × 500 with gaps", gaps, nmf("squared")),
        ("1,000 × 500", counts, blocks("kl")),
        ("1,000 × 500 with gaps", gaps, blocks("kl")),
        ("1,000 × 500", powers, blocks("itakura_saito", 2)),
        ("1,000 × 500", powers, blocks("itakura_saito")),
        ("10,000 × 5,000, 1% ones", binary, blocks("bernoulli")),
    ]

    def rows():
        nmf("bernoulli").fit(np.eye(9))  # Load the compiled code.
        for name, X, model in cases:
            seconds = best_time(partial(model.set_params(random_state=0).fit, X), 1)[0]
            what = "NMF" if isinstance(model, eb.BregmanNMF) else f"basis {model.basis}"
            yield name, what, model.divergence_.name, f"{seconds:.2f}", f"{model.objective_:.7g}"

    print_table(["matrix", "model", "divergence", "s", "objective"], rows())


def memory(folder):
    """Each fit has its own process, whose peak includes the interpreter and the matrix."""
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = pool.imap(large_fit, ["BregmanCoclustering", "BregmanNMF"])
        print_table(["100,000 × 50,000, k = 16", "non-zeros", "s", "peak, GB"], rows)


def large_fit(name):
    X, model = documents(100_000, 50_000, 16, 10_300_000), getattr(eb, name)(16, random_state=0)
    seconds = best_time(partial(model.fit, X), 1)[0]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return name, f"{X.nnz:,}", f"{seconds:.1f}", f"{peak:.2f}"


def quality(folder):
    """The share of rows whose class is the commonest in their cluster, over ten seeds."""

    def rows():
        for name, k in [("classic3", 3), ("cstr", 4), ("golub", 2), ("golub", 3)] if folder else []:
            X, classes = load(folder, name)
            methods = {
                "co-clustering": lambda s, X=X, k=k: eb.BregmanCoclustering(
                    k, random_state=s
                ).fit_predict(X),
                "NMF": lambda s, X=X, k=k: (
                    eb.BregmanNMF(k, random_state=s).fit_transform(X).argmax(axis=1)
                ),
            }
            if name == "golub" and k == 2:
                classes = classes == "AML"
            for method, label in methods.items():
                shares = [
                    pd.crosstab(label(s), classes).max(axis=1).sum() / len(classes)
                    for s in range(10)
                ]
                yield name, k, method, *(f"{q:.4f}" for q in np.quantile(shares, [0, 0.5, 1]))

    print_table(["data", "clusters", "method, under KL", "least", "median", "most"], rows())


if __name__ == "__main__":
    parts = {"sparse": sparse_kl} | {
        f.__name__: f for f in (dense, squared, cocluster, shapes, memory, quality)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in arguments.parts:
        parts[part](arguments.data)
