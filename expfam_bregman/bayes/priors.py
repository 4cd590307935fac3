"""Weak default priors, and how a user replaces them.

Every location and scale is taken from the fitted mixture, so a change of units changes nothing.
Scales follow the narrowest components: a prior as wide as the whole table would swamp them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from expfam_bregman._types import Array
from expfam_bregman.bayes.naming import dimensions, free_parameters, prefixes
from expfam_bregman.convex.generators import BoseConjugate, BurgConjugate, Exp, Softplus
from expfam_bregman.convex.interval import POSITIVE, REALS, Interval
from expfam_bregman.convex.legendre import Scaled
from expfam_bregman.families.custom import CustomFamily
from expfam_bregman.families.emission import Emission, Parameters
from expfam_bregman.families.gaussian.diagonal import DiagonalEmission
from expfam_bregman.families.gaussian.full import FullEmission
from expfam_bregman.families.multinomial import SimplexEmission
from expfam_bregman.families.natural import NaturalEmission
from expfam_bregman.mixture.estimator import Mixture
from expfam_bregman.mixture.model import Model, Part


class Prior:
    """A PyMC distribution by name, with a number or a value for each column as its parameters.

    Two more names serve Gaussians: "InverseWishart" (nu, scale) for covariances, and
    "ConditionalNormal" (mu, kappa) for means, whose covariance is the component's over kappa.

    >>> Prior("Gamma", alpha=2, beta=[0.5, 1])
    Gamma(alpha=2, beta=[0.5, 1])
    """

    def __init__(self, distribution: str, **parameters: ArrayLike) -> None:
        self.distribution = distribution
        self.parameters = {name: np.asarray(x, dtype=float) for name, x in parameters.items()}

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={_text(x)}" for name, x in self.parameters.items())
        return f"{self.distribution}({shown})"


def _text(values: Array) -> str:
    if (values == values.flat[0]).all():
        return f"{values.flat[0]:.4g}"
    if values.ndim == 2 and np.array_equal(values, np.diag(np.diag(values))):
        return f"diag({_text(np.diag(values))})"
    return f"[{', '.join(map(_text, values[:6]))}{', …' * (len(values) > 6)}]"


# A function receives the variable's name and dimensions, and makes it inside the PyMC model.
type Choice = Prior | Callable[[str, tuple[str, ...]], Any]


class Priors(dict[str, Choice]):
    """Priors by the name of their variable, which print one to a line."""

    def __repr__(self) -> str:
        return "\n".join(f"{name} ~ {prior!r}" for name, prior in self.items())


@dataclass(frozen=True)
class Variable:
    """Something with a prior: the ``role`` that it has in a part, and its shape in a component.

    ``part`` is None for the weights. ``conjugate`` says whether Gibbs can draw it.
    """

    role: str
    prior: Choice
    conjugate: bool
    shape: tuple[int, ...]
    part: int | None = None
    dims: tuple[str, ...] = ("component",)


def default_priors(mixture: Mixture) -> Priors:
    """The priors that ``to_pymc`` and ``sample`` use for every name that ``priors=`` leaves out.

    >>> import expfam_bregman as eb
    >>> default_priors(eb.Mixture(1, "poisson").fit([[1], [3]]))
    weights ~ Dirichlet(a=2)
    means ~ Gamma(alpha=1, beta=0.5)
    """
    return listed(variables(mixture.model_, mixture.theta_))


def listed(found: Mapping[str, Variable]) -> Priors:
    return Priors({name: variable.prior for name, variable in found.items()})


def variables(
    model: Model, fit: Array, priors: Mapping[str, Choice] | None = None
) -> dict[str, Variable]:
    """By name, in an order in which each depends only on those before it."""
    found = {"weights": Variable("weights", Prior("Dirichlet", a=2), True, ())}
    parts = zip(prefixes(model), model.parts, model.each("report", fit), strict=True)
    for i, (prefix, part, fitted) in enumerate(parts):
        for variable in _defaults(part, fitted, fit[:, 0]):
            dims = dimensions(prefix, len(variable.shape))
            tied = variable.role == "covariances" and getattr(part.emission, "tied", False)
            found[prefix + variable.role] = replace(variable, part=i, dims=dims[tied:])
    for name, prior in (priors or {}).items():
        if name not in found:
            raise ValueError(f"priors names {name!r}, but the variables are {', '.join(found)}.")
        found[name] = _overridden(name, found[name], prior)
    return found


def _overridden(name: str, variable: Variable, prior: Choice) -> Variable:
    if not isinstance(prior, Prior):
        if not callable(prior):
            raise TypeError(f"The prior of {name} must be a Prior or a function, got {prior!r}.")
        return replace(variable, prior=prior, conjugate=False)
    default = variable.prior
    assert isinstance(default, Prior)
    same = prior.distribution == default.distribution
    same &= prior.parameters.keys() == default.parameters.keys()
    for key, values in prior.parameters.items():
        shapes = [(), variable.shape] if key not in ("nu", "kappa") or not same else [()]
        subject = f"In the prior of {name}, {key} must"
        if values.shape not in shapes:
            raise ValueError(
                f"{subject} have shape {' or '.join(map(str, dict.fromkeys(shapes)))}, got "
                f"{values.shape}. Components share one prior, since their labels mean nothing."
            )
        if same and key == "scale":
            matrix = scale_matrix(values, variable.shape[0])
            if not (np.allclose(matrix, matrix.T, atol=0) and np.linalg.eigvalsh(matrix)[0] > 0):
                raise ValueError(f"{subject} be symmetric and positive definite.")
        elif same and key not in ("lower", "upper"):
            low = {"mu": -np.inf, "nu": max(variable.shape, default=1) - 1}.get(key, 0)
            if not Interval(low).contains(values).all():
                raise ValueError(f"{subject} lie in {Interval(low)}, got {_text(values)}.")
    return replace(variable, prior=prior, conjugate=variable.conjugate and same)


def scale_matrix(scale: Array, d: int) -> Array:
    """A number stands for that multiple of the identity."""
    return scale if scale.ndim else scale * np.eye(d)


def standard_form(emission: Emission) -> tuple[type | None, float]:
    """The class of ψ₀ and the factor s, where the cumulant is s·ψ₀ and only the means are free."""
    if not isinstance(emission, NaturalEmission) or not emission.is_linear:
        return None, 1.0
    cumulant, factor = emission.cumulant, 1.0
    if isinstance(cumulant, Scaled) and cumulant.inner == 1:
        factor, cumulant = cumulant.outer, cumulant.base
    return type(cumulant) if free_parameters(emission) == ["means"] else None, factor


def _defaults(part: Part, fitted: Parameters, weights: Array) -> list[Variable]:
    emission, shape = part.emission, fitted["means"].shape[1:]
    pooled = emission.report(emission.pooled())
    if isinstance(emission, FullEmission | DiagonalEmission):
        return _gaussian(emission, fitted, pooled, weights)
    if isinstance(emission, SimplexEmission):
        # One count for each of thousands of words would outweigh the documents.
        a = np.minimum(1, np.sqrt(10 / emission.lengths)).repeat(emission.lengths)
        return [Variable("means", Prior("Dirichlet", a=a), True, shape)]
    means = fitted["means"]
    if isinstance(emission, NaturalEmission):
        means = np.clip(means, *emission.inside(1.0, 1.0))
    if isinstance(part.family, CustomFamily):
        natural, cumulant = part.family.to_natural(means), part.family.cumulant_function
        spread = (cumulant.curvature(natural) ** -0.5).max(axis=0)
        return [Variable("natural", _covering(natural, spread, cumulant.domain), False, shape)]
    if conjugate := _conjugate(emission, means, pooled["means"]):
        return [Variable(*conjugate, True, shape)]
    found = []
    for name in free_parameters(emission):
        domain = POSITIVE if (fitted[name] > 0).all() else REALS
        domain = part.family.divergence.domain.interior if name == "means" else domain
        if domain == POSITIVE and name != "means":
            prior = _dispersion(name, fitted | {"means": means}, pooled, weights)
        elif domain == POSITIVE:
            prior = Prior("LogNormal", mu=np.log(pooled[name]), sigma=2.5)
        else:
            prior = _covering(fitted[name], emission.units(emission.pooled())[name], domain)
        found.append(Variable(name, prior, False, fitted[name].shape[1:]))
    return found


def _dispersion(name: str, fitted: Parameters, pooled: Parameters, weights: Array) -> Prior:
    """About the components' own shapes or sizes.

    The value for all rows mostly measures the distance between components. A prior about it favours
    one that is wide enough to take in the others' rows, and whose mean is then hardly determined.
    """
    values, reference = fitted[name], pooled[name]
    if name == "sizes":
        # A fit can run off to the Poisson limit, from which larger sizes than these hardly differ.
        values = np.minimum(values, 10 * np.maximum(fitted["means"], 1))
        reference = np.minimum(reference, 10 * np.maximum(pooled["means"], 1))
    logs = np.log(values)
    center = np.log(_snapped(np.exp(np.tensordot(weights, logs, 1)), reference))
    reach = np.abs(logs - center).max(axis=0)
    return Prior("LogNormal", mu=center, sigma=np.maximum(1.5, np.ceil(reach) / 2))


def _conjugate(emission: Emission, means: Array, pooled: Array) -> tuple[str, Prior] | None:
    """The prior exp(a·θ − b·ψ(θ)), under the name that it has for the four classical ψ."""
    base, factor = standard_form(emission)
    if base is Softplus:
        return "means" if factor == 1 else "probabilities", Prior("Beta", alpha=1, beta=1)
    if base is BurgConjugate:
        harmonic = 1 / (1 / means).mean(axis=0)
        return "means", Prior("InverseGamma", alpha=2, beta=_snapped(harmonic, pooled))
    if base is BoseConjugate:
        alpha = 1 + factor / _snapped(means.mean(axis=0), pooled)
        return "probabilities", Prior("Beta", alpha=alpha, beta=1)
    if base is Exp and factor == 1:
        return "means", Prior("Gamma", alpha=1, beta=1 / _snapped(means.mean(axis=0), pooled))
    return None


def _gaussian(
    emission: FullEmission | DiagonalEmission,
    fitted: Parameters,
    pooled: Parameters,
    weights: Array,
) -> list[Variable]:
    center, d = pooled["means"], len(pooled["means"])
    offsets = fitted["means"] - center
    if isinstance(emission, FullEmission):
        whitening = emission.ready(fitted)["whitening"]
        precisions, variance = (whitening**2).sum(axis=1), np.diag(pooled["covariances"])
        distances = np.square(whitening @ offsets[..., None]).sum(axis=(1, 2))
    else:
        precisions, variance = 1 / fitted["variances"], pooled["variances"]
        distances = np.vecdot(precisions, offsets**2)
    # The prior mean counts as κ observations. However far away, they must not widen a component.
    kappa = 10 ** np.floor(np.log10(0.5 / max(distances.max(), 40)))
    means = Variable("means", Prior("ConditionalNormal", mu=center, kappa=kappa), True, (d,))
    scale = _snapped(1 / (weights @ precisions), variance)
    if isinstance(emission, FullEmission):
        prior = Prior("InverseWishart", nu=d + 2, scale=np.diag(scale))
        return [Variable("covariances", prior, True, (d, d)), means]
    if emission.known is not None:
        return [replace(means, prior=Prior("Normal", mu=center, sigma=np.sqrt(variance / kappa)))]
    scale = scale[0] if emission.spherical else scale
    prior = Prior("InverseGamma", alpha=1.5, beta=scale / 2)
    return [Variable("variances", prior, True, scale.shape), means]


def _covering(values: Array, spread: Array, domain: Interval) -> Prior:
    """A normal prior over all components' values, and twice one observation's error beyond."""
    mu, sigma = values.mean(axis=0), np.ptp(values, axis=0) + 2 * spread
    ends = {"lower": domain.low, "upper": domain.high}
    ends = {name: end for name, end in ends.items() if np.isfinite(end)}
    return Prior("TruncatedNormal" if ends else "Normal", mu=mu, sigma=sigma, **ends)


def _snapped(values: Array, reference: Array) -> Array:
    """The reference times a power of two, so that the last digits of a fit do not matter."""
    return reference * 2 ** np.rint(np.log2(values / reference))
