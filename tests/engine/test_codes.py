import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from expfam_bregman.engine.codes import encode
from expfam_bregman.engine.columns import UNSEEN


@pytest.mark.parametrize("dtype", ["u1", "i8", "f4", "f8", object])
@pytest.mark.parametrize("levels", [(1, 2, 3), (0.0, 1.0, 2.0, 3.0), (3, 1, 2), (1, 2, 3, "a")])
def test_codes_are_places_among_the_levels(dtype, levels):
    cells = [3, 1, 2, 3]
    assert_array_equal(encode(pd.Series(cells, dtype=dtype), levels), [*map(levels.index, cells)])


@pytest.mark.parametrize("stranger", [0, 1.5, 4, np.inf])
def test_a_number_beside_consecutive_levels_is_unseen(stranger):
    assert_array_equal(encode(pd.Series([2, np.nan]), (1, 2, 3)), [1, np.nan])
    with pytest.warns(UserWarning, match="never saw"):
        codes = encode(pd.Series([2, np.nan, stranger]), (1, 2, 3))
    assert_array_equal(codes, [1, np.nan, UNSEEN])
