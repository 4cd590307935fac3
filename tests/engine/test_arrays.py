import numpy as np
import pandas as pd
import pytest

import expfam_bregman as eb

X = np.random.default_rng(0).gamma(2, size=(20, 5))
y = np.arange(20) % 2
COMPLETE = [eb.BoostedClustering(), eb.AllPoleMixture(2, 2), eb.ITML(), eb.LowRankKernel()]


@pytest.mark.parametrize("model", [*COMPLETE, eb.BregmanNMF(), eb.BregmanCoclustering()], ids=repr)
@pytest.mark.parametrize("values", ["north", pd.Timestamp("2024-01-01")])
def test_a_column_that_holds_no_numbers_is_named(model, values):
    with pytest.raises(ValueError, match="column 'c' holds"):
        model.fit(pd.DataFrame(X, columns=list("abcde")).assign(c=values), y)


@pytest.mark.parametrize("model", [*COMPLETE, eb.LatentBregman()], ids=repr)
def test_a_masked_entry_is_missing(model):
    with pytest.raises(ValueError, match="row 1, column 2 is NaN"):
        model.fit(np.ma.masked_equal(X, X[1, 2]), y)
