"""What a finished contest has to tell: its table, its warnings and its remarks."""

from collections import Counter

import numpy as np
import pandas as pd

from expfam_bregman._types import Array
from expfam_bregman.mixture.selection import candidates as menus
from expfam_bregman.mixture.selection.contest import Contest, Place
from expfam_bregman.mixture.selection.entrants import OVERFITTED
from expfam_bregman.mixture.selection.held_out import paired_errors
from expfam_bregman.mixture.selection.result import listing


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


def table(contest: Contest, places: list[Place], held_out: Array | None) -> pd.DataFrame:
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
    frame = pd.DataFrame(rows)
    if held_out is not None:
        frame["held_out"], frame["held_out_se"] = held_out.sum(axis=1), paired_errors(held_out, 0)
    return frame


def edge(contest: Contest, winner: Place) -> list[str]:
    (entrant, k), counts = winner, contest.counts
    if len(counts) > 1 and (k == counts[-1] < entrant.most_components or k == counts[0] > 1):
        end = "largest" if k == counts[-1] else "smallest"
        return [f"The best count, {k}, is at the edge: the {end} searched. Widen n_components."]
    return []


def remarks(contest: Contest, places: list[Place]) -> list[str]:
    (winner, k), remarks, steps = places[0], [], contest.rules.steps
    names, chosen = contest.menu.variables.columns.names, winner.candidate.by_column
    if rounded := [names[j] for j in np.flatnonzero(steps) if not chosen[j].discrete]:
        remarks.append(
            f"To compare with mass functions, the table integrates densities over the recording "
            f"interval of {listing(rounded)}, so it differs from best.log_likelihood_."
        )
    if contest.rules.with_totals and winner.candidate.given_totals:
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
