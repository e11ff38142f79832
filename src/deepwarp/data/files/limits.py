"""Limits far above real use, and their errors. A file beyond them is probably being misread."""

from deepwarp.exceptions import Remedy

MAX_COLUMNS = 100_000
MAX_CELL_LENGTH, MAX_LINE_LENGTH = 100_000, 2**26  # characters
MAX_BYTES = 2**31  # of a file that is read whole, once decompressed
SHEET_ROWS = 2**20 - 1  # Excel's limit, not counting the header


def check_columns(source: str, count: int) -> None:
    if count > MAX_COLUMNS:
        raise ValueError(
            f"{source} has {count:,} columns, and the limit is {MAX_COLUMNS:,}. Check that it "
            "has line ends, or keep only the columns that matter."
        )


def check_bytes(source: str, count: int) -> None:
    if count > MAX_BYTES:
        raise ValueError(
            f"{source} unpacks to more than the limit of {MAX_BYTES >> 30} GiB. Give a sample "
            "of its rows."
        )


def check_line(source: str, line: str) -> None:
    if len(line) >= MAX_LINE_LENGTH:
        raise ValueError(
            f"{source} has a line of over {MAX_LINE_LENGTH:,} characters. Check its line ends."
        )


def open_quote_error(source: str, line: int) -> ValueError:
    return ValueError(
        f"{source}, line {line}: a quotation mark opens a cell and is not closed. Remove or "
        "close it."
    )


def long_cell_error(source: str, line: int) -> ValueError:
    return ValueError(
        f"{source}, line {line}: a cell is longer than the limit of {MAX_CELL_LENGTH:,} "
        "characters. Look for a quotation mark that is never closed, or remove that column."
    )


def not_text_error(source: str, cause: str = "") -> ValueError:
    return ValueError(
        f"{source} is not text, xlsx or Parquet{cause}. Save it as one of these or, if it is "
        f"text, {Remedy.ENCODING}."
    )
