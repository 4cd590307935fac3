import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.base import clone
from sklearn.datasets import load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import expfam_bregman as eb

X, y = load_iris(return_X_y=True)
PAIRS = [[[0, 0], [2, 0]], [[0, 0], [0, 1]]]
LEARNERS = [
    eb.ITML(n_pairs=100, random_state=0),
    eb.LowRankKernel(n_pairs=100, random_state=0),
    eb.LowRankKernel("von_neumann", n_pairs=100, random_state=0),
]


@pytest.fixture(params=LEARNERS, ids=["itml", "logdet", "von_neumann"])
def learner(request):
    return clone(request.param)


def metric(learner, X, y=y):
    return clone(learner).fit(X, y).metric_


@parametrize_with_checks(LEARNERS)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("load", "limit"), [(load_iris, 0.045), (load_wine, 0.035)])
def test_nearest_neighbour_error_on_raw_features(load, limit):
    model = make_pipeline(eb.ITML(random_state=0), KNeighborsClassifier(4))
    folds = RepeatedStratifiedKFold(n_splits=2, n_repeats=5, random_state=0)
    assert 1 - cross_val_score(model, *load(return_X_y=True), cv=folds).mean() <= limit


@pytest.mark.parametrize(("gamma", "diagonal"), [(1.0, [0.4, 1.6]), (float("inf"), [0.25, 4])])
def test_identical_points(gamma, diagonal):
    pairs = [*PAIRS, [[1, 1], [1, 1]]]
    model = eb.ITML(gamma).fit_pairs(pairs, [1, -1, 1], bounds=(1, 4))
    assert_allclose(model.metric_, np.diag(diagonal), atol=1e-12)
    with pytest.raises(ValueError, match=r"Pair 2 .* identical"):
        model.fit_pairs(pairs, [1, -1, -1], bounds=(1, 4))


def test_copies_of_a_row_with_different_labels(learner):
    assert learner.fit(np.tile(X[[0, 60, 120]], (4, 1)), np.arange(12) % 2).converged_
    with pytest.raises(ValueError, match="identical"):
        learner.fit(np.ones((6, 2)), [0, 1] * 3)


def test_a_contradiction_is_a_compromise_under_slack():
    # a − log a + (a − log a) + (a/4 − log a) is least at 3/2.25.
    model = eb.ITML().fit_pairs([[[0], [1]], [[1], [0]]], [1, -1], bounds=(1, 4))
    assert_allclose(model.metric_, [[3 / 2.25]], rtol=1e-7)


def test_infeasible_hard_constraints_are_refused(learner):
    learner.set_params(gamma=np.inf)
    with pytest.raises(ValueError, match="pairs 0 and 1 contradict"):
        learner.fit_pairs([[[0, 0], [1, 2]], [[1, 2], [0, 0]]], [1, -1], (1, 4))
    with pytest.raises(ValueError, match="infeasible"):  # Against the triangle inequality.
        learner.fit_pairs([[0, 1], [1, 2], [0, 2]], [1, 1, -1], (1, 9), X=np.eye(3))
    with pytest.raises(ValueError, match="infeasible"):
        learner.fit(X, y)


@pytest.mark.parametrize("scale", [1e-30, 1e-3, 1e3, 1e30])
def test_units_change_nothing(learner, scale):
    assert_allclose(metric(learner, X * scale), metric(learner, X), atol=1e-7)


@pytest.mark.parametrize("prior", ["auto", "covariance"])
def test_itml_ignores_the_units_of_each_column(prior):
    model = eb.ITML(prior=prior, random_state=0)
    ratios = pdist(model.fit_transform(X * [1e-9, 1, 1e3, 1e12], y)[:100]) / pdist(
        model.fit_transform(X, y)[:100]
    )
    assert_allclose(ratios, ratios[0], rtol=1e-7)


def test_itml_ignores_shifts():
    model, whole = eb.ITML(random_state=0), np.round(10 * X)
    assert_allclose(metric(model, whole + 1.7e9), metric(model, whole), rtol=1e-12)
    assert_allclose(metric(model, (whole + 1e4).astype("f4")), metric(model, whole), rtol=1e-12)


def test_default_bounds_are_percentiles_between_distinct_points():
    distances = pdist(X, "sqeuclidean")
    model = eb.ITML(prior="identity", random_state=0).fit(np.tile(X, (3, 1)), np.tile(y, 3))
    assert_allclose(model.bounds_, np.percentile(distances[distances > 0], [5, 95]), rtol=0.05)


@pytest.mark.parametrize("prior", ["auto", "identity", "covariance"])
def test_constant_columns(prior):
    model = eb.ITML(prior=prior, random_state=0)
    noisy = np.where(np.arange(150) % 2, 0.1 + 0.2, 0.3)
    wide = metric(model, np.c_[X, np.full(150, 2024), noisy])
    assert_allclose(wide[:4, :4], metric(model, X), atol=1e-7)
    assert_allclose(wide[4:], np.eye(6)[4:], atol=1e-7)


def test_layouts(learner):
    whole = np.round(10 * X)
    locked = np.asfortranarray(whole)
    locked.flags.writeable = False
    for variant in (locked, whole.astype(int), sparse.csr_matrix(whole), pd.DataFrame(whole)):
        assert_allclose(metric(learner, variant), metric(learner, whole), atol=1e-9)


def test_labels_of_any_kind(learner):
    assert_array_equal(metric(learner, X, np.array(["c", "a", "b"])[y]), metric(learner, X))
    assert_array_equal(metric(learner, X, y - 1), metric(learner, X))


def test_unlabelled_rows_join_no_pair():
    model, known = eb.ITML(bounds=(1, 9), random_state=0), np.arange(150) % 5 == 0
    expected = metric(model, X[known], y[known])
    assert_allclose(metric(model, X, np.where(known, y, np.nan)), expected)
    assert_allclose(
        metric(model, X, [c if k else None for c, k in zip(y, known, strict=True)]), expected
    )


@pytest.mark.parametrize("divergence", ["logdet", "von_neumann"])
def test_the_kernel_keeps_its_rank_and_ignores_the_choice_of_factor(divergence):
    model = eb.LowRankKernel(divergence, n_pairs=200, random_state=0)
    spread = np.linalg.qr(np.random.default_rng(0).normal(size=(300, 4)))[0]
    K = model.fit(X, y).kernel(X)
    assert np.linalg.matrix_rank(K) == 4
    assert np.linalg.eigvalsh(K)[0] > -1e-12 * K.max()
    assert_allclose(model.fit(X @ spread.T, y).kernel(X @ spread.T), K, atol=1e-7 * K.max())


def test_pair_distance_agrees_with_the_metric(learner):
    A, move = learner.fit(X, y).metric_, X[0] - X[70]
    assert_allclose(learner.pair_distance([[0, 70]], X=X) ** 2, move @ A @ move)
    assert_allclose(learner.pair_distance([X[[0, 70]]]), pdist(learner.transform(X[[0, 70]])))


def test_memory_does_not_grow_with_all_pairs(learner):
    rng = np.random.default_rng(0)
    learner.set_params(tol=1e-3).fit(X, y)
    tracemalloc.start()
    learner.fit_pairs(rng.normal(size=(2000, 2, 2)), np.arange(2000) % 2)
    learner.fit(rng.normal(size=(20_000, 16)), np.arange(20_000) % 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6


def test_too_few_sweeps_warn(learner):
    with pytest.warns(ConvergenceWarning):
        learner.set_params(max_iter=2).fit(X, y)
    assert (learner.n_iter_, learner.converged_) == (2, False)


def test_frames_are_checked_by_name(learner):
    frame = pd.DataFrame(X, columns=list("abcd"))
    with pytest.raises(ValueError, match="order"):
        learner.fit(frame, y).transform(frame[list("bacd")])
    frame.loc[3, "c"] = np.nan
    with pytest.raises(ValueError, match="row 3, column 'c' is NaN"):
        learner.fit(frame, y)


def test_dask_input_is_refused(learner):
    with pytest.raises(ValueError, match="Dask"):
        learner.fit(pytest.importorskip("dask.array").from_array(X), y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: eb.ITML(0).fit(X, y), "gamma"),
        (lambda: eb.ITML(prior="random").fit(X, y), "prior must be one of"),
        (lambda: eb.ITML(prior=np.eye(3)).fit(X, y), r"shape \(4, 4\)"),
        (lambda: eb.ITML(prior=np.ones((4, 4))).fit(X, y), "positive definite"),
        (lambda: eb.ITML(bounds=(0, 1)).fit(X, y), "two positive"),
        (lambda: eb.ITML().fit(X, np.zeros(150)), "two classes"),
        (lambda: eb.ITML().fit(X, X[:, 0]), "continuous"),
        (lambda: eb.ITML().fit(X, y[:9]), "9 labels"),
        (lambda: eb.ITML().fit(sparse.eye(20_000), np.arange(20_000) % 2), "at most 5000"),
        (lambda: eb.ITML().fit_pairs(PAIRS, [1, 2]), "pair 1 has 2"),
        (lambda: eb.ITML().fit_pairs([[0, 1]], [1]), "no X"),
        (lambda: eb.ITML().fit_pairs([[0, 150]], [1], X=X), "Pair 0 is"),
        (lambda: eb.ITML().fit_constraints(PAIRS, "<=", [1, 0]), "Pair 1 cannot"),
        (lambda: eb.ITML().fit_constraints(PAIRS, "<", 1), "relation must be"),
        (lambda: eb.LowRankKernel("frobenius").fit(X, y), "'logdet' or 'von_neumann'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_any_separable_divergence_lifts_to_matrices():
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    u, v = np.array([0.1, 0.5, 0.9]), np.array([0.3, 0.2, 0.6])
    for name, options in [("bernoulli", {}), ("bose_einstein", {}), ("beta", {"beta": 0.5})]:
        lifted = eb.matrix_divergence(name, **options)((turn * u) @ turn.T, (turn * v) @ turn.T)
        assert_allclose(lifted, eb.divergence(name, **options)(u, v))


def test_saved_and_loaded(learner, tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd"))
    for model in (learner, clone(learner).set_params(gamma=np.inf)):
        model.fit_pairs([[0, 1], [0, 60]], [1, -1], (0.1, 30), X=frame)
        eb.save(model, tmp_path / "model.json")
        assert_array_equal(
            eb.load(tmp_path / "model.json").transform(frame), model.transform(frame)
        )


@pytest.mark.parametrize("scale", [1e-12, 1e-3, 1e3, 1e12])
def test_bounds_far_from_the_units_of_the_data(scale):
    """The optimum has A⁻¹ = I + Σ (1/bound − 1/d)·vvᵀ over the pairs that miss their bounds."""
    rng = np.random.default_rng(0)
    moves, signs = scale * rng.normal(size=(40, 5)) * [1, 1, 1, 1e-4, 1e4], np.tile([1, -1], 20)
    model = eb.ITML().fit_pairs(np.stack([moves, 0 * moves], axis=1), signs, (1, 4))
    mapped = model.transform(moves)
    pulls = 1 / np.where(signs > 0, 1, 4) - 1 / np.sum(mapped**2, axis=1)
    pulls[signs * pulls < 0] = 0
    L = model.components_
    assert_allclose(L @ L.T + mapped.T * pulls @ mapped, np.eye(5), atol=1e-6)
