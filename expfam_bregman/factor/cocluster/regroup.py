"""A way out of a local minimum: dissolve one cluster and split another."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.driver import Run
from expfam_bregman.factor.cocluster.splits import Split

Solve = Callable[[list[Array], Any], Run[Any]]  # From labels, and a state near them.
Splits = Callable[
    [Any], Iterator[list[Split]]
]  # Those worth trying in a state, one or two at once.

_WORTHWHILE = 1e-4  # A smaller relative gain is kept, but starts no new round.


def regroup(
    best: Run[Any],
    losses: Callable[[Any, int], Array],
    weights: Sequence[Array],
    splits: Splits,
    solve: Solve,
    budget: int,
) -> Run[Any]:
    """Mend the usual fault, that one group has two clusters and two groups share one.

    It ends when all proposals around the best run have failed, or the budget is spent.
    """

    def around(state: Any) -> Iterator[list[Array]]:
        old = state.labels
        fallbacks = [_fallbacks(old[a], losses(state, a), weights[a]) for a in (0, 1)]
        for proposal in splits(state):
            labels = list(old)
            for axis, wide, half in proposal:
                seconds, least_missed = fallbacks[axis]
                spare = next(cluster for cluster in least_missed if cluster != wide)
                labels[axis] = np.where(old[axis] == spare, seconds, old[axis])
                labels[axis][half] = spare
            yield labels

    proposals = around(best.state)
    for _ in range(budget):
        if (labels := next(proposals, None)) is None:
            break
        before, run = best.state.objective, solve(labels, best.state)
        best = run if run.state.objective < before else best
        if best.state.objective < (1 - _WORTHWHILE) * before:
            proposals = around(best.state)
    return best


def _fallbacks(labels: Array, losses: Array, weights: Array) -> tuple[Array, Array]:
    """Each row's best other cluster, and the clusters by the rise in loss if they are dissolved."""
    (n, count), others = losses.shape, losses.copy()
    others[np.arange(n), labels] = np.inf
    with np.errstate(invalid="ignore"):
        rises = weights * (others.min(axis=1) - losses[np.arange(n), labels])
    costs = np.bincount(labels, np.where(weights > 0, rises, 0.0), count)
    return others.argmin(axis=1), np.argsort(costs)
