"""A model and its conjugate priors, as the tables that the Gibbs kernels read."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.bayes import updates
from expfam_bregman.bayes.priors import Prior, Variable, scale_matrix, standard_form
from expfam_bregman.convex.generators import BoseConjugate, BurgConjugate, Exp, Softplus
from expfam_bregman.families.emission import Emission, Parameters
from expfam_bregman.families.gaussian.diagonal import DiagonalEmission
from expfam_bregman.families.gaussian.full import FullEmission
from expfam_bregman.families.gaussian.tied import TiedEmission
from expfam_bregman.families.multinomial import SimplexEmission
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.sweep import Plan

_KINDS: dict[type | None, int] = {
    Exp: updates.GAMMA,
    Softplus: updates.BETA,
    BurgConjugate: updates.INVERSE_GAMMA,
    BoseConjugate: updates.BETA_PRIME,
}


@dataclass(frozen=True)
class Tables:
    """See ``updates.update``. The parts' features stand side by side."""

    steps: Array
    factors: Array
    prior: Array


def tabulate(model: Model, variables: Mapping[str, Variable]) -> Tables:
    prior, steps, factors, first = np.zeros((2, model.width)), [], [], 0
    prior[0, 0] = _values(variables["weights"])["a"]
    parts = zip(
        model.emissions, model.unpack(prior), model.unpack(np.arange(model.width)), strict=True
    )
    for i, (emission, own, places) in enumerate(parts):
        for variable in variables.values():
            if variable.part == i:
                _enter(emission, own, variable)
        at, *rest = (int(place.flat[0]) for place in places.values())
        own_steps, factor, n_features = _steps(emission, at, rest[0] if rest else 0, first)
        steps += own_steps
        factors += [factor] * len(own_steps)
        first += n_features
    return Tables(np.array(steps, dtype=np.int64), np.array(factors, dtype=float), prior)


def _values(variable: Variable) -> Parameters:
    assert isinstance(variable.prior, Prior)
    return variable.prior.parameters


def _enter(emission: Emission, prior: Parameters, variable: Variable) -> None:
    given = _values(variable)
    if "scale" in given:
        pair = given["nu"], scale_matrix(given["scale"], variable.shape[0])
    elif "sigma" in given:
        assert isinstance(emission, DiagonalEmission)
        pair = given["mu"], (emission.known or 1.0) / given["sigma"] ** 2
    elif "kappa" in given:
        pair = given["mu"], given["kappa"]
    else:
        pair = (given["a"], given["a"]) if "a" in given else (given["alpha"], given["beta"])
    target = prior["means" if variable.role == "probabilities" else variable.role]
    target[0], target[1] = pair


def _steps(
    emission: Emission, at: int, spread: int, first: int
) -> tuple[list[list[int]], float, int]:
    """A part's steps, its factor, and how many features it has from ``first`` on."""
    if isinstance(emission, SimplexEmission):
        runs = zip(emission.firsts, emission.lengths, strict=True)
        steps = [[updates.DIRICHLET, n, at + j, 0, first + 1 + j, first, 0, 0] for j, n in runs]
        return steps, 1.0, 1 + emission.lengths.sum()
    d, n_multipliers = len(emission.survey), getattr(emission, "n_multipliers", 0)
    if isinstance(emission, FullEmission):
        kind, factor = updates.TIED if isinstance(emission, TiedEmission) else updates.FULL, 1.0
        n_squares = d * (d + 1) // 2
    elif isinstance(emission, DiagonalEmission):
        kind = updates.SPHERICAL if emission.spherical else updates.DIAGONAL
        kind, factor = (kind, 1.0) if emission.known is None else (updates.KNOWN, emission.known)
        n_squares = d
    else:
        base, factor = standard_form(emission)
        kind, n_squares = _KINDS[base], 0
    m, squares = first + 1 + d if n_multipliers else first, first + 1 + d + n_multipliers
    step = [kind, d, at, spread, first + 1, m, squares, n_multipliers > 1]
    return [step], factor, squares + n_squares - first


def origins(plan: Plan) -> Array:
    """About which point each Gaussian's sums are taken, in the places of θ's means."""
    origin, model = plan.theta.copy(), plan.model
    for emission, own, linear in zip(
        model.emissions, model.unpack(origin), plan.is_linear, strict=True
    ):
        if linear:
            own["means"][...] = getattr(emission, "origin", emission.pooled()["means"])
    return origin
