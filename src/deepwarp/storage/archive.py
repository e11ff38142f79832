"""One safetensors file of named arrays, with a JSON description in its header."""

import hashlib
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from deepwarp.storage.files import PathLike, write_atomically

VERSION = 1
_KEY = "deepwarp"
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)
_MOST_EMPTY = 10**7  # along an axis of an empty array, whose shape the file's size does not limit

Arrays = dict[str, NDArray[Any]]


class NewerFormatError(ValueError):
    """The file may be sound, but is of a format that this release does not know."""


def write_archive(path: PathLike, description: dict[str, Any], arrays: Arrays) -> None:
    # safetensors copies raw memory, and would scramble a transposed array without a word.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"version": VERSION, "sha256": _digest(description, arrays), "content": description}
    metadata = {_KEY: json.dumps(header, allow_nan=False)}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def read_archive(path: PathLike) -> tuple[dict[str, Any], Arrays]:
    """The description and the arrays, which are whole and finite."""
    with Path(path).open("rb") as raw:
        ours = f'{{"__metadata__":{{"{_KEY}"'.encode() in raw.read(64)
    foreign = ValueError(
        f"{path} is not a deepwarp model file. Give one written by `deepwarp fit` or `save`."
    )
    try:
        with safetensors.safe_open(path, framework="np") as file:
            text = (file.metadata() or {}).get(_KEY)
            header = (
                None
                if text is None
                else json.loads(text, parse_float=_finite, parse_constant=_finite)
            )
            if header is not None and header["version"] == VERSION:
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                digest = _digest(header["content"], arrays)
    except (safetensors.SafetensorError, *_MALFORMED) as error:
        raise (damaged(path, str(error)) if ours else foreign) from None
    if header is None:
        raise foreign
    if header["version"] != VERSION:
        raise NewerFormatError(
            f"{path} has format version {header['version']}, and this deepwarp reads version "
            f"{VERSION}. It comes from a newer release: upgrade deepwarp to open it."
        )
    if header.get("sha256") != digest:
        raise damaged(path, "its checksum does not match")
    for name, array in arrays.items():
        if array.dtype.kind not in "fiub" or (not array.size and max(array.shape) > _MOST_EMPTY):
            raise damaged(path, f"{name} is no array of a model")
        if not np.isfinite(array).all():
            raise damaged(path, f"{name} is not finite")
    return header["content"], arrays


def damaged(path: PathLike, reason: str) -> ValueError:
    return ValueError(
        f"{path} is truncated or damaged ({reason}). Copy it again, or fit the model anew."
    )


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not finite")
    return number


def _digest(description: Any, arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
