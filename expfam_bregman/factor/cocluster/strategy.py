"""From many starts to one clustering: which to try, and how to improve on the best."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.legendre import CANCELLATION
from expfam_bregman.engine.driver import Run, restart
from expfam_bregman.engine.progress import Progress
from expfam_bregman.factor.cocluster import quick, splits, start
from expfam_bregman.factor.cocluster.fitting import EXACT, can_scale, is_plain
from expfam_bregman.factor.cocluster.model import Basis, interior_mean
from expfam_bregman.factor.cocluster.regroup import regroup
from expfam_bregman.factor.cocluster.scoring import Scorer, is_blank
from expfam_bregman.factor.cocluster.solver import Clustering, Search, State
from expfam_bregman.factor.cocluster.surrogate import surrogate
from expfam_bregman.factor.cocluster.table import Table
from expfam_bregman.factor.inputs import stored

AnySearch = Search | quick.QuickSearch

_STARTS = 10
_WORK = 5 * 10**8  # Stored entries × clusters × starts.
_CELLS = 500_000  # Cells to project on × starts.
# The quick search shakes the better of every two starts, and then the best of all.
_QUICK_STARTS, _FEW_SHAKES, _SHAKES = 16, 12, 30
_SMALL = 10**6  # Up to this work it has all of those, and spends too long in Python for threads.
_WITNESSES = 3  # If this many pairs of starts end at the best objective, the search is over.
_LOPSIDED = 20  # The ratio of the sides from which random starts tend to stall.
_MANY = 8  # From this many clusters a side, shakes leave small blocks merged.
_POLISH = 30  # The most further iterations that the best start is given to come to rest.
# While starts compete, their losses need fewer digits and their means are only rough.
_ROUGH_CANCELLATION, _ROUGH_ACCURACY = 1e-9, 1e-4
_SAMPLE = 30_000  # The fewest rows that stand in for a long matrix,
_SAMPLE_FOR_CLUSTER, _SAMPLE_FOR_COLUMN = 2000, 1000  # and the rows and entries that each needs.


@dataclass
class Strategy:
    """``init`` is "spectral", "random" or labels. ``n_init`` is None to leave it open."""

    tables: tuple[Table, Table]
    basis: Basis
    wanted: tuple[int, int]
    init: Any
    n_init: int | None
    max_iter: int
    tol: float
    rng: np.random.Generator
    n_jobs: int | None
    progress: Progress
    all_distinct: bool = False  # Whether to save the search for equal rows.
    points: list[start.Points] = field(default_factory=list, init=False)

    @cached_property
    def kinds(self) -> tuple[Array, Array]:
        """The same number for equal rows, and for equal columns; −1 for those that do not count."""
        rows, columns = (
            (table.u > 0) & ~is_blank(table, basis)
            for table, basis in zip(self.tables, (self.basis, self.basis.T), strict=True)
        )
        numbers = (
            np.where(rows, np.cumsum(rows) - 1, -1)
            if self.all_distinct
            else self.tables[0].kinds(rows)
        )
        return numbers, self.tables[1].kinds(columns)

    @cached_property
    def counts(self) -> tuple[int, int]:
        """As many of the wanted clusters as there are distinct rows, and columns, to fill."""
        k, count = (min(self.wanted[a], max(int(self.kinds[a].max()) + 1, 1)) for a in (0, 1))
        return k, count

    def best(self) -> Run[Clustering]:
        """The best clustering found, in order and with exact terms."""
        if (labels := self._labels_from_sample()) is not None:
            return replace(self, init=labels, n_init=1, all_distinct=True).best()
        return self._best_of_all_rows()

    def _best_of_all_rows(self) -> Run[Clustering]:
        if self.init == "spectral":
            self.points = start.embed(self.tables, self.basis, self.counts, self.rng)
        exact = self._search(CANCELLATION, EXACT)
        if quick.applies(self.tables[0], self.basis):
            search = quick.QuickSearch(exact)
            sketch = self._explore_quickly(search)
            if (found := search.finish(sketch.state)) is not None:
                return _ending(sketch, found)
        run = self._explore()
        return _ending(run, exact.finish(run.state))

    def _labels_from_sample(self) -> list[Array] | None:
        """For a long matrix, search among some of its rows. Large ones are likelier to be drawn."""
        (n, d), table = self.tables[0].shape, self.tables[0]
        for_columns = _SAMPLE_FOR_COLUMN * d * n // max(stored(table.data).size, 1)
        size = max(_SAMPLE, _SAMPLE_FOR_CLUSTER * self.wanted[0], for_columns)
        if not isinstance(self.init, str) or n < 3 * size:
            return None
        sizes = table.potential[1]
        chances = table.u * (sizes + (table.u @ sizes / table.u.sum() or 1.0))
        chances = np.minimum(chances * (size / chances.sum()), 1.0)
        # A stream of its own: made-up data often comes from the very seed that the fit is given.
        rows = np.flatnonzero(self.rng.spawn(1)[0].random(n) < chances)
        sample = table.of_rows(rows, table.u[rows] / chances[rows])
        smaller = replace(self, tables=(sample, sample.transposed()))
        if not sample.overall.weight.item() > 0 or smaller.counts != self.wanted:
            return None
        found = smaller.best().state
        columns, scorer = found.labels[1], self._scorer(_ROUGH_CANCELLATION, _ROUGH_ACCURACY)
        return [scorer.best_clusters(table, columns, self.basis, found.terms), columns]

    def _labels_from_surrogate(self) -> list[Array]:
        table = surrogate(self.tables[0], self.basis)
        easier = replace(self, tables=(table, table.transposed()))
        easier.kinds = self.kinds  # Rounding must not tell equal rows apart.
        return easier._best_of_all_rows().state.labels

    def _scorer(self, cancellation: float, accuracy: float) -> Scorer:
        typical = interior_mean(self.tables[0].generator, self.tables[0].overall)
        return Scorer(typical, cancellation, accuracy, self.n_jobs)

    def _search(self, cancellation: float, accuracy: float) -> Search:
        scorer = self._scorer(cancellation, accuracy)
        return Search(self.tables, self.basis, self.counts, self.kinds, scorer, self.progress)

    def _explore_quickly(self, search: quick.QuickSearch) -> Run[quick.Sketch]:
        shake = partial(search.shake, tol=self.tol, max_iter=self.max_iter)
        solve = partial(self._solve, search)
        # Below four clusters a side there are far fewer minima to search.
        effort = max(min(_SMALL / self._work, sum(self.counts) / 4 - 1, 1.0), 0.3)
        # Here k-means on the singular vectors costs as much as many starts, and mostly gains less.
        # But a long side adapts to random labels of a short one, which then has no reason to move.
        short, long = sorted(self.tables[0].shape)
        stalls = self.init == "spectral" and long >= _LOPSIDED * short
        later = ["random", "spectral", "random"] if stalls else ["random"]
        inits = self._inits(max(round(effort * _QUICK_STARTS), 5), later)
        effort *= len(inits) > 2

        def best_of(job: tuple[list[Any], np.random.Generator]) -> Run[quick.Sketch]:
            runs = (solve(self._labels(init, job[1])) for init in job[0])
            run = min(runs, key=lambda run: run.state.objective)
            return shake(run, round(effort * _FEW_SHAKES), job[1])

        pairs = [inits[first : first + 2] for first in range(0, len(inits), 2)]
        jobs = zip(pairs, self.rng.spawn(len(pairs)), strict=True)
        best, ends = restart(best_of, jobs, n_jobs=self.n_jobs if self._work > _SMALL else 1)
        if effort and np.count_nonzero(ends <= ends.min() * (1 + 1e-7)) < _WITNESSES:
            best = self._regrouped(search, best, max(len(inits), _STARTS))
            best = shake(best, round(effort * _SHAKES), self.rng)
        return self._polished(search, best)

    def _explore(self) -> Run[State]:
        search = self._search(_ROUGH_CANCELLATION, _ROUGH_ACCURACY)
        later = ["spectral", "spectral", "random"] if self.init == "spectral" else ["random"]
        inits = self._inits(self._affordable_starts(), later)
        if self.init == "spectral" and not is_plain(self.tables[0]):
            inits[0] = self._labels_from_surrogate()
        jobs = zip(inits, self.rng.spawn(len(inits)), strict=True)
        best, _ = restart(
            lambda job: self._solve(search, self._labels(*job)), jobs, n_jobs=self.n_jobs
        )
        return self._polished(
            search, self._regrouped(search, best, 2 * len(inits)) if len(inits) > 2 else best
        )

    def _solve(self, search: AnySearch, labels: list[Array], near: Any = None) -> Run[Any]:
        return search.solve(labels, near, self.tol, self.max_iter)

    def _regrouped(self, search: AnySearch, best: Run[Any], budget: int) -> Run[Any]:
        if self.init != "spectral":
            return best
        weights, solve = [table.u for table in self.tables], partial(self._solve, search)
        return regroup(best, search.losses, weights, partial(self._splits, search), solve, budget)

    def _splits(self, search: AnySearch, state: Any) -> Iterator[list[splits.Split]]:
        labels, counts = state.labels, self.counts
        if isinstance(search, quick.QuickSearch) and min(counts) >= _MANY:
            first = self.points[1].coordinates.sum(axis=1)
            yield from splits.of_blocks(self.tables, search.problem, labels, counts, first)
        if isinstance(search, Search) and self.basis.is_pooled:
            sides = (state.layout, state.terms), (state.layout.T, state.terms.T)
            yield from splits.of_clusters([splits.residuals(*s) for s in sides], labels, counts)
        yield from splits.of_clusters(self.points, labels, counts)

    def _polished(self, search: AnySearch, best: Run[Any]) -> Run[Any]:
        if not best.state.moved:
            return best
        spare = min(self.max_iter - best.n_iter, _POLISH)
        last = search.solve(best.state.labels, best.state, -np.inf, spare)
        return Run(last.state, np.r_[best.history[:-1], last.history], best.converged)

    @property
    def _work(self) -> int:
        return max(stored(self.tables[0].sums).size, 1) * sum(self.counts)

    def _affordable_starts(self) -> int:
        """Fewer where each is dear, and fewest where every fit is a projection on many cells."""
        table = self.tables[0]
        if can_scale(table) or not (self.basis.rows and self.basis.columns):
            return int(np.clip(_WORK // self._work, 3, _STARTS))
        cells = max(stored(table.sums).size, 1)
        if table.is_product:
            cells = math.prod(len(np.unique(t.means)) for t in self.tables)
        return int(np.clip(_CELLS // cells, 1, _STARTS))

    def _inits(self, by_default: int, later: list[str]) -> list[Any]:
        count = self.n_init or (by_default if isinstance(self.init, str) else 1)
        return [self.init, *islice(cycle(later), count - 1)]

    def _labels(self, init: Any, rng: np.random.Generator) -> list[Array]:
        sides = list(zip(self.kinds, self.counts, strict=True))
        if init == "spectral":
            return [start.spectral_labels(self.points[a], *sides[a], rng) for a in (0, 1)]
        return [start.random_labels(*side, rng) for side in sides] if init == "random" else init


def _ending(run: Run[Any], state: Clustering) -> Run[Clustering]:
    history = np.r_[run.history[:-1], state.objective]
    return Run(state, np.minimum.accumulate(history), run.converged)
