"""The observed information, by Louis's formula, in one pass over the rows.

It is the information if each row's component were known, less the variance of the row's score over
the components that it may belong to. The first is a central difference of the emissions' scores,
and the second needs one of their log-densities, so that no family owes a second derivative.
"""

from collections.abc import Iterator

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.fused import share_out
from expfam_bregman.mixture.inference.directions import Directions
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.sweep import REPORTING_LIMIT, Plan, Rows
from expfam_bregman.threads import spans

_SCORES = 1 << 17  # Of the rows that are worked at once, unless those would be very few.
_BATCH = 1 << 18  # Entries of displaced copies of θ that are held at once.
_CERTAIN = 1e-12  # A smaller chance of belonging to a component counts as none.


class Derivatives:
    """Gives a block's slope above its information, in the form that ``Directions`` finishes."""

    def __init__(self, model: Model, theta: Array, directions: Directions) -> None:
        self.model, self.theta, self.directions = model, theta, directions
        self.plan = Plan(model, theta[None], REPORTING_LIMIT)

    def __call__(self, block: Block) -> Array:
        numbers = self.directions.numbers
        n_rows, size = max(1024, _SCORES // numbers.size), numbers.max() + 1
        total, block = np.zeros((size + 1, size)), block.counted()
        with np.errstate(all="ignore"):
            for piece in block.pieces(n_rows) if len(block) else ():
                self._add(Rows(self.model, piece), total[0], total[1:])
        return total

    def _add(self, rows: Rows, slope: Array, information: Array) -> None:
        directions, (m, k) = self.directions, self.directions.numbers.shape
        share_out(shares := self.plan.scores(rows), np.ones(len(rows.w)))
        shares[shares < _CERTAIN] = 0.0
        weighted, shares = shares * rows.w, shares[0]
        # A row whose component is certain hides nothing. In many columns, most rows are.
        doubtful, is_doubtful = rows, shares.max(axis=0) < 1 - _CERTAIN
        if is_doubtful.sum() < 0.7 * len(rows.w):
            is_doubtful[0] = True
            doubtful, shares = Rows(self.model, rows.block[is_doubtful]), shares[:, is_doubtful]

        slopes, known = np.empty((m, k)), np.zeros((k, m, m))
        changes = np.empty((m, k, len(doubtful.w)))
        relative = directions.steps[0, :, 0] / self.theta[:, 0]
        slopes[0], changes[0] = weighted[0].sum(axis=1) * relative, relative[:, None]
        known[:, 0, 0] = slopes[0] * relative
        for i, part, batch in self._batches():
            steps = directions.steps[batch]
            changes[batch], below, above = self._displaced(i, steps, rows, weighted, doubtful)
            slopes[batch] = np.vecdot(steps, above + below) / 2
            bends = (below - above).transpose(1, 0, 2) / 2
            known[:, batch, part] = bends @ directions.steps[part].transpose(1, 2, 0)

        roots = np.sqrt(shares)
        changes *= roots * np.sqrt(doubtful.w)
        own, numbers = changes.transpose(1, 0, 2), directions.numbers.T[..., None]
        np.add.at(information, (numbers, numbers.mT), (known + known.mT) / 2 - own @ own.mT)
        changes *= roots
        expected = directions.folded(changes)
        information += expected @ expected.T
        slope += directions.folded(slopes)

    def _batches(self) -> Iterator[tuple[int, slice, slice]]:
        """The number of each part, all of its slots, and a few of them at a time."""
        for i, slots in enumerate(self.directions.slots):
            for span in spans(len(slots), _BATCH // self.theta.size) if slots else ():
                batch = slots[span]
                yield i, slice(slots.start, slots.stop), slice(batch.start, batch.stop)

    def _displaced(
        self, i: int, steps: Array, rows: Rows, weighted: Array, doubtful: Rows
    ) -> tuple[Array, Array, Array]:
        """What each step adds to part i's log-density of the doubtful rows.

        Also the gradient for fixed memberships, one step below θ and one above.
        """
        emission, m, is_direct = self.model.emissions[i], len(steps), not self.plan.is_linear[i]
        theta = self.theta + np.concatenate([-steps, steps])
        parameters = self.model.unpack(theta)[i]
        if is_direct:
            parameters = emission.ready(parameters)
            densities = emission.log_density(doubtful.parts[i], parameters)
            changes = (densities[m:] - densities[:m]) / 2
            sums = emission.moments(rows.parts[i], weighted.repeat(2 * m, axis=0), parameters)
        else:
            coefficients = emission.coefficients(parameters)[0]
            changes = doubtful.features(i).scores((coefficients[m:] - coefficients[:m]) / 2)
            sums = rows.features(i).sums(weighted).repeat(2 * m, axis=0)
        score, gradient = emission.score(sums, parameters, is_direct), np.zeros(theta.shape)
        for name, view in self.model.unpack(gradient)[i].items():
            view[...] = score[name]
        return changes, gradient[:m], gradient[m:]
