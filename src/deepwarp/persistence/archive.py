"""One safetensors file of named arrays, with a JSON description in its header."""

import hashlib
import json
import math
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy

from deepwarp.data.files.paths import PathLike, write_atomically
from deepwarp.persistence.errors import (
    DamagedFileError,
    FormatError,
    explain_load_errors,
    newer_release_error,
    require,
)

Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"
Arrays = dict[str, np.ndarray]

VERSION = 3  # of the format

_METADATA_KEY = "deepwarp"
# safetensors refuses a header of over 100 MB, so long lists of ids or levels go into an array.
_MAX_HEADER_LENGTH, _CONTENT_ARRAY = 2**20, "content.json"
_DTYPES = {"BOOL", "F16", "F32", "F64", *(f"{sign}{8 << n}" for sign in "IU" for n in range(4))}
# The size of a file does not limit the shape of an empty array in it, so this does.
_MAX_EMPTY_AXIS = 10**7
# Decoding is recursive, so a file's JSON must be nested well within Python's recursion limit.
_MAX_DEPTH = 200


class Archive(NamedTuple):
    """What a model file or a file of a checkpoint holds. A pickle holds the same."""

    content: dict[str, Json]
    arrays: Arrays


def write_archive(path: PathLike, content: dict[str, Json], arrays: Arrays) -> None:
    # safetensors copies raw memory, and would scramble a transposed array without a word.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"version": VERSION, "sha256": _digest(content, arrays), "content": content}
    if len(text := json.dumps(header, allow_nan=False)) > _MAX_HEADER_LENGTH:
        arrays[_CONTENT_ARRAY] = np.frombuffer(json.dumps(content).encode(), np.uint8)
        text = json.dumps(header | {"content": _CONTENT_ARRAY})
    write_atomically(path, safetensors.numpy.save(arrays, {_METADATA_KEY: text}))


def is_archive(path: PathLike) -> bool:
    """Whether the file begins as ours do."""
    with Path(path).open("rb") as raw:
        return f'{{"__metadata__":{{"{_METADATA_KEY}"'.encode() in raw.read(64)


def read_archive(path: PathLike) -> Archive:
    """Read a file, check that it is whole and finite, and migrate it to the current version."""
    looks_ours = is_archive(path)
    with explain_load_errors(path):
        try:
            file = safetensors.safe_open(path, framework="np")
        except safetensors.SafetensorError as error:
            raise (FormatError(error) if looks_ours else _foreign_file_error(path)) from None
        with file:
            if (text := (file.metadata() or {}).get(_METADATA_KEY)) is None:
                raise _foreign_file_error(path)
            version, digest, content = _parse_header(text)
            arrays = {name: _read_array(file, name) for name in file.keys()}  # noqa: SIM118
        if content == _CONTENT_ARRAY and _CONTENT_ARRAY in arrays:
            content = _parse_json(arrays.pop(_CONTENT_ARRAY).tobytes())
        if not isinstance(content, dict):
            raise FormatError("its header has no content")
        _require_shallow(content)
        require(digest == _digest(content, arrays), "its checksum does not match")
        for name, array in arrays.items():
            require(np.isfinite(array).all(), f"{name} is not finite")
        return migrate(Archive(content, arrays), version)


def migrate(archive: Archive, version: int) -> Archive:
    """Convert an archive of an earlier version of the format to the current one."""
    _require_known(version)
    if version < VERSION:
        from deepwarp.persistence.legacy.migrations import MIGRATIONS

        for earlier in range(version, VERSION):
            archive = MIGRATIONS[earlier](archive)
    return archive


def _require_known(version: int) -> None:
    if version > VERSION:
        raise newer_release_error(f"format version {version}, where this deepwarp reads {VERSION}")


def _foreign_file_error(path: PathLike) -> DamagedFileError:
    return DamagedFileError(
        f"{path} is not a deepwarp model file. Give one written by `deepwarp fit` or `save`."
    )


def _parse_header(text: str) -> tuple[int, Json, Json]:
    header = parsed if isinstance(parsed := _parse_json(text), dict) else {}
    version = header.get("version")
    if not isinstance(version, int) or version < 1:
        raise FormatError("its header has no version")
    # A later version may lay out its header differently, so this check comes before the others.
    _require_known(version)
    return version, header.get("sha256"), header.get("content")


def _parse_json(text: str | bytes) -> Json:
    try:
        return json.loads(text, parse_float=_parse_finite, parse_constant=_parse_finite)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"its header is no JSON: {error}") from None


def _parse_finite(text: str) -> float:
    require(math.isfinite(number := float(text)), f"{text[:20]} is not finite")
    return number


def _require_shallow(node: Json, depth: int = 0) -> None:
    if isinstance(node, dict | list):
        require(depth < _MAX_DEPTH, "its values are nested too deeply")
        for child in node.values() if isinstance(node, dict) else node:
            _require_shallow(child, depth + 1)


def _read_array(file: safetensors.safe_open, name: str) -> np.ndarray:
    layout = file.get_slice(name)
    shape = layout.get_shape()
    is_bounded = all(shape) or max(shape) <= _MAX_EMPTY_AXIS
    require(layout.get_dtype() in _DTYPES and is_bounded, f"{name} is no array of a model")
    return file.get_tensor(name)


def _digest(content: Json, arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
