"""A table into the kind of file that its name asks for."""

import gzip
import re
import sys
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api import types

from deepwarp.storage.files import PathLike, write_atomically
from deepwarp.storage.numerals import is_number

_FORMULA = r"(?s)\s*[=+@-].|[\t\r]"
_PLAIN = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]?\d{1,2})?", re.ASCII)


def write_table(path: PathLike, frame: pd.DataFrame, *, raw: bool = False) -> None:
    """Unless `raw`, text that a spreadsheet would run as a formula gets an apostrophe first."""
    name = str(path).lower()
    kind = Path(name.removesuffix(".gz")).suffix
    if kind == ".xlsx":
        from deepwarp.storage.workbooks import workbook

        content = workbook(_typed(frame))
    elif kind == ".parquet":
        content = _typed(frame).to_parquet(index=False)
    else:
        frame = frame if raw else frame.apply(_disarmed).set_axis(_disarmed(frame.columns), axis=1)
        content = frame.to_csv(index=False, sep="\t" if kind == ".tsv" else ",").encode()
    if name == "-":
        sys.stdout.buffer.write(content)
    else:
        write_atomically(path, gzip.compress(content, mtime=0) if name.endswith(".gz") else content)


def _disarmed(cells: Any) -> Any:
    cells = pd.Series(cells)
    if types.is_numeric_dtype(cells) or types.is_datetime64_any_dtype(cells):
        return cells
    text = cells.astype(object).map(str, na_action="ignore").astype(object).fillna("")

    def safe(cell: str) -> str:
        return cell if "=" not in cell and is_number(cell.strip()) else f"'{cell}"

    risky = text.str.match(_FORMULA).astype(bool)
    return text.mask(risky, text[risky].map(safe))


def _typed(frame: pd.DataFrame) -> pd.DataFrame:
    """Columns of plain numbers become numbers, where the file can tell them from text."""

    def typed(cells: pd.Series) -> pd.Series:
        text = types.infer_dtype(cells) == "string"
        if text and all(not cell or _PLAIN.fullmatch(cell) for cell in cells.fillna("")):
            return cells.replace("", None).astype(float)
        return cells

    return pd.DataFrame({name: typed(cells) for name, cells in frame.items()})
