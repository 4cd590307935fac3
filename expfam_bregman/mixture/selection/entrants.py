"""One candidate on one table: its fits, scored so that they compare with any other candidate's."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block, Source
from expfam_bregman.engine.checkpoint import Checkpoint
from expfam_bregman.mixture import fitting
from expfam_bregman.mixture.estimator import Mixture
from expfam_bregman.mixture.fitted import information_criteria
from expfam_bregman.mixture.merit import Judge
from expfam_bregman.mixture.race import Settings
from expfam_bregman.mixture.search import Outcome, Search, sample_size
from expfam_bregman.mixture.selection import intervals, scarcity
from expfam_bregman.mixture.selection.candidates import Candidate
from expfam_bregman.mixture.selection.jobs import Watch
from expfam_bregman.mixture.selection.totals import Total, total_of

# From the best to the worst. A redundant fit has a component that is empty or repeats another.
SOUND, OVERFITTED, REDUNDANT, COLLAPSED = STATES = ("ok", "overfitted", "redundant", "collapsed")
_GLANCE = 4096  # The rows of a first look at a large table.
_BARRED = 1e4  # More than any fit gains for each row, and than a redundant one is charged.


@dataclass(frozen=True)
class Rules:
    """What all entrants share. ``with_totals`` says that row totals must be modelled too.

    ``slack`` is the log-likelihood that a full search may leave to gain. The winner is polished.
    """

    steps: Array
    with_totals: bool
    slack: float
    seed: int
    n_init: int | None
    n_jobs: int | None
    watch: Watch
    checkpoint: Checkpoint | None = None


@dataclass(frozen=True)
class Entry:
    """A fit of k components.

    ``correction`` is what few rows add to any criterion. ``shortfall`` is the log-likelihood that
    it may lack because it was fitted to a sample, and zero if it was not.
    """

    outcome: Outcome
    thorough: bool
    state: str
    n_parameters: int
    criteria: dict[str, float]
    correction: float
    shortfall: float = 0.0

    @property
    def theta(self) -> Array:
        return self.outcome.fit.theta[0]


class Entrant:
    """A candidate with its reading of the table, and its best ``entries`` so far by k."""

    def __init__(self, candidate: Candidate, data: fitting.Data, rules: Rules) -> None:
        self.candidate, self.data, self.rules = candidate, data, rules
        self.entries: dict[int, Entry] = {}
        self.polished: set[int] = set()

    @cached_property
    def _rows(self) -> Source:
        data = self.data
        return Source.of(data.rows, 1 << 14, self.rules.n_jobs) if data.complete else data.source

    @cached_property
    def most_components(self) -> float:
        return fitting.distinct_rows(self.data.rows) if self.data.complete else np.inf

    @cached_property
    def _sample(self) -> Block:
        data, rng = self.data, np.random.default_rng(self.rules.seed)
        return self._rows.sample(_GLANCE, rng) if data.complete else data.rows

    def glances(self, k: int) -> bool:
        """Whether the table is so large that a first look takes only a sample."""
        is_large = self._rows.n_rows > 2 * _GLANCE
        return is_large and k > 1 and len(self._sample) >= sample_size(self.data.model, k)

    def settings(self, k: int, thorough: bool) -> Settings:
        """Log-likelihoods need only be good enough to rank. A first look settles for far less."""
        rules, n = self.rules, self.data.model.survey.n_observations
        slack = (rules.slack if self.data.complete else 0.05) if thorough else 0.2
        n_init, max_iter = (rules.n_init, 1000) if thorough else (4, 20)
        tol = max(slack / n, 1e-10)
        return Settings(k, n_init, tol, max_iter, True, rules.n_jobs, rules.watch, rules.checkpoint)

    def search(self, k: int, thorough: bool) -> Outcome:
        rng = np.random.default_rng([self.rules.seed, k, thorough])
        settings, single = self.settings(k, thorough or k == 1), self._single.fit if k > 1 else None
        if thorough or not self.glances(k):
            search = fitting.prepare(self.data, settings, rng, single)
        else:
            rows, settings = self._sample, replace(settings, tol=0.2 / len(self._sample))
            source = Source.of(rows, len(rows))
            search = Search(self.data.model, source, rows, True, settings, rng, single)
        # A collapsed fit cannot win here, so even a real point mass must not hide a sound fit.
        search.judge.margin = _BARRED
        return search.run()

    def climbed(self, outcome: Outcome, settings: Settings, is_rough: bool = False) -> Outcome:
        """Where a fit gets to on all rows. A rough one first takes cheap passes on a sample."""
        rng = np.random.default_rng(self.rules.seed)
        search = fitting.prepare(self.data, settings, rng, self._single.fit)
        theta = self.data.model.loosen(outcome.fit.theta)
        if is_rough and self._rows.n_rows > 8 * search.pool.n:
            theta = search.pool.climb(theta, tol=0.02 / search.pool.n, max_iter=60)[0].theta
        return replace(search.finish(theta), n_starts=outcome.n_starts, n_best=outcome.n_best)

    @cached_property
    def _single(self) -> Outcome:
        return self.search(1, True)

    def enter(self, k: int, thorough: bool) -> None:
        """Search for k components, and keep the better of that and any earlier fit."""
        entry = self.judged(
            self._single if k == 1 else self.search(k, thorough), thorough or k == 1
        )
        if not thorough and self.glances(k):
            # Each parameter is expected to lose half a unit on as many rows as it was fitted to.
            ratio = self.data.model.survey.total / len(self._sample)
            entry = replace(entry, shortfall=entry.n_parameters * ratio)
        earlier = self.entries.get(k, entry)
        lead = earlier.criteria["log_likelihood"] - entry.criteria["log_likelihood"]
        if earlier.state == SOUND and (lead > 0.1 or entry.state == COLLAPSED):
            entry = replace(earlier, thorough=entry.thorough, shortfall=entry.shortfall)
        self.entries[k] = entry

    def catch_up(self, k: int) -> None:
        """Take a first look from its sample to all rows."""
        outcome = self.climbed(self.entries[k].outcome, self.settings(k, False), is_rough=True)
        self.entries[k] = self.judged(outcome, False)

    def polish(self, k: int) -> None:
        """Climb to the estimator's own tolerance, which shows whether a fit was collapsing."""
        if k in self.polished:
            return
        settings = Mixture(k, n_jobs=self.rules.n_jobs).settings(self.rules.watch)
        self.entries[k] = self.judged(self.climbed(self.entries[k].outcome, settings), True)
        self.polished.add(k)

    def judged(self, outcome: Outcome, thorough: bool) -> Entry:
        model, fit = self.data.model, outcome.fit
        n, (k, _) = model.survey.n_observations, fit.theta[0].shape
        if outcome.collapsed.any():
            state = COLLAPSED
        elif fitting.defects(model, outcome):
            state = REDUNDANT
        elif Judge(model, self._single.fit).threading(fit.theta, n)[0] >= 2:
            state = COLLAPSED
        else:
            state = SOUND if self.has_rows_for(k) else OVERFITTED
        n_parameters = model.n_parameters(k) + len(self.candidate.guessed)
        n_parameters += sum(total.n_parameters for total in self._totals)
        log_likelihood, entropy = map(float, self.score(fit.theta[0], self._rows))
        criteria = information_criteria(n_parameters, model.survey.total, log_likelihood, entropy)
        correction = scarcity.correction(model, k, self.candidate.guessed)
        return Entry(outcome, thorough, state, n_parameters, criteria, correction)

    def has_rows_for(self, k: int) -> bool:
        model = self.data.model
        return k <= max(1, model.survey.n_observations / scarcity.least_rows(model))

    def score(self, theta: Array, rows: Source) -> Array:
        """The log-likelihood of some rows, and the entropy of their memberships."""
        scores = rows.total(partial(intervals.totals, self.data.model, theta, self.rules.steps))
        for total in self._totals:
            scores[0] += rows.total(total.log_likelihood)
        return np.asarray(scores)

    @cached_property
    def _totals(self) -> list[Total]:
        parts = [part for part in self.data.model.parts if part.family.given_total]
        if not self.rules.with_totals:
            return []
        if any(part.emission.survey.has_gaps for part in parts):
            raise ValueError("With gaps, a multinomial cannot be compared with other families.")
        found = (total_of(part.indices, self._rows, self.settings(1, True)) for part in parts)
        return [total for total in found if total is not None]
