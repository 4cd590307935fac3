import itertools
import threading

import pytest
from joblib import cpu_count
from threadpoolctl import threadpool_info, threadpool_limits

from expfam_bregman.threads import ordered_map, serial_blas, thread_count


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_results_keep_their_order_when_the_first_finishes_last():
    second_done = threading.Event()

    def work(i):
        if i == 0:
            assert second_done.wait(30)
        second_done.set()
        return i

    assert list(ordered_map(work, range(50), 2)) == list(range(50))


def test_only_a_few_items_are_drawn_ahead():
    items = itertools.count()
    results = ordered_map(abs, items, 2)
    assert next(results) == 0
    results.close()
    assert next(items) <= 6


def test_nested_calls_stay_on_their_thread():
    def outer(_):
        return set(ordered_map(lambda _: threading.get_ident(), range(5), 2)), threading.get_ident()

    assert all(inner == {own} for inner, own in ordered_map(outer, range(6), 2))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_failure_reaches_the_caller_and_lifts_the_blas_limit(n_jobs):
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with pytest.raises(ZeroDivisionError):
            list(ordered_map(lambda i: 1 / (i - 3), range(20), n_jobs))
        assert blas_threads() == before


def test_overlapping_users_lift_the_limit_last():
    with threadpool_limits(2, "blas"):
        before, first, second = blas_threads(), serial_blas(), serial_blas()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert 1 in blas_threads()
        second.__exit__(None, None, None)
        assert blas_threads() == before


def test_thread_count():
    cores = cpu_count()
    counts = [thread_count(n) for n in (None, -1, -2, -999, 3)]
    assert counts == [cores, cores, max(1, cores - 1), 1, 3]
    for bad in (0, 1.5, "2"):
        with pytest.raises(ValueError, match="n_jobs"):
            thread_count(bad)
