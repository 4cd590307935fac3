"""Every command as a whole process, beside the script that a user would write in its place.

Run as ``python -m benchmarks.commands [COMMAND ...] [--rows 200 20000 2000000]``. Both sides read
the same CSV file and print the objective that they reached. With ``--write``, both also write a
result for each row, which takes most of the script's time.
"""

import argparse
import compileall
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import expfam_bregman as eb
from benchmarks.harness import print_table

HEADER = ["Command", "Rows", "Seconds", "Script", "Ratio", "Objective", "The script's"]
NUMBER = r"\W*?(-?\d[\d.]*(?:e[-+]?\d+)?)"
READ = """
import pickle, numpy as np, pandas as pd
table = pd.read_csv("{}.csv")
X = table.drop(columns="id").to_numpy(float)
def write(results):
    pd.DataFrame({{"line": table.index + 2, "id": table["id"], **results}}).to_csv(
        "rows.csv", index=False)
"""
MEMBERSHIPS = """
shares, density = model.predict_proba(X), model.score_samples(X)
probabilities = {f"probability_{j}": p for j, p in enumerate(shares.T)}
write({"component": shares.argmax(axis=1), **probabilities, "log_density": density})
"""
REPORT = """
pickle.dump(model, open("model.pickle", "wb"))
print(model.weights_, model.means_, model.covariances_, "objective", model.score(X) * len(X))
"""
# On the frequency table, which is PyMC's fastest way, and the only one for millions of rows.
POISSON_MIXTURES = """
import pymc as pm
from arviz_stats.base import array_stats
from scipy.special import logsumexp
from scipy.stats import poisson
scores = []
for k in 1, 2:
    with pm.Model():
        start = np.average(x, weights=n) * np.linspace(0.5, 1.5, k)
        ordered = pm.distributions.transforms.ordered if k > 1 else None
        rates = pm.Gamma("rates", 1, 0.2, shape=k, transform=ordered, initval=start)
        if k > 1:
            y = pm.Mixture.dist(pm.Dirichlet("w", np.full(k, 2.0)), pm.Poisson.dist(rates))
        else:
            y = pm.Poisson.dist(rates[0])
        pm.Potential("y", n @ pm.logp(y, x))
        draws = pm.sample(chains=4, cores=2, random_seed=0, progressbar=False).posterior
    w = draws["w"].to_numpy().reshape(-1, k) if k > 1 else 1
    logp = poisson.logpmf(x[:, None, None], draws["rates"].to_numpy().reshape(-1, k))
    logp = logsumexp(logp, b=w, axis=2)
    scores.append(n @ logsumexp(array_stats.psislw(logp)[0] + logp, axis=1))
print("objective", max(scores))
"""


@dataclass(frozen=True)
class Job:
    """``key`` precedes the objective in the command's output. ``writing`` does what ``-o`` does."""

    line: str
    key: str | None
    script: str
    writing: str = ""
    reads_a_table: bool = True


def script(table, *parts):
    return (READ.format(table) if table else "") + "".join(map(textwrap.dedent, parts))


JOBS = {
    "fit": Job(
        "real.csv -k 2 --save model.json --json",
        "log_likelihood",
        script(
            "real",
            """
            from sklearn.mixture import GaussianMixture
            model = GaussianMixture(2, random_state=0).fit(X)
            """,
            REPORT,
        ),
        MEMBERSHIPS,
    ),
    "select": Job(
        "real.csv -f gaussian:full -k 1-3 --save model.json --json",
        "log_likelihood",
        script(
            "real",
            """
            from sklearn.mixture import GaussianMixture
            models = [GaussianMixture(k, random_state=0).fit(X) for k in (1, 2, 3)]
            model = min(models, key=lambda model: model.bic(X))
            """,
            REPORT,
        ),
        MEMBERSHIPS,
    ),
    "predict": Job(
        "fitted.json real.csv -o rows.csv",
        None,
        script("real", 'model = pickle.load(open("fitted.pickle", "rb"))', MEMBERSHIPS),
    ),
    "cluster": Job(
        "real.csv -k 2",
        "Inertia",
        script(
            "real",
            """
            from sklearn.cluster import KMeans
            model = KMeans(2, random_state=0).fit(X)
            print(model.cluster_centers_, "objective", model.inertia_)
            """,
        ),
        'write({"cluster": model.labels_})',
    ),
    "latent": Job(
        "real.csv -k 2",
        "Log-likelihood",
        script(
            "real",
            """
            from sklearn.mixture import GaussianMixture
            model = GaussianMixture(2, covariance_type="diag", random_state=0).fit(X)
            print(model.weights_, model.means_, "objective", model.score(X) * len(X))
            """,
        ),
        'p = model.predict_proba(X); write({"class": p.argmax(1), "p0": p[:, 0], "p1": p[:, 1]})',
    ),
    "factorize": Job(
        "counts.csv -k 2",
        "Objective",
        script(
            "counts",
            """
            from sklearn.decomposition import NMF
            model = NMF(2, beta_loss="kullback-leibler", solver="mu", random_state=0)
            W = model.fit_transform(X)
            print(model.components_, "objective", model.reconstruction_err_**2 / 2)
            """,
        ),
        'write({"component_0": W[:, 0], "component_1": W[:, 1]})',
    ),
    "cocluster": Job(
        "counts.csv -k 2",
        "Objective",
        script(
            "counts",
            """
            from scipy.special import entr
            from sklearn.cluster import SpectralCoclustering
            model = SpectralCoclustering(2, random_state=0).fit(X)
            def information(A):
                margins = entr(A.sum(axis=0)).sum() + entr(A.sum(axis=1)).sum()
                return margins - entr(A).sum()
            blocks = model.rows_ @ X @ model.columns_.T
            print(blocks, "objective", information(X) - information(blocks))
            """,
        ),
        'write({"cluster": model.row_labels_})',
    ),
    "compare": Job(
        "visits.csv -f poisson -k 1-2 --json",
        "elpd_loo",
        script("visits", "x, n = np.unique(X, return_counts=True)", POISSON_MIXTURES),
    ),
    "demo": Job(
        "",
        r"two Poissons(?: +\S+){2} ",
        script(
            None,
            """
            import numpy as np
            x, n = np.arange(10), np.array([162, 267, 271, 185, 111, 61, 27, 8, 3, 1])
            """,
            POISSON_MIXTURES,
        ),
        reads_a_table=False,
    ),
    "divergence": Job(
        "poisson --at 3 2",
        r"D\(3, 2\) =",
        script(
            None,
            """
            import sympy as sp
            theta, x, mu = sp.Symbol("theta", real=True), *sp.symbols("x mu", positive=True)
            psi = sp.exp(theta)
            phi = (theta * mu - psi).subs(theta, sp.solve(psi.diff() - mu, theta)[0])
            D = phi.subs(mu, x) - phi - phi.diff(mu) * (x - mu)
            print(psi, phi, D, "objective", float(D.subs({x: 3, mu: 2})))
            """,
        ),
        reads_a_table=False,
    ),
}


def tables(n, width=4):
    """Two groups that overlap, as some measurements, as eight counts and as one count."""
    rng = np.random.default_rng(0)
    group = (rng.random(n) < 0.4).astype(int)
    rates = np.array([[9, 7, 6, 8, 2, 3, 1, 2], [2, 1, 3, 2, 8, 6, 9, 7]])
    return {
        "real": (rng.normal(size=(n, width)) + 1.5 * group[:, None]).round(6),
        "counts": rng.poisson(rates[group]),
        "visits": rng.poisson(rates[group, :1]),
    }


@contextmanager
def prepared(n, width=4):
    """A folder with the files that the jobs read."""
    # An installed package has its bytecode, as the peers do. A checkout may lack it.
    compileall.compile_dir(Path(eb.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder), n, width)
        yield folder


def fill(folder, n, width):
    import pickle

    from sklearn.mixture import GaussianMixture

    names = [*"abcdefgh", *(f"x{j}" for j in range(8, width))]
    for name, X in tables(n, width).items():
        columns = {"id": np.arange(n) + 1, **dict(zip(names, X.T, strict=False))}
        csv.write_csv(pa.table(columns), folder / f"{name}.csv")
    X = tables(200)["real"]
    eb.save(eb.Mixture(2).fit(pd.DataFrame(X, columns=list("abcd"))), folder / "fitted.json")
    (folder / "fitted.pickle").write_bytes(pickle.dumps(GaussianMixture(2).fit(X)))


def run(arguments, key, folder, **environment):
    """The seconds that a process takes, the objective that it prints, and its standard error."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        encoding="utf-8",
    )
    seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(done.stderr)
    objective = f"{float(re.search(key + NUMBER, done.stdout)[1]):,.7g}" if key else ""
    return seconds, objective, done.stderr


def command(name, folder, *options, **environment):
    arguments = ["-m", "expfam_bregman", name, *JOBS[name].line.split(), *options]
    return run(arguments, JOBS[name].key, folder, **environment)


def row(name, n, folder, repeats, write=False):
    """The sides take turns, so that a busy spell slows both. Only a close race is repeated."""
    job, ours, theirs = JOBS[name], [], []
    options, writing = (["-o", "rows.csv"], job.writing) if write and job.writing else ([], "")
    for _ in range(repeats):
        ours.append(command(name, folder, *options))
        theirs.append(run(["-c", job.script + writing], job.key and "objective", folder))
        (mine, reached, _), (peer, peer_reached, _) = min(ours), min(theirs)
        if mine < 0.8 * peer or mine > 5:
            break
    times = f"{mine:.2f}", f"{peer:.2f}", f"{mine / peer:.2f}"
    return f"`{name}`", f"{n:,}" if job.reads_a_table else "", *times, reached, peer_reached


def rows(names, sizes, repeats, write=False, width=4):
    for n in sizes:
        with prepared(n, width) as folder:
            for name in names:
                if JOBS[name].reads_a_table or n == sizes[0]:
                    yield row(name, n, folder, repeats, write)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", metavar="COMMAND", help=", ".join(JOBS))
    parser.add_argument("--rows", nargs="+", type=int, default=[200, 20_000, 2_000_000])
    parser.add_argument(
        "--columns", type=int, default=4, help="of measurements, for fit and cluster"
    )
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.commands) - set(JOBS):
        parser.error(f"unknown commands: {', '.join(sorted(unknown))}")
    names = options.commands or list(JOBS)
    print_table(HEADER, rows(names, options.rows, options.repeats, options.write, options.columns))


if __name__ == "__main__":
    main()
