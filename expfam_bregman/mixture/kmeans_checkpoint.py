"""Lloyd's iteration, recorded in a file from which it can resume."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.checkpoint import Checkpoint
from expfam_bregman.engine.driver import Run
from expfam_bregman.engine.progress import Progress
from expfam_bregman.mixture.kmeans_starts import Found
from expfam_bregman.mixture.lloyd import Partition, Passes, lloyd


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
