"""Which of several fits is best, when the likelihood alone would reward a degenerate one.

With a free width, a component that shrinks onto one value has unbounded likelihood, and one that
threads a handful of nearly aligned rows has a spurious maximum. Both are charged for it here.
"""

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.families.emission import FLOOR
from expfam_bregman.mixture.em import Fits
from expfam_bregman.mixture.model import Model

# To win, a collapsed fit must beat every proper one by this much for each row, even with its spike
# widened to the resolution of the data. A real point mass does; a rounding artefact does not.
_MARGIN = 0.25
_CHOSEN = 4  # The most independent columns in which a choice of rows can make a component thin.


class Judge:
    """Knows from ``single``, a fit of one component, what is no fault of a mixture.

    A model without widths needs no such fit.
    """

    def __init__(self, model: Model, single: Fits | None) -> None:
        self.model, self.margin = model, _MARGIN
        # A constant or collinear column is at its floor in any fit, through no fault of the fit.
        widths = model.each("widths", single.theta) if single else [None] * len(model.parts)
        self._inevitable = [pair and at_floor(*pair) for pair in widths]
        varied = model.survey.high > model.survey.low
        self._n_free = sum(
            np.sum(varied[list(part.indices)] if mask is None else ~mask)
            for part, mask in zip(model.parts, self._inevitable, strict=True)
        )

    def collapsed(self, theta: Array) -> Array:
        """Which components are at their floor in which columns: (starts, k, columns)."""
        return self._collapsed(theta, self.model.each("widths", theta))

    def _collapsed(self, theta: Array, widths: list[tuple[Array, Array] | None]) -> Array:
        out = np.zeros((*theta.shape[:2], len(self.model.columns)), dtype=bool)
        for part, pair, inevitable in zip(self.model.parts, widths, self._inevitable, strict=True):
            if pair and inevitable is not None:
                out[..., np.array(part.indices)] = at_floor(*pair) & ~inevitable
        return out

    def merit(self, fits: Fits, n: float) -> Array:
        """The log-likelihood for each unit of weight, less the charges, for n observations."""
        weights, merit = fits.theta[..., 0], fits.log_likelihood.copy()
        widths = self.model.each("widths", fits.theta)
        if not any(widths):
            return merit
        merit -= self._charges(weights, n, widths).sum(axis=0) / n
        if (collapsed := self._collapsed(fits.theta, widths)).any():
            flat = collapsed.sum(axis=-1)
            merit -= np.vecdot(weights, flat) * -np.log(FLOOR) + self.margin * flat.any(axis=-1)
            # A component that is flat in only some columns has found ties there, and no point mass.
            merit -= 100.0 * ((flat > 0) & (flat < self._n_free)).any(axis=-1)
        # A fit that merely repeats one component is no alternative to a spike.
        gaps = (fits.theta - weights[:, None] @ fits.theta) * self.model.scales(fits.theta)
        merit[np.square(gaps[..., 1:]).sum(axis=(1, 2)) < 1e-3] -= 1e3 * (weights.shape[1] > 1)
        return np.fmax(merit, -np.inf)

    def threading(self, theta: Array, n: float) -> Array:
        """What each start gains by a component that threads a handful of rows."""
        return self._charges(theta[..., 0], n, self.model.each("widths", theta))[0]

    def _charges(self, weights: Array, n: float, widths: list[tuple[Array, Array] | None]) -> Array:
        charges = np.zeros((2, len(weights)))
        for emission, pair in zip(self.model.emissions, widths, strict=True):
            if pair:
                charges += _thinness_charges(weights, n, pair[0], emission.is_coupled)
        return charges


def _thinness_charges(weights: Array, n: float, widths: Array, is_coupled: bool) -> Array | float:
    """Some d + 2 rows can be had for free, by choosing where to put a component thin in d columns.

    That charge fades out as the component grows from 3d + 1 rows to 3d + 4. In any further columns
    it is thin only by chance, which is worth about one row, or both of two, and little from 30 on.
    """
    rows, d = weights * n, widths.shape[-1] if is_coupled else min(widths.shape[-1], _CHOSEN)
    if rows.min() >= (3 * d + 4 if d == widths.shape[-1] else 30):
        return 0.0
    logs, fading = np.log(widths), np.minimum(np.maximum(d + 4 / 3 - rows / 3, 0), 1)
    thinness = np.partition(np.maximum(weights[:, None] @ logs - logs, 0), -d)
    chosen = np.vecdot(fading * np.minimum(rows, d + 2), thinness[..., -d:].sum(axis=-1))
    by_chance = np.interp(rows, [0, 2, 3, 10, 30], [0, 2, 1, 1, 0])
    return np.array([chosen, np.vecdot(by_chance, thinness[..., :-d].sum(axis=-1))])


def at_floor(widths: Array, floors: Array) -> Array:
    """Which widths have shrunk to their floor, or nearly."""
    return widths <= 1.05 * floors
