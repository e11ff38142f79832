import io
import re
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.reader import read_table
from deepwarp.data.files.writing import write_table

ROWS = [["north", 1, 2, 3], [None, 4, 5, 7], [None, 2, 8, 1], ["south", 9, 3, 5], [None, 6, 1, 2]]
HEADER = ["site", "a", "b", "y"]


@pytest.fixture
def read(tmp_path):
    def read(rows, merged="", expected=()):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cells in merged.split():
            book.active.merge_cells(cells)
        book.save(tmp_path / "t.xlsx")
        return read_table(tmp_path / "t.xlsx", ReadOptions(), expected)

    return read


def test_a_merged_cell_counts_for_each_of_its_rows(read):
    table = read([["Loads by site"], HEADER, *ROWS], "A1:D1 A3:A5 A6:A7")
    assert table.columns == HEADER
    assert list(table.column("site")) == ["north"] * 3 + ["south"] * 2


@pytest.mark.parametrize("expected", [(), ["y"]])
@pytest.mark.parametrize("merged", ["A1:A2 B1:C1 D1:D2", "B1:C1"])
def test_a_header_of_two_rows_keeps_its_names(read, merged, expected):
    table = read([["site", "Size", None, "y"], [None, "a", "b"], *ROWS], merged, expected)
    assert table.columns == HEADER and len(table.cells) == 5


def test_a_repeated_name_takes_that_of_its_group(read):
    header = [["Before", None, "After", None], ["mean", "sd", "mean", "n"]]
    table = read([*header, *([n, *row[1:]] for n, row in enumerate(ROWS))], "A1:B1 C1:D1")
    assert table.columns == ["Before mean", "sd", "After mean", "n"]


def test_a_formula_without_a_value_is_named_once_it_is_asked_for(read):
    table = read([HEADER, *ROWS[:3], ["south", 9, "=B5/3", 5], ROWS[4]])
    np.testing.assert_array_equal(table.column("a"), [1, 4, 2, 9, 6])
    with pytest.raises(ValueError, match=r"'b', row 4 \(line 5 .* formula with no stored value"):
        table.column("b")


@pytest.mark.parametrize(
    "last", [["All", "=SUM(B2:B6)", None, "=SUM(D2:D6)"], [None, "=B2", "=C2"]]
)
def test_a_last_row_of_such_formulas_is_no_data(read, last):
    with pytest.warns(UserWarning, match="as notes or totals"):
        assert len(read([HEADER, *ROWS, last]).cells) == 5


def rewritten(folder, rows, sheet=lambda xml: xml, *, recalculates=False, formats=()):
    """A workbook whose sheet's XML is changed to what another program would write."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for column, form in dict(formats).items():
        for cell in book.active[column][1:]:
            cell.number_format = form
    book.calculation.fullCalcOnLoad = recalculates or None
    book.save(content := io.BytesIO())
    with zipfile.ZipFile(content) as old, zipfile.ZipFile(folder / "t.xlsx", "w") as new:
        for name in old.namelist():
            xml = old.read(name).decode()
            new.writestr(name, sheet(xml) if "worksheets/" in name else xml)
    return read_table(folder / "t.xlsx", ReadOptions())


def storing(*values):
    stored = iter(values)
    return lambda xml: re.sub(r"<v ?/>|<v></v>", lambda _: f"<v>{next(stored)}</v>", xml)


def formulas(count):
    return [["a", "y"], *([k, "=A2-A2" if k < count else 7 * k] for k in range(5))]


@pytest.mark.parametrize("count", [1, 2, 3])
def test_zeros_are_placeholders_only_in_a_workbook_that_asks_to_be_calculated(tmp_path, count):
    zeros = [0] * count
    table = rewritten(tmp_path, formulas(count), storing(*zeros))
    assert list(table.column("y"))[:count] == zeros
    with pytest.raises(ValueError, match="formula with no stored value"):
        rewritten(tmp_path, formulas(count), storing(*zeros), recalculates=True).column("y")


def test_a_zero_among_values_that_a_script_stored_is_true(tmp_path):
    table = rewritten(tmp_path, formulas(3), storing(4, 0, 5), recalculates=True)
    assert list(table.column("y")) == [4, 0, 5, 21, 28]


def test_a_formula_under_an_xml_prefix_is_no_gap(tmp_path):
    def prefixed(xml):
        return re.sub(r"<(/?)(?=\w)", r"<\1x:", xml).replace("xmlns=", "xmlns:x=")

    table = rewritten(tmp_path, formulas(2), prefixed)
    assert list(table.column("a")) == [0, 1, 2, 3, 4]
    with pytest.raises(ValueError, match="formula with no stored value"):
        table.column("y")


def test_a_formula_that_gives_empty_text_is_a_gap(tmp_path):
    table = rewritten(tmp_path, formulas(1), lambda xml: xml.replace('r="B2"', 'r="B2" t="str"'))
    np.testing.assert_array_equal(table.column("y"), [np.nan, 7, 14, 21, 28])


@pytest.mark.parametrize("form", ["h:mm", "hh:mm:ss", "[$-409]h:mm AM/PM"])
def test_hours_go_on_past_a_day(tmp_path, form):
    hours = [1, 23.5, 24, 25.25, 2000]
    rows = [["t", "at"], *([h / 24, 45000 + h / 24] for h in hours)]
    table = rewritten(tmp_path, rows, formats={"A": form, "B": form})
    assert list((table.column("t") - pd.Timestamp(0)) / pd.Timedelta(hours=1)) == hours
    assert table.column("at").iloc[0] == pd.Timestamp("2023-03-15 01:00")


def test_a_percentage_is_read_as_it_is_shown(tmp_path):
    rows = [["scaled", "literal"], [0.07, 7], [0.125, 12.5], [0.01234, 1.234]]
    table = rewritten(tmp_path, rows, formats={"A": "0.0%", "B": '0.0"%"'})
    assert list(table.column("scaled")) == list(table.column("literal")) == [7, 12.5, 1.234]


def test_an_escaped_line_break_is_one(read):
    table = read([["Yield_x000D_\n(%)", "tile_x0100_", "y_x000D_"], *(r[1:] for r in ROWS)])
    assert table.columns == ["Yield\n(%)", "tile_x0100_", "y"]
    assert table.find("yield (%)") == "Yield\n(%)"


def test_what_a_cell_would_round_or_drop_is_written_as_text(tmp_path):
    long = [2**53, 2**53 + 1, 12]
    columns = {
        "id": long,
        "nullable": pd.array(long, "Int64"),
        "decimal": [Decimal(n) for n in long],
        "upper": [np.inf, -np.inf, 1.5],
        "share": ["12.5%", "7%", "=1%"],
    }
    write_table(tmp_path / "t.xlsx", pd.DataFrame(columns))
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    *ids, upper, share = (list(cells[1:]) for cells in sheet.iter_cols(values_only=True))
    assert ids == [["9007199254740992", "9007199254740993", 12]] * 3
    assert upper == ["inf", "-inf", 1.5] and share == [0.125, 0.07, "=1%"]
    assert [sheet[place].number_format for place in ("E2", "E3")] == ["0.0%", "0%"]
