"""What each entry of a fitted θ is: its name, its range, and whether it is free to move."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.interval import UNIT
from expfam_bregman.families.emission import Unknown
from expfam_bregman.mixture.model import Model

# Within this many standard errors of the end of its range, a parameter is on it. For a probability
# or a rate, that is an expected count of 0.001.
_NEAR = 0.03


class Status(IntEnum):
    """Why a parameter has no standard error. Saved files hold these numbers."""

    REGULAR = 0
    FIXED = 1
    BOUNDARY = 2
    FLOOR = 3
    UNIDENTIFIED = 4
    UNSAMPLED = 5
    TOO_MANY = 6


@dataclass(frozen=True)
class Group:
    """One array of parameters, the number of its part, and its places in a component's row."""

    unknown: Unknown
    part: int
    places: Array

    @property
    def runs(self) -> list[Array]:
        ends = accumulate(self.unknown.runs, initial=0)
        return [self.places[first:last] for first, last in pairwise(ends)]


class Listing(NamedTuple):
    """The rows of a summary: where each stands in θ, and what it is called."""

    at: tuple[Array, Array]
    components: Array
    parameters: Array
    columns: Array


class Layout:
    """A component's row of θ: the weight, and then the ``groups`` of each part.

    ``low`` and ``high`` are each entry's range, ``shared`` marks those that all components have in
    common, and ``reciprocal`` those that users know as 1/value.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.groups = [
            Group(unknown, i, places[name])
            for i, places in enumerate(model.unpack(np.arange(model.width)))
            for name, unknown in model.emissions[i].unknowns().items()
        ]
        self.low, self.high = np.full(model.width, UNIT.low), np.full(model.width, UNIT.high)
        self.shared, self.reciprocal, self._is_share = np.zeros((3, model.width), bool)
        self._is_share[0] = True
        for group in self.groups:
            at, unknown = group.places, group.unknown
            self.low[at], self.high[at] = unknown.range.low, unknown.range.high
            self.shared[at], self.reciprocal[at] = unknown.shared, unknown.reciprocal
            self._is_share[at] = bool(unknown.runs)
            if at.ndim == 2:
                self.low[at.diagonal()] = 0.0

    def room(self, theta: Array) -> Array:
        """How far each entry is from an end. A share only gets to one as the others get to zero."""
        return np.minimum(theta - self.low, np.where(self._is_share, np.inf, self.high - theta))

    def status(self, theta: Array, units: Array) -> Array:
        """The status of each entry of θ (components, width), as far as its value tells."""
        model = self.model
        n = max(model.survey.total, model.survey.n_rows)
        status = np.zeros(theta.shape, np.int8)
        status[self.room(theta) < _NEAR / n**0.5 * units] = Status.BOUNDARY
        for i, widths in enumerate(model.each("widths", theta[None])):
            if widths is None or not (floored := (widths[0] <= 1.001 * widths[1])[0]).any():
                continue
            own = [group.places for group in self.groups if group.part == i]
            # A singular covariance binds its columns together, so that none can move alone.
            bound = any(places.ndim == 2 for places in own)
            for places in map(np.ravel, own):
                apart = not bound and floored.shape[1] == len(places)
                mask = floored if apart else floored.any(axis=1, keepdims=True)
                status[:, places] = np.where(mask, Status.FLOOR, status[:, places])
        status[(theta[:, :1] * n < _NEAR**2) & self.dependent] = Status.UNIDENTIFIED
        for run in (run for group in self.groups for run in group.runs if len(run) == 1):
            status[:, run] = Status.FIXED
        if len(theta) == 1:
            status[0, 0] = Status.FIXED
        return status

    @property
    def dependent(self) -> Array:
        """The entries that mean nothing without their component's weight."""
        return ~self.shared & (np.arange(len(self.shared)) > 0)

    def listing(self, k: int, covariances: bool = True) -> Listing:
        """Each component's own parameters in turn, and then those that "all" share."""
        own, shared = [(0, "weight", "")], list[tuple[int, str, str]]()
        for group in self.groups:
            (shared if group.unknown.shared else own).extend(self._entries(group, covariances))
        places, parameters, columns = np.array(own * k + shared, dtype=object).T
        owners = components = np.arange(k).repeat(len(own))
        if shared:
            owners = np.append(owners, [0] * len(shared))
            components = np.array(components.tolist() + ["all"] * len(shared), dtype=object)
        return Listing((owners, places.astype(np.intp)), components, parameters, columns)

    def _entries(self, group: Group, covariances: bool) -> list[tuple[int, str, str]]:
        places, label = group.places, group.unknown.label
        names = self.model.parts[group.part].columns.mean_names
        if places.ndim == 1:
            names = names if len(names) == len(places) else [""] * len(places)
            return [(at, label, name) for at, name in zip(places.tolist(), names, strict=True)]
        pairs = zip(*np.triu_indices(len(places) * covariances, 1), strict=True)
        variances = [(places[j, j], "variance", name) for j, name in enumerate(names)]
        return variances + [(places[a, b], label, f"{names[a]}, {names[b]}") for a, b in pairs]
