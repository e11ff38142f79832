"""Conversion between objects and JSON with named arrays."""

import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import final

import numpy as np

from deepwarp.core.parameters import is_array, is_module
from deepwarp.persistence.archive import Arrays, Json
from deepwarp.persistence.errors import FormatError, LoadError, newer_release_error
from deepwarp.persistence.parts import PARTS, names_on_disk, stored_class
from deepwarp.persistence.schema import Fields, check_fields, field_defaults, field_names

_JSON_SCALARS = (type(None), bool, int, float, str)


@final
class Writer:
    """An encoder that collects the `arrays` and the user's `custom` classes of what it encodes.

    A pickle can hold more than a file. With `for_pickle`, an object that JSON would not restore
    exactly is put into the list `pickled`.
    """

    def __init__(self, *, for_pickle: bool = False, omit_defaults: bool = False) -> None:
        self._for_pickle, self._omit_defaults = for_pickle, omit_defaults
        self.names = names_on_disk()
        self.arrays: Arrays = {}
        self.custom = list[type]()
        self.pickled = list[object]()

    def encode(self, value: object, path: str) -> Json:
        """An array is named by its place under `path`."""
        if (name := self.names.get(kind := type(value))) is not None:
            omitted = field_defaults(kind) if self._omit_defaults else {}
            return {"type": name, "fields": self._encode_fields(value, path, omitted)}
        if self._for_pickle and not _round_trips(value):
            self.pickled.append(value)
            return {"kept": len(self.pickled) - 1}
        if is_module(value):
            self.custom.append(kind)
            return {"custom": kind.__name__, "fields": self._encode_fields(value, path, {})}
        match value.item() if isinstance(value, np.generic) else value:
            case None | bool() | int() | float() | str() as scalar:
                return scalar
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
            f"Cannot save {path}, a {kind.__name__}. A kernel or flow of your own may hold "
            "arrays, numbers, text, tuples and other modules; write anything else into its methods."
        )

    def _encode_fields(self, value: object, path: str, omitted: Fields) -> dict[str, Json]:
        nodes = {}
        for name in field_names(type(value)):
            node = self.encode(getattr(value, name), f"{path}.{name}")
            if name not in omitted or node != self.encode(omitted[name], f"{path}.{name}.default"):
                nodes[name] = node
        return nodes


@final
class Reader:
    """A decoder that builds no class but the stored ones and the user's `custom` ones.

    It checks each part of a file against the part's annotations. A pickle, which comes with the
    writer's list `pickled`, can run any code anyway, and is not checked.
    """

    def __init__(
        self, arrays: Arrays, custom: Iterable[type], pickled: Sequence[object] | None = None
    ) -> None:
        self._arrays, self._custom, self._pickled = arrays, list(custom), pickled

    def decode(self, node: Json, path: str) -> object:
        match node:
            case list(items):
                return tuple(self.decode(item, f"{path}.{i}") for i, item in enumerate(items))
            case {"type": str(name), "fields": dict(fields), **others} if not others:
                return self._decode_part(name, fields, path)
            case {"custom": str(name), "fields": dict(fields), **others} if not others:
                kind = self._custom_class(name, set(fields))
                return _instantiate(kind, self.decode_fields(fields, path))
            case dict() if len(node) != 1:
                pass
            case {"fields": dict(fields)}:
                return self.decode_fields(fields, path)
            case {"list": list(items)}:
                return [self.decode(item, f"{path}.{i}") for i, item in enumerate(items)]
            case {"array": str(name)} if name in self._arrays:
                return self._arrays[name]
            case {"labels": list(items)} if all(type(item) in _JSON_SCALARS for item in items):
                return np.array(items, dtype=object)
            case {"kept": int(position)} if self._pickled is not None:
                return self._pickled[position]
            case None | bool() | int() | float() | str():
                return node
        raise FormatError(f"{path} holds the wrong kind of value")

    def decode_fields(self, nodes: Mapping[str, Json], path: str = "") -> Fields:
        prefix = f"{path}." if path else ""
        return {name: self.decode(node, prefix + name) for name, node in nodes.items()}

    def _decode_part(self, name: str, nodes: Mapping[str, Json], path: str) -> object:
        if name not in PARTS:
            raise newer_release_error(f"a part {name[:80]!r}")
        kind = stored_class(name)
        # A field that is newer than the file takes its default.
        values = field_defaults(kind) | self.decode_fields(nodes, path)
        if self._pickled is None:
            check_fields(values, kind, path)
        return _instantiate(kind, values)

    def _custom_class(self, name: str, fields: set[str]) -> type:
        for kind in self._custom:
            if kind.__name__ == name and set(field_names(kind)) == fields:
                return kind
        raise LoadError(
            f"The model uses a class of your own, {name}, with the fields {sorted(fields)}. "
            f"Open it in Python with load(path, custom_objects=[{name}])."
        )


def checksum(value: object) -> int:
    """The CRC-32 of anything that a model file can hold.

    Checkpoints compare it across releases. A field at its default is left out, so that a class
    can gain such a field without a change in the checksum.
    """
    writer = Writer(omit_defaults=True)
    crc = zlib.crc32(json.dumps(writer.encode(value, "its value")).encode())
    for array in writer.arrays.values():
        crc = zlib.crc32(array.tobytes(), crc)
    return crc


def _round_trips(value: object) -> bool:
    if is_array(value):
        return getattr(getattr(value, "dtype", None), "kind", "") in tuple("fiub")
    if type(value) is dict:
        return all(type(key) is str for key in value)
    if is_module(value):
        return not hasattr(value, "__setstate__")
    return type(value) in (*_JSON_SCALARS, tuple, list)


def _instantiate(kind: type, values: Fields) -> object:
    if issubclass(kind, tuple):
        return kind(**values)
    # Constructors take starting values, not fitted ones, so the fields are set directly.
    instance: object = kind.__new__(kind)
    for name in field_names(kind):
        object.__setattr__(instance, name, values[name])
    return instance
