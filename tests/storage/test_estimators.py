"""Every public estimator, loaded, answers bit for bit as it did before it was saved."""

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy import sparse
from sklearn.base import BaseEstimator, clone

import expfam_bregman as eb

rng = np.random.default_rng(0)
GROUP = np.arange(60) % 2
COUNTS = rng.poisson(np.array([[1, 9, 4], [8, 2, 4]])[GROUP])
REALS = rng.gamma(8, 1 + 2 * GROUP[:, None], (60, 3))
GAPS = np.where(rng.random((60, 3)) < 0.1, np.nan, REALS)
MIXED = pd.DataFrame(
    {
        "n": COUNTS[:, 0],
        "x": GAPS[:, 0],
        "é": np.where(COUNTS[:, 1] > 4, "a", "b"),
        "t": REALS[:, 1],
    }
)
PARTS = [("poisson", "n"), ("gaussian", "x"), ("categorical", "é")]
THETA = sympy.Symbol("theta")
METHODS = ("predict", "predict_proba", "score_samples", "transform")


def custom():
    return eb.Family.from_cumulant(sympy.exp(THETA), log_base=-sympy.loggamma(THETA + 1))


CASES = {
    **{
        f"Mixture {family}": (lambda family=family: eb.Mixture(2, family, n_init=2), X, {})
        for family, X in [
            ("gaussian", GAPS),
            (eb.Gaussian("diag"), REALS.astype("f4")),
            ("poisson", sparse.csr_array(COUNTS)),
            ("negative_binomial", COUNTS),
            ("bernoulli", COUNTS > 4),
            (eb.Binomial(30), COUNTS),
            ("multinomial", COUNTS),
            ("categorical", COUNTS // 4),
            ("exponential", REALS),
            ("gamma", REALS),
            ("inverse_gaussian", REALS),
        ]
    },
    "Mixture product": (lambda: eb.Mixture(2, eb.Product(PARTS)), MIXED, {"exposure": "t"}),
    "Mixture custom": (lambda: eb.Mixture(2, custom(), n_init=2), COUNTS, {}),
    "BregmanKMeans": (lambda: eb.BregmanKMeans(2, eb.divergence("beta", beta=0.5)), REALS, {}),
    "BregmanNMF": (lambda: eb.BregmanNMF(2, "kl"), COUNTS, {}),
    "BregmanCoclustering": (lambda: eb.BregmanCoclustering((2, 2), "kl"), COUNTS, {}),
    "ITML": (lambda: eb.ITML(), REALS, {"y": GROUP}),
    "LowRankKernel": (lambda: eb.LowRankKernel(), REALS, {"y": GROUP}),
    "LatentBregman": (lambda: eb.LatentBregman(2, n_init=1), MIXED[["t", "é"]], {}),
    "BoostedClustering": (lambda: eb.BoostedClustering(2), REALS, {}),
    "AllPoleMixture": (lambda: eb.AllPoleMixture(2, order=2), rng.gamma(2, 1, (12, 17)), {}),
    "GaussianKMeans": (lambda: eb.GaussianKMeans(2), REALS, {"covariances": REALS}),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("make", "X", "arguments"), CASES.values(), ids=CASES)
def test_round_trip(tmp_path, make, X, arguments):
    model = make().set_params(random_state=0).fit(X, **arguments)
    eb.save(model, first := tmp_path / "first.json")
    loaded = eb.load(first)
    eb.save(loaded, second := tmp_path / "second.json")
    assert first.read_bytes() == second.read_bytes()
    assert repr(clone(loaded)) == repr(model)
    rows = (X, X) if "covariances" in arguments else (X,)
    for method in filter(lambda name: hasattr(model, name), METHODS):
        assert getattr(loaded, method)(*rows).tobytes() == getattr(model, method)(*rows).tobytes()
    if hasattr(model, "approximation"):
        assert loaded.approximation().tobytes() == model.approximation().tobytes()


def test_no_public_estimator_is_left_out():
    classes = [kind for name in dir(eb) if isinstance(kind := getattr(eb, name), type)]
    estimators = {kind.__name__ for kind in classes if issubclass(kind, BaseEstimator)}
    assert estimators == {name.split()[0] for name in CASES}


def test_an_unfitted_model_is_refused(tmp_path):
    with pytest.raises(ValueError, match="not fitted"):
        eb.save(eb.Mixture(), tmp_path / "model.json")


def test_a_sampler_is_code_and_is_refused(tmp_path):
    family = eb.Family.from_cumulant(sympy.exp(THETA), sampler=lambda mean, rng: rng.poisson(mean))
    with pytest.raises(ValueError, match="sampler, which is a function"):
        eb.save(family, tmp_path / "model.json")
