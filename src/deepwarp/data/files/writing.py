"""Writing a table in the format that the file's name asks for."""

import datetime
import gzip
import io
import math
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pandas.api import types

from deepwarp.data.cells import dates
from deepwarp.data.cells.numerals import is_number
from deepwarp.data.files.limits import SHEET_ROWS
from deepwarp.data.files.paths import PathLike, replacing
from deepwarp.runtime.progress import printing

Output = BinaryIO | gzip.GzipFile

_SHEET_COLUMNS, _SHEET_CHARACTERS, _SHEET_DIGITS = 2**14, 2**15 - 1, 15  # Excel's limits
_FORMULA = r"(?s)\s*[=+@-].|[\t\r]"
# A spreadsheet that cuts at semicolons or tabs would find a formula, or a new row, in such a cell.
_INNER_FORMULA = r"([;\t\r\n]\"?)(?=[=@]|[+-][^\d.\s]|[+-][\d.]+[-+*/^&|])"
_ZONED = r":\d\d(?:\.\d+)? ?(?:Z|UTC|GMT|[+-]\d)"
_QUOTING = "\0;\t\r\n"
_PERCENT = re.compile(r"-?(?:0|[1-9][0-9]{0,5})(\.[0-9]{1,9})?%")
_PLAIN = r"(?:-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,2})?)?"


def write_table(path: PathLike, frame: pd.DataFrame, *, raw: bool = False) -> None:
    """Write a frame. Unless `raw`, text that a spreadsheet would run gets an apostrophe first."""
    write_blocks(path, iter([frame]), raw=raw)


def write_blocks(path: PathLike, frames: Iterator[pd.DataFrame], *, raw: bool = False) -> None:
    """Write a table block by block. Only a workbook needs all its rows in memory."""
    # The first block is the slowest, so it is computed before a temporary file exists.
    frames = chain([first := next(frames)], frames)
    check_fits(path, *first.shape)
    with _open_output(path) as file:
        if _format(path) == ".xlsx":
            _write_workbook(file, pd.concat(frames))
        elif _format(path) == ".parquet":
            _write_parquet(file, frames)
        else:
            for text in _as_text(frames, "\t" if _format(path) == ".tsv" else ",", raw=raw):
                with printing():  # The file may be the terminal that shows the progress.
                    file.write(text.encode())
                    file.flush()


def check_fits(path: PathLike, n_rows: int, n_columns: int) -> None:
    if _format(path) == ".xlsx" and (n_rows > SHEET_ROWS or n_columns > _SHEET_COLUMNS):
        raise ValueError(
            f"A sheet cannot hold {n_rows:,} rows of {n_columns:,} columns. Write a CSV or Parquet "
            "file."
        )


def _format(path: PathLike) -> str:
    return Path(str(path).lower().removesuffix(".gz")).suffix


@contextmanager
def _open_output(path: PathLike) -> Iterator[Output]:
    with nullcontext(sys.stdout.buffer) if str(path) == "-" else replacing(path) as file:
        packed = str(path).lower().endswith(".gz")
        with gzip.GzipFile("", "wb", 6, file, mtime=0) if packed else nullcontext(file) as output:
            yield output


def _as_text(frames: Iterator[pd.DataFrame], mark: str, *, raw: bool) -> Iterator[str]:
    timed = set[object]()  # pandas leaves out the times in a block that has only midnights.
    for number, frame in enumerate(frames):
        for name, cells in frame.select_dtypes("datetime").items():
            if (cells > cells.dt.normalize()).any():
                timed.add(name)
            elif name in timed:
                frame = frame.copy()
                frame[name] = cells.dt.strftime("%Y-%m-%d %H:%M:%S")
        if not raw:
            frame = frame.apply(_escape_formulas).set_axis(_escape_formulas(frame.columns), axis=1)
        # The writer quotes a cell that holds any character of the line end. Ours is \n alone.
        text = frame.to_csv(index=False, header=not number, sep=mark, lineterminator=_QUOTING)
        yield text.replace(_QUOTING, "\n")


def _write_workbook(file: Output, frame: pd.DataFrame) -> None:
    """Store text as text, so that none of it becomes a formula."""
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in (frame.columns, *_convert_text(frame).itertuples(index=False)):
        sheet.append([_sheet_cell(sheet, value) for value in row])
    book.save(content := io.BytesIO())
    file.write(content.getvalue())


def _sheet_cell(sheet: object, value: object) -> object:
    """Convert a value for Excel. What it would round or drop, such as a long id, becomes text."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if not isinstance(value, np.ndarray | list) and pd.isna(value):
        return None
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)  # Excel has no time zones.
    if isinstance(value, datetime.date) and value.year >= 1900:
        is_day = isinstance(value, datetime.datetime) and value.time() == datetime.time()
        return value.date() if is_day else value  # type: ignore[attr-defined]
    if isinstance(value, bool | datetime.time) or _fits_a_cell(value):
        return value
    if not (text := ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value))[:_SHEET_CHARACTERS]):
        return None
    if percent := _PERCENT.fullmatch(text):
        cell = WriteOnlyCell(sheet, float(f"{text[:-1]}e-2"))
        cell.number_format = "0" + re.sub(r"\d", "0", percent[1] or "") + "%"
    else:
        (cell := WriteOnlyCell(sheet, text)).data_type = "s"
    return cell


def _fits_a_cell(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int):
        return abs(value) < 10**_SHEET_DIGITS
    return (
        isinstance(value, Decimal)
        and value.is_finite()
        and Decimal(f"{value:.{_SHEET_DIGITS}g}") == value
    )


def _write_parquet(file: Output, frames: Iterator[pd.DataFrame]) -> None:
    """Buffer the blocks in a temporary file, since a column's type depends on all its cells."""
    numeric, schemas, sizes = None, [], []
    with tempfile.TemporaryFile() as buffer:
        for frame in frames:
            numeric = _numeric_columns(frame if numeric is None else frame[numeric])
            table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
            with pa.ipc.new_stream(content := pa.BufferOutputStream(), table.schema) as stream:
                stream.write(table)
            schemas.append(table.schema)
            sizes.append(buffer.write(content.getvalue()))
        fields = pa.unify_schemas(schemas, promote_options="permissive")
        numbers = numeric or ()
        schema = pa.schema(f.with_type(pa.float64()) if f.name in numbers else f for f in fields)
        buffer.seek(0)
        with pq.ParquetWriter(file, schema) as writer:
            for size in sizes:
                table = pa.ipc.open_stream(buffer.read(size)).read_all()
                columns = [
                    _without_blanks(cells) if name in numbers else cells
                    for name, cells in zip(table.column_names, table.columns, strict=True)
                ]
                writer.write_table(pa.table(columns, table.column_names).cast(schema))


def _without_blanks(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.equal(text, ""), None, text)


def _escape_formulas(cells: pd.Series | pd.Index) -> pd.Series:
    cells = pd.Series(cells)
    if types.is_numeric_dtype(cells) or types.is_datetime64_any_dtype(cells):
        return cells
    text = cells.astype(object).map(str, na_action="ignore").astype(object).fillna("")

    def safe(cell: str) -> str:
        return cell if "=" not in cell and is_number(cell.strip()) else f"'{cell}"

    text = text.str.replace(_INNER_FORMULA, r"\1'", regex=True)
    risky = text.str.match(_FORMULA).astype(bool)
    return text.mask(risky, text[risky].map(safe))


def _numeric_columns(frame: pd.DataFrame) -> list[str]:
    """Return the text columns that hold plain numbers, which a typed file stores as numbers."""
    text = ((name, cells) for name, cells in frame.items() if types.infer_dtype(cells) == "string")
    return [n for n, cells in text if cells.fillna("").astype("str").str.fullmatch(_PLAIN).all()]


def _convert_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert text columns that are plainly numbers, or dates with only one reading."""
    typed = {name: frame[name].replace("", None).astype(float) for name in _numeric_columns(frame)}
    for name, cells in frame.items():
        if name not in typed and types.infer_dtype(cells) == "string":
            text = cells.fillna("").astype("str").str.strip()
            filled, order = text[text != ""], None
            if dates.look_like_dates(filled).all() and not filled.str.contains(_ZONED).any():
                order = None if dates.order_matters(filled) else "dmy"
                if filled.str.contains(r"\d{4}").all():  # 24/04/03 may start with its year.
                    order = dates.infer_order(filled, None, None) or order
            if order and (times := dates.to_datetime(text, order)).count() == len(filled):
                is_time = filled.str.match(r"\d{1,2}:").all()
                typed[name] = times.dt.time if is_time else times
    return frame.assign(**typed)
