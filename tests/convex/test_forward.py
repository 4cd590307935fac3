import numpy as np
import pytest
from scipy import sparse

import expfam_bregman as eb
from expfam_bregman.convex import forward
from expfam_bregman.convex.forward import project_forward
from expfam_bregman.convex.generators import Burg, Entropy, Power

NAMES = ["kl", "squared", "itakura_saito", "bernoulli", "bose_einstein"]
GENERATORS = [eb.divergence(name).generator for name in NAMES] + [Power(1.5), Power(2.0)]
each_generator = pytest.mark.parametrize("generator", GENERATORS, ids=repr)


@pytest.fixture(params=["direct", "iterative"])
def solver(request, monkeypatch):
    if request.param == "iterative":
        monkeypatch.setattr(forward, "_DIRECT_LIMIT", 0)


@each_generator
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_moments_are_matched_by_an_additive_model(generator, layout, solver):
    rng = np.random.default_rng(0)
    F = rng.normal(size=(40, 5)) * [1e-6, 1, 1, 1e3, 1e6]
    F = np.c_[F, F[:, 1] + F[:, 2], np.ones(40), np.zeros(40)]
    truth, prior, w = rng.uniform(0.05, 0.9, (3, 40))
    fit = project_forward(generator, layout(F), (w * truth) @ F, generator.gradient(prior), w)
    assert fit.converged
    np.testing.assert_allclose((w * fit.point) @ F, (w * truth) @ F, rtol=1e-7)
    np.testing.assert_allclose(
        fit.natural, generator.gradient(prior) + F @ fit.multipliers, atol=1e-8
    )
    np.testing.assert_allclose(fit.point, generator.conjugate.gradient(fit.natural))


@each_generator
@pytest.mark.parametrize("n_features", [6, 30])
def test_upper_bounds_satisfy_the_optimality_conditions(generator, n_features, solver):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        F, (truth, prior) = rng.normal(size=(12, n_features)), rng.uniform(0.05, 0.9, (2, 12))
        at_most = np.arange(n_features) % 6 > 0
        bound = truth @ F + at_most * rng.uniform(0, 0.3, n_features)
        fit = project_forward(generator, F, bound, generator.gradient(prior), at_most=at_most)
        gap = fit.point @ F - bound
        assert fit.converged
        assert (fit.multipliers[at_most] <= 0).all()
        assert gap.max() < 1e-8
        assert np.abs(gap * fit.multipliers).max() < 1e-7


@pytest.mark.parametrize("generator", [Entropy(), Burg()])
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_prior_may_be_in_other_units(generator, unit):
    F = np.c_[np.ones(6), np.arange(6)]
    natural0 = generator.gradient(np.ones(6))
    fit = project_forward(generator, F, [unit, 3.5 * unit], natural0)
    plain = project_forward(generator, F, [1, 3.5], natural0)
    assert fit.converged
    np.testing.assert_allclose(fit.point / unit, plain.point, rtol=1e-3)


def test_margins_under_kl_give_the_independence_table_even_with_an_empty_row():
    rows, columns = np.array([3.0, 0, 7]), np.array([4.0, 6])
    F = np.c_[np.kron(np.eye(3), np.ones((2, 1))), np.tile(np.eye(2), (3, 1))]
    fit = project_forward(Entropy(), F, np.r_[rows, columns], 0.0)
    assert fit.converged
    np.testing.assert_allclose(fit.point, np.outer(rows, columns).ravel() / 10, atol=1e-8)


def test_boundary_cells_stay_and_weightless_cells_follow():
    fit = project_forward(Entropy(), np.ones((4, 1)), [6], [-np.inf, 0, 0, 0], [1, 1, 1, 0])
    np.testing.assert_allclose(fit.point, [0, 3, 3, 3])


@pytest.mark.parametrize("moments", [[1, 7, 1], [1, 3, 2], [-1, 3, -1]])
def test_unattainable_moments_do_not_converge(moments, solver):
    F = np.c_[np.ones(6), np.arange(6), np.ones(6)]
    assert not project_forward(Entropy(), F, moments, 0.0, max_iter=30).converged


def test_a_start_outside_the_domain_is_refused():
    with pytest.raises(ValueError, match="start lies outside"):
        project_forward(Burg(), np.ones((3, 1)), [1], -1.0, start=[2.0])


@pytest.mark.parametrize("seed", range(6))
def test_saturated_bernoulli_cells_do_not_turn_rounding_into_steps(seed):
    """The margins of a table of zeros and ones, most of which they force."""
    rng = np.random.default_rng(seed)
    table = np.add.outer(rng.normal(size=12), rng.normal(size=9)) > 0.3 * rng.normal(size=(12, 9))
    F = np.c_[np.kron(np.eye(12), np.ones((9, 1))), np.tile(np.eye(9), (12, 1))]
    generator = eb.divergence("bernoulli").generator
    fit = project_forward(generator, F, table.ravel() @ F, 0.0, tol=1e-12)
    assert fit.converged
    again = project_forward(generator, F, table.ravel() @ F, fit.natural, tol=0.0, max_iter=5)
    np.testing.assert_allclose(again.point @ F, table.ravel() @ F, atol=1e-10)
    assert np.abs(again.multipliers).max() < 100
