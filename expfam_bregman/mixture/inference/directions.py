"""The directions in which a fitted θ is free to move.

They keep sums at one and matrices symmetric or tied. Each is scaled so that a row whose component
is known gives it about one unit of information, which makes every later threshold free of units.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.interval import UNIT
from expfam_bregman.families.emission import Unknown
from expfam_bregman.mixture.model import Model, Part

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
    """One array of parameters, and its ``places`` in a component's row of θ."""

    unknown: Unknown
    places: Array
    part: Part | None = None

    @property
    def runs(self) -> list[Array]:
        ends = np.cumsum([0, *self.unknown.runs])
        return [self.places[first:last] for first, last in pairwise(ends)]


def groups(model: Model) -> list[Group]:
    """The weight, and then the arrays of each part."""
    found = [Group(Unknown("weight", UNIT), np.zeros(1, np.intp))]
    for part, places in zip(model.parts, model.unpack(np.arange(model.width)), strict=True):
        found += [Group(u, places[name], part) for name, u in part.emission.unknowns().items()]
    return found


def ranges(model: Model) -> tuple[Array, Array]:
    """The lower and upper end of each entry of a component's row."""
    low, high = np.empty((2, model.width))
    for group in groups(model):
        low[group.places], high[group.places] = group.unknown.range.low, group.unknown.range.high
        if group.places.ndim == 2:
            low[group.places.diagonal()] = 0.0
    return low, high


def room(model: Model, theta: Array) -> Array:
    """How far each entry is from the nearer end of its range."""
    low, high = ranges(model)
    return np.minimum(theta - low, high - theta)


def held(model: Model, theta: Array) -> Array:
    """The status of each entry of θ (components, width), as far as its value tells."""
    n = max(model.survey.total, model.survey.n_rows)
    near = room(model, theta) * model.scales(theta[None])[0] * np.sqrt(n) < _NEAR
    status = np.where(near, Status.BOUNDARY, Status.REGULAR).astype(np.int8)
    every = groups(model)
    for part, widths in zip(model.parts, model.each("widths", theta[None]), strict=True):
        if widths is None:
            continue
        floored = (widths[0] <= 1.001 * widths[1])[0]
        own = [group.places for group in every if group.part is part]
        if any(places.ndim == 2 for places in own):
            # A singular covariance binds its columns together, so that none can move alone.
            floored = floored.any(axis=1, keepdims=True)
        for places in map(np.ravel, own):
            mask = floored if floored.shape[1] == len(places) else floored.any(axis=1)[:, None]
            status[:, places] = np.where(mask, Status.FLOOR, status[:, places])
    empty = theta[:, 0] * n < _NEAR**2
    for group in every[1:]:
        if not group.unknown.shared:
            status[np.ix_(empty, group.places.ravel())] = Status.UNIDENTIFIED
        for run in group.runs:
            if len(run) == 1:
                status[:, run] = Status.FIXED
    if len(theta) == 1:
        status[0, 0] = Status.FIXED
    return status


def directions(model: Model, theta: Array, status: Array) -> Matrix:
    """A sparse matrix (directions, θ.size) that moves only the regular entries."""
    moves = list(_moves(model, theta, status == Status.REGULAR))
    if not moves:
        return sparse.csr_array((0, theta.size))
    places, values = (np.concatenate(side, axis=None) for side in zip(*moves, strict=True))
    ends = np.cumsum([0, *(np.size(at) for at, _ in moves)])
    return sparse.csr_array((values, places, ends), (len(moves), theta.size))


def _moves(model: Model, theta: Array, free: Array) -> Iterator[tuple[Array, Array]]:
    """Each direction as its places in the flattened θ, and its values there."""
    flat, is_free, units = theta.ravel(), free.ravel(), 1 / model.scales(theta[None]).ravel()
    firsts = np.arange(len(theta)) * model.width

    def trades(run: Array) -> Iterator[tuple[Array, Array]]:
        run = run[is_free[run]]
        run = run[np.argsort(-flat[run])]
        for place in run[1:]:
            yield np.array([place, run[0]]), units[place] * np.array([1.0, -1.0])

    yield from trades(firsts)
    every = groups(model)[1:]
    matrices = {id(group.part): group.places for group in every if group.places.ndim == 2}
    for group in every:
        owners = [firsts] if group.unknown.shared else firsts[:, None]
        for own in owners:
            places = np.add.outer(own, group.places)
            if group.unknown.runs:
                for run in group.runs:
                    yield from trades(own[0] + run)
            elif id(group.part) not in matrices:
                for at in places.T[is_free[places[0]]]:
                    yield at, np.full(len(at), units[at].min())
            elif is_free[places].all():
                root = np.linalg.cholesky(flat[own[0] + matrices[id(group.part)]])
                for move in _whitened(root, group.places.ndim):
                    yield places, np.broadcast_to(move / np.sqrt(flat[own].sum()), places.shape)


def _whitened(root: Array, n_axes: int) -> Iterator[Array]:
    """Moves of a mean or a covariance that stay independent however correlated the columns are."""
    if n_axes == 1:
        yield from root.T
        return
    for a, b in zip(*np.triu_indices(len(root)), strict=True):
        product = np.outer(root[:, a], root[:, b])
        yield product + product.T
