"""The search under KL and squared loss, where the block sums say all: bases 2 to 5 without gaps.

The sums gather rounding errors and the objective may cancel, so ``finish`` checks the result.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import Entropy
from expfam_bregman.convex.legendre import CANCELLATION
from expfam_bregman.engine.driver import Run
from expfam_bregman.engine.jit import frozen
from expfam_bregman.factor.cocluster import kernels
from expfam_bregman.factor.cocluster.fitting import EXACT, fit_terms, is_plain
from expfam_bregman.factor.cocluster.kernels import Axis, Both, Clusters
from expfam_bregman.factor.cocluster.model import Basis
from expfam_bregman.factor.cocluster.solver import Clustering, Search, in_order
from expfam_bregman.factor.cocluster.table import Layout, Sums, Table

_AGREEMENT = 1e-7  # The relative error allowed in the objective that steered the search.


class Sketch(NamedTuple):
    both: Both
    objective: float
    moved: bool

    @property
    def labels(self) -> list[Array]:
        return [side.labels.astype(np.intp) for side in self.both]


def applies(table: Table, basis: Basis) -> bool:
    return basis.is_pooled and is_plain(table)


class QuickSearch:
    """Serves in the place of the ``exact`` search."""

    def __init__(self, exact: Search) -> None:
        self._exact, tables = exact, exact.tables
        self._own = bool(exact.basis.rows), bool(exact.basis.columns)
        offset, self._size = (float(tables[0].u @ part) for part in tables[0].potential)
        for table in (table for table, own in zip(tables, self._own, strict=True) if own):
            values = table.margins.weight[:, 0] * table.generator.value(table.means)
            offset -= float(table.u @ values)
        rows, columns = map(_axis, tables, exact.kinds, self._own, strict=True)
        is_kl = type(tables[0].generator) is Entropy
        self.problem = kernels.Problem((rows, columns), is_kl, offset)

    def solve(
        self, labels: list[Array], near: Sketch | None, tol: float, max_iter: int
    ) -> Run[Sketch]:
        """Descend from these labels, which are cheaper to reach from a state that is ``near``."""
        both = self._blank() if near is None else _copied(near.both)
        for a, axis in enumerate(self.problem.axes):
            kernels.move(axis, both[a], both[1 - a], labels[a].astype(float))
        return self._run(both, *kernels.descend(self.problem, both, tol, max_iter))

    def shake(
        self, run: Run[Sketch], budget: int, rng: np.random.Generator, tol: float, max_iter: int
    ) -> Run[Sketch]:
        """The best of the run and of up to ``budget`` others that start near the best."""
        if not budget:
            return run
        best, seeds = _copied(run.state.both), rng.integers(2**62, size=(1 + budget, 2))
        history, converged = kernels.shake(self.problem, best, self._blank(), tol, max_iter, seeds)
        gained = len(history) and history[-1] < run.state.objective
        return self._run(best, history, converged) if gained else run

    def losses(self, state: Sketch, axis: int) -> Array:
        """Of each row in each cluster, less a constant for each row."""
        rows, widths = state.both[axis], state.both[1 - axis].masses
        slopes, intercepts = kernels.planes(rows, widths, self.problem.is_kl, self._own[axis])
        return (intercepts[:, None] - slopes @ rows.across).T

    def finish(self, sketch: Sketch) -> Clustering | None:
        """The clustering in order, from fresh sums; or None if those show that rounding misled."""
        exact, (rows, columns) = self._exact, sketch.both
        blocks = Sums(rows.blocks, np.outer(rows.masses, columns.masses))
        layout, _ = in_order(exact.tables, sketch.labels, blocks, exact.basis)
        objective = self._objective(layout)
        if objective > CANCELLATION * (self._size + abs(self.problem.offset)):
            found = Clustering(layout, fit_terms(layout, exact.basis, None, EXACT), objective)
        else:
            found = exact.start(layout)
        agrees = abs(sketch.objective - found.objective) <= _AGREEMENT * found.objective
        return found if agrees else None

    def _objective(self, layout: Layout) -> float:
        sides = zip((layout.rows, layout.columns), layout.counts, strict=True)
        heights, widths = (np.bincount(side.labels, side.table.u, count) for side, count in sides)
        _, is_kl, offset = self.problem
        return offset - kernels.information(layout.blocks.total, heights, widths, is_kl, self._own)

    def _run(self, both: Both, history: Array, converged: bool) -> Run[Sketch]:
        self._exact.progress.update(len(history) - 1, history[-1])
        moved = len(history) < 2 or history[-2] != history[-1]
        return Run(Sketch(both, history[-1], moved), history, converged)

    def _blank(self) -> Both:
        (n, d), (k, count) = self._exact.tables[0].shape, self._exact.counts
        return _no_clusters(n, k, count), _no_clusters(d, count, k)


def _axis(table: Table, kinds: Array, own: bool) -> Axis:
    X, (n, d) = table.data, table.shape
    parts = (X.indptr, X.indices, X.data) if sparse.issparse(X) else (np.arange(n + 1) * d, (), X)
    starts, indices = np.asarray(parts[0], np.uint64), np.asarray(parts[1], np.uint32)
    entries, n_kinds = frozen(parts[2].ravel()), int(kinds.max()) + 1
    return Axis(sparse.issparse(X), starts, indices, entries, table.u, kinds, n_kinds, own)


def _no_clusters(n: int, k: int, count: int) -> Clusters:
    sums = np.zeros((count, n)), np.zeros((k, count)), np.zeros(k)
    return Clusters(np.full(n, -1.0), *sums, np.zeros(k, np.intp))


def _copied(both: Both) -> Both:
    rows, columns = (Clusters(*(part.copy() for part in side)) for side in both)
    return rows, columns
