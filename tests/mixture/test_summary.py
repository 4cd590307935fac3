"""Standard errors against closed forms, and against the Hessian of likelihoods built on SciPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy import optimize, sparse, stats

import expfam_bregman as eb
from expfam_bregman.datasets import london_deaths

pytestmark = pytest.mark.filterwarnings("ignore::expfam_bregman.DegenerateFitWarning")
rng = np.random.default_rng(0)
N = 400
Z = (rng.random(N) < 0.35).astype(int)
EXPOSURE, TRIALS = rng.uniform(0.5, 2, N), rng.integers(5, 15, N)
CENSORED, WEIGHTS = rng.random(N) < 0.2, rng.integers(0, 4, N)
MEANS = np.array([[2.0, 3.0], [9.0, 7.0]])[Z]
COUNTS, TIMES = rng.poisson(MEANS), rng.gamma(6, MEANS / 6)
SPREAD = rng.poisson(rng.gamma(4, MEANS**2 / 4))
REALS = MEANS / 2 + rng.normal(size=(N, 2)) @ [[1, 0.5], [0, 1]]
SHARES = rng.multinomial(9, np.array([[0.6, 0.3, 0.1], [0.2, 0.3, 0.5]])[Z])
THETA = sympy.Symbol("theta")


def fit(family, X, k=2, **arguments):
    return eb.Mixture(k, family, random_state=0, n_init=3, tol=1e-13).fit(X, **arguments)


def with_gaps(X):
    return np.where(np.arange(X.size).reshape(X.shape) % 7 == 0, np.nan, X)


def cells(log_density):
    return lambda X, p: np.nansum(log_density(X, p), axis=1)


def normal(X, p):
    covariance = np.diag(p["variance"]) + p["covariance"] * (1 - np.eye(2))
    alone = np.nansum(stats.norm.logpdf(X, p["mean"], p["variance"] ** 0.5), axis=1)
    both = stats.multivariate_normal.logpdf(np.nan_to_num(X), p["mean"], covariance)
    return np.where(np.isnan(X).any(axis=1), alone, both)


def shares(X, p):
    full = np.r_[p["probability"], 1 - p["probability"].sum()] * ~np.isnan(X)
    X = np.nan_to_num(X)
    return stats.multinomial.logpmf(X, X.sum(axis=1), full / full.sum(axis=1, keepdims=True))


def nbinom(X, mean, size):
    return stats.nbinom.logpmf(X, size, size / (size + mean))


poisson = cells(lambda X, p: stats.poisson.logpmf(X, p["mean"]))
independent = cells(lambda X, p: stats.norm.logpdf(X, p["mean"], p.get("variance", 2) ** 0.5))
gamma = cells(lambda X, p: stats.gamma.logpdf(X, a := p.get("shape", 5), scale=p["mean"] / a))
CASES = {
    "full": ("gaussian", REALS, {}, normal),
    "full with gaps": ("gaussian", with_gaps(REALS), {}, normal),
    "tied": (eb.Gaussian("tied"), REALS, {}, normal),
    "diag with gaps": (eb.Gaussian("diag"), with_gaps(REALS), {}, independent),
    "spherical": (eb.Gaussian("spherical"), REALS, {}, independent),
    "known variance": (eb.Gaussian(variance=2), REALS, {}, independent),
    "weights": ("poisson", COUNTS, {"sample_weight": WEIGHTS}, poisson),
    "custom": (eb.Family.from_cumulant(sympy.exp(THETA)), COUNTS, {}, poisson),
    "exposure": (
        *("poisson", with_gaps(COUNTS), {"exposure": EXPOSURE}),
        cells(lambda X, p: stats.poisson.logpmf(X, p["rate"] * EXPOSURE[:, None])),
    ),
    "negative binomial": (
        *("negative_binomial", SPREAD, {"exposure": EXPOSURE}),
        cells(lambda X, p: nbinom(X, p["rate"] * EXPOSURE[:, None], p["size"])),
    ),
    "known size": (eb.NegativeBinomial(4), SPREAD, {}, cells(lambda X, p: nbinom(X, p["mean"], 4))),
    "trials": (
        *("binomial", rng.binomial(TRIALS[:, None], MEANS / 12), {"trials": TRIALS}),
        cells(lambda X, p: stats.binom.logpmf(X, TRIALS[:, None], p["probability"])),
    ),
    "censored": (
        *("exponential", rng.exponential(MEANS**2), {"censored": CENSORED}),
        cells(lambda X, p: -X / p["mean"] - ~CENSORED[:, None] * np.log(p["mean"])),
    ),
    "gamma": ("gamma", with_gaps(TIMES), {}, gamma),
    "known shape": (eb.Gamma(5), TIMES, {}, gamma),
    "inverse gaussian": (
        *("inverse_gaussian", TIMES, {}),
        cells(lambda X, p: stats.invgauss.logpdf(X, p["mean"] / p["shape"], scale=p["shape"])),
    ),
    "multinomial": ("multinomial", SHARES, {}, shares),
    "multinomial with gaps": ("multinomial", with_gaps(SHARES), {}, shares),
    "product": (
        eb.Product([("poisson", 0), ("categorical", 1)]),
        np.c_[COUNTS[:, 0], SHARES.argmax(axis=1)],
        {},
        lambda X, p: poisson(X[:, :1], p) + shares(np.eye(3)[X[:, 1]], p),
    ),
}


@pytest.mark.parametrize(("family", "X", "extras", "log_density"), CASES.values(), ids=CASES)
def test_errors_match_the_hessian_of_scipys_likelihood(family, X, extras, log_density):
    model = fit(family, X, **extras)
    table = model.summary().table
    implied = (table.parameter == "weight") & (table.component == 1)
    if model.family_.name in ("multinomial", "product"):
        implied |= table.column.str.endswith("2")
    free = table[~implied].reset_index()
    places = [free[free.component.isin([c, "all"])].groupby("parameter").groups for c in (0, 1)]

    def log_likelihood(x):
        own = [{name: x[np.asarray(at)] for name, at in found.items()} for found in places]
        terms = np.log(x[0]) + log_density(X, own[0]), np.log(1 - x[0]) + log_density(X, own[1])
        return np.sum(extras.get("sample_weight", 1) * np.logaddexp(*terms))

    x, steps = free.estimate.to_numpy(), np.diag(free.std_err / 200)
    hessian = np.zeros(steps.shape)
    for i, j in zip(*np.triu_indices(len(x)), strict=True):
        corners = [(a * b, x + a * steps[i] + b * steps[j]) for a in (1, -1) for b in (1, -1)]
        total = sum(sign * log_likelihood(corner) for sign, corner in corners)
        hessian[i, j] = hessian[j, i] = total / (4 * steps[i, i] * steps[j, j])
    assert len(free) == model.n_parameters_
    np.testing.assert_allclose(free.std_err, np.diag(np.linalg.inv(-hessian)) ** 0.5, rtol=1e-3)
    np.testing.assert_allclose(model.summary(X, **extras).table.std_err, table.std_err, rtol=1e-6)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1e-30), (1e10, 1), (0, 1e30)])
def test_nearly_collinear_columns_in_any_units_have_the_textbook_errors(offset, scale):
    X = offset + scale * (REALS @ [[1, 1], [0, 0.01]])
    S = np.cov((X - offset).T, bias=True)
    variances = np.r_[S.diagonal(), 2 * S.diagonal() ** 2, S[0, 0] * S[1, 1] + S[0, 1] ** 2]
    errors = fit("gaussian", X, 1).summary().table.std_err[1:]
    np.testing.assert_allclose(errors, np.sqrt(variances / N), rtol=1e-3)


def test_intervals_are_wald_intervals_on_the_logit_and_log_scales():
    X = np.c_[np.arange(20) < 1, np.arange(20) < 2]
    table = fit(eb.Product([("bernoulli", 0), ("poisson", 1)]), X, 1).summary(alpha=0.1).table
    z = stats.norm.ppf([0.05, 0.95])
    expected = [1 / (1 + 19 * np.exp(-z / np.sqrt(0.95))), 0.1 * np.exp(z / np.sqrt(2))]
    np.testing.assert_allclose(table[["lower", "upper"]][1:], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("family", "X", "k", "notes"),
    [
        ("poisson", np.c_[COUNTS[:, 0], np.zeros(N)], 1, ["fixed", "", "boundary"]),
        ("bernoulli", np.ones((9, 1)), 1, ["fixed", "boundary"]),
        ("negative_binomial", 3 + Z[:, None], 1, ["fixed", "", "boundary"]),
        (eb.Gaussian("diag"), np.c_[REALS[:, 0], np.ones(N)], 1, ["fixed"] + ["", "floor"] * 2),
        ("gaussian", REALS[:, [0, 0]], 1, ["fixed"] + ["floor"] * 5),
        ("bernoulli", COUNTS > 4, 2, ["unidentified"] * 6),
        ("poisson", 3 + Z[:, None], 2, ["unidentified"] * 4),
    ],
)
def test_irregular_parameters_get_a_reason_and_no_error(family, X, k, notes):
    table = fit(family, X, k).summary().table
    assert table.note.tolist() == notes
    assert ((table.note != "") == table[["std_err", "lower", "upper"]].isna().T).all(axis=None)


def test_profile_ends_lose_what_the_ratio_test_allows_and_are_advised():
    X = london_deaths()
    x, days = X["notices"].to_numpy(), X["days"].to_numpy()
    model = fit("poisson", X, sample_weight="days")
    table = model.summary(X, intervals="profile", alpha=0.1, sample_weight="days").table
    free = table.iloc[[0, 1, 3]]

    def loss(others, j, value):
        w, a, b = np.insert(others, j, value)
        masses = w * stats.poisson.pmf(x, a) + (1 - w) * stats.poisson.pmf(x, b)
        return 2 * (model.log_likelihood_ - days @ np.log(masses))

    for j, row in enumerate(free.itertuples()):
        start = np.delete(free.estimate, j)
        bounds = np.delete([(0.01, 0.99), (0.1, 9), (0.1, 9)], j, axis=0)
        assert row.lower < row.estimate < row.upper
        for end in row.lower, row.upper:
            best = optimize.minimize(loss, start, (j, end), "Nelder-Mead", bounds=bounds)
            assert best.fun == pytest.approx(stats.chi2.ppf(0.9, 1), abs=0.01)
    assert "profile" in model.summary().notes[-1]
    assert "profile" not in str(fit("poisson", COUNTS).summary())


def test_profile_intervals_of_a_gaussian_mean_have_their_closed_form():
    X = REALS[:15]
    table = fit("gaussian", X, 1).summary(X, intervals="profile").table
    half = X.std(axis=0) * np.sqrt(np.expm1(stats.chi2.ppf(0.95, 1) / len(X)))
    expected = X.mean(axis=0)[:, None] + np.outer(half, [-1, 1])
    np.testing.assert_allclose(table[["lower", "upper"]][1:3], expected, atol=1e-3)


def test_a_profile_interval_may_reach_the_end_of_its_range():
    X = np.array([0, 1, 1, 2, 3, 3, 4, 5, 6, 7])
    size = fit("negative_binomial", X, 1).summary(X, intervals="profile").table.iloc[2]
    assert 0 < size.lower < size.estimate < size.upper == np.inf


def test_saved_models_keep_their_errors_and_not_their_rows(tmp_path):
    X = REALS.copy()
    expected, saved, pickled = fit("gaussian", REALS).summary(), *(fit("gaussian", X) for _ in "ab")
    X[:] = 0
    eb.save(saved, path := tmp_path / "model.json")
    stream = pickle.dumps(pickled)
    assert repr(float(REALS[5, 0])) not in path.read_text()
    assert REALS[5, 0].tobytes() not in stream
    for model in eb.load(path), pickle.loads(stream):
        pd.testing.assert_frame_equal(model.summary().table, expected.table)


def test_a_second_fit_replaces_the_errors():
    model = fit("poisson", COUNTS)
    before = model.summary().table.std_err
    after = model.fit(sparse.csr_array(np.tile(COUNTS, (4, 1)))).summary().table.std_err
    np.testing.assert_allclose(after, before / 2, rtol=1e-4)


def test_a_large_table_is_sampled_and_says_so():
    X = np.random.default_rng(1).normal(np.arange(300_000) % 2 * 4.0)[:, None]
    model = fit("gaussian", X)
    sampled, exact = model.summary(), model.summary(X)
    assert "sample of" in str(sampled)
    assert len(exact.notes) == 1
    assert "sample of" not in str(exact)
    np.testing.assert_allclose(sampled.table.std_err, exact.table.std_err, rtol=0.05)


def test_a_very_wide_model_lists_its_estimates():
    summary = fit("poisson", np.tile(COUNTS[:30], 1500), 1).summary()
    assert len(summary.table) == 3001
    assert summary.table.std_err.isna().all()
    assert "limited to models of 2,000" in str(summary)


def test_names_stay_text():
    summary = fit("poisson", pd.DataFrame(COUNTS, columns=["<b>$a$", "\x1b[31m\n"])).summary()
    assert "<b>" not in summary._repr_html_()
    assert "&lt;b&gt;" in summary._repr_html_()
    assert "\x1b" not in str(summary)
    assert repr(summary) == str(summary)


def test_misuse_is_named():
    model = fit("poisson", COUNTS)
    assert "not the rows" in model.summary(COUNTS + 1).notes[1]
    with pytest.raises(ValueError, match="alpha"):
        model.summary(alpha=95)
    with pytest.raises(ValueError, match="pass X"):
        model.summary(sample_weight=WEIGHTS)
    with pytest.raises(ValueError, match="need the rows"):
        model.summary(intervals="profile")
    with pytest.raises(ValueError, match="limited to 200"):
        fit("poisson", wide := np.tile(COUNTS[:30], 101), 1).summary(wide, intervals="profile")
    with pytest.raises(ValueError, match="row 0"):
        model.summary(-1 - COUNTS)
