"""The polygons of a GeoJSON file (RFC 7946), which say where a map is wanted."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Mask


class Outline(NamedTuple):
    polygons: list[list[Floats]]  # Each is its outer ring, followed by its holes.
    crs: str | None = None  # A GIS names the coordinate system, unless it is in degrees.

    @classmethod
    def read(cls, path: Path) -> "Outline":
        try:
            content = json.loads(path.read_bytes())
            polygons = [list(map(_ring, rings)) for rings in _polygons(content) if rings]
            crs = content.get("crs") and str(content["crs"]["properties"]["name"])
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise ValueError(
                f"{path} is not valid GeoJSON. Export it as such from a GIS."
            ) from None
        if not polygons:
            raise ValueError(
                f"{path} holds no polygon. An outline needs an area, not points or lines."
            )
        return cls(polygons, crs)

    @property
    def points(self) -> Floats:
        return np.vstack([outer for outer, *_ in self.polygons])

    def contains(self, points: Floats) -> Mask:
        from matplotlib.path import Path as Polygon  # It is slow to import.

        inside = np.zeros(len(points), bool)
        for rings in self.polygons:
            low, high = rings[0].min(axis=0), rings[0].max(axis=0)
            near = np.flatnonzero(~inside & ((low <= points) & (points <= high)).all(axis=1))
            inside[near] = sum(Polygon(ring).contains_points(points[near]) for ring in rings) == 1
        return inside


def _polygons(node: object) -> Iterator[list[object]]:
    match node:
        case {"type": "Polygon", "coordinates": list(rings)}:
            yield rings
        case {"type": "MultiPolygon", "coordinates": list(polygons)}:
            yield from polygons
        case {"features": list(parts)} | {"geometries": list(parts)}:
            for part in parts:
                yield from _polygons(part)
        case {"geometry": geometry}:
            yield from _polygons(geometry)


def _ring(positions: object) -> Floats:
    ring = np.array(positions, np.float64)[:, [0, 1]]  # A third number would be a height.
    if len(ring) < 3 or not np.isfinite(ring).all():
        raise ValueError
    return ring
