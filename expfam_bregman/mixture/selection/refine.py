"""A family for each column, without trying every combination.

Given the memberships that the other columns imply, each column can pick its own family. What they
pick is only a proposal, which then has to win as a whole model.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.columns import Columns
from expfam_bregman.engine.fused import share_out
from expfam_bregman.engine.survey import Survey
from expfam_bregman.engine.tally import tally
from expfam_bregman.families.base import Family
from expfam_bregman.mixture.merit import at_floor
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.scoring import Scorer
from expfam_bregman.mixture.selection import intervals
from expfam_bregman.mixture.selection.candidates import Candidate, Menu
from expfam_bregman.mixture.selection.entrants import Entrant
from expfam_bregman.mixture.sweep import Plan, Rows

_MOST_COLUMNS = 60  # In a wider table, columns that allow the same families share one.
_ROWS = 8192
_STEPS = 3  # Of EM, for one column.


class _Trial(NamedTuple):
    """How a family did on a column: the log-likelihood for each row, and what that took."""

    log_likelihood: float
    n_parameters: int
    is_guess: bool

    def bic(self, n: float) -> float:
        return (self.n_parameters + self.is_guess) * np.log(n) - 2 * n * self.log_likelihood


def proposals(menu: Menu, entrant: Entrant, k: int) -> list[Candidate]:
    """The candidates that the columns prefer, given an entrant's fit."""
    variables, current = menu.variables, entrant.candidate.by_column
    open_columns = [j for j in range(len(current)) if len(menu.options(j)) > 1]
    if not 0 < len(open_columns) <= _MOST_COLUMNS or any(family.given_total for family in current):
        return []
    stride = 1 + len(entrant.data.rows) // _ROWS
    rows = entrant.data.rows[::stride]
    scorer = Scorer(entrant.data.model, entrant.entries[k].theta)
    # A lone column has been searched under each family, so only a guess can improve. That is worth
    # a search if it beats the leading mass function, or if the lead is a density's.
    rival = current[0] if current[0].discrete else None
    trials: dict[int, dict[Family, _Trial]] = {}
    for j in open_columns:
        if (column := _Column(scorer, rows, j, entrant.rules.steps[[j]])).weights.any():
            trials[j] = {
                family: trial
                for family, is_guess in _forms(menu, j)
                if is_guess or len(current) > 1 or family == rival
                if (trial := column.trial(family, is_guess))
            }
    trials = {j: own for j, own in trials.items() if own}
    guessed = {f for own in trials.values() for f, trial in own.items() if trial.is_guess}
    # A sample's noise must not count as if it were in all rows, but a slight gain may be real.
    total = variables.survey.total
    sizes = min(total, total / stride if entrant.data.complete else len(rows)), total
    found = [picks for n in sizes for picks in _picks(menu, current, trials, n)]
    candidates = [c for by_column in found for c in menu.completed(by_column, guessed)]
    return [c for c in dict.fromkeys(candidates) if not menu.unused_extras(c)]


def _forms(menu: Menu, j: int) -> list[tuple[Family, bool]]:
    """The families for a column, and whether each has a setting guessed from it or from all."""
    survey, forms = menu.variables.survey, []
    own = survey.columns((j,))
    for family in menu.options(j):
        if guesses := family.guesses(own):
            shared = survey.columns(tuple(np.flatnonzero(menu.allowed[family])))
            guesses = list(dict.fromkeys(guesses + family.guesses(shared)))
        forms += [(form, bool(guesses)) for form in guesses or [family]]
    return [(f, guess) for f, guess in forms if f.takes_labels or f.support.contains(own.high[0])]


def _picks(
    menu: Menu, current: list[Family], trials: dict[int, dict[Family, _Trial]], n: float
) -> list[list[Family]]:
    """Each column's best family at n rows. Columns that guess a setting may also share one."""
    # The menu's form of a family, so that columns which keep it join those which take it up.
    each = [
        next((f for f in menu.options(j) if f.name == own.name), own)
        for j, own in enumerate(current)
    ]
    for j, own in trials.items():
        each[j] = min(own.items(), key=lambda pair: pair[1].bic(n))[0]
    guessing = {j: own for j, own in trials.items() if own[each[j]].is_guess}
    first = next(iter(guessing.values()), {})
    common = [f for f in first if first[f].is_guess and all(f in o for o in guessing.values())]
    if not common:
        return [each]
    best = min(common, key=lambda f: sum(own[f].bic(n) for own in guessing.values()))
    return [each, [best if j in guessing else family for j, family in enumerate(each)]]


class _Column:
    """The observed cells of a column, with each row's memberships as the other columns have them.

    Memberships that the column itself had shaped would favour the family that it has.
    """

    def __init__(self, scorer: Scorer, rows: Block, j: int, steps: Array) -> None:
        X, levels = rows.dense.copy(), scorer.model.columns.levels[j]
        x, X[:, j] = X[:, j].copy(), np.nan
        seen = ~np.isnan(x)
        self.x = x[seen] if levels is None else np.array(levels, float)[x[seen].astype(int)]
        self.weights, self.extras = rows.w[seen] / rows.w.sum(), rows[seen].extras
        self.shares = scorer.memberships(rows).T[:, seen] * self.weights
        self.priors = np.log(scorer.memberships(replace(rows, X=X)).T[:, seen] + 1e-300)
        self.values, self.which = np.unique(self.x, return_inverse=True)
        self.steps, self.n = steps, scorer.model.survey.total

    def trial(self, family: Family, is_guess: bool) -> _Trial | None:
        """None if it is constant within a component, where an infinite density is no merit."""
        levels = tuple(self.values.tolist()) if family.takes_labels else None
        extras = {name: x for name, x in self.extras.items() if name in family.extras}
        x, which = (self.x, np.arange(len(self.x))) if extras else (self.values, self.which)
        x = np.arange(len(x), dtype=float) if levels else x
        cells = Block(x[:, None], self.n * np.bincount(which, self.weights), extras)
        survey = Survey.of(cells).measured(tally(cells))
        model, shares = Model(family, Columns((0,), (0,), (levels,)), survey), self.shares
        rows, theta = Rows(model, cells), model.pooled(1, len(shares))
        with np.errstate(all="ignore"):
            for step in range(_STEPS):
                tallies = self.n * np.array([[np.bincount(which, own) for own in shares]]) + 1e-100
                # Without a closed form, the first M-step has far to go.
                for _ in range(1 if step or model.emissions[0].is_linear else 6):
                    plan = Plan(model, theta)
                    theta = plan.maximize(plan.accumulate(rows, tallies))
                scores = intervals.log_probabilities(model, theta[0], self.steps, cells)
                shares = np.maximum(scores, -50).take(which, axis=1) + self.priors
                fit = share_out(shares[None], self.weights)[0] @ self.weights
        widths = model.each("widths", theta)[0]
        if widths is not None and at_floor(*widths).any():
            return None
        return _Trial(float(fit), model.n_parameters(len(shares)), is_guess)
