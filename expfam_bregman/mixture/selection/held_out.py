"""Cross-validated likelihoods. Folds are weights on the rows, so no copy of the table is made."""

from dataclasses import replace
from functools import partial

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block
from expfam_bregman.mixture import fitting
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.selection.contest import Contest, Place
from expfam_bregman.mixture.selection.entrants import STATES, Entrant


def cross_validate(contest: Contest, places: list[Place], n_folds: int) -> Array:
    """The log-likelihood (places, folds) of each fold, under a fresh fit to the other folds."""
    return np.transpose([_fold(contest, places, n_folds, fold) for fold in range(n_folds)])


def _fold(contest: Contest, places: list[Place], n_folds: int, fold: int) -> list[float]:
    rules, survey = contest.rules, contest.menu.variables.survey
    side = partial(_side, rules.seed, n_folds, fold, survey.whole_weights)
    trained, rules = {}, replace(rules, checkpoint=None)  # Each fold is another table.
    for entrant in contest.entrants.values():
        model, rows = entrant.data.model, entrant.data.source.then(partial(side, False))
        data = fitting.read(model.family, model.columns, rows, np.random.default_rng(rules.seed))
        # Held-out rows may have gaps in columns where the others have none.
        shaped = Model(model.family, model.columns, data.model.survey.shaped_like(model.survey))
        trained[entrant] = Entrant(entrant.candidate, replace(data, model=shaped), rules)

    def score(place: Place) -> float:
        entrant, k = place
        if k > trained[entrant].most_components:
            return -np.inf
        own, entry = trained[entrant], entrant.entries[k]
        outcome = own.search(k, entry.thorough)
        if own.glances(k) and not (entry.thorough or entry.shortfall):
            outcome = own.climbed(outcome, own.settings(k, False), is_rough=True)
        held = entrant.data.source.then(partial(side, True))
        return float(own.score(outcome.fit.theta[0], held)[0])

    return contest.each(score, places)


def _side(seed: int, n_folds: int, fold: int, repeats: bool, inside: bool, block: Block) -> Block:
    """A block weighted by what lies inside a fold, or outside it.

    Whole weights are repeated rows, and each repeat falls into a fold of its own.
    """
    rng = np.random.default_rng([seed, block.first_row])
    if repeats and block.weights is not None:
        held = rng.multinomial(block.w.astype(np.int64), np.full(n_folds, 1 / n_folds))[:, fold]
    else:
        held = block.w * (rng.permutation(len(block)) % n_folds == fold)
    return replace(block, weights=held.astype(float) if inside else block.w - held)


def paired_errors(held_out: Array, reference: int) -> Array:
    """The standard error of each total's difference from one of them, paired by fold."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.sqrt(held_out.shape[1] * (held_out - held_out[reference]).var(axis=1, ddof=1))


def _by_held_out(places: list[Place], held_out: Array) -> list[int]:
    entries, totals = [entrant.entries[k] for entrant, k in places], held_out.sum(axis=1)
    order = sorted(range(len(places)), key=lambda i: (STATES.index(entries[i].state), -totals[i]))
    top, errors = order[0], paired_errors(held_out, order[0])
    sound = [i for i in order if entries[i].state == entries[top].state]
    # A model that predicts one fold terribly has a huge error, which must not excuse it.
    tied = [
        i for i in sound if totals[top] - totals[i] <= min(errors[i], entries[top].n_parameters)
    ]
    winner = min(tied or [top], key=lambda i: entries[i].n_parameters)
    return [winner, *(i for i in order if i != winner)]


def ranked(places: list[Place], held_out: Array) -> tuple[list[Place], Array]:
    """Both in order, led by the simplest model within one standard error of the best, polished."""
    while True:
        order = _by_held_out(places, held_out)
        leader, k = places[order[0]]
        if k in leader.polished:
            return [places[i] for i in order], held_out[order]
        leader.polish(k)
