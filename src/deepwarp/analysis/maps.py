"""A regular grid over two inputs, the area that a survey covers, and its other inputs there."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_fill_holes, distance_transform_edt
from scipy.spatial import KDTree

from deepwarp.analysis.effects import is_discrete, typical_row
from deepwarp.analysis.mixtures import Mixture
from deepwarp.arrays import Floats, Ints, Mask, evenly_spaced
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.kinds import Numeric
from deepwarp.predictive.fitted import Fitted

_DOMINANT, _NOTABLE = 0.8, 0.1  # the least share of all importance: for the pair, and for each
# The neighbourhood reaches this many spacings past the places. It takes in any bay that is narrower
# than twice this share of the survey, and is worked out on this many cells a side.
_MARGIN, _BAY, _CELLS = 2.0, 0.1, 400
_N_NEAREST = 8
_MIN_AUTOCORRELATION = 0.3  # An input whose neighbours agree less is no property of the place.


class Grid(NamedTuple):
    """Points over two columns, of which the first runs fastest."""

    columns: tuple[int, int]
    across: Floats
    up: Floats
    west: float | None = None  # If given, `across` holds longitudes, which a table starts at this.

    @classmethod
    def of(
        cls, fitted: Fitted, columns: tuple[int, int], count: int, outline: Floats | None = None
    ) -> "Grid":
        """Cover the points of an `outline`, or else the training range."""
        encoding, west = fitted.encoding, None
        points = np.array([encoding.low, encoding.high])[:, columns] if outline is None else outline
        if is_map(encoding, columns) and encoding.is_geographic:
            west = 0.0 if encoding.high[columns[0]] > 180 else -180.0
            points = _unwrapped(
                fitted.kept_values(encoding.coordinates) if outline is None else outline
            )
        across, up = np.linspace(points.min(axis=0), points.max(axis=0), count).T
        return cls(columns, across, up, west)

    @property
    def size(self) -> int:
        return len(self.across) * len(self.up)

    @property
    def aspect(self) -> float:
        """The length on the ground of a vertical unit, over that of a horizontal one."""
        return 1.0 if self.west is None else 1 / max(np.cos(np.radians(self.up.mean())), 0.1)

    def points(self, cells: Ints) -> Floats:
        return np.column_stack(
            [self.across[cells % len(self.across)], self.up[cells // len(self.across)]]
        )

    def aligned(self, places: Floats) -> Floats:
        """Turn longitudes by whole circles, until they lie nearest to the grid."""
        if self.west is None:
            return places
        turns = np.rint((places[:, 0] - self.across.mean()) / 360)
        return places - np.outer(turns, [360, 0])

    def on_ground(self, places: Floats) -> Floats:
        return self.aligned(places) * [1, self.aspect]

    def rows(self, fitted: Fitted, cells: Ints) -> Floats:
        """Return encoded rows, in which all other inputs have a typical value that has occurred."""
        typical, points = (
            typical_row(fitted.encoding, fitted.representative_rows, "higher"),
            self.points(cells),
        )
        if self.west is not None:
            points[:, 0] -= 360 * (points[:, 0] > self.west + 360) - 360 * (
                points[:, 0] < self.west
            )
        rows = np.tile(typical, (len(cells), 1))
        rows[:, self.columns] = points
        mixture = Mixture.find(fitted.encoding, fitted.representative_rows)
        return rows if mixture is None else mixture.balanced(rows, self.columns)


class Interpolation(NamedTuple):
    """One input, known at some places on the ground."""

    tree: KDTree
    values: Floats
    is_discrete: bool

    @classmethod
    def of(cls, places: Floats, values: Floats, *, is_discrete: bool) -> "Interpolation":
        known = ~np.isnan(values) & ~np.isnan(places).any(axis=1)
        return cls(KDTree(places[known]), values[known], is_discrete)

    def at(self, places: Floats) -> Floats:
        """Take the nearest category, or weight numbers by inverse distance (Franke and Little)."""
        if self.is_discrete or len(self.values) <= _N_NEAREST:
            return self.values[self.tree.query(places)[1]]
        distance, near = self.tree.query(places, _N_NEAREST + 1)
        inverse = 1 / np.maximum(distance, 1e-9 * distance[:, -1:] + 1e-100)
        weights = (inverse - inverse[:, -1:] * (1 - 1e-6)) ** 2
        return np.average(self.values[near], axis=1, weights=weights)

    @property
    def is_autocorrelated(self) -> bool:
        """Whether each place's nearest other one tells more about it than a random one does."""
        if len(self.values) <= _N_NEAREST:
            return False
        near = self.tree.query(self.tree.data, 2)[1]
        nearest = np.where(near[:, 0] == np.arange(len(near)), near[:, 1], near[:, 0])
        others = nearest, np.random.default_rng(0).permutation(len(nearest))
        gaps = (self.values - self.values[rows] for rows in others)
        close, far = (np.mean(gap != 0 if self.is_discrete else gap**2) for gap in gaps)
        return bool(close < (1 - _MIN_AUTOCORRELATION) * far)


def surveyed_inputs(fitted: Fitted, grid: Grid) -> dict[int, Interpolation]:
    """Interpolate, from the training rows, each other input that varies with the place."""
    encoding = fitted.encoding
    if fitted.sample is None or not is_map(encoding, grid.columns):
        return {}
    found = interpolations(encoding, grid, fitted.sample.rows.values)
    return {
        j: own
        for j, own in found.items()
        if encoding.names[j] != encoding.time and own.is_autocorrelated
    }


def interpolations(encoding: Encoding, grid: Grid, values: Floats) -> dict[int, Interpolation]:
    """Return one for each other input that these encoded rows have."""
    places = grid.on_ground(values[:, grid.columns])
    others = (j for j in encoding.used if j not in grid.columns and not encoding.is_id[j])
    each = {
        j: Interpolation.of(places, values[:, j], is_discrete=is_discrete(encoding, j))
        for j in others
    }
    return {j: own for j, own in each.items() if len(own.values)}


def neighbourhood(fitted: Fitted, grid: Grid) -> Mask:
    """Mark the cells near the survey, and in its holes and bays, by a morphological closing."""
    if not is_map(fitted.encoding, grid.columns):
        return _recipes(fitted, grid)
    places = np.unique(grid.on_ground(fitted.kept_values(fitted.encoding.coordinates)), axis=0)
    extent, some = np.ptp(places, axis=0).max(), places[evenly_spaced(len(places), _CELLS)]
    if not extent:
        return np.ones(grid.size, bool)
    cell = extent / _CELLS
    margin = max(_MARGIN * KDTree(places).query(some, [2])[0].mean() / cell, 2)
    reach = margin + _BAY * _CELLS

    def index(points: Floats) -> tuple[Ints, ...]:
        return tuple(np.rint((points - places.min(axis=0)) / cell + reach + 2).astype(int).T)

    is_empty = np.ones([_CELLS + 2 * int(reach) + 8] * 2, bool)
    is_empty[index(places)] = False
    dilated = binary_fill_holes(distance_transform_edt(is_empty) <= reach)
    closed = distance_transform_edt(dilated) > reach - margin
    return closed[index(grid.points(np.arange(grid.size)) * [1, grid.aspect])]


def _recipes(fitted: Fitted, grid: Grid) -> Mask:
    """Mark the cells at which the other parts of any mixture can make up its total."""
    if (mixture := Mixture.find(fitted.encoding, fitted.representative_rows)) is None:
        return np.ones(grid.size, bool)
    rows = np.zeros((grid.size, max(grid.columns) + 1))
    rows[:, grid.columns] = grid.points(np.arange(grid.size))
    return mixture.leaves_room(rows, grid.columns)


def is_map(encoding: Encoding, columns: Sequence[int]) -> bool:
    return tuple(encoding.names[j] for j in columns) == encoding.coordinates


def coordinates(encoding: Encoding) -> tuple[int, int] | None:
    columns = [encoding.names.index(name) for name in encoding.coordinates]
    is_area = columns and all(encoding.low[j] < encoding.high[j] for j in columns)
    return (columns[0], columns[1]) if is_area else None


def dominant(encoding: Encoding, importance: Mapping[str, float]) -> tuple[int, int] | None:
    """The only two inputs, or two that hold nearly all of the importance."""
    numbers = [j for j in encoding.used if isinstance(encoding.columns[j], Numeric)]
    numbers = [j for j in numbers if encoding.low[j] < encoding.high[j]]
    if len(numbers) == len(encoding.used) == 2:
        return numbers[0], numbers[1]
    gains = np.maximum([importance.get(name, 0) for name in encoding.names], 0)
    pair = sorted(sorted(numbers, key=lambda j: -gains[j])[:2])
    if len(pair) < 2 or gains[pair].min() <= _NOTABLE * gains.sum():
        return None
    return (pair[0], pair[1]) if gains[pair].sum() >= _DOMINANT * gains.sum() else None


def _unwrapped(places: Floats) -> Floats:
    """Let the longitudes run on across the date line, if that makes the map much narrower."""
    ordered = np.unique(places[:, 0])
    gaps = np.diff(ordered, append=ordered[0] + 360)
    if gaps.max() < 2 * gaps[-1] + 30:
        return places
    return places + np.outer(places[:, 0] <= ordered[gaps.argmax()], [360, 0])
