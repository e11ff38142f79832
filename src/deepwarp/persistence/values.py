"""The words that the schema is written in: what a value in a file may be."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"
Arrays = dict[str, np.ndarray]


class Stored(NamedTuple):
    """A model file, a file of a checkpoint, or the same inside a pickle."""

    content: dict[str, Json]
    arrays: Arrays


@dataclass(frozen=True)
class Kind:
    """`a | b` is either."""

    def __or__(self, other: "Kind") -> "Either":
        return Either(self, other)


@dataclass(frozen=True)
class Either(Kind):
    first: Kind
    second: Kind


@dataclass(frozen=True)
class Plain(Kind):
    """A value that stands for itself in JSON."""

    types: tuple[type, ...]


@dataclass(frozen=True)
class Array(Kind):
    """`dtypes` are NumPy's letters. Without `n_axes`, there may be any number."""

    dtypes: str
    n_axes: int | None = None


@dataclass(frozen=True)
class Labels(Kind):
    """An array of text, or of text and numbers."""


@dataclass(frozen=True)
class Several(Kind):
    """A tuple or list, of any length unless one is given."""

    item: Kind
    length: int | None = None


@dataclass(frozen=True)
class ByName(Kind):
    """A mapping with any keys."""

    item: Kind


@dataclass(frozen=True)
class Record(Kind):
    """A mapping with these keys."""

    fields: Mapping[str, Kind]


@dataclass(frozen=True)
class Part(Kind):
    """Any of these parts or, if `custom`, a class of the user's own."""

    names: tuple[str, ...]
    custom: bool = False


@dataclass(frozen=True)
class Anything(Kind):
    """Whatever can be stored, as among a user's arguments."""


@dataclass(frozen=True)
class Later(Kind):
    """A field that some files lack. In a part, the JSON `default` then stands for it."""

    kind: Kind
    default: Json = None
