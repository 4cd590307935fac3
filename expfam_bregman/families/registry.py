"""Families and divergences by name."""

from typing import Any

from expfam_bregman.convex.catalog import DIVERGENCES
from expfam_bregman.convex.divergence import Divergence


def divergence(spec: Any, **options: Any) -> Divergence:
    """The divergence for a name, a Divergence, a family or a family's name."""
    return spec if isinstance(spec, Divergence) else DIVERGENCES[spec](**options)
