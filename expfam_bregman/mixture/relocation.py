"""Ways out of the local optima of Lloyd's iteration, on a sample that is held in memory."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.legendre import Legendre
from expfam_bregman.convex.pairwise import Points
from expfam_bregman.engine.blocks import Block, Source, block_rows, spans
from expfam_bregman.mixture.lloyd import Box, Partition, Table, inertia, lloyd, passes_for
from expfam_bregman.mixture.seeding import draw

SAME = 1e-9  # Objectives this close, relatively, belong to one optimum.
_CELLS = 1 << 17
_MAX_ITER = 100
_ROUGH = 1e-2  # The tolerance of the iterations in the middle of a move.


class Sample:
    """Rows with positive weights, on which partitions are tried out."""

    def __init__(self, block: Block, table: Table) -> None:
        self.block, self.generator = replace(block, first_row=0), table.generator
        self.width = block.X.nnz / len(block) if table.is_sparse else block.X.shape[1]
        source = Source.of(self.block, block_rows(self.width), table.source.n_jobs)
        self.table = Table.of(source, table.generator, table.origin, table.is_sparse)
        self.weights = block.w
        self.mean = self.weights / self.weights.sum() @ block.X
        self.box = _box(self.generator, block.X, self.mean)

    def inside(self, centers: Array) -> Array:
        """Centres moved off the boundary, where they would be infinitely far from most rows."""
        return centers if self.box is None else np.clip(centers, *self.box)

    def rows(self, rows: Array) -> Array:
        return self.block[rows].dense.astype(float, copy=False)

    @cached_property
    def points(self) -> Points:
        return Points(self.generator, self.block.X.astype(float, copy=False))

    def descend(self, centers: Array, tol: float = 0.0, *, smooth: bool = True) -> Partition:
        """Lloyd's iteration, at first with the centres kept off the boundary, where they stick."""
        passes = passes_for(self.table, len(centers))
        if smooth and self.box is not None:
            run = lloyd(passes, self.inside(centers), max_iter=_MAX_ITER, tol=tol, box=self.box)
            centers, passes = run.state.means, passes_for(self.table, len(centers))
        state = lloyd(passes, centers, max_iter=_MAX_ITER, tol=tol).state
        return replace(state, objective=inertia(self.table, state))

    def labels(self, state: Partition) -> Array:
        return self.table.source.stack(state.cells.labels)


@np.errstate(all="ignore")
def _box(generator: Legendre, X: Matrix, mean: Array) -> Box | None:
    """Limits that keep a centre "half a count" from each end at which the slope is infinite."""
    domain = generator.domain
    stored = X.data if sparse.issparse(X) else X.ravel()
    limits, needed = [np.full(X.shape[1], end) for end in (domain.low, domain.high)], False
    for limit, end, inward in zip(limits, (domain.low, domain.high), (1, -1), strict=True):
        if not domain.contains(end) or np.isfinite(generator.gradient(limit)).all():
            continue
        gaps = np.abs(stored[stored != end] - end)
        if len(gaps) < (np.prod(X.shape) if end == 0 else len(stored)):
            step = np.quantile(gaps, 0.05) if len(gaps) else abs(end)
            limit += inward * np.minimum(np.abs(mean - end), step) / 2
            needed = True
    return (limits[0], limits[1]) if needed else None


def softened(rows: Array, means: Array) -> Array:
    """Seeds a short way from the means, in the direction of the rows."""
    return means + 0.02 * (rows - means)


def better(new: Partition, old: Partition) -> bool:
    return new.objective < old.objective * (1 - SAME)


def relocate(
    sample: Sample,
    state: Partition,
    rng: np.random.Generator,
    tol: float,
    patience: int,
    max_moves: int,
) -> Partition:
    """Add centres where the divergences are large, then merge the cheapest pairs, while it pays.

    The number of centres that move at once falls with each failure, and the search ends after
    ``patience`` failures in a row.
    """
    k, shares = len(state.centers), sample.weights / sample.weights.max()
    most = min(k, max(5, k // 8), len(shares) - k)
    failures, gaps = 0, None
    for move in range(max_moves if most > 0 else 0):
        if failures == patience or not state.objective > 0:
            break
        if gaps is None:
            gaps = state.cells.gaps(sample.block, labels := sample.labels(state))
        count = int(np.ceil(most * (1 - failures / patience) ** 2))
        rows = np.unique(draw(gaps[None], shares, rng.random((1, count))))
        added = sample.rows(rows)
        if move % 2:  # In many dimensions, a centre on a row may win no other. This splits a cell.
            added = softened(added, state.means[labels[rows]])
        grown = sample.descend(np.vstack([state.means, added]), max(tol, _ROUGH))
        trial = sample.descend(_merged(sample, grown, len(rows)), tol)
        failures = 0 if trial.objective < state.objective * (1 - max(SAME, tol)) else failures + 1
        if better(trial, state):
            state, gaps = trial, None
    return state


@np.errstate(all="ignore")
def _merged(sample: Sample, state: Partition, count: int) -> Array:
    """The means after ``count`` merges, each of the neighbours that lose least information."""
    generator, means, weights = sample.generator, state.means, state.weights
    while count:
        other = _neighbours(sample, means, weights)
        share = np.nan_to_num(weights[other] / (weights + weights[other]))
        joint = means + share[:, None] * (means[other] - means)
        costs = weights * generator.bregman(means, joint).sum(axis=1)
        costs += weights[other] * generator.bregman(means[other], joint).sum(axis=1)
        costs[(weights == 0) | (weights[other] == 0)] = 0.0
        a = _disjoint(np.arange(len(means)), other, np.argsort(costs))[: (count + 1) // 2]
        means, weights = means.copy(), weights.copy()
        means[a], weights[a] = joint[a], weights[a] + weights[other[a]]
        means, weights = np.delete(means, other[a], axis=0), np.delete(weights, other[a])
        count -= len(a)
    return means


def _neighbours(sample: Sample, means: Array, weights: Array) -> Array:
    """For each mean, the one that it would be cheapest to merge with under squared loss."""
    other, inside = np.empty(len(means), np.intp), sample.inside(means)
    for span in spans(len(means), 8 * _CELLS // len(means)):
        gaps = Points(sample.generator, means[span]).divergences(inside)
        costs = np.nan_to_num(gaps / (1 / weights + 1 / weights[span, None]))
        np.fill_diagonal(costs[:, span], np.inf)
        other[span] = costs.argmin(axis=1)
    return other


def _disjoint(first: Array, second: Array, order: Array) -> Array:
    """Those of the pairs, taken in ``order``, that share no member with an earlier one."""
    used: set[int] = set()
    chosen = []
    for i, a, b in zip(order.tolist(), first[order].tolist(), second[order].tolist(), strict=True):
        if a not in used and b not in used:
            used |= {a, b}
            chosen.append(i)
    return np.array(chosen, dtype=np.intp)


def exchange(sample: Sample, state: Partition, max_rounds: int) -> Partition:
    """Move single rows where that pays once both means have followed, as Hartigan's method does.

    Lloyd's iteration overlooks such moves when a row pulls its own centre noticeably: in small
    groups, in many dimensions, and next to the boundary.
    """
    for _ in range(max_rounds):
        rows, old, new, gains = _exchanges(sample, state)
        if not len(rows):
            break
        # All at once is quick and usually pays. Moves between different groups always do.
        for moves in (np.arange(len(rows)), _disjoint(old, new, np.argsort(-gains))):
            flows = np.zeros((len(state.centers), len(moves)))
            flows[new[moves], np.arange(len(moves))] = sample.weights[rows[moves]]
            flows[old[moves], np.arange(len(moves))] = -sample.weights[rows[moves]]
            inflow = flows.sum(axis=1, keepdims=True)
            change = flows @ sample.rows(rows[moves]) - inflow * state.means
            with np.errstate(all="ignore"):
                means = state.means + change / (state.weights[:, None] + inflow)
            trial = sample.descend(_valid(sample.generator, means, state.means), smooth=False)
            if better(trial, state):
                state = trial
                break
        else:
            break
    return state


def _valid(generator: Legendre, means: Array, fallback: Array) -> Array:
    """Means from which rows were subtracted, without the rounding that left the domain."""
    means = np.clip(means, generator.domain.low, generator.domain.high)
    return np.where(generator.domain.contains(means), means, fallback)


@np.errstate(all="ignore")
def _exchanges(sample: Sample, state: Partition) -> tuple[Array, Array, Array, Array]:
    """The rows whose move to their runner-up pays, both labels, and the gains."""
    generator, means, masses = sample.generator, state.means, state.weights
    labels, w = sample.labels(state), sample.weights
    rivals, ratios, inside = np.empty_like(labels), np.empty(len(w)), sample.inside(means)
    for span in spans(len(w), 8 * _CELLS // len(means)):
        whole = span.stop - span.start == len(w)
        points = sample.points if whole else Points(generator, sample.block.X[span].astype(float))
        gaps, at, own = points.divergences(inside), np.arange(len(w[span])), labels[span]
        # For squared loss these are the exact costs of leaving and of joining.
        leaving = gaps[at, own] * masses[own] / (masses[own] - w[span])
        gaps *= masses / (masses + w[span, None])
        gaps[at, own] = np.inf
        rivals[span] = gaps.argmin(axis=1)
        ratios[span] = gaps[at, rivals[span]] / leaving
    rows = np.flatnonzero((masses[labels] > w * (1 + SAME)) & (rivals != labels))
    rows = rows[np.argsort(ratios[rows])[: max(16, min(256, _CELLS // means.shape[1]))]]
    x, old, new, w = sample.rows(rows), labels[rows], rivals[rows], w[rows]
    without = means[old] + (means[old] - x) * (w / (masses[old] - w))[:, None]
    joined = means[new] + (x - means[new]) * (w / (masses[new] + w))[:, None]

    def cost(rest: Array, mass: Array, joint: Array) -> Array:
        pulled = generator.bregman(rest, joint).sum(axis=1)
        return mass * pulled + w * generator.bregman(x, joint).sum(axis=1)

    gains = cost(_valid(generator, without, means[old]), masses[old] - w, means[old])
    gains -= cost(means[new], masses[new], joined)
    pays = gains > SAME * state.objective
    return rows[pays], old[pays], new[pays], gains[pays]
