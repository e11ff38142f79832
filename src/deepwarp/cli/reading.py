"""The options that say how a table is to be read, and which of its columns are meant."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from deepwarp.cli.common import option

if TYPE_CHECKING:
    from deepwarp.data.files.dialect import ReadOptions
    from deepwarp.data.files.tables import Table


def _options(
    missing: Annotated[list[str] | None, option("Also marks a gap. May repeat.", "VALUE")] = None,
    decimal: Annotated[str | None, option("The decimal mark: point or comma.", "NAME")] = None,
    dates: Annotated[str | None, option("The order of 03/04/20: dmy, mdy or ymd.", "ORDER")] = None,
    separator: Annotated[
        str | None, option("comma, semicolon, tab, pipe, space, or one character.", "NAME")
    ] = None,
    header: Annotated[
        bool | None,
        typer.Option("--header/--no-header", help="Whether columns are named.", show_default=False),
    ] = None,
    skip: Annotated[int | None, option("Lines to pass over at the top.", "N")] = None,
    encoding: Annotated[str | None, option("Of a text file, such as cp1251.", "NAME")] = None,
    sheet: Annotated[str | None, option("Of a workbook.", "NAME")] = None,
) -> "ReadOptions":
    from deepwarp.data.cells.dates import ORDERS
    from deepwarp.data.files.delimited import SEPARATORS
    from deepwarp.data.files.dialect import ReadOptions

    if separator is None or len(separator) != 1 or separator in '"\r\n':
        separator = _choice("--separator", "tab" if separator == r"\t" else separator, SEPARATORS)
    marks = {"point": ".", "comma": ",", ".": ".", ",": ","}
    return ReadOptions(
        missing=tuple(missing or ()),
        separator=separator,
        decimal=_choice("--decimal", decimal, marks),
        date_order=_choice("--dates", dates, {order: order for order in ORDERS}),
        header=header,
        skip=skip or 0,
        encoding=encoding,
        sheet=sheet,
    )


def _choice(flag: str, given: str | None, meanings: Mapping[str, str]) -> str | None:
    if given is not None and given.lower() not in meanings:
        names = ", ".join(name for name in meanings if name.isalpha())
        raise ValueError(f"{flag} must be one of {names}; got {given!r}.")
    return None if given is None else meanings[given.lower()]


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's first parameter, `reading`, with the options that make it."""
    shared = inspect.signature(_options).parameters

    @functools.wraps(command)
    def run(**given: Any) -> None:
        command(_options(**{name: given.pop(name) for name in shared}), **given)

    parameters = [*list(inspect.signature(command).parameters.values())[1:], *shared.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def two_columns(table: "Table", text: str, example: str) -> list[str]:
    if len(names := listed(table, [text])) != 2:
        raise ValueError(f"Name two different columns, as in {example}; got {text!r}.")
    return names


def listed(table: "Table", texts: Sequence[str] | None) -> list[str]:
    """The columns that a repeated option names, each time one or several with commas."""
    parts = (name for text in texts or () for name in _names_in(table, text))
    return list(dict.fromkeys(table.find(name) for name in parts))


def _names_in(table: "Table", text: str) -> list[str]:
    try:
        return [table.find(text)]
    except ValueError:
        return [name.strip() for name in text.split(",")]
