from typing import NamedTuple

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from expfam_bregman.engine import driver


class State(NamedTuple):
    objective: float


def shrinking(rate, limit=1.0):
    return lambda state: State(limit + rate * (state.objective - limit))


@pytest.mark.parametrize("rate", [0.1, 0.9, 0.999])
def test_the_tolerance_bounds_the_distance_to_the_limit_however_slow_the_steps(rate):
    run = driver.iterate(shrinking(rate), State(2.0), stop=driver.settled(1e-6), max_iter=10**5)
    assert run.converged
    assert 1e-6 * rate**3 < run.state.objective - 1 <= 1e-6
    np.testing.assert_allclose(run.history, 1 + rate ** np.arange(run.n_iter + 1))


def test_a_plateau_is_not_convergence():
    stop = driver.settled(1e-6)
    assert not stop(None, [1.0, 1 - 1e-12, 1 - 3e-12])
    assert stop(None, [1.0, 1.0, 1.0])
    assert not stop(None, [np.inf, np.inf, 1.0])
    assert not stop(None, [np.inf, 2.0, 1.0])
    assert not stop(None, [2.0, 1.0, np.nan])


def test_a_scale_lets_an_objective_of_zero_settle():
    stop = driver.settled(1e-6, scale=1.0)
    assert driver.iterate(shrinking(0.5, 0.0), State(1.0), stop=stop, max_iter=30).converged


@pytest.mark.parametrize("max_iter", [0, 1, 5])
def test_max_iter_counts_steps(max_iter):
    run = driver.iterate(shrinking(0.5), State(2.0), stop=lambda *_: False, max_iter=max_iter)
    assert (run.n_iter, run.converged) == (max_iter, False)
    assert run.state.objective == 1 + 0.5**max_iter


def test_converging_on_the_last_step_counts():
    run = driver.iterate(shrinking(0.5), State(2.0), stop=lambda _, h: len(h) == 4, max_iter=3)
    assert run.converged


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_restarts_keep_the_earliest_best_run(n_jobs):
    def solve(start):
        return driver.Run(State(start[1]), np.array([start[0]]), True)

    objectives = [np.nan, 3.0, 1.0, 1.0, 2.0]
    best, found = driver.restart(solve, enumerate(objectives), n_jobs=n_jobs)
    assert best.history.tolist() == [2]
    np.testing.assert_array_equal(found, objectives)
    last, _ = driver.restart(solve, enumerate(objectives), rank=lambda run: -run.history[0])
    assert last.state.objective == 2


def test_the_warning_names_the_solver():
    with pytest.warns(ConvergenceWarning, match="NMF did not converge in 7 iterations"):
        driver.warn_unconverged("NMF", 7)
