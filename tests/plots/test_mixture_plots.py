"""What the figures show, read back from their artists and checked against SciPy."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats

import expfam_bregman as eb
from expfam_bregman.families.registry import FAMILIES

rng = np.random.default_rng(0)
MEANS = np.array([[1.0, 2, 3], [9, 6, 3]])[np.arange(200) % 2]
COUNTS, TIMES = rng.poisson(MEANS), rng.gamma(5, MEANS / 5)


@pytest.fixture(autouse=True)
def _close():
    yield
    pyplot.close("all")


def fit(family, X, **arguments):
    return eb.Mixture(2, family, n_init=2, random_state=0).fit(X, **arguments)


def test_a_rootogram_honours_weights_and_exposure():
    X, exposure, w = COUNTS[:, :1], rng.choice([0.5, 2], 200), rng.integers(1, 4, 200)
    model = fit("poisson", X, exposure=exposure, sample_weight=w)
    ax = eb.plots.rootogram(model, X, exposure=exposure, sample_weight=w)
    x, roots = ax.lines[0].get_data()
    masses = stats.poisson.pmf(x[:, None, None], model.means_ * exposure)
    np.testing.assert_allclose(roots**2, masses @ w @ model.weights_, rtol=1e-8)
    heights = np.square([bar.get_height() for bar in ax.containers[0]])
    np.testing.assert_allclose(heights, np.bincount(X[:, 0], w)[: len(x)])


def test_the_curve_is_the_marginal_density():
    model = fit("gaussian", TIMES)
    x, y = eb.plots.mixture(model, TIMES, columns=1).lines[-1].get_data()
    parts = stats.norm.pdf(x[:, None], model.means_[:, 1], model.covariances_[:, 1, 1] ** 0.5)
    np.testing.assert_allclose(y, parts @ model.weights_)


def test_censored_times_appear_as_survival():
    X, censored = TIMES[:, :1] ** 3, np.arange(200) % 5 == 0
    model = fit("exponential", X, censored=censored)
    x, y = eb.plots.mixture(model, X, censored=censored).lines[-1].get_data()
    np.testing.assert_allclose(y, model.weights_ @ np.exp(-x / model.means_))


@pytest.mark.parametrize("model", [eb.BregmanKMeans(2, "kl"), eb.Mixture(2, "gamma", n_init=2)])
def test_borders_part_the_predictions(model):
    model.set_params(random_state=0).fit(X := TIMES[:, :2])
    border = eb.plots.cells(model, X).collections[-1].get_paths()[0].vertices
    border = border[(border > 0.5).all(axis=1)]
    assert len(border) > 20
    assert (model.predict(border - 0.02) != model.predict(border + 0.02)).all()


def test_profiles_show_the_summarys_intervals_and_names_stay_text():
    model = fit("poisson", pd.DataFrame(COUNTS, columns=["$\\bad{$", "b", "c"]))
    ax = eb.plots.profiles(model)
    ax.figure.canvas.draw()
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(ends, model.summary().table[["lower", "upper"]][1:4])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_is_drawn_with_gaps(name):
    family = eb.Binomial(30) if name == "binomial" else eb.family(name)
    X = np.minimum(COUNTS, 1 if name == "bernoulli" else 30) if family.discrete else TIMES
    X = np.where(np.arange(600).reshape(200, 3) % 11, X, np.nan)
    assert [ax.has_data() for ax in eb.plots.mixture(fit(family, X), X).axes] == [True] * 3
    assert eb.plots.divergence(family).lines[0].get_ydata().min() >= 0


def test_a_matrix_divergence_is_drawn_on_scalars():
    x, y = eb.plots.divergence("logdet", centers=2).lines[0].get_data()
    np.testing.assert_allclose(y, x / 2 - np.log(x / 2) - 1, atol=1e-12)
