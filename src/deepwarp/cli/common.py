"""What the commands share."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.models import OptionInfo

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


def option(text: str, metavar: str) -> OptionInfo:
    return typer.Option(help=text, metavar=metavar, show_default=False)


def parsed(value: object) -> Any:
    """An option's text as the estimator's argument: "4,2" is (4, 2) and "none" is None."""
    if not isinstance(value, str):
        return value
    if "," in value:
        return tuple(parsed(part.strip()) for part in value.split(","))
    return int(value) if value.isdecimal() else None if value.lower() == "none" else value


def run_options(
    n_jobs: int | None, devices: str | None, checkpoint: Path | None
) -> tuple[dict[str, Any], bool]:
    """The estimator's arguments, and whether this is the process that prints and writes."""
    from deepwarp.runtime.distributed import is_follower, mesh_of

    count = parsed(devices)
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
