"""A mixture's log-density as a graph of PyMC's own distributions.

``pm.Mixture`` would draw a component for each cell of a row, so the sum is written out here.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode

from expfam_bregman._types import Array
from expfam_bregman.bayes.observations import observe
from expfam_bregman.engine.blocks import Block, block_rows
from expfam_bregman.families.custom import CustomFamily
from expfam_bregman.mixture.estimator import Mixture
from expfam_bregman.mixture.fitted import PerRow
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.scoring import Scorer

# For a graph that runs a few times, compiling costs more than it saves.
INTERPRETED = Mode("py", "fast_compile").including("batched_vector_b_solve_to_matrix_b_solve")


def inputs(model: Model, block: Block) -> dict[str, Array]:
    """The "cells" with a harmless value in each gap, the extras, and which cells were "seen"."""
    cells, extras = block.dense, dict(block.extras)
    seen = ~np.isnan(cells)
    if "exposure" in extras:
        # Nothing is seen in no time, and a mean of zero has no gradient.
        idle = extras["exposure"] == 0
        extras["exposure"] = np.where(idle, 1.0, extras["exposure"])
        for part in model.parts:
            if "exposure" in part.family.extras:
                seen[np.ix_(idle, part.indices)] = False
    harmless = model.survey.low.copy()
    for part in model.parts:
        if part.family.discrete and part.family.support.contains(0.0):
            harmless[list(part.indices)] = 0.0
    return {"cells": np.where(seen, cells, harmless), "seen": seen, **extras}


def log_density(
    model: Model, data: Mapping[str, Any], weights: Any, parameters: Sequence[Mapping[str, Any]]
) -> Any:
    """For each row, given ``inputs`` and each part's reported parameters as tensors."""
    total = pt.log(weights)
    for part, own in zip(model.parts, parameters, strict=True):
        family, at = part.family, list(part.indices)
        given = {**own, "n_levels": [len(levels or ()) for levels in part.columns.levels]}
        given |= {name: data[name][:, None, None] for name in family.extras if name in data}
        if part.emission.survey.has_gaps or "exposure" in given:
            given["seen"] = data["seen"][:, None, at]
        x = data["cells"][:, None, at]
        terms = family.pymc_log_terms(pm, x.astype("int64") if family.discrete else x, given)
        if terms.ndim == 3:
            terms = (pt.switch(given["seen"], terms, 0) if "seen" in given else terms).sum(axis=-1)
        total = total + terms
    # Only a rewrite makes PyTensor's logsumexp safe from underflow, and not every mode has it.
    top = pytensor.gradient.disconnected_grad(total.max(axis=-1))
    return top + pt.log(pt.exp(total - top[:, None]).sum(axis=-1))


def fitted_parameters(model: Model, theta: Array) -> list[dict[str, Array]]:
    """Each part's parameters as its PyMC form takes them."""
    reported = [dict(own) for own in model.each("report", theta)]
    for part, own in zip(model.parts, reported, strict=True):
        if isinstance(part.family, CustomFamily):
            own["natural"] = part.family.to_natural(own["means"])
    return reported


def check_likelihood(mixture: Mixture, X: Any, **per_row: PerRow) -> float:
    """The largest gap, over the rows of ``X``, between our log-density and PyMC's.

    ``per_row`` takes ``sample_weight``, ``exposure``, ``trials`` and ``censored`` as ``fit`` does.
    Expect about 1e-13. At counts in the millions, PyMC's own rounding error reaches 1e-9.

    >>> import expfam_bregman as eb
    >>> counts = [[0], [1], [1], [7], [9]]
    >>> check_likelihood(eb.Mixture(2, "poisson", random_state=0).fit(counts), counts) < 1e-9
    True
    """
    observed = observe(mixture, X, per_row)
    model, fit = observed.model, observed.fit
    model.family.require_normalized("check_likelihood")
    data = {
        name: pt.tensor(name, dtype=values.dtype.name, shape=(None, *values.shape[1:]))
        for name, values in inputs(model, observed.table[:1]).items()
    }
    parameters = [
        {name: pt.constant(np.array(values)) for name, values in own.items()}
        for own in fitted_parameters(model, fit)
    ]
    graph = log_density(model, data, pt.constant(fit[:, 0]), parameters)
    theirs = pytensor.function([*data.values()], graph, INTERPRETED, on_unused_input="ignore")
    ours = Scorer(model, fit).log_density
    with np.errstate(all="ignore"):
        gaps = [
            np.abs(theirs(**inputs(model, piece)) - ours(piece)).max()
            for piece in observed.table.pieces(block_rows(fit.size))
        ]
    return float(np.max(gaps))
