"""The mathematics of co-clustering, against definitions that share no code with it."""

import numpy as np
import pytest
from scipy import linalg, optimize, sparse
from scipy.special import xlogy
from sklearn.metrics import adjusted_rand_score, mutual_info_score

import expfam_bregman as eb

BASES = range(1, 7)
PRESERVED = {1: "R. .C", 2: "RC", 3: "RC i.", 4: "RC .j", 5: "RC i. .j", 6: "iC Rj"}
GENERATORS = {
    "squared": (lambda z: z**2, lambda z: 2 * z),
    "kl": (lambda z: xlogy(z, z) - z, np.log),
    "itakura_saito": (lambda z: -np.log(z), lambda z: -1 / z),
}


def fit(X, divergence="kl", basis=5, n_clusters=(3, 2), n_init=1, seed=0, **weights):
    model = eb.BregmanCoclustering(n_clusters, divergence, basis, n_init=n_init, random_state=seed)
    return model.fit(X, **weights)


def indicators(model):
    """One row for each preserved mean, marking its entries."""
    R, C = model.row_labels_, model.column_labels_
    rows = {"R": R, "i": np.arange(len(R)), ".": 0 * R}
    columns = {"C": C, "j": np.arange(len(C)), ".": 0 * C}
    groups = [
        (rows[a][:, None] * len(C) + columns[b]).ravel() for a, b in PRESERVED[model.basis].split()
    ]
    return np.vstack([group == np.unique(group)[:, None] for group in groups]).astype(float)


def weighting(kind, shape, rng):
    """Arguments for ``fit``, and the weight of every entry."""
    if kind == "plain":
        return {}, np.ones(shape)
    u, v = rng.uniform(0.5, 2, shape[0]), rng.uniform(0.5, 2, shape[1])
    arguments, w = {"sample_weight": u, "column_weight": v}, np.outer(u, v)
    if kind == "product":
        return arguments, w
    e = rng.uniform(0.5, 2, shape) * (rng.random(shape) > 0.15)
    return {**arguments, "entry_weight": e}, w * e


@pytest.mark.parametrize("kind", ["plain", "product", "entries"])
@pytest.mark.parametrize("name", GENERATORS)
@pytest.mark.parametrize("basis", BASES)
def test_the_approximation_is_what_a_general_optimiser_finds(basis, name, kind, losses):
    rng = np.random.default_rng(basis)
    X = rng.gamma(6, 0.5, (8, 6))
    arguments, w = weighting(kind, X.shape, rng)
    model = fit(X, name, basis, **arguments)
    seen = w.ravel() > 0
    x, z, w = X.ravel()[seen], model.approximation().ravel()[seen], w.ravel()[seen]
    A = indicators(model)[:, seen] * w
    np.testing.assert_allclose(A @ z, A @ x, rtol=1e-9)

    A, (phi, slope) = linalg.orth(A.T).T, GENERATORS[name]
    best = optimize.minimize(
        lambda z: w @ phi(z),
        x,
        jac=lambda z: w * slope(z),
        method="SLSQP",
        bounds=[(None if name == "squared" else 1e-3, None)] * len(x),
        constraints=optimize.LinearConstraint(A, A @ x, A @ x),
        options={"ftol": 1e-14, "maxiter": 500},
    )
    np.testing.assert_allclose(z, best.x, rtol=1e-5)
    assert model.objective_ == pytest.approx(w @ losses[name][1](x, z), rel=1e-9)
    assert model.objective_ == pytest.approx(w @ (phi(x) - phi(z)), rel=1e-7)


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize(
    "name", ["squared", "kl", "itakura_saito", "bernoulli", "bose_einstein", "beta 0.5", "own"]
)
def test_the_objective_never_rises(name, basis, losses):
    """Each iterate is refitted and measured from outside, so the history cannot hide a rise."""
    divergence, loss = losses[name]
    rng = np.random.default_rng([basis, len(name)])
    X = rng.uniform(0.05, 0.95, (16, 12))
    if name in ("kl", "bernoulli", "bose_einstein"):
        X = (rng.random(X.shape) < X * 0.8).astype(float)
    X[rng.random(X.shape) < 0.1 * (basis % 2)] = np.nan
    labels, values = (rng.permutation(16) % 3, rng.permutation(12) % 2), []
    for max_iter in (1, 2, 300):
        model = eb.BregmanCoclustering((3, 2), divergence, basis, init=labels, max_iter=max_iter)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("expfam_bregman.factor.cocluster.estimator.warn_unconverged", print)
            model.fit(X)
        values.append(np.nansum(loss(X, model.approximation())))
        assert model.objective_ == pytest.approx(values[-1], rel=1e-7)
    assert (np.diff([model.history_[0], *values]) <= 1e-7 * values[0]).all()
    assert values[-1] < model.history_[0]
    assert (np.diff(model.history_) <= 0).all()
    assert model.converged_
    np.testing.assert_array_equal(model.predict(X), model.row_labels_)
    A, seen = indicators(model), ~np.isnan(X)
    gaps = A @ np.where(seen, X - model.approximation(), 0).ravel()
    np.testing.assert_allclose(gaps, 0, atol=1e-8)


def test_kl_with_basis_5_loses_mutual_information():
    X = np.random.default_rng(0).poisson(2, (30, 20))
    model = fit(X)
    pooled = np.eye(3)[model.row_labels_].T @ X @ np.eye(2)[model.column_labels_]
    before, after = (mutual_info_score(None, None, contingency=table) for table in (X, pooled))
    assert model.objective_ / X.sum() == pytest.approx(before - after, rel=1e-10)


def test_squared_loss_with_basis_6_is_the_squared_residue():
    X = np.random.default_rng(0).normal(size=(30, 20))
    model = fit(X, "squared", 6)
    blocks = [model.get_submatrix(b, X) for b in range(6)]
    residues = [b - b.mean(0) - b.mean(1, keepdims=True) + b.mean() for b in blocks]
    assert model.objective_ == pytest.approx(sum((r**2).sum() for r in residues), rel=1e-10)
    np.testing.assert_allclose(model.block_means_.ravel(), [b.mean() for b in blocks])


@pytest.mark.parametrize("basis", BASES)
def test_parameters_count_the_independent_means(basis):
    model = fit(np.random.default_rng(0).gamma(2, size=(12, 9)), basis=basis)
    assert model.n_parameters_ == np.linalg.matrix_rank(indicators(model))


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("name", ["squared", "kl", "bernoulli"])
@pytest.mark.parametrize("basis", BASES)
def test_sparse_matrices_keep_their_means_and_objective(basis, name, gaps, losses):
    rng = np.random.default_rng(basis)
    X = (rng.random((40, 30)) < 0.12).astype(float)
    X[3], X[:, 5] = 0, 0
    X[rng.random(X.shape) < 0.03 * gaps] = np.nan
    model = fit(sparse.coo_matrix(X), name, basis)
    Z = model.approximation()
    assert np.isfinite(Z).all()
    assert model.objective_ == pytest.approx(np.nansum(losses[name][1](X, Z)), rel=1e-7)
    np.testing.assert_allclose(indicators(model) @ np.nan_to_num(X - Z).ravel(), 0, atol=1e-8)


@pytest.mark.parametrize("name", GENERATORS)
@pytest.mark.parametrize("basis", BASES)
def test_sparse_weights_mark_the_observed_entries(basis, name, losses):
    rng = np.random.default_rng(basis)
    seen = rng.random((70, 60)) < 0.18
    X = np.where(seen, rng.integers(1, 6, seen.shape), 0.0)
    model = fit(sparse.csr_array(X), name, basis, entry_weight=sparse.csr_array(seen))
    Z = model.approximation()
    assert np.isfinite(Z).all()
    assert model.objective_ == pytest.approx(losses[name][1](X[seen], Z[seen]).sum(), rel=1e-8)
    np.testing.assert_allclose(indicators(model) @ ((X - Z) * seen).ravel(), 0, atol=1e-7)
    np.testing.assert_array_equal(model.approximation_at(*seen.nonzero()), Z[seen])
    with_nan = fit(np.where(seen, X, np.nan), name, basis)
    assert with_nan.objective_ == pytest.approx(model.objective_, rel=1e-10)


@pytest.mark.parametrize("basis", range(2, 6))
@pytest.mark.parametrize("name", ["squared", "kl", "itakura_saito", "bernoulli"])
def test_planted_blocks_are_found_with_gaps(name, basis):
    rng = np.random.default_rng(1)
    rows, columns = rng.integers(4, size=120), rng.integers(3, size=120)
    means = (0.1 + 0.7 * np.r_[np.eye(3), [[1, 1, 0]]])[rows][:, columns]
    X = {
        "squared": rng.normal(means, 0.4),
        "kl": rng.poisson(5 * means) / 5,
        "itakura_saito": rng.gamma(3, means / 3),
        "bernoulli": rng.binomial(1, means) * 1.0,
    }[name]
    X[rng.random(X.shape) < 0.1] = np.nan
    model = fit(X, name, basis, (4, 3), n_init=2)
    assert adjusted_rand_score(rows, model.row_labels_) == 1
    assert adjusted_rand_score(columns, model.column_labels_) == 1
    assert np.abs(model.approximation() - means)[np.isnan(X)].mean() < 0.12


@pytest.mark.parametrize("name", ["squared", "kl"])
def test_basis_6_finds_blocks_that_differ_only_in_their_patterns(name):
    rng = np.random.default_rng(0)
    rows, columns = rng.integers(3, size=90), rng.integers(3, size=60)
    theta = rng.normal(size=(90, 3))[:, columns] + rng.normal(size=(3, 60))[rows]
    X = rng.normal(theta, 0.3) if name == "squared" else rng.poisson(30 * np.exp(theta / 2))
    model = fit(X, name, 6, (3, 3), n_init="auto")
    assert adjusted_rand_score(rows, model.row_labels_) == 1
    assert adjusted_rand_score(columns, model.column_labels_) == 1


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("basis", [3, 6])
def test_binary_data_whose_best_terms_are_infinite(basis, seed, losses):
    rng = np.random.default_rng(seed)
    X = (rng.poisson(rng.gamma(0.7, size=(18, 3)) @ rng.gamma(0.7, size=(3, 14))) > 1) * 1.0
    X[0], X[1], X[rng.random(X.shape) < 0.2] = 0, 1, np.nan
    model = fit(X, "bernoulli", basis, (3, 3))
    Z = model.approximation()
    assert model.objective_ == pytest.approx(np.nansum(losses["bernoulli"][1](X, Z)), abs=1e-6)
    np.testing.assert_allclose(indicators(model) @ np.nan_to_num(X - Z).ravel(), 0, atol=1e-8)


@pytest.mark.parametrize("seed", [0, 2])
def test_basis_6_keeps_its_means_where_the_divergence_clips(seed, losses):
    X = np.random.default_rng(seed).lognormal(0, 2, (60, 40))
    model = fit(X, losses["beta 3"][0], 6, (3, 3))
    A = indicators(model)
    np.testing.assert_allclose(A @ model.approximation().ravel(), A @ X.ravel(), rtol=1e-8)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", ["squared", "kl"])
@pytest.mark.parametrize("basis", range(2, 6))
def test_the_quick_search_takes_the_steps_of_the_general_one(basis, name, storage, monkeypatch):
    rng = np.random.default_rng(basis)
    X = rng.poisson(rng.gamma(1, size=(300, 3)) @ rng.gamma(1, size=(3, 40)))
    X = storage(X * (rng.random(X.shape) < (1 if storage is np.asarray else 0.2)) + np.eye(1, 40))
    weights = weighting("product", X.shape, rng)[0]
    labels = np.argsort(X.sum(axis=1)).argsort() // 100, rng.permutation(40) % 2
    model = eb.BregmanCoclustering((3, 2), name, basis, init=labels)
    with monkeypatch.context() as patch:
        patch.delattr("expfam_bregman.factor.cocluster.solver.Search.step")
        history, rows = model.fit(X, **weights).history_, model.row_labels_
    monkeypatch.setattr("expfam_bregman.factor.cocluster.quick.applies", lambda *_: False)
    np.testing.assert_allclose(history, model.fit(X, **weights).history_, rtol=1e-10)
    np.testing.assert_array_equal(rows, model.row_labels_)


@pytest.mark.parametrize("name", ["squared", "kl"])
@pytest.mark.parametrize("basis", range(1, 6))
def test_new_rows_go_where_their_loss_is_least(basis, name, losses):
    rng = np.random.default_rng(basis)
    X, new = rng.gamma(2, size=(2, 50, 9))
    X[rng.random(X.shape) < 0.1] = np.nan
    model = fit(X, name, basis, column_weight=(v := rng.uniform(0.5, 2, 9)))
    Z = model.approximation([np.argmax(model.row_labels_ == c) for c in range(3)])[:, None]
    if basis in (3, 5):
        wanted, found = (new @ v)[:, None], (Z @ v)[..., None]
        Z = Z * wanted / found if name == "kl" else Z + (wanted - found) / v.sum()
    np.testing.assert_array_equal(model.predict(new), (losses[name][1](new, Z) @ v).argmin(axis=0))


@pytest.mark.parametrize("gaps", [0, 0.05])
def test_a_long_matrix_is_searched_through_a_sample(gaps):
    rng = np.random.default_rng(0)
    rows, columns = rng.choice(3, 100_000, p=[0.9, 0.09, 0.01]), np.arange(9) % 3
    X = rng.poisson(1 + 30 * np.eye(3)[rows][:, columns]).astype(float)
    X[rng.random(X.shape) < gaps] = np.nan
    model = fit(X, n_clusters=3, n_init=3)
    assert adjusted_rand_score(columns, model.column_labels_) == 1
    assert adjusted_rand_score(rows, model.row_labels_) > 0.99


def test_repeated_row_terms_are_saved_once(tmp_path):
    X = np.random.default_rng(0).poisson([1, 1, 2, 0.5], (40_000, 4)).astype(float)
    eb.save(fit(X), path := tmp_path / "model.json")
    assert path.stat().st_size < 3 * len(X)
    model = eb.load(path)
    R, C = model.row_labels_, model.column_labels_
    blocks = np.eye(3)[R].T @ X @ np.eye(2)[C]
    u, v = X.sum(axis=1) / blocks.sum(axis=1)[R], X.sum(axis=0) / blocks.sum(axis=0)[C]
    expected = u[:, None] * blocks[R][:, C] * v
    np.testing.assert_allclose(model.approximation(), expected)
    np.testing.assert_allclose(
        model.approximation_at(np.arange(-9, 9), 2), expected[range(-9, 9), 2]
    )
