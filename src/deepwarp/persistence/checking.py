"""Holding a file's JSON to the schema, before anything is built from it."""

from collections.abc import Iterable, Mapping
from typing import final

from deepwarp.persistence import values as v
from deepwarp.persistence.faults import FormatError, hold, newer
from deepwarp.persistence.schema import PARTS
from deepwarp.persistence.values import Arrays, Json, Kind, Stored

_DEEPEST = 100  # levels of values within values
_FORMS = [{"array"}, {"labels"}, {"list"}, {"fields"}, {"type", "fields"}, {"custom", "fields"}]
_ANYTHING = v.Anything()
_STORABLE = (
    v.Plain((type(None), bool, int, float, str))
    | v.Array("fiub")
    | v.Labels()
    | v.Several(_ANYTHING)
    | v.ByName(_ANYTHING)
    | v.Part(tuple(PARTS), custom=True)
)


def check(stored: Stored, fields: Mapping[str, Kind]) -> None:
    """Raise a `FormatError` that names the first value of the wrong kind."""
    _Checker(stored.arrays).record(stored.content, fields, ())


@final
class _Checker:
    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays

    def record(
        self, given: dict[str, Json], fields: Mapping[str, Kind], place: tuple[str, ...]
    ) -> None:
        for name in given.keys() - fields.keys():
            raise newer(f"a field {'.'.join((*place, name))[:80]!r}")
        for name, kind in fields.items():
            if name in given:
                self._value(given[name], kind, (*place, name))
            else:
                hold(isinstance(kind, v.Later), f"it lacks {'.'.join((*place, name))}")

    def _value(self, node: Json, kind: Kind, place: tuple[str, ...]) -> None:
        hold(len(place) <= _DEEPEST, "its values are nested too deeply")
        if not self._matches(node, kind, place):
            raise FormatError(f"{'.'.join(place)} holds the wrong kind of value")

    def _matches(self, node: Json, kind: Kind, place: tuple[str, ...]) -> bool:
        """Whether it has the outer form of this kind. If so, all within it has to be right."""
        match kind, node:
            case v.Either(first, second), _:
                return self._matches(node, first, place) or self._matches(node, second, place)
            case v.Later(inner), _:
                return self._matches(node, inner, place)
            case v.Anything(), _:
                return self._matches(node, _STORABLE, place)
            case v.Plain(types), _:
                return isinstance(node, types)
            case _, dict() if set(node) not in _FORMS:
                return False
            case v.Array(dtypes, n_axes), {"array": str(name)} if name in self._arrays:
                array = self._arrays[name]
                return array.dtype.kind in dtypes and n_axes in (None, array.ndim)
            case v.Labels(), {"labels": list(items)}:
                return not any(isinstance(item, list | dict) for item in items)
            case v.Several(item, length), list(items) | {"list": list(items)}:
                self._each(enumerate(items), item, place)
                return length in (None, len(items))
            case v.Part(names), {"type": str(name), "fields": dict(fields)}:
                if name not in PARTS:
                    raise newer(f"a part {name[:80]!r}")
                self.record(fields, PARTS[name], place)
                return name in names
            case v.Part(custom=True), {"custom": str(), "fields": dict(fields)}:
                self._each(fields.items(), _ANYTHING, place)
                return True
            case v.ByName(item), {"fields": dict(fields), **tags} if not tags:
                self._each(fields.items(), item, place)
                return True
            case v.Record(wanted), {"fields": dict(fields), **tags} if not tags:
                if any(
                    k not in fields for k, field in wanted.items() if type(field) is not v.Later
                ):
                    return False
                self.record(fields, wanted, place)
                return True
        return False

    def _each(
        self, items: Iterable[tuple[int | str, Json]], kind: Kind, place: tuple[str, ...]
    ) -> None:
        for key, item in items:
            self._value(item, kind, (*place, str(key)))
