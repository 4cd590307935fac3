"""Divergences by name."""

from collections.abc import Callable

from expfam_bregman.convex import generators
from expfam_bregman.convex.divergence import Divergence
from expfam_bregman.convex.multivariate import Quadratic
from expfam_bregman.convex.spectral import MatrixDivergence, Spectral

DIVERGENCES: dict[str, Callable[..., Divergence]] = {
    "squared": lambda: Divergence(generators.Square()),
    "kl": lambda: Divergence(generators.Entropy()),
    "itakura_saito": lambda: Divergence(generators.Burg()),
    "bernoulli": lambda: Divergence(generators.BinaryEntropy()),
    "bose_einstein": lambda: Divergence(generators.BoseEntropy()),
    "beta": lambda beta: Divergence(generators.beta_generator(beta)),
    "mahalanobis": lambda matrix: Divergence(Quadratic.checked(matrix)),
    "frobenius": lambda: MatrixDivergence(Spectral(generators.Square())),
    "von_neumann": lambda: MatrixDivergence(Spectral(generators.Entropy())),
    "logdet": lambda: MatrixDivergence(Spectral(generators.Burg())),
}
