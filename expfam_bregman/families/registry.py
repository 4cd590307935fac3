"""Families and divergences by name. An entry here enrols a family in every law test and command."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from expfam_bregman.convex.catalog import DIVERGENCES
from expfam_bregman.convex.divergence import Divergence
from expfam_bregman.convex.legendre import Legendre
from expfam_bregman.families.base import Family
from expfam_bregman.families.bernoulli import Bernoulli
from expfam_bregman.families.binomial import Binomial
from expfam_bregman.families.categorical import Categorical
from expfam_bregman.families.exponential import Exponential
from expfam_bregman.families.gamma import Gamma
from expfam_bregman.families.gaussian import Gaussian
from expfam_bregman.families.inverse_gaussian import InverseGaussian
from expfam_bregman.families.multinomial import Multinomial
from expfam_bregman.families.negative_binomial import NegativeBinomial
from expfam_bregman.families.poisson import Poisson

FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "bernoulli": Bernoulli,
    "binomial": Binomial,
    "categorical": Categorical,
    "multinomial": Multinomial,
    "exponential": Exponential,
    "gamma": Gamma,
    "inverse_gaussian": InverseGaussian,
}


def family(spec: Family | str, **options: Any) -> Family:
    """The family for a name, with its options. A family passes through.

    >>> family("gamma", shape=2)
    Gamma(shape=2.0)
    """
    if isinstance(spec, Family) and not options:
        return spec
    if isinstance(spec, type) and issubclass(spec, Family):
        return spec(**options)
    return _build("family", FAMILIES, spec, options)


def divergence(spec: Any, **options: Any) -> Divergence:
    """The divergence for a name, a Divergence, a Legendre function, a family or a family's name.

    >>> float(divergence("beta", beta=2)(3, 1))
    2.0
    """
    if options or not isinstance(spec, Divergence | Family | Legendre):
        spec = _build("divergence", FAMILIES | DIVERGENCES, spec, options)
    if isinstance(spec, Legendre):
        return Divergence(spec)
    return spec.divergence if isinstance(spec, Family) else spec


def _build(
    kind: str, makers: Mapping[str, Callable[..., Any]], name: Any, options: dict[str, Any]
) -> Any:
    key = name.strip().lower().replace("-", "_").replace(" ", "_") if isinstance(name, str) else ""
    if key not in makers:
        raise ValueError(f"Unknown {kind} {name!r}. Choose from {', '.join(sorted(makers))}.")
    try:
        inspect.signature(makers[key]).bind(**options)
    except TypeError as error:
        raise ValueError(f"The {key} {kind}: {error}.") from None
    return makers[key](**options)
