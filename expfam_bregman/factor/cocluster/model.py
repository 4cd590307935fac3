"""The six bases, and the terms of an approximation."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import pandas as pd

from expfam_bregman._types import Array
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.factor.cocluster.table import Side, Sums

_PROBE = 5000  # The row terms that show whether they repeat.


class Detail(IntEnum):
    """Which means of a single row are preserved."""

    NONE = 0
    OVERALL = 1
    BY_CLUSTER = 2


@dataclass(frozen=True)
class Basis:
    """The means that are preserved, beyond those of each row cluster and each column cluster."""

    rows: Detail
    columns: Detail
    blocks: bool = True

    @property
    def T(self) -> Basis:
        return Basis(self.columns, self.rows, self.blocks)

    @property
    def is_pooled(self) -> bool:
        """Whether a row's mean in a cluster of columns is fitted by its block's: bases 2 to 5."""
        return self.blocks and self.rows != Detail.BY_CLUSTER

    def row_sums(self, side: Side) -> Sums:
        """The sums that go with the row terms."""
        return side.across if self.rows == Detail.BY_CLUSTER else side.table.margins

    def n_parameters(self, shape: tuple[int, int], counts: tuple[int, int]) -> int:
        """The number of independent means that are preserved."""
        (n, d), (k, count) = shape, counts
        shared = k * count if self.blocks else k + count - 1
        return shared + (n - k) * (0, 1, count)[self.rows] + (d - count) * (0, 1, k)[self.columns]


BASES = {
    1: Basis(Detail.NONE, Detail.NONE, blocks=False),
    2: Basis(Detail.NONE, Detail.NONE),
    3: Basis(Detail.OVERALL, Detail.NONE),
    4: Basis(Detail.NONE, Detail.OVERALL),
    5: Basis(Detail.OVERALL, Detail.OVERALL),
    6: Basis(Detail.BY_CLUSTER, Detail.BY_CLUSTER),
}


@dataclass(frozen=True)
class Terms:
    """The terms of θ: blocks (k, l), rows (n, l) or (n, 1), and columns (d, k) or (d, 1).

    A term is infinite if all its entries lie on the boundary of the domain, as in an empty row.
    ``span`` is the range of θ over the observed entries, if the forward projection found them.
    ``residual`` is the largest relative error that is left in a preserved mean.
    A finished fit may be ``condensed``, after which row i has the terms ``rows[places[i]]``.
    """

    blocks: Array
    rows: Array
    columns: Array
    span: tuple[float, float] = (-np.inf, np.inf)
    residual: float = 0.0
    places: Array | None = None

    @property
    def T(self) -> Terms:
        return Terms(self.blocks.T, self.columns, self.rows, self.span, self.residual)

    @property
    def size(self) -> float:
        """The largest magnitude of a finite term."""
        parts = self.blocks, self.rows, self.columns
        return max(np.abs(part).max(where=np.isfinite(part), initial=0.0) for part in parts)

    def condensed(self) -> Terms:
        """With each row term stored once, if there are many and they repeat, as for counts."""
        n, width = self.rows.shape
        if width > 1 or n < 4 * _PROBE or 2 * len(np.unique(self.rows[:: n // _PROBE])) > _PROBE:
            return self
        # pandas hashes where NumPy would sort.
        places, distinct = pd.factorize(self.rows[:, 0], use_na_sentinel=False)
        places = places.astype(np.min_scalar_type(len(distinct)))
        return replace(self, rows=distinct[:, None], places=places)

    def place(self, i: Array) -> Array:
        """Where in ``rows`` the terms of these rows are."""
        return i if self.places is None else self.places.take(i)

    def natural(self, labels: tuple[Array, Array], i: Array, j: Array) -> Array:
        """θ at rows i and columns j, which broadcast. It is NaN where infinite terms disagree."""
        R, C = labels[0].take(i), labels[1].take(j)
        own = pick(self.rows, self.place(i), C)
        with np.errstate(invalid="ignore"):
            return pick(self.blocks, R, C) + pick(self.columns, j, R) + own

    def profiles(self, labels: Array, j: Array | slice = slice(None)) -> Array:
        """The part of θ that the rows of each cluster share, at the columns j with these labels."""
        with np.errstate(invalid="ignore"):
            return self.blocks.take(labels[j], axis=1) + self.columns[j].T


def pick(terms: Array, items: Array, clusters: Array) -> Array:
    """terms[items, clusters], where a single column serves every cluster."""
    width = terms.shape[1]
    return terms.take(items if width == 1 else items * np.intp(width) + clusters)


def natural_means(generator: Separable, sums: Sums) -> Array:
    """φ′ of the means: infinite on the boundary, and NaN for a group without weight."""
    with np.errstate(all="ignore"):
        return generator.gradient(sums.means(generator))


def interior_mean(generator: Separable, sums: Sums) -> float:
    """The one mean in ``sums``, or some other point if that lies on the boundary."""
    mean = sums.means(generator).item()
    return mean if generator.domain.interior.contains(mean) else generator.domain.inner_point
