from dataclasses import dataclass

import numba
import numpy as np
import pymc as pm
import pytest
import sympy
from scipy import stats

import expfam_bregman as eb
from expfam_bregman import bayes
from expfam_bregman.bayes.export import build
from expfam_bregman.bayes.observations import observe
from expfam_bregman.bayes.priors import variables
from expfam_bregman.convex.generators import BurgConjugate
from expfam_bregman.convex.legendre import Scaled
from expfam_bregman.families.natural import NaturalFamily


def test_the_exported_log_likelihood_is_ours(case):
    mixture, X, per_row = case
    observed = observe(*case)
    model, starts = build(observed, variables(observed.model, observed.fit), observed.rows)
    y = model["y"]
    terms = y if "sample_weight" in per_row else pm.logp(y, model.rvs_to_values[y])
    theirs = terms.eval({model[name]: values for name, values in starts.items()})
    if "sample_weight" in per_row:
        assert abs(theirs - mixture.log_likelihood_) < 1e-9
    else:
        np.testing.assert_allclose(theirs, mixture.score_samples(X, **per_row), rtol=0, atol=1e-9)


def test_pymc_can_score_and_simulate_whole_rows(fitted):
    mixture, X, _ = fitted("poisson")
    model = bayes.to_pymc(mixture, X, verbose=False)
    assert model.named_vars_to_dims["means"] == ("component", "column")
    fit = pm.do(model, {"weights": mixture.weights_, "means": mixture.means_})
    assert fit.compile_logp([fit["y"]])({}) == pytest.approx(mixture.log_likelihood_, abs=1e-9)
    rows = pm.draw(fit["y"], 50, random_seed=0).reshape(-1, 2)
    assert np.corrcoef(rows.T)[0, 1] == pytest.approx(np.corrcoef(X.T)[0, 1], abs=0.1)


def test_the_prior_of_covariances_is_inverse_wishart(fitted):
    mixture, X, _ = fitted("gaussian tied")
    scale = [[2.0, 0.7], [0.7, 1.0]]
    priors = {"covariances": bayes.Prior("InverseWishart", nu=5, scale=scale)}
    model = bayes.to_pymc(mixture, X, priors=priors, verbose=False)
    ours = pm.draw(model["covariances"], 800, random_seed=0).reshape(-1, 4)
    theirs = stats.invwishart(5, scale).rvs(4000, random_state=0).reshape(-1, 4)
    assert stats.ks_2samp(ours, theirs).pvalue.min() > 0.005


def test_priors_are_printed_and_can_be_replaced(fitted, capsys):
    mixture, X, _ = fitted("poisson")
    model = bayes.to_pymc(
        mixture, X, priors={"means": bayes.Prior("LogNormal", mu=1, sigma=[2, 3])}
    )
    assert "means ~ LogNormal(mu=1, sigma=[2, 3])" in capsys.readouterr().err
    expected = stats.lognorm([2, 3], scale=np.e).logpdf(mixture.means_)
    np.testing.assert_allclose(pm.logp(model["means"], mixture.means_).eval(), expected)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"rates": bayes.Prior("Gamma", alpha=1, beta=1)}, "variables are weights, means"),
        ({"means": bayes.Prior("Gamma", alpha=-1, beta=1)}, "alpha must lie in"),
        ({"means": bayes.Prior("Gamma", alpha=[1, 2, 3], beta=1)}, "must have shape"),
        ({"weights": bayes.Prior("Dirichlet", a=[1, 2])}, "Components share one prior"),
        ({"means": bayes.Prior("Gama", alpha=1)}, "no distribution 'Gama'"),
    ],
)
def test_bad_priors_are_refused(fitted, priors, message):
    with pytest.raises(ValueError, match=message):
        bayes.to_pymc(*fitted("poisson")[:2], priors=priors)


def test_nuts_agrees_with_gibbs(fitted, agreement):
    mixture, X, per_row = fitted("exponential censored")
    # These units would defeat a sampler that takes the scales for one.
    X = X * 1e9
    mixture = eb.Mixture(2, "exponential", random_state=0).fit(X, **per_row)
    options = {"random_state": 0, "verbose": False, "n_jobs": 1, **per_row}
    with pytest.warns(match="effective sample size"):
        nuts = bayes.sample(mixture, X, "nuts", 100, 1, tune=20, **options)
    assert nuts.attrs["divergences"] == 0
    assert agreement(nuts, bayes.sample(mixture, X, **options)) < 3.5


def test_an_edited_model_keeps_its_own_variables(fitted):
    mixture, X, _ = fitted("poisson")

    def pooled(name, dims):
        return pm.Exponential(name, scale=pm.HalfNormal("scale", 10), dims=dims)

    model = bayes.to_pymc(mixture, X, priors={"means": pooled}, verbose=False)
    with model:
        pm.Deterministic("ratio", model["means"][:, 0] / model["means"][:, 1], dims="component")
    with pytest.warns(match="did not converge"):
        tree = bayes.sample(mixture, X, "auto", 10, 1, 0, model=model, tune=10, verbose=False)
    posterior = tree["posterior"]
    assert (tree.attrs["sampler"], posterior["scale"].shape) == ("nuts", (1, 10))
    means = posterior["means"].to_numpy()
    np.testing.assert_allclose(posterior["ratio"], means[..., 0] / means[..., 1])
    np.testing.assert_allclose(means.mean(axis=(0, 1)), mixture.means_, rtol=0.1)


def test_generated_functions_compile_beside_our_kernels():
    """PyTensor's numba backend makes functions that belong to no module."""
    assert numba.njit(eval("lambda x: x + 1", {}))(1) == 2


@dataclass(frozen=True)
class Squares(NaturalFamily):
    """Squares of centred normals: a family of which ``bayes`` has never heard."""

    name = "squares"
    support = eb.Interval(0.0)
    cumulant_function = Scaled(BurgConjugate(), 0.5, 0.25)

    def log_carrier(self, x, m):
        return stats.chi2.logpdf(x, 1, scale=2) - (-x / 4 - self.cumulant_function.value(-0.25))

    def draw(self, mean, m, rng):
        return mean * rng.chisquare(1, mean.shape)

    def pymc_log_terms(self, pm, x, given):
        return pm.logp(pm.Gamma.dist(np.array([0.5]), 0.5 / given["means"]), x)


def test_a_new_family_needs_only_its_own_method():
    X = np.random.default_rng(0).chisquare(1, (40, 1))
    mixture = eb.Mixture(1, Squares()).fit(X)
    assert bayes.check_likelihood(mixture, X) < 1e-9
    with pytest.warns(match="effective sample size"):
        tree = bayes.sample(mixture, X, "auto", 30, 1, 0, tune=10, verbose=False)
    assert tree.attrs["sampler"] == "nuts"
    assert float(tree["posterior"]["means"].mean()) == pytest.approx(X.mean(), rel=0.25)


def test_a_cumulant_alone_gives_a_posterior_but_no_ranking(fitted):
    reference, X, _ = fitted("custom")
    family = eb.Family.from_cumulant(sympy.exp(sympy.Symbol("t")))
    mixture = eb.Mixture(2, family, random_state=0).fit(X)
    slopes = [bayes.to_pymc(m, X, verbose=False).compile_dlogp() for m in (mixture, reference)]
    point = {"weights_simplex__": np.array([0.3]), "natural": np.array([[1.0, 2], [2, 1]])}
    np.testing.assert_allclose(slopes[0](point), slopes[1](point), rtol=1e-5)
    with pytest.raises(ValueError, match="log_base"):
        bayes.compare({"m": mixture}, X)


def test_the_prior_of_sizes_follows_the_components():
    rng = np.random.default_rng(0)
    X = rng.negative_binomial(8, 8 / (8 + np.repeat([5, 60], 500)))
    prior = bayes.default_priors(eb.Mixture(2, "negative_binomial", random_state=0).fit(X))["sizes"]
    assert 4 < np.exp(prior.parameters["mu"]) < 16


def test_a_fit_at_the_poisson_limit_leaves_room_for_overdispersion():
    fit = eb.Mixture(1, "negative_binomial").fit([3, 4, 5, 4, 4, 3, 5])
    prior = bayes.default_priors(fit)["sizes"].parameters
    assert fit.sizes_ > 1e6
    assert prior["mu"] - 2 * prior["sigma"] < np.log(4)
