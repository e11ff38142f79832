"""A campaign's inputs, goals and constraints, from a TOML file."""

import tomllib
from pathlib import Path
from typing import NamedTuple

from deepwarp.analysis.space.axes import DescriptorTable
from deepwarp.analysis.space.constraints import as_texts
from deepwarp.arguments import look_up
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.reader import read_table

_MAX_BYTES = 2**22
_SECTIONS = {name: name for name in ("inputs", "goals", "weights", "costs", "constraints")}
_KEYS = {name: name for name in ("low", "high", "step", "log", "values", "levels", "descriptors")}
_FORMS = (
    "[20, 90], {low = 20, high = 90, step = 5}, {low = 1e-4, high = 1, log = true}, "
    '{values = [1, 2]}, ["A", "B"], or {descriptors = "file.csv"}'
)


class SpaceFile(NamedTuple):
    inputs: dict[str, object]  # in the form of the argument `bounds`
    goals: dict[str, object]
    weights: dict[str, object]
    constraints: list[str]
    tables: tuple[Path, ...] = ()  # the tables of descriptors that the file names
    costs: dict[str, object] | None = None


def read_space(path: Path, reading: ReadOptions) -> SpaceFile:
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"{path} is larger than a space's limit of 4 MB. Give a short TOML file.")
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is no TOML in UTF-8: {error}. Put text, and names with spaces, in straight "
            "quotes, and write numbers with a decimal point."
        ) from None
    sections = {look_up(key, _SECTIONS, f"part of {path},"): own for key, own in content.items()}
    constraints = sections.pop("constraints", None)
    texts = as_texts(list(constraints.values()) if isinstance(constraints, dict) else constraints)
    for name, section in sections.items():
        if not isinstance(section, dict):
            raise ValueError(
                f"In {path}, {name} must be a heading, [{name}], with a line for each."
            )
        texts += as_texts(section.pop("constraints", None))  # TOML puts it under the last heading.
    inputs, tables = dict[str, object](), list[Path]()
    for name, given in sections.get("inputs", {}).items():
        if not isinstance(given, dict):
            inputs[name] = given
            continue
        given = {look_up(key, _KEYS, f"key of {name!r},"): own for key, own in given.items()}
        if isinstance(file := given.get("descriptors"), str) and given.keys() <= {
            "descriptors",
            "levels",
        }:
            tables.append(path.parent / file)
            how = ReadOptions(reading.missing, decimal=reading.decimal, encoding=reading.encoding)
            inputs[name] = DescriptorTable(read_table(tables[-1], how, [name]), given.get("levels"))
        elif (spec := _spec(given)) is not None:
            inputs[name] = spec
        else:
            raise ValueError(f"In {path}, the input {name!r} must look like {_FORMS}; got {given}.")
    return SpaceFile(
        inputs,
        sections.get("goals", {}),
        sections.get("weights", {}),
        texts,
        tuple(tables),
        sections.get("costs"),
    )


def _spec(given: dict[str, object]) -> object:
    match given:
        case {"values": [*values], **more} if not more:
            return {str(value) for value in values}
        case {"levels": [*levels], **more} if not more:
            return [str(level) for level in levels]
        case {"low": low, "high": high, **more} if more.keys() <= {"step", "log"}:
            step, log = more.get("step"), more.get("log", False)
            if isinstance(log, bool):
                return (low, high, *[step] * (step is not None), *["log"] * log)
    return None
