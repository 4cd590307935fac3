import numpy as np
import pytest

import expfam_bregman as eb
from expfam_bregman import bayes
from expfam_bregman.datasets import london_deaths

QUIET = {"random_state": 0, "verbose": False}


def checked(mixture, X, per_row, **options):
    tree = bayes.sample(mixture, X, draws=400, tune=50, **per_row, **QUIET)
    return bayes.predictive_check(mixture, X, tree, 200, 0, **per_row, **options)


@pytest.mark.parametrize("name", ["poisson exposure", "binomial trials", "multinomial", "product"])
def test_the_true_model_passes(fitted, name):
    check = checked(*fitted(name))
    central = check.table.query("statistic != 'max' and statistic != 'min'")
    assert central["p_value"].between(0.005, 0.995).all()
    for histogram in check.histograms.values():
        assert (histogram.replicated.sum(axis=1) == histogram.observed.sum()).all()


def test_one_poisson_is_too_narrow_for_the_death_notices():
    deaths = london_deaths()
    mixture = eb.Mixture(1, "poisson").fit(deaths, sample_weight="days")
    check = checked(mixture, deaths, {}, statistics={"n": len})
    table = check.table.loc["notices"]
    assert table.loc["sd", "p_value"] < 0.01
    assert table.loc["share of 0", "observed"] == pytest.approx(162 / 1096)
    assert table.loc["n", "replicated"] == 1096
    assert check.histograms["notices"].observed.tolist() == deaths["days"].tolist()


def test_replicates_are_censored_like_the_data():
    times, limits = np.random.default_rng(0).exponential([[3], [2]], (2, 400))
    X, per_row = np.minimum(times, limits)[:, None], {"censored": times > limits}
    table = checked(eb.Mixture(1, "exponential").fit(X, **per_row), X, per_row).table
    assert table.loc[(0, "mean"), "replicated"] == pytest.approx(X.mean(), rel=0.05)
