"""Saving an estimator to a model file or a pickle, and loading it."""

import dataclasses
import inspect
import os
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

import deepwarp
from deepwarp.core.parameters import is_module
from deepwarp.data.files.paths import PathLike
from deepwarp.data.validation import as_pandas, has_feature_names
from deepwarp.persistence.archive import VERSION, is_archive, write_archive
from deepwarp.persistence.codec import Writer
from deepwarp.persistence.errors import explain_load_errors, newer_release_error
from deepwarp.persistence.model_file import (
    attributes_from_pickle,
    encode_estimator,
    read_model,
)
from deepwarp.persistence.schema import Fields

# These say where a fit is run, which does not carry over to wherever its file is opened.
_RUNTIME_ARGUMENTS = ("n_jobs", "devices", "checkpoint")
_PICKLE_KEY = "deepwarp model"  # A pickle's state holds the content of a model file under this key.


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
        writer, attributes = Writer(), dict(vars(self))
        content = encode_estimator(self._name_on_disk, plain_arguments(self), attributes, writer)
        write_archive(path, content, writer.arrays)

    def _check_loaded(self) -> None:
        """Raise a `FormatError` unless the parts that were loaded fit together."""
        raise NotImplementedError

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))
        return twin

    def __reduce__(self) -> tuple[object, ...]:
        if type(self) is getattr(deepwarp, name := self._name_on_disk):
            return deepwarp._unfitted, (name,), self.__getstate__()
        return object.__new__, (type(self),), self.__getstate__()

    def __getstate__(self) -> Fields:
        state, writer = dict(super().__getstate__()), Writer(for_pickle=True)
        with_modules = [k for k, value in state.items() if _is_argument(k) and _has_modules(value)]
        arguments = {name: state.pop(name) for name in with_modules}
        content = encode_estimator(self._name_on_disk, arguments, state, writer)
        encoded = VERSION, content, writer.arrays, writer.custom, writer.pickled
        return state | {_PICKLE_KEY: encoded}

    def __setstate__(self, state: Fields) -> None:
        state = dict(state)
        if isinstance(encoded := state.pop(_PICKLE_KEY, None), tuple):
            state = attributes_from_pickle(*encoded) | state
        elif "_posterior" in state:  # The first release pickled every attribute as it was.
            from deepwarp.persistence.legacy.pickles import convert_attributes

            state = convert_attributes(self._name_on_disk, state)
        # An argument that is newer than the pickle has its default.
        declared = inspect.signature(type(self).__init__).parameters.values()
        state = {p.name: p.default for p in declared if p.default is not p.empty} | state
        super().__setstate__(state)


def load(path: PathLike, *, custom_objects: Iterable[type] = ()) -> Any:
    """Open a model written by `save` or by the command.

    `custom_objects` lists the classes of your own kernels and flows, if the model uses any.
    """
    custom = tuple(custom_objects)
    if not all(isinstance(kind, type) and dataclasses.is_dataclass(kind) for kind in custom):
        raise ValueError(f"custom_objects must list classes, such as [MyFlow]; got {custom!r}.")
    name, attributes, arguments = read_model(path, custom)
    with explain_load_errors(path):
        estimator = getattr(deepwarp, name)()
        for unknown in {*arguments} - estimator.get_params().keys():
            raise newer_release_error(f"an argument {unknown[:80]!r}")
        vars(estimator).update(attributes)
        estimator._check_loaded()
    return estimator


def plain_arguments(estimator: BaseEstimator) -> Fields:
    """The constructor's arguments, in forms that a file can hold."""
    arguments = {
        k: v for k, v in estimator.get_params(deep=False).items() if k not in _RUNTIME_ARGUMENTS
    }
    if isinstance(arguments["random_state"], np.random.RandomState):
        arguments["random_state"] = None
    if isinstance(views := arguments.get("views"), Mapping):  # JSON has no range and no index.
        arguments["views"] = {str(name): _plain_list(members) for name, members in views.items()}
    if isinstance(warps := arguments.get("input_warp"), Mapping):
        arguments["input_warp"] = {str(column): warp for column, warp in warps.items()}
    arguments |= plain_roles(arguments)
    for name in arguments.keys() & {"missing_values", "counts"}:
        arguments[name] = _plain_list(arguments[name])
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


def plain_roles(arguments: Fields) -> Fields:
    """Those arguments that give columns or classes a role, in forms that a file can hold."""
    names = "groups", "time", "coordinates", "exposure", "monotone", "order"
    roles = {name: arguments[name] for name in names if name in arguments}
    return {
        name: {str(k): v for k, v in value.items()}
        if isinstance(value, Mapping)
        else _plain_list(value)
        for name, value in roles.items()
    }


def _plain_noise(noise: object) -> object:
    """Where an output has no target, its noise may be NaN, which a file does not hold."""
    return np.nan_to_num(values.astype(np.float64)) if (values := np.asarray(noise)).ndim else noise


def _plain_bounds(value: object) -> object:
    """An infinite bound becomes None, since JSON has no infinity."""
    if not isinstance(value, tuple | list):
        return value
    return tuple(None if end in (-np.inf, np.inf) else end for end in value)


def _plain_list(members: object) -> object:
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
