import warnings

import numpy as np
import pytest

import expfam_bregman as eb
from expfam_bregman import bayes
from expfam_bregman.bayes import nuts


@pytest.mark.parametrize(("given", "tried"), [(None, [0.9, 0.99]), (0.8, [0.8])])
def test_divergences_get_smaller_steps_unless_the_user_chose(monkeypatch, given, tried):
    targets, shape = [], (4, 1000, 1)

    def run(*_, target_accept, **__):
        targets.append(target_accept)
        means = np.random.default_rng(0).gamma(9, size=(*shape, 1))
        diverging = np.full(shape[:2], target_accept < 0.95)
        return {"weights": np.ones(shape), "means": means}, {}, {"diverging": diverging}

    monkeypatch.setattr(nuts, "run", run)
    fit = eb.Mixture(1, "poisson").fit([8, 10])
    with warnings.catch_warnings(record=True, action="always") as caught:
        tree = bayes.sample(fit, [8, 10], "nuts", target_accept=given, verbose=False)
    assert targets == tried
    assert bool(tree.attrs["converged"]) == (not caught) == (given is None)
