"""What few rows do to an information criterion, which is an approximation for many."""

from collections.abc import Container

import numpy as np

from expfam_bregman.families.base import Family
from expfam_bregman.mixture.model import Model

_NEGLIGIBLE = 0.05  # So that on ample rows the criterion decides as it stands.


def least_rows(model: Model) -> int:
    """The rows that a component needs, on average, for a criterion to mean anything.

    With fewer, some split of any rows leaves almost no spread, and no penalty outweighs that.
    """
    pooled = (values for part in model.parts for values in part.emission.pooled().values())
    return 2 + max((len(values) for values in pooled if values.ndim == 2), default=1)


def correction(model: Model, k: int, guessed: Container[Family] = ()) -> float:
    """How much more a criterion should be, because widths fitted to few rows come out too narrow.

    It is the term of the corrected AIC, 2p·q/(n − q), for each part of p parameters that has
    widths. In d columns, a mean uses up 1/d rows and a parameter of the spread 2/d. So q is
    k + d + 1 for a tied Gaussian, as in multivariate regression, and k(d + 2) for a full one. A
    ``guessed`` setting, such as a binomial's trials, is a parameter of the spread.
    """
    n, total = model.survey.n_observations, 0.0
    for part, widths in zip(model.parts, model.each("widths", model.pooled(1, 1)), strict=True):
        if widths is not None or part.family in guessed:
            p = part.emission.n_parameters(k) + (part.family in guessed)
            used = 2 * p / len(part.indices) - k
            total += 2 * p * max(0.0, used / (n - used) - _NEGLIGIBLE) if used < n else np.inf
    return total
