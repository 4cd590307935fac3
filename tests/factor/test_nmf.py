"""The mathematics of NMF, against textbook formulas, SciPy and scikit-learn."""

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import cosine_similarity

import expfam_bregman as eb
from expfam_bregman.factor.inputs import entrywise_divergence, split_missing
from expfam_bregman.factor.nmf.blocks import Block
from expfam_bregman.factor.nmf.losses import Loss, Penalty

NAMES = [
    "squared",
    "kl",
    "itakura_saito",
    "bernoulli",
    "bose_einstein",
    "beta 0.5",
    "beta -1",
    "beta 3",
    "own",
]


def low_rank(rng, shape=(24, 15), gaps=0.0):
    """Noisy entries in (0, 1) around a matrix of rank three."""
    means = rng.dirichlet(np.ones(3), shape[0]) @ rng.uniform(0.05, 0.95, (3, shape[1]))
    return np.where(rng.random(shape) < gaps, np.nan, rng.beta(30 * means, 30 * (1 - means)))


@pytest.mark.parametrize(("gaps", "l1", "l2"), [(0, 0, 0), (0.15, 0, 0), (0, 0.004, 0.002)])
@pytest.mark.parametrize("name", NAMES)
def test_the_objective_never_rises_and_is_the_documented_one(name, gaps, l1, l2, losses):
    divergence, loss = losses[name]
    X = low_rank(np.random.default_rng(len(name)), gaps=gaps)
    model = eb.BregmanNMF(3, divergence, l1=l1, l2=l2, random_state=0)
    W, H = model.fit_transform(X), model.components_
    assert min(W.min(), H.min()) >= 0
    assert model.converged_
    assert (np.diff(model.history_) <= 0).all()
    assert model.objective_ <= model.history_[-1] * (1 + 1e-8)

    mean, h = np.nanmean(X), 1e-5
    scale, size = mean**2 * 2 * loss(mean + h, mean) / h**2, np.sqrt(mean / 3)
    penalty = sum(
        count / 3 * scale * (l1 * F / size + l2 * (F / size) ** 2 / 2).sum()
        for count, F in ((X.shape[1], W), (X.shape[0], H))
    )
    expected = np.nansum(loss(X, W @ H)) + penalty
    assert model.objective_ == pytest.approx(expected, rel=1e-4 if l1 else 1e-9)
    np.testing.assert_allclose(model.transform(X), W, atol=1e-9 * W.max())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", NAMES)
def test_the_history_is_the_divergence_of_real_factors(name, losses):
    divergence, loss = losses[name]
    rng = np.random.default_rng(0)
    X, start = low_rank(rng), (rng.uniform(0.1, 0.5, (24, 3)), rng.uniform(0.1, 0.5, (3, 15)))
    model = eb.BregmanNMF(3, divergence, init=start, max_iter=3)
    W = model.fit_transform(X)
    assert model.history_[0] == pytest.approx(loss(X, start[0] @ start[1]).sum(), rel=1e-10)
    assert loss(X, W @ model.components_).sum() <= model.history_[-1] < model.history_[0]


@pytest.mark.parametrize("name", NAMES)
def test_a_general_optimiser_cannot_improve_the_fit(name, losses):
    divergence, loss = losses[name]
    X = low_rank(np.random.default_rng(1), (10, 7), gaps=0.1 * (len(name) % 2))
    model = eb.BregmanNMF(2, divergence, tol=1e-10, max_iter=5000, random_state=0)
    W = model.fit_transform(X)
    found = optimize.minimize(
        lambda p: np.nansum(
            loss(X, np.clip(p[:20].reshape(10, 2) @ p[20:].reshape(2, 7), 1e-9, None))
        ),
        np.r_[W.ravel(), model.components_.ravel()],
        method="SLSQP",
        bounds=[(0, None)] * 34,
    )
    assert model.objective_ == pytest.approx(found.fun, rel=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("beta", "solver"), [(2, "cd"), (1, "mu"), (0, "mu"), (0.5, "mu")])
def test_defaults_do_as_well_as_scikit_learn(beta, solver):
    X = low_rank(np.random.default_rng(2), (60, 40))
    peer = NMF(3, beta_loss=beta, solver=solver, random_state=0).fit(X)
    model = eb.BregmanNMF(3, eb.divergence("beta", beta=beta), random_state=0).fit(X)
    assert model.objective_ <= peer.reconstruction_err_**2 / 2 * (1 + 1e-4)


def test_squared_codes_are_non_negative_least_squares():
    rng = np.random.default_rng(3)
    model = eb.BregmanNMF(4, "squared", random_state=0).fit(rng.random((30, 12)))
    new = rng.normal(0.3, 1, (10, 12))
    expected = [optimize.nnls(model.components_.T, x)[0] for x in new]
    np.testing.assert_allclose(model.transform(new), expected, atol=1e-8)


@pytest.mark.parametrize("gaps", [0, 0.02])
@pytest.mark.parametrize("name", ["squared", "kl", "bernoulli", "beta 0.5"])
def test_sparse_matrices(name, gaps, losses):
    divergence, loss = losses[name]
    rng = np.random.default_rng(4)
    X = (rng.random((50, 40)) < np.kron(0.3 * np.eye(2) + 0.01, np.ones((25, 20)))).astype(float)
    X[rng.random(X.shape) < gaps] = np.nan
    model = eb.BregmanNMF(2, divergence, random_state=0)
    W = model.fit_transform(sparse.csc_matrix(X))
    with np.errstate(all="ignore"):
        assert model.objective_ == pytest.approx(
            np.nansum(loss(X, W @ model.components_)), rel=1e-8
        )
    groups = W.argmax(axis=1)
    assert np.mean(groups == np.repeat([groups[0], 1 - groups[0]], 25)) >= 0.96
    np.testing.assert_allclose(model.transform(X), W, atol=1e-9 * W.max())


@pytest.mark.parametrize("name", ["squared", "kl", "itakura_saito", "bose_einstein"])
def test_missing_entries_of_an_exact_product_are_recovered(name):
    rng = np.random.default_rng(5)
    full = rng.gamma(1, size=(30, 2)) @ rng.gamma(1, size=(2, 20))
    model = eb.BregmanNMF(2, name, random_state=0)
    W = model.fit_transform(np.ma.masked_array(full, rng.random(full.shape) < 0.25))
    np.testing.assert_allclose(model.inverse_transform(W), full, atol=2e-3 * full.max())


def test_l1_makes_factors_sparse_and_warns_of_unused_components():
    X = np.random.default_rng(6).gamma(0.5, size=(40, 30))
    free, held = (eb.BregmanNMF(4, "squared", l1=l1, random_state=0).fit(X) for l1 in (0, 0.3))
    assert (held.components_ == 0).sum() > (free.components_ == 0).sum()
    with pytest.warns(UserWarning, match="components are unused"):
        eb.BregmanNMF(4, "squared", l1=100, random_state=0).fit(X)


def test_an_unfinished_fit_says_so():
    with pytest.warns(ConvergenceWarning):
        model = eb.BregmanNMF(3, max_iter=2).fit(low_rank(np.random.default_rng(0)))
    assert (model.converged_, model.n_iter_) == (False, 2)


def test_bernoulli_codes_slide_along_the_upper_bound(losses):
    rng, loss = np.random.default_rng(2), losses["bernoulli"][1]
    X = (rng.poisson(rng.gamma(0.7, size=(30, 3)) @ rng.gamma(0.7, size=(3, 20))) > 1) * 1.0
    model = eb.BregmanNMF(3, "bernoulli", max_iter=300, tol=1e-3, random_state=0)
    W, H = model.fit_transform(X), model.components_
    assert 0.999 < (W @ H).max() <= 1
    for w, x in zip(W[:10], X, strict=False):
        best = optimize.minimize(
            lambda w, x=x: loss(x, np.clip(w @ H, 1e-12, 1 - 1e-12)).sum(),
            0.9 * w,
            method="SLSQP",
            bounds=[(0, None)] * 3,
            constraints=optimize.LinearConstraint(H.T, ub=1),
        )
        assert loss(x, w @ H).sum() <= best.fun + 1e-3


def test_transform_finds_the_fitted_codes_among_local_minima():
    X = np.exp(np.random.default_rng(0).normal(0, 3, (19, 9)))
    model = eb.BregmanNMF(2, eb.divergence("beta", beta=-1), tol=1e-3, random_state=0)
    W = model.fit_transform(X)
    assert len(model.anchors_)
    assert model.objective_ <= model.history_[-1] * (1 + 1e-5)
    np.testing.assert_allclose(model.transform(X[::-1])[::-1], W, atol=1e-6 * W.max())


@pytest.mark.parametrize(("name", "gaps"), [("kl", 0), ("itakura_saito", 0.02), ("squared", 0)])
def test_a_long_matrix_is_started_from_a_sample(name, gaps):
    rng = np.random.default_rng(0)
    W, H = rng.gamma(2, size=(120_000, 2)), np.array([[5, 4, 1, 1, 2.0], [1, 1, 3, 6, 2]])
    X = np.where(rng.random((len(W), 5)) < gaps, np.nan, rng.gamma(50, W @ H / 50))
    model = eb.BregmanNMF(2, name, random_state=0).fit(X)
    assert model.history_[0] < 1.001 * model.objective_
    assert model.objective_ < 1.0001 * eb.BregmanNMF(2, name, init=(W, H)).fit(X).objective_


def test_a_row_that_the_sample_misses_still_gets_its_component():
    X = np.random.default_rng(0).poisson([3, 5, 2, 0], (120_000, 4)).astype(float)
    X[7] = 0, 0, 0, 1e5
    for seed in range(2):
        H = eb.BregmanNMF(2, random_state=seed).fit(X).components_
        np.testing.assert_allclose(H, [[0.3, 0.5, 0.2, 0], [0, 0, 0, 1]], atol=0.01)


@pytest.mark.parametrize("name", NAMES)
def test_the_nearest_anchor_has_the_least_divergence(name, losses):
    rng, (divergence, loss) = np.random.default_rng(0), losses[name]
    X, anchors, basis = low_rank(rng, gaps=0.2), rng.random((9, 3)), rng.random((15, 3)) / 3
    expected = np.argmin([np.nansum(loss(X, basis @ code), axis=1) for code in anchors], axis=0)
    generator = entrywise_divergence(divergence, "NMF").separable("NMF")
    found = Loss(generator, basis, Penalty()).nearest(Block(*split_missing(X)), anchors)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("divergence", ["kl", "squared"])
@pytest.mark.parametrize("seed", range(3))
def test_many_planted_topics_are_all_found(divergence, seed):
    rng, k = np.random.default_rng(seed), 30
    topics = rng.dirichlet(np.full(400, 0.02), k)
    X = sparse.csr_array(1.0 * rng.poisson(200 * rng.dirichlet(np.full(k, 0.002), 700) @ topics))
    found = eb.BregmanNMF(k, divergence, random_state=seed).fit(X).components_
    assert cosine_similarity(topics, found).max(axis=1).min() > 0.99


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("shape", [(1, 12), (12, 1), (5, 6), (40, 30)])
@pytest.mark.parametrize("unit", [1e-90, 1.0, 1e90])
def test_the_second_start_never_harms(shape, unit):
    X = unit * np.pad(np.random.default_rng(0).poisson(4.0, shape), (0, 1))
    one, both = (eb.BregmanNMF(9, n_init=n, random_state=0).fit(X) for n in (1, "auto"))
    assert both.history_[-1] <= one.history_[-1]
    assert np.isfinite(both.components_).all()
