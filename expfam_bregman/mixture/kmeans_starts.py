"""The search for centres from which Lloyd's iteration reaches the best partition."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block, Source
from expfam_bregman.engine.progress import Progress
from expfam_bregman.engine.seeding import plus_plus
from expfam_bregman.mixture.kmeans_sample import Groups, Sample, sample_of
from expfam_bregman.mixture.kmeans_table import Table
from expfam_bregman.mixture.relocation import SAME, better, exchange, relocate, softened
from expfam_bregman.mixture.voronoi import Cells
from expfam_bregman.threads import ordered_map

_SAMPLE_CELLS = 1 << 21
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Found:
    """The best centres, the number of starts, and how many of them led there."""

    centers: Array
    n_starts: int
    n_best: int


def search(
    table: Table,
    k: int,
    width: float,
    rng: np.random.Generator,
    init: str,
    n_init: int | None,
    refine: bool,
    progress: Progress,
) -> Found:
    """Run starts on a sample of a table with ``width`` stored cells a row, and refine the best.

    ``n_init=None`` makes as many starts as the size of the job allows. They are few, because a
    relocation gains more for its time than a further start does.
    """
    size, judged = sample_sizes(k, width)
    judge = _sample(table.source, table, k, judged, rng)
    sample = _sample(judge.source, table, k, size, rng) if len(judge) > 2 * size else judge
    n = len(sample)
    tol = 0.0 if n <= 2048 else 1e-4 if refine else 1e-5
    n_starts = n_init or _afford(sample, 2, 6, 4000) + _afford(sample, 0, 4, 30)
    seeds = _seeds(sample, k, n_starts, init, rng)
    states: list[Groups] = []
    objectives = np.empty(n_starts)
    n_jobs = table.source.n_jobs if sample.suits_threads else 1
    for i, state in enumerate(ordered_map(partial(_start, sample, tol), enumerate(seeds), n_jobs)):
        objectives[i], states = state.objective, _leaders([*states, state])
        progress.stage = f"start {i + 1}"
        progress.update(0, states[0].objective)
    same, reached = max(SAME, tol), objectives.copy()
    agreed = (objectives <= states[0].objective * (1 + same)).sum() >= max(3, n_starts / 2)
    if refine and k > 1:
        progress.stage = "relocating centres"
        for i, state in enumerate(states[: 1 if agreed else _afford(sample, 1, 3, 20)]):
            progress.update(i, states[0].objective)
            patience, max_moves = 3 if agreed else 8, 8 + _afford(sample, 0, 300, 24_000)
            states[i] = relocate(sample, state, rng, tol, patience, max_moves)
            if n < 2048 or n == table.source.n_rows:
                states[i] = exchange(sample, states[i], 5 + _afford(sample, 0, 100, 8000))
            reached[objectives == state.objective] = states[i].objective
    finals = states = _leaders(states)
    if sample is not judge:
        # Partitions that a small sample cannot tell apart are compared on the larger one.
        states = [s for s in states if s.objective <= states[0].objective * (1 + 3 / n**0.5)]
        finals = [judge.descend(sample.centers(state), 1e-4, smooth=False) for state in states]
    winner = int(np.argmin([final.objective for final in finals]))
    best, objective = finals[winner], states[winner].objective
    if refine and sample is not judge and len(states) > 1 and not agreed:
        best = relocate(judge, best, rng, tol, 4, _afford(judge, 0, 40, 3000))
    centers = judge.centers(best)
    order = np.lexsort((*centers.T[:8][::-1], -best.weights))
    n_best = int((np.abs(reached - objective) <= same * objective).sum())
    return Found(centers[order], len(reached), n_best)


def sample_sizes(k: int, width: float) -> tuple[int, int]:
    """The rows on which starts run, and those on which the best are compared."""
    fits = int(max(_SAMPLE_CELLS / width, 32 * k, 1024))
    size = min(max(8192, 256 * k), fits)
    return size, min(8 * size, fits)


def pilot_size(k: int, size: int) -> int:
    return min(size // 2, max(4096, 32 * k))


def _afford(sample: Sample, fewest: int, most: int, budget: float) -> int:
    """How many passes fit in ``budget`` µs, within limits. No clock is read, so seeds repeat."""
    return min(max(int(budget / sample.cost), fewest), most)


def _start(sample: Sample, tol: float, start: tuple[int, Array]) -> Groups:
    """A row that is mostly on the boundary is a poor centre, so every other start softens it."""
    number, seeds = start[0], sample.rows(start[1])
    soften = (
        number % 2 == 0 and sample.box is not None and (sample.inside(seeds) != seeds).mean() > 0.5
    )
    return sample.descend(softened(seeds, sample.mean) if soften else seeds, tol)


def _leaders(states: list[Groups]) -> list[Groups]:
    """The three best partitions that differ."""
    kept: list[Groups] = []
    for state in sorted(states, key=lambda state: state.objective):
        if not kept or better(kept[-1], state):
            kept.append(state)
    return kept[:3]


def _seeds(sample: Sample, k: int, n_starts: int, init: str, rng: np.random.Generator) -> Array:
    n, weights = len(sample), sample.weights
    if init == "random":
        shares = weights / weights.sum()
        return np.array([rng.choice(n, k, replace=n < k, p=shares) for _ in range(n_starts)])
    pool = np.arange(n)
    if n > (size := max(2048, 16 * k)):
        pool, weights = _seed_pool(sample, size, rng)
    of_pool = sample.divergences(pool)

    def divergences(rows: Array) -> Array:
        return of_pool(sample.inside(sample.rows(pool[rows])))

    return pool[plus_plus(divergences, weights, k, n_starts, rng, 2 + int(np.log(k)))]


def _seed_pool(sample: Sample, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """About ``size`` rows and their weights, with the outlying rows all but certain."""
    weights = sample.weights
    pull = weights * sample.gaps(sample.inside(sample.mean[None]), np.zeros(len(weights), np.int32))
    shares = weights / weights.sum() + (pull / pull.sum() if 0 < pull.sum() < np.inf else 0)
    chances = np.minimum(shares * (size / 2), 1)
    pool = np.flatnonzero(rng.random(len(weights)) < chances)
    return pool, weights[pool] / chances[pool]


def _sample(source: Source, table: Table, k: int, size: int, rng: np.random.Generator) -> Sample:
    """All rows if they are few. Otherwise a weighted sample that stands for the whole table.

    A uniform sample misses small, distant groups, which matter most. So it only yields rough
    centres, and then rows are drawn half by weight and half by their divergence from these.
    """
    if source.n_rows <= 2 * size:
        return sample_of(source.sample(source.n_rows, rng), table, k)
    pilot = sample_of(source.sample(pilot_size(k, size), rng), table, k)
    rough = pilot.descend(pilot.rows(_seeds(pilot, k, 1, "k-means++", rng)[0]), 1e-1)
    per_weight = size / 2 / rough.weights.sum()
    per_gap = size / 2 / rough.objective if rough.objective > 0 else np.inf
    cells = Cells(table.generator, pilot.inside(pilot.centers(rough)))
    drawn = source.map(partial(_drawn, cells, per_weight, per_gap, rng.random()))
    return sample_of(Block.join(list(drawn)), table, k)


@np.errstate(all="ignore")
def _drawn(cells: Cells, per_weight: float, per_gap: float, phase: float, block: Block) -> Block:
    """Each row's lot follows from its number alone, so where the blocks end makes no difference."""
    if not len(block):
        return replace(block, weights=block.w)
    gaps, weights = cells.gaps(block, cells.labels(block)), block.w
    chances = np.minimum(weights * (per_weight + np.where(gaps > 0, gaps * per_gap, 0)), 1)
    lots = phase + _GOLDEN * np.arange(block.first_row, block.first_row + len(block))
    rows = np.flatnonzero(lots - np.floor(lots) < chances)
    return replace(block[rows], weights=weights[rows] / chances[rows])
