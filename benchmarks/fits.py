"""Default fits of every family, summaries and selection, beside plain NumPy or scikit-learn.

Run ``python -m benchmarks.fits [rows ...] [case ...]``, with cases named as in its table.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import sympy
from scipy import sparse, stats
from sklearn.mixture import GaussianMixture

import expfam_bregman as eb
from benchmarks import plain
from benchmarks.harness import best_time, print_table
from benchmarks.operations import CELLS, D, K

Case = tuple[str, Callable[[], tuple[Callable[[], float], Callable[[], float]]]]
RULES = {
    "diag": plain.gaussian,
    "poisson": plain.poisson,
    "custom": plain.poisson,
    "negative_binomial": plain.negative_binomial,
    "bernoulli": plain.binomial(1),
    "binomial": plain.binomial(20),
    "categorical": plain.categorical,
    "multinomial": plain.multinomial,
    "exponential": plain.exponential,
    "gamma": plain.gamma,
    "inverse_gaussian": plain.inverse_gaussian,
}
_theta = sympy.Symbol("theta")
# A Poisson count plus three times another. SymPy is not asked to invert its cubic mean.
_NUMERICAL = eb.Family.from_cumulant(sympy.exp(_theta) + sympy.exp(3 * _theta), discrete=True)


def _theta_of(mean: np.ndarray) -> np.ndarray:
    """The root of u + 3u³ = mean, by Newton's method from above, as θ = log u."""
    u = np.minimum(mean, np.cbrt(mean / 3))
    for _ in range(6):
        u -= (u + 3 * u**3 - mean) / (1 + 9 * u**2)
    return np.log(u)


_SOLVED = plain.natural(_theta_of, lambda m: (u := np.exp(_theta_of(m))) + u**3)


def _table(n: int, frozen: Any, d: int = D, scale: Any = 1.0) -> np.ndarray:
    rng = np.random.default_rng(d)
    means = np.exp(1.2 * rng.standard_normal((K, d)))[rng.integers(K, size=n)]
    return frozen(means * scale).rvs(random_state=rng).astype(float)


def _ours(family: Any, X: Any, **extras: Any) -> float:
    return -eb.Mixture(K, family, random_state=0).fit(X, **extras).objective_


def _scikit_learn(X: np.ndarray) -> float:
    """Its starts run on the first rows, as those of the plain version do."""
    options = {"n_init": plain.STARTS, "tol": plain.TOL, "warm_start": True, "random_state": 0}
    model = GaussianMixture(K, **options).fit(X[: plain.SAMPLE])
    return len(X) * (model.fit(X) if len(X) > plain.SAMPLE else model).lower_bound_


def _sides(family: Any, rule: Any, X: Any, **extras: Any) -> tuple[Any, Any]:
    peer = partial(plain.fit, rule, K, X, *extras.values()) if rule else partial(_scikit_learn, X)
    return partial(_ours, family, X, **extras), peer


def cases(n: int) -> Iterator[Case]:
    for family, frozen in CELLS.items():
        name = getattr(family, "covariance", family.name)
        sides = partial(_sides, family, RULES.get(name))
        yield name, lambda sides=sides, frozen=frozen: sides(_table(n, frozen))
    counts, spread = CELLS[eb.Poisson()], CELLS[eb.NegativeBinomial()]
    exposure = np.random.default_rng(0).uniform(0.5, 2, n)
    negative = partial(_sides, "negative_binomial", plain.negative_binomial)
    if n <= 200_000:  # Beyond that, the plain versions take too long.
        yield (
            "negative_binomial, exposure",
            lambda: negative(_table(n, spread, D, exposure[:, None]), exposure=exposure),
        )
        yield "negative_binomial, 40 columns", lambda: negative(_table(n, spread, 40))
    narrow = partial(_table, n, lambda m: stats.gamma(1e6, scale=m / 1e6))
    yield "gamma, shape of a million", lambda: _sides("gamma", plain.gamma, narrow())
    yield "numerical conjugate", lambda: _sides(_NUMERICAL, _SOLVED, _table(n, counts))
    yield (
        "poisson, sparse",
        lambda: _sides("poisson", plain.poisson, sparse.csr_array(_table(n, counts, 20, 0.1))),
    )
    yield "summary", lambda: _summary(_table(n, counts))
    yield "select", lambda: _select(_table(n, counts))


def _summary(X: np.ndarray) -> tuple[Any, Any]:
    """Each side gives the standard error of one mean, relative to that mean."""
    model = eb.Mixture(K, "poisson", random_state=0).fit(X)
    row = np.argmax(model.summary(X).table["estimate"] == (mean := model.means_[0, 0]))

    def ours() -> float:
        return model.summary(X).table["std_err"].iat[row] / mean

    return ours, lambda: plain.poisson_errors(X, model.weights_, model.means_)[0]


def _select(X: np.ndarray) -> tuple[Any, Any]:
    """Each side gives the lowest BIC of one to four Poisson components."""

    def bic(k: int) -> float:
        return (k * (D + 1) - 1) * np.log(len(X)) - 2 * plain.fit(plain.poisson, k, X)

    def ours() -> float:
        return eb.select(X, ["poisson"], range(1, 5), random_state=0).table["bic"].min()

    return ours, lambda: min(map(bic, range(1, 5)))


def rows(n: int, words: list[str]) -> Iterator[list[str]]:
    for name, prepare in cases(n):
        if not words or name in words:
            (own, reached), (peer, theirs) = (best_time(job, 15, 1.0) for job in prepare())
            times = f"{1e3 * own:,.1f}", f"{1e3 * peer:,.1f}", f"{peer / own:.2f}×"
            yield [f"{n:,}", name, *times, f"{reached:.9g}", f"{theirs:.9g}"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sizes = [int(word) for word in sys.argv[1:] if word.isdigit()] or [200, 20_000, 2_000_000]
    words = [word for word in sys.argv[1:] if not word.isdigit()]
    eb.Mixture(K).fit(_table(200, stats.norm))  # Loads the compiled code.
    header = ["rows", "case", "ours, ms", "theirs, ms", "speed-up", "we reach", "they reach"]
    print_table(header, (row for n in sizes for row in rows(n, words)))
