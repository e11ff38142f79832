"""A table whose cells stay as they came until a column is asked for as numbers, dates or words."""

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

_BLOCK_COLUMNS = 256  # columns


class Table(NamedTuple):
    source: str
    cells: pd.DataFrame
    how: ReadOptions = ReadOptions()
    dialect: Dialect = Dialect()  # of the file, as far as its head shows it
    marks: str = ""  # the decimal marks that the table as a whole may have, if it shows any
    has_header: bool = True
    is_file: bool = False
    kept: Mask | None = None  # whether `column` gives each row, if not all
    few_levels: int = 20  # words that are a category in however few rows, if any is repeated
    counted_by: str = ""  # "line" or "row", which the index holds if these are not all the rows
    witnesses: pd.DataFrame | None = None  # other rows, which show how the cells are written

    @property
    def columns(self) -> list[str]:
        return list(self.cells.columns)

    def with_more_levels(self) -> "Table":
        """For a model that shrinks each level's effect, so that a level of one row does no harm."""
        return self._replace(few_levels=32)

    def with_rows(self, cells: pd.DataFrame) -> "Table":
        """Of these cells, and the decimal marks that they show."""
        some = cells.iloc[evenly_spaced(len(cells), 200), evenly_spaced(cells.shape[1], 200)]
        written = filter(typed.is_text, some.select_dtypes(["object", "string"]).to_numpy().flat)
        if (sample := typed.as_text(pd.Series([*written], dtype=object))).empty:
            return self._replace(cells=cells, marks="")
        # Nothing says that the comma of 1,234 is not a decimal one.
        commas = sample.str.fullmatch(numerals.AMBIGUOUS) & sample.str.contains(",")
        shown = numerals.evident_marks(
            numerals.match_decimal_marks(numerals.strip_formatting(sample))
        )
        return self._replace(cells=cells, marks=shown or ".," * bool(commas.any()))

    def told(self, missing: tuple[str, ...] = (), usual: Dialect | None = None) -> "Table":
        """With more that marks a gap, or with a model's dialect."""
        how = self.how._replace(missing=self.how.missing + missing, usual=usual or self.how.usual)
        return self._replace(how=how)

    def dialect_of(self, names: Sequence[str]) -> Dialect:
        """What a model of these columns keeps. The one it goes on from fills in the rest."""
        usual, plain = self.how.usual, self.plain_numbers(names)
        units, orders = dict(usual.units), dict(usual.date_orders)
        for name in (name for name in names if name not in plain):
            parser = self._parser(
                self.cells[name].iloc[evenly_spaced(len(self.cells), 10 * N_PROBED)]
            )
            if (values := parser.plain_numbers()) is not None:
                if values.abs().max() <= 1 and not usual.percent_as_fraction:
                    units.setdefault(normalise_name(name), FRACTIONS)
            elif (text := parser.text("number")).str.match(r".*\d").mean() >= 0.5:
                kind = parser._replace(cells=text).kind()
                if kind == "number" and (unit := numerals.unit_of(text)):
                    units[normalise_name(name)] = unit
                elif kind == "date" and (order := parser.date_order(text)):
                    orders[normalise_name(name)] = order
        decimal = (self._decimal if self.how.decimal or self.marks else usual.decimal) or None
        kept = (*units.items(),), (*orders.items(),), usual.percent_as_fraction
        return Dialect(*self.dialect[:3], decimal, *kept)

    def coerce_numbers(self, names: Sequence[Hashable]) -> Floats:
        """(rows, names), with NaN in every cell that is no number. It refuses none."""
        values = np.full((len(self.cells), len(names)), np.nan)
        for j, name in enumerate(names):
            if (plain := self._parser(self.cells[name]).plain_numbers()) is not None:
                values[:, j] = plain
                continue
            text = typed.as_text(self.cells[name])
            bare = numerals.strip_formatting(
                text.str.replace(f" ?{numerals.UNIT_WORD}$", "", regex=True)
            )
            fits = numerals.match_decimal_marks(bare)
            mark = self.how.decimal or numerals.evident_marks(fits)[:1] or self._decimal or ","
            values[fits[mark], j] = numerals.to_float(bare[fits[mark]], mark)
        return values

    def find(self, name: str, others: Sequence[str] = ()) -> str:
        """The column that `name` means. `others` are spoken for, and are not suggested."""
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

    def renamed(self, old: Sequence[str], new: Sequence[str]) -> "Table":
        """Just these columns, under other names."""
        cells, witnesses = (
            None if frame is None else frame[list(old)].set_axis(list(new), axis=1)
            for frame in (self.cells, self.witnesses)
        )
        return self._replace(cells=cells, witnesses=witnesses)

    def column(
        self, name: str, kind: Kind | None = None, levels: Collection[str] = ()
    ) -> pd.Series:
        """Floats, datetimes or text, with NaN in the gaps. Without a `kind`, most cells decide."""
        cells = self.cells[name] if self.kept is None else self.cells[name].where(self.kept)
        if (whole := (parser := self._parser(cells)).typed(kind)) is None:
            if self.witnesses is not None and kind != "text":
                both = pd.concat([cells, self.witnesses[name]])
                parser = self._replace(cells=both.to_frame())._parser(both)
            whole = parser.parsed(kind, levels).iloc[: len(cells)]
        return whole if self.kept is None else whole[self.kept]

    def plain_numbers(self, names: Sequence[str]) -> dict[str, Floats]:
        """Of a wide table, the columns of those blocks that hold nothing unusual, all at once."""
        found: dict[str, Floats] = {}
        for start in range(
            0, len(names) * (len(names) > _BLOCK_COLUMNS and self.kept is None), _BLOCK_COLUMNS
        ):
            block = self.cells[list(names[start : start + _BLOCK_COLUMNS])]
            if any(kind.kind not in "Ofiu" or kind == "category" for kind in set(block.dtypes)):
                continue
            cells = block.to_numpy().ravel("F")
            values = self._parser(pd.Series(cells, dtype=cells.dtype)).plain_numbers()
            if values is not None and not np.isinf(values).any():
                columns = np.asarray(self._parser(values).typed("number"))
                found.update(zip(block, columns.reshape(block.shape[::-1]), strict=True))
        return found

    def notna(self, names: Sequence[str], *, as_numbers: bool = False) -> Mask:
        """Whether each row has a value in one of these columns. Among numbers, a dash is none."""
        filled = np.zeros(len(self.cells), bool)
        for parser in (self._parser(self.cells[name]) for name in names):
            if (plain := parser.typed("number")) is not None:
                filled |= plain.notna().to_numpy()
            else:
                filled[parser.text("number" if as_numbers else "text").index] = True
        return filled

    def holds_text(self, name: str) -> bool:
        """Whether most of its cells are no numbers or dates. Unlike `column`, it refuses none."""
        parser = self._parser(self.cells[name].iloc[evenly_spaced(len(self.cells), N_PROBED)])
        is_typed = parser.plain_numbers() is not None or typed.as_dates(parser.cells) is not None
        return not is_typed and parser.kind() == "text"

    def place(self, row: int) -> str:
        label = self.cells.index[row]
        if not self.is_file:
            return f"row {label if self.counted_by else row} (counted from 0)"
        if self.counted_by:
            return f"{self.counted_by} {label + (self.counted_by == 'row')} of the file"
        if isinstance(label, str):
            return f"row {label!r}"
        by_line = not isinstance(self.cells.index, pd.RangeIndex)
        return f"row {row + 1}" + f" (line {label} of the file)" * by_line

    @property
    def _decimal(self) -> str:
        """The table's decimal mark, or empty text if that is in doubt."""
        if self.how.decimal or len(self.marks) == 1:
            return self.how.decimal or self.marks
        separator, usual = self.dialect.separator or "", self.how.usual
        # Semicolons are the sign of a language that writes a thousand as 1.000.
        hinted = {";": ",", ",": "."}.get(separator)
        if usual.decimal and (separator == usual.separator or hinted in (None, usual.decimal)):
            return usual.decimal
        return "" if self.marks or hinted == "," else "."

    def _parser(self, cells: pd.Series) -> ColumnParser:
        return ColumnParser(cells, self.how, self._decimal, self.source, self.place)
