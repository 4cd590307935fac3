"""A family for each column, without trying every combination.

Given a fit's memberships the columns are independent, so each can pick its own family. What they
pick is only a proposal, which then has to win as a whole model.
"""

from dataclasses import replace

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.columns import Columns
from expfam_bregman.engine.survey import Survey
from expfam_bregman.engine.tally import tally
from expfam_bregman.families.base import Family
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.replicates import given_total, takes_labels
from expfam_bregman.mixture.selection import intervals
from expfam_bregman.mixture.selection.candidates import Candidate, Menu
from expfam_bregman.mixture.selection.entrants import Entrant
from expfam_bregman.mixture.sweep import Plan, Rows

_MOST_COLUMNS = 60  # In a wider table, columns that allow the same families share one.


def proposals(menu: Menu, entrant: Entrant, k: int) -> list[Candidate]:
    """The candidates that the columns prefer, given the memberships of an entrant's fit."""
    data, variables, steps = entrant.data, menu.variables, entrant.rules.steps
    current = entrant.candidate.by_column
    open_columns = [j for j in range(len(current)) if len(menu.options(j)) > 1]
    if not 0 < len(open_columns) <= _MOST_COLUMNS or any(map(given_total, current)):
        return []
    rows = data.rows[:: 1 + len(data.rows) // 8192]
    shares = intervals.memberships(data.model, entrant.entries[k].theta, steps, rows)[0] * rows.w
    shares *= variables.survey.total / shares.sum()
    shared = variables.survey.columns(tuple(open_columns))

    costs: dict[int, dict[Family, float]] = {}
    guessed = set()
    for j in open_columns:
        column, levels = rows.columns([j]), data.model.columns.levels[j]
        x = column.dense[:, 0]
        if levels is not None:
            x = np.array([*levels, np.nan], dtype=float)[np.nan_to_num(x, nan=-1).astype(int)]
        own, costs[j] = variables.survey.columns((j,)), {}
        if np.isnan(x).all():
            continue
        for family in menu.options(j):
            guesses = family.guesses(own)
            guesses = list(dict.fromkeys(guesses + (guesses and family.guesses(shared))))
            guessed |= set(guesses)
            if not guesses and len(current) == 1 and family.name != current[0].name:
                continue  # It has been searched already.
            for form in guesses or [family]:
                if takes_labels(form) or form.support.contains(own.high[0]):
                    cost = _cost(form, replace(column, X=x[:, None]), shares, steps[[j]])
                    costs[j][form] = cost + bool(guesses) * np.log(shares.sum())

    costs = {j: own for j, own in costs.items() if own}
    each = [
        min(costs[j], key=costs[j].__getitem__) if j in costs else f for j, f in enumerate(current)
    ]
    found = [each]
    # Columns that each guess a setting may do better to share one.
    guessing = [j for j, family in enumerate(each) if family in guessed]
    common = [f for f in guessed if guessing and all(f in costs.get(j, ()) for j in guessing)]
    if common:
        best = min(common, key=lambda f: (sum(costs[j][f] for j in guessing), repr(f)))
        found.append([best if j in guessing else family for j, family in enumerate(each)])
    candidates = [c for by_column in found for c in menu.completed(by_column, guessed)]
    return [c for c in dict.fromkeys(candidates) if not menu.unused_extras(c)]


def _cost(family: Family, column: Block, shares: Array, steps: Array) -> float:
    """The BIC of one column under a family, if the rows' shares of the components were known."""
    seen = ~np.isnan(column.X[:, 0])
    extras = {name: x for name, x in column.extras.items() if name in family.extras}
    column, shares = Block(column.X, None, extras)[seen], shares[:, seen]
    values, which = np.unique(column.X[:, 0], return_inverse=True)
    if not extras:
        column = Block(values[:, None])
        shares = np.array([np.bincount(which, own, len(values)) for own in shares])
    levels = tuple(values.tolist()) if takes_labels(family) else None
    if levels:
        column = Block(np.arange(len(values), dtype=float)[:, None])
    column = replace(column, weights=shares.sum(axis=0))
    model = Model(family, Columns((0,), (0,), (levels,)), Survey.of(column).measured(tally(column)))
    rows, theta = Rows(model, column), model.pooled(1, len(shares))
    with np.errstate(all="ignore"):
        for _ in range(2 if model.emissions[0].is_linear else 8):
            plan = Plan(model, theta)
            theta = plan.maximize(plan.accumulate(rows, shares[None] + 1e-100))
        fit = np.vdot(
            shares, np.maximum(intervals.log_probabilities(model, theta[0], steps, column), -50)
        )
    # A column that is constant within a component has an infinite density, which is no merit.
    widths = model.each("widths", theta)[0]
    if widths is not None and (widths[0] <= 1.05 * widths[1]).any():
        return np.inf
    return float(model.n_parameters(len(shares)) * np.log(shares.sum()) - 2 * fit)
