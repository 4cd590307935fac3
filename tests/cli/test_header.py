import pytest

COUNTS = "".join(f"{i * i % 7}\n" for i in range(2, 32))
COLOURS = "red\ngreen\nred\n" * 10
PAIRS = "".join(f"{i * i % 7},{i % 3 * 10}\n" for i in range(2, 32))


@pytest.mark.parametrize(
    ("top", "body", "lines", "name"),
    [
        ("Annual report\n\n", COUNTS, "1", "x1"),
        ('Report\n""\n', COUNTS, "1", "x1"),
        ("Annual report\n\ncolour\n", COLOURS, "1", "colour"),
        ("Survey\ncolour\n", COLOURS, "1", "colour"),
        ("# Exported: May\n# Source: us\n", COUNTS, "1-2", "x1"),
        ("# Exported: May\n# Source: us\ncolour\n", COLOURS, "1-2", "colour"),
    ],
    ids=range(6),
)
def test_a_title_does_not_become_the_name_of_one_column(read, top, body, lines, name):
    with pytest.raises(ValueError, match=f"Line 1 is .*title, pass --drop-lines {lines};"):
        read(top + body)
    frame = read(top + body, drop_lines=lines).frame
    assert (list(frame), len(frame)) == ([name], 30)


@pytest.mark.parametrize("name", ["Deaths by day", "about 4", "?"])
def test_a_doubtful_name_of_one_column_is_announced(read, capsys, name):
    assert list(read(f"{name}\n{COUNTS}").frame) == [name]
    assert f"Took {name!r} as the column's name" in capsys.readouterr().err


def test_gaps_and_double_spacing_make_no_title(read):
    assert list(read("visits\n\n3\n\n0\n4\n5\n").frame) == ["visits"]
    assert list(read("body weight\n\n3\n\n0\n\n4\n").frame) == ["body weight"]


@pytest.mark.parametrize(
    "text",
    ["0,1\n" + PAIRS, "1;2;3\n" + PAIRS.replace(",", ";1;"), "0,1,2\n1,0,3\n2,2,1\n"],
    ids=range(3),
)
def test_numbered_columns_above_small_counts_need_an_option(read, text):
    with pytest.raises(ValueError, match=r"Line 1 \('[01]', .*--header or --no-header"):
        read(text)
    assert len(read(text, header=True).frame) + 1 == len(read(text, header=False).frame)


@pytest.mark.parametrize(
    "text", ["0,1\n250,310\n262,300\n", "0,1\n1,a\n0,b\n", "0\n250\n262\n", ",0\n0,1\n1,0\n"]
)
def test_numbers_that_cannot_be_data_are_a_header(read, text):
    assert len(read(text).frame) == 2


def test_a_first_zero_is_data_but_is_announced(read, capsys):
    assert len(read("0\n" + COUNTS).frame) == 31
    assert "pass --header" in capsys.readouterr().err


def test_a_damaged_first_row_does_not_become_the_header(read):
    with pytest.raises(ValueError, match=r"'about 4', '10'.*--no-header"):
        read("about 4,10\n" + PAIRS)
    assert list(read("dose,1,10\n" + PAIRS.replace(",", ",1,")).frame) == ["dose", "1", "10"]


def test_a_title_is_passed_over_only_above_a_plain_header(read, capsys):
    assert read("Survey\n\nof May\na,b\n" + PAIRS).frame.shape == (30, 2)
    assert "Passed over the title in lines 1-3." in capsys.readouterr().err
    with pytest.raises(ValueError, match=r"Line 1 has 1 field.*--drop-lines 1\."):
        read("Survey\n" + PAIRS)
