"""The standard errors that follow from the observed information, and where there are none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Source
from expfam_bregman.mixture.inference.directions import Directions, reach
from expfam_bregman.mixture.inference.layout import Layout, Status
from expfam_bregman.mixture.inference.louis import Derivatives
from expfam_bregman.mixture.model import Model
from expfam_bregman.threads import serial_blas

MAX_PARAMETERS = 2000
# A direction is flat if hiding the components leaves less than this share of its information.
_FLAT = 1e-6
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


class Information(NamedTuple):
    """The errors, and independent ``moves`` (θ.size, axes) of one standard error each."""

    errors: Errors
    moves: Array


def too_many(model: Model, k: int) -> bool:
    return model.n_parameters(k) > MAX_PARAMETERS


def information(layout: Layout, theta: Array, sources: Sequence[Source], n: float) -> Information:
    """From one source with all rows, or from the two halves of a sample, of total weight n."""
    model, is_sample = layout.model, len(sources) > 1
    if too_many(model, len(theta)):
        errors = Errors(np.array(np.nan), np.array(Status.TOO_MANY, np.int8), n)
        return Information(errors, np.zeros((theta.size, 0)))
    with serial_blas(), np.errstate(all="ignore"):
        units = 1 / model.scales(theta[None])[0]
        status = layout.status(theta, units)
        directions = Directions(layout, theta, units, status == 0)
        derivatives = Derivatives(model, theta, directions)
        halves = [derivatives.of(source) / n for source in sources]
        basis, slope, curvature = directions.finished(sum(halves[1:], halves[0]))
        if is_sample:
            slope = 0 * slope  # On all rows it is zero, and what is left is the sample's noise.
        # EM only creeps towards a boundary. Where Newton's step would cross it, it is as good as
        # reached. A real slope also makes flat directions look curved, so it widens what is flat.
        room = reach(np.abs(basis), layout.room(theta).ravel())
        stuck = (room * n**0.5 < 1) & (np.abs(slope) > room * np.abs(curvature.diagonal()))
        status.flat[(basis[stuck] > 0).argmax(axis=1)] = Status.BOUNDARY
        basis, slope = basis[~stuck], slope[~stuck]
        flat = _FLAT + min(3 * np.abs(slope).max(initial=0), 100 * _FLAT)
        axes = _Axes(curvature[~stuck][:, ~stuck], basis, flat)
        variances = axes.variances.reshape(theta.shape)
        # If a component's weight could be anything, its curvature says nothing about the rest.
        lost = np.isnan(variances)
        lost |= lost[:, :1] & layout.dependent
        if is_sample:
            own = (directions.finished(2 * half)[2][~stuck][:, ~stuck] for half in halves)
            a, b = (_Axes(half, basis, flat).variances.reshape(theta.shape) for half in own)
            lost |= ~(np.maximum(a, b) <= _AGREEMENT**2 * np.minimum(a, b))
    status[(status == 0) & lost] = Status.UNSAMPLED if is_sample else Status.UNIDENTIFIED
    status[(status == 0) & (variances == 0)] = Status.BOUNDARY
    std_err = np.sqrt(np.where(status == 0, variances, np.nan) / n)
    n_sampled = is_sample * sum(source.n_rows for source in sources)
    moves = axes.moves[:, axes.curved] / np.sqrt(n * axes.values[axes.curved])
    return Information(Errors(std_err, status, n, n_sampled, n * axes.gain(slope)), moves)


class _Axes:
    """The principal axes of the curvature, as ``moves`` (θ.size, axes) with their ``values``.

    ``variances`` has each entry's, for one row, or NaN if it moves along a flat axis.
    """

    def __init__(self, curvature: Array, basis: Array, flat: float) -> None:
        if not np.isfinite(curvature).all():
            broken = ~np.isfinite(curvature.diagonal())
            curvature = np.where(broken | broken[:, None], 0.0, np.nan_to_num(curvature))
        self.values, self._vectors = np.linalg.eigh(curvature)
        self.moves, self.curved, self._flat = basis.T @ self._vectors, self.values > flat, flat
        loadings = np.square(self.moves)
        self.variances = loadings @ np.where(self.curved, 1 / self.values, 0.0)
        # Rounding leaves every entry a trace of the flat axes, so ask whether it would matter.
        self.variances[loadings @ ~self.curved > flat * self.variances] = np.nan

    def gain(self, slope: Array) -> float:
        """What a Newton step would add to the log-likelihood."""
        along = np.where(np.isfinite(slope), slope, 0.0) @ self._vectors
        return float(np.square(along) @ (0.5 / np.maximum(np.abs(self.values), self._flat)))
