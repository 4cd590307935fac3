"""Many fits side by side, which end together when one fails or the user interrupts."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.progress import Progress
from expfam_bregman.threads import ordered_map

_THREADED_CELLS = 2000  # Smaller fits spend their time in Python, where threads only queue.


class Watch(Progress):
    """Silent progress, through which the main thread ends the fits that run on others."""

    cancelled = False

    def update(self, iteration: int, objective: float | None = None) -> None:
        if self.cancelled:
            raise InterruptedError


def run_jobs(
    job: Callable[[Any], Any], items: Iterable[Any], rows: Block, n_jobs: int | None, watch: Watch
) -> Iterator[Any]:
    """Map a job that fits ``rows``, on threads where that pays. Leaving early ends the rest."""
    try:
        yield from ordered_map(job, items, n_jobs if rows.X.size > _THREADED_CELLS else 1)
    except BaseException:
        watch.cancelled = True
        raise
