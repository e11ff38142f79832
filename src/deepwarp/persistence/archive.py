"""One safetensors file of named arrays, with a JSON description in its header."""

import hashlib
import json
import math
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from deepwarp.data.files.paths import PathLike, write_atomically
from deepwarp.persistence.faults import DamagedFileError, FormatError, hold, opening
from deepwarp.persistence.migrations import current_version, migrated, require_known
from deepwarp.persistence.values import Arrays, Json, Stored

_KEY = "deepwarp"
# safetensors refuses a header of over 100 MB, so long lists of ids or levels go into an array.
_LONGEST_HEADER, _CONTENT = 2**20, "content.json"
_DTYPES = {"BOOL", "F16", "F32", "F64", *(f"{sign}{8 << n}" for sign in "IU" for n in range(4))}
_MOST_EMPTY = 10**7  # along an axis of an empty array, whose shape the file's size does not limit


def write_archive(path: PathLike, content: dict[str, Json], arrays: Arrays) -> None:
    # safetensors copies raw memory, and would scramble a transposed array without a word.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"version": current_version(), "sha256": _digest(content, arrays), "content": content}
    if len(text := json.dumps(header, allow_nan=False)) > _LONGEST_HEADER:
        arrays[_CONTENT] = np.frombuffer(json.dumps(content).encode(), np.uint8)
        text = json.dumps(header | {"content": _CONTENT})
    write_atomically(path, safetensors.numpy.save(arrays, {_KEY: text}))


def is_archive(path: PathLike) -> bool:
    """By its first bytes."""
    with Path(path).open("rb") as raw:
        return f'{{"__metadata__":{{"{_KEY}"'.encode() in raw.read(64)


def read_archive(path: PathLike) -> Stored:
    """Whole, finite, and brought to the current version."""
    looks_ours = is_archive(path)
    with opening(path):
        try:
            file = safetensors.safe_open(path, framework="np")
        except safetensors.SafetensorError as error:
            raise (FormatError(error) if looks_ours else _foreign(path)) from None
        with file:
            if (text := (file.metadata() or {}).get(_KEY)) is None:
                raise _foreign(path)
            version, digest, content = _header(text)
            arrays = {name: _array(file, name) for name in file.keys()}  # noqa: SIM118
        if content == _CONTENT and _CONTENT in arrays:
            content = _parsed(arrays.pop(_CONTENT).tobytes())
        if not isinstance(content, dict):
            raise FormatError("its header has no content")
        hold(digest == _digest(content, arrays), "its checksum does not match")
        for name, array in arrays.items():
            hold(np.isfinite(array).all(), f"{name} is not finite")
        return migrated(Stored(content, arrays), version)


def version_of(path: PathLike) -> int | None:
    """As it was written, or None if the file is missing or damaged."""
    try:
        with safetensors.safe_open(path, framework="np") as file:
            return _header((file.metadata() or {}).get(_KEY, ""))[0]
    except (OSError, ValueError, safetensors.SafetensorError):
        return None


def _foreign(path: PathLike) -> DamagedFileError:
    return DamagedFileError(
        f"{path} is not a deepwarp model file. Give one written by `deepwarp fit` or `save`."
    )


def _parsed(text: str | bytes) -> Json:
    try:
        return json.loads(text, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"its header is no JSON: {error}") from None


def _header(text: str) -> tuple[int, Json, Json]:
    header = parsed if isinstance(parsed := _parsed(text), dict) else {}
    version = header.get("version")
    if not isinstance(version, int) or version < 1:
        raise FormatError("its header has no version")
    require_known(version)  # whose header may be another
    return version, header.get("sha256"), header.get("content")


def _array(file: safetensors.safe_open, name: str) -> np.ndarray:
    layout = file.get_slice(name)
    shape = layout.get_shape()
    sane = all(shape) or max(shape) <= _MOST_EMPTY
    hold(layout.get_dtype() in _DTYPES and sane, f"{name} is no array of a model")
    return file.get_tensor(name)


def _finite(text: str) -> float:
    hold(math.isfinite(number := float(text)), f"{text[:20]} is not finite")
    return number


def _digest(content: Json, arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
