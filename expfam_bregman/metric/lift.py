"""From a divergence between numbers to one between matrices."""

from typing import Any

from expfam_bregman.convex.spectral import MatrixDivergence, Spectral
from expfam_bregman.families import registry


def matrix_divergence(divergence: Any, **options: Any) -> MatrixDivergence:
    """Apply the generator φ of a separable divergence to the eigenvalues of a matrix.

    The result is D(X, Y) = tr[φ(X) − φ(Y) − φ′(Y)·(X − Y)] on arrays of shape (..., d, d).
    "squared", "kl" and "itakura_saito" give Frobenius, von Neumann and LogDet.

    >>> fermi_dirac = matrix_divergence("bernoulli")
    >>> round(float(fermi_dirac([[0.5, 0.5], [0.5, 0.5]], [[0.5, 0], [0, 0.5]])), 4)
    1.3863
    """
    found = registry.divergence(divergence, **options)
    if isinstance(found, MatrixDivergence):
        return found
    extended = type(found)(found.generator.extension)
    return MatrixDivergence(Spectral(extended.separable("matrix_divergence")))
