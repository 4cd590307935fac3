"""Stepwise EM: one step for each batch of a stream (Cappé and Moulines, 2009).

The running statistics move a share γ of the way to those of the batch, and the usual M-step
follows. They need not be kept, since they are the statistics that the current parameters expect.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.interval import Interval
from expfam_bregman.engine.blocks import Source
from expfam_bregman.engine.columns import Columns
from expfam_bregman.engine.survey import Survey
from expfam_bregman.mixture import fitting
from expfam_bregman.mixture.em import Fits
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.sweep import Plan, Rows, Statistics, Sweep

DECAYS = Interval(0.5, 1.0, False, True)
_GLANCE = 1024


def step(
    model: Model, theta: Array, columns: Columns, batch: Source, decay: float
) -> tuple[Model, Fits]:
    """The model of all rows so far, and its fit after a step of (batch weight / all weight)^decay.

    ``columns`` may have more levels than the model's. The log-likelihood is that of the batch.
    """
    seen = fitting.checked_survey(model.family, columns, batch)
    if seen.extras.keys() - {"censored"} != model.survey.extras.keys() - {"censored"}:
        raise ValueError("Pass exposure or trials with every batch, or with none.")
    survey = _merged(model.survey, seen, batch)
    theta, model = _widened(model, theta, grown := Model(model.family, columns, survey)), grown
    # The features follow the gaps and extras of this batch.
    local = Model(model.family, columns, survey.shaped_like(seen))
    with np.errstate(all="ignore"):
        plan = Plan(local, theta)
    new = batch.then(partial(Rows, local)).total(plan.expect)
    share = (seen.total / survey.total) ** decay
    mass = theta[..., 0] * seen.total * (1 / share - 1)
    pairs = zip(local.emissions, plan.parameters, plan.is_linear, strict=True)
    old = [
        emission.expected_sums(own, mass[..., None], not linear) for emission, own, linear in pairs
    ]
    theta = plan.maximize(new + Statistics(mass, old, np.zeros(1)))
    log_likelihood = Sweep(local, batch)(theta)[0] * (seen.total / survey.total)
    return model, Fits(theta, log_likelihood, np.ones(1, int), np.zeros(1, bool))


def _merged(old: Survey, new: Survey, batch: Source) -> Survey:
    """The survey of all rows so far. A batch can show that the data are finer than they seemed."""
    extras = dict.fromkeys([*old.extras, *new.extras], 0.0)
    merged = replace(old, extras=extras | dict(old.extras))
    merged += replace(new, extras=extras | dict(new.extras))
    measured = merged.measured(batch.sample(_GLANCE, np.random.default_rng(0)))
    varied = old.high > old.low
    return replace(
        merged,
        resolution=np.minimum(measured.resolution, np.where(varied, old.resolution, np.inf)),
        extent=np.where(varied, old.extent, measured.extent),
    )


def _widened(old: Model, theta: Array, new: Model) -> Array:
    """θ (1, components, width) for the new model, in which new levels have no probability yet."""
    parameters = old.unpack(theta[None])
    for own, before, after in zip(parameters, old.parts, new.parts, strict=True):
        if before.columns.levels != after.columns.levels:
            had, has = ([len(v or ()) for v in part.columns.levels] for part in (before, after))
            places = np.cumsum(had).repeat(np.subtract(has, had))
            own["means"] = np.insert(own["means"], places, 0.0, axis=-1)
    return new.constrain(new.pack(theta[None, :, 0], parameters))
