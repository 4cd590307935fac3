"""The rows of a summary: estimates with their errors and intervals, and the notes beneath."""

import math

import numpy as np
import pandas as pd
from scipy.special import ndtri

from expfam_bregman._types import Array
from expfam_bregman.mixture.inference.information import MAX_PARAMETERS, Errors
from expfam_bregman.mixture.inference.layout import Layout, Status
from expfam_bregman.mixture.inference.profile import Profile
from expfam_bregman.mixture.inference.summary import Summary
from expfam_bregman.mixture.model import Model

_REASONS = {
    Status.REGULAR: ("", ""),
    Status.FIXED: ("fixed", ""),
    Status.BOUNDARY: (
        "boundary",
        "the estimate is at an end of its range, where it has no standard error. The other "
        "errors take it as known.",
    ),
    Status.FLOOR: (
        "floor",
        "the component has no spread in some column, so a floor sets its width and not the data.",
    ),
    Status.UNIDENTIFIED: (
        "unidentified",
        "other values fit as well. Use fewer components or more columns.",
    ),
    Status.UNSAMPLED: (
        "needs X",
        "the sample says too little about this parameter. Call summary(X) to use every row.",
    ),
    Status.TOO_MANY: ("", ""),
}
_OVERLAP = (
    "The components overlap so much that these intervals may be too short. "
    'summary(X, intervals="profile") allows for that.'
)
_OPEN_ENDED = "An end is missing where the search found no limit to the parameter."
_WORDS = np.array([_REASONS[status][0] for status in Status], dtype=object)
_COLUMNS = pd.Index(
    ["component", "parameter", "column", "estimate", "std_err", "lower", "upper", "note"]
)


def _wald(x: Array, error: Array, low: Array, high: Array, alpha: float) -> Array:
    """Wald intervals (2, ...) on the log or logit scale of a range, so that they stay inside it."""
    # An infinite end has no pull, so one formula is the logit, the log or the plain scale.
    with np.errstate(all="ignore"):
        to_low, to_high = 1 / (x - low), 1 / (high - x)
        steps, pull = np.multiply.outer([1.0, -1.0], ndtri(alpha / 2) * error), to_low + to_high
        grown = np.expm1(np.minimum(steps * pull, 700))
        ends = x + grown / (pull + to_high * grown)
        return np.where(pull > 0, np.minimum(np.maximum(ends, low), high), x + steps)


def summarize(
    layout: Layout,
    theta: Array,
    errors: Errors,
    alpha: float,
    facts: dict[str, str],
    profile: Profile | None,
) -> Summary:
    model, k = layout.model, len(theta)
    at, components, *names = layout.listing(k, covariances=errors.status.ndim > 0)
    status, std_err = (np.full(theta.shape, x)[at] for x in (errors.status, errors.std_err))
    estimate, places = theta[at], at[1]
    if (inverted := layout.reciprocal[places]).any():
        estimate[inverted] **= -1
        std_err[inverted] *= estimate[inverted] ** 2
    ends = _wald(estimate, std_err, layout.low[places], layout.high[places], alpha)
    notes = _notes(model, errors)
    if profile is not None:
        regular = status == Status.REGULAR
        ends[:, regular] = profile.intervals((at[0][regular], places[regular]), alpha)
        with np.errstate(divide="ignore"):
            ends[:, inverted] = 1 / ends[::-1, inverted]
        notes[0] += " Intervals are from the profile likelihood."
        notes += [_OPEN_ENDED] * bool(np.isnan(ends[:, regular]).any())
    elif _overlap(theta[:, 0], errors):
        notes.append(_OVERLAP)
    # On a small table, converting text is most of what pandas does. So it is asked only once.
    text, n = pd.array(np.concatenate([*names, _WORDS[status]]), _COLUMNS.dtype), len(places)
    columns = components, text[:n], text[n : 2 * n], estimate, std_err, *ends, text[2 * n :]
    table = pd.DataFrame(dict(enumerate(columns)), range(n), copy=False)
    table.columns = _COLUMNS.view()
    families = dict.fromkeys(part.family.name for part in model.parts)
    about = {
        "Family": " + ".join(families) if len(families) < 3 else f"{len(families)} families",
        "Components": str(k),
        "No. observations": f"{model.survey.total:,.10g}",
        "Free parameters": f"{model.n_parameters(k):,}",
    }
    return Summary(table, alpha, about | facts, tuple(notes))


def _overlap(weights: Array, errors: Errors) -> bool:
    """Whether the doubt about memberships alone moves some weight by a fifteenth of itself."""
    if errors.status.ndim == 0:
        return False
    hidden = errors.std_err[:, 0] ** 2 - weights * (1 - weights) / errors.n
    return bool(
        (hidden > np.maximum((weights / 15) ** 2, weights * (1 - weights) / errors.n)).any()
    )


def _notes(model: Model, errors: Errors) -> list[str]:
    if errors.status.ndim == 0:
        return [
            f"Standard errors are limited to models of {MAX_PARAMETERS:,} free parameters, so only "
            "the estimates are listed, without covariances."
        ]
    notes = ["Standard errors are from the observed information."]
    if errors.n_sampled:
        notes[0] += (
            f" It was estimated on a sample of {errors.n_sampled:,} rows; summary(X) uses them all."
        )
    if not model.survey.whole_weights:
        notes.append("Weights count as repeated rows, so their scale sets that of the errors.")
    if errors.shortfall > 0.05 or not math.isclose(errors.n, model.survey.total, rel_tol=1e-5):
        notes.append(
            "The errors are unreliable: either the fit has not converged, or these are not the "
            "rows, weights and extras that it was given."
        )
    reasons = [_REASONS[code] for code in sorted(set(errors.status.ravel().tolist()))]
    return notes + [f"{word}: {meaning}" for word, meaning in reasons if meaning]
