"""Hard but ordinary inputs, and scikit-learn's contract, for both estimators."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import kl_div
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

import expfam_bregman as eb


def nmf(divergence="kl", k=2, **options):
    return eb.BregmanNMF(k, divergence, **{"random_state": 0, **options})


def cocluster(divergence="kl", k=2, **options):
    return eb.BregmanCoclustering(k, divergence, **{"random_state": 0, **options})


def approximation(model, X):
    if isinstance(model, eb.BregmanNMF):
        return model.fit_transform(X) @ model.components_
    return model.fit(X).approximation()


def apply(model, X):
    return model.transform(X) if isinstance(model, eb.BregmanNMF) else model.predict(X)


def same_groups(a, b):
    return adjusted_rand_score(a, b) == 1


both = pytest.mark.parametrize("make", [nmf, cocluster])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "model", [eb.BregmanNMF(), eb.BregmanCoclustering(n_init=2)], ids=lambda m: type(m).__name__
)
def test_scikit_learn_checks(model):
    results = check_estimator(model, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@both
@pytest.mark.parametrize("scale", [1e-9, 1e12])
@pytest.mark.parametrize("beta", [0, 0.5, 1, 2])
def test_units(make, beta, scale, C):
    divergence = eb.divergence("beta", beta=beta)
    base, scaled = make(divergence), make(divergence)
    expected = scale * approximation(base, C + 1)
    np.testing.assert_allclose(approximation(scaled, (C + 1) * scale), expected, rtol=1e-5)
    assert scaled.objective_ == pytest.approx(base.objective_ * scale**beta, rel=1e-7, abs=0)


@both
@pytest.mark.parametrize("scale", [1e-200, -1e160])
def test_units_whose_squares_leave_the_floats_are_refused(make, scale, C):
    with pytest.raises(ValueError, match="outside the limits of 1e-100 and 1e100"):
        make("squared").fit(C * scale)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_penalties_have_no_units(scale, C):
    model = nmf(l1=0.05, l2=0.05)
    expected = scale * approximation(model, C + 1)
    np.testing.assert_allclose(approximation(model, (C + 1) * scale), expected, rtol=1e-5)


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
def test_rank_one_with_an_empty_row_and_column(scale, C):
    model, expected = nmf(k=1), np.outer([10, 12, 13, 13, 0], [12, 10, 14, 12, 0]) / 48
    np.testing.assert_allclose(approximation(model, np.pad(C, (0, 1)) * scale), expected * scale)
    assert model.objective_ / scale == pytest.approx(22.233609, abs=1e-6)


@pytest.mark.parametrize("basis", [3, 4, 5])
@pytest.mark.parametrize("divergence", ["kl", "bose_einstein"])
def test_coclusters_with_an_empty_row_and_column(divergence, basis, C):
    X = np.pad(C, (0, 1))
    model = cocluster(divergence, basis=basis).fit(X)
    assert np.isfinite(model.approximation()).all()
    for labels in (model.row_labels_, model.column_labels_):
        assert same_groups(labels[:4], [0, 0, 1, 1])
    if basis == 5:
        assert model.objective_ == pytest.approx(cocluster(divergence).fit(C).objective_)
        assert not model.approximation()[4].any()


@pytest.mark.parametrize("basis", [2, 5, 6])
def test_timestamps_and_distant_columns(basis, C):
    X = np.c_[np.repeat(C, 2, axis=0), np.zeros(8)] + np.random.default_rng(0).normal(
        0, 0.1, (8, 5)
    )
    near, far = X + np.array([0, 0, 0, 0, 1e3]), X + np.array([0, 0, 0, 0, 1.7e9])
    base = cocluster("squared", (2, 3), basis=basis).fit(near)
    for moved in (near + 1.7e9, far):
        model = cocluster("squared", (2, 3), basis=basis).fit(moved)
        assert model.objective_ == pytest.approx(base.objective_, rel=1e-4)
        np.testing.assert_array_equal(model.predict(moved), model.row_labels_)


@both
def test_huge_counts_keep_the_objective_s_digits(make):
    X = np.random.default_rng(0).poisson(1e12 * np.kron([[3, 1], [1, 2]], np.ones((6, 5))))
    model = make()
    expected = eb.divergence("kl")(X, approximation(model, X)).sum()
    assert model.objective_ == pytest.approx(expected, rel=1e-6)


@both
def test_layouts_and_types_give_one_fit_and_stay_unchanged(make, C):
    expected, fortran = approximation(make(), C), np.asfortranarray(C)
    fortran.flags.writeable = False
    halves = sparse.csr_array(
        (np.repeat(C, 2) / 2, np.tile(np.repeat(range(4), 2), 4), range(0, 33, 8))
    )
    for X in (fortran, C.astype(int), C.astype("f4"), C.tolist(), pd.DataFrame(C), halves):
        np.testing.assert_array_equal(approximation(make(), X), expected)
    assert halves.nnz == 32


@both
@pytest.mark.parametrize("divergence", ["kl", "bernoulli"])
def test_an_unseen_word_changes_nothing(make, divergence, C):
    X = np.c_[C if divergence == "kl" else C > 3, np.zeros(4)]
    model = make(divergence).fit(X)
    np.testing.assert_array_equal(apply(model, X + np.array([0, 0, 0, 0, 1])), apply(model, X))


@both
def test_entries_outside_the_domain_are_named_with_a_remedy(make, C):
    frame = pd.DataFrame(C, columns=list("abcd"))
    with pytest.raises(ValueError, match=r"row 0, column 'c' is 0.*floor"):
        make("itakura_saito").fit(frame)
    with pytest.raises(ValueError, match=r"row 0, column 2 is 0.*floor"):
        make("itakura_saito").fit(sparse.csr_array(C))
    with pytest.raises(ValueError, match=r"row 0, column 0 is 2.*Rescale"):
        make("bernoulli").fit(1 + (C > 3))
    with pytest.raises(ValueError, match=r"row 0, column 2 is inf"):
        make("squared").fit(np.where(C == 0, np.inf, C))
    model = make().fit(frame)
    with pytest.raises(ValueError, match=r"Negative values.*row 0, column 'c' is -1"):
        apply(model, frame - 1)
    with pytest.raises(ValueError, match="feature names"):
        apply(model, frame[list("badc")])


@both
def test_refusals(make, C):
    with pytest.raises(ValueError, match="separable"):
        make("logdet").fit(C)
    with pytest.raises(ValueError, match="Dask"):
        make().fit(da.from_array(C))
    with pytest.raises(ValueError, match="Every entry of X is missing"):
        make().fit(C * np.nan)
    for name, value in [("k", 0), ("init", "best"), ("init", (C, C)), ("n_init", 0), ("tol", -1)]:
        with pytest.raises(ValueError, match="must"):
            make(**{name: value}).fit(C)


@both
@pytest.mark.parametrize("divergence", ["kl", "squared", "bernoulli"])
def test_a_matrix_of_zeros(make, divergence):
    model = make(divergence)
    with pytest.warns(UserWarning, match="unused|distinct"):
        assert not approximation(model, np.zeros((5, 4))).any()
    assert model.objective_ == pytest.approx(0, abs=1e-20)


@both
def test_a_single_entry(make):
    np.testing.assert_allclose(approximation(make(k=1), [[3]]), [[3]])


@both
@pytest.mark.parametrize("divergence", ["kl", "squared", "itakura_saito"])
def test_a_wholly_missing_row_and_column(make, divergence, C):
    model, base = make(divergence), make(divergence).fit(C + 1)
    assert np.isfinite(approximation(model, np.pad(C + 1, (0, 1), constant_values=np.nan))).all()
    assert model.objective_ == pytest.approx(base.objective_, rel=1e-3)


@both
def test_seeds_and_threads_give_identical_fits(make):
    X = np.random.default_rng(0).poisson(2, (400, 200))
    one, two = (approximation(make(k=3, n_init=2, tol=1e-3, n_jobs=j), X) for j in (1, 2))
    np.testing.assert_array_equal(one, two)


def test_codes_do_not_depend_on_the_other_rows():
    X, model = np.random.default_rng(0).poisson(3, (30, 8)), nmf(k=4)
    W = model.fit_transform(X)
    singly = np.vstack([model.transform(x[None]) for x in X])
    np.testing.assert_allclose([model.transform(X), singly], [W, W], atol=1e-6 * W.max())


def test_too_few_distinct_rows(C):
    with pytest.warns(UserWarning, match="2 distinct rows"):
        model = cocluster(k=3).fit(C[[0, 0, 0, 3, 3, 3]])
    assert same_groups(model.row_labels_, [0, 0, 0, 1, 1, 1])
    assert model.block_means_.shape == (2, 3)


@pytest.mark.parametrize("basis", range(1, 7))
@pytest.mark.parametrize("divergence", ["kl", "bose_einstein"])
def test_no_cluster_stays_empty(divergence, basis):
    X = np.pad(np.random.default_rng(0).poisson(3, (9, 7)), (0, 2))
    start = np.zeros(11, int), np.zeros(9, int)
    model = cocluster(divergence, (6, 5), basis=basis, init=start).fit(X)
    assert (len(set(model.row_labels_)), len(set(model.column_labels_))) == (6, 5)


@pytest.mark.parametrize("scale", [1, 1e-20, 1e20])
@pytest.mark.parametrize("divergence", ["kl", "squared", "itakura_saito"])
def test_weights_are_repeats_and_a_weightless_outlier_is_nothing(divergence, scale):
    rng = np.random.default_rng(0)
    X, repeats = rng.gamma(2, size=(12, 8)), rng.integers(1, 4, 12)
    base = cocluster(divergence, 3, n_init=3).fit(np.repeat(X, repeats, axis=0))
    X = np.r_[X, [np.arange(1, 9) * 1e12]]
    model = cocluster(divergence, 3, n_init=3).fit(X, sample_weight=np.r_[repeats, 0] * scale)
    found = np.repeat(model.approximation()[:12], repeats, axis=0)
    np.testing.assert_allclose(found, base.approximation(), rtol=1e-7)
    assert model.objective_ / scale == pytest.approx(base.objective_, rel=1e-9)
    assert model.row_labels_[12] == model.predict(X[12:])[0]


def test_only_weighted_entries_are_checked():
    X, weights = np.ones((9, 8)), sparse.csr_array(np.eye(9, 8))
    X[0, 1] = X[4, 4] = -1
    for given in (weights, np.ones((9, 8)) - np.eye(9, 8, 1)):
        with pytest.raises(ValueError, match="row 4, column 4 is -1"):
            cocluster().fit(X, entry_weight=given)
    with pytest.raises(ValueError, match="shape of X"):
        cocluster().fit(X, entry_weight=weights.T)


def test_wide_binary_data():
    i, j = np.indices((20, 5000))
    model = cocluster("bernoulli", basis=2).fit(((i < 10) == (j < 2500)) ^ ((i + j) % 5 == 0))
    assert same_groups(model.row_labels_, np.arange(20) < 10)
    np.testing.assert_allclose(model.block_means_, [[0.8, 0.2], [0.2, 0.8]])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        nmf(k=5, max_iter=5),
        nmf("squared", 5, max_iter=5),
        cocluster(k=5, n_init=1, max_iter=3),
        cocluster("squared", 5, basis=6, n_init=1, max_iter=3),
        cocluster("bernoulli", 5, n_init=1, max_iter=2),
    ],
)
def test_a_large_sparse_matrix_is_never_densified(model):
    X = sparse.random_array((20_000, 20_000), density=1e-4, rng=0, format="csr").sign()
    model.fit(X[:500, :500])
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def test_a_projection_too_large_is_refused():
    X = sparse.random_array((20_000, 20_000), density=1e-4, rng=0)
    with pytest.raises(ValueError, match="Use basis 2, 3 or 4"):
        cocluster("bose_einstein").fit(X)


@both
def test_saving(make, C, tmp_path):
    X = np.pad(C, (0, 1))
    model = make().fit(X)
    eb.save(model, tmp_path / "model.json")
    loaded = eb.load(tmp_path / "model.json")
    np.testing.assert_array_equal(apply(loaded, X), apply(model, X))
    if make is cocluster:
        np.testing.assert_array_equal(loaded.approximation(), model.approximation())


@both
def test_a_family_stands_for_its_divergence(make, C):
    model = make(eb.Poisson())
    assert kl_div(C, approximation(model, C)).sum() == pytest.approx(model.objective_)
    half, whole = make(eb.Gaussian(variance=1.0)).fit(C), make("squared").fit(C)
    assert half.objective_ == pytest.approx(whole.objective_ / 2)
