"""A way out of a local minimum: dissolve one cluster and split another."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.driver import Run
from expfam_bregman.factor.cocluster.start import Points

Solve = Callable[[list[Array], Any], Run[Any]]  # From labels, and a state near them.

_TRIES = 2  # Proposals for each side of one clustering.
_WORTHWHILE = 1e-4  # A smaller relative gain is kept, but starts no new round.


def regroup(
    best: Run[Any],
    losses: Callable[[Any, int], Array],
    weights: Sequence[Array],
    points: Sequence[Points],
    solve: Solve,
    budget: int,
) -> Run[Any]:
    """Mend the usual fault, that one group has two clusters and two groups share one.

    It ends when all proposals around the best run have failed, or the budget is spent.
    """

    def around(state: Any) -> Iterator[list[Array]]:
        rows, columns = state.labels
        by_rows, by_columns = (
            _regrouped(state.labels[a], losses(state, a), weights[a], points[a]) for a in (0, 1)
        )
        for _ in range(_TRIES):
            yield from ([labels, columns] for labels in islice(by_rows, 1))
            yield from ([rows, labels] for labels in islice(by_columns, 1))

    proposals = around(best.state)
    for _ in range(budget):
        if (labels := next(proposals, None)) is None:
            break
        before, run = best.state.objective, solve(labels, best.state)
        best = run if run.state.objective < before else best
        if best.state.objective < (1 - _WORTHWHILE) * before:
            proposals = around(best.state)
    return best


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
