"""Sizes far above real use. Beyond them a file is more likely misread than meant."""

from deepwarp.data.files.remedies import Remedy

MOST_COLUMNS = 100_000
LONGEST_CELL = 100_000  # characters
MOST_BYTES = 2**31  # of a file that is read whole, once unpacked
SHEET_ROWS = 2**20 - 1  # under a header, in Excel


def check_columns(source: str, count: int) -> None:
    if count > MOST_COLUMNS:
        raise ValueError(
            f"{source} has {count:,} columns, and the limit is {MOST_COLUMNS:,}. Check that it "
            "has line ends, or keep only the columns that matter."
        )


def check_bytes(source: str, count: int) -> None:
    if count > MOST_BYTES:
        raise ValueError(
            f"{source} unpacks to more than the limit of {MOST_BYTES >> 30} GiB. Give a sample "
            "of its rows."
        )


def long_cell(source: str, line: int) -> ValueError:
    return ValueError(
        f"{source}, line {line}: a cell is longer than the limit of {LONGEST_CELL:,} characters. "
        "Look for a quotation mark that is never closed, or remove that column."
    )


def not_text(source: str) -> ValueError:
    return ValueError(
        f"{source} is not text, xlsx or Parquet. Save it as one of these or, if it is text, "
        f"{Remedy.ENCODING}."
    )
