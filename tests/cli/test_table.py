import gzip
import io
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from expfam_bregman.cli.source import Source

CLEAN = "visits,income,sex\n3,1234.5,male\n0,-7.25,female\n12,987.0,female\n,15.5,male\n1,2,male\n"
FRAME = pd.DataFrame(
    {
        "visits": [3, 0, 12, np.nan, 1],
        "income": [1234.5, -7.25, 987, 15.5, 2],
        "sex": pd.Categorical(["male", "female", "female", "male", "male"]),
    }
)
SEMICOLONS = CLEAN.replace(",", ";")


def assert_clean(table):
    pd.testing.assert_frame_equal(table.frame, FRAME, check_categorical=False)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("male\n", "male,\n"),
        CLEAN.replace("\n", ",\n", 1),
        CLEAN.replace("\n", "\n\n  \n,,\n"),
        "\n\n" + CLEAN.strip(),
        "".join(f",{line}\n" for line in CLEAN.split()),
        CLEAN.replace(",male", ', "male"'),
        CLEAN.replace("visits", '"visits"').replace("987.0", '" 987"'),
        CLEAN.replace(",female", ',"female\n"'),
        CLEAN.replace("\n,", "\nNA,").replace("-", "−"),
        CLEAN + "16,2231.75,Total\n",
        "Survey\n\n" + CLEAN,
        "Survey,,\n,,\n,of May,\n" + CLEAN,
        "# Source: us, them\n# Exported: May\n" + CLEAN,
        SEMICOLONS.replace(".", ","),
        SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
        SEMICOLONS.replace(".", ",").replace("1234", "1\xa0234"),
        CLEAN.replace("1234.5", '"1,234.5"'),
    ],
)
def test_ordinary_savings_give_the_clean_result(read, text):
    assert_clean(read(text))


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        (
            CLEAN.replace("\n,", "\n#DIV/0!,"),
            "Line 5, column 'visits'.*--na '#DIV/0!'",
            {"na": ["#DIV/0!"]},
        ),
        (CLEAN.replace("\n,", "\ninf,"), "Line 5.*not a finite number", {"na": ["inf"]}),
        ("Survey,,\n2024,,\n" + CLEAN, "--drop-lines 1-2", {"drop_lines": "1-2"}),
        ("Survey, May\n" + CLEAN, "Line 1 has 2 fields.*--drop-lines 1", {"drop_lines": "1"}),
        (CLEAN.replace("sex\n", "sex\nn,EUR,\n"), "units, --drop-lines 2", {"drop_lines": "2"}),
        (CLEAN + "Source: survey\n", "Line 7 has 1 field.*--drop-lines 7", {"drop_lines": "7"}),
        (CLEAN + "4,5,6,male\n", "Line 7 has 4 fields, and most have 3", {"drop_lines": "7"}),
        (CLEAN + "16,2231.75,\n", "line 7, is the sum.*--totals", {"totals": True}),
        (CLEAN + "1,2,Male\n", "Line 7.*'Male', and line 2 has 'male'", {"drop_lines": "7"}),
        (CLEAN + "1,2,#REF!\n", "Line 7.*spreadsheet error", {"drop_lines": "7"}),
        (CLEAN.encode("utf-16"), "--encoding utf-16", {"encoding": "utf-16"}),
    ],
)
def test_the_option_that_the_error_names_mends_it(read, text, message, options):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert_clean(read(text, **options))


@pytest.mark.parametrize(
    ("text", "name", "values"),
    [
        ("visits\n3\n0\n12\n", "visits", [3, 0, 12]),
        ("3\n0\n12\n", "x1", [3, 0, 12]),
        ("0\n1\n2\n3\n4\n5\n", "x1", range(6)),
        ("\ufeff3.5\n-1e3\n", "x1", [3.5, -1000]),
        ("NA\n1\n2\n", "x1", [np.nan, 1, 2]),
        ("3,\n0,\n12,\n", "x1", [3, 0, 12]),
        ("3;\n0;\n12;\n", "x1", [3, 0, 12]),
        ("body weight, kg\n3\n0\n12\n", "body weight, kg", [3, 0, 12]),
        ("0\n1.5\n2.5\n", "0", [1.5, 2.5]),
        ("TRUE\nfalse\nTrue\n", "x1", [1, 0, 1]),
        ("7", "x1", [7]),
    ],
)
def test_one_column_with_or_without_a_header(read, text, name, values):
    pd.testing.assert_frame_equal(read(text).frame, pd.DataFrame({name: values}, dtype=float))


@pytest.mark.parametrize(("header", "last"), [("", "4,0"), ("", "4"), ("weight\n", "4,0")])
def test_decimal_commas_in_one_column_are_not_two_columns(read, header, last):
    text = f"{header}12,5\n3,25\n{last}\n"
    with pytest.raises(ValueError, match="--decimal ','"):
        read(text)
    assert read(text, decimal=",").frame.to_numpy().tolist() == [[12.5], [3.25], [4]]


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ("1,20\n3,4\n", {}, [[1, 20], [3, 4]]),
        ("1,2\n3,4\n", {"separator": ","}, [[1, 2], [3, 4]]),
        ("1.5e+00 2\n  3   4\n", {}, [[1.5, 2], [3, 4]]),
        ("1,5;2,5\n3,5;4\n", {"decimal": ","}, [[1.5, 2.5], [3.5, 4]]),
        ('a,b\n"1,5",2\n3,4\n', {"decimal": ","}, [[1.5, 2], [3, 4]]),
        (",0,1\n0,1.5,2\n1,3,4\n", {}, [[1.5, 2], [3, 4]]),
        ("2019,2020\n1,2\n3,4\n", {"header": True}, [[1, 2], [3, 4]]),
        ("a,b\n-99.0,2\n3,-99\n", {"na": ["-99"]}, [[np.nan, 2], [3, np.nan]]),
    ],
)
def test_tables_of_numbers(read, text, options, rows):
    np.testing.assert_array_equal(read(text, **options).frame, rows)


@pytest.mark.parametrize(
    "cells",
    [
        ["$12", "$15.50", "$12", "$1,200"],
        ["12%", "15%", "12%", "7%"],
        ["12 kg", "15 kg", "3 kg", "7.5 kg", "1 kg", "9 kg"],
        ["ND"] * 20 + ["0.5", "0.7"],
        ["0", "1"] * 10 + ["unknown"],
        ["<0.5", "1.2", "3.4", "1.2"],
        ["1", "2", "3+", "1"],
    ],
)
def test_damaged_numbers_are_labels_only_on_request(read, cells):
    text = "x;y\n" + "".join(f"{i % 3 / 2};{cell}\n" for i, cell in enumerate(cells))
    with pytest.raises(ValueError, match=r"Line \d+, column 'y' is "):
        read(text)
    assert read(text, categorical=["y"]).frame["y"].tolist() == cells


@pytest.mark.parametrize(
    "levels",
    [
        ["18-24", "25-34", "65+"],
        ["1st", "2nd", "3rd"],
        ["Q1", "Q2"],
        ["None", "Some"],
        ["May", "June"],
    ],
)
def test_labels_are_recognised_and_announced(read, levels, capsys):
    assert read("y\n" + "\n".join(levels * 3)).frame["y"].tolist() == levels * 3
    assert "Took 'y' as labels" in capsys.readouterr().err


def test_numeric_codes_as_labels(read):
    column = read("y\n1\n2.0\nNA\n1.0\n", categorical=["y"]).frame["y"]
    assert column.cat.categories.tolist() == [1, 2]
    assert column.cat.codes.tolist() == [0, 1, -1, 0]


@pytest.mark.parametrize(
    ("name", "cell", "reason"),
    [
        ("a", lambda i: i + 101, "identifiers"),
        ("a", lambda i: i * 7 % 30, "identifiers"),
        ("", lambda i: i * i, "identifiers"),
        ("patientID", lambda i: i // 2, "identifiers"),
        ("subject", lambda i: i * i, "identifiers"),
        ("a", lambda i: f"P{i * i}", "identifiers"),
        ("a", lambda i: f"{i % 4 * 311:05}", "identifiers"),
        ("a", lambda i: f"2024-01-{i % 3 + 1:02}", "dates"),
        ("a", lambda i: f"{i % 3 + 1}/1/2024 9:30 PM", "dates"),
        ("a", lambda i: f"{i % 3 + 1} Jan 2024", "dates"),
        ("visit_date", lambda i: 45000 + i % 3, "dates"),
    ],
)
def test_identifiers_and_dates_are_left_out_unless_named(read, capsys, name, cell, reason):
    text = f"{name},y\n" + "".join(f"{cell(i)},{i % 4}\n" for i in range(30))
    assert list(read(text).frame) == ["y"]
    assert f"holds {reason}" in capsys.readouterr().err
    assert read(text, columns=["1,y"]).frame.shape == (30, 2)


@pytest.mark.parametrize("name", ["paid", "lipid", "index", "days_to_date", "case"])
def test_measurements_with_suggestive_names_stay(read, name):
    text = f"{name},y\n" + "".join(f"{i * i % 17},{i % 4}\n" for i in range(60))
    assert list(read(text).frame) == [name, "y"]


def test_a_frequency_table_keeps_its_values(read):
    table = read("notices,days\n0,162\n1,267\n2,271\n3,185\n4,111\n", "days", None)
    assert table.frame["notices"].tolist() == [0, 1, 2, 3, 4]
    assert table.extra("days").tolist() == [162, 267, 271, 185, 111]


def test_a_frequency_table_without_weights_gets_a_hint(read, capsys):
    read("notices,days\n0,162\n1,267\n2,271\n3,185\n4,111\n")
    assert "pass --weights days" in capsys.readouterr().err


def test_years_can_name_columns(read):
    assert list(read("country,1999,2000\nPeru,5,7\nChad,2,3\n", numeric=True).frame) == [
        "1999",
        "2000",
    ]


def test_choosing_columns(read):
    assert list(read(CLEAN, columns=["SEX,1"]).frame) == ["sex", "visits"]
    assert list(read(CLEAN, drop=["income"]).frame) == ["visits", "sex"]
    assert list(read(CLEAN, numeric=True).frame) == ["visits", "income"]
    assert list(read(CLEAN.replace("987.0", "?"), columns=["visits"]).frame) == ["visits"]


def test_a_models_columns_are_matched_by_name_or_else_by_position(read):
    assert read(CLEAN, expected=["income", "visits"]).frame.iloc[0].tolist() == [1234.5, 3]
    assert read("1.5,2\n3,4\n", expected=["b", "a"]).frame["b"].tolist() == [1.5, 3]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        ("a,b\n", {}, "no rows of data"),
        ('a,b\n1,"x\n2,y\n', {}, "Line 2 has a quotation mark"),
        ("a,a\n1,2\n", {}, "Two columns are named 'a'"),
        ("id\n4\n9\n", {}, "No column is left.*'id' holds identifiers"),
        (CLEAN, {"columns": ["visit"]}, "no column 'visit'.*Did you mean visits"),
        (CLEAN, {"columns": ["sex"], "numeric": True}, "'sex' holds labels"),
        (CLEAN, {"expected": ["age"]}, "The model needs a column 'age'"),
        ("1\n2\n", {"expected": ["a", "b"]}, "needs 2 columns"),
        (CLEAN, {"drop_lines": "first"}, "--drop-lines takes"),
        (CLEAN, {"separator": ";;"}, "--separator takes"),
        (CLEAN, {"encoding": "klingon"}, "not a known text encoding"),
        (CLEAN, {"name": "data.xlsx"}, "not a readable xlsx"),
        (CLEAN, {"name": "data.parquet"}, "not a readable Parquet"),
        (CLEAN, {"name": "data.csv.gz"}, "cannot be decompressed"),
        (CLEAN, {"name": "data.xls"}, "Save the table as"),
    ],
)
def test_refusals(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


def test_compressed_files_and_standard_input(read, monkeypatch):
    assert_clean(read(gzip.compress(CLEAN.encode()), name="data.csv.gz"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert_clean(Source(Path("-")).read())


@pytest.mark.parametrize("sex", [str, "category"])
def test_parquet(read, sex):
    frame = FRAME.astype({"sex": sex}).assign(seen=pd.Timestamp("2024-01-01"))
    assert_clean(read(frame.set_axis([5, 1, 9, 2, 7]).to_parquet(), name="data.parquet"))


def test_parquet_text_is_checked_like_any_other(read):
    data = pd.DataFrame({"y": ["1.5", "2", "oops", "4"]}).to_parquet()
    with pytest.raises(ValueError, match="Row 3, column 'y' is 'oops'"):
        read(data, name="data.parquet")


def test_a_workbook_with_a_cover_sheet(read):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Read me"])
    sheet = book.create_sheet("data")
    sheet.append(["Survey"])
    for row in [list(FRAME), *FRAME.astype(object).where(FRAME.notna(), None).to_numpy().tolist()]:
        sheet.append(row)
    book.save(stream)
    assert_clean(read(stream.getvalue(), name="data.xlsx"))
    assert_clean(read(stream.getvalue(), name="data.xlsx", sheet="data", decimal=","))
    with pytest.raises(ValueError, match="no sheet 'x', only 'Sheet', 'data'"):
        read(stream.getvalue(), name="data.xlsx", sheet="x")


def test_an_estimators_error_names_the_line_of_the_file(read):
    table = read('y,note\n\n1,"two\nlines"\n-2,a\n')
    with pytest.raises(ValueError, match="line 5, column 'y'"), table.locating():
        raise ValueError("Needs counts: row 1, column 'y' is -2.")


@pytest.mark.parametrize("separator", [" ", "\t", ","])
@pytest.mark.parametrize("names", ["12345", "edcba"])
def test_row_names_as_r_writes_them(read, separator, names):
    rows = [
        '3,1234.5,"male"',
        '0,-7.25,"female"',
        '12,987,"female"',
        'NA,15.5,"male"',
        '1,2,"male"',
    ]
    lines = ['"visits","income","sex"', *map('"{}",{}'.format, names, rows, strict=True)]
    assert_clean(read("\n".join(lines).replace(",", separator)))


def test_a_year_above_small_numbers_is_a_name(read):
    values = "".join(f"{i % 7}\n" for i in range(30))
    assert read(f"2020\n{values}").frame.shape == (30, 1)
    assert read(f"2020\n{values}950\n").frame.shape == (32, 1)


def test_value_counts_are_not_modelled_in_silence(read, capsys):
    read("visits,count\n2,31\n0,20\n7,4\n")
    assert "--weights count" in capsys.readouterr().err
    read("visits,count\n2,31\n2,20\n7,4\n")
    assert "--weights" not in capsys.readouterr().err


@pytest.mark.parametrize("cells", [["1,250", "2"], ["1,250", "2.5"], ["1,5", "1.250"]])
def test_a_doubtful_notation_is_not_guessed(read, cells):
    with pytest.raises(ValueError, match=r"Line 2, column 'y' is '1,.*pass --decimal ','"):
        read("x;y\n" + "".join(f"3;{cell}\n" for cell in cells))


def test_an_evident_notation_is_announced_and_can_be_overruled(read, capsys):
    text = "x;y\n3;1,250\n3;1,2\n"
    assert read(text).frame["y"].tolist() == [1.25, 1.2]
    assert "as with --decimal ','" in capsys.readouterr().err
    assert read(text, decimal=".", categorical=["y"]).frame["y"].tolist() == ["1,250", "1,2"]


@pytest.mark.parametrize("cell", ["(7.25)", "7.25-"])
def test_an_accountants_negative_is_not_offered_as_a_gap(read, cell):
    with pytest.raises(ValueError, match="put a minus sign in front"):
        read(CLEAN.replace("-7.25", cell))


def test_a_models_labels_are_matched_in_any_letter_case(read):
    text = "SEX,y\nMALE,1\nmale,1\n,2\nOther,1\n"
    column = read(text, expected={"sex": ["female", "male"]}).frame["sex"]
    assert column.astype(object).fillna("").tolist() == ["male", "male", "", "Other"]
    assert read(text, expected={"sex": ["Male", "male"]}).frame["sex"][0] == "MALE"
