"""How a table is written: what the user says of it, and what a model keeps of its training file."""

from collections.abc import Iterable
from typing import NamedTuple

from deepwarp.exceptions import warn_of_unused

ByColumn = tuple[tuple[str, str], ...]

FRACTIONS = "fractions"  # the unit of plain numbers up to 1, where 50% may be 0.5 and 0.5% may too

_INAPPLICABLE = {
    "text": ["sheet"],
    "a workbook": ["separator", "encoding"],
    "Parquet": ["separator", "encoding", "sheet", "skip"],
    "AnnData": ["separator", "encoding", "sheet", "skip"],
}


class Dialect(NamedTuple):
    """None where the table does not tell."""

    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    units: ByColumn = ()
    date_orders: ByColumn = ()
    percent_as_fraction: bool = False  # true of a model whose release read 50% as 0.5

    @classmethod
    def shared_by(cls, dialects: Iterable["Dialect"]) -> "Dialect":
        """What several tables do not differ in."""
        *plain, units, orders, as_fraction = zip(*dialects, strict=True)
        told = ({*values} - {None} for values in plain)
        agreed = (values.pop() if len(values) == 1 else None for values in told)
        return cls._make([*agreed, sum(units, ()), sum(orders, ()), any(as_fraction)])


LEGACY_DIALECT = Dialect(percent_as_fraction=True)  # of a model from before dialects were kept


class ReadOptions(NamedTuple):
    """What the user has said. None leaves it to the file and, in doubt, to `usual`."""

    missing: tuple[str, ...] = ()  # what else marks a gap
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header: bool | None = None
    skip: int = 0
    encoding: str | None = None
    sheet: str | None = None
    # A table of runs may have no rows yet, and a row that ends in one of these is cut short.
    pasted: tuple[str, ...] | None = None
    usual: Dialect = Dialect()

    def warn_of_unused(self, source: str, kind: str) -> None:
        for name in _INAPPLICABLE[kind]:
            if getattr(self, name):
                warn_of_unused(f"--{name}", f"{source} is {kind}")
