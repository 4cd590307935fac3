"""Where EM starts: from seeds of several kinds, or from given means.

Every start is a table of memberships for a sample, so starting needs no knowledge of the family.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array
from expfam_bregman.convex.pairwise import Points
from expfam_bregman.engine.blocks import Block, spans
from expfam_bregman.families.emission import View
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.seeding import plus_plus
from expfam_bregman.mixture.sweep import Plan, Rows

_CELLS = 1 << 19  # Starts are made together while their memberships fit in this.


class Geometry:
    """A sample under the sum of its parts' divergences. A centre is an array for each part."""

    def __init__(self, views: list[View], w: Array) -> None:
        self.views, self.w = views, w / w.mean()
        self._points = [Points(view.generator, view.points) for view in views]

    def whitened(self) -> "Geometry":
        """With correlations removed, which shows groups that lie across the long axis."""
        return Geometry([_whitened(view, self.w) for view in self.views], self.w)

    def divergences(self, centers: list[Array]) -> Array:
        """(rows, centres)."""
        parts = [
            points.divergences(np.clip(center, view.low, view.high))
            for view, points, center in zip(self.views, self._points, centers, strict=True)
        ]
        for view, part in zip(self.views, parts, strict=True):
            if np.ndim(view.factor) or view.factor != 1:
                part *= np.reshape(view.factor, (-1, 1))
        return sum(parts[1:], parts[0])

    def from_rows(self, rows: Array) -> Array:
        seeds = [view.points[rows] for view in self.views]
        return self.divergences([s.toarray() if sparse.issparse(s) else s for s in seeds])

    def from_means(self, memberships: Array) -> Array:
        """Divergences (rows, starts, k) from the centroids of memberships (starts, k, rows)."""
        centers = []
        for view in self.views:
            shares = memberships.reshape(-1, len(self.w)) * (self.w * view.factor) + 1e-100
            centers.append(shares @ view.points / shares.sum(axis=1, keepdims=True))
        return self.divergences(centers).reshape(-1, *memberships.shape[:2])

    def cells(self, seeds: Array) -> Array:
        """The memberships (starts, k, rows) of the seeds' Bregman cells."""
        return nearest(self.from_rows(seeds.ravel()).reshape(-1, *seeds.shape))


def _whitened(view: View, w: Array) -> View:
    points = view.points
    if not view.generator.shift_invariant or sparse.issparse(points) or points.shape[1] > 100:
        return view
    centered = points - np.average(points, axis=0, weights=w)
    variances, axes = np.linalg.eigh((centered.T * w) @ centered / len(w))
    return replace(view, points=centered @ axes / np.sqrt(np.maximum(variances, 1e-8)))


def nearest(divergences: Array) -> Array:
    """Hard memberships (starts, k, rows) from divergences (rows, starts, k)."""
    labels = np.ascontiguousarray(divergences.argmin(axis=-1).T)
    return labels[:, None, :] == np.arange(divergences.shape[-1])[:, None]


class Starts:
    """Makes starts for k components on a sample."""

    def __init__(self, model: Model, sample: Block, k: int, rng: np.random.Generator) -> None:
        self.model, self.k, self.rng = model, k, rng
        self.rows = Rows(model, sample)
        views = [e.view(part) for e, part in zip(model.emissions, self.rows.parts, strict=True)]
        self.geometry = Geometry(views, self.rows.w)

    def batches(self, count: int) -> list[slice]:
        return spans(count, _CELLS // (self.k * max(len(self.rows.w), self.model.width)))

    def fresh(self, count: int) -> Array:
        """Starts of four kinds in turn, since each fails on some data. The first is the safest."""
        kinds = [self._refined, self._spread, self._overlapping, self._typical]
        theta = np.empty((count, self.k, self.model.width))
        for first, kind in enumerate(kinds[:count]):
            own = theta[first :: len(kinds)]
            for batch in self.batches(len(own)):
                own[batch] = self.fitted(kind(len(own[batch])))
        return theta

    def _refined(self, count: int) -> Array:
        """Greedy k-means++, and a few steps of hard clustering."""
        geometry, tries = self.geometry, 2 + int(np.log(self.k))
        seeds = plus_plus(geometry.from_rows, geometry.w, self.k, count, self.rng, tries)
        memberships = geometry.cells(seeds)
        for _ in range(3):
            memberships = nearest(geometry.from_means(memberships))
        return memberships

    def _spread(self, count: int) -> Array:
        geometry = self.geometry
        return geometry.cells(plus_plus(geometry.from_rows, geometry.w, self.k, count, self.rng))

    def _typical(self, count: int) -> Array:
        """Seeds where the rows are dense, which outliers do not attract."""
        geometry = self.geometry.whitened()
        memberships = geometry.cells(self.random_rows((count, self.k)))
        for _ in range(2):
            memberships[1::2] = nearest(geometry.from_means(memberships))[1::2]
        return memberships

    def _overlapping(self, count: int) -> Array:
        """Each component is half a few random rows and half all rows."""
        w, memberships = self.geometry.w, np.ones((count, self.k, len(self.geometry.w)))
        for rows in self.random_rows((3, count, self.k, 1)):
            np.put_along_axis(memberships, rows, 1 + len(w) / 3 / w[rows], axis=-1)
        return memberships

    def random_rows(self, shape: tuple[int, ...]) -> Array:
        edges = np.cumsum(self.geometry.w)
        return np.searchsorted(edges, self.rng.random(shape) * edges[-1])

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
        start = self.fitted(nearest(-scores.transpose(2, 0, 1)))
        for fitted, given in zip(*map(self.model.unpack, (start, theta)), strict=True):
            fitted["means"][...] = given["means"]
        start[..., 0] = 1 / self.k
        return self.model.constrain(start)
