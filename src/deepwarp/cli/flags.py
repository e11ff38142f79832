"""The library's messages name Python's arguments. Here they come to name the command's flags."""

import re

from deepwarp.data.files.remedies import Remedy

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
    "goal={'yield': 'maximize'}": "--maximize yield",
    "{'temp': (20, 90)}": "--bounds temp=20:90",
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
    "scale width"
)
FLAGS = {name: f"--{name.replace('_', '-')}" for name in _NAMES.split()} | _RENAMED

_QUOTED = r"(?<!\w)'[^']*'|" r'"[^"]*"'  # a user's own text
_VALUE = r"'[^']*'|\[[^\]]*\]|\([^)]*\)|[\w.+-]*\w"
_ARGUMENT = re.compile(rf"{_QUOTED}|(?<![\w/.-])({'|'.join(FLAGS)})(?![\w-]|\.\w)(?:=({_VALUE}))?")
# A name that is also an everyday word means the argument only in these places.
_NAMING = re.compile(r"(\A|': |\b(Lower|Raise|Drop|Leave)\b[^.]*)\Z")


def in_flags(message: object) -> str:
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
