"""Our posterior beside PyMC's: ``python -m benchmarks.posterior [speed|agreement|scaling] [CASE]``.

speed      effective draws a second, against a hand-written PyMC mixture under nutpie (--peer)
agreement  Gibbs against NUTS, for every conjugate family
scaling    the time of each public function, from 200 to 2 million rows
"""

import argparse
import subprocess
import time
import warnings
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

import expfam_bregman as eb
from benchmarks.harness import best_time, print_table
from expfam_bregman import bayes

QUIET = {"random_state": 0, "verbose": False}


def simulated(name, n=1000):
    """Three components that overlap, with the family and the rows."""
    rng = np.random.default_rng(0)
    z = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    if name == "poisson":
        return name, rng.poisson(np.array([2.0, 8, 18])[z])[:, None]
    return name, rng.normal(np.array([0.0, 4, 9])[z], np.array([1.0, 1.2, 1.5])[z])[:, None]


def under_nutpie(peer, mixture, x, collapsed):
    """The seconds that sampling took, and the draws."""
    fit = {"weights": mixture.weights_, "means": mixture.means_[:, 0]}
    with TemporaryDirectory() as folder:
        job = f"{folder}/job.npz"
        np.savez(job, x=x, is_count=mixture.family_.discrete, collapsed=collapsed, **fit)
        subprocess.run([peer, "-W", "ignore", "-m", "benchmarks.posterior_peer", job], check=True)
        draws = dict(np.load(job))
    return float(draws.pop("seconds")), draws


def speed(cases, peer):
    def row(name, side, seconds, posterior, ours=None):
        names = {"weights", "means", "sigmas", "covariances"} & set(posterior)
        ess = min(array_stats.ess(np.asarray(posterior[v]), 0, 1).min() for v in names)
        means = np.sort(np.asarray(posterior["means"]).mean(axis=(0, 1)).ravel()).round(2)
        ratio = f"{ours / (ess / seconds):.1f}×" if ours else ""
        cells = name, side, f"{seconds:.3f}", f"{ess:.0f}", f"{ess / seconds:,.0f}", ratio, means
        return ess / seconds, cells

    def rows(name):
        family, X = simulated(name)
        mixture = eb.Mixture(3, family, random_state=0).fit(X)
        bayes.sample(mixture, X, **QUIET)
        seconds, tree = best_time(lambda: bayes.sample(mixture, X, **QUIET))
        ours, cells = row(name, "bayes.sample", seconds, tree["posterior"].data_vars)
        yield cells
        for collapsed in [False, True][: 1 + mixture.family_.discrete]:
            seconds, draws = under_nutpie(peer, mixture, X[:, 0], collapsed)
            side = "nutpie, frequency table" if collapsed else "nutpie, rows"
            yield row(name, side, seconds, draws, ours)[1]

    header = ["data", "sampler", "seconds", "lowest ESS", "ESS a second", "our lead", "means"]
    print_table(
        header, (cells for name in cases or ["poisson", "gaussian"] for cells in rows(name))
    )


def disagreement(first, second):
    """The largest gap between two posteriors' means or spreads, in Monte Carlo standard errors."""
    gaps = []
    for name in first["posterior"].data_vars:
        a, b = (tree["posterior"][name].to_numpy() for tree in (first, second))
        center, unit = a.mean(axis=(0, 1)), a.std(axis=(0, 1))
        for pair in (a / unit, b / unit), (abs(a - center) / unit, abs(b - center) / unit):
            error = np.hypot(*(array_stats.mcse(x, 0, 1) for x in pair))
            gaps.append(np.max(abs(pair[0].mean(axis=(0, 1)) - pair[1].mean(axis=(0, 1))) / error))
    return max(gaps)


def conjugate_cases(n=60):
    """So few rows that the priors matter."""
    rng = np.random.default_rng(0)
    z = (np.arange(n) % 5 < 2).astype(int)
    means, p = np.array([[2.0, 9], [9, 3]])[z], np.array([[0.1, 0.8, 0.2], [0.8, 0.2, 0.9]])[z]
    normal, exposure = means + rng.normal(size=(n, 2)) @ [[1.5, 1], [0, 1]], rng.uniform(1, 2, n)
    shares = rng.multinomial(8, p / p.sum(axis=1, keepdims=True))

    def gaps(X):
        return np.where(rng.random(X.shape) < 0.1, np.nan, X)

    return {
        "poisson": (
            "poisson",
            gaps(rng.poisson(means * exposure[:, None])),
            {"exposure": exposure},
        ),
        "bernoulli": ("bernoulli", rng.binomial(1, np.c_[p, p]), {}),
        "binomial": (eb.Binomial(5), rng.binomial(5, p), {}),
        "categorical": ("categorical", pd.DataFrame(rng.binomial(2, p)), {}),
        "multinomial": ("multinomial", gaps(shares), {}),
        "exponential": ("exponential", rng.exponential(means**3), {"censored": exposure > 1.8}),
        "gamma": (eb.Gamma(5), rng.gamma(5, means / 5), {}),
        "negative_binomial": (
            eb.NegativeBinomial(9),
            rng.negative_binomial(9, 9 / (9 + means)),
            {},
        ),
        "known": (eb.Gaussian(variance=2), normal, {}),
        **{kind: (eb.Gaussian(kind), normal, {}) for kind in ("spherical", "diag", "tied")},
        "full": ("gaussian", gaps(normal), {}),
    }


def agreement(cases):
    def row(name, family, X, per_row):
        mixture = eb.Mixture(2, family, random_state=0).fit(X, **per_row)
        gibbs = bayes.sample(mixture, X, "gibbs", **per_row, **QUIET)
        nuts = bayes.sample(mixture, X, "nuts", chains=2, tune=300, n_jobs=1, **per_row, **QUIET)
        r_hats = [f"{tree.attrs['r_hat']:.3f}" for tree in (gibbs, nuts)]
        return name, *r_hats, nuts.attrs["divergences"], f"{disagreement(gibbs, nuts):.1f}"

    table = conjugate_cases()
    header = ["family", "R-hat, Gibbs", "R-hat, NUTS", "divergences", "largest gap in errors"]
    print_table(header, (row(name, *table[name]) for name in cases or table))


def scaling(cases):
    def row(name, n):
        family, X = simulated(name, int(n))
        mixture, times = eb.Mixture(3, family, random_state=0).fit(X), [time.perf_counter()]
        tree = bayes.sample(mixture, X, **QUIET)
        times.append(time.perf_counter())
        bayes.compare({"m": mixture}, X, posteriors={"m": tree})
        times.append(time.perf_counter())
        bayes.predictive_check(mixture, X, tree)
        times.append(time.perf_counter())
        bayes.check_likelihood(mixture, X)
        seconds = np.diff([*times, time.perf_counter()])
        return name, f"{int(n):,}", f"{tree.attrs['ess_bulk']:.0f}", *(f"{s:.2f}" for s in seconds)

    row("poisson", 200), row("gaussian", 200)
    usual = ["poisson:200", "poisson:20000", "poisson:2000000", "gaussian:200", "gaussian:20000"]
    header = ["data", "rows", "ESS", "sample", "LOO", "predictive_check", "check_likelihood"]
    print_table(header, (row(*case.split(":")) for case in cases or usual))


if __name__ == "__main__":
    jobs = {
        "speed": lambda cases: speed(cases, arguments.peer),
        "agreement": agreement,
        "scaling": scaling,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", choices=jobs, default="speed")
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--peer", help="a Python 3.14 with PyMC and nutpie, for speed")
    arguments = parser.parse_args()
    if arguments.job == "speed" and arguments.peer is None:
        parser.error("speed needs --peer")
    warnings.simplefilter("ignore")
    jobs[arguments.job](arguments.cases)
