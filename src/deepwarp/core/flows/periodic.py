"""Maps of inputs that wrap around: angles onto a circle, and places onto a globe."""

from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Indices, Ints, Matrix, Vector
from deepwarp.core.kernels import Feature

_EARTH_RADIUS = 6371.0  # in kilometres
_GLOBAL = 0.5  # Places whose mean lies deeper than this in the globe have no centre of their own.


class Circle(NamedTuple):
    """Each of the `columns` becomes the cosine of its angle, and the sines follow all inputs."""

    columns: Indices
    frequencies: Vector  # They are in radians.

    @property
    def title(self) -> str:
        return "wrapped"

    def __call__(self, x: Floats) -> Floats:
        angles = self.frequencies * x[:, self.columns]
        wrapped = np.hstack([x, np.sqrt(2) * np.sin(angles)])
        wrapped[:, self.columns] = np.sqrt(2) * np.cos(angles)
        return wrapped

    def features(self, before: list[Feature]) -> list[Feature]:
        after = list(before)
        for j, frequency in zip(self.columns, self.frequencies, strict=True):
            after[j] = before[j]._replace(unit=before[j].unit / frequency / np.sqrt(2))
        return [*after, *(after[j] for j in self.columns)]


class Globe(NamedTuple):
    """Longitude and latitude become points in space, east and north of their centre, and up.

    The last follows all inputs. Distances are then chords, over which any kernel stays valid.
    """

    columns: Indices
    origin: Vector  # The inputs are (degrees - origin) / unit.
    unit: Vector
    centre: Vector
    axes: Matrix  # Its columns point east, north and up, and scale the places to unit spread.

    @classmethod
    def of(cls, x: Floats, columns: Ints, origin: Floats, unit: Floats) -> "Globe":
        points = _on_sphere(origin + unit * x[:, columns])
        centre = points.mean(axis=0)
        longitude, latitude = (
            np.arctan2(*centre[1::-1]),
            np.arctan2(centre[2], np.hypot(*centre[:2])),
        )
        latitude *= np.linalg.norm(centre) > _GLOBAL  # North is then the direction of the pole.
        up = _on_sphere(np.degrees([[longitude, latitude]]))[0]
        east = np.array([-np.sin(longitude), np.cos(longitude), 0])
        spread = max(np.sqrt(points.var(axis=0).sum() / 2), 1e-12)
        axes = np.column_stack([east, np.cross(up, east), up]) / spread
        return cls(columns, origin, unit, centre, axes)

    @property
    def title(self) -> str:
        return "on a globe"

    def __call__(self, x: Floats) -> Floats:
        points = (
            _on_sphere(self.origin + self.unit * x[:, self.columns]) - self.centre
        ) @ self.axes
        placed = np.hstack([x, points[:, 2:]])
        placed[:, self.columns] = points[:, :2]
        return placed

    def features(self, before: list[Feature]) -> list[Feature]:
        after, unit = list(before), float(_EARTH_RADIUS / np.linalg.norm(self.axes[:, 0]))
        for j, label in zip(self.columns, ("km east", "km north"), strict=True):
            after[j] = before[j]._replace(label=label, unit=unit)
        return [*after, after[self.columns[1]]._replace(label="km up")]


def _on_sphere(degrees: Floats) -> Floats:
    longitude, latitude = np.radians(degrees).T
    across = np.cos(latitude)
    return np.column_stack(
        [across * np.cos(longitude), across * np.sin(longitude), np.sin(latitude)]
    )
