"""A sample as points under one fixed divergence, in which starts are drawn."""

import operator
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import Square
from expfam_bregman.convex.pairwise import Points
from expfam_bregman.engine.fused import side_by_side
from expfam_bregman.engine.jit import kernel
from expfam_bregman.engine.spectral import principal_coordinates
from expfam_bregman.families.emission import View

_ROUNDING = 1e-13  # Of a divergence, relative to its terms, with three digits to spare.


class Geometry:
    """The divergence is the sum over the parts, and a centre is an array for each part."""

    def __init__(self, views: list[View], w: Array) -> None:
        self.views, self.w = views, w * (len(w) / w.sum())
        self._is_dense = not any(sparse.issparse(view.points) for view in views)

    @cached_property
    def _points(self) -> list[Points]:
        return [Points(view.generator, view.points) for view in self.views]

    @cached_property
    def _values(self) -> list[tuple[Array, float]]:
        """For each part, φ of the rows and the largest size of its terms."""
        pairs = (view.generator.row_values(view.points) for view in self.views)
        return [(values, sizes.max()) for values, sizes in pairs]

    @cached_property
    def whitened(self) -> Geometry:
        """With correlations removed, which shows groups that lie across the long axis."""
        views = [_whitened(view, self.w) for view in self.views]
        unchanged = all(map(operator.is_, views, self.views, strict=True))
        return self if unchanged else Geometry(views, self.w)

    def principal(self, rank: int, rng: np.random.Generator) -> Geometry:
        """In the few directions along which the rows vary most, for the noise that they have."""
        units, precisions = zip(*(_noise(view, self.w) for view in self.views), strict=True)
        precision = np.average(precisions, axis=0, weights=list(map(len, units)))
        points = side_by_side([view.points for view in self.views])
        points = principal_coordinates(points, self.w * precision, rank, rng, np.concatenate(units))
        return Geometry([View(Square(0.5), points, factor=precision)], self.w)

    @np.errstate(all="ignore")
    def divergences(self, centers: list[Array]) -> Array:
        """(centres, rows), to a few digits."""
        pairs = zip(self.views, centers, strict=True)
        centers = [np.minimum(np.maximum(center, view.low), view.high) for view, center in pairs]
        if self._is_dense:
            total, size = self._product(centers)
            # A centre may sit on a row. More rows than that within rounding cannot be told apart.
            if total.size - np.count_nonzero(total > _ROUNDING * size) <= len(total):
                return np.abs(total, out=total)
        parts = zip(self.views, self._points, centers, strict=True)
        exact = (points.divergences(center).T * view.factor for view, points, center in parts)
        return np.ascontiguousarray(reduce(operator.iadd, exact))

    def _product(self, centers: list[Array]) -> tuple[Array, float]:
        """The divergences with no care for cancellation, and the size of their terms."""
        terms, size = [], 0.0
        for view, (values, largest), center in zip(self.views, self._values, centers, strict=True):
            slopes, factor = view.generator.gradient(center), view.factor
            intercepts = view.generator.conjugate.value(slopes).sum(axis=1, keepdims=True)
            gaps = intercepts - slopes @ view.points.T
            gaps += values
            terms.append(np.multiply(gaps, factor, out=gaps))
            factor = factor.max() if isinstance(factor, np.ndarray) else factor
            size += (np.abs(intercepts).max() + largest) * factor
        return reduce(operator.iadd, terms), size

    def from_rows(self, rows: Array) -> Array:
        seeds = [view.points[rows] for view in self.views]
        return self.divergences([s.toarray() if sparse.issparse(s) else s for s in seeds])

    def from_means(self, memberships: Array) -> Array:
        """Divergences from the centroids of memberships. Both are (starts, k, rows)."""
        centers, members = [], memberships.reshape(-1, len(self.w))
        for view in self.views:
            shares = members * (self.w * view.factor)
            shares += 1e-100
            centers.append(shares @ view.points / shares.sum(axis=1, keepdims=True))
        return self.divergences(centers).reshape(memberships.shape)

    def cells(self, seeds: Array) -> Array:
        """The memberships (starts, k, rows) of the seeds' Bregman cells."""
        return nearest(self.from_rows(seeds.ravel()).reshape(*seeds.shape, -1))


def _noise(view: View, w: Array) -> tuple[Array, Array]:
    """Each column's inverse noise, and how precise each row is beside the others."""
    factor = np.broadcast_to(view.factor, len(w)) + 1e-100
    middle = (w * factor) @ view.points / (w @ factor)
    curvature = view.generator.curvature(np.clip(middle, view.low, view.high))
    return np.sqrt(curvature * factor.mean()), factor / factor.mean()


def _whitened(view: View, w: Array) -> View:
    points = view.points
    if not view.generator.shift_invariant or sparse.issparse(points) or points.shape[1] > 100:
        return view
    centered = points - w @ points / len(w)
    variances, axes = np.linalg.eigh((centered.T * w) @ centered / len(w))
    return replace(view, points=centered @ axes / np.sqrt(np.maximum(variances, 1e-8)))


@kernel
def nearest(divergences: Array) -> Array:
    """Hard memberships from divergences. Both are (starts, k, rows)."""
    n_starts, k, n = divergences.shape
    out, least, label = np.empty((n_starts, k, n)), np.empty(n), np.empty(n, np.intp)
    for s in range(n_starts):
        for i in range(n):
            least[i], label[i] = np.inf, 0
        for c in range(k):
            for i in range(n):
                closer = divergences[s, c, i] < least[i]
                label[i] = c if closer else label[i]
                least[i] = divergences[s, c, i] if closer else least[i]
        for c in range(k):
            for i in range(n):
                out[s, c, i] = label[i] == c
    return out
