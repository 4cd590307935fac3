"""A file that version 0.1.0 wrote must stay loadable. Never write it again."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import expfam_bregman as eb


def test_a_format_1_file_scores_rows_as_it_did():
    model = eb.load(Path(__file__).with_name("format_1.json"))
    rows = pd.DataFrame(
        {
            "visits": [1, 5],
            "x": [0.5, 2.0],
            "y": [0.0, -2.0],
            "z": [100.0, 101.0],
            "cost": [2.0, 7.0],
            "fish": [3, 9],
            "town": ["Oslo", "Köln"],
            "wait": [1.0, 0.5],
        }
    )
    # From SciPy's densities, at the parameters that the model reported when it was saved.
    expected = [-9.831457161273494, -17.108865264821024]
    np.testing.assert_allclose(model.score_samples(rows), expected, rtol=1e-12)
    assert model.predict(rows).tolist() == [0, 1]
    assert model.log_likelihood_ == pytest.approx(-1291.261963, abs=1e-6)
