"""An estimator, into a model file or a pickle."""

import inspect
import os
from collections.abc import Iterable, Mapping
from typing import ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

import deepwarp
from deepwarp.core.trees import is_module
from deepwarp.data.validation import as_pandas, has_feature_names
from deepwarp.persistence.archive import is_archive, write_archive
from deepwarp.persistence.codec import Reader, Writer
from deepwarp.persistence.format_1 import as_records
from deepwarp.persistence.migrations import current_version, migrated
from deepwarp.persistence.parts import CLASSES, imported
from deepwarp.persistence.schema import FITTED, STATE
from deepwarp.persistence.values import Json, Stored

Attributes = dict[str, object]

# These say where a fit is run, which does not carry over to wherever its file is opened.
_OF_THE_MACHINE = ("n_jobs", "devices", "checkpoint")
_IN_PICKLES = "deepwarp model"  # a key among the attributes


class Saveable(BaseEstimator):
    """A pickle holds what a model file would, so that it too outlives any change of classes."""

    _name_on_disk: ClassVar[str]

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the fitted model to one file, which `deepwarp.load` opens.

        It replaces another model, but any other file only with `force`.
        """
        check_is_fitted(self)
        if not force and os.path.isfile(path) and os.path.getsize(path) and not is_archive(path):
            raise FileExistsError(
                f"{path} exists, and is no deepwarp model. Give another name, or force=True to "
                "replace it."
            )
        writer, attributes = Writer(imported()), dict(vars(self))
        content = _content(self._name_on_disk, plain_arguments(self), attributes, writer)
        write_archive(path, content, writer.arrays)

    def _check_loaded(self) -> None:
        """Raise a `FormatError` unless the parts out of a file fit together."""
        raise NotImplementedError

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))
        return twin

    def __reduce__(self) -> tuple[object, ...]:
        if type(self) is getattr(deepwarp, name := self._name_on_disk):
            return deepwarp._unfitted, (name,), self.__getstate__()
        return object.__new__, (type(self),), self.__getstate__()

    def __getstate__(self) -> Attributes:
        others, kept = dict(super().__getstate__()), list[object]()
        modules = [k for k, value in others.items() if _is_argument(k) and _has_modules(value)]
        arguments, writer = {k: others.pop(k) for k in modules}, Writer(imported(), kept)
        content = _content(self._name_on_disk, arguments, others, writer)
        packed = current_version(), content, writer.arrays, writer.custom, kept
        return others | {_IN_PICKLES: packed}

    def __setstate__(self, state: Attributes) -> None:
        state = dict(state)
        packed = state.pop(_IN_PICKLES, None)
        if "_posterior" in state:  # the first release pickled every attribute as it was
            packed = _packed_as_then(self._name_on_disk, state)
        if isinstance(packed, tuple):
            version, content, arrays, custom, kept = packed
            content, arrays = migrated(Stored(content, arrays), version)
            arguments, fitted = attributes_of(content, Reader(CLASSES, arrays, custom, kept))
            state = arguments | fitted | state
        # An argument that is newer than the pickle has its default.
        declared = inspect.signature(type(self).__init__).parameters.values()
        state = {p.name: p.default for p in declared if p.default is not p.empty} | state
        super().__setstate__(state)


class Opened(NamedTuple):
    arguments: Attributes
    fitted: Attributes


def attributes_of(content: dict[str, Json], reader: Reader) -> Opened:
    """The inverse of `_content`."""
    parts, name = reader.record(content), str(content["estimator"])
    arguments, fitted, names = parts["arguments"], parts["fitted"], parts["feature_names"]
    assert isinstance(arguments, dict) and isinstance(fitted, dict)
    attributes = {f"{key}_": value for key, value in fitted.items()}
    attributes |= {f"_{key}": parts[key] for key in STATE[name] if key in parts}
    if names is not None:
        attributes["feature_names_in_"] = np.array(names, dtype=object)
    return Opened(arguments, attributes)


def _content(
    name: str, arguments: Attributes, attributes: Attributes, writer: Writer
) -> dict[str, Json]:
    """What it writes is taken out of `attributes`."""
    names = attributes.pop("feature_names_in_", None)
    parts: dict[str, object] = {
        "estimator": name,
        "written_by": deepwarp.__version__,
        "arguments": arguments,
        "fitted": {k: attributes.pop(f"{k}_") for k in FITTED[name] if f"{k}_" in attributes},
        "feature_names": tuple(names) if isinstance(names, Iterable) else None,
    }
    parts |= {k: attributes.pop(f"_{k}") for k in STATE[name] if f"_{k}" in attributes}
    return {key: writer.encode(part, key) for key, part in parts.items()}


def _packed_as_then(name: str, state: Attributes) -> tuple[object, ...]:
    """What a file of the first release would hold, taken out of `state`."""
    keys = ("posterior", "encoding", "encodings", "fingerprints", "runs", "unnamed_width")
    parts = {k: as_records(state.pop(f"_{k}")) for k in keys if f"_{k}" in state}
    writer = Writer(imported(), kept := list[object]())
    content = _content(name, {}, state, writer) | {k: writer.encode(v, k) for k, v in parts.items()}
    return 1, content, writer.arrays, writer.custom, kept


def plain_arguments(estimator: BaseEstimator) -> Attributes:
    """As a file can hold them."""
    arguments = {
        k: v for k, v in estimator.get_params(deep=False).items() if k not in _OF_THE_MACHINE
    }
    if isinstance(arguments["random_state"], np.random.RandomState):
        arguments["random_state"] = None
    if isinstance(views := arguments.get("views"), Mapping):  # a range or an index has no JSON
        arguments["views"] = {str(name): _plain(members) for name, members in views.items()}
    if isinstance(warps := arguments.get("input_warp"), Mapping):
        arguments["input_warp"] = {str(column): warp for column, warp in warps.items()}
    for name in arguments.keys() & {"missing_values", "counts"}:
        arguments[name] = _plain(arguments[name])
    names = getattr(estimator, "target_name_", None)
    by_position = dict(enumerate(names if isinstance(names, tuple) else ()))
    for name in arguments.keys() & {"likelihood", "target_warp", "noise", "target_bounds"}:
        plain = _plain_noise if name == "noise" else _plain_bounds
        value = arguments[name]
        if isinstance(value, Mapping) or has_feature_names(value := as_pandas(value)):
            arguments[name] = {by_position.get(k, str(k)): plain(v) for k, v in value.items()}
        else:
            arguments[name] = plain(value)
    return arguments


def _plain_noise(noise: object) -> object:
    """Where an output has no target, its noise may be NaN, which a file does not hold."""
    return np.nan_to_num(values.astype(np.float64)) if (values := np.asarray(noise)).ndim else noise


def _plain_bounds(value: object) -> object:
    """JSON has no infinity."""
    if not isinstance(value, tuple | list):
        return value
    return tuple(None if end in (-np.inf, np.inf) else end for end in value)


def _plain(members: object) -> object:
    if not isinstance(members, Iterable) or isinstance(members, str):
        return members
    # A set's order differs from one process to the next.
    return sorted(members, key=str) if isinstance(members, set | frozenset) else list(members)


def _is_argument(name: str) -> bool:
    return name == name.strip("_")


def _has_modules(value: object) -> bool:
    inner = value.values() if isinstance(value, dict) else value
    if isinstance(value, dict | tuple | list) and isinstance(inner, Iterable):
        return any(map(_has_modules, inner))
    return is_module(value)
