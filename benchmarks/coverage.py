"""How often 95% intervals hold the truth: python -m benchmarks.coverage [data sets] [case ...].

A case is named by the first word of its row.
"""

import sys

import numpy as np

import expfam_bregman as eb
from benchmarks.harness import print_table

N, WEIGHTS = 1000, np.array([0.65, 0.35])
MEANS = np.array([[2.0, 12.0], [14.0, 3.0]])
CHANCES = np.array([[0.2, 0.8, 0.25, 0.7, 0.15], [0.8, 0.3, 0.75, 0.2, 0.7]])
SHARES = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
COVARIANCE = np.array([[4.0, 1.5], [1.5, 3.0]])


def cases(rng):
    """For each case: the family, rows, extras, and the true parameters other than the weights."""
    z = rng.choice(2, N, p=WEIGHTS)
    mu, exposure, trials = MEANS[z], rng.uniform(0.5, 2, N), rng.integers(5, 15, N)
    normal = mu + rng.multivariate_normal([0, 0], COVARIANCE, N)
    gaps = np.where(rng.random((N, 2)) < 0.15, np.nan, normal)
    full = {"mean": MEANS, "variance": COVARIANCE.diagonal(), "covariance": 1.5}
    yield "Gaussian, gaps", "gaussian", gaps, {}, full
    yield "Gaussian, tied", eb.Gaussian("tied"), normal, {}, full
    for kind in "diag", "spherical":
        truth = {"mean": MEANS, "variance": 4}
        yield f"Gaussian, {kind}", eb.Gaussian(kind), rng.normal(mu, 2), {}, truth
    counts = rng.poisson(mu * exposure[:, None])
    yield "Poisson, exposure", "poisson", counts, {"exposure": exposure}, {"rate": MEANS}
    counts = rng.poisson(rng.gamma(3, mu / 3))
    yield "negative binomial", "negative_binomial", counts, {}, {"mean": MEANS, "size": 3}
    chances = {"probability": CHANCES}
    yield "Bernoulli", "bernoulli", rng.random((N, 5)) < CHANCES[z], {}, chances
    counts = rng.binomial(trials[:, None], CHANCES[z])
    yield "binomial, trials", "binomial", counts, {"trials": trials}, chances
    labels = (rng.random((N, 4, 1)) > SHARES.cumsum(axis=1)[z, None, :2]).sum(axis=-1)
    yield "categorical", "categorical", labels, {}, {"probability": np.tile(SHARES, 4)}
    shares = {"probability": SHARES}
    yield "multinomial", "multinomial", rng.multinomial(trials, SHARES[z]), {}, shares
    times, ends = rng.exponential(mu[:, :1]), rng.exponential(40, (N, 1))
    seen, censored = np.minimum(times, ends), {"censored": (ends < times)[:, 0]}
    yield "exponential, censored", "exponential", seen, censored, {"mean": MEANS[:, :1]}
    shaped = {"mean": MEANS, "shape": 8}
    yield "gamma", "gamma", rng.gamma(8, mu / 8), {}, shaped
    yield "inverse Gaussian, overlapping", "inverse_gaussian", rng.wald(mu, 8), {}, shaped
    mixed = eb.Product([("poisson", [0, 1]), ("categorical", 2)])
    yield "product", mixed, np.c_[rng.poisson(mu), labels[:, 0]], {}, {"mean": MEANS, **shares}
    narrow = {"mean": MEANS, "shape": 60}
    yield "inverse Gaussian, separate", "inverse_gaussian", rng.wald(mu, 60), {}, narrow


def covered(table, truth):
    """Whether each interval holds its parameter. A missing interval counts as a miss."""
    hits = []
    for name, values in {"weight": WEIGHTS, **truth}.items():
        rows = table[table["parameter"] == name]
        true = np.resize(values, len(rows))
        hits += ((rows["lower"] <= true) & (true <= rows["upper"])).tolist()
    return hits


def trial(family, X, extras, truth):
    """The hits of Wald and of profile intervals, and whether the summary advised the latter."""
    model = eb.Mixture(2, family, n_init=2, random_state=0, n_jobs=1).fit(X, **extras)
    wald, profile = model.summary(), model.summary(X, intervals="profile", **extras)
    return covered(wald.table, truth), covered(profile.table, truth), "overlap" in str(wald.notes)


def main(repeats, words):
    trials = {}
    for seed in range(repeats):
        for name, *case in cases(np.random.default_rng(seed)):
            if not words or name.split()[0].strip(",") in words:
                trials.setdefault(name, []).append(trial(*case))
    rows = []
    for name, own in trials.items():
        wald, profile, advised = (np.mean(values, axis=0) for values in zip(*own, strict=True))
        shares = wald.mean(), wald.min(), profile.mean(), profile.min()
        rows.append([name, len(wald), *(f"{x:.1%}" for x in shares), f"{advised:.0%}"])
    print_table(["case", "parameters", "Wald", "lowest", "profile", "lowest", "advised"], rows)


if __name__ == "__main__":
    words = [word for word in sys.argv[1:] if not word.isdigit()]
    main(next((int(word) for word in sys.argv[1:] if word.isdigit()), 200), words)
