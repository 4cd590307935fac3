import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot

import expfam_bregman as eb
from expfam_bregman import bayes, plots
from expfam_bregman.bayes.naming import to_named

QUIET = {"random_state": 0, "verbose": False}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize(
    "name", ["gaussian tied", "gaussian spherical", "negative_binomial", "product"]
)
def test_each_row_holds_its_own_parameter(fitted, name):
    """A posterior that sits on the fit must repeat EM's estimates."""
    mixture = fitted(name)[0]
    named = to_named(mixture.model_, mixture.theta_[None, None])
    posterior = {name: (("chain", "draw", *x.dims), x.values) for name, x in named.items()}
    tree = xr.DataTree.from_dict({"posterior": xr.Dataset(posterior)})
    tree.attrs["converged"] = 0
    table = bayes.side_by_side(mixture, tree)
    np.testing.assert_allclose(table["median"], table["em"])
    assert table["note"].str.endswith("chains failed").all()


def test_with_many_rows_the_intervals_agree(fitted):
    mixture, X, per_row = fitted("poisson weights")
    table = bayes.side_by_side(mixture, bayes.sample(mixture, X, **per_row, **QUIET), alpha=0.2)
    gaps = table[["lower", "upper"]].to_numpy() - table[["em_lower", "em_upper"]].to_numpy()
    assert (np.abs(gaps).max(axis=1) < 0.1 * (table["upper"] - table["lower"])).all()


def test_plots_show_the_numbers_and_keep_text_as_text():
    rng, name = np.random.default_rng(0), r"$\nosuchmacro$"
    X = pd.DataFrame({name: rng.poisson(3, 50), "kind": rng.choice([name, "b"], 50)})
    mixture = eb.Mixture(1, eb.Product([("poisson", name), ("categorical", "kind")])).fit(X)
    tree = bayes.sample(mixture, X, **QUIET)
    table, check = bayes.side_by_side(mixture, tree), bayes.predictive_check(mixture, X, tree, 20)
    intervals, histograms = plots.posterior_intervals(table), plots.posterior_predictive(check)
    assert intervals.axes[1].lines[1].get_xdata()[0] == table.loc[1, "median"]
    assert histograms.axes[1].lines[0].get_ydata().sum() == 50
    for figure in intervals, histograms:
        figure.draw_without_rendering()
