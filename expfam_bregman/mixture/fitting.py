"""From an opened table to a fitted mixture: check, survey, collapse repeats, search and warn."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block, Source, upcoming
from expfam_bregman.engine.checkpoint import fingerprint
from expfam_bregman.engine.checks import require_usual_size
from expfam_bregman.engine.columns import Columns
from expfam_bregman.engine.memory import require_memory
from expfam_bregman.engine.survey import Survey
from expfam_bregman.engine.tally import frequency_table, tally
from expfam_bregman.families.base import Family
from expfam_bregman.mixture.em import Fits
from expfam_bregman.mixture.ground import Ground
from expfam_bregman.mixture.model import Model, inspect
from expfam_bregman.mixture.race import Settings
from expfam_bregman.mixture.search import Outcome, Search, sample_size

_GLANCE = 4096  # Rows that show a table's resolution and whether its rows repeat.
_POOL = 16384
_POOL_CELLS = 1 << 20
_COPIES = 40  # Of the parameters, in the steps that the acceleration remembers and in a pass.


class DegenerateFitWarning(ConvergenceWarning):
    """A component collapsed, is empty or repeats another."""


@dataclass(frozen=True)
class Data:
    """A checked table. ``rows`` is all of it, as a frequency table, if ``complete``."""

    model: Model
    source: Source
    rows: Block
    complete: bool


def checked_survey(
    family: Family, columns: Columns, source: Source, samples: Iterable[Array] = ()
) -> Survey:
    survey = source.total_ahead(partial(inspect, family, columns), samples)
    size = np.where(survey.mass > 0, np.maximum(np.abs(survey.low), np.abs(survey.high)), 0.0)
    require_usual_size(size, lambda j: f"Column {columns.names[j]!r}")
    return survey


def _sample_sizes(cells_per_row: float) -> tuple[int, int]:
    """The rows of the first glance, and the fewest on which the starts are compared."""
    affordable = int(_POOL_CELLS / (cells_per_row + 1))
    return min(_GLANCE, max(256, affordable)), min(_POOL, affordable)


def read(
    family: Family,
    columns: Columns,
    source: Source,
    rng: np.random.Generator,
    samples: Iterable[Array] = (),
) -> Data:
    """``samples`` are the lots of any others that the first pass should prepare."""
    samples = chain(upcoming(rng, *_sample_sizes(len(columns))), samples)
    survey = checked_survey(family, columns, source, samples)
    if not survey.mass.all():
        raise ValueError(f"Column {columns.names[survey.mass.argmin()]!r} has no observed value.")
    n_rows, _ = _sample_sizes(len(columns) * survey.density)
    rows, complete = source.sample(n_rows, rng), source.n_rows <= n_rows
    if table := tally(rows) if complete else frequency_table(source, rows):
        rows, complete = table, True
    glance = rows[:: 1 + len(rows) // (2 * n_rows)]
    return Data(Model(family, columns, survey.measured(glance)), source, rows, complete)


def prepare(
    data: Data, settings: Settings, rng: np.random.Generator, single: Fits | None = None
) -> Search:
    model, pool, complete, k = data.model, data.rows, data.complete, settings.k
    cells_per_row = len(model.columns) * model.survey.density
    size = max(sample_size(model, k), _sample_sizes(cells_per_row)[1])
    if k <= data.source.n_rows:
        require_memory(
            8 * (_COPIES * k * model.width + 2 * min(size, data.source.n_rows) * cells_per_row),
            f"Fitting {k:,} components of {model.width:,} parameters each",
            "Use fewer components or columns, or a family with fewer parameters.",
        )
    if settings.checkpoint:
        seen = model.survey
        spread = np.sqrt(seen.variance)
        summary = np.array([seen.mass, seen.mean, spread, seen.low, seen.high])
        scale = np.abs(summary) + spread + np.abs(seen.mean)
        name = fingerprint(model.family, model.columns.names)
        settings.checkpoint.require_same_data(name, summary, scale)
        extras = list(seen.extras.values())
        settings.checkpoint.require_same_data(f"{name} extras", extras, extras)
    if not complete:
        pool, complete = data.source.sample(size, rng), data.source.n_rows <= size
    if complete and (distinct := distinct_rows(pool)) < k:
        raise ValueError(
            f"X has {distinct} distinct row{'s' * (distinct > 1)} (n_samples="
            f"{model.survey.n_rows}), too few for {k} components."
        )
    return Search(model, data.source, pool, complete, settings, rng, single)


def fit(data: Data, init: Any, settings: Settings, rng: np.random.Generator) -> Outcome:
    """``init`` is None, means, or a mapping of weights and parameters as they are reported."""
    model, k, search = data.model, settings.k, prepare(data, settings, rng)
    if init is None:
        return search.run()
    theta, is_whole = _given(model, init if isinstance(init, Mapping) else {"means": init}, k)
    if not is_whole:
        theta = Ground(search.pool, search.judge, rng).starts.around(theta)
    return search.finish(theta)


def distinct_rows(rows: Block) -> int:
    if not sparse.issparse(rows.X):
        return len(rows)
    X, probes = rows.X.copy(), np.random.default_rng(0).random(rows.X.shape[1])
    X.data[np.isnan(X.data)] = -np.pi  # Any value that cells do not take serves for a gap.
    return len(np.unique(X @ probes))


def _given(model: Model, init: Mapping[str, Any], k: int) -> tuple[Array, bool]:
    """θ for a user's start, and whether that start gives more than the means."""
    given = {name: np.asarray(values, dtype=float) for name, values in init.items()}
    theta = model.pooled(1, k)
    reported = model.each("report", theta)
    if len(reported) == 1 and "variances" in reported[0] and "covariances" in given:
        given["variances"] = np.diagonal(given.pop("covariances"), axis1=-2, axis2=-1)
    shapes = {name: a.shape[1:] for name, a in reported[0].items()} if len(reported) == 1 else {}
    shapes |= {"weights": (k,), "means": model.means(theta).shape[1:]}
    if "means" not in given or given.keys() - shapes.keys():
        raise ValueError(
            f"init must give means, and at most {sorted(shapes)}; got {sorted(given)}."
        )
    for name, values in given.items():
        if values.shape == (k,) and np.prod(shapes[name]) == k:
            given[name] = values = values.reshape(shapes[name])
        if values.shape != shapes[name] or not np.isfinite(values).all():
            raise ValueError(
                f"init needs finite {name} of shape {shapes[name]}, got {values.shape}."
            )
        if name not in ("means", "covariances") and not (values > 0).all():
            raise ValueError(f"The {name} of init must be positive.")
    if "covariances" in given and (np.linalg.eigvalsh(given["covariances"]) <= 0).any():
        raise ValueError("The covariances of init must be positive definite.")
    parameters = []
    for part, own, places in zip(model.parts, reported, model.mean_places, strict=True):
        means = given["means"][:, places]
        part.family.divergence.check(means)
        parameters.append(part.emission.accept({**own, **given, "means": means}))
    weights = given.get("weights", np.ones(k))[None]
    return model.constrain(model.pack(weights / weights.sum(), parameters)), len(given) > 1


def defects(model: Model, outcome: Outcome) -> list[str]:
    """What is degenerate about a fit, in words."""
    theta, n, found = outcome.fit.theta[0], model.survey.n_observations, []
    for component in np.flatnonzero(outcome.collapsed.any(axis=1)):
        column = model.columns.names[outcome.collapsed[component].argmax()]
        found.append(
            f"Component {component} collapsed to its variance floor in column {column!r}, so the "
            "floor sets the likelihood. Use fewer components, or a family with point masses."
        )
    if model.survey.n_rows == 1 and any(model.each("widths", theta[None])):
        found.append("One row (n_samples=1) cannot give a variance, so it is at its floor.")
    if (empty := np.flatnonzero(theta[:, 0] * n < 1e-3)).size:
        found.append(f"Component {empty[0]} is empty. Use fewer components.")
    scales = model.scales(theta[None])[0, :, 1:] / np.sqrt(theta[:, :1])
    for later in range(1, len(theta)):
        gaps = np.linalg.norm((theta[:later, 1:] - theta[later, 1:]) * scales[later], axis=1)
        if gaps.min() < 1e-2:
            found.append(f"Component {later} repeats component {gaps.argmin()}. Use fewer.")
            break
    return found


def warn_defects(model: Model, outcome: Outcome) -> None:
    for message in defects(model, outcome):
        warnings.warn(message, DegenerateFitWarning, stacklevel=4)
