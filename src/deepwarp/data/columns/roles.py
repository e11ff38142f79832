"""Columns that say how a study was run: the ids of its groups, and the exposure of its counts."""

import zlib
from collections import Counter
from typing import NamedTuple, final

import numpy as np

from deepwarp.arrays import Floats, Mask
from deepwarp.data.columns.kinds import Categorical, Numeric, normalise_levels
from deepwarp.data.files.tables import Table

POPULATION = -1.0  # In place of a group's index, this stands for the average over all groups.
_NEW_NAMES = 2**24  # A new group's index lies up to this far past those of the known groups.


@final
class Group(Categorical):
    """The ids of groups. The only feature is the group's index, which a new group gets too."""

    __slots__ = ()

    @classmethod
    def of(cls, table: Table, name: str) -> "Group":
        if (ids := normalise_levels(table.column(name, "text"))).isna().any():
            raise ValueError(
                f"{table.source}, {table.locate_unmasked(int(ids.isna().argmax()))} has no "
                f"{name!r}, so its group is unknown. Fill it in, or give it an id of its own."
            )
        if len(counts := Counter(ids)) == len(ids):
            raise ValueError(
                f"{name!r} never repeats, so it names no groups of rows. Leave it out."
            )
        return cls(tuple(sorted(counts, key=lambda level: (-counts[level], len(level), level))))

    @property
    def n_indicators(self) -> int:
        return 0

    def read(self, table: Table, name: str) -> tuple[Floats, Mask | bool]:
        """A new group's index follows from its name, so that it is the same in every table."""
        values, is_new = super().read(table, name)
        if np.any(is_new):
            names = normalise_levels(table.column(name, "text")[is_new])
            hashes = [zlib.crc32(text.encode()) % _NEW_NAMES for text in names]
            values = values.copy()
            values[is_new] = len(self.levels) + 1 + np.array(hashes)
        return values, is_new

    def features(self, values: Floats) -> Floats:
        """Rows without an id belong to one new group."""
        return np.nan_to_num(values, nan=len(self.levels))[:, None]

    def labels(self, name: str) -> list[str]:
        return [name]

    def __str__(self) -> str:
        return (
            super().__str__().replace("categories", "groups", 1).replace("1 category", "1 group", 1)
        )


@final
class Exposure(Numeric):
    """The time, area or number at risk, to which the mean of a count is proportional."""

    __slots__ = ()

    def read(self, table: Table, name: str) -> tuple[Floats, Mask | bool]:
        values, _ = super().read(table, name)
        if (bad := ~(values >= 0)).any():
            fault = "a negative" if values[bad][0] < 0 else "no"
            raise ValueError(
                f"{table.source}, {table.locate_unmasked(int(bad.argmax()))} has {fault} {name!r}. "
                "An exposure is a number from 0 up. Correct it, or remove the row."
            )
        return values, False

    def __str__(self) -> str:
        return "exposure"


class Roles(NamedTuple):
    """The names of the columns that are no ordinary inputs."""

    groups: tuple[str, ...] = ()
    exposure: str | None = None

    def column(self, table: Table, name: str) -> Group | Exposure | None:
        if name in self.groups:
            return Group.of(table, name)
        return Exposure() if name == self.exposure else None
