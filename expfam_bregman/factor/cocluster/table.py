"""The weighted matrix, behind the few sums that co-clustering needs. None of them densifies it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.engine.jit import frozen, kernel
from expfam_bregman.factor.inputs import as_dense, stored, transposed, with_entries

_ROUNDING = 1e-12
_PIECE = 2**16  # Entries that are worked on at once, which keeps temporaries small.


def pool(matrix: Matrix, labels: Array, count: int) -> Array:
    """Add up the columns that share a label."""
    if not sparse.issparse(matrix):
        return matrix @ (labels[:, None] == np.arange(count)).astype(float)
    out = np.zeros((matrix.shape[0], count))
    parts = matrix.indptr, matrix.indices, matrix.data.astype(float, copy=False)
    _pool(*map(frozen, parts), frozen(labels.astype(np.intp, copy=False)), out)
    return out


@kernel
def _pool(starts: Array, indices: Array, entries: Array, labels: Array, out: Array) -> None:
    for i in range(len(out)):
        for p in range(starts[i], starts[i + 1]):
            out[i, labels[indices[p]]] += entries[p]


def times(matrix: Matrix, factors: Array, rows: Array | None = None) -> Matrix:
    """Multiply entry (i, j) by factors[j, rows[i]], or by factors[j, 0] if that is all there is."""
    shared = rows is None or factors.shape[1] == 1
    if not sparse.issparse(matrix):
        return matrix * (factors.T if shared else factors.T[rows])
    which = 0 if rows is None or shared else np.repeat(rows, np.diff(matrix.indptr))
    return with_entries(matrix, matrix.data * factors[matrix.indices, which])


def classes(*keys: Array) -> tuple[Array, Array]:
    """Number the distinct tuples of keys in increasing order: each item's, and one item of each."""
    order = np.lexsort(keys[::-1]) if len(keys) > 1 else np.argsort(keys[0])
    ordered = np.array([key[order] for key in keys])
    first = np.r_[True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0)]
    numbers = np.empty(len(order), np.intp)
    numbers[order] = np.cumsum(first) - 1
    return numbers, order[first]


@dataclass(frozen=True)
class Weights:
    """The matrix shared[j] + own[i, j], where either part may be absent.

    Both are present for a sparse matrix with gaps: there ``own`` cancels ``shared``.
    """

    n_rows: int
    shared: Array | None
    own: Matrix | None

    def __matmul__(self, columns: Array) -> Array:
        return self._add(
            None if self.shared is None else self.shared @ columns,
            None if self.own is None else self.own @ columns,
        )

    def pooled(self, labels: Array, count: int, factors: Array, rows: Array | None = None) -> Array:
        """``pool(times(weights, factors, rows), labels, count)``."""
        shared = own = None
        if self.shared is not None:
            shared = np.array([np.bincount(labels, self.shared * f, count) for f in factors.T])
            shared = shared if len(shared) == 1 else shared[rows]
        if self.own is not None:
            own = pool(times(self.own, factors, rows), labels, count)
        return self._add(shared, own)

    def of_columns(self, columns: Array) -> Weights:
        shared = None if self.shared is None else self.shared[columns]
        return Weights(self.n_rows, shared, None if self.own is None else self.own[:, columns])

    def of_rows(self, rows: Array) -> Matrix:
        """Some rows as a matrix, which is sparse if most weights are zero."""
        own = None if self.own is None else self.own[rows]
        if self.shared is None:
            return own
        return np.tile(self.shared, (len(rows), 1)) + (0.0 if own is None else as_dense(own))

    def _add(self, shared: Array | None, own: Array | None) -> Array:
        if shared is None or own is None:
            part = np.asarray(own if shared is None else shared)
            return np.broadcast_to(part, (self.n_rows, part.shape[-1]))
        total = shared + own
        return np.where(np.abs(total) > _ROUNDING * np.abs(shared), total, 0.0)


@dataclass(frozen=True)
class Sums:
    """Σ w·x and Σ w over groups of entries."""

    total: Array
    weight: Array

    @property
    def T(self) -> Sums:
        return Sums(self.total.T, self.weight.T)

    def merged(self) -> Sums:
        """The sums over each row, as one column."""
        ones = np.ones((self.total.shape[1], 1))
        return Sums(self.total @ ones, self.weight @ ones)

    def by_cluster(self, labels: Array, count: int, row_weights: Array) -> Sums:
        total, weight = np.zeros((2, count, self.total.shape[1]))
        for first in range(0, len(labels), step := max(1, _PIECE // count)):
            part = slice(first, first + step)
            members = (labels[part] == np.arange(count)[:, None]) * row_weights[part]
            total += members @ self.total[part]
            weight += members @ self.weight[part]
        return Sums(total, weight)

    def means(self, generator: Separable) -> Array:
        """NaN for a group without weight. A mean within rounding of the boundary is put on it."""
        with np.errstate(all="ignore"):
            means = np.where(self.weight > 0, self.total / self.weight, np.nan)
        for end in (generator.domain.low, generator.domain.high):
            if 0 < abs(end) < np.inf:
                means[np.abs(means - end) <= _ROUNDING * abs(end)] = end
        return means


class Table:
    """The data x with weights u[i]·v[j]·e[i, j], seen from the rows.

    ``sums`` and ``weights`` leave out u, which has no bearing on the best cluster for a row. So a
    row of weight zero is labelled like any other, and affects nothing.
    """

    def __init__(
        self,
        generator: Separable,
        x: Matrix,
        e: Matrix | None,
        gaps: Matrix | None,
        u: Array,
        v: Array,
    ) -> None:
        """``e`` is stored like ``x``. Without it e = 1 − ``gaps``, and x is zero in the gaps."""
        self.generator, self.shape, self.u, self.v = generator, x.shape, u, v
        self.data, self.parts = x, (x, e, gaps)
        if e is not None:
            self.weights = Weights(len(u), None, self._with_v(e))
        else:
            self.weights = Weights(len(u), v, None if gaps is None else self._with_v(-gaps))
        self.is_product = self.weights.own is None
        self.has_implicit_zeros = e is None and sparse.issparse(x)

    def transposed(self) -> Table:
        x, e, gaps = (None if part is None else transposed(part) for part in self.parts)
        return Table(self.generator, x, e, gaps, self.v, self.u)

    def of_rows(self, rows: Array, u: Array) -> Table:
        x, e, gaps = (None if part is None else part[rows] for part in self.parts)
        return Table(self.generator, x, e, gaps, u, self.v)

    @cached_property
    def sums(self) -> Matrix:
        return self._weighted(stored(self.data))

    @cached_property
    def margins(self) -> Sums:
        """The sums over each row, (n, 1)."""
        ones = np.ones((self.shape[1], 1))
        return Sums(self.sums @ ones, self.weights @ ones)

    @cached_property
    def means(self) -> Array:
        """Of each row, (n,)."""
        return self.margins.means(self.generator)[:, 0]

    @cached_property
    @np.errstate(all="ignore")
    def natural_means(self) -> Array:
        return self.generator.gradient(self.means)

    @cached_property
    def overall(self) -> Sums:
        total, weight = (self.u[None] @ part for part in (self.margins.total, self.margins.weight))
        return Sums(total, weight)

    @cached_property
    def potential(self) -> tuple[Array, Array]:
        """Σ w·φ(x) over each row, and the sum of the sizes of its terms."""
        x, ones = self.data, np.ones(self.shape[1])
        at_zero = self.generator.value(np.zeros(1))[0] if self.has_implicit_zeros else 0.0
        entries = stored(x).copy(order="K")
        for piece in np.array_split(entries.ravel(order="K"), entries.size // _PIECE + 1):
            piece[:] = self.generator.value(piece) - at_zero
        terms, rest = self._weighted(entries), at_zero * self.margins.weight[:, 0]
        potential = terms @ ones + rest
        np.abs(stored(terms), out=stored(terms))
        return potential, terms @ ones + np.abs(rest)

    def pooled(self, labels: Array, count: int) -> Sums:
        """The sums of each row over each cluster of columns, (n, count)."""
        ones = np.ones((len(labels), 1))
        return Sums(pool(self.sums, labels, count), self.weights.pooled(labels, count, ones))

    def dense_rows(self, rows: Array) -> tuple[Array, Array]:
        """The entries and weights of some rows."""
        return as_dense(self.data[rows]), as_dense(self.weights.of_rows(rows))

    def kinds(self, among: Array) -> Array:
        """The same number for equal rows, whatever their order; −1 for those not ``among`` them."""
        probe = np.random.default_rng(0).uniform(1, 2, self.shape[1])
        keys = [self.means]
        for matrix in (self.sums, self.weights.own):
            if matrix is not None:  # BLAS would round equal rows differently.
                keys.append(
                    matrix @ probe
                    if sparse.issparse(matrix)
                    else np.einsum("ij,j->i", matrix, probe)
                )
        kinds = np.full(len(among), -1)
        if among.any():
            copies, examples = classes(*(key[among] for key in keys[1:]))
            ranks = np.empty(len(examples), np.intp)
            ranks[np.argsort(keys[0][among][examples], kind="stable")] = np.arange(len(examples))
            kinds[among] = ranks[copies]
        return kinds

    def _weighted(self, entries: Array) -> Matrix:
        x, e, _ = self.parts
        return self._with_v(with_entries(x, entries if e is None else entries * stored(e)))

    def _with_v(self, matrix: Matrix) -> Matrix:
        return matrix if (self.v == 1).all() else times(matrix, self.v[:, None])


@dataclass(frozen=True)
class Side:
    """The rows with their labels, and their sums over the clusters of the columns."""

    table: Table
    labels: Array
    across: Sums


@dataclass(frozen=True)
class Layout:
    """A clustering of the rows and of the columns."""

    rows: Side
    columns: Side

    @classmethod
    def of(
        cls, tables: Sequence[Table], labels: Sequence[Array], counts: tuple[int, int]
    ) -> Layout:
        rows, columns = (
            Side(tables[a], labels[a], tables[a].pooled(labels[1 - a], counts[1 - a]))
            for a in (0, 1)
        )
        return cls(rows, columns)

    @property
    def T(self) -> Layout:
        return Layout(self.columns, self.rows)

    @property
    def counts(self) -> tuple[int, int]:
        return self.columns.across.total.shape[1], self.rows.across.total.shape[1]

    @cached_property
    def blocks(self) -> Sums:
        """The sums over each co-cluster, (k, l)."""
        return self.rows.across.by_cluster(self.rows.labels, self.counts[0], self.rows.table.u)

    def relabelled(self, labels: Array) -> Layout:
        """The layout with other row labels."""
        rows, columns = self.rows, self.columns
        down = columns.table.pooled(labels, self.counts[0])
        return Layout(
            Side(rows.table, labels, rows.across), Side(columns.table, columns.labels, down)
        )
