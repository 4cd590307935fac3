"""Moves that improve a partition where Lloyd's iteration has stopped."""

from math import ceil
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.legendre import Legendre
from expfam_bregman.convex.pairwise import Points
from expfam_bregman.engine.nearest import euclid
from expfam_bregman.engine.seeding import draw
from expfam_bregman.mixture.kmeans_sample import Groups, Sample, TiledSample
from expfam_bregman.threads import spans

SAME = 1e-9  # Objectives this close, relatively, belong to one optimum.
_CELLS = 1 << 17
_ROUGH = 1e-2  # The tolerance of the iterations in the middle of a move.


def softened(rows: Array, means: Array) -> Array:
    """Seeds a short way from the means, in the direction of the rows."""
    return means + 0.02 * (rows - means)


def better(new: Groups, old: Groups) -> bool:
    return new.objective < old.objective * (1 - SAME)


def relocate(
    sample: Sample,
    state: Groups,
    rng: np.random.Generator,
    tol: float,
    patience: int,
    max_moves: int,
) -> Groups:
    """Add centres where the divergences are large, then merge the cheapest pairs, while it pays.

    The number of centres that move at once falls with each failure, and the search ends after
    ``patience`` failures in a row.
    """
    k, shares = len(state.means), sample.weights / sample.weights.max()
    most = min(k, max(5, k // 8), len(shares) - k)
    failures, gaps = 0, None
    for move in range(max_moves if most > 0 else 0):
        if failures == patience or not state.objective > 0:
            break
        if gaps is None:
            gaps = sample.gaps(state.means, state.labels)
        count = ceil(most * (1 - failures / patience) ** 2)
        odds = _excess(sample, state, gaps) if move % 4 == 1 else gaps
        rows = np.array(sorted({*draw(odds[None], shares, rng.random((1, count)))[0].tolist()}))
        added = sample.rows(rows)
        if move % 2:  # In many dimensions, a centre on a row may win no other. This splits a cell.
            added = softened(added, state.means[state.labels[rows]])
        grown = sample.descend(np.concatenate([state.means, added]), max(tol, _ROUGH))
        trial = sample.descend(_merged(sample, grown, len(rows)), tol)
        failures = 0 if trial.objective < state.objective * (1 - max(SAME, tol)) else failures + 1
        if better(trial, state):
            state, gaps = trial, None
    return state


@np.errstate(all="ignore")
def _excess(sample: Sample, state: Groups, gaps: Array) -> Array:
    """For each row, how far its group's mean divergence is above the usual one.

    In many dimensions all rows are about equally far from their centres, even in a cell that holds
    two groups. Only the cell's mean shows it.
    """
    totals = np.bincount(state.labels, gaps * sample.weights, len(state.weights))
    means = totals / np.maximum(state.weights, 1e-300)
    return np.maximum(means - np.median(means), 0)[state.labels]


@np.errstate(all="ignore")
def _merged(sample: Sample, state: Groups, count: int) -> Array:
    """The means after ``count`` merges, each of the neighbours that lose least information."""
    generator, means, weights = sample.generator, state.means, state.weights
    if isinstance(sample, TiledSample):
        euclid.merge(means := means.copy(), weights.copy(), count)
        return means[:-count]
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


def exchange(sample: Sample, state: Groups, max_rounds: int) -> Groups:
    """Move single rows where that pays once both means have followed, as Hartigan's method does.

    Lloyd's iteration overlooks such moves when a row pulls its own centre noticeably: in small
    groups, in many dimensions, and next to the boundary.
    """
    step = _exchanged_in_turn if isinstance(sample, TiledSample) else _exchanged_at_once
    for _ in range(max_rounds):
        if not better(trial := step(sample, state), state):
            break
        state = trial
    return state


def _exchanged_in_turn(sample: Any, state: Groups) -> Groups:
    moved = state.means.copy(), state.weights.copy(), state.labels.copy()
    gaps = euclid.distances(state.means, sample.tiles, len(sample), 1.0)
    objective = euclid.exchange(sample.block.X, sample.weights, gaps, *moved)
    return Groups(*moved, sample.scale * objective)


def _exchanged_at_once(sample: Sample, state: Groups) -> Groups:
    rows, old, new, gains = _exchanges(sample, state)
    if not len(rows):
        return state
    # All at once is quick and usually pays. Moves between different groups always do.
    for moves in (np.arange(len(rows)), _disjoint(old, new, np.argsort(-gains))):
        flows = np.zeros((len(state.means), len(moves)))
        flows[new[moves], np.arange(len(moves))] = sample.weights[rows[moves]]
        flows[old[moves], np.arange(len(moves))] = -sample.weights[rows[moves]]
        inflow = flows.sum(axis=1, keepdims=True)
        change = flows @ sample.rows(rows[moves]) - inflow * state.means
        with np.errstate(all="ignore"):
            means = state.means + change / (state.weights[:, None] + inflow)
        trial = sample.descend(_valid(sample.generator, means, state.means), smooth=False)
        if better(trial, state):
            break
    return trial


def _valid(generator: Legendre, means: Array, fallback: Array) -> Array:
    """Means from which rows were subtracted, without the rounding that left the domain."""
    means = np.clip(means, generator.domain.low, generator.domain.high)
    return np.where(generator.domain.contains(means), means, fallback)


@np.errstate(all="ignore")
def _exchanges(sample: Sample, state: Groups) -> tuple[Array, Array, Array, Array]:
    """The rows whose move to their runner-up pays, both labels, and the gains."""
    generator, means, masses = sample.generator, state.means, state.weights
    labels, w = state.labels, sample.weights
    rivals, ratios, inside = np.empty_like(labels), np.empty(len(w)), sample.inside(means)
    for span in spans(len(w), 8 * _CELLS // len(means)):
        gaps, at, own = sample.divergences(span)(inside), np.arange(len(w[span])), labels[span]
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
