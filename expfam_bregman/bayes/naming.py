"""The names and dimensions under which a mixture's parameters stand in a model or a posterior."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.families.emission import Emission
from expfam_bregman.mixture.model import Model


def prefixes(model: Model) -> list[str]:
    """Nothing for a single family; else "poisson_", or "poisson2_" for a second such part."""
    if len(model.parts) == 1 and model.parts[0].indices == tuple(range(len(model.columns))):
        return [""]
    names = [part.family.name for part in model.parts]
    repeats = [names[:i].count(name) for i, name in enumerate(names)]
    return [f"{name}{n + 1 if n else ''}_" for name, n in zip(names, repeats, strict=True)]


def free_parameters(emission: Emission) -> list[str]:
    """The reported parameters that a fit can move. A known shape is reported too, but stays."""
    pooled = emission.pooled()
    before = emission.report(pooled)
    after = emission.report({name: values + np.abs(values) + 1 for name, values in pooled.items()})
    return [name for name in before if (before[name] != after[name]).any()]


def coordinates(model: Model, k: int) -> dict[str, list[Any]]:
    coords: dict[str, list[Any]] = {"component": [*range(k)], "column": model.columns.mean_names}
    for prefix, part in zip(prefixes(model), model.parts, strict=True):
        coords[f"{prefix}column"] = part.columns.mean_names
        if any(values.ndim == 2 for values in part.emission.pooled().values()):
            coords[f"{prefix}column_bis"] = part.columns.mean_names
    return coords


def dimensions(prefix: str, n_axes: int) -> tuple[str, ...]:
    """Of a parameter with so many axes for each component."""
    return ("component", f"{prefix}column", f"{prefix}column_bis")[: 1 + n_axes]


@dataclass(frozen=True)
class Named:
    dims: tuple[str, ...]
    values: Array


def to_named(model: Model, theta: Array) -> dict[str, Named]:
    """θ (..., components, width) as weights, the means of all columns, and the other parameters."""
    named = {
        "weights": Named(dimensions("", 0), theta[..., 0]),
        "means": Named(dimensions("", 1), model.means(theta)),
    }
    for prefix, e, own in zip(
        prefixes(model), model.emissions, model.each("report", theta), strict=True
    ):
        for name in free_parameters(e):
            if name != "means":
                dims = dimensions(prefix, own[name].ndim - theta.ndim + 1)
                named[prefix + name] = Named(dims, own[name])
    return named


def from_named(model: Model, fit: Array, named: Mapping[str, Array]) -> Array:
    """The inverse of ``to_named``. A parameter may lack the axes along which it is shared."""
    weights, parameters = named["weights"], []
    parts = zip(prefixes(model), model.emissions, model.mean_places, strict=True)
    for (prefix, emission, places), own in zip(parts, model.each("report", fit), strict=True):
        own = {**own, "means": named["means"][..., places]}
        for name in set(free_parameters(emission)) - {"means"}:
            values, shape = named[prefix + name], own[name].shape[1:]
            if values.ndim < weights.ndim + len(shape):
                values = values[..., None, :, :] if len(shape) == 2 else values[..., None]
            own[name] = np.broadcast_to(values, weights.shape + shape)
        parameters.append(emission.accept(own))
    return model.pack(weights, parameters)
