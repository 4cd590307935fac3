"""For each registered family, members to test, each with SciPy's distribution as its oracle."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import sympy
from scipy import stats

import expfam_bregman as eb


class Member(NamedTuple):
    family: eb.Family
    scipy: Callable  # From a mean to SciPy's frozen distribution.
    mean: Callable = lambda rng, size: rng.uniform(0.5, 6, size)

    @property
    def is_vector(self):
        return isinstance(self.family, eb.Multinomial)

    def log_prob(self, x, mean):
        frozen = self.scipy(mean)
        return frozen.logpmf(x) if self.family.discrete else frozen.logpdf(x)


def _probability(rng, size):
    return rng.uniform(0.05, 0.95, size)


def _simplex(rng, size):
    return rng.dirichlet(np.full(size[-1], 3.0), size[:-1])


_theta, _x = sympy.symbols("theta x")
CUSTOM_POISSON = eb.Family.from_cumulant(
    sympy.exp(_theta), log_base=-sympy.log(sympy.factorial(_x)), discrete=True, name="my_poisson"
)
# A Poisson count plus standard normal noise. Its mean map has no elementary inverse.
NO_CLOSED_FORM = eb.Family.from_cumulant(sympy.exp(_theta) + _theta**2 / 2)

MEMBERS = [
    Member(eb.Gaussian(), stats.norm, lambda rng, size: rng.normal(0, 3, size)),
    Member(eb.Gaussian(variance=2.5), lambda m: stats.norm(m, np.sqrt(2.5))),
    Member(eb.Poisson(), stats.poisson),
    Member(eb.NegativeBinomial(), lambda m: stats.nbinom(1, 1 / (1 + m))),
    Member(eb.NegativeBinomial(3.5), lambda m: stats.nbinom(3.5, 3.5 / (3.5 + m))),
    Member(eb.Bernoulli(), stats.bernoulli, _probability),
    Member(eb.Binomial(9), lambda m: stats.binom(9, m / 9)),
    Member(eb.Categorical(), lambda m: stats.multinomial(1, m), _simplex),
    Member(eb.Multinomial(), lambda m: stats.multinomial(7, m), _simplex),
    Member(eb.Exponential(), lambda m: stats.expon(scale=m)),
    Member(eb.Gamma(), lambda m: stats.expon(scale=m)),
    Member(eb.Gamma(4.5), lambda m: stats.gamma(4.5, scale=m / 4.5)),
    Member(eb.InverseGaussian(), stats.invgauss),
    Member(eb.InverseGaussian(3), lambda m: stats.invgauss(m / 3, scale=3)),
    Member(CUSTOM_POISSON, stats.poisson),
]
