"""Mixtures beyond memory: the time of a pass, the heap of a fit, and Dask's cost and traffic.

    python -m benchmarks.scale write FOLDER    # 14 GB: .npy and Parquet, 1 to 100 million rows
    python -m benchmarks.scale passes FOLDER
    python -m benchmarks.scale npy FOLDER      # a default fit to 100 million rows
    python -m benchmarks.scale parquet FOLDER  # the same, stopped after one iteration
    python -m benchmarks.scale dask FOLDER
    python -m benchmarks.scale interrupt FOLDER

The table has 8 columns, from 8 Gaussian components with full covariances.
"""

import os
import signal
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import parquet

import expfam_bregman as eb
from benchmarks.harness import best_time, print_table
from expfam_bregman.engine import streams
from expfam_bregman.engine.tables import open_table
from expfam_bregman.mixture.sweep import Sweep

K = D = 8
MILLION = 1_000_000
SIZES = (1, 10, 100)


def million(number):
    laws, rng = np.random.default_rng(0), np.random.default_rng([1, number])
    means, shears = 1.5 * laws.normal(size=(K, D)), np.eye(D) + laws.normal(0, 0.2, (K, D, D))
    groups, X = rng.integers(K, size=MILLION), rng.standard_normal((MILLION, D))
    for j in range(K):
        rows = np.flatnonzero(groups == j)
        X[rows] = X[rows] @ shears[j] + means[j]
    return X


def write(folder):
    """The Parquet tables are one file each, with row groups of up to 50 million rows."""
    folder.mkdir(exist_ok=True)
    X = np.lib.format.open_memmap(folder / "rows.npy", "w+", float, (SIZES[-1] * MILLION, D))
    for i in range(SIZES[-1]):
        X[i * MILLION : (i + 1) * MILLION] = million(i)
    schema = pa.schema([(f"x{j}", pa.float64()) for j in range(D)])
    for size in SIZES:
        with parquet.ParquetWriter(folder / f"{size}.parquet", schema, use_dictionary=False) as out:
            for start in range(0, size, 50):
                rows = X[start * MILLION : min(size, start + 50) * MILLION]
                columns = [
                    pa.chunked_array(
                        [rows[i : i + MILLION, j] for i in range(0, len(rows), MILLION)]
                    )
                    for j in range(D)
                ]
                out.write_table(pa.table(columns, schema=schema), row_group_size=len(rows))


def mapped(folder, size):
    return np.load(folder / "rows.npy", mmap_mode="r")[: size * MILLION]


def one_pass(model, X):
    """A function that makes a pass of EM over ``X``, which has had its first."""
    sweep = Sweep(model.model_, open_table(X, user="benchmark", n_jobs=2)[0])
    sweep(model.theta_[None])
    return lambda: sweep(model.theta_[None])[0][0]


def small_fit(folder):
    return eb.Mixture(K, random_state=0).fit(np.array(mapped(folder, 1)[:200_000]))


def passes(folder):
    model = small_fit(folder)

    def rows():
        for size in SIZES:
            tables = {"memory map": mapped(folder, size), "Parquet": folder / f"{size}.parquet"}
            for route, X in tables.items():
                seconds, value = best_time(one_pass(model, X))
                yield size, route, f"{seconds:.3f}", f"{1e3 * seconds / size:.1f}", f"{value:.12f}"

    print_table(["million rows", "route", "s a pass", "ns a row", "log-likelihood"], rows())


@contextmanager
def peak_heap():
    """Resident memory that no file backs, libraries included, sampled every 10 ms (Linux)."""
    peak, done, process = [0], threading.Event(), psutil.Process()

    def watch():
        while not done.wait(0.01):
            memory = process.memory_info()
            peak[0] = max(peak[0], memory.rss - memory.shared)

    threading.Thread(target=watch).start()
    try:
        yield peak
    finally:
        done.set()


def whole_fit(X, **options):
    count, start_pass = [0], streams.StreamSource.map

    def counted(*arguments):
        count[0] += 1
        return start_pass(*arguments)

    streams.StreamSource.map = counted
    with peak_heap() as peak:
        seconds, model = best_time(lambda: eb.Mixture(K, random_state=0, **options).fit(X), 1)
        fitted = f"{seconds:.1f}", count[0], f"{peak[0] / 1e6:.0f}"
        n_rows = len(model.labels_)
    header = ["s", "passes", "heap, MB", "with labels_, MB", "converged", "log-likelihood"]
    value = f"{model.log_likelihood_ / n_rows:.10f}"
    print_table(header, [(*fitted, f"{peak[0] / 1e6:.0f}", model.converged_, value)])


def cluster():
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options)


def spread(folder, size, n_parts=8):
    import dask
    import dask.array as da

    @dask.delayed
    def part(i):
        return np.array(np.array_split(mapped(folder, size), n_parts)[i])

    shape = size * MILLION // n_parts, D
    return da.concatenate([da.from_delayed(part(i), shape, float) for i in range(n_parts)])


def on_dask(folder):
    from distributed import Client

    model = small_fit(folder)

    def loopback():
        return psutil.net_io_counters(pernic=True)["lo"].bytes_sent

    def rows():
        for size in 2, 20:
            X = np.array(mapped(folder, size))
            local, expected = best_time(one_pass(model, X), 5, 3)
            job = one_pass(model, spread(folder, size))
            remote, value = best_time(job, 5, 3)
            before = loopback()
            job()
            traffic, times = (loopback() - before) / 1e3, [local, remote]
            del job
            for table in X, spread(folder, size):
                times.append(best_time(lambda t=table: eb.Mixture(K, random_state=0).fit(t), 1)[0])
            yield (
                size,
                *(f"{seconds:.3f}" for seconds in times),
                f"{remote / local:.2f}",
                f"{traffic:.0f}",
                f"{abs(value - expected):.0e}",
            )

    header = ["million rows", "pass, memory", "pass, Dask", "fit, memory", "fit, Dask"]
    with cluster() as workers, Client(workers):
        print_table([*header, "pass ratio", "kB a pass", "gap in log-likelihood"], rows())


def interrupt(folder):
    """How long after Ctrl-C the call returns."""
    from distributed import Client

    def delay(model, X, after):
        timer = threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT))
        start = time.perf_counter()
        timer.start()
        try:
            model.fit(X)
        except KeyboardInterrupt:
            return time.perf_counter() - start - after
        timer.cancel()
        return np.nan

    signal.signal(signal.SIGINT, signal.default_int_handler)

    def row(route, X):
        models = eb.Mixture(40, random_state=0), eb.BregmanKMeans(200, tol=0, random_state=0)
        return route, *(f"{max(delay(m, X, after) for after in (1, 3)):.2f}" for m in models)

    rows = [row("memory map", mapped(folder, 10)), row("Parquet", folder / "100.parquet")]
    with cluster() as workers, Client(workers):
        rows.append(row("Dask", spread(folder, 20)))
    print_table(["route", "Mixture, s", "BregmanKMeans, s"], rows)


JOBS = {
    "write": write,
    "passes": passes,
    "npy": lambda folder: whole_fit(folder / "rows.npy"),
    "parquet": lambda folder: whole_fit(folder / "100.parquet", max_iter=1),
    "dask": on_dask,
    "interrupt": interrupt,
}

if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    JOBS[sys.argv[1]](Path(sys.argv[2]))
