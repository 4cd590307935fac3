import numpy as np
import pandas as pd
import pytest

import expfam_bregman as eb
from expfam_bregman import bayes
from expfam_bregman.families.registry import FAMILIES


def test_pymc_gives_the_same_log_density(case):
    mixture, X, per_row = case
    assert bayes.check_likelihood(mixture, X, **per_row) < 1e-9


def test_every_registered_family_has_a_case(case_names):
    assert FAMILIES.keys() <= {name.split()[0] for name in case_names}


def test_a_wrong_density_is_noticed(fitted, monkeypatch):
    mixture, X, _ = fitted("poisson")
    monkeypatch.setattr(eb.Poisson, "log_carrier", lambda self, x, m: np.zeros(x.shape))
    assert bayes.check_likelihood(mixture, X) > 1


def test_new_rows_may_have_gaps_and_lie_far_out(fitted):
    mixture, _, _ = fitted("gaussian full")
    assert bayes.check_likelihood(mixture, [[np.nan, 3.0], [90.0, -70.0]]) < 1e-9


def test_bad_input_is_refused(fitted):
    with pytest.raises(ValueError, match="whole numbers"):
        bayes.check_likelihood(fitted("poisson")[0], [[1.7, 2]])
    with pytest.raises(TypeError, match="fitted Mixture"):
        bayes.check_likelihood("poisson", [[1]])
    new = pd.DataFrame([[*"abcz"]]).add_prefix("q")
    with pytest.raises(ValueError, match="'q3' has a category"), pytest.warns(match="never saw"):
        bayes.check_likelihood(fitted("categorical")[0], new)
