"""Divergences by name."""

from collections.abc import Callable

from expfam_bregman.convex import generators
from expfam_bregman.convex.divergence import Divergence
from expfam_bregman.convex.multivariate import Quadratic

DIVERGENCES: dict[str, Callable[..., Divergence]] = {
    "squared": lambda: Divergence(generators.Square()),
    "kl": lambda: Divergence(generators.Entropy()),
    "itakura_saito": lambda: Divergence(generators.Burg()),
    "bernoulli": lambda: Divergence(generators.BinaryEntropy()),
    "bose_einstein": lambda: Divergence(generators.BoseEntropy()),
    "beta": lambda beta: Divergence(generators.beta_generator(beta)),
    "mahalanobis": lambda matrix: Divergence(Quadratic.checked(matrix)),
}
