"""Where EM starts: from seeds of several kinds, or from given means.

Every start is a table of memberships for a sample, so starting needs no knowledge of the family.
"""

from functools import cached_property

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.seeding import plus_plus
from expfam_bregman.mixture.crossfit import Folds
from expfam_bregman.mixture.geometry import Geometry, nearest
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.sweep import Plan, Rows
from expfam_bregman.threads import spans

STICKY = 0.5  # The pull from which rows cling to their component. See ``crossfit``.
# Beyond this pull, cross-fitting full covariances leads to partitions that fit their noise.
_NOISY = 2.0
_POOLING = 0.3
_CELLS = 1 << 19  # Starts are made together while their memberships fit in this.


class Starts:
    """Makes starts for k components on a sample, given the ``pull`` of its arena."""

    def __init__(
        self, model: Model, sample: Block, k: int, pull: float, rng: np.random.Generator
    ) -> None:
        self.model, self.k, self.rng, self.is_sticky = model, k, rng, pull > STICKY
        self.crosses = self.is_sticky and not (model.is_coupled and pull > _NOISY)
        self.rows = Rows(model, sample)
        views = [e.view(part) for e, part in zip(model.emissions, self.rows.parts, strict=True)]
        self.geometry = Geometry(views, self.rows.w)

    def batches(self, count: int, k: int | None = None) -> list[slice]:
        return spans(count, _CELLS // ((k or self.k) * max(len(self.rows.w), self.model.width)))

    def fresh(self, count: int) -> Array:
        """Starts of several kinds in turn, since each fails on some data. The first is safest."""
        kinds = [self._refined, self._spread, self._overlapping, self._typical]
        if self.crosses:
            kinds = [self._crossed, self._shuffled, self._refined, self._principal]
        elif self.is_sticky:
            kinds = [self._principal, self._refined, self._overlapping, self._typical]
        theta = np.empty((count, self.k, self.model.width))
        for batch in self.batches(count):
            memberships = np.empty((*theta[batch].shape[:2], len(self.rows.w)))
            for turn, kind in enumerate(kinds):
                if len(own := memberships[(turn - batch.start) % len(kinds) :: len(kinds)]):
                    own[...] = kind(len(own))
            theta[batch] = self.fitted(memberships)
        return theta

    def _refined(self, count: int, geometry: Geometry | None = None) -> Array:
        """Greedy k-means++, and a few steps of hard clustering."""
        geometry = geometry or self.geometry
        memberships = self._seeded(geometry, count, n_candidates=2 + int(np.log(self.k)))
        for _ in range(3):
            memberships = nearest(geometry.from_means(memberships))
        return memberships

    def _spread(self, count: int) -> Array:
        return self._seeded(self.geometry, count, n_candidates=1)

    def _seeded(self, geometry: Geometry, count: int, n_candidates: int) -> Array:
        seeds = plus_plus(
            lambda rows: geometry.from_rows(rows).T,
            geometry.w,
            self.k,
            count,
            self.rng,
            n_candidates,
        )
        return geometry.cells(seeds)

    def _principal(self, count: int) -> Array:
        return self._refined(count, self.reduced)

    def _crossed(self, count: int) -> Array:
        return self.folds.cross_fitted(self._principal(count), _POOLING)

    def _shuffled(self, count: int) -> Array:
        """From a random partition, which also finds groups that differ only in their spread."""
        memberships = nearest(self.rng.random((count, self.k, len(self.rows.w))))
        return self.folds.cross_fitted(memberships, _POOLING)

    @cached_property
    def reduced(self) -> Geometry:
        return self.geometry.principal(self.k, self.rng)

    @cached_property
    def folds(self) -> Folds:
        return Folds(self.rows, self.rng)

    def _typical(self, count: int) -> Array:
        """Seeds where the rows are dense, which outliers do not attract."""
        geometry = self.geometry.whitened
        memberships = geometry.cells(self.random_rows((count, self.k)))
        for _ in range(2 * (count > 1)):
            memberships[1::2] = nearest(geometry.from_means(memberships[1::2]))
        return memberships

    def _overlapping(self, count: int) -> Array:
        """Each component is half a few random rows and half all rows."""
        w, memberships = self.geometry.w, np.ones((count, self.k, len(self.geometry.w)))
        rows = self.random_rows((count, self.k, 3))
        np.put_along_axis(memberships, rows, 1 + len(w) / 3 / w[rows], axis=-1)
        return memberships

    def random_rows(self, shape: tuple[int, ...]) -> Array:
        edges = np.cumsum(self.geometry.w)
        return np.searchsorted(edges, self.rng.random(shape) * edges[-1])

    @np.errstate(all="ignore")
    def scores(self, theta: Array) -> Array:
        """log(weight × density): (starts, k, rows)."""
        plan = Plan(self.model, theta)
        return plan.scores(self.rows) + plan.carrier(self.rows)

    def fitted(self, memberships: Array) -> Array:
        """The M-step, on memberships softened so that none starts empty or on a boundary."""
        model, rows = self.model, self.rows
        # Measurements need only a few rows for that, and zero shares save work.
        stride = 1 if any(p.family.discrete for p in model.parts) else 1 + len(rows.w) // 128
        shares = memberships * rows.w
        shares[..., ::stride] += 0.05 * stride / len(rows.w) * rows.w[::stride]
        theta = model.pooled(*shares.shape[:2])
        with np.errstate(all="ignore"):
            for _ in range(2):
                plan = Plan(model, theta)
                theta = plan.maximize(plan.accumulate(rows, shares))
                # Sums about a point many widths away have cancelled, and are taken again.
                if np.abs((theta - plan.theta) * model.scales(theta))[..., 1:].max() < 1e8:
                    break
        return theta

    def around(self, theta: Array) -> Array:
        """A start with the means of θ, equal weights, and the spread of the nearest rows."""
        scores = Plan(self.model, theta).scores(self.rows)
        start = self.fitted(nearest(-scores))
        for fitted, given in zip(*map(self.model.unpack, (start, theta)), strict=True):
            fitted["means"][...] = given["means"]
        start[..., 0] = 1 / self.k
        return self.model.constrain(start)
