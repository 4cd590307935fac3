"""One candidate on one table: its fits, scored so that they compare with any other candidate's."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block, Source
from expfam_bregman.engine.checkpoint import Checkpoint
from expfam_bregman.engine.columns import Columns
from expfam_bregman.engine.progress import Progress
from expfam_bregman.engine.threads import ordered_map
from expfam_bregman.families.emission import row_totals
from expfam_bregman.families.negative_binomial import NegativeBinomial
from expfam_bregman.families.poisson import Poisson
from expfam_bregman.mixture import fitting
from expfam_bregman.mixture.estimator import Mixture
from expfam_bregman.mixture.fitted import information_criteria
from expfam_bregman.mixture.merit import Judge
from expfam_bregman.mixture.model import Model
from expfam_bregman.mixture.race import Settings
from expfam_bregman.mixture.replicates import given_total
from expfam_bregman.mixture.search import Outcome
from expfam_bregman.mixture.selection import intervals
from expfam_bregman.mixture.selection.candidates import Candidate

# From the best to the worst. A redundant fit has a component that is empty or repeats another.
SOUND, OVERFITTED, REDUNDANT, COLLAPSED = STATES = ("ok", "overfitted", "redundant", "collapsed")
_TOTAL_COMPONENTS = 6
_BARRED = 1e4  # More than any fit gains for each row, and than a redundant one is charged.
_THREADED_CELLS = 2000  # Smaller fits spend their time in Python, where threads only queue.


class Watch(Progress):
    """Silent progress, through which the main thread ends the fits that run on others."""

    cancelled = False

    def update(self, iteration: int, objective: float | None = None) -> None:
        if self.cancelled:
            raise InterruptedError


def run_jobs(
    job: Callable[[Any], Any], items: Iterable[Any], rows: Block, n_jobs: int | None, watch: Watch
) -> Iterator[Any]:
    """Map a job that fits ``rows``, on threads where that pays. Leaving early ends the rest."""
    try:
        yield from ordered_map(job, items, n_jobs if rows.X.size > _THREADED_CELLS else 1)
    except BaseException:
        watch.cancelled = True
        raise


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
    """A fit of k components."""

    outcome: Outcome
    thorough: bool
    state: str
    n_parameters: int
    criteria: dict[str, float]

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

    def settings(self, k: int, thorough: bool) -> Settings:
        """Log-likelihoods need only be good enough to rank. A first look settles for far less."""
        rules, n = self.rules, self.data.model.survey.n_observations
        slack = (rules.slack if self.data.complete else 0.05) if thorough else 0.2
        n_init, max_iter = (rules.n_init, 1000) if thorough else (4, 20)
        tol = max(slack / n, 1e-10)
        return Settings(k, n_init, tol, max_iter, True, rules.n_jobs, rules.watch, rules.checkpoint)

    def search(self, k: int, thorough: bool) -> Outcome:
        rng = np.random.default_rng([self.rules.seed, k, thorough])
        single = self._single.fit if k > 1 else None
        search = fitting.prepare(self.data, self.settings(k, thorough or k == 1), rng, single)
        # A collapsed fit cannot win here, so even a real point mass must not hide a sound fit.
        search.judge.margin = _BARRED
        return search.run()

    @cached_property
    def _single(self) -> Outcome:
        return self.search(1, True)

    def enter(self, k: int, thorough: bool) -> None:
        """Search for k components, and keep the better of that and any earlier fit."""
        entry = self.judged(
            self._single if k == 1 else self.search(k, thorough), thorough or k == 1
        )
        earlier = self.entries.get(k, entry)
        lead = earlier.criteria["log_likelihood"] - entry.criteria["log_likelihood"]
        if earlier.state == SOUND and (lead > 0.1 or entry.state == COLLAPSED):
            entry = replace(earlier, thorough=entry.thorough)
        self.entries[k] = entry

    def polish(self, k: int) -> None:
        """Climb to the estimator's own tolerance, which shows whether a fit was collapsing."""
        if k in self.polished:
            return
        rules, outcome = self.rules, self.entries[k].outcome
        settings = Mixture(k, n_jobs=rules.n_jobs).settings(rules.watch)
        search = fitting.prepare(self.data, settings, np.random.default_rng(rules.seed))
        top = search.finish(outcome.fit.theta)
        top = replace(top, n_starts=outcome.n_starts, n_best=outcome.n_best)
        self.entries[k] = self.judged(top, True)
        self.polished.add(k)

    def judged(self, outcome: Outcome, thorough: bool) -> Entry:
        model, fit = self.data.model, outcome.fit
        n, (k, _) = model.survey.n_observations, fit.theta[0].shape
        charge = n * (fit.log_likelihood - Judge(model, self._single.fit).merit(fit, n))[0]
        # The charge is what a component gains by threading a handful of rows.
        if outcome.collapsed.any():
            state = COLLAPSED
        elif fitting.defects(model, outcome):
            state = REDUNDANT
        elif charge >= 2:
            state = COLLAPSED
        else:
            state = OVERFITTED if k > max(1, n / _least_rows(model)) else SOUND
        n_parameters = model.n_parameters(k) + len(self.candidate.guessed)
        n_parameters += sum(total.n_parameters for total in self._totals)
        log_likelihood, entropy = map(float, self.score(fit.theta[0], self._rows))
        criteria = information_criteria(n_parameters, model.survey.total, log_likelihood, entropy)
        return Entry(outcome, thorough, state, n_parameters, criteria)

    def score(self, theta: Array, rows: Source) -> Array:
        """The log-likelihood of some rows, and the entropy of their memberships."""
        scores = rows.total(partial(intervals.totals, self.data.model, theta, self.rules.steps))
        for total in self._totals:
            scores[0] += rows.total(total.log_likelihood)
        return np.asarray(scores)

    @cached_property
    def _totals(self) -> list["_Total"]:
        parts = [part for part in self.data.model.parts if given_total(part.family)]
        if not self.rules.with_totals:
            return []
        if any(part.emission.survey.has_gaps for part in parts):
            raise ValueError("With gaps, a multinomial cannot be compared with other families.")
        found = (_total_of(part.indices, self._rows, self.settings(1, True)) for part in parts)
        return [total for total in found if total is not None]


def _least_rows(model: Model) -> int:
    """The rows that a component needs, on average, for a criterion to mean anything.

    With fewer, some split of any rows leaves almost no spread, and no penalty outweighs that.
    """
    pooled = (values for part in model.parts for values in part.emission.pooled().values())
    return 2 + max((len(values) for values in pooled if values.ndim == 2), default=1)


@dataclass(frozen=True)
class _Total:
    """A model of the sum of some columns, which turns p(counts | total) into p(counts)."""

    indices: tuple[int, ...]
    model: Model
    theta: Array

    @property
    def n_parameters(self) -> int:
        return int(self.model.n_parameters(len(self.theta)))

    def log_likelihood(self, block: Block) -> float:
        summed = _summed(self.indices, block)
        return float(intervals.totals(self.model, self.theta, np.zeros(1), summed)[0])


def _summed(indices: tuple[int, ...], block: Block) -> Block:
    return Block(row_totals(block.columns(indices).X)[:, None], block.weights, {}, block.first_row)


def _total_of(indices: tuple[int, ...], rows: Source, settings: Settings) -> _Total | None:
    """The best small mixture of counts by BIC, or None for a constant total, which is certain."""
    sums, rng, scored = rows.then(partial(_summed, indices), 1), np.random.default_rng(0), []
    for family in Poisson(), NegativeBinomial():
        data = fitting.read(family, Columns((0,), (0,), (None,)), sums, rng)
        survey = data.model.survey
        if survey.low[0] == survey.high[0]:
            return None
        for k in range(1, min(len(data.rows), _TOTAL_COMPONENTS) + 1):
            fit = fitting.fit(data, None, replace(settings, k=k, n_init=4, max_iter=50), rng).fit
            total, n = _Total(indices, data.model, fit.theta[0]), survey.total
            scored.append((total.n_parameters * np.log(n) - 2 * n * fit.log_likelihood[0], total))
    return min(scored, key=lambda pair: pair[0])[1]
