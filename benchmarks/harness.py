"""Timing and printing for the benchmarks."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any


def best_time(job: Callable[[], Any], repeats: int = 3, budget: float = 2.0) -> tuple[float, Any]:
    """The shortest of a few runs in seconds, and the result. Slow jobs are repeated less."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


def take_turns(
    jobs: Sequence[Callable[[], Any]], repeats: int, budget: float
) -> list[tuple[float, Any]]:
    """Each job's shortest time and its result, over two turns of ``best_time``. Slow jobs get one.

    Whichever job is first to touch new memory pays for it, and on a virtual machine that can be
    most of its time. The second turn waits until the other side's BLAS threads stop spinning.
    """

    def rested(job: Callable[[], Any]) -> float:
        time.sleep(0.12)
        return best_time(job, repeats, budget)[0]

    first = [best_time(job, repeats, budget) for job in jobs]
    return [
        (t if t > 6 * budget else min(t, rested(job)), result)
        for job, (t, result) in zip(jobs, first, strict=True)
    ]


def best_times(jobs: Sequence[Callable[[], Any]], repeats: int, budget: float) -> list[float]:
    return [seconds for seconds, _ in take_turns(jobs, repeats, budget)]


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print Markdown row by row, so that a long benchmark shows its results as they come."""
    print("| " + " | ".join(header) + " |\n|" + " --- |" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
