import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

from expfam_bregman.cli import output

FRAME = pd.DataFrame({"=name": ["=1+1", "-7", "@a", "plain"], "value": [-1.5, 0.1, 2, np.nan]})


def test_text_is_printed_as_text(capsys):
    output.say("[red]a\x1b[2J")
    output.tell("error", "two\nlines\x07")
    assert capsys.readouterr() == ("[red]a\\x1b[2J\n", "error: two lines\\x07\n")


def test_json_is_strict(capsys):
    output.print_json({"a": np.array([[1.5, np.inf]]), "b": np.int8(2), "c": FRAME.tail(1)})
    expected = {"a": [[1.5, None]], "b": 2, "c": [{"=name": "plain", "value": None}]}
    assert json.loads(capsys.readouterr().out) == expected


@pytest.mark.parametrize("dtype", [str, "category"])
@pytest.mark.parametrize(("suffix", "separator"), [(".csv", ","), (".TSV", "\t")])
def test_a_spreadsheet_runs_no_cell_of_a_text_file(tmp_path, suffix, separator, dtype):
    output.write_table(FRAME.astype({"=name": dtype}), path := tmp_path / f"out{suffix}")
    written = pd.read_csv(path, sep=separator)
    assert written["'=name"].tolist() == ["'=1+1", "-7", "'@a", "plain"]
    pd.testing.assert_series_equal(written["value"], FRAME["value"])


def test_a_workbook_holds_no_formula(tmp_path):
    output.write_table(FRAME, tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [cell.data_type for cell in sheet["A"]] == ["s"] * 5
    assert sheet["B2"].value == -1.5


def test_parquet_keeps_the_text(tmp_path):
    output.write_table(FRAME, tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), FRAME)


def test_advice_is_reworded_but_names_are_not():
    assert output.for_the_command_line("so pass trials= here") == "so pass --trials here"
    for text in "binomial (n_trials=26)", "exposure=high", "Column 'sample_weight' is empty":
        assert output.for_the_command_line(text) == text
