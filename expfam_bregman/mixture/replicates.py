"""Tables simulated from a mixture, and observed in the way that a real one was."""

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block
from expfam_bregman.mixture.model import Model


class Replicator:
    """Draws a new observation for each row of ``like``, with its exposure, trials or total."""

    def __init__(self, model: Model, like: Block) -> None:
        self.model, self.like, self.cells = model, like, like.dense
        self._gaps = np.nonzero(np.isnan(self.cells))
        self._given: list[dict[str, Array]] = []
        self.limits: dict[int, _Limits] = {}
        for part in model.parts:
            given = {name: x for name, x in like.extras.items() if name in part.family.extras}
            if part.family.given_total:
                given["trials"] = np.nansum(self.cells[:, part.indices], axis=1)
            if (flags := given.pop("censored", None)) is not None:
                self.limits |= {j: _Limits(self.cells[:, j], flags > 0) for j in part.indices}
            self._given.append(given)

    def complete(self, theta: Array, rng: np.random.Generator) -> Array:
        """Cells drawn under θ (components, width), with no gaps and no censoring."""
        X, marks = np.empty(self.cells.shape, order="F"), rng.random(len(self.cells))
        ends = np.cumsum(theta[:, 0]) / theta[:, 0].sum()
        for own, low, high in zip(theta, [0, *ends[:-1]], [*ends[:-1], 1], strict=True):
            rows = np.flatnonzero((low <= marks) & (marks < high))
            parts = zip(self.model.parts, self.model.unpack(own), self._given, strict=True)
            for part, parameters, given in parts:
                taken = {name: x[rows] for name, x in given.items()}
                drawn = part.emission.draw(parameters, len(rows), taken, rng)
                for j, column in zip(part.indices, drawn.T, strict=True):
                    X[:, j][rows] = column
        return X

    def observed(self, theta: Array, rng: np.random.Generator) -> Block:
        """Rows with the same gaps and pattern of censoring. The flags are the last time's."""
        X, extras = self.complete(theta, rng), dict(self.like.extras)
        for j, own in self.limits.items():
            limits = own.draw(rng)
            extras["censored"] = (X[:, j] > limits).astype(float)
            X[:, j] = np.minimum(X[:, j], limits)
        X[self._gaps] = np.nan
        return Block(X, None, extras)


class _Limits:
    """When each row's observation would have ended.

    A censored row keeps its time. The others draw a later one from the Kaplan-Meier estimate.
    """

    def __init__(self, times: Array, censored: Array) -> None:
        # A gap counts as an event at the start, which leaves the estimate alone.
        self.times, self.censored = np.nan_to_num(times), censored & ~np.isnan(times)
        self.order = np.lexsort((self.censored, self.times))
        self.survival = np.cumprod(1 - self.censored[self.order] / np.arange(len(times), 0, -1))

    def draw(self, rng: np.random.Generator) -> Array:
        survival, limits = self.survival, np.empty(len(self.times))
        later = np.searchsorted(-survival, -survival * rng.random(len(limits)), side="right")
        limits[self.order] = np.append(self.times[self.order], np.inf)[later]
        return np.where(self.censored, self.times, limits)
