"""CSV files with one header row. Cells stay text until a column is asked for as numbers."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.storage.files import PathLike, write_atomically

_MISSING = ("", "na", "n/a", "nan", "?")


class Table(NamedTuple):
    source: str
    cells: pd.DataFrame

    @property
    def columns(self) -> list[str]:
        return list(self.cells.columns)

    def require(self, names: Sequence[str]) -> None:
        """Name the first of `names` that the table lacks."""
        for name in names:
            if name not in self.cells.columns:
                near = get_close_matches(name, [c for c in self.columns if c not in names], n=1)
                hint = f" Did you mean {near[0]!r}?" if near else ""
                shown = ", ".join(self.columns[:20]) + (", ..." if len(self.columns) > 20 else "")
                raise ValueError(f"{self.source} has no column {name!r}.{hint} It has: {shown}.")

    def transposed(self) -> "Table":
        """The table whose header is this one's first column."""
        names = self.cells.iloc[:, 0].str.strip()
        if names.duplicated().any():
            repeated = names[names.duplicated()].iloc[0]
            raise ValueError(
                f"{self.source} has two rows named {repeated!r}. Rename or remove one."
            )
        rows = self.cells.iloc[:, 1:].T.set_axis(list(names), axis=1)
        corner = self.columns[0] if self.columns[0] not in rows else ""
        return Table(f"{self.source} (transposed)", rows.rename_axis(corner).reset_index())

    def numbers(self, names: Sequence[str], *, gaps: bool = False) -> pd.DataFrame:
        """These columns as finite floats, or an error that names the first cell that is not.

        With `gaps`, a cell that is empty or says NA is NaN.
        """
        self.require(names)
        return pd.DataFrame({name: self._column(name, gaps) for name in names})

    def _column(self, name: str, gaps: bool) -> pd.Series:
        text = self.cells[name]
        bad = ~np.isfinite(pd.to_numeric(text, errors="coerce").to_numpy(np.float64))
        if gaps and bad.any():
            missing = text.str.strip().str.lower().isin(_MISSING).to_numpy()
            text, bad = text.mask(missing, "nan"), bad & ~missing
        if bad.any():
            row = int(np.argmax(bad))
            cell = text.iloc[row].strip()
            raise ValueError(
                f"{self.source}, column {name!r}, row {row + 1} below the header: expected a "
                f"finite number, found {repr(cell[:40]) if cell else 'an empty cell'} "
                f"({bad.sum()} such cell(s) in the column). Correct or remove those rows, or "
                "fit without the column (--drop)."
            )
        return text.astype(np.float64)  # rounds correctly, which to_numeric does not


def read_table(path: PathLike) -> Table:
    # With a header, pandas would rename repeated columns and take a surplus one as an index.
    try:
        rows = pd.read_csv(path, header=None, dtype=str, na_filter=False, encoding="utf-8-sig")
    except pd.errors.EmptyDataError:
        raise ValueError(f"{path} is empty. It needs a header and rows of numbers.") from None
    except (pd.errors.ParserError, UnicodeError, EOFError) as error:
        raise ValueError(
            f"{path} is not a comma-separated UTF-8 table ({str(error).strip()}). Save it as "
            "'CSV UTF-8', with the column names on the first line."
        ) from None
    names = rows.iloc[0].str.strip()
    if len(names) == 1 and any(mark in names.iloc[0] for mark in ";\t|"):
        raise ValueError(f"{path} is not separated by commas. Save it as comma-separated CSV.")
    numeric = pd.to_numeric(names, errors="coerce").notna().all()
    if numeric and list(names) != [str(i) for i in range(len(names))]:
        raise ValueError(f"{path} starts with a row of numbers. Add a first line of column names.")
    if names.duplicated().any():
        repeated = names[names.duplicated()].iloc[0]
        raise ValueError(f"{path} has two columns named {repeated!r}. Rename or remove one.")
    if len(rows) == 1:
        raise ValueError(f"{path} has a header but no rows.")
    return Table(str(path), rows.iloc[1:].set_axis(list(names), axis=1).reset_index(drop=True))


def write_table(path: PathLike, frame: pd.DataFrame) -> None:
    write_atomically(path, frame.to_csv(index=False).encode())
