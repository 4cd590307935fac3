import json

import numpy as np
import pandas as pd
import pytest

import expfam_bregman as eb
from expfam_bregman.cli.app import main


@pytest.fixture
def survey(tmp_path):
    rng = np.random.default_rng(0)
    group = np.arange(200) % 4 == 0
    table = pd.DataFrame(
        {
            "weight": 60 + 25 * group + 3 * rng.normal(size=200),
            "town": np.where(rng.random(200) < 0.1 + 0.8 * group, "north", "south"),
        }
    )
    table.to_csv(tmp_path / "survey.csv", index=False)
    return str(tmp_path / "survey.csv")


@pytest.mark.parametrize("divergence", ["kl", "squared_nonneg", "beta:0.5"])
def test_json(survey, divergence, capsys):
    assert main(["latent", survey, "-d", divergence, "--starts", "2", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose(result["weights"], [0.75, 0.25], atol=0.03)
    np.testing.assert_allclose([row["weight"] for row in result["profiles"]], [60, 85], atol=2)


def test_the_report_the_rows_and_the_saved_model(survey, tmp_path, capsys):
    rows, saved = tmp_path / "rows.csv", tmp_path / "model.json"
    assert main(["latent", survey, "-o", str(rows), "--save", str(saved)]) == 0
    assert "town=north" in capsys.readouterr().out
    labels = pd.read_csv(rows)["class"].tolist()
    assert labels == [1, 0, 0, 0] * 50
    assert eb.load(saved).predict(pd.read_csv(survey)).tolist() == labels
    assert main(["predict", str(saved), survey, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cluster"] == labels


def test_a_gap_is_refused_by_its_line(tmp_path, capsys):
    (tmp_path / "gap.csv").write_text("a,b\n1.5,2.5\n3.5,\n2.5,7.1\n")
    assert main(["latent", str(tmp_path / "gap.csv")]) == 1
    assert "line 3, column 'b'" in capsys.readouterr().err
