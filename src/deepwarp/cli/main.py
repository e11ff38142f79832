"""The entry point: the list of commands, and how a mistake is reported."""

import atexit
import gc
import os
import sys
import warnings
from collections import Counter
from functools import partial
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import deepwarp
from deepwarp.cli.commands.ask import ask
from deepwarp.cli.commands.embed import embed
from deepwarp.cli.commands.evaluate import evaluate
from deepwarp.cli.commands.export import export
from deepwarp.cli.commands.fit import fit
from deepwarp.cli.commands.impute import impute
from deepwarp.cli.commands.predict import predict
from deepwarp.cli.commands.sobol import sobol
from deepwarp.cli.commands.suggest import suggest
from deepwarp.cli.interrupts import prompt_interrupts
from deepwarp.cli.options import with_option_groups
from deepwarp.cli.terminal import in_flags, say
from deepwarp.exceptions import warn
from deepwarp.runtime.progress import clock

# This flag saves a third of the compile time. XLA takes it only for a whole process, so the command
# sets it and the library does not.
NO_UNROLLING = "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling"


class Command(TyperCommand):
    """Warns when a flag that takes one value is repeated, since only the last counts."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            is_switch = getattr(option, "is_flag", False) and not option.secondary_opts
            if count > 1 and not (option.multiple or is_switch):
                warn(
                    f"{option.opts[0]} was given {count} times, but takes one value. Only the "
                    f"last, {values[str(option.name)]!r}, is used."
                )
        return super().parse_args(ctx, args)


app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (fit, predict, evaluate, ask, embed, impute, suggest, sobol, export):
    app.command(cls=Command)(with_option_groups(command))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"deepwarp {deepwarp.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Deep Gaussian processes for tables: predictions with error bars, and hidden structure."""


def _print_warning(shown: set[str], message: Warning | str, *_: object, **__: object) -> None:
    if str(message) not in shown:
        say(f"Warning: {in_flags(message)}", aside=True)
    shown.add(str(message))


def main(arguments: list[str] | None = None) -> None:
    """A user's mistake exits with 2, a fit that fails with 1, and neither with a traceback."""
    if arguments is None:  # Garbage collection would take a fifth of a short run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        os.environ.setdefault("XLA_FLAGS", NO_UNROLLING)
    try:
        with warnings.catch_warnings(), prompt_interrupts(), clock("Working"):
            warnings.showwarning = partial(_print_warning, set())
            app(arguments, prog_name="deepwarp")
    except (ValueError, OSError, FloatingPointError) as error:
        unreadable = isinstance(error, OSError) and error.filename
        reason = f"Cannot read {error.filename}: {error.strerror}." if unreadable else error  # type: ignore[union-attr]
        say(f"Error: {in_flags(reason)}", aside=True)
        if isinstance(error, ConnectionAbortedError):
            os._exit(1)  # An orderly exit would wait for the process that has gone.
        sys.exit(1 if isinstance(error, FloatingPointError) else 2)
    except MemoryError as error:
        from deepwarp.runtime.memory import DeviceMemoryError

        usual = "Out of memory. Give fewer rows or columns, or a smaller model."
        reason = in_flags(error) if isinstance(error, DeviceMemoryError) else usual
        say(f"Error: {reason}", aside=True)
        sys.exit(1)
