"""A table whose cells are parsed only when a column is asked for as numbers, dates or text."""

from collections.abc import Collection, Hashable, Sequence
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.arguments import normalise_name
from deepwarp.arrays import Floats, Mask, evenly_spaced
from deepwarp.data.cells import numerals, typed
from deepwarp.data.cells.parser import N_PROBED, ColumnParser, Kind
from deepwarp.data.files.dialect import FRACTIONS, Dialect, ReadOptions
from deepwarp.exceptions import Remedy

_BLOCK_COLUMNS = 256


class Table(NamedTuple):
    source: str  # the table's name in messages
    cells: pd.DataFrame
    options: ReadOptions = ReadOptions()
    dialect: Dialect = Dialect()  # as far as the file's first block shows it
    decimal_marks: str = ""  # those that the table as a whole may have, if it shows any
    has_header: bool = True
    is_file: bool = False
    row_mask: Mask | None = None  # the rows that `column` returns, if not all
    few_levels: int = 20  # Up to this many words, if any repeats, are always categories.
    index_unit: str = ""  # "line" or "row": what the index counts, if these are not all rows
    context_rows: pd.DataFrame | None = None  # other rows, which show how cells are written

    @property
    def columns(self) -> list[str]:
        return list(self.cells.columns)

    @property
    def n_rows(self) -> int:
        """The number of rows that `column` returns."""
        return len(self.cells) if self.row_mask is None else int(self.row_mask.sum())

    def with_more_levels(self) -> "Table":
        """Allow more levels, for a model that shrinks their effects and so tolerates rare ones."""
        return self._replace(few_levels=32)

    def with_cells(self, cells: pd.DataFrame) -> "Table":
        """Replace the cells, and infer the decimal marks from them."""
        some = cells.iloc[evenly_spaced(len(cells), 200), evenly_spaced(cells.shape[1], 200)]
        written = filter(typed.is_text, some.select_dtypes(["object", "string"]).to_numpy().flat)
        if (sample := typed.as_text(pd.Series([*written], dtype=object))).empty:
            return self._replace(cells=cells, decimal_marks="")
        # Nothing says that the comma of 1,234 is not a decimal one.
        commas = sample.str.fullmatch(numerals.AMBIGUOUS) & sample.str.contains(",")
        shown = numerals.evident_marks(
            numerals.match_decimal_marks(numerals.strip_formatting(sample))
        )
        return self._replace(cells=cells, decimal_marks=shown or ".," * bool(commas.any()))

    def with_options(
        self, missing: tuple[str, ...] = (), fallback: Dialect | None = None
    ) -> "Table":
        """Add spellings of a missing value, or a model's dialect to fall back on."""
        options = self.options._replace(
            missing=self.options.missing + missing, fallback=fallback or self.options.fallback
        )
        return self._replace(options=options)

    def infer_dialect(self, names: Sequence[str]) -> Dialect:
        """Return the dialect for a model of these columns, completed from the fallback."""
        fallback, plain = self.options.fallback, self.plain_numbers(names)
        units, orders = dict(fallback.units), dict(fallback.date_orders)
        for name in (name for name in names if name not in plain):
            parser = self._parser(
                self.cells[name].iloc[evenly_spaced(len(self.cells), 10 * N_PROBED)]
            )
            if (values := parser.plain_numbers()) is not None:
                if values.abs().max() <= 1 and not fallback.percent_as_fraction:
                    units.setdefault(normalise_name(name), FRACTIONS)
            elif (text := parser.text("number")).str.match(r".*\d").mean() >= 0.5:
                kind = parser._replace(cells=text).kind()
                if kind == "number" and (unit := numerals.unit_of(text)):
                    units[normalise_name(name)] = unit
                elif kind == "date" and (order := parser.date_order(text)):
                    orders[normalise_name(name)] = order
        is_shown = self.options.decimal or self.decimal_marks
        decimal = (self._decimal if is_shown else fallback.decimal) or None
        kept = (*units.items(),), (*orders.items(),), fallback.percent_as_fraction
        return Dialect(*self.dialect[:3], decimal, *kept)

    def coerce_numbers(self, names: Sequence[Hashable]) -> Floats:
        """Return the columns as (rows, names), with NaN in every cell that is no number."""
        values = np.full((len(self.cells), len(names)), np.nan)
        for j, name in enumerate(names):
            if (plain := self._parser(self.cells[name]).plain_numbers()) is not None:
                values[:, j] = plain
                continue
            text = typed.as_text(self.cells[name])
            stripped = numerals.strip_formatting(
                text.str.replace(f" ?{numerals.UNIT_WORD}$", "", regex=True)
            )
            fits = numerals.match_decimal_marks(stripped)
            mark = self.options.decimal or numerals.evident_marks(fits)[:1] or self._decimal or ","
            values[fits[mark], j] = numerals.to_float(stripped[fits[mark]], mark)
        return values

    def find(self, name: str, others: Sequence[str] = ()) -> str:
        """Return the column that `name` means. `others` are in use, and are not considered."""
        if name in self.cells.columns:
            return name
        free = [column for column in self.columns if column not in others]
        if (
            len(
                same := [
                    column for column in free if normalise_name(column) == normalise_name(name)
                ]
            )
            == 1
        ):
            return same[0]
        if not self.has_header:
            raise ValueError(
                f"{self.source} has no column {name!r}: it seems to have no header, so its columns "
                f"go by position, from 1 to {len(self.columns)}. If it has one, {Remedy.HEADER}."
            )
        by_fold = {normalise_name(column): column for column in free}
        near = get_close_matches(normalise_name(name), by_fold, n=1)
        near = near or [column for column in by_fold if normalise_name(name) in column.split()]
        hint = f" Did you mean {by_fold[near[0]]!r}?" if near else ""
        shown = ", ".join(c[:40] for c in self.columns[:20]) + ", ..." * (len(self.columns) > 20)
        raise ValueError(f"{self.source} has no column {name!r}.{hint} It has: {shown}.")

    def named_by(self, key: object, argument: str) -> str:
        """Return the column that an argument gives by its name, or by its position from 0."""
        if isinstance(key, str) and (key in self.columns or not key.isdecimal()):
            return self.find(key)
        if not str(key).isdecimal() or int(str(key)) >= len(self.columns):
            raise ValueError(
                f"{argument} must give a column of X by its name, or by its position from 0 to "
                f"{len(self.columns) - 1}; got {str(key)[:40]}."
            )
        return self.columns[int(str(key))]

    def renamed(self, old: Sequence[str], new: Sequence[str]) -> "Table":
        """Return only the columns `old`, under the names `new`."""
        cells, context_rows = (
            None if frame is None else frame[list(old)].set_axis(list(new), axis=1)
            for frame in (self.cells, self.context_rows)
        )
        return self._replace(cells=cells, context_rows=context_rows)

    def column(
        self, name: str, kind: Kind | None = None, levels: Collection[str] = ()
    ) -> pd.Series:
        """Parse a column as floats, datetimes or text. Without a `kind`, most cells decide."""
        cells = self.cells[name] if self.row_mask is None else self.cells[name].where(self.row_mask)
        if (whole := (parser := self._parser(cells)).parse_typed(kind)) is None:
            if self.context_rows is not None and kind != "text":
                both = pd.concat([cells, self.context_rows[name]])
                parser = self._replace(cells=both.to_frame())._parser(both)
            whole = parser.parse(kind, levels).iloc[: len(cells)]
        return whole if self.row_mask is None else whole[self.row_mask]

    def plain_numbers(self, names: Sequence[str]) -> dict[str, Floats]:
        """Parse the plainly numeric columns of a wide table in blocks, which is much faster."""
        found: dict[str, Floats] = {}
        for start in range(
            0, len(names) * (len(names) > _BLOCK_COLUMNS and self.row_mask is None), _BLOCK_COLUMNS
        ):
            block = self.cells[list(names[start : start + _BLOCK_COLUMNS])]
            if any(kind.kind not in "Ofiu" or kind == "category" for kind in set(block.dtypes)):
                continue
            cells = block.to_numpy().ravel("F")
            values = self._parser(pd.Series(cells, dtype=cells.dtype)).plain_numbers()
            if values is not None and not np.isinf(values).any():
                columns = np.asarray(self._parser(values).parse_typed("number"))
                found.update(zip(block, columns.reshape(block.shape[::-1]), strict=True))
        return found

    def notna(self, names: Sequence[str], *, as_numbers: bool = False) -> Mask:
        """Return whether each row has a value in any of these columns.

        With `as_numbers`, a dash counts as missing.
        """
        filled = np.zeros(len(self.cells), bool)
        for parser in (self._parser(self.cells[name]) for name in names):
            if (plain := parser.parse_typed("number")) is not None:
                filled |= plain.notna().to_numpy()
            else:
                filled[parser.text("number" if as_numbers else "text").index] = True
        return filled

    def holds_text(self, name: str) -> bool:
        """Return whether most cells are neither numbers nor dates. It never raises for a cell."""
        parser = self._parser(self.cells[name].iloc[evenly_spaced(len(self.cells), N_PROBED)])
        is_typed = parser.plain_numbers() is not None or typed.as_dates(parser.cells) is not None
        return not is_typed and parser.kind() == "text"

    def locate(self, row: int) -> str:
        """Name a row for a message, as the user would find it."""
        label = self.cells.index[row]
        if not self.is_file:
            return f"row {label if self.index_unit else row} (counted from 0)"
        if self.index_unit:
            return f"{self.index_unit} {label + (self.index_unit == 'row')} of the file"
        if isinstance(label, str):
            return f"row {label!r}"
        by_line = not isinstance(self.cells.index, pd.RangeIndex)
        return f"row {row + 1}" + f" (line {label} of the file)" * by_line

    def locate_unmasked(self, row: int) -> str:
        """Name a row, given its position among those that `column` returns."""
        return self.locate(row if self.row_mask is None else np.flatnonzero(self.row_mask)[row])

    @property
    def _decimal(self) -> str:
        """The table's decimal mark, or empty text if it is ambiguous."""
        if self.options.decimal or len(self.decimal_marks) == 1:
            return self.options.decimal or self.decimal_marks
        separator, fallback = self.dialect.separator or "", self.options.fallback
        # Semicolons are the sign of a language that writes a thousand as 1.000.
        hinted = {";": ",", ",": "."}.get(separator)
        if fallback.decimal and (
            separator == fallback.separator or hinted in (None, fallback.decimal)
        ):
            return fallback.decimal
        return "" if self.decimal_marks or hinted == "," else "."

    def _parser(self, cells: pd.Series) -> ColumnParser:
        return ColumnParser(cells, self.options, self._decimal, self.source, self.locate)
