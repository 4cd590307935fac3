from dataclasses import dataclass

import numpy as np
import pytest
from scipy.special import kl_div

import expfam_bregman as eb


@dataclass(frozen=True)
class Cosh(eb.Separable):
    """A user's own generator, with no closed-form conjugate or divergence."""

    def value(self, x):
        return np.cosh(x)

    def gradient(self, x):
        return np.sinh(x)

    def curvature(self, x):
        return np.cosh(x)


def beta_loss(b):
    return lambda x, m: (x**b + (b - 1) * m**b - b * x * m ** (b - 1)) / (b * (b - 1))


@pytest.fixture(scope="session")
def losses():
    """For each name, the ``divergence=`` argument and the textbook formula."""
    return {
        "squared": ("squared", lambda x, m: (x - m) ** 2),
        "kl": ("kl", kl_div),
        "itakura_saito": ("itakura_saito", lambda x, m: x / m - np.log(x / m) - 1),
        "bernoulli": ("bernoulli", lambda x, m: kl_div(x, m) + kl_div(1 - x, 1 - m)),
        "bose_einstein": ("bose_einstein", lambda x, m: kl_div(x, m) - kl_div(1 + x, 1 + m)),
        "beta 0.5": (eb.divergence("beta", beta=0.5), beta_loss(0.5)),
        "beta -1": (eb.divergence("beta", beta=-1), beta_loss(-1.0)),
        "beta 3": (eb.divergence("beta", beta=3), beta_loss(3.0)),
        "own": (
            eb.Divergence(Cosh()),
            lambda x, m: np.cosh(x) - np.cosh(m) - np.sinh(m) * (x - m),
        ),
    }


@pytest.fixture
def C():
    return np.array([[5.0, 4, 0, 1], [6, 5, 1, 0], [0, 1, 7, 5], [1, 0, 6, 6]])
