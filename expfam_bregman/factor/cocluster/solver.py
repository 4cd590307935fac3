"""Alternately move the rows and the columns to their best clusters, and refit after each."""

from dataclasses import dataclass, replace

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.driver import Stop
from expfam_bregman.factor.cocluster.fitting import EXACT, fit_terms, has_closed_form
from expfam_bregman.factor.cocluster.model import Basis, Detail, Terms
from expfam_bregman.factor.cocluster.scoring import Scorer, Scores, is_blank
from expfam_bregman.factor.cocluster.table import Layout, Table


@dataclass(frozen=True)
class State:
    """Clusters and terms. The pass that measures their loss scores the rows' next move as well."""

    layout: Layout
    terms: Terms
    scores: Scores
    objective: float
    moved: bool = True

    @property
    def labels(self) -> list[Array]:
        return [self.layout.rows.labels, self.layout.columns.labels]


@dataclass(frozen=True)
class Search:
    """``kinds`` numbers the distinct rows, and columns, that can keep a cluster alive."""

    tables: tuple[Table, Table]
    basis: Basis
    counts: tuple[int, int]
    kinds: tuple[Array, Array]
    scorer: Scorer

    def begin(self, labels: list[Array], near: State | None = None) -> State:
        """The state at these labels. One that is ``near`` is of no use here."""
        return self.start(Layout.of(self.tables, labels, self.counts))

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
        return State(layout, terms, scores, _total(layout, scores), moved)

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
    labels, sources = fill_empty(chosen, scores.losses[index, chosen], kinds, layout.counts[0])
    if not np.array_equal(labels, old):
        layout = layout.relabelled(labels)
    elif has_closed_form(layout.rows.table, basis):
        return layout, terms
    rows = terms.rows
    if scores.levels:
        rows = np.column_stack([level[index, chosen] for level in scores.levels])
    columns = terms.columns[:, sources] if basis.columns == Detail.BY_CLUSTER else terms.columns
    return layout, fit_terms(layout, basis, Terms(terms.blocks[sources], rows, columns), accuracy)


def fill_empty(labels: Array, losses: Array, kinds: Array, count: int) -> tuple[Array, Array]:
    """Give each empty cluster the worst-fitted row that another can spare, with its copies.

    That splits a cluster, which cannot raise the loss. Also return what each was split from.
    """
    labels, sources, counted = labels.copy(), np.arange(count), kinds >= 0
    for empty in np.flatnonzero(np.bincount(labels[counted], minlength=count) == 0):
        one_kind = np.zeros(count, np.intp)
        one_kind[labels[counted]] = kinds[counted]
        mixed = np.bincount(labels, counted & (kinds != one_kind[labels]), count) > 0
        spare = np.flatnonzero(counted & mixed[labels])
        if not spare.size:
            break
        worst = spare[losses[spare].argmax()]
        sources[empty] = sources[labels[worst]]
        labels[(kinds == kinds[worst]) & (labels == labels[worst])] = empty
    return labels, sources


def in_order(layout: Layout, terms: Terms | None, basis: Basis) -> tuple[Layout, Terms | None]:
    """Number the row clusters by decreasing weight, and the column clusters by where they peak.

    Blank rows and columns go to cluster 0, so the terms are only a start for one more fit.
    """
    sides, generator = (layout.rows, layout.columns), layout.rows.table.generator
    blank = is_blank(sides[0].table, basis), is_blank(sides[1].table, basis.T)
    sizes = np.bincount(sides[0].labels, sides[0].table.u * ~blank[0], layout.counts[0])
    means = layout.blocks.means(generator)
    levels = np.nan_to_num(layout.blocks.merged().means(generator))
    lift = means / np.where(levels > 0, levels, 1) if generator.domain.low >= 0 else means - levels
    by_weight = np.lexsort((-levels[:, 0], -sizes))
    lift = np.nan_to_num(lift, nan=-np.inf)[by_weight]
    orders = by_weight, np.lexsort((-lift.max(axis=0), lift.argmax(axis=0)))
    labels = [np.where(blank[a], 0, np.argsort(orders[a])[sides[a].labels]) for a in (0, 1)]
    layout = Layout.of([side.table for side in sides], labels, layout.counts)
    if terms is None:
        return layout, None
    rows = terms.rows[:, orders[1]] if basis.rows == Detail.BY_CLUSTER else terms.rows
    columns = terms.columns[:, orders[0]] if basis.columns == Detail.BY_CLUSTER else terms.columns
    return layout, Terms(terms.blocks[np.ix_(*orders)], rows, columns)


def came_to_rest(tol: float | None) -> Stop:
    """Stop when nothing moves, or when an iteration gains at most ``tol`` of the objective."""

    def stop(state: State, history: list[float]) -> bool:
        if tol is None or len(history) < 2:
            return not state.moved
        return not state.moved or history[-2] - history[-1] <= tol * history[-1]

    return stop  # type: ignore[return-value]
