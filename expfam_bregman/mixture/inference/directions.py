"""The directions in which a fitted θ is free to move.

They keep sums at one and matrices symmetric or tied. Each is scaled so that a row whose component
is known gives it about one unit of information, which makes every later threshold free of units.
"""

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.mixture.inference.layout import Group, Layout

_STEP = 1e-4  # In standard deviations of one observation.


class Directions:
    """Small moves of θ, ``steps`` (slots, components, width), each ``lengths`` directions long.

    Given the memberships, components do not affect each other, so a slot moves them all at once.
    It stands for a direction in each, or for just one if it is ``shared``. ``numbers`` (slots,
    components) says which. The first slot holds the weights, and ``slots`` are those of each part.
    """

    def __init__(self, layout: Layout, theta: Array, units: Array, free: Array) -> None:
        k, weights = len(theta), theta[:, 0]
        moves, ends = [np.zeros((1, *theta.shape))], [1] * (1 + len(layout.model.parts))
        moves[0][0, :, 0] = units[:, 0] * free[:, 0]
        matrices = {group.part: group.places for group in layout.groups if group.places.ndim == 2}
        shared = [False]
        for group in layout.groups:
            if group.part in matrices:
                moves.append(_whitened(group, theta, theta[:, matrices[group.part]], free))
            else:
                moves.append(_one_by_one(group, theta, units * free))
            shared += [group.unknown.shared] * len(moves[-1])
            ends[group.part + 1] = len(shared)
        self.slots = list(map(range, ends[:-1], ends[1:], strict=True))
        self.shared, joined = np.array(shared), np.concatenate(moves)

        sizes = np.abs(joined)
        lengths = np.minimum(
            _STEP * np.sqrt(weights), 10 * _STEP * reach(sizes, layout.room(theta))
        )
        rounding = np.fmin.reduce(np.abs(np.spacing(theta)) / sizes, axis=-1)
        self.lengths = np.where(sizes.any(axis=-1), np.maximum(lengths, 16 * rounding), 1.0)
        self.numbers = np.arange(len(shared) * k).reshape(-1, k)
        if self.shared.any():
            self.lengths[self.shared] = self.lengths[self.shared].min(axis=1, keepdims=True)
            own = np.count_nonzero(~self.shared) * k
            self.numbers[~self.shared] = np.arange(own).reshape(-1, k)
            self.numbers[self.shared] = own + np.arange(self.shared.sum())[:, None]
        # A direction is redefined as what is left of it once θ + step is rounded.
        self.steps = (theta + self.lengths[..., None] * joined) - theta
        self._largest = int(weights.argmax())
        self._trades = np.sqrt(weights / weights[self._largest]) * free[:, 0]

    def folded(self, values: Array) -> Array:
        """From (slots, components, ...) to (directions, ...)."""
        if not self.shared.any():
            return values.reshape(self.numbers.size, *values.shape[2:])
        own = values[~self.shared]
        own = own.reshape(len(own) * own.shape[1], *own.shape[2:])
        return np.concatenate([own, values[self.shared].sum(axis=1)])

    def finished(self, derivatives: Array) -> tuple[Array, Array, Array]:
        """The directions (free parameters, θ.size), and the slope and curvature along them.

        ``derivatives`` is the slope above the curvature, both per step and with loose weights.
        """
        k, lengths = len(self._trades), np.empty(derivatives.shape[1])
        lengths[self.numbers] = self.lengths
        basis = np.zeros((len(lengths), *self.steps.shape[1:]))
        basis[self.numbers, np.arange(k)] = self.steps / self.lengths[..., None]
        basis, derivatives = basis.reshape(len(basis), -1), derivatives / lengths
        derivatives[1:] /= lengths[:, None]
        # What any weight gains, the largest loses.
        for values in basis, derivatives[1:], derivatives.T:
            values[:k] -= self._trades[:, None] * values[self._largest]
        kept: Array = np.count_nonzero(basis, axis=1) > 0
        kept[self._largest] = False
        return basis[kept], derivatives[0, kept], derivatives[1:][kept][:, kept]


def reach(sizes: Array, room: Array) -> Array:
    """How many moves of these sizes (..., entries) it takes for some entry to leave its range."""
    return 1 / np.fmax.reduce(sizes / room, axis=-1)


def _one_by_one(group: Group, theta: Array, units: Array) -> Array:
    """A move for each entry. Where entries sum to one, the largest makes up for the others."""
    components, places = np.arange(len(theta)), group.places[:, None]
    if runs := group.runs:
        ranked = [run[np.argsort(-theta[:, run]).T] for run in runs]
        places = np.concatenate([run[1:] for run in ranked])
    moves, slots = np.zeros((len(places), *theta.shape)), np.arange(len(places))[:, None]
    sizes = units[components, places]
    sizes = sizes.min(axis=1, keepdims=True) if group.unknown.shared else sizes
    moves[slots, components, places] = sizes
    if runs:
        largest = np.concatenate([run[:1].repeat(len(run) - 1, axis=0) for run in ranked])
        moves[slots, components, largest] = -sizes
    return moves


def _whitened(group: Group, theta: Array, covariances: Array, free: Array) -> Array:
    """Moves of a mean or a covariance that stay independent however correlated the columns are."""
    d, is_free = covariances.shape[-1], np.asarray(free[:, group.places.ravel()].all(axis=1))
    roots = np.linalg.cholesky(np.where(is_free[:, None, None], covariances, np.eye(d)))
    own = roots.transpose(2, 0, 1)
    if group.places.ndim == 2:
        a, b = np.triu_indices(d)
        own = own[a, :, :, None] * own[b, :, None, :]
        own = own + own.mT
    sizes = is_free / (1.0 if group.unknown.shared else np.sqrt(theta[:, 0]))
    moves = np.zeros((len(own), *theta.shape))
    moves[..., group.places.ravel()] = own.reshape(*moves.shape[:2], -1) * sizes[:, None]
    return moves
