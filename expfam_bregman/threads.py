"""One level of threads, with results in a fixed order so that the thread count changes nothing."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice, pairwise
from numbers import Integral
from typing import Any

from threadpoolctl import ThreadpoolController
lazy from joblib import cpu_count

_local = threading.local()
_lock = threading.Lock()
_limits: list[Any] = []


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  Loads the BLAS that numba calls, so that the limit reaches it.

    return ThreadpoolController()


@cache
def _cores() -> int:
    return cpu_count()


def thread_count(n_jobs: int | None) -> int:
    """None and −1 mean every core, −2 all but one, and so on."""
    if n_jobs is None:
        return _cores()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, _cores() + 1 + int(n_jobs))


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. The limit is process-wide, so the last user to leave lifts it."""
    with _lock:
        _limits.append(None if _limits else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            if limit := _limits.pop():
                limit.restore_original_limits()


def spans(n_rows: int, at_most: int) -> list[slice]:
    """Slices of nearly equal length. They depend on the data alone, never on the threads."""
    count = max(1, -(-n_rows // max(1, at_most)))
    return [slice(*ends) for ends in pairwise(n_rows * i // count for i in range(count + 1))]


def ordered_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None = None
) -> Iterator[Result]:
    """Like ``map``, on threads, with only a few items in flight. Nested calls run serially."""
    n_threads, items = thread_count(n_jobs), iter(items)
    head = list(islice(items, 2))
    with serial_blas():
        if n_threads == 1 or len(head) < 2 or getattr(_local, "is_worker", False):
            yield from map(function, chain(head, items))
            return
        pool = _pool(n_threads, os.getpid())
        pending: deque[Future[Result]] = deque()
        try:
            for item in chain(head, items):
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * n_threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


@cache
def _pool(n_threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(n_threads, initializer=lambda: setattr(_local, "is_worker", True))
