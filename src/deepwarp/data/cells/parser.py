"""Parsing of one column as numbers, dates or text, with errors that name the bad cell."""

import re
from collections.abc import Callable, Collection
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from deepwarp.arguments import normalise_name
from deepwarp.arrays import evenly_spaced
from deepwarp.data.cells import dates, numerals, typed
from deepwarp.data.files.dialect import FRACTIONS, ReadOptions
from deepwarp.exceptions import Remedy, warn

# In a text column the letter case counts, because Na is sodium, and Nan and Null are names.
NA_VALUES = frozenset(
    ["", *"NA N/A n/a N.A. n.a. NaN nan NULL null ? #N/A <NA> NaT".split()]  # noqa: SIM905
)
NA_LOWERCASE = frozenset(map(str.lower, NA_VALUES))
_DASHES = frozenset({"-", "--", ".", "none", "\u2013", "\u2014"})  # In text, these may be levels.

Kind = Literal["number", "date", "text"]

N_PROBED = 2000  # cells that decide a column's kind or unit
_FEW_LEVELS = 8  # Up to this many values, such as "5 mg" and "10 mg", may as well be categories.


def _is_missing_value(text: pd.Series, sentinels: Collection[str]) -> pd.Series:
    """Mark the missing cells of a column of numbers or dates."""
    return text.str.lower().isin(
        NA_LOWERCASE | _DASHES | {mark.strip().lower() for mark in sentinels}
    )


def _is_missing_text(
    text: pd.Series, sentinels: Collection[str], levels: Collection[str]
) -> pd.Series:
    """Mark the missing cells of a text column. Declared `levels` count only if `sentinels`."""
    given = {mark.strip() for mark in sentinels}
    exact = NA_VALUES.difference(map(str.strip, levels)) | given | {""}
    return text.isin(exact) | text.str.lower().isin({*map(str.lower, given)} - NA_LOWERCASE)


class ColumnParser(NamedTuple):
    cells: pd.Series
    options: ReadOptions
    decimal: str  # the table's decimal mark, or empty text if it is ambiguous
    source: str
    locate: Callable[[int], str]  # names a row, given its position

    def parse_typed(self, kind: Kind | None) -> pd.Series | None:
        """Take the fast path, if the column holds only plain numbers or only typed dates."""
        if kind in (None, "number") and (plain := self.plain_numbers()) is not None:
            return self._check_numbers(plain)
        times = typed.as_dates(self.cells) if kind in (None, "date") else None
        return None if times is None else dates.to_utc(times)

    def parse(self, kind: Kind | None, levels: Collection[str]) -> pd.Series:
        text = self.text(kind := kind or self.kind(), levels)
        if (formulas := text == typed.UNCALCULATED).any():
            fault = "stands for a formula with no stored value"
            raise self._error(formulas, fault, "Open the workbook in a spreadsheet, and save it")
        read = {"number": self._parse_numbers, "date": self._parse_dates, "text": pd.Series}[kind](
            text
        )
        whole = read.reindex(range(len(self.cells))).set_axis(self.cells.index)
        return (self._check_numbers(whole) if kind == "number" else whole).rename(self.cells.name)

    def plain_numbers(self) -> pd.Series | None:
        if (given := typed.as_numbers(cells := self.cells)) is not None:
            return given
        if self.decimal != "." or not pd.api.types.is_string_dtype(cells.dtype):
            return None
        try:
            text = pc.ascii_trim_whitespace(pa.array(cells, pa.large_string()))
            missing = pc.is_in(text, pa.array(["", "NA", "N/A", "?"], text.type))
            values = np.asarray(pc.if_else(missing, None, text).cast(pa.float64()))
        except (pa.ArrowException, UnicodeError):
            return None
        return pd.Series(values, cells.index, name=cells.name)

    def text(self, kind: Kind, levels: Collection[str] = ()) -> pd.Series:
        """Return the cells as text indexed by position, without those missing in this `kind`."""
        text = typed.as_text(self.cells).reset_index(drop=True)
        if kind != "text":
            return text[~_is_missing_value(text, self.options.missing)]
        declared = map(str, getattr(self.cells.dtype, "categories", ()))
        return text[~_is_missing_text(text, self.options.missing, [*levels, *declared])]

    def kind(self) -> Kind:
        """Return the kind of most cells."""
        if isinstance(self.cells.dtype, pd.CategoricalDtype):
            return "text"
        if (text := self.text("number")).empty:  # Na beside "none" is sodium.
            return "text" if self.text("text").isin(["Na", "Nan", "Null"]).any() else "number"
        if (sample := text.iloc[evenly_spaced(len(text), N_PROBED)]).nunique() > _FEW_LEVELS:
            sample = sample.str.removesuffix(numerals.unit_of(sample) or "\0").str.rstrip()
        if (
            numerals.match_decimal_marks(numerals.strip_formatting(sample)).any(axis=1).mean()
            >= 0.5
        ):
            return "number"
        return "date" if dates.look_like_dates(sample).mean() >= 0.5 else "text"

    def date_order(self, text: pd.Series) -> str | None:
        fallback = dict(self.options.fallback.date_orders).get(normalise_name(str(self.cells.name)))
        return dates.infer_order(text, self.options.date_order, fallback)

    def _check_numbers(self, values: pd.Series) -> pd.Series:
        if sentinels := [mark.replace(",", ".") for mark in self.options.missing]:
            values = values.mask(values.isin(pd.to_numeric(sentinels, errors="coerce")))
        if (infinite := np.isinf(values.to_numpy())).any():
            raise self._bad_cell_error(pd.Series(infinite), "a finite number, not infinity")
        return values

    def _parse_numbers(self, text: pd.Series) -> pd.Series:
        given = typed.numbers_among(self.cells).filter(text.index)
        stripped = numerals.strip_formatting(self._without_unit(text).drop(given.index))
        fits = numerals.match_decimal_marks(stripped)
        mark = self.options.decimal or numerals.evident_marks(fits)[:1] or self.decimal
        if not mark and (ambiguous := stripped.str.fullmatch(numerals.AMBIGUOUS)).any():
            doubt = "may have a decimal mark or a thousands separator, and no other cell tells"
            raise self._error(ambiguous, doubt, Remedy.DECIMAL)
        if not fits[mark := mark or "."].all():
            raise self._bad_cell_error(~fits[mark], "a number")
        values = pd.concat([numerals.to_float(stripped, mark), given]).sort_index()
        if (sizes := values[values != 0].abs()).empty or not numerals.has_symbol(text).any():
            return values
        symbols = numerals.symbols(text)[sizes.index]
        odd, percent = symbols != symbols[symbols != ""].mode().get(0), symbols == "%"
        # A plain number is in the unit of the others, unless it looks like 0.5 for 50%.
        if not sizes[symbols == ""].max() < min(sizes[percent].min(), 1):
            odd &= symbols != ""
        if odd.any():
            raise self._bad_cell_error(odd, "a number in the unit of the others")
        scale = 100 if self.options.fallback.percent_as_fraction else 1
        return values.mask(percent.reindex(values.index, fill_value=False), values / scale)

    def _without_unit(self, text: pd.Series) -> pd.Series:
        unit = numerals.unit_of(text.iloc[evenly_spaced(len(text), N_PROBED)])
        trained_unit = dict(self.options.fallback.units).get(
            normalise_name(str(self.cells.name)), ""
        )
        trained_unit = "" if trained_unit == FRACTIONS and unit != "%" else trained_unit
        if trained_unit and unit not in ("", trained_unit):
            fault = f"is in {unit!r}, but the model learned this column in {trained_unit!r}"
            raise self._error(text.str.contains(unit, regex=False), fault, "Convert it")
        if not re.fullmatch(numerals.UNIT_WORD, unit := unit or trained_unit):
            return text
        if not trained_unit:
            warn(f"{self.source}: {self.cells.name!r} was read in {unit!r}.")
        return text.str.removesuffix(unit).str.rstrip()

    def _parse_dates(self, text: pd.Series) -> pd.Series:
        if (order := self.date_order(text)) is None and dates.order_matters(text):
            doubt = "may have the day or the month first, and no other cell tells"
            raise self._error(dates.is_ambiguous(text), doubt, Remedy.DATES)
        if (times := dates.to_datetime(text, order or "dmy")).isna().any():
            raise self._bad_cell_error(times.isna(), "a date")
        return times

    def _error(self, rows: pd.Series, fault: str, remedy: str, before: str = "") -> ValueError:
        """Build an error about the first of the `rows` that is true."""
        where = f"{self.source}, column {self.cells.name!r}, {self.locate(rows.idxmax())}"
        return ValueError(f"{where}: {before}{self._shown(rows)} {fault}. {remedy}.")

    def _bad_cell_error(self, rows: pd.Series, wanted: str) -> ValueError:
        remedy = (
            f"Correct it or, if it marks a gap, give missing_values=[{self._shown(rows)}]. A "
            f"column of categories is declared with {Remedy.CATEGORY}"
        )
        count = f"({rows.sum()} such cell(s) in the column)"
        return self._error(rows, count, remedy, f"expected {wanted}, found ")

    def _shown(self, rows: pd.Series) -> str:
        return repr(str(self.cells.iloc[rows.idxmax()]).strip()[:40])
