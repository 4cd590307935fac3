import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import expfam_bregman as eb

ITEMS = np.indices((2,) * 4).reshape(4, -1).T
H = np.c_[np.ones(16), ITEMS]
SHARES = np.array([40, 14, 12, 6, 15, 7, 6, 11, 13, 5, 7, 12, 6, 13, 10, 33]) / 210
DENSE = np.einsum("kl,yi->ykli", np.eye(2), H).reshape(16, 2, 10)


@pytest.mark.parametrize(
    ("divergence", "objective"),
    [
        ("kl", 0.00259421085536),
        ("bernoulli", 0.00209255855831),
        ("bose_einstein", 0.00318153778375),
    ],
)
def test_default_starts_find_the_two_classes(divergence, objective):
    fit = eb.amis(DENSE, SHARES, divergence, n_init=2, random_state=0)
    assert_allclose(fit.objective, objective, atol=1e-10)
    assert_allclose(fit.memberships * SHARES[:, None], fit.p)
    assert fit.residual <= 1e-11


@pytest.mark.parametrize("forward", ["newton", "scaling"])
def test_class_features_equal_the_dense_array(forward):
    options = {"start": np.linspace(-1, 1, 10), "max_iter": 2, "forward": forward}
    with pytest.warns(ConvergenceWarning):
        dense, lean = (
            eb.amis(f, SHARES, forward_steps=4, **options) for f in [DENSE, eb.ClassFeatures(H, 2)]
        )
    assert_allclose(lean.multipliers, dense.multipliers)
    assert not lean.converged


def test_slow_em_converges_by_default():
    deaths, days = np.arange(40), np.zeros(40)
    days[:10] = [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]
    features = eb.ClassFeatures(np.c_[np.ones(40), deaths], 2)
    q0 = stats.poisson.pmf(deaths, 1)[:, None]
    fit = eb.amis(features, days / days.sum(), q0=q0, n_init=2, random_state=0)
    assert_allclose(days @ np.log(fit.q.sum(axis=1)), -1989.945860, atol=1e-5)


def test_the_lmb_rule_picks_the_distinct_solution_nearest_to_q0():
    y = np.linspace(-3, 3, 25)
    bumps = [0.36, 0.33, 0.31] @ stats.norm.pdf(y, [[-2], [0], [2]], 0.25)
    given = eb.ClassFeatures(y[:, None] ** [0, 1, 2], 2), bumps / bumps.sum()
    best, lmb = (eb.amis(*given, select=rule, random_state=0, tol=1e-8) for rule in ["fit", "lmb"])
    table = lmb.restarts
    assert best.objective == table.objective.min() < lmb.objective - 1e-3
    assert lmb.divergence_to_q0 == table.divergence_to_q0[table.converged & table.distinct].min()


def test_a_symmetric_start_stays_symmetric_and_is_marked():
    fit = eb.amis(DENSE, SHARES, start=np.zeros(10))
    assert_allclose(fit.q[:, 0], fit.q[:, 1])
    assert not fit.restarts.distinct[0]


@pytest.mark.parametrize("divergence", ["kl", "itakura_saito", "squared_nonneg"])
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_are_immaterial(divergence, unit):
    options = {"n_init": 2, "random_state": 0, "tol": 1e-9}
    plain = eb.amis(DENSE, SHARES, divergence, **options)
    scaled = eb.amis(DENSE * np.logspace(-5, 5, 10), SHARES * unit, divergence, **options)
    assert_allclose(scaled.q.sum(axis=1) / unit, plain.q.sum(axis=1), atol=1e-5)


def test_threads_change_nothing():
    fits = [eb.amis(DENSE, SHARES, n_init=3, random_state=1, n_jobs=n) for n in (1, 2)]
    assert_array_equal(fits[0].q, fits[1].q)


def test_a_missing_constant_is_appended():
    features = np.random.default_rng(0).normal(size=(16, 2, 3))
    fit = eb.amis(features, 7 * SHARES, start=np.zeros(3))
    assert len(fit.multipliers) == 4
    assert_allclose(fit.q.sum(), 7)
    bare = eb.amis(features, SHARES, start=np.zeros(3), add_constant=False)
    assert len(bare.multipliers) == 3


@pytest.mark.parametrize("features", [DENSE, eb.ClassFeatures(H, 2)])
@pytest.mark.parametrize("divergence", ["kl", "bernoulli", "bose_einstein"])
@pytest.mark.parametrize("answer", [0, 1])
def test_an_item_that_never_varies_puts_the_moments_on_the_boundary(features, divergence, answer):
    empirical = SHARES * (ITEMS[:, 1] == answer)
    with pytest.raises(ValueError, match=r"boundary.*features? .*smoothing"):
        eb.amis(features, empirical, divergence)


def test_smoothing_moves_the_moments_off_the_boundary():
    fit = eb.amis(DENSE, SHARES * ITEMS[:, 1], smoothing=1e-6, n_init=1, random_state=0, tol=1e-8)
    assert fit.converged
    assert 0 < fit.q[ITEMS[:, 1] == 0].sum() < 1e-6


@pytest.mark.parametrize("divergence", ["kl", "itakura_saito", "bernoulli", "bose_einstein"])
@pytest.mark.parametrize("method", ["newton", "scaling"])
def test_the_forward_projection_refuses_moments_on_or_past_the_boundary(divergence, method):
    model = eb.AdditiveModel(np.c_[np.ones(6), np.arange(6)][:, None], divergence)
    for mean in [0, 5, 5.5]:
        with pytest.raises(ValueError, match="boundary"):
            model.forward([0.5, 0.5 * mean], method=method)
    assert_allclose(model.moments(model.forward([0.5, 1e-9]).point), [0.5, 1e-9], rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"divergence": "itakura_saito", "start": np.full(10, 50)}, "start lies outside.*y = 0"),
        ({"start": np.full(10, 1e3)}, "start lies outside"),
        ({"start": [0, 1]}, r"start must have shape \(10,\)"),
        ({"divergence": "bernoulli", "empirical": 210 * SHARES}, "row 0.*stay below 2"),
        ({"empirical": SHARES - 0.03}, "row 3.*Negative"),
        ({"empirical": np.r_[SHARES[:-1], np.nan]}, "row 15.*finite"),
        ({"empirical": 0 * SHARES}, "zero everywhere"),
        ({"empirical": SHARES[1:]}, "empirical must have shape"),
        ({"features": H}, "features must have shape"),
        ({"features": np.where(DENSE, np.nan, 0)}, "features cannot take missing"),
        ({"features": eb.ClassFeatures(ITEMS, 2)}, "column of ones"),
        ({"q0": 0}, "q0 needs values"),
        ({"q0": np.ones(3)}, "q0 must have shape"),
        ({"weights_z": [1, 0]}, "weights_z must be positive"),
        ({"divergence": "logdet"}, "separable"),
        ({"forward": "gis"}, "forward must be one of"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        eb.amis(**{"features": DENSE, "empirical": SHARES} | change)


def test_the_complete_data_principle_under_kl_is_logistic_regression():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 2))
    label = (X @ [1, -1] + rng.logistic(size=80) > 0) * 1
    features = np.stack([np.zeros((80, 3)), np.c_[np.ones(80), X]], axis=1)
    fit = eb.minimum_bregman(features, np.eye(2)[label] / 80)
    peer = LogisticRegression(alpha=0.0, tol=1e-12, solver="newton-cholesky").fit(X, label)
    assert_allclose(fit.multipliers, np.r_[peer.intercept_, peer.coef_[0]], atol=1e-7)
    with pytest.raises(ValueError, match="boundary"):
        eb.minimum_bregman(features, np.eye(2)[(X[:, 0] > 0) * 1] / 80)


@pytest.mark.parametrize("divergence", ["kl", "squared", "itakura_saito", "bernoulli"])
@pytest.mark.parametrize("conditional", [True, False])
def test_the_complete_data_principle_keeps_the_moments(divergence, conditional):
    joint = np.random.default_rng(0).uniform(0.01, 0.1, (16, 2))
    fit = eb.minimum_bregman(DENSE, joint, divergence, conditional=conditional)
    assert_allclose(np.tensordot(fit.point, DENSE), np.tensordot(joint, DENSE))
    assert np.allclose(fit.point.sum(axis=1), joint.sum(axis=1)) == conditional
