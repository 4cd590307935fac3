"""Random rows from a mixture."""

from collections.abc import Mapping

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import block_rows
from expfam_bregman.mixture.model import Model
from expfam_bregman.threads import ordered_map, spans


def draw(
    model: Model,
    theta: Array,
    n: int,
    extras: Mapping[str, Array],
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple[Array, Array]:
    """n rows and their components. Each block has its own stream, so threads change nothing."""
    X, labels = np.empty((n, len(model.columns))), np.empty(n, np.intp)
    blocks = spans(n, block_rows(X.shape[1]))
    seeds = rng.integers(2**63, size=(len(blocks) - 1, 2))

    def fill(job: tuple[slice, np.random.Generator]) -> None:
        rows, stream = job
        own = {name: values[rows] for name, values in extras.items()}
        labels[rows] = stream.choice(len(theta), rows.stop - rows.start, p=theta[:, 0])
        _fill(X[rows], model, theta, labels[rows], own, stream)

    streams = [rng, *map(np.random.default_rng, seeds)]
    list(ordered_map(fill, zip(blocks, streams, strict=True), n_jobs))
    return X, labels


def _fill(
    X: Array,
    model: Model,
    theta: Array,
    labels: Array,
    extras: Mapping[str, Array],
    rng: np.random.Generator,
) -> None:
    """Draw the rows of each component together, and then put them in the order of the labels."""
    grouped, places, end = np.empty_like(X), np.empty_like(labels), 0
    for component in np.flatnonzero(np.bincount(labels)):
        rows = np.flatnonzero(labels == component)
        span = slice(end, end := end + len(rows))
        places[rows] = np.arange(span.start, end)
        own = {name: values[rows] for name, values in extras.items()}
        for part, parameters in zip(model.parts, model.unpack(theta[component]), strict=True):
            in_order = part.indices == tuple(range(X.shape[1]))
            columns = slice(None) if in_order else list(part.indices)
            grouped[span, columns] = part.emission.draw(parameters, len(rows), own, rng)
    grouped.take(places, axis=0, out=X, mode="clip")
