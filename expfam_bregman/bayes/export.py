"""A fitted mixture as an ordinary PyMC model."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from expfam_bregman._types import Array
from expfam_bregman.bayes.likelihood import fitted_parameters, inputs, log_density
from expfam_bregman.bayes.naming import coordinates, dimensions, prefixes
from expfam_bregman.bayes.observations import Observations, observe
from expfam_bregman.bayes.posterior import announce
from expfam_bregman.bayes.priors import (
    Choice,
    Prior,
    Variable,
    listed,
    scale_matrix,
    standard_form,
    variables,
)
from expfam_bregman.convex.formula import evaluate, functions
from expfam_bregman.convex.generators import Softplus
from expfam_bregman.engine.blocks import Block
from expfam_bregman.families.custom import CustomFamily
from expfam_bregman.families.multinomial import SimplexEmission
from expfam_bregman.mixture.estimator import Mixture
from expfam_bregman.mixture.fitted import PerRow
from expfam_bregman.mixture.model import Model, Part
from expfam_bregman.mixture.replicates import Replicator

Tensors = dict[str, Any]


def to_pymc(
    mixture: Mixture,
    X: Any,
    *,
    priors: Mapping[str, Choice] | None = None,
    verbose: bool | None = None,
    **per_row: PerRow,
) -> pm.Model:
    """A ``pm.Model`` of the rows of ``X``, with the family and number of components of a fit.

    The likelihood is the observed variable "y", or a ``pm.Potential`` of that name if the rows have
    weights. ``priors`` replaces some of ``default_priors(mixture)``; all are printed unless
    ``verbose`` is False. ``per_row`` takes ``sample_weight``, ``exposure``, ``trials`` and
    ``censored``. Pass the model to ``bayes.sample(model=...)`` for starts and aligned labels.

    >>> import expfam_bregman as eb
    >>> counts = [[0], [1], [1], [7], [9]]
    >>> model = to_pymc(eb.Mixture(2, "poisson").fit(counts), counts, verbose=False)
    >>> [variable.name for variable in model.basic_RVs]
    ['weights', 'means', 'y']
    """
    observed = observe(mixture, X, per_row)
    found = variables(observed.model, observed.fit, priors)
    model, _ = build(observed, found, observed.rows)
    announce(repr(listed(found)), verbose)
    return model


def build(
    observed: Observations, found: Mapping[str, Variable], rows: Block
) -> tuple[pm.Model, dict[str, Array]]:
    """The model, and the values that its free variables have at the fit."""
    model, fit = observed.model, observed.fit
    k, fitted = len(fit), fitted_parameters(model, fit)
    with pm.Model(coords=coordinates(model, k)) as exported:
        maker = _Maker(exported)
        if k == 1:
            weights = pm.Deterministic("weights", pt.ones(1), dims="component")
        else:
            weights = maker.simplex("weights", found["weights"], fit[:, 0], [k])
        parameters = []
        for i, (prefix, part) in enumerate(zip(prefixes(model), model.parts, strict=True)):
            own = {name: variable for name, variable in found.items() if variable.part == i}
            parameters.append(maker.part(part, prefix, own, fitted[i]))
        if "means" not in exported.named_vars:
            means = pt.concatenate([own["means"] for own in parameters], axis=-1)
            order = np.argsort(np.concatenate(model.mean_places))
            pm.Deterministic("means", means[:, order], dims=dimensions("", 1))
        if rows.weights is None:
            _observe(exported, model, rows, weights, parameters)
        else:
            data = {name: pt.constant(x) for name, x in inputs(model, rows).items()}
            pm.Potential("y", (rows.weights * log_density(model, data, weights, parameters)).sum())
    free = {variable.name for variable in exported.free_RVs}
    return exported, {name: x for name, x in maker.starts.items() if name in free}


class _Maker:
    """Makes the variables inside a model's context, and notes where each starts."""

    def __init__(self, exported: pm.Model) -> None:
        self.exported = exported
        self.starts: dict[str, Array] = {}

    def part(
        self, part: Part, prefix: str, own: Mapping[str, Variable], fitted: Mapping[str, Array]
    ) -> Tensors:
        """The reported parameters of one part. Those without a prior are constants."""
        made = {name: pt.constant(np.array(values)) for name, values in fitted.items()}
        for name, variable in own.items():
            role, prior = variable.role, variable.prior
            distribution = prior.distribution if isinstance(prior, Prior) else None
            start = fitted.get(role, fitted["means"])
            if role == "probabilities":
                value, made["means"] = self.probabilities(name, variable, part, start)
            elif isinstance(part.emission, SimplexEmission):
                value = self.simplex(name, variable, start, part.emission.lengths.tolist())
            elif distribution == "InverseWishart":
                value = self.inverse_wishart(name, variable, start)
            elif distribution == "ConditionalNormal":
                value = self.conditional_normal(name, variable, start, made)
            else:
                own_start = start if variable.shape else start[:, 0]
                value = self.plain(name, variable, own_start)
                value = value if variable.shape else value[:, None]
            made[role] = pt.specify_shape(pt.broadcast_to(value, start.shape), start.shape)
        if isinstance(part.family, CustomFamily):
            gradient = part.family.function.derivatives[1]
            made["means"] = evaluate(gradient, made["natural"], functions(pt, pt))
        if f"{prefix}means" not in self.exported.named_vars:
            pm.Deterministic(f"{prefix}means", made["means"], dims=dimensions(prefix, 1))
        made.pop("probabilities", None)
        return made

    def plain(self, name: str, variable: Variable, start: Array) -> Any:
        prior = variable.prior
        self.starts[name] = start if "component" in variable.dims else start[0]
        if not isinstance(prior, Prior):
            value = prior(name, variable.dims)
            if name not in self.exported.named_vars:
                return pm.Deterministic(name, value, dims=variable.dims)
            return value
        if not hasattr(getattr(pm, prior.distribution, None), "dist"):
            raise ValueError(
                f"The prior of {name}: PyMC has no distribution {prior.distribution!r}."
            )
        return getattr(pm, prior.distribution)(name, **prior.parameters, dims=variable.dims)

    def probabilities(
        self, name: str, variable: Variable, part: Part, means: Array
    ) -> tuple[Any, Any]:
        """Of success in a binomial or negative binomial trial, and the means that they give."""
        base, n = standard_form(part.emission)
        p = self.plain(name, variable, means / n if base is Softplus else n / (n + means))
        return p, n * p if base is Softplus else n * (1 - p) / p

    def simplex(self, name: str, variable: Variable, start: Array, lengths: list[int]) -> Any:
        """One Dirichlet, or one for each run of levels, numbered by its column."""
        prior = variable.prior
        if not isinstance(prior, Prior):
            return self.plain(name, variable, start)
        if prior.distribution != "Dirichlet" or prior.parameters.keys() != {"a"}:
            raise ValueError(
                f"The prior of {name} must be Prior('Dirichlet', a=...) or a function."
            )
        a = prior.parameters["a"] * np.ones(start.shape[-1])
        if len(lengths) == 1 and lengths[0] > 1:
            self.starts[name] = start
            return pm.Dirichlet(name, a, dims=variable.dims)
        tables = []
        for j, levels in enumerate(np.split(np.arange(len(a)), np.cumsum(lengths)[:-1])):
            self.starts[f"{name}_{j}"] = table = start[:, levels]
            if len(levels) > 1:
                table = pm.Dirichlet(f"{name}_{j}", a[levels], shape=table.shape)
            tables.append(table)
        return pm.Deterministic(name, pt.concatenate(tables, axis=1), dims=variable.dims)

    def inverse_wishart(self, name: str, variable: Variable, start: Array) -> Any:
        """Σ = LLᵀ with L·B = chol(scale), where B is Bartlett's triangle of independent entries."""
        assert isinstance(variable.prior, Prior)
        given, d = variable.prior.parameters, start.shape[-1]
        start = start if "component" in variable.dims else start[:1]
        root, below = np.linalg.cholesky(scale_matrix(given["scale"], d)), np.tril_indices(d, -1)
        bartlett = np.linalg.solve(np.linalg.cholesky(start), root)
        self.starts[f"{name}_diagonal"] = np.diagonal(bartlett, axis1=1, axis2=2) ** 2
        self.starts[f"{name}_below"] = bartlett[:, *below]
        freedom = given["nu"] - d + 1 + np.arange(d)
        squares = pm.ChiSquared(f"{name}_diagonal", freedom, shape=(len(start), d))
        triangles = pt.sqrt(squares)[:, None] * np.eye(d)
        if d > 1:
            normals = pm.Normal(f"{name}_below", shape=(len(start), len(below[0])))
            triangles = triangles[:, *below].set(normals)
        factors = [
            pt.linalg.solve_triangular(triangles[c].T, pt.constant(root.T), lower=False)
            for c in range(len(start))
        ]
        value = pt.stack([factor.T @ factor for factor in factors])
        value = value if "component" in variable.dims else value[0]
        return pm.Deterministic(name, value, dims=variable.dims)

    def conditional_normal(self, name: str, variable: Variable, start: Array, made: Tensors) -> Any:
        assert isinstance(variable.prior, Prior)
        mu = variable.prior.parameters["mu"] * np.ones(start.shape[-1])
        kappa, self.starts[name] = variable.prior.parameters["kappa"], start
        if "covariances" in made:
            return pm.MvNormal(name, mu, cov=made["covariances"] / kappa, dims=variable.dims)
        return pm.Normal(name, mu, pt.sqrt(made["variances"] / kappa), dims=variable.dims)


def _observe(
    exported: pm.Model, model: Model, rows: Block, weights: Any, parameters: Sequence[Tensors]
) -> None:
    """One variable for all columns, with which PyMC can also score and simulate whole rows."""
    data = inputs(model, rows)
    exported.add_coords({"row": range(len(rows)), "cell": [*map(str, model.columns.names)]})
    # The zeros tell PyMC how long a row is.
    tensors = [pt.zeros(len(model.columns)), weights]
    tensors += [tensor for own in parameters for tensor in own.values()]
    axes = [[f"a{i}x{j}" for j in range(tensor.ndim)] for i, tensor in enumerate(tensors)]
    keys = [[(name, tensor.ndim) for name, tensor in own.items()] for own in parameters]
    pm.CustomDist(
        "y",
        *tensors,
        logp=partial(_logp, model, data, keys),
        random=partial(_random, model, rows, keys),
        signature=",".join(f"({','.join(own)})" for own in axes) + "->(a0x0)",
        observed=data["cells"],
        dims=("row", "cell"),
    )


Keys = Sequence[Sequence[tuple[str, int]]]


def _unpacked(keys: Keys, values: Sequence[Any]) -> tuple[Any, list[Tensors]]:
    """The weights and each part's parameters, without the axes that PyMC puts in front."""
    rest = iter(values[1:])

    def take(ndim: int) -> Any:
        value = next(rest)
        return value[(0,) * (value.ndim - ndim)]

    return take(1), [{name: take(ndim) for name, ndim in own} for own in keys]


def _logp(model: Model, data: Mapping[str, Array], keys: Keys, cells: Any, *values: Any) -> Any:
    tensors = {name: pt.constant(x) for name, x in data.items()} | {"cells": cells}
    return log_density(model, tensors, *_unpacked(keys, values))


def _random(model: Model, rows: Block, keys: Keys, *values: Array, rng: Any, size: Any) -> Array:
    weights, reported = _unpacked(keys, values)
    accepted = [e.accept(own) for e, own in zip(model.emissions, reported, strict=True)]
    return Replicator(model, rows).complete(model.pack(weights, accepted), rng)
