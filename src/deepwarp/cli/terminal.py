"""What the commands print. Messages name flags in place of Python's arguments."""

import io
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from deepwarp.exceptions import Remedy
from deepwarp.runtime.progress import printing

_PHRASES: dict[str, str] = {
    Remedy.ENCODING: "give its --encoding",
    Remedy.HEADER: "give --header",
    Remedy.NO_HEADER: "give --no-header; --header silences this",
    Remedy.LAYOUT: "give --separator or --skip",
    Remedy.SHEET: "give --sheet",
    Remedy.DECIMAL: "Say which with --decimal comma or --decimal point",
    Remedy.DATES: "Say which with --dates dmy or --dates mdy",
    Remedy.CATEGORY: "--categorical",
    Remedy.RESULT: "give --drop, which makes it a result",
    Remedy.DROP: "--drop that column",
    Remedy.EVENT: "give that column as --event",
    "{'dose': 'decreasing'}": "--monotone dose=decreasing",
    "groups=None": "--groups none",
    "Give order.": "Give --order.",
    "goal={'yield': 'maximize'}": "--maximize yield",
    "{'temp': (20, 90)}": "--bounds temp=20:90",
    "confidence has no effect": "--level has no effect",
    "output has no effect": "--target has no effect",
    # These arguments have no flag.
    ", n_train_samples": "",
    " n_members,": " effort,",
    "n_predict_samples or n_members": "effort",
    ", or raise min_snr": "",
    "n_samples asks for": "--samples asks for",
    "Lower n_samples": "Lower --samples",
    "or drop counts": "or drop --counts",
    "leave it out of counts": "leave it out of --counts",
}
_RENAMED = {"sample_weight": "--weights", "missing_values": "--missing", "random_state": "--seed"}
_NAMES = (
    "batch_size flow_type input_warp last_layer latent_dims learning_rate max_iter n_inducing "
    "n_init n_jobs n_layers output_flow target_bounds target_warp warm_start "
    "bounds checkpoint devices effort flow goal kernel likelihood method noise precision "
    "event exposure groups monotone order scale width"
)
FLAGS = {name: f"--{name.replace('_', '-')}" for name in _NAMES.split()} | _RENAMED

_QUOTED = r"(?<!\w)'[^']*'|" r'"[^"]*"'  # Quoted text is the user's own, and is left alone.
_VALUE = r"'[^']*'|\[[^\]]*\]|\([^)]*\)|[\w.+-]*\w"
_ARGUMENT = re.compile(rf"{_QUOTED}|(?<![\w/.-])({'|'.join(FLAGS)})(?![\w-]|\.\w)(?:=({_VALUE}))?")
# A name that is also an everyday word means the argument only in these places.
_NAMING = re.compile(r"(\A|': |\b(Lower|Raise|Drop|Leave)\b[^.]*)\Z")

if TYPE_CHECKING:
    from deepwarp.analysis.scores import Estimate

_CONTROL = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def in_flags(message: object) -> str:
    """Reword a message of the library so that it names the command's flags."""
    text = str(message)
    for python, command in _PHRASES.items():
        text = text.replace(python, command)
    return _ARGUMENT.sub(_as_flag, text)


def _as_flag(match: re.Match[str]) -> str:
    name, value = match.groups()
    if name is None or not (value or "_" in name or _NAMING.search(match.string[: match.start()])):
        return match[0]
    if value is None:
        return FLAGS[name]
    if value.startswith("["):
        return f"{FLAGS[name]}={value[1:-1]}"
    if value.startswith("("):
        value = (
            value[1:-1].replace("None", "").replace(", ", ":" if name == "target_bounds" else ",")
        )
    return f"{FLAGS[name]} {value.strip(chr(39))}"


def say(text: object = "", *, aside: bool = False) -> None:
    """Print to standard output or, `aside`, to standard error, with control codes escaped."""
    stream = sys.stderr if aside else sys.stdout
    shown = _CONTROL.sub(lambda code: ascii(code[0])[1:-1], str(text))
    encoding = stream.encoding or "utf-8"
    with printing():
        print(shown.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


@contextmanager
def recording_warnings() -> Iterator[list[str]]:
    """Show warnings as usual, and also record them for a report."""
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
    """Silence all but the first of several processes, which say the same. Errors still show."""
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
