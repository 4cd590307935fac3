"""Alternately move the rows and the columns to their best clusters, and refit after each."""

from dataclasses import dataclass, replace

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.driver import Stop
from expfam_bregman.factor.cocluster.fitting import fit_terms, has_closed_form
from expfam_bregman.factor.cocluster.model import Basis, Detail, Terms
from expfam_bregman.factor.cocluster.scoring import Scorer, Scores
from expfam_bregman.factor.cocluster.table import Layout

EXACT = 1e-11  # The relative error in the preserved means of a finished fit.


@dataclass(frozen=True)
class State:
    """Clusters and terms. The pass that measures their loss scores the rows' next move as well."""

    layout: Layout
    terms: Terms
    scores: Scores
    objective: float
    moved: bool = True

    @property
    def loss(self) -> float:
        """The loss as measured. ``objective`` ignores a rise that is only rounding."""
        return _total(self.layout, self.scores)


@dataclass(frozen=True)
class Search:
    """``kinds`` numbers the distinct rows, and columns, that can keep a cluster alive."""

    basis: Basis
    scorer: Scorer
    kinds: tuple[Array, Array]

    def start(self, layout: Layout, warm: Terms | None = None) -> State:
        terms = fit_terms(layout, self.basis, warm, self.scorer.accuracy)
        return self._measured(layout, terms, True)

    def step(self, state: State) -> State:
        """Never raises the objective. If a rough fit would, the exact one is taken."""
        allowed = state.objective + state.layout.rows.table.u @ state.scores.rounding
        for accuracy in sorted({self.scorer.accuracy, EXACT}, reverse=True):
            new = self._advance(state, accuracy)
            if new.objective <= allowed:
                return replace(new, objective=min(new.objective, state.objective))
        return replace(state, moved=False)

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
    labels, sources = _fill_empty(chosen, scores.losses[index, chosen], kinds, layout.counts[0])
    if not np.array_equal(labels, old):
        layout = layout.relabelled(labels)
    elif has_closed_form(layout.rows.table, basis):
        return layout, terms
    rows = terms.rows
    if scores.levels:
        rows = np.column_stack([level[index, chosen] for level in scores.levels])
    columns = terms.columns[:, sources] if basis.columns == Detail.BY_CLUSTER else terms.columns
    return layout, fit_terms(layout, basis, Terms(terms.blocks[sources], rows, columns), accuracy)


def _fill_empty(labels: Array, losses: Array, kinds: Array, count: int) -> tuple[Array, Array]:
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


def came_to_rest(tol: float | None) -> Stop:
    """Stop when nothing moves, or when an iteration gains at most ``tol`` of the objective."""

    def stop(state: State, history: list[float]) -> bool:
        if tol is None or len(history) < 2:
            return not state.moved
        return not state.moved or history[-2] - history[-1] <= tol * history[-1]

    return stop  # type: ignore[return-value]
