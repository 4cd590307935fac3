"""A small fit from the command line, beside a script that fits the same file with scikit-learn.

Run as ``python -m benchmarks.startup``. ``--cold`` times the first run, which compiles, instead.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import best_time, print_table

PEER = """
import sys, pandas
from sklearn.{module} import {name}
X = pandas.read_csv(sys.argv[1])
print({name}(2, random_state=0).fit(X).score(X) * {factor})
"""
# The command, the objective in its output, and the peer's script.
JOBS = {
    "fit": (
        "log_likelihood",
        PEER.format(module="mixture", name="GaussianMixture", factor="len(X)"),
    ),
    "cluster": ("inertia", PEER.format(module="cluster", name="KMeans", factor=-1)),
}


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)


def ours(command, table, **environment):
    return python("-m", "expfam_bregman", command, table, "-k", 2, "--json", **environment)


def warm(command, table):
    """The two sides take turns, so that a busy spell slows both."""
    key, script = JOBS[command]
    objective = json.loads(ours(command, table).stdout)[key]
    reached = float(python("-c", script, table).stdout)
    sides = [lambda: ours(command, table), lambda: python("-c", script, table)]
    mine, peer = np.min([[best_time(side, 1)[0] for side in sides] for _ in range(4)], axis=0)
    times = [f"{mine:.2f}", f"{peer:.2f}", f"{mine / peer:.2f}"]
    return [command, *times, f"{objective:.3f}", f"{reached:.3f}"]


def cold(command, table):
    with tempfile.TemporaryDirectory() as cache:
        seconds, result = best_time(lambda: ours(command, table, NUMBA_CACHE_DIR=cache), 1)
    return [command, f"{seconds:.1f}", "yes" if b"compiling" in result.stderr else "no"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cold", action="store_true")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2)) + 3 * (rng.random((300, 1)) < 0.4)
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "table.csv")
        np.savetxt(table, X, delimiter=",", header="a,b", comments="")
        if options.cold:
            print_table(["command", "first run, s", "notice"], (cold(job, table) for job in JOBS))
        else:
            header = ["command", "s", "scikit-learn, s", "ratio", "objective", "scikit-learn's"]
            print_table(header, (warm(job, table) for job in JOBS))


if __name__ == "__main__":
    main()
