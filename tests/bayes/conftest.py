"""Small fitted mixtures for every family and every feature of the data."""

from functools import cache

import numpy as np
import pandas as pd
import pytensor
import pytest
import sympy
from scipy import sparse

import expfam_bregman as eb
from benchmarks import posterior
from expfam_bregman.bayes.likelihood import INTERPRETED


def _tables():
    rng, n = np.random.default_rng(0), 80
    z = (np.arange(n) % 5 < 2).astype(int)
    means = np.array([[2.0, 9.0], [12.0, 3.0]])[z]
    p = np.array([[0.15, 0.8, 0.2, 0.1], [0.85, 0.2, 0.9, 0.8]])[z]
    exposure, trials = rng.uniform(0.5, 2, n), rng.integers(0, 12, n)
    exposure[3] = 0

    def gaps(X):
        X = np.where(rng.random(X.shape) < 0.15, np.nan, X)
        X[0] = np.nan
        return X

    normal = means + rng.normal(size=(n, 2)) @ [[1, 0.6], [0, 1.2]]
    counts, times = rng.poisson(means), rng.exponential(means**3)
    spread, skewed = rng.negative_binomial(4, 4 / (4 + means**2)), rng.gamma(9, means / 9)
    shares = rng.multinomial(trials + 3, p / p.sum(axis=1, keepdims=True))
    labels = pd.DataFrame(rng.binomial(2, p)).map("abc".__getitem__).add_prefix("q")
    mixed = pd.DataFrame(gaps(np.c_[counts[:, 0], normal, counts[:, 1]]), columns=[*"wxyz"])
    product = eb.Product([("gaussian", ["y", "x"]), ("poisson", ["z", "w"]), ("categorical", "q0")])
    t, x = sympy.symbols("t x")
    custom = eb.Family.from_cumulant(sympy.exp(t), log_base=-sympy.loggamma(x + 1), discrete=True)
    exposed = {"exposure": exposure}
    return {
        **{
            f"gaussian {kind}": (eb.Gaussian(kind), normal, {})
            for kind in ("full", "tied", "diag", "spherical")
        },
        "gaussian known": (eb.Gaussian(variance=2), normal, {}),
        "gaussian full gaps": ("gaussian", gaps(normal), {}),
        "gaussian diag gaps": (eb.Gaussian("diag"), gaps(normal), {}),
        "poisson": ("poisson", counts, {}),
        "poisson sparse": ("poisson", sparse.csr_array(counts), {}),
        "poisson weights": ("poisson", counts, {"sample_weight": trials}),
        "poisson fractions": ("poisson", counts, {"sample_weight": exposure}),
        "poisson exposure": ("poisson", gaps(rng.poisson(means * exposure[:, None])), exposed),
        "negative_binomial": ("negative_binomial", spread, {}),
        "negative_binomial limit": ("negative_binomial", rng.binomial(14, means / 14), {}),
        "negative_binomial known": (eb.NegativeBinomial(4), spread, {}),
        "negative_binomial exposure": (
            "negative_binomial",
            spread * (exposure > 0)[:, None],
            exposed,
        ),
        "bernoulli": ("bernoulli", gaps(rng.binomial(1, p)), {}),
        "binomial": (eb.Binomial(6), rng.binomial(6, p), {}),
        "binomial trials": ("binomial", gaps(rng.binomial(trials[:, None], p)), {"trials": trials}),
        "categorical": ("categorical", labels.mask(rng.random(p.shape) < 0.1), {}),
        "multinomial": ("multinomial", shares, {}),
        "multinomial gaps": ("multinomial", gaps(shares), {}),
        "exponential": ("exponential", times, {}),
        "exponential censored": ("exponential", times, {"censored": rng.random(n) < 0.2}),
        "gamma": ("gamma", gaps(skewed), {}),
        "gamma known": (eb.Gamma(9), skewed, {}),
        "inverse_gaussian": ("inverse_gaussian", rng.wald(means, 40), {}),
        "product": (product, mixed.assign(q0=labels["q0"]), {}),
        "custom": (custom, counts, {}),
    }


TABLES = _tables()


@cache
def _fitted(name, k=2):
    family, X, per_row = TABLES[name]
    return eb.Mixture(k, family, n_init=4, random_state=0).fit(X, **per_row), X, per_row


@pytest.fixture
def fitted():
    """From a name to the mixture, its table and its arguments for each row."""
    return _fitted


@pytest.fixture(params=TABLES)
def case(request):
    return _fitted(request.param)


@pytest.fixture
def case_names():
    return list(TABLES)


@pytest.fixture(autouse=True)
def _interpreted():
    """Compiling these small graphs would take far longer than running them."""
    with pytensor.config.change_flags(mode=INTERPRETED, cxx=""):
        yield


@pytest.fixture
def agreement():
    """The largest gap between two posteriors' means and spreads, in Monte Carlo errors."""
    return posterior.disagreement
