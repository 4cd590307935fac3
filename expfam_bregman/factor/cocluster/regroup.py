"""Escape the usual local minimum, in which one group has two clusters and two groups share one."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.driver import Run
from expfam_bregman.factor.cocluster.solver import Search, State
from expfam_bregman.factor.cocluster.start import Points

_TRIES = 2  # Proposals for each side of one clustering.
_WORTHWHILE = 1e-4  # A smaller relative gain is kept, but starts no new round.


def regroup(
    best: Run[State],
    search: Search,
    points: Sequence[Points],
    solve: Callable[[list[Array]], Run[State]],
    budget: int,
) -> Run[State]:
    """Solve from proposals around the best run, until all of them fail or the budget is spent."""
    proposals = _proposals(best.state, search, points)
    for _ in range(budget):
        if (labels := next(proposals, None)) is None:
            break
        before, best = (
            best.state.objective,
            min(best, solve(labels), key=lambda r: r.state.objective),
        )
        if best.state.objective < (1 - _WORTHWHILE) * before:
            proposals = _proposals(best.state, search, points)
    return best


def _proposals(state: State, search: Search, points: Sequence[Points]) -> Iterator[list[Array]]:
    layout = state.layout
    rows, columns = layout.rows.labels, layout.columns.labels
    losses = search.score(layout.T, search.basis.T, state.terms.T).losses
    by_rows = _regrouped(rows, state.scores.losses, layout.rows.table.u, points[0])
    by_columns = _regrouped(columns, losses, layout.columns.table.u, points[1])
    for _ in range(_TRIES):
        yield from ([labels, columns] for labels in islice(by_rows, 1))
        yield from ([rows, labels] for labels in islice(by_columns, 1))


def _regrouped(labels: Array, losses: Array, weights: Array, points: Points) -> Iterator[Array]:
    """Dissolve the cluster that is missed least, and split another, the most stretched first."""
    (n, count), others = losses.shape, losses.copy()
    if count < 3:
        return
    others[np.arange(n), labels] = np.inf
    with np.errstate(invalid="ignore"):
        rises = weights * (others.min(axis=1) - losses[np.arange(n), labels])
    costs = np.bincount(labels, np.where(weights > 0, rises, 0.0), count)
    splits = [_split(points, np.flatnonzero(labels == cluster)) for cluster in range(count)]
    for wide in np.argsort([-stretch for stretch, _ in splits], kind="stable"):
        if (half := splits[wide][1]).size:
            spare = next(cluster for cluster in np.argsort(costs) if cluster != wide)
            proposal = np.where(labels == spare, others.argmin(axis=1), labels)
            proposal[half] = spare
            yield proposal


def _split(points: Points, members: Array) -> tuple[float, Array]:
    """The scatter along a cluster's longest axis, and the members on one side of its centre."""
    x, w = points.coordinates[members], points.weights[members]
    if np.count_nonzero(w) < 2:
        return 0.0, members[:0]
    x = x - w @ x / w.sum()
    stretches, axes = np.linalg.eigh((x.T * w) @ x)
    return stretches[-1], members[x @ axes[:, -1] > 0]
