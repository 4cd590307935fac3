import json
import shlex

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from expfam_bregman.cli import large, main

N = 20_000
rng = np.random.default_rng(0)
GROUP = (rng.random(N) < 0.4).astype(int)
TABLE = pd.DataFrame(
    {
        "id": np.arange(N) + 500,
        "x": rng.normal(5 * GROUP),
        "late": np.where(np.arange(N) > 15_000, rng.normal(3 * GROUP), np.nan),
        "town": np.array(["Rome", "Oslo", "Köln"])[GROUP + (rng.random(N) < 0.3)],
        "code": GROUP + rng.integers(1, 3, N),
        "w": rng.integers(1, 4, N),
    }
)
FIT = "fit rows -w w -f code=categorical -f gaussian:diag --json"
CLUSTER = "cluster rows -w w -c x,code --json"
SELECT = "select rows -c x -f gaussian -k 1-3 --json"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, on_disk=False, status=0):
        monkeypatch.setattr(large, "LARGE", 0 if on_disk else 10**9)
        code, (out, err) = main(shlex.split(line)), capsys.readouterr()
        assert code == status, err
        return err if status else json.loads(out) if "--json" in line else out

    return run


@pytest.mark.parametrize(
    ("line", "key"), [(FIT, "means"), (CLUSTER, "centers"), (SELECT, "means")], ids=lambda s: s[:6]
)
def test_on_disk_and_on_a_cluster(run, store, cluster, line, key):
    store(TABLE, "parquet")
    expected = run(f"{line} -o whole.csv")
    on_disk = run(f"{line} -o pieces.csv --checkpoint progress", on_disk=True)
    spread = run(f"{line} -o pieces.parquet --scheduler {cluster.scheduler_address}")
    for result in on_disk, spread:
        assert_allclose(result[key], expected[key], rtol=1e-9)
        assert (result["n_rows"], result["columns"]) == (N, expected["columns"])
        assert result.get("mean_names") == expected.get("mean_names")
    whole = pd.read_csv("whole.csv")
    pd.testing.assert_frame_equal(pd.read_csv("pieces.csv"), whole)
    assert_allclose(pd.read_parquet("pieces.parquet").astype(float), whole, atol=1e-9)
    assert "other settings" in run(f"{line} --seed 1 --checkpoint progress", status=1)


def test_text_goes_to_a_cluster(run, cluster):
    TABLE[:500].to_csv("rows", index=False)
    spread = run(f"{CLUSTER} --scheduler {cluster.scheduler_address}")
    assert spread["labels"] == run(CLUSTER)["labels"]


def test_reports_plots_and_predictions_from_disk(run, store):
    store(TABLE, "parquet")
    assert "Log-likelihood" in run("fit rows -c x,town --save model.json --plot a.png", True)
    assert "20000" in run("cluster rows -c x,code --plot b.png", True)
    assert run("predict model.json rows", True) == run("predict model.json rows")


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.inf, "Row 17001, column 'x' is 'inf'"), (-1.0, "row 17001, column 'x' is -1")],
)
def test_a_bad_value_is_named_by_its_row_in_the_file(run, store, value, message):
    table = TABLE.assign(x=TABLE["code"] * 1.0)
    table.loc[17_000, "x"] = value
    store(table, "parquet")
    assert message in run("fit rows -c x -f poisson", on_disk=True, status=1)
