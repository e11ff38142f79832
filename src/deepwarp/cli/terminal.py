"""What the commands print. A user's text never reaches the terminal as a control code."""

import io
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from deepwarp.cli.flags import in_flags

if TYPE_CHECKING:
    from deepwarp.analysis.scores import Estimate

_CONTROL = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def say(text: object = "", *, aside: bool = False) -> None:
    """To standard output or, `aside`, to standard error."""
    stream = sys.stderr if aside else sys.stdout
    shown = _CONTROL.sub(lambda code: ascii(code[0])[1:-1], str(text))
    encoding = stream.encoding or "utf-8"
    print(shown.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Warnings are still shown, and are also kept for a report."""
    noted: list[str] = []
    show: Callable[..., None] = warnings.showwarning

    def note(message: object, *details: object, **more: object) -> None:
        noted.append(in_flags(message))
        show(message, *details, **more)

    with warnings.catch_warnings():
        warnings.showwarning = note
        yield noted


@contextmanager
def silent(wanted: bool) -> Iterator[None]:
    """For all but the first of several processes, which would each say the same. Errors show."""
    with (
        redirect_stdout(io.StringIO() if wanted else sys.stdout),
        warnings.catch_warnings(action="ignore" if wanted else None),
    ):
        yield


def print_scores(scores: Mapping[str, Mapping[str, "Estimate"]], title: str = "") -> None:
    from deepwarp.report.wording import HEADINGS, with_error

    rows = [[title, *(HEADINGS[name] for name in next(iter(scores.values())))]]
    rows += [[model, *(with_error(n, e) for n, e in row.items())] for model, row in scores.items()]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        say(name.ljust(first) + "".join(c.rjust(w + 3) for c, w in zip(cells, widths, strict=True)))
