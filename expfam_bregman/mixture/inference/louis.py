"""The observed information, by Louis's formula, in one pass over the rows.

It is the information if each row's component were known, less the variance of the row's score over
the components that it may belong to. The first is a central difference of the emissions' scores,
and the second needs one of their log-densities, so that no family owes a second derivative.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block, Source
from expfam_bregman.engine.fused import share_out
from expfam_bregman.families.emission import Parameters
from expfam_bregman.mixture.inference.directions import Directions
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.sweep import REPORTING_LIMIT, Plan, Rows
from expfam_bregman.threads import spans

_SCORES = 1 << 17  # Of the rows that are worked at once, unless those would be very few.
_BATCH = 1 << 18  # Entries of displaced copies of θ that are held at once.
_CERTAIN = 1e-12  # A smaller chance of belonging to a component counts as none.


@dataclass(frozen=True)
class _Terms:
    """What the rows add up to. A linear part owes only its ``sums`` to the first two."""

    slopes: Array  # (slots, components)
    within: Array  # (components, slots, slots)
    between: Array  # (directions, directions)
    sums: list[Any]

    def __add__(self, other: _Terms) -> _Terms:
        sums = [ours + theirs for ours, theirs in zip(self.sums, other.sums, strict=True)]
        between = self.between + other.between
        return _Terms(self.slopes + other.slopes, self.within + other.within, between, sums)


class Derivatives:
    def __init__(self, model: Model, theta: Array, directions: Directions) -> None:
        self.model, self.theta, self.directions = model, theta, directions
        self.plan = Plan(model, theta[None], REPORTING_LIMIT)
        # For each linear part, what its steps add to the coefficients.
        self._changes: dict[int, Array] = {}
        for i, _, batch in self._batches(linear=True):
            both = model.emissions[i].coefficients(self._displaced(i, batch))[0]
            self._changes[batch.start] = _central(both)

    def of(self, source: Source) -> Array:
        """The slope above the information, in the form that ``Directions`` finishes."""
        terms, directions = source.total(self._of_block), self.directions
        for i, part, batch in self._batches(linear=True):
            sums = terms.sums[i].repeat(2 * (batch.stop - batch.start), axis=0)
            self._add_known(terms, i, part, batch, sums, self._displaced(i, batch))
        numbers, information = directions.numbers.T[..., None], terms.between
        np.add.at(information, (numbers, numbers.mT), (terms.within + terms.within.mT) / 2)
        return np.vstack([directions.folded(terms.slopes), information])

    @np.errstate(all="ignore")
    def _of_block(self, block: Block) -> _Terms:
        (m, k), size = self.directions.numbers.shape, self.directions.numbers.max() + 1
        sums = [0.0] * len(self.model.parts)
        terms = _Terms(np.zeros((m, k)), np.zeros((k, m, m)), np.zeros((size, size)), sums)
        if len(block := block.counted()):
            for piece in block.pieces(max(1024, _SCORES // (m * k))):
                self._add(terms, Rows(self.model, piece))
        return terms

    def _add(self, terms: _Terms, rows: Rows) -> None:
        directions = self.directions
        share_out(shares := self.plan.scores(rows), np.ones(len(rows.w)))
        shares[shares < _CERTAIN] = 0.0
        weighted, shares = shares * rows.w, shares[0]
        # A row whose component is certain hides nothing. In many columns, most rows are.
        doubtful, is_doubtful = rows, shares.max(axis=0) < 1 - _CERTAIN
        if is_doubtful.sum() < 0.7 * len(rows.w):
            is_doubtful[0] = True
            doubtful, shares = Rows(self.model, rows.block[is_doubtful]), shares[:, is_doubtful]

        changes = np.empty((*directions.numbers.shape, len(doubtful.w)))
        relative, mass = directions.steps[0, :, 0] / self.theta[:, 0], weighted[0].sum(axis=1)
        changes[0] = relative[:, None]
        terms.slopes[0] += mass * relative
        terms.within[:, 0, 0] += mass * relative**2
        for i in np.flatnonzero(self.plan.is_linear).tolist():
            terms.sums[i] += rows.features(i).sums(weighted)
        for i, _, batch in self._batches(linear=True):
            changes[batch] = doubtful.features(i).scores(self._changes[batch.start])
        for i, part, batch in self._batches(linear=False):
            emission, parameters = self.model.emissions[i], self._displaced(i, batch)
            changes[batch] = _central(emission.log_density(doubtful.parts[i], parameters))
            copies = weighted.repeat(2 * (batch.stop - batch.start), axis=0)
            sums = emission.moments(rows.parts[i], copies, parameters)
            self._add_known(terms, i, part, batch, sums, parameters)

        roots = np.sqrt(shares)
        changes *= roots * np.sqrt(doubtful.w)
        own = changes.transpose(1, 0, 2)
        terms.within[...] -= own @ own.mT
        changes *= roots
        expected = directions.folded(changes)
        terms.between[...] += expected @ expected.T

    def _batches(self, linear: bool) -> Iterator[tuple[int, slice, slice]]:
        """The number of each such part, all of its slots, and a few of them at a time."""
        for i, slots in enumerate(self.directions.slots):
            if slots and self.plan.is_linear[i] == linear:
                for span in spans(len(slots), _BATCH // self.theta.size):
                    batch = slots[span]
                    yield i, slice(slots.start, slots.stop), slice(batch.start, batch.stop)

    def _displaced(self, i: int, batch: slice) -> Parameters:
        """Part i's parameters one step below θ for each slot, and then one above."""
        steps = self.directions.steps[batch]
        parameters = self.model.unpack(self.theta + np.concatenate([-steps, steps]))[i]
        return parameters if self.plan.is_linear[i] else self.model.emissions[i].ready(parameters)

    def _add_known(
        self, terms: _Terms, i: int, part: slice, batch: slice, sums: Array, displaced: Parameters
    ) -> None:
        """The slope and the information for fixed memberships."""
        steps = self.directions.steps
        score = self.model.emissions[i].score(sums, displaced, not self.plan.is_linear[i])
        gradient = np.zeros((len(sums), *self.theta.shape))
        for name, view in self.model.unpack(gradient)[i].items():
            view[...] = score[name]
        terms.slopes[batch] += np.vecdot(steps[batch], np.add(*np.split(gradient, 2))) / 2
        bends = -_central(gradient).transpose(1, 0, 2)
        terms.within[:, batch, part] += bends @ steps[part].transpose(1, 2, 0)


def _central(values: Array) -> Array:
    """The central difference of what was worked out below θ and then above."""
    half = len(values) // 2
    return (values[half:] - values[:half]) / 2
