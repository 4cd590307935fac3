"""The ``cocluster`` and ``factorize`` commands, and their heat maps."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import io, sparse

import expfam_bregman as eb
from expfam_bregman import plots
from expfam_bregman.cli import main


@pytest.fixture
def run(C, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(C.astype(int), columns=["cat", "=dog", r"$\tax$", "law"])
    frame.to_csv("c.csv", index=False)
    io.mmwrite("sparse.mtx", sparse.coo_array(C))
    io.mmwrite("dense.mtx", C)
    (tmp_path / "c.mtx.gz").write_bytes(gzip.compress((tmp_path / "sparse.mtx").read_bytes()))
    sparse.save_npz("sparse.npz", sparse.csc_array(C))
    np.savez("dense.npz", counts=C)

    def run(line):
        status = main(line.split())
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    "name", ["c.csv", "sparse.mtx", "dense.mtx", "c.mtx.gz", "sparse.npz", "dense.npz"]
)
def test_every_format_gives_the_same_result(run, name):
    result = json.loads(run(f"factorize {name} -k 1 --json")[1])
    assert result["objective"] == pytest.approx(22.233609, abs=1e-6)
    np.testing.assert_allclose(result["codes"], [[10], [12], [13], [13]])
    result = json.loads(run(f"cocluster {name} -k 2x2 --json")[1])
    assert result["row_labels"] == result["column_labels"] == [1, 1, 0, 0]
    assert result["block_means"] == [[6, 0.5], [0.5, 5]]


@pytest.mark.parametrize("name", ["c.csv", "sparse.npz"])
@pytest.mark.parametrize("command", ["cocluster", "factorize"])
def test_outputs(run, command, name, tmp_path):
    files = "-o rows.csv --column-output columns.csv --plot p.png --save m.json"
    status, text, _ = run(f"{command} {name} -k 2 -d poisson {files}")
    model, rows, columns = eb.load("m.json"), pd.read_csv("rows.csv"), pd.read_csv("columns.csv")
    assert status == 0
    assert f"{model.objective_:.10g}" in text
    assert columns["column"][1] == ("'=dog" if name == "c.csv" else 1)
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    if command == "cocluster":
        assert list(rows["cluster"]) == list(model.row_labels_)
    else:
        np.testing.assert_allclose(columns.iloc[:, 1:].T, model.components_, atol=1e-12)


def test_bad_input_is_one_line(run, C, tmp_path):
    (tmp_path / "text.npz").write_text("1,2\n")
    (tmp_path / "text.mtx").write_text("1,2\n")
    banner = "%%MatrixMarket matrix coordinate real general\n"
    (tmp_path / "short.mtx").write_text(banner + "2 2 3\n1 1 1\n")
    (tmp_path / "vast.mtx").write_text(banner + "9000000000 2 1\n1 1 1\n")
    np.savez("two.npz", a=C, b=C)
    np.savez("objects.npz", a=C.astype(object))
    np.savez("vector.npz", a=C[0])
    np.savez("outside.npz", **{**np.load("sparse.npz"), "shape": (2, 4)})
    for arguments, words in {
        "c.csv -d itakura_saito": "line 2, column",
        "c.csv -k 2y2": "as in 4x2",
        "sparse.mtx --drop a": "--drop is for tables",
        "absent.mtx": "No such file",
        "text.npz": "not a readable .npz",
        "text.mtx": "not a readable Matrix Market",
        "short.mtx": "not a readable Matrix Market",
        "vast.mtx": "the limit is",
        "two.npz": "2 arrays, a, b",
        "objects.npz": "not a readable .npz",
        "vector.npz": "must hold a matrix",
        "outside.npz": "not a readable .npz",
    }.items():
        status, text, error = run(f"cocluster {arguments}")
        assert (status, text, error.count("\n")) == (1, "", 1)
        assert words in error


def test_the_heat_map_sorts_the_matrix_into_blocks(C):
    X = C[np.ix_([0, 2, 1, 3], [2, 0, 3, 1])]
    X[0, 0] = np.nan
    model = eb.BregmanCoclustering(2, random_state=0).fit(X)
    image = plots.coclusters(model, X, Figure().add_subplot()).images[0].get_array()
    assert min(image[:2, :2].min(), image[2:, 2:].min()) == 4
    assert max(image[:2, 2:].max(), image[2:, :2].max()) == 1
    assert image.count() == 15
    with pytest.raises(ValueError, match="fitted to 4 rows"):
        plots.coclusters(model, X[:3])


def test_a_large_heat_map_is_averaged_down():
    X = sparse.random_array((2000, 1200), density=0.005, rng=0)
    model = eb.BregmanCoclustering(2, n_init=1, random_state=0).fit(X)
    image = plots.coclusters(model, X, Figure().add_subplot()).images[0].get_array()
    assert image.shape == (400, 400)
    assert image.mean() == pytest.approx(X.mean())
