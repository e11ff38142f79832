import csv
import datetime
import gzip
import io
import re
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from marks import slow

from deepwarp.data.files import limits
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.reader import read_table
from deepwarp.data.files.writing import write_table

CLEAN = pd.DataFrame(
    {
        "site": ["Zürich", "north end", "Zürich", None, "north end", "Zürich"],
        "day": pd.date_range("2020-03-10", periods=6, unit="us"),
        "load": [1234.5, 0.25, np.nan, -7.0, 1000000.0, 1.234],
        "y": [1.5, 2.0, 3.25, -4.0, 5.0, 6.0],
    }
)
CSV = CLEAN.to_csv(index=False)
HEAD, *BODY = CSV.splitlines()
CELLS = [row.split(",") for row in BODY]
GERMAN = CLEAN.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")


@pytest.fixture
def read(tmp_path):
    def read(content, expected=(), **how):
        (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
        table = read_table(tmp_path / "t", ReadOptions(**how), expected)
        names = [name for name in table.columns if name]
        return pd.DataFrame({n.lower(): table.column(n) for n in names}).reset_index(drop=True)

    return read


def same(found, wanted=CLEAN):
    pd.testing.assert_frame_equal(found, wanted, check_dtype=False, check_exact=True)


def saved(method, **options):
    getattr(CLEAN, method)(content := io.BytesIO(), index=False, **options)
    return content.getvalue()


FORMS = {
    "clean": CSV,
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "pipes": CLEAN.to_csv(index=False, sep="|"),
    "spaces": CLEAN.to_csv(index=False, sep=" ", na_rep="NA").replace("Zürich ", "Zürich \t  "),
    "spaces and decimal commas": CLEAN.to_csv(index=False, sep=" ", decimal=",", na_rep="NA"),
    "spaces and a tab": "\n".join(
        [HEAD.replace(",", "  "), *(f'"{s}"  {d}  {a or "NA"}\t{b}' for s, d, a, b in CELLS)]
    ),
    "spaces and tabs": "\n".join(
        f'"{s}"  {d}  {a or "NA"}\t{b}' for s, d, a, b in [HEAD.split(","), *CELLS]
    ),
    "padded quotes": CLEAN.to_csv(index=False, quoting=1).replace('","', '",  "'),
    "numpy": "# run 4\n# " + CLEAN.to_csv(index=False, sep=" ", na_rep="nan"),
    "decimal commas": GERMAN,
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "thousands": CSV.replace("1234.5", '"1,234.5"').replace("1000000.0", '"1,000,000"'),
    "german thousands": GERMAN.replace("1234,5", "1.234,5").replace("1000000,0", "1.000.000"),
    "french thousands": GERMAN.replace("1000000,0", "1\u202f000\u202f000"),
    "accounting": CSV.replace("-7.0", "($7.00)").replace("-4.0", "\u22124"),
    "declared separator": "sep=;\n" + GERMAN,
    "mark": CSV.encode("utf-8-sig"),
    "utf-16": CSV.replace(",", "\t").encode("utf-16"),
    "utf-16 unmarked": CSV.encode("utf-16-le"),
    "windows": CSV.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CSV.replace("\n", "\r"),
    "gzip": gzip.compress(CSV.encode()),
    "xlsx": saved("to_excel", startrow=2, startcol=1),
    "parquet": saved("to_parquet"),
    "parquet with two indices": CLEAN.set_index([[3] * 6, [*"abcdef"]]).to_parquet(),
    "title": "Loads, March 2020\nExported:,2020-04-01\n\n" + CSV,
    "title above spaces": "Loads on the rig in March\n"
    + CLEAN.to_csv(index=False, sep=" ", na_rep="NA"),
    "padded title": "Loads;;;\n;;;\n" + GERMAN,
    "empty rows and columns": "\n\n".join(f"{line},," for line in (HEAD, *BODY, ",,,")),
    "quoted": CLEAN.to_csv(index=False, quoting=1),
    "stray spaces and case": "\n".join([HEAD.upper(), *BODY]).replace(",", " , "),
    "gap marks": CLEAN.to_csv(index=False, na_rep="?"),
    "us dates": CLEAN.to_csv(index=False, date_format="%m/%d/%y"),
    "named months": CLEAN.to_csv(index=False, date_format="%b %d, %Y"),
    "time zones": CLEAN.to_csv(index=False, date_format="%Y-%m-%dT02:00:00+02:00"),
    "row names of R": "\n".join([HEAD, *(f'"{i + 1}",{row}' for i, row in enumerate(BODY))]),
    "index of pandas": CLEAN.to_csv(),
}


@pytest.mark.parametrize("expected", [slow(()), ("y",)])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(read, form, expected, recwarn):
    same(read(FORMS[form], expected))
    assert not recwarn


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "Total,,1001229,13.75\n", "1 row.* as notes or totals, from line 8"),
        (CSV + "\nSource: our own survey\n", "as notes or totals"),
        ("\n".join([HEAD, ",date,kg,m", *BODY]), "as units, from line 2"),
        ("\n".join([HEAD, *BODY[:3], HEAD, *BODY[3:]]), "the header again, from line 5"),
    ],
)
def test_rows_that_are_no_data_are_left_out_with_a_word(read, content, message):
    with pytest.warns(UserWarning, match=message):
        same(read(content, ["y"]))


@pytest.mark.parametrize(
    ("cells", "how", "values"),
    [
        ("1,5\n2,25\n3,1", {}, [1.5, 2.25, 3.1]),
        ("2,5\n4,25\n7,1", {}, [2.5, 4.25, 7.1]),
        ("2,5\n4\nNA\n7,1", {"decimal": ","}, [2.5, 4, np.nan, 7.1]),
        ("1,234.5\n2,000\n3,100", {}, [1234.5, 2000, 3100]),
        ("1 234\n2 000\n3 100", {}, [1234, 2000, 3100]),
        ('"1",5\n"2",25\n"3",1', {}, [5, 25, 1]),
        ("1 0.5\n2 0.25\n3 1.5", {}, [0.5, 0.25, 1.5]),
        ("north end\nsouth end\nwest end", {}, ["north end", "south end", "west end"]),
    ],
)
def test_a_single_column_is_not_cut(read, cells, how, values):
    same(read(f"x\n{cells}\n", ["x"], **how), pd.DataFrame({"x": values}))


def test_two_columns_of_whole_numbers_are_not_joined(read):
    for content, expected in (("1,5\n2,25\n", ()), ("Run 7\n4,5\n2,25\n", ["2"])):
        assert list(read(content, expected)["2"]) == [5, 25]


@pytest.mark.parametrize(
    ("cells", "first", "how"),
    [
        ("07.30.00 08.45.00 13.00.00", "1970-01-01 07:30", {}),
        ("07.30.00 08.15.00", "1970-01-01 07:30", {}),
        ("7.30.12 08.45.59 13.00.01", "1970-01-01 07:30:12", {"date_order": "dmy"}),
        ("13.10.21 08.11.21", "2021-10-13", {}),
        ("03.25.20 03.26.20", "2020-03-25", {}),
        ("31/03/2024_07.30.00 01/04/2024_08.00.00", "2024-03-31 07:30", {}),
        ("31.3.2024_7.30 1.4.2024_8.00", "2024-03-31 07:30", {}),
    ],
)
def test_times_with_dots_are_told_from_dates(read, cells, first, how):
    content = "at;y\n" + "".join(f"{cell.replace('_', ' ')};1\n" for cell in cells.split())
    assert read(content, **how)["at"][0] == pd.Timestamp(first)


@pytest.mark.parametrize(
    "note", ["one\nred, green, blue\ntwo", "a, b\nc, d", "1,2,3\n4,5,6\n7,8,9"]
)
def test_a_quoted_cell_may_hold_lines_and_commas(read, note):
    frame = pd.DataFrame({"a": [1.5, 2, 3], "note": ["x", note, "z"], "y": [4.0, 5, 6]})
    same(read(frame.to_csv(index=False)), frame)
    with pytest.raises(ValueError, match=f"line {5 + note.count(chr(10))} of the file"):
        read(frame.to_csv(index=False) + "oops,x,7\n")


def test_a_folder_of_parquet_is_one_table(tmp_path):
    CLEAN.assign(lot=[1, 1, 1, 2, 2, 10]).to_parquet(tmp_path / "t", partition_cols=["site", "lot"])
    (tmp_path / "t" / "_SUCCESS").touch()
    table = read_table(tmp_path / "t", ReadOptions())
    found = pd.DataFrame({n: table.column(n) for n in table.columns if n})
    same(
        found.sort_values("day", ignore_index=True), CLEAN.assign(lot=[1, 1, 1, 2, 2, 10])[[*found]]
    )
    assert {*found} == {*CLEAN, "lot"}
    (tmp_path / "t" / "notes.txt").write_text("a,b")
    with pytest.raises(ValueError, match="is a folder, but not of one Parquet table"):
        read_table(tmp_path / "t", ReadOptions())


def test_without_a_header_columns_go_by_position(read):
    for expected in ((), ("4",)):
        same(read("\n".join(BODY), expected), CLEAN.set_axis(list("1234"), axis=1))
    assert list(read("400,402,404,406\n1,5,2,7\n3,3,8,1\n")) == ["400", "402", "404", "406"]
    assert list(read("7,2\n1,5\n", header=True)) == ["7", "2"]


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS["gzip"])))
    assert list(read_table("-", ReadOptions()).column("y")) == list(CLEAN["y"])


@pytest.mark.parametrize(
    ("content", "flag", "how", "value"),
    [
        ('a,b\n"1,234",1\n5,2\n', "decimal=", {"decimal": "."}, 1234),
        ("a;b\n1,234;1\n5;2\n", "decimal=", {"decimal": ","}, 1.234),
        ("a;b\n1.234;1\n5;2\n", "decimal=", {"decimal": ","}, 1234),
        ("a,b\n03/04/2020,1\n", "to_datetime", {"date_order": "dmy"}, pd.Timestamp("2020-04-03")),
        ("a,b\n03/04/2020,1\n", "to_datetime", {"date_order": "mdy"}, pd.Timestamp("2020-03-04")),
    ],
)
def test_what_is_ambiguous_is_asked(read, content, flag, how, value):
    with pytest.raises(ValueError, match=f"column 'a', row 1 .*{flag}"):
        read(content)
    assert read(content, **how)["a"][0] == value


def test_sentinels_percentages_and_other_encodings(read):
    found = read("a,b\n-999.0,12.5%\nn.d.,7%\n3,0\n", missing=("-999", "n.d."))
    same(found, pd.DataFrame({"a": [np.nan, np.nan, 3], "b": [12.5, 7, 0]}))
    with pytest.warns(UserWarning, match="'a' was read in 'kg'"):
        assert list(read("a,b\n" + "".join(f"{i}.5 kg,1\n" for i in range(9)))["a"])[-1] == 8.5
    assert list(read("вес,y\n1,2\n".encode("cp1251"), encoding="cp1251")) == ["вес", "y"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,y\n1,2\n\noops,3\n4,5\n", r"row 2 \(line 4 .*found 'oops'.*missing_values"),
        ("a,y\n1_0,2\n3,4\n5,6\n", "found '1_0'"),
        ("a,y\n5%,2\n7%,3\n0.04,5\n", "unit of the others"),
        ("a,y\n2020-02-30,1\n2020-02-03,2\n", "expected a date"),
        ("a,y\n25/03/2020,1\n26/03/2020,1\n03/27/2020,2\n", "found '03/27/2020'"),
        ("a,y\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells"),
        ("a b y\n1 2 3\n4 5\n6 7 8\n", "line 3 has 2 cells"),
        ('a,y\n1,2\n"3,4\n5,6\n', "line 3: a quotation mark"),
        ('a,b,y\n1,"x,2\n3,z,4\n5,x",6\n7,z,8\n', "line 2: a quotation mark"),
        ('a,b,y\n1,x,2\n3,",4\n5,",6\n7,z,8\n', "line 3: a quotation mark"),
        (FORMS["gzip"][:-9], "damaged gzip"),
        (FORMS["parquet"][:-9], "damaged Parquet"),
        (FORMS["xlsx"][:-99], "cannot read as a workbook"),
        (bytes(range(256)) + b"\0", "not text"),
        ("a,y\n1," + "x" * (limits.MAX_CELL_LENGTH + 1), "line 2: a cell is longer"),
        ("1," * limits.MAX_COLUMNS + "1", "100,001 columns"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_a_fault_is_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_the_sheet_with_the_target_is_read(read):
    with pd.ExcelWriter(content := io.BytesIO()) as book:
        pd.DataFrame({"a": range(9), "b": 1}).to_excel(book, sheet_name="notes", index=False)
        CLEAN.to_excel(book, sheet_name="data", index=False)
    with pytest.warns(UserWarning, match="'data' was read"):
        same(read(content.getvalue(), ["y"]))
    assert list(read(content.getvalue(), sheet="Notes")) == ["a", "b"]


@pytest.mark.parametrize("name", ["o.csv", "o.tsv", "o.csv.gz", "o.xlsx", "o.parquet"])
def test_what_is_written_reads_back(read, tmp_path, name):
    write_table(tmp_path / name, CLEAN)
    same(read((tmp_path / name).read_bytes()))


def test_no_text_becomes_a_formula(tmp_path):
    cells = ["=1+1", "@SUM(A1)", "+cmd", " =2", "-x", "-1.5", "+3", "-", "007"]
    frame = pd.DataFrame({"=name": cells})
    for name, raw in (("safe.csv", False), ("raw.csv", True), ("o.xlsx", False)):
        write_table(tmp_path / name, frame, raw=raw)
    safe = ["'=name", *(f"'{cell}" for cell in cells[:5]), *cells[5:]]
    assert (tmp_path / "safe.csv").read_text().splitlines() == safe
    assert (tmp_path / "raw.csv").read_text().splitlines() == ["=name", *cells]
    column = openpyxl.load_workbook(tmp_path / "o.xlsx").active["A"]
    assert [(c.value, c.data_type) for c in column] == [(c, "s") for c in ("=name", *cells)]


def test_no_other_separator_or_line_end_bares_a_formula(tmp_path):
    cells = ["x;=1+1", "x\r=1+1", "x\t@a", "a\rb", "a;b", "1;-2"]
    write_table(tmp_path / "t.csv", pd.DataFrame({"n": 1, "a": cells}))
    text = (tmp_path / "t.csv").read_bytes().decode()
    assert not re.search(r"[;\t\r\n][=@]", text) and text.count('"') == 2 * len(cells)
    assert [a.replace("'", "") for _, a in csv.reader(io.StringIO(text, newline=""))][1:] == cells


def test_a_workbook_gets_dates_as_dates(tmp_path):
    columns = {
        "typed": pd.to_datetime(["2024-03-31 07:30", None]).tz_localize("Etc/GMT-2"),
        "iso": ["2024-03-31", ""],
        "german": ["31.03.2024", "01.04.2024"],
        "clock": ["07:30", "08:00"],
        "open": ["03/04/2024", "04/05/2024"],
        "short": ["24/04/03", "24/04/05"],
    }
    write_table(tmp_path / "t.xlsx", pd.DataFrame(columns))
    day = datetime.datetime(2024, 3, 31)
    assert [cell.value for cell in openpyxl.load_workbook(tmp_path / "t.xlsx").active[2]] == [
        *(day.replace(hour=5, minute=30), day, day, datetime.time(7, 30), "03/04/2024", "24/04/03")
    ]


@pytest.mark.parametrize(
    ("head", "row", "expected", "first"),
    [
        ("a b y\n", "{},5 {},25 {},75", (), [1.5, 1.25, 1.75]),
        ("", "{},5   {},25   {}", (), [1.5, 1.25, 1]),
        ("", "-{},5E-01 {},5e+01", (), [-0.15, 15]),
        ("site y\n", "north {},5", ["y"], ["north", 1.5]),
        ("grid place,y\n", "{} {},5", (), ["1 1", 5]),
        ("My data\n", "plot {},5", (), ["plot 1", 5]),
        ("", "{},1 00{},5", (), [1, 1001, 5]),
        ("net weight\n", "1 00{},5", ["net weight"], [1001.5]),
    ],
)
def test_among_spaces_a_comma_is_a_decimal_mark_or_the_separator(read, head, row, expected, first):
    found = read(head + "\n".join(row.format(i, i, i) for i in range(1, 9)), expected)
    assert len(found) == 8
    assert list(found.iloc[0]) == first


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("word", ["€", "é", "T (°C)", "µg/m³"])
def test_one_letter_shows_the_encoding(read, encoding, word):
    assert list(read(f"site,y\n{word},1\nnorth,2\n".encode(encoding))["site"]) == [word, "north"]


def test_a_byte_that_is_no_letter_is_never_replaced(read):
    with pytest.raises(ValueError, match=r"0x81 .*giving its encoding"):
        read(b"site,y\nn\x81rth,1\nsouth,2\n")
