"""Choose the noise model and the number of components in one call."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from expfam_bregman._types import Array, Seed
from expfam_bregman.engine.checkpoint import Checkpoint
from expfam_bregman.engine.checks import check_choice, check_count
from expfam_bregman.engine.progress import Progress
from expfam_bregman.engine.tables import for_many_fits, peek
from expfam_bregman.engine.threads import serial_blas
from expfam_bregman.families import registry
from expfam_bregman.families.base import Family
from expfam_bregman.mixture import fitting
from expfam_bregman.mixture.estimator import Mixture
from expfam_bregman.mixture.fitted import PerRow
from expfam_bregman.mixture.replicates import given_total
from expfam_bregman.mixture.selection import candidates as menus
from expfam_bregman.mixture.selection.contest import Contest, Place
from expfam_bregman.mixture.selection.entrants import COLLAPSED, OVERFITTED, STATES, Rules, Watch
from expfam_bregman.mixture.selection.held_out import cross_validate
from expfam_bregman.mixture.selection.result import Selection, listing
from expfam_bregman.mixture.selection.variables import examine


class SelectionWarning(UserWarning):
    """A column was left out, or the chosen count is at the edge of the range searched."""


def select(
    X: Any,
    families: Iterable[Family | str] | Family | str | None = None,
    n_components: Iterable[int] | int = range(1, 7),
    random_state: Seed = None,
    *,
    sample_weight: PerRow = None,
    exposure: PerRow = None,
    trials: PerRow = None,
    censored: PerRow = None,
    criterion: str = "bic",
    cv: int | None = None,
    n_init: int | str = "auto",
    n_jobs: int | None = None,
    verbose: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Selection:
    """Find the family for each column, and the number of components, that describe a table best.

    Where a density competes with a mass function, it is integrated over the interval that each
    value stands for. A collapsed fit never wins. Identifiers, dates, constants and linear functions
    of other columns are left out, with a warning.

    Parameters
    ----------
    X : array, sparse matrix or data frame (n, d), or one column (n,)
    families : names, families or Products
        By default, every registered family that a column's values allow. A family takes each
        column that it can, and a ``Product`` is fitted as it stands.
    n_components : the counts to try, or one count
    sample_weight, exposure, trials, censored, checkpoint : as in ``Mixture.fit``
    criterion : "bic", "aic", "icl" or "held_out"
        "held_out" takes the simplest model within one standard error of the best.
    cv : int
        The number of folds for held-out likelihoods. "held_out" uses 5 unless told.
    random_state, n_init, n_jobs, verbose : as in ``Mixture``

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> s = select(rng.poisson(rng.choice([2, 15], 1000)), random_state=0)
    >>> s.families, s.n_components, s.divergence.name
    ({0: 'poisson'}, 2, 'kl')
    """
    check_choice(criterion, "criterion", ("bic", "aic", "icl", "held_out"))
    n_folds = check_count(cv, "cv", 2) if cv is not None else 5 * (criterion == "held_out")
    starts = None if n_init == "auto" else check_count(n_init, "n_init")
    counts, asked, saved = _counts(n_components), _families(families), Checkpoint(checkpoint)
    X, rng = for_many_fits(X), saved.generator(random_state, {"select": n_init})
    per_row = {"sample_weight": sample_weight, "exposure": exposure}
    per_row |= {"trials": trials, "censored": censored}

    with Progress("select", verbose) as progress, serial_blas(), saved:
        listed = menus.listed_columns(asked, tuple(peek(X, "select").columns)) if asked else None
        menu = menus.Menu(examine(X, per_row, listed, rng, n_jobs), asked)
        candidates, notes = menu.candidates()
        if not candidates:
            raise ValueError(" ".join(["No family fits.", *notes]))
        rules = Rules(
            steps=menus.recording_steps(menu.variables, candidates),
            with_totals=len({_conditions(candidate) for candidate in candidates}) > 1,
            slack=0.001 if asked else 0.02,
            seed=int(rng.integers(2**31)),
            n_init=starts,
            n_jobs=n_jobs,
            watch=Watch(),
            checkpoint=saved,
        )
        contest = Contest(menu, counts, criterion, rules, progress)
        contest.run(X, per_row, candidates)
        places = _require_winner(contest)
        held_out = cross_validate(contest, places, n_folds) if n_folds else None
        if held_out is not None and criterion == "held_out":
            order = _by_held_out(places, held_out)
            while (top := places[order[0]])[1] not in top[0].polished:
                top[0].polish(top[1])
                order = _by_held_out(places, held_out)
            places, held_out = [places[i] for i in order], held_out[order]
        best = _fitted(places[0], Mixture(n_init=n_init, n_jobs=n_jobs, verbose=verbose))

    variables, chosen = menu.variables, places[0][0].candidate.by_column
    edge = _edge(contest, places[0])
    alerts = _left_out(variables.left_out) + edge
    for alert in alerts:
        warnings.warn(alert, SelectionWarning, stacklevel=2)
    fitting.warn_defects(places[0][0].data.model, places[0][0].entries[places[0][1]].outcome)
    notes += list(contest.refusals.values()) if asked else []
    return Selection(
        best,
        _table(contest, places, held_out),
        criterion,
        {name: family.name for name, family in zip(variables.columns.names, chosen, strict=True)},
        dict(variables.left_out),
        bool(edge),
        (*alerts, *notes, *_remarks(contest, places)),
    )


def _counts(n_components: Any) -> list[int]:
    listed = n_components if isinstance(n_components, Iterable) else [n_components]
    counts = sorted({check_count(k, "n_components") for k in listed})
    if not counts:
        raise ValueError("n_components is empty. Pass counts such as range(1, 7).")
    return counts


def _families(families: Any) -> list[Family] | None:
    if families is None:
        return None
    listed = [families] if isinstance(families, str | Family) else families
    asked = [registry.family(family) for family in listed]
    if not asked:
        raise ValueError("families is empty. Pass None to try all that the values allow.")
    for family in asked:
        family.require_normalized("select")
    return asked


def _conditions(candidate: menus.Candidate) -> frozenset[tuple[int, ...]]:
    """The groups of columns whose totals a candidate takes as given."""
    return frozenset(at for family, at in candidate.parts if given_total(family))


def _require_winner(contest: Contest) -> list[Place]:
    if not contest.entrants:
        raise ValueError(next(iter(contest.refusals.values())))
    if not (places := contest.places()):
        raise ValueError(f"X has too few distinct rows for {contest.counts[0]} components.")
    if places[0][0].entries[places[0][1]].state == COLLAPSED:
        raise ValueError(
            "Every fit collapsed onto a few values. Include fewer components, or other families."
        )
    return places


def _errors(held_out: Array, reference: int) -> Array:
    """The standard error of each total's difference from one of them, paired by fold."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.sqrt(held_out.shape[1] * (held_out - held_out[reference]).var(axis=1, ddof=1))


def _by_held_out(places: list[Place], held_out: Array) -> list[int]:
    entries, totals = [entrant.entries[k] for entrant, k in places], held_out.sum(axis=1)
    order = sorted(range(len(places)), key=lambda i: (STATES.index(entries[i].state), -totals[i]))
    top, errors = order[0], _errors(held_out, order[0])
    sound = [i for i in order if entries[i].state == entries[top].state]
    # A model that predicts one fold terribly has a huge error, which must not excuse it.
    tied = [
        i for i in sound if totals[top] - totals[i] <= min(errors[i], entries[top].n_parameters)
    ]
    winner = min(tied or [top], key=lambda i: entries[i].n_parameters)
    return [winner, *(i for i in order if i != winner)]


def _fitted(place: Place, model: Mixture) -> Mixture:
    entrant, k = place
    model.set_params(n_components=k, family=entrant.data.model.family)
    model.set_params(random_state=entrant.rules.seed).adopt(
        entrant.data, entrant.entries[k].outcome
    )
    return model


def _details(contest: Contest) -> dict[menus.Candidate, str]:
    """What tells apart the candidates of one name: settings, and if need be the columns."""
    names = contest.menu.variables.columns.names
    short = {
        c: ", ".join(filter(None, (menus.settings(family) for family, _ in c.parts)))
        for c in contest.entrants
    }
    uses = Counter((c.name, text) for c, text in short.items())
    for c, text in short.items():
        if uses[c.name, text] > 1:
            smaller = sorted(c.parts, key=lambda part: len(part[1]))[:-1]
            owners = [f"{f.name}: {listing([names[j] for j in at], 3)}" for f, at in smaller]
            short[c] = "; ".join(filter(None, [text, *owners]))
    return short


def _table(contest: Contest, places: list[Place], held_out: Array | None) -> pd.DataFrame:
    rows, details, state = [], _details(contest), contest.states()
    for entrant, k in places:
        entry, candidate = entrant.entries[k], entrant.candidate
        rows.append(
            {"family": candidate.name, "details": details[candidate], "n_components": k}
            | {name: value for name, value in entry.criteria.items() if name != "n"}
            | {"n_parameters": entry.n_parameters, "n_best": entry.outcome.n_best}
            | {"n_starts": entry.outcome.n_starts, "status": state(entry)}
            | {"search": "full" if entry.thorough else "sample" if entry.shortfall else "brief"}
        )
    table = pd.DataFrame(rows)
    if held_out is not None:
        table["held_out"], table["held_out_se"] = held_out.sum(axis=1), _errors(held_out, 0)
    return table


def _left_out(left_out: Any) -> list[str]:
    groups: dict[str, list[Any]] = {}
    for name, reason in left_out.items():
        groups.setdefault(reason, []).append(name)
    return [
        f"Left out {listing(names)}: {'each' if len(names) > 1 else 'it'} {reason}."
        for reason, names in groups.items()
    ]


def _edge(contest: Contest, winner: Place) -> list[str]:
    (entrant, k), counts = winner, contest.counts
    if len(counts) > 1 and (k == counts[-1] < entrant.most_components or k == counts[0] > 1):
        end = "largest" if k == counts[-1] else "smallest"
        return [f"The best count, {k}, is at the edge: the {end} searched. Widen n_components."]
    return []


def _remarks(contest: Contest, places: list[Place]) -> list[str]:
    (winner, k), remarks, steps = places[0], [], contest.rules.steps
    names, chosen = contest.menu.variables.columns.names, winner.candidate.by_column
    if rounded := [names[j] for j in np.flatnonzero(steps) if not chosen[j].discrete]:
        remarks.append(
            f"To compare with mass functions, the table integrates densities over the recording "
            f"interval of {listing(rounded)}, so it differs from best.log_likelihood_."
        )
    if contest.rules.with_totals and _conditions(winner.candidate):
        remarks.append("The table adds a model of the row totals to the multinomial likelihood.")
    for family in winner.candidate.guessed:
        remarks.append(f"{menus.settings(family)} was estimated, and counts as a parameter.")
    entries = [entrant.entries[count] for entrant, count in places]
    record = winner.entries[k].criteria[contest.criterion]
    state = contest.states()
    if any(state(e) == OVERFITTED and e.criteria[contest.criterion] <= record for e in entries):
        remarks.append('Fits marked "overfitted" have too few rows for so many parameters.')
    spikes = [e.outcome.collapsed for e in entries if e.criteria[contest.criterion] < record]
    repeats = contest.menu.variables.n_values < contest.menu.variables.survey.mass
    if piled := sorted({j for spike in spikes for j in np.flatnonzero(spike.any(0) & repeats)}):
        remarks.append(
            f"Fits that collapsed onto a repeated value of {listing([names[j] for j in piled])} "
            "were set aside. If that value is special, such as zero for none, model it apart."
        )
    return remarks
