"""EM in each package, from equal weights, unit variances and the same means.

Each function stops after ``max_iter`` passes, or once a pass gains less than ``tol`` for each row.
It returns a function that gives the total log-likelihood, so that scoring is not timed.
"""

from collections.abc import Callable

import numpy as np
from sklearn.mixture import GaussianMixture

import expfam_bregman as eb

Score = Callable[[], float]
GAUSSIAN = ("diag", "full")


def _unit(kind: str, means: np.ndarray) -> np.ndarray:
    k, d = means.shape
    return np.ones((k, d)) if kind == "diag" else np.tile(np.eye(d), (k, 1, 1))


def ours(X: np.ndarray, kind: str, means: np.ndarray, max_iter: int, tol: float) -> Score:
    """With a tolerance it runs as it does by default; without one, as plain EM."""
    init = {"means": means, "weights": np.ones(len(means))}
    if kind in GAUSSIAN:
        init["covariances"] = _unit("full", means)
    family = eb.Gaussian(kind) if kind in GAUSSIAN else kind
    options = {} if tol else {"accelerate": False, "tol": 0, "max_iter": max_iter}
    model = eb.Mixture(len(means), family, init=init, **options).fit(X)
    return lambda: model.log_likelihood_


def scikit_learn(X: np.ndarray, kind: str, means: np.ndarray, max_iter: int, tol: float) -> Score:
    k = len(means)
    model = GaussianMixture(
        k,
        covariance_type=kind,
        init_params="random_from_data",
        weights_init=np.full(k, 1 / k),
        means_init=means,
        precisions_init=_unit(kind, means),
        max_iter=max_iter,
        tol=tol,
    ).fit(X)
    return lambda: float(model.score_samples(X).sum(dtype=float))


def gmmx(X: np.ndarray, kind: str, means: np.ndarray, max_iter: int, tol: float) -> Score:
    import jax
    from gmmx import EMFitter, GaussianMixtureModelJax

    X = X.astype(np.float32, copy=False)  # It supports nothing else.
    arrays = means, _unit(kind, means), np.full(len(means), 1 / len(means))
    start = GaussianMixtureModelJax.from_squeezed(*(a.astype(X.dtype) for a in arrays), kind)
    result = EMFitter(max_iter=max_iter, tol=tol).fit(jax.numpy.asarray(X), start)
    jax.block_until_ready(result.log_likelihood)
    return lambda: float(np.sum(result.gmm.score_samples(X), dtype=float))


def pomegranate(X: np.ndarray, kind: str, means: np.ndarray, max_iter: int, tol: float) -> Score:
    import torch
    from pomegranate.distributions import Bernoulli, Normal, Poisson
    from pomegranate.gmm import GeneralMixtureModel

    rows, centers = torch.from_numpy(X), torch.from_numpy(means.astype(X.dtype))
    if kind in GAUSSIAN:
        pairs = zip(centers, torch.from_numpy(_unit(kind, means).astype(X.dtype)), strict=True)
        parts = [Normal(*pair, covariance_type=kind, check_data=False) for pair in pairs]
    else:
        family = {"bernoulli": Bernoulli, "poisson": Poisson}[kind]
        parts = [family(center, check_data=False) for center in centers]
    model = GeneralMixtureModel(
        parts, max_iter=max_iter, tol=tol * len(X) or -np.inf, check_data=False
    )
    model.to(rows.dtype).fit(rows)
    return lambda: float(model.log_probability(rows).double().sum())


def stepmix(X: np.ndarray, kind: str, means: np.ndarray, max_iter: int, tol: float) -> Score:
    """StepMix takes no start, so it draws its own."""
    from stepmix import StepMix

    model = StepMix(
        len(means),
        measurement=f"gaussian_{kind}" if kind in GAUSSIAN else kind,
        max_iter=max_iter,
        abs_tol=tol,
        progress_bar=0,
        random_state=0,
    ).fit(X)
    return lambda: float(model.score(X)) * len(X)


PEERS = {
    "scikit-learn": (scikit_learn, GAUSSIAN),
    "gmmx": (gmmx, GAUSSIAN),
    "pomegranate": (pomegranate, (*GAUSSIAN, "bernoulli", "poisson")),
    "StepMix": (stepmix, ("bernoulli",)),
}
