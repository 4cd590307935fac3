"""Below the first rows, a text file is read by another route."""

import csv
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from expfam_bregman.cli.delimited import Delimited

N = 5000
_rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "visits": np.where(_rng.random(N) < 0.1, np.nan, _rng.poisson(3, N)),
        "income": _rng.normal(1000, 900, N).round(2),
        "town": pd.Categorical(_rng.choice(["Lyon", "Zürich"], N)),
    }
)
CLEAN = FRAME.to_csv(index=False)
GROUPED = FRAME.to_csv(index=False, sep=";", float_format="{:,.2f}".format)


def with_line(number, line, text=CLEAN):
    lines = text.splitlines()
    return "\n".join([*lines[: number - 1], line, *lines[number - 1 :]])


CASES = {
    "clean": (CLEAN, {}),
    "blank end": (CLEAN + "\n\n", {}),
    "blank line": (with_line(900, ""), {}),
    "blank line at the seam": (with_line(200, ""), {}),
    "blank row": (with_line(900, ",,"), {}),
    "spaces": (with_line(900, "  "), {}),
    "long preamble": ("\n" * 300 + CLEAN, {}),
    "title": ("Survey\n\n" + CLEAN, {}),
    "title and a ragged line": ("Survey\n" + with_line(900, "  "), {}),
    "footnote": (CLEAN + "Source: us\n", {"drop_lines": str(N + 2)}),
    "dropped row": (with_line(900, "1,2,Oslo"), {"drop_lines": "900"}),
    "dropped bad row": (with_line(900, "1,?,Oslo"), {"drop_lines": "900"}),
    "total": (CLEAN + "Total,9,\n", {}),
    "trailing separators": (CLEAN.replace("\n", ",\n"), {}),
    "padded": (CLEAN.replace(",", " , "), {}),
    "quoted": (FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL), {}),
    "line breaks": (CLEAN.replace("Lyon", '"Lyon\n"'), {}),
    "declared": ("sep=|\n" + CLEAN.replace(",", "|"), {}),
    "own gaps": (FRAME.to_csv(index=False, na_rep="?"), {"na": ["?"]}),
    "decimal comma": (FRAME.to_csv(index=False, sep=";", decimal=","), {}),
    "thousands": (GROUPED, {}),
    "thousands points": (GROUPED.translate(str.maketrans(".,", ",.")), {}),
}


@pytest.mark.parametrize(("text", "options"), CASES.values(), ids=CASES)
def test_ordinary_savings_give_the_clean_result(read, text, options):
    pd.testing.assert_frame_equal(read(text, **options).frame, FRAME, check_categorical=False)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,oops,Lyon", "column 'income' is 'oops'"),
        ("1,1e999,Lyon", "column 'income' is '1e999'"),
        ("1,2", "has 2 fields"),
        ("1,2,Lyon,4", "has 4 fields"),
        ("1,2,LYON", "'LYON', and line"),
        ('1,2,"Lyon', "has a quotation mark"),
    ],
)
@pytest.mark.parametrize("number", [201, 4500, N + 2])
def test_a_late_fault_is_named_by_its_line(read, line, message, number):
    with pytest.raises(ValueError, match=f"Line {number}\\b.*{message}"):
        read(with_line(number, line))


def test_a_late_point_among_decimal_commas_is_refused(read):
    with pytest.raises(ValueError, match=r"Line 900, column 'visits' is '1\.250'"):
        read(with_line(900, "1.250;2;Lyon", CASES["decimal comma"][0]))


def test_a_row_of_gaps_is_kept_and_a_blank_one_is_counted(read, capsys):
    table = read(with_line(200, "", with_line(900, "\nNA,NA,")))
    assert table.lines[table.frame.isna().all(axis=1)].tolist() == [902]
    assert "Passed over 2 blank lines" in capsys.readouterr().err


def test_a_column_that_starts_empty_is_not_lost(read):
    frame = read("1.5,2,\n" * 300 + "2.5,3,7\n" * 5).frame
    assert frame["x3"].value_counts().to_dict() == {7: 5}


def test_identifiers_keep_their_spelling(read):
    codes = [f"{i:05}" for i in range(10_300, 9_900, -1)] + ["12345678901234567890"]
    text = "id,y\n" + "".join(f"{code},{i % 7}\n" for i, code in enumerate(codes))
    (rows,) = read(text, drop_lines="250").with_results(lambda _: {})
    assert rows["id"].tolist() == codes[:248] + codes[249:]


@pytest.mark.parametrize("separator", [",", " "], ids=["comma", "space"])
def test_arrow_agrees_with_the_csv_module(separator):
    rng, compared = np.random.default_rng(0), 0
    cells = 'a|1|| 2 |"b"|""|"c,d"| "e"|"f\ng"|h"|"i""j"|k,l|"'
    for _ in range(400):
        rows = [["x", "y"], *rng.choice(cells.split("|"), (2, 2))]
        text = "\n".join(map(",".join, rows)).replace(",", separator) + rng.choice(["", "\n"])
        if grid := Delimited(text.encode(), separator, 1).regular([pa.large_string()] * 2):
            _, *plain = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            assert [grid.row(0), grid.row(1)] == [[cell.strip() for cell in row] for row in plain]
            assert grid.lines.tolist() == [2, 3]
            compared += 1
    assert compared > 20
