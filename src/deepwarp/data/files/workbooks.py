"""Reading a sheet of an Excel workbook as text cells."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from typing import IO

import openpyxl
import pandas as pd
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import range_boundaries
from openpyxl.utils.datetime import to_excel
from openpyxl.worksheet.worksheet import Worksheet

from deepwarp.arguments import normalise_name
from deepwarp.data.cells.numerals import format_number
from deepwarp.data.cells.typed import UNCALCULATED, SheetNumber
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.layout import (
    TableLayout,
    count_filled,
    count_named,
    expected_names,
    infer_layout,
    is_value,
)
from deepwarp.data.files.limits import MAX_BYTES, SHEET_ROWS, check_bytes
from deepwarp.exceptions import Remedy, warn

Grid = dict[int, list[str]]  # cells by row number

# In read-only mode openpyxl reports no merged cells, and takes an absent fullCalcOnLoad for true.
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]{1,3}\d+:[A-Z]{1,3}\d+)"')
_RECALCULATES = re.compile(rb"fullCalcOnLoad=.(?:1|true)")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s/>]")
_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')  # literal text in a number format
_ZEROS = ("0", "0%", "00:00:00", UNCALCULATED)
_MAX_DURATION_DAYS = 3650  # A larger number in the format h:mm is a date whose day is hidden.


def open_workbook(
    source: str, file: IO[bytes], options: ReadOptions, expected: Collection[str]
) -> tuple[str, TableLayout, pd.DataFrame]:
    """Return a sheet's name, layout and cells.

    The sheet is the one that is asked for, or else the one with most of the `expected` names.
    """
    book, names = _read_sheets(source, file), expected_names(expected, 0)

    def sheet_score(title: str) -> tuple[int, bool, bool]:
        top = list(book[title].values())[:50]
        is_table = sum(len(cells) > 1 for cells in top) > 2
        return max(count_named(c, names) for c in top), title == options.fallback.sheet, is_table

    titles = [
        title
        for title in book
        if options.sheet is None or normalise_name(title) == normalise_name(options.sheet)
    ]
    if options.sheet is not None and not titles:
        raise ValueError(
            f"{source} has no sheet {options.sheet!r} with cells. It has: {list(book)}."
        )
    title = max(titles, key=sheet_score, default="")
    if len(book) > 1 and options.sheet is None and title != options.fallback.sheet:
        warn(
            f"{source} has the sheets {list(book)}, and {title!r} was read. For another, "
            f"{Remedy.SHEET}."
        )
    rows = [row for row in sorted(book.get(title, {}).items()) if row[0] > options.skip]
    layout = infer_layout(source, rows, options, expected)
    return title, layout, layout.to_frame([row for row in rows if row[0] >= layout.start])


def _read_sheets(source: str, file: IO[bytes]) -> dict[str, Grid]:
    """Read the sheets that have cells, with the hidden ones last."""
    book, size = {}, 0
    try:
        size = sum(part.file_size for part in zipfile.ZipFile(file).infolist())
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles and extensions.
            reader = ExcelReader(file, read_only=True, data_only=True)
            if size <= MAX_BYTES:
                reader.read()
                paths = {own.name: link.target for own, link in reader.parser.find_sheets()}
                settings = reader.archive.read(reader.parser.workbook_part_name)
                for own in sorted(reader.wb.worksheets, key=lambda s: s.sheet_state != "visible"):
                    xml = reader.archive.read(paths[own.title])
                    formulas = _formulas(file, own.title) if _FORMULA.search(xml) else set()
                    sheet = _read_sheet(own, formulas, bool(_RECALCULATES.search(settings)))
                    book[own.title] = _unmerge(sheet, xml)
    except MemoryError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise.
        raise ValueError(
            f"{source} is an archive that openpyxl {openpyxl.__version__} cannot read as a "
            f"workbook ({error}). Unpack it, or save it again as xlsx or CSV."
        ) from error
    check_bytes(source, size)
    return {title: sheet for title, sheet in book.items() if sheet}


def _cells(sheet: Worksheet) -> Iterator[ReadOnlyCell]:
    sheet.reset_dimensions()  # Some programs record a wrong size.
    for line, cells in enumerate(sheet.iter_rows()):
        if line > SHEET_ROWS:  # openpyxl would yield every empty row before it.
            raise ValueError("a row lies beyond Excel's last")
        yield from (cell for cell in cells if isinstance(cell, ReadOnlyCell))


def _formulas(file: IO[bytes], title: str) -> set[tuple[int, int]]:
    """Return the places of formulas, which openpyxl cannot give along with their values."""
    cells = _cells(openpyxl.load_workbook(file, read_only=True)[title])
    return {(cell.row, cell.column) for cell in cells if cell.data_type == "f"}


def _read_sheet(own: Worksheet, formulas: set[tuple[int, int]], recalculates: bool) -> Grid:
    """Mark each formula that has no stored value. One that gives empty text has the type "str"."""
    sheet = Grid()
    for cell in _cells(own):
        if text := _cell_text(cell, own.parent.epoch):
            _put(sheet, cell.row, cell.column - 1, text)
        elif (cell.row, cell.column) in formulas and cell.data_type != "str":
            _put(sheet, cell.row, cell.column - 1, UNCALCULATED)
    # XlsxWriter stores 0 for every formula, and asks the spreadsheet to calculate them on loading.
    calculated = {j for line, j in formulas if _at(sheet, line, j - 1) not in _ZEROS}
    for line, j in formulas if recalculates else ():
        if j not in calculated:
            _put(sheet, line, j - 1, UNCALCULATED)
    return sheet


def _cell_text(cell: ReadOnlyCell, epoch: datetime.datetime) -> str:
    if isinstance(value := cell.value, datetime.timedelta):
        return SheetNumber(format_number(value.total_seconds()))
    if isinstance(value, datetime.datetime):
        is_time = not re.search("(?i)[dy]|mmm", _LITERALS.sub("", cell.number_format))
        if (
            is_time and (days := to_excel(value, epoch)) < _MAX_DURATION_DAYS
        ):  # Times of day count from 1970 here.
            value = pd.Timestamp(days, unit="D").round("ms")
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, int | float) and not isinstance(value, bool):
        if "%" in _LITERALS.sub("", cell.number_format):
            return SheetNumber(format_number(float(f"{100 * value:.15g}")) + "%")
        return SheetNumber(format_number(value))
    return "" if value is None else re.sub(r"_x000[ABDabd]_\n?", "\n", str(value))


def _at(sheet: Grid, line: int, j: int) -> str:
    return sheet[line][j] if j < len(sheet.get(line, ())) else ""


def _put(sheet: Grid, line: int, j: int, text: str) -> None:
    cells = sheet.setdefault(line, [])
    cells += [""] * (j + 1 - len(cells))
    cells[j] = text


def _unmerge(sheet: Grid, xml: bytes) -> Grid:
    """Repeat each merged cell in all of its rows, and flatten a header of two rows."""
    groups, end = dict[int, dict[int, int]](), max(sheet, default=0)
    for left, top, right, bottom in (range_boundaries(r.decode()) for r in _MERGED.findall(xml)):
        for line in range(top + 1, min(bottom, end) + 1):
            if line in sheet:
                _put(sheet, line, left - 1, _at(sheet, top, left - 1))
        if right > left:
            groups.setdefault(bottom, {}).update(dict.fromkeys(range(left - 1, right), left - 1))
    # The lower row of a header has the names. The upper supplies those that it lacks or repeats.
    for line, firsts in groups.items():
        upper, lower = sheet.get(line, []), list(sheet.get(line + 1, []))
        is_header = min(map(count_filled, (upper, lower))) > 1 and not any(map(is_value, upper))
        for j in range(max(len(upper), len(lower)) * is_header):
            name, group = _at(sheet, line + 1, j), _at(sheet, line, firsts.get(j, j))
            if group and (not name or lower.count(name) > 1):
                _put(sheet, line + 1, j, f"{group} {name}".strip())
    return sheet
