"""Between objects, and JSON beside named arrays."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import final

import numpy as np

from deepwarp.core.trees import is_array, is_module
from deepwarp.persistence.faults import OpeningError
from deepwarp.persistence.schema import PARTS
from deepwarp.persistence.values import Arrays, Json, Kind, Later

Classes = Mapping[str, type]  # by name on disk

_PLAIN = (type(None), bool, int, float, str)


@final
class Writer:
    """It gathers the `arrays` of what it encodes, and the `custom` classes among them.

    A pickle can hold more than a file. For one, give a list as `kept`: it gets each object that
    JSON would not bring back as it was.
    """

    def __init__(self, classes: Classes, kept: list[object] | None = None) -> None:
        self._names = {kind: name for name, kind in classes.items()}
        self._kept = kept
        self.arrays: Arrays = {}
        self.custom = list[type]()

    def encode(self, value: object, path: str) -> Json:
        """Arrays are named by their place under `path`."""
        if (name := self._names.get(type(value))) is not None:
            return {"type": name, "fields": self._fields(value, PARTS[name], path)}
        if self._kept is not None and not _survives(value):
            self._kept.append(value)
            return {"kept": len(self._kept) - 1}
        if is_module(value):
            self.custom.append(kind := type(value))
            return {"custom": kind.__name__, "fields": self._fields(value, _declared(kind), path)}
        match value.item() if isinstance(value, np.generic) else value:
            case None | bool() | int() | float() | str() as plain:
                return plain
            case np.ndarray() as labels if labels.dtype.kind in "OU":
                return {"labels": self.encode(tuple(labels), path)}
            case _ if is_array(value):
                self.arrays[path] = np.asarray(value)
                return {"array": path}
            case dict(entries):
                return {"fields": {k: self.encode(v, f"{path}.{k}") for k, v in entries.items()}}
            case tuple(items) | list(items):
                nodes = [self.encode(item, f"{path}.{i}") for i, item in enumerate(items)]
                return nodes if isinstance(value, tuple) else {"list": nodes}
        raise TypeError(
            f"Cannot save {path}, a {type(value).__name__}. A kernel or flow of your own may hold "
            "arrays, numbers, text, tuples and other modules; write anything else into its methods."
        )

    def _fields(self, value: object, names: Iterable[str], path: str) -> dict[str, Json]:
        return {name: self.encode(getattr(value, name), f"{path}.{name}") for name in names}


@final
class Reader:
    """The inverse, for JSON that has been checked. It builds no class but those it is given."""

    def __init__(
        self, classes: Classes, arrays: Arrays, custom: Iterable[type], kept: Iterable[object] = ()
    ) -> None:
        self._classes, self._arrays = classes, arrays
        self._custom, self._kept = list(custom), list(kept)

    def decode(self, node: Json) -> object:
        match node:
            case list(items):
                return tuple(map(self.decode, items))
            case {"list": list(items)}:
                return list(map(self.decode, items))
            case {"array": str(name)}:
                return self._arrays[name]
            case {"labels": list(items)}:
                return np.array(items, dtype=object)
            case {"kept": int(place)}:
                return self._kept[place]
            case {"type": str(name), "fields": dict(fields)}:
                return _built(self._classes[name], self.record(fields, PARTS[name]))
            case {"custom": str(name), "fields": dict(fields)}:
                return _built(self._custom_class(name, set(fields)), self.record(fields))
            case {"fields": dict(fields)}:
                return self.record(fields)
        return node

    def record(
        self, given: Mapping[str, Json], fields: Mapping[str, Kind] | None = None
    ) -> dict[str, object]:
        """With the default of each of the `fields` that an earlier file lacks."""
        defaults = {
            k: kind.default for k, kind in (fields or {}).items() if isinstance(kind, Later)
        }
        return {name: self.decode(node) for name, node in (defaults | dict(given)).items()}

    def _custom_class(self, name: str, fields: set[str]) -> type:
        for kind in self._custom:
            if kind.__name__ == name and set(_declared(kind)) == fields:
                return kind
        raise OpeningError(
            f"The model uses a class of your own, {name}, with the fields {sorted(fields)}. "
            f"Open it in Python with load(path, custom_objects=[{name}])."
        )


def _survives(value: object) -> bool:
    if is_array(value):
        return getattr(getattr(value, "dtype", None), "kind", "") in tuple("fiub")
    if type(value) is dict:
        return all(type(key) is str for key in value)
    if is_module(value):
        return not hasattr(value, "__setstate__")
    return type(value) in (*_PLAIN, tuple, list)


def _declared(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def _built(kind: type, fields: dict[str, object]) -> object:
    if issubclass(kind, tuple):
        return kind(**fields)
    # Constructors take starting values, not fitted ones, so the fields are set directly.
    module: object = object.__new__(kind)
    for name in _declared(kind):
        object.__setattr__(module, name, fields[name])
    return module
