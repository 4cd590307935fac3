"""Solved problems whose values were checked with SLSQP, BFGS and mpmath."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import expfam_bregman as eb

PROBLEMS = json.loads(Path(__file__).with_name("reference.json").read_text())["problems"]
SOLVED = [
    pytest.param(problem, name, case, id=f"{problem['name']}-{name}")
    for problem in PROBLEMS
    for name, case in problem["generators"].items()
    if "limit" in case
]


def arguments(problem, name):
    return {"divergence": name} | {
        key: problem[key] for key in ["features", "q0", "weights_y", "weights_z"]
    }


def close(actual, expected, atol=1e-9):
    assert_allclose(actual, expected, rtol=0, atol=atol)


def test_every_case_is_there():
    assert len(SOLVED) == 22


@pytest.mark.parametrize(("problem", "name", "case"), SOLVED)
def test_first_steps(problem, name, case):
    model, start = eb.AdditiveModel(**arguments(problem, name)), case["start"]["lam"]
    close(model.density(start), case["start"]["q"])
    p = model.backward(start, problem["empirical"])
    close(p, case["first_backward"]["p"])
    close(model.moments(p), case["first_backward"]["moments"])
    close(model.objective(p, start), case["first_backward"]["objective"])
    fit = model.forward(model.moments(p), start)
    close(fit.multipliers, case["first_forward"]["lam"])
    close(fit.point, case["first_forward"]["q"])
    close(model.objective(p, fit.multipliers), case["first_forward"]["objective"])
    if "first_scaling_step" in case:
        fit = model.forward(model.moments(p), start, "scaling", max_iter=1)
        close(fit.multipliers, case["first_scaling_step"]["lam"])
        close(model.objective(p, fit.multipliers), case["first_scaling_step"]["objective"])


@pytest.mark.parametrize(("problem", "name", "case"), SOLVED)
def test_limit(problem, name, case):
    limit, start = case["limit"], case["start"]["lam"]
    fit = eb.amis(empirical=problem["empirical"], start=start, **arguments(problem, name))
    assert fit.converged
    close(fit.history[0], case["first_backward"]["objective"])
    for field in ["q", "p", "objective", "divergence_to_q0"]:
        close(getattr(fit, field), limit[field], 1e-7)
    close(fit.multipliers, limit["lam"], 1e-5 * np.abs(limit["lam"]).max())


@pytest.mark.parametrize("name", list(PROBLEMS[2]["generators"])[:5])
def test_iterative_scaling_reaches_the_same_limit(name):
    problem = PROBLEMS[2]
    case = problem["generators"][name]
    start = case["start"]["lam"]
    fit = eb.amis(
        empirical=problem["empirical"], start=start, forward="scaling", **arguments(problem, name)
    )
    close(fit.q, case["limit"]["q"], 1e-7)


def test_a_zero_under_itakura_saito_is_refused_unless_smoothed():
    problem = PROBLEMS[3]
    given = {"empirical": problem["empirical"], **arguments(problem, "itakura_saito")}
    with pytest.raises(ValueError, match=r"is 0 in row 2.*smoothing"):
        eb.amis(**given)
    assert eb.amis(**given, smoothing=0.05, n_init=1, random_state=0).converged
