"""Lloyd's iteration beyond one sitting: on the batches of a stream, or resumed from a file."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.checkpoint import Checkpoint
from expfam_bregman.engine.driver import Run
from expfam_bregman.engine.progress import Progress
from expfam_bregman.mixture.kmeans_starts import Found
from expfam_bregman.mixture.lloyd import Partition, Passes, Table, lloyd, reseed


def absorb(batch: Table, centers: Array, weights: Array) -> tuple[Array, Array]:
    """Each centre as the mean of all rows that it was ever given, and the weights of those.

    A centre that has had none moves to the row of the batch that is farthest from its own.
    """
    passes = Passes(batch)
    state = lloyd(passes, centers, max_iter=0).state
    total = weights + state.weights
    share = np.divide(state.weights, total, out=np.zeros_like(total), where=total > 0)
    means = np.clip(centers + share[:, None] * (state.means - centers), *batch.limits)
    if not total.all():
        means[total == 0] = reseed(passes, replace(state, means=means, weights=total))[total == 0]
    return means, total


def resumable(
    passes: Passes,
    start: Callable[[], Found],
    checkpoint: Checkpoint,
    *,
    max_iter: int,
    tol: float,
    progress: Progress,
) -> tuple[Found, Run[Partition]]:
    """Lloyd's iteration from where the checkpoint left it, or else from ``start()``."""
    table = passes.table
    summary = [table.source.n_rows, table.total, table.size]
    checkpoint.require_same_data("k-means", summary, [0, table.size, table.size])
    if saved := checkpoint.get("k-means"):
        found = Found(saved["centers"], *saved["starts"].tolist())
        history = saved["history"].tolist()
    else:
        found, history = start(), []
    earlier = list(history)

    def record(centers: Array) -> None:
        starts = found.n_starts, found.n_best
        checkpoint.put("k-means", {"centers": centers, "starts": starts, "history": history})

    def leaving(state: Partition) -> None:
        record(state.centers)
        history.append(state.objective)

    record(found.centers)
    progress.stage = "all rows"
    left = max_iter - len(earlier)
    run = lloyd(passes, found.centers, max_iter=left, tol=tol, progress=progress, leaving=leaving)
    return found, replace(run, history=np.concatenate([earlier, run.history]))
