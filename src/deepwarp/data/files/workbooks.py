"""Excel workbooks, in and out."""

import datetime
import io
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import openpyxl
import pandas as pd
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from deepwarp.data.files.delimited import Row
from deepwarp.data.files.limits import SHEET_ROWS, check_bytes
from deepwarp.data.files.numerals import spelt
from deepwarp.data.files.typed import Numeral

_MOST_COLUMNS, _LONGEST = 2**14, 2**15 - 1  # Excel's own


def sheets(source: str, content: bytes) -> dict[str, list[Row]]:
    """The rows of each sheet that has any, the hidden sheets last."""
    try:
        size = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist())
    except zipfile.BadZipFile as error:
        raise _unreadable(source, error) from None
    check_bytes(source, size)
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            ordered = sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible")
            by_sheet = {sheet.title: list(_values(sheet)) for sheet in ordered}
    except MemoryError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise _unreadable(source, error) from error
    return {name: [*map(_row, rows)] for name, rows in by_sheet.items() if rows}


def _unreadable(source: str, error: Exception) -> ValueError:
    return ValueError(
        f"{source} is an archive that openpyxl {openpyxl.__version__} cannot read as a workbook "
        f"({error}). Unpack it, or save it again as xlsx or CSV."
    )


def _values(sheet: Any) -> Iterator[tuple[int, list[object]]]:
    """Each row that has any, without the empty cells at its end."""
    sheet.reset_dimensions()  # some programs record a wrong size
    for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        if line > SHEET_ROWS + 1:  # the gap before a row's number would be filled row by row
            raise ValueError("a row lies beyond Excel's last")
        cells = list(values)
        while cells and cells[-1] in (None, ""):
            cells.pop()
        if cells:
            yield line, cells


def _row(row: tuple[int, list[object]]) -> Row:
    return row[0], [_text(value) for value in row[1]]


def _text(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Numeral(spelt(value))
    return "" if value is None else str(value)


def workbook(frame: pd.DataFrame) -> bytes:
    """Text is stored as text, so that none of it is a formula."""
    if len(frame) > SHEET_ROWS or frame.shape[1] > _MOST_COLUMNS:
        raise ValueError(f"A sheet cannot hold a table of shape {frame.shape}. Write a CSV file.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: object) -> object:
        if isinstance(value, bool | int | float):
            return None if pd.isna(value) else value
        if value is None or value is pd.NA or value is pd.NaT or not str(value):
            return None
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value))[:_LONGEST])
        text.data_type = "s"
        return text

    for row in (frame.columns, *frame.itertuples(index=False)):
        sheet.append([cell(value) for value in row])
    book.save(content := io.BytesIO())
    return content.getvalue()
