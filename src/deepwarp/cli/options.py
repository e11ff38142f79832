"""What the commands share."""

import functools
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.models import OptionInfo


def option(text: str, metavar: str) -> OptionInfo:
    return typer.Option(help=text, metavar=metavar, show_default=False)


ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `deepwarp fit`.")]
TablePath = Annotated[
    Path, typer.Argument(metavar="TABLE", help="Text, xlsx or Parquet; - for standard input.")
]
OutputPath = Annotated[
    Path,
    typer.Option(
        "--output", "-o", metavar="OUT.csv", help="Or .tsv, .xlsx, .parquet; - for standard output."
    ),
]
ReportPath = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Write a report.", show_default=False)
]
Seed = Annotated[
    int, typer.Option(metavar="N", min=0, max=2**32 - 1, help="Fixes all that is random.")
]
Raw = Annotated[
    bool, typer.Option("--raw", help="Keep text as it is, even if a spreadsheet would run it.")
]
Force = Annotated[
    bool, typer.Option("--force", help="Replace a file that was changed, or is not this command's.")
]
Jobs = Annotated[
    int | None,
    typer.Option(
        metavar="N", help="Independent fits at a time; -1 for all cores.", show_default=False
    ),
]
Devices = Annotated[
    str | None,
    typer.Option(metavar="N", help="Split the rows between N devices, or all.", show_default=False),
]
CheckpointPath = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="Keep the progress here, and go on from it.", show_default=False
    ),
]

BoundsOption = Annotated[
    list[str] | None,
    option("NAME=LOW:HIGH[:STEP][:log][:int], NAME=VALUE or NAME=A,B,C. May repeat.", "RANGE"),
]
Target = Annotated[str | None, option("Which output, of several.", "COLUMN")]

if TYPE_CHECKING:
    from deepwarp.data.files.dialect import ReadOptions
    from deepwarp.data.files.tables import Table


def parse_value(value: object) -> Any:
    """An option's text as the estimator's argument: "4,2" is (4, 2) and "none" is None."""
    if not isinstance(value, str):
        return value
    if "," in value:
        return tuple(parse_value(part.strip()) for part in value.split(","))
    return int(value) if value.isdecimal() else None if value.lower() == "none" else value


def run_options(
    n_jobs: int | None, devices: str | None, checkpoint: Path | None
) -> tuple[dict[str, Any], bool]:
    """The estimator's arguments, and whether this is the process that prints and writes."""
    from deepwarp.runtime.distributed import is_follower
    from deepwarp.training.context import mesh_of

    count = parse_value(devices)
    if isinstance(count, int) and count > 1:
        import jax

        if jax.config.values["jax_num_cpu_devices"] < 0:
            with suppress(RuntimeError):  # too late, if JAX has started
                jax.config.update("jax_num_cpu_devices", count)
    leads = not is_follower(mesh_of(count))
    return {"n_jobs": n_jobs, "devices": count, "checkpoint": checkpoint}, leads


def check_count(flag: str, count: int | None, most: int) -> None:
    """Before the libraries are imported, so that the answer comes at once."""
    if count is not None and count > most:
        raise ValueError(f"{flag} may be at most {most:,}; got {count:,}.")


def _parse_assignments(flag: str, texts: list[str] | None, example: str) -> dict[str, str]:
    """From a repeated NAME=VALUE."""
    given = dict[str, str]()
    for text in texts or ():
        name, equals, value = text.rpartition("=")
        if not equals or not value:
            raise ValueError(f"{flag} must look like {example}; got {text!r}.")
        if name.strip() in given:
            warnings.warn(f"{flag} names {name!r} again. Only {value!r} is used.", stacklevel=1)
        given[name.strip()] = value
    return given


def parse_bounds(texts: list[str] | None) -> dict[str, object]:
    specs = _parse_assignments("--bounds", texts, "speed=1:10 or site=north,south")
    return {
        name: tuple(spec.split(":"))
        if ":" in spec
        else set(spec.split(","))
        if "," in spec
        else spec
        for name, spec in specs.items()
    }


def parse_numbers(flag: str, texts: list[str] | None, example: str) -> dict[str, float]:
    try:
        return {
            name: float(value) for name, value in _parse_assignments(flag, texts, example).items()
        }
    except ValueError:
        raise ValueError(
            f"{flag} must look like {example}; got {', '.join(texts or ())}."
        ) from None


def _read_options(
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
    shared = inspect.signature(_read_options).parameters

    @functools.wraps(command)
    def run(**given: Any) -> None:
        command(_read_options(**{name: given.pop(name) for name in shared}), **given)

    parameters = [*list(inspect.signature(command).parameters.values())[1:], *shared.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def two_columns(table: "Table", text: str, example: str) -> list[str]:
    if len(names := listed_columns(table, [text])) != 2:
        raise ValueError(f"Name two different columns, as in {example}; got {text!r}.")
    return names


def listed_columns(table: "Table", texts: Sequence[str] | None) -> list[str]:
    """The columns that a repeated option names, each time one or several with commas."""
    parts = (name for text in texts or () for name in _names_in(table, text))
    return list(dict.fromkeys(table.find(name) for name in parts))


def _names_in(table: "Table", text: str) -> list[str]:
    try:
        return [table.find(text)]
    except ValueError:
        return [name.strip() for name in text.split(",")]
