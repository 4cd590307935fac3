import numpy as np
import pandas as pd
import pytest
from scipy import stats

from expfam_bregman.cli import large
from expfam_bregman.cli.source import Source


@pytest.mark.parametrize("limit", [10, 1 << 24], ids=["on disk", "whole"])
@pytest.mark.parametrize("shape", [(50,), (50, 2)])
def test_fit_and_predict(run, monkeypatch, limit, shape):
    monkeypatch.setattr(large, "LARGE", limit)
    np.save("x.npy", X := np.random.default_rng(0).poisson(4, shape))
    expected = stats.poisson.logpmf(X, X.mean(axis=0)).sum()
    fitted = run("fit x.npy -f poisson -k 1 --save m.json --json").json
    assert fitted["log_likelihood"] == pytest.approx(expected)
    assert run("predict m.json x.npy -o rows.csv").status == 0
    assert pd.read_csv("rows.csv").iloc[:, -1].sum() == pytest.approx(expected)


def test_workers_read_their_own_rows(tmp_path):
    np.save(tmp_path / "x.npy", X := np.random.default_rng(0).normal(size=(51, 2)))
    table = large.open_large(Source(tmp_path / "x.npy"), [], False, None, True)
    frame = large.as_dask_frame(table.whole(lambda piece: piece.frame))
    assert (frame.compute(scheduler="sync").to_numpy() == X).all()


@pytest.mark.parametrize("X", [np.zeros((2, 2, 2)), np.array([{}, {}]), np.zeros((0, 2))])
def test_other_arrays_are_refused(run, X):
    np.save("x.npy", X)
    outcome = run("fit x.npy -k 1")
    assert outcome.status == 1
    assert "x.npy" in outcome.err
