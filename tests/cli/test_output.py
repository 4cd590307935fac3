import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

from expfam_bregman.cli import output
from expfam_bregman.cli.writing import write_rows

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
    write_rows([FRAME.astype({"=name": dtype})], path := tmp_path / f"out{suffix}")
    written = pd.read_csv(path, sep=separator)
    assert written["'=name"].tolist() == ["'=1+1", "-7", "'@a", "plain"]
    pd.testing.assert_series_equal(written["value"], FRAME["value"])


def test_a_workbook_holds_no_formula(tmp_path):
    write_rows([FRAME], tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [cell.data_type for cell in sheet["A"]] == ["s"] * 5
    assert sheet["B2"].value == -1.5


def test_parquet_keeps_the_text(tmp_path):
    write_rows([FRAME], tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), FRAME)


def test_advice_is_reworded_but_names_are_not():
    assert output.for_the_command_line("so pass trials= here") == "so pass --trials here"
    for text in "binomial (n_trials=26)", "exposure=high", "Column 'sample_weight' is empty":
        assert output.for_the_command_line(text) == text


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".xlsx"])
def test_pieces_make_one_table_whatever_their_text(tmp_path, suffix):
    whole = pd.DataFrame(
        {'a, "b"': ["x", None, "y,z", 'say "no"', "two\nlines"], "p": [1e-300, 1, 1 / 3, np.nan, 2]}
    )
    write_rows([whole[:2], whole[2:]], path := tmp_path / f"out{suffix}")
    read = {".csv": pd.read_csv, ".tsv": pd.read_table, ".parquet": pd.read_parquet}
    pd.testing.assert_frame_equal(read.get(suffix, pd.read_excel)(path), whole, rtol=1e-15, atol=0)


def test_plain_text_is_not_quoted_and_control_codes_are_spelled_out(capsys):
    write_rows([pd.DataFrame({"id": ["007", "é\x1b[2J\x9b"], "k": [0, 1]})], None)
    assert capsys.readouterr().out == "id,k\n007,0\né\\x1b[2J\\x9b,1\n"
