"""Wherever the rows are, the fit is the one that they give in memory."""

import pickle
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import dataset as ds
from scipy import sparse

import expfam_bregman as eb
from expfam_bregman.engine.parquet import Parquet
from expfam_bregman.engine.tables import open_table

N = 40_000
rng = np.random.default_rng(0)
GROUP = np.sort(rng.random(N) < 0.4).astype(int)
REALS = pd.DataFrame(rng.normal(size=(N, 3)) + 2.5 * GROUP[:, None] + 9, columns=list("abc"))
WEIGHTS = rng.integers(0, 4, N) * 0.5
START = [[8.0, 9, 9], [12, 11, 11]]
HOURS = rng.uniform(1, 3, N)
MIXED = pd.DataFrame(
    {
        "x": REALS["a"].mask(rng.random(N) < 0.05),
        "visits": rng.poisson(HOURS * (1 + 4 * GROUP)),
        "town": np.array(["Rome", "Oslo", "Köln"])[GROUP + (rng.random(N) < 0.3)],
        "hours": HOURS,
        "w": WEIGHTS,
    }
)
PRODUCT = eb.Product([("gaussian", "x"), ("poisson", "visits"), ("categorical", "town")])
ROUTES = ["map", "parquet", "threads array", "cluster array", "cluster frame"]


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("route", ROUTES)
def test_the_same_fit_from_the_same_start(store, route, weights):
    X = store(REALS, route)
    ours, expected = (eb.Mixture(init=START).fit(rows, None, weights) for rows in (X, REALS))
    assert_allclose(ours.theta_, expected.theta_, rtol=1e-9, atol=1e-12)
    assert_allclose(ours.history_, expected.history_, rtol=1e-12)
    assert_array_equal(ours.labels_, expected.labels_)
    assert_allclose(ours.predict_proba(X), expected.predict_proba(REALS), atol=1e-9)

    model = eb.BregmanKMeans(2, "itakura_saito", init=START, tol=0)
    expected = pickle.loads(pickle.dumps(model.fit(REALS, None, weights)))
    model.fit(X, None, weights)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-9)
    assert_allclose([model.inertia_, -model.score(X, None, weights)], expected.inertia_, rtol=1e-9)
    assert_array_equal(model.labels_, expected.labels_)
    assert_allclose(model.transform(X), expected.transform(REALS), rtol=1e-8)


@pytest.mark.parametrize("route", ["parquet", "cluster frame"])
def test_a_default_fit_with_labels_gaps_and_named_extras(store, route):
    X, roles = store(MIXED, route), {"sample_weight": "w", "exposure": "hours"}
    ours, expected = (eb.Mixture(2, PRODUCT, random_state=0).fit(x, **roles) for x in (X, MIXED))
    assert ours.mean_names_ == expected.mean_names_
    assert_allclose(ours.theta_, expected.theta_, rtol=1e-9, atol=1e-12)
    assert_allclose(ours.score_samples(X), expected.score_samples(MIXED), rtol=1e-9)
    assert_allclose(ours.summary().table["std_err"], expected.summary().table["std_err"], 1e-4)


@pytest.mark.filterwarnings("ignore:The best count")
@pytest.mark.parametrize("route", ["map", "parquet", "threads frame"])
def test_selection_and_default_clustering(store, route):
    X, options = store(REALS, route), {"n_components": [1, 2], "random_state": 0}
    ours, expected = (eb.select(x, "gaussian", **options).table for x in (X, REALS))
    assert_allclose(ours["bic"], expected["bic"], rtol=1e-9)
    ours, expected = (eb.BregmanKMeans(2, random_state=0).fit(x) for x in (X, REALS))
    assert_allclose(ours.cluster_centers_, expected.cluster_centers_, rtol=1e-9)


def test_repeated_rows_collapse_on_a_cluster(store):
    counts = MIXED[["visits"]]
    tables = store(counts, "cluster frame"), counts
    ours, expected = (eb.Mixture(2, "poisson", random_state=0).fit(x) for x in tables)
    assert_allclose(ours.theta_, expected.theta_, rtol=1e-9)


def test_dask_input_of_any_layout():
    X, model = REALS.to_numpy(), eb.BregmanKMeans(2, init=START)
    expected = model.fit(X, None, WEIGHTS).cluster_centers_
    frame = dd.from_pandas(REALS.assign(w=WEIGHTS), npartitions=3)
    for rows, weights in [
        (da.from_array(X, (9000, 2)), da.from_array(WEIGHTS, 7001)),
        (da.from_array(X, (9000, -1)).map_blocks(sparse.csr_array), frame["w"]),
        (frame[list("abc")], frame["w"]),
        (frame[list("abc")].to_dask_array(), frame["w"]),
    ]:
        assert_allclose(model.fit(rows, None, weights).cluster_centers_, expected, rtol=1e-9)


def test_results_on_dask_input_are_lazy():
    model = eb.Mixture(2, PRODUCT, random_state=0, n_init=1).fit(MIXED[::9], exposure="hours")
    X = dd.from_pandas(MIXED, npartitions=3)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("Something was computed.")):
        labels, shares, filled = model.predict(X), model.predict_proba(X), model.impute(X)
    assert_array_equal(labels.compute(), model.predict(MIXED))
    assert_allclose(shares.compute(), model.predict_proba(MIXED))
    assert_allclose(filled.compute()["x"], model.impute(MIXED)["x"])


def test_a_sample_of_a_dask_frame_is_no_larger_than_asked():
    source = eb.Mixture(1).fit(REALS).read(dd.from_pandas(REALS, npartitions=3))
    assert (source.n_rows, len(source.sample(50, rng))) == (N, 50)


def test_levels_keep_their_type_and_order(store):
    codes = pd.array(np.where(np.arange(N) % 20_000 == 19_999, None, GROUP), "Int64")
    frame = pd.DataFrame({"code": codes, "size": pd.Categorical.from_codes(GROUP, ["S", "L"])})
    for route in "parquet", "threads frame":
        model = eb.Mixture(1, "categorical").fit(store(frame, route))
        assert model.mean_names_ == ["code=0", "code=1", "size=S", "size=L"]


def test_arrow_data_sets(tmp_path):
    frame = MIXED.sort_values("town", kind="stable")
    frame.to_parquet(tmp_path, partition_cols=["town"])
    whole = ds.dataset(tmp_path, partitioning="hive")
    filtered = whole.filter(ds.field("hours") > 2), frame[frame["hours"] > 2]
    for X, rows in (str(tmp_path), frame), filtered, (ds.dataset(pa.table(frame)), frame):
        ours, expected = (eb.Mixture(1, PRODUCT).fit(x, exposure="hours") for x in (X, rows))
        assert_allclose(ours.log_likelihood_, expected.log_likelihood_, rtol=1e-12)


@pytest.mark.parametrize("weights", [None, 2.5], ids=["plain", "weighted"])
def test_a_default_fit_reads_the_file_once_more_than_it_iterates(store, monkeypatch, weights):
    rows = pd.concat([REALS + i / 100 for i in range(5)])
    X, passes, pieces = store(rows, "parquet"), [], Parquet.pieces
    monkeypatch.setattr(Parquet, "pieces", lambda *a: passes.append(1) or pieces(*a))
    model = eb.Mixture(random_state=0).fit(X, None, weights)
    assert len(passes) <= len(model.history_) + 1 + (weights is not None)


def test_memory_does_not_follow_the_size_of_a_row_group(tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).random((2_000_000, 8))).add_prefix("x")
    X.to_parquet(path := tmp_path / "one.parquet", row_group_size=len(X), use_dictionary=False)
    before, (source, _) = pa.total_allocated_bytes(), open_table(path, user="test", n_jobs=2)
    tracemalloc.start()
    arrow = max(source.map(lambda block: pa.total_allocated_bytes())) - before
    numpy = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert arrow + numpy < X.memory_usage().sum() / 2


def test_labels_of_a_table_on_disk_are_small_and_are_not_saved(store, tmp_path):
    model = eb.Mixture(init=START).fit(X := store(REALS, "map"))
    assert model.labels_.nbytes == N
    eb.save(model, tmp_path / "model.json")
    for copy in eb.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict(X), model.labels_)
        with pytest.raises(AttributeError, match="Use predict"):
            _ = copy.labels_
    assert len(model.fit(REALS[::100]).labels_) == N // 100
