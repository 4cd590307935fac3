"""A first look at every candidate and count, then a full search where the result could change."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from expfam_bregman.engine.progress import Progress
from expfam_bregman.engine.tables import open_table
from expfam_bregman.mixture import fitting
from expfam_bregman.mixture.selection import refine
from expfam_bregman.mixture.selection.candidates import Candidate, Menu
from expfam_bregman.mixture.selection.entrants import (
    OVERFITTED,
    SOUND,
    STATES,
    Entrant,
    Entry,
    Rules,
)
from expfam_bregman.mixture.selection.jobs import run_jobs

Place = tuple[Entrant, int]

_DOUBT = 10.0  # What a first look may leave to gain, in units of the criterion.
_ROUNDS = 3


class Contest:
    """Holds the entrants, and ranks their fits by ``criterion``."""

    def __init__(
        self, menu: Menu, counts: Sequence[int], criterion: str, rules: Rules, progress: Progress
    ) -> None:
        self.menu, self.counts = menu, counts
        # Held-out likelihood forgives parameters about as AIC does, and needs no help on few rows.
        self.criterion, self._corrects = (
            criterion.replace("held_out", "aic"),
            criterion != "held_out",
        )
        self.rules, self.progress = rules, progress
        self.entrants: dict[Candidate, Entrant] = {}
        self.refusals: dict[Candidate, str] = {}
        self._done = 0

    def run(self, X: Any, per_row: Mapping[str, Any], candidates: list[Candidate]) -> None:
        for _ in range(1 + _ROUNDS):
            new = [entrant for c in candidates if (entrant := self._admit(c, X, per_row))]
            # The families that the user names get the full search at every count.
            self._enter([(e, k) for e in new for k in self.counts], self.menu.asked is not None)
            self._settle()
            if self.menu.asked is not None or not new or not self.places():
                return
            # A spare component can make up for a wrong family, so a smaller fit has its say too.
            leader, *others = self.places()
            smaller = [place for place in others if place[1] < leader[1]][:1]
            candidates = [c for p in [leader, *smaller] for c in refine.proposals(self.menu, *p)]

    def _settle(self) -> None:
        """Search and polish until the leader has converged and no first look could overtake it."""
        while places := self.places():
            leader, k = places[0]
            contenders = self._contenders()
            if sampled := [place for place in contenders if self._is_due(*place)]:
                self.each(lambda place: place[0].catch_up(place[1]), sampled)
            elif searched := [(e, j) for e, j in contenders if not e.entries[j].shortfall]:
                self._enter(searched, True)
            elif k in leader.polished:
                return
            else:
                leader.polish(k)

    def _admit(self, candidate: Candidate, X: Any, per_row: Mapping[str, Any]) -> Entrant | None:
        if candidate in self.entrants or candidate in self.refusals:
            return None
        family, rules = candidate.family(self.menu.variables), self.rules
        try:
            source, columns = open_table(
                X, family.choose, user="select", per_row=per_row, n_jobs=rules.n_jobs
            )
            data = fitting.read(family, columns, source, np.random.default_rng(rules.seed))
        except ValueError as error:
            self.refusals[candidate] = str(error)
            return None
        self.entrants[candidate] = Entrant(candidate, data, rules)
        return self.entrants[candidate]

    def _enter(self, places: list[Place], thorough: bool) -> None:
        places = [(entrant, k) for entrant, k in places if k <= entrant.most_components]
        self.each(lambda place: place[0].enter(place[1], thorough), places)

    def each(self, job: Callable[[Place], Any], places: Sequence[Place]) -> list[Any]:
        """Run a job for each place, on threads where that pays."""
        if not places:
            return []
        rows, results = max((entrant.data.rows for entrant, _ in places), key=len), []
        done = run_jobs(job, places, rows, self.rules.n_jobs, self.rules.watch)
        for (entrant, k), result in zip(places, done, strict=True):
            results.append(result)
            self._done += 1
            self.progress.stage = f"{entrant.candidate.name} with {k} components"
            self.progress.update(self._done)
        return results

    def places(self) -> list[Place]:
        """All fits, the best first. Among equals, the one with fewer parameters leads."""

        def rank(place: Place) -> tuple[int, float, int]:
            entry = place[0].entries[place[1]]
            return STATES.index(state(entry)), round(self._value(entry), 6), entry.n_parameters

        entrants, state = self.entrants.values(), self.states()
        return sorted(((e, k) for e in entrants for k in sorted(e.entries)), key=rank)

    def states(self) -> Callable[[Entry], str]:
        """Gives a fit's present state: it is overfitted if it leads only for lack of rows."""
        entries = (
            entry for entrant in self.entrants.values() for entry in entrant.entries.values()
        )
        sound = (entry for entry in entries if entry.state == SOUND)
        leader = min(sound, key=lambda e: (self._corrected(e), self._value(e)), default=None)
        record = self._value(leader) if leader else -np.inf
        return lambda e: OVERFITTED if e.state == SOUND and self._value(e) < record else e.state

    def _value(self, entry: Entry) -> float:
        return entry.criteria[self.criterion]

    def _corrected(self, entry: Entry) -> float:
        return self._value(entry) + (entry.correction if self._corrects else 0.0)

    def _contenders(self) -> list[Place]:
        if not (places := self.places()):
            return []
        leader, best_k = places[0]
        record = self._corrected(leader.entries[best_k])
        following = next((k for k in self.counts if k > best_k), None)
        return [
            (entrant, k)
            for entrant, k in places
            if not entrant.entries[k].thorough
            and (k == best_k or entrant.has_rows_for(k))
            and ((entrant, k) == (leader, following) or self._hope(entrant, k) < record + _DOUBT)
        ]

    def _is_due(self, entrant: Entrant, k: int) -> bool:
        """Whether a contender that was fitted to a sample is to meet all rows.

        Once one more component has not paid, a larger count must be ahead as it stands.
        """
        smaller = (e for j, e in sorted(entrant.entries.items()) if j < k and e.state == SOUND)
        values = [*map(self._value, smaller), self._value(entrant.entries[k])]
        return entrant.entries[k].shortfall > 0 and min(values) in values[-2:]

    def _hope(self, entrant: Entrant, k: int) -> float:
        """The criterion that a full search might reach.

        A first look that stuck in a local optimum shows in how much a spare component gains. The
        largest count has no such witness, and is allowed the gain that it made itself.
        """
        entry = entrant.entries[k]
        larger = _values(entrant, (j for j in self.counts if j > k))
        smaller = _values(entrant, (j for j in self.counts if j < k))
        own = entry.criteria["log_likelihood"]
        gain = larger[0] - own if larger else abs(own - smaller[-1]) if smaller else np.inf
        gain = max(gain, max(smaller, default=own) - own, entry.shortfall)
        return self._corrected(entry) - 2 * gain


def _values(entrant: Entrant, counts: Iterable[int]) -> list[float]:
    entries = (entrant.entries[k] for k in counts if k in entrant.entries)
    return [entry.criteria["log_likelihood"] for entry in entries]
