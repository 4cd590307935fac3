import json
import tracemalloc

import arviz_stats
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import expfam_bregman as eb
from expfam_bregman import bayes
from expfam_bregman.cli import main
from expfam_bregman.datasets import london_deaths

QUIET = {"random_state": 0, "verbose": False}


def fits(X, family="poisson", ks=(1, 2), **per_row):
    return {k: eb.Mixture(k, family, random_state=0).fit(X, **per_row) for k in ks}


@pytest.mark.filterwarnings("ignore:Pareto k", "ignore:Estimated shape")
def test_loo_is_that_of_arviz(fitted):
    X = np.vstack([fitted("gaussian full")[1], [[9.0, 12.0]]])
    models = fits(X, "gaussian")
    trees = {k: bayes.sample(m, X, log_likelihood=True, **QUIET) for k, m in models.items()}
    table = bayes.compare(models, X, posteriors=trees)
    loos = {k: arviz_stats.loo(tree, pointwise=True, reff=1.0) for k, tree in trees.items()}
    for k, loo in loos.items():
        ours = table.loc[k, ["elpd_loo", "se", "p_loo", "pareto_k"]].tolist()
        se = len(X) * stats.sem(loo.elpd_i)
        np.testing.assert_allclose(ours, [loo.elpd, se, loo.p, loo.pareto_k.max()], rtol=1e-7)
    paired = (loos[1].elpd_i - loos[2].elpd_i).to_numpy()
    assert table.loc[1, "elpd_diff"] == pytest.approx(paired.sum())
    assert table.loc[1, "se_diff"] == pytest.approx(len(X) * stats.sem(paired))
    assert table["bic"].tolist() == [models[2].bic(X), models[1].bic(X)]


def test_loo_is_the_exact_one_where_that_is_known():
    deaths, prior = london_deaths(), bayes.Prior("Gamma", alpha=1, beta=0.5)
    models = fits(deaths, ks=[1], sample_weight="days")
    table = bayes.compare(models, deaths, priors={1: {"means": prior}}, **QUIET)
    x, w = deaths["notices"], deaths["days"]
    rate = 0.5 + w.sum() - 1
    exact = w @ stats.nbinom.logpmf(x, 1 + w @ x - x, rate / (rate + 1))
    assert table.loc[1, "elpd_loo"] == pytest.approx(exact, abs=0.1)


def test_a_frequency_table_and_its_rows_give_one_result():
    deaths = london_deaths()
    rows = deaths.loc[deaths.index.repeat(deaths["days"]), ["notices"]].sample(
        frac=1, random_state=0
    )
    from_table = bayes.compare(fits(deaths, sample_weight="days"), deaths, **QUIET)
    pd.testing.assert_frame_equal(from_table, bayes.compare(fits(rows), rows, **QUIET), rtol=1e-7)


def test_failed_chains_are_not_ranked():
    deaths = london_deaths()
    with pytest.warns(ConvergenceWarning, match="chains of 2 did not converge"):
        table = bayes.compare(fits(deaths, sample_weight="days"), deaths, thin=1, **QUIET)
    assert table.loc[2, "elpd_loo"] > table.loc[1, "elpd_loo"]
    assert table.index.tolist() == [1, 2]
    assert table.loc[2, ["rank", "elpd_diff", "se_diff"]].isna().all()


def test_an_influential_row_is_reported():
    X = np.r_[stats.norm.ppf(np.linspace(0.05, 0.95, 20)), 40][:, None]
    with pytest.warns(match="Pareto k is too high"):
        assert bayes.compare(fits(X, "gaussian", [1]), X, **QUIET).loc[1, "n_high_k"] == 1


def test_rows_that_are_all_gaps_count_for_nothing(fitted):
    mixture, X, _ = fitted("bernoulli")
    table = bayes.compare({"m": mixture}, X, **QUIET)
    assert table.loc["m", "n_high_k"] == 0
    assert 0 < table.loc["m", "p_loo"] < mixture.n_parameters_ + 2


@pytest.mark.parametrize(
    ("family", "message"),
    [
        ("gaussian", "a mass function and the other a density"),
        ("multinomial", "given each row's total"),
        (eb.Product([("poisson", [0])]), "model the columns"),
    ],
)
def test_unlike_likelihoods_are_not_ranked_together(fitted, family, message):
    mixture, X, _ = fitted("poisson")
    with pytest.raises(ValueError, match=message):
        bayes.compare({"a": mixture, "b": eb.Mixture(1, family).fit(X)}, X)


def test_a_posterior_of_another_model_is_refused(fitted):
    mixture, X, _ = fitted("poisson")
    tree = bayes.sample(eb.Mixture(1, "poisson").fit(X), X, **QUIET)
    with pytest.raises(ValueError, match="not this mixture's"):
        bayes.compare({"a": mixture}, X, posteriors={"a": tree})


def test_no_array_of_draws_by_rows_is_held():
    X = np.random.default_rng(0).exponential(size=(12_000, 1))
    models = fits(X, "exponential", [1])
    tracemalloc.start()
    bayes.compare(models, X, draws=250, n_jobs=1, **QUIET)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 1000 * len(X) / 2


def test_the_command(tmp_path, capsys):
    london_deaths().to_csv(path := tmp_path / "deaths.csv", index=False)
    line = ["compare", str(path), "-w", "days", "-f", "poisson", "-f", "negative_binomial:10"]
    assert main([*line, "-k", "1", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["best"] == "negative_binomial:10 k=1"
    assert [row["rank"] for row in result["models"]] == [1, 2]
    assert main([*line, "-k", "1", "--draws", "20"]) == 0
    assert capsys.readouterr().out.count("FAILED") == 2
    assert main([*line, "-f", "gaussian", "-k", "1"]) == 1
    assert "cannot be ranked together" in capsys.readouterr().err
    assert main([*line, "-k", "3-1"]) == 1
