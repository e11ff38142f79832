"""How a table is written: the user's read options, and the dialect that a model stores."""

from collections.abc import Iterable
from typing import NamedTuple

from deepwarp.exceptions import warn_of_unused

ByColumn = tuple[tuple[str, str], ...]

# This is the unit of a column of plain numbers up to 1. Both 50% and 0.5% could mean 0.5 there.
FRACTIONS = "fractions"

_INAPPLICABLE = {
    "text": ["sheet"],
    "a workbook": ["separator", "encoding"],
    "Parquet": ["separator", "encoding", "sheet", "skip"],
    "AnnData": ["separator", "encoding", "sheet", "skip"],
}


class Dialect(NamedTuple):
    """The format of a training file. A field is None if the file does not show it."""

    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    units: ByColumn = ()
    date_orders: ByColumn = ()
    percent_as_fraction: bool = False  # true of a stored model whose release read 50% as 0.5

    @classmethod
    def shared_by(cls, dialects: Iterable["Dialect"]) -> "Dialect":
        """Combine dialects, keeping only what they agree on."""
        *plain, units, orders, as_fraction = zip(*dialects, strict=True)
        with_options = ({*values} - {None} for values in plain)
        agreed = (values.pop() if len(values) == 1 else None for values in with_options)
        return cls._make([*agreed, sum(units, ()), sum(orders, ()), any(as_fraction)])


LEGACY_DIALECT = Dialect(percent_as_fraction=True)  # assumed for a model stored without one


class ReadOptions(NamedTuple):
    """The user's options. None leaves a choice to the file and, in doubt, to `fallback`."""

    missing: tuple[str, ...] = ()  # further spellings of a missing value
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header: bool | None = None
    skip: int = 0
    encoding: str | None = None
    sheet: str | None = None
    # These are set for a table of runs, which may be empty. A row that ends in one of them was
    # pasted from `suggest`, and is cut to the table's width.
    trailing_labels: tuple[str, ...] | None = None
    fallback: Dialect = Dialect()

    def warn_of_unused(self, source: str, kind: str) -> None:
        for name in _INAPPLICABLE[kind]:
            if getattr(self, name):
                warn_of_unused(f"--{name}", f"{source} is {kind}")
