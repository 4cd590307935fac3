"""The observed information, and the standard errors that follow from it.

By Fisher's identity, one E-step's statistics give the exact score. The information is a central
difference of that score, and many displaced copies of θ share a pass as if they were starts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.engine.blocks import Source, spans
from expfam_bregman.engine.threads import serial_blas
from expfam_bregman.mixture.inference.directions import Status, directions, groups, held, room
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.sweep import REPORTING_LIMIT, Plan, Rows

MAX_PARAMETERS = 2000
_STEP = 1e-4  # In standard deviations of one observation.
# A direction is flat if hiding the components leaves less than this share of its information.
_FLAT = 1e-6
_BATCH = 1 << 15  # Entries of θ in one pass.
_AGREEMENT = 1.5  # The largest ratio between the errors from the two halves of a sample.


@dataclass(frozen=True)
class Errors:
    """The standard error and the ``Status`` of each entry of θ.

    ``n`` is the total weight that they refer to, and ``n_sampled`` the number of rows if those were
    a sample. ``shortfall`` is the log-likelihood that a Newton step would still gain.
    """

    std_err: Array
    status: Array
    n: float
    n_sampled: int = 0
    shortfall: float = 0.0


def too_many(model: Model, k: int) -> bool:
    return model.n_parameters(k) > MAX_PARAMETERS


def standard_errors(model: Model, theta: Array, sources: Sequence[Source], n: float) -> Errors:
    """From one source with all rows, or from the two halves of a sample, of total weight n."""
    if too_many(model, len(theta)):
        return Errors(np.array(np.nan), np.array(Status.TOO_MANY, np.int8), n)
    with serial_blas(), np.errstate(all="ignore"):
        status = held(model, theta)
        basis, steps = _steps(model, theta, directions(model, theta, status))
        slopes, curvatures = zip(
            *(_derivatives(model, theta, basis, steps, source) for source in sources), strict=True
        )
        slope, curvature = np.sum(slopes, axis=0) / n, np.sum(curvatures, axis=0) / n
        is_sample = len(sources) > 1
        if is_sample:
            slope = 0 * slope  # On all rows it is zero, and what is left is the sample's noise.
        # EM only creeps towards a boundary. Where Newton's step would cross it, it is as good as
        # reached. A real slope also makes flat directions look curved, so it widens what is flat.
        reach = _reach(model, theta, sparse.diags_array(np.sign(slope)) @ basis)
        is_close = reach * np.sqrt(n) < 1
        stuck = is_close & (np.abs(slope) > reach * np.abs(curvature.diagonal()))
        status.flat[basis.indices[basis.indptr[:-1][stuck]]] = Status.BOUNDARY
        kept = np.ix_(~stuck, ~stuck)
        basis, slope = basis[np.flatnonzero(~stuck)], slope[~stuck]
        flat = _FLAT + min(3 * np.abs(slope).max(initial=0), 100 * _FLAT)
        variances, gain = _invert(curvature[kept], basis, slope, flat)
        variances = variances.reshape(theta.shape)
        lost = _with_dependants(model, np.isnan(variances))
        if is_sample:
            a, b = (_invert(2 * half[kept] / n, basis, slope, flat)[0] for half in curvatures)
            lost |= ~(np.maximum(a, b) <= _AGREEMENT**2 * np.minimum(a, b)).reshape(theta.shape)
    reason = Status.UNSAMPLED if is_sample else Status.UNIDENTIFIED
    status[(status == Status.REGULAR) & lost] = reason
    status[(status == Status.REGULAR) & (variances == 0)] = Status.BOUNDARY
    std_err = np.sqrt(np.where(status == Status.REGULAR, variances, np.nan) / n)
    return Errors(std_err, status, n, is_sample * sum(s.n_rows for s in sources), n * gain)


def _reach(model: Model, theta: Array, basis: Matrix) -> Array:
    """How far θ can go along each direction, either way, before an entry leaves its range."""
    if not basis.shape[0]:
        return np.zeros(0)
    return 1 / abs(basis).multiply(1 / room(model, theta).ravel()).max(axis=1).toarray().ravel()


def _steps(model: Model, theta: Array, basis: Matrix) -> tuple[Matrix, Array]:
    """A step for each direction, and the directions as they come out once θ + step is rounded."""
    owner = np.repeat(np.arange(basis.shape[0]), np.diff(basis.indptr))
    start, weights = theta.ravel()[basis.indices], theta[basis.indices // model.width, 0]
    steps = _STEP * np.sqrt(np.minimum.reduceat(weights, basis.indptr[:-1]))
    steps = np.minimum(steps, 10 * _STEP * _reach(model, theta, basis))
    visible = np.minimum.reduceat(np.abs(np.spacing(start) / basis.data), basis.indptr[:-1])
    steps = np.maximum(steps, 16 * visible)
    rounded = ((start + steps[owner] * basis.data) - start) / steps[owner]
    return sparse.csr_array((rounded, basis.indices, basis.indptr), basis.shape), steps


def _derivatives(
    model: Model, theta: Array, basis: Matrix, steps: Array, source: Source
) -> tuple[Array, Array]:
    """The slope of the log-likelihood along the directions, and minus its curvature."""
    source = source.then(partial(Rows, model), 4 * model.width)
    slope = basis @ scores(model, theta[None], source).ravel()
    curvature = np.zeros((len(steps), len(steps)))
    for batch in spans(len(steps), _BATCH // theta.size) if len(steps) else []:
        moves = (basis[batch].toarray() * steps[batch, None]).reshape(-1, *theta.shape)
        below, above = np.split(scores(model, theta + np.vstack([-moves, moves]), source), 2)
        curvature[:, batch] = basis @ (below - above).reshape(len(moves), -1).T / (2 * steps[batch])
    return slope, (curvature + curvature.T) / 2


def scores(model: Model, theta: Array, rows: Source) -> Array:
    """The gradient of the log-likelihood at each θ (starts, components, width)."""
    plan = Plan(model, theta, REPORTING_LIMIT)
    statistics = rows.total(plan.expect)
    parts = zip(model.emissions, statistics.sums, plan.parameters, plan.is_linear, strict=True)
    slopes = [emission.score(sums, own, not linear) for emission, sums, own, linear in parts]
    return model.pack(statistics.mass / theta[..., 0], slopes)


def _invert(curvature: Array, basis: Matrix, slope: Array, flat: float) -> tuple[Array, float]:
    """Each entry's variance, NaN if it moves along a flat direction, and Newton's gain."""
    broken = ~np.isfinite(curvature.diagonal())
    curvature = np.where(broken | broken[:, None], 0.0, np.nan_to_num(curvature))
    values, vectors = np.linalg.eigh(curvature)
    loadings, curved = np.square(basis.T @ vectors), values > flat
    variances = loadings[:, curved] @ (1 / values[curved])
    # Rounding leaves every entry a trace of the flat directions, so ask whether it would matter.
    adrift = loadings[:, ~curved].sum(axis=1) > flat * variances
    gain = np.square(np.nan_to_num(slope) @ vectors) @ (1 / np.maximum(np.abs(values), flat)) / 2
    return np.where(adrift, np.nan, variances), float(gain)


def _with_dependants(model: Model, lost: Array) -> Array:
    """If a component's weight could be anything, its curvature says nothing about the rest."""
    for group in groups(model)[1:]:
        if not group.unknown.shared:
            lost[:, group.places.ravel()] |= lost[:, :1]
    return lost
