"""The compiled steps of the quick search. All is written for the rows, and serves the columns too.

Only a row that moves touches the data, so late iterations cost next to nothing.
"""

from typing import NamedTuple

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.jit import inner, kernel
from expfam_bregman.engine.lanes import DOUBLE_WIDTH as _LINE
from expfam_bregman.engine.lanes import borrowed, if_less, put, spread, take
from expfam_bregman.engine.lanes import total as added

# An infinite term is scored as a finite one that comes this close to the boundary.
NEARLY_ZERO = 1e-30
_SHARES = 0.3, 0.6, 0.3, 0.8  # Of the labels that a shake draws anew.
_RETURNS, _SAME = 4, 1e-5
_ROUNDING = 1e-10
_FEW = 300  # In clusters of more distinct rows than this, one row has next to no pull on the means.


class Axis(NamedTuple):
    """The rows, or the columns. Dense ``entries`` have no ``indices``."""

    is_sparse: bool
    starts: Array
    indices: Array
    entries: Array
    weights: Array
    kinds: Array
    n_kinds: int
    has_own_terms: bool


class Problem(NamedTuple):
    """The objective is ``offset`` less the information in the blocks."""

    axes: tuple[Axis, Axis]
    is_kl: bool
    offset: float


class Clusters(NamedTuple):
    """The labels of the rows, where −1 is no cluster yet, and the sums that go with them."""

    labels: Array  # Floats, like the losses beside which they lie in vector registers.
    across: Array  # (l, n)
    blocks: Array  # (k, l)
    masses: Array  # The weight of each cluster.
    members: Array  # How many rows keep it alive.


Both = tuple[Clusters, Clusters]


@kernel
def descend(problem: Problem, both: Both, tol: float, max_iter: int) -> tuple[Array, bool]:
    """Move rows and columns in turn, in place. Give the history, and whether they came to rest."""
    problem, both = borrowed((problem, both))
    history, at_rest = [_objective(problem, both)], False
    while not at_rest and len(history) <= max_iter:
        moved = False
        for a in range(2):
            moved |= _turn(problem.axes[a], both[a], both[1 - a], problem.is_kl)
        history.append(_objective(problem, both))
        at_rest = not moved or history[-2] - history[-1] <= tol * history[-1]
    return np.array(history), at_rest


@kernel
def shake(
    problem: Problem, best: Both, trial: Both, tol: float, max_iter: int, seeds: Array
) -> tuple[Array, bool]:
    """Descend from the best labels with a share drawn anew, until several in a row come back.

    The first attempt draws none. ``best`` is kept up to date, and the result is its descent's.
    """
    problem, best, trial = borrowed((problem, best, trial))
    result, least, returns = (np.empty(0), False), np.inf, 0
    for attempt in range(len(seeds)):
        _copy(best, trial)
        for a in range(2 if attempt else 0):
            share = _SHARES[(attempt - 1) % len(_SHARES)]
            labels = _shaken(best[a].labels, problem.axes[a], share, seeds[attempt, a])
            move(problem.axes[a], trial[a], trial[1 - a], labels)
        run = descend(problem, trial, tol, max_iter)
        for _ in range(max_iter):
            if _is_same(run[0][-1], least) or not _exchanged(problem, trial, run[0][-1] < least):
                break
            run = descend(problem, trial, tol, max_iter)
        returns = returns + 1 if _is_same(run[0][-1], least) else 0
        if run[0][-1] < least:
            result, least = run, run[0][-1]
            _copy(trial, best)
        if returns == _RETURNS:
            break
    return result


@inner
def _is_same(objective: float, other: float) -> bool:
    return abs(objective - other) <= _SAME * abs(objective)


@inner
def _shaken(labels: Array, axis: Axis, share: float, seed: int) -> Array:
    """Some rows take the label of another. How clusters are numbered does not matter to that."""
    kinds, size = axis.kinds, axis.n_kinds
    by_kind, shaken = np.zeros(size + 1), np.empty(len(labels))
    for i in range(len(kinds)):
        by_kind[kinds[i]] = labels[i]  # The last place is for the rows that do not count.
    for i in range(len(kinds)):
        shaken[i] = min(_uniform(seed + kinds[i]) * (size / share), size)
    for i in range(len(kinds)):
        drawn, own = by_kind[np.uint32(shaken[i])], labels[i]
        shaken[i] = drawn if (kinds[i] >= 0) & (shaken[i] < size) else own
    return shaken


@inner
def _uniform(key: int) -> float:
    """A hash by SplitMix64's constants, so that equal rows draw alike."""
    bits = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return float(np.int64(bits >> np.uint64(11))) / 2.0**53


@inner
def _copy(source: Both, target: Both) -> None:
    for a in range(2):
        old, new = source[a], target[a]
        for i in range(len(old.labels)):
            new.labels[i] = old.labels[i]
        for e in range(len(old.across)):
            for i in range(len(old.labels)):
                new.across[e, i] = old.across[e, i]
        for c in range(len(old.masses)):
            new.masses[c], new.members[c] = old.masses[c], old.members[c]
            for e in range(len(old.across)):
                new.blocks[c, e] = old.blocks[c, e]


@inner
def _turn(axis: Axis, rows: Clusters, columns: Clusters, is_kl: bool) -> bool:
    """Move each row to its best cluster, and say whether any moved."""
    slopes, intercepts = planes(rows, columns.masses, is_kl, axis.has_own_terms)
    moved = move(axis, rows, columns, _assigned(rows.across, slopes, intercepts, rows.labels))
    for members in rows.members:
        if not members:
            losses = _own_losses(axis, rows, columns.masses, is_kl)
            labels = rows.labels.astype(np.intp)
            fill_empty(labels, losses, axis.kinds, len(rows.members))
            return move(axis, rows, columns, labels.astype(np.float64)) or moved
    return moved


@kernel
def planes(rows: Clusters, widths: Array, is_kl: bool, own: bool) -> tuple[Array, Array]:
    """A row with sums s loses intercepts[c] − slopes[c]·s in cluster c, plus a constant.

    With its ``own`` term, a row brings its level, so that of the cluster is taken out.
    """
    blocks, masses, width, floor = rows.blocks, rows.masses, _sum(widths), 0.0
    slopes, intercepts = np.zeros(blocks.shape), np.zeros(len(masses))
    for c in range(len(masses)):
        floor += NEARLY_ZERO * _sum(blocks[c]) / (_sum(masses) * width)
    for c in range(len(masses)):
        level = _mean(_sum(blocks[c]), masses[c] * width)
        for e in range(len(widths)):
            mean = _mean(blocks[c, e], masses[c] * widths[e])
            if is_kl:
                slopes[c, e] = np.log(max(mean, floor) / (max(level, floor) if own else 1.0))
                intercepts[c] += 0.0 if own else widths[e] * mean
            else:
                slopes[c, e] = mean - level * own
                intercepts[c] += widths[e] * slopes[c, e] ** 2 / 2
        if not masses[c] > 0:
            intercepts[c] = np.inf
    return slopes, intercepts


@inner
def _assigned(across: Array, slopes: Array, intercepts: Array, labels: Array) -> Array:
    """The labels, with each row that loses less in another cluster moved there."""
    n, wanted, one = len(labels), np.empty(len(labels)), spread(1.0)
    for first in range(0, n, _LINE):
        size = min(n - first, _LINE)
        best = old = take(labels, first, size)
        least = present = spread(np.inf)
        for c in range(len(slopes)):
            loss, label = spread(intercepts[c]), spread(float(c))
            for e in range(len(across)):
                loss = loss - spread(slopes[c, e]) * take(across, e * n + first, size)
            best, least = if_less(loss, least, label, best), if_less(loss, least, loss, least)
            present = if_less((old - label) * (old - label), one, loss, present)
        put(wanted, first, size, if_less(least, present, best, old))
    return wanted


@kernel
def move(axis: Axis, rows: Clusters, columns: Clusters, wanted: Array) -> bool:
    """Give the rows the ``wanted`` labels, update the sums, and say whether any label changed."""
    is_sparse, starts, indices, entries, weights, kinds, _, _ = axis
    labels, across, blocks, masses, members = rows
    down, movers = columns.across, _differences(labels, wanted)
    for i in movers:
        new, first, last = np.uint64(wanted[i]), starts[i], starts[i + np.uint64(1)]
        # A row without a cluster takes nothing out of its new one.
        was_in = labels[i] >= 0
        old, gain, loss = np.uint64(labels[i]) if was_in else new, weights[i], weights[i] * was_in
        labels[i] = wanted[i]
        masses[new] += gain
        masses[old] -= loss
        members[new] += kinds[i] >= 0
        members[old] -= (kinds[i] >= 0) & was_in
        for e in range(len(across)):
            blocks[new, e] += gain * across[e, i]
            blocks[old, e] -= loss * across[e, i]
        if is_sparse:
            for p in range(first, last):
                down[new, indices[p]] += gain * entries[p]
                down[old, indices[p]] -= loss * entries[p]
            continue
        d = down.shape[1]
        for j in range(0, d, _LINE):
            size = min(d - j, _LINE)
            row = take(entries, np.int64(first) + j, size)
            for at, weight in (np.int64(new) * d + j, gain), (np.int64(old) * d + j, -loss):
                put(down, at, size, take(down, at, size) + spread(weight) * row)
    for c in range(len(blocks)):
        for e in range(len(across)):
            columns.blocks[e, c] = blocks[c, e]
    return len(movers) > 0


@inner
def _differences(a: Array, b: Array) -> Array:
    """``np.flatnonzero(a != b)``, which is quick where they are few."""
    places, count = np.empty(len(a), np.uint64), 0
    for first in range(0, len(a), _LINE):
        size = min(len(a) - first, _LINE)
        gaps = take(a, first, size) - take(b, first, size)
        for i in range(first, first + size * (added(gaps * gaps) > 0)):
            places[count] = i
            count += a[i] != b[i]
    return places[:count]


@inner
def _exchanged(problem: Problem, both: Both, is_promising: bool) -> bool:
    """Whether ``_exchange`` moves any of the short side or else, if that may pay, of the long."""
    short = int(problem.axes[0].n_kinds > problem.axes[1].n_kinds)
    for a in range(short, short + 1 + is_promising):
        axis, rows, columns = problem.axes[a % 2], both[a % 2], both[1 - a % 2]
        is_small = 1 < axis.n_kinds <= _FEW * len(rows.masses)
        if is_small and _exchange(axis, rows, columns, problem.is_kl):
            return True
    return False


@inner
def _exchange(axis: Axis, rows: Clusters, columns: Clusters, is_kl: bool) -> bool:
    """Hartigan's moves: one row at a time, with its copies, allowing for its pull on the means."""
    (k, count), size = rows.blocks.shape, axis.n_kinds
    examples, weights = np.zeros(size, np.intp), np.zeros(size)
    for i, kind in enumerate(axis.kinds):
        if kind >= 0:
            examples[kind] = i
            weights[kind] += axis.weights[i]
    blocks, masses, widths = rows.blocks.copy(), rows.masses.copy(), columns.masses
    loss = blocks, masses, widths, rows.across, is_kl, axis.has_own_terms
    worths, targets = np.empty(k), np.empty(size)
    for c in range(k):
        worths[c] = _worth(loss, c, examples[0], 0.0)
    for kind in range(size):
        i = int(examples[kind])
        old, weight = int(rows.labels[i]), weights[kind]
        left, new, grown = _worth(loss, old, i, -weight), old, 0.0
        most = worths[old] - left + _ROUNDING * abs(left)
        for c in range(k):
            if c == old or weight > (1 - _ROUNDING) * masses[old]:
                continue
            found = _worth(loss, c, i, weight)
            if found - worths[c] > most:
                most = found - worths[c]
                new, grown = c, found
        targets[kind] = new
        if new != old:
            worths[old], worths[new] = left, grown
            for c, change in (old, -weight), (new, weight):
                masses[c] += change
                for e in range(count):
                    blocks[c, e] += change * rows.across[e, i]
    wanted = rows.labels.copy()
    for i, kind in enumerate(axis.kinds):
        wanted[i] = targets[kind] if kind >= 0 else wanted[i]
    return move(axis, rows, columns, wanted)


@inner
def _worth(
    loss: tuple[Array, Array, Array, Array, bool, bool], c: int, i: int, weight: float
) -> float:
    """The information in cluster c, with row i added at this weight."""
    blocks, masses, widths, across, is_kl, own = loss
    kept, whole, mass = 0.0, 0.0, masses[c] + weight
    for e in range(len(widths)):
        part = blocks[c, e] + weight * across[e, i]
        kept += _value(part, mass * widths[e], is_kl)
        whole += part
    return kept - _value(whole, mass * _sum(widths), is_kl) if own else kept


@inner
def _own_losses(axis: Axis, rows: Clusters, widths: Array, is_kl: bool) -> Array:
    """What each row would gain from a cluster of its own."""
    slopes, intercepts = planes(rows, widths, is_kl, axis.has_own_terms)
    losses = np.empty(len(rows.labels))
    for i in range(len(losses)):
        c = int(rows.labels[i])
        losses[i], whole = intercepts[c], 0.0
        for e in range(len(widths)):
            part = rows.across[e, i]
            losses[i] += _value(part, widths[e], is_kl) - slopes[c, e] * part
            whole += part
        losses[i] -= axis.has_own_terms * _value(whole, _sum(widths), is_kl)
    return losses


@kernel
def times_in_blocks(axis: Axis, own: Array, other: Array, count: int, factors: Array) -> Array:
    """Σ x[i, j]·factors[own[i], j] over each cluster of columns, (n, count)."""
    out = np.zeros((len(own), count))
    for i in range(len(own)):
        first, sums, row = axis.starts[i], out[i], factors[own[i]]
        for p in range(first, axis.starts[i + 1]):
            j = np.uint64(axis.indices[p] if axis.is_sparse else p - first)
            sums[np.uint64(other[j])] += axis.entries[p] * row[j]
    return out


@kernel
def fill_empty(labels: Array, losses: Array, kinds: Array, count: int) -> Array:
    """Give each empty cluster the worst-fitted row that another can spare, with its copies.

    That splits a cluster, which cannot raise the loss. The labels change in place, and the result
    says what each cluster was split from.
    """
    sources = np.arange(count)
    for _ in range(count):
        some_kind, is_mixed = np.full(count, -1), np.zeros(count, np.bool_)
        for i, c in enumerate(labels):
            if kinds[i] >= 0:
                is_mixed[c] |= some_kind[c] >= 0 and some_kind[c] != kinds[i]
                some_kind[c] = kinds[i]
        empty, worst = 0, -1
        while empty < count and some_kind[empty] >= 0:
            empty += 1
        if empty == count:
            break
        for i, c in enumerate(labels):
            if kinds[i] >= 0 and is_mixed[c] and (worst < 0 or losses[i] > losses[worst]):
                worst = i
        if worst < 0:
            break
        kind, donor = kinds[worst], labels[worst]
        sources[empty] = sources[donor]
        for i, c in enumerate(labels):
            labels[i] = empty if c == donor and kinds[i] == kind else c
    return sources


@inner
def _objective(problem: Problem, both: Both) -> float:
    (rows, columns), is_kl = problem.axes, problem.is_kl
    own = rows.has_own_terms, columns.has_own_terms
    return problem.offset - information(both[0].blocks, both[0].masses, both[1].masses, is_kl, own)


@kernel
def information(
    blocks: Array, heights: Array, widths: Array, is_kl: bool, own: tuple[bool, bool]
) -> float:
    """Σ w·φ(mean) over the blocks, less that over the clusters whose members have own terms."""
    total = 0.0
    for c in range(len(heights)):
        total -= own[0] * _value(_sum(blocks[c]), heights[c] * _sum(widths), is_kl)
    for e in range(len(widths)):
        down = 0.0
        for c in range(len(heights)):
            total += _value(blocks[c, e], heights[c] * widths[e], is_kl)
            down += blocks[c, e]
        total -= own[1] * _value(down, _sum(heights) * widths[e], is_kl)
    return total


@inner
def _value(total: float, weight: float, is_kl: bool) -> float:
    mean = _mean(total, weight)
    if is_kl:
        return total * (np.log(mean) - 1) if mean > 0 else 0.0
    return total * mean / 2


@inner
def _mean(total: float, weight: float) -> float:
    return total / weight if weight > 0 else 0.0


@inner
def _sum(values: Array) -> float:
    total = 0.0
    for value in values:
        total += value
    return total
