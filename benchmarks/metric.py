"""ITML against metric-learn, the cost of the kernel learners, and projections.

python -m benchmarks.metric itml --peer PYTHON    # PYTHON has metric-learn and scikit-learn 1.5
python -m benchmarks.metric kernel
python -m benchmarks.metric eigensolver
python -m benchmarks.metric project
"""

import argparse
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import expfam_bregman as eb
from benchmarks.harness import best_time, print_table
from expfam_bregman.metric.constraints import Constraints
from expfam_bregman.metric.logdet import LogDetMatrix
from expfam_bregman.metric.pairs import draw_pairs
from expfam_bregman.metric.von_neumann import VonNeumannMatrix

PEER = """
import sys, time, metric_learn, numpy as np
job = np.load(sys.argv[1])
model = metric_learn.ITML(max_iter=int(job["sweeps"]), tol=0)
pairs, y, bounds = job["pairs"], job["y"], job["bounds"]
start = time.perf_counter()
model.fit(pairs, y, bounds=bounds)
np.savez(sys.argv[1], seconds=time.perf_counter() - start, metric=model.get_mahalanobis_matrix())
"""


def itml_objective(A, pairs, y, bounds):
    moves = pairs[:, 0] - pairs[:, 1]
    ratios = np.sum(moves @ A * moves, axis=1) / np.where(y > 0, *bounds)
    ratios = ratios[y * (ratios - 1) > 0]
    return np.trace(A) - np.linalg.slogdet(A)[1] - len(A) + np.sum(ratios - np.log(ratios) - 1)


def itml_rows(peer, sweeps):
    for name in ("iris", "wine", "breast_cancer", "digits"):
        X, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
        rows, similar = draw_pairs(labels, 40 * (labels.max() + 1) ** 2, np.random.default_rng(0))
        pairs, y = X[rows], np.where(similar, 1, -1)
        distinct = (pairs[:, 0] != pairs[:, 1]).any(axis=1)
        pairs, y = pairs[distinct], y[distinct]
        bounds = eb.ITML(prior="identity").fit_pairs(pairs, y).bounds_
        fixed = eb.ITML(prior="identity", max_iter=sweeps, tol=0)
        ours, _ = best_time(partial(fixed.fit_pairs, pairs, y, bounds))
        settled, model = best_time(partial(eb.ITML().fit_pairs, pairs, y, bounds))
        with tempfile.TemporaryDirectory() as folder:
            job = Path(folder, "job.npz")
            np.savez(job, pairs=pairs, y=y, bounds=bounds, sweeps=sweeps)
            subprocess.run([peer, "-W", "ignore", "-c", PEER, job], check=True)
            with np.load(job) as result:
                theirs, metric = float(result["seconds"]), result["metric"]
        yield (
            f"{name}, {len(y)} × {X.shape[1]}",
            *(f"{1e3 * seconds:.1f}" for seconds in (theirs, ours)),
            f"{theirs / ours:.0f}×",
            *(f"{itml_objective(A, pairs, y, bounds):.6f}" for A in (metric, fixed.metric_)),
            f"{1e3 * settled:.1f} ({model.n_iter_})",
        )


def kernel_rows():
    rng = np.random.default_rng(0)
    for n in (200, 20_000, 1_000_000):
        labels = rng.integers(4, size=n)
        X = rng.normal(size=(n, 16)) + rng.normal(size=(4, 16))[labels]
        for divergence in ("logdet", "von_neumann"):
            model = eb.LowRankKernel(divergence, n_pairs=4000, random_state=0).fit(X, labels)
            seconds, _ = best_time(partial(model.fit, X, labels))
            # The difference between two lengths of run leaves out reading the data.
            short, long = (
                best_time(partial(clone(model).set_params(**stop).fit, X, labels))[0]
                for stop in ({"max_iter": 10, "tol": 0}, {"max_iter": 60, "tol": 0})
            )
            each = 1e6 * (long - short) / (50 * model.n_pairs_)
            yield f"{n:,}", divergence, f"{seconds:.3f}", model.n_iter_, f"{each:.2f}"


def eigensolver_rows():
    """A first sweep, in which every projection moves, beside one dense eigendecomposition."""
    rng, m = np.random.default_rng(0), 200
    for r in (4, 16, 64, 256):
        x, y = rng.normal(size=(2, m, r))
        logs = rng.uniform(-3, 3, size=r)
        bounds = (x - y) ** 2 @ np.exp(logs) * np.exp(rng.normal(size=m))
        constraints = Constraints.between(x, y, np.zeros(m), bounds, np.eye(r))
        starts = LogDetMatrix.identity(r), VonNeumannMatrix(np.diag(logs), logs)
        times = [
            best_time(lambda s=s, c=constraints: s.swept(c, 1.0, np.zeros(m), np.arange(m)), 5)[0]
            for s in starts
        ]
        stack = np.diag(logs) - x[:20, :, None] * x[:20, None] / r
        dense = best_time(partial(np.linalg.eigh, stack))[0] / 20
        yield r, *(f"{1e6 * t:.2f}" for t in (times[0] / m, times[1] / m, dense))


def projection_problems():
    rng, eye = np.random.default_rng(0), sparse.eye_array
    for n, width in ((15, 0.1), (140, 0.003), (1400, 0.1)):
        grid, ones = np.linspace(0, 1, n), np.ones((1, n))
        table = np.exp(-(np.subtract.outer(grid, grid) ** 2) / width)
        A = sparse.vstack([sparse.kron(eye(n), ones), sparse.kron(ones, eye(n))], format="csr")
        b = rng.dirichlet(np.full(n, 5.0), size=2).ravel()
        yield f"margins of a {n} × {n} table, KL", (table, "kl", A, b)
    x0, z = rng.gamma(2, size=(2, 20_000))
    A = rng.normal(size=(50, 20_000)) + 0.5
    yield "50 dense bounds on 20,000, Itakura-Saito", (x0, "itakura_saito", None, None, A, A @ z)
    A = sparse.random_array((5000, 20_000), density=5e-4, rng=rng, format="csr")
    yield "5,000 sparse bounds on 20,000, KL", (x0, "kl", None, None, A, A @ z)


def project_rows():
    for name, arguments in projection_problems():
        cells = []
        for method in ("cyclic", "newton"):
            seconds, found = best_time(partial(eb.project, *arguments, method=method), budget=1)
            cells += [f"{seconds:.3f} ({found.n_iter})", f"{found.objective:.9g}"]
        yield name, *cells


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["itml", "kernel", "eigensolver", "project"])
    parser.add_argument("--peer", help="a Python with metric-learn and scikit-learn 1.5")
    parser.add_argument("--sweeps", type=int, default=200)
    arguments = parser.parse_args()
    if arguments.part == "itml" and arguments.peer is None:
        parser.error("itml needs --peer")
    warnings.simplefilter("ignore", ConvergenceWarning)
    header, rows = {
        "itml": (
            "pairs × columns; metric-learn, ms; ours, ms; ratio; its objective; ours; "
            "ours to convergence, ms (sweeps)",
            itml_rows(arguments.peer, arguments.sweeps),
        ),
        "kernel": ("n; divergence; fit, s; sweeps; µs per projection", kernel_rows()),
        "eigensolver": ("r; LogDet, µs; von Neumann, µs; one dense eigh, µs", eigensolver_rows()),
        "project": (
            "problem; cyclic, s (sweeps); objective; Newton, s (steps); objective",
            project_rows(),
        ),
    }[arguments.part]
    print_table(header.split("; "), rows)


if __name__ == "__main__":
    main()
