"""Recognise squared loss, KL and Itakura-Saito, however a generator is written."""

import numpy as np

from expfam_bregman.convex.generators import Burg, Entropy, Square
from expfam_bregman.convex.legendre import Scaled, Separable

_FORMS = Square(0.5), Entropy(), Burg()
_PROBES = 3.0 ** np.arange(-30, 31)


def unscaled(generator: Separable) -> Separable:
    """The generator without the constant factors that a family's dispersion puts around it."""
    return unscaled(generator.base) if isinstance(generator, Scaled) else generator


def standard_form(generator: Separable) -> tuple[Separable, float]:
    """A generator, and the factor by which its divergence gives that of ``generator``.

    Every multiple of squared loss, KL or Itakura-Saito, such as a family's dispersion or a user's
    own formula makes, has the same standard form, by which the fast paths know it. The curvature
    decides, since it fixes the divergence.
    """
    for form in _FORMS:
        if (form.domain.low, form.domain.high) != (generator.domain.low, generator.domain.high):
            continue
        probes = _PROBES if form.domain.low == 0 else np.concatenate([_PROBES, -_PROBES])
        with np.errstate(all="ignore"):
            ratios = generator.curvature(probes) / form.curvature(probes)
            factor = float(ratios[len(_PROBES) // 2])
            if np.abs(ratios / factor - 1).max() < 1e-12:
                return form, factor
    return generator, 1.0
