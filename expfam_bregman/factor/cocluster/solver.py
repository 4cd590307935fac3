"""Alternately move the rows and the columns to their best clusters, and refit after each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.driver import Run, iterate
from expfam_bregman.engine.progress import Progress
from expfam_bregman.factor.cocluster.fitting import EXACT, fit_terms, has_closed_form
from expfam_bregman.factor.cocluster.kernels import fill_empty
from expfam_bregman.factor.cocluster.model import Basis, Detail, Terms
from expfam_bregman.factor.cocluster.scoring import Scorer, Scores, is_blank
from expfam_bregman.factor.cocluster.table import Layout, Sums, Table


@dataclass(frozen=True)
class Clustering:
    layout: Layout
    terms: Terms
    objective: float

    @property
    def labels(self) -> list[Array]:
        return [self.layout.rows.labels, self.layout.columns.labels]


@dataclass(frozen=True)
class State(Clustering):
    """The pass that measures the loss scores the rows' next move as well."""

    scores: Scores
    moved: bool = True


@dataclass(frozen=True)
class Search:
    """``kinds`` numbers the distinct rows, and columns, that can keep a cluster alive."""

    tables: tuple[Table, Table]
    basis: Basis
    counts: tuple[int, int]
    kinds: tuple[Array, Array]
    scorer: Scorer
    progress: Progress

    def solve(
        self, labels: list[Array], near: State | None, tol: float, max_iter: int
    ) -> Run[State]:
        """Iterate until nothing moves, or an iteration gains at most ``tol`` of the objective.

        A state that is ``near`` is of use only if it has these very labels.
        """

        def stop(state: State, history: Sequence[float]) -> bool:
            gain = history[-2] - history[-1] if len(history) > 1 else np.inf
            return not state.moved or gain <= tol * history[-1]

        if near is None or not all(map(np.array_equal, labels, near.labels, strict=True)):
            near = self.start(Layout.of(self.tables, labels, self.counts))
        return iterate(self.step, near, stop=stop, max_iter=max_iter, progress=self.progress)

    def finish(self, state: State) -> State:
        """The clustering in order. Blank rows may have moved, so the terms are fitted again."""
        layout, orders = in_order(self.tables, state.labels, state.layout.blocks, self.basis)
        rows, columns = state.terms.rows, state.terms.columns
        if self.basis.rows == Detail.BY_CLUSTER:
            rows, columns = rows[:, orders[1]], columns[:, orders[0]]
        return self.start(layout, Terms(state.terms.blocks[np.ix_(*orders)], rows, columns))

    def start(self, layout: Layout, warm: Terms | None = None) -> State:
        terms = fit_terms(layout, self.basis, warm, self.scorer.accuracy)
        return self._measured(layout, terms, True)

    def step(self, state: State) -> State:
        """Never raises the objective. If a rough fit would, the exact one is taken.

        A rise within rounding is no rise: rows of weight zero must still be able to move.
        """
        allowed = state.objective + state.layout.rows.table.u @ state.scores.rounding
        for accuracy in sorted({self.scorer.accuracy, EXACT}, reverse=True):
            new = self._advance(state, accuracy)
            if new.objective <= allowed:
                return replace(new, objective=min(new.objective, state.objective))
        return replace(state, moved=False)

    def losses(self, state: State, axis: int) -> Array:
        """Of each row, or each column, in each cluster."""
        if axis == 0:
            return state.scores.losses
        return self._score(state.layout.T, self.basis.T, state.terms.T).losses

    def _advance(self, state: State, accuracy: float) -> State:
        basis, first = self.basis, state.layout
        second, terms = _move_rows(first, basis, state.terms, state.scores, self.kinds[0], accuracy)
        flipped = second.T
        scores = self._score(flipped, basis.T, terms.T)
        third, terms = _move_rows(flipped, basis.T, terms.T, scores, self.kinds[1], accuracy)
        return self._measured(third.T, terms.T, second is not first or third is not flipped)

    def _measured(self, layout: Layout, terms: Terms, moved: bool) -> State:
        scores = self._score(layout, self.basis, terms)
        return State(layout, terms, _total(layout, scores), scores, moved)

    def _score(self, layout: Layout, basis: Basis, terms: Terms) -> Scores:
        rows = layout.rows
        scores = self.scorer(rows.table, rows.across, layout.columns.labels, basis, terms)
        return replace(scores, levels=[]) if has_closed_form(rows.table, basis) else scores


def _total(layout: Layout, scores: Scores) -> float:
    labels, u = layout.rows.labels, layout.rows.table.u
    return float(u @ np.where(u > 0, scores.losses[np.arange(len(u)), labels], 0.0))


def _move_rows(
    layout: Layout, basis: Basis, terms: Terms, scores: Scores, kinds: Array, accuracy: float
) -> tuple[Layout, Terms]:
    """The same layout if no row gains by moving, and otherwise a new one; and their terms."""
    old, index = layout.rows.labels, np.arange(len(kinds))
    best = scores.losses.argmin(axis=1)
    gains = scores.losses[index, best] < scores.losses[index, old] - scores.rounding
    chosen = np.where(gains, best, old)
    labels = chosen.copy()
    sources = fill_empty(labels, scores.losses[index, chosen], kinds, layout.counts[0])
    if not np.array_equal(labels, old):
        layout = layout.relabelled(labels)
    elif has_closed_form(layout.rows.table, basis):
        return layout, terms
    rows = terms.rows
    if scores.levels:
        rows = np.column_stack([level[index, chosen] for level in scores.levels])
    columns = terms.columns[:, sources] if basis.columns == Detail.BY_CLUSTER else terms.columns
    return layout, fit_terms(layout, basis, Terms(terms.blocks[sources], rows, columns), accuracy)


def in_order(
    tables: tuple[Table, Table], labels: list[Array], blocks: Sums, basis: Basis
) -> tuple[Layout, tuple[Array, Array]]:
    """Number the row clusters by decreasing weight, and the column clusters by where they peak.

    Blank rows and columns go to cluster 0. Also give the old numbers, in their new order.
    """
    generator, (k, count) = tables[0].generator, blocks.total.shape
    blank = is_blank(tables[0], basis), is_blank(tables[1], basis.T)
    sizes = np.bincount(labels[0], tables[0].u * ~blank[0], k)
    means, levels = blocks.means(generator), np.nan_to_num(blocks.merged().means(generator))
    lift = means / np.where(levels > 0, levels, 1) if generator.domain.low >= 0 else means - levels
    by_weight = np.lexsort((-levels[:, 0], -sizes))
    lift = np.nan_to_num(lift, nan=-np.inf)[by_weight]
    orders = by_weight, np.lexsort((-lift.max(axis=0), lift.argmax(axis=0)))
    labels = [np.argsort(orders[a]).take(labels[a]) * ~blank[a] for a in (0, 1)]
    return Layout.of(tables, labels, (k, count)), orders
