"""The options that several commands share, and the parsing of their values."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, get_origin

import typer
from typer.models import OptionInfo

from deepwarp.cli.cache import use_compilation_cache
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.exceptions import warn

if TYPE_CHECKING:
    from deepwarp.data.censoring import EventColumn
    from deepwarp.data.files.tables import Table

Texts = list[str] | None  # the values of an option that may repeat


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
ReportPath = Annotated[Path | None, option("Write a report.", "FILE.html")]
Seed = Annotated[
    int, typer.Option(metavar="N", min=0, max=2**32 - 1, help="Fixes all that is random.")
]
Raw = Annotated[
    bool, typer.Option("--raw", help="Keep text as it is, even if a spreadsheet would run it.")
]
Force = Annotated[
    bool, typer.Option("--force", help="Replace a file that was changed, or is not this command's.")
]
BoundsOption = Annotated[
    Texts,
    option("NAME=LOW:HIGH[:STEP][:log][:int], NAME=VALUE or NAME=A,B,C. May repeat.", "RANGE"),
]
Event = Annotated[
    str | None, option("1 or VALUE if the event was seen, else censored.", "COLUMN[=VALUE]")
]
LatentDims = Annotated[str | None, option("Such as 10, or 10,5 for two layers.", "N")]
Scale = Annotated[str | None, option("column, or view for pixels and spectra.", "NAME")]
Target = Annotated[str | None, option("Which output, of several.", "COLUMN")]


def parse_value(value: object) -> Any:
    """Convert an option's text to the estimator's argument: "4,2" is (4, 2) and "none" is None."""
    if not isinstance(value, str):
        return value
    if "," in value:
        return tuple(parse_value(part.strip()) for part in value.split(","))
    return int(value) if value.isdecimal() else None if value.lower() == "none" else value


class DataOptions(NamedTuple):
    """The options of `deepwarp fit` that give columns their roles and choose held-out rows."""

    drop: Annotated[Texts, option("Leave a column out. May repeat.", "COLUMN")] = None
    inputs: Annotated[Texts, option("Use only these columns.", "A,B,...")] = None
    categorical: Annotated[Texts, option("Read as categories.", "A,B,...")] = None
    split: Annotated[
        str | None, option("To score on: random, time:COLUMN, group:COLUMN or blocks:X,Y.", "HOW")
    ] = None
    holdout: Annotated[
        float | None, option("Score once, on this share of the rows; 0 skips scoring.", "SHARE")
    ] = None
    seed: Seed = 0
    weights: Annotated[str | None, option("How many rows each counts as.", "COLUMN")] = None
    noise: Annotated[
        str | None, option("The noise's known std, or its column; 0 for a simulator.", "STD")
    ] = None


class RoleOptions(NamedTuple):
    """The options of `deepwarp fit` that say how the study was run."""

    groups: Annotated[
        Texts, option("Ids of subjects or batches, or none. Found if left out.", "A,B,...")
    ] = None
    time: Annotated[
        str | None, option("To forecast along, or none. Found if left out.", "COLUMN")
    ] = None
    coordinates: Annotated[
        str | None, option("East and north, or none. Found if left out.", "X,Y")
    ] = None
    exposure: Annotated[str | None, option("A count is proportional to it.", "COLUMN")] = None
    event: Event = None
    monotone: Annotated[
        Texts, option("increasing or decreasing. May repeat.", "COLUMN=DIRECTION")
    ] = None
    order: Annotated[str | None, option("The classes, from the lowest up.", "A,B,...")] = None


class GridOptions(NamedTuple):
    """The options of `deepwarp predict` that make a map."""

    grid: Annotated[str | None, option("N by N points over two inputs.", "X,Y[:N]")] = None
    within: Annotated[Path | None, option("Keep the grid inside this outline.", "FILE.geojson")] = (
        None
    )
    raster: Annotated[
        Texts, option("An input's values on the grid. May repeat.", "COLUMN=FILE.tif")
    ] = None
    crs: Annotated[str | None, option("The coordinates' system, or none.", "EPSG:N")] = None


class StudyOptions(NamedTuple):
    tables: Annotated[
        list[Path],
        typer.Argument(
            metavar="TABLE...", help="A table or .h5ad for each view, and any sample sheet."
        ),
    ]
    id_column: Annotated[
        str | None, typer.Option("--id", metavar="COLUMN", help="The sample id to join on.")
    ] = None
    label: Annotated[
        Texts, option("Copied to the output, not learned from. May repeat.", "COLUMN")
    ] = None
    covariate: Annotated[
        Texts, option("Such as batch: the latents hold what it leaves. May repeat.", "COLUMN")
    ] = None
    counts: Annotated[
        Texts, option("A table of raw counts, by its file's name. May repeat.", "VIEW")
    ] = None
    drop: Annotated[Texts, option("Leave a column out. May repeat.", "COLUMN")] = None
    categorical: Annotated[Texts, option("Read as categories.", "COLUMN")] = None
    transpose: Annotated[bool, typer.Option("--transpose", help="Samples are in columns.")] = False
    model: Annotated[
        Path | None, option("Use this model or, if it is not there, save to it.", "FILE")
    ] = None
    refit: Annotated[bool, typer.Option("--refit", help="Replace the model's file.")] = False
    # The command fills these in from its other flags.
    read_options: ReadOptions = ReadOptions()
    time: str | None = None
    sequence: str | None = None


class RunOptions(NamedTuple):
    n_jobs: Annotated[int | None, option("Independent fits at a time; -1 for all cores.", "N")] = (
        None
    )
    devices: Annotated[str | None, option("Split the rows between N devices, or all.", "N")] = None
    checkpoint: Annotated[
        Path | None, option("Keep the progress here, and go on from it.", "DIR")
    ] = None

    def start(self) -> tuple[dict[str, object], bool]:
        """Return the estimator's arguments, and whether this process prints and writes."""
        from deepwarp.runtime.distributed import is_follower
        from deepwarp.training.context import mesh_of

        count = parse_value(self.devices)
        if isinstance(count, int) and count > 1:
            import jax

            if jax.config.values["jax_num_cpu_devices"] < 0:
                with suppress(RuntimeError):  # It is too late if JAX has started.
                    jax.config.update("jax_num_cpu_devices", count)
        return self._asdict() | {"devices": count}, not is_follower(mesh_of(count))


def check_count(flag: str, count: int | None, most: int) -> None:
    """Check a limit before the slow imports, so that the error comes at once."""
    if count is not None and count > most:
        raise ValueError(f"{flag} may be at most {most:,}; got {count:,}.")


def parse_assignments(flag: str, texts: Texts, example: str) -> dict[str, str]:
    """Parse a repeated option of the form NAME=VALUE."""
    given = dict[str, str]()
    for text in texts or ():
        name, equals, value = text.rpartition("=")
        if not equals or not value:
            raise ValueError(f"{flag} must look like {example}; got {text!r}.")
        if name.strip() in given:
            warn(f"{flag} names {name!r} again. Only {value!r} is used.")
        given[name.strip()] = value
    return given


def parse_bounds(texts: Texts) -> dict[str, object]:
    def parse(spec: str) -> object:
        if ":" in spec:
            return tuple(spec.split(":"))
        return set(spec.split(",")) if "," in spec else spec

    specs = parse_assignments("--bounds", texts, "speed=1:10 or site=north,south")
    return {name: parse(spec) for name, spec in specs.items()}


def parse_numbers(flag: str, texts: Texts, example: str) -> dict[str, float]:
    try:
        return {
            name: float(value) for name, value in parse_assignments(flag, texts, example).items()
        }
    except ValueError:
        raise ValueError(
            f"{flag} must look like {example}; got {', '.join(texts or ())}."
        ) from None


def _read_options(
    missing: Annotated[Texts, option("Also marks a gap. May repeat.", "VALUE")] = None,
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
) -> ReadOptions:
    from deepwarp.data.cells.dates import ORDERS
    from deepwarp.data.files.delimited import SEPARATORS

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


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Give Typer a flag for each `Annotated` field of a command's `NamedTuple` parameters.

    The command is then called with the tuples. `ReadOptions` has the flags of `_read_options`.
    """
    groups = dict[str, tuple[Callable[..., object], list[str]]]()
    flags = list[inspect.Parameter]()
    for name, parameter in inspect.signature(command).parameters.items():
        if not hasattr(group := parameter.annotation, "_fields"):
            flags.append(parameter)
            continue
        make = _read_options if group is ReadOptions else group
        fields = inspect.signature(make).parameters.values()
        own = [field for field in fields if get_origin(field.annotation) is Annotated]
        groups[name] = make, [field.name for field in own]
        flags += own

    @functools.wraps(command)
    def run(**given: object) -> None:
        for name, (make, fields) in groups.items():
            given[name] = make(**{field: given.pop(field) for field in fields})
        use_compilation_cache()
        command(**given)

    keywords = [flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return run


def event_column(table: "Table", text: str | None) -> "EventColumn | None":
    from deepwarp.data.censoring import EventColumn

    if text is None:
        return None
    name, _, value = (text, "", "") if text in table.columns else text.partition("=")
    return EventColumn(table.find(name.strip()), value.strip())


def two_columns(table: "Table", text: str, example: str) -> list[str]:
    if len(names := listed_columns(table, [text])) != 2:
        raise ValueError(f"Name two different columns, as in {example}; got {text!r}.")
    return names


def listed_columns(table: "Table", texts: Sequence[str] | None) -> list[str]:
    """Return the columns that a repeated option names, singly or separated by commas."""
    parts = (name for text in texts or () for name in _names_in(table, text))
    return list(dict.fromkeys(table.find(name) for name in parts))


def _names_in(table: "Table", text: str) -> list[str]:
    try:
        return [table.find(text)]
    except ValueError:
        return [name.strip() for name in text.split(",")]
