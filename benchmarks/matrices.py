"""Every operation of NMF, co-clustering, the metric learners and the matrix divergences, beside
scikit-learn or plain NumPy.

Run ``python -m benchmarks.matrices [rows ...] [nmf] [cocluster] [metric] [divergences]
[storage]``. Storage is beside pickle and .npz. A fit also prints each side's objective.
"""

import pickle
import sys
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import sparse
from scipy.special import xlogy
from sklearn.base import clone
from sklearn.cluster import SpectralCoclustering
from sklearn.decomposition import NMF

import expfam_bregman as eb
from benchmarks.factor import information_lost, noisy
from benchmarks.harness import print_table, take_turns
from expfam_bregman.factor.inputs import as_dense
from expfam_bregman.files import atomic_write

K = 3
# On more rows than this, the other side of a fit is stopped early, which flatters it.
_LARGE = 100_000


def counts(n, seed=1):
    """A dense and a sparse table of counts from K groups, narrower if long, with no empty row."""
    rng, (narrow, wide) = np.random.default_rng(seed), (7, 60) if n > _LARGE else (37, 310)
    rates = rng.gamma(1.5, size=(K, narrow))
    dense = rng.poisson(rng.gamma(0.7, 3, size=(n, K)) @ rates) + np.eye(1, narrow)
    each = wide // 20
    usual = rng.integers(wide // K, size=(n, each)) + wide // K * rng.integers(K, size=(n, 1))
    words = np.where(rng.random((n, each)) < 0.7, usual, rng.integers(wide, size=(n, each)))
    starts = np.arange(0, words.size + 1, each, dtype="i4")
    stored = sparse.csr_array((np.ones(words.size), words.ravel().astype("i4"), starts), (n, wide))
    stored.sum_duplicates()
    return {"dense": dense, "sparse": stored}


def _objective(model, X):
    model.fit(X)
    return model.reconstruction_err_**2 / 2 if isinstance(model, NMF) else model.objective_


def nmf_jobs(n):
    tables = counts(n)
    cases = [(X, storage, beta) for beta in (2, 1) for storage, X in tables.items()]
    for X, storage, beta in [*cases, (noisy(*tables["dense"].shape, K, 0, seed=1), "dense", 0)]:
        case = f"β = {beta}, {storage}"
        ours = eb.BregmanNMF(K, eb.divergence("beta", beta=beta), random_state=0)
        peer = NMF(K, solver="cd" if beta == 2 else "mu", beta_loss=beta, random_state=0)
        peer.set_params(max_iter=20 if n > _LARGE and beta < 2 else 200)
        theirs = partial(_objective, peer, X)
        yield "NMF fit", case, partial(_objective, ours, X), theirs
        if n <= _LARGE:
            enough = np.count_nonzero(ours.history_ > peer.reconstruction_err_**2 / 2)
            short = clone(ours).set_params(max_iter=max(1, enough), tol=0.0)
            yield "NMF fit to their objective", case, partial(_objective, short, X), theirs
        yield "NMF transform", case, *(partial(m.transform, X) for m in (ours, peer))
    codes = np.random.default_rng(0).random((n, K))
    yield "NMF inverse_transform", "", *(partial(m.inverse_transform, codes) for m in (ours, peer))


def plain_assign(X, columns, blocks):
    """The best cluster for each row under KL and basis 5."""
    return (X @ np.eye(K)[columns] @ np.log(blocks / blocks.sum(axis=1)[:, None]).T).argmax(axis=1)


def _kept(blocks):
    expected = np.outer(blocks.sum(axis=1), blocks.sum(axis=0)) / blocks.sum()
    return xlogy(blocks, blocks / expected).sum()


def plain_cocluster(X, n_init, goal=np.inf):
    """Information-theoretic co-clustering from random starts, until one keeps the ``goal``."""
    rng, results = np.random.default_rng(0), []
    for _ in range(n_init):
        sides, labels, kept = (X, X.T), [rng.integers(K, size=size) for size in X.shape], 0.0
        for _ in range(300):
            for a in (0, 1):
                across = sides[a] @ np.eye(K)[labels[1 - a]]
                blocks = np.eye(K)[labels[a]].T @ across + 1e-9
                labels[a] = (across @ np.log(blocks / blocks.sum(axis=1)[:, None]).T).argmax(axis=1)
            before, kept = kept, _kept(blocks)
            if kept - before <= 1e-5 * kept:
                break
        results.append((kept, labels))
        if kept >= goal:
            break
    return max(results, key=lambda result: result[0])[1]


def cocluster_jobs(n):
    for storage, X in counts(n).items():
        X = X[:, X.sum(axis=0) > 0]  # The peer fails on an empty column.
        model, peer = eb.BregmanCoclustering(K, random_state=0), SpectralCoclustering(K)
        once = eb.BregmanCoclustering(K, n_init=1, random_state=0)

        def lost(labels, X=X):
            return lambda: information_lost(sparse.coo_array(X), *labels)

        def fit(m, X=X):
            m.set_params(random_state=0).fit(X)
            return lost((m.row_labels_, m.column_labels_))

        yield "co-clustering, one start", storage, partial(fit, once), partial(fit, peer)
        yield (
            "co-clustering fit",
            storage,
            partial(fit, model),
            lambda X=X: lost(plain_cocluster(X, 3 if n > _LARGE else 10)),
        )
        R, C = model.row_labels_, model.column_labels_
        blocks = np.eye(K)[R].T @ (X @ np.eye(K)[C]) + 1e-9
        goal = _kept(blocks) - 1e-6 * model.objective_
        yield (
            "co-clustering fit to our objective",
            storage,
            partial(fit, model),
            lambda X=X, goal=goal: lost(plain_cocluster(X, 20 if n > _LARGE else 300, goal)),
        )
        yield "predict", storage, partial(model.predict, X), partial(plain_assign, X, C, blocks)
        if storage == "dense":
            yield from approximation_jobs(model, X, blocks)


def approximation_jobs(model, X, blocks):
    R, C = model.row_labels_, model.column_labels_
    u, v = X.sum(axis=1) / blocks.sum(axis=1)[R], X.sum(axis=0) / blocks.sum(axis=0)[C]
    i, j = np.random.default_rng(0).integers(X.shape, size=(len(X), 2)).T.copy()
    yield "approximation", "", model.approximation, lambda: u[:, None] * (blocks[:, C] * v)[R]
    ours = partial(model.approximation_at, i, j)
    yield "approximation_at", "", ours, lambda: u[i] * blocks[R[i], C[j]] * v[j]


def plain_learn(X, pairs, similar, bounds, sweeps, von_neumann):
    """Bregman's projections at γ = 1. Von Neumann's take one damped step each, in log A."""
    moves, A = as_dense(X[pairs[:, 0]] - X[pairs[:, 1]]), np.eye(X.shape[1]) * (not von_neumann)
    multipliers = np.zeros(len(pairs))
    for k in np.tile(np.flatnonzero(moves.any(axis=1)), sweeps):
        v, y, bound, sign = moves[k], multipliers[k], bounds[1 - similar[k]], 2 * similar[k] - 1
        if von_neumann:
            logs, axes = np.linalg.eigh(A)
            t = (np.log((v @ axes) ** 2 @ np.exp(logs) / bound) - y) / (1 + v @ v)
        else:
            p = v @ (w := A @ v)
            t = (1 / bound - y - 1 / p) / 2
        t = sign * max(sign * t, -sign * y)
        multipliers[k] += t
        A -= t * np.outer(v, v) if von_neumann else t / (1 + t * p) * np.outer(w, w)
    return A


def metric_jobs(n):
    rng = np.random.default_rng(2)
    y, pairs = rng.integers(K, size=n), rng.integers(n, size=(n, 2))
    dense = rng.normal(size=(n, 11)) + rng.normal(size=(K, 11))[y]
    stored = sparse.random_array((n, 24), density=0.15, rng=rng, format="csr")
    for storage, X in ("dense", dense), ("sparse", stored):
        for model in eb.LowRankKernel("von_neumann"), eb.LowRankKernel(), eb.ITML():
            name = getattr(model, "divergence", "ITML")
            model.set_params(random_state=0).fit(X, y)
            some = rng.integers(n, size=(model.n_pairs_, 2))
            problem = X, some, 1 * (y[some[:, 0]] == y[some[:, 1]]), model.bounds_
            plain = partial(plain_learn, *problem, 10, name == "von_neumann")
            yield f"{name} fit", storage, partial(model.fit, X, y), plain
        L, few = model.components_, X[:9]
        yield "metric transform", storage, partial(model.transform, X), lambda X=X, L=L: X @ L.T
        yield (
            "pair_distance",
            storage,
            partial(model.pair_distance, pairs, X=X),
            lambda X=X, L=L: np.linalg.norm((X[pairs[:, 0]] - X[pairs[:, 1]]) @ L.T, axis=1),
        )
        if storage == "dense":
            points = X[pairs]
            yield (
                "pair_distance",
                "points",
                partial(model.pair_distance, points),
                lambda P=points, L=L: np.linalg.norm((P[:, 0] - P[:, 1]) @ L.T, axis=1),
            )
        kernel = eb.LowRankKernel(random_state=0).fit(X, y)
        yield (
            "kernel",
            storage,
            partial(kernel.kernel, X, few),
            lambda X=X, Y=few, L=kernel.components_: (X @ L.T) @ (Y @ L.T).T,
        )


def _applied(function, X):
    values, vectors = np.linalg.eigh(X)
    return (vectors * function(values)[..., None, :]) @ vectors.swapaxes(-1, -2)


def plain_pairwise(name, X, Y):
    flat, d = X.reshape(len(X), -1), X.shape[-1]
    if name == "frobenius":
        return np.array([((flat - centre.ravel()) ** 2).sum(axis=1) for centre in Y]).T
    if name == "logdet":
        own, other = np.linalg.slogdet(X)[1], np.linalg.slogdet(Y)[1]
        return flat @ np.linalg.inv(Y).reshape(len(Y), -1).T - own[:, None] + other - d
    values = np.linalg.eigvalsh(X)
    own = (xlogy(values, values) - values).sum(axis=1, keepdims=True)
    return own - flat @ _applied(np.log, Y).reshape(len(Y), -1).T + np.trace(Y, 0, 1, 2)


def divergence_jobs(n):
    rng, d = np.random.default_rng(3), 2 if n > _LARGE else 5
    X, large = (R @ R.mT for R in (rng.normal(size=(n, d, 8)), rng.normal(size=(200, 60, 70))))
    for name in "frobenius", "logdet", "von_neumann":
        D, plain = eb.divergence(name), partial(plain_pairwise, name, X)
        yield "matrix divergence", name, partial(D, X, X[0]), partial(plain, X[:1])
        yield "matrix pairwise", name, partial(D.pairwise, X, X[:K]), partial(plain, X[:K])
        yield (
            "matrix information",
            name,
            partial(D.information, X),
            lambda plain=plain: plain(X.mean(axis=0)[None]).mean(),
        )
        if n <= 200:
            sides = (
                partial(D.pairwise, large, large[:K]),
                partial(plain_pairwise, name, large, large[:K]),
            )
            yield "matrix pairwise", f"{name}, 60 × 60", *sides
    yield "matrix centroid", name, partial(D.centroid, X), lambda: X.mean(axis=0)
    yield (
        "matrix centroid",
        f"{name}, dual",
        partial(D.centroid, X, dual=True),
        lambda: _applied(np.exp, _applied(np.log, X).mean(axis=0)),
    )


def storage_jobs(n):
    X = counts(n)["dense"]
    models = {
        "NMF": eb.BregmanNMF(K, random_state=0).fit(X[:5000]),
        "co-clustering": eb.BregmanCoclustering(K, n_init=1, random_state=0).fit(X),
        "ITML": eb.ITML(random_state=0).fit(X, X.argmax(axis=1)),
    }
    with TemporaryDirectory() as folder:
        file, pickled = Path(folder, "model.json"), Path(folder, "model.pickle")
        for name, model in models.items():
            yield "save", name, partial(eb.save, model, file), partial(_pickle, model, pickled)
            yield "load", name, partial(eb.load, file), lambda: pickle.loads(pickled.read_bytes())
        # Like ours and unlike a pickle, NumPy's archive has a checksum and runs no code.
        model, case = models["co-clustering"], "co-clustering, beside .npz"
        archive = Path(folder, "model.npz")
        parts = model.row_labels_, model.column_labels_, *vars(model.terms_).values()
        arrays = [part for part in parts if isinstance(part, np.ndarray)]
        yield "save", case, partial(eb.save, model, file), partial(_archive, arrays, archive)
        yield "load", case, partial(eb.load, file), lambda: dict(np.load(archive))


def _archive(arrays, path):
    with atomic_write(path) as stream:
        np.savez(stream, *arrays)


def _pickle(model, path):
    with atomic_write(path) as stream:
        pickle.dump(model, stream)


def rows(n, jobs):
    for operation, case, *sides in jobs(n):
        (own, ours), (peer, theirs) = take_turns(sides, 7, 0.8)
        # A job returns its objective, or a function that works it out, or something else.
        ends = [end() if callable(end) else end for end in (ours, theirs)]
        reached = ", ".join(f"{end:.7g}" for end in ends if isinstance(end, float))
        times = (f"{1e3 * seconds:.2f}" for seconds in (own, peer))
        yield f"{n:,}", operation, case, *times, f"{peer / own:.2g}×", reached


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    known = {
        "nmf": nmf_jobs,
        "cocluster": cocluster_jobs,
        "metric": metric_jobs,
        "divergences": divergence_jobs,
        "storage": storage_jobs,
    }
    sizes = [int(word) for word in sys.argv[1:] if word.isdigit()] or [200, 20_000, 2_000_000]
    parts = [known[word] for word in sys.argv[1:] if word in known] or known.values()
    for jobs in parts:  # Load the compiled code.
        for _, _, ours, theirs in jobs(100):
            ours(), theirs()
    header = ["rows", "operation", "case", "ours, ms", "theirs, ms", "speed-up", "objectives"]
    print_table(header, (row for jobs in parts for n in sizes for row in rows(n, jobs)))
